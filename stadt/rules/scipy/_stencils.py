"""Products of B-splines along several axes.

A stencil is the places that points draw on along one axis, and their weights, with a column for each point.
"""

from __future__ import annotations

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import plainly
from stadt.rules.switches import past_knots, switches

Stencil = tuple[Array, Array]


def pieces(knots: Array, points: Array, side: str = "right") -> Array:
    sign = 1 if knots[-1] >= knots[0] else -1
    return np.clip(np.searchsorted(sign * knots, sign * points, side) - 1, 0, len(knots) - 2)  # type: ignore[call-overload]


switches(pieces, counts=True, is_continuous=True)(past_knots)


def b_splines(x: Array, knots: Array, nu: int) -> Array:
    """Or their `nu`th derivatives, by de Boor's recurrence. As many knots lie on each side of `x` as the degree."""
    k = len(knots) // 2
    weights, none = np.full((1, len(x)), float(nu <= k)), np.zeros((1, len(x)))
    for degree in range(1, k + 1):
        left, right = knots[k - degree : k], knots[k : k + degree]
        rising = weights / (right - left) * (degree if degree > k - nu else x - left)
        falling = -rising if degree > k - nu else weights - rising
        weights = np.concatenate([falling, none]) + np.concatenate([none, rising])
    return weights


def stencil(knots: Array, k: int, x: Array, nu: int) -> Stencil:
    """Of a spline of degree `k`, whose outer pieces continue past its ends."""
    first = plainly(pieces, knots[k : len(knots) - k], x)
    return first + np.arange(k + 1)[:, None], b_splines(x, knots[first + np.arange(1, 2 * k + 1)[:, None]], nu)


def contracted(coefficients: Array, stencils: list[Stencil]) -> Array:
    """The weighted sums over the leading axes. The points take their place."""
    places, rest = np.zeros(1, int), coefficients.shape[len(stencils) :]
    for axis in range(len(stencils)):
        places = places[..., None, :] * coefficients.shape[axis] + stencils[axis][0]
    total = coefficients.reshape((-1, *rest))[places]
    for axis in range(len(stencils) - 1, -1, -1):
        weights = stencils[axis][1]
        total = np.sum(total * weights.reshape(weights.shape + (1,) * len(rest)), axis)
    return total


def query_points(xi: Array, rank: int) -> Array:
    """With the coordinates along the last axis. A tuple holds one array for each, and these broadcast."""
    if isinstance(xi, tuple) and len(xi) == 1:
        return query_points(xi[0], rank)
    if isinstance(xi, tuple):
        shape = np.broadcast_shapes(*[np.shape(part) for part in xi])
        return np.stack([np.full(shape, np.asarray(part, float)) for part in xi], -1)
    return np.asarray(xi, float) if np.ndim(xi) > 1 else np.asarray(xi, float).reshape(-1, rank)
