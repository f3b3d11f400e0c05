"""Checks the point where a solver stopped, and goes on from it while there is a lower one. This module imports SciPy.

A solver's own tests depend on the units of the parameters and of the function. These do not. A point is given up
only for one whose value is lower, so a kink or a poor model can never turn a success into a failure.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from stadt.optimize._kinks import descend
from stadt.optimize._packing import Vector
from stadt.optimize._quadratic import FEW_COORDINATES, Quadratic
from stadt.optimize._reduction import Box, Problem, reduced

NEGLIGIBLE_FALL = 0.5 * 0.01**2  # of a negative log-likelihood, over a hundredth of a standard error
_MOST_STEPS, _MOST_KRYLOV_STEPS, _MOST_CORRECTIONS = 200, 50, 12
_MOST_SLOW_STEPS, _MOST_IDLE_STEPS = 3, 6  # in a row: that gain nothing, and that add up to nothing
_RADII = 1e6, 1e3, 1.0  # at the longest, a wall near the start may be lost in rounding
_RUNAWAY = 1e15
_CREEP = 1e-8  # the share of the value below which a large problem is not worth more steps


class Verdict(enum.Enum):
    MINIMUM = "The method stalled, but this point was checked, and is a minimum."
    UNREFUTED = "No lower point was found nearby."
    UNFINISHED = "The solver stopped short of a minimum, and the function was still falling when the steps ran out."
    UNBOUNDED = "The solver stopped short of a minimum, and the function seems to fall without end."
    INTERRUPTED = "`callback` raised `StopIteration`."


@dataclass(frozen=True)
class Tolerance:
    """A fall is negligible below `absolute`, if it is also small beside the value or comes from a small step."""

    absolute: float
    relative: float
    floor: float  # added to the relative part, for a minimum whose value is 0
    step: float  # as a share of each parameter

    def negligible_fall(self, value: float, noise: float) -> float:
        return max(min(self.absolute, self.relative * abs(value) + self.floor), 4 * noise)

    def is_small(self, fall: float, step: Vector, size: Vector) -> bool:
        return fall <= self.absolute and bool(np.all(np.abs(step) <= self.step * size))

    def no_tighter_than(self, asked: list[Any]) -> Tolerance:
        """A user who gave the solver loose tolerances wants a rough answer."""
        least = 10 * max([0.0, *(float(one) for one in asked if one is not None)])
        return Tolerance(max(self.absolute, least), max(self.relative, least), self.floor, max(self.step, least))


@dataclass(frozen=True)
class Refined:
    x: Vector
    value: float
    steps: int
    evaluations: int
    verdict: Verdict

    @property
    def has_failed(self) -> bool:
        return self.verdict not in (Verdict.MINIMUM, Verdict.UNREFUTED)

    def message(self, before: str) -> str:
        if self.has_failed:
            return self.verdict.value
        return f"{before.rstrip('. ')}. That was short of the minimum, so Newton steps went on from there."


class _Meter:
    """Counts evaluations. Once they are spent, the function is NaN everywhere."""

    def __init__(self, most: float) -> None:
        self.count, self.most, self.is_enforced, self.ran_out = 0, most, False, False

    def around(self, function: Callable[[Vector], Any], shape: tuple[int, ...]) -> Callable[[Vector], Any]:
        def counted(x: Vector) -> Any:
            self.ran_out = self.is_enforced and self.count >= self.most
            self.count += not self.ran_out
            return np.full(shape, np.nan) if self.ran_out else function(x)

        return counted


def refine(
    problem: Problem,
    start: Vector,
    x: Vector,
    tolerance: Tolerance,
    most_steps: float = np.inf,
    most_evaluations: float = np.inf,
    goes_on: Callable[[Vector, float], bool] = lambda x, value: True,
) -> Refined:
    """Go on from `x`, where a solver that began at `start` stopped. `goes_on` hears of each step that matters.

    The limits are on going on. The check of `x` itself is always made.
    """
    meter = _Meter(most_evaluations)
    gradient = problem.gradient and meter.around(problem.gradient, x.shape)
    problem = replace(problem, value=meter.around(problem.value, ()), gradient=gradient)
    kept, kept_value, steps, verdict = x, np.nan, 0, Verdict.UNFINISHED
    anchor, fall, slow, idle = x, 0.0, 0, 0  # where it last moved enough to matter, and what has happened since
    far = _RUNAWAY * np.max(np.abs([start, x]), initial=1.0)
    for _ in range(_MOST_STEPS if len(x) <= FEW_COORDINATES else _MOST_KRYLOV_STEPS):
        with np.errstate(all="ignore"):  # the points that are tried may be far out
            step = _step(problem, start, x, tolerance, meter)
        if isinstance(step, Verdict):
            verdict = step
            break
        x, fall, slow, idle = step.x, fall + step.fall, slow + 1 if step.is_slow else 0, idle + 1
        if fall > step.least and not tolerance.is_small(fall, x - anchor, _magnitudes(x, start)):
            anchor, fall, idle = x, 0.0, 0
        if not idle and (steps >= most_steps or meter.count > most_evaluations):
            break
        if not idle or (0 < steps < most_steps and step.fall > step.least):
            kept, kept_value, steps = x, step.value, steps + 1
            if not goes_on(x, step.value):
                verdict = Verdict.INTERRUPTED
                break
        if np.max(np.abs(x)) > far:
            verdict = Verdict.UNBOUNDED
            break
        if slow == (_MOST_SLOW_STEPS if len(x) <= FEW_COORDINATES else 1) or idle == _MOST_IDLE_STEPS:
            verdict = Verdict.MINIMUM if step.is_near else Verdict.UNREFUTED
            break
    if meter.ran_out and steps and verdict is not Verdict.INTERRUPTED:
        verdict = Verdict.UNFINISHED
    return Refined(kept, kept_value, steps, meter.count, verdict)


class _Step(NamedTuple):
    x: Vector
    value: float
    fall: float
    least: float  # the fall that is negligible there
    is_slow: bool
    is_near: bool  # whether the model put the minimum a small step away


def _magnitudes(x: Vector, start: Vector) -> Vector:
    """A parameter that ends at 0 is measured by where it began."""
    return np.maximum(np.abs(x), 0.1 * np.minimum(np.abs(start), 1.0))


def _step(problem: Problem, start: Vector, x: Vector, tolerance: Tolerance, meter: _Meter) -> _Step | Verdict:
    size = _magnitudes(x, start)
    box = reduced(problem, x, np.where(size > 0, size, 1.0))
    if not np.isfinite(value := box.value(box.start)):
        return Verdict.UNREFUTED
    if not len(box.start) or not (model := Quadratic(box, value)).is_usable:
        return Verdict.UNREFUTED
    least = tolerance.negligible_fall(value, model.noise)
    at, hope, farthest = max(map(model.lowest, _RADII), key=lambda found: found[1])
    # One short Newton step proves nothing: beside a curved valley it only leads down to the floor.
    is_near = hope > least and tolerance.is_small(hope, box.displacement(at - box.start), size)
    at, fall = _search(box, model, value, farthest, least) if hope > least else _extrapolate(box, model, value)
    is_smooth = abs(fall - hope) < 0.5 * hope if hope > least else not model.is_kinked()
    meter.is_enforced = True
    if model.is_complete and not is_smooth:
        at, lowest = descend(box, at, value - fall, least)
        fall = value - lowest
    if not fall > (0.0 if hope > least and is_smooth else least):
        return Verdict.MINIMUM if is_smooth else Verdict.UNREFUTED
    is_slow = fall <= least or (not model.is_complete and fall < _CREEP * abs(value))
    return _Step(box.point(at), value - fall, fall, least, is_slow, is_near and is_smooth)


def _extrapolate(box: Box, model: Quadratic, value: float) -> tuple[Vector, float]:
    """Follow the model's leap for as long as the function does not rise."""
    step, best = model.leap(), (box.start, 0.0)
    while 0 < np.max(np.abs(step := 8 * step) / np.maximum(box.size, 1.0)) < 1:
        if not (fall := value - box.value(box.start + step)) >= best[1] - 4 * model.noise:
            break
        best = (box.start + step, fall) if np.isfinite(fall) and fall > best[1] else best
    return best


def _search(box: Box, model: Quadratic, value: float, farthest: float, least: float) -> tuple[Vector, float]:
    """A trust region: it grows while the model holds, or else shrinks until it does."""
    radius = min(farthest, 1.0)
    while radius < farthest and model.lowest(radius)[1] <= 4 * least:
        radius *= 4
    best, factor = (box.start, 0.0), 0.0
    for _ in range(60):
        at, hope, _ = model.lowest(radius)
        fall = value - box.value(at)
        for _ in range(_MOST_CORRECTIONS if np.isfinite(fall) and not abs(fall - hope) < 0.01 * hope else 0):
            lower = model.correction(at, radius)
            if not (gain := value - box.value(lower) - fall) > max(least, 1e-4 * abs(fall)):
                break
            at, fall = lower, fall + gain
        holds = bool(np.isfinite(fall) and fall > 0.25 * hope > 0)
        best = (at, fall) if np.isfinite(fall) and fall > best[1] else best
        factor = factor or (4.0 if holds else 0.25)
        if (not holds or radius >= farthest) if factor > 1 else (holds or not hope > least / 4):
            break
        radius *= factor
    return best
