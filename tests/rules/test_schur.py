"""The Schur form, and the choices that LAPACK makes in it."""

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, dot, normal, score, slope
from scipy.linalg import schur

import stadt

NUMPY = CONFIGURATIONS[0]
TWINS = np.kron(np.eye(2), [[-1.0, 2.0], [0.3, 1.5]])
SPIRAL = np.array([[-1.0, 2.0, 0.5], [-2.0, -1.0, 0.3], [0.0, 0.0, 1.0]])


@pytest.mark.parametrize("second_order", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_real_form_with_a_complex_pair(second_order):
    a = np.array([[0.3, 1.0, 0.2], [-2.0, 0.1, 0.5], [0.4, 0.7, -1.5]])
    check(lambda a: score(schur(a)), a, configurations=[NUMPY], second_order=second_order)


def stable_projector(a, output):
    _, z, count = schur(a, output, sort="lhp")
    return score(z[:, :count] @ z[:, :count].conj().T)


def abscissa(a, output):
    return np.min(np.diag(schur(a, output)[0]).real)


@pytest.mark.parametrize(
    ("function", "a", "output"),
    [(stable_projector, TWINS, "real"), (stable_projector, normal(5, 5), "complex"), (abscissa, SPIRAL, "real")],
)
def test_a_result_that_no_choice_affects(function, a, output):
    direction = normal(*a.shape, seed=3)
    expected = slope(lambda t: function(a + t * direction, output))
    assert dot(stadt.grad(function, **NUMPY)(a, output), direction) == pytest.approx(expected, rel=1e-8)
    with pytest.raises(stadt.StadtError, match="reverse mode"):
        stadt.jvp(function, (a, output), (direction, None), **NUMPY)


@pytest.mark.parametrize(("a", "output", "part"), [(TWINS, "real", 0), (SPIRAL, "real", 1), (SPIRAL, "complex", 1)])
def test_a_result_that_depends_on_a_choice(a, output, part):
    with pytest.raises(stadt.StadtError, match=r"repeated|arbitrary"):
        stadt.grad(lambda a: score(schur(a, output)[part]), **NUMPY)(a)
