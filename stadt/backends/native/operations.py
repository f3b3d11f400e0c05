"""Finds the lowering of a primitive, and holds those for elementwise work, ranges and new arrays."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stadt.backends.native import (
    arrays,
    reductions,  # noqa: F401
    scalars,
)
from stadt.backends.native.arrays import Nest, Steps, Stored, Tensor
from stadt.backends.native.frame import Frame
from stadt.backends.native.raising import raised_by
from stadt.backends.native.registry import (
    LOWERINGS,
    Lowering,
    as_integer,
    computed,
    constant_of,
    given_shape,
    has_constant_options,
    lowers,
    takes_array,
)
from stadt.backends.native.scalars import converted, dtype_of
from stadt.backends.native.terms import ONE, ZERO, Expr, expr
from stadt.backends.native.writer import INTEGER
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.ir.types import Array
from stadt.rules.conversions import pack
from stadt.rules.kinds import can_have_rule
from stadt.runtime import language, shadows


def _scalar(frame: Frame, source: Tensor | Expr) -> Expr:
    """A scalar, or the element of an array with no axes."""
    return Nest(frame.writer, (), (), frame.writer.let).read(source)


def elementwise(frame: Frame, operation: Call) -> Any:
    writer, result, values = frame.writer, operation.result, scalars.operands(operation)
    sources = [frame.get(value) for value in values]
    if isinstance(result.type, Array):
        shape = arrays.broadcast_shape(writer, [source for source in sources if not isinstance(source, Expr)])
        is_light = operation.function in (operator.add, operator.sub, operator.mul, operator.neg)

        def element(nest: Nest) -> Expr:
            return scalars.formula(writer, operation, [nest.read(source) for source in sources])

        return frame.define(result, computed(result, shape, element, dict(zip(values, sources)), 1 if is_light else 2))
    given = [_scalar(frame, source) for source in sources]
    scalars.check_before(writer, operation, given)
    value = writer.let(scalars.formula(writer, operation, given), result.name)
    scalars.check_after(writer, operation, given, value)
    return value


@lowers(language.make_tuple, slice, when=lambda op: all(not isinstance(value.type, Array) for value in op.arguments))
def _record(frame: Frame, operation: Call) -> Any:
    return tuple(map(frame.get, operation.arguments))


@lowers(range, when=lambda op: all(types.is_integer(value.type) for value in op.arguments))
def _range(frame: Frame, operation: Call) -> Steps:
    bounds = [as_integer(frame, frame.get(value), value.type) for value in operation.arguments]
    return arrays.steps_between(frame.writer, *[*([ZERO] if len(bounds) == 1 else []), *bounds, ONE][:3])


@lowers(shadows.reversed_range)
def _reversed(frame: Frame, operation: Call) -> Steps:
    steps: Steps = frame.get(operation.arguments[0])
    return Steps(
        frame.writer.let(steps.start + (steps.length - 1) * steps.step), frame.writer.let(-steps.step), steps.length
    )


@lowers(
    len,
    np.shape,
    np.size,
    when=lambda op: (
        len(op.arguments) == 1
        and (takes_array(op) or (op.function is len and types.class_of(op.arguments[0].type) is range))
    ),
)
def _measure(frame: Frame, operation: Call) -> Any:
    subject = frame.get(operation.arguments[0])
    if isinstance(subject, Steps):
        return subject.length
    return (
        subject.shape
        if operation.function is np.shape
        else subject.shape[0]
        if operation.function is len
        else frame.writer.let(arrays.size_of(subject.shape))
    )


def _makes_array(operation: Call) -> bool:
    options = (*operation.positional[1:], *operation.named.values())
    return (
        bool(operation.positional)
        and len(options) <= 1
        and operation.named.keys() <= {"dtype"}
        and isinstance(operation.result.type, Array)
        and all(value.is_constant for value in options)
    )


_FILLS: dict[Any, int] = {np.zeros: 0, np.ones: 1, np.empty: 0, np.zeros_like: 0, np.ones_like: 1, np.empty_like: 0}


@lowers(*_FILLS, when=lambda op: _makes_array(op) and op.function.__name__.endswith("_like") == takes_array(op))
def _filled(frame: Frame, operation: Call) -> None:
    first, result = operation.arguments[0], operation.result
    shape = frame.get(first).shape if takes_array(operation) else given_shape(frame, first)
    number = converted(expr(_FILLS[operation.function]), INTEGER, dtype_of(result.type))
    frame.define(result, computed(result, shape, lambda nest: number, {}, 0))


@lowers(
    shadows.spread,
    when=lambda op: (
        not op.keywords
        and len(types.shape_of(op.arguments[0].type)) <= len(types.shape_of(op.result.type))
        and np.can_cast(dtype_of(op.arguments[0].type), dtype_of(op.result.type), "same_kind")
    ),
)
def _spread(frame: Frame, operation: Call) -> None:
    value, result = operation.arguments[0], operation.result
    source, shape = frame.get(value), given_shape(frame, operation.arguments[1])
    if not isinstance(source, Expr):
        arrays.require_broadcast(frame.writer, source, shape, types.shape_of(result.type))
    frame.define(
        result,
        computed(
            result,
            shape,
            lambda nest: converted(nest.read(source), dtype_of(value.type), dtype_of(result.type)),
            {value: source},
            0,
        ),
    )


@lowers(pack, when=lambda op: len({len(types.shape_of(value.type)) for value in op.arguments}) == 1)
def _pack(frame: Frame, operation: Call) -> None:
    rows = [frame.get(value) for value in operation.arguments]
    shape = next((row.shape for row in rows if not isinstance(row, Expr)), ())
    result = frame.new_array(operation.result, (expr(len(rows)), *shape))
    for position, (value, row) in enumerate(zip(operation.arguments, rows)):
        for length, wanted in zip(getattr(row, "shape", ()), shape):
            frame.writer.fail_if(length.differs(wanted), lambda: ValueError("the rows of an array differ in shape"))
        target = replace(arrays.permuted(result, range(1, len(result.shape))), offset=result.strides[0] * position)
        arrays.fill(frame.writer, target, row, dtype_of(value.type))


@lowers(
    np.transpose,
    np.matrix_transpose,
    np.swapaxes,
    np.ndarray.swapaxes,
    np.moveaxis,
    np.expand_dims,
    when=lambda op: has_constant_options(op) and isinstance(op.result.type, Array),
)
def _reorder(frame: Frame, operation: Call) -> Stored:
    array = frame.stored(operation.arguments[0])
    probe = np.broadcast_to(0, range(2, len(array.shape) + 2))  # each axis is known by its length
    options = [constant_of(value.type) for value in operation.positional[1:]]
    moved = operation.function(probe, *options, **{k: constant_of(v.type) for k, v in operation.named.items()})
    return arrays.permuted(array, [length - 2 if length > 1 else None for length in moved.shape])


@lowers(shadows.take, when=lambda op: takes_array(op) and not types.shape_of(op.arguments[0].type))
def _take(frame: Frame, operation: Call) -> Expr:
    shadow = frame.stored(operation.arguments[0])
    value = frame.writer.evaluate(shadow.data[shadow.offset])
    frame.writer.assign(shadow.data[shadow.offset], 0)
    return value


@lowers(language.require_count)
def _require_count(frame: Frame, operation: Call) -> None:
    found, count = map(frame.get, operation.arguments)
    frame.writer.fail_if(
        found.differs(count), partial(raised_by, language.require_count), (found, INTEGER), (count, INTEGER)
    )


def lowering_for(operation: Call) -> Lowering | None:
    if not can_have_rule(operation.function):
        return None
    if operation.function in LOWERINGS:
        applies, lowering = LOWERINGS[operation.function]
        return lowering if applies(operation) else None
    return elementwise if scalars.is_supported(operation) else None
