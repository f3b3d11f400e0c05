"""Tests of whether numbers are equal or close, as loops make to see if they have converged."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stadt.backends.loops.terms import FALSE, FLOAT, TRUE, Expr, Num, converted, select, unary
from stadt.backends.native import orders
from stadt.backends.native.arrays import Point
from stadt.backends.native.broadcasting import axes_of, common_axes, fitted
from stadt.backends.native.frame import Frame
from stadt.backends.native.reductions import is_ever
from stadt.backends.native.registry import argument_of, formula_for, gives_array, has_only, lowers, rank_of
from stadt.backends.native.scalars import is_finite
from stadt.ir import types
from stadt.ir.nodes import Call, Value


def _are_doubles(*values: Value) -> bool:
    """Or Python's ints that are written out."""
    return all(
        types.is_numeric(v.type) and (types.dtype_of(v.type) == FLOAT or (v.is_constant and type(v.constant) is int))
        for v in values
    )


def _has_tolerances(call: Call, names: str) -> bool:
    is_typed = has_only(call, names) and len(call.positional) > 1 and _are_doubles(*call.arguments)
    return is_typed and not any(isinstance(value.type, types.Array) for value in call.arguments[2:])


def _tolerance(frame: Frame, call: Call, position: int, name: str, default: float) -> Expr:
    value = argument_of(call, position, name)
    return converted(frame.get(value), FLOAT) if value else Num(default, FLOAT)


@lowers(np.isclose, np.allclose, when=lambda call: _has_tolerances(call, "a b rtol atol"), order=orders.like_operands)
def _is_close(frame: Frame, call: Call) -> Any:
    values = call.arguments[:2]
    sources = [frame.get(value) for value in values]
    relative, absolute = _tolerance(frame, call, 2, "rtol", 1e-5), _tolerance(frame, call, 3, "atol", 1e-8)
    whole = common_axes(frame, [axes_of(s.shape, v.type) for v, s in zip(values, sources) if not isinstance(s, Expr)])
    sources, shape = [fitted(frame, *pair, whole) for pair in zip(values, sources)], tuple(n for n, _ in whole)

    def is_close(point: Point) -> Expr:
        a, b = (converted(point.read(source), FLOAT) for source in sources)
        return ((unary("abs", a - b) <= absolute + relative * unary("abs", b)) & is_finite(b)) | a.equals(b)

    if gives_array(call):
        return frame.define(call.result, formula_for(call.result, shape, is_close, dict(zip(values, sources)), 4))
    return frame.let(~is_ever(frame, shape, lambda point: ~is_close(point)))


def _compares_numbers(call: Call) -> bool:
    are_valid = all(value.is_constant and value.constant >= 0 for value in call.arguments[2:] if _are_doubles(value))
    is_typed = _has_tolerances(call, "a b rel_tol abs_tol") and len(call.positional) == 2
    return is_typed and are_valid and not any(map(rank_of, call.arguments))


@lowers(math.isclose, when=_compares_numbers)
def _are_close(frame: Frame, call: Call) -> Expr:
    a, b = (converted(Point(frame, ()).read(frame.get(value)), FLOAT) for value in call.positional)
    relative, absolute = _tolerance(frame, call, 2, "rel_tol", 1e-9), _tolerance(frame, call, 2, "abs_tol", 0.0)
    gap = unary("abs", b - a)
    is_near = (gap <= unary("abs", relative * a)) | (gap <= unary("abs", relative * b)) | (gap <= absolute)
    return frame.let(a.equals(b) | (is_near & is_finite(a) & is_finite(b)))


def _are_alike(call: Call) -> bool:
    are_arrays = len(call.arguments) == 2 and all(isinstance(value.type, types.Array) for value in call.arguments)
    return are_arrays and len({(types.dtype_of(value.type), rank_of(value)) for value in call.arguments}) == 1


@lowers(np.array_equal, when=_are_alike)
def _are_equal(frame: Frame, call: Call) -> Expr:
    a, b = map(frame.stored, call.arguments)
    are_equal = frame.evaluate(TRUE, is_mutable=True)
    for own, other in zip(a.shape, b.shape):
        frame.assign(are_equal, select(own.equals(other), are_equal, FALSE))
    with frame.when(are_equal):
        b = b.view(a.shape, b.strides)
        frame.assign(are_equal, ~is_ever(frame, a.shape, lambda point: point.read(a).differs(point.read(b))))
    return frame.evaluate(are_equal, call.result.name)
