"""Reads through integer arrays, their adjoint, and `np.roll`: loops whose positions are computed."""

from __future__ import annotations

import ast
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.backends.native import arrays
from stadt.backends.native.arrays import Nest, Stored, nest_over
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import as_integer, lowers, option_of, takes_array
from stadt.backends.native.scalars import COMPUTED, converted, dtype_of
from stadt.backends.native.terms import ZERO, Expr, binary, expr, greatest, numpy
from stadt.ir import types
from stadt.ir.nodes import Call, Function, Operation, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import definitions, rewrite
from stadt.ir.types import Array
from stadt.rules.indexing import add_at
from stadt.runtime.language import make_tuple


def gather(array: Any, *index: Any) -> Any:
    return array[index]


def scatter_add(array: Any, value: Any, *index: Any) -> None:
    np.add.at(array, index, value)


def with_open_indices(function: Function) -> Function:
    """Pass an index of integer arrays as separate arguments, since a tuple of arrays cannot enter a kernel."""
    made = definitions(function.body)

    def opened(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or not (
            operation.function is operator.getitem or operation.function is add_at
        ):
            return [operation]
        array, index, *value = operation.arguments
        parts = made[index].arguments if index in made and made[index].function is make_tuple else (index,)
        is_integral = all(types.is_numeric(part.type) and types.kinds_of(part.type) <= {"i", "u"} for part in parts)
        if not (
            is_integral and len(parts) <= len(types.shape_of(array.type)) and any(types.shape_of(p.type) for p in parts)
        ):
            return [operation]
        return [
            replace(operation, callee=constant(scatter_add if value else gather), arguments=(array, *value, *parts))
        ]

    return prune(rewrite(function, opened))


def _indexed(
    frame: Frame, array: Stored, index: Sequence[Value]
) -> tuple[list[Any], tuple[Expr, ...], tuple[types.Dimension, ...]]:
    """The index, aligned with the leading axes of what it selects, and that selection's shape."""
    parts = [frame.concrete(part) for part in index]
    tensors = [part for part in parts if isinstance(part, Stored)]
    rest = len(array.shape) - len(parts)
    aligned = [
        arrays.permuted(p, [*range(len(p.shape)), *[None] * rest]) if isinstance(p, Stored) else p for p in parts
    ]
    shape = (*arrays.broadcast_shape(frame.writer, tensors), *array.shape[len(parts) :])
    return aligned, shape, (*types.broadcast(*(tensor.static for tensor in tensors)), *array.static[len(parts) :])


def _place(frame: Frame, nest: Nest, array: Stored, parts: Sequence[Any], index: Sequence[Value]) -> Expr:
    offset = array.offset
    for axis, (part, value) in enumerate(zip(parts, index)):
        position = as_integer(frame, nest.read(part), value.type)
        offset += arrays.checked_index(frame.writer, position, array.shape[axis], axis) * array.strides[axis]
    return nest.place(replace(arrays.permuted(array, range(len(parts), len(array.shape))), offset=offset))


@lowers(gather, when=lambda op: isinstance(op.result.type, Array))
def _gather(frame: Frame, operation: Call) -> None:
    array, index = frame.stored(operation.arguments[0]), operation.arguments[1:]
    parts, shape, static = _indexed(frame, array, index)
    result = frame.new_array(operation.result, shape)
    with nest_over(frame.writer, shape, static) as nest:
        frame.writer.assign(nest.place(replace(result, static=static)), _place(frame, nest, array, parts, index))


def _can_scatter(operation: Call) -> bool:
    array, value = (dtype_of(value.type) for value in operation.arguments[:2])
    return array in COMPUTED[:2] and np.can_cast(value, array, "same_kind")


@lowers(scatter_add, when=_can_scatter)
def _scatter_add(frame: Frame, operation: Call) -> None:
    target, value, *index = operation.arguments
    array, source = frame.stored(target), frame.concrete(value)
    frame.writer.fail_if(~array.writable, lambda: ValueError("output array is read-only"))
    parts, shape, static = _indexed(frame, array, index)
    if isinstance(source, Stored):
        frame.writer.fail_if(expr(len(source.shape) > len(shape)), lambda: ValueError("too many axes to add"))
        arrays.require_broadcast(frame.writer, source, shape, static)
        source = frame.store(source) if frame.aliases.may_overlap(target, value) else source
    with nest_over(frame.writer, shape, static) as nest:
        place, term = _place(frame, nest, array, parts, index), nest.read(source)
        frame.writer.assign(place, binary(ast.Add, place, converted(term, dtype_of(value.type), array.dtype)))


def _can_roll(operation: Call) -> bool:
    if not takes_array(operation) or len(operation.positional) < 2 or not types.is_integer(operation.arguments[1].type):
        return False
    axis, rank = option_of(operation, 2, "axis"), len(types.shape_of(operation.arguments[0].type))
    return (axis is None and rank == 1) or (type(axis) is int and -rank <= axis < rank)


@lowers(np.roll, when=_can_roll)
def _roll(frame: Frame, operation: Call) -> None:
    """Two block copies, so that each still vectorises."""
    writer, array, shift = frame.writer, frame.stored(operation.arguments[0]), operation.arguments[1]
    axis = (option_of(operation, 2, "axis") or 0) % len(array.shape)
    result, length = frame.new_array(operation.result, array.shape), array.shape[axis]
    moved = writer.let(numpy("remainder", as_integer(frame, frame.get(shift), shift.type), greatest(length, 1)))
    staying = writer.let(length - moved)

    def block(whole: Stored, start: Expr, count: Expr, size: types.Size) -> Stored:
        shape = (*whole.shape[:axis], count, *whole.shape[axis + 1 :])
        static = (*array.static[:axis], size, *array.static[axis + 1 :])
        return replace(whole, offset=writer.let(whole.offset + start * whole.strides[axis]), shape=shape, static=static)

    for target, source, count in ((moved, ZERO, staying), (ZERO, staying, moved)):
        size = types.new_size()
        arrays.fill(writer, block(result, target, count, size), block(array, source, count, size), array.dtype)
