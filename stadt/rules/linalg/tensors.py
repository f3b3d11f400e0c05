"""Kronecker, cross, chained and batched products, and the array API's names for older functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.elementwise import plainly_untyped, usually, with_value
from stadt.rules.kinds import Array, Products, Shape, composite, constant, linear, sample
from stadt.rules.linalg.matrices import resized
from stadt.rules.products import conjugated
from stadt.rules.samples import COMPLEX
from stadt.runtime.shadows import if_used, unbroadcast

_NEXT, _PREVIOUS = np.array([1, 2, 0]), np.array([2, 0, 1])


@composite(np.kron, samples=[sample((2, 3), (2, 2)), sample((2,), (2, 1, 3))])
def kron(a: Array, b: Array) -> Array:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(np.asarray(a), np.asarray(b))
    rank = max(np.ndim(a), np.ndim(b))
    outer: tuple[int, ...] = ()
    inner: tuple[int, ...] = ()
    shape: tuple[int, ...] = ()
    for m, n in zip((1,) * (rank - np.ndim(a)) + np.shape(a), (1,) * (rank - np.ndim(b)) + np.shape(b)):
        outer, inner, shape = (*outer, m, 1), (*inner, 1, n), (*shape, m * n)
    return np.reshape(np.reshape(a, outer) * np.reshape(b, inner), shape)


def spatial_cross(a: Array, b: Array) -> Array:
    """`np.cross` along last axes of length 3. Wrapping lets its type be found from arrays of length 1."""
    ahead = a.take(_NEXT, -1, mode="wrap") * b.take(_PREVIOUS, -1, mode="wrap")
    return ahead - a.take(_PREVIOUS, -1, mode="wrap") * b.take(_NEXT, -1, mode="wrap")


@linear(spatial_cross, samples=sample(COMPLEX, (3,)), operands=2, shape=Shape.BROADCAST, mixes=True)
def crossed_back(g: Array, a: Array, b: Array) -> Products:
    is_used = np.any(g != 0, -1, keepdims=True)
    return (
        unbroadcast(if_used(spatial_cross(conjugated(b), g), is_used), a.shape),
        unbroadcast(if_used(spatial_cross(g, conjugated(a)), is_used), b.shape),
    )


def _vectors_last(a: Array, axis: int) -> Array:
    return np.asarray(a) if axis == -1 else np.moveaxis(np.asarray(a), axis, -1)


def are_spatial(first: int, second: int) -> bool:
    """The lengths decide the rank of a cross product."""
    return usually(first == 3) and usually(second == 3)


def _planar_cross(a: Array, b: Array) -> Array:
    """With NumPy's own warning. Wrapping lets its type be found from arrays of length 1."""
    return np.cross(a.take([0, 1], -1, mode="wrap"), b.take([0, 1], -1, mode="wrap"))


constant(_planar_cross)


@composite(np.cross, samples=[sample((3,), (2, 3)), sample((3, 2), (3, 2), axis=0)])
def cross(a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return NotImplemented
    if axis is not None:
        axisa = axisb = axisc = axis
    left, right = _vectors_last(a, axisa), _vectors_last(b, axisb)
    if are_spatial(left.shape[-1], right.shape[-1]):
        product = spatial_cross(left, right)
        return product if axisc == -1 else np.moveaxis(product, -1, axisc)
    if left.shape[-1] == 2 and right.shape[-1] == 2:
        return with_value(left[..., 0] * right[..., 1] - left[..., 1] * right[..., 0], _planar_cross(left, right))
    value = plainly_untyped(np.cross, left, right, axisc=axisc)
    product = spatial_cross(resized(left, (*left.shape[:-1], 3)), resized(right, (*right.shape[:-1], 3)))
    return with_value(np.moveaxis(product, -1, axisc), value)


@composite(np.linalg.cross, samples=sample((3, 2), (3, 1), axis=0))
def strict_cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    if np.shape(x1)[axis] != 3 or np.shape(x2)[axis] != 3:
        raise ValueError("Both input arrays must be (arrays of) 3-dimensional vectors")
    return np.moveaxis(spatial_cross(_vectors_last(x1, axis), _vectors_last(x2, axis)), -1, axis)


@composite(np.linalg.multi_dot, samples=[sample([(2,), (2, 3), (3, 2)]), sample([(3, 2), (2, 2), (2,)])])
def multi_dot(arrays: Any) -> Array:
    """The product grows from whichever end is narrower."""
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(arrays) == 2:
        return np.dot(arrays[0], arrays[1])
    first, last = np.asarray(arrays[0]), np.asarray(arrays[-1])
    middle = [np.asarray(array) for array in arrays[1:-1]]
    for array in [np.atleast_2d(first), *middle, np.atleast_2d(last)]:
        if array.ndim != 2:
            raise np.linalg.LinAlgError("Array must be two-dimensional")
    if last.ndim == 1 or (first.ndim == 2 and last.shape[1] < first.shape[0]):
        for array in middle[::-1]:
            last = array @ last
        return first @ last
    for array in middle:
        first = first @ array
    return first @ last


@composite(np.vecdot, np.linalg.vecdot, samples=[sample(COMPLEX, (3,)), sample((3, 2), (3, 1), axis=0)])
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Any:
    if np.ndim(x1) == 0 or np.ndim(x2) == 0:
        return NotImplemented
    left, right = conjugated(_vectors_last(x1, axis)), _vectors_last(x2, axis)
    return left @ right if right.ndim == 1 else (left[..., None, :] @ right[..., None])[..., 0, 0]


def matvec(x1: Array, x2: Array, /) -> Any:
    if np.ndim(x1) < 2 or np.ndim(x2) == 0:
        return NotImplemented
    return (np.asarray(x1) @ np.asarray(x2)[..., None])[..., 0]


def vecmat(x1: Array, x2: Array, /) -> Any:
    if np.ndim(x1) == 0 or np.ndim(x2) < 2:
        return NotImplemented
    return (conjugated(np.asarray(x1))[..., None, :] @ np.asarray(x2))[..., 0, :]


if hasattr(np, "matvec"):  # from NumPy 2.2
    composite(np.matvec, samples=sample((2, 3), (4, 3)))(matvec)
    composite(np.vecmat, samples=sample(COMPLEX, (3, 2)))(vecmat)


@composite(np.linalg.matmul, samples=sample((2, 3), (3,)))
def matmul(x1: Array, x2: Array, /) -> Array:
    return np.matmul(x1, x2)


@composite(np.linalg.outer, samples=sample((2,), (3,)))
def outer(x1: Array, x2: Array, /) -> Any:
    return np.outer(x1, x2) if np.ndim(x1) == 1 and np.ndim(x2) == 1 else NotImplemented


@composite(np.linalg.tensordot, samples=sample((2, 3), (3, 2), axes=1))
def tensordot(x1: Array, x2: Array, /, *, axes: Any = 2) -> Array:
    return np.tensordot(x1, x2, axes)


@composite(np.linalg.matrix_transpose, samples=sample((2, 3)))
def matrix_transpose(x: Array, /) -> Array:
    return np.matrix_transpose(x)


@composite(np.linalg.diagonal, samples=sample((2, 2, 3), offset=1))
def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    return np.diagonal(x, offset, -2, -1)


@composite(np.linalg.trace, samples=sample((2, 2, 3)))
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return np.trace(x, offset, -2, -1, dtype)
