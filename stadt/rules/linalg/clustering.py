"""Decides which neighbouring eigenvalues or singular values an `expansion` treats as one cluster.

A link joins two neighbours. It needs them to be close, and everything that scales their vectors to treat them alike.
Nothing here has a derivative.
"""

from __future__ import annotations

import numpy as np

from stadt.rules.kinds import Array, constant
from stadt.rules.linalg.degenerate import zero_values
from stadt.rules.linalg.ties import ANY_ORDER, further_orders, gaps, resolution

_NEAR = 0.28  # as a power of the precision: a second divided difference loses twice this across a gap
_ROUNDINGS = 256


def _ends(x: Array) -> tuple[Array, Array]:
    return x[..., :-1], x[..., 1:]


def _close_links(s: Array, hermitian: bool, near: float = _NEAR) -> Array:
    """Eigenvalues that are all small may be an argument near 0, as of `exp`, whose own scale is 1."""
    if hermitian:
        scale = np.max(abs(s), -1, keepdims=True, initial=1)
        return abs(np.diff(s)) <= np.finfo(s.dtype).eps ** near * scale
    return (-np.diff(s) <= np.finfo(s.dtype).eps ** near * s[..., 1:]) | zero_values(s, False)[..., :-1]


def has_close_values(s: Array, hermitian: bool, is_nested: bool) -> bool:
    """A first derivative bears a smaller gap than a second."""
    near = _NEAR if is_nested else 0.5
    return bool(np.isfinite(s).all() and (_close_links(s, hermitian, near).any() or zero_values(s, hermitian).any()))


def picked_links(picks: Array, s: Array, hermitian: bool) -> Array:
    """Between neighbours that are close, and are both among the `picks` or both not."""
    return _close_links(s, hermitian) & (np.diff(members(picks, s)) == 0)


@np.errstate(all="ignore")
def smooth_links(links: Array, s: Array, f: Array, slope: Array, curve: Array) -> Array:
    """Those with no kink or jump: the trapezoid rule is exact to rounding for `f`, and nearly so for its slope."""
    precision, gap = np.finfo(s.dtype).eps, np.diff(s)
    scale = np.where(abs(gap) <= resolution(s)[..., 0], np.max(abs(s), -1, keepdims=True), abs(s[..., 1:]))
    sizes, slopes, curves = (np.add(*_ends(abs(x))) for x in (f, slope, curve))
    noise = precision * (_ROUNDINGS * (sizes + slopes * scale) + 8 * curves * scale**2)
    fits = abs(np.diff(f) - gap * np.add(*_ends(slope)) / 2) <= noise
    slack = precision**0.5 * (slopes + curves * scale) + precision**_NEAR * curves * abs(gap)
    return links & fits & (abs(np.diff(slope) - gap * np.add(*_ends(curve)) / 2) <= slack) & np.isfinite(noise)


def members(picks: Array, s: Array) -> Array:
    """How often each value is among the `picks`."""
    return np.bincount(picks, minlength=s.shape[-1])[: s.shape[-1]]


def places(picks: Array, s: Array) -> Array:
    """Where each value is among the `picks`, if at all."""
    found = np.zeros(max(s.shape[-1], np.max(picks, initial=0) + 1), np.intp)
    found[picks] = np.arange(len(picks))
    return found[: s.shape[-1]]


def level_links(links: Array, weights: Array, axis: int | None, picks: Array, chosen: Array, s: Array) -> Array:
    """Those across which `weights` is the same. It has the `picks` along `axis`, or else on its diagonal."""
    rows = np.diagonal(weights, 0, -2, -1) if axis is None else np.moveaxis(weights, axis, -1)
    if rows.shape[-1] != len(picks) or not rows.size:
        return links
    before, after = _ends(rows.reshape(-1, len(picks))[:, places(picks, s)] * np.ones(1))
    is_level = (abs(after - before) <= _ROUNDINGS * np.finfo(s.dtype).eps * abs(after)).all(0)  # as a det may be
    return links & (is_level | (members(chosen, s)[1:] == 0))


def is_diagonal(matrix: Array) -> bool:
    return matrix.shape[-1] == matrix.shape[-2] and not (matrix * (1 - np.eye(matrix.shape[-1]))).any()


def is_expandable(links: Array, picks: Array, s: Array, hermitian: bool) -> bool:
    """Whether `links` join every tie, and an expansion is more accurate than the vectors' own derivatives."""
    steps, zeros = abs(np.diff(s)), zero_values(s, hermitian)
    if not picks.size or picks.max() >= s.shape[-1] or (~links & (steps <= resolution(s)[..., 0])).any():
        return False
    if len(np.unique(picks)) < len(picks) or not (links.any() or zeros.any()):
        return False
    closest = np.min(steps, -1, keepdims=True, initial=np.inf, where=links & ~zeros[..., 1:])
    return hermitian or bool(((s > closest) | zeros | np.isinf(closest))[..., picks].all())


def quiet_orders(a: Array, s: Array, picks: Array, hermitian: bool, is_scaled: bool) -> int:
    """How many orders of derivative the `picks` among quiet vectors have."""
    is_fixed = a.shape[-1] == a.shape[-2] and not np.iscomplexobj(a) and not is_scaled  # at a single zero
    undetermined = np.isnan(gaps(s)).any(-2) | (zero_values(s, hermitian) & (not is_fixed))
    used = members(picks, s) > 0
    return (
        0
        if (undetermined & used).any()
        else min(further_orders(used[None], s) + 1, 1 if undetermined.any() else ANY_ORDER)
    )


def tall_sides(u: Array, v: Array, lefts: int) -> int:
    """How many of a product's two bases, of which `lefts` are left ones, are those of the longer side."""
    return lefts if u.shape[-2] >= v.shape[-2] else 2 - lefts


def avoids_zeros(picks: Array, s: Array) -> bool:
    return not (zero_values(s, False) & (members(picks, s) > 0)).any()


@np.errstate(all="ignore")
def is_smooth_at_zero(s: Array, f: Array, slope: Array, curve: Array, sides: int) -> bool:
    """Whether `f` is `s ** sides` times an even function, as far as its second derivative shows."""
    largest = np.max(s, -1, keepdims=True)
    scale = np.where(largest == 0, 1, largest)
    terms = np.abs([f - s * slope, (slope - s * curve) * scale, curve * scale**2])
    unwanted = terms[[[1], [0, 2], [0, 1]][sides]].sum(0)
    noise = np.finfo(s.dtype).eps ** 0.5 * np.max(terms.sum(0), -1, keepdims=True)
    return bool((((unwanted <= noise) & np.isfinite(noise)) | ~zero_values(s, False)).all())


constant(
    has_close_values, picked_links, smooth_links, members, places, level_links, is_diagonal, is_expandable,
    quiet_orders, tall_sides, avoids_zeros, is_smooth_at_zero,
)  # fmt: skip
