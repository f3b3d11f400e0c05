"""Reductions that skip NaNs. A skipped element has slope 0, even in a slice that has nothing else."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.arrays.options import extreme_like
from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, composite, sample
from stadt.rules.kinks import squared_size
from stadt.rules.reductions import count_where, root_with_flat_zero

_ROWS = sample((2, 3), axis=1)


def _without_nans(a: Array, neutral: int) -> Array:
    values = np.asanyarray(a)
    return values if has_integer_type(values) else np.where(np.isnan(values), neutral, values)


def _counted(a: Array, where: Array) -> Array:
    return ~np.isnan(a) if where is True else ~np.isnan(a) & where


@composite(np.nansum, samples=_ROWS)
def nansum(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Array = None,
    where: Array = True,
) -> Array:  # fmt: skip
    return np.sum(_without_nans(a, 0), axis, dtype, None, keepdims, initial, where)


@composite(np.nanprod, samples=_ROWS)
def nanprod(
    a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Array = None,
    where: Array = True,
) -> Array:  # fmt: skip
    return np.prod(_without_nans(a, 1), axis, dtype, None, keepdims, initial, where)


@composite(np.nancumsum, samples=_ROWS)
def nancumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    return np.cumsum(_without_nans(a, 0), axis, dtype)


@composite(np.nancumprod, samples=_ROWS)
def nancumprod(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    return np.cumprod(_without_nans(a, 1), axis, dtype)


@composite(np.nanmax, samples=_ROWS)
def nanmax(a: Array, axis: Any = None, *, keepdims: bool = False, initial: Array = None, where: Array = True) -> Array:
    value = plainly(np.nanmax, a, axis, None, keepdims, initial, where)
    return extreme_like(value, np.max, a, axis, initial, _counted(a, where))


@composite(np.nanmin, samples=_ROWS)
def nanmin(a: Array, axis: Any = None, *, keepdims: bool = False, initial: Array = None, where: Array = True) -> Array:
    value = plainly(np.nanmin, a, axis, None, keepdims, initial, where)
    return extreme_like(value, np.min, a, axis, initial, _counted(a, where))


def _mean_of(counted: Array, a: Array, axis: Any, keepdims: bool, ddof: float) -> Array:
    """The divisor is kept positive, since NumPy's own call gives the NaN and the warning."""
    count = count_where(counted, a, axis, keepdims) - ddof
    return np.sum(np.where(counted, a, 0), axis, keepdims=keepdims) / np.where(count > 0, count, 1)


@composite(np.nanmean, samples=_ROWS)
def nanmean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Array = True) -> Array:
    value = plainly(np.nanmean, a, axis, dtype, keepdims=keepdims, where=where)
    return with_value(_mean_of(_counted(a, where), np.asarray(a), axis, keepdims, 0), value)


@composite(np.nanvar, samples=[sample((2, 4), axis=1, ddof=1), sample((4,), mean=0.3, correction=1)])
def nanvar(
    a: Array, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False, where: Array = True,
    mean: Array = None, correction: float | None = None,
) -> Array:  # fmt: skip
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    lost = ddof if correction is None else correction
    counted = _counted(a, where)
    kept = np.where(counted, a, 0)
    if mean is None:
        value = plainly(np.nanvar, a, axis, dtype, ddof=lost, keepdims=keepdims, where=where)
        centre = _mean_of(counted, kept, axis, True, 0)
    else:
        value = plainly(np.nanvar, a, axis, dtype, ddof=lost, keepdims=keepdims, where=where, mean=mean)
        centre = mean
    return with_value(_mean_of(counted, squared_size(kept - centre), axis, keepdims, lost), value)


@composite(np.nanstd, samples=_ROWS)
def nanstd(a: Array, axis: Any = None, dtype: Any = None, **options: Any) -> Array:
    return root_with_flat_zero(np.nanvar(a, axis, dtype, **options))
