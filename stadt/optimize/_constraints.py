"""SciPy's three kinds of constraint, on the free vector and with exact derivatives. This module imports SciPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.optimize import LinearConstraint, NonlinearConstraint
from scipy.sparse import issparse

from stadt.api import _require_callable, hessian, jacobian
from stadt.optimize._calling import between_vectors, free_columns, own_jacobian
from stadt.optimize._packing import Packing, Vector
from stadt.tree._layout import BadInput

_HOW = "Give {'type': 'eq' or 'ineq', 'fun': g}, a NonlinearConstraint or a LinearConstraint, or a list of them."
_NEAR = 1e-6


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
            keeps_own = (callable(own) and self._packing.is_plain) or (has_own_jacobian and not callable(own))
            extras["hess"] = own if keeps_own else self.hessian
        return NonlinearConstraint(self.value, self.low, self.high, self.jacobian, **extras)

    def rows_at(self, free: Vector) -> tuple[Any, Vector, Vector]:
        """The dense Jacobian, which of its rows are equalities, and which others rest on a limit."""
        matrix, values = self.jacobian(free), self.value(free)
        matrix = matrix.toarray() if issparse(matrix) else np.atleast_2d(matrix)
        is_equality = np.broadcast_to(np.equal(self.low, self.high), values.shape)
        reach = _NEAR * (np.abs(matrix) @ np.maximum(np.abs(free), _NEAR))
        return matrix, is_equality, ~is_equality & (np.minimum(values - self.low, self.high - values) <= reach)


def _weighted(free: Vector, weights: Vector, function: Callable[..., Vector], args: tuple[Any, ...]) -> Any:
    return np.sum(weights * function(free, *args))


def constraints_from(given: Any, packing: Packing, options: dict[str, Any]) -> list[Constraint]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, dict) else [] if given is None else [given]
    return [Constraint(one, packing, options) for one in listed]
