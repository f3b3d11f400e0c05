"""Bounds on a tree, as bounds on the full vector.

They are a tree of `(low, high)` pairs, or a pair of trees. SciPy's `minimize` takes the first form and
its `least_squares` the second, so each function prefers its own where both readings fit.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from stadt.optimize._packing import Packing, Vector
from stadt.runtime.structure import Ancestor, Node, Skeleton, matching_children
from stadt.tree._layout import BadInput, Path, describe, is_float, steps_of

_HOW = "Give a tree of (low, high) pairs, or a pair of trees (lows, highs). None, or a missing key, means no bound."


def limits(packing: Packing, bounds: Any, prefers_pairs: bool) -> tuple[Vector, Vector]:
    """The lowest and highest value of each element of the full vector."""
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        size = len(packing.start)
        low, high = (_broadcast(side, (size,), np.nan, (), "bounds").copy() for side in (bounds.lb, bounds.ub))
    elif _is_flat(packing, bounds, _is_pair_of_numbers) and (prefers_pairs or len(bounds) != 2):
        sides = zip(*(_as_pair(pair, ()) for pair in bounds))
        low, high = (per_element(packing, side, sign * np.inf, "bounds", None) for side, sign in zip(sides, (-1, 1)))
    elif _is_pair_of_trees(packing, bounds, prefers_pairs):
        low = per_element(packing, bounds[0], -np.inf, "the lower bounds", np.maximum)
        high = per_element(packing, bounds[1], np.inf, "the upper bounds", np.minimum)
    else:
        found = _spread(packing.layout.skeleton, bounds, (), _is_pair_of_numbers, "bounds")
        pairs = [
            _as_pair(pair if is_float(place.value) else None, place.path)
            for pair, place in zip(found, packing.layout.places)
        ]
        low = _vector(packing, [pair[0] for pair in pairs], -np.inf, "bounds", np.maximum)
        high = _vector(packing, [pair[1] for pair in pairs], np.inf, "bounds", np.minimum)
    for k in np.flatnonzero(~(low <= high))[:1]:
        raise BadInput(
            f"the bounds of {packing.names()[k]} are ({low[k]}, {high[k]}), which nothing lies between", _HOW
        )
    return low, high


def per_element(packing: Packing, tree: Any, default: float, what: str, combine: Any) -> Vector:
    """A full vector from a tree in which one number may stand for a whole branch."""
    if _is_flat(packing, tree, _is_number):
        return _broadcast(tree, packing.start.shape, default, (), what).copy()
    found = list(_spread(packing.layout.skeleton, tree, (), _is_number, what))
    return _vector(packing, found, default, what, combine)


def _is_flat(packing: Packing, given: Any, is_item: Callable[[Any], bool]) -> bool:
    """Whether this lists the full vector of a dict or an object, as it would be given to SciPy."""
    skeleton = packing.layout.skeleton
    has_names = isinstance(skeleton, Node) and not issubclass(skeleton.cls, (list, tuple))
    return has_names and _is_sequence(given) and len(given) == len(packing.start) and all(map(is_item, given))


def _is_number(value: Any) -> bool:
    return value is None or isinstance(value, numbers.Real)


def _is_sequence(value: Any) -> bool:
    return type(value) in (list, tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_pair(value: Any) -> bool:
    return _is_sequence(value) and len(value) == 2


def _is_pair_of_numbers(value: Any) -> bool:
    return value is None or (_is_pair(value) and all(map(_is_number, value)))


def _is_pair_of_trees(packing: Packing, bounds: Any, prefers_pairs: bool) -> bool:
    if not _is_pair(bounds):
        return False
    skeleton, first = packing.layout.skeleton, packing.layout.values[0]
    if isinstance(skeleton, Node):
        has_two_items = issubclass(skeleton.cls, (list, tuple)) and len(skeleton.keys) == 2
    else:
        has_two_items = np.size(first) == 2
    could_be_pairs = has_two_items and all(
        _is_sequence(side) or isinstance(side, dict) or side is None for side in bounds
    )
    return not (prefers_pairs and could_be_pairs)


def _spread(skeleton: Skeleton, tree: Any, path: Path, is_whole: Callable[[Any], bool], what: str) -> Iterator[Any]:
    """What `tree` says about each place."""
    if isinstance(skeleton, Ancestor):
        return
    if not isinstance(skeleton, Node):
        yield tree
        return
    steps = steps_of(skeleton)
    if is_whole(tree):
        parts: list[Any] | None = [tree] * len(steps)
    elif isinstance(tree, dict):
        if unknown := [key for key in tree if key not in steps]:
            raise BadInput(
                f"{what} name {describe((*path, unknown[0]))}, and x0 has no such part",
                f"At {describe(path)} it has: {', '.join(map(repr, steps))}.",
            )
        parts = [tree.get(step) for step in steps]
    else:
        parts = matching_children(skeleton, tree)
    if parts is None:
        raise BadInput(f"{what} do not have the structure of x0 at {describe(path)}", _HOW)
    for step, child, part in zip(steps, skeleton.children, parts):
        yield from _spread(child, part, (*path, step), is_whole, what)


def _as_pair(given: Any, path: Path) -> tuple[Any, Any]:
    """At the top any sequence of pairs has one for each element, as in SciPy. Below it, a list of tuples has."""
    if given is None:
        return None, None
    is_listed = not path or (type(given) is list and all(type(item) is tuple for item in given))
    if is_listed and _is_sequence(given) and all(map(_is_pair, given)):
        return _Listed(item[0] for item in given), _Listed(item[1] for item in given)
    if not _is_pair(given):
        raise BadInput(f"bounds at {describe(path)} are {given!r}, and not a pair", _HOW)
    return given[0], given[1]


class _Listed(list[Any]):
    """A bound for each element of an array, in flat order."""


def _vector(packing: Packing, found: list[Any], default: float, what: str, combine: Any) -> Vector:
    layout = packing.layout
    settings = [
        combine.reduce([_broadcast(found[k], np.shape(leaf), default, layout.places[k].path, what) for k in tie])
        for tie, leaf in zip(layout.ties, layout.values)
    ]
    return packing.spread(settings)


def _broadcast(given: Any, shape: tuple[int, ...], default: float, path: Path, what: str) -> Any:
    values = np.array(given, dtype=object) if type(given) is not np.ndarray else given
    if values.dtype == object:
        if not all(map(_is_number, values.flat)):
            raise BadInput(f"{what} at {describe(path)} are not understood", _HOW)
        values = np.where(values == None, default, values)  # noqa: E711
    if isinstance(given, _Listed) and values.size == math.prod(shape):
        values = values.reshape(shape)
    sizes = zip(values.shape[::-1], shape[::-1])
    if values.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in sizes):
        raise BadInput(f"{what} at {describe(path)} have shape {values.shape}, for parameters of shape {shape}", _HOW)
    return np.broadcast_to(values.astype(float), shape)


def hold_pinned(packing: Packing, low: Vector, high: Vector) -> None:
    """An element whose bounds are equal is held there."""
    packing.hold(packing.is_free & (low == high), low)
    if not packing.is_free.any():
        raise BadInput("every parameter is frozen or pinned by its bounds", "Leave at least one free.")
