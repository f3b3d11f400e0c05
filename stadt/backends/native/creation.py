"""New arrays: filled, counted, packed, rolled or cut to a triangle."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from stadt.backends.loops.terms import FALSE, FLOAT, INTEGER, ONE, ZERO, Expr, Num, binary, converted, select, unary
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Order, Point, Source, Stored
from stadt.backends.native.big_integers import LARGEST_INTEGER
from stadt.backends.native.broadcasting import axes_of, fitted
from stadt.backends.native.frame import Frame
from stadt.backends.native.ranges import steps_between
from stadt.backends.native.registry import (
    argument_of,
    as_integer,
    checked_shape,
    formula_for,
    given_lengths,
    given_shape,
    gives_array,
    has_constant_options,
    has_only,
    is_shape,
    lowers,
    option_of,
    raised_by,
    rank_of,
    takes_array,
)
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.rules.constants import plain_arange, plain_linspace
from stadt.rules.conversions import pack
from stadt.rules.linalg.matrices import half_triangle
from stadt.rules.shapes import blank_join
from stadt.runtime import shadows

_FILLS: dict[Any, int] = {np.zeros: 0, np.ones: 1, np.empty: 0, np.zeros_like: 0, np.ones_like: 1, np.empty_like: 0}


def _can_fill(call: Call) -> bool:
    options = (*call.positional[1:], *call.named.values())
    has_dtype_alone = len(options) <= 1 and call.named.keys() <= {"dtype"} and all(v.is_constant for v in options)
    is_like = call.function.__name__.endswith("_like")
    return (
        gives_array(call)
        and has_dtype_alone
        and bool(call.positional)
        and (types.is_numeric(call.arguments[0].type) if is_like else is_shape(call.arguments[0]))
    )


def _blank(frame: Frame, result: Value, shape: arrays.Shape) -> None:
    """A small array is zeroed, since it may live in registers, where reading what was never set has no meaning."""
    array = frame.new_array(result, shape)
    if all(length.number is not None for length in shape):
        arrays.fill(frame, array, ZERO)


@lowers(*_FILLS, when=_can_fill, order=orders.like_first)
def _filled(frame: Frame, call: Call) -> None:
    first, number = call.arguments[0], Num(_FILLS[call.op.function])
    is_like = call.function.__name__.endswith("_like")
    shape = getattr(frame.get(first), "shape", ()) if is_like else given_shape(frame, first)
    if call.function in (np.empty, np.empty_like):
        return _blank(frame, call.result, shape)
    return frame.define(call.result, formula_for(call.result, shape, lambda point: number, {}, 0))


def _takes_new_shape(call: Call) -> bool:
    named, order = call.named, option_of(call, 2, "order")
    is_typed = takes_array(call) and gives_array(call) and len(call.positional) == 1
    return is_typed and named.keys() == {"order", "shape"} and is_shape(named["shape"]) and order == "A"


@lowers(np.empty_like, when=_takes_new_shape, order=orders.fortran_if_first_is)
def _blank_of_new_shape(frame: Frame, call: Call) -> None:
    _blank(frame, call.result, given_shape(frame, call.named["shape"]))


def _can_spread(call: Call) -> bool:
    value = call.arguments[0]
    is_typed = not call.keywords and types.is_numeric(value.type) and gives_array(call) and is_shape(call.arguments[1])
    return (
        is_typed
        and rank_of(value) <= rank_of(call.result)
        and np.can_cast(types.dtype_of(value.type), types.dtype_of(call.result.type), "same_kind")
    )


@lowers(shadows.spread, when=_can_spread)
def _spread(frame: Frame, call: Call) -> None:
    value, shape = call.arguments[0], given_shape(frame, call.arguments[1])
    source = fitted(frame, value, frame.get(value), axes_of(shape, call.result.type))
    frame.define(call.result, formula_for(call.result, shape, lambda point: point.read(source), {value: source}, 0))


def _require_same(frame: Frame, a: Expr, b: Expr, message: str) -> None:
    if not frame.facts.are_equal(a, b):
        frame.fail_if(a.differs(b), lambda *lengths: ValueError(message.format(*lengths)), a, b)


def _are_alike(values: tuple[Value, ...]) -> bool:
    return all(types.is_numeric(value.type) for value in values) and len({*map(rank_of, values)}) == 1


@lowers(pack, when=lambda call: gives_array(call) and _are_alike(call.arguments))
def _pack(frame: Frame, call: Call) -> None:
    rows: list[Source] = [frame.get(value) for value in call.arguments]
    shape = next((row.shape for row in rows if not isinstance(row, Expr)), ())
    result = frame.new_array(call.result, (Num(len(rows)), *shape))
    for position, row in enumerate(rows):
        for pair in zip(getattr(row, "shape", ()), shape):
            _require_same(frame, *pair, "the rows of an array differ in length: {} and {}")
        arrays.fill(frame, result.view(shape, result.strides[1:], result.strides[0] * position), row)


def _joined_order(frame: Frame, call: Call) -> Order:
    """NumPy sorts these axes as its iterator does, but from the other end."""
    rank = rank_of(call.result)

    def mirrored(order: Order) -> Order:
        return tuple(Num(rank + 1) - weight for weight in order[::-1])

    parts = orders.operands(frame, call.arguments[1:])
    given = [(mirrored(orders.without_gaps(frame, order)), shape[::-1]) for order, shape in parts]
    return mirrored(orders.common_order(frame, given, rank))


@lowers(
    blank_join,
    when=lambda call: gives_array(call) and call.arguments[0].is_constant and _are_alike(call.arguments[1:]),
    order=_joined_order,
)
def _blank_join(frame: Frame, call: Call) -> None:
    shape, *others = (list(frame.get(value).shape) for value in call.arguments[1:])
    joined = call.arguments[0].constant % len(shape)
    for axis, length in (pair for other in others for pair in enumerate(other)):
        if axis == joined:
            shape[axis] += length
        else:
            _require_same(frame, shape[axis], length, "the arrays to be joined differ along another axis: {} and {}")
    _blank(frame, call.result, tuple(shape))


def _has_integers(call: Call, most: int) -> bool:
    is_plain = call.named.keys() <= {"dtype"} and all(value.is_constant for value in call.named.values())
    return (
        is_plain
        and gives_array(call)
        and 0 < len(call.positional) <= most
        and all(types.is_integer(v.type) for v in call.positional)
    )


@lowers(plain_arange, when=lambda call: _has_integers(call, 3) and types.dtype_of(call.result.type) == INTEGER)
def _arange(frame: Frame, call: Call) -> None:
    bounds = [as_integer(frame, frame.get(value)) for value in call.positional]
    frame.fail_if(bounds[-1].equals(0) if len(bounds) == 3 else ZERO > 0, lambda: ZeroDivisionError("division by zero"))
    steps = steps_between(frame, *[*[ZERO] * (len(bounds) == 1), *bounds, ONE][:3])
    shape = (frame.greatest(steps.count, ZERO),)
    frame.define(call.result, Computed(INTEGER, shape, lambda point: steps.start + point.index(shape, -1) * steps.step))


def _counts_in_floats(call: Call) -> bool:
    is_plain = all(value.holds(None) or value.holds(float) for value in call.named.values()) and gives_array(call)
    are_numbers = all(types.class_of(value.type) in (int, float, np.int64, np.float64) for value in call.positional)
    return is_plain and are_numbers and types.dtype_of(call.result.type) == FLOAT


@lowers(plain_arange, when=_counts_in_floats)
def _arange_of_floats(frame: Frame, call: Call) -> None:
    """NumPy takes the step from its first two elements. The length is kept constant if the bounds are."""
    bounds = [frame.let(converted(frame.get(value), FLOAT)) for value in call.positional]
    start, stop, step = [*[Num(0, FLOAT)] * (len(bounds) == 1), *bounds, Num(1, FLOAT)][:3]
    span = frame.let(stop - start)
    steps = frame.let(span / step)
    frame.fail_if(step.equals(0), lambda: ZeroDivisionError("float division by zero"))
    frame.fail_if(steps.differs(steps), lambda: ValueError("arange: cannot compute length"))
    frame.fail_if(unary("abs", steps) > LARGEST_INTEGER, lambda: ValueError("Maximum allowed size exceeded"))
    has_underflowed = steps.equals(0) & span.differs(0) & (binary("copysign", steps.like(1), steps) > 0)
    count = frame.evaluate(select(has_underflowed, ONE, binary("max", converted(unary("ceil", steps), INTEGER), 0)))
    frame.facts.bound(count, [ZERO])
    known = [bound.number for bound in (start, stop, step)]
    is_short = None not in known and abs(known[1] - known[0]) < arrays.SMALL * abs(known[2])
    shape, second = (Num(len(np.arange(*known))) if is_short else count,), frame.let(start + step)

    def element(point: Point) -> Expr:
        k = point.index(shape, -1)
        return select(k.equals(0), start, select(k.equals(1), second, start + converted(k, FLOAT) * (second - start)))

    frame.define(call.result, formula_for(call.result, shape, element, {}, 4))


@lowers(plain_linspace, when=lambda call: _spans_floats(call) and call.arguments[3].is_constant)
def _linspace(frame: Frame, call: Call) -> None:
    """With NumPy's own roundings."""
    start, stop = (frame.let(converted(frame.get(value), FLOAT)) for value in call.arguments[:2])
    count, has_end = as_integer(frame, frame.get(call.arguments[2])), bool(call.arguments[3].constant)
    frame.fail_if(count < 0, partial(raised_by, np.linspace, 0, 1), count)
    steps = frame.let(converted(frame.greatest(count - has_end, ONE), FLOAT))
    span = frame.let(stop - start)
    step, is_exact = frame.let(span / steps), count > 1 if has_end else FALSE

    def element(point: Point) -> Expr:
        k = converted(index := point.index((count,), -1), FLOAT)
        found = select(step.equals(0), k / steps * span, k * step) + start
        return select(is_exact & index.equals(count - 1), stop, found)

    frame.define(call.result, formula_for(call.result, (count,), element, {}, 4))


