"""Fills the columns of a call from the objects that were there before it.

Columns never grow. A transaction that runs out of rows is undone, and run again with more.
"""

from __future__ import annotations

import operator
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import compress, repeat
from typing import Any, NoReturn

import numpy as np

from stadt.runtime.memory import owner
from stadt.runtime.packing import CODED, LARGEST_EXACT
from stadt.runtime.pools.forms import (
    INDEX,
    Column,
    Misfit,
    Number,
    Option,
    Part,
    Pool,
    Reference,
    Region,
    Schema,
    Text,
    region_of,
)
from stadt.runtime.pools.survey import Survey
from stadt.runtime.structure import contents_of
from stadt.runtime.transactions import Retry

_FIRST_ROOM, _GROWTH = 256, 4


@dataclass(eq=False)
class Plan:
    """What one compiled function keeps in pools."""

    schema: Schema
    roots: list[Pool] = field(default_factory=list)
    columns: dict[Column, np.dtype[Any]] = field(default_factory=dict)
    regions: dict[Region, int] = field(default_factory=dict)  # each one's place among the counters
    room: dict[Region, int] = field(default_factory=dict)  # for new rows, going by earlier calls
    active: set[Column] = field(default_factory=set)  # those that may be loaded with differentiated numbers
    text_functions: list[tuple[Any, tuple[Any, ...]]] = field(default_factory=list)  # each with its other arguments
    checked: threading.local = field(default_factory=threading.local)  # what the guard has just loaded
    _holds_only_code = _is_code = True

    def may_grow(self, region: Region) -> None:
        self.room.setdefault(region, _FIRST_ROOM)


class Loading:
    """The rows of one call. `sources` has the numbers and arrays behind the columns that may be active."""

    def __init__(self, plan: Plan, roots: Sequence[Any]) -> None:
        self.plan, self.roots = plan, roots
        self.survey = Survey(plan.schema, [*zip(plan.roots, roots)], learns=False)
        self.symbols = dict(plan.schema.symbols)
        self.filled: defaultdict[Region, int] = defaultdict(int)
        self.chunks: defaultdict[Column, list[tuple[Any, Any]]] = defaultdict(list)  # positions, and what goes there
        self.sources: defaultdict[Column, list[tuple[Any, Sequence[Any]]]] = defaultdict(list)
        self.active: dict[Column, tuple[list[int], list[Any]]] = {}  # those of them that are, with their rows
        self.room: dict[Region, int] = {}
        for pool, members in self.survey.members.items():
            self._describe(pool, members)
        for found in self.survey.found:
            self._encode(*found)
        self.text_tables = [self._for_each_text(*call) for call in plan.text_functions]

    def _for_each_text(self, function: Any, options: tuple[Any, ...]) -> list[int]:
        results = [function(text, *options) for text in self.symbols]
        return [self.symbols.setdefault(r, len(self.symbols)) if type(r) is str else r for r in results]

    def _put(self, column: Column, positions: Any, numbers: Any) -> None:
        if column in self.plan.columns:
            self.chunks[column].append((slice(len(numbers)) if positions is None else positions, numbers))

    def _describe(self, pool: Pool, members: list[Any]) -> None:
        self.filled[pool, Part.OBJECT] = len(members)
        if pool.lengths is not None:
            shapes = np.array([*map(operator.attrgetter("shape"), members)], INDEX)
            sizes = shapes.prod(axis=1)
            for axis in range(len(pool.lengths)):
                self._put((pool, Part.LENGTH, axis), None, shapes[:, axis])
            self._put((pool, Part.ITEM), None, np.concatenate(members, axis=None))
            self.sources[pool, Part.ITEM].append((slice(0, len(members)), members))
        elif pool.has_items:
            sizes = np.fromiter(map(len, members), INDEX)
            self._put((pool, Part.LENGTH), None, sizes)
            self._put((pool, Part.ROOM), None, sizes)
        else:
            return
        total = self.filled[pool, Part.ITEM] = int(sizes.sum())
        self._put((pool, Part.START), None, sizes.cumsum() - sizes)
        if (pool, Part.LIMIT) in self.plan.columns:
            self._put((pool, Part.LIMIT), None, [-1 if queue.maxlen is None else queue.maxlen for queue in members])
        if pool.is_table:
            self.filled[pool, Part.ENTRY] = total
            self._put((pool, Part.ITEM), None, np.arange(total))
            self._put((pool, Part.OWNER), None, np.repeat(np.arange(len(members)), sizes))

    def _encode(self, column: Column, option: Option, values: Sequence[Any], at: Any) -> None:
        own = (*column, option.kind)
        self._put((*column, Part.TAG), at, self.plan.schema.tags[option.kind])
        if isinstance(option, Number):
            self._encode_numbers(own, option, values, at)
        elif isinstance(option, Reference):
            self._put(own, at, np.fromiter(values, INDEX, len(values)))
        elif isinstance(option, Text):
            numbers = map(self.symbols.setdefault, values, map(len, repeat(self.symbols)))
            self._put(own, at, np.fromiter(numbers, INDEX, len(values)))

    def _encode_numbers(self, column: Column, option: Number, numbers: Sequence[Any], at: Any) -> None:
        cls = type(numbers[0])
        try:
            array = np.fromiter(numbers, np.dtype(cls), len(numbers))
        except OverflowError:
            raise Misfit from None
        if array.dtype.kind in "fc":
            self.sources[column].append((at, numbers))
        elif option.dtype.kind == "f" and not -LARGEST_EXACT <= array.min() <= array.max() <= LARGEST_EXACT:
            raise Misfit
        self._put(column, at, array)
        if len(option.classes) > 1:
            self._put((*column, Part.CODE), at, CODED.index(cls))

    def find_active(self, ledger: Any) -> Iterator[Column]:
        for column, parts in self.sources.items() if ledger else ():
            rows, values = list[int](), list[Any]()
            for at, part in parts:
                are_arrays = column[0].lengths is not None
                is_active = [
                    *(map(ledger.is_active, part) if are_arrays else map(ledger.active.__contains__, map(id, part)))
                ]
                if any(is_active):
                    rows += compress(range(at.start, at.stop) if isinstance(at, slice) else at, is_active)
                    values += compress(part, is_active)
            if rows:
                self.active[column] = rows, values
                yield column

    def limit(self, region: Region) -> int:
        if region[1] is Part.SLOT:
            return 2 * self.limit((region[0], Part.ENTRY)) + 1
        return self.filled[region] + self.room.get(region, 1)

    def start(self) -> Loading:
        self.room = dict(self.plan.room)  # which other threads may change
        return self


