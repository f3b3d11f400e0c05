"""The moments and the entropy of a distribution at location 0 and scale 1, as functions of its shapes.

Each is a closed form, from the table or SciPy's own, or else a sum over the density.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array
from stadt.rules.scipy._expectations import columns, masses, require_agreement
from stadt.rules.scipy._hooks import arithmetic_in, chooses, is_inherited, is_scipys_family, is_unpatched
from stadt.rules.standard.deferred import is_active, plainly, require_constant

_NAMES = ("mean", "var", "skew", "kurtosis")

# The mean and the variance, where SciPy's hook has branches.
_MOMENTS: dict[type, Callable[..., Any]] = {
    type(stats.poisson): lambda mu: (mu, mu),
    type(stats.bernoulli): lambda p: (p, p * (1 - p)),
    type(stats.binom): lambda n, p: (n * p, n * p * (1 - p)),
    type(stats.geom): lambda p: (1 / p, (1 - p) / (p * p)),
    type(stats.nbinom): lambda n, p: (n * (1 - p) / p, n * (1 - p) / (p * p)),
    type(stats.t): lambda df: (np.zeros(df.shape), 1 / (1 - 2 / df)),
    type(stats.pareto): lambda b: (b / (b - 1), b / ((b - 1) ** 2 * (b - 2))),
    type(stats.lomax): lambda c: (1 / (c - 1), c / ((c - 1) ** 2 * (c - 2))),
    type(stats.genpareto): lambda c: (1 / (1 - c), 1 / ((1 - c) ** 2 * (1 - 2 * c))),
    type(stats.invgamma): lambda a: (1 / (a - 1), 1 / ((a - 1) ** 2 * (a - 2))),
    type(stats.betaprime): lambda a, b: (a / (b - 1), a * (a + b - 1) / ((b - 1) ** 2 * (b - 2))),
    type(stats.f): lambda m, n: (n / (n - 2), 2 * n * n * (m + n - 2) / (m * (n - 2) ** 2 * (n - 4))),
    type(stats.yulesimon): lambda a: (a / (a - 1), a * a / ((a - 1) ** 2 * (a - 2))),
    type(stats.zipf): lambda a: _from_raw(*[special.zeta(a - k, 1) / special.zeta(a, 1) for k in (1, 2)]),
}
# Their `_stats` and `_entropy` are right in the shapes, though they are more than plain arithmetic.
_READ = tuple(type(law) for law in (stats.beta, stats.chi2, stats.gamma, stats.lognorm))


def _from_raw(first: Array, second: Array) -> tuple[Array, Array]:
    return first, second - first * first


def _has_closed_form(law: Any, name: str, shapes: list[Array]) -> bool:
    cls, hook = type(law), "_entropy" if name == "entropy" else "_stats"
    if is_inherited(law, hook) or not is_unpatched(law, hook):
        return False
    arithmetic = arithmetic_in(getattr(cls, hook), cls)
    if cls not in _READ and (arithmetic is None or any(map(chooses, arithmetic)) or law._stats_has_moments):
        return False
    return name == "entropy" or law._stats(*shapes)[_NAMES.index(name)] is not None


def _value(law: Any, what: str | int, shapes: list[Array]) -> Array:
    if isinstance(what, int):
        return np.asarray(law.moment(what, *shapes))
    return np.asarray(law.entropy(*shapes) if what == "entropy" else law.stats(*shapes, moments=what[0]))


def _summed(law: Any, what: str | int, shapes: list[Array], value: Array) -> Array:
    nodes, mass, log = masses(law, columns(*shapes)[1])
    nodes = np.where(np.abs(nodes) < 1e30, nodes, np.where(mass > 0, nodes, 0))
    if what == "entropy":
        if isinstance(law, stats.rv_discrete) and np.any(value == 0):
            require_constant("the entropy of a count that is certain, where its slope is infinite", shapes)
        terms = -mass * log
    elif what == "mean" or isinstance(what, int):
        terms = mass * nodes ** (1 if what == "mean" else what)
    else:
        offsets = nodes - np.sum(mass * nodes, 1, keepdims=True)
        terms = mass * offsets * offsets
        if what != "var":
            offsets = offsets / np.sqrt(np.sum(terms, 1, keepdims=True))
            terms = mass * offsets**3 if what == "skew" else mass * (offsets**4 - 3)
    found = np.sum(terms, 1)
    plainly(require_agreement, found, value, np.sum(np.abs(terms), 1) + (what == "entropy"), law)
    return found


def _formula(law: Any, what: Any, shapes: list[Array], value: Array) -> Array:
    if type(law) in _MOMENTS and what in _NAMES[:2]:
        with np.errstate(divide="ignore"):  # the other one may be infinite
            return _MOMENTS[type(law)](*shapes)[_NAMES.index(what)]
    if isinstance(what, int) or not plainly(_has_closed_form, law, what, shapes):
        return _summed(law, what, shapes, value)
    return np.vectorize(law._entropy, "d")(*shapes) if what == "entropy" else law._stats(*shapes)[_NAMES.index(what)]


def statistic(law: Any, what: str | int, shapes: list[Array]) -> Array:
    """By its name, or a raw moment by its order. One that is infinite or undefined is constant."""
    require_constant(f"the attributes of a distribution, in the moments of {law.name}", law)
    value = plainly(_value, law, what, shapes)
    if not is_scipys_family(type(law)):
        require_constant(f"the shape parameters in the moments of {law.name}, which is not SciPy's own", shapes)
    exists = np.isfinite(value)
    if not is_active(shapes) or not np.any(exists):
        return value
    whole = np.array(value, float)
    whole[exists] = _formula(law, what, [(shape + np.zeros(value.shape))[exists] for shape in shapes], value[exists])
    return whole


def raw_moment(law: Any, order: int, shapes: list[Array]) -> Array:
    if order > 2:
        return statistic(law, order, shapes)
    centre = statistic(law, "mean", shapes)
    return centre if order == 1 else centre * centre + statistic(law, "var", shapes)
