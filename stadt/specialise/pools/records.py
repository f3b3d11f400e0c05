"""Instances, cells, and dicts whose keys are names in the source. Each name is a field."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from stadt.ir.nodes import NONE, Value, constant
from stadt.runtime.language import MISSING
from stadt.runtime.pools.forms import Fixed, Misfit, Pool
from stadt.runtime.transactions import abandon
from stadt.specialise.context import Context
from stadt.specialise.pools import choices, fields


def row_of(s: Context, value: Value) -> tuple[Pool, Value]:
    parts = s.pool(value, None)
    if parts is None:  # it has become real
        raise Misfit
    return parts.only.pool, parts.row


def _note_field(s: Context, pool: Pool, name: Any) -> None:
    """The records that have been made so far lack it."""
    if name not in pool.forms and pool.key_orders:
        s.pools.schema.widen(pool, name, (Fixed(MISSING),))
        s.pools.schema.used.update([(pool, name)] if pool in s.pools.born else [])


def fill(s: Context, pool: Pool, row: Value, entries: Mapping[Any, Value]) -> None:
    for name in entries:
        _note_field(s, pool, name)
    for name in dict.fromkeys([*entries, *pool.forms]):
        fields.store(s, pool, name, row, entries.get(name, constant(MISSING)))
    pool.found.key_orders.add(tuple(entries))
    s.pools.born.add(pool.found)


def get(s: Context, record: Value, name: Any, otherwise: Callable[[], Value | None]) -> Value:
    """`otherwise` gives the value for a record that lacks the field, or None if asking is then an error."""
    pool, row = row_of(s, record)
    _note_field(s, pool, name)
    value = fields.load(s, pool, name, row)

    def present(option: Value) -> Value:
        return (otherwise() or s.apply(abandon)) if option.holds(MISSING) else option

    may_lack = choices.is_choice(s, value) and Fixed(MISSING).kind in s.pools.held[value].options
    return choices.split(s, value, present) if may_lack else present(value)


def has(s: Context, record: Value, name: Any) -> Value:
    pool, row = row_of(s, record)
    _note_field(s, pool, name)
    return choices.split(s, fields.load(s, pool, name, row), lambda option: constant(not option.holds(MISSING)))


def put(s: Context, record: Value, name: Any, value: Value) -> Value:
    pool, row = row_of(s, record)
    _note_field(s, pool, name)
    fields.note_write(s, pool, name)
    fields.store(s, pool, name, row, value)
    return NONE
