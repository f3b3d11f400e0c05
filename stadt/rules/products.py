"""Matrix products."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stadt.ops.record import op_for
from stadt.ops.traits import Trait
from stadt.rules.batching import batches, with_rank
from stadt.rules.kinds import Array, Products, Shape, composite, linear, sample, static
from stadt.runtime.shadows import unbroadcast
from stadt.runtime.slopes import matmul_if_used, product_if_used

_RANKS = [
    sample((3,), (3,)), sample((2, 3), (3,)), sample((3,), (3, 2)), sample((2, 3), (3, 4)),
    sample((5, 2, 3), (3, 4)), sample((3,), (5, 3, 2)), sample((5, 2, 3), (3,)), sample((4, 1, 2, 3), (5, 3, 2)),
]  # fmt: skip


def conjugated(a: Array) -> Array:
    return np.conjugate(a) if np.iscomplexobj(a) else a


@linear(matmul_if_used, samples=_RANKS[3], operands=2, shape=Shape.MATMUL, mixes=True)
@linear(operator.matmul, np.matmul, samples=_RANKS, operands=2, shape=Shape.MATMUL, mixes=True, traits=Trait.MATMUL)
def matmul(g: Array, x1: Array, x2: Array) -> Products:
    a, b = conjugated(x1), conjugated(x2)
    if a.ndim == 1 and b.ndim == 1:
        return g * b, g * a
    if a.ndim == 2 and b.ndim == 1:
        return g[:, None] * b, g @ a
    if a.ndim == 1 and b.ndim == 2:
        return b @ g, a[:, None] * g
    if a.ndim == 2 and b.ndim == 2:
        return g @ b.T, a.T @ g
    if b.ndim == 1:
        return g[..., None] * b, unbroadcast(g[..., None] * a, b.shape)
    if a.ndim == 1:
        return unbroadcast((b @ g[..., None])[..., 0], a.shape), a[:, None] * g[..., None, :]
    if b.ndim == 2:  # one large product instead of a batch and a sum
        rows = 1
        for length in a.shape[:-1]:
            rows *= length
        return g @ b.T, a.reshape(rows, a.shape[-1]).T @ g.reshape(rows, g.shape[-1])
    return unbroadcast(g @ b.mT, a.shape), unbroadcast(a.mT @ g, b.shape)


def _multiplied(multiply: Any, batched: tuple[bool, bool], a: Array, b: Array) -> Array:
    left, right = a.ndim - (1 if batched[0] else 0), b.ndim - (1 if batched[1] else 0)
    if not batched[1] and right <= 2:
        return multiply(a, b)
    if not batched[0] and right == 1 and left <= 2:
        return multiply(b, a.T)
    rows, columns = a[..., None, :] if left == 1 else a, b[..., None] if right == 1 else b
    rank = max(left, right, 2)
    product = multiply(
        with_rank(rows, rank) if batched[0] else rows, with_rank(columns, rank) if batched[1] else columns
    )
    if left == 1:
        return product[..., 0, 0] if right == 1 else product[..., 0, :]
    return product[..., 0] if right == 1 else product


@batches(operator.matmul, np.matmul, jointly=True)
def _matmul_batch(batched: tuple[bool, bool], a: Array, b: Array) -> Array:
    return _multiplied(operator.matmul, batched, a, b)


@batches(matmul_if_used, jointly=True)
def _matmul_if_used_batch(batched: tuple[bool, bool], a: Array, b: Array) -> Array:
    return _multiplied(matmul_if_used, batched, a, b)


def _transposes_of(multiply: Any) -> Any:
    rule: Any = op_for(multiply).rule
    return rule.transposes


static(_transposes_of)


@linear(product_if_used, samples=sample((5,), (2,), rest=(np.convolve, "same")), operands=2, mixes=True)
def any_product(g: Array, a: Array, b: Array, multiply: Any, *options: Any) -> Any:
    return _transposes_of(multiply)(g, a, b, *options)


@composite(np.dot, np.ndarray.dot, samples=[*_RANKS[:6], sample((2, 2, 3), (4, 3, 2)), sample((3,), 0.3)])
def dot(a: Array, b: Array) -> Array:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(np.asarray(a), np.asarray(b))
    if np.ndim(a) == 1 or np.ndim(b) <= 2:
        return np.asarray(a) @ np.asarray(b)
    return np.tensordot(a, b, (-1, -2))


@composite(np.vdot, samples=sample((2, 3), (2, 3)))
def vdot(a: Array, b: Array) -> Array:
    return conjugated(np.ravel(a)) @ np.ravel(b)


@composite(np.inner, samples=[sample((3,), (3,)), sample((2, 3), (4, 2, 3))])
def inner(a: Array, b: Array) -> Array:
    return np.dot(a, b) if np.ndim(a) == 0 or np.ndim(b) < 2 else np.tensordot(a, b, (-1, -1))


@composite(np.outer, samples=sample((2, 3), (2,)))
def outer(a: Array, b: Array) -> Array:
    return np.ravel(a)[:, None] * np.ravel(b)


def _as_matrix(a: Array, summed: Any) -> tuple[Array, tuple[int, ...]]:
    """`a` with the summed axes as its columns, and the shape of the rest."""
    inner_axes = (summed,) if np.ndim(summed) == 0 else tuple(summed)
    count = a.ndim - len(inner_axes)
    moved = np.moveaxis(a, inner_axes, tuple(range(count, a.ndim)))  # typed even if the axes vary
    rows = columns = 1
    for length in moved.shape[:count]:
        rows *= length
    for length in moved.shape[count:]:
        columns *= length
    return moved.reshape(rows, columns), moved.shape[:count]


@composite(np.tensordot, samples=[sample((2, 3, 4), (3, 4, 2)), sample((2, 3, 4), (4, 5, 2), axes=([2, 0], [0, 2]))])
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    in_a, in_b = axes if isinstance(axes, (tuple, list)) else (tuple(range(-axes, 0)), tuple(range(axes)))
    left, left_shape = _as_matrix(np.asarray(a), in_a)
    right, right_shape = _as_matrix(np.asarray(b), in_b)
    return (left @ right.T).reshape(left_shape + right_shape)
