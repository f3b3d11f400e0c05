"""Reads and writes of array elements and slices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.backends.loops.terms import BOOLEAN, COMPLEX, ONE, TRUE, ZERO, Expr
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Order, Shape, Source, Stored
from stadt.backends.native.broadcasting import axes_of, fitted
from stadt.backends.native.callouts import leave_to_python
from stadt.backends.native.crossing import COMPUTED
from stadt.backends.native.frame import Frame
from stadt.backends.native.ranges import Steps, checked_index, sliced
from stadt.backends.native.registry import as_integer, as_result, gives_array, lowers, place_for, rank_of, takes_array
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Array, Record
from stadt.rules.indexing import add_at
from stadt.runtime import shadows
from stadt.specialise.calls.subscripts import is_basic

_ADDITIONS: dict[Any, str] = {
    add_at: "add",
    shadows.add_into: "add",
    shadows.accumulate: "add",
    shadows.subtract_from: "sub",
}


def part_types(index: types.Type) -> tuple[types.Type, ...]:
    return index.items if isinstance(index, Record) and index.cls is not slice else (index,)


def index_parts(frame: Frame, index: Value) -> list[Any]:
    """Each is None, an ellipsis, an integer, an array, or the three bounds of a slice."""
    given = frame.concrete(index)
    return list(given) if part_types(index.type) != (index.type,) else [given]


def subscripted(frame: Frame, array: Stored, parts: Sequence[Any]) -> Stored:
    parts = parts if any(part is ... for part in parts) else [*parts, ...]
    spare = len(array.shape) - sum(part is not None and part is not ... for part in parts)
    offset, axis, kept = array.offset, 0, list[tuple[Steps, Expr, Expr]]()  # with the axis's own length and stride
    for part in parts:
        if part is None:
            kept.append((Steps(ZERO, ONE, ONE), ONE, ZERO))
        for each in [(None,) * 3] * spare if part is ... else [part] * (part is not None):
            length, stride = array.shape[axis], array.strides[axis]
            if isinstance(each, tuple):
                bounds = (bound and as_integer(frame, bound) for bound in each)
                kept.append((sliced(frame, length, *bounds) if any(each) else Steps(ZERO, ONE, length), length, stride))
            else:
                offset += checked_index(frame, as_integer(frame, each), length, axis) * stride
            axis += 1
    whole = array.view([length for _, length, _ in kept], [stride for *_, stride in kept], offset)
    start = sum((steps.start * stride for steps, _, stride in kept), offset)
    view = array.view(
        [frame.facts.normal(s.count) for s, *_ in kept], [s.step * stride for s, _, stride in kept], start
    )
    starts = tuple(steps.start.number if steps.step == ONE else None for steps, *_ in kept)
    return view if None in starts else replace(view, slice_of=(whole, starts))  # type: ignore[arg-type]


def fits_axes(parts: tuple[types.Type, ...], rank: int) -> bool:
    used = sum(
        len(p.shape) if isinstance(p, Array) and p.dtype.kind == "b" else p not in (types.Const(None), types.Const(...))
        for p in parts
    )
    return used <= rank and parts.count(types.Const(...)) <= 1


def has_enough_axes(call: Call) -> bool:
    return takes_array(call) and fits_axes(part_types(call.arguments[1].type), rank_of(call.arguments[0]))


def _is_basic(call: Call) -> bool:
    return is_basic(call.arguments[1].type) and has_enough_axes(call)


def axes_used_by(part: Any) -> int:
    return (
        len(part.shape) if isinstance(part, Stored) and part.dtype == BOOLEAN else part is not None and part is not ...
    )


def subscripted_order(frame: Frame, call: Call) -> Order:
    """The axes that index arrays make lie outside all the others."""
    order, parts = orders.as_first(frame, call), index_parts(frame, call.arguments[1])
    kept, places, axis = list[Expr](), dict[int, int](), 0
    for position, part in enumerate(parts if any(part is ... for part in parts) else [*parts, ...]):
        width = len(order) - sum(map(axes_used_by, parts)) if part is ... else axes_used_by(part)
        if isinstance(part, (Stored, Expr)):
            places[position] = len(kept)
        else:
            kept += [ZERO] if part is None else order[axis : axis + width]
        axis += width
    if not (rank := rank_of(call.result) - len(kept)):
        return tuple(kept)
    first = min(places.values()) if max(places) - min(places) < len(places) else 0
    lists = [part for part in parts if isinstance(part, Stored) and part.dtype != BOOLEAN]
    given = [(orders.order_of(frame, part), part.shape) for part in lists] if not kept else []
    inner = orders.without_gaps(frame, tuple(kept))
    return (*inner[:first], *(w + len(kept) for w in orders.common_order(frame, given, rank)), *inner[first:])


@lowers(operator.getitem, when=_is_basic, order=subscripted_order)
def _getitem(frame: Frame, call: Call) -> Any:
    view = subscripted(frame, frame.stored(call.arguments[0]), index_parts(frame, call.arguments[1]))
    return view if gives_array(call) else frame.evaluate(view.at(()), call.result.name)


def can_store(call: Call) -> bool:
    target, value = call.arguments[0].type, call.arguments[-1].type
    if not (isinstance(target, Array) and types.is_numeric(value)):
        return False
    if call.function is operator.setitem and target.dtype == types.dtype_of(value):
        return True
    is_arithmetic = target.dtype in (COMPLEX, *COMPUTED[: 4 if call.function is operator.setitem else 3])
    return is_arithmetic and bool(np.can_cast(types.dtype_of(value), target.dtype, "same_kind"))


def _is_same(a: Stored, b: Stored) -> bool:
    return (a.pointer, a.offset, a.shape, a.strides) == (
        b.pointer,
        b.offset,
        b.shape,
        b.strides,
    ) and not a.pointer.is_tangled


def to_be_written(frame: Frame, call: Call, target: Stored, shape: Shape, is_in_step: bool) -> Source:
    """The value of a write, fitted to `shape`. NumPy reads all of it before it writes any."""
    value = call.arguments[-1]
    frame.fail_if(~target.writable, lambda: ValueError("assignment destination is read-only"))
    source: Source = frame.get(value)
    frame.hot.update([target.pointer] if frame.depth and target.shape else [])
    frame.settle(lambda _, array: array.pointer.may_meet(target.pointer))
    if isinstance(source, Expr):
        return source
    source = frame.values[value]
    overlapping = [array for array in arrays.arrays_in(source) if array.pointer.may_meet(target.pointer)]
    extra = max(len(source.shape) - len(shape), 0)
    if not all(is_in_step and _is_same(array, target) for array in overlapping) or (
        extra and isinstance(source, Computed)
    ):
        source = frame.store(source)
    if isinstance(source, Stored) and extra:
        for length in source.shape[:extra]:
            is_rejected = length.differs(1) if call.function is operator.setitem else ONE > 0
            frame.fail_if(is_rejected, lambda: ValueError("could not broadcast the value to fewer axes"))
        source = source.permuted(range(extra, len(source.shape)))
    return fitted(frame, value, source, axes_of(shape, call.arguments[0].type if len(call.arguments) == 2 else None))


@lowers(
    operator.setitem, *_ADDITIONS, when=lambda call: can_store(call) and (len(call.arguments) == 2 or _is_basic(call))
)
def _write(frame: Frame, call: Call) -> None:
    array, *index, _ = call.arguments
    target = subscripted(frame, frame.stored(array), index_parts(frame, index[0])) if index else frame.stored(array)
    source = to_be_written(frame, call, target, target.shape, is_in_step=True)
    if call.function is operator.setitem:
        arrays.fill(frame, target, source)
    else:
        arrays.combine(frame, target, _ADDITIONS[call.op.function], source)


@lowers(shadows.take, when=lambda call: takes_array(call) and gives_array(call) == bool(rank_of(call.arguments[0])))
def _take(frame: Frame, call: Call) -> Stored | Expr:
    """Python shares out an element that the shadow names twice."""
    shadow = frame.stored(call.arguments[0])
    frame.settle(lambda _, array: array.pointer.may_meet(shadow.pointer))
    result = place_for(frame, call, shadow.shape)
    if shadow.pointer.is_tangled and shadow.shape:
        leave_to_python(frame, call, result, TRUE)
    else:
        arrays.fill(frame, result, shadow)
        arrays.fill(frame, shadow, ZERO)
    return as_result(frame, call, result)