def _spans_floats(call: Call) -> bool:
    is_vector = gives_array(call) and rank_of(call.result) == 1 and types.dtype_of(call.result.type) == FLOAT
    are_numbers = not any(isinstance(value.type, types.Array) for value in call.arguments)
    return is_vector and are_numbers and not call.keywords and types.is_integer(call.arguments[2].type)


def _can_count_diagonals(call: Call) -> bool:
    if call.function is np.identity:
        return _has_integers(call, 1)
    counts = (argument_of(call, position, name) for position, name in enumerate(("N", "M", "k")))
    are_integers = all(value is None or types.is_integer(value.type) for value in counts)
    return gives_array(call) and bool(call.positional) and has_only(call, "N M k dtype") and are_integers


@lowers(np.eye, np.identity, np.tri, when=_can_count_diagonals)
def _eye(frame: Frame, call: Call) -> None:
    given = call.positional[0], argument_of(call, 1, "M") or call.positional[0], argument_of(call, 2, "k")
    rows, columns, first = (as_integer(frame, frame.get(value)) if value else ZERO for value in given)
    shape = (rows, columns) if call.function is not np.tri else tuple(frame.greatest(n, ZERO) for n in (rows, columns))

    def element(point: Point) -> Expr:
        diagonal = point.index(shape, -1) - point.index(shape, -2)
        return diagonal <= first if call.function is np.tri else diagonal.equals(first)

    frame.define(call.result, formula_for(call.result, checked_shape(frame, shape), element, {}, 0))


