"""Finds the objects from outside that belong in each pool, a whole field at a time so that C does the walking."""

from __future__ import annotations

import enum
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress, count, repeat
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from stadt.runtime.language import MISSING
from stadt.runtime.packing import CODED
from stadt.runtime.pools.forms import (
    CONTAINERS,
    MOST_OPTIONS,
    SEQUENCES,
    TABLES,
    Column,
    Fixed,
    Form,
    Misfit,
    Number,
    Part,
    Pool,
    Reference,
    Row,
    Schema,
    Text,
    array_kind,
    option_of,
)
from stadt.runtime.structure import is_plain_class, slot_names

Positions = Any  # a slice or an array
Group = tuple[Any, Sequence[Any], Positions]  # what some values share, those values, and their rows
LONGEST_ROW = 12
_NUMBERS = {cls: Number(frozenset({cls})) for cls in (*CODED, np.float32, np.int32)}
_UNIQUE = (type(None), type(MISSING), FunctionType, BuiltinFunctionType, np.ufunc, type)


def can_pool(cls: type) -> bool:
    """Whether nothing but its fields or items could tell an object of this class from a row."""
    if cls in (*SEQUENCES, *TABLES, str):
        return True
    has_hook = isinstance(cls.__getattribute__, FunctionType) or (hasattr(cls, "__getattr__") and slot_names(cls))
    return is_plain_class(cls) and not has_hook and not hasattr(cls, "__del__") and not issubclass(cls, _UNIQUE)


def _grouped(values: Sequence[Any], key: Callable[[Any], Hashable], at: Positions) -> Iterator[Group]:
    keys = list(map(key, values))
    if not keys or keys.count(keys[0]) == len(keys):
        yield from ((shared, values, at) for shared in keys[:1])
        return
    distinct = dict.fromkeys(keys)
    if len(distinct) > MOST_OPTIONS:
        raise Misfit
    for shared in distinct:
        is_chosen = bytes(map(operator.eq, keys, repeat(shared)))
        [chosen] = np.frombuffer(is_chosen, bool).nonzero()
        yield shared, list(compress(values, is_chosen)), chosen + at.start if isinstance(at, slice) else at[chosen]


def _by_option(schema: Schema, form: Form, values: Sequence[Any], where: Positions) -> Iterator[Group]:
    """Each option, as narrow as its values allow. References go to the pools that `form` has."""
    for cls, part, positions in _grouped(values, type, where):
        if cls in _NUMBERS:
            yield _NUMBERS[cls], part, positions
        elif cls is str:
            yield Text(), part, positions
        elif issubclass(cls, (*_UNIQUE, enum.Enum)):
            yield from ((Fixed(same[0]), same, at) for _, same, at in _grouped(part, id, positions))
        elif cls is np.ndarray:
            for (dtype, rank), like, at in _grouped(part, operator.attrgetter("dtype", "ndim"), positions):
                if not rank or dtype.type not in _NUMBERS or not dtype.isnative:
                    raise Misfit
                known = option_of(form, array_kind(dtype, rank))
                yield known or Reference(Pool(cls, dtype=dtype, lengths=((None, True),) * rank)), like, at
        elif cls is not tuple and (known := option_of(form, (Reference, cls))):
            yield known, part, positions
        elif (length := _row_length(form, cls, part)) is not None:
            row = Row(cls, ((),) * length)
            yield option_of(form, row.kind) or row, part, positions
        elif can_pool(cls):
            yield option_of(form, (Reference, cls)) or Reference(schema.new_pool(cls)), part, positions
        else:
            raise Misfit


def _row_length(form: Form, cls: type, values: Sequence[Any]) -> int | None:
    """Of tuples that are held by value."""
    if cls is not tuple:
        is_named = issubclass(cls, tuple) and hasattr(cls, "_fields") and not cls.__dictoffset__
        return len(values[0]) if is_named else None
    length, *others = set(map(len, values))
    return None if others or length > LONGEST_ROW or option_of(form, (Reference, tuple)) else length


def _fetched(pool: Pool, key: Hashable, members: Sequence[Any]) -> Iterator[Any]:
    if key is Part.ITEM or key is Part.KEY:
        return chain.from_iterable(members)
    if key is Part.VALUE:
        return repeat(None, sum(map(len, members))) if pool.cls is set else chain(*map(dict.values, members))
    if key is Part.FACTORY:
        return map(operator.attrgetter("default_factory"), members)
    if pool.cls is dict:
        return map(dict.get, members, repeat(key), repeat(MISSING))
    if key in slot_names(pool.cls) or not any(key in vars(c) or "__getattr__" in vars(c) for c in pool.cls.__mro__):
        return map(getattr, members, repeat(key), repeat(MISSING))  # type: ignore[arg-type]
    return map(dict.get, map(operator.attrgetter("__dict__"), members), repeat(key), repeat(MISSING))


