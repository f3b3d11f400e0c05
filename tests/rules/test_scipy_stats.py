"""Special functions at their extremes, and the distributions of `scipy.stats`."""

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, slope
from scipy import special, stats

import stadt

X = np.array([0.3, 0.55, 0.8])
COUNTS = np.array([0, 1, 3])
ONCE = {"configurations": CONFIGURATIONS[:1]}
FIRST_ORDER = {**ONCE, "second_order": False}


def gradient(function, x):
    return stadt.grad(lambda x: np.sum(function(x)))(np.array(x))


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (special.logsumexp, [0.0, -np.inf, 0.0], [0.5, 0, 0.5]),
        (special.logsumexp, [-np.inf, -np.inf], [0, 0]),
        (lambda x: special.logsumexp(x, b=[1, 0, 3]), [0.0, 900.0, 0.0], [0.25, 0, 0.75]),
        (lambda x: special.logsumexp(np.log(x)), [0.0, 2.0], [np.nan, 0.5]),
        (lambda x: special.logsumexp(np.log(x * [0, 1])), [3.0, 2.0], [0, 0.5]),
        (lambda x: special.softmax(x)[0], [0.0, -np.inf, 0.0], [0.25, 0, -0.25]),
        (lambda x: special.log_softmax(x)[0], [900.0, -np.inf, 900.0], [0.5, 0, -0.5]),
        (special.expit, [-800.0, 40.0, 800.0], [0, np.exp(-40), 0]),
        (special.log_expit, [-800.0, 800.0], [1, 0]),
        (special.log_ndtr, [-1e8, 50.0], [1e8, 0]),
        (special.erfcx, [1e8], [-1e-16 / np.sqrt(np.pi)]),
        (lambda y: special.xlogy([0, 1], y), [0.0, 2.0], [0, 0.5]),
        (lambda s: stats.norm.cdf([-np.inf, np.inf], 0, s), [1.0, 2.0], [0, 0]),
        (lambda a: stats.gamma.pdf([-1.0, 0.0], a), [2.0, 2.0], [0, 0]),
    ],
)
def test_extremes(function, x, expected):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(gradient(function, x), expected, rtol=1e-12)


SHAPES = {
    "norm": (), "lognorm": (0.7,), "gamma": (2.3,), "beta": (2.3, 1.4), "t": (4.2,), "expon": (),
    "laplace": (), "logistic": (), "cauchy": (), "chi2": (3.3,), "weibull_min": (1.6,), "invgamma": (2.3,),
    "halfnorm": (), "gumbel_r": (), "truncnorm": (-1.0, 2.0), "skewnorm": (0.0,), "vonmises": (1.3,),
    "f": (3.3, 4.2), "invgauss": (0.7,), "lomax": (1.6,), "uniform": (),
}  # fmt: skip


# At round values, where SciPy's own code is likeliest to take a branch of its own.
MORE_SHAPES = {
    "genextreme": (0.0,), "genpareto": (0.0,), "gennorm": (2.0,), "exponweib": (1.0, 1.0), "burr12": (1.0, 2.0),
    "fisk": (1.0,), "gengamma": (1.0, 1.0), "johnsonsu": (0.0, 1.0), "exponnorm": (1.0,),
}  # fmt: skip


@pytest.mark.parametrize("name", MORE_SHAPES)
def test_shapes_at_round_values(name):
    law = getattr(stats, name)
    check(lambda shapes: np.sum(law.logpdf(X, *shapes) + law.sf(X, *shapes)), MORE_SHAPES[name], **FIRST_ORDER)


@pytest.mark.parametrize("name", SHAPES)
def test_density_in_every_parameter(name):
    law = getattr(stats, name)

    def likelihood(x, shapes, loc, scale):
        return np.sum(law.logpdf(x, *shapes, loc=loc, scale=scale) + law.pdf(x, *shapes, loc, scale))

    check(likelihood, X, SHAPES[name], 0.1, 1.2, wrt=(0, 1, 2, 3) if SHAPES[name] else (0, 2, 3), **FIRST_ORDER)


@pytest.mark.parametrize("name", [name for name in SHAPES if name not in ("vonmises", "f", "invgauss")])
def test_distribution_and_quantile(name):
    law, shapes = getattr(stats, name), SHAPES[name]

    def program(x, loc, scale):
        tails = law.cdf(x, *shapes, loc, scale) * law.sf(x, *shapes, loc, scale)
        return np.sum(tails + law.ppf(x, *shapes, loc, scale))

    check(program, X, 0.1, 1.2, wrt=(0, 1, 2), **FIRST_ORDER)


