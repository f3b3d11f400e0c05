"""Turns rows back into objects when a call ends: those from outside are updated, and new ones are made."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from stadt.runtime.language import MISSING
from stadt.runtime.packing import unpacked
from stadt.runtime.pools.forms import Column, Fixed, Form, Number, Option, Part, Pool, Row, Text
from stadt.runtime.pools.loading import Loading
from stadt.runtime.structure import new_instance, store_attribute


def _positions(starts: Any, lengths: Any) -> Any:
    """The ranges with these starts and lengths, end to end."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def _pieces(values: list[Any], lengths: Any) -> Iterator[list[Any]]:
    return (values[stop - length : stop] for stop, length in zip(lengths.cumsum().tolist(), lengths.tolist()))


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, (list, collections.deque)) else container.update)(items)


def _store(holder: Any, key: Any, value: Any) -> None:
    if value is not MISSING:
        (dict.__setitem__ if type(holder) is dict else store_attribute)(holder, key, value)


class Exporting:
    """A column may come as a list of its numbers or arrays, so that they keep the identity that the ledger knows."""

    def __init__(self, loading: Loading, used: Any, columns: dict[Column, Any]) -> None:
        self.loading, self.columns, self.schema = loading, columns, loading.plan.schema
        self.used = collections.ChainMap(dict(zip(loading.plan.regions, used.tolist())), loading.filled)
        self.symbols = list(loading.symbols)
        self._objects: dict[Pool, list[Any]] = {}
        self._unfilled: list[Pool] = []

    def objects(self, pool: Pool) -> list[Any]:
        """By row. The new ones are still empty."""
        if pool not in self._objects:
            old = list(self.loading.survey.members.get(pool, {}).values())
            rows = range(len(old), self.used[pool, Part.OBJECT])
            self._objects[pool] = old + self._made(pool, rows) if rows else old
            self._unfilled.append(pool)
        return self._objects[pool]

    def _made(self, pool: Pool, rows: range) -> list[Any]:
        if pool.lengths is not None:
            elements = self.columns[pool, Part.ITEM]
            return elements if type(elements) is list else [self._array(pool, row).copy() for row in rows]
        if pool.is_queue:
            limits = self.columns[pool, Part.LIMIT][rows.start : rows.stop].tolist()
            return [collections.deque(maxlen=None if limit < 0 else limit) for limit in limits]
        make = pool.cls if pool.has_items or pool.cls is dict else partial(new_instance, pool.cls)
        return [make() for _ in rows]

    def _array(self, pool: Pool, row: int) -> Any:
        shape = [self.columns[pool, Part.LENGTH, axis][row] for axis in range(len(pool.lengths or ()))]
        start = self.columns[pool, Part.START][row]
        return self.columns[pool, Part.ITEM][start : start + np.prod(shape)].reshape(shape)

    def _decoded(self, column: Column, form: Form, at: Any) -> list[Any]:
        if len(form) == 1:
            return self._of_option((*column, form[0].kind), form[0], at)
        values: list[Any] = [None] * len(at)
        for option in form:
            [chosen] = np.nonzero(self.columns[*column, Part.TAG][at] == self.schema.tags[option.kind])
            for position, value in zip(chosen.tolist(), self._of_option((*column, option.kind), option, at[chosen])):
                values[position] = value
        return values

    def _of_option(self, column: Column, option: Option, at: Any) -> list[Any]:
        if isinstance(option, Fixed):
            return [option.value] * len(at)
        if isinstance(option, Row):
            fields = [self._decoded((*column, k), form, at) for k, form in enumerate(option.fields)]
            return list(map(tuple.__new__, repeat(option.cls), zip(*fields) if fields else [()] * len(at)))
        stored = self.columns[column]
        if type(stored) is list:
            return list(map(stored.__getitem__, at.tolist()))
        if isinstance(option, Number):
            cls, *others = option.classes
            codes = self.columns[*column, Part.CODE][at] if others else None
            return unpacked(None if others else cls, len(at), stored[at], codes)
        known = self.symbols if isinstance(option, Text) else self.objects(option.pool)  # type: ignore[union-attr]
        return list(map(known.__getitem__, stored[at].tolist()))

    def _field(self, pool: Pool, key: Hashable, at: Any) -> list[Any]:
        return self._decoded((pool, key), pool.forms.get(key, ()), at)

    def _changes(self, pool: Pool) -> Iterator[tuple[Callable[..., Any], *tuple[Any, ...]]]:
        """Each function to map over some lists of arguments."""
        old = self.loading.filled[pool, Part.OBJECT]
        objects = self.objects(pool)
        rows = np.arange(0 if pool.is_written else old, len(objects))
        if pool.lengths is not None:
            if pool.is_written and type(self.columns[pool, Part.ITEM]) is not list:
                yield np.copyto, objects[:old], [self._array(pool, row) for row in range(old)]
        elif not pool.has_items:
            for key in dict.fromkeys([*next(iter(pool.key_orders), ()), *pool.forms]):
                first = 0 if key in pool.written_keys else old
                yield _store, objects[first:], repeat(key), self._field(pool, key, np.arange(first, len(objects)))
        elif len(rows) and pool.cls is not tuple:
            lengths = self.columns[pool, Part.LENGTH][rows]
            at = _positions(self.columns[pool, Part.START][rows], lengths)
            if pool.is_table and len(at):
                at = self.columns[pool, Part.ITEM][at]
                items = list(zip(self._field(pool, Part.KEY, at), self._field(pool, Part.VALUE, at)))
            else:
                items = self._field(pool, Part.ITEM, at)
            yield _refill, objects[rows[0] :], _pieces(items, lengths)
            if pool.cls is collections.defaultdict:
                yield setattr, objects[rows[0] :], repeat("default_factory"), self._field(pool, Part.FACTORY, rows)

    def finish(self) -> None:
        """Everything is worked out before the first object changes."""
        changes = [change for pool in self._unfilled for change in self._changes(pool)]
        for function, *arguments in changes:
            collections.deque(map(function, *arguments), maxlen=0)


def export(loading: Loading, pools: Sequence[Pool], names: Sequence[Column], used: Any, *columns: Any) -> Exporting:
    """Bring the objects of these pools, and all that they refer to, up to date."""
    exporting = Exporting(loading, used, dict(zip(names, columns)))
    for pool in pools:
        exporting.objects(pool)
    exporting.finish()
    return exporting


def exported(exporting: Exporting, pool: Pool | None, row: Any) -> Any:
    """An object, or with no pool a string. The row of a value that the call never set may be any number."""
    known = exporting.symbols if pool is None else exporting.objects(pool)
    return known[row] if row < len(known) else None
