"""Emits the loading of pools as a function starts, and their export as it ends.

Where there is a ledger, each float and array crosses by an operation of its own, which carries its derivative.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, Call, Effect, Operation, Value, constant
from stadt.ir.types import UNKNOWN, Array, Instance, Scalar, Type
from stadt.runtime import language
from stadt.runtime.pools import exporting, loading
from stadt.runtime.pools.forms import INDEX, Column, Number, Part, Pool, Reference, option_at
from stadt.runtime.pools.loading import Loading
from stadt.specialise.builder import Scope
from stadt.specialise.context import Context
from stadt.specialise.control import carrying
from stadt.specialise.pools import choices, columns, fields, tables


def begin_exporting(s: Context) -> None:
    s.pools.exporting = Value(Instance(exporting.Export), "objects")


def export(s: Context, value: Value) -> None:
    """Define the real object for `value`, once the transaction has ended. Before that, it stays undefined."""
    pools = s.pools
    if pools.exporting is None or value in pools.defined:
        return
    pools.defined.add(value)

    def as_real(option: Value) -> Value:
        s.realise([option])
        return option

    with s.inside(s.scopes[0]):
        if choices.is_choice(s, value):
            made = s.record([choices.split(s, value, as_real)])
            s.realise([made])
            function: Any = operator.getitem
            args = [made, constant(0)]
        else:
            parts = pools.held[value]
            pool = parts.only.pool if isinstance(parts.only, Reference) else None
            pools.exported += [(pool, parts.row)] if pool else []
            function, args = exporting.exported, [pools.exporting, constant(pool), parts.row]
        s.append(Call((value,), constant(function), tuple(args), (), Effect.LOOKUP, s.location))


def _for_each(s: Context, rows: Value, action: Callable[[Value, Value], object]) -> None:
    """`action` is given a position in `rows`, and the row there."""

    def step(position: Value, _: list[Value]) -> list[Value]:
        action(position, s.apply(operator.getitem, rows, position))
        return [FALSE]

    carrying.repeat(s, s.apply(range, s.apply(len, rows)), [], step)


def _rows(s: Context, function: Any, source: Value, column: Column, effect: Effect) -> Value:
    return s.emit(function, [source, constant(column)], effect, Array(INDEX, (types.new_size(),)))


def _source(s: Context, column: Column, position: Value, type_: Type) -> Value:
    return s.emit(loading.source, [s.pools.loading, constant(column), position], Effect.LOOKUP, type_)


def _bring_in(s: Context, column: Column) -> None:
    pool = column[0]

    def bring(position: Value, row: Value) -> None:
        if pool.lengths is None:
            option = option_at(column)
            classes = frozenset(cls for cls in option.classes if np.dtype(cls).kind in "fc")
            s.apply(operator.setitem, s.pools.columns[column], row, _source(s, column, position, Scalar(classes)))
        else:
            view = columns.array_at(s, pool, row)
            arguments = [view, constant(...), _source(s, column, position, view.type)]
            s.pools.arrivals.add(s.emit(operator.setitem, arguments, Effect.WRITE, NONE.type))

    _for_each(s, _rows(s, loading.source_rows, s.pools.loading, column, Effect.PURE), bring)


def prologue(s: Context, loaded: Loading) -> list[Operation]:
    pools = s.pools
    with s.inside(Scope(merges=True)) as scope:
        for pool in [name[0] for name in pools.columns if name[1] is Part.SLOT and name[0] in loaded.survey.members]:
            if pool.forms[Part.KEY]:
                tables.index_loaded(s, pool)
        pools.plan.active.update(loaded.find_active(s.ledger))
        for column in [column for column in pools.columns if column in pools.plan.active]:
            _bring_in(s, column)
    return scope.operations


def _columns_of(pool: Pool) -> Iterator[tuple[Column, np.dtype[Any]]]:
    for key, form in pool.forms.items():
        yield from fields.columns_of((pool, key), form)
    if pool.lengths is not None:
        yield from (((pool, Part.LENGTH, axis), INDEX) for axis in range(len(pool.lengths)))
        yield from [((pool, Part.START), INDEX), ((pool, Part.ITEM), pool.dtype)]
    elif pool.has_items:
        parts = [Part.START, Part.LENGTH, *[Part.ITEM] * pool.is_table, *[Part.LIMIT] * pool.is_queue]
        yield from (((pool, part), INDEX) for part in parts)


def _send_out(s: Context, column: Column, objects: Value) -> None:
    pool, made = column[0], s.emit(language.make_list, [], Effect.BUILD, Instance(list))

    def send(_: Value, row: Value) -> None:
        if pool.lengths is None:
            option: Number = option_at(column)
            value = fields.read_number(s, column, option, row)
        else:
            value = s.apply(np.copy, columns.array_at(s, pool, row))
        s.emit(list.append, [made, value], Effect.MOVE, NONE.type)

    def write_back(_: Value, row: Value) -> None:
        view = columns.array_at(s, pool, row)
        original = s.emit(loading.member, [s.pools.loading, constant(pool), row], Effect.LOOKUP, view.type)
        s.emit(operator.setitem, [original, constant(...), view], Effect.WRITE, NONE.type)

    _for_each(s, _rows(s, exporting.wanted, objects, column, Effect.OBSERVE), send)
    s.emit(exporting.give, [objects, constant(column), made], Effect.MOVE, UNKNOWN)
    if pool.lengths is not None and pool.is_written:
        _for_each(s, _rows(s, loading.member_rows, s.pools.loading, column, Effect.PURE), write_back)


def epilogue(s: Context, exported: Sequence[Pool]) -> list[Operation]:
    pools, objects = s.pools, s.pools.exporting
    assert objects is not None
    with s.inside(Scope(merges=True)) as scope:
        dtypes = {name: dtype for pool in exported for name, dtype in _columns_of(pool)}
        active = [name for name, dtype in dtypes.items() if s.ledger is not None and dtype.kind in "fc"]
        plain = {name: pools.column(name, dtype) for name, dtype in dtypes.items() if name not in active}
        for pool in exported:
            pools.counter((pool, Part.OBJECT))
        wanted = [constant((*plain,)), constant((*(pool.found for pool, _ in pools.exported),))]
        arguments = (pools.loading, *wanted, pools.counters, *plain.values(), *(row for _, row in pools.exported))
        s.append(Call((objects,), constant(exporting.Export), arguments, (), Effect.BUILD))
        for column in active:
            _send_out(s, column, objects)
        if exported:
            s.emit(exporting.finish, [objects], Effect.MOVE, NONE.type)
        s.emit(loading.end, [pools.loading, pools.counters], Effect.OBSERVE, NONE.type)
    return scope.operations
