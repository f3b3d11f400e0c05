"""Determinants. Their first and second derivatives are finite at singular matrices too."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.batching import as_it_is
from stadt.rules.elementwise import has_integer_type
from stadt.rules.kinds import Array, Products, Shape, composite, constant, general, sample
from stadt.rules.linalg.matrices import adjoint, identity_like
from stadt.rules.linalg.ties import quotient
from stadt.rules.products import conjugated
from stadt.rules.reductions import products_of_others
from stadt.rules.samples import BATCH, COMPLEX
from stadt.runtime.language import refuse

SlogdetResult = type(np.linalg.slogdet(np.eye(1)))
_MATRIX_AXES = (-2, -1)


def _diagonalised(a: Array) -> tuple[Array, Array, Array, Array]:
    """The SVD, and the determinant of its unitary factors, which is NaN for a matrix that is not finite."""
    finite = np.isfinite(a).all(_MATRIX_AXES, keepdims=True)
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    return u, s, vh, np.where(finite, np.linalg.det(u @ vh)[..., None, None], np.nan)


def cofactors(a: Array) -> Array:
    """The slope of `det`. The pivots cancel in `det * inv`, so it is accurate unless `det` underflows."""
    with np.errstate(all="ignore"):
        determinant = np.linalg.det(a)[..., None, None]
        if (abs(determinant) >= np.finfo(determinant.dtype).tiny).all():
            result = determinant * np.linalg.inv(a).mT
            if np.isfinite(result).all():
                return result
    u, s, vh, phase = _diagonalised(a)
    return phase * np.conjugate((u * products_of_others(s)[..., None, :]) @ vh)


def is_well_conditioned(a: Array) -> bool:
    return a.size == 0 or bool(np.all(np.linalg.cond(a, 1) < np.finfo(a.dtype).eps ** -0.25))


constant(is_well_conditioned)


def singular_cofactor_change(a: Array, d: Array) -> Array:
    """The tangent of `cofactors`, with no division."""
    u, s, vh, phase = _diagonalised(a)
    diagonal = np.eye(a.shape[-1], dtype=bool)
    pairs = np.where(diagonal, 0, products_of_others(np.where(diagonal, 1, s[..., None, :])))
    turned = adjoint(u) @ d @ adjoint(vh)
    change = diagonal * (pairs @ np.diagonal(turned, 0, -2, -1)[..., None]) - pairs * turned.mT
    return phase * (np.conjugate(u) @ change @ np.conjugate(vh))


def _refuse_third_order() -> None:
    refuse(
        "det has no rule for a third derivative at a singular or badly conditioned matrix",
        "Write the determinant out as a polynomial, or scale the matrix.",
    )


def _third_tangent(da: Array, dd: Array, out: Array, a: Array, d: Array) -> Array:
    _refuse_third_order()
    return out


@general(singular_cofactor_change, tangent=_third_tangent, operands=2, samples=())
def third_order(g: Array, out: Array, a: Array, d: Array) -> Products:
    _refuse_third_order()
    return g, g


def _cofactor_tangent(d: Array, out: Array, a: Array) -> Array:
    if not is_well_conditioned(a):  # the two terms below would cancel
        return singular_cofactor_change(a, d)
    transposed_inverse = np.linalg.inv(a).mT
    return np.sum(out * d, _MATRIX_AXES, keepdims=True) * transposed_inverse - out @ d.mT @ transposed_inverse


@general(cofactors, tangent=_cofactor_tangent, samples=(), shape=Shape.AXES)
def cofactor_pullback(g: Array, out: Array, a: Array) -> Products:
    """The Hessian of `det` is symmetric."""
    return (conjugated(_cofactor_tangent(conjugated(g), out, a)),)


def _determinant_tangent(d: Array, out: Array, a: Array) -> Array:
    return np.sum(cofactors(a) * d, _MATRIX_AXES)


@general(
    np.linalg.det,
    tangent=_determinant_tangent,
    samples=[sample((2, 3, 3)), sample(0.3 * COMPLEX), sample(np.outer([1.0, 2.0, 0.5], [1.0, -1.0, 2.0]))],
    batching=as_it_is,
)
def determinant(g: Array, out: Array, a: Array) -> Products:
    return (np.expand_dims(g, _MATRIX_AXES) * conjugated(cofactors(a)),)


def _inverse_and_divisor(a: Array, sign: Array) -> tuple[Array, Array]:
    """A singular matrix gets the divisor NaN, so that it spoils only a derivative that uses it."""
    singular = np.expand_dims(sign == 0, _MATRIX_AXES)
    inverse = np.linalg.inv(np.where(singular, identity_like(a), a))
    return inverse, np.where(sign == 0, np.nan, np.ones_like(sign))


def log_determinant(a: Array, sign: Array, logarithm: Array) -> Array:
    """`logarithm`. For a complex `a` the derivative has an imaginary part too, which is the angle's."""
    return logarithm.astype(a.dtype)


def _log_tangent(d: Array, out: Array, a: Array, sign: Array, logarithm: Array) -> Array:
    inverse, divisor = _inverse_and_divisor(a, sign)
    return quotient(np.sum(inverse.mT * d, _MATRIX_AXES), divisor)


@general(log_determinant, tangent=_log_tangent, samples=())
def log_pullback(g: Array, out: Array, a: Array, sign: Array, logarithm: Array) -> Products:
    inverse, divisor = _inverse_and_divisor(a, sign)
    return (np.expand_dims(quotient(g, divisor), _MATRIX_AXES) * adjoint(inverse),)


def sign_and_logarithm(a: Array) -> Array:
    """The results of `slogdet` in one array, which a kernel can hold."""
    return np.array(np.linalg.slogdet(a))


def _stack_second(function: Any, a: Array) -> Array:
    return np.swapaxes(function(a), 0, 1)


constant(sign_and_logarithm, batching=_stack_second)


@composite(np.linalg.slogdet, samples=[sample(-BATCH), sample(COMPLEX)])
def sign_and_log_determinant(a: Array) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    both = sign_and_logarithm(matrix)
    sign, logarithm = both[0].copy(), np.real(both[1])
    linked = log_determinant(matrix, sign, logarithm)
    if np.iscomplexobj(matrix):
        return SlogdetResult(sign * np.exp(1j * np.imag(linked)), np.real(linked))
    return SlogdetResult(sign, linked)
