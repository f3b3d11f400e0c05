"""Formulas for the distributions whose own hooks are compiled code, or branch where they are smooth."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array
from stadt.rules.scipy._fractions import student_log_density
from stadt.rules.scipy._limits import generalised_log
from stadt.rules.standard.deferred import pinned

_F = TypeVar("_F", bound=Callable[..., Array])
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_READ = """
    beta betaprime betabinom chi chi2 f gamma geom gompertz halfnorm invgamma invgauss lognorm lomax nakagami
    nbinom pareto poisson t weibull_min weibull_max invweibull exponweib exponnorm foldnorm gennorm gengamma
    johnsonsb johnsonsu laplace_asymmetric loggamma loguniform norminvgauss powerlaw rice triang truncexpon
    burr burr12 fisk argus betanbinom crystalball dgamma dlaplace jf_skew_t loglaplace logser mielke recipinvgauss
    skewcauchy trapezoid truncpareto wrapcauchy
"""
# The families whose hooks are one formula for all values of the shapes.
SMOOTH_IN_SHAPES = frozenset(type(getattr(stats, name)) for name in _READ.split())
FORMULAS: dict[tuple[type, str], Callable[..., Array]] = {}
# Where a formula has fewer digits than SciPy's value: another that has them, or None.
VALUES: dict[tuple[type, str], Callable[..., Array] | None] = {}


def formula(law: Any, name: str, table: dict[tuple[type, str], Any] = FORMULAS) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        table[type(law), name] = function
        return function

    return register


def slopes_of(law: Any, name: str) -> Callable[[_F], _F]:
    """Like `formula`, for one that never supplies the value."""
    VALUES[type(law), name] = None
    return formula(law, name)


formula(stats.t, "logpdf")(student_log_density)


@formula(stats.t, "logpdf", VALUES)
def _student(x: Array, df: Array) -> Array:
    peak = np.log(special.poch(0.5 * df, 0.5)) - 0.5 * (np.log(df) + math.log(math.pi))
    return np.where(df == np.inf, _normal(x), peak - 0.5 * (df + 1) * np.log1p(x * x / df))


@formula(stats.norm, "logpdf")
def _normal(x: Array) -> Array:
    return -0.5 * x * x - _LOG_ROOT_TAU


# The commonest of all is spared the half second that it takes to read SciPy's source.
formula(stats.norm, "cdf")(special.ndtr)
formula(stats.norm, "logcdf")(special.log_ndtr)
formula(stats.norm, "ppf")(special.ndtri)
formula(stats.norm, "sf")(lambda x: special.ndtr(-x))
formula(stats.norm, "logsf")(lambda x: special.log_ndtr(-x))
formula(stats.norm, "isf")(lambda q: -special.ndtri(q))


@formula(stats.lognorm, "logpdf")
def _lognormal(x: Array, s: Array) -> Array:
    return _normal(np.log(x) / s) - np.log(s * x)


def _or_impossible(log_density: Array) -> Array:
    """For a formula whose terms are infinite, and cancel, at an end of the support."""
    return np.where(log_density == log_density, log_density, -np.inf)


@formula(stats.skewnorm, "logpdf")
def _skew_normal(x: Array, a: Array) -> Array:
    return _or_impossible(math.log(2) + _normal(x) + special.log_ndtr(a * x))


@slopes_of(stats.skewnorm, "cdf")
def _skew_normal_distribution(x: Array, a: Array) -> Array:
    return special.ndtr(x) - 2 * special.owens_t(x, a)


@slopes_of(stats.skewnorm, "sf")
def _skew_normal_survival(x: Array, a: Array) -> Array:
    return _skew_normal_distribution(-x, -a)


def _log_normal_mass(a: Array, b: Array) -> Array:
    """It is measured in the nearer tail, where the distribution function keeps its digits."""
    flipped = a > 0
    low, high = np.where(flipped, -b, a), np.where(flipped, -a, b)
    unbounded, endless = np.isinf(low), np.isinf(high)
    top = np.where(endless, 0, special.log_ndtr(np.where(endless, 0, high)))
    excess = np.where(unbounded, -1, special.log_ndtr(np.where(unbounded, 0, low)) - top)
    return top + np.where(unbounded, 0, np.log(-np.expm1(excess)))


@formula(stats.truncnorm, "logpdf")
def _truncated_normal(x: Array, a: Array, b: Array) -> Array:
    return _normal(x) - _log_normal_mass(a, b)


@formula(stats.truncnorm, "cdf")
def _truncated_normal_distribution(x: Array, a: Array, b: Array) -> Array:
    return np.exp(_log_normal_mass(a, x) - _log_normal_mass(a, b))


@formula(stats.truncnorm, "sf")
def _truncated_normal_survival(x: Array, a: Array, b: Array) -> Array:
    return np.exp(_log_normal_mass(x, b) - _log_normal_mass(a, b))


slopes_of(stats.truncnorm, "logcdf")(lambda x, a, b: _log_normal_mass(a, x) - _log_normal_mass(a, b))
slopes_of(stats.truncnorm, "logsf")(lambda x, a, b: _log_normal_mass(x, b) - _log_normal_mass(a, b))


@formula(stats.beta, "logpdf")
def _beta(x: Array, a: Array, b: Array) -> Array:
    return special.xlog1py(b - 1, -x) + special.xlogy(a - 1, x) - special.betaln(a, b)


@formula(stats.f, "cdf")
def _fisher_distribution(x: Array, dfn: Array, dfd: Array) -> Array:
    return _beta_of_odds(dfn / 2, dfd / 2, dfn * x, dfd)


@formula(stats.f, "sf")
def _fisher_survival(x: Array, dfn: Array, dfd: Array) -> Array:
    return _beta_of_odds(dfd / 2, dfn / 2, dfd, dfn * x)


def _beta_of_odds(a: Array, b: Array, part: Array, rest: Array) -> Array:
    """From the smaller share, which has the digits."""
    is_low = part < rest
    share = np.where(is_low, part, rest) / (part + rest)
    return np.where(is_low, special.betainc(a, b, share), special.betaincc(b, a, share))


@formula(stats.cauchy, "ppf")
def _cauchy_quantile(q: Array) -> Array:
    """Each tangent keeps the digits where the other is near its pole."""
    is_central, is_low = (q > 0.25) & (q < 0.75), q < 0.5
    tail = np.where(is_low, -1.0, 1.0) / np.tan(math.pi * np.where(is_low, q, 1 - q))
    return np.where(is_central, np.tan(math.pi * (q - 0.5)), tail)


formula(stats.cauchy, "isf")(lambda q: -_cauchy_quantile(q))


@formula(stats.cauchy, "logpdf")
def _cauchy(x: Array) -> Array:
    is_huge = x * x == np.inf
    return -math.log(math.pi) - np.where(is_huge, 2 * np.log(np.where(is_huge, np.abs(x), 1)), np.log1p(x * x))


@formula(stats.logistic, "logpdf")
def _logistic(x: Array) -> Array:
    return special.log_expit(x) + special.log_expit(-x)


@formula(stats.laplace, "cdf")
def _laplace_distribution(x: Array) -> Array:
    half = 0.5 * np.exp(np.where(x > 0, -x, x))
    return np.where(x > 0, 1 - half, half)


formula(stats.laplace, "sf")(lambda x: _laplace_distribution(-x))


@formula(stats.vonmises, "logpdf")
def _von_mises(x: Array, kappa: Array) -> Array:
    return kappa * np.cos(x) - np.abs(kappa) - np.log(math.tau * special.i0e(kappa))


formula(stats.genpareto, "get_support")(lambda c: (0.0, np.where(c < 0, -1 / c, np.inf)))


@formula(stats.genpareto, "logpdf")
def _generalised_pareto(x: Array, c: Array) -> Array:
    return np.where((c == -1) & (x == 1), 0, _or_impossible(-(1 + c) * generalised_log(x, c)))


@formula(stats.genpareto, "logsf")
def _generalised_pareto_log_survival(x: Array, c: Array) -> Array:
    return -generalised_log(x, c)


@formula(stats.genpareto, "sf")
def _generalised_pareto_survival(x: Array, c: Array) -> Array:
    return np.exp(-generalised_log(x, c))


@formula(stats.genpareto, "cdf")
def _generalised_pareto_distribution(x: Array, c: Array) -> Array:
    return -np.expm1(-generalised_log(x, c))


@formula(stats.genextreme, "logpdf")
def _extreme_value(x: Array, c: Array) -> Array:
    reduced = generalised_log(x, -c)
    at_end = np.where(c == 1, 0, -np.inf)
    return np.where(c * x == 1, at_end, _or_impossible((c - 1) * reduced - np.exp(-reduced)))


@formula(stats.genextreme, "logcdf")
def _extreme_value_log_distribution(x: Array, c: Array) -> Array:
    return -np.exp(-generalised_log(x, -c))


@formula(stats.genextreme, "cdf")
def _extreme_value_distribution(x: Array, c: Array) -> Array:
    return np.exp(_extreme_value_log_distribution(x, c))


@formula(stats.genextreme, "sf")
def _extreme_value_survival(x: Array, c: Array) -> Array:
    return -np.expm1(_extreme_value_log_distribution(x, c))


@formula(stats.kappa4, "logcdf")
def _kappa_log_distribution(x: Array, h: Array, k: Array) -> Array:
    return -generalised_log(np.exp(-generalised_log(x, -k)), -h)


@formula(stats.kappa4, "cdf")
def _kappa_distribution(x: Array, h: Array, k: Array) -> Array:
    return np.exp(_kappa_log_distribution(x, h, k))


@formula(stats.kappa4, "logpdf")
def _kappa(x: Array, h: Array, k: Array) -> Array:
    return (k - 1) * generalised_log(x, -k) + (1 - h) * _kappa_log_distribution(x, h, k)


@formula(stats.genlogistic, "logpdf")
def _generalised_logistic(x: Array, c: Array) -> Array:
    return np.log(c) + c * special.log_expit(x) + special.log_expit(-x)


formula(stats.rice, "logpdf", VALUES)(lambda x, b: np.log(x * np.exp(-(x - b) * (x - b) / 2) * special.i0e(x * b)))


@formula(stats.rice, "logpdf")
def _rice(x: Array, b: Array) -> Array:
    """The kink that `i0e` has at 0 is cancelled by that of `abs`."""
    return np.log(x) - (x * x + b * b) / 2 + np.abs(x * b) + np.log(special.i0e(x * b))


def _triangle_side(x: Array, c: Array) -> tuple[Array, Array, Array]:
    """Whether `x` is on the rising side, its distance from that side's foot, and the side's width."""
    rises = (x < c) | (c == 1)
    return rises, np.where(rises, x, 1 - x), np.where(rises, c, 1 - c)


@formula(stats.triang, "pdf")
def _triangle(x: Array, c: Array) -> Array:
    _, distance, width = _triangle_side(x, c)
    return 2 * distance / width


@formula(stats.triang, "cdf")
def _triangle_distribution(x: Array, c: Array) -> Array:
    rises, distance, width = _triangle_side(x, c)
    return np.where(rises, distance * distance / width, (x * (2 - x) - c) / width)


@formula(stats.gennorm, "logpdf")
def _generalised_normal(x: Array, beta: Array) -> Array:
    """Through `abs`, a square would lose its curvature at 0."""
    return np.log(beta / 2) - special.gammaln(1 / beta) - np.where(x < 0, -x, x) ** beta * ((x != 0) | (beta > 1))


def _declare_mirrored(law: Any, tail: Callable[..., Array], peak: Callable[..., Array]) -> None:
    """An even density, from twice the mass beyond `abs(x)` and its height at 0, where `abs` has no slope."""

    @formula(law, "cdf")
    def distribution(x: Array, shape: Array) -> Array:
        centred = x == 0
        beyond = tail(np.where(centred, 1, np.abs(x)), shape) / 2
        middle = pinned(np.where(centred, x, 0) * np.where(centred, peak(shape), 0), np.full(np.shape(x), 0.5))
        return np.where(centred, middle, np.where(x > 0, 1 - beyond, beyond))

    formula(law, "sf")(lambda x, shape: distribution(-x, shape))


_declare_mirrored(stats.gennorm, lambda x, b: special.gammaincc(1 / b, x**b), lambda b: b / 2 * special.rgamma(1 / b))
_declare_mirrored(stats.dweibull, lambda x, c: np.exp(-(x**c)), lambda c: np.where(c < 1, np.inf, 0.5 * (c == 1)))
