"""Elementwise functions beyond arithmetic, and choices among arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.ops.traits import Switching
from stadt.rules import levels
from stadt.rules.elementwise import has_integer_type, is_python_number, plainly, with_value
from stadt.rules.kinds import Array, Products, composite, elementwise, op, sample

_SERIES_LIMIT, _NODES = 0.1, 64


@composite(np.sinc, samples=[sample((3,)), sample(0.0), sample(0.02)])
def sinc(x: Array) -> Array:
    """Near 0 the quotient's derivatives cancel badly, so a series stands in."""
    value = plainly(np.sinc, x)
    angle = np.multiply(np.pi, x)
    is_small = np.abs(angle) < _SERIES_LIMIT * (5 if value.dtype == np.float32 else 1)
    near, far = np.where(is_small, angle, 0), np.where(is_small, 1, angle)
    s = near * near
    series = 1 - s / 6 * (1 - s / 20 * (1 - s / 42 * (1 - s / 72 * (1 - s / 110))))
    return with_value(np.where(is_small, series, np.sin(far) / far), value)


@composite(np.i0, samples=[sample((3,)), sample(-9.0)])
def i0(x: Array) -> Array:
    """The midpoint rule on a periodic integrand, which is exact to rounding wherever the result is finite."""
    value = plainly(np.i0, x)
    cosines = np.cos((np.arange(_NODES) + 0.5) * (np.pi / 2 / _NODES))
    return with_value(np.mean(np.cosh(np.asarray(x)[..., None] * cosines), -1), value)


@composite(np.kaiser, samples=sample(3.5, before=(5,)))
def kaiser(M: int, beta: Array) -> Array:
    value = plainly(np.kaiser, M, beta)
    if len(value) < 2:
        return value
    offsets = 2 * np.arange(len(value)) / (M - 1) - 1
    return with_value(np.i0(beta * np.sqrt(1 - offsets * offsets)) / np.i0(beta), value)


@elementwise(np.heaviside, at=(0.3, 0.8), selects=True, switching=Switching(levels.both_signs))
def heaviside(d: Array, out: Array, x1: Array, x2: Array) -> Products:
    return None, np.where(x1 == 0, d, 0)


@elementwise(np.nextafter, at=(0.3, 0.8))
def nextafter(d: Array, out: Array, x1: Array, x2: Array) -> Products:
    return d, None


@elementwise(np.ldexp, at=(0.3, np.array([3, -1])))
def ldexp(d: Array, out: Array, x1: Array, x2: Array) -> Products:
    return np.ldexp(d, x2), None


@composite(np.frexp, samples=sample(5.3))
def frexp(x: Array, /) -> Products:
    mantissa, exponent = plainly(np.frexp, x)
    return with_value(np.ldexp(x, -exponent), mantissa), exponent


op(np.modf, switching=levels.TRUNCATION)


@composite(np.modf, samples=sample(-5.3))
def modf(x: Array, /) -> Products:
    fraction, whole = plainly(np.modf, x)
    return with_value(np.asarray(x), fraction), whole


@composite(np.nan_to_num, samples=sample((3,)))
def nan_to_num(x: Array, copy: bool = True, nan: Array = 0.0, posinf: Array = None, neginf: Array = None) -> Array:
    value = plainly(np.nan_to_num, x, True, nan, posinf, neginf)
    if has_integer_type(value):
        return value if copy or np.ndim(x) == 0 else np.asarray(x)
    kept = _replaced(np.real(x), nan, posinf, neginf)
    kept = kept + 1j * _replaced(np.imag(x), nan, posinf, neginf) if np.iscomplexobj(x) else kept
    result = with_value(kept, value)
    if copy or not isinstance(x, np.ndarray):
        return result
    x[...] = result
    return x if x.ndim > 0 else result


def _replaced(x: Array, nan: Array, posinf: Array, neginf: Array) -> Array:
    kept = np.where(np.isfinite(x), x, np.where(np.isnan(x), nan, 0))
    kept = kept if posinf is None else np.where(x == np.inf, posinf, kept)
    return kept if neginf is None else np.where(x == -np.inf, neginf, kept)


@composite(np.real_if_close, samples=[sample(0.3 + 0.8j), sample((2,))])
def real_if_close(a: Array, tol: float = 100) -> Array:
    values = np.asanyarray(a)
    if not np.iscomplexobj(values):
        return values
    limit = np.finfo(values.dtype).eps * tol if tol > 1 else tol
    return np.real(values) if np.all(np.abs(np.imag(values)) < limit) else values


@composite(np.asarray_chkfinite, samples=sample((3,)))
def asarray_chkfinite(a: Array, dtype: Any = None, order: Any = None) -> Array:
    values = np.asarray(a, dtype, order)
    if not np.all(np.isfinite(values)):
        raise ValueError("array must not contain infs or NaNs")
    return values


_MASKS = [np.array([True, False, False]), np.array([True, True, False])]


@composite(np.select, samples=sample([(3,), 0.3], 0.7, before=(_MASKS,)))
def select(condlist: Any, choicelist: Any, default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    choices = [choice if is_python_number(choice) else np.asarray(choice) for choice in (*choicelist, default)]
    dtype = np.result_type(*choices)
    result = np.asarray(choices[-1], dtype)
    for position in range(len(condlist) - 1, -1, -1):
        condition = np.asarray(condlist[position])
        if condition.dtype != bool:
            raise TypeError(f"invalid entry {position} in condlist: should be boolean ndarray")
        result = np.where(condition, np.asarray(choices[position], dtype), result)
    return np.array(result, order="C") if result.ndim > 1 else result


@composite(np.choose, np.ndarray.choose, samples=sample([(3,), 0.3], before=(np.array([1, 0, 3]),), mode="wrap"))
def choose(a: Array, choices: Any, *, mode: str = "raise") -> Array:
    value = plainly(np.choose, a, choices, mode=mode)
    count = len(choices)
    picks = np.mod(a, count) if mode == "wrap" else np.clip(a, 0, count - 1)
    result = np.zeros_like(value)
    for position in range(count):
        result = np.where(picks == position, choices[position], result)
    return with_value(result, value)
