"""Stacks of saved values, as records in a buffer that grows.

Where one kernel both pushes and pops, a record holds only the variables that the reverse pass has no
other way to know. A stack that is shared between kernels holds every part, and a `bytearray` its top.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stadt.backends.loops.statements import Invoke
from stadt.backends.loops.terms import (
    ADDRESS,
    INTEGER,
    NULL,
    ZERO,
    Dtype,
    Expr,
    Num,
    Pointer,
    Var,
    address_of,
    product,
    substituted,
    word_positions,
)
from stadt.backends.native import arrays
from stadt.backends.native.arrays import Shape, Stored
from stadt.backends.native.big_integers import keep_for_reverse_pass
from stadt.backends.native.crossing import OWNER, SHAPE, bind, has_varying_class, part_dtypes, parts_of
from stadt.backends.native.frame import OUTSIDE, Frame
from stadt.backends.native.support.arenas import STACK_BASE, STACK_ROOM
from stadt.backends.native.support.procedures import word
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.ir.types import Array


def new_shared_stack() -> bytearray:
    return bytearray(8)


def new_memory() -> list[object]:
    """Holds the arena of a function's shared stacks, and then each array that they point into."""
    return []


def _python_integers(type_: types.Type) -> list[bool]:
    """For each part, whether it is one."""
    if isinstance(type_, types.Record):
        return [found for item in type_.items for found in _python_integers(item)]
    return [types.class_of(type_) is int] * len(part_dtypes(type_))


