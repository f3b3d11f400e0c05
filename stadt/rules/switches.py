"""Switches at the knots of a table and on a branch cut, and a decorator for levels that are written beside a rule."""

from __future__ import annotations

import bisect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stadt.ops.traits import Switching
from stadt.rules.kinds import Array, op
from stadt.rules.standard.deferred import plainly

_F = TypeVar("_F", bound=Callable[..., Any])


def switches(
    *functions: Any, counts: bool = False, is_continuous: bool = False, takes_objects: bool = False
) -> Callable[[_F], _F]:
    """Decorates the levels of `functions`, which take the arguments of a call in their order."""

    def register(levels: _F) -> _F:
        for function in functions:
            op(function, switching=Switching(levels, counts, is_continuous, takes_objects))
        return levels

    return register


def _nearest_knots(knots: Array, x: Array) -> tuple[Array, Array, Array]:
    """The rank of the knot nearest to each `x`, the first and the last knot there, and a length for its interval."""
    order = np.argsort(knots, kind="stable")
    ordered = knots[order]
    after = np.searchsorted(ordered, x)
    low, high = ordered[np.maximum(after - 1, 0)], ordered[np.minimum(after, len(knots) - 1)]
    nearest = np.where(x - low < high - x, low, high)
    first, last = np.searchsorted(ordered, nearest), np.searchsorted(ordered, nearest, "right") - 1
    length = np.where((high > low) & np.isfinite(high - low), high - low, 2 * np.abs(x - nearest) + 1)
    return first, order[np.array([first, last])], length


def past_knots(knots: Array, x: Array, side: Any = "left", *rest: Any) -> Array:
    """Where each `x` is on a scale that has the knots at whole numbers. Knots that coincide may move apart."""
    table, points = np.ravel(knots), np.ravel(x)
    if not len(table):
        return np.zeros(0)
    rank, nearest, length = plainly(_nearest_knots, table, points)
    position = rank + (points - table[nearest]) / length
    return position if isinstance(side, str) and side == "right" else -position


@switches(bisect.bisect_left, counts=True)
def past_items(items: Any, x: Any, *rest: Any) -> Array:
    return past_knots(items, x)


@switches(bisect.bisect_right, counts=True)
def up_to_items(items: Any, x: Any, *rest: Any) -> Array:
    return past_knots(items, x, "right")


def past_edges(x: Array, edges: Array, right: bool = False) -> Array:
    return past_knots(edges, x, "left" if right else "right")


def _height(z: Array) -> Array:
    return np.imag(z)


BRANCH_CUT = Switching(_height, takes_objects=True)  # only a complex operand is worth noting
