"""The one table from operations to their lowerings, and what their lowerings share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.backends.loops.terms import FLOAT, INTEGER, ONE, ZERO, Dtype, Expr, Num, converted, product
from stadt.backends.native import orders
from stadt.backends.native.arrays import Computed, Point, Shape, Source, Stored, best_inner_axis
from stadt.backends.native.big_integers import LARGEST_INTEGER
from stadt.backends.native.frame import Frame
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Array, Record
from stadt.ops.record import Op, op
from stadt.rules.elementwise import plainly

Writing = Callable[[Frame, Call], Any]
Test = Callable[[Call], bool]


def _always(call: Call) -> bool:
    return True


def _never(call: Call) -> bool:
    return False


@dataclass(frozen=True)
class Formula:
    """An elementwise operation on one element of each operand. `write` is told whether that is one of many."""

    write: Callable[[Frame, Call, Sequence[Expr], bool], Expr]
    accepts: Test = _always  # a call on real numbers
    accepts_complex: Test = _never
    calls_library: Test = _never
    takes_complex: bool = False  # and a real operand beside it may be made complex, with no change in the result
    of_complex: Callable[[Expr], Expr] | None = None  # another formula, for its one operand
    ufunc: np.ufunc | None = None  # whose C loop does the same, if the operation is no ufunc itself
    cost: int = 1
    is_vectorised: bool = False  # though it calls the library
    raises: bool = False  # where NumPy gives NaN or infinity
    compares: bool = False
    converts: bool = False  # its first argument, and any other is an option
    copies_any_dtype: bool = False


@dataclass(frozen=True)
class Lowering:
    applies: Test
    write: Writing  # returns the result, or None if it has defined that itself
    order: orders.Rule  # that of NumPy's result in memory
    formula: Formula | None = None
    is_routine: bool = False  # it fuses with nothing, and so saves only the cost of a call
    outgrows: Callable[[Call, Sequence[Expr]], Expr] | None = None  # for one on Python's ints: when Python must do it


LOWERINGS: dict[Op, list[Lowering]] = {}
_NO_FORMULA = Formula(lambda frame, call, given, is_long: given[0], _never)


def add_lowering(lowering: Lowering, *functions: Any) -> None:
    """Any spelling stands for all of an operation's."""
    for record in dict.fromkeys(map(op, functions)):
        LOWERINGS.setdefault(record, []).append(lowering)


@dataclass(frozen=True)
class Plainly:
    """Stands, among the functions of a lowering, for the calls `plainly(function, ...)` that rules make."""

    function: Any


def _unwrapped(call: Call) -> Call:
    return replace(call, callee=call.arguments[0], arguments=call.arguments[1:])


def _for_plain_calls(lowering: Lowering, function: Any) -> Lowering:
    return replace(
        lowering,
        applies=lambda call: call.arguments[0].holds(function) and lowering.applies(_unwrapped(call)),
        write=lambda frame, call: lowering.write(frame, _unwrapped(call)),
        order=lambda frame, call: lowering.order(frame, _unwrapped(call)),
    )


def lowers(
    *functions: Any,
    when: Test = lambda call: not call.keywords,
    order: orders.Rule = orders.in_c_order,
    is_routine: bool = False,
) -> Callable[[Writing], Writing]:
    def register(write: Writing) -> Writing:
        lowering = Lowering(when, write, order, is_routine=is_routine)
        add_lowering(lowering, *(function for function in functions if not isinstance(function, Plainly)))
        for function in (function for function in functions if isinstance(function, Plainly)):
            add_lowering(_for_plain_calls(lowering, function.function), plainly)
        return write

    return register


def formula_of(call: Call) -> Formula:
    """One that accepts nothing, if the operation has none."""
    return next((lowering.formula for lowering in LOWERINGS.get(call.op, ()) if lowering.formula), _NO_FORMULA)


def takes_array(call: Call) -> bool:
    return bool(call.positional) and isinstance(call.arguments[0].type, Array)


def gives_array(call: Call) -> bool:
    return isinstance(call.result.type, Array)


def rank_of(value: Value) -> int:
    return len(types.shape_of(value.type))


