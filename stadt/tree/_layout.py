"""Where a tree's leaves stand, what they are called, and which of them are tied.

Arrays are tied by identity. Python shares equal numbers and tuples at will, so a number is tied only
through a mutable container that appears twice. All but `summed` only move references, which lets a
derivative run them as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stadt.driver.arguments import Trees
from stadt.driver.copying import relink
from stadt.errors import StadtError
from stadt.rules.references import moves
from stadt.runtime.copies import tie_of
from stadt.runtime.devices import is_array
from stadt.runtime.introspection import is_instance
from stadt.runtime.ledger import is_inexact
from stadt.runtime.structure import (
    LEAF,
    LEFT_OUT,
    Ancestor,
    Node,
    Skeleton,
    contents_of,
    flatten,
    matching_children,
    unflatten,
)

Path = tuple[Any, ...]


class BadInput(StadtError, ValueError):
    """It is a ValueError too, as callers of NumPy and SciPy expect."""


class Place(NamedTuple):
    """One position in a tree. Tied places have the same `identity`."""

    skeleton: Skeleton
    path: Path
    value: Any
    identity: Hashable


@dataclass(frozen=True)
class Layout:
    """A tree taken apart around the leaves that were selected."""

    tree: Any
    skeleton: Skeleton
    places: list[Place]  # of every leaf, selected or not
    ties: list[list[int]]  # the places of each distinct selected leaf
    values: list[Any]  # those leaves

    def name(self, k: int) -> str:
        return name_of(self.places[self.ties[k][0]].path)


def name_of(path: Path) -> str:
    """As in `layers[0].w`."""
    return "".join(f".{step}" if isinstance(step, str) else f"[{step!r}]" for step in path).removeprefix(".")


def describe(path: Path) -> str:
    return repr(name_of(path)) if path else "the top"


def steps_of(node: Node) -> Path:
    """What each child is called."""
    return (*getattr(node.cls, "_fields", node.keys), *node.attributes) if node.keys else node.attributes


def is_float(value: Any) -> bool:
    return is_inexact(value)


def _places(skeleton: Skeleton, tree: Any, path: Path, slot: Path, what: str) -> Iterator[Place]:
    """What `tree` holds where `skeleton` ends. `slot` leads there from the nearest mutable container."""
    if isinstance(skeleton, Node):
        parts = [None] * len(skeleton.children) if tree is None else matching_children(skeleton, tree)
        if parts is None:
            raise _mismatch(skeleton, tree, path, what)
        slot = slot if is_instance(tree, (tuple, np.ndarray)) else (tie_of(tree),)
        for k, (step, child, part) in enumerate(zip(steps_of(skeleton), skeleton.children, parts)):
            yield from _places(child, part, (*path, step), (*slot, k), what)
    elif not isinstance(skeleton, Ancestor):
        yield Place(skeleton, path, tree, tie_of(tree) if is_array(tree) else slot)


def _mismatch(node: Node, found: Any, path: Path, what: str) -> StadtError:
    def summary(cls: type, steps: Sequence[Any]) -> str:
        if issubclass(cls, (list, tuple)):
            return f"a {cls.__name__} of {len(steps)}"
        return f"a {cls.__name__}" + (f" with {', '.join(map(repr, steps))}" if steps else "")

    items, attributes = contents_of(found) or ({}, {})
    return BadInput(
        f"the structure of {what} differs at {describe(path)}: it has {summary(type(found), [*items, *attributes])} "
        f"where {summary(node.cls, steps_of(node))} belongs",
        "Give it the same keys, lengths and attributes.",
    )


@moves
def layout_of(tree: Any, is_selected: Callable[[Any], bool] = is_float) -> Layout:
    skeleton = flatten(tree)[0]
    places = list(_places(skeleton, tree, (), (), "the tree"))
    ties: dict[Hashable, list[int]] = {}
    for position, place in enumerate(places):
        if place.skeleton != LEFT_OUT and is_selected(place.value):
            ties.setdefault(place.identity, []).append(position)
    return Layout(tree, skeleton, places, list(ties.values()), [places[tie[0]].value for tie in ties.values()])


@moves
def rebuilt(layout: Layout, values: Sequence[Any], keep_others: bool = True) -> Any:
    """The tree with `values` for its selected leaves, tied as before. The others stay, or become None."""
    parts = [place.value if keep_others else None for place in layout.places]
    for tie, value in zip(layout.ties, values, strict=True):
        for position in tie:
            parts[position] = value
    floats = [part for part, place in zip(parts, layout.places) if place.skeleton == LEAF]
    fixed = [part for part, place in zip(parts, layout.places) if place.skeleton != LEAF]
    tree = unflatten(layout.skeleton, floats, fixed, linked=True)
    if any(map(callable, fixed)):  # a stored bound method or closure must see the new tree
        old = [place.value for place in layout.places if place.skeleton == LEAF]
        relink(Trees((0,), (layout.skeleton,), old, fixed), [layout.tree], floats, [tree])
    return tree


@moves
def with_own_settings(layout: Layout) -> Layout:
    """`layout`, with copies of the arrays that are no parameters, so that a write to a rebuilt tree stays there."""
    others = {p.identity: p.value for p in layout.places if p.skeleton != LEAF and type(p.value) is np.ndarray}
    copies = {key: array.copy("K") if array.flags.writeable else array for key, array in others.items()}
    return replace(layout, places=[p._replace(value=copies.get(p.identity, p.value)) for p in layout.places])


@moves
def parts_in(layout: Layout, other: Any, what: str) -> list[list[Any]]:
    """For each selected leaf, the distinct things other than None that `other` holds in its places."""
    places = list(_places(layout.skeleton, other, (), (), what))
    found = []
    for tie, value in zip(layout.ties, layout.values):
        parts = list({places[k].identity: places[k].value for k in tie if places[k].value is not None}.values())
        if len(parts) > 1 and not all(is_float(part) and np.shape(part) == np.shape(value) for part in parts):
            if not all(np.array_equal(part, parts[0]) for part in parts):
                names = " and ".join(describe(places[k].path) for k in tie)
                raise BadInput(f"{names} are tied, but {what} has different things there", "Give them the same.")
            del parts[1:]
        found.append(parts)
    return found


def summed(parts: Sequence[Any]) -> Any:
    """A tied parameter's gradient is the sum of its parts. No parts give None."""
    total = parts[0] if parts else None
    for part in parts[1:]:
        total = total + part
    return total


def shaped_like(value: Any, leaf: Any) -> Any:
    """`value` in the class and dtype of `leaf`."""
    if type(leaf) is float:
        return float(value)
    if type(leaf) is complex:
        return complex(value)
    if isinstance(leaf, np.generic):
        return np.asarray(value, dtype=leaf.dtype)[()]
    return np.asarray(value, dtype=leaf.dtype) if isinstance(leaf, np.ndarray) else value.astype(leaf.dtype)
