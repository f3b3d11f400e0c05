"""What tracebacks and `pdb` show of a gradient."""

import io
import pdb
import traceback

import numpy as np
import pytest
from checking import load_module

import stadt

MODEL = """import numpy as np
def inner(x):
    return x + np.ones(7)  # \x0c\x1c\u2028 raise SystemExit \\
def loss(x):
    return np.sum(inner(2 * x))
def overrun(x):
    total = 0.0
    for i in range(len(x) + 1):
        total += x[i] ** 2
    return total
def paused(x, debugger):
    y = np.sin(x)
    debugger.set_trace()
    return np.sum(y * x)
"""


@pytest.fixture
def model(tmp_path):
    return load_module(tmp_path, MODEL)


def frames_of(function, error, **options):
    with pytest.raises(error) as caught:
        stadt.grad(function, **options)(np.ones(3))
    return traceback.extract_tb(caught.tb)[2:]


def test_a_traceback_has_the_generated_line_beside_the_users_and_then_the_users_calls(model):
    generated, outer, inner = frames_of(model.loss, ValueError)
    assert generated.name == "grad_loss"
    assert "np.ones(7)  # model.py:3: return x + np.ones(7)" in generated.line
    assert [(frame.name, frame.lineno) for frame in (outer, inner)] == [("loss", 5), ("inner", 3)]


def test_a_kernels_exception_ends_at_the_users_line(model):
    assert [frame.line for frame in frames_of(model.overrun, IndexError)][1:] == ["total += x[i] ** 2"]


def test_source_text_stays_a_comment_when_generated_code_is_compiled_again(model):
    np.testing.assert_array_equal(stadt.jvp(stadt.grad(model.loss), (np.ones(7),), (np.ones(7),))[0], 2.0)


def test_pdb_steps_through_the_adjoint(model):
    output = io.StringIO()
    debugger = pdb.Pdb(stdin=io.StringIO("ll\np y\ncontinue\n"), stdout=output, nosigint=True, readrc=False)
    gradient = stadt.grad(model.paused, backend="numpy")(np.zeros(2), debugger)
    np.testing.assert_array_equal(gradient, 0.0)
    assert "y = np.sin(x)  # model.py:12: y = np.sin(x)" in output.getvalue()
    assert "array([0., 0.])" in output.getvalue()
