"""Circular and hyperbolic functions, their inverses, and units of angle."""

from __future__ import annotations

import cmath
import math

import numpy as np

from stadt.ops.traits import Singularity, Switching, Trait
from stadt.rules import levels
from stadt.rules.kinds import Array, Products, elementwise, op
from stadt.runtime.shadows import if_used
from stadt.runtime.slopes import tanh_slope


@elementwise(
    np.sin, op(math.sin, array_form=np.sin), cmath.sin, at=(0.3,), traits=Trait.BOUNDED, singularity=Singularity.TAME
)
def sin(d: Array, out: Array, x: Array) -> Products:
    return (d * np.cos(x),)


@elementwise(
    np.cos,
    op(math.cos, array_form=np.cos),
    cmath.cos,
    at=(0.3,),
    traits=Trait.LEVEL_AT_ZERO | Trait.BOUNDED,
    singularity=Singularity.TAME,
)
def cos(d: Array, out: Array, x: Array) -> Products:
    return (-d * np.sin(x),)


@elementwise(np.tan, math.tan, cmath.tan, at=(0.3,), singularity=Singularity.TAME)
def tan(d: Array, out: Array, x: Array) -> Products:
    return (d * (1 + out * out),)


@elementwise(np.arcsin, math.asin, cmath.asin, at=(0.3,), singularity=Singularity.ROOT | Singularity.OFF_ZERO)
def arcsin(d: Array, out: Array, x: Array) -> Products:
    """On a branch cut only `out` tells which side was meant."""
    return (d / (np.cos(out) if np.iscomplexobj(x) else np.sqrt((1 - x) * (1 + x))),)


@elementwise(np.arccos, math.acos, cmath.acos, at=(0.3,), singularity=Singularity.ROOT | Singularity.OFF_ZERO)
def arccos(d: Array, out: Array, x: Array) -> Products:
    return (-d / (np.sin(out) if np.iscomplexobj(x) else np.sqrt((1 - x) * (1 + x))),)


@elementwise(np.arctan, math.atan, cmath.atan, at=(0.3,), traits=Trait.BOUNDED, singularity=Singularity.SATURATES)
def arctan(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, 1 + x * x),)


@elementwise(
    np.arctan2,
    math.atan2,
    at=(0.3, -0.8),
    singularity=Singularity.ROOT | Singularity.SATURATES,
    switching=Switching(levels.first),
)
def arctan2(d: Array, out: Array, y: Array, x: Array) -> Products:
    nearness = 1 / np.hypot(x, y)
    return d * if_used(x * nearness * nearness, nearness), -d * if_used(y * nearness * nearness, nearness)


@elementwise(np.sinh, math.sinh, cmath.sinh, at=(0.3,), singularity=Singularity.TAME)
def sinh(d: Array, out: Array, x: Array) -> Products:
    return (d * np.cosh(x),)


@elementwise(np.cosh, math.cosh, cmath.cosh, at=(0.3,), traits=Trait.LEVEL_AT_ZERO, singularity=Singularity.TAME)
def cosh(d: Array, out: Array, x: Array) -> Products:
    return (d * np.sinh(x),)


@elementwise(
    np.tanh,
    op(math.tanh, array_form=np.tanh),
    cmath.tanh,
    at=(0.3,),
    traits=Trait.BOUNDED,
    singularity=Singularity.SATURATES,
)
def tanh(d: Array, out: Array, x: Array) -> Products:
    """`1 - out**2` would round to 0 in the tails."""
    if np.iscomplexobj(x):
        decay = np.exp(np.where(np.real(x) < 0, 2 * x, -2 * x))
        return (d * (4 * decay / ((1 + decay) * (1 + decay))),)
    return (d * tanh_slope(x),)


@elementwise(tanh_slope, at=None, traits=Trait.BROADCASTS, singularity=Singularity.SATURATES)
def tanh_curvature(d: Array, out: Array, x: Array) -> Products:
    return (d * (-2 * out * np.tanh(x)),)


@elementwise(np.arcsinh, math.asinh, cmath.asinh, at=(0.3,), singularity=Singularity.TAME)
def arcsinh(d: Array, out: Array, x: Array) -> Products:
    return (d / np.cosh(out),)


@elementwise(np.arccosh, math.acosh, cmath.acosh, at=(1.3,), singularity=Singularity.ROOT | Singularity.OFF_ZERO)
def arccosh(d: Array, out: Array, x: Array) -> Products:
    return (d / np.sinh(out),)


@elementwise(np.arctanh, math.atanh, cmath.atanh, at=(0.3,), singularity=Singularity.POLE | Singularity.OFF_ZERO)
def arctanh(d: Array, out: Array, x: Array) -> Products:
    return (np.divide(d, (1 - x) * (1 + x)),)


@elementwise(op(np.deg2rad, np.radians), math.radians, at=(0.3,), singularity=Singularity.TAME)
def radians(d: Array, out: Array, x: Array) -> Products:
    return (d * (math.pi / 180),)


@elementwise(op(np.rad2deg, np.degrees), math.degrees, at=(0.3,), singularity=Singularity.TAME)
def degrees(d: Array, out: Array, x: Array) -> Products:
    return (d * (180 / math.pi),)
