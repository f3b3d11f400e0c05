"""The covariance at a minimum, where the function is read as a negative log-likelihood. This module imports SciPy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import null_space

from stadt.optimize._constraints import Constraint
from stadt.optimize._covariance import Covariance, from_hessian, on_walls
from stadt.optimize._objective import Objective
from stadt.optimize._packing import Packing, Vector
from stadt.optimize._result import require_unchanged
from stadt.optimize._walls import rests_on_bound, stopped_step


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
        """The inverse Hessian of the Lagrangian, along the equalities and the limits that the minimum rests on."""
        free, size = self.free, len(self.free)
        value, gradient = self.objective.value_and_gradient(free)
        require_unchanged(float(value), self.value, self.packing.precision)
        hessian = self.objective.hessian(free)
        rows = [constraint.rows_at(free) for constraint in self.constraints]
        normals = np.vstack([np.zeros((0, size)), *(matrix for matrix, _ in rows)])
        is_equality = np.concatenate([np.zeros(0, bool), *(flags for _, flags in rows)])
        curvatures = np.nan_to_num(np.abs(np.diag(hessian)), posinf=0.0)
        on_bound, holds = self._resting(gradient, curvatures, normals, is_equality)
        walls = np.vstack([normals[holds], np.eye(size)[on_bound]])
        multipliers, bending = np.zeros(len(normals)), np.zeros((size, size))
        multipliers[holds] = np.linalg.lstsq(normals[holds][:, ~on_bound].T, -gradient[~on_bound])[0]
        for constraint, weights in zip(self.constraints, np.split(multipliers, np.cumsum([len(m) for m, _ in rows]))):
            bending += constraint.hessian(free, weights)

        def curvature_at(step: Vector, direction: Vector) -> Vector:
            product = self.objective.product(np.clip(free + step, self.low, self.high), direction)
            return np.where(on_bound, 0.0, product + bending @ direction)

        hessian = np.where(on_bound | on_bound[:, None], 0.0, hessian + bending)
        covariance = from_hessian(
            hessian, walls, np.where(on_bound, 0.0, gradient), curvature_at, self.packing.precision
        )
        return on_walls(covariance, _determined(walls) & ~_determined(normals[is_equality]))

    def _resting(
        self, gradient: Vector, curvatures: Vector, normals: Any, is_equality: Vector
    ) -> tuple[Vector, Vector]:
        """Which parameters rest on a bound, and which constraints hold as equalities."""
        free, size = self.free, len(self.free)
        if not self.constraints:
            return rests_on_bound(free, self.low, self.high, gradient, curvatures), is_equality
        if not (np.isfinite(gradient).all() and np.isfinite(normals).all()):
            return (free <= self.low) | (free >= self.high), is_equality
        below, above = map(np.concatenate, zip(*(constraint.gaps(free) for constraint in self.constraints)))
        gaps = np.array([np.r_[free - self.low, below], np.r_[self.high - free, above]])
        gaps = np.where(np.r_[np.zeros(size, bool), is_equality], 0.0, np.maximum(gaps, 0.0))
        unit, walls = np.maximum(np.abs(free), 1.0), np.vstack([np.eye(size), normals])
        rises = np.maximum(curvatures * unit**2, np.abs(gradient) * unit)
        rises = np.where(rises > 0, rises, 1e-6 * np.min(rises, initial=1.0, where=rises > 0))
        rests = stopped_step(gradient, rises / unit**2, np.vstack([walls, -walls]), gaps.ravel())[1]
        rests = (rests.reshape(gaps.shape) | (gaps == 0)).any(axis=0)
        return rests[:size], rests[size:]


def _determined(normals: Any) -> Vector:
    """Which parameters cannot move along a surface with these normals."""
    involved, is_determined = normals.any(axis=0), np.zeros(normals.shape[1], bool)
    if involved.any() and np.isfinite(normals).all():
        rows = normals[normals.any(axis=1)][:, involved]
        rows = rows / np.linalg.norm(rows, axis=0)
        tangents = null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True))
        is_determined[involved] = np.linalg.norm(tangents, axis=1) < 1e-12
    return is_determined
