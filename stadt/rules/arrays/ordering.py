"""Order statistics and sets. Equal elements are taken in stable order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, composite, constant, sample
from stadt.rules.reductions import as_rows

_ROWS = (2, 5)
# For each continuous method of `np.quantile`, the slope of the rank in `q`, less the number of elements.
_RANK_SLOPES = {
    "linear": -1.0, "interpolated_inverted_cdf": 0.0, "hazen": 0.0, "weibull": 1.0,
    "median_unbiased": 1 / 3, "normal_unbiased": 1 / 4,
}  # fmt: skip


def _ranks(ordered: Array, q: Array, method: Any) -> tuple[Array, Array, Array, Array]:
    """Each quantile's neighbours in a sorted row, how far it lies between them, and the slope of that."""
    counts = np.maximum(np.sum(~np.isnan(ordered), -1, keepdims=True), 1)
    ranks = np.empty((len(ordered), len(q)))
    for count in np.unique(counts):
        ranks[counts[:, 0] == count] = np.quantile(np.arange(float(count)), q, method=method)
    below = np.clip(ranks.astype(np.intp), 0, np.maximum(counts - 2, 0))
    moves = (method == "linear") | ((ranks > 0) & (ranks < counts - 1))
    slopes = moves * (counts + _RANK_SLOPES[method] if method in _RANK_SLOPES else 0.0)
    return below, np.minimum(below + 1, counts - 1), ranks - below, slopes


constant(_ranks)


def _quantile_like(value: Array, a: Array, q: Array, axis: Any, method: str) -> Array:
    if has_integer_type(value) or np.size(a) == 0:
        return value
    rows = as_rows(np.asarray(a), tuple(axis) if isinstance(axis, list) else axis)
    ordered = np.sort(rows.reshape(-1, rows.shape[-1]))
    levels = np.ravel(q) * 1.0
    below, above, fractions, slopes = _ranks(ordered, levels, method)
    finite = np.where(np.isfinite(ordered), ordered, 0.0)  # a neighbour with weight 0 must add nothing
    low, high = np.take_along_axis(finite, below, 1), np.take_along_axis(finite, above, 1)
    between = low + with_value(slopes * levels, fractions) * (high - low)
    return with_value(np.reshape(between.T, np.shape(value)), value)