def _has_integer_option(call: Call, position: int, name: str) -> bool:
    option = argument_of(call, position, name)
    return takes_array(call) and gives_array(call) and (option is None or types.is_integer(option.type))


def _masked_order(frame: Frame, call: Call) -> Order:
    order, shape = orders.operand(frame, call.arguments[0])
    return orders.common_order(frame, [(orders.c_order(2), shape[-2:]), (order, shape)], len(shape))


@lowers(
    np.triu,
    np.tril,
    when=lambda call: _has_integer_option(call, 1, "k") and rank_of(call.arguments[0]) > 1,
    order=_masked_order,
)
def _triangle(frame: Frame, call: Call) -> None:
    value, option = call.arguments[0], argument_of(call, 1, "k")
    source, first = frame.get(value), as_integer(frame, frame.get(option)) if option else ZERO
    is_inside = operator.ge if call.function is np.triu else operator.le

    def element(point: Point) -> Expr:
        return select(
            is_inside(point.index(source.shape, -1) - point.index(source.shape, -2), first), point.read(source), 0
        )

    frame.define(call.result, formula_for(call.result, source.shape, element, {value: source}, 1))


@lowers(
    half_triangle,
    when=lambda call: has_constant_options(call) and not call.keywords and types.is_inexact(call.arguments[0].type),
    order=_masked_order,
)
def _half_triangle(frame: Frame, call: Call) -> None:
    value, lower = call.arguments
    source = frame.get(value)

    def element(point: Point) -> Expr:
        diagonal, item = point.index(source.shape, -1) - point.index(source.shape, -2), point.read(source)
        return select(diagonal.equals(0), item * 0.5, select(diagonal < 0 if lower.constant else diagonal > 0, item, 0))

    frame.define(call.result, formula_for(call.result, source.shape, element, {value: source}, 2))


