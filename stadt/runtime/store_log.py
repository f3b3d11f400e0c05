"""Where compiled code has put numbers during one call. Nothing else can give old state an active number.

So state that is too large to search for each call, or that cannot be seen, is constant unless it has one of these.
"""

from __future__ import annotations

import contextvars
import gc
import types
import weakref
from collections.abc import Callable, Iterable, MutableMapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stadt.runtime.census import Census
from stadt.runtime.clean import ATOMS, IsActive, holds_active
from stadt.runtime.generators import CleaningGenerator, cleanups
from stadt.runtime.introspection import instance_dict
from stadt.runtime.memory import holder
from stadt.runtime.origins import is_users
from stadt.runtime.packages import DEFINITIONS, scope_of

if TYPE_CHECKING:
    from stadt.runtime.walked import Walked

_INDIRECT: tuple[Any, ...] = (
    weakref.ref,
    *weakref.ProxyTypes,
    contextvars.ContextVar,
    np.flatiter,
    np.nditer,
    np.broadcast,
)
_MOST_INSPECTED, _MOST_KEPT, _MOST_ARRAYS = 200, 1000, 32


def _constant_parts(target: Any, is_active: IsActive) -> set[int] | None:
    """The objects under `target`, if a short look shows that it holds nothing active, and no code of the user's."""
    pending, seen = [target], set[int]()
    for item in pending:
        cls = type(item)
        if cls in ATOMS or id(item) in seen:
            continue
        seen.add(id(item))
        if is_active(item) or issubclass(cls, _INDIRECT) or (issubclass(cls, np.ndarray) and item.dtype == object):
            return None
        if not issubclass(cls, DEFINITIONS):
            if cls in (list, tuple, dict) and len(item) > _MOST_INSPECTED:
                return None
            pending += gc.get_referents(item)
        elif item is target or is_users(item):
            return None
        elif cls is types.FunctionType:
            pending += item.__closure__, item.__defaults__, item.__kwdefaults__
        if len(pending) > _MOST_INSPECTED:
            return None
    return seen


def _identities(target: Any) -> list[int]:
    """Its attributes are a dict that may be held without it."""
    attributes = scope_of(target) if issubclass(type(target), DEFINITIONS) else instance_dict(target)
    return [id(target), id(attributes)] if attributes else [id(target)]


def _is_borrowed(memory: Any) -> bool:
    """Whether it is the memory of code in C, which has only lent it to NumPy."""
    return issubclass(type(memory), np.ndarray) and memory.base is not None


class StoreLog:
    _holds_only_code = True
    is_complete = False  # the code that runs announces its stores. Otherwise any may have been made
    script: Census | None = None
    has_overwritten_borrowed = _has_overwritten = False
    _has_any_target = False  # a store since the log was last read is not among the recent ones

    def __init__(self) -> None:
        self.looked_up: dict[str, tuple[int, dict[int, Any]]] = {}  # by package: how much of the log, and what is there
        self.clean_at: dict[str, int] = {}  # by package: how long the log was when its state was last found constant
        self.walked: list[Walked] = []  # the latest large walks that found nothing
        self._arrays: list[Any] = []  # memory that held constants when a write to it was announced
        self.unseen: MutableMapping[int, Any] = {}  # arrays made during this call, which only compiled code has had
        self._log: list[int | None] = []  # identities, and None for a store that may have been anywhere
        self._recent: dict[int, Any] = {}
        self._logged: dict[int, Any] = {}  # and not given to other code since

    def note(self, target: Any, is_active: IsActive) -> None:
        """An abandoned generator is found by its death, so nothing is kept that might hold one."""
        if issubclass(type(target), np.ndarray):
            if is_active(target):
                return
            target = holder(target)
            if id(target) not in self.unseen:
                self._arrays.append(target)
            if len(self._arrays) > 2 * _MOST_ARRAYS:  # the latest may not have been written to yet
                self._settle(self._arrays[:_MOST_ARRAYS], is_active)
                del self._arrays[:_MOST_ARRAYS]
        if not self.looked_up or target is None:
            self._has_any_target = True
        elif cleanups.has_new or type(target) is CleaningGenerator or len(self._recent) > _MOST_KEPT:
            self._has_any_target, self._recent, self._logged = True, {}, {}
        else:
            self._recent[id(target)] = target

    def note_new(self, array: Any) -> None:
        if type(array) is np.ndarray and array.base is None:
            self.unseen = self.unseen or weakref.WeakValueDictionary()
            self.unseen[id(array)] = array

    def show(self, values: Iterable[Any]) -> None:
        """Other code is about to get these, and may keep a pointer to any array among them."""
        for array in (holder(value) for value in values if issubclass(type(value), np.ndarray)):
            self.unseen.pop(id(array), None)

    def has_overwritten(self, is_active: IsActive) -> bool:
        """Whether memory that other code may have seen as constant now holds active numbers."""
        if self._arrays:
            self._settle(self._arrays, is_active)
            self._arrays = []
        return self._has_overwritten

    def _settle(self, arrays: list[Any], is_active: IsActive) -> None:
        for memory in filter(is_active, arrays):
            self._has_overwritten = True
            self.has_overwritten_borrowed |= _is_borrowed(memory)

    def read(self, is_active: IsActive) -> list[int | None]:
        """The targets that may hold an active number, each again if it may have been moved since its last entry."""
        if self._has_any_target or not self.is_complete:
            self._log.append(None)
        recent, self._recent, self._has_any_target = self._recent, {}, False
        doubtful = []
        for target in recent.values():
            if (parts := _constant_parts(target, is_active)) is None:
                doubtful.append(target)
            else:
                self.hand_over(parts)
        for target in (target for target in doubtful if id(target) not in self._logged):
            self._log += _identities(target)
            if holds_active([target], is_active):  # so no untouched call gets it before a walk has looked into it
                self._logged[id(target)] = target
        return self._log

    def found_by(
        self, name: str, look_up: Callable[[set[int]], Iterable[Any]], is_active: IsActive, active: set[int]
    ) -> dict[int, Any]:
        """By identity, the targets that some state has. It is asked only for those that are new to it."""
        log, (start, found) = self.read(is_active), self.looked_up.setdefault(name, (0, {}))
        if start < len(log):
            wanted = {key for key in log[start:] if key is not None}
            found.update((id(item), item) for item in look_up(wanted | active if None in log[start:] else wanted))
            self.looked_up[name] = len(log), found
        return found

    def hand_over(self, identities: Iterable[int]) -> None:
        """Other code is about to get these objects, and may keep them anywhere."""
        for key in self._logged.keys() & identities if self._logged else ():
            del self._logged[key]
