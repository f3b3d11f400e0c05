"""Eigenvalues and eigenvectors.

The primitives for vectors let each one's length and phase drift. The composites then restore LAPACK's
convention with ordinary arithmetic, which makes every order of derivative that of the vectors returned.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type, plainly, plainly_untyped, with_value
from stadt.rules.kinds import Array, Products, Shape, composite, constant, general, sample
from stadt.rules.linalg.matrices import adjoint, hermitian_from, onto_triangle, untyped_parts
from stadt.rules.linalg.ties import anchored, checked, gaps, probing, quotient, settled, with_probe
from stadt.rules.products import conjugated
from stadt.rules.samples import BATCH, COMPLEX, SPIRAL, SQUARE
from stadt.runtime.language import refuse

EighResult = type(np.linalg.eigh(np.eye(1)))
EigResult = type(np.linalg.eig(np.eye(1)))


def hermitian_values(a: Array, w: Array, v: Array, lower: bool) -> Array:
    return w.copy()


def hermitian_vectors(a: Array, w: Array, v: Array, lower: bool) -> Array:
    return v.copy(order="K")


def _rayleigh_quotients(d: Array, vectors: Array, lower: bool) -> Array:
    return np.real(np.sum(conjugated(vectors) * (hermitian_from(d, lower) @ vectors), -2))


def _weighted_projectors(g: Array, w: Array, v: Array, lower: bool) -> Products:
    vectors = settled(v, g, w)
    return (onto_triangle((vectors * g[..., None, :]) @ adjoint(vectors), lower),)


def _hermitian_values_tangent(d: Array, out: Array, a: Array, w: Array, v: Array, lower: bool) -> Array:
    return _rayleigh_quotients(d, hermitian_vectors(a, w, v, lower), lower)


@general(hermitian_values, tangent=_hermitian_values_tangent, samples=())
def hermitian_values_pullback(g: Array, out: Array, a: Array, w: Array, v: Array, lower: bool) -> Products:
    return _weighted_projectors(g, w, hermitian_vectors(a, w, v, lower), lower)


def _hermitian_vectors_tangent(d: Array, out: Array, a: Array, w: Array, v: Array, lower: bool) -> Array:
    coupling = adjoint(out) @ hermitian_from(d, lower) @ out
    return out @ quotient(coupling, gaps(hermitian_values(a, w, v, lower)))


@general(hermitian_vectors, tangent=_hermitian_vectors_tangent, samples=())
def hermitian_vectors_pullback(g: Array, out: Array, a: Array, w: Array, v: Array, lower: bool) -> Products:
    divisors = checked(gaps(hermitian_values(a, w, v, lower)), g, w)
    return (onto_triangle(out @ quotient(adjoint(out) @ g, divisors) @ adjoint(out), lower),)


def linked_hermitian(a: Array, w: Array, v: Array, lower: bool) -> tuple[Array, Array]:
    """All the eigenvalues and eigenvectors that LAPACK found for one triangle of `a`, with derivatives."""
    real_row = 0 if lower else a.shape[-1] - 1
    probed = with_probe(hermitian_values(a, w, v, lower), False)
    return probed[..., :-1].copy(), probing(anchored(hermitian_vectors(a, w, v, lower), real_row), probed)


def _is_lower(UPLO: str) -> bool:
    return UPLO in ("L", "l")


@composite(np.linalg.eigh, samples=[sample(BATCH), sample(COMPLEX), sample(COMPLEX, UPLO="U")])
def eigh(a: Array, UPLO: Any = "L") -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    w, v = plainly(np.linalg.eigh, matrix, UPLO)
    values, vectors = linked_hermitian(matrix, w, v, _is_lower(UPLO))
    return EighResult(values, vectors)


def _eigvalsh_tangent(d: Array, out: Array, a: Array, UPLO: Any = "L") -> Array:
    return _rayleigh_quotients(d, np.linalg.eigh(a, UPLO)[1], _is_lower(UPLO))


@general(np.linalg.eigvalsh, tangent=_eigvalsh_tangent, samples=[sample(BATCH, UPLO="U"), sample(COMPLEX)])
def eigvalsh(g: Array, out: Array, a: Array, UPLO: Any = "L") -> Products:
    return _weighted_projectors(g, out, np.linalg.eigh(a, UPLO)[1], _is_lower(UPLO))


def general_values(a: Array, w: Array, v: Array) -> Array:
    return w.copy()


def general_vectors(a: Array, w: Array, v: Array) -> Array:
    return v.copy(order="K")


def simplicity(v: Array, g: Array = None) -> Array:
    """A divisor for each eigenvalue: 1, or NaN if it is defective, which a cotangent `g` must not need."""
    with np.errstate(all="ignore"):
        conditions = np.linalg.norm(np.linalg.inv(v), axis=-1)
    is_defective = ~(conditions < np.finfo(v.dtype).eps ** -0.75)
    if g is not None and (is_defective & (g != 0)).any():
        refuse(
            "the result uses a repeated eigenvalue that lacks an eigenvector, and so has no derivative",
            "Use a function of the whole matrix (trace, det, matrix_power, scipy.linalg.expm).",
        )
    return np.where(is_defective, np.nan, np.ones_like(conditions))


constant(simplicity)


def _general_values_tangent(d: Array, out: Array, a: Array, w: Array, v: Array) -> Array:
    vectors = general_vectors(a, w, v)
    change = np.sum(np.linalg.inv(vectors).mT * (d @ vectors), -2) * (1 / simplicity(v))  # complex / NaN warns
    return change + np.zeros_like(out)  # SciPy's values are complex even when its vectors are real


@general(general_values, tangent=_general_values_tangent, samples=())
def general_values_pullback(g: Array, out: Array, a: Array, w: Array, v: Array) -> Products:
    rows = adjoint(general_vectors(a, w, v))
    return (np.linalg.solve(rows, quotient(g, simplicity(v, g))[..., None] * rows),)


def _general_vectors_tangent(d: Array, out: Array, a: Array, w: Array, v: Array) -> Array:
    return out @ quotient(np.linalg.solve(out, d @ out), gaps(general_values(a, w, v)))


@general(general_vectors, tangent=_general_vectors_tangent, samples=())
def general_vectors_pullback(g: Array, out: Array, a: Array, w: Array, v: Array) -> Products:
    rows, divisors = adjoint(out), checked(gaps(general_values(a, w, v)), g, w)
    return (np.linalg.solve(rows, quotient(rows @ g, conjugated(divisors)) @ rows),)


def real_rows(v: Array) -> Array:
    """LAPACK makes each vector's largest element real. Of several as large, this finds the one it chose."""
    return np.argmax(np.where(v.imag == 0, abs(v), 0), -2, keepdims=True)


