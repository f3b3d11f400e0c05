"""Where the slope of an elementwise function may be infinite, and whether it can make an infinity finite.

A function that is not named here is taken to do both, anywhere that a special function does.
"""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules import elementwise as known
from stadt.rules.kinds import Array, Elementwise, Products, with_method
from stadt.rules.reductions import flat_root, root_with_flat_zero


class Trait(enum.Flag):
    TAME = 0
    ROOT = enum.auto()  # a finite value can have an infinite slope
    STEEP = enum.auto()  # steeper than a square root, so that a double zero does not outweigh it
    POLE = enum.auto()  # a finite operand can give an infinite value, which the operands beside it do not
    OFF_ZERO = enum.auto()  # the root or pole need not be at 0
    SATURATES = enum.auto()  # an infinite operand can give a finite value


_UNKNOWN = Trait.ROOT | Trait.POLE | Trait.OFF_ZERO | Trait.SATURATES
POLES_AT_ZERO = (Trait.POLE, Trait.POLE | Trait.SATURATES)
_BY_RULE: dict[Any, Trait] = {
    rule: trait
    for trait, rules in {
        Trait.TAME: (
            known.add, known.subtract, known.multiply, known.negative, known.positive, known.remainder, known.fmod,
            known.square, known.sin, known.cos, known.tan, known.sinh, known.cosh, known.arcsinh, known.radians,
            known.degrees, known.hypot, known.absolute, known.copysign, known.extreme, known.where, known.valued,
            known.unless_discarded, flat_root,
        ),
        Trait.SATURATES: (
            known.exp, known.exp2, known.expm1, known.tanh, known.tanh_curvature, known.arctan, known.erf, known.erfc,
            known.logaddexp, known.logaddexp2,
        ),
        Trait.ROOT: (known.sqrt,),
        Trait.ROOT | Trait.STEEP: (known.cbrt,),
        Trait.ROOT | Trait.OFF_ZERO: (known.arcsin, known.arccos, known.arccosh),
        Trait.ROOT | Trait.SATURATES: (known.arctan2,),
        Trait.POLE: (known.log, known.log2, known.log10),
        Trait.POLE | Trait.OFF_ZERO: (known.log1p, known.arctanh),
        Trait.POLE | Trait.SATURATES: (known.reciprocal,),
    }.items()
    for rule in rules
}  # fmt: skip


def _of_power(exponent: Any) -> Trait:
    if exponent is None or isinstance(exponent, (complex, np.complexfloating)):
        return Trait.ROOT | Trait.POLE | Trait.SATURATES
    if exponent < 0:
        return Trait.POLE | Trait.SATURATES
    return Trait.ROOT | Trait.STEEP if 0 < exponent < 0.5 else Trait.ROOT if 0 < exponent < 1 else Trait.TAME


def traits_of(rule: Elementwise, position: int, last: Any) -> Trait:
    """In one operand. `last` is the last argument if that is a constant, and otherwise None."""
    if rule.products is known.divide:
        return Trait.POLE | Trait.SATURATES if position else Trait.TAME
    if rule.products is known.power:
        return Trait.SATURATES if position else _of_power(last)
    return _BY_RULE.get(rule.products, _UNKNOWN)


def factor_beside(rule: Elementwise, position: int) -> int | None:
    """The position of an operand whose zero makes the result independent of this one."""
    return 1 - position if rule.products is known.multiply or (rule.products is known.divide and position) else None


def _like_a_quotient(d: Array, out: Array, x: Array, y: Array) -> Products:
    return abs(y) < math.inf, out  # `isfinite` takes no huge int


def slopes_like(rule: Elementwise) -> Callable[..., Products]:
    """The rule's products, or cheaper ones that are zero in the same places."""
    return _like_a_quotient if rule.products is known.divide else rule.products


def is_square(rule: Elementwise, last: Any, has_one_operand: bool) -> bool:
    """Whether it is an even power of its first operand."""
    if rule.products is known.power:
        return isinstance(last, (int, float)) and last % 2 == 0
    return rule.products is known.square or (rule.products is known.multiply and has_one_operand)


def may_be_singular(x: Array, is_off_zero: bool) -> Array:
    """Special functions have their poles from 1 down to where `gamma` underflows, and overflow further out."""
    return (np.real(x) <= 1) & (np.real(x) > -200) if is_off_zero else x == 0


def unknown_at_pole(tangent: Array, out: Array, x: Array, is_off_zero: bool) -> Array:
    """NaN marks an infinity that the next point does not share, and so is not mistaken for one that saturates."""
    return np.where(np.isinf(out) & may_be_singular(x, is_off_zero), np.nan, tangent)


def unless_clamped(product: Array, x: Array, bound: Array) -> Array:
    """A function of a clamp is constant on one side of its bound, so 0 is the only slope that it can have there."""
    return np.where((x == bound) & ~np.isfinite(product), 0, product)


def unknown_after_root(product: Array, slope: Array, root: Array, cotangent: Array) -> Array:
    return np.where((root == 0) & (slope == 0) & (cotangent != 0), np.nan, product)


def is_unsaturated(x: Array, tangent: Array) -> Array:
    return np.isfinite(x) | (tangent != tangent)


CLAMPS = (np.maximum, np.minimum, np.fmax, np.fmin)
LEVEL_AT_ZERO = (np.square, np.cos, math.cos, np.cosh, math.cosh)  # beside powers
POWERS = (operator.pow, np.power)
EXPONENTIALS = (np.exp, np.exp2, math.exp)
NOT_NEGATIVE = (abs, operator.abs, np.absolute, np.hypot, np.linalg.norm)
SUMS = (operator.add, np.add)
TOTALS = (*with_method(np.sum), *with_method(np.mean))
KEEPING_SIGN = (operator.mul, np.multiply, operator.truediv, np.divide, np.sqrt, root_with_flat_zero, *TOTALS)
