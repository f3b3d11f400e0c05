"""A `try` inside a loop of a transaction, whose handler may well be part of the computation.

Its trap is virtual: a flag, and a number for the class of the exception. Each operation that is known to fail under
some condition is guarded by that test, and an explicit `raise` only sets the trap. Any other exception, and any use
of the exception itself, abandons the transaction.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import CellType, FunctionType

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, TRUE, UNDEFINED, Value, constant
from stadt.ir.types import Instance, Scalar
from stadt.rules.failures import ON_REAL_NUMBERS, OUT_OF_RANGE, Failure
from stadt.rules.kinds import can_have_rule
from stadt.runtime import language, traps
from stadt.runtime.transactions import abandon
from stadt.specialise.builder import Contents, Keywords
from stadt.specialise.context import Context
from stadt.specialise.heap.containers import handles


@handles(traps.new_checked_trap)
def _new_trap(s: Context, awaited: Value) -> Value:
    trap = s.virtual(language.make_cell, Instance(CellType), [FALSE, constant(0)])
    s.speculation.errors[trap], s.speculation.awaited[trap] = [], awaited.constant
    return trap


def is_checked(s: Context, trap: Value) -> bool:
    return trap in s.speculation.errors


def _hold(s: Context, trap: Value, has_failed: Value, code: Value | None = None) -> None:
    s.hold(trap, Contents(language.make_cell, (has_failed, code or s.virtuals[trap].parts[1]), {}))


def _fail(s: Context, trap: Value, error: type) -> list[Value]:
    errors = s.speculation.errors[trap]
    errors += [] if error in errors else [error]
    _hold(s, trap, TRUE, constant(errors.index(error)))
    return [UNDEFINED]


def has_failed(s: Context, trap: Value) -> Value:
    return s.virtuals[trap].parts[0]


def _failure(callee: Value, args: Sequence[Value]) -> Failure | None:
    if callee.holds(operator.getitem) and len(args) == 2:
        return (
            OUT_OF_RANGE
            if types.shape_of(args[0].type) and types.is_integer(args[1].type) and not args[1].is_constant
            else None
        )
    failure = ON_REAL_NUMBERS.get(callee.constant) if callee.is_constant and can_have_rule(callee.constant) else None
    given = [types.widen(value.type) for value in args]
    if failure is None or len(args) != failure.test.__code__.co_argcount:
        return None
    classes = [cls for type_ in given for cls in (type_.classes if isinstance(type_, Scalar) else [object])]
    allowed = (int, float) if failure.needs_python_numbers else (int, float, np.int64, np.float64)
    return failure if all(cls in allowed for cls in classes) else None


def split(
    s: Context, trap: Value, callee: Value, args: Sequence[Value], rest: Callable[[bool], list[Value]]
) -> list[Value] | None:
    """The `rest` of a block from this call on, once for a failure and once for none. None if there is no such choice.

    `rest` is told whether this call has been tested.
    """

    def knowing(flag: Value) -> list[Value]:
        _hold(s, trap, flag)
        return rest(False)

    def failing() -> list[Value]:
        _fail(s, trap, error)
        return rest(True)

    if not has_failed(s, trap).is_constant:
        return s.branch(has_failed(s, trap), lambda: knowing(TRUE), lambda: knowing(FALSE))
    failure = _failure(callee, args) if has_failed(s, trap).holds(False) else None
    if failure is None or not issubclass(error := failure.error, s.speculation.awaited[trap]):
        return None
    return s.branch(s.apply(bool, s.inline_rule(failure.test, args, {})), failing, lambda: rest(True))


def _is_plain_error(value: Value) -> bool:
    cls = value.constant if value.is_constant else None
    if not (isinstance(cls, type) and issubclass(cls, Exception)) or issubclass(cls, (OSError, StopIteration)):
        return False
    return not any(isinstance(getattr(cls, name), FunctionType) for name in ("__init__", "__new__"))


def attempt(s: Context, trap: Value, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    def proceed() -> list[Value]:
        if _is_plain_error(callee) and not keywords:
            return [s.virtual(abandon, Instance(callee.constant))]
        if callee.holds(language.throw) and len(args) == 1 and (error := _class_raised(s, args[0])):
            return _fail(s, trap, error)
        return [_call(s, trap, callee, args, keywords)]

    return s.branch(has_failed(s, trap), lambda: [UNDEFINED], proceed)[0]


def _call(s: Context, trap: Value, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value:
    """A function that is inlined here may check its operations too."""
    frame, s.frame = s.frame, replace(s.frame, trap=trap)
    result = s.call(callee, args, keywords)
    s.frame = frame
    return result


def _class_raised(s: Context, error: Value) -> type | None:
    if _is_plain_error(error):
        return error.constant  # type: ignore[no-any-return]
    return types.class_of(error.type) if s.made_by(error, abandon) else None


def _when_checked(function: Callable[..., object]) -> Callable[[Callable[..., Value]], None]:
    def register(handler: Callable[..., Value]) -> None:
        handles(function)(lambda s, trap: handler(s, trap) if is_checked(s, trap) else None)

    return register


_when_checked(traps.sprung)(has_failed)
_when_checked(traps.leave_generator)(lambda s, trap: NONE)


@_when_checked(traps.caught)
def _caught(s: Context, trap: Value) -> Value:
    error = s.virtual(abandon, types.UNKNOWN)
    s.speculation.caught[error] = s.virtuals[trap].parts[1], list(s.speculation.errors[trap])
    return error


@handles(traps.is_handled)
def _is_handled(s: Context, error: Value, wanted: Value) -> Value | None:
    if error not in s.speculation.caught:
        return None
    (code, errors), classes = s.speculation.caught[error], s.frozen(wanted)
    if not all(isinstance(cls, type) for cls in (classes if isinstance(classes, tuple) else [classes])):
        return s.apply(abandon)
    codes = [k for k, cls in enumerate(errors) if issubclass(cls, classes)]
    if len(codes) in (0, len(errors)):
        return constant(bool(codes))
    return functools.reduce(functools.partial(s.apply, operator.or_), [s.apply(operator.eq, code, k) for k in codes])
