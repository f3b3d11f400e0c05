"""Square systems, inverses and powers."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.ops.traits import Trait
from stadt.rules.batching import as_it_is, batches
from stadt.rules.elementwise import has_integer_type
from stadt.rules.kinds import Array, Products, Shape, composite, general, sample
from stadt.rules.linalg.matrices import adjoint, identity_like
from stadt.rules.samples import BATCH, COMPLEX, SQUARE
from stadt.runtime.shadows import spread, unbroadcast


def as_columns(x: Array, b: Array) -> Array:
    """`x` as a matrix, if the right side `b` is a vector."""
    return x[..., None] if np.ndim(b) == 1 else x


def like_right_side(columns: Array, b: Array) -> Array:
    return columns[..., 0] if np.ndim(b) == 1 else columns


def system_cotangents(weights: Array, x: Array, a: Array, b: Array) -> Products:
    """The cotangents of `a` and `b` in `a @ x == b`, given the columns that solve the adjoint system."""
    in_a, in_b = -weights @ adjoint(as_columns(x, b)), like_right_side(weights, b)
    if np.ndim(weights) == 2:
        return in_a, in_b
    return unbroadcast(in_a, np.shape(a)), unbroadcast(in_b, np.shape(b))


def _solve_tangent(da: Array, db: Array, out: Array, a: Array, b: Array) -> Array:
    return like_right_side(np.linalg.solve(a, as_columns(db, b) - da @ as_columns(out, b)), b)


@general(
    np.linalg.solve,
    tangent=_solve_tangent,
    operands=2,
    samples=[sample(COMPLEX, (3,)), sample(BATCH, (3,)), sample(SQUARE, (2, 3, 2))],
)
def solve(g: Array, out: Array, a: Array, b: Array) -> Products:
    return system_cotangents(np.linalg.solve(adjoint(a), as_columns(g, b)), out, a, b)


@batches(np.linalg.solve, jointly=True)
def _solve_batch(batched: tuple[bool, bool], a: Array, b: Array) -> Any:
    left, right = a.ndim - (1 if batched[0] else 0), b.ndim - (1 if batched[1] else 0)
    if left != 2 or right > 2:
        return NotImplemented
    if batched[0]:
        return np.linalg.solve(a, b[..., None])[..., 0] if right == 1 else np.linalg.solve(a, b)
    if right == 1:
        return np.linalg.solve(a, b.T).T
    count, rows, columns = b.shape  # side by side, so that `a` is factorised once
    solved = np.linalg.solve(a, np.reshape(np.swapaxes(b, 0, 1), (rows, count * columns)))
    return np.swapaxes(np.reshape(solved, (rows, count, columns)), 0, 1)


def solution(a: Array, b: Array, x: Array) -> Array:
    """`x`, which some other solver found for `a @ x == b`."""
    return x.copy(order="K")


def _solution_tangent(da: Array, db: Array, out: Array, a: Array, b: Array, x: Array) -> Array:
    return _solve_tangent(da, db, out, a, b)


@general(solution, tangent=_solution_tangent, operands=2, samples=())
def solution_pullback(g: Array, out: Array, a: Array, b: Array, x: Array) -> Products:
    return solve(g, out, a, b)


def inverse_tangent(d: Array, out: Array, a: Array) -> Array:
    return -out @ d @ out


@general(
    np.linalg.inv,
    tangent=inverse_tangent,
    samples=[sample(BATCH), sample(COMPLEX)],
    shape=Shape.AXES,
    traits=Trait.KEEPS_DIAGONAL,
    batching=as_it_is,
)
def inverse(g: Array, out: Array, a: Array) -> Products:
    return (-adjoint(out) @ g @ adjoint(out),)


@composite(np.linalg.matrix_power, samples=[sample(0.3 * BATCH, rest=(5,)), sample(SQUARE, rest=(-2,))])
def matrix_power(a: Array, n: int) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim < 2:
        return NotImplemented
    if not has_integer_type(n):
        raise TypeError("exponent must be an integer")
    if matrix.shape[-2] != matrix.shape[-1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if n == 0:
        return spread(identity_like(matrix), matrix.shape, matrix.dtype)
    result = base = np.linalg.inv(matrix) if n < 0 else matrix
    count = int(-n if n < 0 else n)
    for bit in range(int.bit_length(count) - 2, -1, -1):
        result = result @ result
        if (count >> bit) & 1:
            result = result @ base
    return result


def _size(lengths: tuple[int, ...]) -> int:
    size = 1
    for length in lengths:
        size *= length
    return size


@composite(np.linalg.tensorinv, samples=sample(SQUARE.reshape(3, 1, 3)))
def tensor_inverse(a: Array, ind: int = 2) -> Array:
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    shape = np.shape(a)
    return np.linalg.inv(np.reshape(a, (_size(shape[ind:]), -1))).reshape(shape[ind:] + shape[:ind])


@composite(np.linalg.tensorsolve, samples=sample(SQUARE.reshape(3, 1, 3), (3, 1)))
def tensor_solve(a: Array, b: Array) -> Array:
    shape = np.shape(a)[np.ndim(b) - np.ndim(a) :]
    size = _size(shape)
    if np.size(a) != size * size:
        raise np.linalg.LinAlgError(
            "Input arrays must satisfy the requirement prod(a.shape[b.ndim:]) == prod(a.shape[:b.ndim])"
        )
    return np.linalg.solve(np.reshape(a, (size, size)), np.ravel(b)).reshape(shape)