@dataclass
class _Layout:
    """Each value is a list of parts in terms of `fields`, or a small array of some shape that is copied whole."""

    values: list[list[Expr] | Shape]
    fields: list[Var]

    def placed(self) -> Iterator[tuple[int, Var]]:
        return zip(word_positions(field.dtype for field in self.fields), self.fields)

    def starts(self, saved: Sequence[Value]) -> list[int]:
        """In words: where each small array begins, and then the record's size."""
        found = word_positions(field.dtype for field in self.fields)[-1:]
        for value, entry in zip(saved, self.values):
            size = product(entry).number * types.dtype_of(value.type).itemsize if isinstance(entry, tuple) else 0
            found.append(found[-1] + -(-size // 8))
        return found


class Stack:
    def __init__(self, frame: Frame, number: int, top: Expr) -> None:
        self.frame, self.region, self.is_shared = frame, ("stack", number), number in frame.context.shared_stacks
        self.layout: _Layout | None = None
        self.likes = frame.context.records[number]
        with frame.inside(frame.setup):
            self.node = frame.pointer(frame.call("stadt.stack", frame.memory, number))
            frame.fail_if(self.node.equals(0), MemoryError)
            self.base = frame.evaluate(word(self.node, STACK_BASE), "stack", is_mutable=True)
            self.room = frame.evaluate(word(self.node, STACK_ROOM, INTEGER), "room", is_mutable=True)
            self.top = frame.evaluate(top, "top", is_mutable=True)

    def _record(self, start: int, dtype: Dtype) -> Pointer:
        record = Pointer(dtype, "record", self.region)
        record.is_transient = True
        self.frame.assign(record, address_of(self.base, self.top + 8 * start))
        return record

    def _layout_by_type(self) -> _Layout:
        """The same in every kernel that uses this stack."""
        layout, context = _Layout([], []), self.frame.context
        for value in self.likes:
            static = types.shape_of(value.type)
            shape = tuple(Num(n) if isinstance(n, int) else Var(INTEGER) for n in static)
            if isinstance(value.type, Array) and context.is_value(value) and arrays.is_small(shape):
                layout.values.append(shape)
                continue
            parts: list[Expr] = [Var(d) for d in [*part_dtypes(value.type), *[INTEGER] * has_varying_class(value.type)]]
            if isinstance(value.type, Array):
                is_exposed = context.aliases.group(value) in context.exposed
                parts[OWNER], parts[SHAPE : SHAPE + len(shape)] = parts[OWNER] if is_exposed else NULL, shape
            self.frame.big.update(part for part, is_int in zip(parts, _python_integers(value.type)) if is_int)
            layout.values.append(parts)
            layout.fields += [part for part in parts if isinstance(part, Var)]
        return layout

    def _layout_of(self, saved: Sequence[Value], known: set[Var]) -> _Layout:
        frame, layout = self.frame, _Layout([], [])
        for value, like in zip(saved, self.likes):
            shape = tuple(map(frame.facts.normal, frame.values[value].shape)) if isinstance(value.type, Array) else None
            is_copied = shape is not None and frame.context.is_value(value) and arrays.is_small(shape)
            layout.values.append(shape if shape is not None and is_copied else parts_of(frame, value, like))
        needed = {v for parts in layout.values for part in parts for v in part.variables} - frame.outermost - known
        layout.fields = sorted(needed, key=repr)
        return layout

    def push(self, saved: Sequence[Value], known: set[Var]) -> None:
        """The reverse pass will have its own copy of each `known` variable."""
        frame = self.frame
        layout = self.layout = self._layout_by_type() if self.is_shared else self._layout_of(saved, known)
        given: dict[Expr, Expr] = {field: field for field in layout.fields}
        for value, like, parts in zip(saved, self.likes, layout.values) if self.is_shared else ():
            given.update(zip(parts, parts_of(frame, value, like)) if isinstance(parts, list) else ())
        frame.lasting.update(part for part in given.values() if isinstance(part, Pointer))
        keep_for_reverse_pass(frame, (given[field] for field in layout.fields))
        *starts, size = layout.starts(saved)
        self._make_room(8 * size)
        record = self._record(0, ADDRESS)
        for position, field in layout.placed():
            frame.assign(word(record, position, field.dtype), given[field])
        for value, entry, start in zip(saved, layout.values, starts):
            if isinstance(entry, tuple):
                arrays.fill(frame, self._small_array(value, entry, start), frame.get(value))
        frame.assign(self.top, self.top + 8 * size)

    def _small_array(self, value: Value, shape: Shape, start: int) -> Stored:
        return Stored(self._record(start, types.dtype_of(value.type)), shape, arrays.dense_strides(shape))

    def _make_room(self, size: int) -> None:
        frame = self.frame
        with frame.when(self.top + size > self.room, is_rare=True):
            frame.add(Invoke(self.base, "stadt.grow", (frame.memory, self.node, self.top + size), ((), ())))
            frame.fail_if(self.base.equals(0), MemoryError)
            frame.assign(self.room, word(self.node, STACK_ROOM, INTEGER))

    def pop(self, saved: Sequence[Value], known: dict[Var, Expr]) -> None:
        frame = self.frame
        layout = self.layout if self.layout and not self.is_shared else self._layout_by_type()
        *starts, size = layout.starts(saved)
        frame.assign(self.top, self.top - 8 * size)
        record, found = self._record(0, ADDRESS), dict(known)
        arrays_at = {e[0]: v for v, e in zip(saved, layout.values) if isinstance(v.type, Array) and isinstance(e, list)}
        for position, field in layout.placed():
            found[field] = copy = (
                self._pointer(arrays_at[field], field) if field in arrays_at else Var(field.dtype, field.hint)
            )
            frame.assign(copy, word(record, position, field.dtype))
            frame.big.update([copy] * (field in frame.big))
        for value, entry, start in zip(saved, layout.values, starts):
            if isinstance(entry, tuple):
                frame.values[value] = self._small_array(value, entry, start)
                continue
            bind(frame, value, [substituted(part, found) for part in entry])
            for length in frame.values[value].shape if isinstance(value.type, Array) else ():
                frame.facts.bound(length, [ZERO])

    def _pointer(self, value: Value, pushed: Var) -> Pointer:
        pointer = self.frame.new_pointer(value)
        pointer.is_tangled |= self.is_shared and pointer.region == OUTSIDE
        if pushed in self.frame.nullable:
            self.frame.nullable.add(pointer)
        return pointer
