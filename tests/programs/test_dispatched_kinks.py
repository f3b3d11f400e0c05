"""A smooth function of a kink has its curvature also when the two are compiled apart."""

import math

import numpy as np
import pytest

import stadt

APART = {"backend": "numpy", "pipeline": "O0"}  # no call is inlined
EYE = np.eye(2)


def length(x):
    return np.linalg.norm(x)


def sizes(x):
    return np.abs(x)


def squared(r):
    return np.sum(r * r)


def matern(x):
    r = length(x)
    return (1 + r) * np.exp(-r)


def fill(out, x):
    out[0] = abs(x[0])
    out[1] = x[1]


def filled(x):
    out = np.zeros(2)
    fill(out, x)
    return squared(out)


def overwritten(x):
    r = sizes(x)
    r[0] = 0.0
    return squared(r)


def used_after_a_call(x):
    r = np.abs(x)
    return squared(r) + np.sum(r**2)


def penalised(x):
    r = sizes(x)
    return np.exp(r[0] + r[1]) + np.sum(r)


CASES = [
    (lambda x: length(x) ** 2 + np.sum(np.cos(sizes(x))), EYE),
    (matern, -EYE),
    (filled, 2 * EYE),
    (overwritten, np.diag([0, 2])),
    (used_after_a_call, 4 * EYE),
    (penalised, 0 * EYE),
]


@pytest.mark.parametrize(("function", "expected"), CASES)
def test_curvature(function, expected):
    np.testing.assert_allclose(stadt.hessian(function, **APART)(np.zeros(2)), expected, atol=1e-15)


@pytest.mark.exhaustive
@pytest.mark.parametrize("outer", [stadt.jacfwd, stadt.jacrev])
@pytest.mark.parametrize("inner", [stadt.jacfwd, stadt.grad])
def test_every_mode(outer, inner):
    np.testing.assert_allclose(outer(inner(matern, **APART), backend="numpy")(np.zeros(2)), -EYE, atol=1e-15)


def roots(x):
    return np.sqrt(x)


def first_root(x):
    return 2 * math.sqrt(x[0])


def fill_with_roots(out, x):
    out[:] = np.sqrt(x)


def filled_with_roots(x):
    fill_with_roots(out := np.zeros(2), x)
    return squared(out)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sum(roots(x) ** 2),
        lambda x: squared(np.sqrt(x)),
        lambda x: first_root(x) ** 2 / 4 + x[1],
        filled_with_roots,
    ],
)
def test_the_square_of_a_root_has_no_invented_slope(function):
    gradient = stadt.grad(function, **APART)
    np.testing.assert_allclose(gradient(np.array([4.0, 1.0])), [1.0, 1.0])
    np.testing.assert_allclose(gradient(np.array([0.0, 1.0])), [np.nan, 1.0])


def test_a_discarded_root_adds_nothing():
    gradient = stadt.grad(lambda x: squared(roots(x)[1:]) + squared(x), **APART)
    np.testing.assert_allclose(gradient(np.array([0.0, 1.0])), [0.0, 3.0], atol=1e-280)
