"""Elementwise operations on one element, with Python's and NumPy's semantics.

Operands are cast to the dtype that NumPy would compute in. Where Python would raise or outgrow a
machine number, the kernel stops and the same operation is run in Python to find out how.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from stadt.backends.loops.terms import (
    BOOLEAN,
    COMPLEX,
    FALSE,
    FLOAT,
    INTEGER,
    ONE,
    ZERO,
    Dtype,
    Expr,
    Op,
    binary,
    compare,
    converted,
    product,
    select,
    unary,
)
from stadt.backends.native import complexes
from stadt.backends.native.big_integers import LARGEST_INTEGER, is_large
from stadt.backends.native.crossing import COMPUTED
from stadt.backends.native.frame import Frame
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Scalar, Type, dtype_of
from stadt.rules.constants import real_sign
from stadt.rules.conversions import COPIES
from stadt.rules.elementwise import with_value
from stadt.rules.kinds import with_method
from stadt.rules.reductions import root_with_flat_zero
from stadt.runtime.shadows import cast, if_used, snapshot
from stadt.runtime.slopes import tanh_slope


def _named(names: str) -> dict[Any, str]:
    """Each function of NumPy and `math` with one of these C names."""
    spellings = {name: (name, f"arc{name[1:]}") for name in names.split()}
    found = (
        (getattr(module, s, None), name) for name, each in spellings.items() for s in each for module in (np, math)
    )
    return {function: name for function, name in found if function is not None}


LIBRARY = _named("cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fmod")
LIBRARY |= _named("asin acos atan atan2 asinh acosh atanh") | {math.pow: "pow", math.erf: "erf", math.erfc: "erfc"}
LIBRARY[tanh_slope] = "exp"  # which it is made from
VECTORISED = (np.exp, np.log, np.tanh, tanh_slope)
_EXACT = {np.sqrt: "sqrt", math.sqrt: "sqrt", np.fabs: "abs", math.fabs: "abs", np.floor: "floor", np.ceil: "ceil"}
_EXACT[root_with_flat_zero] = "sqrt"
_EXACT |= {np.trunc: "trunc", np.rint: "rint", np.around: "rint", **dict.fromkeys(with_method(np.round), "rint")}
_COMPARISONS: dict[Any, str] = {
    operator.lt: "lt", operator.le: "le", operator.gt: "gt", operator.ge: "ge", operator.eq: "eq", operator.ne: "ne",
    np.less: "lt", np.less_equal: "le", np.greater: "gt", np.greater_equal: "ge", np.equal: "eq", np.not_equal: "ne",
}  # fmt: skip
_BITWISE: dict[Any, Callable[..., Expr]] = {
    **dict.fromkeys((operator.and_, np.logical_and, np.bitwise_and), operator.and_),
    **dict.fromkeys((operator.or_, np.logical_or, np.bitwise_or), operator.or_),
    **dict.fromkeys((operator.xor, np.logical_xor, np.bitwise_xor), partial(binary, "xor")),
}
_ARITHMETIC: dict[Any, Callable[..., Expr]] = {
    **dict.fromkeys((operator.add, np.add), operator.add),
    **dict.fromkeys((operator.sub, np.subtract), operator.sub),
    **dict.fromkeys((operator.truediv, np.divide), operator.truediv),
    **dict.fromkeys((operator.neg, np.negative), operator.neg),
    **dict.fromkeys((operator.pos, np.positive, np.conjugate), lambda x: x),
    **dict.fromkeys((abs, operator.abs, np.absolute), partial(unary, "abs")),
    np.square: lambda x: binary("mul", x, x),
    np.maximum: lambda x, y: select((x > y) | x.differs(x), x, y),
    np.minimum: lambda x, y: select((x < y) | x.differs(x), x, y),
    np.fmax: lambda x, y: select((x > y) | y.differs(y), x, y),
    np.fmin: lambda x, y: select((x < y) | y.differs(y), x, y),
    real_sign: lambda x: select(x > 0, x.like(1), select(x < 0, x.like(-1), select(x.equals(0), x.like(0), x))),
}
_FLOATING: dict[Any, Callable[..., Expr]] = {
    **dict.fromkeys((np.copysign, math.copysign), partial(binary, "copysign")),
    **dict.fromkeys((np.deg2rad, np.radians, math.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees, math.degrees), lambda x: x * (180 / math.pi)),
    np.reciprocal: lambda x: x.like(1) / x,
    with_value: lambda _, x: x,
}
_TESTS: dict[Any, Callable[..., Expr]] = {
    **dict.fromkeys((np.isnan, math.isnan), lambda x: x.differs(x)),
    **dict.fromkeys((np.isinf, math.isinf), lambda x: unary("abs", x).equals(math.inf)),
    **dict.fromkeys((np.isfinite, math.isfinite), lambda x: unary("abs", x) < math.inf),
}
_NEGATIONS = (operator.not_, np.logical_not, operator.invert, np.invert)
_ROUNDINGS: dict[Any, str] = {int: "trunc", math.trunc: "trunc", math.floor: "floor", math.ceil: "ceil", round: "rint"}
_PRODUCTS, POWERS = (operator.mul, np.multiply), (operator.pow, np.power)
QUOTIENTS, REMAINDERS = (operator.floordiv, np.floor_divide), (operator.mod, np.remainder)
# These convert or copy their first argument, and the result's type says how.
_CASTS = (
    float,
    bool,
    np.float64,
    np.float32,
    np.complex128,
    operator.index,
    cast,
    snapshot,
    np.ndarray.astype,
    np.generic.item,
    *COPIES,
)


def is_python(type_: Type) -> bool:
    wide = types.widen(type_)
    return isinstance(wide, Scalar) and not any(issubclass(cls, np.generic) for cls in wide.classes)


def is_cast(call: Call) -> bool:
    return call.function in _CASTS


def is_comparison(call: Call) -> bool:
    return call.function in _COMPARISONS


def operands(call: Call) -> Sequence[Value]:
    return call.arguments[:1] if call.function in _CASTS else call.arguments


def small_power(call: Call) -> float | None:
    exponent = call.arguments[1]
    if "c" in types.kinds_of(exponent.type):
        return None
    is_root = exponent.is_constant and exponent.constant == 0.5 and isinstance(call.result.type, types.Array)
    return exponent.constant if is_root or (exponent.is_constant and exponent.constant in range(-16, 17)) else None


def _is_supported_with_complex(call: Call) -> bool:
    function, values = call.function, operands(call)
    if complexes.may_be_real(call.result):
        return False
    if function in _CASTS:
        keeps_axes = isinstance(call.result.type, types.Array) or not types.shape_of(values[0].type)
        is_plain = len(call.arguments) <= 2 - (function in COPIES[1:]) and call.arguments[-1].is_constant
        is_kept = function in (cast, bool) or dtype_of(call.result.type) == COMPLEX
        return keeps_axes and is_kept and (is_plain or len(call.arguments) == 1)
    if function in POWERS:
        is_whole = types.is_integer(values[1].type) and small_power(call) is not None
        return is_whole and types.kinds_of(values[0].type) == {"c"}
    if function in complexes.OF_ONE:
        is_view = function in (np.real, np.imag) and isinstance(values[0].type, types.Array)
        return len(values) == 1 and not is_view and not complexes.may_be_real(values[0])
    is_unsure = complexes.keeps_operand_real(call) and not all(
        is_python(value.type) and not complexes.may_be_real(value) for value in values
    )
    return function in complexes.AS_FOR_REALS and not is_unsure


def is_supported(call: Call) -> bool:
    function, values = call.function, operands(call)
    if call.keywords or not values or not all(types.is_numeric(value.type) for value in (call.result, *values)):
        return False
    if complexes.is_involved(call):
        return _is_supported_with_complex(call)
    result, has_axes = dtype_of(call.result.type), bool(types.shape_of(values[0].type))
    if result not in COMPUTED:
        return function in (snapshot, *COPIES) and result == dtype_of(values[0].type) and len(call.arguments) == 1
    if function in _CASTS:
        has_options = len(call.arguments) > 2 - (function in COPIES[1:]) or not all(
            v.is_constant for v in call.arguments[1:]
        )
        truncates = result.kind == "i" and types.is_inexact(values[0].type)
        return not (truncates or has_options) and (isinstance(call.result.type, types.Array) or not has_axes)
    if function in _ROUNDINGS:
        return len(values) == 1 and not has_axes
    if function in POWERS:
        is_float = result.kind == "f" and call.result.type != types.scalar(int, float)
        return is_float or (result.kind == "i" and (small_power(call) or 0) > 0)
    if function in _NEGATIONS:
        return result == BOOLEAN and not (function is operator.not_ and has_axes)
    if function in LIBRARY or function in _EXACT or function in _FLOATING:
        is_binary = LIBRARY.get(function) in ("hypot", "fmod", "atan2", "pow") or function in (
            np.copysign,
            math.copysign,
            with_value,
        )
        return result.kind == "f" and len(values) == 1 + is_binary
    is_arithmetic = function in _ARITHMETIC or function in (*_PRODUCTS, *QUOTIENTS, *REMAINDERS)
    return any(function in table for table in (_COMPARISONS, _BITWISE, _TESTS, (np.where, if_used))) or (
        is_arithmetic and result != BOOLEAN
    )


def _common_dtype(values: Sequence[Value]) -> Dtype:
    """Python's numbers give way to NumPy's, as they do in NumPy."""
    return np.result_type(*(dtype_of(v.type).type(0).item() if is_python(v.type) else dtype_of(v.type) for v in values))


def _library(name: str, *args: Expr) -> Expr:
    return Op(f"libm_{name}", args[0].dtype, *args)


def _power(base: Expr, exponent: Expr, small: float | None) -> Expr:
    if small is None or small == 0.5:
        return _library("pow", base, exponent) if small is None else unary("sqrt", base)
    total = base if small else base.like(1)
    for _ in range(abs(int(small)) - 1):
        total = binary("mul", total, base)
    return base.like(1) / total if small < 0 else total


def _divided(frame: Frame, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The floored quotient of floats, and the remainder, which has the sign of `b`."""
    rest = frame.let(_library("fmod", a, b))
    overshot = frame.let(rest.differs(0) & binary("xor", b < 0, rest < 0))
    exact = frame.let((a - rest) / b - converted(overshot, a.dtype))
    nearest = select(exact.equals(0), binary("copysign", exact, a / b), unary("ceil", exact - 0.5))
    remainder = select(rest.equals(0), binary("copysign", rest, b), select(overshot, rest + b, rest))
    return select(b.equals(0), a / b, nearest), remainder


