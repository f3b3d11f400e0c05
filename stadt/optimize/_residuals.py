"""A least-squares problem on the free vector: its checked solution, and its covariance. This module imports SciPy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, lsmr

from stadt.optimize._calling import wants_result
from stadt.optimize._covariance import Covariance, from_jacobian, on_walls
from stadt.optimize._losses import Loss
from stadt.optimize._packing import Vector
from stadt.optimize._reduction import Problem
from stadt.optimize._refinement import NEGLIGIBLE_FALL, Tolerance, Verdict, refine
from stadt.optimize._walls import rests_on_bound

_OUT_OF_EVALUATIONS, _INTERRUPTED = 0, -2
_MOST_DENSE_WORK = 10**8


@dataclass(frozen=True)
class Residuals:
    function: Callable[[Vector], Vector]
    jacobian: Callable[[Vector], Any] | str
    low: Vector
    high: Vector
    keywords: dict[str, Any]  # SciPy's
    precision: float

    @property
    def loss(self) -> Loss:
        return Loss(self.keywords.get("loss", "linear"), self.keywords.get("f_scale", 1.0))

    def _run(self, start: Vector, **changes: Any) -> Any:
        bounds = self.low, self.high
        return scipy.optimize.least_squares(self.function, start, self.jacobian, bounds, **self.keywords | changes)

    def _described(self, free: Vector, **changes: Any) -> Any:
        """SciPy's result for this very point. `dogbox` does not move a start that is on a bound."""
        quiet = {"callback": None} if "callback" in self.keywords else {}
        return self._run(free, method="dogbox", max_nfev=1, verbose=0, tr_options={}, **quiet, **changes)

    def _slopes(self, free: Vector) -> Any:
        """The Jacobian, without the weights of the loss that SciPy's result has."""
        if isinstance(self.jacobian, str):
            return self._described(free, loss="linear").jac
        slopes = self.jacobian(free)
        return slopes if scipy.sparse.issparse(slopes) or isinstance(slopes, LinearOperator) else np.atleast_2d(slopes)

    def solve(self, start: Vector) -> Any:
        """SciPy's solution, taken on to the minimum if it stopped short."""
        found, loss = self._run(start), self.loss
        relative = 2 * NEGLIGIBLE_FALL / max(len(found.fun) - len(start), 1)  # the cost gives the noise
        tolerance = Tolerance(np.inf, relative, 0.0, 1e-11)
        tolerance = tolerance.no_tighter_than([_loose(self.keywords.get(name)) for name in ("ftol", "xtol", "gtol")])
        # Gauss-Newton steps cannot tell a maximum from a minimum, but only a start exactly on one stays there.
        has_moved = np.all((found.x != start) | (found.active_mask != 0))
        if not found.success or found.cost == 0 or (has_moved and self._is_minimum(found, tolerance)):
            return found
        problem = Problem(
            lambda free: loss.cost(self.function(free)),
            lambda free: self._slopes(free).T @ loss.influence(self.function(free)),
            self.low,
            self.high,
            (),
            self.precision,
        )
        tolerance = Tolerance(np.inf, tolerance.relative, self.precision**2 * problem.value(start), tolerance.step)
        left = (self.keywords.get("max_nfev") or np.inf) - found.nfev
        refined = refine(problem, start, found.x, tolerance, np.inf, left, self._reports)
        if refined.steps:
            there = self._described(refined.x)
            found.update({key: there[key] for key in ("x", "cost", "fun", "jac", "grad", "optimality", "active_mask")})
            found.update(nfev=found.nfev + refined.evaluations, message=refined.message(found.message))
        if refined.has_failed:
            status = _INTERRUPTED if refined.verdict is Verdict.INTERRUPTED else _OUT_OF_EVALUATIONS
            found.update(success=False, status=status, message=refined.verdict.value)
        return found

    def _reports(self, free: Vector, cost: float) -> bool:
        callback = self.keywords.get("callback")
        try:
            if callback is not None and wants_result(callback):
                state = scipy.optimize.OptimizeResult(x=free.copy(), cost=cost, fun=self.function(free))
                callback(intermediate_result=state)
            elif callback is not None:
                callback(free.copy())
        except StopIteration:
            return False
        return True

    def _is_minimum(self, found: Any, tolerance: Tolerance) -> bool:
        """Whether the Gauss-Newton step shows it, which costs no evaluation. It cannot if the Jacobian is singular."""
        if isinstance(found.jac, LinearOperator) or not np.isfinite(norms := _column_norms(found.jac)).all():
            return False
        gaps = np.where(found.grad > 0, found.x - self.low, self.high - found.x)
        is_held = rests_on_bound(found.x, self.low, self.high, found.grad, norms**2)
        moves = ~(is_held & (gaps <= np.minimum(found.x - self.low, self.high - found.x)))
        if not norms[moves].all():
            return False
        step, fall = -np.sign(found.grad) * np.where(moves, 0.0, gaps), 0.0
        if moves.any():
            slopes = scipy.sparse.csc_array(found.jac) if scipy.sparse.issparse(found.jac) else found.jac
            scaled = _gauss_newton(slopes[:, np.flatnonzero(moves)], norms[moves], found.grad[moves], self.precision)
            step[moves], fall = scaled / norms[moves], -found.grad[moves] @ (scaled / norms[moves]) / 2
        pressed = found.grad + found.jac.T @ (found.jac @ step)
        if np.any(~moves & (pressed * found.grad <= 0)):  # the step would let go of a bound
            return False
        fall += np.abs(found.grad[~moves]) @ gaps[~moves]
        is_exact = fall > 0.5 * found.cost and np.all(np.abs(step) <= 1e-9 * np.abs(found.x))
        rounding = np.sum((self.precision * norms * found.x) ** 2)
        return bool(is_exact or fall <= tolerance.negligible_fall(found.cost, rounding))

    def covariance_at(self, found: Any, is_absolute: bool) -> tuple[Callable[[], Covariance], bool]:
        """A function that gives it without calling the user's, and whether the fit rests on a bound."""
        loss, residuals = self.loss, found.fun.copy()
        slopes = found.jac if loss.rho == "linear" else self._slopes(found.x)
        on_bound = np.zeros(len(found.x), bool)
        if np.isfinite([self.low, self.high]).any():
            curvatures = _column_norms(slopes) ** 2 * np.mean(loss.weights(residuals))
            on_bound = rests_on_bound(found.x, self.low, self.high, found.grad, curvatures)

        def estimate() -> Covariance:
            dense = slopes.toarray() if scipy.sparse.issparse(slopes) else slopes @ np.eye(slopes.shape[1])
            inner = from_jacobian(
                dense[:, ~on_bound], lambda rank: loss.variance(residuals, rank, is_absolute), self.precision
            )
            matrix = np.zeros((len(on_bound), len(on_bound)))
            matrix[np.ix_(~on_bound, ~on_bound)] = inner.matrix
            return on_walls(Covariance(matrix, inner.fault), on_bound)

        return estimate, bool(on_bound.any())


