"""The primitives that a kernel can hold: when each is eligible, and the loops that it becomes."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stadt.backends.native import arrays, scalars
from stadt.backends.native.arrays import Computed, Nest, Steps, Stored, Tensor, nest_over
from stadt.backends.native.frame import Frame
from stadt.backends.native.scalars import COMPUTED, Dtype, converted, dtype_of
from stadt.backends.native.terms import ONE, TRUE, ZERO, Expr, binary, call, expr, select
from stadt.backends.native.writer import FLOAT, INTEGER
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Array, Record
from stadt.rules.conversions import pack
from stadt.rules.indexing import add_at
from stadt.rules.kinds import can_have_rule, with_method
from stadt.runtime import language, shadows
from stadt.specialise.subscripts import is_basic

Lowering = Callable[[Frame, Call], Any]
LOWERINGS: dict[Any, tuple[Callable[[Call], bool], Lowering]] = {}
_ADDITIONS: dict[Any, type[ast.operator]] = {
    add_at: ast.Add,
    shadows.add_into: ast.Add,
    shadows.accumulate: ast.Add,
    shadows.subtract_from: ast.Sub,
}


def lowers(
    *functions: Any, when: Callable[[Call], bool] = lambda operation: not operation.keywords
) -> Callable[[Lowering], Lowering]:
    """A lowering returns the result, or None if it has defined that itself."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(functions, (when, lowering)))
        return lowering

    return register


def _takes_array(operation: Call) -> bool:
    return isinstance(operation.arguments[0].type, Array)


def _constant(type_: types.Type) -> Any:
    return (
        tuple(map(_constant, type_.items))
        if isinstance(type_, Record)
        else type_.value
        if isinstance(type_, types.Const)
        else NotImplemented
    )


def _has_constant_options(operation: Call) -> bool:
    options = [_constant(value.type) for value in operation.arguments[1:]]
    return _takes_array(operation) and not any(
        o is NotImplemented or (isinstance(o, tuple) and NotImplemented in o) for o in options
    )


def _option(operation: Call, position: int, name: str) -> Any:
    value = operation.positional[position] if position < len(operation.positional) else operation.named.get(name)
    return value and _constant(value.type)


def _reads(value: Value, source: Tensor | Expr) -> tuple[tuple[Value, Stored], ...]:
    return source.reads if isinstance(source, Computed) else ((value, source),) if isinstance(source, Stored) else ()


def _computed(
    result: Value, shape: tuple[Expr, ...], element: Callable[[Nest], Expr], inputs: dict[Value, Any], cost: int
) -> Computed:
    reads = tuple(read for value, source in inputs.items() for read in _reads(value, source))
    cost += sum(source.cost for source in inputs.values() if isinstance(source, Computed))
    return Computed(dtype_of(result.type), shape, types.shape_of(result.type), element, reads, cost)


def _scalar(frame: Frame, source: Tensor | Expr) -> Expr:
    """A scalar, or the element of an array with no axes."""
    return Nest(frame.writer, (), (), frame.writer.let).read(source)


def elementwise(frame: Frame, operation: Call) -> Any:
    writer, result, values = frame.writer, operation.result, scalars.operands(operation)
    sources = [frame.get(value) for value in values]
    if isinstance(result.type, Array):
        shape = arrays.broadcast_shape(writer, [source for source in sources if not isinstance(source, Expr)])
        is_light = operation.function in (operator.add, operator.sub, operator.mul, operator.neg)

        def element(nest: Nest) -> Expr:
            return scalars.formula(writer, operation, [nest.read(source) for source in sources])

        return frame.define(result, _computed(result, shape, element, dict(zip(values, sources)), 1 if is_light else 2))
    given = [_scalar(frame, source) for source in sources]
    scalars.check_before(writer, operation, given)
    value = writer.let(scalars.formula(writer, operation, given), result.name)
    scalars.check_after(writer, operation, given, value)
    return value


@lowers(language.make_tuple, slice, when=lambda op: all(not isinstance(value.type, Array) for value in op.arguments))
def _record(frame: Frame, operation: Call) -> Any:
    return tuple(map(frame.get, operation.arguments))


def _integer(frame: Frame, value: Expr | None, type_: types.Type) -> Any:
    return value and frame.writer.let(converted(value, dtype_of(type_), INTEGER))


