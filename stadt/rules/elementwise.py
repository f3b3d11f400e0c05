"""Arithmetic, ufuncs and `math`.

A divisor that can be zero where the function is defined goes through `np.divide`: the slope there
is infinite, and Python's own division would raise.
"""

from __future__ import annotations

import cmath
import math
import operator
from typing import Any

import numpy as np

from stadt.ops.traits import Kink, Singularity, Switching, Trait
from stadt.rules import kinks, levels
from stadt.rules.batching import batches, shifted
from stadt.rules.kinds import Array, Products, Shape, composite, constant, elementwise, op, sample, static, with_method
from stadt.rules.references import OBSERVERS
from stadt.runtime.shadows import if_used

_LN2, _LN10 = math.log(2.0), math.log(10.0)
_TAME, _ROOT, _STEEP, _POLE = Singularity.TAME, Singularity.ROOT, Singularity.STEEP, Singularity.POLE
_SATURATES = Singularity.SATURATES
_PLAIN_OPERATOR = Trait.BROADCASTS | Trait.CHEAP | Trait.NEVER_RAISES
_RAISING_OPERATOR = Trait.BROADCASTS | Trait.RAISES_ON_FLOATS


def is_python_number(x: Any) -> bool:
    return type(x) in (bool, int, float, complex)


def has_integer_type(x: Any) -> bool:
    return np.asarray(x).dtype.kind in "biu"


def as_floats(a: Array) -> Array:
    return np.asarray(a, float) if has_integer_type(a) else np.asanyarray(a)


def _is_ordinary_exponent(y: Any) -> bool:
    return is_python_number(y) and y != 0 and y != 1


static(is_python_number, has_integer_type)


def usually(condition: bool) -> bool:
    """A transaction takes it for granted, since the other path would leave a result's type unknown."""
    return condition


