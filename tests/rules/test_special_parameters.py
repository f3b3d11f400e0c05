"""Bessel functions in their order, and elliptic integrals and functions."""

import mpmath
import numpy as np
import pytest
from checking import CONFIGURATIONS, check, score
from scipy import special

import stadt
from stadt.rules.scipy._bessel_orders import IN_ORDER

NUMPY = CONFIGURATIONS[0]
EXACT = {special.jv: mpmath.besselj, special.yv: mpmath.bessely, special.iv: mpmath.besseli, special.kv: mpmath.besselk}


@pytest.mark.parametrize("function", EXACT)
def test_slopes_in_the_order(function):
    """At whole and negative orders, at the turning point, and where one kind is far smaller than the other."""
    for order, x in [(0.01, 1e-8), (1.0, 0.4), (-2.0, 3.0), (-2.6, 0.1), (7.5, 7.5), (40.3, 2.0), (0.5, 300.0)]:
        with mpmath.workdps(30):
            step = mpmath.mpf(1e-8)
            low, middle, high = (EXACT[function](order + k * step, x) for k in (-1, 0, 1))
            expected = float((high - low) / (2 * step)), float((high - 2 * middle + low) / step**2)
        np.testing.assert_allclose([IN_ORDER[function](order, x, n) for n in (1, 2)], expected, rtol=1e-9)


@pytest.mark.exhaustive
def test_order_and_argument_together():
    def program(v, x):
        return score([special.kve(v, x), special.ive(v, x), special.hankel2e(v, x), special.yv(v, x)])

    check(program, np.array([0.0, 1.3]), 2.2, wrt=(0, 1), configurations=[NUMPY])


def test_the_order_at_an_argument_of_zero():
    def program(v):
        x = np.array([0.0, 1.0])
        return special.jv(v, 0.0) + np.sum(np.where(x > 0, special.kv(v, x), 1.0))

    check(program, 1.5, configurations=[NUMPY], second_order=False)


def test_jacobi_functions_at_the_ends_of_the_parameters_range():
    gradient = stadt.grad(lambda m: special.ellipj(2.0, m)[1], **NUMPY)
    assert gradient(0.0) == pytest.approx((2 - np.sin(2) * np.cos(2)) * np.sin(2) / 4, rel=1e-12)
    assert gradient(1.0) == pytest.approx((np.sinh(2) * np.cosh(2) - 2) * np.tanh(2) / np.cosh(2) / 4, rel=1e-12)


@pytest.mark.exhaustive
def test_symmetric_integrals_and_zeta():
    def program(x):
        third = special.elliprf(*x), special.elliprd(*x), special.elliprj(*x, x[0] * x[1]), special.elliprc(x[0], x[1])
        return score([third, special.elliprg(0.0, x[1], x[2]), special.zeta(x), special.zeta(x[2], x[0])])

    check(program, np.array([0.4, 1.3, 2.5]), configurations=[NUMPY], second_order=False)


def test_a_principal_value_is_refused():
    with pytest.raises(stadt.StadtError, match="negative"):
        stadt.grad(special.elliprc, **NUMPY)(1.0, -2.0)
