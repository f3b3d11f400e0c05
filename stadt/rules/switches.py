"""The operations at which a program may jump or bend, each with its *levels*.

A level is a smooth function of the operands, and the operation changes its course only where one changes sign or,
if it `counts`, passes a whole number. So the derivative of a level says how fast that switch moves.
"""

from __future__ import annotations

import bisect
import cmath
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from stadt.rules.arrays.calculus import _intervals
from stadt.rules.constants import real_sign
from stadt.rules.iteration import sorting_order
from stadt.rules.kinds import Array, with_method
from stadt.rules.standard.deferred import plainly
from stadt.rules.standard.mathematics import fractional_part, whole_part

_F = TypeVar("_F", bound=Callable[..., Any])
_MOST_RANKED = 64  # the pairs among more numbers than this are too many to watch


@dataclass(frozen=True, eq=False)
class Switching:
    levels: Callable[..., Array]
    counts: bool
    is_continuous: bool  # only the slope of the result jumps
    takes_objects: bool
    _holds_only_code = True


SWITCHES: dict[Any, Switching] = {}


def switches(
    *functions: Any, counts: bool = False, is_continuous: bool = False, takes_objects: bool = False
) -> Callable[[_F], _F]:
    """Decorates the levels of `functions`, which take the arguments of a call in their order."""

    def register(levels: _F) -> _F:
        SWITCHES.update(dict.fromkeys(functions, Switching(levels, counts, is_continuous, takes_objects)))
        return levels

    return register


@switches(np.maximum, np.minimum, np.fmax, np.fmin, is_continuous=True)
@switches(operator.gt, operator.le, np.greater, np.less_equal)
def excess(x: Array, y: Array, *rest: Any) -> Array:
    return np.subtract(x, y)


@switches(operator.lt, operator.ge, np.less, np.greater_equal)
def shortfall(x: Array, y: Array, *rest: Any) -> Array:
    return np.subtract(y, x)


@switches(abs, operator.abs, np.absolute, np.fabs, math.fabs, is_continuous=True)
@switches(np.signbit, np.arctan2, math.atan2)
def first(x: Array, *rest: Any) -> Array:
    return x


@switches(np.sign, real_sign, np.heaviside)
def both_signs(x: Array, *rest: Any) -> Array:
    return np.append(x, np.negative(x))


@switches(np.copysign, math.copysign)
def each(x: Array, y: Array, *rest: Any) -> Array:
    return np.append(x, y)


@switches(np.isclose, np.allclose)
def band(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, *rest: Any) -> Array:
    width = atol + rtol * np.abs(b)
    return np.append(a - b - width, b - a - width)


@switches(np.floor, np.trunc, np.fix, np.modf, int, math.floor, math.trunc, whole_part, fractional_part, counts=True)
@switches(np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64, counts=True)
def rounded_down(x: Array, *rest: Any) -> Array:
    return x


@switches(np.ceil, math.ceil, counts=True)
def rounded_up(x: Array, *rest: Any) -> Array:
    return np.negative(x)


@switches(round, np.rint, np.around, *with_method(np.round), counts=True)
def rounded(x: Array, digits: int | None = None, *rest: Any) -> Array:
    return np.multiply(x, 10.0 ** (digits or 0)) + 0.5


@switches(operator.mod, operator.floordiv, np.remainder, np.floor_divide, np.fmod, math.fmod, counts=True)
def quotient(x: Array, y: Array, *rest: Any) -> Array:
    return np.divide(x, y)


@switches(math.remainder, counts=True)
def nearest_quotient(x: Array, y: Array) -> Array:
    return np.divide(x, y) + 0.5


def _nearest_knots(knots: Array, x: Array) -> tuple[Array, Array, Array]:
    """The rank of the knot nearest to each `x`, the first and the last knot there, and a length for its interval."""
    order = np.argsort(knots, kind="stable")
    ordered = knots[order]
    after = np.searchsorted(ordered, x)
    low, high = ordered[np.maximum(after - 1, 0)], ordered[np.minimum(after, len(knots) - 1)]
    nearest = np.where(x - low < high - x, low, high)
    first, last = np.searchsorted(ordered, nearest), np.searchsorted(ordered, nearest, "right") - 1
    length = np.where((high > low) & np.isfinite(high - low), high - low, 2 * np.abs(x - nearest) + 1)
    return first, order[np.array([first, last])], length


@switches(*with_method(np.searchsorted), counts=True)
def past_knots(knots: Array, x: Array, side: Any = "left", *rest: Any) -> Array:
    """Where each `x` is on a scale that has the knots at whole numbers. Knots that coincide may move apart."""
    table, points = np.ravel(knots), np.ravel(x)
    if not len(table):
        return np.zeros(0)
    rank, nearest, length = plainly(_nearest_knots, table, points)
    position = rank + (points - table[nearest]) / length
    return position if isinstance(side, str) and side == "right" else -position


@switches(bisect.bisect_left, counts=True)
def past_items(items: Any, x: Any, *rest: Any) -> Array:
    return past_knots(items, x)


@switches(bisect.bisect_right, counts=True)
def up_to_items(items: Any, x: Any, *rest: Any) -> Array:
    return past_knots(items, x, "right")


@switches(_intervals, counts=True, is_continuous=True)
@switches(np.digitize, counts=True)
def past_edges(x: Array, edges: Array, right: bool = False) -> Array:
    return past_knots(edges, x, "left" if right else "right")


@switches(*with_method(np.max), *with_method(np.min), np.amax, np.amin, is_continuous=True)
@switches(*with_method(np.argmax), *with_method(np.argmin), np.nanargmax, np.nanargmin)
@switches(*with_method(np.argsort), *with_method(np.argpartition), sorted, sorting_order)
def ranking(x: Array, *rest: Any) -> Array:
    """Of many numbers only the order is watched. It has no slope, so a jump that it makes is refused."""
    flat = np.ravel(x)
    if len(flat) > _MOST_RANKED:
        return np.append(np.diff(np.argsort(flat)), np.argmax(flat) - np.arange(len(flat))) * 1.0
    return flat[:, None] - flat


@switches(min, max, is_continuous=True)
def ranking_of_arguments(*numbers: Any) -> Array:
    return ranking(np.array(numbers))


def _height(z: Array) -> Array:
    return np.imag(z)


def _choices(result: Any, *arguments: Any) -> Array:
    is_choice = isinstance(result, (int, np.generic, np.ndarray)) and np.asarray(result).dtype.kind in "biu"
    return np.array(result, float) if is_choice else np.zeros(0)


# A choice for which no levels are declared. Its result is watched, which has no slope, so its jump is refused.
HIDDEN = Switching(_choices, counts=True, is_continuous=False, takes_objects=True)
SWITCHES.update(dict.fromkeys([np.isnan, np.isfinite, math.isnan, math.isfinite, math.isclose], HIDDEN))
# These jump on the negative real axis. Only a complex operand is worth noting.
WITH_BRANCH_CUT = (np.log, np.log2, np.log10, np.log1p, np.sqrt, np.power, operator.pow, cmath.log, cmath.sqrt)
BRANCH_CUT = Switching(_height, counts=False, is_continuous=False, takes_objects=True)
TRUNCATION = SWITCHES[int]  # a cast to an integer dtype, whichever function makes it
