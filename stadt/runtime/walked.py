"""A large part of the heap that has been walked. After a store it is compared with what it held, not walked again."""

from __future__ import annotations

import collections
import functools
import gc
import types
from collections.abc import Container
from typing import Any

from stadt.runtime.census import Changes
from stadt.runtime.clean import ATOMS, FLOATS
from stadt.runtime.pointers import extension_named, is_foreign
from stadt.runtime.structure import is_heap_class
from stadt.runtime.tables import inert_base

LARGE = 2000  # objects
_IMMUTABLE = 1 << 8  # the flag of the standard library's classes in C
_SPEED_UP = 32  # of comparing over walking
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset, collections.defaultdict, types.CellType, types.MethodType})


def _is_in_python(cls: type) -> bool:
    return is_heap_class(cls) and not cls.__flags__ & _IMMUTABLE and extension_named(cls.__module__) is None


def _is_plain(cls: type) -> bool:
    """Whether its instances lead to just what the collector sees in them."""
    own = [base for base in cls.__mro__[:-1] if base not in _CONTAINERS]
    is_special = is_foreign(cls) or inert_base(cls) or any(str(base.__module__).startswith("stadt.") for base in own)
    return cls is not object and all(map(_is_in_python, own)) and not is_special


class Walked:
    _holds_only_code = True

    def __init__(self, seen: dict[int, Any]) -> None:
        self._seen = seen
        self._changes: Changes | None = None
        self._beyond: list[Any] = []

    @functools.cached_property
    def inside(self) -> dict[int, Any]:
        plain = set(filter(_is_plain, set(map(type, self._seen.values()))))
        return {key: item for key, item in self._seen.items() if type(item) in plain}

    def is_worth_comparing(self, item: Any, met: int) -> bool:
        """For a walk that has `met` so many objects, and has come to `item`. A short one may only touch it."""
        return met * _SPEED_UP > len(self._seen) and id(item) in self._seen

    def exits(self, active: Container[int]) -> list[Any]:
        """All that those `inside` now hold and that could lead to an active number, apart from each other."""
        if self._changes is None:
            inside = self.inside
            self._changes = Changes([item for item in inside.values() if type(item) not in (tuple, frozenset)])
            held = (item for item in gc.get_referents(*inside.values()) if type(item) not in ATOMS)
            others = {id(item): item for item in held if type(item) not in FLOATS or id(item) in active}
            self._beyond = [item for key, item in others.items() if key not in inside]
        return [*self._beyond, *gc.get_referents(*self._changes.changed())]
