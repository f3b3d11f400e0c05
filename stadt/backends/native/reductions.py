"""Sums, extremes and other reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stadt.backends.loops.nesting import neutral
from stadt.backends.loops.statements import Accumulate, If
from stadt.backends.loops.terms import (
    BOOLEAN,
    COMPLEX,
    FLOAT,
    ONE,
    TRUE,
    ZERO,
    Dtype,
    Expr,
    Num,
    converted,
    product,
    unary,
)
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Order, Point, Shape, Stored, Tensor
from stadt.backends.native.broadcasting import axes_of, stretched, stretching
from stadt.backends.native.crossing import COMPUTED, has_varying_class
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import (
    formula_for,
    given_shape,
    gives_array,
    has_constant_options,
    is_shape,
    lowers,
    option_of,
    rank_of,
    takes_array,
)
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.runtime import shadows

_OPERATIONS: dict[Any, str] = {
    np.sum: "add",
    np.mean: "add",
    np.linalg.norm: "add",
    np.max: "maximum",
    np.min: "minimum",
    np.prod: "mul",
    np.any: "or",
    np.all: "and",
}
_OPTIONS = {"axis", "dtype", "keepdims"}


def total_of(frame: Frame, source: Tensor, operation: str, dtype: Dtype, hint: str | None) -> Expr:
    """A long sum of float32 is made in float64, which is at least as accurate as NumPy's pairwise one."""
    wide = FLOAT if dtype.kind == "f" and operation == "add" and not arrays.is_small(source.shape) else dtype
    total = frame.evaluate(neutral(operation, Num(0, wide)), hint, is_mutable=True)
    with arrays.sweep(frame, source.shape) as point:
        frame.add(Accumulate(total, operation, frame.let(converted(converted(point.read(source), dtype), wide))))
    return frame.evaluate(converted(total, dtype), hint)


def is_ever(frame: Frame, shape: Shape, test: Callable[[Point], Expr]) -> Expr:
    return total_of(frame, Computed(BOOLEAN, shape, test), "or", BOOLEAN, None)


def _reduced(
    frame: Frame, source: Tensor, operation: str, axes: Sequence[int], result: Value, as_result: bool
) -> Stored:
    rank = len(source.shape)
    kept = [axis for axis in range(rank) if rank_of(result) == rank or axis not in axes]
    shape = tuple(ONE if axis in axes else source.shape[axis] for axis in kept)
    totals = frame.allocate(types.dtype_of(result.type), shape, result if as_result else None)
    arrays.fill(frame, totals, neutral(operation, Num(0, totals.dtype)))
    aligned = totals.permuted([None if axis in axes else kept.index(axis) for axis in range(rank)])
    arrays.combine(frame, aligned, operation, source, source.shape)
    return totals


def _axes(call: Call) -> list[int]:
    rank, axis = rank_of(call.arguments[0]), option_of(call, 1, "axis")
    return [k % rank for k in (range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,))]


def _is_reduction(call: Call) -> bool:
    if not (has_constant_options(call) and rank_of(call.arguments[0]) and types.is_numeric(call.result.type)):
        return False
    operation, result = _OPERATIONS[call.op.function], types.dtype_of(call.result.type)
    most = 1 if call.function is np.linalg.norm else 3 if operation == "add" else 2
    if len(call.positional) > most or not call.named.keys() <= _OPTIONS:
        return False
    dtypes = [BOOLEAN] if operation in ("or", "and") else COMPUTED[: 2 if call.op.function is np.mean else 3]
    is_complex = result == COMPLEX and operation in ("add", "mul")
    return (result in dtypes or is_complex) and (
        result == BOOLEAN or np.can_cast(types.dtype_of(call.arguments[0].type), result, "same_kind")
    )


def require_elements(frame: Frame, count: Expr) -> None:
    if not frame.facts.is_ordered(ONE, count):
        frame.fail_if(
            count.equals(0), lambda: ValueError("zero-size array to a reduction operation which has no identity")
        )