@lowers(range, when=lambda op: all(types.is_integer(value.type) for value in op.arguments))
def _range(frame: Frame, operation: Call) -> Steps:
    bounds = [_integer(frame, frame.get(value), value.type) for value in operation.arguments]
    return arrays.steps_between(frame.writer, *[*([ZERO] if len(bounds) == 1 else []), *bounds, ONE][:3])


@lowers(shadows.reversed_range)
def _reversed(frame: Frame, operation: Call) -> Steps:
    steps: Steps = frame.get(operation.arguments[0])
    return Steps(
        frame.writer.let(steps.start + (steps.length - 1) * steps.step), frame.writer.let(-steps.step), steps.length
    )


@lowers(
    len,
    np.shape,
    np.size,
    when=lambda op: (
        len(op.arguments) == 1
        and (_takes_array(op) or (op.function is len and types.class_of(op.arguments[0].type) is range))
    ),
)
def _measure(frame: Frame, operation: Call) -> Any:
    subject = frame.get(operation.arguments[0])
    if isinstance(subject, Steps):
        return subject.length
    return (
        subject.shape
        if operation.function is np.shape
        else subject.shape[0]
        if operation.function is len
        else frame.writer.let(arrays.size_of(subject.shape))
    )


def _subscripted(frame: Frame, array: Stored, index: Value) -> Stored:
    writer, given = frame.writer, frame.get(index)
    is_tuple = isinstance(index.type, Record) and index.type.cls is not slice
    parts = list(zip(given, index.type.items)) if is_tuple else [(given, index.type)]  # type: ignore[union-attr]
    spare = len(array.shape) - sum(part is not None and part is not ... for part, _ in parts)
    if not any(part is ... for part, _ in parts):
        parts.append((..., types.Const(...)))
    offset, axis, kept = array.offset, 0, list[tuple[Expr, Expr]]()
    for part, type_ in parts:
        if part is None or part is ...:
            kept += [(ONE, ZERO)] if part is None else zip(array.shape[axis : axis + spare], array.strides[axis:])
            axis += 0 if part is None else spare
            continue
        length, stride = array.shape[axis], array.strides[axis]
        if isinstance(type_, Record):
            steps = arrays.sliced(writer, length, *(_integer(frame, *bound) for bound in zip(part, type_.items)))
            offset += steps.start * stride
            kept.append((steps.length, writer.let(steps.step * stride)))
        else:
            offset += writer.let(arrays.checked_index(writer, _integer(frame, part, type_), length, axis) * stride)
        axis += 1
    return replace(
        array,
        offset=writer.let(offset),
        shape=tuple(n for n, _ in kept),
        strides=tuple(s for _, s in kept),
        static=tuple(n.number if n.number is not None else types.new_size() for n, _ in kept),
    )


def _can_subscript(operation: Call) -> bool:
    container, index = (value.type for value in operation.arguments[:2])
    if isinstance(container, Array):
        parts = index.items if isinstance(index, Record) and index.cls is not slice else (index,)
        used = sum(part not in (types.Const(None), types.Const(...)) for part in parts)
        return is_basic(index) and used <= len(container.shape) and parts.count(types.Const(...)) <= 1
    is_item = (
        isinstance(container, Record) and isinstance(index, types.Const) and index.value in range(len(container.items))
    )
    return operation.function is operator.getitem and (
        is_item or (types.class_of(container) is range and types.is_integer(index))
    )


@lowers(operator.getitem, when=_can_subscript)
def _getitem(frame: Frame, operation: Call) -> Any:
    container, index = operation.arguments
    source = frame.concrete(container)
    if isinstance(source, tuple):
        return source[index.constant]
    if isinstance(source, Steps):
        position = arrays.checked_index(frame.writer, _integer(frame, frame.get(index), index.type), source.length, 0)
        return frame.writer.let(source.start + position * source.step)
    view = _subscripted(frame, source, index)
    if isinstance(operation.result.type, Array):
        return replace(view, static=operation.result.type.shape)
    return frame.writer.evaluate(arrays.loaded(view.data[view.offset], view.dtype), operation.result.name)


def _can_write(operation: Call) -> bool:
    target, value = operation.arguments[0].type, operation.arguments[-1].type
    if not (isinstance(target, Array) and types.is_numeric(value) and target.dtype in COMPUTED):
        return False
    casts = np.can_cast(dtype_of(value), target.dtype, "same_kind") and (
        target.dtype.kind != "b" or operation.function is operator.setitem
    )
    return bool(casts) and (len(operation.arguments) == 2 or _can_subscript(operation))


