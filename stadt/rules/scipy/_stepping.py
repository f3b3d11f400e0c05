"""Runge-Kutta steps along a known solution, whose derivative is that of the exact one.

Such a method commutes with differentiation, so differentiating its steps, at fixed fractions of each output
interval, integrates the sensitivity equations by the same method. A stiff equation gets an implicit method.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.scipy._implicit import NEWTON_STEPS, jacobian_at, to_limited_order
from stadt.rules.standard.deferred import held, pinned, plainly
from stadt.runtime.language import refuse

Slope = Callable[[Any, Array], Array]
_EXPLICIT: Any = integrate.DOP853
_COUPLINGS, _WEIGHTS, _OFFSETS = _EXPLICIT.A, _EXPLICIT.B, _EXPLICIT.C
_NUDGE, _FEWEST_STEPS, _MOST_STEPS, _MOST_ITERATIONS = 1e-3, 16, 5000, 20
# The estimate of the implicit method's error has a lower order than the method, and so is pessimistic.
_TOLERANCES = {_EXPLICIT: 1e-9, integrate.Radau: 1e-7}

# Radau IIA with three stages is collocation at these points.
_NODES = np.array([(4 - math.sqrt(6)) / 10, (4 + math.sqrt(6)) / 10, 1])
_COLLOCATION = np.vander(_NODES, 4, True)[:, 1:] / np.arange(1, 4) @ np.linalg.inv(np.vander(_NODES, 3, True))


def _step_ends(method: Any, slope: Slope, times: Array, states: Array, longest: float) -> Array | None:
    """Where steps must end to follow the solution, and its response to a change. None if they are too many.

    A solution at rest allows steps that the response does not, so a displaced copy is followed beside it.
    """
    start, count = states[0], len(states[0])
    size = np.abs(states).max(0)
    size = np.where(size > 0, size, size.max() or 1.0)

    def both(t: float, pair: Array) -> Array:
        here = slope(t, pair[:count].copy()).copy()  # the function may reuse one array
        response = (slope(t, pair[:count] + _NUDGE * pair[count:]) - here) / _NUDGE
        return np.concatenate([here, np.where(np.isfinite(response), response, 0)])

    first = np.concatenate([start, size * np.linspace(0.5, 1, count)])
    longest, tolerance = min(longest, abs(times[-1] - times[0]) / _FEWEST_STEPS), _TOLERANCES[method]
    solver = method(both, times[0], first, times[-1], longest, tolerance, tolerance * np.append(1e-2 * size, size))
    ends: list[float] = []
    with np.errstate(all="ignore"):  # a step that is too long may overflow before it is rejected
        while solver.status == "running" and len(ends) < _MOST_STEPS:
            solver.step()
            ends.append(solver.t)
    return np.array(ends) if solver.status == "finished" else None


def _plan(slope: Slope, times: Array, states: Array, longest: float) -> tuple[bool, list[list[float]]]:
    """Whether the equation is stiff, and for each output interval where its steps begin and end."""
    widths = np.diff(times)
    if np.any(widths > 0) and np.any(widths < 0):
        refuse("the output times of an equation turn back", "Give them in order.")
    ends = _step_ends(_EXPLICIT, slope, times, states, longest) if widths.any() else times
    is_stiff = ends is None
    if is_stiff and not np.iscomplexobj(states):
        ends = _step_ends(integrate.Radau, slope, times, states, longest)
    if ends is None:
        refuse(
            f"the sensitivities of this equation need more than {_MOST_STEPS} steps",
            "It is rough or long. Split the interval, or write the time step in Python.",
        )
    shares = ((ends - begin) / width if width else ends[:0] for begin, width in zip(times, widths))
    return is_stiff, [[0.0, *share[(share > 1e-14) & (share < 1 - 1e-9)].tolist(), 1.0] for share in shares]


def explicit_step(slope: Slope, t: Any, y: Array, width: Any) -> Array:
    stages = np.zeros((len(_WEIGHTS), len(y)), y.dtype)
    for k in range(len(_WEIGHTS)):
        stages[k] = slope(t + _OFFSETS[k] * width, y + width * (_COUPLINGS[k] @ stages))
    return y + width * (_WEIGHTS @ stages)


def _defect(slope: Slope, t: Any, y: Array, width: Any, stages: Array) -> Array:
    slopes = np.zeros(stages.shape)
    for k in range(len(_NODES)):
        slopes[k] = slope(t + _NODES[k] * width, stages[k].copy())
    return np.ravel(stages - y - width * (_COLLOCATION @ slopes))


def _newton_matrix(slope: Slope, t: float, width: float, stages: Array) -> Array:
    """The inverse of the Jacobian of `_defect`."""
    times = t + _NODES * width
    jacobians = np.array([jacobian_at(functools.partial(slope, at), y)[1] for at, y in zip(times, stages)])
    coupled = np.einsum("ij,jab->iajb", _COLLOCATION, jacobians).reshape(stages.size, stages.size)
    return np.linalg.inv(np.eye(stages.size) - width * coupled)


def _solved_stages(slope: Slope, t: float, y: Array, width: float) -> tuple[Array, Array]:
    stages = np.tile(y, (len(_NODES), 1))
    for _ in range(_MOST_ITERATIONS):
        inverse = _newton_matrix(slope, t, width, stages)
        change = (inverse @ _defect(slope, t, y, width, stages)).reshape(stages.shape)
        stages = stages - change
        if np.all(np.abs(change) <= 1e-8 * np.abs(stages).max(0) + 1e-15 * np.abs(stages).max()):
            return stages, inverse
    refuse("an implicit step for the sensitivities of this stiff equation does not converge", "Set max_step or hmax.")


def _implicit_step(slope: Slope, t: Any, y: Array, width: Any) -> Array:
    solution, inverse = plainly(_solved_stages, slope, t, y, width)
    stages = solution
    for _ in range(NEWTON_STEPS):
        stages = pinned(stages - (inverse @ _defect(slope, t, y, width, stages)).reshape(stages.shape), solution)
    return to_limited_order(stages[-1])


def _require_same_path(ours: Array, real: Array) -> None:
    if not np.abs(ours - real).max() <= 0.1 * np.abs(real).max() + 1e-5:
        refuse(
            "SciPy's solution is too far from the exact one, whose derivative stadt computes",
            "Tighten rtol and atol, or shorten the interval.",
        )


def followed(slope: Slope, start: Array, times: Array, states: Array, longest: float) -> Array:
    """`states`, the solution at `times` with a row for each, and now with its derivative."""
    path = np.zeros(states.shape, states.dtype)
    path[0] = start
    y = path[0].copy()
    is_stiff, fractions = plainly(_plan, slope, held(times), states, longest)
    step = _implicit_step if is_stiff else explicit_step
    for k, shares in enumerate(fractions):
        span = times[k + 1] - times[k]
        for j in range(len(shares) - 1):
            y = step(slope, times[k] + shares[j] * span, y, (shares[j + 1] - shares[j]) * span)
        path[k + 1] = y
    plainly(_require_same_path, path, states)
    return pinned(path, states)
