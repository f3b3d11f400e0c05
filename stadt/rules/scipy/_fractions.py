"""Incomplete gamma and beta functions as continued fractions, which have a derivative in the shapes.

The depth depends only on the shapes' size. A test of convergence would stop too soon at a whole number,
where the fraction ends but its derivative does not.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from stadt.rules.kinds import Array
from stadt.rules.scipy._limits import scaled_power, scaled_powers
from stadt.runtime.language import refuse

_LARGEST_SHAPE = 1e6


def student_log_density(x: Array, df: Array) -> Array:
    is_normal = df == np.inf
    n = np.where(is_normal, 1, df)
    heavy = -0.5 * (n + 1) * np.log1p(x * x / n) - 0.5 * np.log(n) - special.betaln(0.5, 0.5 * n)
    return np.where(is_normal, -0.5 * (x * x + math.log(math.tau)), heavy)


def _depth(shape: Array) -> int:
    largest = np.max(np.append(np.where(np.isnan(shape), 0, shape), 0))
    if largest > _LARGEST_SHAPE:
        refuse(
            f"there is no derivative with respect to a shape parameter above {_LARGEST_SHAPE:.0e}",
            "Use the normal approximation.",
        )
    return int(90 + 10 * math.sqrt(largest))


def gamma_tails(a: Array, x: Array) -> tuple[Array, Array]:
    inside, is_low = (x >= 0) & (x < np.inf), x < a + 1
    z = np.where(inside, x, 1.0)
    low, high = np.where(is_low, z, a), np.where(is_low, a + 1, z)
    series = fraction = np.zeros(np.shape(low))
    for k in range(_depth(a), 0, -1):
        series = (1 + series) * low / (a + k)
        fraction = k * (a - k) / (high + 2 * k + 1 - a + fraction)
    front = scaled_power(-z - special.gammaln(a), z, a)
    tail = np.where(inside, front * np.where(is_low, (1 + series) / a, 1 / (high + 1 - a + fraction)), 0)
    return np.where(is_low, tail, 1 - tail), np.where(is_low, 1 - tail, tail)


def _beta_fraction(a: Array, b: Array, x: Array) -> Array:
    rest = np.zeros(np.shape(x))
    for m in range(_depth(a + b) // 2, 0, -1):
        even = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m) * (1 + rest))
        rest = -(a + m - 1) * (a + b + m - 1) * x / ((a + 2 * m - 2) * (a + 2 * m - 1) * (1 + even))
    return 1 / (1 + rest)


def beta_tails(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    inside, is_low = (x >= 0) & (x <= 1), x * (a + b + 2) < a + 1
    z = np.where(inside, x, (a + 1) / (a + b + 2))
    near, far = np.where(is_low, a, b), np.where(is_low, b, a)
    front = scaled_powers(-special.betaln(a, b), z, a, b)
    tail = np.where(inside, front / near * _beta_fraction(near, far, np.where(is_low, z, 1 - z)), 0)
    return np.where(is_low, tail, 1 - tail), np.where(is_low, 1 - tail, tail)


def student_tails(df: Array, t: Array) -> tuple[Array, Array]:
    """Written with the density, so that it stays smooth at 0."""
    z = np.where(np.isfinite(t), t, 0.0)
    is_central = (t * t) * (df + 2) < 3 * df
    near, far = np.where(is_central, 0.5, df / 2), np.where(is_central, df / 2, 0.5)
    point = np.where(is_central, z * z, df) / (df + z * z)
    mass = z * np.exp(student_log_density(z, df)) * _beta_fraction(near, far, np.where(z == t, point, 0))
    offset, part = np.where(is_central, 0.5, 1.0 * (t > 0)), np.where(is_central, mass, -mass / df)
    return offset + part, (1 - offset) - part


def chi_square_tails(df: Array, x: Array) -> tuple[Array, Array]:
    return gamma_tails(df / 2, x / 2)
