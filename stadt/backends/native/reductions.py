"""Sums, extremes and vector products as loops."""

from __future__ import annotations

import ast
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.backends.native import arrays
from stadt.backends.native.arrays import Computed, Nest, Stored, Tensor, nest_over
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import given_shape, has_constant_options, lowers, option_of, takes_array
from stadt.backends.native.scalars import COMPUTED, Dtype, converted, dtype_of
from stadt.backends.native.subscripts import add_to
from stadt.backends.native.terms import ONE, ZERO, Expr, binary, call, expr, select
from stadt.backends.native.writer import FLOAT, INTEGER
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Array
from stadt.rules.kinds import with_method
from stadt.runtime import shadows


def _zeroed(frame: Frame, result: Value, shape: tuple[Expr, ...]) -> Stored:
    total = frame.new_array(result, shape)
    arrays.fill(frame.writer, total, ZERO, INTEGER)
    return total


def _total(frame: Frame, source: Tensor, dtype: Dtype, hint: str | None) -> Expr:
    wide = FLOAT if dtype.kind == "f" else INTEGER
    total = frame.writer.evaluate(converted(ZERO, INTEGER, wide), hint)
    with nest_over(frame.writer, source.shape, source.static) as nest:
        term = converted(nest.read(source), source.dtype, wide)
        frame.writer.assign(total, call("add_in_any_order", total, term) if wide == FLOAT else total + term)
    return frame.writer.evaluate(converted(total, wide, dtype))


def _reduced_axes(operation: Call) -> list[int]:
    rank, axis = len(types.shape_of(operation.arguments[0].type)), option_of(operation, 1, "axis")
    return [k % max(rank, 1) for k in (range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,))]


def _is_reduction(operation: Call) -> bool:
    return (
        has_constant_options(operation)
        and types.is_numeric(operation.result.type)
        and dtype_of(operation.result.type) in COMPUTED[:3]
        and np.can_cast(dtype_of(operation.arguments[0].type), dtype_of(operation.result.type), "same_kind")
    )


@lowers(*with_method(np.sum), *with_method(np.mean), when=_is_reduction)
def _sum(frame: Frame, operation: Call) -> Any:
    source, result, axes = frame.get(operation.arguments[0]), operation.result, _reduced_axes(operation)
    dtype, is_mean = dtype_of(result.type), operation.function.__name__ == "mean"
    count = converted(arrays.size_of([source.shape[axis] for axis in axes]), INTEGER, dtype)
    if not isinstance(result.type, Array):
        total = _total(frame, source, dtype, result.name)
        return frame.writer.let(binary(ast.Div, total, count)) if is_mean else total
    keeps = len(result.type.shape) == len(source.shape)
    kept = [axis for axis in range(len(source.shape)) if keeps or axis not in axes]
    totals = _zeroed(frame, result, tuple(ONE if axis in axes else source.shape[axis] for axis in kept))
    aligned = arrays.permuted(totals, [None if axis in axes else kept.index(axis) for axis in range(len(source.shape))])
    add_to(frame, ast.Add, aligned, source, source.dtype, source)
    if is_mean:
        with nest_over(frame.writer, totals.shape, totals.static) as nest:
            frame.writer.assign(nest.place(totals), binary(ast.Div, nest.read(totals), count))
    return None


@lowers(
    shadows.unbroadcast,
    when=lambda op: (
        takes_array(op) and 0 < len(types.shape_of(op.result.type)) <= len(types.shape_of(op.arguments[0].type))
    ),
)
def _unbroadcast(frame: Frame, operation: Call) -> None:
    source = frame.get(operation.arguments[0])
    add_to(
        frame,
        ast.Add,
        _zeroed(frame, operation.result, given_shape(frame, operation.arguments[1])),
        source,
        source.dtype,
        source,
    )


@lowers(
    *with_method(np.max),
    *with_method(np.min),
    np.amax,
    np.amin,
    when=lambda op: _is_reduction(op) and not isinstance(op.result.type, Array) and types.is_inexact(op.result.type),
)
def _extreme(frame: Frame, operation: Call) -> Expr:
    source, is_max = frame.get(operation.arguments[0]), operation.function.__name__.endswith("max")
    frame.writer.fail_if(
        arrays.size_of(source.shape).equals(0), lambda: ValueError("an empty array has no maximum or minimum")
    )
    best = frame.writer.evaluate(
        converted(expr(-np.inf if is_max else np.inf), FLOAT, source.dtype), operation.result.name
    )
    with nest_over(frame.writer, source.shape, source.static) as nest:
        item = nest.read(source)
        frame.writer.assign(best, select((item > best if is_max else item < best) | item.differs(item), item, best))
    return frame.writer.evaluate(best)


def _is_vector_product(operation: Call) -> bool:
    """Matrix times matrix stays with NumPy, whose BLAS no plain loop can match."""
    ranks = sorted(len(types.shape_of(value.type)) for value in operation.arguments)
    return ranks in ([1, 1], [1, 2]) and not operation.keywords and types.is_inexact(operation.result.type)


@lowers(operator.matmul, np.matmul, when=_is_vector_product)
def _matmul(frame: Frame, operation: Call) -> Any:
    writer, result = frame.writer, operation.result
    dtype, is_dot = dtype_of(result.type), not isinstance(result.type, Array)
    a, b = (frame.get(value) if is_dot else frame.stored(value) for value in operation.arguments)
    message = "matmul: the lengths {} and {} must be equal".format
    if a.shape[-1] != b.shape[0]:
        writer.fail_if(
            a.shape[-1].differs(b.shape[0]),
            lambda *n: ValueError(message(*n)),
            (a.shape[-1], INTEGER),
            (b.shape[0], INTEGER),
        )

    def products(x: Tensor, y: Tensor, over: Tensor) -> Computed:
        def element(nest: Nest) -> Expr:
            return binary(ast.Mult, *(converted(nest.read(t), t.dtype, dtype) for t in (x, y)))

        return Computed(dtype, over.shape, over.static, element, (), 1)

    if is_dot:
        return _total(frame, products(a, b, a), dtype, result.name)
    if len(b.shape) == 2:
        add_to(
            frame, ast.Add, _zeroed(frame, result, b.shape[1:]), products(arrays.permuted(a, [0, None]), b, b), dtype, b
        )
        return None
    column = frame.new_array(result, a.shape[:1])
    with nest_over(writer, column.shape, column.static) as rows:
        row = replace(arrays.permuted(a, [1]), offset=writer.let(a.offset + rows.indices[0] * a.strides[0]))
        writer.assign(rows.place(column), _total(frame, products(row, b, row), dtype, None))
    return None
