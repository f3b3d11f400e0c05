"""Views with their axes moved, reversed, stretched or regrouped."""

from __future__ import annotations

import itertools
import operator
from dataclasses import replace
from functools import reduce

import numpy as np

from stadt.backends.loops.terms import FALSE, FLOAT, ONE, TRUE, ZERO, Expr, Pointer, product, select
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Order, Shape, Stored
from stadt.backends.native.broadcasting import axes_of, stretched, stretching
from stadt.backends.native.complexes import is_involved
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import (
    checked_shape,
    constant_of,
    given_lengths,
    given_shape,
    gives_array,
    has_constant_options,
    is_shape,
    lowers,
    option_of,
    rank_of,
    takes_array,
)
from stadt.backends.native.unboxing import unfit
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value


def _is_plain_view(call: Call) -> bool:
    return has_constant_options(call) and gives_array(call)


def _takes_number(call: Call) -> bool:
    return bool(call.positional) and isinstance(types.widen(call.arguments[0].type), types.Scalar) and gives_array(call)


def _viewed(frame: Frame, call: Call) -> Stored:
    """The first argument. A number is put in an array of its own."""
    if takes_array(call):
        return frame.stored(call.arguments[0])
    arrays.fill(frame, array := frame.new_array(call.result, ()), frame.get(call.arguments[0]))
    return array


@lowers(np.expand_dims, np.ravel, when=lambda call: _takes_number(call) and all(map(_is_fixed, call.arguments[1:])))
def _with_axes(frame: Frame, call: Call) -> Stored:
    return _viewed(frame, call).permuted([None] * rank_of(call.result))


def _is_fixed(value: Value) -> bool:
    return constant_of(value.type) is not NotImplemented


def _moved_axes(call: Call) -> list[int | None]:
    probe = np.broadcast_to(0, range(2, rank_of(call.arguments[0]) + 2))  # each axis is known by its length
    options = [constant_of(value.type) for value in call.positional[1:]]
    moved = call.function(probe, *options, **{name: constant_of(value.type) for name, value in call.named.items()})
    return [length - 2 if length > 1 else None for length in moved.shape]


def _moved_order(frame: Frame, call: Call) -> Order:
    order = orders.as_first(frame, call)
    return tuple(ZERO if axis is None else order[axis] for axis in _moved_axes(call))


@lowers(
    np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.expand_dims, when=_is_plain_view, order=_moved_order
)
@lowers(np.real, when=lambda call: _is_plain_view(call) and not is_involved(call), order=orders.as_first)
def _reorder(frame: Frame, call: Call) -> Stored:
    return frame.stored(call.arguments[0]).permuted(_moved_axes(call))


@lowers(np.real, np.imag, when=lambda call: _is_plain_view(call) and is_involved(call), order=orders.as_first)
def _part(frame: Frame, call: Call) -> Stored:
    """The same memory, as floats."""
    array = frame.stored(call.arguments[0])
    whole, pointer = array.pointer, Pointer(FLOAT, call.result.name, array.pointer.region)
    pointer.arrivals, pointer.is_tangled, pointer.is_transient = [whole], whole.is_tangled, whole.is_transient
    frame.assign(pointer, whole)
    frame.arrived.add(whole)
    offset = array.offset * 2 + int(call.function is np.imag)
    return replace(array.view(array.shape, [stride * 2 for stride in array.strides], offset), pointer=pointer)


@lowers(np.flip, when=_is_plain_view, order=orders.as_first)
def _flip(frame: Frame, call: Call) -> Stored:
    array, axis = frame.stored(call.arguments[0]), option_of(call, 1, "axis")
    offset, strides = array.offset, list(array.strides)
    for k in range(len(strides)) if axis is None else axis if isinstance(axis, tuple) else (axis,):
        offset, strides[k] = offset + (array.shape[k] - 1) * strides[k], -strides[k]
    return array.view(array.shape, strides, offset)


def _takes_shape(call: Call) -> bool:
    return (
        (takes_array(call) or _takes_number(call))
        and gives_array(call)
        and len(call.positional) == len(call.arguments) == 2
        and is_shape(call.arguments[1])
    )


def _stretched_order(frame: Frame, call: Call) -> Order:
    own = zip(*orders.operand(frame, call.arguments[0])) if takes_array(call) else ()
    weights = [frame.let(select(orders.decided(frame, length.equals(1)), ZERO, weight)) for weight, length in own]
    return (*[ZERO] * (rank_of(call.result) - len(weights)), *weights)


