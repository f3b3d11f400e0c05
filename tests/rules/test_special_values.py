"""Library functions that are smooth at a value which their source treats apart."""

import math

import numpy as np
import pytest
from checking import dot, normal, slope
from numpy.polynomial import Laguerre
from numpy.polynomial import polynomial as power_series
from numpy.polynomial.chebyshev import cheb2poly
from scipy import signal, special, stats
from scipy.spatial import distance

import stadt

NUMPY = {"backend": "numpy"}
X = np.array([0.3, -0.7, 1.2])
POSITIVE = np.array([0.5, 1.0, 2.0, 3.0])
COUNTS = np.array([-1, 0, 1, 1.5, 2, 3, 4])
TIMES = np.linspace(0, 1, 4)
ONE_SIDED = (-49 / 20, 6, -15 / 2, 20 / 3, -15 / 4, 6 / 5, -1 / 6)


def check_gradient(function, *points, step=1e-2):
    both = stadt.value_and_grad(function, **NUMPY)
    for point in map(np.array, points):
        direction = normal(len(point))
        value, gradient = both(point)
        assert value == pytest.approx(function(point), rel=1e-13)
        expected = slope(lambda t: function(point + t * direction), step)
        assert dot(gradient, direction) == pytest.approx(expected, rel=1e-6)


def series_arithmetic(c):
    p = Laguerre(c)
    return np.sum((-(p * p) + p).integ().deriv()(X)) + np.sum((p % Laguerre([1.0, 2.0]))(X))


def conversion(c):
    return power_series.polyval(0.3, cheb2poly(power_series.polypow(c, 3)))


def falling_powers(c):
    p, total = np.poly1d(c), 0.0
    square = np.polymul(c, c)
    for x in X:
        total += np.polyval(square, x)
    return total + (2 * p * p - p).integ()(0.3) + p[2] + np.polyval(np.trim_zeros(c, "f"), 0.5)


@pytest.mark.parametrize("function", [series_arithmetic, conversion, falling_powers])
def test_zero_coefficients_have_slopes(function):
    check_gradient(function, [1.0, 0.5, 0.0], [0.0, 0.5, 1.0], [1.0, 0.0, 0.0], [0.0, 0.0, 0.0])


def test_a_root_moves_with_a_trimmed_coefficient():
    gradient = stadt.grad(lambda c: np.min(np.abs(power_series.polyroots(c))), **NUMPY)(np.array([-1.0, 0.5, 0.0]))
    np.testing.assert_allclose(gradient, [-2, -4, -8])


def test_curvature_in_a_trimmed_coefficient():
    def square(c):
        return power_series.polyval(2.0, power_series.polymul(c, c))

    change = stadt.jvp(stadt.grad(square, **NUMPY), (np.array([1.0, 0.0]),), (np.array([0.0, 1.0]),), **NUMPY)[1]
    np.testing.assert_allclose(change, [4, 8])


def test_a_trimmed_array_is_numpys_and_its_top_cannot_be_read():
    def product(c):
        return power_series.polymul(c, c)

    c = np.array([1.0, 0.5, 0.0])
    value, pullback = stadt.vjp(product, c, wrt=0, **NUMPY)
    np.testing.assert_array_equal(value, product(c), strict=True)
    np.testing.assert_array_equal(pullback(np.array([1.0, 0, 0])), [2, 0, 0])
    with pytest.raises(stadt.StadtError, match="trimmed"):
        pullback(np.ones(3))
    np.testing.assert_array_equal(stadt.jvp(product, (c,), (np.ones(3),), **NUMPY)[1], [2, np.nan, np.nan])
    np.testing.assert_array_equal(stadt.jvp(product, (c,), (np.array([1.0, 0, 0]),), **NUMPY)[1], [2, 1, 0])


def test_power_transforms_where_they_become_logarithms():
    def transforms(c):
        data = POSITIVE + c[1]
        return stats.boxcox_llf(c[0], data) + stats.yeojohnson_llf(c[0], data - 1.5) + stats.pmean(data, c[0])

    check_gradient(transforms, [0.0, 0.0], [2.0, 0.0], [-1.0, 0.0], [1e-9, 0.0])


@pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:scipy")
def test_chances_at_the_edge_of_their_range():
    def chances(p):
        terms = stats.poisson.pmf(COUNTS, p) + 2 * stats.binom.pmf(COUNTS, 3, 1 - p) + stats.binom.cdf(COUNTS, 3, p)
        terms = terms + stats.geom.sf(COUNTS, 1 - p) + stats.nbinom.pmf(COUNTS, 2.5, 1 - p)
        return terms @ np.arange(7.0) + stats.binom.var(3, p) + stats.multinomial.pmf([1, 1, 1], 3, [0.3, 0.7 - p, p])

    expected = sum(weight * chances(k * 1e-3) for k, weight in enumerate(ONE_SIDED)) / 1e-3
    assert stadt.grad(chances, **NUMPY)(0.0) == pytest.approx(expected, rel=1e-7)


def test_curvature_of_a_distribution_function_at_rate_zero():
    curvature = stadt.grad(stadt.grad(lambda rate: special.pdtr(1, rate), **NUMPY), **NUMPY)
    assert curvature(0.0) == pytest.approx(-1)


def test_smooth_points_that_formulas_miss():
    def several(c):
        densities = stats.genlogistic.pdf(c[0], 2) + stats.gennorm.cdf(c[0], 2) + stats.kappa4.pdf(0.3, c[0], c[1])
        poles = special.binom(2 + c[0], 4) + special.poch(c[0] - 1, 3) + special.beta(c[0] - 1.5, 1.5)
        return densities + poles + special.boxcox(0.0, 2 + c[1])

    check_gradient(several, [0.0, 0.0])


@pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
def test_linear_systems():
    def responses(c):
        gain = np.abs(signal.freqresp((c, [1.0, 2.0, 1.0]), POSITIVE)[1])
        return np.sum(gain) + np.sum(signal.tf2ss(c, [2.0, 1.0, 3.0])[2]) + signal.lfiltic(c, [c[1], 0.3], [1.0])[0]

    check_gradient(responses, [0.0, 1.0, 2.0])


def test_an_input_that_is_all_zero():
    system = signal.StateSpace([[-1.0]], [[1.0]], [[1.0]], [[0.5]])
    check_gradient(lambda u: np.sum(signal.lsim(system, u, TIMES)[1]), np.zeros(4))


def test_a_shortcut_with_no_rule_is_refused_only_where_it_is_taken():
    def divergence(c):
        return stats.power_divergence([1.0, 2.0, 3.0], lambda_=c[0])[0]

    check_gradient(divergence, [0.5])
    with pytest.raises(stadt.StadtError, match="shortcut where lambda_ is exactly 1"):
        stadt.grad(divergence, **NUMPY)(np.ones(1))


def test_tails_keep_their_digits():
    scores, small = np.array([50.0, 0.0, -np.inf]), math.exp(-50)
    for function in (special.softmax, special.log_softmax):
        first = lambda x: function(x)[0]
        np.testing.assert_allclose(stadt.grad(first, **NUMPY)(scores), [small, -small, 0], rtol=1e-12)
        assert stadt.jvp(first, (scores,), (np.eye(3)[0],), **NUMPY)[1] == pytest.approx(small, rel=1e-12, abs=0)
    gradient = stadt.grad(lambda x: np.sum(special.dawsn(x)), **NUMPY)(np.array([1e9, np.inf]))
    np.testing.assert_allclose(gradient, [-5e-19, 0], rtol=1e-12)


def test_an_infinite_edge_adds_nothing():
    def mass(scale, edges):
        z = edges / scale
        return np.sum(special.gammainc(2, z) + special.fdtr(3, 4, z) + special.stdtr(np.inf, z) + special.sici(z)[0])

    gradient = stadt.grad(mass, **NUMPY)
    assert gradient(1.2, np.array([1.0, np.inf])) == pytest.approx(slope(lambda t: mass(1.2 + t, np.ones(1))))


def test_an_array_that_belongs_to_a_class_causes_no_recompiling(monkeypatch):
    gradient = stadt.grad(lambda c: Laguerre(c)(0.3), **NUMPY)
    first = gradient(np.ones(2))
    monkeypatch.delattr("stadt.driver.compiler.differentiate")
    np.testing.assert_array_equal(gradient(np.ones(2)), first)


def test_a_gaussian_kernel_has_its_curvature_at_a_data_point():
    def kernel(x):
        return np.sum(np.exp(-(distance.cdist(x, np.zeros((1, 2))) ** 2)))

    change = stadt.jvp(stadt.grad(kernel, **NUMPY), (np.zeros((1, 2)),), (np.array([[1.0, 2.0]]),), **NUMPY)[1]
    np.testing.assert_allclose(change, [[-2, -4]])
