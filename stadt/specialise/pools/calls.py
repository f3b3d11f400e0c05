"""Resolves the calls on choices and on containers in pools, and those that no other form of a container can serve."""

from __future__ import annotations

import bisect
import collections
import dataclasses
import functools
import heapq
import inspect
import math
import operator
from collections import deque
from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, Value, constant
from stadt.ir.types import UNKNOWN, Instance, Record, Scalar
from stadt.rules import objects, references
from stadt.rules.standard import pooled
from stadt.runtime import language, structure
from stadt.runtime.pools.forms import DICTS, SEQUENCES, TABLES, Misfit, Part, Text
from stadt.runtime.transactions import abandon
from stadt.specialise.builder import Keywords
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.calls.operands import package_of
from stadt.specialise.context import Context
from stadt.specialise.control import carrying
from stadt.specialise.heap import containers, layouts, packed_lists
from stadt.specialise.inference import FAILED, run_quietly
from stadt.specialise.pools import choices, columns, comparisons, fields, filling, records, sequences
from stadt.specialise.pools.sequences import Sequence as Items
from stadt.specialise.pools.tables import Table

_Handler = Callable[..., Value | None]
_HANDLERS: dict[Any, list[tuple[tuple[type, ...], int, _Handler]]] = collections.defaultdict(list)
_CHANGING = (list, deque)
# Each of these looks at so many of its arguments, and only keeps the others.
_KEEPING: dict[Any, int] = {
    **dict.fromkeys([language.make_tuple, language.make_list, language.make_function, language.hand_over], 0),
    **dict.fromkeys([language.store_cell, list.append, deque.append, deque.appendleft, heapq.heappush], 1),
    **dict.fromkeys([setattr, object.__setattr__, language.store_global, dict.get, list.insert], 2),
}
_TAKING_NONE = (
    operator.is_,
    operator.is_not,
    operator.eq,
    operator.ne,
    operator.not_,
    bool,
    isinstance,
    type,
    hasattr,
    slice,
    language.is_in,
)
_REPLACE = collections.namedtuple("Any", "")._replace.__code__  # which every namedtuple shares
_DEFAULT_CACHE_SIZE = constant(128)
_STORES = (setattr, object.__setattr__, operator.setitem, list.append)


def _handles(classes: tuple[type, ...], *functions: Any, subject: int = 0) -> Callable[[_Handler], _Handler]:
    """For a call whose argument at `subject` is a container of one of these classes."""

    def register(handler: _Handler) -> _Handler:
        for function in functions:
            _HANDLERS[function].append((classes, subject, handler))
        return handler

    return register


def _by_rule(classes: tuple[type, ...], rule: Any, *functions: Any, subject: int = 0) -> None:
    """With no `rule`, each function's own."""
    for function in functions:

        def inlined(s: Context, /, *args: Value, _function: Any = function, **keywords: Value) -> Value | None:
            return s.inline_rule(rule or rules.composite_for(_function), args, keywords)

        _handles(classes, function, subject=subject)(inlined)


def _handled(s: Context, function: Any, args: Sequence[Value], keywords: Keywords, is_held: bool) -> Value | None:
    for classes, subject, handler in _HANDLERS.get(function, ()):
        if subject >= len(args) or types.class_of(args[subject].type) not in classes:
            continue
        value = args[subject]
        is_fit = (
            choices.is_held(s, value) if is_held else isinstance(value.type, Record) or filling.can_be_pooled(s, value)
        )
        if is_fit and run_quietly(inspect.signature(handler).bind, [s, *args], keywords) is not FAILED:
            return handler(s, *args, **keywords)
    return None


def _may_take_none(callee: Value, position: int) -> bool:
    """Trying a call that must fail could make its other arguments real."""
    function = callee.constant if callee.is_constant else None
    is_option = position > 1 and function not in (list.extend, *objects.BINARY_METHODS, *objects.AUGMENTED)
    return is_option or function in _TAKING_NONE


