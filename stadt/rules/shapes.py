"""Views and rearrangements."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.ops.traits import Trait
from stadt.rules.batching import (
    as_it_is,
    as_tuple,
    batches,
    between_axes,
    flattened,
    over_axes,
    picking,
    shifted,
    to_shape,
)
from stadt.rules.kinds import Array, Memory, Products, Shape, composite, constant, linear, op, sample, with_method
from stadt.rules.samples import CUBE, MATRIX
from stadt.runtime.shadows import unbroadcast


@linear(
    np.reshape,
    samples=sample(MATRIX, rest=((3, -1),)),
    shape=Shape.GIVEN,
    memory=Memory.EITHER,
    traits=Trait.MOVES | Trait.RESHAPES,
)
def reshape(g: Array, a: Array, shape: Any) -> Products:
    return (np.reshape(g, np.shape(a)),)


@batches(np.reshape)
def _reshape_batch(function: Any, a: Array, shape: Any) -> Array:
    return function(a, (len(a), *as_tuple(shape)))


@composite(np.reshape, samples=[sample(MATRIX, rest=((3, -1),), order=order, copy=True) for order in "FA"])
def reshape_in_order(a: Array, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    """Order "A" is decided here, since a tangent need not have the layout of its value."""
    if order != "C" and order != "F" and order != "A":
        return NotImplemented
    array = np.asarray(a)
    if order == "F" or (order == "A" and np.isfortran(array)):
        result = np.reshape(array.T, shape if np.ndim(shape) == 0 else shape[::-1]).T
    else:
        result = np.reshape(array, shape)
    if copy is not None and not copy and result.size > 0 and not np.may_share_memory(result, array):
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    return np.copy(result) if copy else result


@composite(np.ndarray.reshape, np.generic.reshape, samples=sample(MATRIX, rest=(3, 2)))
def reshape_method(a: Array, *shape: Any, order: Any = "C", copy: Any = None) -> Any:
    lengths = shape[0] if len(shape) == 1 else shape
    if order == "C" and copy is None:
        return np.reshape(a, lengths)
    return reshape_in_order(a, lengths, order, copy=copy)


def memory_order(a: Array) -> tuple[int, ...]:
    """The axes from the slowest to the fastest."""
    return tuple(sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis])))


constant(memory_order, np.isfortran, reads_values=False, traits=Trait.SEES_IDENTITY | Trait.SEES_LAYOUT)


@linear(op(*with_method(np.ravel)), samples=sample(MATRIX), memory=Memory.EITHER, traits=Trait.MOVES | Trait.RESHAPES)
def ravel(g: Array, a: Array) -> Products:
    return (np.reshape(g, np.shape(a)),)


@batches(np.ravel)
def _ravel_batch(function: Any, a: Array) -> Array:
    return flattened(a)


@composite(*with_method(np.ravel), samples=[sample(MATRIX, order=order) for order in "CFAK"])
def ravel_in_order(a: Array, order: str | None) -> Any:
    if order is not None and order != "C" and order != "F" and order != "A" and order != "K":
        return NotImplemented
    a = np.asarray(a)
    if order == "K":
        return np.ravel(np.transpose(a, memory_order(a)))
    return np.ravel(np.transpose(a) if order == "F" or (order == "A" and np.isfortran(a)) else a)


@composite(np.ndarray.flatten, np.generic.flatten, samples=sample(MATRIX))
def flatten(a: Array, order: Any = "C") -> Array:
    return np.ravel(a, order).copy()


def inverse_permutation(axes: Any) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=lambda position: axes[position] % len(axes)))


constant(inverse_permutation)


@linear(
    np.transpose,
    samples=[sample(CUBE), sample(CUBE, rest=((-1, 0, 1),))],
    shape=Shape.AXES,
    memory=Memory.VIEW,
    traits=Trait.MOVES | Trait.MOVES_AXES,
)
def transpose(g: Array, a: Array, axes: Any = None) -> Products:
    return (np.transpose(g) if axes is None else np.transpose(g, inverse_permutation(axes)),)


@batches(np.transpose)
def _transpose_batch(function: Any, a: Array, axes: Any = None) -> Array:
    return function(a, (0, *shifted(axes, a)) if axes is not None else (0, *shifted(None, a)[::-1]))


@composite(np.ndarray.transpose, np.generic.transpose, samples=sample(CUBE, rest=(1, 2, 0)))
def transpose_method(a: Array, *axes: Any) -> Array:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes) if axes else np.transpose(a)


@linear(
    op(np.swapaxes, np.ndarray.swapaxes),
    samples=sample(CUBE, rest=(0, -1)),
    shape=Shape.AXES,
    memory=Memory.VIEW,
    traits=Trait.MOVES | Trait.MOVES_AXES,
    batching=between_axes,
)
def swapaxes(g: Array, a: Array, axis1: int, axis2: int) -> Products:
    return (np.swapaxes(g, axis1, axis2),)


@linear(
    np.matrix_transpose,
    samples=sample(CUBE),
    shape=Shape.AXES,
    memory=Memory.VIEW,
    traits=Trait.MOVES_AXES,
    batching=as_it_is,
)
def matrix_transpose(g: Array, x: Array) -> Products:
    return (np.matrix_transpose(g),)


@linear(
    np.moveaxis,
    samples=sample(CUBE, rest=(0, -1)),
    shape=Shape.AXES,
    memory=Memory.VIEW,
    traits=Trait.MOVES | Trait.MOVES_AXES,
    batching=between_axes,
)
def moveaxis(g: Array, a: Array, source: Any, destination: Any) -> Products:
    return (np.moveaxis(g, destination, source),)


@linear(
    np.expand_dims,
    samples=sample(MATRIX, rest=(1,)),
    shape=Shape.AXES,
    memory=Memory.VIEW,
    traits=Trait.MOVES | Trait.MOVES_AXES,
)
def expand_dims(g: Array, a: Array, axis: Any) -> Products:
    return (np.reshape(g, np.shape(a)),)


@batches(np.expand_dims)
def _expand_batch(function: Any, a: Array, axis: Any) -> Array:
    return function(a, shifted(axis, a))


@linear(
    op(*with_method(np.squeeze)),
    samples=sample((2, 1, 3)),
    shape=Shape.UNKNOWN,
    memory=Memory.VIEW,
    traits=Trait.MOVES | Trait.MOVES_AXES,
)
def squeeze(g: Array, a: Array) -> Products:
    return (np.reshape(g, np.shape(a)),)


@composite(*with_method(np.squeeze), samples=[sample((2, 1, 1), axis=-1), sample((1, 1), axis=(0, 1))])
def squeeze_axes(a: Array, axis: Any) -> Any:
    """With the axes given, the rank is known while compiling."""
    if axis is None or np.ndim(a) == 0:
        return np.squeeze(a)
    array = np.asarray(a)
    chosen = _distinct_axes(axis, array.ndim)
    for each in chosen:
        if array.shape[each] != 1:
            raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return array[(*[0 if each in chosen else slice(None) for each in range(array.ndim)], ...)]


def _distinct_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return np.lib.array_utils.normalize_axis_tuple(axis, ndim)


constant(_distinct_axes)


@linear(
    np.flip,
    samples=[sample(MATRIX), sample(MATRIX, axis=1)],
    shape=Shape.AXES,
    memory=Memory.VIEW,
    traits=Trait.MOVES_AXES,
    batching=over_axes,
)
def flip(g: Array, m: Array, axis: Any = None) -> Products:
    return (np.flip(g, axis),)


@linear(
    np.broadcast_to,
    samples=sample((3,), rest=(MATRIX,)),
    shape=Shape.GIVEN,
    memory=Memory.EITHER,
    traits=Trait.MOVES,
    batching=to_shape,
)
def broadcast_to(g: Array, array: Array, shape: Any) -> Products:
    return (unbroadcast(g, np.shape(array)),)


@linear(
    np.roll,
    samples=[sample(MATRIX, rest=(4,)), sample(MATRIX, rest=((1, -1), (0, 1)))],
    shape=Shape.AXES,
    traits=Trait.EXACT | Trait.REARRANGES,
)
def roll(g: Array, a: Array, shift: Any, axis: Any = None) -> Products:
    if isinstance(shift, tuple) and len(shift) < 4 and np.ndim(shift) == 1:
        return (np.roll(g, tuple([-int(each) for each in shift]), axis),)
    return (np.roll(g, -int(shift) if np.ndim(shift) == 0 else np.negative(np.asarray(shift, np.intp)), axis),)


@batches(np.roll)
def _roll_batch(function: Any, a: Array, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return function(a, shift, 1) if a.ndim == 2 else NotImplemented
    return function(a, shift, shifted(axis, a))


def _at_least(rank: int, a: Array) -> Array:
    array = np.asanyarray(a)
    if array.ndim >= rank:
        return array
    if rank == 3:
        return _at_least(2, array)[:, :, None]
    return array[(None,) * (rank - array.ndim)]


def _each_at_least(rank: int, arrays: tuple[Array, ...]) -> Any:
    return _at_least(rank, arrays[0]) if len(arrays) == 1 else tuple([_at_least(rank, a) for a in arrays])


@composite(np.atleast_1d, samples=[sample(0.3), sample(0.3, (2,))])
def atleast_1d(*arys: Array) -> Any:
    return _each_at_least(1, arys)


@composite(np.atleast_2d, samples=sample((3,)))
def atleast_2d(*arys: Array) -> Any:
    return _each_at_least(2, arys)


@composite(np.atleast_3d, samples=sample((3,), MATRIX))
def atleast_3d(*arys: Array) -> Any:
    return _each_at_least(3, arys)


def along(axis: int, ndim: int, part: Any) -> tuple[Any, ...]:
    """The index that applies `part` to one axis."""
    if axis < -ndim or axis >= ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return (slice(None),) * (axis % ndim) + (part,)


def numbered(a: Array) -> Array:
    """Each element's place, counted from 1, so that 0 can stand for an element that a function supplies."""
    return np.arange(1, np.size(a) + 1).reshape(np.shape(a))


