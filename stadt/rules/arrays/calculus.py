"""Differences, integrals, interpolation and convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.ops.traits import Switching
from stadt.rules.elementwise import as_floats, has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, Products, composite, constant, linear, op, sample, with_method
from stadt.rules.products import conjugated
from stadt.rules.shapes import along
from stadt.rules.switches import past_edges, past_knots

_PAIRS = [
    sample((5,), (2,)),
    sample((2,), (5,), mode="same"),
    sample((5,), (4,), mode="same"),
    sample((3,), (5,), mode="full"),
]


def _convolved_back(g: Array, a: Array, v: Array, rounds_up: Any) -> Products:
    """Every mode keeps the middle of the full convolution."""
    length = a.size + v.size - 1
    start = (length - g.size + rounds_up) // 2
    full = np.zeros(length, g.dtype)
    full[start : start + g.size] = g
    return np.correlate(full, v, "valid"), np.correlate(full, a, "valid")


@linear(np.convolve, samples=_PAIRS, operands=2, mixes=True)
def convolve(g: Array, a: Array, v: Array, mode: str = "full") -> Products:
    in_a, in_v = _convolved_back(g, np.ravel(a), np.ravel(v), 0)
    return np.reshape(in_a, np.shape(a)), np.reshape(in_v, np.shape(v))


@linear(np.correlate, samples=_PAIRS, operands=2, mixes=True)
def correlate(g: Array, a: Array, v: Array, mode: str = "valid") -> Products:
    in_a, in_v = _convolved_back(g, a, conjugated(v[::-1]), v.size > a.size)
    return in_a, conjugated(in_v[::-1])


def intervals(x: Array, xp: Array) -> Array:
    """The knot before each `x`. NumPy's own search finds it, so the two agree even if `xp` is not sorted."""
    found = np.nan_to_num(np.interp(x, xp, np.arange(len(xp))))
    return np.clip(found.astype(np.intp), 0, max(len(xp) - 2, 0))


constant(intervals, switching=Switching(past_edges, counts=True, is_continuous=True))
constant(np.digitize, array_arguments=2, switching=Switching(past_edges, counts=True))
constant(op(*with_method(np.searchsorted)), array_arguments=2, switching=Switching(past_knots, counts=True))


@composite(
    np.interp,
    samples=[sample((6,), [0.25, 0.4, 0.65, 0.8], (4,), 0.1, 0.7), sample((6,), (3,), (3,), None, None, 0.37)],
)
def interp(x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None) -> Array:
    """At a knot the slope is that of the interval after it; at the last knot, of the one before."""
    x, xp, fp = np.asarray(x), np.asarray(xp), np.asarray(fp)
    value = plainly(np.interp, x, xp, fp, left, right, period)
    points, knots, heights = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp, value.dtype)
    if period is not None:
        points, knots = points % abs(period), knots % abs(period)
        order = np.argsort(knots)
        knots, heights = knots[order], heights[order]
        knots = np.concatenate((knots[-1:] - abs(period), knots, knots[:1] + abs(period)))
        heights = np.concatenate((heights[-1:], heights, heights[:1]))
    before = intervals(points, knots)
    after = np.minimum(before + 1, len(knots) - 1)
    is_right, is_left = points > knots[-1], points < knots[0]
    start = knots[before]
    width = knots[after] - start
    offset = np.where(is_right | is_left, 0.0, points - start)
    fraction = np.where(width == 0, 1.0, offset / (width + (width == 0)))
    inside = (1 - fraction) * heights[before] + fraction * heights[after]
    outside = np.where(is_right, heights[-1] if right is None else right, heights[0] if left is None else left)
    return with_value(np.where(is_right | is_left, outside, inside), value)


@composite(np.trapezoid, samples=[sample((2, 3), None, 0.3), sample((3, 2), (3,), axis=0), sample((2, 3), (2, 3))])
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    heights = np.asanyarray(y)
    later, earlier = along(axis, heights.ndim, slice(1, None)), along(axis, heights.ndim, slice(None, -1))
    if x is None:
        widths = dx
    elif np.ndim(x) == 1:
        widths = np.diff(x)[(slice(None),) + (None,) * (heights.ndim - 1 - axis % heights.ndim)]
    else:
        widths = np.diff(x, axis=axis)
    return np.sum(widths * (heights[later] + heights[earlier]) / 2.0, axis)


