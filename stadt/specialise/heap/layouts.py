"""How a list whose length changes in a loop is held in arrays, so that the loop stays typed.

A packed list is a count followed by its layout's buffers, which double when they are full. Arrays are
copied in and out, and `ownership` checks afterwards that nothing could tell.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt import rules
from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.traverse import is_one_of
from stadt.ir.types import Array, Const, Dimension, Record, Scalar
from stadt.rules.conversions import pack
from stadt.runtime.language import make_list
from stadt.runtime.origins import is_generated, is_ours
from stadt.runtime.packing import CODED, LARGEST_EXACT, class_code
from stadt.specialise.builder import PACKED, Contents
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import IsWithin

Buffers = Sequence[Value]
_INDEX = np.dtype(np.int64)
_MOST_STEPS, _LARGEST_FACTOR = 4, 1 << 20
_FAMILIES = (frozenset({int, np.int64}), frozenset({int, float, np.float64}), frozenset({complex, np.complex128}))


def vector(dtype: np.dtype[Any]) -> Array:
    return Array(dtype, (types.new_size(),))


def blank(s: Context, length: Value, dtype: np.dtype[Any]) -> Value:
    return s.emit(np.zeros, [length, constant(dtype)], Effect.PURE, vector(dtype))


def part(s: Context, buffer: Value, start: Value, stop: Value) -> Value:
    return s.apply(operator.getitem, buffer, s.record([start, stop, NONE], slice))


def with_room(s: Context, buffer: Value, needed: Value) -> Value:
    length = s.apply(len, buffer)

    def grown() -> list[Value]:
        larger = blank(s, s.apply(operator.mul, 2, needed), types.dtype_of(buffer.type))
        s.apply(operator.setitem, larger, s.record([NONE, length, NONE], slice), buffer)
        return [larger]

    return s.branch(s.apply(operator.gt, needed, length), grown, lambda: [buffer])[0]


def _appended(s: Context, buffer: Value, position: Value, number: Value) -> Value:
    if buffer not in s.scope.roomy:
        buffer = with_room(s, buffer, s.apply(operator.add, position, 1))
    s.apply(operator.setitem, buffer, position, number)
    return buffer


def classes_of(value: Value) -> frozenset[type]:
    type_ = types.widen(value.type)
    return type_.classes if isinstance(type_, Scalar) else frozenset()


def is_small(s: Context, value: Value) -> bool:
    """Whether `value` is certainly not a Python int that a float would round."""
    if int not in classes_of(value) or value in s.small:
        return True
    if value.is_constant:
        return bool(abs(value.constant) <= LARGEST_EXACT)
    return getattr(value.type, "size", None) is not None or _is_index(s, value, _MOST_STEPS)


def _is_index(s: Context, value: Value, steps: int) -> bool:
    """Whether `value` is a few sums and multiples of positions and lengths, as the indices of an assembly are."""
    if value.is_constant:
        return type(value.constant) is int and abs(value.constant) < _LARGEST_FACTOR
    if value in s.positions_in_loops or getattr(value.type, "size", None) is not None:
        return True
    if witness := s.witnesses.seen.get(value):
        is_modest = type(witness.value) is int and abs(witness.value) < _LARGEST_FACTOR
        s.witnesses.facts.update({IsWithin(witness.path, _LARGEST_FACTOR): None} if is_modest else {})
        return is_modest
    call = s.definitions.get(value)
    if call is None or not steps or not is_one_of(call, (operator.add, operator.sub, operator.mul)):
        return False
    if call.function is operator.mul:  # of which there may be one
        is_scaled = any(factor not in s.positions_in_loops and _is_index(s, factor, 0) for factor in call.arguments)
        return is_scaled and all(_is_index(s, factor, 0) or _is_sum(s, factor) for factor in call.arguments)
    return all(_is_index(s, term, steps - 1) for term in call.arguments)


def _is_sum(s: Context, value: Value) -> bool:
    call = s.definitions.get(value)
    is_sum = call is not None and is_one_of(call, (operator.add, operator.sub))
    return call is not None and is_sum and all(_is_index(s, term, 0) for term in call.arguments)


@dataclass(frozen=True)
class Numbers:
    """The values, and if their classes differ a code for each."""

    classes: frozenset[type]

    @property
    def dtype(self) -> np.dtype[Any]:
        return types.dtype_of(Scalar(self.classes))

    @property
    def width(self) -> int:
        return 1 if len(self.classes) == 1 else 2

    def codes_of(self, s: Context, item: Value) -> list[Value]:
        if self.width == 1:
            return []
        cls = types.class_of(item.type)
        return [constant(CODED.index(cls)) if cls else s.emit(class_code, [item], Effect.PURE, types.INT)]

    def holding(self, s: Context, items: Sequence[Value]) -> list[Value]:
        dtypes = (self.dtype, _INDEX)[: self.width]
        if not items:
            return [blank(s, constant(0), dtype) for dtype in dtypes]
        rows = zip(*([s.apply(self.dtype.type, item), *self.codes_of(s, item)] for item in items))
        return [s.emit(pack, row, Effect.PURE, vector(dtype)) for row, dtype in zip(rows, dtypes)]

    def append(self, s: Context, buffers: Buffers, position: Value, item: Value, site: Any) -> list[Value]:
        return [_appended(s, b, position, number) for b, number in zip(buffers, [item, *self.codes_of(s, item)])]

    def load(self, s: Context, buffers: Buffers, position: Value, site: Any) -> Value:
        number, *code = [s.apply(operator.getitem, buffer, position) for buffer in buffers]

        def among(cls: type, *others: type) -> list[Value]:
            if others:
                matches = s.apply(bool, s.apply(operator.eq, code[0], CODED.index(cls)))
                return s.branch(matches, lambda: among(cls), lambda: among(*others))
            found = number if cls is types.class_of(number.type) else s.apply(cls, number)
            s.small.add(found)
            return [found]

        return among(*sorted(self.classes, key=str))[0]

    def counted(self, buffers: Buffers) -> list[Value]:
        return list(buffers)

    def cut(self, s: Context, buffers: Buffers, count: Value) -> list[Value]:
        return list(buffers)

    def widened(self, s: Context, buffers: Buffers, wider: Any) -> list[Value]:
        data, *codes = buffers
        if wider.dtype != self.dtype:
            data = s.apply(np.array, data, wider.dtype)
        if wider.width > self.width:
            codes = [s.apply(np.full, s.apply(len, data), CODED.index(next(iter(self.classes))), _INDEX)]
        return [data, *codes]


@dataclass(frozen=True)
class Arrays:
    """How much of the elements is in use, the elements end to end, and where each array starts and its lengths.

    For each axis, `lengths` has its length if that is known, and `is_wide` whether it is never 1.
    """

    dtype: np.dtype[Any]
    lengths: tuple[int | None, ...]
    is_wide: tuple[bool, ...]

    @property
    def width(self) -> int:
        return 3 + len(self.lengths)

    def new_shape(self) -> tuple[Dimension, ...]:
        return tuple(types.new_size(wide) if n is None else n for n, wide in zip(self.lengths, self.is_wide))

    def holding(self, s: Context, items: Sequence[Value]) -> list[Value]:
        dtypes = [self.dtype, *[_INDEX] * (self.width - 2)]
        return [constant(0), *(blank(s, constant(0), dtype) for dtype in dtypes)]

    def shaped(self, s: Context, flat: Value, lengths: Buffers, shape: tuple[Dimension, ...]) -> Value:
        """A stretch of a buffer is contiguous, so this is certainly a view."""
        return s.emit(np.reshape, [flat, s.record(lengths)], Effect.VIEW, Array(self.dtype, shape))

    def append(self, s: Context, buffers: Buffers, position: Value, item: Value, site: Any) -> list[Value]:
        start, data, *tables = buffers
        lengths = s.items(s.apply(np.shape, item)) or []
        stop = s.apply(operator.add, start, _product(s, lengths))
        data = with_room(s, data, stop)
        place = part(s, data, start, stop)
        place = self.shaped(s, place, lengths, types.shape_of(item.type)) if len(lengths) > 1 else place
        stored = s.emit(operator.setitem, [place, constant(...), item], Effect.WRITE, NONE.type)
        s.copies.stored.append((site, s.definitions[stored]))
        return [stop, data, *(_appended(s, t, position, number) for t, number in zip(tables, [start, *lengths]))]

    def place_of(self, s: Context, buffers: Buffers, position: Value) -> list[Value]:
        """Where an array starts, and its lengths."""
        pairs = zip((None, *self.lengths), buffers[2:])
        return [s.apply(int, s.apply(operator.getitem, table, position) if n is None else n) for n, table in pairs]

    def load(self, s: Context, buffers: Buffers, position: Value, site: Any) -> Value:
        start, *lengths = self.place_of(s, buffers, position)
        place = part(s, buffers[1], start, s.apply(operator.add, start, _product(s, lengths)))
        shape = self.new_shape()
        place = self.shaped(s, place, lengths, shape) if len(lengths) > 1 else place
        item = s.emit(np.copy, [place], Effect.PURE, Array(self.dtype, shape))
        s.copies.loaded.append((site, item))
        return item

    def counted(self, buffers: Buffers) -> list[Value]:
        return list(buffers[2:])

    def cut(self, s: Context, buffers: Buffers, count: Value) -> list[Value]:
        return [self.place_of(s, buffers, count)[0], *buffers[1:]]

    def widened(self, s: Context, buffers: Buffers, wider: Any) -> list[Value]:
        return list(buffers)


def _product(s: Context, lengths: Buffers) -> Value:
    return lengths[0] if len(lengths) == 1 else s.apply(operator.mul, _product(s, lengths[:-1]), lengths[-1])


@dataclass(frozen=True)
class Tuples:
    """Each field's buffers in turn."""

    cls: type
    fields: tuple[Items, ...]

    @property
    def width(self) -> int:
        return sum(field.width for field in self.fields)

    def split(self, buffers: Buffers) -> list[tuple[Items, Buffers]]:
        rest = iter(buffers)
        return [(field, [next(rest) for _ in range(field.width)]) for field in self.fields]

    def holding(self, s: Context, items: Sequence[Value]) -> list[Value]:
        return [buffer for field in self.fields for buffer in field.holding(s, ())]

    def append(self, s: Context, buffers: Buffers, position: Value, item: Value, site: Any) -> list[Value]:
        pairs = zip(self.split(buffers), s.items(item) or ())
        return [buffer for (field, own), value in pairs for buffer in field.append(s, own, position, value, site)]

    def load(self, s: Context, buffers: Buffers, position: Value, site: Any) -> Value:
        return s.record([field.load(s, own, position, site) for field, own in self.split(buffers)], self.cls)

    def counted(self, buffers: Buffers) -> list[Value]:
        return [buffer for field, own in self.split(buffers) for buffer in field.counted(own)]

    def cut(self, s: Context, buffers: Buffers, count: Value) -> list[Value]:
        return [buffer for field, own in self.split(buffers) for buffer in field.cut(s, own, count)]

    def widened(self, s: Context, buffers: Buffers, wider: Any) -> list[Value]:
        pairs = zip(self.split(buffers), wider.fields)
        return [buffer for (field, own), other in pairs for buffer in field.widened(s, own, other)]