def _add_to(
    frame: Frame, kind: type[ast.operator], target: Stored, source: Tensor | Expr, dtype: Dtype, over: Tensor
) -> None:
    """Where `over` is larger than `target`, this sums."""
    common = np.promote_types(dtype, target.dtype)
    with nest_over(frame.writer, over.shape, over.static) as nest:
        place = nest.place(target)
        total = binary(kind, converted(place, target.dtype, common), converted(nest.read(source), dtype, common))
        frame.writer.assign(place, converted(total, common, target.dtype))


def _fits_rank(frame: Frame, source: Tensor, target: Stored) -> Tensor:
    """Assignment drops leading axes of length 1."""
    extra = len(source.shape) - len(target.shape)
    if extra <= 0:
        return source
    for length in source.shape[:extra]:
        frame.writer.fail_if(length.differs(1), lambda: ValueError("could not broadcast the value to fewer axes"))
    return arrays.permuted(
        source if isinstance(source, Stored) else frame.store(source), range(extra, len(source.shape))
    )


@lowers(operator.setitem, *_ADDITIONS, when=_can_write)
def _write(frame: Frame, operation: Call) -> None:
    array, *index, value = operation.arguments
    target, source = frame.stored(array), frame.get(value)
    frame.writer.fail_if(~target.writable, lambda: ValueError("assignment destination is read-only"))
    target = _subscripted(frame, target, index[0]) if index and not index[0].holds(...) else target
    if not isinstance(source, Expr):
        source = _fits_rank(frame, source, target)
        arrays.require_broadcast(frame.writer, source, target.shape, target.static)
        if any(
            frame.aliases.may_overlap(array, read) and memory is not target for read, memory in _reads(value, source)
        ):
            source = frame.store(source)  # NumPy reads the whole value before it writes any of it
    frame.settle(operation, set())
    if operation.function is operator.setitem:
        arrays.fill(frame.writer, target, source, dtype_of(value.type))
    else:
        _add_to(frame, _ADDITIONS[operation.function], target, source, dtype_of(value.type), target)


def _shape(frame: Frame, value: Value) -> tuple[Expr, ...]:
    given = frame.get(value)
    pairs = zip(given, value.type.items) if isinstance(value.type, Record) else [(given, value.type)]
    shape = tuple(_integer(frame, *pair) for pair in pairs)
    for length in shape:
        frame.writer.fail_if(length < 0, lambda: ValueError("negative dimensions are not allowed"))
    return shape


def _makes_array(operation: Call) -> bool:
    options = (*operation.positional[1:], *operation.named.values())
    return (
        bool(operation.positional)
        and len(options) <= 1
        and operation.named.keys() <= {"dtype"}
        and isinstance(operation.result.type, Array)
        and all(value.is_constant for value in options)
    )


_FILLS: dict[Any, int] = {np.zeros: 0, np.ones: 1, np.empty: 0, np.zeros_like: 0, np.ones_like: 1, np.empty_like: 0}


@lowers(*_FILLS, when=lambda op: _makes_array(op) and op.function.__name__.endswith("_like") == _takes_array(op))
def _filled(frame: Frame, operation: Call) -> None:
    first, result = operation.arguments[0], operation.result
    shape = frame.get(first).shape if _takes_array(operation) else _shape(frame, first)
    number = converted(expr(_FILLS[operation.function]), INTEGER, dtype_of(result.type))
    frame.define(result, _computed(result, shape, lambda nest: number, {}, 0))


@lowers(
    shadows.spread,
    when=lambda op: (
        not op.keywords
        and len(types.shape_of(op.arguments[0].type)) <= len(types.shape_of(op.result.type))
        and np.can_cast(dtype_of(op.arguments[0].type), dtype_of(op.result.type), "same_kind")
    ),
)
def _spread(frame: Frame, operation: Call) -> None:
    value, result = operation.arguments[0], operation.result
    source, shape = frame.get(value), _shape(frame, operation.arguments[1])
    if not isinstance(source, Expr):
        arrays.require_broadcast(frame.writer, source, shape, types.shape_of(result.type))
    frame.define(
        result,
        _computed(
            result,
            shape,
            lambda nest: converted(nest.read(source), dtype_of(value.type), dtype_of(result.type)),
            {value: source},
            0,
        ),
    )


