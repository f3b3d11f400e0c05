"""The Cholesky and QR factorisations."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.batching import as_it_is
from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, Products, Shape, composite, constant, general, sample
from stadt.rules.linalg import solving
from stadt.rules.linalg.matrices import adjoint, half_triangle, hermitian_from, onto_triangle
from stadt.rules.linalg.ties import completed
from stadt.rules.samples import BATCH, COMPLEX
from stadt.runtime.language import refuse

QRResult = type(np.linalg.qr(np.eye(1)))
SMALLEST_BLOCK = 32


def lower_inverse(a: Array) -> Array:
    """The inverse of a lower triangular matrix, by halves. NumPy's would factorise it again."""
    n = a.shape[-1]
    if n <= SMALLEST_BLOCK:
        return np.linalg.inv(a)
    k, result = n // 2, np.zeros_like(a)
    first = result[..., :k, :k] = lower_inverse(a[..., :k, :k])
    second = result[..., k:, k:] = lower_inverse(a[..., k:, k:])
    result[..., k:, :k] = -second @ a[..., k:, :k] @ first
    return result


general(lower_inverse, tangent=solving.inverse_tangent, samples=(), shape=Shape.AXES)(solving.inverse)


def cholesky_tangent(d: Array, out: Array, a: Array, *, upper: bool = False) -> Array:
    factor = adjoint(out) if upper else out
    inverse = lower_inverse(factor)
    change = factor @ half_triangle(inverse @ hermitian_from(d, not upper) @ adjoint(inverse), True)
    return adjoint(change) if upper else change


@general(
    np.linalg.cholesky,
    tangent=cholesky_tangent,
    samples=[sample(BATCH), sample(COMPLEX), sample(COMPLEX, upper=True)],
    shape=Shape.AXES,
    batching=as_it_is,
)
def cholesky(g: Array, out: Array, a: Array, *, upper: bool = False) -> Products:
    factor = adjoint(out) if upper else out
    inverse = lower_inverse(factor)
    inner = half_triangle(adjoint(factor) @ np.tril(adjoint(g) if upper else g), True)
    return (onto_triangle(adjoint(inverse) @ inner @ inverse, not upper),)


def orthonormalised(a: Array, q: Array) -> Array:
    """`q`, where `a == q @ r` for a square triangular `r` with a real diagonal."""
    return q.copy(order="K")


def independence(r: Array) -> Array:
    """1, once it is certain that no column is within rounding of the span of those before it."""
    sizes = np.linalg.norm(r, axis=-2)
    if np.any(abs(np.diagonal(r, 0, -2, -1)) <= 8 * np.finfo(r.dtype).eps * sizes):
        refuse(
            "the QR factors of a matrix whose leading columns are dependent have no derivative",
            "Drop the dependent columns, or use lstsq or pinv.",
        )
    return sizes.dtype.type(1)


constant(independence)


def _triangle(a: Array, q: Array) -> Array:
    r = np.triu(adjoint(q) @ a)
    return r * independence(r)


def _orthonormal_tangent(d: Array, out: Array, a: Array, q: Array) -> Array:
    moved = np.linalg.solve(_triangle(a, out).mT, d.mT).mT
    within = adjoint(out) @ moved
    below = half_triangle(within, True)
    return moved + out @ (below - adjoint(below) - within)


@general(orthonormalised, tangent=_orthonormal_tangent, samples=())
def orthonormal_pullback(g: Array, out: Array, a: Array, q: Array) -> Products:
    turn = adjoint(out) @ g
    moved = g + out @ (half_triangle(turn - adjoint(turn), True) - turn)
    return (adjoint(np.linalg.solve(_triangle(a, out), adjoint(moved))),)


def linked_qr(a: Array, q: Array, r: Array, is_full: bool) -> tuple[Array, Array]:
    """The factors that LAPACK found for `a`, with derivatives."""
    count = min(a.shape[-2], a.shape[-1])
    basis = orthonormalised(a[..., :count], q[..., :count])
    rows = np.triu(adjoint(basis) @ a)
    if is_full:
        return completed(basis, q), with_value(np.concatenate([rows, r[..., count:, :]], -2), r)
    return basis, with_value(rows, r)


@composite(
    np.linalg.qr,
    samples=[sample((2, 4, 2)), sample(COMPLEX[:2]), sample((3, 2), mode="complete"), sample((3, 2), mode="r")],
)
def qr(a: Array, mode: str = "reduced") -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or mode not in ("reduced", "complete", "r"):
        return NotImplemented
    q, r = plainly(np.linalg.qr, matrix, "complete" if mode == "complete" else "reduced")
    basis, rows = linked_qr(matrix, q, r, mode == "complete")
    return rows if mode == "r" else QRResult(basis, rows)
