"""Initial value problems. SciPy supplies the value; the derivative is that of the exact solution."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.references import observes
from stadt.rules.standard.deferred import held, pinned, plainly, when_active
from stadt.runtime.language import refuse
from stadt.solvers import typed_steps
from stadt.solvers.callbacks import typed_where_possible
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


def _is_usual(method: Any, span: tuple[float, float], start: Array, asked: Array, settings: dict[str, Any]) -> bool:
    """Whether SciPy takes these arguments without a warning, and rounding does not decide the times that it gives."""
    rtol, atol, longest = settings["rtol"], np.asarray(settings["atol"]), settings["max_step"]
    if len(settings) > 4 or method not in ("RK45", integrate.RK45) or np.ndim(rtol) or start.ndim != 1:
        return False
    is_real = start.size and start.dtype in (np.float64, np.int64) and np.all(np.isfinite([*span, *start]))
    if not (is_real and span[0] != span[1] and longest > 0 and atol.shape in ((), start.shape) and np.all(atol > 0)):
        return False
    if asked is None:
        return bool(rtol >= 1e-6)
    is_inside = asked.ndim == 1 and asked.dtype == np.float64 and len(asked) and min(span) <= asked.min()
    return bool(is_inside and asked.max() <= max(span) and np.all(np.diff(asked) / np.diff(span) > 0) and rtol > 1e-13)


def _steps(*args: Any) -> Any:
    """What `typed_steps.dormand_prince` gives, if that can be typed."""
    return None


typed_where_possible(_steps, typed_steps.dormand_prince, in_caller=False)(lambda *args: None)


@functools.cache
def _finished() -> Any:
    return integrate.solve_ivp(lambda t, y: 0 * y, (0, 1e-7), [1.0])


@observes
def _reported(found: tuple[Array, int] | None) -> Any:
    return found and type(_finished())(_finished(), t=found[0][:, 0].copy(), y=found[0][:, 1:].T.copy(), nfev=found[1])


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
    result = None
    if plainly(_is_usual, method, (first, last), start, asked, settings):
        result = _reported(_steps(slope, start * 1.0, first, last, asked, rtol, held(atol) * 1.0, max_step))
    if result is None:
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