@lowers(pack, when=lambda op: len({len(types.shape_of(value.type)) for value in op.arguments}) == 1)
def _pack(frame: Frame, operation: Call) -> None:
    rows = [frame.get(value) for value in operation.arguments]
    shape = next((row.shape for row in rows if not isinstance(row, Expr)), ())
    result = frame.new_array(operation.result, (expr(len(rows)), *shape))
    for position, (value, row) in enumerate(zip(operation.arguments, rows)):
        for length, wanted in zip(getattr(row, "shape", ()), shape):
            frame.writer.fail_if(length.differs(wanted), lambda: ValueError("the rows of an array differ in shape"))
        target = replace(arrays.permuted(result, range(1, len(result.shape))), offset=result.strides[0] * position)
        arrays.fill(frame.writer, target, row, dtype_of(value.type))


@lowers(
    np.transpose,
    np.matrix_transpose,
    np.swapaxes,
    np.ndarray.swapaxes,
    np.moveaxis,
    np.expand_dims,
    when=lambda op: _has_constant_options(op) and isinstance(op.result.type, Array),
)
def _reorder(frame: Frame, operation: Call) -> Stored:
    array = frame.stored(operation.arguments[0])
    probe = np.broadcast_to(0, range(2, len(array.shape) + 2))  # each axis is known by its length
    options = [_constant(value.type) for value in operation.positional[1:]]
    moved = operation.function(probe, *options, **{k: _constant(v.type) for k, v in operation.named.items()})
    return arrays.permuted(array, [length - 2 if length > 1 else None for length in moved.shape])


@lowers(shadows.take, when=lambda op: _takes_array(op) and not types.shape_of(op.arguments[0].type))
def _take(frame: Frame, operation: Call) -> Expr:
    shadow = frame.stored(operation.arguments[0])
    value = frame.writer.evaluate(shadow.data[shadow.offset])
    frame.writer.assign(shadow.data[shadow.offset], 0)
    return value


def _zeroed(frame: Frame, result: Value, shape: tuple[Expr, ...]) -> Stored:
    total = frame.new_array(result, shape)
    arrays.fill(frame.writer, total, ZERO, INTEGER)
    return total


def _total(frame: Frame, source: Tensor, dtype: Dtype, hint: str | None) -> Expr:
    wide = FLOAT if dtype.kind == "f" else INTEGER
    total = frame.writer.evaluate(converted(ZERO, INTEGER, wide), hint)
    with nest_over(frame.writer, source.shape, source.static) as nest:
        term = converted(nest.read(source), source.dtype, wide)
        frame.writer.assign(total, call("add_in_any_order", total, term) if wide == FLOAT else total + term)
    return frame.writer.evaluate(converted(total, wide, dtype))


def _reduced_axes(operation: Call) -> list[int]:
    rank, axis = len(types.shape_of(operation.arguments[0].type)), _option(operation, 1, "axis")
    return [k % max(rank, 1) for k in (range(rank) if axis is None else axis if isinstance(axis, tuple) else (axis,))]


def _is_reduction(operation: Call) -> bool:
    return (
        _has_constant_options(operation)
        and types.is_numeric(operation.result.type)
        and dtype_of(operation.result.type) in COMPUTED[:3]
        and np.can_cast(dtype_of(operation.arguments[0].type), dtype_of(operation.result.type), "same_kind")
    )


@lowers(*with_method(np.sum), *with_method(np.mean), when=_is_reduction)
def _sum(frame: Frame, operation: Call) -> Any:
    source, result, axes = frame.get(operation.arguments[0]), operation.result, _reduced_axes(operation)
    dtype, is_mean = dtype_of(result.type), operation.function.__name__ == "mean"
    count = converted(arrays.size_of([source.shape[axis] for axis in axes]), INTEGER, dtype)
    if not isinstance(result.type, Array):
        total = _total(frame, source, dtype, result.name)
        return frame.writer.let(binary(ast.Div, total, count)) if is_mean else total
    keeps = len(result.type.shape) == len(source.shape)
    kept = [axis for axis in range(len(source.shape)) if keeps or axis not in axes]
    totals = _zeroed(frame, result, tuple(ONE if axis in axes else source.shape[axis] for axis in kept))
    aligned = arrays.permuted(totals, [None if axis in axes else kept.index(axis) for axis in range(len(source.shape))])
    _add_to(frame, ast.Add, aligned, source, source.dtype, source)
    if is_mean:
        with nest_over(frame.writer, totals.shape, totals.static) as nest:
            frame.writer.assign(nest.place(totals), binary(ast.Div, nest.read(totals), count))
    return None


