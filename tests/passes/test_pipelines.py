import numpy as np
import pytest

import stadt


def helper(x):
    return np.sin(x) * (2.0 * 3.0)


def repeated(x):
    unused = np.tan(x)  # noqa: F841
    return np.sum(helper(x) * helper(x))


def count(word, pipeline):
    return stadt.source(repeated, np.ones(3), pipeline=pipeline).count(word)


def test_inlining_removes_the_ledger():
    assert count("ledger.call", "O0") > 0
    assert count("ledger", ["inline"]) == count("ledger", "O1") == 0


def test_equal_work_is_done_once():
    assert (count("np.sin", "O1"), count("np.sin", "O2")) == (2, 1)


def test_constants_fold_and_dead_code_goes():
    assert count("6.0", "O1") > 0
    assert count("np.tan", "O1") == 0


@pytest.mark.parametrize("pipeline", ["O0", "O1", "O2", [], ["cse"], ["inline", "simplify", "copies"]])
def test_every_pipeline_gives_the_gradient(pipeline):
    x = np.array([0.1, 0.7])
    np.testing.assert_allclose(stadt.grad(repeated, pipeline=pipeline)(x), 36 * np.sin(2 * x))


@pytest.mark.parametrize("pipeline", ["O3", ["unroll"], 2])
def test_an_unknown_pipeline_lists_the_choices(pipeline):
    with pytest.raises(stadt.StadtError, match="O0, O1, O2"):
        stadt.grad(repeated, pipeline=pipeline)
