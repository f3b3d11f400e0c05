"""Reads and writes through integer arrays and masks. An index is first checked, and turned into offsets."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from stadt.backends.loops.statements import Accumulate, Store
from stadt.backends.loops.terms import BOOLEAN, INTEGER, ONE, ZERO, Expr, Load, converted
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Point, Shape, Stored
from stadt.backends.native.broadcasting import axes_of, common_axes, stretched, stretching
from stadt.backends.native.frame import Frame
from stadt.backends.native.ranges import checked_index
from stadt.backends.native.reductions import total_of
from stadt.backends.native.registry import (
    as_integer,
    as_result,
    axis_of,
    given_shape,
    gives_array,
    has_only,
    is_shape,
    lowers,
    option_of,
    rank_of,
    takes_array,
)
from stadt.backends.native.subscripts import (
    axes_used_by,
    can_store,
    fits_axes,
    has_enough_axes,
    index_parts,
    part_types,
    subscripted,
    subscripted_order,
    to_be_written,
)
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.ir.types import Array, Record
from stadt.rules.indexing import add_at
from stadt.runtime.shadows import last_writes
from stadt.specialise.calls.subscripts import is_basic

_WHOLE = (None, None, None)


def _has_index_arrays(parts: Sequence[types.Type]) -> bool:
    lists = [part for part in parts if isinstance(part, Array)]
    kinds = {part.dtype.kind for part in lists}
    is_typed = all(part.shape if isinstance(part, Array) else is_basic(part) for part in parts)
    return bool(lists) and is_typed and (kinds <= {"i", "u"} or (kinds == {"b"} and len(lists) == 1))


def _is_advanced(call: Call) -> bool:
    return _has_index_arrays(part_types(call.arguments[1].type)) and has_enough_axes(call)


def _offsets_of_mask(frame: Frame, mask: Stored, array: Stored) -> Stored:
    def mismatch(size: int, given: int) -> BaseException:
        return IndexError(f"boolean index did not match indexed array: the axis has size {size} and the index {given}")

    for size, given in zip(array.shape, mask.shape):
        if not frame.facts.are_equal(size, given):
            frame.fail_if(size.differs(given), mismatch, size, given)
    count = total_of(frame, mask, "add", INTEGER, "count")
    frame.facts.bound(count, [ZERO])
    offsets, found = frame.allocate(INTEGER, (count,)), frame.evaluate(ZERO, "found", is_mutable=True)
    with ExitStack() as loops:
        indices = [loops.enter_context(frame.counting(length)) for length in mask.shape]
        with frame.when(frame.evaluate(mask.at(indices))):
            frame.assign(offsets.pointer[found], array.at(indices).index)
            frame.assign(found, found + 1)
    return offsets


def _unlike_indices(a: int, b: int) -> BaseException:
    return IndexError(f"shape mismatch: indexing arrays could not be broadcast together with lengths {a} and {b}")


def _offsets(frame: Frame, lists: Sequence[Stored], array: Stored, axes: Sequence[int]) -> Stored:
    """`array` has the axes that `lists` index, which are `axes` of the user's."""
    if lists[0].dtype == BOOLEAN:
        return _offsets_of_mask(frame, lists[0], array)
    whole = common_axes(frame, [axes_of(part.shape) for part in lists])
    offsets = frame.allocate(INTEGER, tuple(length for length, _ in whole))
    unsure = [stretching(frame, axes_of(part.shape), whole, _unlike_indices) for part in lists]
    lists = [stretched(frame, *pair, offsets.shape) for pair in zip(lists, unsure)]
    with arrays.sweep(frame, offsets.shape) as point:
        offset: Expr = ZERO
        for part, length, stride, axis in zip(lists, array.shape, array.strides, axes):
            offset += checked_index(frame, as_integer(frame, point.read(part)), length, axis) * stride
        frame.assign(offsets.at(point.indices), offset)
    return offsets


def _selection(frame: Frame, array: Stored, parts: Sequence[Any]) -> tuple[Shape, Callable[[Point], Load]]:
    """The shape of what is selected from the array, and where each selected element is."""
    spare, kept, used = len(array.shape) - sum(map(axes_used_by, parts)), 0, 0
    basic, taken, own = list[Any](), list[int](), list[int]()
    advanced = [k for k, part in enumerate(parts) if isinstance(part, (Stored, Expr))]
    for position, part in enumerate(parts):
        if position == advanced[0]:
            first = kept if advanced[-1] - position < len(advanced) else 0  # scattered ones come first
        if isinstance(part, Stored):
            taken += range(kept, kept + axes_used_by(part))
            own.append(used)
        basic += [_WHOLE] * axes_used_by(part) if isinstance(part, Stored) else [part]
        kept += spare if part is ... else 0 if isinstance(part, Expr) else max(axes_used_by(part), 1)
        used += spare if part is ... else axes_used_by(part)
    view = subscripted(frame, array, basic)
    indexed, rest = view.permuted(taken), view.permuted([k for k in range(len(view.shape)) if k not in taken])
    offsets = _offsets(
        frame,
        [part for part in parts if isinstance(part, Stored)],
        indexed.view(indexed.shape, indexed.strides, ZERO),
        own,
    )
    last = first + len(offsets.shape)

    def place(point: Point) -> Load:
        offset = frame.evaluate(offsets.at(point.indices[first:last]))
        return rest.pointer[rest.at((*point.indices[:first], *point.indices[last:])).index + offset]

    return (*rest.shape[:first], *offsets.shape, *rest.shape[first:]), place


