"""Sums in log space: `logsumexp`, `softmax` and `log_softmax`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from stadt.rules.batching import over_axes
from stadt.rules.kinds import Array, Products, Shape, composite, general, op, sample, static
from stadt.rules.reductions import with_axes
from stadt.rules.scipy import _spellings
from stadt.rules.scipy._limits import real_part
from stadt.rules.standard.deferred import Deferred, held

_LARGEST_EXPONENT = 700


def _shares(out: Array, a: Array, axis: Any, keepdims: bool) -> Array:
    """Each term's share of the sum; all are 0 when there is nothing to share."""
    return np.exp(a - with_axes(np.where(out == -np.inf, 0, out), axis, keepdims))


def _weighted(weights: Array, d: Array) -> Array:
    """A term of `-inf` may come with any tangent but NaN, which marks a pole such as `log(0)`."""
    return weights * np.where((weights == 0) & (d == d), 0, d)


def _log_sum_tangent(d: Array, out: Array, a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return np.sum(_weighted(_shares(out, a, axis, keepdims), d), axis, keepdims=keepdims)


_AXES = [sample((2, 3)), sample((2, 3), axis=1)]


@general(
    op(_spellings.logsumexp, special.logsumexp),
    tangent=_log_sum_tangent,
    samples=_AXES,
    shape=Shape.AXES,
    saturates=True,
    batching=over_axes,
)
def log_sum(g: Array, out: Array, a: Array, axis: Any = None, *, keepdims: bool = False) -> Products:
    return (with_axes(g, axis, keepdims) * np.conjugate(_shares(out, a, axis, keepdims)),)


def _slopes_in_weights(out: Array, a: Array, b: Array, axis: Any, keepdims: bool) -> Array:
    """All are 0 when the sum is. A term with no weight may be anything, and must not spoil the product."""
    total = with_axes(out, axis, keepdims)
    gap = np.where(total == -np.inf, -np.inf, a - np.where(total == -np.inf, 0, total))
    return np.exp(np.where((b != 0) | (gap <= _LARGEST_EXPONENT), gap, _LARGEST_EXPONENT))


def _weighted_tangent(
    da: Array, db: Array, out: Array, a: Array, b: Array, axis: Any = None, *, keepdims: bool = False
) -> Array:
    slopes = _slopes_in_weights(out, a, b, axis, keepdims)
    return np.sum(_weighted(b * slopes, da) + _weighted(slopes, db), axis, keepdims=keepdims)


@general(
    _spellings.weighted_logsumexp, tangent=_weighted_tangent, samples=(), operands=2, shape=Shape.AXES, saturates=True
)
def weighted_log_sum(g: Array, out: Array, a: Array, b: Array, axis: Any = None, *, keepdims: bool = False) -> Products:
    slopes, spread = _slopes_in_weights(out, a, b, axis, keepdims), with_axes(g, axis, keepdims)
    return spread * (b * slopes), spread * slopes


def _signed_log_sum(
    a: Array, axis: Any = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    weights = np.asarray(1.0 if b is None else b)
    terms = np.asarray(a) + np.zeros(weights.shape)
    largest = np.max(np.where(weights == 0, -np.inf, np.real(held(terms))), axis, keepdims=True)
    shift = np.where(np.isfinite(largest), largest, 0)
    overflows = (weights == 0) & (np.real(terms) - shift > _LARGEST_EXPONENT)
    total = np.sum(weights * np.exp(np.where(overflows, 0, terms - shift)), axis, keepdims=keepdims)
    size = np.abs(total) if return_sign else total
    result = np.log(np.where(size == 0, 1, size)) + np.reshape(shift, np.shape(total))
    return (result, np.sign(total)) if return_sign else result


_any_log_sum = Deferred(special.logsumexp, _signed_log_sum, pins=True)


def _are_doubles(a: Array, b: Array) -> bool:
    """Whether they make an array of float64, even if one of them is a Python number."""
    return all(x.dtype == float or x.dtype == int for x in (a, b)) and a.ndim + b.ndim > 0


static(_are_doubles)
_WEIGHTS = np.array([1.0, -2.0, 0.5])


@composite(
    special.logsumexp,
    samples=[sample((2, 3), axis=0, b=_WEIGHTS, return_sign=True), sample((2, 1), axis=1, b=_WEIGHTS + 1.5)],
)
def log_sum_with_options(
    a: Array, axis: Any = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    if not return_sign and b is not None:
        terms, weights = np.asarray(a), np.asarray(b)
        if _are_doubles(terms, weights):
            origin = np.zeros(terms.shape) + np.zeros(weights.shape)
            return _spellings.weighted_logsumexp(terms + origin, weights + origin, axis, keepdims=keepdims)
    return _any_log_sum(a, axis, b, keepdims, return_sign)


def _is_dominant(shares: Array) -> Array:
    """At most one share is. Its distance from 1 has lost its digits, so the others must stand for that."""
    return real_part(shares) > 0.75


def _less_dominant(d: Array, shares: Array, axis: Any) -> Array:
    """A change that is common to all terms moves no share."""
    return d - np.sum(np.where(_is_dominant(shares), d, 0), axis, keepdims=True)


def _softmax_tangent(d: Array, out: Array, x: Array, axis: Any = None) -> Array:
    weighted = _weighted(out, _less_dominant(d, out, axis))
    return weighted - out * np.sum(weighted, axis, keepdims=True)


@general(
    op(_spellings.softmax, special.softmax),
    tangent=_softmax_tangent,
    samples=_AXES,
    shape=Shape.AXES,
    saturates=True,
    batching=over_axes,
)
def softmax(g: Array, out: Array, x: Array, axis: Any = None) -> Products:
    return (_softmax_tangent(g, np.conjugate(out), x, axis),)


def _log_softmax_tangent(d: Array, out: Array, x: Array, axis: Any = None) -> Array:
    shares = np.exp(out)
    change = _less_dominant(d, shares, axis)
    return change - np.sum(_weighted(shares, change), axis, keepdims=True)


@general(
    op(_spellings.log_softmax, special.log_softmax),
    tangent=_log_softmax_tangent,
    samples=_AXES,
    shape=Shape.AXES,
    saturates=True,
    batching=over_axes,
)
def log_softmax(g: Array, out: Array, x: Array, axis: Any = None) -> Products:
    """The cotangents add up to 0, which gives that of a dominant term."""
    shares = np.conjugate(np.exp(out))
    dominant = _is_dominant(shares)
    others = np.where(dominant, 0, g - shares * np.sum(g, axis, keepdims=True))
    return (np.where(dominant, -np.sum(others, axis, keepdims=True), others),)
