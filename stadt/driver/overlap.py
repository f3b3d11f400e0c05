"""Catches writes to memory that a differentiated argument shares with another.

The function sees a copy of the differentiated one, so such a write would not reach both names, as it
does in a plain call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stadt.driver.arguments import Trees, observes
from stadt.errors import StadtError
from stadt.runtime.memory import owner
from stadt.runtime.structure import attributes_of, flatten, has_repeats, is_plain_class

_LONGEST_SEARCH = 200

Watch = list[tuple[Any, Any, Any]]  # an argument, the copy that the function sees, and its contents on entry


def _arrays_in(values: Sequence[Any]) -> list[Any]:
    found, pending = [], list(values)
    for value in pending:
        if isinstance(value, np.ndarray):
            found.append(value)
        elif len(pending) < _LONGEST_SEARCH and not isinstance(value, type):
            if isinstance(value, (list, tuple, dict)) and len(value) < _LONGEST_SEARCH:
                pending += value.values() if isinstance(value, dict) else value
            elif is_plain_class(value.__class__):
                pending += attributes_of(value).values()
    return found


@observes
def watch(trees: Trees, copies: Sequence[Any], values: Sequence[Any]) -> Watch:
    leaves = [(leaf, copy) for leaf, copy in zip(trees.leaves, copies) if isinstance(leaf, np.ndarray)]
    others = (
        _arrays_in([value for position, value in enumerate(values) if position not in trees.positions])
        if leaves
        else []
    )
    by_owner: dict[int, list[Any]] = {}
    for array in (*(leaf for leaf, _ in leaves), *others):
        by_owner.setdefault(id(owner(array)), []).append(array)
    sharing = [
        (leaf, copy)
        for leaf, copy in leaves
        if sum(np.may_share_memory(leaf, a) for a in by_owner[id(owner(leaf))]) > 1
    ]
    return [
        (leaf, copy, leaf.copy())
        for leaf, copy in sharing
        if sum(np.shares_memory(leaf, a) for a in by_owner[id(owner(leaf))]) > 1
    ]


def _differs(array: Any, before: Any) -> bool:
    return bool(array.tobytes() != before.tobytes())


@observes
def restore(watched: Watch) -> bool:
    """Put back what was written through another name, and say whether either name was written to."""
    written = any(_differs(leaf, before) or _differs(copy, before) for leaf, copy, before in watched)
    for leaf, _, before in watched:
        if _differs(leaf, before):
            leaf[...] = before
    return written


def call_watching(watched: Watch, function: Callable[..., Any], args: Sequence[Any]) -> Any:
    try:
        result = function(*args)
    finally:
        written = restore(watched)
    if written:
        raise StadtError(
            "the function writes to memory that a differentiated argument shares with another argument",
            "Pass a copy of one of them.",
        )
    return result


@observes
def contents(trees: Trees, arguments: Sequence[Any]) -> list[Any]:
    """What each argument holds, if some container appears in it twice and so has been rebuilt as two."""
    return [flatten(arguments[k]) for k, skeleton in zip(trees.positions, trees.skeletons) if has_repeats(skeleton)]


@observes
def require_same_contents(before: list[Any], after: list[Any]) -> None:
    for (old, *old_parts), (new, *new_parts) in zip(before, after):
        if old != new or any(a is not b for olds, news in zip(old_parts, new_parts) for a, b in zip(olds, news)):
            raise StadtError(
                "the function changes a differentiated argument in which one object appears twice",
                "Pass the numbers alone, and build the linked objects inside the function.",
            )
