"""What each field of a pool may hold. The schema only ever widens, so specialising again with it comes to an end."""

from __future__ import annotations

import collections
import enum
import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from types import CellType, CodeType
from typing import Any

import numpy as np

INDEX = np.dtype(np.int64)
SEQUENCES = (list, tuple, collections.deque)
DICTS = (dict, collections.defaultdict, collections.Counter)
TABLES = (*DICTS, set)
CONTAINERS = (*SEQUENCES, *TABLES, str, CellType, CodeType)  # a function's code stands for its frames
MOST_OPTIONS = 12
_FAMILIES = {int: float, np.int64: float, np.float64: float, np.bool_: bool, np.complex128: complex}


class Misfit(Exception):
    """The program or its data cannot be held in pools, or not in these."""


class Part(enum.Enum):
    """The columns that are no named field, and the regions that rows are allocated in."""

    __hash__ = object.__hash__  # each call looks up thousands of columns, and an enum's own is in Python

    OBJECT = enum.auto()
    START = enum.auto()  # of a sequence's items, a table's entries in order, or an array's elements
    LENGTH = enum.auto()
    ROOM = enum.auto()
    LIMIT = enum.auto()  # a deque's `maxlen`, or -1
    FACTORY = enum.auto()
    ITEM = enum.auto()
    ENTRY = enum.auto()
    KEY = enum.auto()
    VALUE = enum.auto()
    OWNER = enum.auto()  # the table that an entry is in, or -1 once it has been removed
    SLOT = enum.auto()  # of the hash index: an entry's number plus one
    TAG = enum.auto()
    CODE = enum.auto()


_REGIONS: dict[Hashable, Part] = {
    Part.ITEM: Part.ITEM,
    Part.SLOT: Part.SLOT,
    **dict.fromkeys([Part.KEY, Part.VALUE, Part.OWNER], Part.ENTRY),
}


@dataclass(eq=False, repr=False)  # pools refer to each other, and a repr would follow every path
class Pool:
    """Objects of one class that can meet in one place. A dict is a record until it is used as a table."""

    cls: type
    forms: dict[Hashable, Form] = field(default_factory=dict)
    is_table: bool = False
    is_copied: bool = False  # so every attribute of an instance is a field, even one that is never read
    written_keys: set[Hashable] = field(default_factory=set)  # other than to fill a new object
    key_orders: set[tuple[Any, ...]] = field(default_factory=set)  # of the records that the function makes
    dtype: np.dtype[Any] = INDEX  # of arrays
    lengths: tuple[tuple[int | None, bool], ...] | None = None  # each axis's, if it is known, and whether it is never 1
    successor: Pool | None = None

    @property
    def found(self) -> Pool:
        """The pool that this one has been merged into."""
        return self.successor.found if self.successor else self

    @property
    def is_written(self) -> bool:
        return bool(self.written_keys)

    @property
    def is_queue(self) -> bool:
        return self.cls is collections.deque

    @property
    def has_items(self) -> bool:
        return self.is_table or self.cls in (*SEQUENCES, str)


Region = tuple[Pool, Part]
Column = tuple[Any, ...]  # a pool, a field, and then the way to one number of it


def region_of(column: Column) -> Region:
    return column[0], _REGIONS.get(column[1], Part.OBJECT)


@dataclass(frozen=True)
class Fixed:
    """One object, such as None or a function."""

    value: Any = field(compare=False)

    @property
    def kind(self) -> Hashable:
        return Fixed, id(self.value)


@dataclass(frozen=True)
class Number:
    classes: frozenset[type]

    @functools.cached_property
    def kind(self) -> Hashable:
        return Number, frozenset(_FAMILIES.get(cls, cls) for cls in self.classes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*map(np.dtype, self.classes))


@dataclass(frozen=True)
class Text:
    """A string, as its number among the symbols."""

    kind = str


@dataclass(frozen=True)
class Opaque:
    """A value that is not kept, which is fine as long as nothing reads it."""

    kind = object


@dataclass(frozen=True)
class Row:
    """A tuple, or with a `function` a bound method or a closure, held by value."""

    cls: type
    fields: tuple[Form, ...]
    function: Any = None

    @property
    def kind(self) -> Hashable:
        return self.cls, len(self.fields), self.function


@dataclass(frozen=True)
class Reference:
    first: Pool = field(compare=False)

    @property
    def pool(self) -> Pool:
        return self.first.found

    @property
    def kind(self) -> Hashable:
        pool = self.first
        return array_kind(pool.dtype, len(pool.lengths)) if pool.lengths is not None else (Reference, pool.cls)


def array_kind(dtype: np.dtype[Any], rank: int) -> Hashable:
    return Reference, dtype, rank


Option = Fixed | Number | Text | Opaque | Row | Reference
Form = tuple[Option, ...]  # each is of another kind


