"""Covariances from a Jacobian or a Hessian.

Parameters are scaled to equal weight first, so their units cannot make a problem look singular. A
Jacobian is never squared. Along a flat direction the variance is infinite, and only the parameters
that take part in it are affected.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Array = Any
ON_A_WALL = "the minimum rests on a bound or an inequality"
_WEAK = 1e-3  # relative curvature below which a direction may owe its curvature to inexact convergence
_LEAST_SHARE = 1e-4  # of a parameter in a flat direction, below which it is rounding


@dataclass(frozen=True)
class Covariance:
    matrix: Array
    fault: str = ""  # why some of it is not finite


def on_walls(covariance: Covariance, is_pinned: Array) -> Covariance:
    """A parameter that a bound or an inequality holds in place has no standard error: its estimate is not normal."""
    matrix = covariance.matrix.copy()
    matrix[is_pinned, :] = matrix[:, is_pinned] = np.nan
    return Covariance(matrix, covariance.fault or (ON_A_WALL if is_pinned.any() else ""))


def unknown(size: int, fill: float, fault: str) -> Covariance:
    return Covariance(np.full((size, size), fill), fault)


def from_jacobian(jacobian: Array, variance_for: Callable[[int], float], precision: float) -> Covariance:
    """`variance_for(rank)` is the residuals' variance, when so many directions were fitted."""
    rows, size = jacobian.shape
    if not np.isfinite(jacobian).all():
        return unknown(size, np.nan, "the Jacobian is not finite at the solution")
    scale = _usable(np.hypot.reduce(jacobian, axis=0, initial=0.0))
    _, values, directions = np.linalg.svd(jacobian / scale, full_matrices=rows < size)
    rank = int(np.sum(values > np.max(values, initial=0.0) * precision * _slack(max(rows, size), precision)))
    if np.isinf(variance := variance_for(rank)):
        return unknown(
            size, np.inf, f"{rows} residuals leave no degree of freedom to estimate their variance (see absolute_sigma)"
        )
    if np.isnan(variance):
        return unknown(size, np.nan, "the loss is flat at most residuals (raise f_scale to the size of the noise)")
    root = directions[:rank].T / values[:rank] / scale[:, None]
    return _with_flat(variance * root @ root.T, directions[rank:].T)


def from_hessian(
    hessian: Array, normals: Array, gradient: Array, curvature_at: Callable[[Array, Array], Array], precision: float
) -> Covariance:
    """The inverse of `hessian` on the surface whose `normals` are those of the constraints that hold.

    `curvature_at(step, v)` is the Hessian times `v`, a `step` away from the solution.
    """
    from scipy.linalg import null_space

    size = len(hessian)
    if not np.isfinite(hessian).all():
        return unknown(size, np.nan, "the Hessian is not finite at the solution")
    scale = _usable(np.sqrt(np.abs(np.diag(hessian))))
    scaled = (hessian + hessian.T) / 2 / scale / scale[:, None]
    lengths = _usable(np.linalg.norm(normals / scale, axis=1))
    tangents = null_space(normals / scale / lengths[:, None]) if len(normals) else np.eye(size)
    values, vectors = np.linalg.eigh(tangents.T @ scaled @ tangents)
    directions = tangents @ vectors
    steps, largest = directions / scale[:, None], np.max(np.abs(values), initial=0.0)
    is_flat = np.abs(values) <= largest * precision * _slack(size, precision)
    # Beside a flat valley the curvature along it is not 0. It falls away with one Newton step to the floor.
    is_strong = np.abs(values) > _WEAK * largest
    to_floor = -steps[:, is_strong] @ (gradient @ steps[:, is_strong] / values[is_strong])
    for k in np.flatnonzero(~is_strong & ~is_flat):
        is_flat[k] = abs(steps[:, k] @ curvature_at(to_floor, steps[:, k])) < 0.1 * abs(values[k])
    if (values[~is_flat] < 0).any():
        return unknown(size, np.nan, "the Hessian has a negative eigenvalue, so this point is not a minimum")
    root = steps[:, ~is_flat] / np.sqrt(values[~is_flat])
    return _with_flat(root @ root.T, directions[:, is_flat])


def _usable(scale: Array) -> Array:
    return np.where(scale > 0, scale, 1.0)


def _slack(length: int, precision: float) -> float:
    """How many roundings count as zero. Single precision has few digits to spare."""
    return float(max(length, 16) if precision < 1e-10 else 4)


def _with_flat(matrix: Array, flat: Array) -> Covariance:
    is_loose = np.linalg.norm(flat, axis=1) > _LEAST_SHARE
    matrix[is_loose, :] = matrix[:, is_loose] = np.inf
    return Covariance(matrix, "it is singular" if is_loose.any() else "")
