"""Dicts and sets whose keys are known only at run time.

The entries of all the tables in a pool share one hash index. Each lists its own as a sequence, to keep their order.
"""

from __future__ import annotations

import collections
import enum
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import NONE, Value, constant
from stadt.rules.standard import pooled
from stadt.runtime.pools.forms import Fixed, Misfit, Part, Pool, Reference, Row, Text
from stadt.runtime.transactions import abandon
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.context import Context
from stadt.specialise.pools import choices, columns, fields
from stadt.specialise.pools.comparisons import has_plain_equality
from stadt.specialise.pools.records import row_of
from stadt.specialise.pools.sequences import Sequence
from stadt.specialise.pools.state import Name

_ZEROS = {int: 0, float: 0.0}


def _hashed(s: Context, so_far: Value, key: Value) -> Value:
    """Equal keys agree, whatever their classes. Floats are no keys here: each would have to keep its derivative."""
    if choices.is_choice(s, key):
        return choices.split(s, key, lambda option: _hashed(s, so_far, option))
    if s.scope.raised:
        return so_far
    parts = choices.take_apart(s, key)
    option = parts.only if parts and parts.options else None
    if parts and isinstance(option, Row) and issubclass(option.cls, tuple) and has_plain_equality(option.cls, tuple):
        for k in range(len(option.fields)):
            so_far = _hashed(s, so_far, parts.values[option.kind, k])
        return so_far
    if isinstance(option, Fixed) and isinstance(option.value, Name):
        raise Misfit
    if isinstance(option, Fixed) and (
        not isinstance(option.value, enum.Enum) or has_plain_equality(type(option.value))
    ):
        number: Any = s.pools.schema.tag(option.kind)
    elif parts and (
        isinstance(option, Text) or (isinstance(option, Reference) and has_plain_equality(option.pool.cls))
    ):
        number = parts.row
    elif isinstance(types.widen(key.type), types.Scalar) and types.kinds_of(key.type) <= {"b", "i"}:
        number = key
    else:
        raise Misfit
    return _rule(s, pooled.mixed, so_far, columns.index(s, number))


def _rule(s: Context, rule: Callable[..., Any], *args: Any) -> Value:
    if (result := s.inline_rule(rule, [*map(s.lift, args)], {})) is None:
        raise Misfit
    return result


@expands(pooled.key_at)
def _key_at(s: Context, pool: Value, entry: Value) -> Value:
    return fields.load(s, pool.constant, Part.KEY, entry)


@expands(pooled.hash_of)
def _hash_of(s: Context, owner: Value, key: Value) -> Value:
    return _hashed(s, columns.index(s, owner), key)


def _index(s: Context, pool: Pool) -> list[Value]:
    return [constant(pool), s.pools.column((pool, Part.SLOT)), s.pools.column((pool, Part.OWNER))]


def index_loaded(s: Context, pool: Pool) -> None:
    """Enter what came from outside."""
    count = s.apply(operator.getitem, s.pools.counters, s.pools.counter((pool, Part.ENTRY)))
    _rule(s, pooled.index_entries, *_index(s, pool), count)


class Table:
    def __init__(self, s: Context, value: Value) -> None:
        self.s = s
        s.pools.schema.make_table(row_of(s, value)[0])
        s.pools.findings.survey()
        self.order = Sequence.of(s, value)

    def _find(self, key: Value) -> tuple[Value, Value]:
        """A slot of the index, and the entry there, which is negative if the key is new."""
        found = _rule(self.s, pooled.probe, *_index(self.s, self.order.pool), self.order.row, key)
        slot, entry = self.s.items(found) or [found, found]
        return slot, entry

    def _either(self, key: Value, present: Callable[[Value], Value], absent: Callable[[Value], Value]) -> Value:
        s, (slot, entry) = self.s, self._find(key)
        is_there = s.apply(bool, s.apply(operator.ge, entry, 0))
        return s.branch(is_there, lambda: [present(entry)], lambda: [absent(slot)])[0]

    def _value(self, entry: Value) -> Value:
        return fields.load(self.s, self.order.pool, Part.VALUE, entry)

    def _add(self, slot: Value, key: Value) -> Value:
        s, pool = self.s, self.order.pool
        entry = columns.allocate(s, (pool, Part.ENTRY))
        columns.write(s, (pool, Part.SLOT), slot, s.apply(operator.add, entry, 1))
        columns.write(s, (pool, Part.OWNER), entry, self.order.row)
        fields.store(s, pool, Part.KEY, entry, key)
        self.order.append(entry)
        return entry

    def key_at(self, position: Value) -> Value:
        return fields.load(self.s, self.order.pool, Part.KEY, self.order.get(position))

    def has(self, key: Value) -> Value:
        return self.s.apply(bool, self.s.apply(operator.ge, self._find(key)[1], 0))

    def get(self, key: Value, default: Value) -> Value:
        return self._either(key, self._value, lambda _: default)

    def put(self, key: Value, value: Value) -> Value:
        s, pool = self.s, self.order.pool
        fields.admit(s, pool, Part.KEY, key)
        entry = self._either(key, lambda entry: entry, lambda slot: self._add(slot, key))
        fields.note_write(s, pool, Part.VALUE)
        return fields.store(s, pool, Part.VALUE, entry, value)

    def subscript(self, key: Value) -> Value:
        s, pool = self.s, self.order.pool
        if pool.cls is not collections.defaultdict:
            is_counter = pool.cls is collections.Counter
            return self._either(key, self._value, lambda _: constant(0) if is_counter else s.apply(abandon))
        fields.admit(s, pool, Part.KEY, key)

        def made(factory: Value) -> Value:
            if factory.is_constant and factory.constant in _ZEROS:
                return constant(_ZEROS[factory.constant])
            return s.apply(abandon) if factory.holds(None) else s.call(factory, [], {})

        def defaulted(slot: Value) -> Value:
            resizes = s.pools.resizes[pool.found]
            value = choices.split(s, fields.load(s, pool, Part.FACTORY, self.order.row), made)
            if resizes != s.pools.resizes[pool.found]:  # the factory may have taken the slot
                raise Misfit
            entry = self._add(slot, key)
            fields.store(s, pool, Part.VALUE, entry, value)
            return entry

        absent_first = self._either(key, lambda entry: entry, defaulted)
        return self._value(absent_first)

    def pop(self, key: Value, default: Value | None) -> Value:
        s, order = self.s, self.order

        def removed(entry: Value) -> Value:
            entries = s.apply(
                operator.getitem,
                s.pools.column((order.pool, Part.ITEM)),
                columns.stretch(s, order[Part.START], order[Part.LENGTH]),
            )
            order.remove(columns.index(s, _rule(s, pooled.position_in, entries, entry)))
            columns.write(s, (order.pool, Part.OWNER), entry, np.int64(-1))
            return self._value(entry)

        return self._either(key, removed, lambda _: default or s.apply(abandon))

    def add(self, key: Value) -> Value:
        self.put(key, NONE)
        return NONE
