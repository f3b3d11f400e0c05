"""What SciPy's formulas need beside ufuncs: sums in log space, `polygamma`, and a test of covariances."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stadt.backends.loops.nesting import SHORT, neutral
from stadt.backends.loops.statements import Store
from stadt.backends.loops.terms import FLOAT, ONE, ZERO, Dtype, Expr, Num, Op, product, select, unary
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Order, Point, Shape, Source, Stored
from stadt.backends.native.frame import Frame
from stadt.backends.native.reductions import total_of
from stadt.backends.native.registry import constant_of, gives_array, lowers, option_of, rank_of
from stadt.backends.native.scalars import is_finite
from stadt.backends.native.ufuncs import run_loop
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.rules.scipy import _spellings
from stadt.rules.standard.mathematics import polygamma

Element = Callable[[Point], Expr]
_HIGHEST_ORDER = 20


def _operand_count(call: Call) -> int:
    return 2 if call.function is _spellings.weighted_logsumexp else 1


def _axes(call: Call) -> list[int]:
    rank, axis = rank_of(call.arguments[0]), option_of(call, _operand_count(call), "axis")
    return [k % rank for k in (range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,))]


def _is_over_floats(call: Call) -> bool:
    count = _operand_count(call)
    operands, options = call.arguments[:count], call.arguments[count:]
    if not all(types.is_numeric(value.type) for value in (call.result, *operands)) or len(call.positional) < count:
        return False
    dtype = types.dtype_of(call.result.type)
    are_alike = all(rank_of(value) and types.dtype_of(value.type) == dtype for value in operands)
    return dtype.char in "fd" and are_alike and all(constant_of(v.type) is not NotImplemented for v in options)


def _library(name: str, x: Expr) -> Expr:
    return Op(f"libm_{name}", x.dtype, x)


@dataclass(frozen=True)
class _Terms:
    """An array whose lines along `axes` are each reduced on their own."""

    frame: Frame
    array: Stored
    axes: list[int]

    @property
    def dtype(self) -> Dtype:
        return self.array.dtype

    @property
    def reduced_shape(self) -> Shape:
        return tuple(ONE if axis in self.axes else length for axis, length in enumerate(self.array.shape))

    def each(self, element: Element) -> Computed:
        return Computed(self.dtype, self.array.shape, element, inner=arrays.inner_axis(self.array))

    def exp(self, x: Expr) -> Expr:
        is_short = product(self.array.shape).is_at_most(SHORT)
        return Op("libm_exp" if is_short else "vector_exp", x.dtype, self.frame.let(x))

    def reduced(self, operation: str, element: Element) -> Source:
        """It broadcasts against the terms."""
        frame, shape = self.frame, self.array.shape
        if len(self.axes) == len(shape):
            return total_of(frame, self.each(element), operation, self.dtype, None)
        totals = frame.allocate(self.dtype, self.reduced_shape)
        arrays.fill(frame, totals, neutral(operation, Num(0, self.dtype)))
        arrays.combine(frame, totals, operation, self.each(element), shape)
        return totals

    def for_each_line(self, element: Element) -> Source:
        if len(self.axes) == len(self.array.shape):
            return self.frame.let(element(Point(self.frame, ())))
        return self.frame.store(Computed(self.dtype, self.reduced_shape, element))


def _terms_of(frame: Frame, call: Call) -> _Terms:
    return _Terms(frame, frame.stored(call.arguments[0]), _axes(call))


def _kept_axes(call: Call) -> list[int]:
    rank = rank_of(call.arguments[0])
    return [axis for axis in range(rank) if rank_of(call.result) == rank or axis not in _axes(call)]


def _reduced_order(frame: Frame, call: Call) -> Order:
    order = orders.common_order(frame, orders.operands(frame, call.arguments[:1]), rank_of(call.arguments[0]))
    return tuple(order[axis] for axis in _kept_axes(call))


@lowers(_spellings.logsumexp, _spellings.weighted_logsumexp, when=_is_over_floats, order=_reduced_order)
def _log_sum(frame: Frame, call: Call) -> Any:
    """The largest terms are summed apart, so that the others keep their digits."""
    terms = _terms_of(frame, call)
    zero, nothing = Num(0, terms.dtype), Num(-math.inf, terms.dtype)
    weights: Source = Num(1, terms.dtype)
    if _operand_count(call) == 2:
        given = frame.stored(call.arguments[1])
        weights = given.view(terms.array.shape, given.strides)

    def exponent(point: Point) -> Expr:
        term = point.read(terms.array)
        return term if isinstance(weights, Expr) else select(point.read(weights).equals(0), nothing, term)

    top = terms.reduced("maximum", exponent)

    def weight_at_top(point: Point) -> Expr:
        return select(exponent(point).equals(point.read(top)), point.read(weights), zero)

    def below_top(point: Point) -> Expr:
        term, largest = exponent(point), point.read(top)
        return select(term.equals(largest), zero, point.read(weights) * terms.exp(term - largest))

    leading, rest = terms.reduced("add", weight_at_top), terms.reduced("add", below_top)

    def logarithm(point: Point) -> Expr:
        largest, first, others = map(point.read, (top, leading, rest))
        log = _library("log", select(first > 0, first, first + others))
        log += _library("log1p", select(first > 0, others / first, zero))
        return select(largest.equals(nothing), largest, log + largest)

    if not gives_array(call):
        return frame.let(logarithm(Point(frame, ())), call.result.name)
    kept, shape = _kept_axes(call), terms.reduced_shape
    result = frame.new_array(call.result, tuple(shape[axis] for axis in kept))
    aligned = result.permuted([kept.index(axis) if axis in kept else None for axis in range(len(shape))])
    arrays.fill(frame, aligned, Computed(terms.dtype, shape, logarithm))
    return None


def _largest(terms: _Terms) -> Source:
    frame, count = terms.frame, product(terms.array.shape[axis] for axis in terms.axes)
    if not frame.facts.is_ordered(ONE, count):
        message = "zero-size array to reduction operation maximum which has no identity"
        frame.fail_if(count.equals(0), lambda: ValueError(message))
    return terms.reduced("maximum", lambda point: point.read(terms.array))


@lowers(_spellings.softmax, when=_is_over_floats, order=orders.like_first)
def _softmax(frame: Frame, call: Call) -> Stored:
    terms = _terms_of(frame, call)
    top = _largest(terms)
    powers = frame.store(terms.each(lambda point: terms.exp(point.read(terms.array) - point.read(top))))
    total = terms.reduced("add", lambda point: point.read(powers))
    return frame.store(terms.each(lambda point: point.read(powers) / point.read(total)), call.result)


@lowers(_spellings.log_softmax, when=_is_over_floats, order=orders.like_first)
def _log_softmax(frame: Frame, call: Call) -> Stored:
    terms = _terms_of(frame, call)
    top = _largest(terms)

    def shifted(point: Point) -> Expr:
        largest = point.read(top)
        return point.read(terms.array) - select(is_finite(largest), largest, largest.like(0))

    total = terms.reduced("add", lambda point: terms.exp(shifted(point)))
    log = terms.for_each_line(lambda point: _library("log", point.read(total)))
    return frame.store(terms.each(lambda point: shifted(point) - point.read(log)), call.result)


def _has_constant_order(call: Call) -> bool:
    order, x = call.arguments
    is_known = order.is_constant and type(order.constant) is int and 0 <= order.constant <= _HIGHEST_ORDER
    return is_known and types.is_numeric(x.type) and types.dtype_of(x.type) == FLOAT


@lowers(polygamma, when=_has_constant_order, order=orders.like_operands)
def _polygamma(frame: Frame, call: Call) -> Any:
    """Through the loops that SciPy's own is made of."""
    from scipy.special import _ufuncs

    order, x = call.arguments[0].constant, frame.dense(frame.get(call.arguments[1]), FLOAT)
    found, count = frame.allocate(FLOAT, x.shape), [product(x.shape)]
    if order:
        run_loop(frame, _ufuncs._zeta, [frame.dense(Num(order + 1, FLOAT), FLOAT), x, found], count, [ZERO, ONE, ONE])
    else:
        run_loop(frame, _ufuncs.psi, [x, found], count, [ONE, ONE])
    factor = -((-1) ** order) * math.factorial(order) if order else 1
    scaled = Computed(FLOAT, x.shape, lambda point: point.read(found) * factor)
    return frame.store(scaled, call.result) if gives_array(call) else frame.let(Point(frame, ()).read(scaled))


