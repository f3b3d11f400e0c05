"""Tells a number that is asked for again from an equal one, whose derivative may differ.

A float is known by its identity. An array is known by its place in memory, for as long as that is not written.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from stadt.runtime.caches.marks import LOOSEST
from stadt.runtime.clean import ATOMS
from stadt.runtime.ledger import is_inexact
from stadt.runtime.memory import address, holder
from stadt.runtime.structure import contents_of
from stadt.runtime.versions import version_of

DEEPEST = 4
_EXACT = (int, np.integer, np.bool_, str, bytes, type(None))


def _parts(value: Any) -> list[Any]:
    contents = (dict(enumerate(value)), {}) if isinstance(value, (set, frozenset)) else contents_of(value)
    return [part for table in contents or () for part in table.values()]


def numbers_in(value: Any, by_value: bool = False, depth: int = DEEPEST, apart_from: Any = None) -> list[Any]:
    """Its floats and arrays of them. If `by_value`, only those that `==` looks at."""
    known: dict[tuple[int, int], list[Any]] = {}  # objects that refer to each other are met many times

    def under(item: Any, depth: int) -> list[Any]:
        if is_inexact(item):
            return [item]
        cls: Any = type(item)
        if not depth or item is apart_from or (by_value and cls.__eq__ is object.__eq__):
            return []
        if (id(item), depth) not in known:
            parts = (part for part in _parts(item) if type(part) not in ATOMS)
            known[id(item), depth] = [number for part in parts for number in under(part, depth - 1)]
        return known[id(item), depth]

    return under(value, depth)


def names_a_point(key: Any) -> bool:
    """A word or a small integer names a mode or a cell, and an object that is compared by identity names itself."""
    if isinstance(key, (tuple, list)):
        return any(map(names_a_point, key))
    if isinstance(key, (int, np.integer)):
        return abs(int(key)) * LOOSEST > 1
    if isinstance(key, str):
        return re.search(r"\d", key) is not None
    return isinstance(key, bytes) or bool(numbers_in(key, by_value=True))


def _identity(number: Any) -> Hashable:
    if not isinstance(number, np.ndarray):
        return id(number) if np.isscalar(number) else object()  # a GPU's arrays have no versions
    return version_of(id(holder(number))), address(number), number.shape, number.strides, number.dtype


def _exact_parts(value: Any, depth: int = DEEPEST) -> Iterator[Any]:
    if isinstance(value, _EXACT):
        yield value
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biu":
        yield value.tobytes()
    elif isinstance(value, (tuple, list)) and depth:
        yield from (exact for part in value for exact in _exact_parts(part, depth - 1))


class Provenance:
    """What some values are made of at one moment."""

    _holds_only_code = True

    def __init__(self, *values: Any, apart_from: Any = None) -> None:
        self.is_opaque = any(callable(value) and not _parts(value) for value in values)  # it may read anything
        self.numbers = [number for value in values for number in numbers_in(value, apart_from=apart_from)]
        self.identities = [*map(_identity, self.numbers)]
        self.exact = [exact for value in values for exact in _exact_parts(value)]

    def doubts(self, other: Provenance) -> list[Any]:
        """The numbers that must be constants for the two to have one derivative."""
        if self.exact != other.exact or len(self.numbers) != len(other.numbers):
            return [*self.numbers, *other.numbers]
        pairs = zip(self.numbers, other.numbers, self.identities, other.identities)
        return [number for *numbers, mine, theirs in pairs if mine != theirs for number in numbers]

    def is_same(self, other: Provenance) -> bool:
        return self.identities == other.identities and self.exact == other.exact


def _agree(old: Any, new: Any, tolerance: float) -> bool:
    if np.shape(old) != np.shape(new):
        return False
    scale = np.max(abs(old[np.isfinite(old)] if np.ndim(old) else old), initial=1.0)
    return bool(np.all((abs(old - new) <= tolerance * scale) | (old == new) | ((old != old) & (new != new))))


def agree(old: Any, new: Any, tolerance: float = LOOSEST) -> bool:
    """Whether two results have the same numbers, by default as nearly as those of two keys that count as the same."""
    with np.errstate(invalid="ignore"):
        return all(_agree(a, b, tolerance) for a, b in zip(numbers_in(old), numbers_in(new)))
