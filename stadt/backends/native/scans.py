"""Running sums and products, linear recurrences and folds, in which each element waits for the one before."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.backends.loops.statements import Store
from stadt.backends.loops.terms import COMPLEX, FLOAT, ONE, ZERO, Num, binary, product
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Stored
from stadt.backends.native.callouts import unless_left_to_python
from stadt.backends.native.crossing import COMPUTED
from stadt.backends.native.frame import Frame
from stadt.backends.native.products import term_if_used
from stadt.backends.native.registry import (
    as_result,
    as_stored,
    axis_of,
    constant_of,
    gives_array,
    has_only,
    lowers,
    option_of,
    place_for,
    rank_of,
    takes_array,
)
from stadt.backends.native.ufuncs import has_loop, run_loop
from stadt.backends.native.unboxing import unfit
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.rules.arrays.ufuncs import by_method
from stadt.rules.reductions import recurrence

_FEW_ROWS = 32  # beyond which NumPy, which takes many at a time, repays a call of Python


def _computes_array(call: Call) -> bool:
    return takes_array(call) and gives_array(call) and types.dtype_of(call.result.type) in (*COMPUTED, COMPLEX)


def _with_earlier(frame: Frame, result: Stored, axis: int) -> tuple[Stored, Stored]:
    count = frame.greatest(result.shape[axis] - 1, ZERO)
    return result.part(axis, ONE, count), result.part(axis, ZERO, count)


@lowers(
    np.cumsum,
    np.cumprod,
    when=lambda call: _computes_array(call) and has_only(call, "a axis") and axis_of(call, 1) is not NotImplemented,
    order=orders.like_operands,
)
def _accumulate(frame: Frame, call: Call) -> None:
    axis, is_sum = axis_of(call, 1), call.op.function is np.cumsum
    is_flattened = axis is None and len(types.shape_of(call.arguments[0].type)) != 1
    source = frame.flattened(frame.stored(call.arguments[0])) if is_flattened else frame.get(call.arguments[0])
    arrays.fill(frame, result := frame.new_array(call.result, source.shape), source)
    later, earlier = _with_earlier(frame, result, axis or 0)
    with arrays.sweep(frame, later.shape) as point:
        total = binary("add" if is_sum else "mul", point.read(earlier), point.read(later))
        frame.add(Store(later.at(point.indices), frame.let(total), repeats=True))


@lowers(recurrence, when=lambda call: _computes_array(call) and types.is_inexact(call.result.type))
def _recur(frame: Frame, call: Call) -> None:
    factors, terms = as_stored(frame, call.arguments[0], types.dtype_of(call.result.type)), frame.get(call.arguments[1])
    for own, wanted in zip(factors.shape, terms.shape, strict=True):
        frame.fail_if(own.differs(wanted), unfit)
    arrays.fill(frame, result := frame.new_array(call.result, terms.shape), terms)
    later, earlier = _with_earlier(frame, result, last := len(result.shape) - 1)
    with arrays.sweep(frame, later.shape) as point:
        kept = term_if_used(point.read(factors.part(last, ONE, later.shape[-1])), point.read(earlier))
        frame.add(Store(later.at(point.indices), frame.let(kept + point.read(later)), repeats=True))


def _takes_ufunc_loop(call: Call) -> bool:
    ufunc, method, array, axis, dtype = call.positional
    is_typed = types.is_numeric(call.result.type) and isinstance(array.type, types.Array) and ufunc.is_constant
    if not (is_typed and types.dtype_of(array.type) == types.dtype_of(call.result.type) == FLOAT and dtype.holds(None)):
        return False
    is_along_one = type(constant_of(axis.type)) is int or (axis.holds(None) and rank_of(array) == 1)
    is_plain = all(value.is_constant for value in call.named.values()) and option_of(call, 9, "where") in (None, True)
    is_method = method.is_constant and method.constant in ("reduce", "accumulate")
    return is_method and is_along_one and is_plain and rank_of(array) in (1, 2) and has_loop(ufunc.constant, FLOAT)


@lowers(
    by_method,
    when=lambda call: len(call.positional) == 5 and _takes_ufunc_loop(call),
    order=orders.like_operands,
    is_routine=True,
)
def _fold(frame: Frame, call: Call) -> Any:
    """`ufunc.reduce` or `ufunc.accumulate`, by the ufunc's C loop with its result for an operand, as NumPy does it."""
    ufunc, is_reduction = call.arguments[0].constant, call.arguments[1].constant == "reduce"
    array, initial = frame.stored(call.arguments[2]), option_of(call, 9, "initial")
    initial = ufunc.identity if initial is None and is_reduction else initial
    axis = (call.arguments[3].constant or 0) % len(array.shape)
    kept = [n if k != axis or not is_reduction else ONE for k, n in enumerate(array.shape)]
    is_whole = rank_of(call.result) == len(kept)
    result = place_for(frame, call, tuple(n for k, n in enumerate(kept) if k != axis or is_whole))
    rows, totals = array.with_last(axis), result.view(kept, arrays.dense_strides(kept)).with_last(axis)
    start, step, last = Num(int(initial is None)), ZERO if is_reduction else totals.strides[-1], len(kept) - 1

    def fold() -> None:
        firsts = rows.part(last, ZERO, ONE) if initial is None else Num(initial, FLOAT)
        arrays.fill(frame, totals.part(last, ZERO, ONE), firsts)
        with arrays.in_turn(frame, rows.shape[:-1]) as row, frame.when(rows.shape[-1] > start):
            total, term = totals.at([*row, ZERO]).index, rows.at([*row, start]).index
            operands = totals.view((), (), total), rows.view((), (), term), totals.view((), (), total + step)
            run_loop(frame, ufunc, operands, [rows.shape[-1] - start], [step, rows.strides[-1], step])

    is_large = product(rows.shape[:-1]) > _FEW_ROWS
    unless_left_to_python(frame, call, result, rows.shape[-1].equals(0) | is_large, fold)
    return as_result(frame, call, result)
