"""Boundary value problems. SciPy supplies the value; the derivative is that of the exact solution.

That comes by multiple shooting. The states at a few nodes are the root of equations which say that each interval's
initial value problem ends where the next begins, and that the boundary conditions hold. The unknown parameters go
along as states that never change.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, pinned, plainly, when_active
from stadt.runtime.language import refuse
from stadt.solvers import order_of
from stadt.solvers.implicit import jacobian_at
from stadt.solvers.probes import Field
from stadt.solvers.runge_kutta import jacobian_of
from stadt.solvers.step_plans import Limits
from stadt.solvers.stepping import exact_path

_MOST_ITERATIONS, _MOST_UNKNOWNS = 10, 4000
_GROWTH = 6.0  # the logarithm of what an error may gain over one interval
_REMEDY = "Tighten tol, or write the equations on a fixed mesh and solve them with stadt.root."


def _slope(fun: Any, size: int, has_parameters: bool, singular: Array, origin: Any) -> Field:
    def slope(x: Any, state: Array) -> Array:
        y, p = state[:size], state[size:]
        rate = np.ravel(np.asarray(fun(np.array([x]), y[:, None].copy(), *([p.copy()] if has_parameters else []))))
        if singular is not None:
            rate = np.linalg.pinv(np.eye(size) - singular) @ rate if x == origin else rate + singular @ y / (x - origin)
        return np.concatenate([rate, np.zeros(len(p))])

    return slope


class Shooting:
    """The solution between `nodes`. It stands in for SciPy's spline, which it calls for its values."""

    def __init__(self, slope: Field, nodes: Array, spline: Any, parameters: Array, regular: Array) -> None:
        """`regular` takes out of the first state what would make the solution singular."""
        self._slope, self._nodes, self._spline, self._regular = slope, nodes, spline, regular
        self._parameters, self._limits = parameters, plainly(Limits, np.inf, 1e-6, float(held(nodes[-1] - nodes[0])))
        self.states = plainly(self.roughly, held(nodes))

    def roughly(self, places: Array) -> Array:
        return np.hstack([self._spline(places).T, np.tile(self._parameters, (len(places), 1))])

    def shot(self, k: int, state: Array, places: Array) -> Array:
        start = state if k else self._regular @ state
        known = plainly(self.roughly, held(places))
        return exact_path(self._slope, start, self._nodes[k], places, known, self._limits)

    def to_next(self, k: int, state: Array) -> Array:
        return self.shot(k, state, self._nodes[k + 1 : k + 2])[0]

    def through(self, places: Array) -> Array:
        """The states at `places`, with a row for each."""
        intervals: Array = np.clip(
            np.searchsorted(held(self._nodes), held(places), "right") - 1, 0, len(self._nodes) - 2
        )
        rows, order = np.zeros((len(places), self.states.shape[1])), np.argsort(held(places))
        for k in np.unique(intervals).tolist():
            own = order[intervals[order] == k]
            rows[own] = self.shot(k, self.states[k], places[own])
        return rows

    def __call__(self, x: Array, nu: int = 0) -> Array:
        if nu > 1:
            refuse("the solution of solve_bvp has a derivative rule only up to nu=1", "Differentiate the equation.")
        places, value = np.ravel(x) * 1.0, plainly(self._spline, held(x), nu)
        rows = self.through(places)
        for k in range(len(rows) if nu else 0):
            rows[k] = self._slope(places[k], rows[k].copy())
        return pinned(rows[:, : len(value)].T.reshape(value.shape), value)

    def __getattr__(self, name: str) -> Any:
        if name in ("c", "derivative", "antiderivative", "integrate", "roots", "solve"):
            refuse(
                f"there is no derivative rule for .{name} of the solution of solve_bvp",
                "Call the solution, with nu=1 for its slope, and pass that to quad or a root finder.",
            )
        return getattr(self._spline, name)


def _nodes(slope: Field, mesh: Array, states: Array) -> Array:
    """Close enough that no error grows much between two of them."""
    middles, between = (mesh[1:] + mesh[:-1]) / 2, (states[1:] + states[:-1]) / 2
    jacobians = np.nan_to_num([jacobian_of(slope, float(x), state) for x, state in zip(middles, between)])
    rates = np.maximum(np.linalg.eigvals(jacobians).real.max(-1), 0) / _GROWTH + 3.7 / (mesh[-1] - mesh[0])
    counts = np.append(0, np.cumsum(rates * np.diff(mesh)))
    if counts[-1] * states.shape[1] > _MOST_UNKNOWNS:
        refuse("this boundary value problem is too stiff for its derivative to be found by shooting", _REMEDY)
    return np.interp(np.linspace(0, counts[-1], int(counts[-1]) + 2), counts, mesh)


