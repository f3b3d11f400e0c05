"""Typed equivalents of the public methods of SciPy's own distributions, frozen or not.

They sort out arguments, supports and invalid parameters as the methods do, but with masks in place of subsets. The
value is found first. Where it varies, a formula supplies its derivatives. Elsewhere that formula is given a harmless
point, so that no derivative of any order meets an infinity.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import stats

from stadt.rules import methods
from stadt.rules.elementwise import has_integer_type, with_value
from stadt.rules.kinds import Array, static
from stadt.rules.methods import Binder, Equivalent, is_certain
from stadt.rules.scipy._hooks import is_inherited, is_scipys_family, is_unpatched
from stadt.rules.scipy._limits import as_doubles
from stadt.rules.scipy._standard import (
    DENSITIES,
    QUANTILES,
    TAILS,
    Recipe,
    Standard,
    computed,
    for_slopes,
    for_values,
    has_formula,
)

Continuous, Discrete = stats.rv_continuous, stats.rv_discrete
_Generic: Any = Continuous.__mro__[1]
_FrozenContinuous: Any = type(stats.norm())
_FrozenDiscrete: Any = type(stats.poisson(1))
_INITIALISER = _FrozenContinuous.__init__
_DOMAIN = ("_argcheck", "_get_support", "_support_mask", "_open_support_mask", "_nonzero")
_FREEZING = ("freeze", "__init__", "_updated_ctor_param", "_get_support")
_SETTINGS = ("a", "b", "shapes", "_parse_args.__func__.__code__.co_filename")
_GENERATED = "<string>"

Names = tuple[str, ...]

# What each function is below the support, and above it.
_LIMITS = {"cdf": (0.0, 1.0), "sf": (1.0, 0.0), "logcdf": (-np.inf, 0.0), "logsf": (0.0, -np.inf)}


def _shape_names(law: Any) -> Names:
    return tuple(law.shapes.replace(",", " ").split()) if law.shapes else ()


def _placing_names(law: Any) -> Names:
    return ("loc",) if isinstance(law, Discrete) else ("loc", "scale")


def _fits(shapes: Names, placing: Names, count: int, keywords: Names) -> bool:
    return count <= len(shapes + placing) and {*shapes[count:]} <= {*keywords} <= {*(shapes + placing)[count:]}


def _computes_in_doubles(point: Array, *parameters: Array) -> bool:
    """Narrower parameters would have SciPy round, or wrap, where this does not."""
    dtype = np.asarray(point).dtype
    is_real = dtype.kind in "biuf" and dtype.itemsize <= 8
    return is_real and all(np.asarray(parameter).dtype.char in "dilq" for parameter in parameters)


def _are_whole(*shapes: Array) -> bool:
    return all(map(has_integer_type, shapes))


static(_fits, _computes_in_doubles, _are_whole)


def _parsed(names: Names, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Array], Array, Array]:
    count = len(names)
    shapes = [args[place] if place < len(args) else keywords[names[place]] for place in range(count)]
    loc = args[count] if count < len(args) else keywords.get("loc", 0)
    return shapes, loc, args[count + 1] if count + 1 < len(args) else keywords.get("scale", 1)


def _all_positive(law: Any, *shapes: Array) -> Array:
    is_valid: Array = True
    for shape in shapes:
        is_valid = is_valid & (shape > 0)
    return is_valid


def _own_bounds(law: Any, *shapes: Array) -> tuple[Array, Array]:
    return law.a, law.b


def _interior(low: Array, high: Array, is_discrete: bool) -> Array:
    if is_discrete:
        return np.where(low != -np.inf, low, np.where(high != np.inf, high, 0.0))
    between = np.where(high != np.inf, 0.5 * (low + high), low + 1.0)
    return np.where(low != -np.inf, between, np.where(high != np.inf, high - 1.0, 0.5))


def _fixed_support(low: float, high: float, interior: float, law: Any, *shapes: Array) -> tuple[Array, ...]:
    return low, high, interior


def _varying_support(bounds: Recipe, is_discrete: bool, law: Any, *shapes: Array) -> tuple[Array, ...]:
    low, high = computed(bounds, law, *shapes)
    return low, high, _interior(low, high, is_discrete)


def _is_finite(x: Array) -> Array:
    """`np.isfinite` would count as a switch in an integrand, and one that has no levels."""
    return x * 0.0 == 0


def _only(mask: Array, shapes: list[Array]) -> list[Array]:
    return shapes if is_certain(mask) else [np.where(mask, shape, 1.0) for shape in shapes]


def _valued(varies: Array, equivalent: Array, value: Array) -> Array:
    """A number, if it has no axes."""
    part = np.where(varies, equivalent, 0.0)
    return with_value(part, value) if np.ndim(value) else with_value(part[()], value[()])


def _standardised(varies: Array, offset: Array, scale: Array, interior: Array) -> Array:
    return np.where(varies, np.where(varies, offset, 0.0) / scale, interior)


# Each of these takes recipes for the value and for the slopes, its options, and then the law, the point, the shapes,
# the location, the scale, where the parameters are valid, and the ends of the support with a point between them.


def _density(values: Recipe, slopes: Recipe, is_log: bool, is_open: bool, law: Any, *given: Any) -> Array:
    x, shapes, loc, scale, is_valid, (low, high, interior) = given
    offset, outside = x - loc, -np.inf if is_log else 0.0
    z = offset / scale
    inside = is_valid & ((low < z) & (z < high) if is_open else (low <= z) & (z <= high))
    height = _scaled(computed(values, law, z, *shapes), scale, is_log)
    value = np.where(inside, height, np.where(is_valid & (z == z), outside, law.badvalue))
    varies = inside & _is_finite(z + height) if is_log else inside & _is_finite(z + height) & (height != 0)
    equivalent = _scaled(computed(slopes, law, _standardised(varies, offset, scale, interior), *shapes), scale, is_log)
    return _valued(varies, equivalent, value)


def _scaled(height: Array, scale: Array, is_log: bool) -> Array:
    return height - np.log(scale) if is_log else height / scale


def _mass(values: Recipe, slopes: Recipe, is_log: bool, has_slope_at_zero: bool, law: Any, *given: Any) -> Array:
    k, shapes, loc, _, is_valid, (low, high, interior) = given
    z, outside = k - loc, -np.inf if is_log else 0.0
    count = np.floor(z)
    inside = is_valid & (low <= z) & (z <= high) & (count == z)
    mass = computed(values, law, np.where(inside, count, interior), *shapes)
    value = np.where(inside, mass, np.where(is_valid & (z == z), outside, law.badvalue))
    varies = inside & _is_finite(z + mass) & (is_log or has_slope_at_zero or mass != 0)
    equivalent = computed(slopes, law, np.where(varies, count, interior), *_only(varies, shapes))
    return _valued(varies, equivalent, value)


def _tail(
    values: Recipe, slopes: Recipe, below: float, above: float, is_discrete: bool, law: Any, *given: Any
) -> Array:
    x, shapes, loc, scale, is_valid, (low, high, interior) = given
    offset = x - loc
    z = offset / scale
    inside = is_valid & ((low <= z) & (z != -np.inf) if is_discrete else low < z) & (z < high)
    limit = np.where(is_valid & (z == z), np.where(z < high, below, above), law.badvalue)
    if is_discrete and below < 0:  # here SciPy does not look at the parameters
        limit = np.where(z >= high, above, limit)
    mass = computed(values, law, np.where(inside, z, interior), *shapes)
    varies = inside & _is_finite(mass)
    equivalent = computed(slopes, law, _standardised(varies, offset, scale, interior), *_only(varies, shapes))
    return _valued(varies, equivalent, np.where(inside, mass, limit))


def _quantile(values: Recipe, slopes: Recipe, at_low: float, law: Any, *given: Any) -> Array:
    """At a level of 0 or 1 it is an end of the support, and its slope in the level is NaN."""
    q, shapes, loc, scale, is_valid, (low, high, _) = given
    inner, end = is_valid & (q > 0) & (q < 1), np.where(q == at_low, low, high)
    level, is_known = np.where(inner, q, 0.5), (loc == loc) & (inner | (is_valid & ((q == 0) | (q == 1))))
    z = np.where(inner, computed(values, law, level, *shapes), end)
    value = np.where(is_known, z * scale + loc, law.badvalue)
    varies = is_known & _is_finite(value)
    at_end = varies & ~inner
    unknown = np.where(at_end, q, 0.0) * np.where(at_end, np.nan, 0.0)
    equivalent = np.where(inner, computed(slopes, law, level, *_only(inner & varies, shapes)), end + unknown)
    point = _valued(varies, equivalent, np.where(varies, z, 0.0))
    return _valued(varies, point * scale + loc, value)


def _method(plan: tuple[Any, ...], law: Any, point: Array, /, *args: Array, **keywords: Array) -> Array:
    function, check, support, names, placing, is_smooth = plan
    if not _fits(names, placing, len(args), tuple(keywords)):
        return NotImplemented
    given, loc, scale = _parsed(names, args, keywords)
    if not _computes_in_doubles(point, loc, scale, *given) or not (is_smooth or _are_whole(*given)):
        return NotImplemented
    shapes, width = [as_doubles(shape) for shape in given], as_doubles(scale)
    with np.errstate(all="ignore"):
        are_valid, has_width, ends = computed(check, law, *shapes), width > 0, computed(support, law, *shapes)
        shapes, [width] = _only(are_valid, shapes), _only(has_width, [width])
        return computed(function, law, as_doubles(point), shapes, loc, width, are_valid & has_width, ends)


def _is_as_made(law: Any, members: Names) -> bool:
    parser = getattr(getattr(vars(law).get("_parse_args"), "__func__", None), "__code__", None)
    is_generated = parser is not None and parser.co_filename == _GENERATED
    is_plain = is_generated and all(isinstance(end, (int, float)) for end in (law.a, law.b, law.badvalue))
    return is_plain and is_scipys_family(type(law)) and all(is_unpatched(law, name) for name in members)


def _domain_part(law: Any, name: str, default: Any) -> Standard:
    return Standard((default,)) if is_inherited(law, f"_{name}") else for_values(law, name)


def _masked(law: Any, name: str, *recipes: Recipe) -> Recipe | None:
    is_discrete, is_log = isinstance(law, Discrete), name.startswith("log")
    if name in QUANTILES:
        return _quantile, *recipes, float(name == "isf")
    if name in TAILS:
        return (_tail, *recipes, *_LIMITS[name], is_discrete) if is_inherited(law, "_open_support_mask") else None
    if is_discrete:
        return (_mass, *recipes, is_log, has_formula(law, name)) if is_inherited(law, "_nonzero") else None
    is_open = type(law)._support_mask is Continuous._open_support_mask
    return (_density, *recipes, is_log, is_open) if is_open or is_inherited(law, "_support_mask") else None


def _support(law: Any, bounds: Standard) -> Recipe:
    is_discrete = isinstance(law, Discrete)
    if not is_inherited(law, "_get_support"):
        return _varying_support, bounds.recipe, is_discrete
    with np.errstate(invalid="ignore"):
        return _fixed_support, law.a, law.b, float(_interior(law.a, law.b, is_discrete))


def _members_relied_on(law: Any, names: Names, *parts: Standard) -> Names | None:
    """`names`, and the methods that these parts call. None unless all are typed, and are as SciPy made them."""
    if any(part.arithmetic is None for part in parts):
        return None
    called = [function for part in parts for function in part.arithmetic or ()]
    members = (*names, *(function.__name__ for function in called if hasattr(type(law), function.__name__)))
    methods.FORMULAS.update(called)
    return members if _is_as_made(law, members) else None


def _equivalent(name: str, law: Any) -> Equivalent | None:
    hooks = _DOMAIN + tuple(f"_{hook}" for hook in (DENSITIES if name in DENSITIES else (*TAILS, *QUANTILES)))
    if not _is_as_made(law, hooks):
        return None
    values, slopes = for_values(law, name), for_slopes(law, name)
    check, bounds = _domain_part(law, "argcheck", _all_positive), _domain_part(law, "get_support", _own_bounds)
    members = _members_relied_on(law, hooks, values, slopes, check, bounds)
    masked = _masked(law, name, values.recipe, slopes.recipe)
    plan = masked, check.recipe, _support(law, bounds), _shape_names(law), _placing_names(law), slopes.is_smooth
    return Equivalent(_method, (plan,), members, _SETTINGS) if members and masked else None


def copy_of(law: Any) -> Any:
    """What a frozen distribution keeps as `dist`."""
    return type(law)(**law._updated_ctor_param())


def _freeze(plan: tuple[Any, ...], frozen: Any, copy: Any, law: Any, /, *args: Array, **keywords: Array) -> Any:
    support, names, placing = plan
    if type(frozen).__init__ is not _INITIALISER or not _fits(names, placing, len(args), tuple(keywords)):
        return NotImplemented
    frozen.args, frozen.kwds, frozen.dist = args, keywords, copy
    frozen.a, frozen.b = computed(support, law, *_parsed(names, args, keywords)[0])
    return frozen


def _frozen_equivalent(law: Any) -> Equivalent | None:
    if not _is_as_made(law, _FREEZING) or not is_inherited(law, "freeze") or has_formula(law, "get_support"):
        return None
    support = _domain_part(law, "get_support", _own_bounds)
    plan = support.recipe, _shape_names(law), _placing_names(law)
    members = _members_relied_on(law, _FREEZING, support)
    return Equivalent(_freeze, (plan,), members, _SETTINGS) if members else None


def _frozen_class(law: Any) -> Any:
    return _FrozenDiscrete if isinstance(law, Discrete) else _FrozenContinuous


def _with_kept_arguments(name: str, frozen: Any, point: Array, /) -> Array:
    return getattr(frozen.dist, name)(point, *frozen.args, **frozen.kwds)


for _base, _frozen, _names in (
    (Continuous, _FrozenContinuous, (*DENSITIES[:2], *TAILS, *QUANTILES)),
    (Discrete, _FrozenDiscrete, (*DENSITIES[2:], *TAILS)),
):
    for _name in _names:
        methods.EQUIVALENTS[getattr(_base, _name)] = functools.partial(_equivalent, _name)
        methods.FORWARDERS[getattr(_frozen, _name)] = _with_kept_arguments
for _freezer in (_Generic.__call__, _Generic.freeze):
    methods.BINDERS[_freezer] = Binder(_frozen_equivalent, _frozen_class, copy_of)
