"""The functions of a distribution at location 0 and scale 1, inside its support.

Each is a formula from the table, a hook of the distribution's own, or follows from another of them. The way to the
best derivative need not be the way to SciPy's value.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from stadt.rules.kinds import Array
from stadt.rules.scipy import _counts  # noqa: F401
from stadt.rules.scipy._families import FORMULAS, SMOOTH_IN_SHAPES, VALUES
from stadt.rules.scipy._hooks import arithmetic_in, chooses, is_inherited, is_scipys_family, is_unpatched
from stadt.rules.standard.deferred import plainly, require_constant

# A function and its first arguments. Unlike a closure, it is a constant through and through.
Recipe = tuple[Any, ...]
DENSITIES = ("pdf", "logpdf", "pmf", "logpmf")
TAILS = ("cdf", "logcdf", "sf", "logsf")
QUANTILES = ("ppf", "isf")
_OTHER_TAIL = {"logcdf": "sf", "logsf": "cdf"}


@dataclass(frozen=True)
class Standard:
    """`computed(recipe, law, z, *shapes)` is the function."""

    recipe: Recipe
    is_smooth: bool = True  # in the shapes too
    arithmetic: tuple[Any, ...] | None = ()  # SciPy's functions that it calls; None unless it comes out typed


def _is_smooth(cls: type) -> bool:
    """SciPy's hooks often treat one value of a shape apart, where the derivative in it would come out 0."""
    return cls in SMOOTH_IN_SHAPES or not any(map(is_scipys_family, cls.__mro__))


def has_formula(law: Any, name: str) -> bool:
    """Whether the table has one, and the hooks that it stands for are SciPy's."""
    hooks = next((group for group in (DENSITIES, TAILS) if name in group), (name,))
    return (type(law), name) in FORMULAS and all(is_unpatched(law, f"_{hook}") for hook in hooks)


def _is_defined(law: Any, name: str) -> bool:
    return has_formula(law, name) or not is_inherited(law, f"_{name}")


def computed(recipe: Recipe, law: Any, *args: Array) -> Array:
    return recipe[0](*recipe[1:], law, *args)


def _tabled(formula: Callable[..., Array], law: Any, *args: Array) -> Array:
    return formula(*args)


def _tabled_at_count(formula: Callable[..., Array], law: Any, k: Array, *shapes: Array) -> Array:
    return formula(np.floor(k), *shapes)


def _hooked(name: str, law: Any, *args: Array) -> Array:
    return getattr(law, name)(*args)


def _composed(outer: Callable[..., Array], inner: Recipe, law: Any, *args: Array) -> Array:
    return outer(computed(inner, law, *args))


def _reflected(quantile: Recipe, law: Any, q: Array, *shapes: Array) -> Array:
    return computed(quantile, law, 1 - q, *shapes)


def _log_of_tail(tail: Recipe, other: Recipe, law: Any, *args: Array) -> Array:
    """Near 1, the other tail has the digits."""
    mass = computed(tail, law, *args)
    return np.where(mass < 0.5, np.log(mass), np.log1p(-computed(other, law, *args)))


def _complement(mass: Array) -> Array:
    return 1 - mass


def _then(outer: Callable[..., Array], inner: Standard) -> Standard:
    return replace(inner, recipe=(_composed, outer, inner.recipe))


def _from_table(law: Any, name: str, formula: Callable[..., Array] | None) -> Standard:
    reading = _tabled_at_count if isinstance(law, stats.rv_discrete) and name in TAILS else _tabled
    return Standard((reading, formula), arithmetic=() if formula else None)


def _from_hook(law: Any, name: str) -> Standard:
    cls, recipe = type(law), (_hooked, f"_{name}")
    arithmetic = arithmetic_in(getattr(cls, f"_{name}"), cls) if is_unpatched(law, f"_{name}") else None
    if arithmetic is None:
        return Standard(recipe, _is_smooth(cls), None)
    return Standard(recipe, _is_smooth(cls) or not any(map(chooses, arithmetic)), tuple(arithmetic))


def _from_others(law: Any, name: str, other: Callable[[Any, str], Standard]) -> Standard:
    """Or else from its hook."""
    is_scipys = is_scipys_family(type(law)) and is_unpatched(law, f"_{name}") and is_unpatched(law, f"_log{name}")
    if name in ("pdf", "pmf") and is_scipys and _is_defined(law, f"log{name}"):
        return _then(np.exp, other(law, f"log{name}"))
    if name.startswith("log") and not _is_defined(law, name):
        return _then(np.log, other(law, name.removeprefix("log")))
    if name == "sf" and not _is_defined(law, name):
        return _then(_complement, other(law, "cdf"))
    if name == "isf" and not _is_defined(law, name):
        return replace(quantile := other(law, "ppf"), recipe=(_reflected, quantile.recipe))
    return _from_hook(law, name)


def for_slopes(law: Any, name: str) -> Standard:
    if has_formula(law, name):
        return _from_table(law, name, FORMULAS[type(law), name])
    return _from_others(law, name, for_slopes)


def for_values(law: Any, name: str) -> Standard:
    """If it is typed, it gives SciPy's values up to rounding."""
    if has_formula(law, name):
        return _from_table(law, name, VALUES.get((type(law), name), FORMULAS[type(law), name]))
    is_own = not is_inherited(law, f"_{name}") and not (name == "pdf" and has_formula(law, "logpdf"))
    if is_own and (own := _from_hook(law, name)).arithmetic is not None:
        return own
    if name in _OTHER_TAIL and not _is_defined(law, name) and not isinstance(law, stats.rv_discrete):
        tail, other = for_values(law, name.removeprefix("log")), for_values(law, _OTHER_TAIL[name])
        both = None if tail.arithmetic is None or other.arithmetic is None else tail.arithmetic + other.arithmetic
        return Standard((_log_of_tail, tail.recipe, other.recipe), arithmetic=both)
    return _from_others(law, name, for_values)


def standard(law: Any, name: str, z: Array, shapes: list[Array]) -> Array:
    """The function for its derivatives, in a rule that is used only when something is active."""
    recipe, is_smooth = plainly(_parts_of_standard, law, name)
    if not is_smooth:
        require_constant(f"the shape parameters of scipy.stats.{law.name}", shapes)
    return computed(recipe, law, z, *shapes)


def _parts_of_standard(law: Any, name: str) -> tuple[Recipe, bool]:
    found = for_slopes(law, name)
    return found.recipe, found.is_smooth