Items = Numbers | Arrays | Tuples


@dataclass(frozen=True)
class Layout:
    items: Items
    is_filled: bool  # the list is certainly not empty


def numbers_of(classes: frozenset[type]) -> Numbers | None:
    return Numbers(classes) if len(classes) == 1 or any(classes <= family for family in _FAMILIES) else None


def items_for(s: Context, item: Value, site: Any) -> Items | None:
    """The narrowest way to hold `item`, if there is one."""
    if classes_of(item):
        return numbers_of(classes_of(item)) if is_small(s, item) else None
    if isinstance(item.type, Array):
        shape = item.type.shape
        allowed = bool(shape) and may_copy(s, site)
        lengths = tuple(length if isinstance(length, int) else None for length in shape)
        return Arrays(item.type.dtype, lengths, tuple(map(types.is_wide, shape))) if allowed else None
    if not isinstance(item.type, Record) or item.type.cls is slice or item not in s.virtuals:
        return None
    return _tuples(item.type.cls, [items_for(s, value, site) for value in s.virtuals[item].parts])


def _tuples(cls: type, fields: list[Items | None]) -> Tuples | None:
    return Tuples(cls, tuple(filter(None, fields))) if fields and all(fields) else None


def joined(a: Items | None, b: Items | None) -> Items | None:
    if isinstance(a, Numbers) and isinstance(b, Numbers):
        return numbers_of(a.classes | b.classes)
    if isinstance(a, Arrays) and isinstance(b, Arrays) and (a.dtype, a.width) == (b.dtype, b.width):
        lengths = tuple(m if m == n else None for m, n in zip(a.lengths, b.lengths))
        return Arrays(a.dtype, lengths, tuple(map(operator.and_, a.is_wide, b.is_wide)))
    if isinstance(a, Tuples) and isinstance(b, Tuples) and (a.cls, len(a.fields)) == (b.cls, len(b.fields)):
        return _tuples(a.cls, [*map(joined, a.fields, b.fields)])
    return None


