"""A factorisation near a tie, expanded to second order in the change of its matrix.

Tied vectors have no derivative, but the subspace that they span has. It gets a basis that turns as little as it can,
in which the values become a small full matrix, `diag(s) + offset`. A function of the values is then a function of that
matrix. The change is 0 and only its derivative counts, so only the parameters of `f` vary the coefficients.
"""

from __future__ import annotations

import numpy as np

from stadt.rules.batching import taking_stacks
from stadt.rules.elementwise import with_value
from stadt.rules.kinds import Array, Products, Shape, constant, linear, sample
from stadt.rules.linalg.clustering import is_expandable, members, places
from stadt.rules.linalg.degenerate import zero_values
from stadt.rules.linalg.matrices import adjoint, identity_like, resized
from stadt.rules.linalg.ties import vanishing

Jet = tuple[Array, Array, Array]  # a function at each value, with its slope and curvature


def small_product(a: Array, b: Array) -> Array:
    """`a @ b`, for two stacks of one shape. It costs little when one is 0, as it is in all but a second derivative."""
    if a.any() and b.any():
        return a @ b
    return np.zeros((*a.shape[:-1], b.shape[-1]), np.result_type(a, b))


@linear(taking_stacks(small_product), samples=sample((2, 3), (3, 2)), operands=2, shape=Shape.MATMUL, mixes=True)
def small_product_back(g: Array, a: Array, b: Array) -> Products:
    return small_product(g, adjoint(b)), small_product(adjoint(a), g)


def _change(a: Array) -> Array:
    return with_value(a, np.zeros_like(a)) + vanishing(a, 2)


def _block_diagonalised(change: Array, gaps: Array, same: Array) -> tuple[Array, Array]:
    """The unitary matrix that keeps a diagonal one plus `change` apart between clusters, and the offset within them."""
    inverses = 1 / np.where(same, np.inf, gaps)
    first, within = change * inverses, change * same
    coupled = small_product(change, first)
    second = (coupled - small_product(first, within)) * inverses - small_product(adjoint(first), first) * same / 2
    return identity_like(change) + first + second, within + (coupled + adjoint(coupled)) * same / 2


def _variation(offset: Array, s: Array, same: Array, slope: Array, curve: Array) -> Array:
    """`f(diag(s) + offset) - diag(f(s))`. Its divided differences come from derivatives, and so do not cancel."""
    rows, columns = curve[..., None], curve[..., None, :]
    first = (slope[..., None] + slope[..., None, :]) / 2 - (s[..., None] - s[..., None, :]) * (rows - columns) / 12
    second = small_product(offset, offset) * (rows + columns) + small_product(offset * columns, offset)
    return np.where(same, offset * first + second / 6, 0)


def _function_of(offset: Array, s: Array, same: Array, jet: Jet) -> Array:
    return jet[0][..., None] * identity_like(offset) + _variation(offset, s, same, jet[1], jet[2])


def hermitian_expansion(a: Array, u: Array, s: Array, v: Array, same: Array) -> tuple[Array, Array, Array]:
    """The left basis, the right one, and the offset."""
    turn, offset = _block_diagonalised(adjoint(v) @ _change(a) @ v, s[..., None, :] - s[..., None], same)
    basis = v @ turn
    return basis, basis, offset


def _tall_expansion(change: Array, u: Array, s: Array, v: Array, same: Array) -> tuple[Array, Array, Array]:
    """By the Gram matrix. For zero values the left basis is left times the offset, and the offset is left squared."""
    zeros, largest = zero_values(s, False), s[..., :1]
    scale = np.where(largest == 0, 1, largest)
    sizes, moved = np.where(zeros, 0, s / scale), change @ v / scale[..., None]
    cross = sizes[..., None] * (adjoint(u) @ moved)
    gaps = (sizes[..., None, :] - sizes[..., None]) * (sizes[..., None, :] + sizes[..., None])
    turn, squared = _block_diagonalised(cross + adjoint(cross) + small_product(adjoint(moved), moved), gaps, same)
    inverse = 1 / np.where(zeros, np.inf, sizes)
    offset = _variation(squared, sizes**2, same, inverse / 2 + zeros * scale, -(inverse**3) / 4)
    undoing = _function_of(offset, sizes, same, (inverse + zeros * scale, -(inverse**2), 2 * inverse**3))
    return (u * sizes[..., None, :] + moved) @ turn @ undoing, v @ turn, offset * scale[..., None]


def singular_expansion(a: Array, u: Array, s: Array, v: Array, same: Array) -> tuple[Array, Array, Array]:
    is_tall = a.shape[-2] >= a.shape[-1]
    change = _change(a if is_tall else adjoint(a))
    tall, square, offset = _tall_expansion(change, u if is_tall else v, s, v if is_tall else u, same)
    return tall if is_tall else square, square if is_tall else tall, offset


def jet_at_zeros(s: Array, jet: Jet, sides: int) -> Jet:
    """At zero singular values, the jet of `f(s) / s ** sides` in `s ** 2`, which is what `_tall_expansion` needs."""
    zeros, (f, slope, curve) = zero_values(s, False), jet
    limit = np.where(sides == 0, f, np.where(sides == 1, slope, curve / 2))
    return np.where(zeros, limit, f), np.where(zeros, curve * (sides == 0) / 2, slope), np.where(zeros, 0, curve)


def scaled(basis: Array, offset: Array, s: Array, same: Array, jet: Jet) -> Array:
    """What `basis * f(s)` becomes."""
    return basis @ _function_of(offset, s, same, jet)


def widened(basis: Array, like: Array) -> Array:
    """With room for the columns that complete a full factor. An expansion is used only if none of them is picked."""
    return resized(basis, like.shape)


def per_value(f: Array, axes: tuple[int, ...], is_diagonal: bool) -> Array:
    """`f` with only its `axes`, which are those of the batch and then that of the values."""
    if is_diagonal:
        f = np.diagonal(f, 0, -2, -1)
    if f.ndim == 1:
        return f
    last = np.moveaxis(f, axes, tuple(range(-len(axes), 0)))
    return np.reshape(last, last.shape[-len(axes) :])


def in_order(f: Array, picks: Array, s: Array) -> Array:
    """A function of the `picks`, in the shape and order of `s`."""
    return f[..., places(picks, s)] if len(picks) else np.zeros(s.shape, f.dtype)


def only_picked(f: Array, picks: Array, s: Array) -> Array:
    return np.where(members(picks, s) > 0, f, 0)


def neutral(f: Array, is_diagonal: bool) -> Array:
    """What is left in the place of a factor once it has been moved onto a basis."""
    ones = np.ones(f.shape, np.float32)
    return ones * identity_like(ones) if is_diagonal else ones


constant(neutral)


def limited(value: Array, a: Array, orders: int) -> Array:
    return value + vanishing(a, orders)


RARELY_RUN = (small_product, is_expandable)  # a branch that calls one of these is taken only near a tie
