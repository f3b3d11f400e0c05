"""The identity of every object under some definitions' variables, however many there are.

Taking it is slow, so it is taken once. After that only the holders that have changed are walked again.
"""

from __future__ import annotations

import builtins
import contextvars
import ctypes
import gc
import itertools
import logging
import operator
import sys
import types
import weakref
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from stadt.runtime.devices import is_on_gpu
from stadt.runtime.introspection import instance_dict
from stadt.runtime.memory import holder
from stadt.runtime.origins import is_fixed, is_users
from stadt.runtime.packages import DEFINITIONS, is_compiled_function, package_name, scope_of

_ENDS = frozenset({
    int, bool, str, bytes, type(None), range, types.CodeType, types.FrameType, np.ufunc,
    types.BuiltinFunctionType, types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType,
    types.WrapperDescriptorType,
})  # fmt: skip
_FROZEN = frozenset({tuple, frozenset, types.MethodType, property, classmethod, staticmethod})
_DESCRIBING = ("_frozen_importlib", "_frozen_importlib_external", "typing", "inspect", "dataclasses")  # never changed
_LOGS = (logging.Logger, logging.LoggerAdapter)  # each leads to every other package's
_MOST_RECENT, _GROUP = 5000, 64
_VERSION = object.__basicsize__ // 8 + 1  # the word of a dict after its length


def _words(places: Any) -> Any:
    """Memory at these places, counted in words."""
    first = int(places.min())
    span: Any = (ctypes.c_uint64 * (int(places.max()) + 1 - first)).from_address(8 * first)
    return np.frombuffer(span, np.uint64), places - first


def _have_dicts_versions() -> bool:
    """Before Python 3.14 each change gives a dict a new number, which is far quicker to compare than its items."""
    if sys.version_info >= (3, 14) or sys.maxsize < 1 << 32:
        return False
    probe = {"key": 0}
    word = ctypes.c_uint64.from_address(id(probe) + 8 * _VERSION)
    before, probe["key"] = word.value, 1
    return word.value != before


_HAS_VERSIONS = _have_dicts_versions()


def are_same(now: list[Any], before: list[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _hidden_contents(item: Any) -> Iterable[Any]:
    """Those of an object that the garbage collector does not look into."""
    if issubclass(type(item), contextvars.ContextVar):
        return [item.get(None)]
    return [*item.flat, instance_dict(item)]


def _holds_definition(cell: types.CellType) -> bool:
    return any(issubclass(type(value), DEFINITIONS) for value in gc.get_referents(cell))


class _Walk:
    """What lies under `roots`, apart from what is `known`. With no `packages`, it enters only the user's code."""

    def __init__(self, roots: Iterable[Any], packages: Container[str] | None, known: Container[int] = ()) -> None:
        self.packages = packages
        self.found: dict[int, Any] = {id(sys.modules): None, id(vars(builtins)): None}
        self.holders: list[Any] = []
        self.unwatched: list[Any] = []  # holders whose changes do not show
        self.foreign: list[Any] = []  # the user's definitions, whose code a walk must follow
        level = list(roots)
        while level:
            new = {id(item): item for item in level if type(item) not in _ENDS}
            new = {key: item for key, item in new.items() if key not in self.found and key not in known}
            self.found.update(new)
            level = [*itertools.chain.from_iterable(map(self._enter, new.values()))]

    def _enter(self, item: Any) -> Iterable[Any]:
        cls: Any = type(item)
        if issubclass(cls, (float, complex, np.generic)):
            return ()
        if cls in _FROZEN or cls.__module__ in _DESCRIBING or (cls is types.CellType and _holds_definition(item)):
            return gc.get_referents(item)
        if issubclass(cls, DEFINITIONS):
            return self._enter_definition(item)
        if issubclass(cls, np.ndarray) and item.dtype != object:
            return holder(item), instance_dict(item) or None
        if issubclass(cls, (np.ndarray, contextvars.ContextVar)):
            self.unwatched.append(item)
            return _hidden_contents(item)
        if issubclass(cls, weakref.ref):  # a weak set of classes only caches a test
            target = weakref.ref.__call__(item)
            return () if issubclass(type(target), type) else (target,)
        if cls in weakref.ProxyTypes:
            try:
                return (item.__repr__.__self__,)
            except ReferenceError:
                return ()
        is_end = issubclass(cls, _LOGS) or getattr(cls, "_holds_only_code", False) or is_compiled_function(cls)
        if is_end or is_on_gpu(item):
            return ()
        self.holders.append(item)
        return self.contents(item)

    def contents(self, item: Any) -> list[Any]:
        """A pickler that has put itself into the standard library's tables keeps `__main__`, but only to copy it."""
        parts = gc.get_referents(item)
        is_globals = type(item) is dict and "__spec__" in item and self.packages is not None
        if is_globals and str(item.get("__name__")).partition(".")[0] not in (self.packages or ()):
            return [part for part in parts if part is not sys.modules["__main__"]]
        return parts

    def _enter_definition(self, item: Any) -> Iterable[Any]:
        is_function, parts = type(item) is types.FunctionType, list[Any]()
        if is_function:
            parts += item.__closure__, item.__defaults__, item.__kwdefaults__
        if is_fixed(item) or (self.packages is None and not is_users(item)):
            return parts
        if self.packages is not None and is_users(item) and package_name(item) not in self.packages:
            self.foreign.append(item)
            return ()
        return [*parts, scope_of(item), item.__globals__ if is_function else None]


class Changes:
    """Finds the holders that no longer hold what they did."""

    def __init__(self, holders: Sequence[Any]) -> None:
        self._dicts = [item for item in holders if type(item) is dict] if _HAS_VERSIONS else []
        if self._dicts:
            self._memory, self._places = _words(np.array([*map(id, self._dicts)]) // 8 + _VERSION)
            self._versions = self._memory[self._places]
        others = [item for item in holders if type(item) is not dict or not _HAS_VERSIONS]
        groups = (others[start : start + _GROUP] for start in range(0, len(others), _GROUP))
        self._groups = [(group, gc.get_referents(*group)) for group in groups]

    def changed(self) -> Iterator[Any]:
        """These, and some that stand beside them."""
        if self._dicts:
            yield from (self._dicts[k] for k in np.flatnonzero(self._memory[self._places] != self._versions))
        for group, held in self._groups:
            if not are_same(gc.get_referents(*group), held):
                yield from group


class Census:
    def __init__(self, definitions: Iterable[Any], packages: Container[str] | None) -> None:
        self._packages, self._whole = packages, _Walk(definitions, packages)
        self._changes = Changes(self._whole.holders)
        self.is_outgrown = False

    def look_up(self, identities: set[int]) -> list[Any]:
        """Those of these objects that the variables hold or once held, and the user's definitions that they hold."""
        whole = self._whole
        roots = itertools.chain(*map(whole.contents, self._changes.changed()), *map(_hidden_contents, whole.unwatched))
        recent = _Walk(roots, self._packages, whole.found)
        self.is_outgrown = len(recent.found) > _MOST_RECENT
        held = [walk.found[key] for walk in (whole, recent) for key in walk.found.keys() & identities]
        return [*held, *whole.foreign, *recent.foreign]
