"""The methods of ufuncs, and their `dtype` and `casting` arguments. `ufunc.at` is with the other writes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stadt.ops.record import OPS
from stadt.rules import trigonometry  # noqa: F401  (its ufuncs get their options below)
from stadt.rules.arrays.options import extreme_like
from stadt.rules.elementwise import has_integer_type, with_value
from stadt.rules.kinds import COMPOSITES, Array, Elementwise, composite, constant, sample, static
from stadt.rules.reductions import as_rows, scanned
from stadt.rules.samples import MATRIX


def by_method(ufunc: Any, name: str, /, *args: Any, **keywords: Any) -> Array:
    return getattr(ufunc, name)(*args, **keywords)


def _is_associative(ufunc: Any) -> bool:
    return ufunc in (np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot)


def _is_numpys(ufunc: Any) -> bool:
    """One from `np.frompyfunc` runs the user's code, which must not be sampled or repeated."""
    return getattr(np, ufunc.__name__, None) is ufunc


constant(by_method)
static(_is_associative, _is_numpys)


def _log_of_sum(rows: Array, scale: float) -> Array:
    peak = by_method(np.maximum, "reduce", rows, -1, None, keepdims=True, initial=-np.inf)
    present = np.where(rows == -np.inf, -np.inf, rows)  # such a term is discarded, whatever its own slope
    total = np.sum(np.exp(scale * (present - np.where(np.isfinite(peak), peak, 0))), -1)
    return np.log(total + (total == 0)) / scale


def _folded(ufunc: Any, rows: Array, initial: Array) -> Array:
    """The reduction of the last axis, up to a constant."""
    if initial is not None:
        rows = np.concatenate((np.full((*rows.shape[:-1], 1), initial, rows.dtype), rows), -1)
    if ufunc is np.logaddexp or ufunc is np.logaddexp2:
        return _log_of_sum(rows, 1.0 if ufunc is np.logaddexp else math.log(2.0))
    result = np.sum(rows[..., :1], -1)
    for position in range(1, rows.shape[-1]):
        result = ufunc(result, rows[..., position])
    return result


@composite(
    np.ufunc.reduce,
    samples=[sample(MATRIX, before=(ufunc,)) for ufunc in (np.add, np.multiply, np.fmin, np.logaddexp, np.divide)],
)
def reduce(
    ufunc: Any, /, array: Array, axis: Any = 0, dtype: Any = None, out: None = None, keepdims: bool = False,
    initial: Array = None, where: Array = True,
) -> Any:  # fmt: skip
    if out is not None:
        return NotImplemented
    if ufunc is np.add:
        return np.sum(np.asarray(array), axis, dtype, None, keepdims, initial, where)
    if ufunc is np.multiply:
        return np.prod(np.asarray(array), axis, dtype, None, keepdims, initial, where)
    is_extreme = ufunc is np.maximum or ufunc is np.minimum or ufunc is np.fmax or ufunc is np.fmin
    if not _is_numpys(ufunc) or (where is not True and not is_extreme):
        return NotImplemented
    if initial is None:
        value = by_method(ufunc, "reduce", array, axis, dtype, keepdims=keepdims, where=where)
    else:
        value = by_method(ufunc, "reduce", array, axis, dtype, keepdims=keepdims, initial=initial, where=where)
    if has_integer_type(value):
        return value
    a = np.asarray(array, value.dtype)
    if not is_extreme:
        return with_value(np.reshape(_folded(ufunc, as_rows(a, axis), initial), np.shape(value)), value)
    counted = ~np.isnan(a) & where if ufunc is np.fmax or ufunc is np.fmin else where
    return extreme_like(value, np.max if ufunc is np.maximum or ufunc is np.fmax else np.min, a, axis, initial, counted)


