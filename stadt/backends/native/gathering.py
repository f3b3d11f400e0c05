"""Reads and writes through integer arrays and masks. An index is first checked, and turned into offsets."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from stadt.backends.loops.statements import Accumulate, Store
from stadt.backends.loops.terms import BOOLEAN, INTEGER, ZERO, Expr, Load, converted
from stadt.backends.native import arrays
from stadt.backends.native.arrays import Point, Shape, Stored
from stadt.backends.native.broadcasting import axes_of, common_axes, stretched, stretching
from stadt.backends.native.frame import Frame
from stadt.backends.native.ranges import checked_index
from stadt.backends.native.reductions import total_of
from stadt.backends.native.registry import as_integer, gives_array, lowers
from stadt.backends.native.subscripts import (
    axes_used_by,
    can_store,
    has_enough_axes,
    index_parts,
    part_types,
    subscripted,
    subscripted_order,
    to_be_written,
)
from stadt.ir.nodes import Call
from stadt.ir.types import Array
from stadt.rules.indexing import add_at
from stadt.specialise.calls.subscripts import is_basic

_WHOLE = (None, None, None)


def _is_advanced(call: Call) -> bool:
    parts = part_types(call.arguments[1].type)
    lists = [part for part in parts if isinstance(part, Array)]
    kinds = {part.dtype.kind for part in lists}
    is_typed = all(part.shape if isinstance(part, Array) else is_basic(part) for part in parts)
    return (
        bool(lists)
        and is_typed
        and (kinds <= {"i", "u"} or (kinds == {"b"} and len(lists) == 1))
        and has_enough_axes(call)
    )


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


def _offsets(frame: Frame, lists: Sequence[Stored], array: Stored, axes: Sequence[int]) -> Stored:
    """`array` has the axes that `lists` index, which are `axes` of the user's."""
    if lists[0].dtype == BOOLEAN:
        return _offsets_of_mask(frame, lists[0], array)
    whole = common_axes(frame, [axes_of(part.shape) for part in lists])
    offsets = frame.allocate(INTEGER, tuple(length for length, _ in whole))
    lists = [stretched(frame, part, stretching(frame, axes_of(part.shape), whole), offsets.shape) for part in lists]
    with arrays.sweep(frame, offsets.shape) as point:
        offset: Expr = ZERO
        for part, length, stride, axis in zip(lists, array.shape, array.strides, axes):
            offset += checked_index(frame, as_integer(frame, point.read(part)), length, axis) * stride
        frame.assign(offsets.at(point.indices), offset)
    return offsets


def _selection(frame: Frame, call: Call) -> tuple[Stored, Shape, Callable[[Point], Load]]:
    """The array, the shape of what is selected from it, and where each selected element is."""
    array, parts = frame.stored(call.arguments[0]), index_parts(frame, call.arguments[1])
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

    return array, (*rest.shape[:first], *offsets.shape, *rest.shape[first:]), place


@lowers(operator.getitem, when=lambda call: gives_array(call) and _is_advanced(call), order=subscripted_order)
def _gather(frame: Frame, call: Call) -> None:
    _, shape, place = _selection(frame, call)
    result = frame.new_array(call.result, shape)
    with arrays.sweep(frame, shape) as point:
        frame.assign(result.at(point.indices), frame.evaluate(place(point)))


@lowers(operator.setitem, add_at, when=lambda call: can_store(call) and _is_advanced(call))
def _scatter(frame: Frame, call: Call) -> None:
    """In order, so that the last of repeated writes wins."""
    array, shape, place = _selection(frame, call)
    source = to_be_written(frame, call, array, shape, is_in_step=False)
    with arrays.sweep(frame, shape) as point:
        value, target = frame.let(converted(point.read(source), array.dtype)), place(point)
        frame.add(Accumulate(target, "add", value, True) if call.function is add_at else Store(target, value, True))