@pytest.mark.parametrize(
    ("name", "fixed"), [("poisson", ()), ("binom", (5,)), ("bernoulli", ()), ("nbinom", (2.5,)), ("geom", ())]
)
def test_discrete(name, fixed):
    law = getattr(stats, name)

    def program(p):
        return np.sum(law.pmf(COUNTS, *fixed, p) + law.cdf(COUNTS, *fixed, p)) + law.logpmf(1, *fixed, p)

    check(program, 0.4, **FIRST_ORDER)


@pytest.mark.parametrize(
    ("function", "shapes", "points"),
    [
        (special.gammainc, [0.05, 1.0, 3.0, 400.0], [0.0, 0.01, 1.1, 4.0, 30.0, 390.0, 420.0, np.inf]),
        (lambda a, x: special.betainc(a, 2.0, x), [0.05, 1.0, 400.0], [0.0, 0.01, 0.5, 0.99, 1.0]),
        (lambda b, x: special.betaincc(300.0, b, x), [0.05, 1.0, 400.0], [0.42, 0.44, 0.999]),
        (special.stdtr, [0.5, 1.0, 4.0, 500.0], [-np.inf, -30.0, -1.8, 0.0, 0.3, 1.7, np.inf]),
    ],
)
def test_slopes_in_the_shapes(function, shapes, points):
    a, x = np.meshgrid(shapes, points)
    expected = slope(lambda t: function(a * (1 + t), x), 1e-4) / a
    np.testing.assert_allclose(gradient(lambda a: function(a, x), a), expected, rtol=1e-6, atol=1e-10)


def test_quantiles_in_the_shapes():
    check(lambda p: stats.gamma.ppf(p[0], p[1] + 1) + stats.t.ppf(p[2], 4 * p[0]), X, **FIRST_ORDER)


def test_frozen_at_second_order():
    def program(p):
        law = stats.norm(p[0], scale=p[1])
        tails = law.logcdf(-30.0) / 1e3 + law.logsf(p[2]) + law.isf(p[2]) + stats.logistic.logpdf(p[0], 0.3)
        return np.sum(law.logpdf(X)) + tails + law.mean() * law.std() + law.entropy()

    check(program, X, **ONCE)


def test_draws():
    check(lambda p: np.sum(stats.t.rvs(4, p[0], p[1:], (3, 2), random_state=1) ** 2), X, **FIRST_ORDER)


def test_a_distribution_of_the_users():
    class Ramp(stats.rv_continuous):
        def _pdf(self, x, power):
            return (power + 1) * x**power

    ramp = Ramp(a=0, b=1)
    check(lambda power: np.sum(ramp.logpdf(X, power)), 1.5, **FIRST_ORDER)


def test_multivariate():
    points = np.array([[0.1, 0.4], [1.0, -0.3], [0.5, 0.2]])

    def program(mean, factor):
        cov = factor @ factor.T
        law = stats.multivariate_normal(mean, cov)
        normal = np.sum(law.logpdf(points)) + law.entropy() + stats.multivariate_normal.pdf(points[0], mean)
        student = np.sum(stats.multivariate_t.logpdf(points, mean, cov, 3 + mean[0]))
        shares = special.softmax(mean)
        return normal + student + stats.dirichlet.logpdf(shares, mean) + stats.multinomial.logpmf([1, 2], 3, shares)

    check(program, X[:2], np.array([[1.0, 0.2], [0.3, 0.8]]), wrt=(0, 1), **FIRST_ORDER)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda v: special.jv(v, 1j).real, "order of scipy.special.jv"),
        (lambda a: special.gammainc(1e7 * a, 0.5), "shape parameter above"),
        (lambda c: stats.tukeylambda.logpdf(0.3, c), "shape parameters"),
        (lambda a: stats.gamma.rvs(a), "shape parameters"),
        (lambda m: stats.multivariate_normal([m, m]).rvs()[0], "rvs"),
        (stadt.grad(stadt.grad(stats.foldnorm(1).ppf)), "up to order 2"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(stadt.StadtError, match=cause):
        stadt.grad(function)(0.5)


def test_a_constant_order_may_be_a_float():
    assert stadt.grad(special.jv, 1)(0.5, 1.0) == pytest.approx(special.jvp(0.5, 1.0))
