"""Where a factorisation is not unique: tied values, the phases of vectors, and the rest of a basis.

A vector that is not determined has no derivative. It does no harm while it is unused. If it is used,
reverse mode refuses. Forward mode cannot know what will be used, so it gives the vector the tangent NaN,
and refuses a result whose tangent is nothing else.
"""

from __future__ import annotations

import numpy as np

from stadt.ops.traits import Trait
from stadt.rules.batching import as_it_is
from stadt.rules.elementwise import with_value
from stadt.rules.kinds import Array, Products, Shape, constant, elementwise, general
from stadt.rules.linalg.matrices import adjoint
from stadt.runtime.language import refuse
from stadt.runtime.undetermined import require_determined, undetermined

_ROUNDINGS = 32  # LAPACK returns equal values up to about this many roundings of the largest apart
_LOSS = 0.32  # a gap of this power of the precision costs a second derivative all but a third of its digits
ANY_ORDER = 1000


def quotient(x: Array, divisor: Array) -> Array:
    """`x / divisor`, where 0 stays 0 even if the divisor is NaN."""
    with np.errstate(invalid="ignore"):
        return np.where(x == 0, 0, x / divisor)[()]


@elementwise(quotient, at=(0.3, 0.8), traits=Trait.BROADCASTS)
def divided(d: Array, out: Array, x: Array, divisor: Array) -> Products:
    return quotient(d, divisor), -quotient(d * out, divisor)


def resolution(values: Array) -> Array:
    """The least difference among these eigenvalues or singular values that is more than rounding."""
    return _ROUNDINGS * np.finfo(values.dtype).eps * abs(values).max(-1, initial=0)[..., None, None]


constant(resolution, undetermined)


def nonzero_or_nan(divisors: Array, values: Array) -> Array:
    return np.where(np.abs(divisors) <= resolution(values), undetermined(values), divisors)


def gaps(values: Array) -> Array:
    """`values[j] - values[i]` as a divisor: NaN at a tie, and infinite on the diagonal."""
    differences = nonzero_or_nan(values[..., None, :] - values[..., None], values)
    return np.where(np.eye(values.shape[-1], dtype=bool), np.inf, differences)


def determined(divisors: Array, g: Array, values: Array) -> Array:
    """0, once it is certain that no column of `g` needs one that is NaN."""
    is_tied = np.isnan(divisors).any(-2) & np.isfinite(values).all(-1, keepdims=True)
    if (is_tied & (g != 0).any(-2)).any():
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


def vanishing(a: Array, orders: int) -> Array:
    """0, with so many `orders` of derivative in `a`. One more is refused."""
    if orders < 0:
        refuse(
            "the result has no derivative of this order, or none that has a rule, at repeated or nearly equal "
            "eigenvalues or singular values, or at a zero singular value",
            "Treat tied values and their vectors alike, or use a function of the whole matrix (trace, det, "
            "scipy.linalg.expm, logm, sqrtm, polar), or separate the values.",
        )
    return a.real.dtype.type(0)


def _vanishing_tangent(d: Array, out: Array, a: Array, orders: int) -> Array:
    return vanishing(a, orders - 1)


@general(vanishing, tangent=_vanishing_tangent, samples=())
def vanishing_pullback(g: Array, out: Array, a: Array, orders: int) -> Products:
    return (np.zeros_like(a) + vanishing(a, orders - 1),)


def unless_tied(a: Array, is_tied: Array) -> Array:
    """0, which has no derivative in `a` if anything `is_tied`."""
    return vanishing(a, 0 if is_tied.any() else ANY_ORDER)


def closeness(values: Array) -> Array:
    """The gap between each two values, relative to the larger."""
    sizes = abs(values)
    larger = np.maximum(sizes[..., None], sizes[..., None, :])
    apart = np.eye(values.shape[-1], dtype=bool) | (larger == 0)
    return np.where(apart, np.inf, abs(values[..., None] - values[..., None, :]) / np.where(apart, 1, larger))


def lost_gaps(values: Array) -> Array:
    """Where terms over a gap may be so large that what is left of their sum is mostly rounding."""
    return closeness(values) <= np.finfo(values.dtype).eps ** (2 * _LOSS)


def further_orders(g: Array, values: Array) -> int:
    """How many orders of derivative a pullback of `g` keeps if close vectors' terms cancel. -1 loses its own."""
    used = (g != 0).any(-2)
    closest = np.min(closeness(values), initial=np.inf, where=used[..., None] & used[..., None, :])
    bound = np.finfo(values.dtype).eps ** _LOSS
    return -1 if closest <= bound**2 else 0 if closest <= bound else ANY_ORDER


def result_of_spectrum(result: Array) -> Array:
    """`result`, whose tangent is refused if it is nothing but NaN."""
    return result.copy(order="K") if isinstance(result, np.ndarray) else result


def require_number(d: Array) -> bool:
    require_determined([d])
    return False


constant(lost_gaps, further_orders, require_number)


def _result_tangent(d: Array, out: Array, result: Array) -> Array:
    return d + require_number(d)


@general(result_of_spectrum, tangent=_result_tangent, samples=(), shape=Shape.AXES, batching=as_it_is)
def result_pullback(g: Array, out: Array, result: Array) -> Products:
    return (g,)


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
    return undetermined(rest) if is_free else rest.real.dtype.type(1)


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
