"""The arithmetic that settles a derivative at a root, a pole or a saturation. `autodiff/limits.py` places it."""

from __future__ import annotations

import math

import numpy as np

from stadt.rules.kinds import Array, Products, static


def like_a_quotient(d: Array, out: Array, x: Array, y: Array) -> Products:
    """Cheaper than the products of a division, and zero in the same places."""
    return abs(y) < math.inf, out  # `isfinite` takes no huge int


def may_be_singular(x: Array, is_off_zero: bool) -> Array:
    """Special functions have their poles from 1 down to where `gamma` underflows, and overflow further out."""
    real = np.real(x) if np.iscomplexobj(x) else x  # a kernel would ask Python for that view
    return (real <= 1) & (real > -200) if is_off_zero else x == 0


def unknown_at_pole(tangent: Array, out: Array, x: Array, is_off_zero: bool) -> Array:
    """NaN marks an infinity that the next point does not share, and so is not mistaken for one that saturates."""
    return np.where(np.isinf(out) & may_be_singular(x, is_off_zero), np.nan, tangent)


def unless_clamped(product: Array, x: Array, bound: Array) -> Array:
    """A function of a clamp is constant on one side of its bound, so 0 is the only slope that it can have there."""
    return np.where((x == bound) & ~np.isfinite(product), 0, product)


def unknown_after_root(product: Array, slope: Array, root: Array, cotangent: Array) -> Array:
    return np.where((root == 0) & (slope == 0) & (cotangent != 0), np.nan, product)


def _is_single(a: Array) -> bool:
    return np.asarray(a).dtype in (np.float32, np.complex64)


static(_is_single)


def _faintest(a: Array) -> Array:
    """Far below rounding, and yet with room to be scaled."""
    return np.float32(2.0**-110) if _is_single(a) else 2.0**-960


def faint_if_level(product: Array, slope: Array, x: Array, cotangent: Array) -> Array:
    """For an `x` that may be no root at all. A root then tells this zero from that of a discarded element."""
    if np.ndim(x) == 0 and np.ndim(product) == 0 and x != 0:  # far quicker on numbers
        return product
    return product + _faintest(product) * ((x == 0) & (slope == 0) & (cotangent != 0))


def unknown_if_faint(product: Array, root: Array, cotangent: Array) -> Array:
    """The product is infinite there."""
    if np.ndim(product) == 0 and root != 0:
        return product
    return product * ((root != 0) | (cotangent == 0) | (abs(cotangent) > 2.0**30 * _faintest(product)))


def faint_if_infinite(product: Array, x: Array, cotangent: Array) -> Array:
    """A pole then tells the zero of a saturation from that of a discarded element."""
    return product + _faintest(x) * ((abs(x) == math.inf) & (cotangent != 0))


def _is_no_mark(cotangent: Array, out: Array) -> Array:
    return (abs(out) != math.inf) | (abs(cotangent) > 2.0**30 * _faintest(out))


def unless_faint(cotangent: Array, out: Array) -> Array:
    return cotangent * _is_no_mark(cotangent, out)


def count_infinite(x: Array, cotangent: Array) -> Array:
    """Of the elements that are not discarded."""
    counts = (abs(x) == math.inf) & (cotangent != 0)
    return float(counts) if np.ndim(counts) == 0 else np.sum(1.0 * counts)


def unknown_if_counted(product: Array, count: Array, out: Array, x: Array, is_off_zero: bool) -> Array:
    is_unknown = (count != 0) & may_be_singular(x, is_off_zero) & (abs(out) == math.inf)
    if np.ndim(product) == 0:
        return product * math.nan if is_unknown else product
    return np.where(is_unknown, np.nan, product)


def unknown_if_saturated(product: Array, cotangent: Array, out: Array, x: Array, is_off_zero: bool) -> Array:
    is_known = _is_no_mark(cotangent, out) | (cotangent == 0)
    return np.where(may_be_singular(x, is_off_zero) > is_known, np.nan, product)


def is_unsaturated(x: Array, tangent: Array) -> Array:
    return np.isfinite(x) | (tangent != tangent)


def is_at_pole(x: Array, tangent: Array) -> Array:
    return np.isinf(x) & (tangent != tangent)
