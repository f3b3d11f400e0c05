"""Learning rates as functions of the number of steps already taken. They pickle."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

from stadt.rules.references import observes
from stadt.tree._layout import BadInput

Schedule = Callable[[int], float]


@observes
def require_number(name: str, value: Any, least: float = 0, below: float = math.inf) -> None:
    is_number = isinstance(value, numbers.Real) or (getattr(value, "shape", None) == () and value.dtype.kind in "fi")
    if not is_number or not least <= value < below:
        limits = f"from {least} up to, but not including, {below}" if below < math.inf else f"of at least {least}"
        raise BadInput(f"{name} is {value!r}", f"Give a finite number {limits}.")


def rate_at(learning_rate: float | Schedule, step: int) -> float:
    return learning_rate(step) if callable(learning_rate) else learning_rate


def cosine_decay(learning_rate: float, steps: int, final: float = 0.0) -> Schedule:
    """Half a cosine wave from `learning_rate` down to `final`, which it keeps after `steps`."""
    return _decay(_cosine, learning_rate, steps, final)


def linear_decay(learning_rate: float, steps: int, final: float = 0.0) -> Schedule:
    """A straight line from `learning_rate` to `final`, which it keeps after `steps`."""
    return _decay(_linear, learning_rate, steps, final)


def _decay(curve: Callable[..., float], learning_rate: float, steps: int, final: float) -> Schedule:
    require_number("learning_rate", learning_rate)
    require_number("steps", steps, least=1)
    require_number("final", final)
    return functools.partial(curve, learning_rate, steps, final)


def _cosine(first: float, steps: int, final: float, step: int) -> float:
    return final + (first - final) * (1 + math.cos(math.pi * min(step / steps, 1))) / 2


def _linear(first: float, steps: int, final: float, step: int) -> float:
    return final + (first - final) * max(1 - step / steps, 0)


def exponential_decay(learning_rate: float, factor: float, every: int = 1) -> Schedule:
    """`learning_rate`, multiplied by `factor` once after each `every` steps."""
    require_number("learning_rate", learning_rate)
    require_number("factor", factor)
    require_number("every", every, least=1)
    return functools.partial(_exponential, learning_rate, factor, every)


def _exponential(first: float, factor: float, every: int, step: int) -> float:
    return first * factor ** (step // every)


def warmup(learning_rate: float | Schedule, steps: int) -> Schedule:
    """A rise in `steps` equal parts to a rate, or to the start of a schedule, which then runs."""
    require_number("learning_rate", rate_at(learning_rate, 0))
    require_number("steps", steps)
    return functools.partial(_warming, learning_rate, steps)


def _warming(then: float | Schedule, steps: int, step: int) -> float:
    return rate_at(then, 0) * (step + 1) / steps if step < steps else rate_at(then, step - steps)
