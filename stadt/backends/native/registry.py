"""The table of primitives that a kernel can hold, and what their lowerings share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stadt.backends.native.arrays import Computed, Nest, Stored, Tensor
from stadt.backends.native.frame import Frame
from stadt.backends.native.scalars import converted, dtype_of
from stadt.backends.native.terms import Expr
from stadt.backends.native.writer import INTEGER
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Array, Record

Lowering = Callable[[Frame, Call], Any]
LOWERINGS: dict[Any, tuple[Callable[[Call], bool], Lowering]] = {}


def lowers(
    *functions: Any, when: Callable[[Call], bool] = lambda operation: not operation.keywords
) -> Callable[[Lowering], Lowering]:
    """A lowering returns the result, or None if it has defined that itself."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(functions, (when, lowering)))
        return lowering

    return register


def takes_array(operation: Call) -> bool:
    return isinstance(operation.arguments[0].type, Array)


def constant_of(type_: types.Type) -> Any:
    return (
        tuple(map(constant_of, type_.items))
        if isinstance(type_, Record)
        else type_.value
        if isinstance(type_, types.Const)
        else NotImplemented
    )


def has_constant_options(operation: Call) -> bool:
    options = [constant_of(value.type) for value in operation.arguments[1:]]
    return takes_array(operation) and not any(
        o is NotImplemented or (isinstance(o, tuple) and NotImplemented in o) for o in options
    )


def option_of(operation: Call, position: int, name: str) -> Any:
    value = operation.positional[position] if position < len(operation.positional) else operation.named.get(name)
    return value and constant_of(value.type)


def arrays_read(value: Value, source: Tensor | Expr) -> tuple[tuple[Value, Stored], ...]:
    return source.reads if isinstance(source, Computed) else ((value, source),) if isinstance(source, Stored) else ()


def computed(
    result: Value, shape: tuple[Expr, ...], element: Callable[[Nest], Expr], inputs: dict[Value, Any], cost: int
) -> Computed:
    reads = tuple(read for value, source in inputs.items() for read in arrays_read(value, source))
    cost += sum(source.cost for source in inputs.values() if isinstance(source, Computed))
    return Computed(dtype_of(result.type), shape, types.shape_of(result.type), element, reads, cost)


def as_integer(frame: Frame, value: Expr | None, type_: types.Type) -> Any:
    return value and frame.writer.let(converted(value, dtype_of(type_), INTEGER))


def given_shape(frame: Frame, value: Value) -> tuple[Expr, ...]:
    given = frame.get(value)
    pairs = zip(given, value.type.items) if isinstance(value.type, Record) else [(given, value.type)]
    shape = tuple(as_integer(frame, *pair) for pair in pairs)
    for length in shape:
        frame.writer.fail_if(length < 0, lambda: ValueError("negative dimensions are not allowed"))
    return shape
