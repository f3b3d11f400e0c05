"""The covariance at a minimum, where the function is read as a negative log-likelihood. This module imports SciPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import OptimizeWarning

from stadt.optimize._constraints import Constraint
from stadt.optimize._covariance import Covariance, from_hessian
from stadt.optimize._objective import Objective
from stadt.optimize._packing import Packing, Vector
from stadt.optimize._result import require_unchanged
from stadt.optimize._starts import warn_user


@dataclass(frozen=True)
class Minimum:
    objective: Objective
    packing: Packing
    constraints: Sequence[Constraint]
    low: Vector
    high: Vector
    free: Vector
    value: float

    def covariance(self) -> Covariance:
        """The inverse Hessian of the Lagrangian, along the equality constraints."""
        free, size = self.free, len(self.free)
        value, gradient = self.objective.value_and_gradient(free)
        require_unchanged(float(value), self.value, self.packing.precision)
        rows = [constraint.rows_at(free) for constraint in self.constraints]
        normals = np.vstack([np.zeros((0, size)), *(matrix[is_equality] for matrix, is_equality, _ in rows)])
        on_bound = np.isclose(free, self.low, 1e-7, 1e-12) | np.isclose(free, self.high, 1e-7, 1e-12)
        walls = np.vstack([np.eye(size)[on_bound], *(matrix[is_resting] for matrix, _, is_resting in rows)])
        self._warn_of(walls)
        multipliers = np.linalg.lstsq(np.vstack([normals, walls]).T, -gradient)[0]
        bending, taken = np.zeros((size, size)), 0
        for constraint, (_, is_equality, _) in zip(self.constraints, rows):
            weights = np.zeros(len(is_equality))
            weights[is_equality] = multipliers[taken : taken + is_equality.sum()]
            bending += constraint.hessian(free, weights)
            taken += is_equality.sum()

        def curvature_at(step: Vector, direction: Vector) -> Vector:
            return self.objective.product(np.clip(free + step, self.low, self.high), direction) + bending @ direction

        hessian = self.objective.hessian(free) + bending
        return from_hessian(hessian, normals, gradient, curvature_at, self.packing.precision)

    def _warn_of(self, walls: Vector) -> None:
        if len(walls):
            names = np.array(self.packing.names())[self.packing.is_free][walls.any(axis=0)]
            warn_user(
                f"the minimum rests on a bound or an inequality in {', '.join(names[:8])}. The covariance describes "
                "the curvature there as if it did not.",
                OptimizeWarning,
            )
