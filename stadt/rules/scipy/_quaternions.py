"""Unit quaternions along the last axis, with the scalar last. Every formula is smooth at the identity."""

from __future__ import annotations

import math

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, plainly
from stadt.runtime.language import refuse

_SMALL = 1e-2  # a square below which the series here are exact to rounding, with their first few derivatives
_LEAST_GAP = 1e-9
_UNITS = np.eye(4)


def _multiplication_table() -> Array:
    table = np.zeros((4, 4, 4))
    table[3], table[:, 3] = _UNITS, _UNITS
    table[:3, :3, :3], table[:3, :3, 3] = np.cross(_UNITS[:3, None, :3], _UNITS[:3, :3]), -np.eye(3)
    return table


# A product is linear, and a rotation matrix quadratic, in each quaternion.
_PRODUCT, _CONJUGATE = _multiplication_table(), np.array([-1.0, -1.0, -1.0, 1.0])
_MATRIX = np.einsum("ajc,cbi,b->abij", _PRODUCT[:, :3], _PRODUCT[:, :, :3], _CONJUGATE).reshape(16, 9)
_FORM = (_MATRIX + _MATRIX.reshape(4, 4, 9).swapaxes(0, 1).reshape(16, 9)).T / 2


def _pairs(p: Array, q: Array) -> Array:
    outer = p[..., :, None] * q[..., None, :]
    return outer.reshape((*outer.shape[:-2], 16))


def squared_length(v: Array) -> Array:
    return np.sum(v * v, -1, keepdims=True)


def normalised(q: Array) -> Array:
    return q / np.sqrt(squared_length(q))


def conjugate(q: Array) -> Array:
    return q * _CONJUGATE


def product(p: Array, q: Array) -> Array:
    return _pairs(p, q) @ _PRODUCT.reshape(16, 4)


def aligned(q: Array, other: Array) -> Array:
    """`q` or `-q`, which are one rotation, whichever is nearer to `other`."""
    return q * np.where(np.sum(held(q) * other, -1, keepdims=True) < 0, -1.0, 1.0)


def to_matrix(q: Array) -> Array:
    return (_pairs(q, q) @ _MATRIX).reshape((*q.shape[:-1], 3, 3))


def from_vector(v: Array) -> Array:
    square = squared_length(v) / 4
    is_small = square < _SMALL
    u, half = np.where(is_small, square, 0), np.sqrt(np.where(is_small, 1, square))
    sinc = 1 - u / 6 * (1 - u / 20 * (1 - u / 42 * (1 - u / 72 * (1 - u / 110 * (1 - u / 156)))))
    cosine = 1 - u / 2 * (1 - u / 12 * (1 - u / 30 * (1 - u / 56 * (1 - u / 90 * (1 - u / 132)))))
    vector = v * np.where(is_small, sinc, np.sin(half) / half) / 2
    return np.concatenate([vector, np.where(is_small, cosine, np.cos(half))], -1)


def to_vector(q: Array) -> Array:
    """The scalar part must not be negative."""
    v, w = q[..., :3], q[..., 3:]
    square = squared_length(v)
    is_small = square < _SMALL / 10
    near, sine = np.where(is_small, w, 1), np.sqrt(np.where(is_small, 1, square))
    u = np.where(is_small, square, 0) / (near * near)
    series = 1 - u * (1 / 3 - u * (1 / 5 - u * (1 / 7 - u * (1 / 9 - u * (1 / 11 - u / 13)))))
    return 2 * v * np.where(is_small, series / near, np.arctan2(sine, w) / sine)


def about_axes(axes: Array, angles: Array, is_intrinsic: bool) -> Array:
    """A turn about each of the unit vectors in the rows of `axes`, one after the other."""
    half = angles[..., None] / 2
    turns = np.concatenate([axes * np.sin(half), np.cos(half)], -1)
    q = turns[..., 0, :]
    for k in range(1, len(axes)):
        q = product(q, turns[..., k, :]) if is_intrinsic else product(turns[..., k, :], q)
    return q


def alignment(matrix: Array) -> Array:
    """The quadratic form in `q` that is `sum(matrix * to_matrix(q))`."""
    return (matrix.reshape((*matrix.shape[:-2], 9)) @ _FORM).reshape((*matrix.shape[:-2], 4, 4))


def _squarings(form: Array) -> int:
    """So many leave nothing of the other eigenvectors, nor of their derivatives."""
    values = np.linalg.eigvalsh(form)
    gap = np.min(1 - values[..., 2] / values[..., 3], initial=1)
    if not gap > _LEAST_GAP:
        refuse(
            "several rotations fit these data equally well, so the best one has no derivative",
            "Give it vectors that are not all parallel, or rotations that are not opposite.",
        )
    return math.ceil(math.log2(60 / gap))


def closest(matrix: Array, found: Array) -> Array:
    """To a matrix, once it has been `found`. The leading eigenvector is smooth even where the others are tied."""
    form = alignment(matrix) + 2 * np.linalg.norm(held(matrix), axis=(-2, -1), keepdims=True) * _UNITS
    for _ in range(plainly(_squarings, form)):
        form = form / np.max(held(form), (-2, -1), keepdims=True)
        form = form @ form
    return normalised(np.sum(form * found[..., None, :], -1))
