"""Sums of products other than a matrix product: the steps of `einsum`, cross products and convolutions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from stadt.backends.loops.terms import COMPLEX, FALSE, FLOAT, INTEGER, ONE, SINGLE, ZERO, Expr, Num, converted, product
from stadt.backends.native import arrays, orders
from stadt.backends.native.arrays import Computed, Order, Point, Stored
from stadt.backends.native.broadcasting import axes_of, common_axes, stretched, stretching
from stadt.backends.native.callouts import unless_left_to_python
from stadt.backends.native.frame import Frame
from stadt.backends.native.products import term_if_used
from stadt.backends.native.registry import (
    argument_of,
    as_result,
    as_stored,
    constant_of,
    given_shape,
    gives_array,
    is_shape,
    lowers,
    place_for,
    raised_by,
    rank_of,
    takes_array,
)
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.rules.linalg.einsum import contract, fitted, relabelled
from stadt.rules.linalg.tensors import spatial_cross
from stadt.runtime.slopes import product_if_used

_FEW_PRODUCTS = 1 << 13  # made in less time than it takes to have Python call NumPy
_LITTLE_REUSE = 8  # products for each element of the largest array, up to which memory sets the pace, and not BLAS


def _plain(call: Call) -> Call:
    """The product that a `product_if_used` stands for."""
    if call.function is not product_if_used:
        return call
    a, b, multiply, *options = call.arguments
    return replace(call, callee=multiply, arguments=(a, b, *options))


def _multiplier(call: Call) -> Callable[[Expr, Expr], Expr]:
    return term_if_used if call.function is product_if_used else operator.mul


def _gives_floats(call: Call) -> bool:
    return types.is_numeric(call.result.type) and types.dtype_of(call.result.type) in (FLOAT, SINGLE, COMPLEX)


def _terms(subscripts: Value) -> list[str]:
    return str(subscripts.constant).replace("->", ",").split(",")


def _relabelled_order(frame: Frame, call: Call) -> Order:
    (given, kept), order = _terms(call.arguments[1]), orders.as_first(frame, call)
    own = [[weight for label, weight in zip(given, order) if label == wanted] for wanted in kept]
    return tuple(reduce(frame.greatest, weights) for weights in own)


@lowers(
    relabelled,
    when=lambda call: takes_array(call) and gives_array(call) and call.arguments[1].is_constant,
    order=_relabelled_order,
)
def _relabel(frame: Frame, call: Call) -> Stored:
    array, (given, kept) = frame.stored(call.arguments[0]), _terms(call.arguments[1])
    lengths, strides = dict[str, Expr](), dict[str, Expr]()
    message = "dimensions in single operand for collapsing index don't match ({} != {})".format
    for label, length, stride in zip(given, array.shape, array.strides):
        if not frame.facts.are_equal(first := lengths.setdefault(label, length), length):
            frame.fail_if(first.differs(length), lambda *sizes: ValueError(message(*sizes)), first, length)
        strides[label] = stride + strides.get(label, 0)
    return array.view([lengths[label] for label in kept], [strides[label] for label in kept])


def _is_contraction(call: Call) -> bool:
    plain = _plain(call)
    return plain.function is contract and not call.keywords and plain.arguments[2].is_constant and _gives_floats(call)


def _axes_of_operands(call: Call) -> list[list[int | None]]:
    """Those of both operands, where the result's labels come first and the summed ones follow."""
    a, b, out = _terms(_plain(call).arguments[2])
    labels = [*out, *sorted({*a, *b} - {*out})]
    return [[term.index(label) if label in term else None for label in labels] for term in (a, b)]


def _contracted_order(frame: Frame, call: Call) -> Order:
    given, all_axes = list[orders.Operand](), _axes_of_operands(call)
    for value, axes in zip(call.arguments, all_axes):
        if rank_of(value) > 1:
            order, shape = orders.operand(frame, value)
            weights = tuple(ZERO if axis is None else order[axis] for axis in axes)
            given.append((weights, tuple(ONE if axis is None else shape[axis] for axis in axes)))
    return orders.common_order(frame, given, len(all_axes[0]))[: rank_of(call.result)]


@lowers(contract, product_if_used, when=_is_contraction, order=_contracted_order, is_routine=True)
def _contract(frame: Frame, call: Call) -> Any:
    dtype, multiply, rank = types.dtype_of(call.result.type), _multiplier(call), rank_of(call.result)
    pair = [as_stored(frame, v, dtype).permuted(axes) for v, axes in zip(call.arguments, _axes_of_operands(call))]
    whole = common_axes(frame, [axes_of(x.shape) for x in pair])
    over = tuple(length for length, _ in whole)
    a, b = (stretched(frame, x, stretching(frame, axes_of(x.shape), whole), over) for x in pair)
    result = place_for(frame, call, over[:rank])

    def add_up() -> None:
        products = Computed(dtype, over, lambda point: multiply(point.read(a), point.read(b)))
        arrays.fill(frame, result, ZERO)
        arrays.combine(frame, result.permuted([*range(rank), *[None] * (len(over) - rank)]), "add", products, over)

    limits = (Num(_FEW_PRODUCTS), *(product(x.shape) * _LITTLE_REUSE for x in (*pair, result)))
    unless_left_to_python(frame, call, result, reduce(operator.and_, (product(over) > n for n in limits)), add_up)
    return as_result(frame, call, result)


