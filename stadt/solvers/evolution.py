"""Initial value problems. SciPy supplies the value; the derivative is that of the exact solution."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, pinned, plainly, when_active
from stadt.runtime.language import refuse
from stadt.solvers.implicit import implicit_root
from stadt.solvers.probes import Field
from stadt.solvers.runge_kutta import explicit_step
from stadt.solvers.step_plans import Limits
from stadt.solvers.stepping import followed


def slope_of(fun: Any, args: Any, time_first: bool, t0: Any, y0: Array) -> Field:
    def slope(t: Any, y: Array) -> Array:
        return np.ravel(np.asarray(fun(t, y, *args) if time_first else fun(y, t, *args)))

    slope(t0, y0 * 1.0)  # what it computes on first use, and keeps, must be computed with its derivative
    return slope


class Trajectory:
    """The solution from one start. It stands in for SciPy's dense output, which it calls for its values."""

    def __init__(self, slope: Field, first: float, start: Array, limits: Limits, dense: Any) -> None:
        self._slope, self._first, self._start, self._limits, self._dense = slope, first, start, limits, dense

    def through(self, times: Array, states: Array) -> Array:
        """`states`, with a row for each of the `times`, and now with their derivative."""
        rows = held(states).reshape(len(times), len(self._start))
        return followed(self._slope, self._start, self._first, times, rows, self._limits)

    def crossing(self, event: Any, args: Any, time: float, state: Array) -> tuple[Any, Array]:
        """The time and the state at which `event` is zero."""
        there = self.through(np.array([time]), state)[0]

        def near(t: Any) -> Array:
            return explicit_step(self._slope, time, there, t - time)

        moment = implicit_root(lambda t: np.reshape(event(t, near(t), *args), ())[()], time, True)
        return moment, pinned(near(moment), state)

    def __call__(self, t: Array) -> Array:
        times = np.ravel(t) * 1.0
        order = np.argsort(np.abs(times - self._first))
        states = self.through(times[order], plainly(self._dense, held(times[order])).T)[np.argsort(order)]
        return states.T if np.ndim(t) > 0 else states[0]

    def __getattr__(self, name: str) -> Any:
        if name == "interpolants":
            refuse("the pieces of a dense output have no derivative", "Call the dense output itself.")
        return getattr(self._dense, name)


def _link_events(result: Any, trajectory: Trajectory, events: Any, args: Any) -> None:
    for k, event in enumerate([events] if callable(events) else events):
        times, states = held(result["t_events"][k]), held(result["y_events"][k])
        for j in range(len(times)):
            crossing = trajectory.crossing(event, args, float(held(times[j])), held(states[j]))
            result["t_events"][k][j], result["y_events"][k][j] = crossing


def _ending(result: Any, last: float) -> Any:
    """Where the integration stopped, which a terminal event may decide."""
    ends = [times[-1] for times in result["t_events"] or () if len(times) and times[-1] == result["t"][-1]]
    return ends[0] if result["status"] == 1 else last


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
    if options.get("vectorized"):
        refuse("there is no derivative rule for solve_ivp with vectorized=True", "Leave that argument out.")
    start, first, last = np.array(y0), float(t_span[0]), float(t_span[1])
    rest = () if args is None else args
    slope = slope_of(fun, rest, True, first, start)
    asked = None if t_eval is None else held(t_eval)
    settings = {"args": args, "rtol": rtol, "atol": atol, "max_step": max_step, **options}
    result = plainly(integrate.solve_ivp, fun, (first, last), held(start), method, asked, **settings)
    if not result["success"]:
        refuse(f"solve_ivp failed, so its result has no derivative: {result['message']}", "See its message.")
    trajectory = Trajectory(slope, first, start, plainly(Limits, max_step, held(atol)), result["sol"])
    if result["t_events"] is not None:
        _link_events(result, trajectory, options["events"], rest)
    outputs = held(result["t"]) * 1.0
    if t_eval is None:
        outputs[0], outputs[-1] = first, _ending(result, last)
    else:
        outputs[:] = np.asarray(t_eval)[: len(outputs)]
    result["t"], result["y"] = outputs, trajectory.through(outputs, held(result["y"]).T).T
    result["sol"] = None if result["sol"] is None else trajectory
    return result


@when_active(integrate.odeint)
def odeint(func: Any, y0: Array, t: Array, args: Any = (), *, tfirst: bool = False, **options: Any) -> Any:
    start, times = np.atleast_1d(np.asarray(y0, float)), np.asarray(t, float)
    slope = slope_of(func, args, tfirst, times[0], start)
    result = plainly(integrate.odeint, func, held(start), held(times), args, tfirst=tfirst, **options)
    limits = plainly(
        Limits, options.get("hmax") or np.inf, 1.5e-8 if options.get("atol") is None else held(options["atol"])
    )
    if isinstance(result, tuple):
        return followed(slope, start, times[0], times, result[0], limits), result[1]
    return followed(slope, start, times[0], times, result, limits)
