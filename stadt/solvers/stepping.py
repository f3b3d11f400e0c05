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
from stadt.solvers import enclosing_ledgers, typed_steps
from stadt.solvers.callbacks import typed_where_possible
from stadt.solvers.moving_switches import place_of
from stadt.solvers.probes import Field
from stadt.solvers.runge_kutta import euler_step, explicit_step, implicit_step, shifted
from stadt.solvers.step_plans import Crossing, Limits, Scaling, Step, plan, scaling_for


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


def _path(*args: Any) -> Array:
    return _planned_path(*args)


@typed_where_possible(_path, typed_steps.exact_path, in_caller=False)
def _planned_path(
    slope: Field, start: Array, times: Array, states: Array, scaling: Scaling, varies: bool, moves: bool
) -> Array:
    y, enclosing = start, enclosing_ledgers(slope, start, times)
    legs = plainly(plan, slope, enclosing, y, held(times), scaling, moves)
    if moves:
        y = shifted(slope, times[0], y, pinned(-times[0], 0.0), len(enclosing))
    path = np.zeros(states.shape, y.dtype)
    for k in range(len(legs)):
        for move in legs[k]:
            y = plainly(_way_of, move)(slope, move, y)
        time = times[k + 1]
        path[k] = shifted(slope, float(held(time)), y, pinned(time, 0.0), len(enclosing)) if moves else y
    plainly(_require_same_path, path, states)
    return path


def exact_path(slope: Field, start: Array, first: Any, times: Array, states: Array, limits: Limits) -> Array:
    """The solution from `start`, with a row for each of the `times`, where it is roughly `states`."""
    y, every = np.array(start, np.result_type(states, float)), np.append(first, times) * 1.0
    scaling = plainly(scaling_for, slope, held(every), np.concatenate([held(y)[None], states]), limits)
    return _path(slope, y, every, states, scaling, is_active(y), is_active(every))


def followed(slope: Field, start: Array, first: Any, times: Array, states: Array, limits: Limits) -> Array:
    """`states`, and now with the derivative of the exact solution."""
    return pinned(exact_path(slope, start, first, times, states, limits), states)