def gathered_back(g: Array, a: Array, sources: Array) -> Products:
    """The transpose of any function that only copies elements, given what it does to their numbers."""
    totals = np.zeros(np.size(a) + 1, np.result_type(g))
    np.add.at(totals, sources, g)
    return (totals[1:].reshape(np.shape(a)),)


@linear(np.tile, samples=sample(MATRIX, rest=((2, 1, 2),)), traits=Trait.REARRANGES)
def tile(g: Array, A: Array, reps: Any) -> Products:
    return gathered_back(g, A, np.tile(numbered(A), reps))


@linear(
    op(*with_method(np.repeat)),
    samples=[sample(MATRIX, rest=(2,)), sample(MATRIX, rest=([2, 0, 3], 1))],
    batching=picking,
    traits=Trait.REARRANGES,
)
def repeat(g: Array, a: Array, repeats: Any, axis: int | None = None) -> Products:
    return gathered_back(g, a, np.repeat(numbered(a), repeats, axis))


@linear(
    op(np.take, np.ndarray.take),
    samples=[sample(MATRIX, rest=([0, 7, 0],), mode="wrap"), sample(MATRIX, rest=(np.array([2, -3, 2]), 1))],
    batching=picking,
    traits=Trait.REARRANGES,
)
def take(g: Array, a: Array, indices: Any, axis: int | None = None, *, mode: Any = "raise") -> Products:
    return gathered_back(g, a, np.take(numbered(a), indices, axis, mode=mode))


