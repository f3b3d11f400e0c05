"""Reading and writing elements."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stadt.rules.kinds import Array, Shape, composite, constant, sample, static, write
from stadt.runtime.shadows import add_into, last_writes, subtract_from


def may_repeat(index: Any) -> bool:
    """Whether `index` can name an element twice."""
    parts = index if isinstance(index, tuple) else (index,)
    return any(np.ndim(part) > 0 and np.asarray(part).dtype != bool for part in parts)


def add_at(target: Array, index: Any, value: Array) -> None:
    """The adjoint of `target[index]`."""
    if may_repeat(index):
        np.add.at(target, index, value)
    else:
        target[index] += value


static(may_repeat)
constant(last_writes, shape=Shape.UNKNOWN)


def _read(view: Array) -> Array:
    return view.copy() if isinstance(view, np.ndarray) else view


@write(operator.setitem, overwrites=True)
def overwrite(shadow: Array, target: Array, index: Any, value: Array) -> Array:
    g = _read(shadow[index])
    shadow[index] = 0.0
    return np.where(last_writes(np.shape(shadow), index), g, 0) if may_repeat(index) else g


@write(add_at)
def added_at(shadow: Array, target: Array, index: Any, value: Array) -> Array:
    return _read(shadow[index])


@write(add_into)
def added(shadow: Array, target: Array, value: Array) -> Array:
    return shadow.copy()


@write(subtract_from)
def subtracted(shadow: Array, target: Array, value: Array) -> Array:
    return -shadow


@composite(np.ufunc.at)
def at(ufunc: np.ufunc, a: Array, indices: Any, b: Array) -> Any:
    if ufunc is not np.add and ufunc is not np.subtract:
        return NotImplemented
    return add_at(a, indices, b if ufunc is np.add else np.negative(b))


@composite(np.ndarray.fill, samples=sample((3,), 0.3))
def fill(a: Array, value: Array) -> None:
    a[...] = value


@composite(np.copyto, samples=sample((2, 3), (3,)))
def copyto(dst: Array, src: Array, *, where: Array = None) -> None:
    dst[...] = src if where is None else np.where(where, src, dst)


@composite(np.fill_diagonal, samples=sample((3, 3), (3,)))
def fill_diagonal(a: Array, val: Array) -> None:
    length = min(a.shape)
    values = np.ravel(val)
    a[(np.arange(length),) * a.ndim] = values[np.arange(length) % values.size]


@composite(np.sort, samples=[sample((2, 3)), sample((2, 3), axis=None), sample((3, 2), axis=0)])
def sort(a: Array, axis: int | None = -1, kind: str | None = None) -> Array:
    values = np.ravel(a) if axis is None else np.asarray(a)
    along = -1 if axis is None else axis
    return np.take_along_axis(values, np.argsort(values, along, kind="stable"), along)


@composite(np.ndarray.sort, samples=sample((2, 3)))
def sort_in_place(a: Array, axis: int = -1, kind: str | None = None) -> None:
    a[...] = np.sort(a, axis)
