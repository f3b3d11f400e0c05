"""`np.pad`. Like NumPy, it pads one axis after another, so a corner belongs to the last."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.arrays.protocols import implementation
from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, composite, constant, sample
from stadt.rules.samples import MATRIX
from stadt.rules.shapes import along

_WIDE = ((1, 4), (7, 0))


def _widths(pad_width: Any, ndim: int) -> tuple[tuple[int, int], ...]:
    given = np.asarray(pad_width)
    if given.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if np.any(given < 0):
        raise ValueError("index can't contain negative values")
    return tuple((before, after) for before, after in np.broadcast_to(given, (ndim, 2)).tolist())


def _sources(like: Array, before: int, after: int, axis: int, mode: Any) -> Array:
    """The place along `axis` that each padded element copies."""
    return np.pad(np.arange(like.shape[axis]), (before, after), mode)


constant(_widths)
constant(_sources, reads_values=False)


def _blank(a: Array, shape: tuple[int, ...]) -> Array:
    """In Fortran order if `a` is, and otherwise in C order."""
    return np.empty(shape, a.dtype) if a.ndim == 1 else np.empty_like(a, order="A", shape=shape)


def _with_constants(a: Array, widths: Any, constants: Array) -> Array:
    result = _blank(a, tuple([before + length + after for length, (before, after) in zip(a.shape, widths)]))
    if np.ndim(constants) == 0:
        result[...] = constants
    else:
        pairs = np.broadcast_to(constants, (a.ndim, 2))
        for axis in range(a.ndim):
            before = widths[axis][0]
            result[along(axis, a.ndim, slice(None, before))] = pairs[axis, 0]
            result[along(axis, a.ndim, slice(before + a.shape[axis], None))] = pairs[axis, 1]
    result[tuple([slice(before, before + length) for length, (before, _) in zip(a.shape, widths)])] = a
    return result


def _with_copies(a: Array, widths: Any, mode: str) -> Array:
    copies = a
    for axis in range(a.ndim):
        copies = np.take(copies, _sources(copies, widths[axis][0], widths[axis][1], axis, mode), axis)
    if a.ndim == 1:
        return copies
    result = _blank(a, copies.shape)
    result[...] = copies
    return result


def _reflected_oddly(rows: Array, before: int, after: int, mode: str) -> Array:
    """Two reflections through the ends make a shift by twice the rise between them."""
    length = rows.shape[-1]
    period = max(2 * length - (2 if mode == "reflect" else 0), 1)
    laps, phases = np.divmod(np.arange(-before, length + after), period)
    copies = np.take(rows, _sources(rows, before, after, -1, mode), -1)
    first, last = rows[..., :1], rows[..., -1:]
    return np.where(phases < length, copies, 2 * last - copies) + 2 * laps * (last - first)


def _ramped(rows: Array, before: int, after: int, ends: Array) -> Array:
    rising, falling = np.arange(before) / max(before, 1), np.arange(after)[::-1] / max(after, 1)
    head, tail = ends[0] + rising * (rows[..., :1] - ends[0]), ends[1] + falling * (rows[..., -1:] - ends[1])
    return np.concatenate((head, rows, tail), -1)


def _with_statistics(rows: Array, before: int, after: int, mode: str, lengths: Any) -> Array:
    statistic: Any = (
        np.max if mode == "maximum" else np.min if mode == "minimum" else np.mean if mode == "mean" else np.median
    )
    first, last = (rows, rows) if lengths is None else (rows[..., : lengths[0]], rows[..., -lengths[1] :])
    head, tail = statistic(first, -1, keepdims=True), statistic(last, -1, keepdims=True)
    return np.concatenate((np.repeat(head, before, -1), rows, np.repeat(tail, after, -1)), -1)


def _computed(a: Array, widths: Any, mode: str, options: dict[str, Any]) -> Array:
    lengths = options.get("stat_length")
    for axis in range(a.ndim):
        before, after = widths[axis]
        rows = np.moveaxis(a, axis, -1)
        if mode == "reflect" or mode == "symmetric":
            rows = _reflected_oddly(rows, before, after, mode)
        elif mode == "linear_ramp":
            rows = _ramped(rows, before, after, np.broadcast_to(options.get("end_values", 0), (a.ndim, 2))[axis])
        else:
            pair = None if lengths is None else np.broadcast_to(np.rint(lengths).astype(np.intp), (a.ndim, 2))[axis]
            rows = _with_statistics(rows, before, after, mode, pair)
        a = np.moveaxis(rows, -1, axis)
    return a


@composite(
    np.pad,
    samples=[
        sample(MATRIX, rest=(1,)),
        sample(MATRIX, rest=(_WIDE,), constant_values=(0.5, 2.0)),
        sample(MATRIX, rest=(_WIDE, "wrap")),
        sample(MATRIX, rest=(_WIDE, "reflect"), reflect_type="odd"),
        sample(MATRIX, rest=(_WIDE, "symmetric"), reflect_type="odd"),
        sample(MATRIX, rest=(_WIDE, "linear_ramp"), end_values=0.5),
        sample(MATRIX, rest=((1, 2), "mean"), stat_length=2),
    ],
)
def pad(array: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if not isinstance(mode, str) or isinstance(pad_width, dict) or np.ndim(array) == 0:
        return implementation(np.pad, array, pad_width, mode, **options)
    a = np.asarray(array)
    if has_integer_type(a):
        return plainly(np.pad, a, pad_width, mode, **options)
    widths = _widths(pad_width, a.ndim)
    if mode == "constant" or mode == "empty":
        if len(options) > (1 if mode == "constant" and "constant_values" in options else 0):
            return NotImplemented
        return _with_constants(a, widths, options.get("constant_values", 0))
    mirrors = mode == "reflect" or mode == "symmetric"
    if mode == "edge" or mode == "wrap" or (mirrors and options.get("reflect_type") != "odd"):
        if len(options) > (1 if mirrors and "reflect_type" in options else 0):
            return NotImplemented
        return _with_copies(a, widths, mode)
    value = plainly(np.pad, a, pad_width, mode, **options)
    return with_value(_computed(a, widths, mode, options), value)
