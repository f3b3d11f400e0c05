"""Sums and integrals of a distribution's density, on nodes that follow the ends of its support as the shapes change.

Each takes the shapes as columns, and gives a row of nodes for each. Its user must check a result against SciPy's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from stadt.rules.kinds import Array
from stadt.rules.scipy._families import slopes_of
from stadt.rules.scipy._hooks import is_inherited
from stadt.rules.scipy._quadrature import tanh_sinh
from stadt.rules.scipy._standard import Recipe, computed, for_slopes, standard
from stadt.rules.standard.deferred import held, plainly
from stadt.runtime.language import refuse

_STEP, _MOST_COUNTS, _AGREEMENT = 1 / 40, 1_000_000, 1e-7
SHARES, _SLOPES = tanh_sinh(np.arange(-180, 181) * _STEP)
WEIGHTS = _STEP * _SLOPES

# Where a density is not smooth, in order, and the ends of the support where SciPy's are wider.
KINKS: dict[type, Callable[..., Any]] = {
    type(stats.triang): lambda c: (c,),
    type(stats.trapezoid): lambda c, d: (c, d),
    type(stats.crystalball): lambda beta, m: (-beta,),
    type(stats.laplace_asymmetric): lambda kappa: (0.0,),
    type(stats.skewcauchy): lambda a: (0.0,),
}
ENDS: dict[type, Callable[..., Any]] = {}


def columns(*arrays: Array) -> tuple[tuple[int, ...], list[Array]]:
    """The shape that they broadcast to, and each as a column."""
    shape = np.broadcast_shapes(*[np.shape(array) for array in arrays])
    return shape, [(np.zeros(shape) + array).reshape(-1, 1) for array in arrays]


def require_agreement(found: Array, value: Array, size: Array, law: Any) -> None:
    if not np.all(np.abs(found - value) <= _AGREEMENT * size):
        refuse(
            f"the derivative in the shapes of scipy.stats.{law.name} is an integral, which does not converge here",
            "Its tail is too heavy or its peak too sharp. Write the closed form, or keep the shapes constant.",
        )


def _support_recipe(law: Any) -> Recipe:
    """It may treat a shape apart, since there the end is infinite."""
    return for_slopes(law, "get_support").recipe


def _ends(law: Any, shapes: list[Array]) -> Any:
    if type(law) in ENDS:
        return ENDS[type(law)](*shapes)
    if is_inherited(law, "_get_support"):
        return law.a, law.b
    return computed(plainly(_support_recipe, law), law, *shapes)


def _toward(anchor: Array, end: Array, width: Array) -> tuple[Array, Array]:
    """Nodes and weights. Half of them are within `width` of the anchor, however far the end is."""
    is_endless = np.isinf(end)
    gap = np.where(is_endless, 1, np.where(is_endless, 0, end) - anchor)
    stretch = np.where(is_endless, 0, np.minimum(width / np.maximum(np.abs(held(gap)), width), 1))
    reach, rest = np.where(is_endless, np.sign(end) * width, gap * stretch), SHARES[::-1]
    below = SHARES * stretch + rest
    from_end = np.where(is_endless, 0, end) - gap * (rest / below)
    nodes = np.where(SHARES * stretch > rest, from_end, anchor + reach * (SHARES / below))
    return nodes, reach * np.sign(reach) * (WEIGHTS / below**2)


def _where(mask: Array, law: Any, name: str, nodes: Array, shapes: list[Array]) -> Array:
    found = np.zeros(mask.shape)
    found[mask] = standard(law, name, nodes[mask], [(shape + np.zeros(mask.shape))[mask] for shape in shapes])
    return found


def _has_density(law: Any, nodes: Array, shapes: list[Array]) -> Array:
    low, high = _ends(law, shapes)
    with np.errstate(all="ignore"):
        return (low < nodes) & (nodes < high) & (np.abs(_where(np.isfinite(nodes), law, "logpdf", nodes, shapes)) < 700)


def _weighed(law: Any, nodes: Array, weights: Array, shapes: list[Array]) -> tuple[Array, Array]:
    mask = plainly(_has_density, law, nodes, shapes)
    log = _where(mask, law, "logpdf", nodes, shapes)
    return np.where(mask, np.exp(log) * weights, 0), log


def _middle(law: Any, shapes: list[Array]) -> tuple[Array, Array]:
    return law.ppf(0.5, *shapes), law.ppf(0.75, *shapes) - law.ppf(0.25, *shapes)


def _counts(law: Any, shapes: list[Array]) -> tuple[Array, Array]:
    """All that matter, and which are possible."""
    (low, high), mean, reach = law.support(*shapes), law.mean(*shapes), 60 * law.std(*shapes) + 60
    first, last = np.maximum(low, np.floor(mean - reach)), np.minimum(high, mean + reach)
    nodes = first + np.arange(np.fmin(np.max(last - first) + 1, _MOST_COUNTS))
    return nodes, nodes <= high


def masses(law: Any, shapes: list[Array]) -> tuple[Array, Array, Array]:
    """Nodes, the mass that each stands for, and the logarithm of the density there."""
    if isinstance(law, stats.rv_discrete):
        counts, are_possible = plainly(_counts, law, shapes)
        chances = _where(are_possible, law, "pmf", counts, shapes)
        return counts, chances, np.log(np.where(chances > 1e-150, chances, 1))
    (median, width), (low, high) = plainly(_middle, law, shapes), _ends(law, shapes)
    anchors = KINKS[type(law)](*shapes) if type(law) in KINKS else (median,)
    parts = [_toward(anchor, end, width) for anchor, end in zip((anchors[0], *anchors), (low, *anchors[1:], high))]
    nodes, weights = np.concatenate([part[0] for part in parts], 1), np.concatenate([part[1] for part in parts], 1)
    return nodes, *_weighed(law, nodes, weights, shapes)


def _nearer_tail(law: Any, x: Array, shapes: list[Array]) -> tuple[Array, Array, Array]:
    """Whether it is the lower one, its mass, and about how far it reaches."""
    below = law.cdf(x, *shapes)
    mass = np.where(below < 0.5, below, law.sf(x, *shapes))
    with np.errstate(all="ignore"):
        width = mass / law.pdf(x, *shapes)
    return below < 0.5, mass, np.where(np.isfinite(width) & (width > 0), width, 1)


def _integrated_tail(law: Any, is_lower: bool, x: Array, *shapes: Array) -> Array:
    shape, (point, *parameters) = columns(x, *shapes)
    (is_low, value, width), (low, high) = plainly(_nearer_tail, law, point, parameters), _ends(law, parameters)
    nodes, weights = _toward(point, np.where(is_low, low, high), width)
    mass = np.sum(_weighed(law, nodes, weights, parameters)[0], 1, keepdims=True)
    plainly(require_agreement, mass, value, value + 0.2, law)  # SciPy's own quadrature has an absolute error
    return np.where(is_low == is_lower, mass, 1 - mass).reshape(shape)


def integrate_tails(law: Any) -> None:
    """For a family whose distribution function has no formula."""
    slopes_of(law, "cdf")(lambda x, *shapes: _integrated_tail(law, True, x, *shapes))
    slopes_of(law, "sf")(lambda x, *shapes: _integrated_tail(law, False, x, *shapes))


def sum_tails(law: Any) -> None:
    """Likewise, for counts."""

    @slopes_of(law, "cdf")
    def distribution(k: Array, *shapes: Array) -> Array:
        shape, (last, *parameters) = columns(k, *shapes)
        counts = np.arange(law.a, np.max(held(last), initial=law.a) + 1) + np.zeros(last.shape)
        return np.sum(_where(counts <= last, law, "pmf", counts, parameters), 1).reshape(shape)

    slopes_of(law, "sf")(lambda k, *shapes: 1 - distribution(k, *shapes))