def _arithmetic(frame: Frame, call: Call, args: Sequence[Expr]) -> Expr:
    function, is_index = call.function, args[0].dtype == INTEGER and isinstance(call.result.type, Scalar)
    if function in _PRODUCTS:  # NumPy's integers may wrap, and so are kept from the facts
        return args[0] * args[1] if is_python(call.result.type) else binary("mul", *args)
    if function in QUOTIENTS or function in REMAINDERS:
        if args[0].dtype.kind == "f":
            return _divided(frame, *args)[function in REMAINDERS]
        if is_index:
            return frame.quotient(*args) if function in QUOTIENTS else frame.remainder(*args)
        return binary("floordiv" if function in QUOTIENTS else "mod", *args)
    if function in POWERS:
        return _power(args[0], args[1], small_power(call))
    if function in _EXACT:
        return unary(_EXACT[function], *args)
    return (_BITWISE.get(function) or _FLOATING.get(function) or _ARITHMETIC[function])(*args)


def formula(frame: Frame, call: Call, given: Sequence[Expr], is_long: bool = False) -> Expr:
    """The operation on one element of each operand. `is_long` says that it is one of many."""
    function, values, result = call.function, operands(call), dtype_of(call.result.type)

    def cast_to(*targets: Dtype) -> list[Expr]:
        return [
            frame.let(converted(x, t)) for x, t in zip(given, targets if len(targets) > 1 else targets * len(given))
        ]

    if function in _CASTS:
        return cast_to(result)[0]
    if function in complexes.OF_ONE and given[0].dtype == COMPLEX:
        return complexes.OF_ONE[function](given[0])
    if result == COMPLEX and complexes.keeps_operand_real(call):
        return complexes.with_real_operand(function, *given)
    if function in _COMPARISONS:
        common = _common_dtype(values)
        return compare(_COMPARISONS[function], *cast_to(common if common.kind in "fc" else INTEGER))
    if function in _TESTS:
        return _TESTS[function](*cast_to(given[0].dtype if given[0].dtype.kind == "f" else FLOAT))
    if function in _NEGATIONS:
        return ~cast_to(BOOLEAN)[0]
    if function in _ROUNDINGS:
        return converted(unary(_ROUNDINGS[function], given[0]) if given[0].dtype.kind == "f" else given[0], result)
    if function is np.where:
        return select(*cast_to(BOOLEAN, result, result))
    if function is if_used:
        term, factor = cast_to(result, given[1].dtype)
        if is_long and factor.dtype.kind == "f":  # the product is 0 there if it is not NaN
            return select(factor.equals(0), term.like(0), term)
        return Op("rarely", result, term.differs(term) & factor.equals(0), term.like(0), term)
    if function in LIBRARY:
        name = f"{'vector' if is_long and function in VECTORISED else 'libm'}_{LIBRARY[function]}"
        if function is tanh_slope:
            decay = frame.let(Op(name, result, unary("abs", *cast_to(result)) * -2))
            return decay * 4 / _power(frame.let(decay + 1), decay.like(2), 2)
        return Op(name, result, *cast_to(result))
    return _arithmetic(frame, call, cast_to(result))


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
    if function in _ROUNDINGS and types.is_inexact(values[0].type):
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
    function, is_finite = call.function, _TESTS[np.isfinite]
    if complexes.is_involved(call):
        can_raise = function in (abs, operator.abs, operator.pow) and all(is_python(v.type) for v in call.arguments)
        if can_raise or function in complexes.UFUNCS:
            complexes.check_range(frame, call, given, result, _rerun)
        return
    is_total = function in (tanh_slope, math.hypot, math.tanh, math.atan, math.atan2, math.asinh, math.erf, math.erfc)
    is_math = (function in LIBRARY or function is math.sqrt) and not isinstance(function, np.ufunc) and not is_total
    is_power = function is operator.pow and all(is_python(v.type) for v in call.arguments) and result.dtype.kind == "f"
    if is_math or is_power:
        floats = [x for x in given if x.dtype.kind == "f" and x.number is None]
        overflows, is_undefined = ~is_finite(result), result.differs(result)
        for x in floats:
            overflows, is_undefined = overflows & is_finite(x), is_undefined & x.equals(x)
        frame.fail_if(overflows | is_undefined, partial(_rerun, function), *given)
