"""Listing a tree's parts, and mapping over them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from stadt.rules.references import moves
from stadt.runtime.devices import is_array
from stadt.runtime.structure import CHOSEN_FIELDS, contents_of, is_heap_class, is_plain_class, left_out
from stadt.tree._layout import BadInput, Layout, is_float, layout_of, parts_in, rebuilt, summed

_Class = TypeVar("_Class", bound=type)


@moves
def children(tree: Any) -> list[Any]:
    """What stands directly in a container: its items, and then its attributes. A leaf has none."""
    items, attributes = contents_of(tree) or ({}, {})
    parts = zip([*items.values(), *attributes.values()], left_out(type(tree), items, attributes))
    return [part for part, is_left_out in parts if not is_left_out]


@moves
def leaves(tree: Any) -> list[Any]:
    """Everything in the tree that is neither a container nor None, in order. A tied leaf is listed once."""
    return layout_of(tree, lambda leaf: leaf is not None).values


@moves
def params(tree: Any) -> list[Any]:
    """The distinct float and complex arrays, in order. They are the tree's own, not copies."""
    return layout_of_params(tree).values


@moves
def layout_of_params(tree: Any) -> Layout:
    return layout_of(tree, lambda leaf: is_array(leaf) and is_float(leaf))


@moves
def _layout_for_map(tree: Any) -> Layout:
    layout = layout_of(tree, lambda leaf: is_array(leaf) or is_float(leaf))
    return layout if layout.values else layout_of(tree, lambda leaf: isinstance(leaf, (int, np.integer)))


def map(fn: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """A new tree with `fn(leaf, *what rest holds there)` in place of each array and float.

    Other leaves are carried over, and so is one for which a tree in `rest` holds None. Ints count as
    settings, unless the tree has no array or float. A tied leaf is mapped once and stays tied; where
    a tree in `rest` has separate parts for it, as a gradient does, `fn` gets their sum.
    """
    if not callable(fn):
        raise BadInput(f"expected a function, and got a {type(fn).__name__}", "Write tree.map(fn, tree).")
    layout = _layout_for_map(tree)
    others = [parts_in(layout, other, f"tree {k + 2}") for k, other in enumerate(rest)]
    results = []
    for k, leaf in enumerate(layout.values):
        parts = [other[k] for other in others]
        result = fn(leaf, *[summed(part) for part in parts]) if all(parts) else leaf
        # Arithmetic turns an array of no dimensions into a scalar, which could not stay tied.
        has_decayed = isinstance(leaf, np.ndarray) and leaf.ndim == 0 and isinstance(result, np.inexact)
        results.append(np.asarray(result) if has_decayed else result)
    return rebuilt(layout, results)


def register(cls: _Class, fields: str | Iterable[str]) -> _Class:
    """Make the attributes named in `fields` the only children of instances of exactly `cls`.

    The rest are carried along unchanged: they get None in a gradient, and no optimiser moves them.
    """
    if not isinstance(cls, type):
        raise BadInput(f"expected a class, and got a {type(cls).__name__}", "Write tree.register(Layer, ['w', 'b']).")
    is_container = issubclass(cls, (tuple, list, dict)) and is_heap_class(cls)
    if not is_container and not (is_plain_class(cls) and is_heap_class(cls)):
        raise BadInput(
            f"a {cls.__name__} cannot be rebuilt from its attributes, so it cannot be registered",
            "Keep the parameters in a class of your own.",
        )
    names = tuple(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else (fields,)
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise BadInput(f"the fields {names!r} are not distinct names", "Write tree.register(Layer, ['w', 'b']).")
    known = _declared_fields(cls)
    if known is not None and (unknown := [name for name in names if name not in known]):
        raise BadInput(f"{cls.__name__} has no field {unknown[0]!r}", f"Its fields are: {', '.join(known)}.")
    CHOSEN_FIELDS[cls] = names
    return cls


def _declared_fields(cls: type) -> list[str] | None:
    """All that an instance stores, where the class says so."""
    if dataclasses.is_dataclass(cls) and not hasattr(cls, "__post_init__"):
        return [field.name for field in dataclasses.fields(cls)]
    return list(cls._fields) if issubclass(cls, tuple) and hasattr(cls, "_fields") else None
