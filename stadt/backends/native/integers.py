"""Shifts and lengths in bits of Python's ints, comparisons of shapes, and floats that are cut to integers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from stadt.backends.loops.terms import FALSE, FLOAT, INTEGER, ONE, TRUE, Expr, Num, Op, binary, converted, unary
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Stored
from stadt.backends.native.big_integers import LARGEST_INTEGER
from stadt.backends.native.broadcasting import axes_of, common_axes, stretching
from stadt.backends.native.callouts import leave_to_python
from stadt.backends.native.frame import Frame
from stadt.backends.native.reductions import is_ever
from stadt.backends.native.registry import Lowering, add_lowering, gives_array, has_constant_options, lowers, place_for
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.rules.arrays.layout import common_shape

_MANTISSA, _BIAS = 52, 1023  # of a float


def _takes_ints(call: Call) -> bool:
    return not call.keywords and all(types.class_of(value.type) is int for value in (call.result, *call.arguments))


def _shift_outgrows(call: Call, given: Sequence[Expr]) -> Expr:
    number, count = given
    is_odd = (count < 0) | (count >= LARGEST_INTEGER.bit_length())
    if call.function is operator.rshift:
        return is_odd
    return is_odd | (unary("abs", number) >= binary("shr", Num(LARGEST_INTEGER), count & 63))


def _shift(frame: Frame, call: Call) -> Expr:
    number, count = map(frame.get, call.arguments)
    return frame.evaluate(binary("shl" if call.function is operator.lshift else "shr", number, count), call.result.name)


def _bit_length(frame: Frame, call: Call) -> Expr:
    """The exponent of the same number as a float."""
    bits = Op("bits", INTEGER, converted(unary("abs", frame.get(call.arguments[0])), FLOAT))
    return frame.evaluate(binary("max", binary("shr", bits, _MANTISSA) - (_BIAS - 1), 0), call.result.name)


def _is_inexact_as_float(call: Call, given: Sequence[Expr]) -> Expr:
    return unary("abs", given[0]) > 1 << _MANTISSA


add_lowering(
    Lowering(_takes_ints, _shift, orders.in_c_order, outgrows=_shift_outgrows), operator.lshift, operator.rshift
)
add_lowering(Lowering(_takes_ints, _bit_length, orders.in_c_order, outgrows=_is_inexact_as_float), int.bit_length)


def _is_shape(type_: types.Type) -> bool:
    """Lengths are never big."""
    lengths = type_.items if isinstance(type_, types.Record) and type_.cls is tuple else [types.UNKNOWN]
    return all(types.is_integer(n) and (isinstance(n, types.Const) or getattr(n, "size", None)) for n in lengths)


@lowers(operator.eq, operator.ne, when=lambda call: all(_is_shape(value.type) for value in call.arguments))
def _compare_shapes(frame: Frame, call: Call) -> Expr:
    a, b = ([converted(ONE.like(n), INTEGER) for n in frame.get(value)] for value in call.arguments)
    are_equal = reduce(operator.and_, map(Expr.equals, a, b), TRUE) if len(a) == len(b) else FALSE
    return frame.let(are_equal if call.function is operator.eq else ~are_equal)


@lowers(common_shape, when=lambda call: all(isinstance(value.type, types.Array) for value in call.arguments))
def _common_shape(frame: Frame, call: Call) -> arrays.Shape:
    given = [axes_of(frame.values[value].shape, value.type) for value in call.arguments]
    whole = common_axes(frame, given)
    for own in given:
        stretching(frame, own, whole)
    return tuple(length for length, _ in whole)


def _truncates(call: Call) -> bool:
    is_plain = len(call.arguments) == len(call.positional) == 2 and has_constant_options(call) and gives_array(call)
    return is_plain and types.kinds_of(call.arguments[0].type) == {"f"} and types.dtype_of(call.result.type) == INTEGER


@lowers(np.ndarray.astype, when=_truncates, order=orders.like_first)
def _truncate(frame: Frame, call: Call) -> Stored:
    """What does not fit gives whatever the processor does under NumPy."""
    floats = frame.stored(call.arguments[0])
    arrays.fill(frame, result := place_for(frame, call, floats.shape), floats)
    is_odd = is_ever(frame, floats.shape, lambda point: ~(unary("abs", point.read(floats)) < 2.0**63))
    leave_to_python(frame, call, result, is_odd)
    return result
