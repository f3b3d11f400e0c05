"""Calls that need no rule, because they only look at numbers or only move references to them."""

from __future__ import annotations

import bisect
import builtins
import collections
import contextvars
import copy
import csv
import functools
import gc
import heapq
import io
import itertools
import json
import logging
import operator
import pprint
import sys
import time
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from stadt.rules.kinds import can_have_rule
from stadt.runtime import (
    contexts,
    generators,
    language,
    memory,
    packing,
    patterns,
    shadows,
    structure,
    subclasses,
    traps,
)
from stadt.runtime.devices import is_array_class
from stadt.runtime.introspection import is_instance
from stadt.runtime.ledger import Ledger, is_inexact
from stadt.runtime.pointers import C_DATA
from stadt.runtime.process import preload

_F = TypeVar("_F", bound=Callable[..., Any])
_BOUND_BUILTINS = (types.BuiltinMethodType, types.MethodWrapperType)
_ARRAY_FACTS = (
    "shape",
    "ndim",
    "size",
    "dtype",
    "strides",
    "itemsize",
    "nbytes",
    "flags",
    "base",
    "flat",
    "coords",
    "index",
    "device",
    "__array_priority__",
)
CsvWriter: Any = type(csv.writer(io.StringIO()))
_LEVELS = ("debug", "info", "warning", "error", "exception", "critical", "log")
CLOCKS = (time.time, time.monotonic, time.perf_counter, time.process_time)

# Each observer, with the class of its result where that is certain.
OBSERVERS: dict[Any, type | None] = {
    **dict.fromkeys(
        [
            print,
            warnings.warn,
            shadows.require_real_scalar,
            language.require_count,
            packing.require_at_least,
            packing.require_equal_lengths,
            generators.require_cleanups_since,
            preload,
            traps.spring,
            traps.leave_generator,
        ],
        type(None),
    ),
    **dict.fromkeys([getattr(owner, level) for owner in (logging, logging.Logger) for level in _LEVELS], type(None)),
    **dict.fromkeys([str, repr, ascii, format, language.join_text, str.format, np.array2string], str),
    **dict.fromkeys([len, id, hash, list.index, list.count, tuple.index, tuple.count], int),
    **dict.fromkeys([bool, isinstance, issubclass, callable, operator.not_, operator.is_, operator.is_not], bool),
    **dict.fromkeys([language.is_in, operator.contains, language.is_exhausted, traps.sprung, is_inexact], bool),
    **dict.fromkeys([operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne], None),
    **dict.fromkeys([time.sleep, np.savetxt, json.dump, pprint.pprint, pprint.pp], type(None)),
    **dict.fromkeys([json.dumps, pprint.pformat, str.format_map, np.array_str, np.array_repr], str),
    **dict.fromkeys([CsvWriter.writerow, CsvWriter.writerows, sys.getsizeof], None),
    **dict.fromkeys([np.float64.is_integer, np.float32.is_integer], bool),
    float.hex: str,
    **dict.fromkeys(CLOCKS, float),
    traps.is_handled: bool,
    traps.is_refusal: bool,
    patterns.is_sequence: bool,
    patterns.is_mapping: bool,
    **dict.fromkeys([list.__len__, tuple.__len__, dict.__len__], int),
    **dict.fromkeys([list.__contains__, tuple.__contains__, dict.__contains__], bool),
    **dict.fromkeys([collections.deque.index, collections.deque.count], int),
    language.require_unchanged: type(None),
    language.require_accepted: type(None),
    language.require_length: type(None),
    contexts.is_passive: bool,
    contexts.is_open: bool,
    contexts.hold_file: type(None),
    contexts.close_file: type(None),
    contexts.enter_context: type(None),
    contexts.leave_context: type(None),
    warnings.simplefilter: type(None),
    warnings.filterwarnings: type(None),
    traps.new_trap: traps.Trap,
    range: range,
}
COMPUTED_ATTRIBUTES: set[int] = set()  # the identities of descriptors in C that give numbers made from an object's own
NEVER_RETURN = frozenset({language.throw, language.unbound, language.refuse})

