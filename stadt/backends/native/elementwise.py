"""Elementwise operations: as formulas that fuse, or where there is none, through the ufunc's own loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.backends.loops.nesting import SHORT
from stadt.backends.loops.terms import ONE, ZERO, Expr, product
from stadt.backends.native import arrays, complexes, orders, scalars
from stadt.backends.native.arrays import Order, Point, Shape, Source, Stored
from stadt.backends.native.broadcasting import axes_of, common_axes, fitted
from stadt.backends.native.crossing import track_class
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import Lowering, formula_for, formula_of, gives_array, option_of
from stadt.backends.native.ufuncs import has_loop, run_loop
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.ops.derivatives import Elementwise

_EXPENSIVE = 8


def _ufunc_of(call: Call) -> np.ufunc | None:
    """The ufunc that does this call with every operand in the result's dtype."""
    ufunc, values = formula_of(call).ufunc or call.op.ufunc or call.function, (call.result, *call.arguments)
    if not isinstance(ufunc, np.ufunc) or call.keywords or not all(types.is_numeric(v.type) for v in values):
        return None
    dtype = types.dtype_of(call.result.type)
    if any(map(complexes.may_be_real, values)) or (complexes.is_involved(call) and dtype.kind != "c"):
        return None
    return ufunc if len(call.arguments) == ufunc.nin and not ufunc.signature and has_loop(ufunc, dtype) else None


def is_elementwise(call: Call) -> bool:
    if scalars.is_supported(call):
        return True
    if complexes.is_involved(call) and (formula := formula_of(call)).ufunc:
        return _ufunc_of(call) is not None and (formula.raises or gives_array(call))
    ufunc = call.op.ufunc or call.function
    is_plain_ufunc = isinstance(ufunc, np.ufunc) and isinstance(call.op.rule, Elementwise)
    return is_plain_ufunc and _ufunc_of(call) is not None and not _has_integer_loop(ufunc)


def _has_integer_loop(ufunc: np.ufunc) -> bool:
    """Whether an int operand may choose another loop, as the order of a Bessel function does."""
    return any(signature[-1] in "fd" and not set(signature[: ufunc.nin]) <= set("fdeg") for signature in ufunc.types)


def _through_ufunc(frame: Frame, call: Call, ufunc: np.ufunc, sources: Sequence[Source], shape: Shape) -> Any:
    dtype, operands = types.dtype_of(call.result.type), list[Stored]()
    for source in sources:
        if not isinstance(source, Expr) and source.shape != shape and product(source.shape) != ONE:
            arrays.fill(frame, spread := frame.allocate(dtype, shape), source)
            source = spread
        operands.append(frame.dense(source, dtype))
    result = frame.allocate(dtype, shape, call.result if gives_array(call) else None)
    strides = [ONE if array.shape == shape else ZERO for array in (*operands, result)]
    run_loop(frame, ufunc, [*operands, result], [product(shape)], strides)
    return result if gives_array(call) else frame.evaluate(result.at(()), call.result.name)


def _along(frame: Frame, source: Source, inner: int) -> Source:
    """A smaller operand is read many times, so it is worth a copy that runs along the result's inner axis."""
    if inner == -1 or not isinstance(source, Stored) or len(source.shape) < -inner or source.shape[inner] == ONE:
        return source
    return source if arrays.inner_axis(source) == inner else frame.store(source, inner=inner)


def elementwise(frame: Frame, call: Call) -> Any:
    values, formula = scalars.operands(call), formula_of(call)
    sources: list[Source] = [frame.get(value) for value in values]
    whole = common_axes(frame, [axes_of(s.shape, v.type) for v, s in zip(values, sources) if not isinstance(s, Expr)])
    sources, shape = [fitted(frame, *pair, whole) for pair in zip(values, sources)], tuple(n for n, _ in whole)
    is_long = not product(shape).is_at_most(SHORT)
    is_slow = frame.has_ufunc_loops and is_long and formula.calls_library(call) and not formula.is_vectorised
    if (is_slow or not scalars.is_supported(call)) and (ufunc := _ufunc_of(call)):
        found = _through_ufunc(frame, call, ufunc, sources, shape)
        if formula.raises and complexes.is_involved(call):
            scalars.check_after(frame, call, [Point(frame, ()).read(sources[0])], found)
        return found
    if gives_array(call):
        inner = arrays.best_inner_axis(shape, [source for source in sources if not isinstance(source, Expr)])
        sources = [_along(frame, source, inner) for source in sources]
        cost = _EXPENSIVE if formula.calls_library(call) else formula.cost

        def element(point: Point) -> Expr:
            return scalars.computed(frame, call, [point.read(source) for source in sources], is_long)

        return frame.define(call.result, formula_for(call.result, shape, element, dict(zip(values, sources)), cost))
    given = [Point(frame, ()).read(source) for source in sources]
    scalars.check_before(frame, call, given)
    result = frame.let(scalars.computed(frame, call, given), call.result.name)
    scalars.check_after(frame, call, given, result)
    if all(isinstance(types.widen(value.type), types.Scalar) for value in call.arguments):
        track_class(frame, call)
    return result


def _order(frame: Frame, call: Call) -> Order:
    if call.function is np.ndarray.copy or (call.function is np.copy and option_of(call, 1, "order") == "C"):
        return orders.in_c_order(frame, call)
    if (whole := call.op.whole_operand) is not None:  # the result is a copy of it
        return orders.like_first(frame, replace(call, arguments=call.arguments[whole:]))
    return (orders.like_first if formula_of(call).converts else orders.like_operands)(frame, call)


ELEMENTWISE = Lowering(is_elementwise, elementwise, _order)
