"""Checks a value and gradient against `numpy_loss` and its finite differences."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from trees import leaves, map_leaves

DIRECTIONS = 2
TOLERANCE = {"float32": 1e-3, "float64": 1e-5}
STEP = {"float32": 1e-8, "float64": 1e-6}  # the looser tolerance allows a step that avoids kinks


class WrongResultError(Exception):
    """A tool's answer is not that of the workload."""


class Oracle:
    """Central differences in float64 along random directions, for each active leaf on its own.

    An error e in a gradient moves its product with a standard normal direction by about norm(e),
    so the test bounds the error of each leaf relative to that leaf's norm.
    """

    def __init__(self, workload: ModuleType) -> None:
        self._loss = workload.numpy_loss
        self._wrt: tuple[int, ...] = workload.WRT
        self._args = workload.inputs()
        self._active = [np.asarray(leaf) for i in self._wrt for leaf in leaves(self._args[i])]
        self._value = float(self._loss(*workload.inputs()))
        self._probes = [list(self._probe(index)) for index in range(len(self._active))]

    def check(self, result: Any, args: tuple[Any, ...]) -> None:
        """Raise unless `result` is right and the `args` that produced it are as they were."""
        if not all(map(np.array_equal, leaves(args), leaves(self._args))):
            raise WrongResultError("the call changed its arguments")
        value, gradients = float(result[0]), leaves(result[1])
        tolerance = max(TOLERANCE[leaf.dtype.name] for leaf in self._active)
        if not abs(value - self._value) <= tolerance * abs(self._value):
            raise WrongResultError(f"value {value:.9g}, expected {self._value:.9g}")
        if len(gradients) != len(self._active):
            raise WrongResultError(f"{len(gradients)} gradients, expected {len(self._active)}")
        for index, gradient in enumerate(gradients):
            self._check_leaf(index, np.asarray(gradient), tolerance)

    def _check_leaf(self, index: int, gradient: np.ndarray, tolerance: float) -> None:
        leaf = self._active[index]
        if (gradient.dtype, gradient.shape) != (leaf.dtype, leaf.shape):
            raise WrongResultError(
                f"gradient {index} is {gradient.dtype}{list(gradient.shape)}, expected {leaf.dtype}{list(leaf.shape)}"
            )
        if not np.isfinite(gradient).all():
            raise WrongResultError(f"gradient {index} is not finite")
        for direction, expected in self._probes[index]:
            slope = float(np.sum(gradient * direction))
            if abs(slope - expected) > tolerance * np.linalg.norm(gradient):
                raise WrongResultError(f"gradient {index} gives the slope {slope:.9g}, expected {expected:.9g}")

    def _probe(self, index: int) -> Iterator[tuple[np.ndarray, float]]:
        rng = np.random.default_rng(index)
        step = STEP[self._active[index].dtype.name]
        for _ in range(DIRECTIONS):
            direction = rng.standard_normal(self._active[index].shape)
            ahead, behind = (self._shifted(index, h * direction) for h in (step, -step))
            yield direction, (ahead - behind) / (2.0 * step)

    def _shifted(self, index: int, offset: np.ndarray) -> float:
        args = map_leaves(_widened_copy, self._args)
        [leaf for i in self._wrt for leaf in leaves(args[i])][index] += offset
        return float(self._loss(*args))


def _widened_copy(leaf: Any) -> np.ndarray:
    array = np.array(leaf)
    return array.astype(np.float64) if array.dtype.kind == "f" else array
