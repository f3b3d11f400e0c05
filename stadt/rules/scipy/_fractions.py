"""The slopes of incomplete gamma and beta functions in their shapes, from their continued fractions.

The depth depends only on the shapes' size. A test of convergence would stop too soon at a whole number,
where the fraction ends but its derivative does not.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from stadt.rules.kinds import Array, constant
from stadt.rules.scipy._limits import as_doubles, scaled_power, scaled_powers
from stadt.runtime.language import refuse

_LARGEST_SHAPE = 1e6


def student_log_density(x: Array, df: Array) -> Array:
    is_normal = df == np.inf
    n = np.where(is_normal, 1, df)
    heavy = -0.5 * (n + 1) * np.log1p(x * x / n) - 0.5 * np.log(n) - special.betaln(0.5, 0.5 * n)
    return np.where(is_normal, -0.5 * (x * x + math.log(math.tau)), heavy)


def _checked_depth(largest: float) -> int:
    """As a primitive, it is dropped together with a slope that is not needed."""
    if largest > _LARGEST_SHAPE:
        refuse(
            f"there is no derivative with respect to a shape parameter above {_LARGEST_SHAPE:.0e}",
            "Use the normal approximation.",
        )
    return 0


constant(_checked_depth)


def _depth(shape: Array) -> int:
    known = np.where(shape > 0, shape, 0.0)
    largest = np.float64(known) if np.ndim(shape) == 0 else np.max(known) if np.size(shape) else np.float64(0)
    return _checked_depth(largest) if largest > _LARGEST_SHAPE else int(90 + 10 * np.sqrt(largest))


def gamma_slope(shape: Array, x: Array) -> Array:
    """Of the lower tail. Each recurrence carries its own slope."""
    a = as_doubles(shape)
    inside, is_low = (x >= 0) & (x < np.inf), x < a + 1
    z = np.where(inside, as_doubles(x), 1.0)
    low, high = np.where(is_low, z, a), np.where(is_low, a + 1, z)
    series = fraction = d_series = d_fraction = as_doubles(np.zeros(np.shape(low)))
    for k in range(_depth(a), 0, -1):
        series = (1 + series) * low / (a + k)
        d_series = (d_series * low - series) / (a + k)
        below = high + 2 * k + 1 - a + fraction
        fraction = k * (a - k) / below
        d_fraction = (k - fraction * (d_fraction - 1)) / below
    front, d_log = scaled_power(-z - special.gammaln(a), z, a), np.log(np.where(z == 0, 1, z)) - special.digamma(a)
    last = high + 1 - a + fraction
    lower, upper = ((d_log - 1 / a) * (1 + series) + d_series) / a, (d_log - (d_fraction - 1) / last) / last
    return np.where(inside, front * np.where(is_low, lower, -upper), 0)


def _beta_fraction(a: Array, b: Array, x: Array, da: Array, db: Array, dx: Array) -> tuple[Array, Array]:
    """And the slope of its logarithm, in the direction `da, db, dx`."""
    rest = d_rest = as_doubles(np.zeros(np.shape(x)))
    for m in range(_depth(a + b) // 2, 0, -1):
        top = a + 2 * m
        factor = m / ((top - 1) * top * (1 + rest))
        even = factor * (b - m) * x
        d_even = factor * (db * x + (b - m) * dx) - even * (da * (1 / (top - 1) + 1 / top) + d_rest / (1 + rest))
        first, second = a + (m - 1), a + (2 * m - 2)
        factor = -first * (first + b) / (second * (second + 1) * (1 + even))
        d_log = da * (1 / first - 1 / second - 1 / (second + 1)) + (da + db) / (first + b) - d_even / (1 + even)
        rest, d_rest = factor * x, factor * (x * d_log + dx)
    return 1 / (1 + rest), -d_rest / (1 + rest)


def beta_slope(first: Array, second: Array, x: Array, in_first: bool) -> Array:
    """Of the lower tail, in one of the shapes."""
    da, db = (1.0, 0.0) if in_first else (0.0, 1.0)
    a, b = as_doubles(first), as_doubles(second)
    inside, is_low = (x >= 0) & (x <= 1), x * (a + b + 2) < a + 1
    z = np.where(inside, as_doubles(x), (a + 1) / (a + b + 2))
    near, d_near = np.where(is_low, a, b), np.where(is_low, da, db)
    far, d_far = np.where(is_low, b, a), np.where(is_low, db, da)
    fraction, d_fraction = _beta_fraction(near, far, np.where(is_low, z, 1 - z), d_near, d_far, 0.0)
    in_a = np.log(np.where(z == 0, 1, z)) - special.digamma(a)
    in_b = np.log1p(-np.where(z == 1, 0, z)) - special.digamma(b)
    d_log = (in_a if in_first else in_b) + special.digamma(a + b) - d_near / near + d_fraction
    slope = scaled_powers(-special.betaln(a, b), z, a, b) / near * fraction * d_log
    return np.where(inside, np.where(is_low, slope, -slope), 0)


def student_slope(freedom: Array, t: Array) -> Array:
    """Of the lower tail. It is written with the density, so that it stays smooth at 0."""
    df, z = as_doubles(freedom), np.where(np.isfinite(t), as_doubles(t), 0.0)
    is_central, total = (t * t) * (df + 2) < 3 * df, df + z * z
    near, far = np.where(is_central, 0.5, df / 2), np.where(is_central, df / 2, 0.5)
    point = np.where(z == t, np.where(is_central, z * z, df) / total, 0)
    d_near, d_point = np.where(is_central, 0.0, 0.5), np.where(is_central, -1.0, 1.0) * (z / total) ** 2
    fraction, d_fraction = _beta_fraction(near, far, point, d_near, 0.5 - d_near, d_point)
    d_peak = special.digamma((df + 1) / 2) - special.digamma(df / 2) - 1 / df
    d_log = 0.5 * (d_peak - np.log1p(z * z / df) + (df + 1) * z * z / (df * total)) + d_fraction
    return z * np.exp(student_log_density(z, df)) * fraction * np.where(is_central, d_log, (1 / df - d_log) / df)
