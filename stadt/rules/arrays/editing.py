"""Inserting, deleting, picking and placing elements by position."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.arrays.hooks import like
from stadt.rules.elementwise import plainly, with_value
from stadt.rules.indexing import places_in
from stadt.rules.kinds import Array, composite, constant, sample
from stadt.rules.references import OBSERVERS
from stadt.rules.samples import MASK, MATRIX
from stadt.rules.shapes import along


@composite(np.delete, samples=[sample(MATRIX, rest=([0, 2], 1)), sample(MATRIX, rest=(slice(1, 4),))])
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    values = np.ravel(arr) if axis is None else np.asarray(arr)
    last = 0 if axis is None else axis
    kept = values[along(last, values.ndim, plainly(np.delete, np.arange(values.shape[last]), obj))]
    return with_value(kept, plainly(np.delete, values, obj, axis)) if kept.ndim > 1 else kept  # for its memory order


@composite(np.insert, samples=[sample(MATRIX, 1, (2,), 1), sample((4,), [1, 1, 4], (3,))])
def insert(arr: Array, obj: Any, values: Array, axis: int | None = None) -> Array:
    old = np.asarray(arr)
    new = np.asarray(values, old.dtype)
    result = np.concatenate((old, new), None)[plainly(np.insert, places_in(old), obj, places_in(new) + old.size, axis)]
    return with_value(result, plainly(np.insert, old, obj, new, axis)) if result.ndim > 1 else result


@composite(np.compress, samples=sample(MATRIX, before=([True, False, True],), axis=1))
def compress(condition: Array, a: Array, axis: int | None = None) -> Array:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    values = np.ravel(a) if axis is None else np.asanyarray(a)
    return np.take(values, np.flatnonzero(condition), 0 if axis is None else axis)


@composite(np.ndarray.compress, samples=sample(MATRIX, rest=([False, True],)))
def compress_method(a: Array, condition: Array, axis: int | None = None) -> Array:
    return np.compress(condition, a, axis)


@composite(np.extract, samples=sample(MATRIX, before=(MASK,)))
def extract(condition: Array, arr: Array) -> Array:
    return np.ravel(arr)[np.flatnonzero(condition)]


def _store(a: Array, places: Array, values: Array, picks: Array) -> None:
    """Write `values`, repeated as needed, at flat positions, whatever the layout of `a`."""
    flat = np.ravel(values)
    if flat.size > 0 and places.size > 0:
        target = np.atleast_1d(a)
        target[np.unravel_index(places, target.shape)] = flat[picks % flat.size]


def _put_places(indices: Any, size: int, mode: Any) -> Array:
    return np.take(np.arange(size), np.ravel(indices).astype(np.intp), mode=mode)


constant(_put_places)


@composite(np.put, samples=sample(MATRIX, [0, 4, -1, 4], (3,)))
def put(a: Array, ind: Any, v: Array, mode: str = "raise") -> None:
    places = _put_places(ind, a.size, mode)
    _store(a, places, v, np.arange(places.size))


@composite(np.ndarray.put, samples=sample(MATRIX, 7, 0.3, mode="clip"))
def put_method(a: Array, indices: Any, values: Array, mode: str = "raise") -> None:
    put(a, indices, values, mode)


def _masked_places(a: Array, mask: Array) -> Array:
    if np.size(mask) != a.size:
        raise ValueError("mask and data must be the same size")
    return np.flatnonzero(mask)


def _fits_safely(values: Array, a: Array) -> bool:
    return not isinstance(values, np.ndarray) or np.can_cast(values.dtype, a.dtype)


@composite(np.putmask, samples=sample(MATRIX, MASK, (4,)))
def putmask(a: Array, /, mask: Array, values: Array) -> Any:
    if not _fits_safely(values, a):
        return NotImplemented
    places = _masked_places(a, mask)
    _store(a, places, values, places)
    return None


@composite(np.place, samples=sample(MATRIX, MASK, (3,)))
def place(arr: Array, mask: Array, vals: Array) -> Any:
    if not _fits_safely(vals, arr):
        return NotImplemented
    places = _masked_places(arr, mask)
    if np.size(vals) == 0 and places.size > 0:
        raise ValueError("Cannot insert from an empty array!")
    _store(arr, places, vals, np.arange(places.size))
    return None


@composite(np.put_along_axis, samples=sample(MATRIX, np.array([[2, 2], [0, 1]]), (2,), 1))
def put_along_axis(arr: Array, indices: Array, values: Array, axis: int | None) -> Any:
    if axis is None:
        return put(arr, indices, np.broadcast_to(values, indices.shape)) if indices.ndim == 1 else NotImplemented
    arr[np.unravel_index(np.take_along_axis(places_in(arr), indices, axis), arr.shape)] = values
    return None


@composite(np.ndenumerate)
def ndenumerate(arr: Array) -> Any:
    a = np.asarray(arr)
    return zip(np.ndindex(a.shape), a.flat)


def look_at(flat: Any, index: Any) -> None:
    """A subscript moves the iterator, by rules of NumPy's own."""
    flat[index]


OBSERVERS[look_at] = type(None)


@composite(np.flatiter.__getitem__)
def flat_item(flat: Any, index: Any) -> Array:
    look_at(flat, index)
    a = np.atleast_1d(np.asarray(flat.base))
    if isinstance(index, (int, np.integer)):
        return a[np.unravel_index(index + a.size if index < 0 else index, a.shape)]
    return like(np.ravel(a)[np.arange(a.size)[index]], flat.base)


@composite(np.flatiter.__setitem__)
def store_flat_item(flat: Any, index: Any, value: Array) -> None:
    look_at(flat, index)
    places = np.ravel(np.arange(flat.base.size)[index])
    _store(np.asarray(flat.base), places, value, np.arange(places.size))


@composite(np.flatiter.copy)
def flat_copy(flat: Any) -> Array:
    return np.ndarray.flatten(flat.base)
