"""A fit's result with the derivative of its solution, for trees of parameters. This module imports SciPy."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from stadt.optimize._bounds import limits
from stadt.optimize._freezing import rereadable
from stadt.optimize._packing import Packing, Vector, as_vector, start_layout
from stadt.optimize._training import returns_gradient
from stadt.optimize._unpacking import _shaped
from stadt.rules.references import moves
from stadt.rules.standard.deferred import plainly
from stadt.runtime.structure import flatten, unflatten
from stadt.solvers import order_of
from stadt.solvers.implicit import arguments_of, as_tuple, of_the_search, with_solution
from stadt.solvers.least_squares import cost_of, fitted
from stadt.solvers.minima import Constraint, Problem, constraint_from, listed, shaped_as, times
from stadt.solvers.minimisers import applies
from stadt.solvers.trail import functions_in, searched
from stadt.tree._layout import Layout, layout_of, rebuilt


class NestedResult(scipy.optimize.OptimizeResult):  # type: ignore[misc]
    """The error bars are still computed when first read. A derivative through them is refused."""

    def __missing__(self, key: str) -> Any:
        fit, sources = vars(self).get("_fit", ({}, None))
        self[key] = of_the_search(plainly(operator.getitem, fit, key), key, sources)
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return scipy.optimize.OptimizeResult, (dict(self),)


def _nested(fit: Any, fields: dict[str, Any], *sources: Any) -> NestedResult:
    result = with_solution(plainly(_copied, fit), fields, *sources)
    vars(result)["_fit"] = fit, sources
    return result  # type: ignore[no-any-return]


def _copied(fit: Any) -> NestedResult:
    return NestedResult(fit)


def _quiet_packing(layout: Layout, frozen: Any) -> Packing:
    """The fit itself gives the warnings."""
    with warnings.catch_warnings(action="ignore"):
        return Packing(layout, frozen)


@moves
def _with_moving(packing: Packing, leaves: list[Any]) -> Any:
    """A leaf that is wholly frozen stays the object that it was, so what takes it needs no derivative in it."""
    parts = zip(packing.tree.stretches, leaves, packing.layout.values)
    return rebuilt(packing.layout, [new if stretch.free_length else old for stretch, new, old in parts])


class _Unknowns:
    """The elements of `x0` that are not frozen, as a vector. Frozen ones keep their own derivatives."""

    def __init__(self, x0: Any, frozen: Any) -> None:
        self.layout = start_layout(x0)
        self.packing = plainly(_quiet_packing, self.layout, frozen)
        self.is_free, self.start = self.packing.is_free, as_vector(self.layout.values)

    def full(self, free: Vector) -> Vector:
        return np.where(self.is_free, free[np.cumsum(self.is_free) - 1], self.start)

    def tree(self, free: Vector) -> Any:
        full = self.full(free)
        leaves = [
            _shaped(full[part.offset : part.offset + part.length], part.is_complex, part.shape, part.dtype, part.cls)
            for part in self.packing.tree.stretches
        ]
        return _with_moving(self.packing, leaves)

    def of(self, function: Callable[[Any], Any]) -> Callable[[Vector], Vector]:
        return lambda free: as_vector(function(self.tree(free)))

    def read(self, tree: Any) -> Vector:
        return as_vector(layout_of(tree).values)[self.is_free]

    def limits(self, bounds: Any, prefers_pairs: bool) -> tuple[Vector, Vector]:
        low, high = plainly(limits, self.packing, bounds, prefers_pairs)
        if isinstance(bounds, scipy.optimize.Bounds):
            low, high = bounds.lb + np.zeros(len(low)), bounds.ub + np.zeros(len(low))
        elif order_of(bounds):
            given = as_vector(flatten(bounds)[1])
            below, above = plainly(_origins, self.packing, bounds, prefers_pairs)
            low, high = np.where(below < 0, low, given[below]), np.where(above < 0, high, given[above])
        return low[self.is_free], high[self.is_free]

    def constraint(self, given: Any) -> Constraint:
        if isinstance(given, scipy.optimize.LinearConstraint):
            product = times(given.A)
            return (lambda free: product(self.full(free))), given.lb, given.ub
        function, least, greatest = constraint_from(given)
        return self.of(function), least, greatest


def _origins(packing: Packing, bounds: Any, prefers_pairs: bool) -> list[Any]:
    """Which float in `bounds` each lower and each upper bound is, or -1. A nudge tells equal floats apart."""
    skeleton, leaves, fixed = flatten(bounds)
    labels: dict[float, int] = {}
    latest: dict[float, float] = {}
    nudged = [np.array(leaf, float, order="C") for leaf in leaves]
    for position, (flat, k) in enumerate((array.reshape(-1), k) for array in nudged for k in range(array.size)):
        if np.isfinite(value := flat[k]):
            flat[k] = latest[value] = np.nextafter(latest.get(value, value), np.inf)
            labels[flat[k]] = position
    sides = limits(packing, unflatten(skeleton, [array[()] for array in nudged], fixed), prefers_pairs)
    return [np.array([labels.get(value, -1) for value in side]) for side in sides]


def _call_of(solver: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[dict[str, Any], _Unknowns]:
    """`keywords` is changed so that its `frozen` can be read again."""
    keywords["frozen"] = rereadable(keywords.get("frozen"))
    call = arguments_of(solver, args, keywords)
    return {**call["keywords"], **call}, _Unknowns(call["x0"], call["frozen"])


def minimum(minimize: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    call, unknowns = _call_of(minimize, args, keywords)
    f, rest, (has_bounds, has_constraints) = call["f"], as_tuple(call["args"]), applies(call["method"])
    with_gradient = call.get("jac") is True or plainly(returns_gradient, f)
    problem = Problem(
        unknowns.of(lambda x: f(x, *rest)[0] if with_gradient else f(x, *rest)),
        _applied(unknowns.limits(call["bounds"], True), has_bounds),
        [unknowns.constraint(given) for given in listed(call["constraints"] if has_constraints else None)],
        unknowns.start[unknowns.is_free],
    )
    fit = searched(minimize, args, keywords, functions_in(call))
    found = plainly(unknowns.read, fit["x"])
    x, value, _ = problem.solution(found)
    return _nested(fit, {"x": unknowns.tree(shaped_as(x, found)), "fun": shaped_as(value, fit["fun"])}, x, value)


def _applied(sides: tuple[Vector, Vector], has_bounds: bool) -> tuple[Vector, Vector]:
    """Equal bounds hold an element under any method."""
    counts = has_bounds | (sides[0] == sides[1])
    return np.where(counts, sides[0], -np.inf), np.where(counts, sides[1], np.inf)


def least_sum_of_squares(least_squares: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    call, unknowns = _call_of(least_squares, args, keywords)
    f, named = call["f"], call.get("kwargs") or {}
    rest = call["args"] if isinstance(call["args"], (tuple, list)) else (call["args"],)
    residuals = unknowns.of(lambda x: f(x, *rest, **named))
    sides, start = unknowns.limits(call["bounds"], False), unknowns.start[unknowns.is_free]
    problem = Problem(cost_of(residuals, call), sides, start=start)
    fit = searched(least_squares, args, keywords, functions_in(call))
    found = plainly(unknowns.read, fit["x"])
    x, _, fields = fitted(fit, found, residuals, problem)
    return _nested(fit, {**fields, "x": unknowns.tree(shaped_as(x, found))}, x, fields["cost"])
