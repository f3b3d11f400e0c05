"""Arrays in a kernel: a pointer with offset, lengths and strides, or a formula that is not stored at all.

A view is integer arithmetic. Elementwise results stay formulas until something needs their memory,
so a chain of them becomes one loop nest.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from stadt.backends.native.scalars import Dtype, converted
from stadt.backends.native.terms import ONE, TRUE, ZERO, Expr, call, expr, greatest, least, select
from stadt.backends.native.writer import INTEGER, Writer, scalar_class
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.ir.types import Dimension


@dataclass(frozen=True, eq=False)
class Stored:
    dtype: Dtype
    shape: tuple[Expr, ...]
    static: tuple[Dimension, ...]
    data: Expr  # a pointer
    offset: Expr
    strides: tuple[Expr, ...]  # in elements
    owner: Expr  # the address of its allocation; -k for the kernel's kth array; 0 if unknown
    writable: Expr = TRUE


@dataclass(frozen=True, eq=False)
class Computed:
    dtype: Dtype
    shape: tuple[Expr, ...]
    static: tuple[Dimension, ...]
    element: Callable[[Nest], Expr]
    reads: tuple[tuple[Value, Stored], ...]
    cost: int


Tensor = Stored | Computed


@dataclass(frozen=True)
class Steps:
    """A range."""

    start: Expr
    step: Expr
    length: Expr


def pointer_to(address: Expr, dtype: Dtype) -> Expr:
    """Booleans are stored as bytes."""
    return call("pointer", address, scalar_class(np.dtype(np.uint8) if dtype.kind == "b" else dtype))


def loaded(element: Expr, dtype: Dtype) -> Expr:
    return element.differs(0) if dtype.kind == "b" else element


@dataclass
class Nest:
    """The innermost body of loops over a shape. Anything that broadcasts to it can be read there."""

    writer: Writer
    static: tuple[Dimension, ...]
    indices: tuple[Expr, ...]
    before: Callable[[Expr], Expr]  # computes something ahead of the loops
    loaded: dict[Tensor, Expr] = field(default_factory=dict)

    def place(self, array: Stored) -> Expr:
        position = array.offset
        axes = zip(self.indices[::-1], self.static[::-1], array.static[::-1], array.shape[::-1], array.strides[::-1])
        for index, whole, own, length, stride in reversed(list(axes)):
            if own != 1:
                position += index * (
                    stride if types.fills([own], [whole]) else self.before(select(length.equals(1), 0, stride))
                )
        return array.data[position]

    def read(self, source: Tensor | Expr) -> Expr:
        if isinstance(source, Expr):
            return source
        if source not in self.loaded:
            self.loaded[source] = self.writer.let(
                loaded(self.place(source), source.dtype) if isinstance(source, Stored) else source.element(self)
            )
        return self.loaded[source]


@contextmanager
def nest_over(writer: Writer, shape: Sequence[Expr], static: Sequence[Dimension]) -> Iterator[Nest]:
    outer, known = writer.statements, writer.known

    def before(value: Expr) -> Expr:
        inner = writer.statements, writer.known
        writer.statements, writer.known = outer, known
        result = writer.let(value)
        writer.statements, writer.known = inner
        return result

    indices = tuple(ZERO if length == 1 else writer.new("k") for length in static)
    with writer.block() as body:
        yield Nest(writer, tuple(static), indices, before)
    for index, length in reversed(list(zip(indices, shape))):
        body = body if index == ZERO else [ast.For(index.node, call("range", length).node, body, [])]
    for statement in body:
        writer.add(statement)


def size_of(shape: Sequence[Expr]) -> Expr:
    return reduce(lambda a, b: a * b, shape, ONE)


def dense(
    writer: Writer, address: Expr, dtype: Dtype, shape: Sequence[Expr], static: Sequence[Dimension], hint: str | None
) -> Stored:
    strides = tuple(writer.let(size_of(shape[axis + 1 :])) for axis in range(len(shape)))
    data = writer.evaluate(pointer_to(address, dtype), hint)
    return Stored(dtype, tuple(shape), tuple(static), data, ZERO, strides, address)


def _mismatch(a: int, b: int) -> BaseException:
    return ValueError(f"operands could not be broadcast together: one axis has length {a} and the other {b}")


def broadcast_shape(writer: Writer, tensors: Sequence[Tensor]) -> tuple[Expr, ...]:
    rank = max((len(tensor.shape) for tensor in tensors), default=0)
    shape: list[Expr] = [ONE] * rank
    static: list[Dimension] = [1] * rank
    for tensor in tensors:
        for axis, (length, own) in enumerate(zip(tensor.shape, tensor.static), rank - len(tensor.shape)):
            if static[axis] == 1:
                shape[axis] = length
            elif own not in (1, static[axis]) and length != shape[axis]:
                stretches = [
                    side.equals(1) for side, d in ((length, own), (shape[axis], static[axis])) if not types.is_wide(d)
                ]
                bad = reduce(lambda found, one: found & ~one, stretches, length.differs(shape[axis]))
                writer.fail_if(bad, _mismatch, (shape[axis], INTEGER), (length, INTEGER))
                if not types.is_wide(static[axis]):
                    shape[axis] = (
                        length if types.is_wide(own) else writer.let(select(length.equals(1), shape[axis], length))
                    )
            [static[axis]] = types.broadcast([static[axis]], [own])
    return tuple(shape)


def require_broadcast(writer: Writer, part: Tensor, shape: Sequence[Expr], static: Sequence[Dimension]) -> None:
    for length, own, whole, known in zip(part.shape[::-1], part.static[::-1], shape[::-1], static[::-1]):
        if own not in (1, known) and length != whole:
            bad = length.differs(whole) & (TRUE if types.is_wide(own) else length.differs(1))
            writer.fail_if(bad, _mismatch, (length, INTEGER), (whole, INTEGER))


def fill(writer: Writer, target: Stored, source: Tensor | Expr, dtype: Dtype) -> None:
    with nest_over(writer, target.shape, target.static) as nest:
        writer.assign(nest.place(target), converted(nest.read(source), dtype, target.dtype))


def _out_of_bounds(axis: int, index: int, length: int) -> BaseException:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def checked_index(writer: Writer, index: Expr, length: Expr, axis: int) -> Expr:
    position = writer.let(select(index < 0, index + length, index))
    outside = call("outside", position, length)
    if None not in (position.number, length.number):
        outside = expr(not 0 <= position.number < length.number)
    writer.fail_if(outside, lambda *numbers: _out_of_bounds(axis, *numbers), (index, INTEGER), (length, INTEGER))
    return position


def steps_between(writer: Writer, start: Expr, stop: Expr, step: Expr) -> Steps:
    writer.fail_if(step.equals(0), lambda: ValueError("a step cannot be zero"))
    span = select(step > 0, stop - start, start - stop)
    stride = writer.let(select(step > 0, step, -step))
    return Steps(writer.let(start), step, writer.let(greatest((span + (stride - 1)) // stride, 0)))


def sliced(writer: Writer, length: Expr, start: Expr | None, stop: Expr | None, step: Expr | None) -> Steps:
    """What `slice.indices` gives."""
    step = step or ONE
    if start is None and stop is None and step == ONE:
        return Steps(ZERO, ONE, length)
    low, high = writer.let(select(step > 0, 0, -1)), writer.let(select(step > 0, length, length - 1))

    def clamped(bound: Expr | None, default: Expr) -> Expr:
        return writer.let(
            default if bound is None else select(bound < 0, greatest(bound + length, low), least(bound, high))
        )

    return steps_between(
        writer, clamped(start, select(step > 0, low, high)), clamped(stop, select(step > 0, high, low)), step
    )


def permuted(array: Stored, axes: Sequence[int | None]) -> Stored:
    """A view with these of its axes, where None is a new axis of length 1."""
    return replace(
        array,
        shape=tuple(ONE if axis is None else array.shape[axis] for axis in axes),
        static=tuple(1 if axis is None else array.static[axis] for axis in axes),
        strides=tuple(ZERO if axis is None else array.strides[axis] for axis in axes),
    )
