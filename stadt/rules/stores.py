"""Where a call that runs as it is may store a reference. One that is not listed here may store anything anywhere."""

from __future__ import annotations

import bisect
import collections
import contextvars
import enum
import heapq
import inspect
import logging
import operator
import types
import warnings
from collections.abc import Sequence
from typing import Any

from stadt.rules import primitive_for, references
from stadt.rules.iteration import next_index, next_position
from stadt.rules.kinds import Constant, Static, can_have_rule
from stadt.runtime import copies, generators, language, patches, shadows, structure, subclasses, traps
from stadt.runtime.caches import keys, provenance, tables
from stadt.runtime.ledger import Ledger


class Stores(enum.Enum):
    NOWHERE = enum.auto()  # but in objects that it makes
    IN_FIRST = enum.auto()  # its other arguments, or what they hold
    IN_LOG = enum.auto()  # which is nowhere, if the logger's handlers only write text
    ANYWHERE = enum.auto()


def _methods(owners: tuple[Any, ...], names: str) -> list[Any]:
    return [getattr(owner, name) for owner in owners for name in names.split() if hasattr(owner, name)]


_CONTAINERS = (list, tuple, dict, set, collections.deque, collections.OrderedDict)
_READING = "get keys values items copy pop popitem popleft remove discard clear reverse rotate sort move_to_end"
_NOWHERE = {
    *_methods((*_CONTAINERS, types.MappingProxyType), f"{_READING} __getitem__ __delitem__ __iter__ __new__"),
    *_methods(_CONTAINERS, "__add__ __mul__ __rmul__ __or__ __reversed__ __copy__ __reduce__"),
    # What the marks on caches note goes into the ledger's own table, where no other code looks.
    *_methods((keys,), "doubts note_miss note_refreshed require_no_cache"),
    *_methods((tables,), "doubts entries hits note_asked evict require_same_entries"),
    *_methods((operator,), "getitem delitem add mul mod or_ and_ sub xor"),
    *_methods((language,), "advance unpack unpack_starred iterate_from load_global load_cell clear_cell import_module"),
    *_methods((shadows,), "push pop new_stack replay"),
    *_methods((Ledger,), "shadow target every_shadow results_of"),
    getattr, object.__getattribute__, object.__new__, object.__init__, iter, next, sorted, min, max, vars, str.join,
    heapq.heappop, heapq.heapify, bisect.bisect_left, bisect.bisect_right, next_index, next_position,
    structure.new_instance, traps.caught, patches.require_unpatched, generators.last_missed_cleanup,
    copies.note_copy, copies.compare_originals, copies.compare_held, *references.BUILDERS,
    subclasses.bare, subclasses.blank_view, provenance.numbers_in, generators.to_be_closed, copies.other_name,
    contextvars.ContextVar.get, inspect.getattr_static, structure.attributes_of, references.unbound_method,
}  # fmt: skip
_IN_FIRST = {
    *_methods(_CONTAINERS, "append appendleft extend extendleft insert add update setdefault __setitem__"),
    *_methods((heapq,), "heappush heapreplace heappushpop"),
    operator.setitem, operator.iadd, setattr, bisect.insort_left, bisect.insort_right,
    language.store_cell, language.add_keywords, structure.store_attribute,
}  # fmt: skip
LOGGING = _methods((logging, logging.Logger), "debug info warning error exception critical log")
HANDING_ON = {*LOGGING, warnings.warn, traps.spring}  # observers that give their arguments to other code
_WRITING_TEXT = (logging.StreamHandler, logging.FileHandler, logging.NullHandler)


def stores_of(function: Any, operands: Sequence[Any] = ()) -> Stores:
    if issubclass(type(function), type):  # a constructor in Python is compiled, and never comes here
        return Stores.NOWHERE
    if not can_have_rule(function):
        return Stores.ANYWHERE
    if function in _IN_FIRST or references.fills_plainly(function, operands):
        return Stores.IN_FIRST
    if function in LOGGING:
        return Stores.IN_LOG
    only_looks = function in references.OBSERVERS and function not in HANDING_ON
    is_harmless = only_looks or function in _NOWHERE or isinstance(primitive_for(function), (Constant, Static))
    return Stores.NOWHERE if is_harmless else Stores.ANYWHERE


def announce(ledger: Ledger, stores: Stores, operands: Sequence[Any]) -> None:
    """Tell `ledger` of a call that is about to run as it is."""
    if stores is Stores.IN_FIRST and operands:
        ledger.note_store(*operands)
    elif stores is Stores.IN_LOG and operands:
        note_log(ledger, operands[0])
    elif stores is not Stores.NOWHERE:
        ledger.note_store(None)


@references.observes
def note_log(ledger: Ledger, first: Any) -> None:
    """Something is about to be logged. `first` is the logger, or else the root logger is meant."""
    if _may_keep_record(first if issubclass(type(first), logging.Logger) else logging.root):
        ledger.note_store(None)


def _may_keep_record(logger: logging.Logger) -> bool:
    if (
        type(logger) not in (logging.Logger, logging.RootLogger)
        or logging.getLogRecordFactory() is not logging.LogRecord
    ):
        return True
    are_plain = (
        type(handler) in _WRITING_TEXT
        and not handler.filters
        and type(handler.formatter) in (logging.Formatter, type(None))
        for handler in logger.handlers
    )
    parent = logger.parent if logger.propagate else None
    return bool(logger.filters) or not all(are_plain) or (parent is not None and _may_keep_record(parent))