@linear(np.take_along_axis, samples=sample(MATRIX, rest=(np.array([[2, 2], [0, 1]]), 1)), traits=Trait.REARRANGES)
def take_along_axis(g: Array, arr: Array, indices: Array, axis: int | None = -1) -> Products:
    return gathered_back(g, arr, np.take_along_axis(numbered(arr), indices, axis))


@batches(np.take_along_axis, jointly=True)
def _take_along_axis_batch(batched: tuple[bool, ...], arr: Array, indices: Array, axis: Any = -1) -> Any:
    if axis is None or (len(batched) > 2 and batched[2]):
        return NotImplemented
    whole = arr if batched[0] else arr[None]
    return np.take_along_axis(whole, indices if batched[1] else indices[None], shifted(axis, whole))


@linear(
    np.diag,
    samples=[sample(MATRIX, rest=(1,)), sample((3,), rest=(-1,))],
    memory=Memory.EITHER,
    traits=Trait.MOVES_AXES | Trait.SELECTS_FEW,
)
def diag(g: Array, v: Array, k: int = 0) -> Products:
    return gathered_back(g, v, np.diag(numbered(v), k))


@linear(
    op(np.diagonal, np.ndarray.diagonal),
    samples=sample(CUBE, rest=(1, 1, 2)),
    memory=Memory.EITHER,
    traits=Trait.MOVES_AXES | Trait.SELECTS_FEW,
)
def diagonal(g: Array, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Products:
    return gathered_back(g, a, np.diagonal(numbered(a), offset, axis1, axis2))


@batches(np.diagonal)
def _diagonal_batch(function: Any, a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return function(a, offset, shifted(axis1, a), shifted(axis2, a))


@linear(np.triu, samples=sample(MATRIX, rest=(1,)), traits=Trait.REARRANGES)
def triu(g: Array, m: Array, k: int = 0) -> Products:
    return (unbroadcast(np.triu(g, k), np.shape(m)),)


@linear(np.tril, samples=sample((3,)), traits=Trait.REARRANGES)
def tril(g: Array, m: Array, k: int = 0) -> Products:
    return (unbroadcast(np.tril(g, k), np.shape(m)),)


@batches(np.triu, np.tril)
def _triangle_batch(function: Any, m: Array, k: int = 0) -> Any:
    return function(m, k) if m.ndim > 2 else NotImplemented


def blank_join(axis: int, *arrays: Array) -> Array:
    """Uninitialised memory in the shape and dtype of `np.concatenate(arrays, axis)`."""
    dtype = np.result_type(*arrays) if arrays else None  # a cast of what happens to be in memory could warn
    return np.concatenate([np.empty_like(part, dtype) for part in arrays], axis)


constant(blank_join, reads_values=False, traits=Trait.FILLS_LIKE | Trait.JOINS)
