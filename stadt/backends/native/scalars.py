"""Elementwise operations on one element, with Python's and NumPy's semantics and not Numba's.

Operands are cast to the dtype that NumPy would compute in. Where Python would raise or outgrow a
machine number, the kernel stops and the same operation is run in Python to find out how.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stadt.backends.native.terms import Expr, binary, call, compare, expr, numpy, select, variable
from stadt.backends.native.writer import FLOAT, Writer, scalar_class
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Scalar, Type
from stadt.rules.constants import real_sign
from stadt.rules.conversions import COPIES
from stadt.runtime.shadows import cast, if_used, snapshot

Dtype = np.dtype[Any]
Formula = Callable[..., Expr]
BOOLEAN = np.dtype(bool)
LARGEST_INTEGER = 1 << 56  # sums of a few of these cannot overflow, so only products and carried values are checked
COMPUTED = tuple(map(np.dtype, (np.float64, np.float32, np.int64, bool)))
STORED = (*COMPUTED, *map(np.dtype, (np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8)))

_FLOATING = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot copysign fabs fmod"
_ARCS = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
_UFUNCS: dict[Any, str] = {
    **{getattr(module, name): name for module in (np, math) for name in _FLOATING.split()},
    **{getattr(np, f"arc{name}"): f"arc{name}" for name in _ARCS},
    **{getattr(math, f"a{name}"): f"arc{name}" for name in _ARCS},
    **{getattr(np, name): name for name in ("floor", "ceil", "trunc", "rint", "logaddexp", "deg2rad", "rad2deg")},
    **{getattr(module, name): name for module in (np, math) for name in ("radians", "degrees")},
    math.pow: "power",
}
_COMPARISONS: dict[Any, type[ast.cmpop]] = {
    operator.lt: ast.Lt, operator.le: ast.LtE, operator.gt: ast.Gt, operator.ge: ast.GtE,
    operator.eq: ast.Eq, operator.ne: ast.NotEq, np.less: ast.Lt, np.less_equal: ast.LtE, np.greater: ast.Gt,
    np.greater_equal: ast.GtE, np.equal: ast.Eq, np.not_equal: ast.NotEq,
}  # fmt: skip
_ARITHMETIC: dict[Any, Formula] = {
    **dict.fromkeys((operator.add, np.add), partial(binary, ast.Add)),
    **dict.fromkeys((operator.sub, np.subtract), partial(binary, ast.Sub)),
    **dict.fromkeys((operator.mul, np.multiply), partial(binary, ast.Mult)),
    **dict.fromkeys((operator.truediv, np.divide), partial(binary, ast.Div)),
    **dict.fromkeys((operator.floordiv, np.floor_divide), partial(numpy, "floor_divide")),
    **dict.fromkeys((operator.mod, np.remainder), partial(numpy, "remainder")),
    **dict.fromkeys((operator.neg, np.negative), operator.neg),
    **dict.fromkeys((operator.pos, np.positive, np.conjugate), lambda x: x),
    **dict.fromkeys((abs, operator.abs, np.absolute), partial(call, "abs")),
    np.square: lambda x: binary(ast.Mult, x, x),
    np.maximum: lambda x, y: select((x > y) | x.differs(x), x, y),
    np.minimum: lambda x, y: select((x < y) | x.differs(x), x, y),
    real_sign: partial(numpy, "sign"),
    math.erf: partial(call, variable("math").attribute("erf")),
    math.erfc: partial(call, variable("math").attribute("erfc")),
}
_BITWISE: dict[Any, Formula] = {
    **dict.fromkeys((operator.and_, np.logical_and), partial(binary, ast.BitAnd)),
    **dict.fromkeys((operator.or_, np.logical_or), partial(binary, ast.BitOr)),
    **dict.fromkeys((operator.xor, np.logical_xor), partial(binary, ast.BitXor)),
}
_NEGATIONS = (operator.not_, np.logical_not, operator.invert)
_TESTS = {getattr(module, name): name for module in (np, math) for name in ("isnan", "isinf", "isfinite")}
_ROUNDINGS: dict[Any, str] = {int: "trunc", math.trunc: "trunc", math.floor: "floor", math.ceil: "ceil", round: "rint"}
_POWERS = (operator.pow, np.power)
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
# These convert or copy their first argument, and the result's type says how.
_CASTS = (
    float,
    bool,
    np.float64,
    np.float32,
    operator.index,
    cast,
    snapshot,
    np.ndarray.astype,
    np.generic.item,
    *COPIES,
)


def dtype_of(type_: Type) -> Dtype:
    return types.dtype_of(type_)


def is_python(type_: Type) -> bool:
    wide = types.widen(type_)
    return isinstance(wide, Scalar) and not any(issubclass(cls, np.generic) for cls in wide.classes)


def operands(operation: Call) -> Sequence[Value]:
    return operation.arguments[:1] if operation.function in _CASTS else operation.arguments


def _small_power(operation: Call) -> int | None:
    exponent = operation.arguments[1]
    whole = exponent.is_constant and exponent.constant in range(-16, 17)
    return int(exponent.constant) if whole else None


def is_supported(operation: Call) -> bool:
    function, values = operation.function, operands(operation)
    if (
        operation.keywords
        or not values
        or not all(types.is_numeric(value.type) for value in (operation.result, *values))
    ):
        return False
    result = dtype_of(operation.result.type)
    if result not in COMPUTED:
        return function in (snapshot, *COPIES) and result == dtype_of(values[0].type)
    if function in _CASTS:
        converts = result.kind != "i" or not types.is_inexact(values[0].type)
        return (
            converts
            and len(operation.arguments) <= 2 - (function in COPIES)
            and (isinstance(operation.result.type, types.Array) or not types.shape_of(values[0].type))
        )
    if function in _ROUNDINGS:
        return len(values) == 1 and not types.shape_of(values[0].type)
    if function in _POWERS:
        return (result.kind == "f" and operation.result.type != types.scalar(int, float)) or (
            result.kind == "i" and (_small_power(operation) or 0) > 0
        )
    if function in _NEGATIONS:
        return result == BOOLEAN and (function is not operator.not_ or not types.shape_of(values[0].type))
    if function in _UFUNCS:
        return result.kind == "f" and len(values) == getattr(np, _UFUNCS[function]).nin
    tables = (_COMPARISONS, _BITWISE, _TESTS, (np.where, if_used))
    return any(function in table for table in tables) or (function in _ARITHMETIC and result != BOOLEAN)


def converted(value: Expr, source: Dtype, target: Dtype) -> Expr:
    if source == target and (value.number is None or target != np.float32):
        return value
    if value.number is not None and target in (FLOAT, np.dtype(np.int64), BOOLEAN):
        return expr(target.type(value.number).item())
    return value.differs(0) if target == BOOLEAN else call(scalar_class(target), value)


def _common_dtype(values: Sequence[Value]) -> Dtype:
    """Python's numbers give way to NumPy's, as they do in NumPy."""
    return np.result_type(*(dtype_of(v.type).type(0).item() if is_python(v.type) else dtype_of(v.type) for v in values))


def _power(base: Expr, exponent: Expr, whole: int | None, dtype: Dtype) -> Expr:
    if whole is None:
        return numpy("power", base, exponent)
    one = converted(expr(1), np.dtype(int), dtype)
    product = one if whole == 0 else base
    for _ in range(abs(whole) - 1):
        product = binary(ast.Mult, product, base)
    return binary(ast.Div, one, product) if whole < 0 else product


def formula(writer: Writer, operation: Call, given: Sequence[Expr]) -> Expr:
    """The operation on one element of each operand."""
    function, values, result = operation.function, operands(operation), dtype_of(operation.result.type)

    def cast_to(*targets: Dtype) -> list[Expr]:
        wanted = targets if len(targets) > 1 else targets * len(values)
        return [writer.let(converted(x, dtype_of(v.type), t)) for x, v, t in zip(given, values, wanted)]

    if function in _CASTS:
        return cast_to(result)[0]
    if function in _COMPARISONS:
        common = _common_dtype(values)
        return compare(_COMPARISONS[function], *cast_to(common if common.kind == "f" else np.dtype(np.int64)))
    if function in _TESTS:
        return numpy(_TESTS[function], *cast_to(FLOAT))
    if function in _NEGATIONS:
        return ~cast_to(BOOLEAN)[0]
    if function in _ROUNDINGS:
        return (
            converted(numpy(_ROUNDINGS[function], *cast_to(FLOAT)), FLOAT, result)
            if types.is_inexact(values[0].type)
            else cast_to(result)[0]
        )
    if function is np.where:
        return select(*cast_to(BOOLEAN, result, result))
    if function is if_used:
        product, factor = cast_to(result, dtype_of(values[1].type))
        return select(product.differs(product) & factor.equals(0), converted(expr(0), np.dtype(int), result), product)
    if function in _POWERS:
        base, exponent = cast_to(result)
        return _power(base, exponent, _small_power(operation), result)
    if function in _UFUNCS:
        return numpy(_UFUNCS[function], *cast_to(result))
    return (_BITWISE.get(function) or _ARITHMETIC[function])(*cast_to(result))


def beyond_machine_numbers() -> StadtError:
    return StadtError("a Python number here does not fit a machine integer or float", 'Pass backend="numpy".')


def _rerun(function: Any, *numbers: Any) -> BaseException:
    try:
        function(*numbers)
    except (ArithmeticError, ValueError) as error:
        return error
    return beyond_machine_numbers()


def check_before(writer: Writer, operation: Call, given: Sequence[Expr]) -> None:
    function, values = operation.function, operands(operation)
    numbers = [(x, dtype_of(value.type)) for x, value in zip(given, values)]
    as_floats = [converted(x, dtype, FLOAT) for x, dtype in numbers]
    explain = partial(_rerun, function)
    if function in _ROUNDINGS and types.is_inexact(values[0].type):
        writer.fail_if(~(call("abs", as_floats[0]) < float(LARGEST_INTEGER)), explain, *numbers)
    if not all(is_python(value.type) for value in values):
        return
    if function in _DIVISIONS and not (values[1].is_constant and values[1].constant):
        writer.fail_if(given[1].equals(0), explain, *numbers)
    if function in (operator.mul, operator.pow) and not types.is_inexact(operation.result.type):
        size = (
            binary(ast.Mult, *as_floats)
            if function is operator.mul
            else _power(as_floats[0], as_floats[1], _small_power(operation), FLOAT)
        )
        writer.fail_if(call("abs", size) > float(LARGEST_INTEGER), explain, *numbers)


def check_after(writer: Writer, operation: Call, given: Sequence[Expr], result: Expr) -> None:
    """`math` and Python's `**` raise where NumPy gives NaN or infinity."""
    function, values = operation.function, operands(operation)
    is_math = (
        function in _UFUNCS
        and not isinstance(function, np.ufunc)
        and function not in (math.hypot, math.tanh, math.fabs, math.atan)
    )
    is_power = (
        function is operator.pow and all(is_python(v.type) for v in values) and types.is_inexact(operation.result.type)
    )
    if is_math or is_power:
        failed = ~numpy("isfinite", result)
        for x, value in zip(given, values):
            failed &= numpy("isfinite", x) if types.is_inexact(value.type) and not value.is_constant else expr(True)
        writer.fail_if(failed, partial(_rerun, function), *((x, dtype_of(v.type)) for x, v in zip(given, values)))
