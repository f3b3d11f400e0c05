"""Gives an object a row, at the point where it would otherwise have become real."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import CellType

from stadt.ir import types
from stadt.ir.nodes import FALSE, Value, constant
from stadt.ir.types import Instance
from stadt.runtime import language
from stadt.runtime.pools.forms import Misfit, Part, Pool, Reference
from stadt.runtime.pools.survey import can_pool
from stadt.specialise.builder import PACKED, Contents, Scope
from stadt.specialise.context import Context
from stadt.specialise.control import carrying
from stadt.specialise.heap.layouts import Arrays, Tuples
from stadt.specialise.pools import columns, fields, records
from stadt.specialise.pools.sequences import Sequence
from stadt.specialise.pools.state import Parts, site_of
from stadt.specialise.pools.tables import Table

CONTENTS = "cell_contents"


def origin_of(s: Context, value: Value) -> Hashable:
    """What names a virtual object, or one from outside, from one attempt to the next."""
    if value not in s.virtuals:
        return s.witnesses.seen[value].path
    found = s.virtuals[value]
    if found.location is None:
        return found.number
    return site_of(found.location), value.name if found.maker is language.make_cell else None


def can_be_pooled(s: Context, value: Value) -> bool:
    cls = types.class_of(value.type)
    if found := s.virtuals.get(value):
        return found.is_mutable and (len(found.parts) < 2 if cls is CellType else can_pool(cls or object))
    is_given = value in s.witnesses.seen and isinstance(value.type, Instance) and can_pool(value.type.cls)
    return value in s.pools.held or (is_given and not s.heap.has_forgotten_all)


def has_letters(s: Context, text: Value) -> bool:
    """Whether a string can be read as a sequence: it is from outside, or a slice of one that is."""
    parts = s.pools.held.get(text)
    return isinstance(parts.only, Reference) if parts else text in s.witnesses.seen and can_be_pooled(s, text)


@contextmanager
def filling(s: Context, scope: Scope) -> Iterator[None]:
    before, s.pools.is_filling = s.pools.is_filling, True
    with s.inside(scope):
        yield
    s.pools.is_filling = before


def new_object(s: Context, cls: type, room: Value) -> Value:
    """An empty container, which has a row from the start."""
    value = Value(Instance(cls))
    _allocate(s, value, s.pools.schema.pool_at(site_of(s.location), cls), room)
    return value


def _allocate(s: Context, value: Value, pool: Pool, room: Value) -> Parts:
    row = columns.allocate(s, (pool, Part.OBJECT))
    parts = s.pools.held[value] = s.pools.reference(pool, row)
    if pool.has_items:
        Sequence(s, pool, row).start(room)
    return parts


def copy_of(s: Context, original: Value) -> Value:
    """A shallow copy of an instance: its row is copied as it stands, so what it refers to is shared."""
    pool, row = records.row_of(s, original)
    if not pool.is_copied:
        pool.is_copied = True
        s.pools.schema.layouts += 1
    s.pools.findings.survey()
    made = new_object(s, pool.cls, constant(0))
    for name in list(pool.forms):
        for column in fields.columns_of((pool, name), fields.form_of(s, pool, name)):
            numbers = s.pools.column(*column)
            s.apply(operator.setitem, numbers, s.pools.held[made].row, s.apply(operator.getitem, numbers, row))
    pool.key_orders = pool.key_orders or {tuple(pool.forms)}
    s.pools.born.add(pool)
    return made


def _count(contents: Contents) -> Value:
    return contents.parts[0] if contents.maker is PACKED else constant(len(contents.values))


def _holds_arrays(items: object) -> bool:
    return any(map(_holds_arrays, items.fields)) if isinstance(items, Tuples) else isinstance(items, Arrays)


def _fill_list(s: Context, value: Value, contents: Contents, has_room: bool) -> None:
    items, count = Sequence.of(s, value), _count(contents)
    if not has_room:
        items.start(count)
    items[Part.LENGTH] = count
    if contents.maker is not PACKED:
        for position, item in enumerate(contents.parts):
            items.put(position, item)
        return
    if _holds_arrays(contents.layout.items):
        raise Misfit

    def step(position: Value, _: list[Value]) -> list[Value]:
        items.put(position, contents.layout.items.load(s, contents.parts[1:], position, None))
        return [FALSE]

    carrying.repeat(s, s.apply(range, count), [], step)


def _entries(contents: Contents) -> dict[object, Value]:
    return dict(zip([CONTENTS], contents.parts)) if contents.maker is language.make_cell else contents.entries


def replay(s: Context, value: Value, before: Contents, after: Contents) -> None:
    """Repeat on a row the changes that this block made while its object was virtual."""
    with filling(s, s.scope):
        if after.maker in (language.make_list, PACKED):
            _fill_list(s, value, after, has_room=False)
            return
        for key, item in _entries(after).items():
            if _entries(before).get(key) is item:
                continue
            if after.maker is language.make_dict:
                s.apply(operator.setitem, value, key, item)
            else:
                records.put(s, value, key, item)


def _pool_virtual(s: Context, value: Value, like: Pool | None) -> Parts:
    pools, found, cls = s.pools, s.virtuals[value], types.class_of(value.type) or object
    pool = pools.schema.pool_at(origin_of(s, value), cls, like)
    pools.given += [value] if found.location is None else []
    if found.layout and _holds_arrays(found.layout.items):
        s.copies.failed.add(found.location)
        raise Misfit
    columns.require_unstaged(s)
    later = s.take_over(value)
    contents = found.contents
    if cls is dict and not all(type(key) is str for key in contents.entries):
        pools.schema.make_table(pool)
    with filling(s, found.owner):
        parts = _allocate(s, value, pool, _count(contents))
        if cls is list:
            _fill_list(s, value, contents, has_room=True)
        elif pool.is_table:
            for key, item in contents.entries.items():
                Table(s, value).put(s.lift(key), item)
        else:
            records.fill(s, pool, parts.row, _entries(contents))
    for scope, _, before, after in later:
        with s.inside(scope):
            replay(s, value, before, after)
    return parts


def pooled(s: Context, value: Value, like: Pool | None) -> Parts | None:
    """The reference to an object's row. None if it can have none."""
    if value in s.pools.held:
        return s.pools.held[value]
    if not s.is_pooling or not can_be_pooled(s, value):
        return None
    if value in s.virtuals:
        return _pool_virtual(s, value, like)
    return s.pools.root(value, s.witnesses.seen[value], like)
