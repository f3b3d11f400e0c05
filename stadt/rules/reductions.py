"""Sums, extremes, products, moments and norms."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.ops.traits import Kink, Singularity, Switching, Trait
from stadt.rules import levels
from stadt.rules.batching import along_axis, batches, flattened, over_axes, shifted
from stadt.rules.elementwise import plainly
from stadt.rules.kinds import Array, Products, Shape, composite, elementwise, general, linear, op, sample, with_method
from stadt.rules.kinks import Distance, of_root, squared_size
from stadt.rules.products import conjugated
from stadt.rules.samples import CUBE
from stadt.runtime.shadows import if_used, spread

_AXES = [sample(CUBE), sample(CUBE, axis=1), sample(CUBE, axis=(0, -1), keepdims=True), sample(0.3)]


def with_axes(reduced: Array, axis: Any, keepdims: bool) -> Array:
    """A reduction's result, shaped to broadcast against its input."""
    return reduced if keepdims or axis is None or np.ndim(reduced) == 0 else np.expand_dims(reduced, axis)


def count_along(a: Array, axis: Any) -> int:
    if axis is None or np.ndim(a) == 0:
        return int(np.size(a))
    count = 1
    for each in axis if isinstance(axis, tuple) else (axis,):
        count *= np.shape(a)[each]
    return count


def as_rows(a: Array, axis: Any) -> Array:
    """`a`, with the axes that a reduction removes joined into one last axis."""
    if axis is None or a.ndim == 0:
        return np.ravel(a)
    axes = axis if isinstance(axis, tuple) else (axis,)
    moved = np.moveaxis(a, axes, tuple(range(a.ndim - len(axes), a.ndim)))
    return moved.reshape((*moved.shape[: a.ndim - len(axes)], count_along(a, axis)))


def in_dtype(a: Array, dtype: Any) -> Array:
    return np.asanyarray(a) if dtype is None else np.asanyarray(a, dtype)


def only_where(where: Array, a: Array, neutral: Array) -> Array:
    return a if where is True else np.where(np.broadcast_to(where, np.shape(a)), a, neutral)


def count_where(where: Array, a: Array, axis: Any, keepdims: bool) -> Array:
    """In the precision of `a`, so that dividing by it widens nothing."""
    chosen = np.broadcast_to(where, np.shape(a))
    return np.sum(chosen, axis, keepdims=keepdims).astype(np.result_type(np.real(a), 1.0))