def on_choice(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords, looked_at: int) -> Value | None:
    """The call, for each option of the first choice that it looks at. An option that cannot be typed is left out."""
    values = [callee, *args[:looked_at], *(keywords.values() if looked_at else ())]
    choice = next((value for value in values if choices.is_choice(s, value)), None)
    if choice is None:
        return None
    is_typed = False

    def with_option(option: Value) -> Value:
        nonlocal is_typed
        own, start = [option if value is choice else value for value in (callee, *args)], len(s.scope.operations)
        is_absent = option.holds(None) or option.holds(language.MISSING)
        if is_absent and not _may_take_none(callee, own.index(option) if option in own else len(own)):
            return s.apply(abandon)
        result = s.resolve(own[0], own[1:], {name: option if v is choice else v for name, v in keywords.items()})
        is_unknown = result is not None and result.type == UNKNOWN and result not in s.pools.held
        is_dynamic = is_unknown or (is_absent and not s.speculation.is_repeatable(s.scope.operations[start:]))
        if result is None or (is_dynamic and callee.is_constant):
            return s.apply(abandon)
        is_typed = True
        return result

    result = choices.split(s, choice, with_option)
    if not is_typed:
        raise Misfit
    return result


def _looked_at(function: Any, args: Sequence[Value]) -> int:
    if function is operator.setitem and args and types.class_of(args[0].type) in (*_CHANGING, *DICTS):
        return 2
    if function in _KEEPING:
        return _KEEPING[function]
    is_made = isinstance(function, type) and (
        structure.is_plain_class(function) or references.is_record_class(function)
    )
    is_inlined = type(function) is FunctionType and function not in containers.HANDLERS and function not in _HANDLERS
    return 0 if (is_made or is_inlined) and not rules.has_rule(function) else len(args)


def _for_numpy(s: Context, value: Value) -> Value:
    """A list in a pool as a packed one, which is how NumPy's functions read lists."""
    if packed_lists.is_packed(s, value) and not packed_lists.has_typed_array(s, value) and not s.scope.raised:
        columns.require(s, value)  # NumPy would make a vector of floats of an empty one
        s.hold(value, layouts.as_filled(s.virtuals[value].contents))
    if not choices.is_held(s, value) or types.class_of(value.type) not in SEQUENCES:
        return value
    recursions, s.pools.recursions = s.pools.recursions, {}  # no call of one can come between the list's uses
    packed = Items.of(s, value).as_packed() or s.inline_rule(pooled.as_arrays, [value], {}) or value
    s.pools.recursions = recursions
    return packed


