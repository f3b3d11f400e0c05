"""A way down where no quadratic fits: along a crease, or a valley that curves sharply.

This is BFGS with a weak Wolfe line search, which keeps converging on functions with kinks (Lewis and Overton, 2013).
SciPy's asks for the strong condition, which no point near a kink meets.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.optimize._packing import Vector
from stadt.optimize._reduction import Box

_MOST_TRIALS, _STEPS_FOR_EACH = 40, 60
_NUDGES = 1e-4, -1e-2


class _Extended:
    """Beyond a bound the function rises from its value there, so a bound is one more crease."""

    def __init__(self, box: Box, at: Vector, value: float) -> None:
        self._box = box
        self._steepness = np.max(np.abs(self._slopes(at, value)) * box.size) / box.size

    def value(self, at: Vector) -> float:
        inside = np.clip(at, self._box.low, self._box.high)
        return self._box.value(inside) + float(self._steepness @ np.abs(at - inside))

    def gradient(self, at: Vector, value: float) -> Vector:
        inside = np.clip(at, self._box.low, self._box.high)
        slopes = self._slopes(inside, value - float(self._steepness @ np.abs(at - inside)))
        return np.where(at == inside, slopes, self._steepness * np.sign(at - inside))

    def _slopes(self, at: Vector, value: float) -> Vector:
        box = self._box
        if box.problem.gradient:
            return box.gradient(at)
        steps = np.sqrt(box.problem.precision) * box.size
        steps = np.where(at + steps <= box.high, steps, -steps)
        return np.array([box.value(at + step) - value for step in np.diag(steps)]) / steps


def descend(box: Box, at: Vector, value: float, least: float) -> tuple[Vector, float]:
    """Coordinates that are no higher than `at`, and their value. A gain below `least` is not worth more steps."""
    for nudge in _NUDGES:  # on a crease the gradient points nowhere
        beside = at + nudge * box.size * np.random.default_rng(0).uniform(-1, 1, len(at))
        found = _bfgs(box, np.clip(beside, box.low, box.high), least)
        if found[1] < value - least:
            return found
    return at, value


def _bfgs(box: Box, at: Vector, least: float) -> tuple[Vector, float]:
    value = box.value(at)
    function, values, patience = _Extended(box, at, value), [value], 10 + 3 * len(at)
    gradient, identity = function.gradient(at, value), np.eye(len(at))
    scale = np.maximum(box.size, np.median(box.size))  # a coordinate may be near 0 by chance
    inverse = np.diag(scale**2) * 1e-3 / np.linalg.norm(gradient * scale)
    for _ in range(_STEPS_FOR_EACH * (len(at) + 2)):
        if (found := _line_search(function, at, values[-1], gradient, -inverse @ gradient)) is None:
            break
        step, change = found[0] - at, found[2] - gradient
        at, value, gradient = found
        values.append(value)
        if step @ change > 0:
            turn = identity - np.outer(step, change) / (step @ change)
            inverse = turn @ inverse @ turn.T + np.outer(step, step) / (step @ change)
        if len(values) > patience and values[-patience] - value <= least / 4:
            break
    at = np.clip(at, box.low, box.high)
    return at, box.value(at)


def _line_search(function: _Extended, at: Vector, value: float, gradient: Vector, step: Vector) -> Any:
    """A lower point, with its value and gradient, where the slope has eased. Failing that, any lower one."""
    slope, short, long, length, found = gradient @ step, 0.0, np.inf, 1.0, None
    for _ in range(_MOST_TRIALS if slope < 0 else 0):
        there = at + length * step
        if -np.inf < (lower := function.value(there)) < value + 1e-4 * length * slope:
            found = there, lower, function.gradient(there, lower)
            if not found[2] @ step < 0.9 * slope:
                break
            short = length
        else:
            long = length
        length = min(2 * length, (short + long) / 2)
    return found
