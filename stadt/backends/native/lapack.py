"""Dense linear algebra, by the C loops that `numpy.linalg` itself calls.

So results agree with NumPy's to the bit at every size, and the same matrices count as singular.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError, _umath_linalg

from stadt.backends.loops.terms import COMPLEX, FLOAT, INTEGER, ONE, ZERO, Dtype, Expr, Num, Var, unary
from stadt.backends.native import arrays
from stadt.backends.native.arrays import Computed, Shape, Stored
from stadt.backends.native.broadcasting import axes_of, common_axes, stretched, stretching
from stadt.backends.native.callouts import leave_to_python, unless_left_to_python
from stadt.backends.native.frame import Frame
from stadt.backends.native.reductions import is_ever
from stadt.backends.native.registry import as_result, as_stored, lowers, option_of, place_for, raised_by, rank_of
from stadt.backends.native.scalars import is_finite
from stadt.backends.native.ufuncs import has_loop, run_loop
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.rules.linalg.determinants import cofactors, sign_and_logarithm
from stadt.rules.linalg.triangular_factors import SMALLEST_BLOCK, lower_inverse

_SINGULAR, _INDEFINITE = "Singular matrix", "Matrix is not positive definite"


def _dtype(call: Call) -> Dtype:
    """NumPy works in double precision, whatever it is given."""
    return COMPLEX if types.dtype_of(call.result.type).kind == "c" else FLOAT


def _takes_matrices(call: Call) -> bool:
    """One, or a stack along one axis."""
    is_typed = types.is_numeric(call.result.type) and rank_of(call.arguments[0]) in (2, 3)
    return is_typed and bool(call.positional) and has_loop(_umath_linalg.inv, _dtype(call))


def _takes_real_matrices(call: Call) -> bool:
    return _takes_matrices(call) and _dtype(call) == FLOAT


def _square(frame: Frame, call: Call) -> Stored:
    matrix = as_stored(frame, call.arguments[0], _dtype(call))
    *batch, rows, columns = matrix.shape
    if not frame.facts.are_equal(rows, columns):
        frame.fail_if(rows.differs(columns), lambda: LinAlgError("Last 2 dimensions of the array must be square"))
    return matrix.view([*batch, *[columns if rows.number is None else rows] * 2], matrix.strides)


def run_routine(
    frame: Frame, name: str, operands: Sequence[tuple[Stored, int]], lengths: Shape, complaint: str | None = None
) -> None:
    """Each operand comes with the rank of its core, and the last has the length of the stack, if there is one."""
    ufunc, (last, rank) = getattr(_umath_linalg, name), operands[-1]
    given, failed = [array for array, _ in operands], Var(INTEGER, "failed") if complaint else None
    outer = [
        array.strides[0] if len(array.shape) > core and array.shape[0] != ONE else ZERO for array, core in operands
    ]
    inner = [stride for array, core in operands for stride in array.strides[len(array.shape) - core :]]
    run_loop(frame, ufunc, given, [last.shape[0] if len(last.shape) > rank else ONE, *lengths], outer + inner, failed)
    if failed is not None:
        frame.fail_if(failed.differs(0), partial(LinAlgError, complaint))


def _place(frame: Frame, call: Call, shape: Shape) -> Stored:
    is_final = types.dtype_of(call.result.type) == _dtype(call)
    return place_for(frame, call, shape) if is_final else frame.allocate(_dtype(call), shape)


def _rounded(frame: Frame, call: Call, found: Stored) -> Any:
    """What was computed in a `_place`, as the value of the call."""
    if found.dtype != types.dtype_of(call.result.type):
        exact, found = found, place_for(frame, call, found.shape)
        arrays.fill(frame, found, exact)
    return as_result(frame, call, found)


def _mismatch(rank: int, size: int, rows: int) -> BaseException:
    return raised_by(np.linalg.solve, np.broadcast_to(1.0, (size, size)), np.ones((rows, 1)[:rank]))


@lowers(
    np.linalg.solve,
    when=lambda call: _takes_matrices(call) and not call.keywords and 0 < rank_of(call.arguments[1]) < 4,
    is_routine=True,
)
def _solve(frame: Frame, call: Call) -> Any:
    a, b = _square(frame, call), as_stored(frame, call.arguments[1], _dtype(call))
    core = (size := a.shape[-1], *b.shape[-1:] * (len(b.shape) > 1))
    if not frame.facts.are_equal(size, rows := b.shape[-len(core)]):
        frame.fail_if(size.differs(rows), partial(_mismatch, len(core)), size, rows)
    stacks = [axes_of(x.shape, value.type)[:-2] for x, value in zip((a, b), call.arguments)]
    whole = common_axes(frame, stacks)
    batch = tuple(length for length, _ in whole)
    a, b = (
        stretched(frame, x, [*stretching(frame, own, whole), False, False], (*batch, *x.shape[-2:])) if own else x
        for x, own in zip((a, b), stacks)
    )
    x, rank = _place(frame, call, (*batch, *core)), len(core)
    run_routine(frame, "solve1" if rank == 1 else "solve", [(a, 2), (b, rank), (x, rank)], core, _SINGULAR)
    return _rounded(frame, call, x)


def _matrix_from(frame: Frame, call: Call, name: str, complaint: str) -> Any:
    a = _square(frame, call)
    run_routine(frame, name, [(a, 2), (result := _place(frame, call, a.shape), 2)], a.shape[-1:], complaint)
    return _rounded(frame, call, result)


@lowers(np.linalg.inv, when=_takes_matrices, is_routine=True)
def _invert(frame: Frame, call: Call) -> Any:
    return _matrix_from(frame, call, "inv", _SINGULAR)


@lowers(
    np.linalg.cholesky,
    when=lambda call: _takes_matrices(call) and option_of(call, 1, "upper") is not NotImplemented,
    is_routine=True,
)
def _cholesky(frame: Frame, call: Call) -> Any:
    return _matrix_from(frame, call, "cholesky_up" if option_of(call, 1, "upper") else "cholesky_lo", _INDEFINITE)


def _is_double(call: Call) -> bool:
    return _takes_matrices(call) and types.dtype_of(call.result.type) == _dtype(call)


@lowers(lower_inverse, when=_is_double, is_routine=True)
def _invert_lower(frame: Frame, call: Call) -> Stored:
    a = _square(frame, call)
    result = place_for(frame, call, a.shape)
    invert = partial(run_routine, frame, "inv", [(a, 2), (result, 2)], a.shape[-1:], _SINGULAR)
    unless_left_to_python(frame, call, result, a.shape[-1] > SMALLEST_BLOCK, invert)
    return result


@lowers(np.linalg.det, when=_takes_matrices, is_routine=True)
def _determinant(frame: Frame, call: Call) -> Any:
    a = _square(frame, call)
    run_routine(frame, "det", [(a, 2), (result := _place(frame, call, a.shape[:-2]), 0)], a.shape[-1:])
    return _rounded(frame, call, result)


@lowers(sign_and_logarithm, when=_takes_real_matrices, is_routine=True)
def _log_determinant(frame: Frame, call: Call) -> Any:
    a = _square(frame, call)
    both = _place(frame, call, (Num(2), *a.shape[:-2]))
    rows = [(both.view(both.shape[1:], both.strides[1:], both.strides[0] * k), 0) for k in range(2)]
    run_routine(frame, "slogdet", [(a, 2), *rows], a.shape[-1:])
    return _rounded(frame, call, both)


@lowers(cofactors, when=lambda call: _takes_real_matrices(call) and _is_double(call), is_routine=True)
def _cofactors(frame: Frame, call: Call) -> Stored:
    """`det * inv.T`. Python takes a matrix for which that fails, as a singular one."""
    a = _square(frame, call)
    rank, determinant, inverse = len(a.shape), frame.allocate(FLOAT, a.shape[:-2]), frame.allocate(FLOAT, a.shape)
    run_routine(frame, "det", [(a, 2), (determinant, 0)], a.shape[-1:])
    run_routine(frame, "inv", [(a, 2), (inverse, 2)], a.shape[-1:])
    scale, turned = determinant.permuted([*range(rank - 2), None, None]), inverse.with_last(rank - 2)
    result = place_for(frame, call, a.shape)
    arrays.fill(frame, result, Computed(FLOAT, a.shape, lambda point: point.read(scale) * point.read(turned)))

    def is_wrong(point: arrays.Point) -> Expr:
        return ~(is_finite(point.read(result)) & (unary("abs", point.read(scale)) >= float(np.finfo(FLOAT).tiny)))

    leave_to_python(frame, call, result, is_ever(frame, a.shape, is_wrong))
    return result
