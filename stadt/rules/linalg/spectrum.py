"""The values and vectors of `a == (u * s) @ adjoint(v)`: an SVD, or a Hermitian matrix's eigenvectors, twice.

The factors are LAPACK's own. The primitives return them, and supply their derivatives. A symmetric function of the
values has its true second derivative at a tie, because the outer derivative works in a basis that is `adapted` to its
direction. In reverse mode that direction is known late, so the basis goes back in spare room beside the values.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.batching import taking_stacks
from stadt.rules.kinds import Array, Products, constant, general
from stadt.rules.linalg.degenerate import adapted, agreed, disagreement, partings, smooth, tied_pairs, unevenness
from stadt.rules.linalg.matrices import adjoint
from stadt.rules.linalg.ties import (
    checked,
    further_orders,
    gaps,
    lost_gaps,
    nonzero_or_nan,
    quotient,
    unless_tied,
    vanishing,
)
from stadt.rules.products import conjugated
from stadt.runtime.marks import is_reversed, was_reversed
from stadt.runtime.undetermined import undetermined

_NOTES = 2  # after the values: how many have asked for a basis, and their `unevenness`


def _asked_once(function: Any, a: Array) -> Array:
    return np.full(len(a), function(a))


constant(is_reversed, was_reversed, batching=_asked_once)


def vectors(a: Array, u: Array, s: Array, v: Array, hermitian: bool, quiet: bool) -> Array:
    """`u`. The right vectors are the left vectors of the adjoint.

    `quiet` ones stand still where they are undetermined. Whoever asks for them must not rely on that.
    """
    return u.copy(order="K")


def _both(a: Array, u: Array, s: Array, v: Array, hermitian: bool) -> tuple[Array, Array]:
    left = vectors(a, u, s, v, hermitian, False)
    return left, left if hermitian else vectors(adjoint(a), v, s, u, False, False)


def _quieted(divisors: Array, quiet: bool) -> Array:
    return np.where(np.isnan(divisors), np.inf, divisors) if quiet else divisors


def _divisors(u: Array, s: Array, quiet: bool) -> tuple[Array, Array, Array]:
    """For the Hermitian and the skew part of a change within the span of `u`, and for the part outside it."""
    sums = nonzero_or_nan(s[..., None, :] + s[..., None], s)
    if not np.iscomplexobj(u):
        sums = np.where(np.eye(s.shape[-1], dtype=bool), np.inf, sums)
    lengths = np.where(u.shape[-2] == u.shape[-1], np.inf, nonzero_or_nan(s[..., None, :], s))
    return 2 * _quieted(gaps(s), quiet), 2 * _quieted(sums, quiet), _quieted(lengths, quiet)


def _vectors_tangent(
    d: Array, out: Array, a: Array, u: Array, s: Array, v: Array, hermitian: bool, quiet: bool
) -> Array:
    if hermitian:
        differences = _quieted(gaps(values(a, u, s, v, True)), quiet)
        return out @ quotient(
            adjoint(out) @ d @ out, differences if quiet else np.where(lost_gaps(s), undetermined(s), differences)
        )
    differences, sums, lengths = _divisors(out, values(a, u, s, v, False), quiet)
    differences = differences if quiet else np.where(lost_gaps(s), undetermined(s), differences)
    moved = d @ vectors(adjoint(a), v, s, u, False, quiet)
    within = adjoint(out) @ moved
    turn = quotient(within + adjoint(within), differences) + quotient(within - adjoint(within), sums)
    return out @ turn + quotient(moved - out @ within, lengths)


def _accurate(cotangent: Array, g: Array, a: Array, s: Array, quiet: bool) -> Array:
    return cotangent if quiet else cotangent + vanishing(a, further_orders(g, s))


@general(taking_stacks(vectors), tangent=_vectors_tangent, samples=())
def vectors_pullback(
    g: Array, out: Array, a: Array, u: Array, s: Array, v: Array, hermitian: bool, quiet: bool
) -> Products:
    turn = adjoint(out) @ g
    if hermitian:
        differences = checked(_quieted(gaps(values(a, u, s, v, True)), quiet), g, s)
        return (_accurate(out @ quotient(turn, differences) @ adjoint(out), g, a, s, quiet),)
    differences, sums, lengths = _divisors(out, values(a, u, s, v, False), quiet)
    even, odd = quotient(turn, checked(differences, g, s)), quotient(turn, checked(sums, g, s))
    outside = quotient(g - out @ turn, checked(lengths, g, s))
    moved = out @ (even + adjoint(even) + odd - adjoint(odd)) + outside
    return (_accurate(moved @ adjoint(vectors(adjoint(a), v, s, u, False, quiet)), g, a, s, quiet),)


def spectrum(a: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool) -> Array:
    """`s`, and zeros to hold the notes and a change of basis. The vectors may be None, and are then found later."""
    length = s.shape[-1] * (1 + a.shape[-2] + a.shape[-1]) + _NOTES
    packed = np.zeros((*s.shape[:-1], length), np.result_type(s, 1j) if np.iscomplexobj(a) else s.dtype)
    packed[..., : s.shape[-1]] = s
    return packed


def values(a: Array, u: Array, s: Array, v: Array, hermitian: bool) -> Array:
    """`s`, with its derivative."""
    return _values_in(spectrum(a, u, s, v, hermitian, is_reversed(a)), s).copy()


def _values_in(packed: Array, s: Array) -> Array:
    return np.real(packed[..., : s.shape[-1]])


def found_vectors(a: Array, hermitian: bool) -> Array:
    """`u` above `v`, for a call that gave the values alone."""
    if hermitian:
        return np.concatenate([np.linalg.eigh(a).eigenvectors] * 2, -2)
    u, _, vh = np.linalg.svd(a, False)
    return np.concatenate([u, adjoint(vh)], -2)


constant(taking_stacks(found_vectors))


def _found(a: Array, u: Array, v: Array, hermitian: bool) -> tuple[Array, Array]:
    return _halves(found_vectors(a, hermitian), a) if u is None else (u, v)


def _halves(both: Array, a: Array) -> tuple[Array, Array]:
    return both[..., : a.shape[-2], :], both[..., a.shape[-2] :, :]


def _diagonal(d: Array, u: Array, v: Array) -> Array:
    return np.real(np.sum(conjugated(u) * (d @ v), -2))


def _weighted(g: Array, u: Array, v: Array) -> Array:
    return (u * g[..., None, :]) @ adjoint(v)


def rates(a: Array, packed: Array, d: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool) -> Array:
    """How fast the values move along `d`. Tied ones move apart as they truly do, on the side of `d`."""
    left, right = _halves(adapted(u, v, d, tied_pairs(s, hermitian, nearly), nearly), a)
    return _diagonal(d, left, right) * (hermitian or nearly or s != 0)


def projectors(a: Array, packed: Array, g: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool) -> Array:
    """The gradient of a function whose slopes in the values are `g`."""
    return _weighted(g, u, v)


def _spectrum_tangent(
    d: Array, out: Array, a: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool
) -> Array:
    left, right = _found(a, u, v, hermitian)
    found = rates(a, out, d, left, s, right, hermitian, nearly | is_reversed(a))
    return np.concatenate([found, np.zeros_like(out[..., s.shape[-1] :])], -1)


def requested(g: Array, u: Array, s: Array, v: Array) -> Array:
    """`u` above `v`, as the cotangent `g` of the spare room has turned them."""
    count, both = s.shape[-1], np.concatenate([u, v], -2)
    if not g[..., count : count + 1].any():
        return both
    smooth(g[..., count + 1 : count + 2], g[..., :count])
    return both + agreed(g[..., count + _NOTES :], g[..., count : count + 1]).reshape(both.shape)


def request(both: Array, u: Array, v: Array, d: Array, uneven: Array) -> Array:
    """The cotangent that asks for the basis `both`."""
    turn = both - np.concatenate([u, v], -2)
    turn = turn.reshape(*turn.shape[:-2], turn.shape[-2] * turn.shape[-1])
    return np.concatenate([np.zeros_like(turn[..., : u.shape[-1]]), d.any((-2, -1))[..., None], uneven, turn], -1)


constant(taking_stacks(requested), taking_stacks(request))


@general(taking_stacks(spectrum), tangent=_spectrum_tangent, samples=())
def spectrum_pullback(
    g: Array, out: Array, a: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool
) -> Products:
    first, second = _found(a, u, v, hermitian)
    left, right = _halves(requested(g, first, s, second), a)
    slopes = _values_in(g, s) if hermitian else _values_in(g, s) * counts(g, s)
    return (projectors(a, out, slopes, left, s, right, hermitian, nearly),)


def counts(g: Array, s: Array) -> Array:
    """Which slopes of singular values count. At 0 there is a kink, with slope 0 as for `abs`.

    But a slope that is 0 already may vary, and those that come with a request are curvatures.
    """
    count = s.shape[-1]
    return (s != 0) | (g[..., :count] == 0) | (g[..., count : count + 1] != 0)


constant(taking_stacks(counts))


def _inverses(w: Array, ties: Array, hermitian: bool) -> tuple[Array, Array, Array]:
    """Of the differences of the values `w`, their sums, and themselves. They are 0 where `ties` would spoil them."""
    differences = 1 / np.where(ties | np.eye(w.shape[-1], dtype=bool), np.inf, w[..., None] - w[..., None, :])
    if hermitian:
        return differences, 0, 0
    zeros = np.diagonal(ties, 0, -2, -1)
    sums = np.where(ties & zeros[..., None], np.inf, w[..., None] + w[..., None, :])
    return differences, 1 / sums, 1 / np.where(zeros, np.inf, w)


def _parts(d: Array, u: Array, v: Array) -> tuple[Array, Array, Array, Array]:
    """The Hermitian and the skew part of `d` between the two spans, and what it takes outside each."""
    moved = d @ v
    within = adjoint(u) @ moved
    back = adjoint(within)
    return (within + back) / 2, (within - back) / 2, moved - u @ within, adjoint(d) @ u - v @ back


def _bending(
    g: Array, across: Array, d: Array, a: Array, packed: Array, both: Array, s: Array, ties: Array, hermitian: bool
) -> tuple[Array, Array, Array]:
    """How `projectors` changes along `d` as its vectors turn, and those vectors. `across` is the rate at `ties`."""
    first, second = _halves(both, a)
    u, v = _both(a + unless_tied(a, ties), first, s, second, hermitian)
    differences, sums, lengths = _inverses(_values_in(packed, s), ties, hermitian)
    even, odd, left, right = _parts(d, u, v)
    inner = even * ((g[..., None] - g[..., None, :]) * differences + across)
    if hermitian:
        return u @ inner @ adjoint(u), u, v
    inner = inner + odd * (g[..., None] + g[..., None, :]) * sums
    ratios = (g * lengths)[..., None, :]
    return (u @ inner + left * ratios) @ adjoint(v) + u @ adjoint(right * ratios), u, v


def _projectors_tangent(
    da: Array, dpacked: Array, dg: Array, out: Array,
    a: Array, packed: Array, g: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool,
) -> Array:  # fmt: skip
    """The basis makes `da` diagonal, so `across` adds nothing. It gives the result its derivative in `da`."""
    speeds, ties = _values_in(dpacked, s), tied_pairs(s, hermitian, nearly)
    parting = partings(speeds, ties)
    across = (dg[..., None] - dg[..., None, :]) / np.where(parting == 0, np.inf, parting)
    bent, left, right = _bending(g, across, da, a, packed, adapted(u, v, da, ties, nearly), s, ties, hermitian)
    checks = smooth(unevenness(g, speeds, s, ties), dg) + unless_tied(da, parting == 0)
    return bent + _weighted(dg + checks, left, right)


@general(taking_stacks(projectors), tangent=_projectors_tangent, operands=3, samples=())
def projectors_pullback(
    d: Array, out: Array, a: Array, packed: Array, g: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool
) -> Products:
    ties = tied_pairs(s, hermitian, nearly)
    both, last = adapted(u, v, d, ties, nearly), d + unless_tied(d, ties)
    bent, left, right = _bending(g, 0, last, a, packed, both, s, ties, hermitian)
    speeds = _diagonal(last, left, right)
    return bent, request(both, u, v, d, unevenness(g, speeds, s, ties)), speeds


def _rates_tangent(
    da: Array, dpacked: Array, dd: Array, out: Array,
    a: Array, packed: Array, d: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool,
) -> Array:  # fmt: skip
    ties = tied_pairs(s, hermitian, nearly)
    first, second = _halves(adapted(u, v, d, ties, nearly), a)
    left, right = _both(a + unless_tied(a, ties), first, s, second, hermitian)
    differences, sums, lengths = _inverses(_values_in(packed, s), ties, hermitian)
    inner, outer = _parts(d + unless_tied(d, ties), left, right), _parts(da + unless_tied(da, ties), left, right)
    even, odd, below, beside = [np.real(conjugated(x) * y) for x, y in zip(inner, outer)]
    change = _diagonal(dd, left, right) + 2 * np.sum(even * differences, -1)
    if not hermitian:
        change = change + 2 * np.sum(odd * sums, -1) + (np.sum(below, -2) + np.sum(beside, -2)) * lengths
    return change + disagreement(_diagonal(da, left, right), _values_in(dpacked, s), ties)


@general(taking_stacks(rates), tangent=_rates_tangent, operands=3, samples=())
def rates_pullback(
    g: Array, out: Array, a: Array, packed: Array, d: Array, u: Array, s: Array, v: Array, hermitian: bool, nearly: bool
) -> Products:
    ties = tied_pairs(s, hermitian, nearly)
    both, slopes = adapted(u, v, d, ties, nearly), g if hermitian else g * ((s != 0) | (g == 0))
    bent, left, right = _bending(slopes, 0, d + unless_tied(d, ties), a, packed, both, s, ties, hermitian)
    return bent, request(both, u, v, d, unevenness(slopes, out, s, ties)), _weighted(slopes, left, right)