def constant_of(type_: types.Type) -> Any:
    if isinstance(type_, Record):
        items = tuple(map(constant_of, type_.items))
        return NotImplemented if any(item is NotImplemented for item in items) else items
    return type_.value if isinstance(type_, types.Const) else NotImplemented


def has_constant_options(call: Call) -> bool:
    return takes_array(call) and all(constant_of(value.type) is not NotImplemented for value in call.arguments[1:])


def argument_of(call: Call, position: int, name: str) -> Value | None:
    return call.positional[position] if position < len(call.positional) else call.named.get(name)


def option_of(call: Call, position: int, name: str) -> Any:
    value = argument_of(call, position, name)
    return value and constant_of(value.type)


def has_only(call: Call, names: str) -> bool:
    """Whether it has no arguments but these, which are in the order of their positions."""
    return len(call.positional) <= len(names.split()) and call.named.keys() <= {*names.split()[1:]}


def axis_of(call: Call, position: int, default: int | None = None) -> Any:
    """The constant `axis` of the first argument, counted from 0, or None. NotImplemented if it is anything else."""
    rank = rank_of(call.arguments[0])
    axis = default if argument_of(call, position, "axis") is None else option_of(call, position, "axis")
    return None if axis is None else axis % rank if type(axis) is int and -rank <= axis < rank else NotImplemented


def as_stored(frame: Frame, value: Value, dtype: Dtype | None = None) -> Stored:
    """An array in memory, for reading. A number becomes one with no axes."""
    found, dtype = frame.concrete(value), dtype or types.dtype_of(value.type)
    return found if isinstance(found, Stored) and found.dtype == dtype else frame.dense(found, dtype)


def as_result(frame: Frame, call: Call, found: Stored) -> Stored | Expr:
    """What was allocated by `place_for`, as the value of the call."""
    return found if gives_array(call) else frame.evaluate(found.at(()), call.result.name)


def place_for(frame: Frame, call: Call, shape: Shape) -> Stored:
    """Memory for the result, even if that is a number."""
    return frame.allocate(types.dtype_of(call.result.type), shape, call.result if gives_array(call) else None)


def raised_by(function: Any, *args: Any) -> BaseException:
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError(f"{function} was expected to raise")


def formula_for(
    result: Value, shape: Shape, element: Callable[[Point], Expr], inputs: Mapping[Value, Source], cost: int
) -> Computed:
    reads: list[tuple[Value, Stored]] = []
    for value, source in inputs.items():
        reads += (
            source.reads if isinstance(source, Computed) else [(value, source)] if isinstance(source, Stored) else []
        )
        cost += source.cost if isinstance(source, Computed) else 0
    dtype = types.dtype_of(result.type)
    inner = best_inner_axis(shape, [source for source in inputs.values() if not isinstance(source, Expr)])
    return Computed(
        dtype, shape, lambda point: converted(element(point), dtype), tuple(dict.fromkeys(reads)), cost, inner
    )


def as_integer(frame: Frame, number: Expr) -> Expr:
    return frame.let(converted(number, INTEGER))


def is_shape(value: Value) -> bool:
    return all(map(types.is_integer, value.type.items if isinstance(value.type, Record) else [value.type]))


def given_lengths(frame: Frame, value: Value) -> Shape:
    given = frame.get(value)
    return tuple(frame.facts.normal(as_integer(frame, n)) for n in (given if isinstance(given, tuple) else [given]))


def checked_shape(frame: Frame, shape: Shape) -> Shape:
    for length in shape:
        if not frame.facts.is_ordered(ZERO, length):
            frame.fail_if(length < 0, lambda: ValueError("negative dimensions are not allowed"))
    if sum(length != ONE for length in shape) > 1 and not frame.facts.is_within(product(shape), LARGEST_INTEGER):
        size: Expr = Num(1, FLOAT)
        for length in shape:
            size *= converted(length, FLOAT)
        frame.fail_if(size > LARGEST_INTEGER, MemoryError)
    return shape


def given_shape(frame: Frame, value: Value) -> Shape:
    return checked_shape(frame, given_lengths(frame, value))
