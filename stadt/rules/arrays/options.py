"""Reductions with what their primitives lack: `where`, `initial`, `dtype` and positional forms."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.conversions import keeps_numbers
from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, composite, sample, with_method
from stadt.rules.reductions import as_rows, count_where, only_where
from stadt.rules.samples import MASK, MATRIX

_MASKED = sample(MATRIX, axis=1, where=MASK, initial=0.5)


@composite(*with_method(np.sum), samples=[_MASKED, sample(MATRIX, rest=(0, None, None, True))])
def total(
    a: Array, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False,
    initial: Array = None, where: Array = True,
) -> Any:  # fmt: skip
    if out is not None or not keeps_numbers(dtype):
        return NotImplemented
    result = np.sum(only_where(where, np.asarray(a), 0), axis, dtype, keepdims=keepdims)
    return result if initial is None else result + np.asarray(initial, result.dtype)


@composite(*with_method(np.prod), samples=_MASKED)
def product(
    a: Array, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False,
    initial: Array = None, where: Array = True,
) -> Any:  # fmt: skip
    if out is not None or not keeps_numbers(dtype):
        return NotImplemented
    result = np.prod(only_where(where, np.asarray(a, dtype), 1), axis, keepdims=keepdims)
    result = result if dtype is None else result.astype(dtype)
    return result if initial is None else result * np.asarray(initial, result.dtype)


@composite(*with_method(np.mean), samples=sample(MATRIX, axis=0, where=MASK))
def mean(
    a: Array, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False, *, where: Array = True
) -> Any:
    if out is not None or not keeps_numbers(dtype):
        return NotImplemented
    if where is True:
        return np.mean(np.asarray(a), axis, dtype, keepdims=keepdims)
    value = plainly(np.mean, a, axis, dtype, keepdims=keepdims, where=where)
    if has_integer_type(a):
        return value
    kept = only_where(where, np.asarray(a), 0)
    count = np.maximum(count_where(where, kept, axis, keepdims), 1)
    return with_value(np.sum(kept, axis, keepdims=keepdims) / count, value)


def extreme_like(value: Array, pick: Any, a: Array, axis: Any, initial: Array, where: Array) -> Array:
    """`value`, with the derivative of `pick`, which is `np.max` or `np.min`. `initial` shares in a tie."""
    if has_integer_type(value):
        return value
    loser = -np.inf if pick is np.max else np.inf
    rows = as_rows(only_where(where, np.asarray(a), loser), axis)
    if initial is not None:
        rows = np.concatenate((rows, np.full((*rows.shape[:-1], 1), initial, rows.dtype)), -1)
    return with_value(np.reshape(pick(rows, -1), np.shape(value)), value)


@composite(*with_method(np.max), np.amax, samples=_MASKED)
def greatest(
    a: Array, axis: Any = None, out: None = None, keepdims: bool = False, initial: Array = None, where: Array = True
) -> Any:
    if out is not None:
        return NotImplemented
    return extreme_like(plainly(np.max, a, axis, None, keepdims, initial, where), np.max, a, axis, initial, where)


@composite(*with_method(np.min), np.amin, samples=_MASKED)
def least(
    a: Array, axis: Any = None, out: None = None, keepdims: bool = False, initial: Array = None, where: Array = True
) -> Any:
    if out is not None:
        return NotImplemented
    return extreme_like(plainly(np.min, a, axis, None, keepdims, initial, where), np.min, a, axis, initial, where)


@composite(*with_method(np.cumsum), samples=sample(MATRIX, axis=1, dtype=complex))
def cumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    sums = np.cumsum(np.asarray(a, dtype), axis)
    return sums if dtype is None else np.asarray(sums, dtype)


def _cumulative(scan: Any, identity: int, x: Array, axis: int | None, dtype: Any, from_identity: bool) -> Array:
    if axis is None and np.ndim(x) > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    result = scan(np.atleast_1d(x), axis, dtype)
    if not from_identity:
        return result
    position = 0 if axis is None else axis % result.ndim
    first = np.full((*result.shape[:position], 1, *result.shape[position + 1 :]), identity, result.dtype)
    return np.concatenate((first, result), position)


def cumulative_sum(x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    return _cumulative(np.cumsum, 0, x, axis, dtype, include_initial)


def cumulative_prod(x: Array, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Array:
    return _cumulative(np.cumprod, 1, x, axis, dtype, include_initial)


if hasattr(np, "cumulative_sum"):  # new in NumPy 2.1
    composite(np.cumulative_sum, samples=sample(MATRIX, axis=1, include_initial=True))(cumulative_sum)
    composite(np.cumulative_prod, samples=sample((3,), include_initial=True))(cumulative_prod)
