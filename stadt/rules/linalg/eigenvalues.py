"""Eigenvalues and eigenvectors.

The primitives for vectors let each one's length and phase drift. The composites then restore LAPACK's
convention with ordinary arithmetic, which makes every order of derivative that of the vectors returned.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type, plainly, plainly_untyped, with_value
from stadt.rules.kinds import Array, Products, Shape, composite, constant, general, sample
from stadt.rules.linalg.matrices import adjoint, hermitian_from, untyped_parts
from stadt.rules.linalg.probes import GENERAL, HERMITIAN, LEFT, probing, unprobed, with_probes
from stadt.rules.linalg.spectrum import values, vectors
from stadt.rules.linalg.ties import anchored, checked, gaps, lost_gaps, quotient, unless_tied
from stadt.rules.products import conjugated
from stadt.rules.samples import BATCH, COMPLEX, SPIRAL, SQUARE
from stadt.runtime.language import refuse
from stadt.runtime.undetermined import undetermined

EighResult = type(np.linalg.eigh(np.eye(1)))
EigResult = type(np.linalg.eig(np.eye(1)))


def linked_hermitian(a: Array, w: Array, v: Array, lower: bool) -> tuple[Array, Array]:
    """All the eigenvalues and eigenvectors that LAPACK found for one triangle of `a`, with derivatives."""
    matrix, real_row = hermitian_from(a, lower), 0 if lower else a.shape[-1] - 1
    probed = with_probes(values(matrix, v, w, v, True), matrix, v, v, HERMITIAN)
    return unprobed(probed), probing(anchored(vectors(matrix, v, w, v, True, False), real_row), probed, LEFT, ...)


def _is_lower(UPLO: str) -> bool:
    return UPLO in ("L", "l")


@composite(np.linalg.eigh, samples=[sample(BATCH), sample(COMPLEX), sample(COMPLEX, UPLO="U")])
def eigh(a: Array, UPLO: Any = "L") -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    w, v = plainly(np.linalg.eigh, matrix, UPLO)
    return EighResult(*linked_hermitian(matrix, w, v, _is_lower(UPLO)))


@composite(np.linalg.eigvalsh, samples=[sample(BATCH, UPLO="U"), sample(COMPLEX)])
def eigvalsh(a: Array, UPLO: Any = "L") -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    w = plainly(np.linalg.eigvalsh, matrix, UPLO)
    return values(hermitian_from(matrix, _is_lower(UPLO)), None, w, None, True)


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
    return np.where(is_defective, undetermined(conditions), np.ones_like(conditions))


constant(simplicity)


def _once(a: Array, w: Array) -> Array:
    """0, with no derivative at a tie. No basis is sure to diagonalise a change, as one does if that is Hermitian."""
    return unless_tied(a, np.isnan(gaps(w)) | lost_gaps(w))


def _general_values_tangent(d: Array, out: Array, a: Array, w: Array, v: Array) -> Array:
    basis = general_vectors(a, w, v)
    change = np.sum(np.linalg.inv(basis).mT * (d @ basis), -2) * (1 / simplicity(v))  # complex / NaN warns
    return change + np.zeros_like(out) + _once(a, w)  # SciPy's values are complex even when its vectors are real


@general(general_values, tangent=_general_values_tangent, samples=())
def general_values_pullback(g: Array, out: Array, a: Array, w: Array, v: Array) -> Products:
    rows = adjoint(general_vectors(a, w, v))
    return (np.linalg.solve(rows, quotient(g, simplicity(v, g))[..., None] * rows) + _once(a, w),)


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
    basis = general_vectors(a, w, v)
    unit = basis / np.linalg.norm(basis, axis=-2, keepdims=True)
    probed = with_probes(general_values(a, w, v), a, v, v, GENERAL)
    return unprobed(probed), probing(with_value(anchored(unit, real_rows(v)), v), probed, LEFT, ...)


@composite(np.linalg.eig, samples=[sample(BATCH), sample(SPIRAL), sample(COMPLEX)])
def eig(a: Array) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    found = untyped_parts(np.linalg.eig, matrix)
    linked = linked_general(matrix, found[0], found[1])
    return EigResult(linked[0], linked[1])


def vectors_for(a: Array, w: Array) -> Array:
    """Eigenvectors in the order of `w`, which a call that also finds vectors need not repeat."""
    found, basis = np.linalg.eig(a)
    ordered = np.empty_like(basis)
    for matrix in np.ndindex(w.shape[:-1]):
        unmatched = found[matrix].copy()
        for column, value in enumerate(w[matrix]):
            nearest = np.argmin(abs(unmatched - value))
            ordered[matrix][:, column] = basis[matrix][:, nearest]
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
