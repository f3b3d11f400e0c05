"""Where a factorisation is not unique: tied values, the phases of vectors, and the rest of a basis.

A vector that is not determined has no derivative. It does no harm while it is unused. If it is used,
reverse mode refuses, and forward mode, which cannot know what will be used, gives it the tangent NaN.
"""

from __future__ import annotations

import numpy as np

from stadt.rules.elementwise import plainly, with_value
from stadt.rules.kinds import Array, Products, Shape, constant, elementwise, general
from stadt.rules.linalg.matrices import adjoint
from stadt.runtime.language import refuse

_ROUNDINGS = 32  # LAPACK returns equal values up to about this many roundings of the largest apart


def quotient(x: Array, divisor: Array) -> Array:
    """`x / divisor`, where 0 stays 0 even if the divisor is NaN."""
    with np.errstate(invalid="ignore"):
        return np.where(x == 0, 0, x / divisor)[()]


@elementwise(quotient, at=(0.3, 0.8))
def divided(d: Array, out: Array, x: Array, divisor: Array) -> Products:
    return quotient(d, divisor), -quotient(d * out, divisor)


def resolution(values: Array) -> Array:
    """The least difference among these eigenvalues or singular values that is more than rounding."""
    return _ROUNDINGS * np.finfo(values.dtype).eps * np.max(abs(values), -1, initial=0)[..., None, None]


constant(resolution)


def nonzero_or_nan(divisors: Array, values: Array) -> Array:
    return np.where(np.abs(divisors) <= resolution(values), np.nan, divisors)


def gaps(values: Array) -> Array:
    """`values[j] - values[i]` as a divisor: NaN at a tie, and infinite on the diagonal."""
    differences = nonzero_or_nan(values[..., None, :] - values[..., None], values)
    return np.where(np.eye(values.shape[-1], dtype=bool), np.inf, differences)


def determined(divisors: Array, g: Array, values: Array) -> Array:
    """0, once it is certain that no column of `g` needs one that is NaN."""
    undetermined = np.isnan(divisors).any(-2) & np.isfinite(values).all(-1, keepdims=True)
    if (undetermined & (g != 0).any(-2)).any():
        refuse(
            "the result uses a vector of a repeated eigenvalue, or of a repeated or zero singular value, "
            "and such a vector has no derivative",
            "Use the values alone, or a function of the whole matrix (scipy.linalg.expm, sqrtm, polar), "
            "or separate the values.",
        )
    return divisors.dtype.type(0)


constant(determined)


def checked(divisors: Array, g: Array, values: Array) -> Array:
    """The check's result is used, so that it is not dropped as dead code."""
    return divisors + determined(divisors, g, values)


def is_idle(g: Array, values: Array) -> Array:
    """Which values are tied or zero, and have no cotangent."""
    undetermined = np.isnan(gaps(values)).any(-2, keepdims=True) | (abs(values[..., None, :]) <= resolution(values))
    return undetermined & (g[..., None, :] == 0)


constant(is_idle)


def settled(vectors: Array, g: Array, values: Array) -> Array:
    """`vectors`, less the NaN tangents of unused ones, which would spoil the other values' Hessians."""
    return np.where(is_idle(g, values), plainly(np.copy, vectors), vectors)


def anchors(vectors: Array, rows: Array) -> Array:
    """Marks, with its sign, the element of each column that LAPACK made real, unless it is all but 0."""
    marked = (np.arange(vectors.shape[-2])[:, None] == rows) & (abs(vectors) > np.finfo(vectors.dtype).eps ** 0.5)
    return np.where(marked, np.sign(vectors.real), 0)


constant(anchors, shape=Shape.AXES)


def phases(vectors: Array, rows: Array) -> Array:
    """Factors of 1, which vary so that one element of each column stays real."""
    pivots = np.sum(anchors(vectors, rows) * vectors, -2, keepdims=True)
    pivots = pivots + (pivots == 0)
    return np.conjugate(pivots) / np.abs(pivots)


