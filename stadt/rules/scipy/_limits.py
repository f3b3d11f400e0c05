"""Formulas that stay smooth at the one value where the usual ones are 0 / 0 or 0 * inf."""

from __future__ import annotations

import numpy as np
from scipy import special

from stadt.rules.kinds import Array

_HIGHEST_ORDER = 16  # a zero of a higher order is as good as flat, and its factor might overflow


def real_part(x: Array) -> Array:
    """`np.real` gives a view of real numbers, which a kernel would have to ask Python for."""
    return np.real(x) if np.iscomplexobj(x) else x


def as_doubles(x: Array) -> Array:
    """A number stays one, but is NumPy's: Python's own would raise where that gives an infinity."""
    return np.asarray(x, float) if np.ndim(x) else np.float64(x)


def generalised_log(x: Array, c: Array) -> Array:
    """`log1p(c * x) / c`, which is smooth at `c == 0`."""
    is_small = np.abs(c * x) < 1e-3
    u, wide = np.where(is_small, c * x, 0), np.where(is_small, 1, c)
    series = x * (1 - u * (1 / 2 - u * (1 / 3 - u * (1 / 4 - u * (1 / 5 - u / 6)))))
    return np.where(is_small, series, np.log1p(np.where(is_small, 0, c * x)) / wide)


def scaled_power(log_factor: Array, x: Array, k: Array) -> Array:
    """`exp(log_factor) * x**k`. The logarithm would lose its slope at 0, and the power alone might overflow."""
    at_zero = x == 0
    order = np.where(at_zero, k, 0)
    log = np.where(order > _HIGHEST_ORDER, 0, log_factor + special.xlogy(k, np.where(at_zero, 1, x)))
    return np.exp(log) * np.where(at_zero, x, 1) ** order


def scaled_powers(log_factor: Array, p: Array, k: Array, m: Array) -> Array:
    """`exp(log_factor) * p**k * (1 - p)**m`, likewise at 0 and at 1."""
    high = p > 0.5
    near, power, other = np.where(high, 1 - p, p), np.where(high, m, k), np.where(high, k, m)
    return scaled_power(log_factor + special.xlog1py(other, -near), near, power)


def gamma_density(a: Array, x: Array) -> Array:
    endless = x == np.inf
    point = np.where(endless, 1, x)
    return np.where(endless, 0, scaled_power(-point - special.gammaln(a), point, a - 1.0))


def beta_density(a: Array, b: Array, x: Array) -> Array:
    return scaled_powers(-special.betaln(a, b), x, a - 1.0, b - 1.0)