def site_of(s: Context, value: Value) -> Any:
    """Where a list was made, which names it from one attempt at specialising to the next."""
    return s.virtuals[value].location


def may_pack(s: Context, site: Location | None) -> bool:
    """Packing gives a float a new identity, and the code of an inner derivative finds shadows by identity."""
    if (
        s.trusted
        or s.pools.recursions
        or site is None
        or any(is_generated(code.co_filename) for code in s.frame.running)
    ):
        return False
    return not is_generated(site.file) and (not is_ours(site.file) or rules.is_rule_file(site.file))


def may_copy(s: Context, site: Location | None) -> bool:
    """A transform rewrites the block that it opens, so copies made there could not be checked."""
    return s.copies.allows(site) and s.is_unstaged


def with_room_for(s: Context, contents: Contents, more: Value) -> Contents:
    """The same list, where the buffers that take one number for each item need not grow for `more` items."""
    count, *buffers = contents.parts
    needed, chosen = s.apply(operator.add, count, more), contents.layout.items.counted(buffers)

    def roomy(buffer: Value) -> Value:
        return blank(s, more, types.dtype_of(buffer.type)) if count.type == Const(0) else with_room(s, buffer, needed)

    return contents.with_values([count, *(roomy(buffer) if buffer in chosen else buffer for buffer in buffers)])


