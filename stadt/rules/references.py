"""Calls that need no rule, because they only look at numbers or only move references to them."""

from __future__ import annotations

import builtins
import collections
import copy
import functools
import gc
import heapq
import itertools
import logging
import operator
import sys
import types
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.rules.kinds import can_have_rule
from stadt.runtime import language, memory, patterns, shadows, structure, traps
from stadt.runtime.ledger import Ledger, is_inexact

_ARRAY_FACTS = ("shape", "ndim", "size", "dtype", "strides", "itemsize", "nbytes", "flags", "base", "flat")
_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")

# Each observer, with the class of its result where that is certain.
OBSERVERS: dict[Any, type | None] = {
    **dict.fromkeys(
        [
            print,
            warnings.warn,
            shadows.require_real_scalar,
            language.require_count,
            traps.spring,
            np.testing.assert_allclose,
        ],
        type(None),
    ),
    **dict.fromkeys(
        [getattr(owner, level) for owner in (logging, logging.Logger) for level in _LEVELS], type(None)
    ),
    **dict.fromkeys([str, repr, ascii, format, language.join_text, str.format, np.array2string], str),
    **dict.fromkeys([len, id, hash, list.index, list.count, tuple.index, tuple.count], int),
    **dict.fromkeys(
        [bool, isinstance, issubclass, callable, operator.not_, operator.is_, operator.is_not], bool
    ),
    **dict.fromkeys(
        [language.is_in, operator.contains, language.is_exhausted, traps.sprung, is_inexact], bool
    ),
    **dict.fromkeys([operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne], None),
    patterns.is_sequence: bool,
    patterns.is_mapping: bool,
    language.require_unchanged: type(None),
    language.require_length: type(None),
    traps.new_trap: traps.Trap,
    range: range,
}
NEVER_RETURN = frozenset({language.throw, language.unbound, language.refuse})

# These observe their arguments and return something that may hold active numbers.
LOOKUPS = {
    Ledger.shadow, Ledger.activate, Ledger.target, Ledger.every_shadow, memory.distinct_elements,
    language.load_global, language.load_cell, language.import_module, traps.caught, sys.exception,
}  # fmt: skip

BUILDERS: dict[Any, type] = {
    language.make_tuple: tuple, language.make_list: list, language.make_dict: dict, slice: slice,
    language.make_cell: types.CellType, language.make_function: types.FunctionType,
    types.MethodType: types.MethodType,
}  # fmt: skip


def _methods(cls: type, names: str) -> list[Any]:
    return [getattr(cls, name) for name in names.split()]


_MAPPING_METHODS = (
    "get pop popitem setdefault keys values items clear copy __getitem__ __setitem__ __delitem__"
)
MOVERS = {
    *_methods(list, "append insert pop remove clear copy reverse __getitem__ __setitem__ __delitem__"),
    *_methods(dict, _MAPPING_METHODS),
    *_methods(collections.OrderedDict, f"{_MAPPING_METHODS} move_to_end"),
    *_methods(collections.deque, "append appendleft pop popleft insert remove rotate reverse clear copy"),
    *_methods(set, "add discard remove pop clear copy"),
    *_methods(types.MappingProxyType, "get keys values items copy"),
    *_methods(heapq, "heappush heappop heapify heapreplace heappushpop"),  # type: ignore[arg-type]
    *_methods(object, "__new__ __init__ __init_subclass__"),
    tuple.__getitem__, vars, delattr, super, type, property, classmethod, staticmethod, dict.fromkeys,
    BaseException.__init__, Exception.__init__, BaseException.with_traceback,
    functools.partial, functools.wraps, functools.update_wrapper, types.SimpleNamespace,
    operator.itemgetter, operator.attrgetter, operator.methodcaller, itertools.repeat,
    language.store_cell, language.clear_cell, language.store_global, language.add_keywords,
    language.unpack_starred, language.make_class, language.iterate_from, shadows.push, shadows.pop, shadows.new_stack,
    structure.flatten, structure.unflatten, structure.matching_leaves, structure.new_instance,
    structure.store_attribute, structure.attributes_of,
}  # fmt: skip

_VIEWS = [
    type(view)
    for kind in ({}, collections.OrderedDict())
    for view in (kind.keys(), kind.values(), kind.items())
]  # type: ignore[attr-defined]
_SUBSCRIPTED = (
    list,
    tuple,
    dict,
    str,
    bytes,
    range,
    collections.deque,
    collections.OrderedDict,
    types.MappingProxyType,
)
_EMPTY: list[Any] = [
    [],
    (),
    "",
    "é",
    b"",
    range(0),
    collections.deque(),
    {},
    {}.values(),
    {}.items(),
    collections.OrderedDict(),
]
PLAIN_ITERATOR: type = type(iter([]))
_PLAIN_ITERATORS = frozenset(
    {type(start(empty)) for empty in _EMPTY for start in (iter, reversed)} - {reversed}
    | {
        type(iter(set())),
        type(iter(range(1 << 70))),
        itertools.repeat,
        itertools.product,
        itertools.combinations,
    }
    | {itertools.permutations, itertools.combinations_with_replacement, np.ndindex}
)
_PLAIN_ITERABLES = frozenset(
    {*_SUBSCRIPTED, *_VIEWS, set, frozenset, collections.defaultdict, *_PLAIN_ITERATORS}
)
_ADAPTERS = (zip, enumerate, reversed, itertools.islice, itertools.pairwise, itertools.zip_longest)

