"""Distributions in their shapes: mixtures, integrals of a density, moments, and matrices."""

import numpy as np
import pytest
from checking import CONFIGURATIONS, normal, score, slope
from scipy import stats

import stadt

NUMPY = CONFIGURATIONS[0]


def laws(quick, longer):
    marked = [pytest.param(name, shapes, marks=pytest.mark.exhaustive) for name, shapes in longer.items()]
    return pytest.mark.parametrize(("name", "shapes"), [*quick.items(), *marked])


def check_gradient(function, shapes):
    p, direction = np.array(shapes, float), normal(len(shapes))
    expected = slope(lambda t: function(p + t * direction), 1e-4)
    assert stadt.grad(function, **NUMPY)(p) @ direction == pytest.approx(expected, rel=1e-6)


@laws(
    {"ncx2": (2.5, 900)},
    {
        "ncf": (5, 9, 2), "nct": (0.8, -3), "skellam": (4, 9), "rice": (0.8,), "vonmises": (4,), "pearson3": (-0.1,),
        "geninvgauss": (2.3, 1.5), "genhyperbolic": (0.5, 1.5, -0.5), "norminvgauss": (1.3, 0.5), "zipf": (2.5,),
        "logser": (0.6,), "crystalball": (2, 3), "trapezoid": (0.2, 0.7), "rdist": (3.5,), "wrapcauchy": (0.3,),
    },
)  # fmt: skip
def test_densities_and_tails(name, shapes):
    law = getattr(stats, name)
    x, density = law.ppf([0.02, 0.4, 0.99], *shapes), law.logpmf if isinstance(law, stats.rv_discrete) else law.logpdf
    check_gradient(lambda p: score([density(x, *p), law.logcdf(x, *p), law.sf(x, *p)]), shapes)


def test_no_noncentrality():
    gradient = stadt.grad(lambda nc: stats.ncx2.logpdf(5.0, 3, nc), **NUMPY)
    assert gradient(0.0) == pytest.approx((5 / 3 - 1) / 2, rel=1e-12)


@laws(
    {"weibull_min": (0.8,)},
    {
        "truncnorm": (-0.5, 2), "genextreme": (0.3,), "genpareto": (-0.2,), "triang": (0.2,), "t": (6.5,),
        "gamma": (0.4,), "skewnorm": (3,), "poisson": (2.5,), "nbinom": (2.5, 0.3),
    },
)  # fmt: skip
def test_moments(name, shapes):
    law = getattr(stats, name)
    check_gradient(lambda p: score([law.stats(*p, moments="mvsk"), law.entropy(*p), law.moment(3, *p)]), shapes)


def test_a_moment_that_barely_exists_is_refused():
    with pytest.raises(stadt.StadtError, match="does not converge"):
        stadt.grad(lambda df: stats.t.stats(df, moments="k"), **NUMPY)(4.01)


def test_bivariate_normal_boxes():
    def program(a):
        corners = [[0.3, np.inf], [a[0, 1], 0.0], [1.0, 2.0]]
        box = stats.multivariate_normal.cdf(corners, a[0], a, lower_limit=[-np.inf, a[1, 0] + 0.5])
        return score([box, stats.multivariate_normal(cov=a).logcdf([0.0, 0.0])])

    check_gradient(lambda p: program(p.reshape(2, 2)), (1.2, 0.3, 0.2, 0.8))
    with pytest.raises(stadt.StadtError, match="random estimate"):
        stadt.grad(lambda x: stats.multivariate_normal.cdf(x, np.zeros(3)), **NUMPY)(np.ones(3))


def test_inverse_wishart():
    def program(a):
        several = stats.invwishart(3 + a[0, 0], a).logpdf(np.stack([a @ a, a.T], -1))
        return score([several, stats.invwishart.pdf(a[0], 4, a[1]), stats.invwishart.logpdf(a[0], 4, 2.0)])

    check_gradient(lambda p: program(p.reshape(2, 2)), (1.2, 0.3, 0.2, 0.8))
