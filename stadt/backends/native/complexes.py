"""What Python's arithmetic on complex numbers does that NumPy's does not."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stadt.backends.loops.complexes import from_parts, imag, real
from stadt.backends.loops.terms import COMPLEX, FLOAT, INTEGER, Expr, Op, converted, unary
from stadt.backends.native.frame import Frame
from stadt.ir import types
from stadt.ir.nodes import Call, Value

_MIXED = (operator.add, operator.sub, operator.mul, operator.truediv)


def is_involved(call: Call) -> bool:
    return any("c" in types.kinds_of(value.type) for value in (*call.results, *call.arguments))


def may_be_real(value: Value) -> bool:
    """Whether only its class, known at run time, says if it is complex."""
    return {"c"} < types.kinds_of(value.type)


def keeps_operand_real(call: Call) -> bool:
    """From 3.14 on, Python does not make a real operand complex first, which shows in the sign of a zero."""
    classes = [
        {cls.__module__ for cls in getattr(types.widen(v.type), "classes", [np.ndarray])} for v in call.arguments
    ]
    is_mixed = any(types.kinds_of(value.type) != {"c"} for value in call.arguments)
    return (
        sys.version_info >= (3, 14) and call.function in _MIXED and is_mixed and all("builtins" in c for c in classes)
    )


def with_real_operand(function: Any, x: Expr, y: Expr) -> Expr:
    x, y = (v if v.dtype == COMPLEX else converted(v, FLOAT) for v in (x, y))
    if function is operator.truediv and x.dtype != COMPLEX:
        quotient = converted(x, COMPLEX) / y
        return from_parts(real(quotient), Op("copysign", FLOAT, imag(quotient), -(x * imag(y))))
    z, parts = x if x.dtype == COMPLEX else y, (real, imag)
    first, second = (function(*(part(v) if v is z else v for v in (x, y))) for part in parts)
    is_scaled = function in (operator.mul, operator.truediv)
    return from_parts(first, second if is_scaled else -imag(z) if function is operator.sub and z is y else imag(z))


def _is_finite(z: Expr) -> Expr:
    parts = (real(z), imag(z)) if z.dtype == COMPLEX else (converted(z, FLOAT),) * 2
    return (unary("abs", parts[0]) < np.inf) & (unary("abs", parts[1]) < np.inf)


def check_division(frame: Frame, divisor: Expr) -> None:
    def error() -> BaseException:
        return ZeroDivisionError("division by zero" if sys.version_info >= (3, 14) else "complex division by zero")

    if not divisor.number:
        frame.fail_if(converted(divisor, INTEGER if divisor.dtype.kind == "b" else divisor.dtype).equals(0), error)


def check_range(frame: Frame, call: Call, given: Sequence[Expr], result: Expr, rerun: Callable[..., Any]) -> None:
    """`cmath`, `abs` and `**` raise on Python's numbers where NumPy gives NaN or infinity."""
    z, rest = converted(given[0], COMPLEX), [value.constant for value in call.arguments[1:]]
    frame.fail_if(
        ~_is_finite(result) & _is_finite(z), lambda x, y: rerun(call.function, complex(x, y), *rest), real(z), imag(z)
    )