@composite(np.median, samples=[sample(_ROWS), sample(_ROWS, axis=1, keepdims=True)])
def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    if has_integer_type(a):
        return plainly(np.median, a, axis, keepdims=keepdims)
    ordered = np.sort(as_rows(np.asarray(a), tuple(axis) if isinstance(axis, list) else axis))
    count = ordered.shape[-1]
    middle = np.sum(ordered[..., (count - 1) // 2 : count // 2 + 1], -1) / (2 - count % 2)
    if ordered.ndim == 1 and not keepdims and middle.dtype == np.float64 and count > 0:  # NaN is sorted last
        return middle + (np.nan if np.isnan(ordered[-1]) else 0.0)
    value = plainly(np.median, a, axis, keepdims=keepdims)
    return with_value(np.reshape(middle, np.shape(value)), value)


@composite(np.nanmedian, samples=sample(_ROWS, axis=0))
def nanmedian(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return _quantile_like(plainly(np.nanmedian, a, axis, keepdims=keepdims), a, 0.5, axis, "linear")


def _weighted_quantile(function: Any, a: Array, q: Array, axis: Any, options: dict[str, Any]) -> Array:
    """It is one of the elements, which the same call on their ranks picks out."""
    value = plainly(function, a, q, axis, **options)
    if has_integer_type(value):
        return value
    flat = np.ravel(a)
    order = np.argsort(flat, kind="stable")
    ranks = np.where(np.isnan(flat), np.nan, np.argsort(order)).reshape(np.shape(a))
    picks = np.nan_to_num(plainly(function, ranks, q, axis, **options)).astype(np.intp)
    return with_value(np.where(np.isnan(value), 0, flat[order[picks]]), value)


def _quantiles(function: Any, whole: int) -> Callable[..., Array]:
    def rule(
        a: Array, q: Array, axis: Any = None, *, method: str = "linear", keepdims: bool = False, weights: Array = None,
        _function: Any = function, _whole: int = whole,
    ) -> Array:  # fmt: skip
        if weights is not None:
            options = {"method": method, "keepdims": keepdims, "weights": weights}
            return _weighted_quantile(_function, a, q, axis, options)
        value = plainly(_function, a, q, axis, method=method, keepdims=keepdims)
        return _quantile_like(value, a, np.divide(q, _whole), axis, method)

    return rule


_WEIGHTED = sample(_ROWS, rest=(0.4, 1), method="inverted_cdf", weights=np.arange(1, 6))
_LEVELS = [sample(_ROWS, (3,), axis=1), sample(_ROWS, 0.33, method="weibull"), _WEIGHTED]
composite(np.quantile, samples=_LEVELS)(_quantiles(np.quantile, 1))
composite(np.nanquantile, samples=sample(_ROWS, 0.3, method="lower"))(_quantiles(np.nanquantile, 1))
composite(np.percentile, samples=sample(_ROWS, [30.0, 80.0], axis=0))(_quantiles(np.percentile, 100))
composite(np.nanpercentile, samples=sample(_ROWS, 30.0))(_quantiles(np.nanpercentile, 100))


@composite(np.partition, samples=sample(_ROWS, rest=(2,)))
def partition(a: Array, kth: Any, axis: int | None = -1) -> Array:
    """`argpartition` may arrange each side differently, so elements are matched to NumPy's result by rank."""
    value = plainly(np.partition, a, kth, axis)
    if has_integer_type(a):
        return value
    last = -1 if axis is None else axis
    ranks = np.argsort(np.argsort(value, last, kind="stable"), last)
    return with_value(np.take_along_axis(np.sort(a, axis), ranks, last), value)


@composite(np.ndarray.partition, samples=sample((5,), rest=(2,)))
def partition_in_place(a: Array, kth: Any, axis: int = -1) -> None:
    a[...] = np.partition(a, kth, axis)


@composite(np.sort_complex, samples=sample((4,)))
def sort_complex(a: Array) -> Array:
    return with_value(np.sort(a), plainly(np.sort_complex, a))


def _found_in(pool: Array, value: Array) -> Array:
    """`value`, each of whose elements takes its derivative from its first occurrence in `pool`."""
    if has_integer_type(value):
        return value
    ordered = np.sort(pool, None)
    return with_value(ordered[np.searchsorted(ordered, value)], value)


@composite(np.unique, samples=[sample(_ROWS), sample((3, 2), return_counts=True, axis=0)])
def unique(
    ar: Array, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: int | None = None, *, equal_nan: bool = True,
) -> Any:  # fmt: skip
    if has_integer_type(ar):
        return plainly(np.unique, ar, return_index, return_inverse, return_counts, axis, equal_nan=equal_nan)
    found = plainly(np.unique, ar, True, return_inverse, return_counts, axis, equal_nan=equal_nan)
    values = np.take(ar, found[1], axis)
    values = with_value(values, found[0]) if values.ndim > 1 else values  # for its memory order
    others = found[1:] if return_index else found[2:]
    return (values, *others) if len(others) > 0 else values


@composite(np.unique_values, samples=sample(_ROWS))
def unique_values(x: Array, /) -> Array:
    return _found_in(x, plainly(np.unique_values, x))


def _with_found_values(result: Any, x: Array) -> Any:
    return type(result)(_found_in(x, result[0]), *result[1:])


@composite(np.unique_counts, samples=sample((3,)))
def unique_counts(x: Array, /) -> Any:
    return _with_found_values(plainly(np.unique_counts, x), x)


@composite(np.unique_inverse, samples=sample((3,)))
def unique_inverse(x: Array, /) -> Any:
    return _with_found_values(plainly(np.unique_inverse, x), x)


@composite(np.unique_all, samples=sample((3,)))
def unique_all(x: Array, /) -> Any:
    return _with_found_values(plainly(np.unique_all, x), x)


@composite(np.union1d, samples=sample((3,), (2,)))
def union1d(ar1: Array, ar2: Array) -> Array:
    return np.unique(np.concatenate((ar1, ar2), None))


@composite(np.setxor1d, samples=sample((3,), (2,)))
def setxor1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    return _found_in(np.concatenate((ar1, ar2), None), plainly(np.setxor1d, ar1, ar2, assume_unique))


@composite(np.setdiff1d, samples=sample((3,), (2,)))
def setdiff1d(ar1: Array, ar2: Array, assume_unique: bool = False) -> Array:
    return _found_in(ar1, plainly(np.setdiff1d, ar1, ar2, assume_unique))


@composite(np.intersect1d, samples=sample((3,), (2,)))
def intersect1d(ar1: Array, ar2: Array, assume_unique: bool = False, return_indices: bool = False) -> Any:
    found = plainly(np.intersect1d, ar1, ar2, assume_unique, return_indices)
    pool = np.concatenate((ar1, ar2), None)
    return (_found_in(pool, found[0]), found[1], found[2]) if return_indices else _found_in(pool, found)
