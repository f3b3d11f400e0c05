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
