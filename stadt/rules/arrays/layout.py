"""More views, joins and splits."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stadt.ops.traits import Trait
from stadt.rules.kinds import Array, Memory, Products, composite, constant, linear, sample
from stadt.rules.samples import CUBE, MATRIX
from stadt.rules.shapes import gathered_back, numbered


def _with_rank(least: int, a: Array, complaint: str) -> Array:
    if np.ndim(a) < least:
        raise ValueError(complaint)
    return np.asanyarray(a)


@composite(np.flipud, samples=sample(MATRIX))
def flipud(m: Array) -> Array:
    return _with_rank(1, m, "Input must be >= 1-d.")[::-1]


@composite(np.fliplr, samples=sample(MATRIX))
def fliplr(m: Array) -> Array:
    return _with_rank(2, m, "Input must be >= 2-d.")[:, ::-1]


@linear(np.rot90, samples=[sample(MATRIX), sample(CUBE, rest=(3, (2, 0)))], memory=Memory.VIEW, traits=Trait.REARRANGES)
def rot90(g: Array, m: Array, k: int = 1, axes: Any = (0, 1)) -> Products:
    return (np.rot90(g, -k, axes),)


@composite(np.rollaxis, samples=sample(CUBE, rest=(0, 2)))
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    place = start + a.ndim if start < 0 else start
    if place < 0 or place > a.ndim:
        raise np.exceptions.AxisError(f"'start' arg requires {-a.ndim} <= start < {a.ndim + 1}")
    return np.moveaxis(a, axis, place - 1 if axis % a.ndim < place else place)


@composite(np.dstack, samples=sample([MATRIX, (2, 3, 2)]))
def dstack(tup: Any) -> Array:
    return np.concatenate([np.atleast_3d(part) for part in tup], 2)


def _depth(arrays: Any) -> int:
    if isinstance(arrays, tuple):
        raise TypeError("only lists can be used to arrange blocks, not tuples")
    if not isinstance(arrays, list):
        return 0
    if len(arrays) == 0:
        raise ValueError("List at arrays cannot be empty")
    depths = [_depth(part) for part in arrays]
    for depth in depths:
        if depth != depths[0]:
            raise ValueError("List depths are mismatched.")
    return depths[0] + 1


def _greatest_rank(arrays: Any) -> int:
    if not isinstance(arrays, list):
        return np.ndim(arrays)
    rank = 0
    for part in arrays:
        rank = max(rank, _greatest_rank(part))
    return rank


def _assembled(arrays: Any, depth: int, rank: int) -> Array:
    if isinstance(arrays, list):
        return np.concatenate([_assembled(part, depth - 1, rank) for part in arrays], -depth)
    return np.array(arrays, copy=None, ndmin=rank)


@composite(np.block, samples=[sample([[(2, 2), (2, 1)], [(2,), 0.3]]), sample([(2,), 0.3])])
def block(arrays: Any) -> Array:
    depth = _depth(arrays)
    return _assembled(arrays, depth, max(depth, _greatest_rank(arrays))) if depth > 0 else np.array(arrays)


@composite(np.hsplit, samples=sample((2, 4), rest=(2,)))
def hsplit(ary: Array, indices_or_sections: Any) -> Any:
    a = _with_rank(1, ary, "hsplit only works on arrays of 1 or more dimensions")
    return np.split(a, indices_or_sections, 1 if a.ndim > 1 else 0)


@composite(np.vsplit, samples=sample((3, 2), rest=([1],)))
def vsplit(ary: Array, indices_or_sections: Any) -> Any:
    return np.split(_with_rank(2, ary, "vsplit only works on arrays of 2 or more dimensions"), indices_or_sections)


@composite(np.dsplit, samples=sample(CUBE, rest=(2,)))
def dsplit(ary: Array, indices_or_sections: Any) -> Any:
    a = _with_rank(3, ary, "dsplit only works on arrays of 3 or more dimensions")
    return np.split(a, indices_or_sections, 2)


def unstack(x: Array, /, *, axis: int = 0) -> Any:
    rows = np.moveaxis(_with_rank(1, x, "Input array must be at least 1-d."), axis, 0)
    return tuple([rows[position] for position in range(len(rows))])


if hasattr(np, "unstack"):  # new in NumPy 2.1
    composite(np.unstack, samples=sample(MATRIX, axis=1))(unstack)


def common_shape(*arrays: Array) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, arrays))


constant(common_shape, reads_values=False)


@composite(np.broadcast_arrays, samples=sample((2, 1), (3,), 0.3))
def broadcast_arrays(*args: Array, subok: bool = False) -> Any:
    """An array that has the shape already stays writable."""
    arrays = [np.asanyarray(each) if subok else np.asarray(each) for each in args]
    shape = common_shape(*arrays)
    return tuple([a if a.ndim == len(shape) and a.shape == shape else np.broadcast_to(a, shape) for a in arrays])


def windows(x: Array, lengths: Any, axis: Any) -> Array:
    return sliding_window_view(x, lengths, axis)


@linear(windows, samples=(), memory=Memory.EITHER)
def windows_back(g: Array, x: Array, lengths: Any, axis: Any) -> Products:
    return gathered_back(g, x, windows(numbered(x), lengths, axis))


def _as_variable(lengths: Any, x: Array) -> Any:
    """A constant window would not fit the arrays of length 1 from which the result's type is found."""
    return lengths


constant(_as_variable, reads_values=False)


@composite(sliding_window_view, samples=[sample((5,), rest=(3,)), sample((3, 4), rest=((2, 3), (0, 1)))])
def sliding_windows(x: Array, window_shape: Any, axis: Any = None) -> Array:
    array, lengths = np.asarray(x), window_shape if np.ndim(window_shape) == 0 else tuple(window_shape)
    return windows(array, _as_variable(lengths, array), axis)


@linear(np.resize, samples=sample(MATRIX, rest=((4, 2),)), traits=Trait.REARRANGES)
def resize(g: Array, a: Array, new_shape: Any) -> Products:
    return gathered_back(g, a, np.resize(numbered(a), new_shape))


@linear(np.diagflat, samples=sample((2, 2), rest=(1,)), traits=Trait.MOVES_AXES)
def diagflat(g: Array, v: Array, k: int = 0) -> Products:
    return (np.reshape(np.diagonal(g, k), np.shape(v)),)


@composite(np.ndarray.to_device, samples=sample((2,), rest=("cpu",)))
def to_device(a: Array, device: str, /) -> Any:
    return a if device == "cpu" else NotImplemented
