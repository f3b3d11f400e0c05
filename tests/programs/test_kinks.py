"""Slopes that are a convention, and elements that must add nothing."""

import math

import numpy as np
import pytest
from checking import CONFIGURATIONS, NATIVE

import stadt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def overwritten(x):
    y = 1 / x
    y[0] = 0.0
    return np.sum(y)


def unused_branch(x):
    risky = np.sqrt(x[0]) * x[1]
    return risky if x[0] > 1 else x[1] ** 2


CASES = [
    (lambda x: np.sum(np.abs(x)), [0.0, -2.0], [0.0, -1.0]),
    (lambda x: np.linalg.norm(x) + np.hypot(x[0], x[1]), [0.0, 0.0], [0.0, 0.0]),
    (lambda x: np.sum(x**0) + 0.0 ** x[1], [0.0, 2.0], [0.0, 0.0]),
    (lambda x: np.max(x) + np.sum(np.minimum(x, 3.0)), [3.0, 3.0], [1.0, 1.0]),
    (lambda x: max(x[0], x[1]), [3.0, 3.0], [1.0, 0.0]),
    (lambda x: np.sum(np.where(x > 0, np.log(x) * x, 0.0)), [0.0, 1.0], [0.0, 1.0]),
    (lambda x: np.sqrt(x)[1], [0.0, 4.0], [0.0, 0.25]),
    (lambda x: math.sqrt(x[0]), [0.0, 1.0], [np.inf, 0.0]),
    (overwritten, [0.0, 2.0], [0.0, -0.25]),
    (unused_branch, [0.0, 2.0], [0.0, 4.0]),
]


@pytest.mark.parametrize("options", [*CONFIGURATIONS, NATIVE], ids=str)
@pytest.mark.parametrize(("function", "point", "expected"), CASES)
def test_slope(function, point, expected, options):
    np.testing.assert_array_equal(stadt.grad(function, **options)(np.array(point)), expected)


def test_a_zero_cotangent_keeps_its_second_derivative():
    def residual_squared(x):
        return np.sum(np.where(x > 0, (np.exp(x) - np.e) ** 2, 0.0)[:1] ** 1)

    _, curvature = stadt.jvp(stadt.grad(residual_squared), (np.ones(2),), (np.ones(2),))
    np.testing.assert_allclose(curvature, [2 * np.e**2, 0.0])


def guarded_logarithm(x):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sum(np.where(x > 0, x * np.log(x), 0.0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
@pytest.mark.parametrize("function", [guarded_logarithm, lambda x: np.sqrt(x)[1] * 2])
def test_a_function_that_does_not_warn_has_a_gradient_that_does_not(function, options):
    x = np.array([0.0, 1.0])
    np.testing.assert_array_equal(stadt.grad(function, **options)(x), [0.0, 1.0])
    np.testing.assert_array_equal(stadt.vjp(function, x, wrt=0, **options)[1](1.0), [0.0, 1.0])


def test_silencing_warnings_costs_no_types_and_ends_with_an_exception():
    def fails(x):
        with np.errstate(all="ignore"):
            return x[5]

    assert "ledger" not in stadt.source(guarded_logarithm, np.ones(2))
    before = np.geterr()
    with pytest.raises(IndexError):
        stadt.grad(fails)(np.ones(2))
    assert np.geterr() == before