@lowers(
    fitted,
    when=lambda call: (
        types.is_numeric(call.arguments[0].type)
        and types.is_numeric(call.result.type)
        and is_shape(call.arguments[1])
        and rank_of(call.arguments[0]) == rank_of(call.result)
    ),
)
def _fit(frame: Frame, call: Call) -> Any:
    found, shape = frame.concrete(call.arguments[0]), given_shape(frame, call.arguments[1])
    differs: Expr = FALSE
    for own, wanted in zip(found.shape if shape else (), shape):
        differs |= FALSE if frame.facts.are_equal(own, wanted) else own.differs(wanted)
    if differs == FALSE:
        return found
    result = place_for(frame, call, shape)
    unless_left_to_python(frame, call, result, differs, lambda: arrays.fill(frame, result, found))
    return result


@lowers(spatial_cross, when=lambda call: _gives_floats(call) and gives_array(call))
def _cross(frame: Frame, call: Call) -> None:
    pair = [as_stored(frame, value, types.dtype_of(call.result.type)) for value in call.arguments]
    for vectors in pair:
        if not frame.facts.are_equal(vectors.shape[-1], Num(3)):
            frame.fail_if(vectors.shape[-1].differs(3), lambda: ValueError("incompatible dimensions for cross product"))
    stacks = [axes_of(x.shape, value.type)[:-1] for x, value in zip(pair, call.arguments)]
    whole = common_axes(frame, stacks)
    result = frame.new_array(call.result, (*(length for length, _ in whole), Num(3)))
    pair = [stretched(frame, x, [*stretching(frame, own, whole), False], result.shape) for x, own in zip(pair, stacks)]
    with arrays.sweep(frame, result.shape[:-1]) as point:
        a, b = ([frame.evaluate(x.at([*point.indices, Num(k)])) for k in range(3)] for x in pair)
        for k in range(3):
            frame.assign(result.at([*point.indices, Num(k)]), a[k - 2] * b[k - 1] - a[k - 1] * b[k - 2])


def _mode(call: Call) -> Any:
    given = argument_of(call, 2, "mode")
    return constant_of(given.type) if given else "full" if call.function is np.convolve else "valid"


def _is_convolution(call: Call) -> bool:
    plain = _plain(call)
    if plain.function not in (np.convolve, np.correlate) or _mode(plain) not in ("full", "same", "valid"):
        return False
    is_real = gives_array(call) and types.dtype_of(call.result.type) == FLOAT
    return is_real and len(plain.positional) > 1 and all(rank_of(value) == 1 for value in call.arguments[:2])


@lowers(np.convolve, np.correlate, product_if_used, when=_is_convolution, is_routine=True)
def _convolve(frame: Frame, call: Call) -> Stored:
    """Every mode keeps the middle of the full convolution."""
    (a, v), plain, multiply = map(frame.stored, call.arguments[:2]), _plain(call), _multiplier(call)
    (n,), (m,) = a.shape, v.shape
    frame.fail_if(n.equals(0) | m.equals(0), partial(_raised_by_empty, plain.function), n, m)
    longer, shorter, is_reversed = frame.greatest(n, m), frame.least(n, m), plain.function is np.correlate
    rounds_up = converted(m > n, INTEGER) if is_reversed else ZERO
    v = v.view(v.shape, [-v.strides[0]], v.at([m - 1]).index) if is_reversed else v
    count = {"full": n + m - 1, "same": longer, "valid": longer - shorter + 1}[_mode(plain)]
    result = place_for(frame, call, (count,))

    def add_up() -> None:
        arrays.fill(frame, full := frame.allocate(FLOAT, (n + m - 1,)), ZERO)
        with frame.counting(m) as k:
            weight = converted(frame.evaluate(v.at([k])), FLOAT)

            def term(point: Point) -> Expr:
                return multiply(converted(point.read(a), FLOAT), weight)

            arrays.combine(frame, full.part(0, k, n), "add", Computed(FLOAT, a.shape, term), a.shape)
        arrays.fill(frame, result, full.part(0, frame.quotient(n + m - 1 - count + rounds_up, Num(2)), count))

    unless_left_to_python(frame, call, result, m * (n + 8) > _FEW_PRODUCTS, add_up)
    return result


def _raised_by_empty(function: Any, n: int, m: int) -> BaseException:
    return raised_by(function, np.ones(min(n, 1)), np.ones(min(m, 1)))