# These observe their arguments and return something that may hold active numbers.
LOOKUPS = {
    Ledger.shadow, Ledger.activate, Ledger.target, Ledger.every_shadow, Ledger.results_of, Ledger.note_store,
    Ledger.note_new,
    memory.distinct_elements, language.load_global, language.load_cell, language.import_module, traps.caught,
    sys.exception, language.while_handling, generators.to_be_closed, generators.expect_cleanup,
    generators.last_missed_cleanup,
}  # fmt: skip

BUILDERS: dict[Any, type] = {
    language.make_tuple: tuple, language.make_list: list, language.make_dict: dict, slice: slice,
    language.make_cell: types.CellType, language.make_function: types.FunctionType,
    types.MethodType: types.MethodType,
}  # fmt: skip


def _methods(owner: Any, names: str) -> list[Any]:
    """Those of `names` that this version of Python has."""
    return [getattr(owner, name) for name in names.split() if hasattr(owner, name)]


_MAPPING_METHODS = "get pop popitem setdefault keys values items clear copy __getitem__ __setitem__ __delitem__"
MOVERS = {
    *_methods(list, "append insert pop remove clear copy reverse __getitem__ __delitem__ __new__"),
    *_methods(list, "__iter__ __reversed__ __add__ __mul__ __rmul__"),
    *_methods(tuple, "__getitem__ __iter__ __add__ __mul__ __rmul__"),
    *_methods(dict, f"{_MAPPING_METHODS} __new__ __iter__ __reversed__ __or__"),
    *_methods(collections.OrderedDict, f"{_MAPPING_METHODS} move_to_end"),
    *_methods(collections.deque, "append appendleft pop popleft insert remove rotate reverse clear copy"),
    *_methods(collections.deque, "__getitem__ __setitem__ __delitem__ __iter__ __copy__ __new__"),
    *_methods(collections.defaultdict, "copy __copy__"),
    *_methods(set, "add discard remove pop clear copy __iter__ __new__"),
    *_methods(types.MappingProxyType, "get keys values items copy"),
    *_methods(heapq, "heappush heappop heapify heapreplace heappushpop"),
    *_methods(heapq, "_heapify_max _heappop_max _heapreplace_max"),
    *_methods(heapq, "heappush_max heappop_max heapify_max heapreplace_max heappushpop_max"),
    *_methods(object, "__new__ __init__ __init_subclass__"),
    types.FunctionType.__get__, vars, object.__delattr__, super, type, property, classmethod, staticmethod,
    types.MappingProxyType,
    BaseException.with_traceback, BaseException.add_note, sys.exit,
    language.in_context, language.annotate, np.ndarray.setflags,
    weakref.ref, weakref.ref.__call__, *_methods(contextvars.ContextVar, "get set reset"),
    functools.partial, functools.wraps, functools.update_wrapper,
    operator.itemgetter, operator.attrgetter, operator.methodcaller, itertools.repeat,
    language.store_cell, language.add_cell, language.clear_cell, language.store_global, language.add_keywords,
    language.unpack_starred, language.make_class, language.make_type, language.iterate_from,
    shadows.push, shadows.pop, shadows.new_stack,
    structure.flatten, structure.unflatten, structure.matching_leaves, structure.new_instance,
    structure.store_attribute, structure.attributes_of, subclasses.bare, subclasses.blank_view,
}  # fmt: skip

_MAPPINGS: tuple[dict[Any, Any], ...] = ({}, collections.OrderedDict())
_VIEWS = [view for kind in _MAPPINGS for view in (kind.keys(), kind.values(), kind.items())]
_SUBSCRIPTED = (
    list, tuple, dict, str, bytes, range, collections.deque, collections.OrderedDict, types.MappingProxyType,
)  # fmt: skip
_EMPTY: list[Any] = [[], (), "", "é", b"", range(0), collections.deque(), *_VIEWS]
PLAIN_ITERATOR: type = type(iter([]))
_PLAIN_ITERATORS = frozenset(
    {type(start(empty)) for empty in _EMPTY for start in (iter, reversed)} - {reversed}
    | {type(iter(set())), type(iter(range(1 << 70))), itertools.repeat, itertools.product, itertools.combinations}
    | {itertools.permutations, itertools.combinations_with_replacement, np.ndindex}
)
_PLAIN_ITERABLES = frozenset(
    {*_SUBSCRIPTED, *map(type, _VIEWS), set, frozenset, collections.defaultdict, *_PLAIN_ITERATORS}
)
MOVERS.update(method for cls in _PLAIN_ITERATORS for method in _methods(cls, "__next__"))
ADAPTERS = (zip, enumerate, reversed, itertools.islice, itertools.pairwise, itertools.zip_longest)