def clashes(survey: Survey, read: Sequence[Any], changed: Sequence[Any]) -> Iterator[tuple[Pool, Any]]:
    """The objects that compiled code also reaches by name, where one way would miss a change made by the other."""
    for pool, members in survey.members.items():
        others = (*changed, *read) if pool.is_written else changed
        if pool.lengths is None:
            yield from ((pool, other) for other in others if id(other) in survey.rows[pool])
        elif arrays := [other for other in others if isinstance(other, np.ndarray)]:
            owners = {id(owner(array)) for array in members}
            yield from ((pool, array) for array in arrays if id(owner(array)) in owners)


def _containers_in(trees: Sequence[Any]) -> set[int]:
    found: set[int] = set()
    pending = list(trees)
    for value in pending:
        if id(value) not in found and (contents := contents_of(value)):
            found.update([] if isinstance(value, tuple) else [id(value)])
            pending += [*contents[0].values(), *contents[1].values()]
    return found


def _may_overlap(survey: Survey) -> bool:
    """Whether a write to one array of a pool could change another."""
    pools = [pool for pool in survey.members if pool.lengths is not None]
    if not any(pool.is_written for pool in pools):
        return False
    written = [array for pool in pools if pool.is_written for array in survey.members[pool]]
    read = {id(owner(array)) for pool in pools if not pool.is_written for array in survey.members[pool]}
    return not all(array.flags.owndata and array.flags.writeable and id(array) not in read for array in written)


def fits(plan: Plan, ledger: Any, roots: Sequence[Any], read: Any, changed: Any, differentiated: Any) -> bool:
    """The guard's test, which leaves its work for `begin`."""
    try:
        loading = Loading(plan, roots)
    except Misfit:
        return False
    survey, copies = loading.survey, ledger and ledger.copies
    originals: Set[int] = copies.by_original.keys() if copies else _containers_in(differentiated)
    for pool, members in survey.rows.items():
        is_copied = copies and pool.is_written and not members.keys().isdisjoint(copies.by_copy.keys())
        names = map(id, map(owner, survey.members[pool])) if pool.lengths and originals else members
        if is_copied or (originals and not originals.isdisjoint(names)):
            return False
    if any(survey.overlaps()) or any(clashes(survey, read, changed)) or _may_overlap(survey):
        return False
    plan.checked.loading = loading
    return plan.active.issuperset(column for column in loading.find_active(ledger) if column in plan.columns)


def begin(plan: Plan, *roots: Any) -> Loading:
    loading: Loading | None = vars(plan.checked).get("loading")
    is_current = loading and all(map(operator.is_, loading.roots, roots))
    return (loading if loading and is_current else Loading(plan, roots)).start()


def column(loading: Loading, position: int) -> Any:
    name, dtype = [*loading.plan.columns.items()][position]
    numbers = np.zeros(loading.limit(region_of(name)), dtype)
    for positions, part in loading.chunks.get(name, ()):
        numbers[positions] = part
    return numbers


def counters(loading: Loading) -> Any:
    return np.array([loading.filled[region] for region in loading.plan.regions], INDEX)


def limits(loading: Loading) -> Any:
    return np.array([*map(loading.limit, loading.plan.regions)], INDEX)


def alphabet(loading: Loading) -> Any:
    """Each string's place among them in sorted order."""
    return np.argsort(np.array([loading.symbols[text] for text in sorted(loading.symbols)], INDEX))


def text_table(loading: Loading, position: int) -> Any:
    return np.array(loading.text_tables[position], INDEX)


def recursion_limit(_: Loading) -> int:
    return sys.getrecursionlimit()


def root(loading: Loading, position: int) -> Any:
    return np.int64(loading.survey.rows[loading.plan.roots[position].found][id(loading.roots[position])])


def overflow(plan: Plan, position: int, needed: Any) -> NoReturn:
    region = [*plan.regions][position]
    plan.room[region] = max(_GROWTH * plan.room[region], 2 * int(needed))
    raise Retry


def source_rows(loading: Loading, name: Column) -> Any:
    return np.array(loading.active.get(name, [[]])[0], INDEX)


def source(loading: Loading, name: Column, position: int) -> Any:
    return loading.active[name][1][position]


def member_rows(loading: Loading, name: Column) -> Any:
    return np.arange(loading.filled[name[0], Part.OBJECT])


def member(loading: Loading, pool: Pool, row: int) -> Any:
    return loading.survey.members[pool][row]


def end(loading: Loading, used: Any) -> None:
    """Room shrinks slowly, since calls of several sizes may take turns."""
    loading.plan.checked.loading = None
    for region, rows in zip(loading.plan.regions, used.tolist()):
        if region in loading.room:
            new = rows - loading.filled[region]
            loading.plan.room[region] = max(new + new // 8 + 8, loading.room[region] // 2)
