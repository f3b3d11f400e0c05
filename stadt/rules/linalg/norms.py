"""Norms of every order, and condition numbers. The default order is a primitive among the reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, composite, sample
from stadt.rules.kinks import squared_size
from stadt.rules.linalg.matrices import identity_like
from stadt.rules.reductions import root_with_flat_zero
from stadt.rules.samples import COMPLEX, SQUARE


def _largest(sizes: Array, axis: Any) -> Array:
    """An empty axis has the norm 0."""
    return np.sum(sizes, axis, keepdims=True) if sizes.size == 0 else np.max(sizes, axis, keepdims=True)


def _vector_norm(x: Array, order: Any, axis: Any) -> Array:
    """An order that is a float takes no short cut, since it may be differentiated."""
    if has_integer_type(order) and order == 2:
        return root_with_flat_zero(np.sum(squared_size(x), axis, keepdims=True))
    if has_integer_type(order) and order == 1:
        return np.sum(np.abs(x), axis, keepdims=True)
    if order == np.inf:
        return _largest(np.abs(x), axis)
    if order == -np.inf:
        return np.min(np.abs(x), axis, keepdims=True)
    if order == 0:
        return np.sum(np.zeros_like(np.real(x)), axis, keepdims=True)
    # Zeros are kept away from the powers, whose slope there may be infinite.
    absent = x == 0
    powers = np.where(absent, 0, np.abs(x + absent) ** order) if order < 2 else np.abs(x) ** order
    total = np.sum(powers, axis, keepdims=True)
    vanishes = (total == 0) | (np.any(absent, axis, keepdims=True) & (order < 0))
    return np.where(vanishes, 0, (total + vanishes) ** (1 / order)).astype(np.real(x).dtype)


def _matrix_norm(x: Array, order: Any, rows: int, columns: int) -> Array:
    if isinstance(order, str):
        if order != "nuc":
            return np.linalg.norm(x, axis=(rows, columns), keepdims=True)
        return np.sum(np.linalg.svdvals(np.moveaxis(x, (rows, columns), (-2, -1))), -1)[..., None, None]
    if order == 2 or order == -2:
        sizes = np.linalg.svdvals(np.moveaxis(x, (rows, columns), (-2, -1)))[..., None]
        return _largest(sizes, -2) if order > 0 else np.min(sizes, -2, keepdims=True)
    sums = np.sum(np.abs(x), rows if order == 1 or order == -1 else columns, keepdims=True)
    return _largest(sums, (rows, columns)) if order > 0 else np.min(sums, (rows, columns), keepdims=True)


def _linked(equivalent: Array, value: Array) -> Array:
    return with_value(np.reshape(equivalent, np.shape(value)), value)


@composite(
    np.linalg.norm,
    samples=[
        sample((2, 3), rest=(1, 1)),
        sample(COMPLEX[0], 2.0),
        sample((3,), -1.5),
        sample((2, 3), rest=(-np.inf, 0, True)),
        sample((2, 3, 2), rest=("nuc", (1, 0))),
        sample((2, 3), rest=(-2,)),
        sample((2, 3), rest=(np.inf,)),
    ],
)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is None:
        return np.linalg.norm(np.asarray(x), axis=axis, keepdims=keepdims)
    array = np.asarray(x)
    axes = tuple(range(array.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if has_integer_type(array) and (isinstance(ord, str) or has_integer_type(ord)):
        return NotImplemented
    if len(axes) != 2 and (len(axes) != 1 or isinstance(ord, str)):
        return NotImplemented
    if len(axes) == 1 and has_integer_type(ord) and ord == 2:
        return np.linalg.norm(array, axis=axis, keepdims=keepdims)
    floats = array.astype(float) if has_integer_type(array) else array
    if isinstance(ord, str) and ord == "fro" and axis is None:
        return np.linalg.norm(array, axis=axis, keepdims=keepdims)
    if len(axes) == 1 and has_integer_type(ord) and ord == 1:
        return np.sum(np.abs(floats), axes[0], keepdims=keepdims)
    if len(axes) == 1 and ord == np.inf and array.size > 0:
        return np.max(np.abs(floats), axes[0], keepdims=keepdims)
    value = plainly(np.linalg.norm, array, ord, axis, keepdims)
    if len(axes) == 1:
        return _linked(_vector_norm(floats, ord, axes[0]), value)
    return _linked(_matrix_norm(floats, ord, axes[0], axes[1]), value)


@composite(np.linalg.vector_norm, samples=[sample((2, 3)), sample((2, 3, 2), axis=(2, 0), ord=3)])
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    array = np.asarray(x)
    if has_integer_type(array) or isinstance(ord, str):
        return NotImplemented
    value = plainly(np.linalg.vector_norm, array, axis=axis, keepdims=keepdims, ord=ord)
    return _linked(_vector_norm(array, 2 if ord is None else ord, axis), value)


@composite(np.linalg.matrix_norm, samples=[sample((2, 2, 3)), sample((2, 3), ord=1, keepdims=True)])
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


@composite(np.linalg.cond, samples=[sample((2, 3)), sample(SQUARE, rest=(1,))])
def condition_number(x: Array, p: Any = None) -> Any:
    matrix = np.asarray(x)
    if has_integer_type(matrix):
        return NotImplemented
    value = plainly(np.linalg.cond, matrix, p)
    if p is None or (not isinstance(p, str) and (p == 2 or p == -2)):
        s = np.linalg.svdvals(matrix)
        return with_value(s[..., 0] / s[..., -1] if p is None or p == 2 else s[..., -1] / s[..., 0], value)
    singular = np.expand_dims(np.isinf(value), (-2, -1))
    inverse = np.linalg.inv(np.where(singular, identity_like(matrix), matrix))
    product = np.linalg.norm(matrix, p, (-2, -1)) * np.linalg.norm(inverse, p, (-2, -1))
    return with_value(product * np.where(np.isinf(value), np.nan, np.ones_like(value)), value)
