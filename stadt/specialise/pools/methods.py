"""The operators, builtins and methods of the containers in pools."""

from __future__ import annotations

import bisect
import collections
import heapq
import math
import operator
from collections import deque
from collections.abc import Callable
from types import CellType
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, Value, constant
from stadt.ir.types import Record, Scalar
from stadt.rules.standard import pooled
from stadt.runtime import language
from stadt.runtime.pools.forms import DICTS, SEQUENCES, TABLES, Misfit, Part, Text
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.context import Context
from stadt.specialise.control import carrying
from stadt.specialise.inference import FAILED, run_quietly
from stadt.specialise.pools import choices, columns, comparisons, filling, records, sequences
from stadt.specialise.pools.makers import filled
from stadt.specialise.pools.sequences import Sequence as Items
from stadt.specialise.pools.tables import Table

_Handler = Callable[..., Value | None]
HANDLERS: dict[Any, list[tuple[tuple[type, ...], int, _Handler]]] = collections.defaultdict(list)
CHANGING = (list, deque)


def _handles(classes: tuple[type, ...], *functions: Any, subject: int = 0) -> Callable[[_Handler], _Handler]:
    """For a call whose argument at `subject` is a container of one of these classes."""

    def register(handler: _Handler) -> _Handler:
        for function in functions:
            HANDLERS[function].append((classes, subject, handler))
        return handler

    return register


def _by_rule(classes: tuple[type, ...], rule: Any, *functions: Any, subject: int = 0) -> None:
    """With no `rule`, each function's own."""
    for function in functions:

        def inlined(s: Context, /, *args: Value, _function: Any = function, **keywords: Value) -> Value | None:
            return s.inline_rule(rule or rules.composite_for(_function), args, keywords)

        _handles(classes, function, subject=subject)(inlined)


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
        return letters and filled(s, filling.new_object(s, str, constant(0)), pooled.extend_tuple, letters)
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
for _test in (str.startswith, str.endswith, str.isdigit, str.isalpha, str.isupper, str.islower):
    _on_text(_test, bool)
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


@_handles(CHANGING, operator.setitem)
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


@_handles(CHANGING, operator.delitem)
def _delete(s: Context, items: Value, index: Value) -> Value | None:
    return _pop(s, items, index) and NONE


@_handles(CHANGING, list.clear, deque.clear)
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
    return filled(s, filling.new_object(s, tuple, constant(0)), pooled.extend_tuple, items)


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


_by_rule((*SEQUENCES, *TABLES), None, list, dict.fromkeys, sum, math.prod, min, max)
_by_rule((list,), rules.composite_for(list), list.copy)
_by_rule(SEQUENCES, None, bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right)
_by_rule((*SEQUENCES, *DICTS, str), pooled.in_order, sorted)
_by_rule(SEQUENCES, pooled.contains, language.is_in, subject=1)
_by_rule(SEQUENCES, pooled.position_in, list.index, tuple.index)
_by_rule(SEQUENCES, pooled.count, list.count, tuple.count)
_by_rule(CHANGING, pooled.remove, list.remove, deque.remove)
_by_rule(CHANGING, pooled.extend, list.extend, deque.extend)
_by_rule(CHANGING, pooled.reverse, list.reverse, deque.reverse)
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
    else:
        cls = types.class_of(rank.type)
        if cls is not str and not (cls and comparisons.has_plain_equality(cls) and not comparisons.has_order(rank)):
            raise Misfit
    return NONE
