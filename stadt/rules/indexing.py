"""Reading and writing elements."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stadt.ops.traits import Trait
from stadt.rules.elementwise import has_integer_type, is_python_number, plainly, with_value
from stadt.rules.kinds import Array, composite, constant, op, sample, static, write
from stadt.runtime.shadows import add_into, last_writes, subtract_from


def may_repeat(index: Any) -> bool:
    """Whether `index` can name an element twice."""
    parts = index if isinstance(index, tuple) else (index,)
    return any(np.ndim(part) > 0 and np.asarray(part).dtype != bool for part in parts)


def has_arrays(index: Any) -> bool:
    return any(np.ndim(part) > 0 for part in (index if isinstance(index, tuple) else (index,)))


def add_at(target: Array, index: Any, value: Array) -> None:
    """The adjoint of `target[index]`. Even a mask names an element twice if `target` overlaps itself."""
    if has_arrays(index):
        np.add.at(target, index, value)
    else:
        target[index] += value


op(operator.getitem, traits=Trait.MOVES)  # its derivative is a subscript of the shadow, which needs no rule
static(may_repeat, has_arrays)
constant(last_writes)


def _read(view: Array) -> Array:
    return (view.copy() if view.ndim else view[()]) if isinstance(view, np.ndarray) else view


@write(operator.setitem, overwrites=True, traits=Trait.WRITES_AT_INDEX)
def overwrite(shadow: Array, target: Array, index: Any, value: Array) -> Array:
    g = _read(shadow[index])
    shadow[index] = 0.0
    if not may_repeat(index):
        return g
    counted = (
        last_writes(np.shape(shadow), *index) if isinstance(index, tuple) else last_writes(np.shape(shadow), index)
    )
    return np.where(counted, g, 0)


@write(add_at, traits=Trait.WRITES_AT_INDEX)
def added_at(shadow: Array, target: Array, index: Any, value: Array) -> Array:
    return _read(shadow[index])


@write(add_into, traits=Trait.WRITES_AT_INDEX)
def added(shadow: Array, target: Array, value: Array) -> Array:
    return shadow.copy()


@write(subtract_from, traits=Trait.WRITES_AT_INDEX)
def subtracted(shadow: Array, target: Array, value: Array) -> Array:
    return -shadow


def places_in(a: Array) -> Array:
    """Each element's flat position."""
    return np.arange(np.size(a)).reshape(np.shape(a))


@composite(np.ufunc.at)
def at(ufunc: Any, a: Array, indices: Any, b: Array = None, /) -> Any:
    if ufunc is np.add:
        return add_at(a, indices, b)
    if has_integer_type(a) or a.ndim == 0:
        return NotImplemented
    if b is not None and ufunc is np.subtract:
        return add_at(a, indices, np.negative(np.multiply(b, 1.0) if has_integer_type(b) else b))
    places = places_in(a)[indices]
    targets = np.unravel_index(np.ravel(places), a.shape)
    operands = None if b is None else np.ravel(np.broadcast_to(b, places.shape))
    for step in range(places.size):
        target = tuple([axis[step] for axis in targets])
        a[target] = ufunc(a[target]) if operands is None else ufunc(a[target], operands[step])
    return None


@composite(np.ndarray.fill, samples=sample((3,), 0.3))
def fill(a: Array, value: Array) -> Any:
    if np.ndim(value) > 0:
        return NotImplemented
    a[...] = value
    return None


@composite(np.copyto, samples=sample((2, 3), (3,)))
def copyto(dst: Array, src: Array, casting: Any = "same_kind", where: Array = True) -> Any:
    source = np.result_type(src, dst) if is_python_number(src) else np.asarray(src).dtype
    if type(dst) is not np.ndarray or not np.can_cast(source, dst.dtype, casting):
        return NotImplemented
    if where is True:
        dst[...] = src
    else:
        dst[...] = np.where(where, np.asarray(src, dst.dtype), dst)
    return None


@composite(np.fill_diagonal, samples=[sample((3, 3), (3,)), sample((5, 2), 0.3, wrap=True)])
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    if a.ndim < 2:
        raise ValueError("array must be at least 2-d")
    if a.ndim > 2 and min(a.shape) != max(a.shape):
        raise ValueError("All dimensions of input must be of equal length")
    if wrap and a.ndim == 2:
        index = np.divmod(np.arange(0, a.size, a.shape[1] + 1), max(a.shape[1], 1))
    else:
        index = (np.arange(min(a.shape)),) * a.ndim
    values = np.ravel(val)
    if values.size > 0:
        a[index] = values[np.arange(len(index[0])) % values.size]


@composite(np.sort, samples=[sample((2, 3)), sample((2, 3), axis=None), sample((3, 2), axis=0)])
def sort(a: Array, axis: int | None = -1, kind: str | None = None, *, stable: Any = None) -> Array:
    """Every kind of sort gives the same values."""
    if has_integer_type(a):
        return plainly(np.sort, a, axis, kind, stable=stable)
    values = np.ravel(a) if axis is None else np.asarray(a)
    along = -1 if axis is None else axis
    result = np.take_along_axis(values, np.argsort(values, along, kind="stable"), along)
    return with_value(result, plainly(np.sort, values, along)) if values.ndim > 1 else result  # for its memory order


@composite(np.ndarray.sort, samples=sample((2, 3)))
def sort_in_place(a: Array, axis: int = -1, kind: str | None = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, axis)
