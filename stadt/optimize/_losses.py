"""The loss of a least-squares fit, and the noise that it lets through to the parameters.

A robust fit is an M-estimate. With the influence `psi` of a residual, its covariance is `inv(J.T @ J)` times
`E[psi**2] / E[psi']**2` (Huber, Robust Statistics, section 7.6). For plain squares that factor is the variance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.optimize._packing import Vector

_MANY_RESIDUALS = 30  # enough to show their own noise
# SciPy's rho(z), and its slope
_NAMED: dict[str, Callable[[Vector], tuple[Vector, Vector]]] = {
    "linear": lambda z: (z, np.ones_like(z)),
    "huber": lambda z: (np.where(z <= 1, z, 2 * np.sqrt(z) - 1), 1 / np.sqrt(np.maximum(z, 1))),
    "soft_l1": lambda z: (2 * z / (np.sqrt(1 + z) + 1), 1 / np.sqrt(1 + z)),
    "cauchy": lambda z: (np.log1p(z), 1 / (1 + z)),
    "arctan": lambda z: (np.arctan(z), np.hypot(1, z) ** -2),
}


@dataclass(frozen=True)
class Loss:
    rho: Any  # SciPy's `loss`
    scale: float  # and its `f_scale`

    def _at(self, residuals: Vector) -> Any:
        return (self.rho if callable(self.rho) else _NAMED[self.rho])((residuals / self.scale) ** 2)

    def cost(self, residuals: Vector) -> float:
        return 0.5 * self.scale**2 * float(np.sum(self._at(residuals)[0]))

    def weights(self, residuals: Vector) -> Vector:
        return self._at(residuals)[1]

    def influence(self, residuals: Vector) -> Vector:
        return residuals * self.weights(residuals)

    def variance(self, residuals: Vector, rank: int, is_absolute: bool) -> float:
        """The factor of `inv(J.T @ J)`: infinite with no residual to spare, and NaN if too few curve the loss.

        Residuals that are `is_absolute` have unit normal noise at least. Outliers come on top of that.
        """
        spare, weights = len(residuals) - rank, self.weights(residuals)
        is_bent = np.ptp(np.append(weights, self.weights(0 * residuals)[0])) > 1e-3 * np.max(np.abs(weights))
        if spare <= 0 or not is_bent:
            if is_absolute:
                return 1.0 if self.rho == "linear" else self._under_unit_noise(len(residuals))
            return np.inf if spare <= 0 else float(residuals @ residuals / spare)
        spread = 1.4826 * np.median(np.sort(np.abs(residuals))[rank:])
        observed = self._observed(residuals, rank, spread)
        if is_absolute and (spare < _MANY_RESIDUALS or spread < 0.8):
            return float(np.maximum(observed, self._under_unit_noise(len(residuals))))
        return observed

    def _observed(self, residuals: Vector, rank: int, spread: float) -> float:
        count = len(residuals)
        # Few residuals lie where a narrow loss curves, so psi' is averaged over up to Hall and Sheather's window.
        window = max(2.4 * spread / count ** (1 / 3) * spread / (spread + self.scale), 1e-6 * self.scale)
        slopes = (self.influence(residuals + window) - self.influence(residuals - window)) / (2 * window)
        if not (slope := np.mean(slopes)) > np.std(slopes) / np.sqrt(count):
            return np.nan
        correction = 1 + rank / count * np.var(slopes) / slope**2
        return float((correction / slope) ** 2 * np.sum(self.influence(residuals) ** 2) / (count - rank))

    def _under_unit_noise(self, count: int) -> float:
        """By Stein's lemma, `E[psi']` is `E[r * psi]`. A user's loss gets as many residuals as from SciPy."""
        nodes = np.geomspace(1e-6 * min(self.scale, 1.0), 9.0, count * -(-4000 // count))
        masses = nodes * np.exp(-(nodes**2) / 2)
        influence = np.concatenate([self.influence(part) for part in nodes.reshape(-1, count)])
        return float(masses @ influence**2 * np.sum(masses * nodes**2) / (masses @ (nodes * influence)) ** 2)
