"""Resolves calls on a list whose length or index is known only at run time, by packing it into arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, TRUE, Effect, Value, constant
from stadt.ir.types import Record
from stadt.rules import joining
from stadt.rules.kinds import Constant, Static
from stadt.runtime import language
from stadt.runtime.language import make_list
from stadt.runtime.packing import CODED, require_at_least
from stadt.specialise.builder import PACKED, Contents, Keywords
from stadt.specialise.calls.operands import package_of
from stadt.specialise.context import Context
from stadt.specialise.control import carrying
from stadt.specialise.heap import containers, layouts, tables
from stadt.specialise.heap.layouts import Arrays, Layout, Numbers, Tuples

_Handler = Callable[..., Value | None]
_HANDLERS: dict[tuple[Any, int], _Handler] = {}


def _handles(count: int, *functions: Any) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update({(function, count): handler for function in functions})
        return handler

    return register


def resolve(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if function is operator.getitem and len(args) == 2:
        args = [tables.for_subscript(s, *args) or args[0], args[1]]
    elif function is len and len(args) == 1:
        args = [tables.if_copied(s, args[0]) or args[0]]
    if not any(s.made_by(value, make_list, PACKED) for value in args[:2]):
        return None
    arrays = [v for v in args[:2] if is_packed(s, v) and _holds_arrays(s.virtuals[v].layout.items)]
    if not all(layouts.may_copy(s, layouts.site_of(s, value)) for value in arrays):
        s.realise(arrays)
        return None
    if (
        isinstance(rules.primitive_for(function), (Constant, Static))
        and package_of(function) == "numpy"
        and has_typed_array(s, args[0])
    ):
        return s.call(constant(function), [as_array(s, args[0]) or args[0], *args[1:]], keywords)
    if function in joining.RULES and is_packed(s, args[0]):
        return _join(s, function, args, keywords)
    handler = None if keywords else _HANDLERS.get((function, len(args)))
    return handler(s, *args) if handler else None


def is_packed(s: Context, value: Value) -> bool:
    return s.made_by(value, PACKED) is not None


def count_of(s: Context, value: Value) -> Value | None:
    return s.virtuals[value].parts[0] if is_packed(s, value) else None


def _outlives_iteration(s: Context, value: Value) -> bool:
    found = s.made_by(value, make_list)
    return found is not None and any(scope.repeats for scope in s.scopes_within(found.owner))


def _pack(s: Context, value: Value, extra: Sequence[Value] = (), numbers_only: bool = False) -> Contents | None:
    """Hold a list in arrays that can also take the `extra` items."""
    alters = bool(extra) or not numbers_only
    found = s.changeable(value, PACKED, alters=alters) or s.changeable(value, make_list, alters=alters)
    layout = found and layouts.layout_for(s, value, [found.contents], extra)
    if not found or not layout or (numbers_only and not isinstance(layout.items, Numbers)):
        return None
    found.hold(layouts.packed(s, value, found.contents, layout))
    return found.contents


def item_at(s: Context, value: Value, position: Value) -> Value:
    """`position` is neither negative nor too large."""
    found = s.virtuals[value]
    return found.layout.items.load(s, found.parts[1:], position, found.location)  # type: ignore[no-any-return]


def _require(s: Context, holds: Value, error: type, message: str) -> None:
    def fail() -> list[Value]:
        s.apply(language.throw, s.apply(error, message))
        return []

    s.branch(s.apply(bool, holds), list, fail)


def _position(s: Context, index: Value, contents: Contents, message: str) -> Value:
    count, index = contents.parts[0], index if index.type == types.INT else s.apply(int, index)
    is_negative = s.apply(operator.lt, index, 0)
    [position] = s.branch(is_negative, lambda: [s.apply(operator.add, index, count)], lambda: [index])
    if not (contents.layout.is_filled and index.is_constant and index.constant in (0, -1)):
        is_inside = s.apply(operator.and_, s.apply(operator.ge, position, 0), s.apply(operator.lt, position, count))
        _require(s, is_inside, IndexError, message)
    return position


def _for_each(s: Context, steps: Value, action: Callable[[Value], object]) -> None:
    def body(position: Value, _: list[Value]) -> list[Value]:
        action(position)
        return [FALSE]

    carrying.repeat(s, steps, [], body)


def unpack_into(s: Context, value: Value, contents: Contents, site: Any) -> None:
    count, *buffers = contents.parts

    def add(position: Value) -> None:
        added = s.emit(list.append, [value, contents.layout.items.load(s, buffers, position, None)], Effect.MOVE)
        s.copies.unpacked.append((site, s.definitions[added]))

    _for_each(s, s.apply(range, count), add)


def _note_length(s: Context, target: Value, grows: bool) -> None:
    for scope in s.scopes_within(s.virtuals[target].owner):
        before = scope.appends.get(target, 0)
        scope.appends[target] = before + 1 if grows and scope is s.scope and before is not None else None


@_handles(2, list.append)
def _append(s: Context, target: Value, item: Value) -> Value | None:
    contents = _pack(s, target, [item]) if is_packed(s, target) or _outlives_iteration(s, target) else None
    if contents is None:
        return None
    _note_length(s, target, grows=True)
    count, *buffers = contents.parts
    buffers = contents.layout.items.append(s, buffers, count, item, layouts.site_of(s, target))
    s.hold(target, layouts.as_filled(contents.with_values([s.apply(operator.add, count, 1), *buffers])))
    return NONE


@_handles(2, list.extend)
def _extend(s: Context, target: Value, more: Value) -> Value | None:
    if not s.made_by(target, make_list, PACKED):
        return None
    if more is not target and (count := count_of(s, more)) and containers.known_keys(s, more) is None:
        return _append_all(s, target, more, s.apply(range, count))
    added = s.items(more) if is_packed(s, target) or _outlives_iteration(s, target) else None
    if added is None or (added and _pack(s, target, added) is None):
        return None
    for item in added:
        _append(s, target, item)
    return NONE


def _append_all(s: Context, target: Value, source: Value, positions: Value) -> Value | None:
    """Both lists take one layout first, so that neither can become real part-way."""
    found = s.changeable(target, PACKED) or s.changeable(target, make_list)
    other = s.virtuals[source].contents
    layout = found and layouts.layout_for(s, target, [found.contents, other])
    if not found or not layout or (_holds_arrays(layout.items) and not layouts.may_copy(s, found.location)):
        return None
    was_filled = bool(found.layout.is_filled if found.layout else found.parts)
    found.hold(layouts.packed(s, target, found.contents, Layout(layout.items, was_filled)))
    _for_each(s, positions, lambda position: _append(s, target, item_at(s, source, position)))
    return NONE


def _holds_arrays(items: layouts.Items) -> bool:
    return any(map(_holds_arrays, items.fields)) if isinstance(items, Tuples) else isinstance(items, Arrays)


@_handles(1, list, list.copy)
def _copy(s: Context, source: Value) -> Value | None:
    return _concatenate(s, source, s.new_list([]))


@_handles(2, operator.add)
def _concatenate(s: Context, left: Value, right: Value) -> Value | None:
    if not (is_packed(s, left) or is_packed(s, right)) or not all(
        s.made_by(v, make_list, PACKED) for v in (left, right)
    ):
        return None
    result, sides = s.new_list([]), [s.virtuals[value].contents for value in (left, right)]
    layout = layouts.layout_for(s, result, sides)
    if layout is None or (_holds_arrays(layout.items) and not layouts.may_copy(s, s.location)):
        return None
    for side in (left, right):
        s.apply(list.extend, result, side)
    if is_packed(s, result) and any(side.layout.is_filled if side.layout else side.parts for side in sides):
        s.hold(result, layouts.as_filled(s.virtuals[result].contents))
    return result


@_handles(2, operator.mul)
def _repeat(s: Context, sequence: Value, count: Value) -> Value | None:
    found = s.made_by(sequence, make_list)
    is_short = count.is_constant and types.is_integer(count.type) and count.constant <= containers.LONGEST
    if (
        not found
        or len(found.parts) != 1
        or not types.is_integer(count.type)
        or is_short
        or not layouts.may_pack(s, s.location)
    ):
        return None
    [item], result = found.parts, s.new_list([])
    items = layouts.items_for(s, item, s.location)
    if not isinstance(items, Numbers):
        return None
    length = s.apply(len, s.apply(range, count))
    fillings = zip([item, *items.codes_of(s, item)], (items.dtype, np.dtype(np.int64)))
    buffers = [s.apply(np.full, length, filling, dtype) for filling, dtype in fillings]
    s.hold(result, Contents(PACKED, (length, *buffers), {}, Layout(items, False)))
    return result


@_handles(1, len)
def _length(s: Context, value: Value) -> Value | None:
    return count_of(s, value)


@_handles(1, bool)
def _truth(s: Context, value: Value) -> Value | None:
    count = count_of(s, value)
    return count and (TRUE if s.virtuals[value].layout.is_filled else s.apply(operator.gt, count, 0))


@_handles(1, operator.not_)
def _is_empty(s: Context, value: Value) -> Value | None:
    return s.apply(operator.not_, s.apply(bool, value)) if s.made_by(value, make_list, PACKED) else None


@_handles(2, operator.getitem)
def _getitem(s: Context, source: Value, index: Value) -> Value | None:
    if isinstance(index.type, Record) and index.type.cls is slice and is_packed(s, source):
        return _slice(s, source, index)
    if not types.is_integer(index.type) or (index.is_constant and not is_packed(s, source)):
        return None
    contents = s.virtuals[source].contents if is_packed(s, source) else _pack(s, source, numbers_only=True)
    if contents is None:
        return None
    position = _position(s, index, contents, "list index out of range")
    return position if s.scope.raised else item_at(s, source, position)


def _slice(s: Context, source: Value, index: Value) -> Value | None:
    bounds, contents = s.bounds(index), s.virtuals[source].contents
    if len(bounds) != 3 or not all(bound.holds(None) or types.is_integer(bound.type) for bound in bounds):
        return None
    count, *buffers = contents.parts
    result, items = s.new_list([]), contents.layout.items
    if isinstance(items, Numbers):
        chosen = [s.apply(np.copy, s.apply(operator.getitem, layouts.part(s, b, NONE, count), index)) for b in buffers]
        s.hold(result, Contents(PACKED, (s.apply(len, chosen[0]), *chosen), {}, Layout(items, False)))
        return result
    if _holds_arrays(items) and not layouts.may_copy(s, s.location):
        return None
    positions = s.apply(operator.getitem, s.apply(np.arange, count), index)
    _for_each(
        s,
        s.apply(range, s.apply(len, positions)),
        lambda k: s.apply(list.append, result, item_at(s, source, s.apply(operator.getitem, positions, k))),
    )
    return result


@_handles(3, operator.setitem)
def _setitem(s: Context, target: Value, index: Value, item: Value) -> Value | None:
    if not types.is_integer(index.type) or (index.is_constant and not is_packed(s, target)):
        return None
    contents = _pack(s, target, [item], numbers_only=True)
    if contents is None:
        return None
    position = _position(s, index, contents, "list assignment index out of range")
    for buffer, number in zip(contents.parts[1:], [item, *contents.layout.items.codes_of(s, item)]):
        s.apply(operator.setitem, buffer, position, number)
    return NONE


@_handles(1, list.pop)
def _pop(s: Context, target: Value) -> Value | None:
    contents = _pack(s, target) if is_packed(s, target) or _outlives_iteration(s, target) else None
    if contents is None:
        return None
    count, *buffers = contents.parts
    _require(s, s.apply(bool, target), IndexError, "pop from empty list")
    if s.scope.raised:
        return NONE
    _note_length(s, target, grows=False)
    last = s.apply(operator.sub, count, 1)
    item = item_at(s, target, last)
    s.hold(target, layouts.as_filled(contents.with_values([last, *contents.layout.items.cut(s, buffers, last)]), False))
    return item


@_handles(2, language.unpack)
def _unpack(s: Context, source: Value, wanted: Value) -> Value | None:
    count = count_of(s, source)
    if count is None or not wanted.is_constant:
        return None
    s.emit(language.require_count, [count, wanted], Effect.OBSERVE, NONE.type)
    return s.record([item_at(s, source, constant(position)) for position in range(wanted.constant)])


@_handles(3, language.unpack_starred)
def _unpack_starred(s: Context, source: Value, before: Value, after: Value) -> Value | None:
    count = count_of(s, source)
    if count is None or count.is_constant or not (before.is_constant and after.is_constant):
        return None
    middle = _slice(s, source, s.lift(slice(before.constant, -after.constant or None)))
    if middle is None:
        return None
    s.emit(require_at_least, [count, constant(before.constant + after.constant)], Effect.OBSERVE, NONE.type)
    positions = [
        *map(constant, range(before.constant)),
        *(s.apply(operator.sub, count, k) for k in range(after.constant, 0, -1)),
    ]
    ends = [item_at(s, source, position) for position in positions]
    return s.record([*ends[: before.constant], middle, *ends[before.constant :]])


def has_typed_array(s: Context, value: Value) -> bool:
    """Whether the rank and dtype of `np.array(value)` are certain. An empty list gives a float vector."""
    found = s.made_by(value, PACKED)
    if found is None or not _is_rectangular(found.layout.items):
        return False
    items = found.layout.items
    return bool(found.layout.is_filled or (isinstance(items, Numbers) and items.dtype == np.dtype(float)))


def _is_rectangular(items: layouts.Items) -> bool:
    if isinstance(items, Tuples):
        columns = [field for field in items.fields if isinstance(field, Numbers)]
        floats = any(_is_rectangular(field) and field.dtype == np.dtype(float) for field in columns)
        return len(columns) == len(items.fields) and (floats or all(map(_is_rectangular, columns)))
    return isinstance(items, Arrays) or len({np.dtype(cls) for cls in items.classes}) == 1


def _stacked(s: Context, contents: Contents) -> Value:
    """`np.array` of a list that is not empty."""
    items, (count, *buffers) = contents.layout.items, contents.parts
    if isinstance(items, Numbers):
        return s.apply(np.copy, layouts.part(s, buffers[0], NONE, count))
    if isinstance(items, Tuples):
        columns = [layouts.part(s, own[0], NONE, count) for _, own in items.split(buffers)]
        return s.apply(np.stack, s.record(columns), 1)
    return _joined_arrays(s, contents, stacks=True)


def _joined_arrays(s: Context, contents: Contents, stacks: bool) -> Value:
    """The arrays along a new first axis, or else along their own first."""
    items, (count, used, data, _, *tables) = contents.layout.items, contents.parts
    lengths = [layouts.part(s, table, NONE, count) for table in tables]
    firsts = items.place_of(s, contents.parts[1:], constant(0))[2 - stacks :]
    for table, first in zip(lengths[not stacks :], firsts):
        agree = TRUE if first.is_constant else s.apply(np.all, s.apply(operator.eq, table, first))
        _require(s, agree, ValueError, "the arrays in a list must have the same shape to be joined")
    leading = count if stacks else s.apply(int, s.apply(np.sum, lengths[0]))
    shape = (types.new_size(), *items.new_shape()[not stacks :])
    return s.apply(np.copy, items.shaped(s, layouts.part(s, data, NONE, used), [leading, *firsts], shape))


def _ints_or_floats(s: Context, contents: Contents) -> Value:
    count, _, codes = contents.parts
    values = _stacked(s, contents)
    are_ints = s.apply(np.all, s.apply(operator.eq, layouts.part(s, codes, NONE, count), CODED.index(int)))
    is_whole = s.apply(bool, s.apply(operator.and_, are_ints, s.apply(operator.gt, count, 0)))
    return s.branch(is_whole, lambda: [s.apply(np.array, values, int)], lambda: [values])[0]


@_handles(1, np.asarray, np.asanyarray)
def as_array(s: Context, value: Value) -> Value | None:
    found = s.made_by(value, PACKED)
    if found is not None and isinstance(found.layout.items, Numbers) and not _is_rectangular(found.layout.items):
        return _ints_or_floats(s, found.contents)
    if found is None or not _is_rectangular(found.layout.items):
        return None
    contents = found.contents
    is_filled = TRUE if has_typed_array(s, value) else s.apply(bool, value)
    return s.branch(is_filled, lambda: [_stacked(s, contents)], lambda: [s.apply(np.zeros, 0)])[0]


def as_index(s: Context, value: Value) -> Value | None:
    """A list of integers is an integer array as an index, even if it is empty."""
    found = s.made_by(value, PACKED)
    is_whole = found and isinstance(found.layout.items, Numbers) and found.layout.items.dtype.kind == "i"
    return _stacked(s, found.contents) if found and is_whole else None


def _join(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """`np.stack` and its kin, which raise for an empty list and so always have a type."""
    contents, rule = s.virtuals[args[0]].contents, joining.RULES[function]
    items, options = contents.layout.items, [*args[1:], *keywords.values()]
    if not _is_rectangular(items) or keywords.keys() - {"axis"} or len(options) > 1:
        return None
    rank = len(items.lengths) if isinstance(items, Arrays) else int(isinstance(items, Tuples))
    axis = s.frozen(s.pin(options[0])) if options else None
    plan = rule(rank, axis) if not options or type(axis) is int else None
    if plan is None or (plan is joining.END_TO_END and not isinstance(items, Arrays)):
        return None
    _require(
        s,
        s.apply(bool, args[0]),
        ValueError,
        f"need at least one array to {'stack' if function is np.stack else 'concatenate'}",
    )
    if s.scope.raised:
        return NONE
    if plan is joining.END_TO_END:
        return _joined_arrays(s, contents, stacks=False)
    stacked = _stacked(s, contents)
    return s.apply(np.copy, s.apply(np.moveaxis, stacked, 0, plan), "C") if plan else stacked