def _gathered(frame: Frame, call: Call, array: Stored, parts: Sequence[Any]) -> Stored:
    shape, place = _selection(frame, array, parts)
    result = frame.new_array(call.result, shape)
    with arrays.sweep(frame, shape) as point:
        frame.assign(result.at(point.indices), frame.evaluate(place(point)))
    return result


@lowers(operator.getitem, when=lambda call: gives_array(call) and _is_advanced(call), order=subscripted_order)
def _gather(frame: Frame, call: Call) -> Stored:
    return _gathered(frame, call, frame.stored(call.arguments[0]), index_parts(frame, call.arguments[1]))


def _has_indices(call: Call) -> bool:
    is_typed = takes_array(call) and len(call.positional) > 1 and types.is_numeric(call.result.type)
    return is_typed and types.is_numeric(call.arguments[1].type) and types.kinds_of(call.arguments[1].type) <= {*"iu"}


def _can_take(call: Call) -> bool:
    is_plain = has_only(call, "a indices axis mode") and len(call.positional) < 4
    is_strict = option_of(call, 4, "mode") in (None, "raise")
    return _has_indices(call) and is_plain and is_strict and axis_of(call, 2) is not NotImplemented


@lowers(np.take, when=_can_take)
def _take(frame: Frame, call: Call) -> Stored | Expr:
    array, index, axis = frame.stored(call.arguments[0]), frame.concrete(call.arguments[1]), axis_of(call, 2)
    index = frame.evaluate(index.at(())) if isinstance(index, Stored) and not index.shape else index
    array, parts = frame.flattened(array) if axis is None else array, [*[_WHOLE] * (axis or 0), index]
    if isinstance(index, Stored):
        return _gathered(frame, call, array, parts)
    part = subscripted(frame, array, parts)
    return frame.store(part, call.result, inner=-1) if gives_array(call) else as_result(frame, call, part)


@lowers(
    np.take_along_axis,
    when=lambda call: (
        _has_indices(call)
        and rank_of(call.arguments[0]) == rank_of(call.arguments[1])
        and type(axis_of(call, 2, -1)) is int
    ),
    order=lambda frame, call: orders.common_order(
        frame, orders.operands(frame, call.arguments[1:2]), rank_of(call.result)
    ),
)
def _take_along_axis(frame: Frame, call: Call) -> Stored:
    array, indices, axis = *map(frame.stored, call.arguments[:2]), axis_of(call, 2, -1)

    def positions(other: int) -> Stored:
        shape = (array.shape[other], *[ONE] * (len(array.shape) - other - 1))
        return frame.store(Computed(INTEGER, shape, lambda point: point.index(shape, -len(shape))))

    return _gathered(frame, call, array, [indices if k == axis else positions(k) for k in range(len(array.shape))])


def _can_find_last_writes(call: Call) -> bool:
    shape, parts = call.arguments[0].type, tuple(value.type for value in call.arguments[1:])
    is_typed = gives_array(call) and isinstance(shape, Record) and is_shape(call.arguments[0])
    return is_typed and _has_index_arrays(parts) and fits_axes(parts, len(part_types(shape)))


@lowers(last_writes, when=_can_find_last_writes)
def _last_writes(frame: Frame, call: Call) -> None:
    """Only the elements that the index names are touched."""
    writers = frame.allocate(INTEGER, given_shape(frame, call.arguments[0]))
    shape, place = _selection(frame, writers, [*map(frame.concrete, call.arguments[1:])])
    result = frame.new_array(call.result, shape)
    with arrays.sweep(frame, shape) as point:
        frame.add(Store(place(point), result.at(point.indices).index, repeats=True))
    with arrays.sweep(frame, shape) as point:
        own = result.at(point.indices)
        frame.assign(own, frame.evaluate(place(point)).equals(own.index))


@lowers(operator.setitem, add_at, when=lambda call: can_store(call) and _is_advanced(call))
def _scatter(frame: Frame, call: Call) -> None:
    """In order, so that the last of repeated writes wins."""
    array = frame.stored(call.arguments[0])
    shape, place = _selection(frame, array, index_parts(frame, call.arguments[1]))
    source = to_be_written(frame, call, array, shape, is_in_step=False)
    with arrays.sweep(frame, shape) as point:
        value, target = frame.let(converted(point.read(source), array.dtype)), place(point)
        frame.add(Accumulate(target, "add", value, True) if call.function is add_at else Store(target, value, True))
