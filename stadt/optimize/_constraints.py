"""SciPy's three kinds of constraint, on the free vector and with exact derivatives. This module imports SciPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.sparse import issparse

from stadt.api import _require_callable, hessian, jacobian
from stadt.optimize._calling import between_vectors, free_block, free_columns, own_jacobian
from stadt.optimize._packing import Packing, Vector
from stadt.tree._layout import BadInput

_HOW = "Give {'type': 'eq' or 'ineq', 'fun': g}, a NonlinearConstraint or a LinearConstraint, or a list of them."


class Constraint:
    """`low <= function(x, *args) <= high`."""

    def __init__(self, given: Any, packing: Packing, options: dict[str, Any]) -> None:
        self._given, self._packing, self._hessian = given, packing, hessian(_weighted, **options)
        self._args: tuple[Any, ...] = ()
        if isinstance(given, dict) and "fun" in given and str(given.get("type")).lower() in ("eq", "ineq"):
            self.low, self.high = 0.0, 0.0 if given["type"].lower() == "eq" else np.inf
            function, own, self._args = given["fun"], given.get("jac"), tuple(given.get("args", ()))
        elif isinstance(given, NonlinearConstraint):
            self.low, self.high, function, own = given.lb, given.ub, given.fun, given.jac
        elif isinstance(given, LinearConstraint):
            self._from_linear(given)
            return
        else:
            raise BadInput(f"the constraint {given!r} is not understood", _HOW)
        _require_callable(function)
        self._function = between_vectors(function, packing)
        self._jacobian = own_jacobian(own, packing) if callable(own) else jacobian(self._function, **options)

    def _from_linear(self, given: LinearConstraint) -> None:
        packing = self._packing
        if given.A.shape[1] != len(packing.start):
            raise BadInput(
                f"a LinearConstraint has {given.A.shape[1]} columns, for {len(packing.start)} parameters",
                "Give it a column for each element of tree.ravel(x0), frozen or not.",
            )
        matrix = self._matrix = free_columns(given.A, packing)
        held = given.A @ np.where(packing.is_free, 0.0, packing.start)
        self.low, self.high = given.lb - held, given.ub - held
        self._function, self._jacobian = (lambda free: matrix @ free), (lambda free: matrix)

    def value(self, free: Vector) -> Vector:
        return self._function(free.copy(), *self._args).copy()

    def jacobian(self, free: Vector) -> Any:
        return self._jacobian(free, *self._args)

    def hessian(self, free: Vector, weights: Vector) -> Any:
        """Of the weighted sum of the constraint's values."""
        if isinstance(self._given, LinearConstraint) or not weights.any():
            return np.zeros((len(free), len(free)))
        return self._hessian(free, weights, self._function, self._args)

    def for_scipy(self, wants_hessian: bool) -> Any:
        given = self._given
        if isinstance(given, LinearConstraint):
            return LinearConstraint(self._matrix, self.low, self.high, given.keep_feasible)
        if isinstance(given, dict) and not wants_hessian:
            return {"type": given["type"], "fun": self.value, "jac": self.jacobian}
        extras: dict[str, Any] = {"keep_feasible": getattr(given, "keep_feasible", False)}
        if wants_hessian:
            own = getattr(given, "hess", None)
            has_own_jacobian = callable(given.get("jac") if isinstance(given, dict) else given.jac)
            if callable(own):
                extras["hess"] = lambda free, weights: free_block(own(self._packing.tree(free), weights), self._packing)
            else:
                extras["hess"] = own if has_own_jacobian else self.hessian
        return NonlinearConstraint(self.value, self.low, self.high, self.jacobian, **extras)

    def gaps(self, free: Vector) -> tuple[Vector, Vector]:
        """How far each value is above its lower limit, and below its upper one."""
        values = self.value(free)
        return values - self.low, self.high - values

    def is_met(self, free: Vector) -> bool:
        """To within what a solver that knew of it would leave."""
        return bool(np.all(np.minimum(*self.gaps(free)) >= -1e-6 * np.maximum(np.abs(self.value(free)), 1.0)))

    def rows_at(self, free: Vector) -> tuple[Any, Vector]:
        """The dense Jacobian, and which of its rows are equalities."""
        matrix = self.jacobian(free)
        matrix = matrix.toarray() if issparse(matrix) else np.atleast_2d(matrix)
        return matrix, np.broadcast_to(np.equal(self.low, self.high), len(matrix))


def _weighted(free: Vector, weights: Vector, function: Callable[..., Vector], args: tuple[Any, ...]) -> Any:
    return np.sum(weights * function(free, *args))


def constraints_from(given: Any, packing: Packing, options: dict[str, Any]) -> list[Constraint]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, dict) else [] if given is None else [given]
    return [Constraint(one, packing, options) for one in listed]
