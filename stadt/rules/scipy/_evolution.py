"""Initial value problems. SciPy supplies the value; the derivative is that of the exact solution.

A Runge-Kutta method commutes with differentiation, so differentiating its steps, at fixed fractions of
each output interval, integrates the sensitivity equations by the same method.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, pinned, plainly, when_active
from stadt.runtime.language import refuse

Slope = Callable[[Any, Array], Array]
_METHOD: Any = integrate.DOP853
_COUPLINGS, _WEIGHTS, _OFFSETS = _METHOD.A, _METHOD.B, _METHOD.C
_TOLERANCE, _NUDGE, _FEWEST_STEPS, _MOST_STEPS = 1e-9, 1e-3, 16, 5000


def _step_ends(slope: Slope, times: Array, states: Array, longest: float) -> Array:
    """Where steps must end to follow the solution, and its response to a change.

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
    longest = min(longest, abs(times[-1] - times[0]) / _FEWEST_STEPS)
    tolerance = _TOLERANCE * np.concatenate([1e-2 * size, size])
    solver = _METHOD(both, times[0], first, times[-1], longest, _TOLERANCE, tolerance)
    ends: list[float] = []
    while solver.status == "running" and len(ends) < _MOST_STEPS:
        solver.step()
        ends.append(solver.t)
    if solver.status != "finished":
        refuse(
            f"the sensitivities of this equation need more than {_MOST_STEPS} explicit steps",
            "It is stiff, rough or long. Split the interval, or write an implicit time step in Python.",
        )
    return np.array(ends)


def _fractions(slope: Slope, times: Array, states: Array, longest: float) -> list[list[float]]:
    """For each output interval, where its steps begin and end."""
    direction = np.diff(times)
    if np.any(direction > 0) and np.any(direction < 0):
        refuse("the output times of an equation turn back", "Give them in order.")
    ends = _step_ends(slope, times, states, longest) if direction.any() else times
    shares = ((ends - begin) / width if width else ends[:0] for begin, width in zip(times, direction))
    return [[0.0, *share[(share > 1e-9) & (share < 1 - 1e-9)].tolist(), 1.0] for share in shares]


def _step(slope: Slope, t: Any, y: Array, width: Any) -> Array:
    stages = np.zeros((len(_WEIGHTS), len(y)), y.dtype)
    for k in range(len(_WEIGHTS)):
        stages[k] = slope(t + _OFFSETS[k] * width, y + width * (_COUPLINGS[k] @ stages))
    return y + width * (_WEIGHTS @ stages)


def _require_same_path(ours: Array, real: Array) -> None:
    if not np.abs(ours - real).max() <= 0.1 * np.abs(real).max() + 1e-5:
        refuse(
            "SciPy's solution is too far from the exact one, whose derivative stadt computes",
            "Tighten rtol and atol, or shorten the interval.",
        )


def _followed(slope: Slope, start: Array, times: Array, states: Array, longest: float) -> Array:
    """`states`, the solution at `times` with a row for each, and now with its derivative."""
    path = np.zeros(states.shape, states.dtype)
    path[0] = start
    y = path[0].copy()
    for k, shares in enumerate(plainly(_fractions, slope, held(times), states, longest)):
        span = times[k + 1] - times[k]
        for j in range(len(shares) - 1):
            y = _step(slope, times[k] + shares[j] * span, y, (shares[j + 1] - shares[j]) * span)
        path[k + 1] = y
    plainly(_require_same_path, path, states)
    return pinned(path, states)


def _slope(fun: Any, args: Any, time_first: bool, t0: Any, y0: Array) -> Slope:
    def slope(t: Any, y: Array) -> Array:
        return np.ravel(np.asarray(fun(t, y, *args) if time_first else fun(y, t, *args)))

    slope(t0, y0 * 1.0)  # what it computes on first use, and keeps, must be computed with its derivative
    return slope


@when_active(integrate.solve_ivp)
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Array,
    method: Any = "RK45",
    t_eval: Array = None,
    *,
    args: Any = None,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: float = np.inf,
    **options: Any,
) -> Any:
    for name in ("dense_output", "events", "vectorized"):
        if options.get(name):
            refuse(f"there is no derivative rule for solve_ivp with {name}", "Ask for points with t_eval.")
    start, first, last = np.asarray(y0), float(t_span[0]), float(t_span[1])
    slope = _slope(fun, () if args is None else args, True, first, start)
    asked = None if t_eval is None else held(t_eval)
    settings = {"args": args, "rtol": rtol, "atol": atol, "max_step": max_step, **options}
    result = plainly(integrate.solve_ivp, fun, (first, last), held(start), method, asked, **settings)
    if not result["success"]:
        refuse(f"solve_ivp failed, so its result has no derivative: {result['message']}", "See its message.")
    outputs = held(result["t"]) * 1.0
    if t_eval is None:
        outputs[0], outputs[-1] = first, last
    else:
        outputs[:] = t_eval
    states = np.concatenate([held(start)[None], held(result["y"]).T])
    result["y"] = _followed(slope, start, np.append(first, outputs), states, max_step)[1:].T
    result["t"] = outputs
    return result


@when_active(integrate.odeint)
def odeint(func: Any, y0: Array, t: Array, args: Any = (), *, tfirst: bool = False, **options: Any) -> Any:
    start, times = np.atleast_1d(np.asarray(y0, float)), np.asarray(t, float)
    slope = _slope(func, args, tfirst, times[0], start)
    result = plainly(integrate.odeint, func, held(start), held(times), args, tfirst=tfirst, **options)
    longest = options.get("hmax") or np.inf
    if isinstance(result, tuple):
        return _followed(slope, start, times, result[0], longest), result[1]
    return _followed(slope, start, times, result, longest)