@lowers(
    np.broadcast_to,
    when=lambda call: _takes_shape(call) and rank_of(call.arguments[0]) <= rank_of(call.result),
    order=_stretched_order,
)
def _broadcast(frame: Frame, call: Call) -> Stored:
    array, shape = _viewed(frame, call), given_shape(frame, call.arguments[1])
    array = stretched(
        frame, array, stretching(frame, axes_of(array.shape, call.arguments[0].type), axes_of(shape)), shape
    )
    strides = [ZERO if length == ONE else stride for length, stride in zip(array.shape, array.strides)]
    return replace(array.view(shape, [*[ZERO] * (len(shape) - len(strides)), *strides]), writable=FALSE)


def _with_unknown_length(frame: Frame, lengths: Shape, size: Expr) -> Shape:
    """A negative length stands for whatever is left."""
    unsure = [not frame.facts.is_ordered(ZERO, length) for length in lengths]
    if not any(unsure):
        return lengths
    missing = [length < 0 if maybe else FALSE for length, maybe in zip(lengths, unsure)]
    known = frame.let(product(frame.let(select(gap, ONE, length)) for length, gap in zip(lengths, missing)))
    count = sum((frame.let(select(gap, ONE, 0)) for gap in missing), ZERO)
    frame.fail_if(count > 1, lambda: ValueError("can only specify one unknown dimension"))
    frame.fail_if(known.equals(0) & (count > 0), lambda n: ValueError(f"cannot reshape array of size {n}"), size)
    rest = frame.quotient(size, known)
    return tuple(frame.let(select(gap, rest, length)) for length, gap in zip(lengths, missing))


def _regrouped_order(frame: Frame, call: Call) -> Order:
    """NumPy gives a view, in the source's order, unless a new axis spans two that do not follow each other."""
    if not takes_array(call):
        return orders.in_c_order(frame, call)
    (order, shape), lengths = orders.operand(frame, call.arguments[0]), frame.values[call.result].shape
    if orders.is_c_order(order, shape):
        return orders.in_c_order(frame, call)
    axes = [(weight, product(shape[k + 1 :])) for k, weight in enumerate(order) if shape[k] != ONE]
    steps = [product(lengths[k + 1 :]) for k in range(len(lengths))]
    is_view: Expr = TRUE
    for (outer, step), (inner, _) in itertools.pairwise(axes):
        between = (((outer > other) & (other > inner)) for other, _ in axes)
        follows = (outer > inner) & ~reduce(operator.or_, between)
        is_view &= reduce(operator.or_, (orders.decided(frame, step.equals(own)) for own in steps), follows)
    found = []
    for own, place in zip(steps, orders.c_order(len(lengths))):
        weight: Expr = ZERO
        for source, step in axes[::-1]:
            weight = frame.let(select(orders.decided(frame, own >= step), source, weight))
        found.append(frame.let(select(is_view, weight * len(lengths), ZERO) + place))
    return tuple(found)


@lowers(np.reshape, when=_takes_shape, order=_regrouped_order)
@lowers(
    np.ravel, when=lambda call: takes_array(call) and len(call.arguments) == 1 and types.is_numeric(call.result.type)
)
def _reshape(frame: Frame, call: Call) -> Stored:
    array = _viewed(frame, call)
    size = product(array.shape)
    shape = (
        checked_shape(frame, _with_unknown_length(frame, given_lengths(frame, call.arguments[1]), size))
        if call.function is np.reshape
        else (size,)
    )
    if not frame.facts.are_equal(product(shape), size):
        message = "cannot reshape array of size {} into a shape of size {}".format
        frame.fail_if(product(shape).differs(size), lambda *sizes: ValueError(message(*sizes)), size, product(shape))
    own = [(n, stride) for n, stride in zip(array.shape, array.strides) if n != ONE]
    if [n for n, _ in own] == [n for n in shape if n != ONE]:
        strides = (stride for _, stride in own)
        return array.view(shape, [ZERO if n == ONE else next(strides) for n in shape])
    if call.effect is Effect.VIEW:  # the compiler knows that it is in C order
        for length, stride, wanted in zip(array.shape, array.strides, arrays.dense_strides(array.shape)):
            frame.fail_if((length > 1) & (size > 0) & stride.differs(wanted), unfit)
        return array.view(shape, arrays.dense_strides(shape))
    array = array if arrays.is_dense(frame, array) else frame.store(array, call.result, inner=-1)
    return array.view(shape, arrays.dense_strides(shape))
