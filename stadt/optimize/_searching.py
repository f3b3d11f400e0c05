"""What a solver is told about a point where the function or its gradient is not finite.

It is told that the value is infinite, and steps back. Solvers that interpolate along a line would make
NaNs of that, or stop and claim success, so they are shown a finite hill instead.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.errors import Location
from stadt.optimize._objective import Objective
from stadt.optimize._packing import Vector
from stadt.tree._layout import BadInput

Point = tuple[Vector, float, Vector]  # with its value and gradient


class Search:
    def __init__(self, objective: Objective, needs_hill: bool, where: Location | None) -> None:
        self._objective, self._needs_hill, self._where = objective, needs_hill, where
        self.best: Point | None = None
        self.first = np.nan  # the value at the start
        self._level = -np.inf  # at least the value where the present line search began
        self._latest = -np.inf
        self._bad: set[int] = set()

    def is_bad(self, free: Vector) -> bool:
        return hash(free.tobytes()) in self._bad

    @property
    def met_bad_points(self) -> bool:
        return bool(self._bad)

    def value(self, free: Vector) -> Any:
        value = self._objective.value(free)
        self.first = self.first if np.isfinite(self.first) else float(value)
        return np.inf if np.isnan(value) else value

    def value_and_gradient(self, free: Vector) -> tuple[float, Vector]:
        value, gradient = self._objective.value_and_gradient(free)
        if np.isfinite(value) and np.isfinite(gradient).all():
            self._latest = float(value)
            if self.best is None:
                self.first = self._level = self._latest
            if self.best is None or value <= self.best[1]:
                self.best = free.copy(), self._latest, gradient.copy()
            return self._latest, gradient
        if self.best is None:
            raise BadInput(
                f"the function is {value} at x0" if not np.isfinite(value) else "the gradient is not finite at x0",
                "Look for NaNs in the data, or start elsewhere. check_finite=True names the line that makes it.",
                self._where,
            )
        self._bad.add(hash(free.tobytes()))
        return self._hill(free, self.best) if self._needs_hill else (np.inf, self.best[2].copy())

    def note_step(self) -> None:
        """The solver has accepted the point that it last tried."""
        self._level = self._latest

    def _hill(self, free: Vector, best: Point) -> tuple[float, Vector]:
        """A parabola from the best point, lowest a quarter of the way here."""
        start, _, slope = best
        step = free - start
        fall = max(abs(slope @ step), 4 * np.spacing(abs(self._level)))
        return self._level + fall, slope + 4 * fall * step / max(step @ step, np.finfo(float).tiny)

    def product(self, free: Vector, direction: Vector) -> Vector:
        return self._objective.product(free, np.asarray(direction, float))

    def hessian(self, free: Vector) -> Any:
        """Some solvers ask for it before they look at the value."""
        matrix = self._objective.hessian(free)
        return matrix if np.isfinite(matrix).all() else np.eye(len(free))
