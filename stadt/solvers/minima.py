"""The derivative of a minimum, from the conditions that hold there, whatever found it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, pinned, plainly
from stadt.runtime.memory import fresh
from stadt.solvers import order_of, undefined
from stadt.solvers.derivatives import gradient_at
from stadt.solvers.implicit import stepped
from stadt.solvers.optimality import Kind, Optimum, optimum_near

Function = Callable[[Array], Any]
Constraint = tuple[Function, Any, Any]  # a function, and its least and greatest values

_NOT_A_MINIMUM = (
    "the solver's result is not at a minimum where the function is smooth, so it has no derivative",
    "Allow more iterations, tighten the tolerance or start elsewhere. Write a kink, such as abs, with constraints.",
)
_SINGULAR = (
    "the minimum is singular, so only its least value has a derivative, of first order",
    "Remove the unknowns that the function does not determine, or add a small penalty on them.",
)


def _floats(values: Any, missing: float) -> Array:
    return np.array([missing if value is None else float(np.reshape(value, ())) for value in values])


def limits_from_pairs(bounds: Any) -> tuple[Any, Any]:
    """The lower and the upper bounds, from `Bounds` or a pair for each unknown, in which None is no bound."""
    if isinstance(bounds, optimize.Bounds):
        return bounds.lb, bounds.ub
    if bounds is None or len(bounds) == 0:
        return -np.inf, np.inf
    if isinstance(bounds, np.ndarray) and bounds.dtype != object:
        return bounds[:, 0], bounds[:, 1]
    return _floats([pair[0] for pair in bounds], -np.inf), _floats([pair[1] for pair in bounds], np.inf)


def with_arguments(function: Callable[..., Any], args: Any) -> Function:
    return lambda x: function(x, *args)


def times(matrix: Any) -> Function:
    return lambda x: matrix @ x


def constraint_from(given: Any) -> Constraint:
    if isinstance(given, optimize.LinearConstraint):
        return times(given.A), given.lb, given.ub
    if isinstance(given, optimize.NonlinearConstraint):
        return given.fun, given.lb, given.ub
    if isinstance(given, optimize.Bounds):
        return np.asarray, given.lb, given.ub
    return with_arguments(given["fun"], given.get("args", ())), 0.0, 0.0 if given["type"].lower() == "eq" else np.inf


def listed(constraints: Any) -> list[Any]:
    if constraints is None:
        return []
    is_one = isinstance(constraints, (dict, optimize.LinearConstraint, optimize.NonlinearConstraint, optimize.Bounds))
    return [constraints] if is_one else list(constraints)


def constraints_from(given: Any) -> list[Constraint]:
    return [constraint_from(part) for part in listed(given)]


def _vector(values: Any, like: Array) -> Array:
    return np.ravel(np.asarray(values, float)) + np.zeros(len(like))


def _slacks(constraints: list[Constraint], x: Array) -> tuple[Array, Array]:
    """How far inside each finite limit `x` is, and which of those are equalities."""
    slacks, is_equality = [np.zeros(0)], [np.zeros(0, bool)]
    for function, least, greatest in constraints:
        values = np.ravel(np.asarray(function(x.copy()), float))
        low, high = _vector(least, values), _vector(greatest, values)
        below, above = np.isfinite(low), np.isfinite(high) & (low != high)
        slacks += [values[below] - low[below], high[above] - values[above]]
        is_equality += [(low == high)[below], (low == high)[above]]
    return np.concatenate(slacks), np.concatenate(is_equality)


class Problem:
    """Minimise `objective`, a function of a real vector, within bounds and constraints."""

    def __init__(
        self, objective: Function, limits: tuple[Any, Any] = (-np.inf, np.inf), constraints: Any = (), start: Any = None
    ) -> None:
        """Whatever the functions compute on first use, and keep, is computed at `start`, with its derivative."""
        self.objective, self.limits, self.constraints, self.start = objective, limits, list(constraints), start
        if start is not None:
            x = plainly(_inside, start, limits)
            with np.errstate(all="ignore"):
                objective(x.copy())
                _slacks(self.constraints, x)

    def value(self, x: Array) -> Any:
        return np.sum(np.asarray(self.objective(x.copy()), float))

    def slacks(self, x: Array) -> Array:
        return _slacks(self.constraints, x)[0]

    def lagrangian(self, point: Array, rows: Array) -> Any:
        x, multipliers = point[: len(point) - len(rows)], point[len(point) - len(rows) :]
        return self.value(x) - multipliers @ self.slacks(x)[rows] if len(rows) else self.value(x)

    def slope(self, point: Array, rows: Array) -> Array:
        return gradient_at(self.lagrangian, point, rows)

    def solution(self, found: Any, is_integer: Any = False) -> tuple[Array, Any, bool]:
        """The minimum near `found` and its value, and whether the first has a derivative.

        If it has none, one through it is refused. Integer unknowns stay where they are.
        """
        x = np.ravel(held(found)).astype(float)
        low = np.where(is_integer, x, _vector(self.limits[0], x))
        high = np.where(is_integer, x, _vector(self.limits[1], x))
        (slacks, is_equality), value = _slacks(self.constraints, x), self.value(x)
        order = order_of(value, slacks, low, high, self.start)
        if not order:
            return x, value, False
        branches = plainly(optimum_near, self.slope, self.slacks, is_equality, low, high, x)
        optimum, sources = branches[0], (value, slacks, low, high, self.start)
        if optimum.kind is Kind.NOT_A_MINIMUM:
            return (undefined(x, _NOT_A_MINIMUM, sources), undefined(value, _NOT_A_MINIMUM, sources), False)
        if optimum.kind is Kind.SINGULAR:
            point = _on_bounds(optimum, low, high)
            least = self.lagrangian(point, optimum.rows) if order == 1 else undefined(value, _SINGULAR, sources)
            return undefined(x, _SINGULAR, sources), least, False
        place, least = np.zeros(len(x)), 0.0
        for branch in branches:  # they share equally, as at a tie in `np.maximum`
            exact = self._exact(branch, _on_bounds(branch, low, high), order)[: len(x)]
            place, least = place + exact / len(branches), least + self.value(exact) / len(branches)
        return place, least, True

    def _exact(self, optimum: Optimum, point: Array, order: int) -> Array:
        rows, unknowns = optimum.rows, optimum.unknowns

        def placed(values: Array) -> Array:
            moved = point.copy()
            moved[unknowns] = values
            return moved

        def conditions(values: Array) -> Array:
            return self.slope(placed(values), rows)[unknowns]

        return placed(stepped(conditions, optimum.point[unknowns], optimum.inverse, order))


def _on_bounds(optimum: Optimum, low: Array, high: Array) -> Array:
    point = optimum.point.copy()
    point[: len(low)] = np.where(optimum.sides < 0, low, np.where(optimum.sides > 0, high, point[: len(low)]))
    return point


def _inside(start: Any, limits: tuple[Any, Any]) -> Array:
    return np.clip(np.ravel(np.array(start, float)), np.ravel(limits[0]), np.ravel(limits[1]))


def shaped_as(exact: Array, reported: Any) -> Any:
    """What the solver reported, with the derivative of `exact`."""
    if isinstance(reported, (int, np.integer)):
        return pinned(np.sum(exact), float(reported))
    return pinned(np.reshape(exact, np.shape(reported))[()], plainly(fresh, reported))
