"""Remembers which copies stand for one tied array or container.

A differentiated function sees a copy for each position of its argument, since each has its own partial
derivative. `stadt.tree` must still count them once there, as it does in a plain call.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

_twins: dict[int, tuple[object, Any]] = {}  # by a copy's id: its family, and the copy if it has to be kept alive


def identity_of(value: Any) -> object:
    """Equal for two arrays or containers that are one object in a plain call."""
    entry = _twins.get(id(value))
    return id(value) if entry is None else entry[0]


def note_twins(pairs: Iterable[tuple[Any, Any]], keeper: Any = None) -> None:
    """`pairs` are originals with their copies. Lists and dicts have no weak references, so last as `keeper` does."""
    families: dict[object, list[tuple[Any, Any]]] = {}
    for original, copy in pairs:
        families.setdefault(identity_of(original), []).append((original, copy))
    for members in families.values():
        family = object()
        for original, copy in members if len(members) > 1 else ():
            if copy is not original:
                _twins[id(copy)] = family, None if keeper is None else copy
                weakref.finalize(copy if keeper is None else keeper, _twins.pop, id(copy), None)