@linear(
    op(*with_method(np.sum)),
    samples=_AXES,
    shape=Shape.AXES,
    traits=Trait.TOTALS | Trait.KEEPS_SIGN,
    batching=over_axes,
)
def total(g: Array, a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Products:
    return (spread(with_axes(g, axis, keepdims), np.shape(a), np.result_type(a)),)


@linear(
    op(*with_method(np.mean)),
    samples=_AXES,
    shape=Shape.AXES,
    traits=Trait.TOTALS | Trait.KEEPS_SIGN,
    batching=over_axes,
)
def mean(g: Array, a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Products:
    share = with_axes(g, axis, keepdims) / max(count_along(a, axis), 1)
    return (spread(share, np.shape(a), np.result_type(a)),)


@linear(op(*with_method(np.cumsum)), samples=[sample(CUBE), sample(CUBE, axis=1)], batching=along_axis)
def cumsum(g: Array, a: Array, axis: int | None = None) -> Products:
    return (np.reshape(np.flip(np.cumsum(np.flip(g, axis), axis), axis), np.shape(a)),)


def _winners(out: Array, a: Array, axis: Any, keepdims: bool) -> tuple[Array, Array]:
    """Which elements gave the extreme, and how many share each one."""
    wins = (a == with_axes(out, axis, keepdims)) | (a != a)
    return wins, np.sum(wins, axis, np.result_type(out), keepdims=keepdims)


def _extreme_tangent(d: Array, out: Array, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    wins, count = _winners(out, a, axis, keepdims)
    return np.sum(np.where(wins, d, 0), axis, keepdims=keepdims) / count


@general(
    op(*with_method(np.max), np.amax),
    op(*with_method(np.min), np.amin),
    tangent=_extreme_tangent,
    samples=_AXES,
    shape=Shape.AXES,
    selects=True,
    batching=over_axes,
    switching=Switching(levels.ranking, is_continuous=True),
)
def extreme(g: Array, out: Array, a: Array, axis: Any = None, *, keepdims: bool = False) -> Products:
    wins, count = _winners(out, a, axis, keepdims)
    return (np.where(wins, with_axes(g / count, axis, keepdims), 0),)


def products_of_others(rows: Array) -> Array:
    """Along the last axis. With no division, it is right to any order where there are zeros."""
    others = np.ones_like(rows)
    others[..., 1:] = np.cumprod(rows[..., :-1], -1)
    others[..., :-1] *= np.cumprod(rows[..., :0:-1], -1)[..., ::-1]
    return others


def _product_of_others(a: Array, axis: Any) -> Array:
    axes = tuple(range(np.ndim(a))) if axis is None or np.ndim(a) == 0 else axis if isinstance(axis, tuple) else (axis,)
    last = tuple(range(np.ndim(a) - len(axes), np.ndim(a)))
    moved = np.moveaxis(np.asarray(a), axes, last)
    if len(axes) == 1:
        return np.moveaxis(products_of_others(moved), last, axes)
    rows = moved.reshape((*moved.shape[: moved.ndim - len(axes)], count_along(a, axis)))
    return np.moveaxis(products_of_others(rows).reshape(moved.shape), last, axes)


def _product_tangent(d: Array, out: Array, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.sum(d * _product_of_others(a, axis), axis, keepdims=keepdims)


@general(op(*with_method(np.prod)), tangent=_product_tangent, samples=_AXES, shape=Shape.AXES, batching=over_axes)
def product(g: Array, out: Array, a: Array, axis: Any = None, *, keepdims: bool = False) -> Products:
    return (with_axes(g, axis, keepdims) * np.conjugate(_product_of_others(a, axis)),)


def scanned(combine: Any, a: Array, axis: int) -> Array:
    """`combine.accumulate` for an associative ufunc, by doubling: few steps, and no division."""
    result = np.array(a)
    rows = np.moveaxis(result, axis, 0)
    for level in range(int.bit_length(max(len(rows) - 1, 0))):
        reach = 1 << level
        rows[reach:] = combine(rows[:-reach], rows[reach:])
    return result


def _product_unless_zero(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), 0, a * b)


def recurrence(factors: Array, terms: Array) -> Array:
    """`y[k] = factors[k] * y[k - 1] + terms[k]` along the last axis. A zero outweighs what is not finite."""
    result = terms.astype(np.result_type(factors, terms))
    weights, safe = factors.astype(result.dtype), np.finfo(result.dtype).max ** 0.25
    weights[..., :1] = 1
    with np.errstate(all="ignore"):
        running = np.cumprod(weights, -1)
        scaled = result / running
        sizes, is_scaled = abs(running), (result == 0) | ((abs(scaled) > safe**-3) & (abs(scaled) < safe**3))
        if ((sizes > 1 / safe) & (sizes < safe) & is_scaled).all():
            return running * np.cumsum(scaled, -1)
        for reach in (1 << level for level in range((result.shape[-1] - 1).bit_length())):  # by doubling
            result[..., reach:] += _product_unless_zero(weights[..., reach:], result[..., :-reach])
            weights[..., reach:] = _product_unless_zero(weights[..., reach:], weights[..., :-reach])
    return result


def _delayed(a: Array, first: float) -> Array:
    """Each element moves one place along the last axis."""
    result = np.empty_like(a)
    result[..., :1], result[..., 1:] = first, a[..., :-1]
    return result


def _recurred_back(factors: Array, g: Array) -> Array:
    return recurrence(_delayed(conjugated(factors)[..., ::-1], 0.0), g[..., ::-1])[..., ::-1]


def _recurrence_tangent(dfactors: Array, dterms: Array, out: Array, factors: Array, terms: Array) -> Array:
    return recurrence(factors, dterms + if_used(dfactors * _delayed(out, 0.0), dfactors))


@general(recurrence, tangent=_recurrence_tangent, operands=2, samples=sample((2, 5), (2, 5)), shape=Shape.BROADCAST)
def recurrence_pullback(g: Array, out: Array, factors: Array, terms: Array) -> Products:
    totals = _recurred_back(factors, g)
    return totals * conjugated(_delayed(out, 0.0)), totals


@batches(recurrence, jointly=True)
def _recurrence_batch(batched: tuple[bool, bool], factors: Array, terms: Array) -> Array:
    shape = np.shape(terms if batched[1] else factors)
    return recurrence(np.broadcast_to(factors, shape), np.broadcast_to(terms, shape))


def _as_run(a: Array, axis: int | None) -> Array:
    """`a`, with the axis of a running product last."""
    if np.ndim(a) == 1:
        return a
    return np.ravel(a) if axis is None or np.ndim(a) == 0 else np.swapaxes(a, axis, -1)


def _cumprod_tangent(d: Array, out: Array, a: Array, axis: int | None = None) -> Array:
    moves = _as_run(d, axis)
    return _as_run(recurrence(_as_run(a, axis), if_used(moves * _delayed(_as_run(out, axis), 1.0), moves)), axis)


@general(
    op(*with_method(np.cumprod)),
    tangent=_cumprod_tangent,
    samples=[sample(CUBE), sample(CUBE, axis=1)],
    batching=along_axis,
)
def cumprod(g: Array, out: Array, a: Array, axis: int | None = None) -> Products:
    """It divides by no element, and so is right to any order where `a` has zeros."""
    totals = _recurred_back(_as_run(a, axis), _as_run(g, axis))
    slopes = totals * conjugated(_delayed(_as_run(out, axis), 1.0))
    is_flattened = np.ndim(a) == 0 or (axis is None and np.ndim(a) > 1)
    return (np.reshape(slopes, np.shape(a)) if is_flattened else _as_run(slopes, axis),)


@composite(*with_method(np.cumprod), samples=sample(CUBE, rest=(1, float)))
def cumprod_in_dtype(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        return plainly(np.cumprod, a, axis, dtype)
    return np.cumprod(in_dtype(a, dtype), axis)


def root_with_flat_zero(square: Array) -> Array:
    """`sqrt`, with slope 0 at 0."""
    return np.sqrt(square)


@elementwise(
    root_with_flat_zero,
    at=(0.3,),
    traits=Trait.BROADCASTS | Trait.KEEPS_SIGN,
    singularity=Singularity.TAME,
    kink=Kink(of_root),
)
def flat_root(d: Array, out: Array, square: Array) -> Products:
    return (np.where(out == 0, 0, d * 0.5 / (out + (out == 0))),)


@composite(
    *with_method(np.var),
    samples=[*_AXES[:3], sample(CUBE, ddof=1), sample((2, 3), axis=1, where=np.array([True, False, True]))],
)
def variance(
    a: Array, axis: Any = None, dtype: Any = None, out: None = None, ddof: float = 0, keepdims: bool = False,
    *, where: Array = True, mean: Array = None, correction: float | None = None,
) -> Any:  # fmt: skip
    if out is not None or (dtype is not None and np.dtype(dtype).kind != "f"):
        return NotImplemented
    if dtype is not None and np.iscomplexobj(a):
        return NotImplemented
    if correction is not None and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    lost = ddof if correction is None else correction
    lost = lost if type(lost) is int else float(lost)  # a NumPy scalar would widen float32
    values = a if dtype is None else in_dtype(a, dtype)
    if where is True:
        deviations = np.subtract(values, np.mean(values, axis, keepdims=True) if mean is None else mean)
        return np.sum(squared_size(deviations), axis, keepdims=keepdims) / max(count_along(a, axis) - lost, 0)
    centre = np.mean(values, axis, keepdims=True, where=where) if mean is None else mean
    squares = squared_size(only_where(where, np.subtract(values, centre), 0))
    freedom = np.maximum(count_where(where, squares, axis, keepdims) - lost, 0)
    return np.sum(squares, axis, keepdims=keepdims) / freedom


@composite(*with_method(np.std), samples=_AXES[:3])
def deviation(
    a: Array, axis: Any = None, dtype: Any = None, out: None = None, ddof: float = 0, keepdims: bool = False,
    *, where: Array = True, mean: Array = None, correction: float | None = None,
) -> Any:  # fmt: skip
    if out is not None or (dtype is not None and (np.dtype(dtype).kind != "f" or np.iscomplexobj(a))):
        return NotImplemented
    square = variance(a, axis, dtype, None, ddof, keepdims, where=where, mean=mean, correction=correction)
    return root_with_flat_zero(square)


def _norm_tangent(d: Array, out: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Array:
    return np.sum(np.real(d * np.conjugate(x)), axis, keepdims=keepdims) / (out + (out == 0))


def _norm_distance(out: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Distance:
    return out == 0, np.sum(squared_size(x), axis, keepdims=keepdims)


@general(
    np.linalg.norm,
    tangent=_norm_tangent,
    samples=_AXES[:3],
    shape=Shape.AXES,
    traits=Trait.NOT_NEGATIVE,
    kink=Kink(_norm_distance),
)
def euclidean_norm(g: Array, out: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Products:
    return (with_axes(g / (out + (out == 0)), axis, keepdims) * x,)


@batches(np.linalg.norm)
def _norm_batch(function: Any, x: Array, *, axis: Any = None, keepdims: bool = False) -> Any:
    if axis is None and x.ndim != 2:
        return NotImplemented if keepdims else function(flattened(x), axis=1)
    return function(x, axis=1 if axis is None else shifted(axis, x), keepdims=keepdims)


@composite(np.trace, np.ndarray.trace, samples=sample((3, 4), rest=(1,)))
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    diagonal = np.diagonal(a, offset, axis1, axis2)
    return np.sum(diagonal, -1) if dtype is None else np.sum(diagonal, -1, dtype)
