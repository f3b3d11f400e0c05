"""A quadratic model of a function at one point, for finding a lower one. This module imports SciPy.

Its directions are made conjugate, and each is probed at a length set by the function's own rise, so the parameters'
units do not matter. As in a quasi-Newton method, curvature is the change in the gradient. So the model needs nothing
that the solver did not: no second derivative is compiled, and with a method that uses only values, no first one.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from stadt.optimize._packing import Vector
from stadt.optimize._reduction import Box
from stadt.optimize._walls import stopped_step

FEW_COORDINATES = 60  # up to which the model has a direction for each
_KRYLOV_STEPS, _RANDOM_STEPS, _MOST_NUMBERS = 40, 10, 2 * 10**7
_MOST_TRIES, _LONGEST_PROBE = 8, 0.01


class Quadratic:
    """`noise` is the rounding in the function's value. A model that is not `is_usable` says nothing."""

    def __init__(self, box: Box, value: float) -> None:
        self._box, self._value, self._rng = box, value, np.random.default_rng(0)
        self._unit, eps = np.maximum(box.size, 1.0), box.problem.precision
        self._room = np.minimum(box.start - box.low, box.high - box.start)
        stiffness = self._stiffness()
        self.noise = eps * (abs(value) + np.sqrt(stiffness) * np.sqrt(abs(value)) + eps * stiffness)
        self.noise += 4 * np.nan_to_num(abs(box.value(box.start) - value))  # it may draw random numbers
        rise = eps**0.75 * abs(value) + eps**1.25 * stiffness if box.problem.gradient else self.noise / np.sqrt(eps)
        self._rise = max(rise, 1e-250)
        self._length = (
            min(np.sqrt(self._rise * len(box.start) / stiffness), _LONGEST_PROBE) if stiffness else eps**0.375
        )
        self._gradient = box.gradient if box.problem.gradient else self._slopes_from_values()
        self._base = self._gradient(box.start)
        self._probes: list[tuple[Vector, Vector]] = []  # directions, and the gradient's change along each
        self._pivots: list[tuple[Vector, Vector]] = []  # those that later ones are conjugate to
        self.is_complete, self.is_usable = len(box.start) <= FEW_COORDINATES, bool(np.isfinite(self._base).all())
        if self.is_usable:
            at_wall = self._room <= eps**0.375 * box.size
            (self._probe_each if self.is_complete else self._probe_krylov)(at_wall)
            self._probe_saddle()
            self._summarise()

    def _stiffness(self) -> float:
        """About twice the rise if each coordinate moved by its own magnitude. It sets what their rounding costs."""
        start, length = self._box.start, self._box.problem.precision**0.25
        step = length * start * self._rng.uniform(1.0, 2.0, len(start)) * self._rng.choice([-1.0, 1.0], len(start))
        step = np.where(np.abs(step) <= self._room, step, 0.0)
        bend = self._box.value(start + step) + self._box.value(start - step) - 2 * self._value if step.any() else 0.0
        return abs(bend) / length**2 if np.isfinite(bend) else 0.0

    def _sized(self, step: Vector, measure: Callable[[Vector], tuple[float, Vector]]) -> tuple[Vector, Vector] | None:
        """A multiple of `step` with about the wanted rise, and what `measure` found there besides that rise."""
        found, start, longest = None, self._box.start, _LONGEST_PROBE
        for _ in range(_MOST_TRIES):
            step = (start + step * min(1.0, longest / self._extent(step))) - start
            if not step.any():
                break
            rise, result = measure(step)
            if not np.isfinite(rise):
                step = -step
                rise, result = measure(step)
            if not np.isfinite(rise):
                longest = self._extent(step) / 30
                continue
            found, share = (step, result), abs(rise) / self._rise
            if share > 1e3:
                longest = self._extent(step) / min(np.sqrt(share), 1e3)
            elif share > 1e-3 or self._extent(step) > longest / 2:
                break
            else:
                step = step / max(np.sqrt(share), 1e-4)
        return found

    def _extent(self, step: Vector) -> float:
        return float(np.max(np.abs(step) / self._unit))

    def _slopes_from_values(self) -> Callable[[Vector], Vector]:
        box = self._box

        def parabola(at: Vector, step: Vector, middle: float) -> tuple[float, float]:
            ahead, behind = box.value(at + step), box.value(at - step)
            if np.isnan(behind):
                behind = 3 * (middle - ahead) + box.value(at + 2 * step)
            return ahead + behind - 2 * middle, (ahead - behind) / 2

        def slopes(at: Vector) -> Vector:
            middle = box.value(at)
            return np.array([0.0 if step is None else parabola(at, step, middle)[1] / step.sum() for step in steps])

        axes = np.diag(self._length * box.size)
        sized = [self._sized(axis, lambda step: parabola(box.start, step, self._value)) for axis in axes]
        steps = [found and found[0] for found in sized]
        return slopes

    def _bend(self, step: Vector) -> tuple[float, Vector]:
        change = self._gradient(self._box.start + step) - self._base
        return float(step @ change), change

    def _probe(self, step: Vector, is_pivot: bool) -> tuple[Vector, Vector] | None:
        """Add the part of `step` that is conjugate to the pivots. Gives the new pivot, if it makes one."""
        for pivot, change in self._pivots:
            step = step - pivot * (change @ step / (change @ pivot))
        if not step.any() or (found := self._sized(step, self._bend)) is None:
            return None
        self._probes.append(found)
        if is_pivot and abs(found[0] @ found[1]) > 1e-6 * self._rise:
            self._pivots.append(found)
            return found
        return None

    def _probe_each(self, at_wall: Vector) -> None:
        """A coordinate at a wall can move one way only, so it enters no other's direction."""
        axes = np.diag(self._length * self._box.size)
        for k in np.argsort(at_wall, kind="stable"):
            self._probe(axes[k], not at_wall[k])

    def _probe_krylov(self, at_wall: Vector) -> None:
        """Conjugate gradients, from the gradient and then from noise, which finds a saddle's way down."""
        box, scale = self._box, self._equilibrated(~at_wall)
        most = max(4, _MOST_NUMBERS // len(scale))
        for residual, count in (self._base, _KRYLOV_STEPS), (self._rng.normal(size=len(scale)) / scale, _RANDOM_STEPS):
            first = np.linalg.norm((residual * scale)[~at_wall])
            for _ in range(min(count, most)):
                scaled = np.where(at_wall, 0.0, residual * scale)
                if not (length := np.linalg.norm(scaled)) > 1e-5 * first:
                    break
                if (pivot := self._probe(-scale * scaled / length, True)) is None:
                    break
                residual = residual - pivot[1] * (pivot[0] @ residual / (pivot[0] @ pivot[1]))
        gaps = np.where(self._base > 0, box.start - box.low, box.high - box.start)
        pull = np.where(at_wall & (gaps > self._room), self._base * scale, 0.0)
        if pull.any():
            self._probe(-scale * pull / np.linalg.norm(pull), False)

    def _equilibrated(self, moves: Vector) -> Vector:
        """A step for each coordinate that makes the rows of the Hessian alike: Ruiz's scaling, by random products."""
        scale = np.full(len(moves), self._length * np.median(self._box.size))
        for _ in range(5 if moves.any() else 0):
            steps = np.where(moves, np.minimum(scale, self._room / 2), 0.0) * self._rng.uniform(-1, 1, (2, len(scale)))
            rises = scale * np.hypot(*(self._bend(step)[1] for step in steps))
            factors = np.where(np.isfinite(rises), np.sqrt(self._rise / rises), 0.01)
            scale = np.where(moves, np.minimum(scale * np.clip(factors, 1e-4, 1e4), _LONGEST_PROBE * self._unit), scale)
        return scale

    def _probe_saddle(self) -> None:
        """`a * b` at 0 has no curvature along either coordinate."""
        if len(self._probes) > max(len(self._pivots), 1):
            steps, changes = map(np.array, zip(*self._probes))
            values, vectors = np.linalg.eigh(steps @ changes.T + changes @ steps.T)
            if values[0] < -self._rise:
                self._probes += filter(None, [self._sized(vectors[:, 0] @ steps, self._bend)])

    def _summarise(self) -> None:
        """The slope and the curvature along each direction, at the length that moves a coordinate by its unit."""
        extents = np.array([self._extent(step) for step, _ in self._probes])
        self._directions = np.reshape([step for step, _ in self._probes], (len(extents), len(self._unit)))
        self._directions /= extents[:, None]
        slopes = self._directions @ self._base
        curvatures = np.array([step @ change for step, change in self._probes]) / extents**2
        is_flat = np.abs(slopes) + np.abs(curvatures) * extents <= 16 * self.noise
        self._directions, self._slopes, self._curvatures = (
            part[~is_flat] for part in (self._directions, slopes, curvatures)
        )

    def lowest(self, radius: float) -> tuple[Vector, float, float]:
        """The model's lowest coordinates within `radius` units along each direction, their fall, and their radius."""
        box, slopes, curvatures = self._box, self._slopes, self._curvatures
        pulls = slopes + np.where(slopes > 0, -0.5, 0.5) * radius * np.minimum(curvatures, 0.0)
        weights = np.maximum(curvatures, np.abs(pulls) / radius)
        lengths, bounds = -pulls / weights, np.r_[box.low, box.high]
        rests = np.zeros(len(bounds), bool)
        if self.is_complete and len(slopes):
            normals, gaps = np.c_[self._directions, -self._directions].T, np.abs(bounds - np.tile(box.start, 2))
            lengths, rests = stopped_step(pulls, weights, normals, gaps)
        at = np.clip(box.start + lengths @ self._directions, box.low, box.high)
        at[np.flatnonzero(rests) % len(at)] = bounds[rests]
        return at, -float(lengths @ (slopes + curvatures * lengths / 2)), float(np.max(np.abs(lengths), initial=0.0))

    def correction(self, at: Vector, radius: float) -> Vector:
        """From the end of a step of this radius, down the steepest sides of a valley that curves."""
        slopes = self._directions @ self._gradient(at)
        lengths = np.where(np.abs(slopes) < 0.5 * radius * self._curvatures, -slopes / self._curvatures, 0.0)
        gains = -lengths * slopes
        step = np.where(gains > 0.1 * np.max(gains, initial=0.0), lengths, 0.0) @ self._directions
        return np.clip(at + step, self._box.low, self._box.high)

    def is_kinked(self) -> bool:
        """Whether the gradient jumps nearby. A probe across a kink looks like a steep bowl, but only on one side."""
        if not self._pivots:
            return False
        steps, changes = map(np.array, zip(*self._pivots))
        weights = -self._rng.uniform(0.5, 1.0, len(steps))
        misses = steps @ (self._bend(weights @ steps)[1] - weights @ changes)
        return bool(np.any(np.abs(misses) > 0.2 * np.abs(np.sum(steps * changes, axis=1))))

    def leap(self) -> Vector:
        """The parts of the Newton step that are long beside the coordinates that they move.

        The curvature may not last so far: that of `x * log(x)` near 0 hides a long way down.
        """
        is_bowl = self._curvatures > 0
        steps = -(self._slopes[is_bowl] / self._curvatures[is_bowl])[:, None] * self._directions[is_bowl]
        box = self._box
        steps = np.clip(box.start + steps, box.low, box.high) - box.start
        return steps[np.any(np.abs(steps) > 0.1 * np.minimum(np.abs(box.start), self._room), axis=1)].sum(axis=0)
