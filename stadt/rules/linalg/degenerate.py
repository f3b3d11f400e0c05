"""Degenerate perturbation theory: the basis of a tied subspace in which a given change is diagonal.

In that basis the tied values move by the diagonal alone, so whatever is computed from them gets its curvature across
the tie by the ordinary chain rule. Nothing here has a derivative. A Hermitian matrix has `v` equal to `u`.
"""

from __future__ import annotations

import numpy as np

from stadt.rules.batching import taking_stacks
from stadt.rules.kinds import Array, constant
from stadt.rules.linalg.matrices import adjoint
from stadt.rules.linalg.ties import resolution
from stadt.runtime.language import refuse
from stadt.runtime.undetermined import undetermined

_MARGIN = 1e3  # by which the slopes of tied values must differ more than their curvature explains, to be a kink


def zero_values(s: Array, hermitian: bool) -> Array:
    return np.zeros(s.shape, bool) if hermitian else s <= resolution(s)[..., 0]


def tied_pairs(s: Array, hermitian: bool, nearly: bool) -> Array:
    """Which values are tied, or `nearly` so: too close for a divided difference to be accurate.

    A singular value of 0 is paired with itself, and no other is.
    """
    steps, count, root = abs(s[..., 1:] - s[..., :-1]), s.shape[-1], np.finfo(s.dtype).eps ** 0.5
    largest = abs(s).max(-1, keepdims=True, initial=0)
    if not ((steps <= root * largest).any() or (not hermitian and (s <= root * largest).any())):
        return np.zeros((*s.shape, count), bool)
    width, zeros = resolution(s)[..., 0], zero_values(s, hermitian)
    if nearly:  # a function of positive values may vary on the scale of each, as a logarithm does
        is_definite = (not hermitian) | (s > width).all(-1, keepdims=True) | (s < -width).all(-1, keepdims=True)
        width = np.maximum(width, root * np.where(is_definite, abs(s[..., 1:]), largest))
    same = linked_pairs(steps <= width) & ~np.eye(count, dtype=bool)
    return same | (zeros[..., None] & zeros[..., None, :])


def linked_pairs(links: Array) -> Array:
    """Which values are joined by `links` between neighbours."""
    labels = np.cumsum(np.concatenate([np.ones((*links.shape[:-1], 1), bool), ~links], -1), -1)
    return labels[..., None] == labels[..., None, :]


def zeros_in(ties: Array) -> Array:
    return np.diagonal(ties, 0, -2, -1)


def _turn_null_vectors(u: Array, v: Array, d: Array, rank: int) -> None:
    """The vectors of zero singular values become those of the part of `d` that is outside both ranges."""
    left = np.linalg.qr(np.concatenate([u, d @ v[:, rank:]], 1)).Q[:, rank:]
    right = np.linalg.qr(np.concatenate([v, adjoint(d) @ u[:, rank:]], 1)).Q[:, rank:]
    inner_u, _, inner_vh = np.linalg.svd(adjoint(left) @ d @ right, False)
    count = u.shape[1] - rank
    u[:, rank:], v[:, rank:] = left @ inner_u[:, :count], right @ adjoint(inner_vh[:count])


def adapted(u: Array, v: Array, d: Array, ties: Array, nearly: bool) -> Array:
    """`u` above `v`, turned among the `ties` so that `d` couples none of them."""
    both = np.concatenate([u, v], -2)
    if not ties.any():
        return both
    chosen = ties.any((-2, -1)) & np.isfinite(d).all((-2, -1)) & d.any((-2, -1))
    part, change, rows, diagonal = both[chosen], d[chosen], u.shape[-2], np.eye(u.shape[-1], dtype=bool)
    same, zeros = ties[chosen] | diagonal, zeros_in(ties[chosen])
    block = adjoint(part[:, :rows]) @ change @ part[:, rows:]
    block = (block + adjoint(block)) * (same & ~zeros[..., None])
    coupled = (block * ~diagonal).any((-2, -1))
    if coupled.any():  # shifting the clusters apart keeps their vectors in order
        shifts = np.cumsum(np.argmax(same[coupled], -1) == np.arange(u.shape[-1]), -1)[..., None] * diagonal
        scaled = block[coupled] / abs(block[coupled]).sum(-1, keepdims=True).max(-2, keepdims=True)
        part[coupled] = part[coupled] @ (np.linalg.eigh(scaled + 3 * shifts).eigenvectors * same[coupled])
    for k in np.flatnonzero(zeros.any(-1) & nearly):
        _turn_null_vectors(part[k, :rows], part[k, rows:], change[k], int(np.sum(~zeros[k])))
    both[chosen] = part
    return both


def partings(rates: Array, ties: Array) -> Array:
    """How fast two tied values move apart, or 0 if that is lost in rounding. It is infinite for other pairs."""
    if not ties.any():
        return np.full(ties.shape, np.inf, rates.dtype)
    found = rates[..., None] - rates[..., None, :]
    noise = np.finfo(rates.dtype).eps ** 0.4 * np.max(abs(rates), -1)[..., None, None]
    return np.where(ties, np.where(abs(found) <= noise, 0, found), np.inf)


def unevenness(g: Array, rates: Array, s: Array, ties: Array) -> Array:
    """How far the slopes `g` would move, if their differences at `ties` were curvature and the values had `rates`."""
    if not ties.any():
        return np.zeros((*s.shape[:-1], 1), s.dtype)
    precision = np.finfo(s.dtype)
    least, noise = resolution(s) + precision.tiny, precision.eps**0.4 * np.max(abs(g), -1)[..., None, None]
    slopes, speeds, gaps = (abs(x[..., None] - x[..., None, :]) for x in (g, rates, s))
    with np.errstate(all="ignore"):
        pairs = np.maximum(slopes - noise, 0) * speeds * ties / np.maximum(gaps, least)
        zeros = np.maximum(abs(g) - noise[..., 0], 0) * abs(rates) * zeros_in(ties) / least[..., 0]
        return np.maximum(pairs.max(-1), zeros).max(-1, keepdims=True).astype(s.dtype)


def disagreement(mine: Array, theirs: Array, ties: Array) -> Array:
    """0, or NaN for tied values that an outer direction moves in another basis than the inner one does."""
    noise = np.finfo(mine.dtype).eps ** 0.75 * np.max(abs(theirs), -1, keepdims=True, initial=0)
    spoilt = (ties & (abs(mine - theirs) > noise)[..., None, :]).any(-1) | zeros_in(ties)
    return np.where(spoilt, undetermined(mine), np.zeros_like(mine))


def smooth(uneven: Array, moved: Array) -> Array:
    """0, once it is certain that slopes which `moved` this far explain their `unevenness`."""
    if uneven.any() and (uneven.real > _MARGIN * np.max(abs(moved), -1, keepdims=True, initial=0)).any():
        refuse(
            "the result tells apart repeated eigenvalues or singular values, or has a kink at a zero singular value, "
            "and so has no second derivative",
            "Treat all of the tied values alike, as a sum does, or separate them.",
        )
    return moved.dtype.type(0)


def agreed(turn: Array, askers: Array) -> Array:
    """`turn`, once it is certain that only one of its `askers` chose it."""
    if ((askers.real > 1) & (turn != 0)).any():
        refuse(
            "reverse mode cannot differentiate several derivatives of one call's repeated eigenvalues at once",
            "Take the outer derivative in forward mode, as hessian, hvp and jacfwd do.",
        )
    return turn


constant(zero_values, linked_pairs, smooth)
constant(*map(taking_stacks, (tied_pairs, adapted, partings, unevenness, disagreement)))
