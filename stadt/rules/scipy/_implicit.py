"""The derivative of a solution from the equation that it satisfies, whatever found it.

A Newton step from the solution moves it nowhere, but makes its derivatives right to one more order.
The step's Jacobian is constant, so that the equation is never differentiated more often than asked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules import borrowed
from stadt.rules.kinds import Array, Products, elementwise
from stadt.rules.standard.deferred import pinned, plainly
from stadt.runtime.language import refuse
from stadt.runtime.memory import fresh

NEWTON_STEPS = 2
_FARTHEST = 1e-3  # from the root, relative to its size, that a result still counts as one


def slope_of_identity(x: Array, order: Any) -> Array:
    if order > NEWTON_STEPS:
        refuse(
            f"a solver's result has derivatives only up to order {NEWTON_STEPS}",
            "Write the iteration in Python, which can be differentiated to any order.",
        )
    return fresh(x) if order == 0 else np.full_like(x, order == 1)[()]


@elementwise(slope_of_identity, at=None)
def _slope_of_identity(d: Array, out: Array, x: Array, order: Any) -> Products:
    return d * slope_of_identity(x, order + 1), None


def to_limited_order(x: Array) -> Array:
    """`x`, whose derivatives are refused from the first order that the steps have not made right."""
    return slope_of_identity(x, 0)


def jacobian_at(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """The value and the Jacobian of a function from vectors to vectors. Neither has a derivative."""
    value, pullback = borrowed.vjp(function, x)
    return value, np.array([pullback(row) for row in np.eye(len(value))])


def _inverse_jacobian(residual: Callable[[Array], Array], root: Array, is_elementwise: bool) -> Array:
    if is_elementwise:
        value, pullback = borrowed.vjp(residual, root)
        jacobian = np.asarray(pullback(np.ones_like(value)))
    else:
        value, jacobian = jacobian_at(residual, root)
    if np.size(value) != np.size(root):
        refuse(
            "a solver's result has no derivative unless it has one equation for each unknown",
            "Drop the redundant equations, or solve the normal equations.",
        )
    if not np.all(np.isfinite(jacobian)) or not np.all(jacobian if is_elementwise else np.linalg.slogdet(jacobian)[0]):
        refuse(
            "the equation's Jacobian at the root is singular, so the root has no derivative",
            "Use an equation with a simple root, and a function that does not remember its results.",
        )
    inverse = 1 / jacobian if is_elementwise else np.linalg.inv(jacobian)
    step = inverse * value if is_elementwise else inverse @ value
    if not np.all(np.abs(step) <= _FARTHEST * (1 + np.abs(root))):
        refuse(
            "the solver did not reach a root, so its result has no derivative",
            "Start closer, allow more iterations or tighten the tolerance.",
        )
    return inverse


def implicit_root(residual: Callable[[Array], Array], root: Array, is_elementwise: bool) -> Array:
    """`root`, with the derivative that keeps `residual` at zero."""
    if np.iscomplexobj(root):
        refuse("there is no derivative rule for a complex root", "Solve for its two parts with fsolve.")
    inverse = plainly(_inverse_jacobian, residual, root, is_elementwise)
    x = root
    for _ in range(NEWTON_STEPS):
        error = residual(fresh(x))
        x = pinned(x - (inverse * error if is_elementwise else inverse @ error), root)
    x = to_limited_order(x)
    residual(fresh(x))  # whatever the function leaves behind gets the root's derivative too
    return x