def _rolled_axes(call: Call) -> list[int | None] | None:
    """One for each shift, where None stands for all the elements in a row."""
    shift, axis, rank = argument_of(call, 1, "shift"), option_of(call, 2, "axis"), rank_of(call.arguments[0])
    if shift is None or not (takes_array(call) and gives_array(call) and rank and is_shape(shift)):
        return None
    axes = axis if isinstance(axis, tuple) else (axis,)
    count = len(shift.type.items) if isinstance(shift.type, types.Record) else 1
    are_valid = axis is None or all(type(k) is int and -rank <= k < rank for k in axes)
    return [k and k % rank for k in axes] if are_valid and count == len(axes) > 0 else None


def _rolled_order(frame: Frame, call: Call) -> Order:
    return (orders.in_c_order if _rolled_axes(call) == [None] else orders.like_first)(frame, call)


@lowers(np.roll, when=lambda call: _rolled_axes(call) is not None, order=_rolled_order)
def _roll(frame: Frame, call: Call) -> Stored:
    array, shift, axes = frame.stored(call.arguments[0]), argument_of(call, 1, "shift"), _rolled_axes(call)
    assert shift is not None and axes is not None
    for done, (amount, axis) in enumerate(zip(given_lengths(frame, shift), axes), 1):
        result = frame.allocate(array.dtype, array.shape, call.result if done == len(axes) else None)
        source, target = (frame.flattened(x) if axis is None else x for x in (array, result))
        _copy_rolled(frame, source, target, amount, axis or 0)
        array = result
    return array


def _copy_rolled(frame: Frame, array: Stored, result: Stored, amount: Expr, axis: int) -> None:
    """Two block copies, so that each still vectorises."""
    length = array.shape[axis]
    if amount.number is not None and frame.facts.is_ordered(Num(abs(amount.number)), length):
        moved = amount if amount.number >= 0 else length + amount
    else:
        moved = frame.remainder(amount, length)
    for target, source, count in ((moved, ZERO, length - moved), (ZERO, length - moved, moved)):
        arrays.fill(frame, result.part(axis, target, count), array.part(axis, source, count))
