"""The noncentral distributions, as mixtures of central ones, which are smooth where the noncentrality is 0."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array
from stadt.rules.scipy._expectations import integrate_tails
from stadt.rules.scipy._families import slopes_of
from stadt.rules.scipy._limits import scaled_power
from stadt.rules.standard.deferred import held, plainly

_TERMS, _TERMS_BEFORE = np.arange(72.0), 30
_STEP = 1 / 8
_NODES = np.arange(-68, 41) * _STEP


def _window(linear: Array, constant: Array) -> tuple[Array, Array]:
    """Counts about the largest term, where `j**2 + linear * j == constant`, along a new last axis, and their stride.

    Terms that vary over many counts are smooth in them, so that a sample of them has the same sum.
    """
    peak = np.maximum(np.sqrt(linear * linear + 4 * constant) - linear, 0)[..., None] / 2
    stride = np.maximum(np.floor(np.sqrt(peak) / 2), 1)
    return np.maximum(np.floor(peak) - _TERMS_BEFORE * stride, 0) + stride * _TERMS, stride


def _poisson_weights(mean: Array, j: Array, stride: Array, log_factor: Array) -> Array:
    return stride * scaled_power(log_factor - mean - special.gammaln(j + 1), mean, j)


def _log_mixture(mean: Array, j: Array, stride: Array, logs: Array) -> Array:
    top = np.max(held(logs - mean + special.xlogy(j, mean) - special.gammaln(j + 1)), -1, keepdims=True)
    return top[..., 0] + np.log(np.sum(_poisson_weights(mean, j, stride, logs - top), -1))


def _gammas(x: Array, df: Array, nc: Array) -> tuple[Array, ...]:
    j, stride = plainly(_window, df / 2, nc * x / 4)
    return nc[..., None] / 2, j, stride, df[..., None] / 2 + j, x[..., None] / 2


@slopes_of(stats.ncx2, "logpdf")
def _chi_square(x: Array, df: Array, nc: Array) -> Array:
    mean, j, stride, a, z = _gammas(x, df, nc)
    return _log_mixture(mean, j, stride, special.xlogy(a - 1, z) - z - special.gammaln(a) - math.log(2))


def _chi_square_tail(is_lower: Array, x: Array, df: Array, nc: Array) -> Array:
    """The window suits the smaller tail."""
    (mean, j, stride, a, z), is_low = _gammas(x, df, nc), x < df + nc
    tails = np.where(is_low[..., None], special.gammainc(a, z), special.gammaincc(a, z))
    mass = np.sum(_poisson_weights(mean, j, stride, 0.0) * tails, -1)
    return np.where(is_low == is_lower, mass, 1 - mass)


def _betas(x: Array, dfn: Array, dfd: Array, nc: Array) -> tuple[Array, ...]:
    share, rest = dfn * x / (dfn * x + dfd), dfd / (dfn * x + dfd)
    j, stride = plainly(_window, (dfn - nc * share) / 2, nc * share * (dfn + dfd) / 4)
    a, b = dfn[..., None] / 2 + j, dfd[..., None] / 2
    return nc[..., None] / 2, j, stride, a, b, share[..., None], rest[..., None]


@slopes_of(stats.ncf, "logpdf")
def _fisher(x: Array, dfn: Array, dfd: Array, nc: Array) -> Array:
    mean, j, stride, a, b, share, rest = _betas(x, dfn, dfd, nc)
    logs = special.xlogy(a - 1, share) + (b + 1) * np.log(rest) - special.betaln(a, b)
    return _log_mixture(mean, j, stride, logs) + np.log(dfn / dfd)


def _fisher_tail(is_lower: bool, x: Array, dfn: Array, dfd: Array, nc: Array) -> Array:
    (mean, j, stride, a, b, share, rest), is_low = _betas(x, dfn, dfd, nc), dfn * x < dfn + nc
    low = is_low[..., None]
    tails = special.betainc(np.where(low, a, b), np.where(low, b, a), np.where(low, share, rest))
    mass = np.sum(_poisson_weights(mean, j, stride, 0.0) * tails, -1)
    return np.where(is_low == is_lower, mass, 1 - mass)


def _as_chi_square(is_left: Array, k: Array, mu1: Array, mu2: Array) -> tuple[Array, Array, Array]:
    """The argument and the shapes, for a difference of two Poisson counts that is `k` or more away from 0."""
    return 2 * np.where(is_left, mu2, mu1), 2 * k, 2 * np.where(is_left, mu1, mu2)


@slopes_of(stats.skellam, "logpmf")
def _skellam(k: Array, mu1: Array, mu2: Array) -> Array:
    return math.log(2) + _chi_square(*_as_chi_square(k < 0, np.abs(k) + 1, mu1, mu2))


def _skellam_tail(is_lower: bool, k: Array, mu1: Array, mu2: Array) -> Array:
    return _chi_square_tail((k < 0) == is_lower, *_as_chi_square(k < 0, np.where(k < 0, -k, k + 1), mu1, mu2))


def _rice_tail(is_lower: bool, x: Array, b: Array) -> Array:
    return _chi_square_tail(is_lower, x * x, np.full(x.shape, 2.0), b * b)


def _declare_tails(law: Any, tail: Callable[..., Array]) -> None:
    slopes_of(law, "cdf")(lambda *args: tail(True, *args))
    slopes_of(law, "sf")(lambda *args: tail(False, *args))


_declare_tails(stats.ncx2, _chi_square_tail)
_declare_tails(stats.ncf, _fisher_tail)
_declare_tails(stats.skellam, _skellam_tail)
_declare_tails(stats.rice, _rice_tail)


def _log_denominators(x: Array, df: Array, nc: Array) -> tuple[Array, Array]:
    """Nodes about the likeliest one, along a new last axis, and their weights."""
    total = df + x * x
    root = np.sqrt((x * nc) ** 2 + 4 * total * (df + 1))
    peak = np.where(x * nc > 0, (root + x * nc) / (2 * total), 2 * (df + 1) / (root + np.abs(x * nc)))
    width = 1 / np.sqrt(df + 1 + total * peak * peak)[..., None]
    return np.log(peak)[..., None] + 2 * width * np.sinh(_NODES / 2), _STEP * width * np.cosh(_NODES / 2)


@slopes_of(stats.nct, "logpdf")
def _student(x: Array, df: Array, nc: Array) -> Array:
    (u, weights), n = plainly(_log_denominators, x, df, nc), df[..., None]
    logs = (n + 1) * u - 0.5 * n * np.exp(2 * u) - 0.5 * (x[..., None] * np.exp(u) - nc[..., None]) ** 2
    constant = 0.5 * df * np.log(df / 2) - special.gammaln(df / 2) + 0.5 * math.log(2 / math.pi)
    return constant + special.logsumexp(logs + np.log(weights), -1)


integrate_tails(stats.nct)
