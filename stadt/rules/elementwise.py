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

from stadt.rules.kinds import Array, Products, Shape, composite, constant, elementwise, op, sample, static, with_method
from stadt.rules.references import OBSERVERS
from stadt.runtime.shadows import if_used
from stadt.runtime.slopes import tanh_slope

_LN2, _LN10 = math.log(2.0), math.log(10.0)


def is_python_number(x: Any) -> bool:
    return type(x) in (bool, int, float, complex)


def has_integer_type(x: Any) -> bool:
    return np.asarray(x).dtype.kind in "biu"


def as_floats(a: Array) -> Array:
    return np.asarray(a, float) if has_integer_type(a) else np.asanyarray(a)


def _is_ordinary_exponent(y: Any) -> bool:
    """True only for a literal: a variable is sampled as 1, and so gets the rule that is right everywhere."""
    return is_python_number(y) and y not in (0, 1)


static(is_python_number, has_integer_type, _is_ordinary_exponent)


def plainly(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A pure function's own result and errors, with no derivative. The result must be new memory."""
    return function(*args, **keywords)


def plainly_untyped(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """The same, where the rank or dtype depends on the data."""
    return function(*args, **keywords)


constant(plainly)
constant(plainly_untyped, shape=Shape.UNKNOWN)
OBSERVERS.update({plainly: None, plainly_untyped: None})  # for data that is no array, such as a column of a table


@elementwise(operator.add, np.add, at=(0.3, 0.8))
def add(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, d


@elementwise(operator.sub, np.subtract, at=(0.3, 0.8))
def subtract(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, -d


@elementwise(operator.mul, np.multiply, at=(0.3, 0.8))
def multiply(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d * y, d * x


@elementwise(operator.truediv, np.divide, at=(0.3, 0.8))
def divide(d: Array, out: Array, x: Array, y: Array) -> Products:
    """Squaring `y` could overflow where the slope does not."""
    share = np.divide(d, y)
    return share, -share * out


@elementwise(operator.neg, np.negative, at=(0.3,))
def negative(d: Array, out: Array, x: Array) -> Products:
    return (-d,)


@elementwise(operator.pos, np.positive, at=(0.3,))
def positive(d: Array, out: Array, x: Array) -> Products:
    return (d,)


@elementwise(operator.mod, np.remainder, at=(-7.3, 2.1))
def remainder(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, -d * (x // y)


@elementwise(np.fmod, math.fmod, math.remainder, at=(-7.3, 2.1))
def fmod(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d, -d * np.rint((x - out) / y)


@composite(divmod, samples=sample(-7.3, 2.1))
def quotient_and_remainder(x: Array, y: Array) -> Products:
    return x // y, x % y


@composite(np.divmod, samples=sample(-7.3, 2.1))
def array_quotient_and_remainder(x: Array, y: Array, /) -> Products:
    return np.floor_divide(x, y), np.remainder(x, y)


@elementwise(operator.pow, np.power, np.float_power, math.pow, at=(0.7, 2.5))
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


@elementwise(np.square, at=(0.3,))
def square(d: Array, out: Array, x: Array) -> Products:
    return (d * 2 * x,)


@elementwise(np.reciprocal, at=(0.3,))
def reciprocal(d: Array, out: Array, x: Array) -> Products:
    return (-d * out * out,)


@elementwise(np.sqrt, math.sqrt, cmath.sqrt, at=(0.3,))
def sqrt(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d * 0.5, out),)


@elementwise(np.cbrt, math.cbrt, at=(-0.3,))
def cbrt(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, 3 * out * out),)


@elementwise(np.exp, math.exp, cmath.exp, at=(0.3,))
def exp(d: Array, out: Array, x: Array) -> Products:
    return (d * out,)


@elementwise(np.exp2, math.exp2, at=(0.3,))
def exp2(d: Array, out: Array, x: Array) -> Products:
    return (d * _LN2 * out,)


@elementwise(np.expm1, math.expm1, at=(0.3,))
def expm1(d: Array, out: Array, x: Array) -> Products:
    return (d * np.exp(x),)


@elementwise(np.log, math.log, cmath.log, at=(0.3,))
def log(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, x),)


@composite(math.log, samples=sample(0.3, 2.5))
def log_in_base(x: float, base: float) -> float:
    return math.log(x) / math.log(base)


@elementwise(np.log2, math.log2, at=(0.3,))
def log2(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, _LN2 * x),)


@elementwise(np.log10, math.log10, cmath.log10, at=(0.3,))
def log10(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, _LN10 * x),)


@elementwise(np.log1p, math.log1p, at=(0.3,))
def log1p(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, 1 + x),)


@elementwise(np.logaddexp, at=(0.3, 0.8))
def logaddexp(d: Array, out: Array, x: Array, y: Array) -> Products:
    total = np.where(out == -np.inf, 0, out)
    return d * np.exp(x - total), d * np.exp(y - total)


@elementwise(np.logaddexp2, at=(0.3, 0.8))
def logaddexp2(d: Array, out: Array, x: Array, y: Array) -> Products:
    total = np.where(out == -np.inf, 0, out)
    return d * np.exp2(x - total), d * np.exp2(y - total)


@elementwise(np.sin, math.sin, cmath.sin, at=(0.3,))
def sin(d: Array, out: Array, x: Array) -> Products:
    return (d * np.cos(x),)


@elementwise(np.cos, math.cos, cmath.cos, at=(0.3,))
def cos(d: Array, out: Array, x: Array) -> Products:
    return (-d * np.sin(x),)


@elementwise(np.tan, math.tan, cmath.tan, at=(0.3,))
def tan(d: Array, out: Array, x: Array) -> Products:
    return (d * (1 + out * out),)


@elementwise(np.arcsin, math.asin, cmath.asin, at=(0.3,))
def arcsin(d: Array, out: Array, x: Array) -> Products:
    """On a branch cut only `out` tells which side was meant."""
    return (d / (np.cos(out) if np.iscomplexobj(x) else np.sqrt((1 - x) * (1 + x))),)


@elementwise(np.arccos, math.acos, cmath.acos, at=(0.3,))
def arccos(d: Array, out: Array, x: Array) -> Products:
    return (-d / (np.sin(out) if np.iscomplexobj(x) else np.sqrt((1 - x) * (1 + x))),)


@elementwise(np.arctan, math.atan, cmath.atan, at=(0.3,))
def arctan(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, 1 + x * x),)


@elementwise(np.arctan2, math.atan2, at=(0.3, -0.8))
def arctan2(d: Array, out: Array, y: Array, x: Array) -> Products:
    nearness = 1 / np.hypot(x, y)
    return d * if_used(x * nearness * nearness, nearness), -d * if_used(y * nearness * nearness, nearness)


@elementwise(np.sinh, math.sinh, cmath.sinh, at=(0.3,))
def sinh(d: Array, out: Array, x: Array) -> Products:
    return (d * np.cosh(x),)


@elementwise(np.cosh, math.cosh, cmath.cosh, at=(0.3,))
def cosh(d: Array, out: Array, x: Array) -> Products:
    return (d * np.sinh(x),)


@elementwise(np.tanh, math.tanh, cmath.tanh, at=(0.3,))
def tanh(d: Array, out: Array, x: Array) -> Products:
    """`1 - out**2` would round to 0 in the tails."""
    if np.iscomplexobj(x):
        decay = np.exp(np.where(np.real(x) < 0, 2 * x, -2 * x))
        return (d * (4 * decay / ((1 + decay) * (1 + decay))),)
    return (d * tanh_slope(x),)


@elementwise(tanh_slope, at=None)
def tanh_curvature(d: Array, out: Array, x: Array) -> Products:
    return (d * (-2 * out * np.tanh(x)),)


@elementwise(np.arcsinh, math.asinh, cmath.asinh, at=(0.3,))
def arcsinh(d: Array, out: Array, x: Array) -> Products:
    return (d / np.cosh(out),)


@elementwise(np.arccosh, math.acosh, cmath.acosh, at=(1.3,))
def arccosh(d: Array, out: Array, x: Array) -> Products:
    return (d / np.sinh(out),)


@elementwise(np.arctanh, math.atanh, cmath.atanh, at=(0.3,))
def arctanh(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, (1 - x) * (1 + x)),)


