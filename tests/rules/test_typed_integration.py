"""Integrals and initial value problems that are compiled with their smooth function, against SciPy's own."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate

import stadt

NUMPY = {"backend": "numpy"}


def test_quad_has_the_value_and_the_error_of_scipy_between_any_limits():
    def program(rate, a, b):
        return integrate.quad(lambda x: math.exp(-rate * x * x), a, b)

    assert " call " not in stadt.source(lambda *args: program(*args)[0], 0.7, 0.0, 1.0, stage="specialised")
    derivative = stadt.value_and_grad(program, (0, 1, 2), has_aux=True, **NUMPY)
    for a, b in [(0.2, 1.0), (9.0, -4.0), (0.5, math.inf), (math.inf, 0.5), (-math.inf, 0.5), (-math.inf, math.inf)]:
        (value, error), gradient = derivative(0.7, a, b)
        assert_allclose(value, program(0.7, a, b)[0], rtol=1e-13)
        assert_allclose(error, program(0.7, a, b)[1], rtol=1e-3)
        moment = integrate.quad(lambda x: -x * x * math.exp(-0.7 * x * x), a, b, epsabs=1e-13)[0]
        assert_allclose(gradient, [moment, -math.exp(-0.7 * a * a), math.exp(-0.7 * b * b)], rtol=1e-10, atol=1e-12)


def test_quad_leaves_a_failure_to_scipy():
    def program(rate, limit):
        return integrate.quad(lambda x: math.sin(rate * x), 0, 9, limit=limit)[0]

    with pytest.warns(integrate.IntegrationWarning, match="subdivisions"):
        value = stadt.value_and_grad(program, **NUMPY)(9.0, 4)[0]
    assert_allclose(value, (1 - math.cos(81)) / 9, rtol=1e-4)


def test_solve_ivp_takes_the_steps_of_scipy(monkeypatch):
    def program(p, last, asked):
        found = integrate.solve_ivp(lambda t, y: [y[1], -p[0] * y[0]], (0, last), [p[1], 0], t_eval=asked)
        return found.y[0, -1], found

    p, derivative = np.array([4.0, 1.5]), stadt.grad(program, has_aux=True, **NUMPY)
    cases = [(last, asked, program(p, last, asked)[1]) for last, asked in [(3.0, None), (-2.0, np.linspace(0, -2, 7))]]
    derivative(p, 3.0, None)
    monkeypatch.setattr(integrate.RK45, "step", None)  # SciPy can take no more
    for last, asked, expected in cases:
        gradient, found = derivative(p, last, asked)
        assert type(found) is type(expected) and found.keys() == expected.keys()
        assert (found.nfev, found.message, found.success) == (expected.nfev, expected.message, True)
        assert_allclose(found.t, expected.t, rtol=1e-10)
        assert_allclose(found.y, expected.y, rtol=1e-9, atol=1e-11)
        assert_allclose(gradient, [-1.5 * last * math.sin(2 * last) / 4, math.cos(2 * last)], rtol=1e-7)
