"""Weighted averages, covariances and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type, plainly, plainly_untyped, usually, with_value
from stadt.rules.kinds import Array, Products, composite, constant, linear, sample
from stadt.rules.samples import MATRIX


@composite(np.ptp, samples=sample(MATRIX, axis=1))
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims))


def _weight_places(shape: tuple[int, ...], given: tuple[int, ...], axis: Any) -> Array:
    """Which weight each element takes, where the weights span only the averaged axes."""
    axes = np.lib.array_utils.normalize_axis_tuple(axis, len(shape))
    if given != tuple(shape[each] for each in axes):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    places = np.arange(np.prod(given, dtype=int)).reshape(given).transpose(np.argsort(axes))
    return places.reshape([length if each in axes else 1 for each, length in enumerate(shape)])


constant(_weight_places)


def _weights_for(a: Array, weights: Array, axis: Any) -> Array:
    if weights.ndim == a.ndim and (axis is None or a.ndim == 1 or not isinstance(axis, tuple)):
        if weights.shape != a.shape:
            raise (TypeError if axis is None else ValueError)("Shapes of a and weights differ.")
        return weights
    if axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.ndim == 1 and not isinstance(axis, (tuple, list)):
        if len(weights) != a.shape[axis]:
            raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
        return weights[tuple([slice(None) if each == axis % a.ndim else None for each in range(a.ndim)])]
    if weights.ndim == a.ndim and weights.shape == a.shape:
        return weights
    return np.ravel(weights)[_weight_places(a.shape, weights.shape, axis)]


@composite(
    np.average, samples=[sample(MATRIX, axis=0, returned=True), sample(MATRIX, 1, (3,)), sample(MATRIX, None, MATRIX)]
)
def average(
    a: Array, axis: Any = None, weights: Array = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    values = np.asanyarray(a)
    if weights is None:
        result = np.mean(values, axis, keepdims=keepdims)
        if not returned:
            return result
        mass = np.asarray(values.size / result.size, result.dtype)[()]
    else:
        shares = _weights_for(values, np.asanyarray(weights), axis)
        dtype = (
            np.result_type(values, shares, np.float64) if has_integer_type(values) else np.result_type(values, shares)
        )
        shares = np.asarray(shares, dtype)
        mass = np.sum(shares, axis, keepdims=keepdims)
        if np.any(mass == 0):
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = np.sum(values * shares, axis, keepdims=keepdims) / mass
    if not returned:
        return result
    return result, mass if result.ndim == 0 else np.full(result.shape, mass)


def _variables(m: Array, rowvar: bool, dtype: Any) -> Array:
    rows = np.atleast_2d(np.asarray(m, dtype))
    return rows.T if not rowvar and np.ndim(m) == 2 else rows


@composite(
    np.cov, samples=[sample((2, 5)), sample((5,), (5,), bias=True), sample((4, 2), None, False, False, 0, None, (4,))]
)
def cov(
    m: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None,
    fweights: Array = None, aweights: Array = None, *, dtype: Any = None,
) -> Array:  # fmt: skip
    rows = _variables(m, rowvar, None) * 1.0
    is_plain = y is None and fweights is None and aweights is None and ddof is None and dtype is None
    if is_plain and rows.dtype == np.float64 and rows.ndim == np.ndim(m) and usually(min(rows.shape) > 1):
        deviations = rows - np.mean(rows, 1, keepdims=True)
        return deviations @ deviations.T * (1 / (rows.shape[1] - (0 if bias else 1)))
    value = plainly_untyped(np.cov, m, y, rowvar, bias, ddof, fweights, aweights, dtype=dtype)
    if y is not None:
        others = _variables(y, rowvar, None)
        # NumPy never transposes a `y` of one row.
        rows = np.concatenate((rows, others if others.shape[1] == rows.shape[1] else others.T))
    if rows.size == 0:
        return value
    weights = np.ones(rows.shape[1], np.real(rows).dtype)
    weights = weights if fweights is None else weights * np.rint(fweights)
    weights = weights if aweights is None else weights * np.asarray(aweights)
    mass = np.sum(weights)
    lost = (0 if bias else 1) if ddof is None else int(ddof)
    freedom = mass - lost if aweights is None else mass - lost * np.sum(weights * np.asarray(aweights)) / mass
    centred = rows - (rows @ weights / mass)[:, None]
    products = (centred * weights) @ np.conjugate(centred).T / np.maximum(freedom, 0)
    return with_value(np.reshape(products, np.shape(value)), value)


@composite(np.corrcoef, samples=[sample((3, 5)), sample((5,), (5,))])
def corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    """NumPy clips away rounding beyond 1, which must not change the slope."""
    value = plainly_untyped(np.corrcoef, x, y, rowvar, dtype=dtype)
    products = np.atleast_2d(np.cov(x, y, rowvar, dtype=dtype))
    scales = np.sqrt(np.real(np.diagonal(products)))
    return with_value(np.reshape(products / scales[:, None] / scales, np.shape(value)), value)


def weighted_counts(weights: Array, bins: Array, minlength: int) -> Array:
    """`np.bincount`, with its linear argument first."""
    return np.bincount(bins, weights, minlength).astype(np.float64, copy=False)


@linear(weighted_counts, samples=sample((4,), rest=(np.array([0, 2, 2, 1]), 5)))
def counted_weights(g: Array, weights: Array, bins: Array, minlength: int) -> Products:
    return (g[np.asarray(bins, np.intp)],)


@composite(np.bincount, samples=sample((4,), before=(np.array([0, 2, 2, 1]),), minlength=5))
def bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    return plainly(np.bincount, x, None, minlength) if weights is None else weighted_counts(weights, x, minlength)


def _edges_like(value: Array, a: Array, bins: Any, range: Any) -> Array:
    """Edges that are not given move with the range, which in turn may be that of the data."""
    if not isinstance(bins, str) and np.ndim(bins) > 0:
        return with_value(np.asarray(bins), value)
    if range is not None:
        return with_value(np.linspace(range[0] * 1.0, range[1] * 1.0, len(value)), value)
    if has_integer_type(a) or np.size(a) == 0:
        return value
    return with_value(np.linspace(np.min(a), np.max(a), len(value)), value)


@composite(np.histogram_bin_edges, samples=sample((6,), rest=(3,)))
def histogram_bin_edges(a: Array, bins: Any = 10, range: Any = None) -> Array:
    return _edges_like(plainly(np.histogram_bin_edges, a, bins, range), a, bins, range)


@composite(np.histogram, samples=sample((9,), 3, None, True, (9,)))
def histogram(a: Array, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None) -> Any:
    counts, value = plainly(np.histogram, a, bins, range, None, weights)
    edges = _edges_like(value, a, bins, range)
    if weights is not None and not has_integer_type(weights):
        data = np.ravel(a)
        sums = np.zeros(len(value) + 1, counts.dtype)  # with a bin at each end for what lies outside
        np.add.at(sums, np.searchsorted(value, data, "right") - (data == value[-1]), np.ravel(weights))
        counts = with_value(sums[1:-1], counts)
    return counts / np.diff(edges).astype(float) / np.sum(counts) if density else counts, edges
