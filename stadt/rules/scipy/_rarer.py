"""Formulas for the slopes alone of rarer distributions, whose hooks are compiled code or quadrature."""

from __future__ import annotations

import math

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array
from stadt.rules.scipy._expectations import ENDS, SHARES, WEIGHTS, integrate_tails, sum_tails
from stadt.rules.scipy._families import slopes_of

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


def _log_k(v: Array, x: Array) -> Array:
    return np.log(special.kve(v, x)) - x


@slopes_of(stats.geninvgauss, "logpdf")
def _generalised_inverse_gaussian(x: Array, p: Array, b: Array) -> Array:
    return (p - 1) * np.log(x) - b * (x + 1 / x) / 2 - _log_k(p, b) - math.log(2)


@slopes_of(stats.genhyperbolic, "logpdf")
def _generalised_hyperbolic(x: Array, p: Array, a: Array, b: Array) -> Array:
    rate, radius = np.sqrt((a - b) * (a + b)), np.sqrt(1 + x * x)
    constant = p * np.log(rate) - _log_k(p, rate) - _LOG_ROOT_TAU
    return constant + b * x + (p - 0.5) * np.log(radius / a) + _log_k(p - 0.5, a * radius)


@slopes_of(stats.pearson3, "logpdf")
def _pearson(x: Array, skew: Array) -> Array:
    """A gamma density, arranged to be smooth at no skew, where its shape is infinite."""
    h, y = skew * skew / 4, skew * x / 2
    is_normal, is_central = h < 0.02, np.abs(y) < 0.01
    shape, u, wide = 1 / np.where(is_normal, 1, h), np.where(is_central, y, 0), np.where(is_central, 1, y)
    exact = special.gammaln(shape) - (shape - 0.5) * np.log(shape) + shape
    stirling = _LOG_ROOT_TAU + h * (1 / 12 - h * h * (1 / 360 - h * h * (1 / 1260 - h * h / 1680)))
    series = 1 / 2 - u * (1 / 3 - u * (1 / 4 - u * (1 / 5 - u * (1 / 6 - u * (1 / 7 - u * (1 / 8 - u / 9))))))
    bend = np.where(is_central, series, (wide - np.log1p(wide)) / (wide * wide))
    return -x * x * bend - np.log1p(y) - np.where(is_normal, stirling, exact)


def _pearson_ends(skew: Array) -> tuple[Array, Array]:
    end = -2 / np.where(skew == 0, 1, skew)
    return np.where(skew > 0, end, -np.inf), np.where(skew < 0, end, np.inf)


ENDS[type(stats.pearson3)] = _pearson_ends
ENDS[type(stats.vonmises)] = lambda kappa: (-math.pi, math.pi)


@slopes_of(stats.vonmises, "cdf")
def _von_mises_distribution(x: Array, kappa: Array) -> Array:
    """It gains 1 with each turn. The density is even, so its mass is measured from 0, where the integrand peaks."""
    laps = np.rint(x / math.tau)
    angle = (x - math.tau * laps)[..., None]
    heights = np.exp(kappa[..., None] * special.cosm1(angle * SHARES)) / (math.tau * special.i0e(kappa[..., None]))
    return laps + 0.5 + np.sum(heights * angle * WEIGHTS, -1)


slopes_of(stats.vonmises, "sf")(lambda x, kappa: _von_mises_distribution(-x, kappa))

for _law in (stats.geninvgauss, stats.genhyperbolic, stats.norminvgauss, stats.pearson3):
    integrate_tails(_law)

slopes_of(stats.rdist, "logpdf")(lambda x, c: special.xlog1py(c / 2 - 1, -x * x) - special.betaln(0.5, c / 2))
slopes_of(stats.rdist, "cdf")(lambda x, c: special.betainc(c / 2, c / 2, (1 + x) / 2))
slopes_of(stats.rdist, "sf")(lambda x, c: special.betainc(c / 2, c / 2, (1 - x) / 2))
slopes_of(stats.zipf, "logpmf")(lambda k, a: -a * np.log(k) - np.log(special.zeta(a, 1)))
slopes_of(stats.zipf, "sf")(lambda k, a: special.zeta(a, k + 1) / special.zeta(a, 1))
slopes_of(stats.zipf, "cdf")(lambda k, a: 1 - special.zeta(a, k + 1) / special.zeta(a, 1))


@slopes_of(stats.zipfian, "logpmf")
def _finite_zipf(k: Array, a: Array, n: Array) -> Array:
    ranks = np.arange(1, np.max(np.floor(n), initial=1) + 1)
    return -a * np.log(k) - np.log(np.sum(np.where(ranks <= n[..., None], ranks ** -a[..., None], 0), -1))


for _law in (stats.betabinom, stats.betanbinom, stats.logser, stats.zipfian):
    sum_tails(_law)
