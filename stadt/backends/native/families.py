"""The kinds of elementwise formula: which calls each takes, and the dtype that NumPy would compute it in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stadt.backends.loops.terms import (
    BOOLEAN,
    COMPLEX,
    FLOAT,
    INTEGER,
    Dtype,
    Expr,
    Op,
    binary,
    compare,
    converted,
    select,
    unary,
)
from stadt.backends.native.frame import Frame
from stadt.backends.native.registry import Formula, gives_array, rank_of
from stadt.backends.native.scalars import is_python, small_power
from stadt.ir import types
from stadt.ir.nodes import Call
from stadt.ir.types import dtype_of

Compute = Callable[..., Expr]
Given = Sequence[Expr]


def _in(frame: Frame, dtype: Dtype, given: Given) -> list[Expr]:
    return [frame.let(converted(number, dtype)) for number in given]


def _like_result(frame: Frame, call: Call, given: Given) -> list[Expr]:
    return _in(frame, dtype_of(call.result.type), given)


def _gives_number(call: Call) -> bool:
    return dtype_of(call.result.type) != BOOLEAN


def _gives_float(call: Call) -> bool:
    return dtype_of(call.result.type).kind == "f"


def bitwise(compute: Compute) -> Formula:
    return Formula(lambda frame, call, given, _: compute(*_like_result(frame, call, given)))


def arithmetic(compute: Compute) -> Formula:
    return replace(bitwise(compute), accepts=_gives_number)


def floating(compute: Compute, operands: int = 1) -> Formula:
    return replace(bitwise(compute), accepts=lambda call: _gives_float(call) and len(call.arguments) == operands)


def _from_library(name: str, *args: Expr, is_vector: bool = False) -> Expr:
    return Op(f"{'vector' if is_vector else 'libm'}_{name}", args[0].dtype, *args)


def library(name: str, operands: int = 1, is_vectorised: bool = False) -> Formula:
    """A function of the C library. If it `is_vectorised`, long arrays get our own version."""

    def write(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
        return _from_library(name, *_like_result(frame, call, given), is_vector=is_long and is_vectorised)

    formula = floating(_from_library, operands)
    return replace(formula, write=write, calls_library=lambda call: True, is_vectorised=is_vectorised)


def comparison(name: str) -> Formula:
    def write(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
        """Python's numbers give way to NumPy's, as they do in NumPy."""
        weak = (dtype_of(v.type).type(0).item() if is_python(v.type) else dtype_of(v.type) for v in call.arguments)
        common = np.result_type(*weak)
        return compare(name, *_in(frame, common if common.kind in "fc" else INTEGER, given))

    return Formula(write, compares=True)


def predicate(compute: Compute) -> Formula:
    return Formula(
        lambda frame, call, given, _: compute(
            *_in(frame, given[0].dtype if given[0].dtype.kind == "f" else FLOAT, given)
        )
    )


def negation(takes_axes: bool) -> Formula:
    return Formula(
        lambda frame, call, given, _: ~_in(frame, BOOLEAN, given)[0],
        lambda call: not _gives_number(call) and (takes_axes or not rank_of(call.arguments[0])),
    )


def rounding(name: str) -> Formula:
    """To a Python int."""

    def write(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
        return converted(unary(name, given[0]) if given[0].dtype.kind == "f" else given[0], dtype_of(call.result.type))

    return Formula(write, lambda call: len(call.arguments) == 1 and not rank_of(call.arguments[0]))


def conversion(options: int = 1, makes_real: bool = False, only: tuple[str, ...] = ()) -> Formula:
    """Converts or copies the first argument, and the result's type says how. Its option is among `only`, if given."""

    def is_plain(call: Call) -> bool:
        source, *rest = call.arguments
        keeps_axes = gives_array(call) or not rank_of(source)
        are_known = all(value.is_constant and (not only or value.constant in only) for value in rest)
        return keeps_axes and len(rest) <= options and are_known

    def accepts(call: Call) -> bool:
        truncates = dtype_of(call.result.type).kind == "i" and types.is_inexact(call.arguments[0].type)
        return is_plain(call) and not truncates

    def accepts_complex(call: Call) -> bool:
        return is_plain(call) and (makes_real or dtype_of(call.result.type) == COMPLEX)

    return replace(bitwise(lambda x: x), accepts=accepts, accepts_complex=accepts_complex, converts=True)


