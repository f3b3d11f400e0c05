"""The less common ways to reach a plain array: assignment to its shape, and its namespace."""

import numpy as np
import pytest
from checking import CONFIGURATIONS, NATIVE, check, normal

import stadt

X = normal(6)
TYPED = (CONFIGURATIONS[0], NATIVE)


def shape_seen_by_every_name(x):
    y = np.exp(x)
    earlier, same, pair = y * y, y, (y, x)
    tail = y[2:]
    y.shape = (-1, 3)
    y[1] *= x[:3]
    return np.sum(same[1] ** 2) + pair[0][0, 1] * same.ndim + earlier @ np.sin(x) + np.sum(tail**3)


def as_rows(a):
    a.shape = [len(a) // 2, 2]


def shape_assigned_by_a_callee_in_a_loop(x):
    total = 0.0
    for _ in range(3):
        y = np.sin(x + total)
        as_rows(y)
        total = total + np.sum(y[:, 0] * y[:, 1])
        y.shape = 6
        total = total * y[3]
    return total


@pytest.mark.parametrize("function", [shape_seen_by_every_name, shape_assigned_by_a_callee_in_a_loop])
def test_assignment_to_shape(function):
    check(function, X, configurations=TYPED)


def test_a_shape_that_needs_a_copy_raises():
    def flattened(x):
        y = np.outer(x, x).T
        y.shape = -1
        return y[1]

    with pytest.raises(AttributeError, match="Incompatible shape"):
        stadt.grad(flattened)(X)


def shape_of_an_argument(x):
    x.shape = (2, 3)
    return x[1, 1]


def shape_on_one_path(x):
    y = 2 * x
    if x[0] > 0:
        y.shape = (2, 3)
    return np.sum(y[1])


def shape_of_what_may_be_the_same_array(x):
    y = 2 * x
    same = np.ascontiguousarray(y)
    y.shape = (2, 3)
    return np.sum(same[1])


@pytest.mark.parametrize("function", [shape_of_an_argument, shape_on_one_path, shape_of_what_may_be_the_same_array])
def test_the_shape_of_an_array_that_others_may_have_is_refused(function):
    with pytest.raises(stadt.StadtError, match=r"a = a\.reshape"):
        stadt.grad(function)(np.abs(X))


def test_array_namespace():
    def standard(x):
        xp = x.__array_namespace__()
        peak = xp.max(x).__array_namespace__(api_version="2022.12").exp(x[0])
        return xp.linalg.vector_norm(xp.concat([xp.tanh(x), xp.ones(2, dtype=x.dtype, device=x.device)])) * peak

    check(standard, X)
    assert "ledger" not in stadt.source(standard, X)
