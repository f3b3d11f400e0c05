"""The calls that make a container with a row from the start, or a record from another."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import NONE, Value, constant
from stadt.ir.types import Record
from stadt.rules.standard import copies, pooled
from stadt.runtime import language
from stadt.runtime.pools.forms import DICTS, Part
from stadt.specialise.context import Context
from stadt.specialise.heap import containers
from stadt.specialise.pools import columns, fields, filling, records
from stadt.specialise.pools.sequences import Sequence as Items

_REPLACE = vars(collections.namedtuple("Any", ""))["_replace"].__code__  # which every namedtuple shares
_DEFAULT_CACHE_SIZE = constant(128)


def filled(s: Context, made: Value, rule: Any, source: Value | None) -> Value | None:
    return made if source is None or s.inline_rule(rule, [made, source], {}) else None


def _new_deque(s: Context, iterable: Value | None = None, maxlen: Value = NONE) -> Value | None:
    if not maxlen.holds(None) and not types.is_integer(maxlen.type):
        return None
    made = filling.new_object(s, deque, constant(0))
    if not maxlen.holds(None):
        columns.require(s, s.apply(operator.ge, maxlen, 0))
        Items.of(s, made)[Part.LIMIT] = maxlen
    return filled(s, made, pooled.extend, iterable)


def _new_defaultdict(s: Context, factory: Value = NONE, source: Value | None = None, /) -> Value | None:
    made = filling.new_object(s, collections.defaultdict, constant(0))
    pool, row = records.row_of(s, made)
    fields.store(s, pool, Part.FACTORY, row, factory)
    return filled(s, made, pooled.update, source) if source is None or types.class_of(source.type) in DICTS else None


def _new_set(s: Context, iterable: Value | None = None, /) -> Value | None:
    return filled(s, filling.new_object(s, set, constant(0)), pooled.add_all, iterable)


def _new_dict(s: Context, *parts: Value) -> Value:
    made = s.new_dict({})
    for key, value in zip(parts[::2], parts[1::2]):
        s.apply(operator.setitem, made, key, value)
    return made


def _new_cache(s: Context, maxsize: Value = _DEFAULT_CACHE_SIZE) -> Value | None:
    if containers.is_callable(maxsize):
        return s.inline_rule(pooled.memoised, [_DEFAULT_CACHE_SIZE, maxsize], {})
    is_size = maxsize.holds(None) or types.class_of(maxsize.type) is int
    return s.apply(functools.partial, pooled.memoised, maxsize) if is_size else None


def _replaced_fields(s: Context, record: Value, /, **changes: Value) -> Value | None:
    cls: Any = types.class_of(record.type)
    if cls is None or not dataclasses.is_dataclass(cls):
        return None
    fields = cls.__dataclass_fields__.values()
    if not all(field.init and field in dataclasses.fields(cls) for field in fields):
        return None
    kept = {field.name: s.apply(getattr, record, field.name) for field in fields if field.name not in changes}
    return s.call(constant(cls), [], {**changes, **kept})


def _replaced_items(s: Context, record: Value, /, **changes: Value) -> Value | None:
    names = getattr(types.class_of(record.type), "_fields", ())
    items = s.items(record) if isinstance(record.type, Record) and changes.keys() <= {*names} else None
    if items is None:
        return None
    return s.record([changes.get(name, item) for name, item in zip(names, items)], types.class_of(record.type) or tuple)


def _copied(s: Context, value: Value, /) -> Value | None:
    cls = types.class_of(value.type) or object
    if not copies.is_copied_by_attribute(cls) or hasattr(cls, "__copy__"):
        return None
    if made := s.virtuals.get(value):
        return s.virtual(made.maker, value.type, made.parts, made.entries)
    return filling.copy_of(s, value) if s.pool(value, None) else None


_MAKERS: dict[Any, Callable[..., Value | None]] = {
    collections.Counter: lambda s: filling.new_object(s, collections.Counter, constant(0)),
    functools.lru_cache: _new_cache,
    functools.cache: lambda s, function: s.inline_rule(pooled.memoised, [NONE, function], {}),
    dataclasses.replace: _replaced_fields,
    copy.copy: _copied,
    deque: _new_deque,
    collections.defaultdict: _new_defaultdict,
    set: _new_set,
    language.make_dict: _new_dict,
}


def maker_for(function: Any) -> Callable[..., Value | None] | None:
    return _replaced_items if getattr(function, "__code__", None) is _REPLACE else _MAKERS.get(function)
