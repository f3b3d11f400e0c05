"""Which bounds and constraints hold a minimiser's result in place, and the exact minimum beside it.

Newton's method runs on the gradient of the Lagrangian, and the active set is corrected as it goes. Nothing here is
differentiated.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize

from stadt.rules.kinds import Array
from stadt.rules.linalg.conditioning import balanced
from stadt.solvers.derivatives import value_and_pullback
from stadt.solvers.implicit import MOST_ROWS
from stadt.solvers.inverses import DenseInverse, Operator, inverse_if_regular, inverse_of, probes

# Shares of an unknown's size.
_FARTHEST = 2e-2  # from the minimum, that a result still counts as it
_TOUCHING, _NEAR = 1e-8, 1e-2  # a bound or a constraint. Interior-point methods never touch.
_CONVERGED, _NOISE = 1e-9, 1e-5  # the last step, and one that no longer shrinks
_MOST_STEPS, _MOST_UNSTEADY, _MOST_PRODUCTS = 40, 4, 2000
_PRECISION = 1e-14  # of second derivatives, and of a tie
_DOWNWARD = 1e-4  # the least negative curvature of a balanced Hessian that makes a saddle


class Kind(enum.IntEnum):
    NOT_A_MINIMUM = 0
    SINGULAR = 1  # the least value has a derivative, and its place has none
    REGULAR = 2


@dataclass
class Optimum:
    """`point` is `x` followed by the multipliers of the constraints in `rows`."""

    point: Array
    sides: Array  # -1 for an unknown on its lower bound, 1 on its upper, and 0 for a free one
    rows: Array
    kind: Kind = Kind.NOT_A_MINIMUM
    inverse: Any = None  # of the Lagrangian's Hessian in `unknowns`

    @property
    def unknowns(self) -> Array:
        return np.flatnonzero(np.concatenate([self.sides == 0, np.ones(len(self.rows), bool)]))


def _sizes(x: Array) -> Array:
    """Solvers have absolute tolerances too, so an unknown near zero borrows a size."""
    return np.abs(x) + 0.1 * np.max(np.abs(x), initial=0.0) + 0.25


def _independent(rows: Array) -> tuple[Array, Array]:
    """The positions of as many independent rows as there are, and an orthonormal basis for them."""
    lengths = np.linalg.norm(rows, axis=1)
    if not lengths.any():
        return np.zeros(0, int), np.zeros((rows.shape[1], 0))
    q, r, order = scipy.linalg.qr(rows.T / (lengths + (lengths == 0)), mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(np.diag(r)) > 1e-10)
    return order[:rank], q[:, :rank]


def _opposing(normals: Array, gradient: Array, basis: Array) -> Array:
    """Which of the normals, all independent, balance the gradient with positive weights, outside the basis."""
    projected = normals.T - basis @ (basis.T @ normals.T)
    lengths = np.linalg.norm(projected, axis=0)
    is_usable = lengths > 1e-10 * np.linalg.norm(normals, axis=1)
    weights, size = np.zeros(len(normals)), np.linalg.norm(gradient)
    if is_usable.any() and size:
        target = (gradient - basis @ (basis.T @ gradient)) / size
        columns = projected[:, is_usable] / lengths[is_usable]
        weights[is_usable] = scipy.optimize.nnls(columns, target, maxiter=30 * len(normals))[0]
    return weights > 1e-12


class Conditions:
    """Those for a minimum near `found`. `slacks(x)` are 0 where `is_equality`, and otherwise at least 0."""

    def __init__(
        self, slope: Callable[..., Array], slacks: Any, is_equality: Array, low: Array, high: Array, found: Array
    ) -> None:
        self.slope, self.slacks, self.is_equality, self.low, self.high = slope, slacks, is_equality, low, high
        self.found, self.sizes = np.clip(found, low, high), _sizes(found)
        self.gradient = slope(self.found.copy(), np.zeros(0, int))
        self.values, self.normals = np.zeros(0), np.zeros((0, len(found)))
        if len(is_equality):
            self.values, pullback = value_and_pullback(slacks, self.found)
            self.normals = np.array([pullback(row) for row in np.eye(len(is_equality))])
        self.reach = np.abs(self.normals) @ self.sizes
        self._latest: tuple[Array, Callable[[Array], Array]]  # the last gradient of the Lagrangian, and its pullback

    def first_guess(self, nearness: float) -> Optimum:
        x, gradient, is_fixed = self.found, self.gradient, self.low == self.high
        below, above = x - self.low <= nearness * self.sizes, self.high - x <= nearness * self.sizes
        near = np.flatnonzero(~self.is_equality & (self.values <= nearness * self.reach))
        sides = np.where(below & ~(gradient <= 0), -1, np.where(above & ~(gradient >= 0), 1, 0))
        rows, normals = np.zeros(0, int), np.where(is_fixed, 0.0, self.normals)
        gradient = np.where(is_fixed, 0.0, gradient)
        if (len(near) or self.is_equality.any()) and np.isfinite(gradient).all() and np.isfinite(normals).all():
            kept, basis = _independent(normals[self.is_equality])
            lower, upper = np.flatnonzero(below & ~is_fixed), np.flatnonzero(above & ~is_fixed)
            walls = np.zeros((len(lower) + len(upper), len(x)))
            walls[np.arange(len(walls)), np.concatenate([lower, upper])] = [1.0] * len(lower) + [-1.0] * len(upper)
            chosen = _opposing(np.vstack([walls, normals[near]]), gradient, basis)
            sides = np.zeros(len(x), int)
            sides[lower[chosen[: len(lower)]]], sides[upper[chosen[len(lower) : len(walls)]]] = -1, 1
            rows = np.concatenate([np.flatnonzero(self.is_equality)[kept], near[chosen[len(walls) :]]])
        sides = np.where(is_fixed, np.where(self.gradient < 0, 1, -1), sides)
        multipliers = np.zeros(len(rows))
        if len(rows):
            multipliers = np.linalg.lstsq(normals[rows][:, sides == 0].T, gradient[sides == 0], rcond=None)[0]
        x = np.where(sides < 0, self.low, np.where(sides > 0, self.high, x))
        return Optimum(np.concatenate([x, multipliers]), sides, rows)

    def _hessian(self, at: Optimum) -> tuple[Array, Operator]:
        """The whole gradient of the Lagrangian, and its Hessian in the unknowns."""
        slope, rows, unknowns, length = self.slope, at.rows, at.unknowns, len(at.point)
        gradient, pullback = value_and_pullback(lambda point: slope(point, rows), at.point)
        self._latest = gradient, pullback

        def product(vector: Array) -> Array:
            direction = np.zeros(length)
            direction[unknowns] = np.ravel(vector)
            return pullback(direction)[unknowns]

        shape = len(unknowns), len(unknowns)
        if len(unknowns) > MOST_ROWS:
            return gradient, Operator(product, product, shape, float)
        matrix = np.reshape([product(unit) for unit in np.eye(len(unknowns))], shape)
        return gradient, Operator(matrix.__matmul__, matrix.__matmul__, shape, float, matrix)

    def _add_violated(self, at: Optimum) -> bool:
        n, margin = len(self.found), _CONVERGED / 10
        x = at.point[:n]
        below, above = x < self.low - margin * self.sizes, x > self.high + margin * self.sizes
        at.sides = at.sides - below + above
        x[:] = np.clip(x, self.low, self.high)
        violated = np.zeros(0, int)
        if not self.is_equality.all():
            is_violated = ~self.is_equality & (self.slacks(x.copy()) < -margin * self.reach)
            violated = np.setdiff1d(np.flatnonzero(is_violated), at.rows)
        at.rows, at.point = np.concatenate([at.rows, violated]), np.concatenate([at.point, np.zeros(len(violated))])
        return bool(below.any() or above.any() or len(violated))

    def _drop_pulling(self, at: Optimum, gradient: Array) -> bool:
        """A bound or an inequality can only push."""
        n = len(self.found)
        leaves = (at.sides * gradient[:n] > 0) & (self.low < self.high)
        stays = self.is_equality[at.rows] | (at.point[n:] >= 0)
        at.sides, at.rows = np.where(leaves, 0, at.sides), at.rows[stays]
        at.point = np.concatenate([at.point[:n], at.point[n:][stays]])
        return bool(leaves.any() or not stays.all())

    def _is_stationary(self, at: Optimum, gradient: Array, hessian: Operator) -> bool:
        """Whether a small move could account for the gradient that is left."""
        unknowns = at.unknowns
        move = _FARTHEST / 10 * np.concatenate([self.sizes, np.abs(at.point[len(self.found) :])])[unknowns]
        allowed = np.max([np.abs(hessian.product(move * z)) for z in probes(3, len(move))], 0)
        return bool(np.all(np.abs(gradient[unknowns]) <= allowed))

    def settled(self, at: Optimum) -> Optimum:
        n, last_step, last_matrix, unsteady = len(self.found), np.inf, None, 0
        for _ in range(_MOST_STEPS):
            gradient, hessian = self._hessian(at)
            at.inverse = _inverse(hessian)
            if at.inverse is None or unsteady == _MOST_UNSTEADY:
                if not self._is_stationary(at, gradient, hessian):
                    break
                kind = Kind.SINGULAR
            else:
                step = np.zeros(len(at.point))
                step[at.unknowns] = at.inverse.apply(gradient[at.unknowns], False)
                at.point = at.point - step
                if not np.all(np.abs(np.clip(at.point[:n], self.low, self.high) - self.found) <= self._farthest):
                    break
                if self._add_violated(at):
                    last_step, last_matrix, unsteady = np.inf, None, 0
                    continue
                size = np.max(np.abs(step[:n]) / self.sizes)
                has_stopped = size <= _CONVERGED or _NOISE >= size >= last_step / 2
                is_steady = hessian.matrix is None or _is_steady(at.inverse, last_matrix)
                last_step, last_matrix, unsteady = size, hessian.matrix, unsteady + has_stopped
                if not (has_stopped and is_steady):
                    continue
                kind = Kind.REGULAR
            if not self._drop_pulling(at, gradient):
                at.kind = kind if _curves_upwards(hessian, len(at.rows)) else Kind.NOT_A_MINIMUM
                break
            last_step, last_matrix, unsteady = np.inf, None, 0
        return at

    def branches(self, at: Optimum) -> list[Optimum]:
        """`at`, just settled. If a limit touches it without pushing, the same with all such let go and all held."""
        n, (gradient, pullback) = len(self.found), self._latest
        x, multipliers, is_open = at.point[:n], at.point[n:], self.low < self.high
        below, above = x - self.low <= _PRECISION * self.sizes, self.high - x <= _PRECISION * self.sizes
        slacks = np.zeros(0) if self.is_equality.all() else self.slacks(x.copy())
        near = np.flatnonzero(~self.is_equality & (slacks <= _PRECISION * self.reach)) if len(slacks) else at.rows[:0]
        if not (np.any((below | above) & is_open) or len(near)):
            return [at]
        least = _PRECISION * np.abs(pullback(np.append(self.sizes * probes(1, n)[0], 0 * multipliers))[:n])
        is_tied = (below | above) & is_open & ((at.sides == 0) | (np.abs(gradient[:n]) <= least))
        pushes = np.abs(multipliers[:, None] * self.normals[at.rows]) > least
        stays = self.is_equality[at.rows] | pushes.any(1)
        tied_rows = np.setdiff1d(near, at.rows[stays])
        if not (is_tied.any() or len(tied_rows)):
            return [at]
        loose = Optimum(np.append(x, multipliers[stays]), np.where(is_tied, 0, at.sides), at.rows[stays], at.kind)
        sides, rows = np.where(is_tied, np.where(below, -1, 1), at.sides), np.append(loose.rows, tied_rows)
        tight = Optimum(np.append(loose.point, 0.0 * tied_rows), sides, rows, at.kind)
        for branch in (loose, tight):
            branch.inverse = _inverse(self._hessian(branch)[1])
        return [at] if loose.inverse is None or tight.inverse is None else [loose, tight]

    @property
    def _farthest(self) -> Array:
        return _FARTHEST * self.sizes


def _inverse(hessian: Operator) -> Any:
    return inverse_of(hessian) if hessian.matrix is None else inverse_if_regular(hessian.matrix, _PRECISION)


def _is_steady(inverse: DenseInverse, last_matrix: Array) -> bool:
    """On the way to a singular minimum, the curvature keeps changing by much of itself."""
    if last_matrix is None:
        return False
    change = inverse.matrix @ last_matrix - np.eye(len(last_matrix))
    return bool(abs(np.sum(change * change.T)) <= 1e-3)


def _curves_upwards(hessian: Operator, constraints: int) -> bool:
    """Each constraint accounts for one negative eigenvalue."""
    if (matrix := hessian.matrix) is None:
        return not _finds_way_down(hessian, constraints)
    return not matrix.size or int(np.sum(np.linalg.eigvalsh(balanced(matrix)[0]) < -_DOWNWARD)) <= constraints


def _finds_way_down(hessian: Operator, constraints: int) -> bool:
    """Along the constraints. Conjugate gradients cannot converge without meeting any negative curvature there is."""
    n = hessian.shape[0] - constraints
    scales = 1 / np.sqrt(np.where(hessian.row_sizes[:n] > 0, hessian.row_sizes[:n], 1))
    normals = [hessian.product(unit)[:n] * scales for unit in np.eye(constraints, n + constraints, n)]
    basis = _independent(np.reshape(normals, (constraints, n)))[1]

    def along(vector: Array) -> Array:
        return vector - basis @ (basis.T @ vector)

    left = direction = along(probes(1, n)[0])
    for _ in range(_MOST_PRODUCTS):
        if (size := left @ left) < 1e-10:
            break
        bent = hessian.product(np.pad(scales * direction, (0, constraints)))[:n]
        image = along(scales * bent + _DOWNWARD * direction)
        if (curvature := direction @ image) < 0:
            return True
        left = left - size / curvature * image
        direction = left + (left @ left) / size * direction
    return False


def optimum_near(
    slope: Callable[..., Array], slacks: Any, is_equality: Array, low: Array, high: Array, found: Array
) -> list[Optimum]:
    """Its `branches`. `slope(point, rows)` is the gradient of the Lagrangian with those constraints."""
    if not np.all(np.isfinite(found)):
        return [Optimum(found, np.zeros(len(found), int), np.zeros(0, int))]
    with np.errstate(all="ignore"):
        conditions = Conditions(slope, slacks, is_equality, low, high, found)
        best = conditions.settled(conditions.first_guess(_TOUCHING))
        if best.kind is not Kind.REGULAR and (len(is_equality) or np.isfinite([low, high]).any()):
            best = max(best, conditions.settled(conditions.first_guess(_NEAR)), key=lambda optimum: optimum.kind)
        return conditions.branches(best) if best.kind is Kind.REGULAR else [best]
