"""Newton's method on real vectors: with a matrix for a small system, and with Krylov steps for a large one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.driver.settings import Settings
from stadt.errors import StadtError
from stadt.rules.linalg.conditioning import regular_inverse
from stadt.rules.references import moves, observes
from stadt.runtime.process import preload
from stadt.transforms.jacobians import Jacobian
from stadt.transforms.products import Tangent
from stadt.transforms.transformed import Transformed
from stadt.transforms.vectors import Array

Equations = Callable[[Array], Array]
MOST_DENSE = 500
_MOST_STEPS, _MOST_HALVINGS, _MOST_RESTARTS, _KRYLOV_VECTORS = 200, 40, 300, 40
_EACH_ROUND = 1e-5  # what a round of Krylov steps leaves
_CONVERGED, _ACCEPTED = 1e-13, 1e-5  # the next step, relative to the root


@moves
def jacobian_of(equations: Equations, settings: Settings) -> Transformed:
    return Transformed(equations, Jacobian("jacobian", settings, "cheaper", 0))


@moves
def tangent_of(equations: Equations, settings: Settings) -> Transformed:
    return Transformed(equations, Tangent("jvp", settings))


def _is_regular(matrix: Array) -> bool:
    return bool(np.all(np.isfinite(matrix)) and np.linalg.slogdet(matrix)[0] != 0)


@observes
def require_regular(matrix: Array) -> None:
    if regular_inverse(matrix) is None:
        raise StadtError(
            "the residual's Jacobian at the root is singular, so the root has no derivative",
            "Use equations that have a simple root.",
        )


def _krylov(product: Equations, right: Array, rounds: int) -> tuple[Array, float]:
    """A solution of `product(x) == right`, and the share of `right` that it leaves.

    Each round solves for what is left, since one iteration that asks for more than rounding allows diverges.
    """
    preload("scipy.sparse.linalg")
    from scipy.sparse.linalg import LinearOperator, gcrotmk

    size = np.linalg.norm(right)
    if not 0 < size < np.inf:
        return right * size, 0.0
    operator = LinearOperator((len(right), len(right)), lambda v: product(np.array(v).ravel()), dtype=float)
    x, left = np.zeros(len(right)), right
    for _ in range(rounds):
        better = x + gcrotmk(operator, left, rtol=_EACH_ROUND, atol=0.0, maxiter=_MOST_RESTARTS, m=_KRYLOV_VECTORS)[0]
        remaining = right - product(better)
        if not np.linalg.norm(remaining) < np.linalg.norm(left) / 2:
            break
        x, left = better, remaining
    return x, float(np.linalg.norm(left) / size)


def solved_without_matrix(product: Equations, right: Array) -> Array:
    x, left = _krylov(product, right, rounds=3)
    if not left <= 1e-7:
        raise StadtError(
            f"the linear solve for the root's derivative did not converge (relative residual {left:.1e})",
            "The Jacobian is singular or ill-conditioned. Scale or precondition the residual.",
        )
    return x


def _step(equations: Equations, x: Array, errors: Array) -> Array:
    """Newton's step, or NaN if there is none."""
    if not errors.any():
        return errors
    if len(x) <= MOST_DENSE:
        matrix = jacobian_of(equations, Settings())(x)
        return np.linalg.solve(matrix, -errors) if _is_regular(matrix) else np.full(len(x), np.nan)
    tangent = tangent_of(equations, Settings())
    step, left = _krylov(lambda v: tangent((x,), (v,))[1], -errors, rounds=1)
    return step if left < 0.5 else np.full(len(x), np.nan)


def _is_within(step: Array, x: Array, start: Array, tolerance: float) -> bool:
    """An unknown at zero has no size of its own, so it borrows a little from the others and from the start."""
    borrowed = 1e-2 * np.max(np.abs(x)) + 1e-3 * np.max(np.abs(start))
    return bool(np.all(np.abs(step) <= tolerance * (np.abs(x) + borrowed)))


def _not_a_root(who: str, errors: Any) -> StadtError:
    return StadtError(
        f"{who} did not converge to a root: the largest residual is {np.max(np.abs(errors)):.3g}",
        "Start closer, tighten the solver's tolerance, or pass another with solver=.",
    )


def require_root(equations: Equations, x: Array, start: Array) -> None:
    errors = equations(x)
    if not _is_within(_step(equations, x, errors), x, start, _ACCEPTED):
        raise _not_a_root("the solver", errors)


def _downhill(equations: Equations, x: Array, step: Array, errors: Array) -> tuple[Array, Array] | None:
    for halvings in range(_MOST_HALVINGS if np.all(np.isfinite(step)) else 0):
        trial = x + step / 2**halvings
        with np.errstate(all="ignore"):  # a step may leave the residual's domain
            found = equations(trial)
            if np.linalg.norm(found) < (1 - 1e-4 / 2**halvings) * np.linalg.norm(errors):
                return trial, found
    return None


def solved(equations: Equations, start: Array) -> Array:
    x, errors = start, equations(start)
    for _ in range(_MOST_STEPS):
        step = _step(equations, x, errors)
        if np.max(np.abs(step)) <= _CONVERGED * np.max(np.abs(x)):
            return x + step
        if (better := _downhill(equations, x, step, errors)) is None:
            break
        x, errors = better
    if not _is_within(step, x, start, _ACCEPTED):
        raise _not_a_root("Newton's method", errors)
    return x
