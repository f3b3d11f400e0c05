"""Counts, and arrays whose length depends on the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.backends.loops.statements import Accumulate
from stadt.backends.loops.terms import BOOLEAN, FLOAT, INTEGER, ONE, ZERO, Expr, binary, converted, product
from stadt.backends.native import arrays
from stadt.backends.native.arrays import Computed, Stored
from stadt.backends.native.big_integers import LARGEST_INTEGER
from stadt.backends.native.callouts import unless_left_to_python
from stadt.backends.native.frame import Frame
from stadt.backends.native.reductions import is_ever, total_of
from stadt.backends.native.registry import (
    Plainly,
    as_integer,
    as_stored,
    gives_array,
    lowers,
    place_for,
    raised_by,
    rank_of,
    takes_array,
)
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.rules.arrays.statistics import weighted_counts

_FEW_ELEMENTS = 2048  # beyond which NumPy's search without branches repays a call of Python


def _takes_one_real_array(call: Call) -> bool:
    is_real = takes_array(call) and rank_of(call.arguments[0]) > 0 and "c" not in types.kinds_of(call.arguments[0].type)
    return is_real and len(call.arguments) == 1


def _count_of_nonzero(frame: Frame, array: Stored) -> Expr:
    marks = Computed(BOOLEAN, array.shape, lambda point: converted(point.read(array), BOOLEAN))
    frame.facts.bound(count := total_of(frame, marks, "add", INTEGER, "count"), [ZERO], [product(array.shape)])
    return count


@lowers(np.count_nonzero, when=_takes_one_real_array)
def _count_nonzero(frame: Frame, call: Call) -> Expr:
    return _count_of_nonzero(frame, frame.stored(call.arguments[0]))


def _note_positions(frame: Frame, array: Stored, positions: Sequence[Stored]) -> None:
    found = frame.evaluate(ZERO, "found", is_mutable=True)
    with (
        arrays.in_turn(frame, array.shape) as indices,
        frame.when(converted(frame.evaluate(array.at(indices)), BOOLEAN)),
    ):
        for row, index in zip(positions, indices):
            frame.assign(row.at([found]), index)
        frame.assign(found, found + 1)


@lowers(np.flatnonzero, np.nonzero, when=_takes_one_real_array, is_routine=True)
def _find_nonzero(frame: Frame, call: Call) -> Any:
    array = frame.stored(call.arguments[0])
    array = frame.flattened(array) if gives_array(call) else array
    shape = (_count_of_nonzero(frame, array),)
    rows = tuple(frame.allocate(INTEGER, shape, call.result, is_object=not gives_array(call)) for _ in array.shape)
    result = rows[0] if gives_array(call) else rows
    is_large = product(array.shape) > _FEW_ELEMENTS
    unless_left_to_python(frame, call, result, is_large, lambda: _note_positions(frame, array, rows))
    return result


def _bins_and_weights(call: Call) -> tuple[Value, Value]:
    first, second = call.arguments[:2]
    return (second, first) if call.function is weighted_counts else (first, second)


def _can_count_bins(call: Call) -> bool:
    (bins, weights), least = _bins_and_weights(call), call.arguments[2]
    are_real = weights.holds(None) or (rank_of(weights) == 1 and "c" not in types.kinds_of(weights.type))
    is_typed = gives_array(call) and rank_of(bins) == 1 and types.kinds_of(bins.type) <= {"i", "u"}
    return is_typed and are_real and types.is_integer(least.type)


@lowers(Plainly(np.bincount), weighted_counts, when=_can_count_bins, is_routine=True)
def _count_bins(frame: Frame, call: Call) -> Stored:
    (indices, weights), least = _bins_and_weights(call), as_integer(frame, frame.get(call.arguments[2]))
    bins, terms = as_stored(frame, indices, INTEGER), ONE if weights.holds(None) else as_stored(frame, weights, FLOAT)
    frame.fail_if(least < 0, lambda: raised_by(np.bincount, [0], None, -1))
    frame.fail_if(is_ever(frame, bins.shape, lambda point: point.read(bins) < 0), lambda: raised_by(np.bincount, [-1]))
    if isinstance(terms, Stored):
        misfits = terms.shape[0].differs(bins.shape[0]) & (bins.shape[0] > 0)
        frame.fail_if(misfits, lambda: raised_by(np.bincount, [0], [1, 1]))
    highest = total_of(frame, bins, "maximum", INTEGER, None)
    frame.fail_if(highest >= LARGEST_INTEGER, MemoryError)
    length = frame.evaluate(binary("max", highest + 1, least))
    frame.facts.bound(length, [ZERO])
    arrays.fill(frame, result := place_for(frame, call, (length,)), ZERO)
    with arrays.sweep(frame, bins.shape) as point:
        frame.add(Accumulate(result.pointer[point.read(bins)], "add", point.read(terms), repeats=True))
    return result