def _product(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
    """NumPy's integers may wrap, and so are kept from the facts."""
    x, y = _like_result(frame, call, given)
    return x * y if is_python(call.result.type) else binary("mul", x, y)


def _divided(frame: Frame, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The floored quotient of floats, and the remainder, which has the sign of `b`."""
    rest = frame.let(_from_library("fmod", a, b))
    overshot = frame.let(rest.differs(0) & binary("xor", b < 0, rest < 0))
    exact = frame.let((a - rest) / b - converted(overshot, a.dtype))
    nearest = select(exact.equals(0), binary("copysign", exact, a / b), unary("ceil", exact - 0.5))
    remainder = select(rest.equals(0), binary("copysign", rest, b), select(overshot, rest + b, rest))
    return select(b.equals(0), a / b, nearest), remainder


def _floored_division(is_remainder: bool) -> Formula:
    def write(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
        a, b = _like_result(frame, call, given)
        if a.dtype.kind == "f":
            return _divided(frame, a, b)[is_remainder]
        if a.dtype == INTEGER and isinstance(call.result.type, types.Scalar):
            return frame.remainder(a, b) if is_remainder else frame.quotient(a, b)
        return binary("mod" if is_remainder else "floordiv", a, b)

    return Formula(write, _gives_number, calls_library=lambda call: types.is_inexact(call.result.type))


def _whole_power(base: Expr, exponent: int) -> Expr:
    total = base if exponent else base.like(1)
    for _ in range(abs(exponent) - 1):
        total = binary("mul", total, base)
    return base.like(1) / total if exponent < 0 else total


def _power(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
    (base, exponent), small = _like_result(frame, call, given), small_power(call)
    if small is None:
        return _from_library("pow", base, exponent)
    return unary("sqrt", base) if small == 0.5 else _whole_power(base, int(small))


def _is_real_power(call: Call) -> bool:
    is_float = _gives_float(call) and call.result.type != types.scalar(int, float)
    return is_float or (dtype_of(call.result.type).kind == "i" and (small_power(call) or 0) > 0)


def _is_whole_power_of_complex(call: Call) -> bool:
    base, exponent = call.arguments
    return types.is_integer(exponent.type) and small_power(call) is not None and types.kinds_of(base.type) == {"c"}


def _tanh_slope(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
    exponent = unary("abs", *_like_result(frame, call, given)) * -2
    decay = frame.let(_from_library("exp", exponent, is_vector=is_long))
    return decay * 4 / _whole_power(frame.let(decay + 1), 2)


def _selection(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
    return select(*_in(frame, BOOLEAN, given[:1]), *_like_result(frame, call, given[1:]))


def _masked_product(frame: Frame, call: Call, given: Given, is_long: bool) -> Expr:
    [term], factor = _like_result(frame, call, given[:1]), frame.let(given[1])
    if is_long and factor.dtype.kind == "f":  # the product is 0 there if it is not NaN
        return select(factor.equals(0), term.like(0), term)
    return Op("rarely", term.dtype, term.differs(term) & factor.equals(0), term.like(0), term)


PRODUCT = Formula(_product, _gives_number)
QUOTIENT, REMAINDER = _floored_division(is_remainder=False), _floored_division(is_remainder=True)
POWER = Formula(_power, _is_real_power, _is_whole_power_of_complex, lambda call: small_power(call) is None)
TANH_SLOPE = replace(library("exp", is_vectorised=True), write=_tanh_slope)
SELECTION, MASKED_PRODUCT = Formula(_selection), Formula(_masked_product)
ONLY_COMPLEX = replace(bitwise(lambda z: z), accepts=lambda call: False)