@lowers(_spellings.is_clearly_definite, when=lambda call: types.dtype_of(call.arguments[0].type) == FLOAT)
def _is_clearly_definite(frame: Frame, call: Call) -> Expr:
    """Elimination, with the margin taken off the diagonal, must meet only positive pivots."""
    rest = frame.store(frame.get(call.arguments[0]))
    size, trace = rest.shape[0], frame.evaluate(Num(0, FLOAT), is_mutable=True)
    with frame.counting(size) as k:
        frame.assign(trace, trace + rest.at([k, k]))
    margin = frame.evaluate(unary("abs", trace) * _spellings.DEFINITE_MARGIN)
    zeros = Computed(FLOAT, rest.shape, lambda point: point.read(rest) * 0.0)
    is_definite = frame.evaluate(total_of(frame, zeros, "add", FLOAT, None).equals(0), is_mutable=True)
    with frame.counting(size) as k:
        pivot = frame.evaluate(rest.at([k, k]) - margin)
        frame.assign(is_definite, is_definite & (pivot > 0))
        with frame.counting(size - k - 1) as below:
            row = k + 1 + below
            factor = frame.evaluate(rest.at([row, k]) / pivot)
            with frame.counting(below + 1) as right:
                place = rest.at([row, k + 1 + right])
                frame.add(Store(place, frame.evaluate(place - factor * rest.at([k + 1 + right, k]))))
    return frame.evaluate(is_definite)
