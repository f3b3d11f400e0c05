"""The objects that are known to lead to no active number, so that constant data is walked once.

Code that can reach no active number cannot store one, whatever else it changes. So the members stay clean, with all
that they lead to now or later, until other code stores something. That code announces each store before it is made,
and the set is emptied unless the store is seen to be harmless.
"""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import math
import operator
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stadt.runtime.origins import globals_of, is_library

IsActive = Callable[[Any], bool]
ATOMS = frozenset({int, bool, str, bytes, type(None), range, type(...), types.CodeType, np.ufunc})
FLOATS = frozenset({float, complex, np.float64, np.float32})
LEADING_NOWHERE = {id(value): value for value in (len, bool, int, float, np.float64)} | {
    id(value): value
    for owner in (operator, math, np, np.ndarray)
    for value in vars(owner).values()
    if type(value) in (types.BuiltinFunctionType, types.MethodDescriptorType)
}
_DEFINITIONS = (types.FunctionType, type, types.ModuleType)
_SEQUENCES = frozenset({list, tuple, collections.deque})
_MAPPINGS = frozenset({dict, collections.defaultdict, collections.OrderedDict})
_BOXES = (types.CellType, types.SimpleNamespace)
_LAST_ITEMS, _MOST_LOOKED_AT = 12, 64
_HEAP_TYPE = 1 << 9
_COSTLY = 64  # objects met. A shorter walk is made again, so that its data need not be kept alive
_BYTES_EACH, _MOST_BYTES = 64, 1 << 27


class CleanSet:
    """It keeps its members alive, since they are known by identity."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        self._bytes = self._largest = 0  # kept alive by all of the walks, and by one

    def forget(self) -> None:
        self.objects, self._bytes = {}, 0

    def add(self, seen: dict[int, Any], met: list[Any], was_costly: bool) -> bool:
        """A walk found nothing active. It looked into those `seen`, among all that it `met`. True if all are kept."""
        if not (was_costly or len(met) > _COSTLY) or _has_watched_lifetime(seen):
            self.objects.update({key: item for key, item in seen.items() if _is_lasting(item)})
            return False
        size = _BYTES_EACH * len(met) + sum(item.nbytes for item in met if type(item) is np.ndarray)
        self._largest = max(self._largest, size)
        if self._bytes > _MOST_BYTES + 2 * self._largest:  # temporaries would otherwise pile up
            self.forget()
        self.objects.update(seen)
        self._bytes += size
        return True

    def has_all(self, values: Iterable[Any], is_active: IsActive) -> bool:
        for value in values:
            cls = type(value)
            if cls in ATOMS or id(value) in self.objects or (cls in FLOATS and not is_active(value)):
                continue
            if id(value) in LEADING_NOWHERE:
                continue
            if cls is not types.MethodType or not self.has_all((value.__func__, value.__self__), is_active):
                return False
        return True

    def note_store(self, holder: Any, is_active: IsActive) -> None:
        """No member leads to a holder that has an active number already."""
        if not (_is_walked_whole(holder) and holds_active([holder], is_active)):
            self.forget()


def _is_lasting(item: Any) -> bool:
    """A function that is made anew at each step may hold data."""
    if type(item) is types.FunctionType:
        return "<locals>" not in item.__code__.co_qualname or not (item.__closure__ or item.__defaults__)
    is_builtin = type(item) is types.BuiltinFunctionType and type(item.__self__) is types.ModuleType
    return is_builtin or issubclass(type(item), _DEFINITIONS)


def _has_watched_lifetime(seen: dict[int, Any]) -> bool:
    """Whether the user's code could tell that one of these is kept alive."""
    classes = [cls for cls in set(map(type, seen.values())) if _is_instance_class(cls)]
    if any(type(vars(base).get("__del__")) is types.FunctionType for cls in classes for base in cls.__mro__):
        return True
    own = {cls for cls in classes if not is_library(globals_of(cls).get("__file__") or "")}
    return bool(own) and any(weakref.getweakrefcount(item) for item in seen.values() if type(item) in own)


@functools.lru_cache(maxsize=1024)
def _is_instance_class(cls: type) -> bool:
    """Whether it is written in Python, and a walk meets all that its instances hold."""
    bases = cls.__mro__[:-1]
    is_own = any(str(base.__module__).startswith("stadt.") for base in bases)
    return bool(bases) and not is_own and all(base.__flags__ & _HEAP_TYPE for base in bases)


def _is_walked_whole(holder: Any) -> bool:
    """Whether a walk that could see a store to `holder` would see all that it holds.

    Of a module's globals it sees only some, and it may be given an instance's dict without its slots.
    """
    cls: type = type(holder)
    if cls in _MAPPINGS:
        return "__name__" not in holder and "__builtins__" not in holder
    if cls in _SEQUENCES or cls in _BOXES or cls is np.ndarray:
        return True
    return _is_instance_class(cls) and not (cls.__dictoffset__ and getattr(cls, "__slots__", None))


def holds_active(roots: Iterable[Any], is_active: IsActive) -> bool:
    """A quick look, which finds only what a walk would. It keeps to the ends of containers, where items are added."""
    pending = list(roots)
    for item in pending:
        cls: Any = type(item)
        if cls in FLOATS or issubclass(cls, np.ndarray):
            if is_active(item):
                return True
        elif cls in ATOMS or len(pending) > _MOST_LOOKED_AT:
            continue
        elif cls in _SEQUENCES or cls in _MAPPINGS:
            pending += itertools.islice(reversed(item if cls in _SEQUENCES else item.values()), _LAST_ITEMS)
        elif cls is types.FunctionType:
            pending += item.__closure__ or ()
        elif cls in _BOXES or cls is types.MethodType or _is_instance_class(cls):
            pending += gc.get_referents(item)[:_MOST_LOOKED_AT]
    return False