# These move references provided that iterating over their arguments does. The rest of each is a composite.
_ITERATING = {
    list, tuple, set, frozenset, dict, collections.deque, collections.OrderedDict, collections.defaultdict,
    iter, next, language.advance, language.unpack, *_ADAPTERS,
    list.extend, dict.update, set.update, collections.deque.extend, collections.deque.extendleft,
    collections.OrderedDict.update, list.__init__, dict.__init__, tuple.__new__,
    itertools.product, itertools.combinations, itertools.permutations, itertools.combinations_with_replacement,
}  # fmt: skip
_ORDERING = {builtins.min, builtins.max, sorted, list.sort}
_JOINING = {operator.add, operator.iadd, operator.mul, operator.imul, operator.or_, operator.ior, copy.copy}
_SUBSCRIPTS = {
    operator.getitem: "__getitem__",
    operator.setitem: "__setitem__",
    operator.delitem: "__delitem__",
}


def class_for_moving(value: Any) -> type:
    """The class of `value`, where an adapter over plain iterators counts as a plain iterator."""
    cls: type = type(value)
    if cls in _ADAPTERS:
        parts = [p for part in gc.get_referents(value) for p in (part if type(part) is tuple else (part,))]
        sources = parts if cls is reversed else [part for part in parts if hasattr(part, "__next__")]
        plain = cls is reversed and type(gc.get_referents(value)[0] if parts else ()) is tuple
        return (
            PLAIN_ITERATOR if plain or all(class_for_moving(s) in _PLAIN_ITERABLES for s in sources) else cls
        )
    return cls


def _iterates_plainly(cls: type) -> bool:
    inherited = getattr(cls, "__iter__", None)
    return cls in _PLAIN_ITERABLES or any(inherited is base.__iter__ for base in (list, tuple, dict))


def _is_iterable(cls: type) -> bool:
    return not issubclass(cls, type) and (
        hasattr(cls, "__iter__") or (hasattr(cls, "__getitem__") and not issubclass(cls, np.generic))
    )


def is_record_class(cls: Any) -> bool:
    """A namedtuple whose constructor is the one that `collections` wrote."""
    if not (isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return False
    return getattr(getattr(cls.__new__, "__code__", None), "co_filename", None) == "<string>"


def moves_only(function: Any, classes: Sequence[type | None], keywords: Sequence[str] = ()) -> bool:
    """Whether a call with positional arguments of these classes computes nothing from any number."""
    if isinstance(function, type) and (is_record_class(function) or issubclass(function, BaseException)):
        return not isinstance(function.__init__, types.FunctionType)  # type: ignore[misc]
    if not can_have_rule(function):
        return False
    if function in MOVERS or function in BUILDERS:
        return True
    first = classes[0] if classes else None
    if function in _SUBSCRIPTS:
        method = getattr(first, _SUBSCRIPTS[function], None)
        falls_back = function is operator.getitem and hasattr(first, "__missing__")
        return (
            method is not None
            and not falls_back
            and any(method is getattr(c, _SUBSCRIPTS[function], None) for c in _SUBSCRIPTED)
        )
    known = [cls for cls in classes if cls is not None]
    if len(known) < len(classes):
        return False
    if function in _JOINING:
        containers = [cls for cls in known if not issubclass(cls, (int, np.integer))]
        return bool(containers) and all(
            cls in (list, tuple, dict, set) or is_record_class(cls) for cls in containers
        )
    if function in _ORDERING:
        return "key" not in keywords and (len(known) > 1 or all(map(_iterates_plainly, known)))
    if function in (next, language.advance):
        return first in _PLAIN_ITERATORS
    if function in _ITERATING:
        calls_back = function is iter and len(known) > 1
        return not calls_back and all(_iterates_plainly(cls) or not _is_iterable(cls) for cls in known)
    return False


def class_of_moved(function: Any, classes: Sequence[type | None]) -> type | None:
    """The class of what a mover returns, where that is certain."""
    if function in (list, tuple, dict, set, collections.deque):
        return function  # type: ignore[no-any-return]
    if function is sorted or function is list.copy:
        return list
    return PLAIN_ITERATOR if function is iter and classes[0] is list else None


def is_plain_attribute(cls: type, name: str, storing: bool, after: type | None = None) -> bool:
    """Whether reading or setting this attribute of an instance runs no code and computes nothing."""
    if issubclass(cls, (np.ndarray, np.generic, float, complex, np.flatiter)):
        return not storing and (name in _ARRAY_FACTS or callable(getattr(cls, name, None)))
    hook = class_attribute(cls, "__setattr__" if storing else "__getattribute__")
    if isinstance(hook, types.FunctionType):
        return False
    found = class_attribute(cls, name, after)
    if found is language.MISSING:
        return (
            storing
            or issubclass(cls, types.ModuleType)
            or class_attribute(cls, "__getattr__") is language.MISSING
        )
    access = class_attribute(type(found), "__set__" if storing else "__get__")
    return not isinstance(found, property) and not isinstance(access, types.FunctionType)


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    """What the class holds under `name`, with no descriptor run, or MISSING."""
    bases = cls.__mro__ if after is None else cls.__mro__[cls.__mro__.index(after) + 1 :]
    return next((vars(base)[name] for base in bases if name in vars(base)), language.MISSING)