def _reduced_order(frame: Frame, call: Call) -> Order:
    rank = rank_of(call.arguments[0])
    order, axes = orders.common_order(frame, orders.operands(frame, call.arguments[:1]), rank), _axes(call)
    return tuple(weight for axis, weight in enumerate(order) if rank_of(call.result) == rank or axis not in axes)


@lowers(*_OPERATIONS, when=_is_reduction, order=_reduced_order)
def _reduce(frame: Frame, call: Call) -> Any:
    source, result, axes = frame.get(call.arguments[0]), call.result, _axes(call)
    operation, dtype, count = (
        _OPERATIONS[call.op.function],
        types.dtype_of(result.type),
        product(source.shape[k] for k in axes),
    )
    is_norm, is_mean = call.function is np.linalg.norm, call.op.function is np.mean
    if operation in ("maximum", "minimum"):
        require_elements(frame, count)

    def square(point: Point) -> Expr:
        return (number := converted(point.read(source), dtype)) * number

    def finished(total: Expr) -> Expr:
        return unary("sqrt", total) if is_norm else total / converted(count, dtype) if is_mean else total

    terms = formula_for(result, source.shape, square, {call.arguments[0]: source}, 1) if is_norm else source
    if not gives_array(call):
        return frame.let(finished(total_of(frame, terms, operation, dtype, result.name)), result.name)
    totals = _reduced(frame, terms, operation, axes, result, as_result=not (is_norm or is_mean))
    if is_norm or is_mean:
        return frame.store(Computed(dtype, totals.shape, lambda point: finished(point.read(totals))), result)
    return totals


def _keeps_number(call: Call) -> bool:
    """Whether it takes one number, and gives it back."""
    number, *options = (types.widen(value.type) for value in call.arguments)
    is_plain = options in ([], [types.Record(tuple, ())]) and isinstance(call.result.type, types.Scalar)
    is_real = isinstance(number, types.Scalar) and types.kinds_of(number) <= {"b", "f"}
    return is_plain and is_real and not has_varying_class(call.result.type)


@lowers(*_OPERATIONS.keys() - {np.linalg.norm}, np.real, np.reshape, when=_keeps_number)
def _same_number(frame: Frame, call: Call) -> Expr:
    return frame.let(converted(frame.get(call.arguments[0]), types.dtype_of(call.result.type)), call.result.name)


def _can_unbroadcast(call: Call) -> bool:
    return (
        takes_array(call)
        and gives_array(call)
        and is_shape(call.arguments[1])
        and 0 < rank_of(call.result) <= rank_of(call.arguments[0])
    )


@lowers(shadows.unbroadcast, when=_can_unbroadcast)
def _unbroadcast(frame: Frame, call: Call) -> Any:
    value, shape = call.arguments[0], given_shape(frame, call.arguments[1])
    source = frame.get(value)
    unsure = stretching(frame, axes_of(shape, call.result.type), axes_of(source.shape, value.type))
    if (
        not any(unsure)
        and len(shape) == len(source.shape)
        and all((a == ONE) == (b == ONE) for a, b in zip(shape, source.shape))
    ):
        return source if isinstance(source, Stored) else frame.define(call.result, source)
    totals = frame.new_array(call.result, shape)
    arrays.fill(frame, totals, ZERO)
    with frame.inside() as plain:
        arrays.combine(frame, totals, "add", source, source.shape)
    with frame.inside() as general:
        arrays.combine(frame, stretched(frame, totals, unsure, source.shape), "add", source, source.shape, True)
    is_plain: Expr = TRUE
    for maybe, own, whole in zip(unsure[::-1], shape[::-1], source.shape[::-1]):
        is_plain &= own.equals(whole) if maybe else TRUE
    if is_plain == TRUE:
        frame.scope.statements += plain.statements
    else:
        frame.add(If(is_plain, plain.statements, general.statements))
    return None
