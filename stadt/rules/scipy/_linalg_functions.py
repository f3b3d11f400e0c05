"""Functions of whole matrices. Their rules use no eigenvectors, so repeated eigenvalues are no obstacle."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, Products, Shape, composite, constant, general, sample
from stadt.rules.linalg.matrices import adjoint
from stadt.rules.products import conjugated
from stadt.rules.samples import COMPLEX, SPIRAL, SQUARE
from stadt.rules.scipy._linalg_equations import sylvester
from stadt.rules.standard.deferred import derivative_of, is_active


def magnitude(d: Array) -> Array:
    """A power of two near each matrix's largest element."""
    largest = np.max(abs(d), (-2, -1), keepdims=True, initial=0)
    return np.ldexp(np.ones_like(largest), np.frexp(largest)[1] - 1)


constant(magnitude)


def _frechet(function: Any, a: Array, d: Array) -> Array:
    """The corner of `function([[a, d], [0, a]])`. A large `d` would cost accuracy, so it is scaled."""
    n, scale = a.shape[-1], magnitude(d)
    block = np.zeros((*a.shape[:-2], 2 * n, 2 * n), np.result_type(a, d))
    block[..., :n, :n] = a
    block[..., n:, n:] = a
    block[..., :n, n:] = d / scale
    return function(block)[..., :n, n:] * scale


def _exponential_tangent(d: Array, out: Array, A: Array) -> Array:
    return _frechet(scipy.linalg.expm, A, d)


@general(scipy.linalg.expm, tangent=_exponential_tangent, samples=[sample((2, 2, 2)), sample(0.2 * COMPLEX)])
def exponential(g: Array, out: Array, A: Array) -> Products:
    return (_frechet(scipy.linalg.expm, adjoint(A), g),)


def _logarithm_tangent(d: Array, out: Array, A: Array) -> Array:
    return _frechet(scipy.linalg.logm, A, d)


@general(scipy.linalg.logm, tangent=_logarithm_tangent, samples=sample(SPIRAL), shape=Shape.UNKNOWN)
def logarithm(g: Array, out: Array, A: Array) -> Products:
    """Conjugating `A` would move a negative eigenvalue across the branch cut."""
    return (np.conjugate(_frechet(scipy.linalg.logm, A.mT, np.conjugate(g))),)


def _root_tangent(d: Array, out: Array, A: Array) -> Array:
    return sylvester(out, out, d)


@general(scipy.linalg.sqrtm, tangent=_root_tangent, samples=[sample(SQUARE), sample(COMPLEX)], shape=Shape.UNKNOWN)
def square_root(g: Array, out: Array, A: Array) -> Products:
    return (sylvester(adjoint(out), adjoint(out), g),)


@derivative_of(scipy.linalg.fractional_matrix_power, samples=sample(SQUARE, 0.3))
def fractional_power(A: Array, t: Any) -> Array:
    if not is_active(t) and t == int(t):  # the logarithm need not exist
        return np.linalg.matrix_power(A, int(t))
    return scipy.linalg.expm(t * scipy.linalg.logm(A * np.float64(1)))  # in float32 it warns of its own rounding


def nearest_orthonormal(a: Array, u: Array) -> Array:
    """`u`, the unitary polar factor of an `a` that is not wide."""
    return u.copy()


def _polar_change(d: Array, u: Array, a: Array) -> Array:
    """This map is its own adjoint."""
    stretch, within = adjoint(u) @ a, adjoint(u) @ d
    turn = sylvester(stretch, stretch, within - adjoint(within))
    outside = (d - u @ within) * (a.shape[0] > a.shape[1])  # only rounding, if `a` is square
    return u @ turn + outside @ np.linalg.pinv(stretch)


def _polar_tangent(d: Array, out: Array, a: Array, u: Array) -> Array:
    return _polar_change(d, out, a)


@general(nearest_orthonormal, tangent=_polar_tangent, samples=())
def polar_pullback(g: Array, out: Array, a: Array, u: Array) -> Products:
    return (_polar_change(g, out, a),)


@composite(scipy.linalg.polar, samples=[sample(np.eye(2)), sample(COMPLEX[:2], side="left")])
def polar(a: Array, side: str = "right") -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim != 2:
        return NotImplemented
    u, p = plainly(scipy.linalg.polar, matrix, side)
    if matrix.shape[0] < matrix.shape[1]:
        unitary = adjoint(nearest_orthonormal(adjoint(matrix), adjoint(u))).copy()
    else:
        unitary = nearest_orthonormal(matrix, u)
    return unitary, with_value(adjoint(unitary) @ matrix if side == "right" else matrix @ adjoint(unitary), p)


@composite(scipy.linalg.orthogonal_procrustes, samples=sample(SQUARE, COMPLEX))
def procrustes(A: Array, B: Array, check_finite: bool = True) -> Any:
    source, target = np.asarray(A), np.asarray(B)
    if source.ndim != 2 or target.ndim != 2:
        return NotImplemented
    found, scale = plainly(scipy.linalg.orthogonal_procrustes, source, target, check_finite)
    overlap = adjoint(source) @ target
    rotation = nearest_orthonormal(overlap, found)
    return rotation, with_value(np.real(np.sum(conjugated(rotation) * overlap)), scale)