def anchored(vectors: Array, rows: Array) -> Array:
    return with_value(vectors * phases(vectors, rows), vectors) if np.iscomplexobj(vectors) else vectors


def completed(basis: Array, full: Array) -> Array:
    """`full`, a unitary matrix whose first columns are `basis`."""
    return full.copy()


def freedom(rest: Array, g: Array = None) -> Array:
    """A divisor: 1 if `rest` is a single real column, which its basis determines, and otherwise NaN."""
    is_free = rest.shape[-1] > 1 or (np.iscomplexobj(rest) and rest.shape[-2] > 1)
    if is_free and g is not None and g.any():
        refuse(
            "the result uses the columns that complete a full SVD or QR factorisation, which are arbitrary",
            "Pass full_matrices=False or the reduced mode, and project with I - Q @ Q.T.",
        )
    return rest.real.dtype.type(np.nan if is_free else 1)


constant(freedom)


def _completion_tangent(d: Array, out: Array, basis: Array, full: Array) -> Array:
    rest = out[..., basis.shape[-1] :]
    return np.concatenate([d, -basis @ quotient(adjoint(d) @ rest, freedom(rest))], -1)


@general(completed, tangent=_completion_tangent, samples=())
def completion_pullback(g: Array, out: Array, basis: Array, full: Array) -> Products:
    count = basis.shape[-1]
    divisor = freedom(full[..., count:], g[..., count:])
    # Unused columns must not bring their NaN tangents.
    rest = np.where(divisor == 1, out[..., count:], full[..., count:])
    return (g[..., :count] - rest @ (adjoint(quotient(g[..., count:], divisor)) @ basis),)


def with_probe(values: Array, zeros_count: bool) -> Array:
    """`values`, and after them a probe. Its cotangent tells their pullback whether the vectors are in use."""
    return np.concatenate([values, np.zeros((*values.shape[:-1], 1), values.dtype)], -1)


def unmixed(g: Array, values: Array, zeros_count: bool) -> Array:
    """0, once it is certain that no undetermined vector may have been scaled by a function of its value.

    Where that function is 0, as `log` is at the identity, the vector looks unused, but its term is not 0.
    """
    is_tied = np.isnan(gaps(values)).any(-2) & np.isfinite(values).all(-1, keepdims=True)
    undetermined = is_tied | (zeros_count & (abs(values) <= resolution(values)[..., 0]))
    may_be_used = (g[..., :-1] != 0) | is_tied.all(-1, keepdims=True)
    if (undetermined & may_be_used & (g[..., -1:] != 0)).any():
        refuse(
            "the result combines the vectors of a factorisation with a repeated eigenvalue, or with a repeated or "
            "zero singular value, and has no derivative in those terms",
            "Take the values from eigvalsh, eigvals or svdvals, or use a function of the whole matrix "
            "(scipy.linalg.expm, logm, sqrtm, polar), or separate the values.",
        )
    return g.dtype.type(0)


constant(unmixed)


def _probe_tangent(d: Array, out: Array, values: Array, zeros_count: bool) -> Array:
    return np.concatenate([d, np.zeros_like(out[..., -1:])], -1)


@general(with_probe, tangent=_probe_tangent, samples=())
def probe_pullback(g: Array, out: Array, values: Array, zeros_count: bool) -> Products:
    return (g[..., :-1] + unmixed(g, values, zeros_count),)


def probing(vectors: Array, probed: Array) -> Array:
    return vectors.copy(order="K")


def _probing_tangent(d: Array, dprobed: Array, out: Array, vectors: Array, probed: Array) -> Array:
    return d


@general(probing, tangent=_probing_tangent, operands=2, samples=(), shape=Shape.AXES)
def probing_pullback(g: Array, out: Array, vectors: Array, probed: Array) -> Products:
    return g, np.zeros_like(probed) + (np.arange(probed.shape[-1]) == probed.shape[-1] - 1)
