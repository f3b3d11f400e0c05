"""Writing saved arrays into a tree: all of them, or none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from stadt.rules.references import moves, observes
from stadt.runtime.devices import copy_like, is_array, is_writeable
from stadt.tree._layout import BadInput, Layout
from stadt.tree._operations import layout_of_params

_T = TypeVar("_T")
_UNCHANGED = "Nothing was written."


def load_params(tree: _T, arrays: Iterable[Any] | Mapping[str, Any]) -> _T:
    """Copy `arrays` into those of `params(tree)`, in place, and return the tree.

    They come in order, or in a mapping from names such as `layers[0].w`, or as `np.load` gives what
    `np.savez(file, *params(tree))` saved. Every one is checked before any is written.
    """
    layout = layout_of_params(tree)
    if not isinstance(arrays, Iterable) or isinstance(arrays, str):
        raise BadInput(f"expected a list of arrays, and got a {type(arrays).__name__}", "Pass what tree.params gave.")
    sources = _by_name(layout, arrays) if isinstance(arrays, Mapping) else list(arrays)
    _require_fit(layout, sources)
    # Copies come first, since a source may be one of the targets.
    copies = [copy_like(source, target) for source, target in zip(sources, layout.values)]
    for target, copy in zip(layout.values, copies):
        target[...] = copy
    return tree


@moves
def _by_name(layout: Layout, arrays: Mapping[str, Any]) -> list[Any]:
    numbered = [f"arr_{k}" for k in range(len(arrays))]
    if set(numbered) == set(arrays):
        return [arrays[key] for key in numbered]
    names = [layout.name(k) for k in range(len(layout.values))]
    if missing := [name for name in names if name not in arrays]:
        raise BadInput(f"there is no array for {missing[0]!r}", f"The names needed are {names}. {_UNCHANGED}")
    if extra := [name for name in arrays if name not in names]:
        raise BadInput(f"the tree has no array {extra[0]!r}", f"The names needed are {names}. {_UNCHANGED}")
    return [arrays[name] for name in names]


@observes
def _require_fit(layout: Layout, sources: list[Any]) -> None:
    given, needed = len(sources), len(layout.values)
    if given != needed:
        first = f", so there is none for {layout.name(given)!r}" if given < needed else ""
        raise BadInput(
            f"the tree has {needed} arrays and {given} were given{first}",
            f"Give one for each of tree.params(tree), where a tied array counts once. {_UNCHANGED}",
        )
    for k, (target, source) in enumerate(zip(layout.values, sources)):
        if fault := _fault(target, source):
            name = repr(layout.name(k)) if layout.name(k) else "the array"
            raise BadInput(f"{name} {fault} (array {k})", _UNCHANGED)


def _fault(target: Any, source: Any) -> str | None:
    shape = source.shape if is_array(source) else np.array(source, dtype=object).shape  # even a ragged list has one
    if shape != target.shape:
        return f"has shape {target.shape}, and cannot be loaded from shape {shape}"
    dtype = source.dtype if is_array(source) else np.asarray(source).dtype
    if not np.can_cast(dtype, target.dtype, "same_kind"):
        return f"is {target.dtype}, and cannot be loaded from {dtype}"
    return None if is_writeable(target) else "is read-only"
