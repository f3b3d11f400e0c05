"""Prepares a call's arguments: which are differentiated, their leaves, and copies that protect them.

An outer derivative compiles these functions like any others. Those that only look at their arguments
or move references say so, and run as they are.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import CodeType, MethodType
from typing import Any

import numpy as np

from stadt.errors import Location, StadtError
from stadt.rules.references import moves
from stadt.runtime.devices import is_array, is_plain_array
from stadt.runtime.introspection import is_instance, signature_of, stored_attribute
from stadt.runtime.structure import FIXED, LEAF, Skeleton, flatten, leaf_count, unflatten
from stadt.runtime.tables import arrays_of, kind_of

Wrt = int | str | tuple[int | str, ...]
_FLOATS = frozenset({float, np.float64, np.float32, complex})


def location_of(function: Any) -> Location | None:
    for _ in range(8):
        function = function.__func__ if type(function) is MethodType else function
        if type(code := stored_attribute(function, "__code__")) is CodeType:
            return Location(code.co_filename, code.co_firstlineno, code.co_name)
        inner = (stored_attribute(function, name) for name in ("func", "__wrapped__"))
        function = next((found for found in inner if found is not None), type(function).__call__)
    return None


def check_wrt(wrt: Any) -> None:
    parts = wrt if isinstance(wrt, tuple) else (wrt,)
    if not all(is_instance(part, (int, np.integer, str)) and not is_instance(part, bool) for part in parts):
        raise StadtError(f"wrt={wrt!r} is not understood", "Give a position, a parameter's name, or a tuple of them.")


@dataclass(frozen=True)
class Placement:
    """Where the differentiated arguments stand among a call's positional and then keyword values."""

    positions: tuple[int, ...]
    defaults: dict[str, Any]  # differentiated parameters that the caller left out


def place(function: Any, wrt: Wrt, count: int, keywords: Sequence[str]) -> Placement:
    parts = wrt if isinstance(wrt, tuple) else (wrt,)
    if all(not isinstance(part, str) and -count <= part < count for part in parts):
        return Placement(tuple(int(part) % count for part in parts), {})
    is_readable = location_of(function) is not None
    parameters = signature_of(function).parameters if is_readable else {}
    by_position = [name for name, p in parameters.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    positions, defaults = [], {}
    for part in parts:
        name = part if isinstance(part, str) else by_position[part] if count <= part < len(by_position) else None
        if not isinstance(part, str) and -count <= part < count:
            positions.append(int(part) % count)
        elif name in by_position[:count]:
            positions.append(by_position.index(name))
        elif name in keywords:
            positions.append(count + keywords.index(name))
        elif name is not None and name in parameters and parameters[name].default is not inspect.Parameter.empty:
            defaults[name] = parameters[name].default
            positions.append(count + len(keywords) + list(defaults).index(name))
        else:
            raise StadtError(
                f"wrt={part!r} names no argument of this call",
                f"It has {count} positional argument(s), and the parameters are: {', '.join(parameters)}.",
                location_of(function),
            )
    return Placement(tuple(positions), defaults)


def _is_integer(value: Any) -> bool:
    return is_instance(value, (int, np.integer)) and not is_instance(value, bool)


def _as_typed(value: Any) -> Any:
    """People write 3 for 3.0."""
    if _is_integer(value):
        return float(value) if is_instance(value, int) else np.float64(value)
    if is_plain_array(value) and value.dtype.kind in "iu":
        return value.astype(np.float64)
    if kind_of(value) and all(is_plain_array(array) and array.dtype.kind in "iu" for array in arrays_of(value)):
        return value.astype(np.float64)
    if type(value) in (list, tuple) and all(
        _is_integer(item) or is_instance(item, (float, complex, np.inexact)) for item in value
    ):
        return type(value)(map(_as_typed, value))
    return value


@dataclass(frozen=True)
class Trees:
    """The differentiated arguments, taken apart."""

    positions: tuple[int, ...]  # without repeats
    skeletons: tuple[Skeleton, ...]
    leaves: list[Any]
    fixed: list[Any]


@moves
def take_apart(values: Sequence[Any], positions: tuple[int, ...], chosen: bool = True) -> Trees:
    """Unless the arguments were `chosen`, ints beside floats are counts and indices, and stay ints."""
    reads_ints = chosen or not any(flatten(values[position])[1] for position in positions)
    distinct, skeletons, leaves, fixed = tuple(dict.fromkeys(positions)), list[Skeleton](), [], []
    for position in distinct:
        value = values[position]
        if type(value) in _FLOATS or (type(value) is np.ndarray and value.dtype.kind == "f"):
            skeletons.append(LEAF)
            leaves.append(value)
            continue
        is_table = chosen and kind_of(value) is not None  # one inside a tree is a model's data
        skeleton, more_leaves, more_fixed = flatten(_as_typed(value) if reads_ints else value, is_table)
        if chosen and skeleton == FIXED:
            kind = f"an array of {value.dtype}" if is_array(value) else f"a {type(value).__name__}"
            raise StadtError(
                f"argument {position} is {kind}, which has no derivative",
                "Pass floats, arrays or containers of them, or choose another argument with wrt=.",
            )
        skeletons.append(skeleton)
        leaves += more_leaves
        fixed += more_fixed
    return Trees(distinct, tuple(skeletons), leaves, fixed)


@moves
def with_own_integers(trees: Trees) -> Trees:
    """Integer and boolean arrays in a differentiated argument must be left as they were, too."""
    if not any(map(is_array, trees.fixed)):
        return trees
    return replace(trees, fixed=[part.copy("K") if is_array(part) else part for part in trees.fixed])


@moves
def put_together(trees: Trees, leaves: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """`values`, with each differentiated argument rebuilt around new leaves."""
    result, remaining, fixed = list(values), iter(leaves), iter(trees.fixed)
    for position, skeleton in zip(trees.positions, trees.skeletons):
        result[position] = unflatten(skeleton, remaining, fixed)
    return result


@moves
def mirrored(trees: Trees, leaves: Sequence[Any], positions: tuple[int, ...], as_tuple: bool) -> Any:
    """Gradients, in the structure of their arguments."""
    if len(leaves) == len(positions) and all(skeleton is LEAF for skeleton in trees.skeletons):
        return tuple(leaves) if as_tuple else leaves[0]
    spans, start = {}, 0
    for position, skeleton in zip(trees.positions, trees.skeletons):
        spans[position] = skeleton, leaves[start : start + leaf_count(skeleton)]
        start += leaf_count(skeleton)
    gradients = tuple(unflatten(*spans[position]) for position in positions)
    return gradients if as_tuple else gradients[0]