def _loose(tolerance: float | None) -> float | None:
    """One near SciPy's default does not ask for a rough answer."""
    return tolerance if tolerance is not None and tolerance > 1e-6 else None


def _column_norms(matrix: Any) -> Vector:
    if isinstance(matrix, LinearOperator):
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (16, matrix.shape[0]))  # an estimate will do
        return np.sqrt(np.mean([(matrix.T @ row) ** 2 for row in signs], axis=0))
    if scipy.sparse.issparse(matrix):
        return np.sqrt(np.asarray(matrix.multiply(matrix).sum(axis=0)).ravel())
    return np.hypot.reduce(matrix, axis=0, initial=0.0)


def _gauss_newton(jacobian: Any, norms: Vector, gradient: Vector, precision: float) -> Vector:
    """The step, for columns of length 1. It is NaN if they are dependent."""
    if scipy.sparse.issparse(jacobian) and jacobian.shape[0] * len(norms) ** 2 > _MOST_DENSE_WORK:
        scaled = aslinearoperator(jacobian @ scipy.sparse.diags_array(1 / norms))
        image = lsmr(scaled.T, -gradient / norms, atol=1e-10, btol=1e-6)[0]
        return lsmr(scaled, image, atol=1e-10, btol=1e-6)[0]
    dense = jacobian.toarray() if scipy.sparse.issparse(jacobian) else jacobian
    _, values, directions = np.linalg.svd(np.linalg.qr(dense / norms, mode="r"))
    if len(values) < len(norms) or values[-1] <= 16 * precision * values[0]:
        return np.full(len(norms), np.nan)
    return -(directions @ (gradient / norms) / values**2) @ directions
