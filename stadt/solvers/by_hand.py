"""Solvers that the caller steps: `ode`, and SciPy's `OdeSolver` classes. Each advance is a short initial value problem.

A solver's state is SciPy's. The exact one goes on beside it, as an offset, so that a switch is crossed only once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, pinned, plainly, when_active
from stadt.runtime.language import refuse
from stadt.solvers.evolution import Trajectory, slope_of
from stadt.solvers.probes import Field
from stadt.solvers.step_plans import Limits
from stadt.solvers.stepping import exact_path

_OFFSET, _LAST_START = "_stadt_offset", "_stadt_last_start"


def _offset(solver: Any, t: float, y: Array) -> Array:
    """How far the exact state is from `y`, unless the caller has moved to another time."""
    time, offset = vars(solver).get(_OFFSET, (None, None))
    return offset if time == t and offset.shape == y.shape else np.zeros_like(y)


def _advanced(solver: Any, slope: Field, first: Any, start: Array, last: Any, end: Array, limits: Limits) -> Array:
    exact = exact_path(slope, start, first, np.array([last], float), end[None], limits)[0]
    setattr(solver, _OFFSET, (float(held(last)), held(exact) - end))
    return pinned(exact, end)


def _limits_of(solver: Any, first: float) -> Limits:
    rest = abs(solver.t_bound - first)
    return Limits(getattr(solver, "max_step", np.inf), span=float(rest) if np.isfinite(rest) else 0.0)


def _constructing(cls: Any) -> Callable[..., Any]:
    def rule(solver: Any, fun: Any, t0: Any, y0: Array, t_bound: Any, *args: Any, **options: Any) -> None:
        start = np.array(y0)
        if options.get("vectorized"):
            fun(t0, start[:, None] * 1.0)  # what it computes on first use, and keeps, must have its derivative
        else:
            slope_of(fun, (), True, t0, start)
        plainly(cls.__init__, solver, fun, t0, held(start), t_bound, *args, **options)
        solver.y = pinned(start, held(solver.y))

    return rule


def _stepping(method: Any) -> Callable[..., Any]:
    def rule(solver: Any) -> Any:
        first, slope = solver.t, solver.fun_single
        start = solver.y + plainly(_offset, solver, first, solver.y)
        solver.y = held(solver.y)
        outcome = plainly(method, solver)
        if not outcome[0]:
            refuse(f"this step failed, so its result has no derivative: {outcome[1]}", "See its message.")
        last = solver.t_bound if solver.t == solver.t_bound else float(held(solver.t))
        solver.t = last
        solver.y = _advanced(solver, slope, first, start, last, held(solver.y), plainly(_limits_of, solver, first))
        setattr(solver, _LAST_START, start)
        return outcome

    return rule


def _interpolating(method: Any) -> Callable[..., Any]:
    def rule(solver: Any) -> Any:
        dense, limits = plainly(method, solver), plainly(_limits_of, solver, solver.t_old)
        return Trajectory(solver.fun_single, solver.t_old, getattr(solver, _LAST_START), limits, dense)

    return rule


def _owners(name: str) -> set[Any]:
    """The classes from which SciPy's solvers take a method."""
    solvers = integrate.RK23, integrate.RK45, integrate.DOP853, integrate.Radau, integrate.BDF, integrate.LSODA
    return {next(base for base in cls.__mro__ if name in vars(base)) for cls in solvers}


for _cls in _owners("__init__"):
    when_active(_cls.__init__)(_constructing(_cls))
for _cls in _owners("_step_impl"):
    when_active(_cls._step_impl)(_stepping(_cls._step_impl))
for _cls in _owners("_dense_output_impl"):
    when_active(_cls._dense_output_impl)(_interpolating(_cls._dense_output_impl))


@when_active(integrate.ode.integrate)
def advance(solver: Any, t: Any, step: bool = False, relax: bool = False) -> Array:
    first = solver.t
    start = solver._y + plainly(_offset, solver, first, solver._y)
    slope = slope_of(solver.f, solver.f_params, True, first, start)
    solver._y = held(solver._y)  # the integrator writes to it
    end = held(plainly(integrate.ode.integrate, solver, t, step, relax))
    if not plainly(solver.successful):
        refuse("this integration failed, so its result has no derivative", "See SciPy's warning.")
    last = t if solver.t == t else float(held(solver.t))
    limits = plainly(Limits, getattr(solver._integrator, "max_step", 0) or np.inf)
    solver.t, solver._y = last, _advanced(solver, slope, first, start, last, end, limits)
    return solver._y