def before(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """Ahead of the ways for virtual and real objects."""
    result = comparisons.is_none(s, function, args)
    if result := result or on_choice(s, constant(function), args, keywords, _looked_at(function, args)):
        return result
    if function in comparisons.COMPARISONS and len(args) == 2 and not s.fold(function, args, {}):
        return comparisons.resolve(s, function, *args)
    if s.pools.recursions and function in _STORES and args[0] in s.witnesses.seen and (parts := s.pool(args[0], None)):
        _take_over(s, parts.only.pool)
    if result := _handled(s, function, args, keywords, is_held=True):
        return result
    is_numpy = rules.has_rule(function) and package_of(function) in ("numpy", "scipy")
    if is_numpy and (packed := [_for_numpy(s, value) for value in args]) != list(args):
        return s.call(constant(function), packed, keywords)
    return None


def _take_over(s: Context, pool: Any) -> None:
    """A recursion carries no variables, so what it changes must be in a pool from the start."""
    if not pool.is_written:
        pool.written_keys.add(Part.OBJECT)
        s.pools.schema.is_stale = True


def after(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """When those have failed."""
    if function is operator.not_ and len(args) == 1 and isinstance(args[0].type, Instance):
        truth = s.resolve(constant(bool), args, {})
        return truth and s.apply(operator.not_, truth)
    maker = _replaced_items if getattr(function, "__code__", None) is _REPLACE else _MAKERS.get(function)
    if maker and run_quietly(inspect.signature(maker).bind, [s, *args], keywords) is not FAILED:
        return maker(s, *args, **keywords)
    return _handled(s, function, args, keywords, is_held=False)


def _filled(s: Context, made: Value, rule: Any, source: Value | None) -> Value | None:
    return made if source is None or s.inline_rule(rule, [made, source], {}) else None


def _new_deque(s: Context, iterable: Value | None = None, maxlen: Value = NONE) -> Value | None:
    if not maxlen.holds(None) and not types.is_integer(maxlen.type):
        return None
    made = filling.new_object(s, deque, constant(0))
    if not maxlen.holds(None):
        columns.require(s, s.apply(operator.ge, maxlen, 0))
        Items.of(s, made)[Part.LIMIT] = maxlen
    return _filled(s, made, pooled.extend, iterable)


def _new_defaultdict(s: Context, factory: Value = NONE, source: Value | None = None, /) -> Value | None:
    made = filling.new_object(s, collections.defaultdict, constant(0))
    pool, row = records.row_of(s, made)
    fields.store(s, pool, Part.FACTORY, row, factory)
    return _filled(s, made, pooled.update, source) if source is None or types.class_of(source.type) in DICTS else None


def _new_set(s: Context, iterable: Value | None = None, /) -> Value | None:
    return _filled(s, filling.new_object(s, set, constant(0)), pooled.add_all, iterable)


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


_MAKERS: dict[Any, _Handler] = {
    collections.Counter: lambda s: filling.new_object(s, collections.Counter, constant(0)),
    functools.lru_cache: _new_cache,
    functools.cache: lambda s, function: s.inline_rule(pooled.memoised, [NONE, function], {}),
    dataclasses.replace: _replaced_fields,
    deque: _new_deque,
    collections.defaultdict: _new_defaultdict,
    set: _new_set,
    language.make_dict: _new_dict,
}


def _items(s: Context, value: Value) -> Items:
    """A short tuple is copied, so that any position can be read."""
    return Items.of(s, s.new_list(s.items(value) or ()) if isinstance(value.type, Record) else value)


def _is_position(value: Value) -> bool:
    return types.is_integer(value.type) and "u" not in types.kinds_of(value.type)


@_handles((*SEQUENCES, *TABLES), len)
def _length(s: Context, items: Value) -> Value:
    return (Table(s, items).order if types.class_of(items.type) in TABLES else _items(s, items)).length()


@_handles((*SEQUENCES, *TABLES), bool)
def _truth(s: Context, items: Value) -> Value:
    return s.apply(operator.gt, s.apply(len, items), 0)


@_handles((str,), bool)
def _has_letters(s: Context, text: Value) -> Value:
    return s.apply(operator.ne, text, "")


@_handles(SEQUENCES, operator.getitem)
def _getitem(s: Context, items: Value, index: Value) -> Value | None:
    if types.class_of(index.type) is slice and types.class_of(items.type) is list:
        return s.inline_rule(pooled.sliced, [items, index], {})
    if not _is_position(index):
        return None
    found = _items(s, items)
    return found.get(found.position(index))


@_handles((str,), operator.getitem)
def _letter(s: Context, text: Value, index: Value) -> Value | None:
    if not filling.has_letters(s, text):
        return None
    if types.class_of(index.type) is slice:
        letters = s.inline_rule(pooled.sliced, [text, index], {})
        return letters and _filled(s, filling.new_object(s, str, constant(0)), pooled.extend_tuple, letters)
    found = Items.of(s, text) if _is_position(index) else None
    return None if found is None else found.get(found.position(index))


def _on_text(function: Any, type_: type) -> None:
    """A function of a string and of constants is worked out for every string, as they are loaded."""

    @_handles((str,), function)
    def handler(s: Context, text: Value, /, *options: Value) -> Value | None:
        if filling.has_letters(s, text) and function is len:
            return Items.of(s, text).length() if text in s.pools.held else None
        parts, frozen = s.pools.held.get(text), tuple(s.frozen(s.pin(option)) for option in options)
        if parts is None or not isinstance(parts.only, Text) or run_quietly(function, ["", *frozen], {}) is FAILED:
            return None
        number = s.apply(operator.getitem, s.pools.for_each_text(function, frozen), parts.row)
        return choices.put_together(s, s.pools.single(Text(), number)) if type_ is str else s.apply(type_, number)


for _method in (str.lower, str.upper, str.casefold, str.strip, str.lstrip, str.rstrip, str.replace):
    _on_text(_method, str)
for _method in (str.startswith, str.endswith, str.isdigit, str.isalpha, str.isupper, str.islower):
    _on_text(_method, bool)
_on_text(len, int)


@_handles((set,), sorted)
def _sorted_members(s: Context, members: Value, /, *, reverse: Value = FALSE) -> Value | None:
    """No two are equal, so the order that they are read in does not matter."""
    table = Table(s, members)
    listed = s.new_list([])

    def step(position: Value, _: list[Value]) -> list[Value]:
        s.apply(list.append, listed, table.key_at(position))
        return [FALSE]

    carrying.repeat(s, s.apply(range, table.order.length()), [], step)
    return s.inline_rule(pooled.in_order, [listed], {"reverse": reverse})


@_handles(_CHANGING, operator.setitem)
def _setitem(s: Context, items: Value, index: Value, item: Value) -> Value | None:
    if types.class_of(items.type) is list and s.frozen(index) == slice(None):
        return s.inline_rule(pooled.replace_all, [items, item], {})
    found = Items.of(s, items) if _is_position(index) else None
    return None if found is None else found.put(found.position(index), item)


@_handles((list,), list.append)
def _append(s: Context, items: Value, item: Value) -> Value:
    return Items.of(s, items).append(item)


def _keep_within_limit(s: Context, queue: Items, dropped: int) -> Value:
    limit = queue[Part.LIMIT]
    is_over = s.apply(operator.and_, s.apply(operator.ge, limit, 0), s.apply(operator.gt, queue[Part.LENGTH], limit))
    s.branch(s.apply(bool, is_over), lambda: [queue.pop(constant(dropped))][:0], list)
    return NONE


@_handles((deque,), deque.append)
def _append_right(s: Context, queue: Value, item: Value) -> Value:
    Items.of(s, queue).append(item)
    return _keep_within_limit(s, Items.of(s, queue), 0)


@_handles((deque,), deque.appendleft)
def _append_left(s: Context, queue: Value, item: Value) -> Value:
    Items.of(s, queue).insert(columns.index(s, 0), item)
    return _keep_within_limit(s, Items.of(s, queue), -1)


@_handles((list,), list.insert)
def _insert(s: Context, items: Value, index: Value, item: Value) -> Value | None:
    if not _is_position(index):
        return None
    found, index = Items.of(s, items), columns.index(s, index)
    length = found[Part.LENGTH]
    from_start = s.apply(operator.add, index, s.apply(operator.mul, s.apply(operator.lt, index, 0), length))
    return found.insert(s.apply(np.minimum, s.apply(np.maximum, from_start, 0), length), item)


@_handles((list,), list.pop)
def _pop(s: Context, items: Value, index: Value = sequences.LAST) -> Value | None:
    return Items.of(s, items).pop(index) if _is_position(index) else None


_handles((deque,), deque.pop)(lambda s, queue: Items.of(s, queue).pop(sequences.LAST))
_handles((deque,), deque.popleft)(lambda s, queue: Items.of(s, queue).pop(constant(0)))


@_handles(_CHANGING, operator.delitem)
def _delete(s: Context, items: Value, index: Value) -> Value | None:
    return _pop(s, items, index) and NONE


@_handles(_CHANGING, list.clear, deque.clear)
def _clear(s: Context, items: Value) -> Value:
    Items.of(s, items).resize(0)
    return NONE


@_handles(SEQUENCES, language.unpack)
def _unpack(s: Context, items: Value, count: Value) -> Value | None:
    if not count.is_constant:
        return None
    found = _items(s, items)
    columns.require(s, s.apply(operator.eq, found[Part.LENGTH], count))
    return s.record([found.get(constant(position)) for position in range(count.constant)])


@_handles(SEQUENCES, tuple)
def _tuple(s: Context, items: Value) -> Value | None:
    return _filled(s, filling.new_object(s, tuple, constant(0)), pooled.extend_tuple, items)


@expands(pooled.add_to_tuple)
def _add_to_tuple(s: Context, made: Value, item: Value) -> Value:
    with filling.filling(s, s.scope):
        return Items.of(s, made).append(item)


@_handles((list,), operator.add)
def _concatenate(s: Context, first: Value, second: Value) -> Value | None:
    return s.inline_rule(pooled.joined, [first, second], {}) if types.class_of(second.type) is list else None


@_handles((list,), operator.mul)
def _repeat(s: Context, items: Value, times: Value) -> Value | None:
    return s.inline_rule(pooled.repeated, [items, times], {}) if types.class_of(times.type) is int else None


def _name(s: Context, table: Value, key: Value) -> str | None:
    """The field, if this dict is a record."""
    is_name = key.is_constant and type(key.constant) is str
    return key.constant if is_name and not records.row_of(s, table)[0].is_table else None


@_handles(DICTS, operator.getitem)
def _look_up(s: Context, table: Value, key: Value) -> Value:
    name = _name(s, table, key)
    return Table(s, table).subscript(key) if name is None else records.get(s, table, name, lambda: None)


@_handles(DICTS, dict.get)
def _get(s: Context, table: Value, key: Value, default: Value = NONE) -> Value:
    name = _name(s, table, key)
    return Table(s, table).get(key, default) if name is None else records.get(s, table, name, lambda: default)


@_handles(DICTS, operator.setitem)
def _enter(s: Context, table: Value, key: Value, value: Value) -> Value:
    name = _name(s, table, key)
    return Table(s, table).put(key, value) if name is None else records.put(s, table, name, value)


@_handles(TABLES, language.is_in, subject=1)
def _has_key(s: Context, key: Value, table: Value) -> Value:
    name = _name(s, table, key)
    return Table(s, table).has(key) if name is None else records.has(s, table, name)


@_handles(DICTS, dict.pop)
def _take(s: Context, table: Value, key: Value, default: Value | None = None) -> Value:
    return Table(s, table).pop(key, default)


_handles(TABLES, operator.delitem, set.remove)(lambda s, table, key: Table(s, table).pop(key, None) and NONE)
_handles((set,), set.discard)(lambda s, table, key: Table(s, table).pop(key, NONE) and NONE)
_handles((set,), set.add)(lambda s, members, key: Table(s, members).put(key, NONE))


@_handles((dict,), dict, dict.copy)
def _copy_dict(s: Context, table: Value) -> Value | None:
    return s.inline_rule(pooled.copy_of_dict, [table], {})


@_handles(DICTS, dict.update)
def _update(s: Context, table: Value, source: Value) -> Value | None:
    return s.inline_rule(pooled.update, [table, source], {}) if types.class_of(source.type) in DICTS else None


@_handles((CellType,), language.load_cell)
def _load_cell(s: Context, cell: Value, name: Value) -> Value | None:
    return records.get(s, cell, filling.CONTENTS, lambda: None) if cell in s.pools.held else None


@_handles((CellType,), language.store_cell)
def _store_cell(s: Context, cell: Value, value: Value) -> Value | None:
    return records.put(s, cell, filling.CONTENTS, value) if cell in s.pools.held else None


_by_rule((*SEQUENCES, *DICTS), None, list, dict.fromkeys, sum, math.prod, min, max)
_by_rule((list,), rules.composite_for(list), list.copy)
_by_rule(SEQUENCES, None, bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right)
_by_rule((*SEQUENCES, *DICTS, str), pooled.in_order, sorted)
_by_rule(SEQUENCES, pooled.contains, language.is_in, subject=1)
_by_rule(SEQUENCES, pooled.position_in, list.index, tuple.index)
_by_rule(SEQUENCES, pooled.count, list.count, tuple.count)
_by_rule(_CHANGING, pooled.remove, list.remove, deque.remove)
_by_rule(_CHANGING, pooled.extend, list.extend, deque.extend)
_by_rule(_CHANGING, pooled.reverse, list.reverse, deque.reverse)
_by_rule((deque,), pooled.rotate, deque.rotate)
_by_rule((list,), pooled.sort, list.sort)
_by_rule(DICTS, pooled.setdefault, dict.setdefault)
for _name_in_heapq in ("heappush", "heappop", "heapreplace", "heappushpop", "heapify"):
    _by_rule((list,), getattr(pooled, _name_in_heapq), getattr(heapq, _name_in_heapq))
expands(pooled.is_equal_item)(comparisons.is_equal_item)


@expands(pooled.require_ordered)
def _require_ordered(s: Context, rank: Value) -> Value:
    if isinstance(rank.type, Record):
        for part in s.items(rank) or ():
            _require_ordered(s, part)
    elif isinstance(types.widen(rank.type), Scalar):
        columns.require(s, s.apply(operator.eq, rank, rank))
    elif not (choices.is_held(s, rank) and comparisons.has_plain_equality(types.class_of(rank.type) or list, tuple)):
        cls = types.class_of(rank.type)
        if cls is None or any(type(getattr(cls, name)) is FunctionType for name in ("__lt__", "__gt__", "__eq__")):
            raise Misfit
    return NONE