constant(real_rows)


def linked_general(a: Array, w: Array, v: Array) -> tuple[Array, Array]:
    vectors = general_vectors(a, w, v)
    unit = vectors / np.linalg.norm(vectors, axis=-2, keepdims=True)
    probed = with_probe(general_values(a, w, v), False)
    return probed[..., :-1].copy(), probing(with_value(anchored(unit, real_rows(v)), v), probed)


@composite(np.linalg.eig, samples=[sample(BATCH), sample(SPIRAL), sample(COMPLEX)])
def eig(a: Array) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    found = untyped_parts(np.linalg.eig, matrix)
    w, v = found[0], found[1]
    values, vectors = linked_general(matrix, w, v)
    return EigResult(values, vectors)


def vectors_for(a: Array, w: Array) -> Array:
    """Eigenvectors in the order of `w`, which a call that also finds vectors need not repeat."""
    values, vectors = np.linalg.eig(a)
    ordered = np.empty_like(vectors)
    for matrix in np.ndindex(w.shape[:-1]):
        unmatched = values[matrix].copy()
        for column, value in enumerate(w[matrix]):
            nearest = np.argmin(abs(unmatched - value))
            ordered[matrix][:, column] = vectors[matrix][:, nearest]
            unmatched[nearest] = np.inf
    return ordered


constant(vectors_for, shape=Shape.UNKNOWN)


@composite(np.linalg.eigvals, samples=[sample(SQUARE), sample(SPIRAL)])
def eigvals(a: Array) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    w = plainly_untyped(np.linalg.eigvals, matrix)
    return general_values(matrix, w, vectors_for(matrix, w))
