"""Polynomials as arrays of coefficients, highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type, plainly, plainly_untyped, usually, with_value
from stadt.rules.kinds import Array, Products, Shape, composite, general, sample
from stadt.rules.kinks import squared_size


@composite(np.polyval, samples=[sample((3,), (2, 2)), sample([0.3, 0.5], 0.7)])
def polyval(p: Array, x: Array) -> Any:
    if isinstance(x, np.poly1d):
        return NotImplemented
    coefficients, points = np.asarray(p), np.asanyarray(x)
    if len(coefficients) == 0 if points.ndim > 0 else not usually(len(coefficients) > 0):
        return np.zeros(np.shape(points), points.dtype) if points.ndim == 0 else np.zeros_like(points)
    result = np.zeros_like(points) * points + coefficients[0]
    for position in range(1, len(coefficients)):
        result = result * points + coefficients[position]
    return result


@composite(np.vander, samples=[sample((3,)), sample((2,), rest=(4, True))])
def vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    value = plainly(np.vander, x, N, increasing)
    if has_integer_type(value):
        return value
    powers = np.arange(value.shape[1])
    return with_value(np.asarray(x)[:, None] ** (powers if increasing else powers[::-1]), value)


def _is_polynomial_object(*polynomials: Any) -> bool:
    found = False
    for polynomial in polynomials:
        found = found or isinstance(polynomial, np.poly1d)
    return found


def _aligned(a1: Array, a2: Array) -> Products:
    first, second = np.atleast_1d(a1), np.atleast_1d(a2)
    length = max(len(first), len(second))
    return _lengthened(first, length), _lengthened(second, length)


def _lengthened(p: Array, length: int) -> Array:
    return np.concatenate((np.zeros(length - len(p), p.dtype), p))


@composite(np.polyadd, samples=sample((2,), (4,)))
def polyadd(a1: Array, a2: Array) -> Any:
    return NotImplemented if _is_polynomial_object(a1, a2) else np.add(*_aligned(a1, a2))


@composite(np.polysub, samples=sample((3,), (2,)))
def polysub(a1: Array, a2: Array) -> Any:
    return NotImplemented if _is_polynomial_object(a1, a2) else np.subtract(*_aligned(a1, a2))


@composite(np.polyder, samples=sample((5,), rest=(2,)))
def polyder(p: Array, m: int = 1) -> Any:
    if _is_polynomial_object(p):
        return NotImplemented
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    result = np.asarray(p)
    for _ in range(int(m)):
        result = result[:-1] * np.arange(len(result) - 1, 0, -1)
    return result


@composite(np.polyint, samples=sample((3,), 2, (2,)))
def polyint(p: Array, m: int = 1, k: Array = None) -> Any:
    if _is_polynomial_object(p):
        return NotImplemented
    if m == 0:
        return np.asarray(p)
    value = plainly_untyped(np.polyint, p, m, k)
    result, constants = np.asarray(p), np.atleast_1d(0.0 if k is None else k)
    for step in range(int(m)):
        result = np.append(result / np.arange(len(result), 0, -1), constants[step % len(constants)])
    return with_value(result, value)


@composite(
    np.polyfit,
    samples=[sample([0.1, 0.5, 1.2, 1.9], (4, 2), 1), sample([0.1, 0.5, 1.2, 1.9], (4,), 1, None, False, (4,), True)],
)
def polyfit(
    x: Array, y: Array, deg: int, rcond: float | None = None, full: bool = False, w: Array = None, cov: Any = False
) -> Any:
    found = plainly_untyped(np.polyfit, x, y, deg, rcond, full, w, cov)
    points, targets = np.asarray(x) + 0.0, np.asarray(y) + 0.0
    design = np.vander(points, int(deg) + 1)
    if w is not None:
        design, targets = design * np.asarray(w)[:, None], (targets.T * np.asarray(w)).T
    scales = np.linalg.norm(design, axis=0)
    scaled = design / scales
    cutoff = len(points) * np.finfo(points.dtype).eps if rcond is None else rcond
    solution = np.linalg.lstsq(scaled, targets, cutoff)[0]
    coefficients = (solution.T / scales).T
    if not full and not cov:
        return with_value(coefficients, found)
    squares = np.sum(squared_size(targets - scaled @ solution), 0)
    if full:
        residuals = with_value(np.ravel(squares)[: len(found[1])], found[1])
        singular = np.linalg.svd(scaled, compute_uv=False)
        return (with_value(coefficients, found[0]), residuals, found[2], with_value(singular, found[3]), found[4])
    spread = np.linalg.inv(scaled.T @ scaled) / np.outer(scales, scales)
    spread = spread if targets.ndim == 1 else spread[:, :, None]
    spread = spread if cov == "unscaled" else spread * squares / (len(points) - design.shape[1])
    return with_value(coefficients, found[0]), with_value(spread, found[1])


def _slopes_at_roots(p: Array, roots: Array) -> Array:
    """How each root moves with each coefficient. It is infinite at a repeated root."""
    return -np.vander(roots, len(p)) / np.polyval(np.polyder(p), roots)[:, None]


def _roots_tangent(d: Array, out: Array, p: Array) -> Array:
    return _slopes_at_roots(p, out) @ d


@general(
    np.roots,
    tangent=_roots_tangent,
    samples=[sample([0.5, 0.9, 0.1]), sample([0.9, 0.2, 0.5, 0.4])],
    shape=Shape.UNKNOWN,
)
def roots(g: Array, out: Array, p: Array) -> Products:
    return (g @ np.conjugate(_slopes_at_roots(p, out)),)


def _characteristic(a: Array) -> Array:
    """By the Faddeev-LeVerrier recurrence, which is smooth where eigenvalues are tied."""
    coefficients, power = np.ones(len(a) + 1, a.dtype), np.zeros_like(a)
    for k in range(1, len(a) + 1):
        power = a @ power + coefficients[k - 1] * a
        coefficients[k] = -np.trace(power) / k
    return coefficients


@composite(np.poly, samples=[sample((3,)), sample((3, 3))])
def poly(seq_of_zeros: Array) -> Any:
    """NumPy drops the imaginary parts when complex zeros come in pairs."""
    zeros = np.atleast_1d(seq_of_zeros) * 1.0
    value = plainly_untyped(np.poly, seq_of_zeros)
    if len(zeros) == 0:
        return value
    result = _characteristic(zeros) if zeros.ndim == 2 else np.ones(1, np.result_type(zeros, float))
    for zero in () if zeros.ndim == 2 else zeros:
        result = np.append(result, 0) - zero * np.append(0, result)
    return with_value(result if np.iscomplexobj(value) else np.real(result), value)
