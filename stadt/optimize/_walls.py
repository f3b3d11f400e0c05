"""Which bounds and inequalities stop a Newton step. This module imports SciPy."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.optimize import lsq_linear

from stadt.optimize._packing import Vector


def stopped_step(slopes: Vector, curvatures: Vector, normals: Any, gaps: Vector) -> tuple[Vector, Vector]:
    """The lowest point of a separable bowl with `normals @ step >= -gaps`, and which of those walls it rests on.

    No gap is negative. This is least distance programming, solved through its dual.
    """
    roots, rests = np.sqrt(curvatures), np.zeros(len(gaps), bool)
    target, walls = -slopes / roots, normals / roots
    lengths, reach = np.linalg.norm(walls, axis=1), np.linalg.norm(target)
    if np.all(walls @ target >= -gaps):
        return target / roots, rests
    near = np.flatnonzero(gaps < reach * lengths)
    walls = walls[near] / lengths[near, None]
    dual = np.vstack([walls.T, (-gaps[near] / lengths[near] - walls @ target) / reach])
    goal = np.eye(1, len(dual), len(target))[0]
    weights = lsq_linear(dual, goal, (0, np.inf), "bvls", tol=1e-14).x
    rest, rests[near] = dual @ weights - goal, weights > 0
    return (target - reach * rest[:-1] / rest[-1]) / roots, rests


def rests_on_bound(free: Vector, low: Vector, high: Vector, gradient: Vector, curvatures: Vector) -> Vector:
    """Interior methods stop short of a bound, so being pressed to within a Newton step of one counts too."""
    gaps = np.where(gradient > 0, free - low, high - free)
    with np.errstate(invalid="ignore"):
        return (free <= low) | (free >= high) | (gaps * curvatures < np.abs(gradient))
