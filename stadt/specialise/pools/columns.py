"""Reads, writes and allocates rows."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.types import NEVER, Array
from stadt.runtime.pools.forms import Column, Misfit, Part, Pool, Region
from stadt.runtime.pools.loading import overflow
from stadt.runtime.transactions import abandon
from stadt.specialise.context import Context
from stadt.specialise.pools.state import ROW


def index(s: Context, number: Any) -> Value:
    """Rows are counted in machine integers, which need no test for growth."""
    value = s.lift(number)
    if value.is_constant and abs(value.constant) < 1 << 62:
        return constant(np.int64(value.constant))
    return value if value.type == ROW else s.apply(operator.add, value, np.int64(0))


def read(s: Context, column: Column, row: Value) -> Value:
    return s.apply(operator.getitem, s.pools.column(column), row)


def write(s: Context, column: Column, row: Value, number: Any) -> None:
    s.apply(operator.setitem, s.pools.column(column), row, number)


def require(s: Context, holds: Value) -> None:
    """Where it does not, the call is made again on the real objects, and raises whatever they do."""
    s.branch(s.apply(bool, holds), list, lambda: [s.apply(abandon)])


def require_unstaged(s: Context) -> None:
    """A transform may run the block that it opens any number of times, so that may only read."""
    if not s.is_unstaged:
        raise Misfit


def allocate(s: Context, region: Region, count: Any = 1) -> Value:
    """The first of so many new rows."""
    require_unstaged(s)
    pools, position = s.pools, s.pools.counter(region)
    pools.plan.may_grow(region)
    first = s.apply(operator.getitem, pools.counters, position)
    end = s.apply(operator.add, first, count)
    is_full = s.apply(bool, s.apply(operator.gt, end, s.apply(operator.getitem, pools.limits, position)))
    s.branch(
        is_full,
        lambda: [s.emit(overflow, [constant(pools.plan), constant(position), end], Effect.OBSERVE, NEVER)],
        list,
    )
    s.apply(operator.setitem, pools.counters, position, end)
    return first


def stretch(s: Context, start: Value, count: Value) -> Value:
    return s.record([start, s.apply(operator.add, start, count), NONE], slice)


def _view(s: Context, pool: Pool, start: Value, lengths: list[Value], shape: tuple[types.Dimension, ...]) -> Value:
    elements, part = s.pools.column((pool, Part.ITEM), pool.dtype), stretch(s, start, _size(s, lengths))
    if s.scope.raised:
        return Value(NEVER)
    flat_shape = shape if len(shape) == 1 else (types.new_size(),)
    flat = s.emit(operator.getitem, [elements, part], Effect.VIEW, Array(pool.dtype, flat_shape))
    if len(shape) == 1:
        return flat
    return s.emit(
        np.reshape, [flat, s.record([s.apply(int, n) for n in lengths])], Effect.VIEW, Array(pool.dtype, shape)
    )


def _size(s: Context, lengths: list[Value]) -> Value:
    return lengths[0] if len(lengths) == 1 else s.apply(operator.mul, _size(s, lengths[:-1]), lengths[-1])


def array_at(s: Context, pool: Pool, row: Value) -> Value:
    """A view of the pool's elements, so that a write to it is seen under every name."""
    assert pool.lengths is not None
    s.pools.schema.used.add((pool, Part.LENGTH))
    axes = enumerate(pool.lengths)
    lengths = [read(s, (pool, Part.LENGTH, axis), row) if n is None else constant(n) for axis, (n, _) in axes]
    shape = tuple(types.new_size(is_wide) if n is None else n for n, is_wide in pool.lengths)
    view = _view(s, pool, read(s, (pool, Part.START), row), lengths, shape)
    s.pools.views[view] = s.pools.reference(pool, row)
    return view


def lengths_of(array: Value) -> tuple[tuple[int | None, bool], ...]:
    return tuple((n if isinstance(n, int) else None, types.is_wide(n)) for n in types.shape_of(array.type))


def copy_into(s: Context, pool: Pool, array: Value) -> Value:
    """The row of a copy. Whether anything could tell it from `array` is checked once the function is typed."""
    is_made_once = array in s.witnesses.seen or s.definitions.get(array) in s.scopes[0].operations
    if not is_made_once or not any(scope.repeats for scope in s.scopes):
        return _copied(s, pool, array)
    if (pool, array) not in s.pools.shared:  # so that many objects can refer to one large array
        with s.inside(s.scopes[0]):
            s.pools.shared[pool, array] = _copied(s, pool, array)
    return s.pools.shared[pool, array]


def _copied(s: Context, pool: Pool, array: Value) -> Value:
    lengths = s.items(s.apply(np.shape, array)) or [constant(0)]
    row, start = allocate(s, (pool, Part.OBJECT)), allocate(s, (pool, Part.ITEM), _size(s, lengths))
    write(s, (pool, Part.START), row, start)
    for axis, length in enumerate(lengths):
        write(s, (pool, Part.LENGTH, axis), row, length)
    place = _view(s, pool, start, lengths, types.shape_of(array.type))
    if not s.scope.raised:
        s.pools.copies.append((pool, s.emit(operator.setitem, [place, constant(...), array], Effect.WRITE, NONE.type)))
    return row
