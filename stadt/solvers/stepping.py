"""Runge-Kutta steps along a known solution, whose derivative is that of the exact one.

Such a method commutes with differentiation, so differentiating its steps, at fixed times, integrates the sensitivity
equations by the same method. A time that moves, whether of an output or of a switch, adds a step of width zero.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, is_active, pinned, plainly
from stadt.runtime.language import refuse
from stadt.solvers import enclosing_ledgers
from stadt.solvers.moving_switches import place_of
from stadt.solvers.probes import Field
from stadt.solvers.runge_kutta import euler_step, explicit_step, implicit_step, shifted
from stadt.solvers.step_plans import Crossing, Limits, Step, plan


def _crossed(slope: Field, crossing: Crossing, y: Array) -> Array:
    """The old slope holds up to the switch, wherever that has moved, and the new one leads back from there."""
    switch, t0 = crossing.switch, crossing.switch.place

    def before(t: Any) -> Array:
        return shifted(slope, t0, y, t - t0, switch.order)

    moment = place_of(switch, slope, before)
    there = pinned(before(moment), crossing.state)
    return shifted(slope, pinned(moment, crossing.time), there, t0 - moment, switch.order)


def _bridged(slope: Field, step: Step, y: Array) -> Array:
    return pinned(euler_step(slope, step.time, y, step.width), step.state)


def _explicit(slope: Field, step: Step, y: Array) -> Array:
    return pinned(explicit_step(slope, step.time, y, step.width), step.state)


def _implicit(slope: Field, step: Step, y: Array) -> Array:
    return pinned(implicit_step(slope, step.time, y, step.width, step.stages), step.state)


def _way_of(move: Step | Crossing) -> Callable[..., Array]:
    """It is chosen at run time, so that only the kinds of move that occur are compiled."""
    if isinstance(move, Crossing):
        return _crossed
    return _bridged if move.is_bridge else _explicit if move.stages is None else _implicit


def _require_same_path(ours: Array, real: Array) -> None:
    if not np.abs(ours - real).max() <= 0.1 * np.abs(real).max() + 1e-5:
        refuse(
            "SciPy's solution is too far from the exact one, whose derivative stadt computes",
            "Tighten rtol and atol, set max_step or hmax below the width of any pulse, or shorten the interval.",
        )


def exact_path(slope: Field, start: Array, first: Any, times: Array, states: Array, limits: Limits) -> Array:
    """The solution from `start`, with a row for each of the `times`, where it is roughly `states`."""
    y = np.array(start, np.result_type(states, float))
    enclosing = enclosing_ledgers(slope, y, first, times)
    known = np.concatenate([held(y)[None], states])
    legs = plainly(plan, slope, enclosing, y, held(np.append(first, times)), known, limits)
    if is_active(first):
        y = shifted(slope, first, y, pinned(-first, 0.0), len(enclosing))
    path, moves = np.zeros(states.shape, y.dtype), is_active(times)
    for k in range(len(legs)):
        for move in legs[k]:
            y = plainly(_way_of, move)(slope, move, y)
        path[k] = shifted(slope, float(held(times[k])), y, pinned(times[k], 0.0), len(enclosing)) if moves else y
    plainly(_require_same_path, path, states)
    return path


def followed(slope: Field, start: Array, first: Any, times: Array, states: Array, limits: Limits) -> Array:
    """`states`, and now with the derivative of the exact solution."""
    return pinned(exact_path(slope, start, first, times, states, limits), states)