def layout_for(s: Context, value: Value, versions: Sequence[Contents], extra: Sequence[Value] = ()) -> Layout | None:
    """One that can hold each version of a list, and the `extra` items."""
    if (
        value not in s.virtuals
        or not may_pack(s, site_of(s, value))
        or any(c.maker not in (make_list, PACKED) for c in versions)
    ):
        return None
    loose = [*(item for c in versions if c.maker is make_list for item in c.parts), *extra]
    options = [*(c.layout.items for c in versions if c.layout), *(items_for(s, v, site_of(s, value)) for v in loose)]
    items = options[0] if options else None
    for option in options[1:]:
        items = joined(items, option)
    return None if items is None else Layout(items, all(c.layout.is_filled if c.layout else c.parts for c in versions))


def common(s: Context, value: Value, a: Contents, b: Contents) -> Layout | None:
    """The layout in which two versions of a list can merge, if either is packed."""
    return layout_for(s, value, [a, b]) if a.layout or b.layout else None


def packed(s: Context, value: Value, contents: Contents, layout: Layout) -> Contents:
    items = layout.items
    if contents.layout:
        count, *buffers = contents.parts
        buffers = contents.layout.items.widened(s, buffers, items)
    else:
        count, buffers = constant(len(contents.parts)), items.holding(s, contents.parts)
        for position, item in enumerate(() if isinstance(items, Numbers) else contents.parts):
            buffers = items.append(s, buffers, constant(position), item, site_of(s, value))
    return Contents(PACKED, (count, *buffers), {}, layout)


def as_filled(contents: Contents, is_filled: bool = True) -> Contents:
    return replace(contents, layout=replace(contents.layout, is_filled=is_filled))
