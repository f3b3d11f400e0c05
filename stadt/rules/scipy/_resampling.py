"""`scipy.ndimage.map_coordinates`, with B-splines of order 0, 1 or 3."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from scipy import ndimage

from stadt.rules.kinds import Array, sample
from stadt.rules.scipy._sliding import applied, basis
from stadt.rules.standard.deferred import derivative_of, plainly
from stadt.runtime.language import refuse

# For each mode, how the samples continue past an edge.
_CONTINUATIONS = {
    "constant": "mirror", "mirror": "mirror", "reflect": "reflect", "grid-mirror": "reflect",
    "grid-wrap": "grid-wrap", "nearest": "nearest", "grid-constant": "nearest",
}  # fmt: skip


def _folded(places: Array, length: int, continuation: str) -> Array:
    if continuation == "nearest" or length == 1:
        return np.clip(places, 0, length - 1)
    if continuation == "grid-wrap":
        return places % length
    period = 2 * length - 2 * (continuation == "mirror")
    return np.minimum(places % period, period - (continuation == "reflect") - places % period)


def _weights(points: Array, order: int) -> tuple[Array, list[Array]]:
    """The first sample that each point draws on, and the weights of that and the following ones."""
    below = np.floor(points + 0.5 * (order == 0))
    t, u = points - below, 1 - (points - below)
    if order == 3:
        return below.astype(int) - 1, [u**3 / 6, (t * t * (t - 2) * 3 + 4) / 6, (u * u * (u - 2) * 3 + 4) / 6, t**3 / 6]
    return below.astype(int), [u, t] if order == 1 else [np.ones(np.shape(t))]


def _coefficients(a: Array, continuation: str) -> Array:
    for axis in range(a.ndim):
        units = basis(a.shape[axis], "map_coordinates")
        a = applied(plainly(ndimage.spline_filter1d, units, 3, 0, mode=continuation), a, axis)
    return a


@derivative_of(
    ndimage.map_coordinates,
    samples=[sample((3, 4), (2, 3), order=1), sample((3, 4), np.array([[-0.4, 1.3], [3.6, 0.2]]), mode="reflect")],
)
def map_coordinates(
    input: Array, coordinates: Array, *, order: int = 3, mode: str = "constant", cval: Any = 0.0, prefilter: bool = True
) -> Array:
    continuation = _CONTINUATIONS.get(mode, "")
    if order not in (0, 1, 3) or not continuation or (order == 3 and continuation == "nearest"):
        refuse(
            f"there is no derivative rule for map_coordinates with order={order} and mode={mode!r}",
            'Use order 1 or 3, with mode="constant", "mirror" or "reflect".',
        )
    a, points = np.asarray(input), np.asarray(coordinates, float)
    a = _coefficients(a, continuation) if order == 3 and prefilter else a
    stencils = [_weights(points[axis], order) for axis in range(a.ndim)]
    lengths = np.reshape(a.shape, (-1,) + (1,) * (points.ndim - 1))
    total: Array = 0.0
    for offsets in itertools.product(range(order + 1), repeat=a.ndim):
        places = np.array([stencils[axis][0] + offsets[axis] for axis in range(a.ndim)])
        term = a[tuple([_folded(places[axis], a.shape[axis], continuation) for axis in range(a.ndim)])]
        term = np.where(np.any((places < 0) | (places >= lengths), 0), cval, term) if mode == "grid-constant" else term
        for axis in range(a.ndim):
            term = term * stencils[axis][1][offsets[axis]]
        total = total + term
    return np.where(np.any((points < 0) | (points > lengths - 1), 0), cval, total) if mode == "constant" else total
