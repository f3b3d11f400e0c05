"""Copies with their elements repeated, left out or added to, and diagonals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from stadt.backends.loops.terms import FALSE, ONE, ZERO, Expr, Num, converted, product, select
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Order, Point, Shape, Stored
from stadt.backends.native.frame import Frame
from stadt.backends.native.ranges import checked_index
from stadt.backends.native.registry import (
    Plainly,
    argument_of,
    as_integer,
    as_stored,
    axis_of,
    checked_shape,
    formula_for,
    given_lengths,
    gives_array,
    has_only,
    is_shape,
    lowers,
    option_of,
    rank_of,
    takes_array,
)
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value
from stadt.rules.linalg.determinants import log_determinant
from stadt.rules.linalg.solving import solution


def _is_integer(value: Value | None) -> bool:
    return value is not None and types.is_integer(value.type)


def _copies(call: Call) -> bool:
    return gives_array(call) and bool(call.positional) and types.is_numeric(call.arguments[0].type)


def _repeated(frame: Frame, call: Call, source: Stored, counts: Sequence[Expr], are_outer: bool) -> Stored:
    """Each axis is repeated as a whole, if the counts `are_outer`, and otherwise element by element."""
    pairs = [(count, n) if are_outer else (n, count) for count, n in zip(counts, source.shape)]
    split = checked_shape(frame, tuple(length for pair in pairs for length in pair))
    result = frame.new_array(call.result, tuple(map(product, pairs)))
    axes = [axis for k in range(len(pairs)) for axis in ((None, k) if are_outer else (k, None))]
    arrays.fill(frame, result.view(split, arrays.dense_strides(split)), source.permuted(axes))
    return result


def _tiled_order(frame: Frame, call: Call) -> Order:
    """A single tile is a plain copy."""
    if rank_of(call.arguments[0]) < 2:
        return orders.in_c_order(frame, call)
    own, is_copy = orders.like_first(frame, call), orders.decided(frame, product(_tiles(frame, call)).equals(1))
    own = (*[Num(len(own) + 1)] * (rank_of(call.result) - len(own)), *own)
    return tuple(frame.let(select(is_copy, *weights)) for weights in zip(own, orders.in_c_order(frame, call)))


def _tiles(frame: Frame, call: Call) -> Shape:
    counts = given_lengths(frame, call.arguments[1])
    return (*[ONE] * (rank_of(call.result) - len(counts)), *counts)


@lowers(np.tile, when=lambda call: _copies(call) and is_shape(call.arguments[1]), order=_tiled_order)
def _tile(frame: Frame, call: Call) -> Stored:
    source, counts = as_stored(frame, call.arguments[0], types.dtype_of(call.result.type)), _tiles(frame, call)
    source = source.permuted([*[None] * (len(counts) - len(source.shape)), *range(len(source.shape))])
    return _repeated(frame, call, source, counts, are_outer=True)


@lowers(
    np.repeat,
    when=lambda call: (
        _copies(call) and _is_integer(argument_of(call, 1, "repeats")) and axis_of(call, 2) is not NotImplemented
    ),
)
def _repeat(frame: Frame, call: Call) -> Stored:
    source, axis = as_stored(frame, call.arguments[0], types.dtype_of(call.result.type)), axis_of(call, 2)
    source, count = frame.flattened(source) if axis is None else source, _integer(frame, call, 1, "repeats")
    counts = [count if k == (axis or 0) else ONE for k in range(len(source.shape))]
    return _repeated(frame, call, source, counts, are_outer=False)


def _integer(frame: Frame, call: Call, position: int, name: str) -> Expr:
    value = argument_of(call, position, name)
    return as_integer(frame, frame.get(value)) if value else ZERO


def _diagonal_of(frame: Frame, array: Stored, offset: Expr, first: int, second: int) -> Stored:
    """It comes after the other axes."""
    others = [axis for axis in range(len(array.shape)) if axis not in (first, second)]
    row, column = frame.greatest(-offset, ZERO), frame.greatest(offset, ZERO)
    length = frame.greatest(frame.least(array.shape[first] - row, array.shape[second] - column), ZERO)
    down, across = array.strides[first], array.strides[second]
    start = frame.let(select(orders.decided(frame, length > 0), row * down + column * across, ZERO))
    shape, strides = [array.shape[k] for k in others], [array.strides[k] for k in others]
    return array.view([*shape, length], [*strides, down + across], array.offset + start)


def _has_offset(call: Call, name: str) -> bool:
    return takes_array(call) and gives_array(call) and ((k := argument_of(call, 1, name)) is None or _is_integer(k))


def _diagonal_axes(call: Call) -> list[int]:
    """None at all, unless both are constants."""
    given = [
        k if argument_of(call, 2 + k, f"axis{k + 1}") is None else option_of(call, 2 + k, f"axis{k + 1}")
        for k in (0, 1)
    ]
    return [axis % rank_of(call.arguments[0]) for axis in given] if {*map(type, given)} == {int} else []


def _diagonal_order(frame: Frame, call: Call) -> Order:
    order, axes = orders.as_first(frame, call), _diagonal_axes(call)
    return (
        *(weight for k, weight in enumerate(order) if k not in axes),
        reduce(frame.greatest, (order[k] for k in axes)),
    )


@lowers(np.diag, when=lambda call: _has_offset(call, "k") and rank_of(call.arguments[0]) == 2)
@lowers(
    np.diagonal, when=lambda call: _has_offset(call, "offset") and bool(_diagonal_axes(call)), order=_diagonal_order
)
def _diagonal(frame: Frame, call: Call) -> Stored:
    offset = _integer(frame, call, 1, "k" if call.function is np.diag else "offset")
    first, second = _diagonal_axes(call)
    view = _diagonal_of(frame, frame.stored(call.arguments[0]), offset, first, second)
    return frame.store(view, call.result) if call.effect is Effect.PURE else replace(view, writable=FALSE)


@lowers(np.diag, when=lambda call: _has_offset(call, "k") and rank_of(call.arguments[0]) == 1)
def _diagonal_matrix(frame: Frame, call: Call) -> None:
    source, offset = frame.get(call.arguments[0]), _integer(frame, call, 1, "k")
    row, column = frame.greatest(-offset, ZERO), frame.greatest(offset, ZERO)
    size = source.shape[0] + row + column
    arrays.fill(frame, result := frame.new_array(call.result, checked_shape(frame, (size, size))), ZERO)
    arrays.fill(frame, result.view(source.shape, [size + 1], row * size + column), source)


def _edits_one_place(call: Call, names: str) -> bool:
    if not (takes_array(call) and gives_array(call) and has_only(call, names)):
        return False
    axis = axis_of(call, names.count(" "))
    has_axis = type(axis) is int or (axis is None and rank_of(call.arguments[0]) == 1)
    return has_axis and _is_integer(argument_of(call, 1, "obj"))


@lowers(Plainly(np.delete), when=lambda call: _edits_one_place(call, "arr obj axis"), order=orders.fortran_if_first_is)
def _delete(frame: Frame, call: Call) -> None:
    source, axis = frame.stored(call.arguments[0]), axis_of(call, 2) or 0
    gap = checked_index(frame, _integer(frame, call, 1, "obj"), source.shape[axis], axis)
    result = frame.new_array(call.result, source.part(axis, ZERO, frame.greatest(source.shape[axis] - 1, ZERO)).shape)
    with arrays.sweep(frame, result.shape) as point:
        indices = list(point.indices)
        indices[axis] = frame.evaluate(select(indices[axis] < gap, indices[axis], indices[axis] + 1))
        frame.assign(result.at(point.indices), frame.evaluate(source.at(indices)))


def _can_insert(call: Call) -> bool:
    if not (_edits_one_place(call, "arr obj values axis") and rank_of(call.result) == 1 and len(call.positional) > 2):
        return False
    old, _, new = (value.type for value in call.positional[:3])
    return types.is_numeric(new) and len(types.shape_of(new)) < 2 and types.dtype_of(new) == types.dtype_of(old)


@lowers(Plainly(np.insert), when=_can_insert)
def _insert(frame: Frame, call: Call) -> None:
    old, new = frame.stored(call.arguments[0]), frame.flattened(as_stored(frame, call.arguments[2]))
    (length,), (count,), index = old.shape, new.shape, _integer(frame, call, 1, "obj")
    message = "index {} is out of bounds for axis 0 with size {}".format
    frame.fail_if((index < -length) | (index > length), lambda *sizes: IndexError(message(*sizes)), index, length)
    gap, result = frame.let(select(index < 0, index + length, index)), frame.new_array(call.result, (length + count,))
    for start, part in ((ZERO, old.part(0, ZERO, gap)), (gap, new), (gap + count, old.part(0, gap, length - gap))):
        arrays.fill(frame, result.part(0, start, part.shape[0]), part)


@lowers(
    solution,
    log_determinant,
    when=lambda call: not call.keywords and all(types.is_numeric(v.type) for v in (call.result, call.arguments[-1])),
    order=lambda frame, call: orders.like_first(frame, replace(call, arguments=call.arguments[::-1])),
)
def _last_argument(frame: Frame, call: Call) -> Any:
    """These only attach a derivative to a result that has been found."""
    found, dtype = frame.get(call.arguments[-1]), types.dtype_of(call.result.type)
    if not gives_array(call):
        return frame.let(converted(Point(frame, ()).read(found), dtype))
    inputs = {call.arguments[-1]: found}
    return frame.define(call.result, formula_for(call.result, found.shape, lambda point: point.read(found), inputs, 0))
