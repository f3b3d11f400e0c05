"""The *levels* of operations at which a program may jump or bend. Each takes the arguments of a call in their order.

A level is a smooth function of the operands, and the operation changes its course only where one changes sign or,
if it `counts`, passes a whole number. So the derivative of a level says how fast that switch moves.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.ops.traits import Switching
from stadt.rules.kinds import Array

_MOST_RANKED = 64  # the pairs among more numbers than this are too many to watch


def excess(x: Array, y: Array, *rest: Any) -> Array:
    return np.subtract(x, y)


def shortfall(x: Array, y: Array, *rest: Any) -> Array:
    return np.subtract(y, x)


def first(x: Array, *rest: Any) -> Array:
    return x


def both_signs(x: Array, *rest: Any) -> Array:
    return np.append(x, np.negative(x))


def each(x: Array, y: Array, *rest: Any) -> Array:
    return np.append(x, y)


def band(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, *rest: Any) -> Array:
    width = atol + rtol * np.abs(b)
    return np.append(a - b - width, b - a - width)


def rounded_down(x: Array, *rest: Any) -> Array:
    return x


def rounded_up(x: Array, *rest: Any) -> Array:
    return np.negative(x)


def rounded(x: Array, digits: int | None = None, *rest: Any) -> Array:
    return np.multiply(x, 10.0 ** (digits or 0)) + 0.5


def quotient(x: Array, y: Array, *rest: Any) -> Array:
    return np.divide(x, y)


def nearest_quotient(x: Array, y: Array) -> Array:
    return np.divide(x, y) + 0.5


def ranking(x: Array, *rest: Any) -> Array:
    """Of many numbers only the order is watched. It has no slope, so a jump that it makes is refused."""
    flat = np.ravel(x)
    if len(flat) > _MOST_RANKED:
        return np.append(np.diff(np.argsort(flat)), np.argmax(flat) - np.arange(len(flat))) * 1.0
    return flat[:, None] - flat


def ranking_of_arguments(*numbers: Any) -> Array:
    return ranking(np.array(numbers))


def _choices(result: Any, *arguments: Any) -> Array:
    is_choice = isinstance(result, (int, np.generic, np.ndarray)) and np.asarray(result).dtype.kind in "biu"
    return np.array(result, float) if is_choice else np.zeros(0)


# A choice for which no levels are declared. Its result is watched, which has no slope, so its jump is refused.
WITHOUT_LEVELS = Switching(_choices, counts=True, takes_objects=True)
CAUGHT = Switching(_choices, takes_objects=True)  # of whether a `try` has failed. Its operand does not show why
TRUNCATION = Switching(rounded_down, counts=True)  # also of a cast to an integer dtype, whichever function makes it
