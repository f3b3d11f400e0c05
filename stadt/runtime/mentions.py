"""The objects that a call's code could get at by name.

Unlike `reach`, this follows only the attributes that some function on the way reads. It looks for
second names of an object, and a solver must be free to keep the array that it is later given.
"""

from __future__ import annotations

import dis
import functools
import types
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.runtime.devices import is_device_class
from stadt.runtime.origins import is_library, is_ours
from stadt.runtime.reach import is_users, neighbours
from stadt.runtime.structure import attributes_of, is_plain_class

_ENDS = frozenset({int, bool, float, complex, np.float64, str, bytes, type(None), range, np.ufunc})
_READS_EVERY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__", "deepcopy", "asdict", "astuple", "attrgetter"})
CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_STORES = frozenset({"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF"})
_MOST_OBJECTS, _LONGEST = 2000, 200


@dataclass(frozen=True)
class Usage:
    """What a function's code, nested code included, reads by name, and whether it assigns to anything shared."""

    variables: frozenset[str]
    attributes: frozenset[str]
    stores: bool


@functools.lru_cache(maxsize=4096)
def usage_of(code: types.CodeType) -> Usage:
    steps = list(dis.get_instructions(code))
    nested = [usage_of(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)]
    variables = frozenset(step.argval for step in steps if step.opname == "LOAD_GLOBAL")
    attributes = frozenset(s.argval for s in steps if s.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"))
    return Usage(
        variables.union(*(inner.variables for inner in nested)),
        attributes.union(*(inner.attributes for inner in nested)),
        any(step.opname in _STORES for step in steps) or any(inner.stores for inner in nested),
    )


class Mentions:
    """`found` holds what was met, by identity. `is_complete` is false if the search was cut short."""

    def __init__(
        self, roots: Iterable[Any], instances_of: Iterable[type] = (), special: frozenset[str] | None = None
    ) -> None:
        """Methods such as `__call__` run without being named: those in `special`, or by default all."""
        self.found: dict[int, Any] = {}
        self.is_complete = True
        self._special, self._reads_all = special, False
        self._read: set[str] = set()
        self._unread: defaultdict[str, list[Any]] = defaultdict(list)
        self._classes: set[type] = set()
        self._pending = list(roots)
        for cls in instances_of:
            self._offer_class(cls)
        for item in self._pending:
            if type(item) not in _ENDS and id(item) not in self.found:
                self.found[id(item)] = item
                self._visit(item)

    @property
    def _is_spent(self) -> bool:
        return len(self._pending) > _MOST_OBJECTS

    def _visit(self, item: Any) -> None:
        cls: Any = type(item)
        if cls is types.FunctionType:
            self._visit_function(item)
        elif cls is types.ModuleType:
            self._offer(vars(item) if is_users(item.__name__) else {})
        elif isinstance(item, type):
            self._offer_class(item)
            self._pending += [getattr(item, name, None) for name in CONSTRUCTORS if is_users(item.__module__)]
        elif is_plain_class(cls):
            self._offer(attributes_of(item))
            self._offer_class(cls)
        elif isinstance(item, (list, tuple, dict, set)) and (len(item) > _LONGEST or self._is_spent):
            self._visit_long(item.values() if isinstance(item, dict) else item)
        elif cls is not np.ndarray:
            self._pending += [part for part in neighbours(item) if part is not cls]
            self._offer_class(cls)

    def _visit_long(self, items: Collection[Any]) -> None:
        """Its arrays are picked out, since they lead no further. Anything else is too much to follow."""
        classes = set(map(type, items)) - _ENDS
        arrays = {cls for cls in classes if cls is np.ndarray or is_device_class(cls)}
        if arrays:
            self.found.update({id(item): item for item in items if type(item) in arrays})
        self.is_complete &= classes <= arrays

    def _visit_function(self, function: types.FunctionType) -> None:
        self._pending += filter(None, (function.__closure__, function.__defaults__, function.__kwdefaults__))
        file = function.__code__.co_filename
        if is_library(file) or is_ours(file):
            return
        usage, scope = usage_of(function.__code__), function.__globals__
        self._pending += [scope[name] for name in usage.variables if name in scope]
        self._offer(vars(function))
        self._read |= usage.attributes
        self._reads_all |= not _READS_EVERY_ATTRIBUTE.isdisjoint(usage.variables | usage.attributes)
        for name in list(self._unread) if self._reads_all else usage.attributes:
            self._pending += self._unread.pop(name, ())

    def _offer(self, attributes: dict[str, Any]) -> None:
        if self._is_spent:
            self.is_complete = False
            return
        for name, value in attributes.items():
            (self._pending if self._reads_all or name in self._read else self._unread[name]).append(value)

    def _offer_class(self, cls: type) -> None:
        for base in cls.__mro__[:-1]:
            if base not in self._classes and is_users(base.__module__):
                self._classes.add(base)
                methods = {name: value for name, value in vars(base).items() if name not in CONSTRUCTORS}
                self._offer(methods)
                special = self._special or [name for name in methods if name.startswith("__")]
                self._pending += [methods[name] for name in special if callable(methods.get(name))]
