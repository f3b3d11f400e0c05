"""The singular value decomposition, pseudoinverses and least squares."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, Products, composite, constant, general, linear, sample
from stadt.rules.kinks import squared_size
from stadt.rules.linalg.matrices import adjoint, hermitian_from
from stadt.rules.linalg.probes import LEFT, RIGHT, SINGULAR, probing, unprobed, with_probes
from stadt.rules.linalg.spectrum import values, vectors
from stadt.rules.linalg.ties import completed, phases
from stadt.rules.samples import COMPLEX, SQUARE

SVDResult = type(np.linalg.svd(np.eye(1)))


def linked_svd(a: Array, u: Array, s: Array, vh: Array, is_full: bool) -> tuple[Array, Array, Array]:
    """The factors that LAPACK found for `a`, with derivatives."""
    v = adjoint(vh)
    thin_u, thin_v = u[..., : s.shape[-1]], v[..., : s.shape[-1]]
    left, right = vectors(a, thin_u, s, thin_v, False, False), vectors(adjoint(a), thin_v, s, thin_u, False, False)
    if np.iscomplexobj(a):  # the square factor has a real first row
        turn = phases(right, 0) if a.shape[-2] >= a.shape[-1] else phases(left, 0)
        left, right = with_value(left * turn, thin_u), with_value(right * turn, thin_v)
    if is_full:
        left, right = completed(left, u), completed(right, v)
    probed = with_probes(values(a, thin_u, s, thin_v, False), a, thin_u, thin_v, SINGULAR)
    return probing(left, probed, LEFT, ...), unprobed(probed), adjoint(probing(right, probed, RIGHT, ...)).copy()


@composite(
    np.linalg.svd,
    samples=[
        sample((2, 4, 2), full_matrices=False),
        sample((2, 3)),
        sample(COMPLEX[:2], full_matrices=False),
        sample(COMPLEX),
        sample(SQUARE, compute_uv=False, hermitian=True),
    ],
)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    given = np.asarray(a)
    if has_integer_type(given) or given.ndim < 2:
        return NotImplemented
    matrix = hermitian_from(given, True) if hermitian else given
    if not compute_uv:
        return np.linalg.svdvals(matrix)
    u, s, vh = plainly(np.linalg.svd, given, full_matrices, True, hermitian)
    return SVDResult(*linked_svd(matrix, u, s, vh, full_matrices))


@composite(np.linalg.svdvals, samples=[sample((2, 2, 3)), sample(COMPLEX[:, :2])])
def svdvals(x: Array, /) -> Any:
    matrix = np.asarray(x)
    if has_integer_type(matrix) or matrix.ndim < 2:
        return NotImplemented
    return values(matrix, None, plainly(np.linalg.svdvals, matrix), None, False)


def pseudoinverse(a: Array, p: Array) -> Array:
    """`p`, with its derivative among the matrices that have the rank of `a`."""
    return p.copy()


def chain(a: Array, b: Array, c: Array) -> Array:
    """`a @ b @ c`, where `a` and `c` have one shape, through the smaller of the two square products."""
    return (a @ b) @ c if a.shape[-2] <= a.shape[-1] else a @ (b @ c)


@linear(chain, samples=sample((3, 2), (2, 3), (3, 2)), operands=3, mixes=True)
def chained_back(g: Array, a: Array, b: Array, c: Array) -> Products:
    return (chain(g, adjoint(c), adjoint(b)), chain(adjoint(a), g, adjoint(c)), chain(adjoint(b), adjoint(a), g))


def _pseudoinverse_tangent(d: Array, out: Array, a: Array, p: Array) -> Array:
    back = adjoint(out)
    left, right = chain(out, back, adjoint(d)), chain(adjoint(d), back, out)
    return left - chain(left, a, out) + right - chain(out, a, right) - chain(out, d, out)


@general(pseudoinverse, tangent=_pseudoinverse_tangent, samples=())
def pseudoinverse_pullback(g: Array, out: Array, a: Array, p: Array) -> Products:
    back = adjoint(out)
    left, right = adjoint(g - chain(g, a, out)), adjoint(g - chain(out, a, g))
    return (chain(left, out, back) + chain(back, out, right) - chain(back, g, back),)


def kept_values(a: Array, p: Array) -> Array:
    """Which singular values of `a` its pseudoinverse `p` inverts."""
    rank = np.rint(np.sum(a * p.mT, (-2, -1)).real)
    return np.arange(min(a.shape[-2:])) < rank[..., None]


def pseudoinverse_of_rank(a: Array, rank: Any) -> Array:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return (adjoint(vh[:rank]) / s[:rank]) @ adjoint(u[:, :rank])


constant(kept_values, pseudoinverse_of_rank)


def linked_pseudoinverse(a: Array, p: Array, has_cutoff: bool) -> Array:
    """Beside a matrix whose rank is not full, a cutoff drops what a change adds. The default one is only rounding."""
    if has_cutoff and not kept_values(a, p).all():
        u, s, vh = np.linalg.svd(a, False)
        inverted = 1 / np.where(kept_values(a, p), s, np.inf)
        return with_value((adjoint(vh) * inverted[..., None, :]) @ adjoint(u), p)
    return pseudoinverse(a, p)


@composite(np.linalg.pinv, samples=[sample((2, 4, 2)), sample(COMPLEX[:2]), sample(SQUARE, rest=(0.5, True))])
def pinv(a: Array, rcond: Array = None, hermitian: bool = False, *, rtol: Array = ...) -> Any:
    given = np.asarray(a)
    if has_integer_type(given) or given.ndim < 2:
        return NotImplemented
    if rtol is ...:
        p = plainly(np.linalg.pinv, given, rcond, hermitian)
    else:
        p = plainly(np.linalg.pinv, given, rcond, hermitian, rtol=rtol)
    matrix = hermitian_from(given, True) if hermitian else given
    return linked_pseudoinverse(matrix, p, rcond is not None or rtol is not ...)


def linked_least_squares(a: Array, b: Array, found: Any, has_cutoff: bool) -> tuple[Array, Array, Any, Array]:
    """What `lstsq` found, with derivatives."""
    x, residuals, rank, s = found[0], found[1], found[2], found[3]
    matrix = a.astype(x.dtype) if has_integer_type(a) else a
    solution = with_value(linked_pseudoinverse(matrix, pseudoinverse_of_rank(matrix, rank), has_cutoff) @ b, x)
    squares = np.ravel(np.sum(squared_size(b - matrix @ solution), 0))
    residuals = with_value(np.reshape(squares[: np.size(residuals)], np.shape(residuals)), residuals)
    return solution, residuals, rank, None if s is None else with_value(np.linalg.svdvals(matrix), s)


@composite(np.linalg.lstsq, samples=[sample((4, 2), (4,)), sample(COMPLEX[:2], (2, 2))])
def lstsq(a: Array, b: Array, rcond: Any = None) -> Any:
    matrix, right_side = np.asarray(a), np.asarray(b)
    found = plainly(np.linalg.lstsq, matrix, right_side, rcond)
    return linked_least_squares(matrix, right_side, found, rcond is not None)
