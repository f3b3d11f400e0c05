"""Reads and writes of array elements and slices, with their bounds checks."""

from __future__ import annotations

import ast
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.backends.native import arrays
from stadt.backends.native.arrays import Steps, Stored, Tensor, nest_over
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import arrays_read, as_integer, lowers
from stadt.backends.native.scalars import COMPUTED, Dtype, converted, dtype_of
from stadt.backends.native.terms import ONE, ZERO, Expr, binary
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Array, Record
from stadt.rules.indexing import add_at
from stadt.runtime import shadows
from stadt.specialise.subscripts import is_basic

_ADDITIONS: dict[Any, type[ast.operator]] = {
    add_at: ast.Add,
    shadows.add_into: ast.Add,
    shadows.accumulate: ast.Add,
    shadows.subtract_from: ast.Sub,
}


WRITES = (operator.setitem, *_ADDITIONS)  # these deal with pending formulas themselves


def _subscripted(frame: Frame, array: Stored, index: Value) -> Stored:
    writer, given = frame.writer, frame.get(index)
    is_tuple = isinstance(index.type, Record) and index.type.cls is not slice
    parts = list(zip(given, index.type.items)) if is_tuple else [(given, index.type)]  # type: ignore[union-attr]
    spare = len(array.shape) - sum(part is not None and part is not ... for part, _ in parts)
    if not any(part is ... for part, _ in parts):
        parts.append((..., types.Const(...)))
    offset, axis, kept = array.offset, 0, list[tuple[Expr, Expr]]()
    for part, type_ in parts:
        if part is None or part is ...:
            kept += [(ONE, ZERO)] if part is None else zip(array.shape[axis : axis + spare], array.strides[axis:])
            axis += 0 if part is None else spare
            continue
        length, stride = array.shape[axis], array.strides[axis]
        if isinstance(type_, Record):
            steps = arrays.sliced(writer, length, *(as_integer(frame, *bound) for bound in zip(part, type_.items)))
            offset += steps.start * stride
            kept.append((steps.length, writer.let(steps.step * stride)))
        else:
            offset += writer.let(arrays.checked_index(writer, as_integer(frame, part, type_), length, axis) * stride)
        axis += 1
    return replace(
        array,
        offset=writer.let(offset),
        shape=tuple(n for n, _ in kept),
        strides=tuple(s for _, s in kept),
        static=tuple(n.number if n.number is not None else types.new_size() for n, _ in kept),
    )


def _can_subscript(operation: Call) -> bool:
    container, index = (value.type for value in operation.arguments[:2])
    if isinstance(container, Array):
        parts = index.items if isinstance(index, Record) and index.cls is not slice else (index,)
        used = sum(part not in (types.Const(None), types.Const(...)) for part in parts)
        return is_basic(index) and used <= len(container.shape) and parts.count(types.Const(...)) <= 1
    is_item = (
        isinstance(container, Record) and isinstance(index, types.Const) and index.value in range(len(container.items))
    )
    return operation.function is operator.getitem and (
        is_item or (types.class_of(container) is range and types.is_integer(index))
    )


@lowers(operator.getitem, when=_can_subscript)
def _getitem(frame: Frame, operation: Call) -> Any:
    container, index = operation.arguments
    source = frame.concrete(container)
    if isinstance(source, tuple):
        return source[index.constant]
    if isinstance(source, Steps):
        position = arrays.checked_index(frame.writer, as_integer(frame, frame.get(index), index.type), source.length, 0)
        return frame.writer.let(source.start + position * source.step)
    view = _subscripted(frame, source, index)
    if isinstance(operation.result.type, Array):
        return replace(view, static=operation.result.type.shape)
    return frame.writer.evaluate(arrays.loaded(view.data[view.offset], view.dtype), operation.result.name)


def _can_write(operation: Call) -> bool:
    target, value = operation.arguments[0].type, operation.arguments[-1].type
    if not (isinstance(target, Array) and types.is_numeric(value) and target.dtype in COMPUTED):
        return False
    casts = np.can_cast(dtype_of(value), target.dtype, "same_kind") and (
        target.dtype.kind != "b" or operation.function is operator.setitem
    )
    return bool(casts) and (len(operation.arguments) == 2 or _can_subscript(operation))


def add_to(
    frame: Frame, kind: type[ast.operator], target: Stored, source: Tensor | Expr, dtype: Dtype, over: Tensor
) -> None:
    """Where `over` is larger than `target`, this sums."""
    common = np.promote_types(dtype, target.dtype)
    with nest_over(frame.writer, over.shape, over.static) as nest:
        place = nest.place(target)
        total = binary(kind, converted(place, target.dtype, common), converted(nest.read(source), dtype, common))
        frame.writer.assign(place, converted(total, common, target.dtype))


def _fits_rank(frame: Frame, source: Tensor, target: Stored) -> Tensor:
    """Assignment drops leading axes of length 1."""
    extra = len(source.shape) - len(target.shape)
    if extra <= 0:
        return source
    for length in source.shape[:extra]:
        frame.writer.fail_if(length.differs(1), lambda: ValueError("could not broadcast the value to fewer axes"))
    return arrays.permuted(
        source if isinstance(source, Stored) else frame.store(source), range(extra, len(source.shape))
    )


@lowers(operator.setitem, *_ADDITIONS, when=_can_write)
def _write(frame: Frame, operation: Call) -> None:
    array, *index, value = operation.arguments
    target, source = frame.stored(array), frame.get(value)
    frame.writer.fail_if(~target.writable, lambda: ValueError("assignment destination is read-only"))
    target = _subscripted(frame, target, index[0]) if index and not index[0].holds(...) else target
    if not isinstance(source, Expr):
        source = _fits_rank(frame, source, target)
        arrays.require_broadcast(frame.writer, source, target.shape, target.static)
        if any(
            frame.aliases.may_overlap(array, read) and memory is not target
            for read, memory in arrays_read(value, source)
        ):
            source = frame.store(source)  # NumPy reads the whole value before it writes any of it
    frame.settle(operation, set())
    if operation.function is operator.setitem:
        arrays.fill(frame.writer, target, source, dtype_of(value.type))
    else:
        add_to(frame, _ADDITIONS[operation.function], target, source, dtype_of(value.type), target)