_COMBINING = "union intersection difference symmetric_difference issubset issuperset isdisjoint"
SET_METHODS = [
    *_methods(set, f"{_COMBINING} update intersection_update difference_update symmetric_difference_update"),
    *_methods(frozenset, _COMBINING),
]
# These move references provided that iterating over their arguments does. The rest of each is a composite.
_ITERATING = {
    list, tuple, set, frozenset, collections.deque, iter, language.unpack, *ADAPTERS, *SET_METHODS,
    list.extend, collections.deque.extend, collections.deque.extendleft, list.__init__, tuple.__new__,
    dict.fromkeys, str.join, itertools.product, itertools.permutations,
    itertools.combinations, itertools.combinations_with_replacement,
}  # fmt: skip
# These also iterate over each item of anything but a mapping, and such a pair may be an array.
_PAIRING = {
    dict, dict.update, dict.__init__, collections.defaultdict, types.SimpleNamespace,
    collections.OrderedDict, collections.OrderedDict.update, collections.OrderedDict.__init__,
}  # fmt: skip
_ORDERING = {builtins.min, builtins.max, sorted, list.sort}
_SEARCHING = {bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right}
_REPEATING = {operator.mul, operator.imul}
_JOINING = {
    operator.add, operator.iadd, operator.or_, operator.ior, operator.and_, operator.iand, operator.xor,
    operator.ixor, operator.sub, operator.isub, copy.copy, *_REPEATING,
}  # fmt: skip
_JOINED = frozenset({
    list, tuple, dict, set, frozenset, collections.deque, collections.OrderedDict, collections.defaultdict,
    *map(type, _VIEWS),
})  # fmt: skip
_SUBSCRIPTS = {operator.getitem: "__getitem__", operator.setitem: "__setitem__", operator.delitem: "__delitem__"}


def class_for_moving(value: Any) -> type:
    """The class of `value`, where an adapter over plain iterators counts as a plain iterator."""
    cls: type = type(value)
    if cls in ADAPTERS:
        parts = gc.get_referents(value)
        if cls in (zip, itertools.zip_longest):  # iterating over this tuple could crash, since it may have holes
            parts = gc.get_referents(next(part for part in parts if type(part) is tuple))
        sources = parts if cls is reversed else [part for part in parts if hasattr(type(part), "__next__")]
        return PLAIN_ITERATOR if all(class_for_moving(s) in _PLAIN_ITERABLES for s in sources) else cls
    return cls


def _iterates_plainly(cls: type) -> bool:
    inherited = getattr(cls, "__iter__", None)
    return cls in _PLAIN_ITERABLES or any(inherited is base.__iter__ for base in (list, tuple, dict))


def _is_iterable(cls: type) -> bool:
    is_scalar = issubclass(cls, np.generic) and not issubclass(cls, np.void)
    return not issubclass(cls, type) and (hasattr(cls, "__iter__") or (hasattr(cls, "__getitem__") and not is_scalar))


