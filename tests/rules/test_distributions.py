"""The methods of SciPy's distributions as typed formulas."""

import re
import warnings
from unittest import mock

import numpy as np
import pytest
from checking import CONFIGURATIONS, NATIVE, check, slope
from scipy import stats

import stadt
from stadt import rules
from stadt.rules.methods import EQUIVALENTS

NUMPY = CONFIGURATIONS[0]
ONCE = {"configurations": [NUMPY], "second_order": False}
DATA, COUNTS = np.array([0.3, 0.55, 1.8]), np.array([0, 1, 3])
POINTS = np.array([-np.inf, -30, -1, 0, 1e-30, 0.01, 0.3, 0.5, 0.9, 1, 1.5, 2, 3, 5, 30, 800, np.inf, np.nan])
TAILS = ("cdf", "sf", "logcdf", "logsf")
ALL, COUNTING = ("pdf", "logpdf", *TAILS, "ppf", "isf"), ("pmf", "logpmf", *TAILS)
TYPED = {
    ALL: "norm lognorm t gamma expon uniform cauchy halfcauchy halfnorm laplace logistic chi2 chi invgamma weibull_min"
    " pareto lomax rayleigh gumbel_r gumbel_l genpareto gompertz nakagami",
    ALL[:6]: "beta f genextreme invgauss gennorm triang",
    ALL[:2]: "skewnorm truncnorm vonmises rice loguniform",
    COUNTING: "poisson binom bernoulli geom yulesimon",
    COUNTING[:2]: "nbinom betabinom",
}


def is_typed(function, *args):
    report = str(stadt.explain(function, *args, **NATIVE))
    return "1 of 1 loop native, 0 refusals, 0 lines dispatched" in report and "calls NumPy" not in report


@pytest.mark.parametrize(("name", "methods"), [(name, ms) for ms, names in TYPED.items() for name in names.split()])
def test_values_are_scipys(name, methods):
    """The rules run here as the Python that they are, on a grid that includes invalid parameters."""
    rules.load_library_rules()
    law = getattr(stats, name)
    x, *shapes = np.meshgrid(POINTS, *[[-1, 0, 0.5, 1, 2, 7, np.nan]] * law.numargs, sparse=True)
    placings = [{}, {"loc": 1}] if "pmf" in methods else [{}, {"loc": 0.25, "scale": 2}, {"scale": -1.0}]
    for method in (getattr(type(law), method) for method in methods):
        found = EQUIVALENTS[method](law)
        for placing in placings:
            with warnings.catch_warnings(action="ignore"):
                expected = method(law, x, *shapes, **placing)
            ours = found.rule(*found.constants, law, x, *shapes, **placing)
            np.testing.assert_allclose(ours, expected, rtol=1e-12, atol=1e-15, strict=True, err_msg=method.__name__)


def test_results_have_scipys_classes():
    def results(x, single):
        found = stats.norm.pdf(x), stats.uniform.cdf(np.array(x)), stats.poisson.pmf([1, 2], x), stats.t.sf(single, 3)
        return x, (*found, stats.norm.cdf(1, single[0], single[1]), stats.expon.ppf(x, [[0], [1]]))

    args = 0.5, np.float32([0.1, 0.7])
    for ours, theirs in zip(stadt.grad(results, has_aux=True)(*args)[1], results(*args)[1], strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-14, strict=True)


def test_a_call_that_does_not_fit_raises():
    for call in (lambda x: stats.gamma.pdf(x), lambda x: stats.poisson(x, scale=2).pmf(1)):
        with pytest.raises(TypeError):
            stadt.grad(call)(1.0)


def test_curvature_beside_points_off_the_support():
    points = np.array([-np.inf, -1.0, 0.0, 0.7, np.inf, np.nan])

    def total(p):
        return np.nansum(stats.gamma.pdf(points, p[0], scale=p[1]) + stats.weibull_min.cdf(points, p[0], 0, p[1]))

    with np.errstate(invalid="ignore"):
        check(total, np.array([2.0, 1.3]), configurations=[NUMPY])


