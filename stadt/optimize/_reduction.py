"""A constrained problem near one point, as one that has only bounds. This module imports SciPy.

This is the generalised reduced gradient. Each constraint gets a slack variable, which takes over its limits. The
variables with the most room are *basic*: they are solved from the constraints. The others are the coordinates.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from stadt.optimize._constraints import Constraint
from stadt.optimize._packing import Vector

_MOST_ROWS, _MOST_ENTRIES = 500, 10**7  # constraints beyond these, the farthest from their limits, are only tested
_MOST_CORRECTIONS = 30


@dataclass(frozen=True)
class Problem:
    """With no `gradient`, nothing is differentiated: the function may not allow it."""

    value: Callable[[Vector], Any]
    gradient: Callable[[Vector], Vector] | None
    low: Vector
    high: Vector
    constraints: Sequence[Constraint]
    precision: float


class Box:
    """A problem with no constraints, at `start`. Its functions are NaN outside the bounds."""

    def __init__(self, problem: Problem, x: Vector, size: Vector) -> None:
        self.problem, self.low, self.high = problem, problem.low, problem.high
        self.start, self.size = np.clip(x, self.low, self.high), size

    def point(self, at: Vector) -> Vector | None:
        """The parameters at these coordinates, if they are feasible."""
        return at if np.all((self.low <= at) & (at <= self.high)) else None

    def displacement(self, step: Vector) -> Vector:
        """How far a step moves the parameters, to first order."""
        return step

    def value(self, at: Vector) -> float:
        x = self.point(at)
        return np.nan if x is None else float(self.problem.value(x))

    def gradient(self, at: Vector) -> Vector:
        assert self.problem.gradient is not None
        x = self.point(at)
        return np.full(len(at), np.nan) if x is None else self._in_coordinates(x, self.problem.gradient(x))

    def _in_coordinates(self, x: Vector, gradient: Vector) -> Vector:
        return gradient


class Surface(Box):
    """A problem with constraints, in its nonbasic variables."""

    def __init__(self, problem: Problem, x: Vector, size: Vector) -> None:
        self.problem, self._count, x = problem, len(x), np.clip(x, problem.low, problem.high)
        parts = [constraint.value(x) for constraint in problem.constraints]
        values, sides = np.concatenate(parts), list(zip(problem.constraints, parts))
        self._floor = np.concatenate([np.broadcast_to(one.low, part.shape) for one, part in sides])
        self._ceiling = np.concatenate([np.broadcast_to(one.high, part.shape) for one, part in sides])
        normals = self._normals(x) if problem.gradient else self._secants(x, size, values)
        spans = abs(normals) @ size
        spans = np.where(spans > 0, spans, 1.0)
        self._slop = 64 * problem.precision * (spans + np.abs(values))
        gaps = np.minimum(values - self._floor, self._ceiling - values) / spans
        rows = self._rows = np.argsort(gaps)[: min(_MOST_ROWS, 4 * len(x), _MOST_ENTRIES // len(x))]
        self._low, self._high = np.r_[problem.low, self._floor[rows]], np.r_[problem.high, self._ceiling[rows]]
        self._origin, sizes = np.clip(np.r_[x, values[rows]], self._low, self._high), np.r_[size, spans[rows]]
        matrix = np.nan_to_num(self._with_slacks(normals), posinf=0.0, neginf=0.0)
        room = np.clip(np.minimum(self._origin - self._low, self._high - self._origin), 1e-9 * sizes, sizes)
        room = np.where(self._low < self._high, room, 1e-13 * sizes)
        order = scipy.linalg.qr(matrix * room / spans[rows, None], mode="r", pivoting=True)[1]
        self._basic, others = order[: len(rows)], np.sort(order[len(rows) :])
        free = self._free = others[self._low[others] < self._high[others]]
        self._inverse = np.linalg.inv(matrix[:, self._basic])
        self._response = -self._inverse @ matrix[:, free]
        self.start, self.low, self.high, self.size = self._origin[free], self._low[free], self._high[free], sizes[free]

    def _values(self, x: Vector) -> Vector:
        return np.concatenate([constraint.value(x) for constraint in self.problem.constraints])

    def _normals(self, x: Vector) -> Any:
        blocks = [constraint.jacobian(x) for constraint in self.problem.constraints]
        if not any(map(scipy.sparse.issparse, blocks)):
            return np.vstack(blocks)
        rows = [block if scipy.sparse.issparse(block) else np.atleast_2d(block) for block in blocks]
        return scipy.sparse.vstack(list(map(scipy.sparse.csr_array, rows)), format="csr")

    def _secants(self, x: Vector, size: Vector, values: Vector) -> Any:
        steps = np.sqrt(self.problem.precision) * size
        steps = np.where(x + steps <= self.problem.high, steps, -steps)
        return np.transpose([self._values(x + step) - values for step in np.diag(steps)]) / steps

    def _with_slacks(self, normals: Any) -> Any:
        chosen = normals[self._rows]
        return np.c_[chosen.toarray() if scipy.sparse.issparse(chosen) else chosen, -np.eye(len(self._rows))]

    def _extended(self, step: Vector) -> Vector:
        whole = np.zeros(len(self._origin))
        whole[self._free], whole[self._basic] = step, self._response @ step
        return whole

    def displacement(self, step: Vector) -> Vector:
        return self._extended(step)[: self._count]

    def point(self, at: Vector) -> Vector | None:
        if super().point(at) is None:
            return None
        whole, best, least = self._origin + self._extended(at - self.start), None, np.inf
        whole[self._free] = at
        for _ in range(_MOST_CORRECTIONS):
            whole = np.clip(whole, self._low, self._high)
            values = self._values(whole[: self._count])
            misses = values[self._rows] - whole[self._count :]
            if not (miss := np.max(np.abs(misses) / self._slop[self._rows])) < 0.9 * least:
                break
            is_inside = np.all(np.maximum(self._floor - values, values - self._ceiling) <= self._slop)
            best, least = whole[: self._count].copy() if is_inside and miss <= 1 else None, miss
            whole[self._basic] -= self._inverse @ misses
        return best

    def _in_coordinates(self, x: Vector, gradient: Vector) -> Vector:
        matrix, slopes = self._with_slacks(self._normals(x)), np.r_[gradient, np.zeros(len(self._rows))]
        change = self._inverse @ matrix[:, self._basic]
        if not (np.isfinite(change).all() and np.linalg.slogdet(change)[0]):
            return np.full(len(self._free), np.nan)
        multipliers = np.linalg.solve(change.T, slopes[self._basic]) @ self._inverse
        return slopes[self._free] - multipliers @ matrix[:, self._free]


def reduced(problem: Problem, x: Vector, size: Vector) -> Box:
    """`size` is each parameter's usual magnitude."""
    return (Surface if problem.constraints else Box)(problem, x, size)