def is_record_class(cls: Any) -> bool:
    """A namedtuple whose constructor is the one that `collections` wrote."""
    if not (isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return False
    written = getattr(getattr(cls.__new__, "__code__", None), "co_filename", None) == "<string>"
    return written and cls.__init__ is tuple.__init__


def _makes_record(function: Any) -> bool:
    """Whether this is a constructor that `collections` or SciPy writes for a named tuple."""
    is_written = is_instance(function, types.FunctionType) and function.__code__.co_filename == "<string>"
    return is_written and "_tuple_new" in function.__globals__


def _builds_exception(function: Any) -> bool:
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    in_c = is_instance(function, (types.BuiltinFunctionType, types.WrapperDescriptorType))
    return (
        in_c
        and isinstance(owner, type)
        and issubclass(owner, BaseException)
        and function.__name__ in ("__new__", "__init__")
    )


def _is_written_in_python(cls: type, *names: str) -> bool:
    return any(isinstance(getattr(cls, name, None), types.FunctionType) for name in names)


def _joins_plainly(function: Any, classes: list[type]) -> bool:
    """A namedtuple may define its own operators, and a NumPy integer adds to a list as to an array."""
    name = function.__name__.rstrip("_")
    plain = name.removeprefix("i")
    hooks = (f"__{name}__", f"__{plain}__", f"__r{plain}__", "__reduce__", "__reduce_ex__")
    containers = [cls for cls in classes if not (function in _REPEATING and issubclass(cls, (int, np.integer)))]
    return bool(containers) and all(
        cls in _JOINED or (is_record_class(cls) and not _is_written_in_python(cls, *hooks)) for cls in containers
    )


def _subscripts_plainly(function: Any, classes: Sequence[type | None]) -> bool:
    name = _SUBSCRIPTS[function]
    method = getattr(classes[0], name, None)
    if method is list.__setitem__:
        return _stores_plainly(classes)
    if method is None:
        return classes[0] in (tuple, str)  # Python raises
    if function is operator.getitem and hasattr(classes[0], "__missing__"):
        return False
    return any(method is getattr(cls, name, None) for cls in _SUBSCRIPTED)


def _stores_plainly(classes: Sequence[type | None]) -> bool:
    """Assigning to a slice of a list iterates over the value."""
    index, value = [*classes, None, None][1:3]
    return index not in (slice, None) or (value is not None and _is_read_plainly(value))


def _is_read_plainly(cls: type) -> bool:
    return _iterates_plainly(cls) or not _is_iterable(cls)


def _is_plain_mapping(cls: type) -> bool:
    is_mapping = issubclass(cls, dict) and not _is_written_in_python(cls, "__iter__", "__getitem__", "keys")
    return is_mapping or not _is_iterable(cls)


def _hooks_stores(cls: type) -> bool:
    """Unlike a dict, an OrderedDict fills itself through a subclass's `__setitem__`."""
    return issubclass(cls, collections.OrderedDict) and _is_written_in_python(cls, "__setitem__")


def _builtin_constructor(cls: type) -> Any:
    """The container whose constructor `cls` inherits unchanged, or else `cls`."""
    bases: tuple[Any, ...] = (list, tuple, dict, set, collections.deque, collections.OrderedDict)
    hooks = ("__new__", "__init__")
    found = (base for base in bases if all(getattr(cls, name) is getattr(base, name) for name in hooks))
    return cls if _hooks_stores(cls) else next(found, cls)


def moves_only(function: Any, classes: Sequence[type | None], keywords: Sequence[str] = ()) -> bool:
    """Whether a call with positional arguments of these classes computes nothing from any number."""
    if is_instance(function, type):
        if is_record_class(function):
            return True
        if issubclass(function, BaseException):
            return not _is_written_in_python(function, "__init__", "__new__")
        function = _builtin_constructor(function)
    if not can_have_rule(function):
        return False
    if function in MOVERS or function in BUILDERS or _makes_record(function) or _builds_exception(function):
        return True
    if function is delattr:
        return bool(classes) and classes[0] is not None and not deletes_in_python(classes[0])
    if function in _SUBSCRIPTS:
        return bool(classes) and _subscripts_plainly(function, classes)
    if function is list.__setitem__:
        return _stores_plainly(classes)
    known = [cls for cls in classes if cls is not None]
    if len(known) < len(classes):
        return False
    if function in _JOINING:
        return _joins_plainly(function, known)
    if function in _ORDERING:
        return "key" not in keywords and (len(known) > 1 or all(map(_iterates_plainly, known)))
    if function in _SEARCHING:
        return "key" not in keywords and known[:1] in ([list], [tuple], [collections.deque])
    if function in (next, language.advance):
        return bool(known) and known[0] in _PLAIN_ITERATORS
    is_method = is_instance(function, (types.MethodDescriptorType, types.WrapperDescriptorType))
    sources = known[1:] if is_method else known
    if function in _PAIRING:
        return all(map(_is_plain_mapping, sources)) and not (is_method and any(map(_hooks_stores, known[:1])))
    if function in _ITERATING:
        calls_back = function is iter and len(known) > 1
        return not calls_back and "iterable" not in keywords and all(map(_is_read_plainly, sources))
    return False


def fills_plainly(function: Any, args: Sequence[Any]) -> bool:
    """Whether this subscripts a `defaultdict` that gives a missing key a zero or an empty container."""
    if function is not operator.getitem or len(args) != 2 or type(args[0]) is not collections.defaultdict:
        return False
    factory = args[0].default_factory
    return factory is None or (type(factory) is type and factory in (float, int, list, dict, set))


def class_of_moved(function: Any, classes: Sequence[type | None]) -> type | None:
    """The class of what a mover returns, where that is certain."""
    if function in (list, tuple, dict, set, collections.deque):
        return function  # type: ignore[no-any-return]
    if function is sorted or function is list.copy:
        return list
    return PLAIN_ITERATOR if function is iter and classes[0] is list else None


def is_plain_attribute(cls: type, name: str, storing: bool, after: type | None = None, hooked: bool = True) -> bool:
    """Whether reading or setting this attribute of an instance runs no code and computes nothing."""
    is_numeric = is_array_class(cls) or issubclass(cls, (np.generic, float, complex, np.flatiter))
    if is_numeric and not _is_added_to_array(cls, name, storing, after, hooked):
        is_absent = class_attribute(cls, name) is language.MISSING and not hasattr(cls, "__getattr__")
        return not storing and (is_absent or name in _ARRAY_FACTS or callable(getattr(cls, name, None)))
    if issubclass(cls, C_DATA) and hasattr(class_attribute(cls, name), "__set__"):  # it may lie in an active array
        return False
    if cls in weakref.ProxyTypes:  # it may stand for an object with properties
        return False
    hook = class_attribute(cls, "__setattr__" if storing else "__getattribute__")
    if hooked and isinstance(hook, types.FunctionType):
        return False
    found = class_attribute(cls, name, after)
    if found is language.MISSING:
        return (
            storing
            or not hooked
            or issubclass(cls, types.ModuleType)
            or class_attribute(cls, "__getattr__") is language.MISSING
        )
    if id(found) in COMPUTED_ATTRIBUTES:
        return False
    access = class_attribute(type(found), "__set__" if storing else "__get__")
    return not is_instance(found, property) and not isinstance(access, types.FunctionType)


def _is_added_to_array(cls: type, name: str, storing: bool, after: type | None, hooked: bool) -> bool:
    """Whether the attribute is a subclass's own affair, as on any other object."""
    is_hooked = hooked and _is_written_in_python(cls, "__setattr__" if storing else "__getattribute__")
    return is_hooked or (subclasses.is_array_subclass(cls) and not is_arrays_own(cls, name, after))


def is_arrays_own(cls: type, name: str, after: type | None = None) -> bool:
    """Whether `cls` has this member from `ndarray`."""
    return class_attribute(cls, name, after) is vars(np.ndarray).get(name, ...)


def deletes_in_python(cls: type) -> bool:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return _is_written_in_python(cls, "__delattr__") or any(isinstance(m, property) and m.fdel for m in members)


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    """What the class holds under `name`, with no descriptor run, or MISSING."""
    bases = cls.__mro__ if after is None else cls.__mro__[cls.__mro__.index(after) + 1 :]
    return next((vars(base)[name] for base in bases if name in vars(base)), language.MISSING)


def moves(function: _F) -> _F:
    """Declares that `function` only stores and fetches references, so that it runs as it is."""
    MOVERS.add(function)
    return function


def observes(function: _F) -> _F:
    """Declares that `function` only looks at its arguments, so that it runs as it is."""
    LOOKUPS.add(function)
    return function


@observes
def unbound_method(method: Any) -> Any:
    """The descriptor behind a bound method that is written in C, or None."""
    if not issubclass(type(method), _BOUND_BUILTINS) or issubclass(
        type(method.__self__), (types.ModuleType, type(None))
    ):
        return None
    if is_instance(method.__self__, type) and method.__name__ != "__call__":
        return None
    members = (vars(cls).get(method.__name__) for cls in type(method.__self__).__mro__)
    in_c = (
        member for member in members if isinstance(member, (types.MethodDescriptorType, types.WrapperDescriptorType))
    )
    return next((member for member in in_c if member.__get__(method.__self__) == method), None)
