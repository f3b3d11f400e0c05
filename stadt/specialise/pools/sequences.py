"""Lists, long tuples and deques. Each has a stretch of its pool's items, and moves on when that is full."""

from __future__ import annotations

import collections
import operator
from typing import Any

import numpy as np

from stadt.ir.nodes import NONE, Value, constant
from stadt.ir.types import Instance
from stadt.runtime.pools.forms import Number, Part, Pool
from stadt.specialise.builder import PACKED, Contents
from stadt.specialise.context import Context
from stadt.specialise.heap import layouts
from stadt.specialise.pools import columns, fields
from stadt.specialise.pools.records import row_of


class Sequence:
    def __init__(self, s: Context, pool: Pool, row: Value) -> None:
        self.s, self._pool, self.row = s, pool, row

    @staticmethod
    def of(s: Context, value: Value) -> Sequence:
        return Sequence(s, *row_of(s, value))

    @property
    def pool(self) -> Pool:
        return self._pool.found

    def __getitem__(self, part: Part) -> Value:
        return columns.read(self.s, (self.pool, part), self.row)

    def __setitem__(self, part: Part, number: Any) -> None:
        columns.write(self.s, (self.pool, part), self.row, number)

    def start(self, room: Any) -> None:
        """Of a new one."""
        self[Part.START] = columns.allocate(self.s, (self.pool, Part.ITEM), room)
        self[Part.LENGTH], self[Part.ROOM] = 0, room
        if self.pool.cls is collections.deque:
            self[Part.LIMIT] = -1

    def length(self) -> Value:
        length = self.s.apply(int, self[Part.LENGTH])
        self.s.small.add(length)
        return length

    def position(self, index: Value) -> Value:
        s, length, index = self.s, self[Part.LENGTH], columns.index(self.s, index)
        is_negative = s.apply(bool, s.apply(operator.lt, index, 0))
        [position] = s.branch(is_negative, lambda: [s.apply(operator.add, index, length)], lambda: [index])
        columns.require(
            s, s.apply(operator.and_, s.apply(operator.ge, position, 0), s.apply(operator.lt, position, length))
        )
        return position

    def _at(self, position: Any) -> Value:
        return self.s.apply(operator.add, self[Part.START], position)

    def get(self, position: Value) -> Value:
        """`position` is neither negative nor too large."""
        if self.pool.is_table:
            return columns.read(self.s, (self.pool, Part.ITEM), self._at(position))
        return fields.load(self.s, self.pool, Part.ITEM, self._at(position))

    def put(self, position: Any, item: Value) -> Value:
        fields.note_write(self.s, self.pool, Part.ITEM)
        if self.pool.is_table:
            columns.write(self.s, (self.pool, Part.ITEM), self._at(position), item)
            return NONE
        return fields.store(self.s, self.pool, Part.ITEM, self._at(position), item)

    def _item_columns(self) -> list[Value]:
        s, name = self.s, (self.pool, Part.ITEM)
        if self.pool.is_table:
            return [s.pools.column(name)]
        return [s.pools.column(*column) for column in fields.columns_of(name, fields.form_of(s, *name))]

    def _move(self, target: Value, source: Value, count: Value) -> None:
        s = self.s
        to, from_ = columns.stretch(s, target, count), columns.stretch(s, source, count)
        for column in self._item_columns():
            s.apply(operator.setitem, column, to, s.apply(operator.getitem, column, from_))

    def resize(self, length: Any) -> None:
        fields.note_write(self.s, self.pool, Part.ITEM)
        self.s.pools.resizes[self.pool] += not self.s.pools.is_filling
        self[Part.LENGTH] = length

    def _lengthen(self, item: Value) -> Value:
        """Make room for one more item like this, and give the length before."""
        s, length = self.s, self[Part.LENGTH]
        if not self.pool.is_table:
            fields.admit(s, self.pool, Part.ITEM, item)

        def moved() -> list[Value]:
            room = s.apply(operator.add, s.apply(operator.add, length, length), 4)
            start = columns.allocate(s, (self.pool, Part.ITEM), room)
            self._move(start, self[Part.START], length)
            self[Part.START], self[Part.ROOM] = start, room
            return []

        s.branch(s.apply(bool, s.apply(operator.eq, length, self[Part.ROOM])), moved, list)
        self.resize(s.apply(operator.add, length, 1))
        return length

    def append(self, item: Value) -> Value:
        return self.put(self._lengthen(item), item)

    def insert(self, position: Value, item: Value) -> Value:
        s, length = self.s, self._lengthen(item)
        at = self._at(position)
        self._move(s.apply(operator.add, at, 1), at, s.apply(operator.sub, length, position))
        return self.put(position, item)

    def remove(self, position: Value) -> None:
        s, at, last = self.s, self._at(position), self.s.apply(operator.sub, self[Part.LENGTH], 1)
        self._move(at, s.apply(operator.add, at, 1), s.apply(operator.sub, last, position))
        self.resize(last)

    def pop(self, index: Value) -> Value:
        s, position = self.s, self.position(index)
        item = self.get(position)
        if index.is_constant and index.constant == 0:
            self[Part.START], self[Part.ROOM] = self._at(1), s.apply(operator.sub, self[Part.ROOM], 1)
            self.resize(s.apply(operator.sub, self[Part.LENGTH], 1))
        elif index.is_constant and index.constant == -1:
            self.resize(position)
        else:
            self.remove(position)
        return item

    def as_packed(self) -> Value | None:
        """A copy, if the items are numbers."""
        s, form = self.s, fields.form_of(self.s, self.pool, Part.ITEM)
        if len(form) != 1 or not isinstance(form[0], Number) or s.scope.raised:
            return None
        if (numbers := layouts.numbers_of(form[0].classes)) is None:
            return None
        part = columns.stretch(s, self[Part.START], self[Part.LENGTH])
        buffers = [s.apply(np.copy, s.apply(operator.getitem, column, part)) for column in self._item_columns()]
        packed = s.virtual(PACKED, Instance(list))
        s.hold(packed, Contents(PACKED, (s.apply(len, buffers[0]), *buffers), {}, layouts.Layout(numbers, False)))
        return packed


LAST = constant(-1)
