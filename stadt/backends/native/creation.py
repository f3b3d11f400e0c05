"""New arrays: filled, counted, packed, rolled or cut to a triangle."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stadt.backends.loops.terms import INTEGER, ONE, ZERO, Expr, Num, select
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Order, Point, Source
from stadt.backends.native.broadcasting import axes_of, fitted
from stadt.backends.native.frame import Frame
from stadt.backends.native.ranges import steps_between
from stadt.backends.native.registry import (
    argument_of,
    as_integer,
    checked_shape,
    formula_for,
    given_shape,
    gives_array,
    is_shape,
    lowers,
    option_of,
    rank_of,
    takes_array,
)
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.rules.constants import plain_arange
from stadt.rules.conversions import pack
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
        and (takes_array(call) if is_like else is_shape(call.arguments[0]))
    )


def _blank(frame: Frame, result: Value, shape: arrays.Shape) -> None:
    """A small array is zeroed, since it may live in registers, where reading what was never set has no meaning."""
    array = frame.new_array(result, shape)
    if all(length.number is not None for length in shape):
        arrays.fill(frame, array, ZERO)


@lowers(*_FILLS, when=_can_fill, order=orders.like_first)
def _filled(frame: Frame, call: Call) -> None:
    first, number = call.arguments[0], Num(_FILLS[call.op.function])
    shape = frame.get(first).shape if takes_array(call) else given_shape(frame, first)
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


@lowers(np.eye, np.identity, when=lambda call: _has_integers(call, 2 if call.function is np.eye else 1))
def _eye(frame: Frame, call: Call) -> None:
    shape = checked_shape(frame, tuple(as_integer(frame, frame.get(call.positional[k])) for k in (0, -1)))
    frame.define(
        call.result, formula_for(call.result, shape, lambda p: p.index(shape, -2).equals(p.index(shape, -1)), {}, 0)
    )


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


def _can_roll(call: Call) -> bool:
    axis, rank = option_of(call, 2, "axis"), rank_of(call.arguments[0])
    return _has_integer_option(call, 1, "shift") and (
        (axis is None and rank == 1) or (type(axis) is int and -rank <= axis < rank)
    )


@lowers(np.roll, when=_can_roll, order=orders.like_first)
def _roll(frame: Frame, call: Call) -> None:
    """Two block copies, so that each still vectorises."""
    array, shift = frame.stored(call.arguments[0]), argument_of(call, 1, "shift")
    assert shift is not None
    axis = (option_of(call, 2, "axis") or 0) % len(array.shape)
    result, length, amount = (
        frame.new_array(call.result, array.shape),
        array.shape[axis],
        as_integer(frame, frame.get(shift)),
    )
    if amount.number is not None and frame.facts.is_ordered(Num(abs(amount.number)), length):
        moved = amount if amount.number >= 0 else length + amount
    else:
        moved = frame.remainder(amount, length)
    for target, source, count in ((moved, ZERO, length - moved), (ZERO, length - moved, moved)):
        arrays.fill(frame, result.part(axis, target, count), array.part(axis, source, count))