@lowers(
    shadows.unbroadcast,
    when=lambda op: (
        _takes_array(op) and 0 < len(types.shape_of(op.result.type)) <= len(types.shape_of(op.arguments[0].type))
    ),
)
def _unbroadcast(frame: Frame, operation: Call) -> None:
    source = frame.get(operation.arguments[0])
    _add_to(
        frame,
        ast.Add,
        _zeroed(frame, operation.result, _shape(frame, operation.arguments[1])),
        source,
        source.dtype,
        source,
    )


@lowers(
    *with_method(np.max),
    *with_method(np.min),
    np.amax,
    np.amin,
    when=lambda op: _is_reduction(op) and not isinstance(op.result.type, Array) and types.is_inexact(op.result.type),
)
def _extreme(frame: Frame, operation: Call) -> Expr:
    source, is_max = frame.get(operation.arguments[0]), operation.function.__name__.endswith("max")
    frame.writer.fail_if(
        arrays.size_of(source.shape).equals(0), lambda: ValueError("an empty array has no maximum or minimum")
    )
    best = frame.writer.evaluate(
        converted(expr(-np.inf if is_max else np.inf), FLOAT, source.dtype), operation.result.name
    )
    with nest_over(frame.writer, source.shape, source.static) as nest:
        item = nest.read(source)
        frame.writer.assign(best, select((item > best if is_max else item < best) | item.differs(item), item, best))
    return frame.writer.evaluate(best)


def _is_vector_product(operation: Call) -> bool:
    """Matrix times matrix stays with NumPy, whose BLAS no plain loop can match."""
    ranks = sorted(len(types.shape_of(value.type)) for value in operation.arguments)
    return ranks in ([1, 1], [1, 2]) and not operation.keywords and types.is_inexact(operation.result.type)


@lowers(operator.matmul, np.matmul, when=_is_vector_product)
def _matmul(frame: Frame, operation: Call) -> Any:
    writer, result = frame.writer, operation.result
    dtype, is_dot = dtype_of(result.type), not isinstance(result.type, Array)
    a, b = (frame.get(value) if is_dot else frame.stored(value) for value in operation.arguments)
    message = "matmul: the lengths {} and {} must be equal".format
    if a.shape[-1] != b.shape[0]:
        writer.fail_if(
            a.shape[-1].differs(b.shape[0]),
            lambda *n: ValueError(message(*n)),
            (a.shape[-1], INTEGER),
            (b.shape[0], INTEGER),
        )

    def products(x: Tensor, y: Tensor, over: Tensor) -> Computed:
        def element(nest: Nest) -> Expr:
            return binary(ast.Mult, *(converted(nest.read(t), t.dtype, dtype) for t in (x, y)))

        return Computed(dtype, over.shape, over.static, element, (), 1)

    if is_dot:
        return _total(frame, products(a, b, a), dtype, result.name)
    if len(b.shape) == 2:
        _add_to(
            frame, ast.Add, _zeroed(frame, result, b.shape[1:]), products(arrays.permuted(a, [0, None]), b, b), dtype, b
        )
        return None
    column = frame.new_array(result, a.shape[:1])
    with nest_over(writer, column.shape, column.static) as rows:
        row = replace(arrays.permuted(a, [1]), offset=writer.let(a.offset + rows.indices[0] * a.strides[0]))
        writer.assign(rows.place(column), _total(frame, products(row, b, row), dtype, None))
    return None


@lowers(language.require_count)
def _require_count(frame: Frame, operation: Call) -> None:
    found, count = map(frame.get, operation.arguments)
    frame.writer.fail_if(
        found.differs(count), partial(raised_by, language.require_count), (found, INTEGER), (count, INTEGER)
    )


def raised_by(function: Any, *args: Any) -> BaseException:
    try:
        function(*args)
    except BaseException as error:
        return error
    raise AssertionError(f"{function} was expected to raise")


@lowers(language.unbound, when=lambda op: op.arguments[0].is_constant)
def _unbound(frame: Frame, operation: Call) -> None:
    frame.writer.fail_if(TRUE, partial(raised_by, language.unbound, operation.arguments[0].constant))


WRITES = (operator.setitem, *_ADDITIONS)  # these deal with pending formulas themselves


def lowering_for(operation: Call) -> Lowering | None:
    if not can_have_rule(operation.function):
        return None
    if operation.function in LOWERINGS:
        applies, lowering = LOWERINGS[operation.function]
        return lowering if applies(operation) else None
    return elementwise if scalars.is_supported(operation) else None