@elementwise(op(np.deg2rad, np.radians), math.radians, at=(0.3,))
def radians(d: Array, out: Array, x: Array) -> Products:
    return (d * (math.pi / 180),)


@elementwise(op(np.rad2deg, np.degrees), math.degrees, at=(0.3,))
def degrees(d: Array, out: Array, x: Array) -> Products:
    return (d * (180 / math.pi),)


@elementwise(math.erf, at=(0.3,))
def erf(d: Array, out: Array, x: Array) -> Products:
    return (d * (2 / math.sqrt(math.pi)) * np.exp(-x * x),)


@elementwise(math.erfc, at=(0.3,))
def erfc(d: Array, out: Array, x: Array) -> Products:
    return (d * (-2 / math.sqrt(math.pi)) * np.exp(-x * x),)


@elementwise(np.hypot, math.hypot, at=(3.0, -4.0))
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


@elementwise(op(abs, operator.abs), np.absolute, np.fabs, math.fabs, at=(-0.3,))
def absolute(d: Array, out: Array, x: Array) -> Products:
    """The slope at 0 is 0. For a complex `x` only the real part of the tangent's product counts."""
    if np.iscomplexobj(x):
        return (d * (np.conjugate(x) / (out + (out == 0))),)
    return (d * np.sign(x),)


@elementwise(np.copysign, math.copysign, at=(0.3, -0.8))
def copysign(d: Array, out: Array, x: Array, y: Array) -> Products:
    return d * np.sign(x) * np.sign(out), None


@elementwise(np.maximum, np.minimum, np.fmax, np.fmin, at=(0.3, 0.8), selects=True)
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


@elementwise(np.where, at=(True, 0.3, 0.8), selects=True)
def where(d: Array, out: Array, condition: Array, x: Array, y: Array) -> Products:
    return None, np.where(condition, d, 0), np.where(condition, 0, d)


@elementwise(if_used, at=(0.3, 0.8), selects=True)
def unless_discarded(d: Array, out: Array, product: Array, factor: Array) -> Products:
    return np.where((product != product) & (factor == 0), 0, d), None


def with_value(equivalent: Array, value: Array) -> Array:
    """`value`, to the last bit, with the derivative of an `equivalent` that may round differently."""
    return value.copy(order="K")


@elementwise(with_value, at=None)
def valued(d: Array, out: Array, equivalent: Array, value: Array) -> Products:
    return d, None