def test_a_quantile_at_the_end_of_the_support():
    gradient = stadt.grad(lambda p: stats.uniform.ppf(*p))(np.array([1.0, 0.5, 2.0]))
    np.testing.assert_array_equal(gradient, [np.nan, 1, 1])


def likelihood(p, prior, data, counts):
    total, before = stats.norm.logpdf(1.0, 0.0, 5.0), stats.t(p[2], scale=p[1])
    for x, k in zip(data, counts):
        inside = stats.norm(loc=p[0] * x, scale=p[1])
        total += inside.logcdf(x) + before.logpdf(x) + prior.sf(p[0] * x) + stats.binom.pmf(k, 5, p[0] / 2)
    return total


def test_frozen_or_not_they_run_in_one_kernel():
    args = np.array([0.4, 1.2, 3.5]), stats.gamma(2.5, scale=0.5), DATA, COUNTS
    assert is_typed(likelihood, *args)
    check(likelihood, *args, configurations=[NATIVE], second_order=False)


def test_a_frozen_distribution_may_be_changed_or_kept():
    def program(p, kept):
        law, total = stats.gamma(2.0, scale=p[0]), 0.0
        for x in DATA:
            total += law.logpdf(x)
            law.kwds["scale"], law.dist.a = p[1] * x, 0.2
        kept.append(law)
        return total + law.cdf(0.1) + law.mean()

    check(program, DATA, [], **ONCE)
    stadt.grad(program)(DATA, kept := [])
    assert (type(kept[0]), kept[0].args, kept[0].a, kept[0].dist.a) == (type(stats.norm()), (2.0,), 0, 0.2)
    assert stats.gamma.a == 0


def wider(law, x):
    return -0.5 * (x / 2) ** 2


@pytest.mark.parametrize(
    "patch",
    [
        lambda: mock.patch.object(stats.norm, "_logpdf", lambda x: wider(None, x)),
        lambda: mock.patch.object(type(stats.norm), "_logpdf", wider),
        lambda: mock.patch.object(type(stats.norm), "_logpdf", type(stats.halfcauchy)._logpdf),
        lambda: mock.patch.object(stats.norm, "logpdf", lambda x: x**3),
        lambda: mock.patch.object(stats.norm, "a", 0.4),
    ],
)
def test_a_patch_is_seen_after_compiling(patch):
    def density(x):
        return np.sum(np.exp(stats.norm.logpdf(x * DATA)))

    gradient = stadt.grad(density, **NUMPY)
    before = gradient(1.0)
    with patch():
        assert gradient(1.0) == pytest.approx(slope(lambda t: density(1 + t)), rel=1e-9) != before
    assert gradient(1.0) == before


def test_a_subclass_keeps_its_own_hooks():
    class Wider(type(stats.norm)):
        _logpdf = wider

    law = Wider()
    check(lambda x: law.logpdf(x) + law(1.0).logpdf(x), 0.7, **ONCE)


POSITIONS, SPREAD = np.array([[0.1, 0.4], [1.0, -0.3], [0.5, 0.2]]), np.array([[1.0, 7.0], [0.9, 1.1]])


def tracking(cov, positions, prior):
    total = 0.0
    for x in positions:
        total += stats.multivariate_normal.logpdf(x, cov[0], cov) + prior.pdf(x * cov[1])
        total += stats.multivariate_normal.pdf(positions, x, cov[0, 0]).sum()
    return total


def test_multivariate_normal_densities():
    args = SPREAD, POSITIONS, stats.multivariate_normal([0.2, 0.1], [1.0, 2.0])
    assert "1 of 1 loop native, 0 refusals, 0 lines dispatched" in str(stadt.explain(tracking, *args, **NATIVE))
    check(tracking, *args, configurations=[NATIVE], second_order=False)
    for options in (NUMPY, NATIVE):
        gradient = stadt.grad(tracking, **options)
        for cov in ([[1, 0], [2, 1]], [[1, 0], [1, 1 + 1e-10]], [[1, np.nan], [0, 1]], np.eye(2, 3)):
            with pytest.raises(ValueError) as expected:
                tracking(np.array(cov, float), *args[1:])
            with pytest.raises(expected.type, match=re.escape(str(expected.value))):
                gradient(np.array(cov, float), *args[1:])
