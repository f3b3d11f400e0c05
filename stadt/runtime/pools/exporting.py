"""Turns rows back into objects when a call ends: those from outside are updated, and the new ones in reach are made."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from stadt.runtime.language import MISSING
from stadt.runtime.packing import unpacked
from stadt.runtime.pools.forms import INDEX, Column, Fixed, Form, Number, Option, Part, Pool, Reference, Row, Text
from stadt.runtime.pools.loading import Loading
from stadt.runtime.structure import new_instance, store_attribute

Rows = Any  # an array of them
_Change = tuple[Callable[..., Any], Any, Any, Any]  # a function, and its three arguments for each of some objects


def _pieces(values: list[Any], lengths: Any) -> list[list[Any]]:
    return [values[stop - length : stop] for stop, length in zip(lengths.cumsum().tolist(), lengths.tolist())]


def _refill(container: Any, _: object, items: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        dict.update(container, items)
    else:
        container.extend(items)


def _store(holder: Any, key: Any, value: Any) -> None:
    if value is not MISSING:
        (dict.__setitem__ if type(holder) is dict else store_attribute)(holder, key, value)


def _make(changes: list[_Change]) -> None:
    for function, *arguments in changes:
        collections.deque(map(function, *arguments), maxlen=0)


class Export:
    """`rows` has a row of each of the `pools`, which the caller wants. One that was never set may be any number."""

    def __init__(
        self, loading: Loading, names: Sequence[Column], pools: Sequence[Pool], used: Any, *given: Any
    ) -> None:
        self.loading, self.columns, rows = loading, dict(zip(names, given)), given[len(names) :]
        self.used = collections.ChainMap(dict(zip(loading.plan.regions, used.tolist())), loading.filled)
        self.symbols = list(loading.symbols)
        self.new: collections.defaultdict[Pool, dict[int, Any]] = collections.defaultdict(dict)
        self.read: collections.defaultdict[Column, list[Rows]] = collections.defaultdict(list)
        self.numbers: dict[Column, dict[int, Any]] = {}  # those that compiled code has made, so that they stay active
        self.waves = [(pool, np.arange(len(old))) for pool, old in loading.survey.members.items() if pool.is_written]
        for pool, row in zip(pools, rows):
            self._reach(pool, np.array([row] if row < self.used[pool, Part.OBJECT] else [], INDEX))
        for pool, wave in self.waves:
            for key, at in self._fields(pool, wave):
                self._visit((pool, key), pool.forms.get(key, ()), at)

    def _old(self, pool: Pool) -> list[Any]:
        return self.loading.survey.members.get(pool, [])

    def _reach(self, pool: Pool, rows: Rows) -> None:
        known = self.new[pool]
        if unseen := sorted(set(rows[rows >= len(self._old(pool))].tolist()).difference(known)):
            known.update(dict.fromkeys(unseen))
            self.waves.append((pool, np.array(unseen)))

    def _items(self, pool: Pool, rows: Rows) -> Rows:
        """The rows of their items or entries, end to end."""
        starts, lengths = self.columns[pool, Part.START][rows], self.columns[pool, Part.LENGTH][rows]
        at = np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
        return self.columns[pool, Part.ITEM][at] if pool.is_table else at

    def _fields(self, pool: Pool, rows: Rows) -> Iterator[tuple[Hashable, Rows]]:
        """What to read for one wave, whose objects are all new or all old."""
        is_old = rows[0] < len(self._old(pool))
        if pool.has_items:
            at = self._items(pool, rows)
            yield from ((key, rows if key is Part.FACTORY else at) for key in pool.forms)
        else:
            keys = dict.fromkeys([*next(iter(pool.key_orders), ()), *pool.forms])
            yield from ((key, rows) for key in keys if not is_old or key in pool.written_keys)

    def _options(self, column: Column, form: Form, at: Rows) -> Iterator[tuple[Column, Option, Any]]:
        """Each with the positions in `at` that hold it."""
        for option in form:
            tag = self.loading.plan.schema.tags[option.kind]
            chosen = np.flatnonzero(self.columns[*column, Part.TAG][at] == tag) if len(form) > 1 else slice(None)
            yield (*column, option.kind), option, chosen

    def _visit(self, column: Column, form: Form, at: Rows) -> None:
        for own, option, chosen in self._options(column, form, at):
            if isinstance(option, Row):
                for k, inner in enumerate(option.fields):
                    self._visit((*own, k), inner, at[chosen])
            elif isinstance(option, Reference):
                self._reach(option.pool, self.columns[own][at[chosen]])
            else:
                self.read[own].append(at[chosen])

    def _array(self, pool: Pool, row: int) -> Any:
        shape = [self.columns[pool, Part.LENGTH, axis][row] for axis in range(len(pool.lengths or ()))]
        start = self.columns[pool, Part.START][row]
        return self.columns[pool, Part.ITEM][start : start + np.prod(shape)].reshape(shape)

    def _empty(self, pool: Pool, row: int) -> Any:
        """An array is complete at once."""
        if pool.lengths is not None:
            return self._array(pool, row).copy()
        if pool.is_queue:
            limit = int(self.columns[pool, Part.LIMIT][row])
            return collections.deque(maxlen=None if limit < 0 else limit)
        return pool.cls() if pool.has_items or pool.cls is dict else new_instance(pool.cls)

    def object_at(self, pool: Pool, row: int) -> Any:
        old = self._old(pool)
        return old[row] if row < len(old) else self.new[pool].get(row)

    def _decoded(self, column: Column, form: Form, at: Rows) -> list[Any]:
        values: list[Any] = [None] * len(at)
        for own, option, chosen in self._options(column, form, at):
            if len(form) == 1:
                return self._of_option(own, option, at)
            for position, value in zip(chosen.tolist(), self._of_option(own, option, at[chosen])):
                values[position] = value
        return values

    def _of_option(self, column: Column, option: Option, at: Rows) -> list[Any]:
        if isinstance(option, Fixed):
            return [option.value] * len(at)
        if isinstance(option, Row):
            fields = [self._decoded((*column, k), form, at) for k, form in enumerate(option.fields)]
            return list(map(tuple.__new__, repeat(option.cls), zip(*fields) if fields else [()] * len(at)))
        if column in self.numbers:
            return list(map(self.numbers[column].__getitem__, at.tolist()))
        stored = self.columns[column][at]
        if isinstance(option, Number):
            cls, *others = option.classes
            codes = self.columns[*column, Part.CODE][at] if others else None
            return unpacked(None if others else cls, len(at), stored, codes)
        if isinstance(option, Text):
            return list(map(self.symbols.__getitem__, stored.tolist()))
        assert isinstance(option, Reference)
        return list(map(partial(self.object_at, option.pool), stored.tolist()))

    def _changes(self, pool: Pool, rows: Rows) -> Iterator[_Change]:
        objects = [self.object_at(pool, row) for row in rows.tolist()]
        fields = {key: self._decoded((pool, key), pool.forms.get(key, ()), at) for key, at in self._fields(pool, rows)}
        if pool.lengths is not None:
            if rows[0] < len(self._old(pool)) and (pool, Part.ITEM) in self.columns:
                yield np.ndarray.__setitem__, objects, repeat(...), [self._array(pool, row) for row in rows]
        elif not pool.has_items:
            yield from ((_store, objects, repeat(key), values) for key, values in fields.items())
        else:
            items = [*zip(fields[Part.KEY], fields[Part.VALUE])] if pool.is_table else fields.get(Part.ITEM, [])
            yield _refill, objects, repeat(None), _pieces(items, self.columns[pool, Part.LENGTH][rows])
            yield setattr, objects, repeat("default_factory"), fields.get(Part.FACTORY, ())

    def finish(self) -> None:
        """Everything is worked out before the first object changes."""
        for pool, objects in self.new.items():
            objects.update({row: self._empty(pool, row) for row, made in objects.items() if made is None})
        changes = [change for wave in self.waves for change in self._changes(*wave)]
        try:
            _make(changes)
        except BaseException:  # Ctrl-C must not leave a container half filled
            _make(changes)
            raise


def wanted(export: Export, column: Column) -> Rows:
    """The rows of a column of numbers, or of a pool of arrays, that `give` is to be told of."""
    if column[0].lengths is not None:
        return np.array([*export.new[column[0]]], INDEX)
    return np.concatenate([np.zeros(0, INDEX), *export.read[column]])


def give(export: Export, column: Column, made: list[Any]) -> None:
    values = zip(wanted(export, column).tolist(), made)
    (export.numbers.setdefault(column, {}) if column[0].lengths is None else export.new[column[0]]).update(values)


def finish(export: Export) -> None:
    export.finish()


def exported(export: Export, pool: Pool | None, row: Any) -> Any:
    """An object, or with no pool a string."""
    return export.symbols[row] if pool is None else export.object_at(pool, int(row))
