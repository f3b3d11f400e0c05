"""Formulas for the distributions whose own hooks are compiled code, or branch where they are smooth."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array
from stadt.rules.scipy._fractions import student_log_density

_F = TypeVar("_F", bound=Callable[..., Array])
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)
_READ = """
    beta betaprime betabinom chi chi2 f gamma geom gompertz halfnorm invgamma invgauss lognorm lomax nakagami
    nbinom pareto poisson t weibull_min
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


@formula(stats.binom, "logpmf")
def _binomial(k: Array, n: Array, p: Array) -> Array:
    ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)


@formula(stats.binom, "cdf")
def _binomial_distribution(k: Array, n: Array, p: Array) -> Array:
    return special.betaincc(k + 1, n - k, p)


@formula(stats.binom, "sf")
def _binomial_survival(k: Array, n: Array, p: Array) -> Array:
    return special.betainc(k + 1, n - k, p)


@formula(stats.bernoulli, "logpmf")
def _bernoulli(k: Array, p: Array) -> Array:
    return np.log(np.where(k == 1, p, 1 - p))


@formula(stats.bernoulli, "cdf")
def _bernoulli_distribution(k: Array, p: Array) -> Array:
    return 1 - p


@formula(stats.bernoulli, "sf")
def _bernoulli_survival(k: Array, p: Array) -> Array:
    return p


@formula(stats.nbinom, "cdf")
def _negative_binomial_distribution(k: Array, n: Array, p: Array) -> Array:
    return special.betainc(n, k + 1, p)


@formula(stats.nbinom, "sf")
def _negative_binomial_survival(k: Array, n: Array, p: Array) -> Array:
    return special.betaincc(n, k + 1, p)