def plainly(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A pure function's own result and errors, with no derivative. The result must be new memory."""
    return function(*args, **keywords)


def plainly_untyped(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """The same, where the rank or dtype depends on the data."""
    return function(*args, **keywords)


constant(plainly)
constant(plainly_untyped, shape=Shape.UNKNOWN)
OBSERVERS.update({plainly: None, plainly_untyped: None})  # for data that is no array, such as a column of a table


@batches(plainly, jointly=True)
def _values_alone(batched: tuple[bool, ...], function: Any, a: Array = None, *rest: Any) -> Any:
    if function is np.sort and len(rest) == 1 and batched[1] and not batched[2]:
        return plainly(function, a, shifted(rest[0], a))
    takes_stacks = function is np.linalg.eigvalsh or function is np.linalg.svdvals
    return plainly(function, a, *rest) if takes_stacks and batched[1] and a.ndim > 2 else NotImplemented


@elementwise(
    op(operator.add, traits=_PLAIN_OPERATOR, identities=((0, 0), (1, 0))),
    np.add,
    at=(0.3, 0.8),
    traits=Trait.ADDS | Trait.EXACT,
    singularity=_TAME,
)
def add(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, d


@elementwise(
    op(operator.sub, traits=_PLAIN_OPERATOR, identities=((1, 0),)),
    np.subtract,
    at=(0.3, 0.8),
    traits=Trait.SUBTRACTS | Trait.EXACT,
    singularity=_TAME,
)
def subtract(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, -d


@elementwise(
    op(operator.mul, traits=_PLAIN_OPERATOR, identities=((0, 1), (1, 1))),
    np.multiply,
    at=(0.3, 0.8),
    traits=Trait.MULTIPLIES | Trait.KEEPS_SIGN | Trait.EXACT,
    singularity=_TAME,
)
def multiply(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d * y, d * x


@elementwise(
    op(operator.truediv, traits=_RAISING_OPERATOR | Trait.CHEAP, identities=((1, 1),)),
    op(np.divide, operator_form=operator.truediv),
    at=(0.3, 0.8),
    traits=Trait.DIVIDES | Trait.KEEPS_SIGN | Trait.EXACT | Trait.WARNS_AT_ZERO,
    singularity=lambda position, last: _POLE | _SATURATES if position else _TAME,
)
def divide(d: Array, out: Array, x: Array, y: Array) -> Products:
    """Squaring `y` could overflow where the slope does not."""
    share = np.divide(d, y)
    return share, -share * out


@elementwise(
    op(operator.neg, traits=_PLAIN_OPERATOR),
    np.negative,
    at=(0.3,),
    traits=Trait.NEGATES | Trait.KEEPS_ELEMENTS | Trait.EXACT,
    singularity=_TAME,
)
def negative(d: Array, out: Array, x: Array) -> Products:
    return (-d,)


@elementwise(operator.pos, np.positive, at=(0.3,), traits=Trait.BROADCASTS | Trait.KEEPS_ELEMENTS, singularity=_TAME)
def positive(d: Array, out: Array, x: Array) -> Products:
    return (d,)


@elementwise(
    op(operator.mod, traits=_RAISING_OPERATOR),
    np.remainder,
    at=(-7.3, 2.1),
    singularity=_TAME,
    switching=Switching(levels.quotient, counts=True),
)
def remainder(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, -d * (x // y)


@elementwise(
    math.remainder, at=(-7.3, 2.1), singularity=_TAME, switching=Switching(levels.nearest_quotient, counts=True)
)
@elementwise(np.fmod, math.fmod, at=(-7.3, 2.1), singularity=_TAME, switching=Switching(levels.quotient, counts=True))
def fmod(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, -d * np.rint((x - out) / y)


@composite(divmod, samples=sample(-7.3, 2.1))
def quotient_and_remainder(x: Array, y: Array) -> Products:
    return x // y, x % y


@composite(np.divmod, samples=sample(-7.3, 2.1))
def array_quotient_and_remainder(x: Array, y: Array, /) -> Products:
    return np.floor_divide(x, y), np.remainder(x, y)


def _power_singularity(position: int, exponent: Any) -> Singularity:
    if position:
        return _SATURATES
    if exponent is None or isinstance(exponent, (complex, np.complexfloating)):
        return _ROOT | _POLE | _SATURATES
    if exponent < 0:
        return _POLE | _SATURATES
    return _ROOT | _STEEP if 0 < exponent < 0.5 else _ROOT if 0 < exponent < 1 else _TAME


_POWER = Trait.EXACT_SQUARE | Trait.WARNS_AT_ZERO | Trait.BRANCH_CUT


@elementwise(
    op(operator.pow, traits=_POWER | _RAISING_OPERATOR, identities=((1, 1),)),
    op(np.power, traits=_POWER, identities=((1, 1),), operator_form=operator.pow),
    np.float_power,
    op(math.pow, array_form=np.power),
    at=(0.7, 2.5),
    traits=Trait.POWER,
    singularity=_power_singularity,
)
def power(d: Array, out: Array, x: Array, y: Array) -> Products:
    """`x**0` has slope 0 everywhere, and so has `0**y` in `y`."""
    exponent = y if is_python_number(y) or not has_integer_type(y) else y * 1.0
    base = x + 0j if np.iscomplexobj(out) and not np.iscomplexobj(x) else x
    if has_integer_type(y) or _is_ordinary_exponent(y):
        lowered = np.power(base, exponent - 1 + (exponent == 0))
    else:  # away from x = 0, the slope at y = 0 still has a derivative in y
        lowered = np.power(base + ((exponent == 0) & (x == 0)), exponent - 1)
    in_exponent = d * if_used(out * np.log(base + 1.0 * (x == 0)), out)  # an infinite base may give 0
    if _is_ordinary_exponent(y) or has_integer_type(y):
        return d * exponent * lowered, in_exponent
    return d * if_used(exponent * lowered, lowered), in_exponent


@composite(pow, samples=sample(0.7, 2.5))
def builtin_power(base: Array, exp: Array) -> Array:
    return base**exp


@elementwise(
    np.square,
    at=(0.3,),
    traits=Trait.SQUARES | Trait.LEVEL_AT_ZERO | Trait.KEEPS_DIAGONAL | Trait.EXACT,
    singularity=_TAME,
)
def square(d: Array, out: Array, x: Array) -> Products:
    return (d * 2 * x,)


@elementwise(np.reciprocal, at=(0.3,), singularity=_POLE | _SATURATES)
def reciprocal(d: Array, out: Array, x: Array) -> Products:
    return (-d * out * out,)


@elementwise(
    op(np.sqrt, traits=Trait.EXACT),
    op(math.sqrt, array_form=np.sqrt),
    cmath.sqrt,
    at=(0.3,),
    traits=Trait.KEEPS_SIGN | Trait.KEEPS_DIAGONAL | Trait.BRANCH_CUT,
    singularity=_ROOT,
    kink=Kink(kinks.of_root),
)
def sqrt(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d * 0.5, out),)


@elementwise(np.cbrt, math.cbrt, at=(-0.3,), singularity=_ROOT | _STEEP)
def cbrt(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, 3 * out * out),)


@elementwise(
    np.exp, op(math.exp, array_form=np.exp), cmath.exp, at=(0.3,), traits=Trait.EXPONENTIAL, singularity=_SATURATES
)
def exp(d: Array, out: Array, x: Array) -> Products:
    return (d * out,)


@elementwise(np.exp2, math.exp2, at=(0.3,), traits=Trait.EXPONENTIAL, singularity=_SATURATES)
def exp2(d: Array, out: Array, x: Array) -> Products:
    return (d * _LN2 * out,)


@elementwise(np.expm1, op(math.expm1, array_form=np.expm1), at=(0.3,), singularity=_SATURATES)
def expm1(d: Array, out: Array, x: Array) -> Products:
    return (d * np.exp(x),)


@elementwise(
    op(np.log, traits=Trait.WARNS_AT_ZERO),
    op(math.log, array_form=np.log),
    cmath.log,
    at=(0.3,),
    traits=Trait.BRANCH_CUT,
    singularity=_POLE,
)
def log(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, x),)


@composite(math.log, samples=sample(0.3, 2.5))
def log_in_base(x: float, base: float) -> float:
    return math.log(x) / math.log(base)


@elementwise(np.log2, math.log2, at=(0.3,), traits=Trait.BRANCH_CUT, singularity=_POLE)
def log2(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, _LN2 * x),)


@elementwise(np.log10, math.log10, cmath.log10, at=(0.3,), traits=Trait.BRANCH_CUT, singularity=_POLE)
def log10(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, _LN10 * x),)


@elementwise(
    np.log1p,
    op(math.log1p, array_form=np.log1p),
    at=(0.3,),
    traits=Trait.BRANCH_CUT,
    singularity=_POLE | Singularity.OFF_ZERO,
)
def log1p(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, 1 + x),)


@elementwise(np.logaddexp, at=(0.3, 0.8), singularity=_SATURATES)
def logaddexp(d: Array, out: Array, x: Array, y: Array) -> Products:
    total = np.where(out == -np.inf, 0, out)
    return d * np.exp(x - total), d * np.exp(y - total)


@elementwise(np.logaddexp2, at=(0.3, 0.8), singularity=_SATURATES)
def logaddexp2(d: Array, out: Array, x: Array, y: Array) -> Products:
    total = np.where(out == -np.inf, 0, out)
    return d * np.exp2(x - total), d * np.exp2(y - total)


@elementwise(math.erf, at=(0.3,), singularity=_SATURATES)
def erf(d: Array, out: Array, x: Array) -> Products:
    return (d * (2 / math.sqrt(math.pi)) * np.exp(-x * x),)


@elementwise(math.erfc, at=(0.3,), singularity=_SATURATES)
def erfc(d: Array, out: Array, x: Array) -> Products:
    return (d * (-2 / math.sqrt(math.pi)) * np.exp(-x * x),)


@elementwise(
    np.hypot, math.hypot, at=(3.0, -4.0), traits=Trait.NOT_NEGATIVE, singularity=_TAME, kink=Kink(kinks.of_hypot)
)
def hypot(d: Array, out: Array, x: Array, y: Array) -> Products:
    """The slope at the origin is 0."""
    length = out + (out == 0)
    return d * (x / length), d * (y / length)


@composite(math.hypot, samples=sample(3.0, -4.0, 0.5))
def hypot_of_many(*coordinates: float) -> float:
    length = 0.0
    for coordinate in coordinates:
        length = math.hypot(length, coordinate)
    return length


@elementwise(
    op(abs, operator.abs, traits=Trait.BROADCASTS | Trait.EXACT),
    op(np.absolute, traits=Trait.EXACT),
    np.fabs,
    math.fabs,
    at=(-0.3,),
    traits=Trait.ABSOLUTE | Trait.NOT_NEGATIVE,
    singularity=_TAME,
    kink=Kink(kinks.of_size),
    switching=Switching(levels.first, is_continuous=True),
)
def absolute(d: Array, out: Array, x: Array) -> Products:
    """The slope at 0 is 0. For a complex `x` only the real part of the tangent's product counts."""
    if np.iscomplexobj(x):
        return (d * (np.conjugate(x) / (out + (out == 0))),)
    return (d * np.sign(x),)


@elementwise(np.copysign, math.copysign, at=(0.3, -0.8), singularity=_TAME, switching=Switching(levels.each))
def copysign(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d * np.sign(x) * np.sign(out), None


_GREATER, _LESSER = Kink(kinks.of_extreme, 0.5), Kink(kinks.of_extreme, -0.5)  # times `abs(x - y)`, beside the mean


@elementwise(
    op(np.maximum, traits=Trait.EXACT, kink=_GREATER),
    op(np.minimum, traits=Trait.EXACT, kink=_LESSER),
    op(np.fmax, kink=_GREATER),
    op(np.fmin, kink=_LESSER),
    at=(0.3, 0.8),
    selects=True,
    traits=Trait.CLAMPS,
    singularity=_TAME,
    switching=Switching(levels.excess, is_continuous=True),
)
def extreme(d: Array, out: Array, x: Array, y: Array) -> Products:
    """A tie is shared equally. A NaN that comes out takes the cotangent with it."""
    shared = np.where(x == y, 0.5 * d, d)
    unordered = out != out
    return np.where((x == out) | unordered, shared, 0), np.where((y == out) | unordered, shared, 0)


def _would_narrow(a: Any, low: Any, high: Any) -> bool:
    """`np.clip` makes a Python number an array first, so it does not adopt the dtype of the bounds."""
    bounds = [bound for bound in (low, high) if isinstance(bound, (np.ndarray, np.generic))]
    return is_python_number(a) and np.result_type(a, *bounds) != np.result_type(np.asarray(a), *bounds)


static(_would_narrow)


@composite(np.clip, samples=sample((5,), 0.4, 0.7))
def clip(a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        return NotImplemented
    low, high = a_min if min is None else min, a_max if max is None else max
    if low is None and high is None:
        return np.positive(a)
    if np.ndim(a) > 0 and has_integer_type(a) and np.asarray(a).dtype != np.int64:
        bounds = [bound for bound in (low, high) if bound is not None]
        if has_integer_type(bounds[0]) and has_integer_type(bounds[-1]):  # a bound may not fit the dtype
            return plainly(np.clip, a, low, high)
    a = np.asarray(a) if _would_narrow(a, low, high) else a
    floored = a if low is None else np.maximum(low, a)  # in this order, a zero at a bound keeps its sign
    return floored if high is None else np.minimum(high, floored)


@composite(*with_method(np.clip)[1:], samples=sample((5,), 0.4, 0.7))
def clip_method(a: Array, min: Array = None, max: Array = None) -> Array:
    return np.clip(a, min, max)


@elementwise(np.where, at=(True, 0.3, 0.8), selects=True, traits=Trait.BROADCASTS | Trait.EXACT, singularity=_TAME)
def where(d: Array, out: Array, condition: Array, x: Array, y: Array) -> Products:
    return None, np.where(condition, d, 0), np.where(condition, 0, d)


@elementwise(
    if_used, at=(0.3, 0.8), selects=True, traits=Trait.BROADCASTS | Trait.EXACT, singularity=_TAME, whole_operand=0
)
def unless_discarded(d: Array, out: Array, product: Array, factor: Array) -> Products:
    return np.where((product != product) & (factor == 0), 0, d), None


def with_value(equivalent: Array, value: Array) -> Array:
    """`value`, to the last bit, with the derivative of an `equivalent` that may round differently."""
    return value.copy(order="K")


@elementwise(
    with_value,
    at=None,
    traits=Trait.BROADCASTS | Trait.CASTS | Trait.KEEPS_ELEMENTS,
    singularity=_TAME,
    whole_operand=1,
)
def valued(d: Array, out: Array, equivalent: Array, value: Array) -> Products:
    return d, None