def _even_slopes(out: Array, f: Array, step: Array, edge_order: int) -> None:
    out[..., 1:-1] = (f[..., 2:] - f[..., :-2]) / (2.0 * step)
    if edge_order == 1:
        out[..., 0] = (f[..., 1] - f[..., 0]) / step
        out[..., -1] = (f[..., -1] - f[..., -2]) / step
    else:
        out[..., 0] = (2.0 * f[..., 1] - 1.5 * f[..., 0] - 0.5 * f[..., 2]) / step
        out[..., -1] = (1.5 * f[..., -1] - 2.0 * f[..., -2] + 0.5 * f[..., -3]) / step


def _uneven_slopes(out: Array, f: Array, x: Array, edge_order: int) -> None:
    """The slopes of the parabola through each three neighbours, from divided differences."""
    if x.ndim != 1:
        raise ValueError("distances must be either scalars or 1d")
    if len(x) != f.shape[-1]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    steps = x[1:] - x[:-1]
    chords = (f[..., 1:] - f[..., :-1]) / steps
    bends = (chords[..., 1:] - chords[..., :-1]) / (steps[1:] + steps[:-1])
    out[..., 1:-1] = chords[..., :-1] + bends * steps[:-1]
    if edge_order == 1:
        out[..., 0], out[..., -1] = chords[..., 0], chords[..., -1]
    else:
        out[..., 0] = chords[..., 0] - bends[..., 0] * steps[0]
        out[..., -1] = chords[..., -1] + bends[..., -1] * steps[-1]


def _slopes(f: Array, spacing: Array, axis: int, edge_order: int) -> Array:
    result = np.empty_like(f)
    out, rows = np.moveaxis(result, axis, -1), np.moveaxis(f, axis, -1)
    if rows.shape[-1] < edge_order + 1:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    if np.ndim(spacing) == 0:
        _even_slopes(out, rows, spacing, edge_order)
    else:
        _uneven_slopes(out, rows, as_floats(spacing), edge_order)
    return result


@composite(
    np.gradient,
    samples=[
        sample((3, 4), 0.3),
        sample((4, 3), [0.1, 0.4, 0.5, 1.1], 0.3, edge_order=2),
        sample((2, 3), (3,), axis=1),
    ],
)
def gradient(f: Array, *varargs: Array, axis: Any = None, edge_order: int = 1) -> Any:
    values = as_floats(f)
    axes = tuple(range(values.ndim)) if axis is None else (axis,) if np.ndim(axis) == 0 else axis
    if np.asarray(f).dtype == bool:
        return NotImplemented
    if len(varargs) == 0:
        spacings: Any = (1.0,) * len(axes)
    else:
        spacings = varargs * len(axes) if len(varargs) == 1 and np.ndim(varargs[0]) == 0 else varargs
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    slopes = [_slopes(values, spacing, each, edge_order) for spacing, each in zip(spacings, axes)]
    return slopes[0] if len(axes) == 1 else tuple(slopes)


@composite(np.ediff1d, samples=sample((2, 3), 0.3, (2,)))
def ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    flat = np.ravel(ary)
    parts = [np.ravel(part) for part in (to_begin, flat[1:] - flat[:-1], to_end) if part is not None]
    return with_value(np.concatenate(parts), plainly(np.ediff1d, ary, to_end, to_begin))


@composite(np.unwrap, samples=sample([0.1, 0.9, 0.3, 1.7], period=0.7))
def unwrap(p: Array, discont: Array = None, axis: int = -1, *, period: Array = 2 * np.pi) -> Array:
    value = plainly(np.unwrap, p, discont, axis, period=period)
    if has_integer_type(value):
        return value
    return with_value(np.add(p, np.rint((value - p) / period) * period), value)
