"""Densities, distribution functions and quantiles of `scipy.stats`.

The public methods, which sort out supports and bad arguments, supply the value. The derivative comes
from a formula here, or else from the source of the hook that a distribution defines, such as `_logpdf`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from stadt.rules.kinds import Array, sample
from stadt.rules.references import MOVERS
from stadt.rules.scipy import _distributions, _gaussians, _multivariate, _noncentral, _orthants, _powers, _rarer  # noqa: F401
from stadt.rules.scipy._limited_order import NEWTON_STEPS, to_limited_order
from stadt.rules.scipy._moments import raw_moment, statistic
from stadt.rules.scipy._standard import has_formula, standard
from stadt.rules.standard.deferred import derivative_of, held, matched, pinned, plainly, require_constant, when_active
from stadt.rules.switches import switches
from stadt.runtime.language import refuse

Continuous, Discrete = stats.rv_continuous, stats.rv_discrete
_Frozen: Any = type(stats.norm()).__mro__[-2]


def parsed(law: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """The shapes, location and scale. SciPy generates this parser, so it has no source."""
    return law._parse_args(*args, **keywords)


MOVERS.add(parsed)


def _varying(law: Any, name: str, value: Array, x: Array, shapes: Any, loc: Array, scale: Array) -> Array:
    """Where a function is not constant, as it is off the support and at infinity."""
    low, high = law._get_support(*map(np.asarray, shapes))
    with np.errstate(all="ignore"):
        z = (np.asarray(x) - loc) / scale
    if name == "pmf" and has_formula(law, name):  # a possible count's chance has a slope even where it is 0
        inside = (low <= z) & (z <= high) & (z == np.floor(z)) & np.isfinite(z)
    elif name.endswith(("pdf", "pmf")):
        inside = np.isfinite(z) & (name.startswith("log") | (value != 0))
    else:
        inside = ((low <= z) if isinstance(law, Discrete) else (low < z)) & (z < high)
    return np.asarray(inside & np.isfinite(value))


@switches(_varying, takes_objects=True)
def _within_support(law: Any, name: str, value: Array, x: Array, shapes: Any, loc: Array, scale: Array) -> Array:
    low, high = law._get_support(*shapes)
    z = (np.asarray(x) - loc) / scale
    return np.append(z - low, high - z)


def _chosen(x: Array, mask: Array) -> Array:
    return np.full(mask.shape, np.asarray(x))[mask]


def _scattered(part: Array, mask: Array, value: Array, name: str) -> Array:
    whole = np.array(value, float)
    whole[mask] = part
    return matched(whole[()], value, name)


def _evaluating(method: Callable[..., Array]) -> Callable[..., Array]:
    name = method.__name__

    def rule(law: Any, /, *args: Any, **keywords: Any) -> Array:
        value = plainly(method, law, *args, **keywords)
        x = args[0] if args else keywords.pop("k" if isinstance(law, Discrete) else "x")
        shapes, loc, scale = parsed(law, args[1:], keywords)
        mask = plainly(_varying, law, name, value, x, shapes, loc, scale)
        width = _chosen(scale, mask)
        z = (_chosen(x, mask) - _chosen(loc, mask)) / width
        point = np.floor(z) if isinstance(law, Discrete) else z
        part = standard(law, name, point, [_chosen(shape, mask) for shape in shapes])
        if name == "pdf":
            part = part / width
        if name == "logpdf":
            part = part - np.log(width)
        return _scattered(part, mask, value, name)

    return rule


def _inverting(method: Callable[..., Array], forward: str, sign: int) -> Callable[..., Array]:
    def rule(law: Any, /, q: Array, *args: Any, **keywords: Any) -> Array:
        value = plainly(method, law, q, *args, **keywords)
        shapes, loc, scale = parsed(law, args, keywords)
        mask = np.asarray(np.isfinite(value))
        levels, parameters = _chosen(q, mask), [_chosen(shape, mask) for shape in shapes]
        solution = z = plainly(method, law, levels, *parameters)
        slope = sign * plainly(law.pdf, solution, *parameters)
        inner = (levels > 0) & (levels < 1)
        if not np.all(inner):
            require_constant("a quantile at 0 or 1, other than in its location and scale", q, shapes, law)
        else:
            for _ in range(NEWTON_STEPS):
                z = pinned(z - (standard(law, forward, z, parameters) - levels) / slope, solution)
        part = _chosen(loc, mask) + _chosen(scale, mask) * to_limited_order(z)
        return _scattered(part, mask, value, method.__name__)

    return rule


for _name in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"):
    when_active(getattr(Continuous, _name))(_evaluating(getattr(Continuous, _name)))
for _name in ("pmf", "logpmf", "cdf", "logcdf", "sf", "logsf"):
    when_active(getattr(Discrete, _name))(_evaluating(getattr(Discrete, _name)))
when_active(Continuous.ppf)(_inverting(Continuous.ppf, "cdf", 1))
when_active(Continuous.isf)(_inverting(Continuous.isf, "sf", -1))


def _placed(law: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Array, Array]:
    shapes, loc, scale = parsed(law, args, keywords)
    return [np.asarray(shape) for shape in shapes], np.asarray(loc), np.asarray(scale)


@derivative_of(Continuous.mean)
def mean(law: Any, /, *args: Any, **keywords: Any) -> Array:
    shapes, loc, scale = _placed(law, args, keywords)
    return loc + scale * statistic(law, "mean", shapes)


@derivative_of(Continuous.var)
def variance(law: Any, /, *args: Any, **keywords: Any) -> Array:
    shapes, loc, scale = _placed(law, args, keywords)
    return np.zeros(loc.shape) + scale * scale * statistic(law, "var", shapes)


@derivative_of(Continuous.std)
def deviation(law: Any, /, *args: Any, **keywords: Any) -> Array:
    return np.sqrt(variance(law, *args, **keywords))


@when_active(Continuous.stats)
def summary(law: Any, /, *args: Any, moments: str = "mv", **keywords: Any) -> Any:
    value = plainly(law.stats, *args, moments=moments, **keywords)
    found = [law.mean(*args, **keywords)] if "m" in moments else []
    found += [law.var(*args, **keywords)] if "v" in moments else []
    shapes, loc, scale = _placed(law, args, keywords)
    for name in [name for name in ("skew", "kurtosis") if name[0] in moments]:
        found.append(np.zeros(np.broadcast_shapes(loc.shape, scale.shape)) + statistic(law, name, shapes))
    return matched(tuple(found) if isinstance(value, tuple) else found[0], value, "stats")


@derivative_of(Continuous.moment)
def moment(law: Any, /, order: int, *args: Any, **keywords: Any) -> Array:
    shapes, loc, scale = _placed(law, args, keywords)
    total = np.zeros(np.broadcast_shapes(scale.shape, *[shape.shape for shape in shapes])) + loc**order
    for k in range(1, int(order) + 1):
        total = total + math.comb(int(order), k) * loc ** (order - k) * scale**k * raw_moment(law, k, shapes)
    return total


@derivative_of(Continuous.entropy)
def differential_entropy(law: Any, /, *args: Any, **keywords: Any) -> Array:
    shapes, loc, scale = _placed(law, args, keywords)
    return np.zeros(loc.shape) + np.log(scale) + statistic(law, "entropy", shapes)


@when_active(Continuous.rvs)
def draw(law: Any, /, *args: Any, size: Any = None, random_state: Any = None, **keywords: Any) -> Array:
    if isinstance(law, Discrete):
        refuse("a draw from a discrete distribution has no derivative", "Draw with constant parameters.")
    if len(args) > law.numargs + 2:
        args, size = args[:-1], args[-1]
    shapes, loc, scale = _placed(law, args, keywords)
    require_constant(f"the shape parameters in a draw from scipy.stats.{law.name}", shapes, law)
    origin = np.zeros(np.broadcast_shapes(loc.shape, scale.shape))
    if np.any(scale <= 0):  # an error, or no draw at all
        value = plainly(law.rvs, *args, size=size, random_state=random_state, **keywords)
        require_constant("the scale of a draw where it is zero", scale)
        return pinned(loc + np.zeros(np.shape(value)), value)
    return plainly(law.rvs, *shapes, loc=origin, size=size, random_state=random_state) * scale + loc


@when_active(_Frozen.__init__)
def freeze(frozen: Any, law: Any, /, *args: Any, **keywords: Any) -> None:
    """It keeps its arguments as they are, and its methods pass them on."""
    require_constant("the attributes of a distribution that is frozen", law)
    plainly(_Frozen.__init__, frozen, law, *args, **keywords)
    frozen.a, frozen.b = frozen.dist._get_support(*parsed(law, args, keywords)[0])


@derivative_of(stats.entropy, samples=[sample((2, 3)), sample((3,), (3,), base=2)])
def entropy(pk: Array, qk: Array = None, base: Any = None, axis: int = 0) -> Array:
    p = np.asarray(pk) if qk is None else np.asarray(pk) + np.zeros(np.shape(qk))
    p = p / np.sum(p, axis, keepdims=True)
    absent = held(p) == 0  # its infinite slope would spoil the others' through the sum
    if qk is None:
        terms = special.entr(np.where(absent, 1, p))
    else:
        q = np.asarray(qk) + np.zeros(p.shape)
        terms = special.rel_entr(np.where(absent, 1, p), np.where(absent, 1, q / np.sum(q, axis, keepdims=True)))
    return np.sum(terms, axis) / (1 if base is None else np.log(base))