def _linearised(shooting: Shooting, conditions: Any, states: Array) -> tuple[Array, Array]:
    """The errors, and their Jacobian."""
    count, size = states.shape
    errors, matrix = np.zeros((count, size)), np.zeros((count, size, count, size))
    for k in range(count - 1):
        end, matrix[k, :, k] = jacobian_at(lambda state, k=k: shooting.to_next(k, state), states[k])  # type: ignore[misc]
        errors[k], matrix[k, :, k + 1] = end - states[k + 1], -np.eye(size)
    errors[-1], slopes = jacobian_at(conditions, states[[0, -1]].ravel())
    matrix[-1, :, 0], matrix[-1, :, -1] = slopes[:, :size], slopes[:, size:]
    return errors.ravel(), matrix.reshape(states.size, states.size)


def _solved(shooting: Shooting, conditions: Any) -> tuple[Array, Array]:
    """The exact states at the nodes, and the inverse of the Jacobian there."""
    states = shooting.states
    sizes = np.abs(states).max(0) + 1e-6 * np.abs(states).max()
    for _ in range(_MOST_ITERATIONS):
        errors, matrix = _linearised(shooting, conditions, states)
        if not np.all(np.isfinite(matrix)) or not np.linalg.slogdet(matrix)[0]:
            break
        inverse = np.linalg.inv(matrix)
        change = (inverse @ errors).reshape(states.shape)
        states = states - change
        if np.all(np.abs(change) <= 1e-7 * sizes):
            return states, inverse
    refuse("shooting does not converge from SciPy's solution, so it may not be an isolated one", _REMEDY)


@when_active(integrate.solve_bvp)
def solve_bvp(
    fun: Any, bc: Any, x: Array, y: Array, p: Array = None, S: Array = None, *rest: Any, **options: Any
) -> Any:
    given, size, guess = np.asarray(x, float), len(y), np.zeros(0) if p is None else held(p) * 1.0
    if np.iscomplexobj(y):
        refuse("there is no derivative rule for a complex solve_bvp", "Solve for the real and imaginary parts.")
    singular = None if S is None else np.asarray(S, float)
    slope = _slope(fun, size, p is not None, singular, given[0])

    def conditions(ends: Array) -> Array:
        first, last = ends.reshape(2, -1)
        more = [] if p is None else [first[size:].copy()]
        return np.ravel(np.asarray(bc(first[:size].copy(), last[:size].copy(), *more), float))

    start = np.append(held(y)[:, -1], guess)
    slope(given[-1], start)  # what they compute on first use, and keep, must be computed with its derivative
    conditions(np.tile(start, 2))
    result = plainly(integrate.solve_bvp, fun, bc, held(x), held(y), None if p is None else guess, S, *rest, **options)
    if not result["success"]:
        refuse(f"solve_bvp failed, so its result has no derivative: {result['message']}", "See its message.")
    mesh, parameters = held(result["x"]), guess if p is None else held(result["p"])
    nodes = plainly(_nodes, slope, mesh, np.hstack([held(result["y"]).T, np.tile(parameters, (len(mesh), 1))]))
    nodes[0], nodes[-1] = given[0], given[-1]
    regular = np.eye(len(start))
    if singular is not None:
        regular[:size, :size] -= np.linalg.pinv(singular) @ singular
    shooting = Shooting(slope, nodes, result["sol"], parameters, regular)
    solution, inverse = plainly(_solved, shooting, conditions)
    states = solution
    for _ in range(order_of(slope, conditions, nodes)):
        errors = np.zeros(solution.shape)
        for k in range(len(nodes) - 1):
            errors[k] = shooting.to_next(k, states[k]) - states[k + 1]
        errors[-1] = conditions(states[[0, -1]].ravel())
        states = pinned(states - (inverse @ errors.ravel()).reshape(solution.shape), solution)
    shooting.states = states
    result["x"] = places = pinned(np.interp(mesh, held(given), given), mesh)  # new nodes keep their shares
    rows = shooting.through(places)
    rates = np.array([slope(places[k], rows[k].copy()) for k in range(len(rows))])
    result["y"], result["yp"] = (
        pinned(rows[:, :size].T, held(result["y"])),
        pinned(rates[:, :size].T, held(result["yp"])),
    )
    result["sol"], result["p"] = shooting, None if p is None else pinned(states[0, size:], parameters)
    return result