class Survey:
    """One that `learns` widens the schema to fit. Any other raises Misfit where it would have had to."""

    def __init__(self, schema: Schema, roots: Sequence[tuple[Pool, Any]], learns: bool) -> None:
        self.schema, self.learns = schema, learns
        self.members: defaultdict[Pool, list[Any]] = defaultdict(list)
        self.rows: defaultdict[Pool, dict[int, int]] = defaultdict(dict)  # by identity
        self.found: list[tuple[Column, Any, Sequence[Any], Positions]] = []  # a field, an option, its values or rows
        self._counts: defaultdict[Column, int] = defaultdict(int)
        self._waiting: dict[Pool, list[Any]] = {}  # all of a pool's together, so a tree is opened a level at a time
        for pool, root in roots:
            self._meet(pool.found, [root])
        while self._waiting:
            pool = next(iter(self._waiting))
            self._open(pool, self._waiting.pop(pool))

    def _meet(self, pool: Pool, objects: Sequence[Any]) -> list[int]:
        """Their rows. Each new one takes the next."""
        known, members = self.rows[pool], self.members[pool]
        rows = list(map(known.setdefault, map(id, objects), map(len, repeat(known))))
        if len(known) - len(members) < len(objects):
            objects = list(map(dict(zip(rows, objects)).__getitem__, range(len(members), len(known))))
        members += objects
        if objects:
            self._waiting.setdefault(pool, []).extend(objects)
        return rows

    def _open(self, pool: Pool, members: Sequence[Any]) -> None:
        if pool.cls is Counter and any(map(vars, members)):
            raise Misfit
        if pool.lengths is not None:
            self._open_arrays(pool, members)
        if pool.is_copied:
            self._add_attributes(pool, members)
        for key, form in list(pool.forms.items()):
            values, first = list(_fetched(pool, key, members)), self._counts[pool, key]
            self._counts[pool, key] += len(values)
            if (wider := self._admit((pool, key), form, values, slice(first, first + len(values)))) is not form:
                self.schema.widen(pool, key, wider)

    def _add_attributes(self, pool: Pool, members: Sequence[Any]) -> None:
        in_dicts = chain.from_iterable(map(vars, members)) if pool.cls.__dictoffset__ else ()
        for name in dict.fromkeys(chain(slot_names(pool.cls), in_dicts)):
            if name not in pool.forms:
                self._require_learning()
                self.schema.widen(pool, name, ())

    def _open_arrays(self, pool: Pool, arrays: Sequence[Any]) -> None:
        assert pool.lengths is not None
        if len(pool.lengths) > 1 and not all(map(operator.attrgetter("flags.c_contiguous"), arrays)):
            raise Misfit
        axes = zip(*set(map(operator.attrgetter("shape"), arrays)))
        for axis, (lengths, (length, is_wide)) in enumerate(zip(axes, pool.lengths)):
            if (is_wide and 1 in lengths) or (length is not None and {*lengths} != {length}):
                self._require_learning()
                wider = None, is_wide and 1 not in lengths
                self.schema.widen_lengths(pool, (*pool.lengths[:axis], wider, *pool.lengths[axis + 1 :]))

    def _require_learning(self) -> None:
        if not self.learns:
            raise Misfit

    def _admit(self, column: Column, form: Form, values: Sequence[Any], where: Positions) -> Form:
        """`form` itself, if it can hold these."""
        for option, part, at in _by_option(self.schema, form, values, where):
            known = option_of(form, option.kind)
            if isinstance(option, Row):
                inner = zip(count(), option.fields, zip(*part))
                fields = [self._admit((*column, option.kind, k), own, items, at) for k, own, items in inner]
                option = option if all(map(operator.is_, fields, option.fields)) else replace(option, fields=(*fields,))
            elif isinstance(option, Reference):
                if known is None:
                    self._require_learning()
                    option = self._shared(option)
                part = self._meet(option.pool, part)
            is_within = isinstance(option, Number) and known is not None and option.classes <= known.classes
            if known is not option and not is_within and (known is None or isinstance(option, (Number, Row))):
                self._require_learning()
                form = self.schema.join(form, (option,))
            self.found.append((column, known, part, at))
        return form

    def _shared(self, option: Reference) -> Reference:
        """The instances of a class have one pool."""
        cls = option.pool.cls
        is_container = cls in CONTAINERS or cls is np.ndarray
        return option if is_container else Reference(self.schema.pool_at(cls, cls, option.pool))

    def overlaps(self) -> Iterator[tuple[Pool, Pool]]:
        """The pools that share an object, which would have two rows."""
        pools = [pool for pool in self.members if pool.cls not in (tuple, str)]
        for k, pool in enumerate(pools):
            for other in pools[:k]:
                if pool.cls is other.cls and not self.rows[pool].keys().isdisjoint(self.rows[other].keys()):
                    yield other, pool