@composite(
    np.ufunc.accumulate,
    samples=[sample((5, 2), before=(ufunc,)) for ufunc in (np.add, np.maximum, np.logaddexp, np.subtract)],
)
def accumulate(ufunc: Any, /, array: Array, axis: int = 0, dtype: Any = None) -> Any:
    if not _is_numpys(ufunc) or np.ndim(array) == 0 or axis is None:
        return NotImplemented
    if ufunc is np.add:
        return np.cumsum(array, axis, dtype)
    value = by_method(ufunc, "accumulate", array, axis, dtype)
    if has_integer_type(value):
        return value
    result = np.array(array, value.dtype)
    if _is_associative(ufunc):
        return with_value(scanned(ufunc, result, axis), value)
    rows = np.moveaxis(result, axis, 0)
    for position in range(1, len(rows)):
        rows[position] = ufunc(rows[position - 1], rows[position])
    return result


@composite(np.ufunc.outer, samples=sample(MATRIX, (2,), before=(np.subtract,)))
def outer(ufunc: Any, a: Array, b: Array, /, **options: Any) -> Array:
    left, right = np.asanyarray(a), np.asanyarray(b)
    return ufunc(left[(...,) + (None,) * right.ndim], right, **options)


def _segments(indices: Any, length: int) -> tuple[Array, Array]:
    """Where each segment starts and stops. One that would be empty holds its first element."""
    starts = np.array(indices, np.intp)
    return starts, np.maximum(np.append(starts[1:], length)[: len(starts)], starts + 1)


def _members(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Every pair of a segment and an element in it."""
    lengths = stops - starts
    segments = np.repeat(np.arange(len(starts)), lengths)
    return segments, np.arange(len(segments)) + (stops - np.cumsum(lengths))[segments]


constant(_segments, _members)


@composite(
    np.ufunc.reduceat, samples=[sample((5, 2), before=(ufunc,), rest=([0, 3, 1],)) for ufunc in (np.add, np.maximum)]
)
def reduceat(ufunc: Any, /, array: Array, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    if not _is_numpys(ufunc):
        return NotImplemented
    value = by_method(ufunc, "reduceat", array, indices, axis, dtype)
    if has_integer_type(value):
        return value
    result = np.zeros_like(value)
    rows, totals = np.moveaxis(np.asarray(array, value.dtype), axis, 0), np.moveaxis(result, axis, 0)
    starts, stops = _segments(indices, len(rows))
    if ufunc is np.add:
        segments, members = _members(starts, stops)
        np.add.at(totals, segments, rows[members])
    else:
        for segment in range(len(starts)):
            totals[segment] = ufunc.reduce(rows[starts[segment] : stops[segment]])
    return with_value(result, value)


@composite(np._core.umath.clip)  # type: ignore[attr-defined]
def clip(a: Array, low: Array, high: Array, /) -> Array:
    """The ufunc that `np.clip` ends in."""
    return np.clip(a, low, high)


def _with_options(ufunc: np.ufunc) -> Any:
    def call(
        *args: Array, dtype: Any = None, casting: str = "same_kind", subok: bool = True, _ufunc: Any = ufunc
    ) -> Any:
        """The ufunc is a default, which is read while compiling, where a closure's variable is not."""
        if casting != "same_kind" and casting != "unsafe":
            return NotImplemented
        if dtype is None:
            return _ufunc(*args) if casting == "unsafe" or not subok else NotImplemented
        if np.dtype(dtype).kind not in "fc":
            return NotImplemented
        for operand in args:
            if np.iscomplexobj(operand) and np.dtype(dtype).kind != "c" and casting != "unsafe":
                raise TypeError("Cannot cast a complex input of a ufunc to a real dtype")
        return _ufunc(*[np.asarray(operand, dtype) for operand in args])

    return call


for _function, _record in OPS.items():
    _is_elementwise = isinstance(_record.rule, Elementwise) and _function is not np.ldexp
    if isinstance(_function, np.ufunc) and (_is_elementwise or _function is np.matmul):
        COMPOSITES.setdefault(_function, _with_options(_function))