def option_of(form: Form, kind: Hashable) -> Any:
    return next((option for option in form if option.kind == kind), None)


def option_at(column: Column) -> Any:
    """The one whose numbers are in this column."""
    option = option_of(column[0].forms[column[1]], column[2])
    for position, kind in zip(column[3::2], column[4::2]):
        option = option_of(option.fields[position], kind)
    return option


def options_in(form: Form) -> Iterator[Option]:
    for option in form:
        yield option
        for part in option.fields if isinstance(option, Row) else ():
            yield from options_in(part)


class Schema:
    def __init__(self) -> None:
        self.sites: dict[Hashable, Pool] = {}  # by class, by the expression that makes a container, or by its path
        self.symbols: dict[str, int] = {"": 0}
        self.tags: dict[Hashable, int] = {}
        self.used: set[tuple[Pool, Hashable]] = set()  # the fields that code has been emitted for
        self.is_stale = False  # one of those has changed since
        self.opaque: set[tuple[Pool, Hashable]] = set()
        self.layouts = 0  # counts the changes after which objects from outside must be looked at again

    def tag(self, kind: Hashable) -> int:
        return self.tags.setdefault(kind, len(self.tags))

    def symbol(self, text: str) -> int:
        return self.symbols.setdefault(text, len(self.symbols))

    def pool_at(self, site: Hashable, cls: type, like: Pool | None = None) -> Pool:
        """Instances of a class share one pool. Other containers start in that of the place they go to."""
        if cls not in CONTAINERS:
            site = cls
        if (site, cls) not in self.sites:
            self.sites[site, cls] = like or self.new_pool(cls)
        return self.sites[site, cls].found

    def new_pool(self, cls: type) -> Pool:
        pool = Pool(cls)
        if cls in TABLES and cls is not dict:
            pool.is_table, pool.forms = True, _table_forms(cls)
        return pool

    def make_table(self, pool: Pool) -> None:
        if not pool.is_table:
            self.is_stale |= any(used is pool for used, _ in self.used)
            pool.is_table, pool.forms = True, _table_forms(pool.cls)
            self.layouts += 1

    def widen(self, pool: Pool, key: Hashable, form: Form) -> Form:
        before = pool.found.forms.get(key, ())
        joined = self.join(before, form)
        pool = pool.found
        if (meanwhile := pool.forms.get(key, ())) is not before:  # joining has merged pools
            joined = self.join(meanwhile, joined)
        self.is_stale |= joined != before and (pool, key) in self.used
        self.layouts += key not in pool.forms
        pool.forms[key] = joined
        self.opaque.update([(pool, key)] if Opaque() in joined else [])
        for option in options_in(joined):
            self.tag(option.kind)
        return joined

    def forget_opaque(self) -> None:
        """While fields are still empty, values are untyped that later are not."""
        for pool, key in self.opaque:
            if key in pool.forms:
                pool.forms[key] = tuple(option for option in pool.forms[key] if not isinstance(option, Opaque))

    def widen_lengths(self, pool: Pool, lengths: tuple[tuple[int | None, bool], ...]) -> None:
        pairs = zip(pool.lengths or lengths, lengths)
        joined = tuple((m if m == n else None, is_wide and stays) for (m, is_wide), (n, stays) in pairs)
        self.is_stale |= joined != pool.lengths and (pool, Part.LENGTH) in self.used
        pool.lengths = joined

    def join(self, form: Form, other: Form) -> Form:
        options = {option.kind: option for option in form}
        for option in other:
            options[option.kind] = self.joined(options.get(option.kind, option), option)
        if len(options) > MOST_OPTIONS:
            raise Misfit
        return tuple(options.values())

    def joined(self, a: Any, b: Any) -> Any:
        """Two options of one kind."""
        if isinstance(a, Number):
            return Number(a.classes | b.classes)
        if isinstance(a, Row):
            return Row(a.cls, tuple(map(self.join, a.fields, b.fields)), a.function)
        if isinstance(a, Reference):
            self.merge(a.pool, b.pool)
        return a

    def merge(self, pool: Pool, other: Pool) -> None:
        if pool is other:
            return
        if pool.is_table or other.is_table:
            self.make_table(pool)
            self.make_table(other)
        other.successor, self.is_stale = pool, True
        self.layouts += 1
        pool.written_keys |= other.written_keys
        pool.key_orders |= other.key_orders
        if other.lengths is not None:
            self.widen_lengths(pool, other.lengths)
        for key, form in list(other.forms.items()):
            self.widen(pool, key, form)


def _table_forms(cls: type) -> dict[Hashable, Form]:
    factory: dict[Hashable, Form] = {Part.FACTORY: ()} if cls is collections.defaultdict else {}
    return {Part.KEY: (), Part.VALUE: (), **factory}
