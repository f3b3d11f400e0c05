"""Sorting, searching and interpolation on small arrays.

Where NumPy's answer depends on its algorithm, as for an unstable sort of ties or a table out of order, Python is asked.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from stadt.backends.loops.terms import FALSE, FLOAT, INTEGER, ONE, ZERO, Expr, Num, binary, converted, product, select
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Stored
from stadt.backends.native.callouts import unless_left_to_python
from stadt.backends.native.frame import Frame
from stadt.backends.native.reductions import is_ever, require_elements
from stadt.backends.native.registry import (
    Plainly,
    as_result,
    as_stored,
    axis_of,
    gives_array,
    has_constant_options,
    has_only,
    lowers,
    option_of,
    place_for,
    rank_of,
)
from stadt.backends.native.scalars import is_finite
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.rules.arrays.calculus import intervals

# Sizes beyond which NumPy's algorithms repay a call of Python.
_SHORT_ROW, _SHORT_TABLE, _FEW_POINTS = 48, 2048, 512


def _are_real(*values: Value | None) -> bool:
    return all(v is not None and types.is_numeric(v.type) and types.kinds_of(v.type) <= {*"biuf"} for v in values)


def _comparable(number: Expr) -> Expr:
    return number if number.dtype.kind == "f" else converted(number, INTEGER)


def _rows(frame: Frame, call: Call, axis: int | None) -> Stored:
    array = frame.stored(call.arguments[0])
    return frame.flattened(array) if axis is None else array.with_last(axis)


def _can_sort(call: Call) -> bool:
    is_plain = len(call.positional) <= 3 and call.named.keys() <= {"axis", "kind", "stable"}
    is_typed = gives_array(call) and _are_real(call.arguments[0]) and has_constant_options(call)
    return is_plain and is_typed and axis_of(call, 1, -1) is not NotImplemented


def _insert_in_order(frame: Frame, keys: Stored, order: Stored, row: list[Expr]) -> None:
    """A stable insertion sort of the positions in one row, which puts NaN last."""
    with frame.counting(keys.shape[-1]) as k:
        key, place = _comparable(frame.evaluate(keys.at([*row, k]))), frame.evaluate(k, "place", is_mutable=True)
        with frame.counting(k):
            earlier = frame.evaluate(order.at([*row, place - 1]))
            other = _comparable(frame.evaluate(keys.at([*row, earlier])))
            frame.leave_if((key >= other) | key.differs(key))
            frame.assign(order.at([*row, place]), earlier)
            frame.assign(place, place - 1)
        frame.assign(order.at([*row, place]), k)


@lowers(np.argsort, when=_can_sort, is_routine=True)
@lowers(Plainly(np.sort), when=_can_sort, order=orders.like_first, is_routine=True)
def _sort(frame: Frame, call: Call) -> Stored:
    axis = axis_of(call, 1, -1)
    keys, gives_keys = _rows(frame, call, axis), call.function is np.sort
    result = place_for(frame, call, keys.shape if axis is None else frame.values[call.arguments[0]].shape)
    is_stable = option_of(call, 2, "kind") in ("stable", "mergesort") or option_of(call, 4, "stable")

    def sort() -> Expr:
        rows = result.with_last(axis or 0)
        order = frame.allocate(INTEGER, keys.shape) if gives_keys else rows
        is_tied = frame.evaluate(FALSE, "is_tied", is_mutable=True)
        with arrays.in_turn(frame, keys.shape[:-1]) as row:
            _insert_in_order(frame, keys, order, row)

            def key(position: Expr) -> Expr:
                return frame.evaluate(keys.at([*row, frame.evaluate(order.at([*row, position]))]))

            if gives_keys:
                with frame.counting(keys.shape[-1]) as k:
                    frame.assign(rows.at([*row, k]), key(k))
            elif not is_stable:
                with frame.counting(keys.shape[-1] - 1) as k:
                    frame.assign(is_tied, is_tied | ~(_comparable(key(k)) < _comparable(key(k + 1))))
        return FALSE if gives_keys or is_stable else is_tied

    is_large = (keys.shape[-1] > _SHORT_ROW) | (product(keys.shape) > _FEW_POINTS)
    unless_left_to_python(frame, call, result, is_large, sort)
    return result


def _can_find_extreme(call: Call) -> bool:
    is_plain = len(call.positional) <= 2 and call.named.keys() <= {"axis", "keepdims"} and has_constant_options(call)
    return is_plain and _are_real(call.arguments[0], call.result) and axis_of(call, 1) is not NotImplemented


@lowers(np.argmax, np.argmin, when=_can_find_extreme)
def _place_of_extreme(frame: Frame, call: Call) -> Any:
    """The first NaN, or else the first of the best."""
    rows, kept = _rows(frame, call, axis := axis_of(call, 1)), rank_of(call.result)
    require_elements(frame, rows.shape[-1])
    shape = list(rows.shape[:-1])
    shape[axis or 0 : axis or 0] = [ONE] * (kept - len(shape))
    result = place_for(frame, call, tuple(shape))
    places = result.view(rows.shape[:-1], arrays.dense_strides(rows.shape[:-1]))

    def search() -> None:
        with arrays.in_turn(frame, places.shape) as row:
            best = frame.evaluate(_comparable(frame.evaluate(rows.at([*row, ZERO]))), "best", is_mutable=True)
            place = frame.evaluate(ZERO, is_mutable=True)
            with frame.counting(rows.shape[-1]) as k:
                item = _comparable(frame.evaluate(rows.at([*row, k])))
                is_better = ~(item <= best if call.op.function is np.argmax else item >= best) & best.equals(best)
                frame.move([best, place], [select(is_better, item, best), select(is_better, k, place)])
            frame.assign(places.at(row), place)

    is_vector = rank_of(call.arguments[0]) == 1 and rows.dtype.kind == "f"  # which a loop may search at every step
    unless_left_to_python(frame, call, result, FALSE if is_vector else rows.shape[-1] > _FEW_POINTS, search)
    found = as_result(frame, call, result)
    if isinstance(found, Expr):
        frame.facts.bound(found, [ZERO], [rows.shape[-1] - 1])
    return found


def _has_neighbours(frame: Frame, table: Stored, test: Callable[[Expr, Expr], Expr]) -> Expr:
    earlier, later = (table.part(0, start, table.shape[0] - 1) for start in (ZERO, ONE))
    return is_ever(frame, later.shape, lambda point: test(point.read(earlier), point.read(later)))


def _count_before(frame: Frame, table: Stored, is_before: Callable[[Expr], Expr]) -> Expr:
    """How many entries come before a point, by bisection without branches. The table has at least one."""
    start, left = (frame.evaluate(value, is_mutable=True) for value in (ZERO, table.shape[0]))
    with frame.counting(Num(64)):
        frame.leave_if(left <= 1)
        half = frame.evaluate(binary("shr", left, 1))
        goes_on = is_before(frame.evaluate(table.at([start + half])))
        frame.move([start, left], [select(goes_on, start + half, start), left - half])
    return frame.evaluate(start + converted(is_before(frame.evaluate(table.at([start]))), INTEGER))


def _table_and_points(call: Call) -> tuple[Value, Value]:
    first, second = call.arguments[:2]
    return (first, second) if call.op.function is np.searchsorted else (second, first)


def _has_table(call: Call) -> bool:
    return (
        len(call.positional) > 1
        and _are_real(*call.arguments[:2], call.result)
        and (rank_of(_table_and_points(call)[0]) == 1)
    )


def _counts_equals(call: Call) -> bool | None:
    """Whether an entry that equals a point comes before it, or None if that is not known."""
    if call.function is np.digitize:
        return {None: True, False: True, True: False}.get(option_of(call, 2, "right"))
    return {None: False, "left": False, "right": True}.get(option_of(call, 2, "side"))


@contextmanager
def _at_each_point(frame: Frame, points: Stored, result: Stored) -> Iterator[tuple[Expr, Any]]:
    """A point, and the place for its result."""
    with arrays.in_turn(frame, points.shape) as indices:
        yield frame.evaluate(points.at(indices)), result.at(indices)


def _is_beyond_search(table: Stored, points: Stored) -> Expr:
    return (table.shape[0] < 2) | (table.shape[0] > _SHORT_TABLE) | (product(points.shape) > _FEW_POINTS)


@lowers(
    np.searchsorted,
    when=lambda call: _has_table(call) and has_only(call, "a v side") and _counts_equals(call) is not None,
    is_routine=True,
)
@lowers(
    np.digitize,
    when=lambda call: _has_table(call) and has_only(call, "x bins right") and _counts_equals(call) is not None,
    is_routine=True,
)
def _search(frame: Frame, call: Call) -> Any:
    dtype = FLOAT if any("f" in types.kinds_of(value.type) for value in call.arguments[:2]) else INTEGER
    table, points = (as_stored(frame, value, dtype) for value in _table_and_points(call))
    result, counts_equals = place_for(frame, call, points.shape), _counts_equals(call)

    def search() -> Expr:
        with _at_each_point(frame, points, result) as (x, place):  # NaN comes after every entry
            frame.assign(
                place, _count_before(frame, table, lambda entry: ~(x < entry if counts_equals else x <= entry))
            )
        return _has_neighbours(frame, table, lambda a, b: ~(a <= b))

    unless_left_to_python(frame, call, result, _is_beyond_search(table, points), search)
    return as_result(frame, call, result)


def _interval(frame: Frame, knots: Stored, x: Expr) -> Expr:
    """The knot before `x`, but never the last."""
    count = _count_before(frame, knots, lambda knot: knot <= x)
    return frame.evaluate(binary("max", binary("min", count, knots.shape[0] - 1) - 1, 0))


def _are_irregular(frame: Frame, knots: Stored) -> Expr:
    return _has_neighbours(frame, knots, lambda a, b: ~((a <= b) & is_finite(b - a)))


@lowers(intervals, when=_has_table, is_routine=True)
def _find_intervals(frame: Frame, call: Call) -> Any:
    knots, points = (as_stored(frame, value, FLOAT) for value in _table_and_points(call))
    result = place_for(frame, call, points.shape)

    def search() -> Expr:
        with _at_each_point(frame, points, result) as (x, place):
            frame.assign(place, _interval(frame, knots, x))
        return _are_irregular(frame, knots)

    unless_left_to_python(frame, call, result, _is_beyond_search(knots, points), search)
    return as_result(frame, call, result)


def _can_interpolate(call: Call) -> bool:
    if not (_has_table(call) and len(call.positional) == len(call.arguments) == 6):
        return False
    heights, *ends, period = call.arguments[2:]
    are_numbers = all(end.holds(None) or (_are_real(end) and not isinstance(end.type, types.Array)) for end in ends)
    return _are_real(heights) and rank_of(heights) == 1 and are_numbers and period.holds(None)


@lowers(Plainly(np.interp), when=_can_interpolate, is_routine=True)
def _interpolate(frame: Frame, call: Call) -> Any:
    """With NumPy's own roundings. It has more than one try at a result that is NaN."""
    points, knots, heights = (as_stored(frame, value, FLOAT) for value in call.arguments[:3])
    result, ends = place_for(frame, call, points.shape), [frame.get(value) for value in call.arguments[3:5]]

    def interpolate() -> Expr:
        is_odd = frame.evaluate(_are_irregular(frame, knots), "is_odd", is_mutable=True)
        with _at_each_point(frame, points, result) as (x, place):
            k = _interval(frame, knots, x)
            x0, x1, y0, y1 = (frame.evaluate(array.at([k + step])) for array in (knots, heights) for step in (0, 1))
            left, right = (own if end is None else converted(end, FLOAT) for end, own in zip(ends, (y0, y1)))
            inside = select(x.equals(x1), y1, select(x.equals(x0), y0, (y1 - y0) / (x1 - x0) * (x - x0) + y0))
            frame.assign(place, y := frame.evaluate(select(x < x0, left, select(x > x1, right, inside))))
            frame.assign(is_odd, is_odd | y.differs(y))
        return is_odd

    is_beyond = _is_beyond_search(knots, points) | knots.shape[0].differs(heights.shape[0])
    unless_left_to_python(frame, call, result, is_beyond, interpolate)
    return as_result(frame, call, result)
