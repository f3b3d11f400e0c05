"""Functions that call the user's code. Each does so as NumPy does: as often, in order, on the same types."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stadt.rules.kinds import Array, composite, constant, sample

_MASKS = [np.array([True, False, False]), np.array([False, True, False])]


@composite(np.piecewise, samples=sample((3,), rest=(_MASKS, [np.sin, 0.5, np.exp])))
def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    points = np.asanyarray(x)
    given = np.asarray(condlist, bool)
    masks = given[None] if given.ndim <= min(points.ndim, 1) else given
    if len(masks) == len(funclist) - 1:
        masks = np.concatenate((masks, ~np.any(masks, 0, keepdims=True)))
    if len(masks) != len(funclist):
        raise ValueError(f"with {len(masks)} condition(s), either that many or one more functions are expected")
    result = np.zeros_like(points)
    for position, piece in enumerate(funclist):
        mask = masks[position]
        if not callable(piece):
            result[mask] = piece
        elif points[mask].size > 0:
            result[mask] = piece(points[mask], *args, **kw)
    return result


@composite(np.apply_along_axis, samples=[sample((2, 3, 2), before=(np.cumsum, 1)), sample((2, 3), before=(np.prod, 0))])
def apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **kwargs: Any) -> Array:
    lines = np.moveaxis(np.asanyarray(arr), axis, -1)
    outer = lines.shape[:-1]
    count = math.prod(outer)
    if count == 0:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asanyarray(func1d(lines[(0,) * len(outer)], *args, **kwargs))
    results = np.zeros((count, *first.shape), first.dtype)
    results[0] = first
    for position in range(1, count):
        results[position] = func1d(lines[_index_at(position, outer)], *args, **kwargs)
    place = axis % lines.ndim
    made = tuple(range(len(outer), len(outer) + first.ndim))
    return np.moveaxis(results.reshape(outer + first.shape), made, tuple(range(place, place + first.ndim)))


def _index_at(position: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    index: tuple[int, ...] = ()
    for length in shape[::-1]:
        index, position = (position % length, *index), position // length
    return index


@composite(np.apply_over_axes, samples=sample((2, 3, 2), before=(np.sum,), rest=([0, 2],)))
def apply_over_axes(func: Any, a: Array, axes: Any) -> Array:
    result = np.asarray(a)
    for given in (axes,) if np.ndim(axes) == 0 else axes:
        axis = given + result.ndim if given < 0 else given
        reduced = func(result, axis)
        if reduced.ndim != result.ndim and reduced.ndim != result.ndim - 1:
            raise ValueError("function is not returning an array of the correct shape")
        result = reduced if reduced.ndim == result.ndim else np.expand_dims(reduced, axis)
    return result


@composite(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    grid = np.indices(shape, dtype)
    return function(*[grid[axis] for axis in range(len(shape))], **kwargs)


@composite(np.fromiter, samples=sample([0.3, 0.5, 0.7], rest=(float, 2)))
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    if np.dtype(dtype).kind not in "fciub":
        return NotImplemented
    items = []
    if count != 0:
        for item in iter:
            items.append(item)
            if len(items) == count:
                break
    if len(items) < count:
        raise ValueError(f"iterator too short: Expected {count} but iterator had only {len(items)} items.")
    result = np.empty(len(items), dtype)
    for position in range(len(items)):
        result[position] = items[position]
    return result


def _call_at(function: Any, args: list[Any], keywords: dict[str, Any], columns: dict[Any, Any], position: int) -> Any:
    """The call for one element. `columns` holds the arguments that vary, by position or name."""
    given = [columns[k][position] if k in columns else value for k, value in enumerate(args)]
    named = {name: columns[name][position] if name in columns else value for name, value in keywords.items()}
    return function(*given, **named)


def blank_result(*arrays: Array) -> Array:
    """Uninitialised memory, in the order that a ufunc gives its result."""
    modes: Any = [["readonly"]] * len(arrays) + [["writeonly", "allocate"]]
    return np.nditer([*arrays, None], ["refs_ok", "zerosize_ok"], modes, [None] * len(arrays) + [bool]).operands[-1]


constant(blank_result, reads_values=False)


def _laid_out(flat: Array, arrays: Any) -> Array:
    values = flat.reshape(arrays[0].shape)
    return np.full_like(blank_result(*arrays), values, flat.dtype) if values.ndim > 1 else values


@composite(np.vectorize.__call__)
def vectorized(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Without `otypes`, NumPy takes the dtypes from a trial call on the first element."""
    if self.signature is not None:
        return self._call_as_normal(*args, **kwargs)
    function, given = self.pyfunc, [*enumerate(args), *kwargs.items()]
    keys = [key for key, _ in given if key not in self.excluded]
    if len(keys) == 0:
        return function(*args, **kwargs)
    arrays = np.broadcast_arrays(*[value for key, value in given if key not in self.excluded])
    flat = {key: np.ravel(array) for key, array in zip(keys, arrays)}
    dtypes, outputs = self.otypes, []
    if dtypes is None:
        if arrays[0].size == 0:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        trial = _call_at(function, list(args), kwargs, flat, 0)
        dtypes = [np.asarray(part).dtype for part in (trial if isinstance(trial, tuple) else (trial,))]
        outputs = [trial] if self.cache else []
    columns = {key: column.tolist() for key, column in flat.items()}
    for position in range(len(outputs), arrays[0].size):
        outputs.append(_call_at(function, list(args), kwargs, columns, position))
    if len(dtypes) == 1:
        return _laid_out(np.fromiter(outputs, np.dtype(dtypes[0])), arrays)
    parts = [np.fromiter([output[k] for output in outputs], np.dtype(dtype)) for k, dtype in enumerate(dtypes)]
    return tuple([_laid_out(part, arrays) for part in parts])
