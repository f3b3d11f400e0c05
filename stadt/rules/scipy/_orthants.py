"""The distribution function of the multivariate normal, in one or two dimensions. In more, SciPy's is random."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array, Products, elementwise
from stadt.rules.standard.deferred import derivative_of, plainly, when_active
from stadt.runtime.language import refuse

_Normal: Any = type(stats.multivariate_normal)
_FrozenNormal: Any = type(stats.multivariate_normal())
_ENDLESS = 40.0  # standard deviations, beyond which the density underflows


def _half_of_mass(h: Array, k: Array, rho: Array) -> Array:
    return special.ndtr(h) / 2 - special.owens_t(h, (k / h - rho) / np.sqrt((1 - rho) * (1 + rho)))


def bivariate(h: Array, k: Array, rho: Array) -> Array:
    """The chance that two standard normal numbers with this correlation are below `h` and `k`, by Owen's formula."""
    x, y = np.where(h == 0, 1e-30, h), np.where(k == 0, 1e-30, k)
    with np.errstate(all="ignore"):
        return _half_of_mass(x, y, rho) + _half_of_mass(y, x, rho) - ((x < 0) != (y < 0)) / 2


@elementwise(bivariate, at=(0.3, -0.8, 0.6))
def _bivariate(d: Array, out: Array, h: Array, k: Array, rho: Array) -> Products:
    width = np.sqrt((1 - rho) * (1 + rho))
    at_h, at_k = np.exp(-0.5 * h * h) / math.sqrt(math.tau), np.exp(-0.5 * k * k) / math.sqrt(math.tau)
    given_h, given_k = (k - rho * h) / width, (h - rho * k) / width
    density = at_h * np.exp(-0.5 * given_h * given_h) / (math.sqrt(math.tau) * width)
    return d * at_h * special.ndtr(given_h), d * at_k * special.ndtr(given_k), d * density


@functools.cache
def _entry_read() -> tuple[int, int]:
    """Versions of SciPy differ in the triangle that they read."""
    return (0, 1) if stats.multivariate_normal.cdf([0, 0], cov=[[1, 0.5], [0, 1]]) > 0.3 else (1, 0)


def _standardised(limit: Array, centre: Array, widths: Array) -> Array:
    is_endless = np.isinf(limit)
    return np.where(is_endless, np.sign(limit) * _ENDLESS, (np.where(is_endless, 0, limit) - centre) / widths)


def _mass(x: Array, mean: Any, cov: Any, lower_limit: Array) -> Array:
    spread = np.asarray(cov.covariance if isinstance(cov, stats.Covariance) else cov, float)
    size = np.size(mean) if mean is not None else len(np.atleast_1d(spread))
    if size > 2:
        refuse(
            "SciPy's normal distribution function is a random estimate in over two dimensions, and has no derivative",
            "Integrate the bivariate one over the other variables, at fixed nodes.",
        )
    matrix, points = spread if spread.ndim == 2 else np.eye(size) * spread, np.asarray(x, float)
    centre, widths = np.zeros(size) if mean is None else np.ravel(mean), np.sqrt(np.diagonal(matrix))
    high = _standardised(points if points.ndim > 1 else points.reshape(-1, size), centre, widths)
    low = None if lower_limit is None else _standardised(np.asarray(lower_limit, float), centre, widths)
    if size == 1:
        return np.squeeze(special.ndtr(high) - (0 if low is None else special.ndtr(low)))
    rho = matrix[plainly(_entry_read)] / (widths[0] * widths[1])
    if not abs(rho) < 1:
        refuse("a normal distribution with a singular covariance has no derivative", "Add to its diagonal.")
    if low is None:
        return np.squeeze(bivariate(high[..., 0], high[..., 1], rho))
    # Each side of the box is measured from its nearer tail, where the slopes keep their digits.
    signs = np.where(low + high > 0, -1.0, 1.0)
    top, bottom, sign = signs * high, signs * low, signs[..., 0] * signs[..., 1]
    right = bivariate(top[..., 0], top[..., 1], sign * rho) - bivariate(top[..., 0], bottom[..., 1], sign * rho)
    left = bivariate(bottom[..., 0], top[..., 1], sign * rho) - bivariate(bottom[..., 0], bottom[..., 1], sign * rho)
    return np.squeeze(sign * (right - left))


@derivative_of(_Normal.cdf)
def distribution(
    law: Any, x: Array, mean: Any = None, cov: Any = 1, allow_singular: bool = False, maxpts: Any = None,
    abseps: Any = None, releps: Any = None, *, lower_limit: Array = None, rng: Any = None,
) -> Array:  # fmt: skip
    return _mass(x, mean, cov, lower_limit)


@derivative_of(_FrozenNormal.cdf)
def frozen_distribution(law: Any, x: Array, *, lower_limit: Array = None, rng: Any = None) -> Array:
    return _mass(x, law.mean, law.cov, lower_limit)


@when_active(_Normal.logcdf, _FrozenNormal.logcdf)
def log_distribution(law: Any, /, *args: Any, **keywords: Any) -> Array:
    """SciPy takes the logarithm too."""
    return np.log(law.cdf(*args, **keywords))
