"""Elementwise operations on one element, with Python's and NumPy's semantics.

Where Python would raise, the kernel stops and the same operation is run in Python to find out how.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from stadt.backends.loops.terms import COMPLEX, FALSE, FLOAT, INTEGER, ONE, ZERO, Expr, converted, product, unary
from stadt.backends.native import complexes
from stadt.backends.native.big_integers import LARGEST_INTEGER, is_large
from stadt.backends.native.crossing import COMPUTED
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import Formula, formula_of
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Value
from stadt.ir.types import Scalar, Type, dtype_of


def is_python(type_: Type) -> bool:
    wide = types.widen(type_)
    return isinstance(wide, Scalar) and not any(issubclass(cls, np.generic) for cls in wide.classes)


def is_finite(x: Expr) -> Expr:
    return unary("abs", x) < math.inf


def operands(call: Call) -> Sequence[Value]:
    return call.arguments[:1] if formula_of(call).converts else call.arguments


def small_power(call: Call) -> float | None:
    exponent = call.arguments[1]
    if "c" in types.kinds_of(exponent.type):
        return None
    is_root = exponent.is_constant and exponent.constant == 0.5 and isinstance(call.result.type, types.Array)
    return exponent.constant if is_root or (exponent.is_constant and exponent.constant in range(-16, 17)) else None


def _is_supported_with_complex(call: Call, formula: Formula) -> bool:
    values = operands(call)
    if complexes.may_be_real(call.result):
        return False
    if formula.of_complex:
        is_view = call.effect is not Effect.PURE and isinstance(values[0].type, types.Array)
        return len(values) == 1 and not is_view and not complexes.may_be_real(values[0])
    is_unsure = complexes.keeps_operand_real(call) and not all(
        is_python(value.type) and not complexes.may_be_real(value) for value in values
    )
    return formula.accepts_complex(call) or (formula.takes_complex and not is_unsure)


def is_supported(call: Call) -> bool:
    """Whether it has a formula that takes these arguments."""
    formula, values = formula_of(call), operands(call)
    if call.keywords or not values or not all(types.is_numeric(value.type) for value in (call.result, *values)):
        return False
    if complexes.is_involved(call):
        return _is_supported_with_complex(call, formula)
    if (result := dtype_of(call.result.type)) not in COMPUTED:
        return formula.copies_any_dtype and result == dtype_of(values[0].type) and len(call.arguments) == 1
    return formula.accepts(call)


def computed(frame: Frame, call: Call, given: Sequence[Expr], is_long: bool = False) -> Expr:
    """The operation on one element of each operand. `is_long` says that it is one of many."""
    formula = formula_of(call)
    if formula.of_complex and given[0].dtype == COMPLEX:
        return formula.of_complex(given[0])
    if dtype_of(call.result.type) == COMPLEX and complexes.keeps_operand_real(call):
        return complexes.with_real_operand(call.function, *given)
    return formula.write(frame, call, given, is_long)


def _beyond_machine_numbers() -> StadtError:
    return StadtError("a Python number here does not fit a machine integer or float", 'Pass backend="numpy".')


def _rerun(function: Any, *numbers: Any) -> BaseException:
    try:
        function(*numbers)
    except (ArithmeticError, ValueError) as error:
        return error
    return _beyond_machine_numbers()


def outgrows(frame: Frame, call: Call, given: Sequence[Expr]) -> Expr:
    """Whether the result is a Python int that is too large to compute with."""
    function, values = call.function, operands(call)
    if complexes.is_involved(call) or not is_python(call.result.type) or dtype_of(call.result.type) != INTEGER:
        return FALSE
    if types.is_inexact(values[0].type):
        return ~(unary("abs", converted(given[0], FLOAT)) < LARGEST_INTEGER)
    if not is_python(values[0].type):
        return is_large(given[0]) if given[0].dtype == INTEGER else FALSE
    if function not in (operator.mul, operator.pow):
        return FALSE
    factors = given if function is operator.mul else [given[0]] * int(small_power(call) or 0)
    if frame.facts.is_within(product(converted(x, INTEGER) for x in factors), LARGEST_INTEGER):
        return FALSE
    return unary("abs", reduce(operator.mul, (converted(x, FLOAT) for x in factors))) > LARGEST_INTEGER


def check_before(frame: Frame, call: Call, given: Sequence[Expr]) -> None:
    function, values, explain = call.function, operands(call), partial(_rerun, call.function)
    if complexes.is_involved(call):
        if function is operator.truediv and all(is_python(value.type) for value in values):
            complexes.check_division(frame, given[1])
        return
    frame.fail_if(outgrows(frame, call, given), explain, *given)
    if not all(is_python(value.type) for value in values):
        return
    if function in (operator.truediv, operator.floordiv, operator.mod) and not given[1].number:
        is_positive = given[1].dtype == INTEGER and frame.facts.is_ordered(ONE, given[1])
        frame.fail_if(ZERO > 0 if is_positive else given[1].equals(0), explain, *given)


def check_after(frame: Frame, call: Call, given: Sequence[Expr], result: Expr) -> None:
    """`math` and Python's `**` raise where NumPy gives NaN or infinity."""
    function, raises = call.op.function, formula_of(call).raises
    if complexes.is_involved(call):
        can_raise = function in (abs, operator.pow) and all(is_python(v.type) for v in call.arguments)
        if can_raise or raises:
            complexes.check_range(frame, call, given, result, _rerun)
        return
    is_power = function is operator.pow and all(is_python(v.type) for v in call.arguments) and result.dtype.kind == "f"
    if raises or is_power:
        floats = [x for x in given if x.dtype.kind == "f" and x.number is None]
        overflows, is_undefined = ~is_finite(result), result.differs(result)
        for x in floats:
            overflows, is_undefined = overflows & is_finite(x), is_undefined & x.equals(x)
        frame.fail_if(overflows | is_undefined, partial(_rerun, function), *given)
