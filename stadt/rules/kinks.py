"""Functions with a kink, as a multiple of a distance from it whose square is smooth."""

from __future__ import annotations

import numpy as np

from stadt.rules.kinds import Array

Distance = tuple[Array, Array]  # where the operands are at the kink, and the square of their distance from it


def squared_size(a: Array) -> Array:
    return np.real(a * np.conjugate(a)) if np.iscomplexobj(a) else a * a


def of_size(out: Array, x: Array) -> Distance:
    return out == 0, squared_size(x)


def of_hypot(out: Array, x: Array, y: Array) -> Distance:
    return out == 0, x * x + y * y


def of_root(out: Array, square: Array, exponent: float = 0.5) -> Distance:
    return out == 0, square


def of_extreme(out: Array, x: Array, y: Array) -> Distance:
    return x == y, (x - y) * (x - y)


def bend(is_at_kink: Array, second_derivative: Array, square: Array) -> Array:
    """Zero, but with the curvature that the chain rule loses at the kink. It is to be subtracted."""
    return np.where(is_at_kink & np.isfinite(second_derivative), -0.5 * second_derivative * square, 0)


def bend_of_dot(is_at_kink: Array, left_slope: Array, right_slope: Array, square: Array) -> Array:
    return np.sum(bend(is_at_kink, 2 * left_slope * right_slope, square))


def at_kink_only(is_at_kink: Array, slope: Array, square: Array, other_slope: Array, other_square: Array) -> Distance:
    """A slope and a square that are 0 away from a kink. Where this one has no slope, they are the other's."""
    counts = is_at_kink & (slope != 0)
    return np.where(counts, slope, other_slope), np.where(counts, square, other_square)


def as_one(slope: Array, square: Array, other_slope: Array, other_square: Array) -> Distance:
    """Two kinks that meet from outside. If they are not the same, what is made of both is not smooth."""
    has, other_has = slope != 0, other_slope != 0
    return has | other_has, np.where(
        has & other_has, 0.5 * (square + other_square), np.where(has, square, other_square)
    )


def unless_piled_up(total: Array, slope: Array, other_slope: Array) -> Array:
    """A sum of distances, such as an L1 penalty, lacks no curvature. NaN keeps further terms from adding any."""
    return np.where((abs(total) > abs(slope)) & (abs(total) > abs(other_slope)), np.nan, total)
