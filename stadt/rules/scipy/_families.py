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
    burr burr12 fisk
"""
# The families whose hooks are one formula for all values of the shapes.
SMOOTH_IN_SHAPES = frozenset(type(getattr(stats, name)) for name in _READ.split())
FORMULAS: dict[tuple[type, str], Callable[..., Array]] = {}


def formula(law: Any, name: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        FORMULAS[type(law), name] = function
        return function

    return register


formula(stats.t, "logpdf")(student_log_density)


@formula(stats.norm, "logpdf")
def _normal(x: Array) -> Array:
    return -0.5 * x * x - _LOG_ROOT_TAU


@formula(stats.lognorm, "logpdf")
def _lognormal(x: Array, s: Array) -> Array:
    return _normal(np.log(x) / s) - np.log(s * x)


@formula(stats.skewnorm, "logpdf")
def _skew_normal(x: Array, a: Array) -> Array:
    return math.log(2) + _normal(x) + special.log_ndtr(a * x)


@formula(stats.skewnorm, "cdf")
def _skew_normal_distribution(x: Array, a: Array) -> Array:
    return special.ndtr(x) - 2 * special.owens_t(x, a)


@formula(stats.skewnorm, "sf")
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


@formula(stats.cauchy, "logpdf")
def _cauchy(x: Array) -> Array:
    return -math.log(math.pi) - np.log1p(x * x)


@formula(stats.logistic, "logpdf")
def _logistic(x: Array) -> Array:
    return special.log_expit(x) + special.log_expit(-x)


@formula(stats.laplace, "cdf")
def _laplace_distribution(x: Array) -> Array:
    half = 0.5 * np.exp(np.where(x > 0, -x, x))
    return np.where(x > 0, 1 - half, half)


@formula(stats.vonmises, "logpdf")
def _von_mises(x: Array, kappa: Array) -> Array:
    return kappa * np.cos(x) - np.abs(kappa) - np.log(math.tau * special.i0e(kappa))


@formula(stats.genpareto, "logpdf")
def _generalised_pareto(x: Array, c: Array) -> Array:
    return -(1 + c) * generalised_log(x, c)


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
    return (c - 1) * reduced - np.exp(-reduced)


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
    return np.where(rises, distance * distance / width, 1 - distance * distance / width)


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
