"""Checks an expression of tables: its value is the library's own, and both modes agree with finite differences."""

import inspect

import numpy as np
from checking import normal, slope

import stadt

NUMPY = {"backend": "numpy"}


def weighed(result):
    values = np.ravel(np.asarray(result, float))
    return np.nansum(values * np.cos(np.arange(values.size)))


def scored(x, make, expression):
    result = expression(make(x))
    return weighed(result), result


GRADIENT = stadt.grad(scored, has_aux=True, **NUMPY)


def check_expression(make, expression, x, assert_equal):
    direction = normal(*x.shape, seed=1)
    expected = slope(lambda t: scored(x + t * direction, make, expression)[0], 1e-5)
    gradient, result = GRADIENT(x, make, expression)
    assert_equal(result, expression(make(x.copy())))
    assert abs(expected) > 1e-6
    np.testing.assert_allclose(np.vdot(gradient, direction), expected, rtol=1e-6)


def source_of(expression):
    is_named = expression.__name__.isidentifier()
    return expression.__name__ if is_named else inspect.getsource(expression).partition(": ")[2].rstrip(",\n")
