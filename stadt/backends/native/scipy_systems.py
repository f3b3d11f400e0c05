"""SciPy's solvers on one small real matrix. Python gets each call that SciPy could refuse, or warn about.

This module is imported only once `scipy.linalg` has been.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import scipy.linalg

from stadt.backends.loops.terms import FALSE, FLOAT, ZERO, Expr, Num, unary
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Order, Stored
from stadt.backends.native.callouts import unless_left_to_python
from stadt.backends.native.frame import Frame
from stadt.backends.native.lapack import run_routine
from stadt.backends.native.reductions import is_ever, total_of
from stadt.backends.native.registry import Plainly, constant_of, lowers, option_of, place_for, rank_of
from stadt.backends.native.scalars import is_finite
from stadt.ir import types
from stadt.ir.nodes import Call

_LARGEST = 24  # rows or columns
_WELL_CONDITIONED = 1e10  # far from where SciPy warns, or finds a matrix singular


def _is_plain(call: Call, count: int) -> bool:
    """Whether it takes a matrix of doubles, `count` arrays in all, and constants."""
    given, options = call.positional[:count], call.arguments[count:]
    are_doubles = all(isinstance(v.type, types.Array) and v.type.dtype == FLOAT for v in (call.result, *given))
    is_typed = are_doubles and len(given) == count and rank_of(given[0]) == 2 and rank_of(given[-1]) in (1, 2)
    return is_typed and all(constant_of(value.type) is not NotImplemented for value in options)


def _in_fortran_order(frame: Frame, call: Call) -> Order:
    return orders.in_c_order(frame, call)[::-1]


def _solved(frame: Frame, call: Call, count: int, write: Callable[..., Expr]) -> Stored:
    """`write` takes the operands and the result, which is shaped like the last. It returns whether it is in doubt."""
    operands = [frame.stored(value) for value in call.arguments[:count]]
    result, size = place_for(frame, call, operands[-1].shape), operands[0].shape[0]
    misfits = size.differs(operands[0].shape[1]) | size.differs(result.shape[0]) | size.equals(0)

    def attempt() -> Expr:
        doubt = frame.evaluate(write(*operands, result))
        return reduce(operator.or_, (_has_non_finite(frame, array) for array in (*operands, result)), doubt)

    unless_left_to_python(frame, call, result, misfits | (size > _LARGEST) | (result.shape[-1] > _LARGEST), attempt)
    return result


def _has_non_finite(frame: Frame, array: Stored) -> Expr:
    return is_ever(frame, array.shape, lambda point: ~is_finite(point.read(array)))


def _inverted(frame: Frame, a: Stored, inverse: Stored) -> Expr:
    """Returns whether `a` may be badly conditioned."""
    run_routine(frame, "inv", [(a, 2), (inverse, 2)], a.shape[:1])
    return ~(_size(frame, a) * _size(frame, inverse) < _WELL_CONDITIONED)


def _size(frame: Frame, a: Stored) -> Expr:
    return total_of(frame, Computed(FLOAT, a.shape, lambda point: unary("abs", point.read(a))), "add", FLOAT, None)


@lowers(scipy.linalg.inv, when=lambda call: _is_plain(call, 1), is_routine=True)
def _invert(frame: Frame, call: Call) -> Stored:
    return _solved(frame, call, 1, lambda a, result: _inverted(frame, a, result))


def _is_general_system(call: Call) -> bool:
    return _is_plain(call, 2) and option_of(call, 6, "assume_a") == "gen" and not option_of(call, 7, "transposed")


@lowers(Plainly(scipy.linalg.solve), when=_is_general_system, is_routine=True)
def _solve(frame: Frame, call: Call) -> Stored:
    def solve(a: Stored, b: Stored, x: Stored) -> Expr:
        rank = len(b.shape)
        run_routine(frame, "solve1" if rank == 1 else "solve", [(a, 2), (b, rank), (x, rank)], b.shape)
        return _inverted(frame, a, frame.allocate(FLOAT, a.shape))

    return _solved(frame, call, 2, solve)


@lowers(scipy.linalg.cholesky, when=lambda call: _is_plain(call, 1), order=_in_fortran_order, is_routine=True)
def _cholesky(frame: Frame, call: Call) -> Stored:
    def factorise(a: Stored, factor: Stored) -> Expr:
        name = "cholesky_lo" if option_of(call, 1, "lower") else "cholesky_up"
        run_routine(frame, name, [(a, 2), (factor, 2)], a.shape[:1])  # a failure leaves NaN
        return FALSE

    return _solved(frame, call, 1, factorise)


@lowers(
    scipy.linalg.solve_triangular,
    when=lambda call: _is_plain(call, 2) and len(call.positional) == 2 and "trans" not in call.named,
    order=_in_fortran_order,
    is_routine=True,
)
def _substitute(frame: Frame, call: Call) -> Stored:
    is_lower, has_unit_diagonal = option_of(call, 3, "lower"), option_of(call, 4, "unit_diagonal")

    def substitute(a: Stored, b: Stored, x: Stored) -> Expr:
        size, is_singular = a.shape[0], frame.evaluate(FALSE, is_mutable=True)
        with frame.counting(size) as done:
            row = done if is_lower else size - 1 - done
            pivot = Num(1, FLOAT) if has_unit_diagonal else frame.evaluate(a.at([row, row]))
            frame.assign(is_singular, is_singular | pivot.equals(0))
            with arrays.in_turn(frame, x.shape[1:]) as column:
                rest = frame.evaluate(b.at([row, *column]), is_mutable=True)
                with frame.counting(done, ZERO if is_lower else row + 1) as k:
                    frame.assign(rest, rest - frame.evaluate(a.at([row, k])) * frame.evaluate(x.at([k, *column])))
                frame.assign(x.at([row, *column]), rest / pivot)
        return is_singular

    return _solved(frame, call, 2, substitute)
