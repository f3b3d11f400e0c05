"""The derivative of a solution from the equation that it satisfies, whatever found it.

A Newton step from the solution moves it nowhere, but makes its derivatives right to one more order.
The step's Jacobian is constant, so that the equation is never differentiated more often than asked.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.references import MOVERS
from stadt.rules.standard.deferred import pinned, plainly
from stadt.runtime.language import refuse
from stadt.runtime.memory import fresh
from stadt.solvers import order_of, undefined
from stadt.solvers.derivatives import value_and_pullback
from stadt.solvers.inverses import Inverse, inverse_if_regular, inverse_of, of_pullback, undone

FARTHEST = 2e-2  # from the root, relative to its size, that a result still counts as one
EXACT, NOISE, MOST_POLISHING = 1e-10, 1e-3, 4  # the last step: one that ends the polishing, and the largest
MOST_ROWS = 1000  # of a Jacobian that is formed
_NOT_A_ROOT = (
    "the solver did not reach a root, so its result has no derivative",
    "Start closer, allow more iterations or tighten the tolerance.",
)
_SINGULAR = (
    "the equation's Jacobian at the root is singular, so the root has no derivative",
    "Use an equation with a simple root, and a function that does not remember its results.",
)
_FROM_THE_SOLUTION = "Compute it from the solution, or pass it through stadt.stop_gradient."


def jacobian_at(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """The value and the Jacobian of a function from vectors to vectors. Neither has a derivative."""
    value, pullback = value_and_pullback(function, x)
    return value, np.array([pullback(row) for row in np.eye(len(value))])


def stepped(residual: Callable[[Array], Array], root: Array, inverse: Any, order: int) -> Array:
    """`root`, with the derivatives up to `order` that keep `residual` at zero.

    `inverse` undoes the Jacobian at the root. For independent equations it is an array of reciprocals.
    """
    x, zero = root, np.zeros_like(root)[()]
    for _ in range(order):
        error = pinned(residual(fresh(x)), zero)
        x = pinned(x - (undone(error, inverse, False) if isinstance(inverse, Inverse) else inverse * error), root)
    return x


def _newton_step(residual: Callable[[Array], Array], x: Array, is_elementwise: bool) -> tuple[Any, Array]:
    """The inverse of the Jacobian, and the step to take away, which is not finite if there is no inverse."""
    value, pullback = value_and_pullback(residual, x)
    if np.size(value) != np.size(x):
        refuse(
            "a solver's result has no derivative unless it has one equation for each unknown",
            "Drop the redundant equations, or use least_squares.",
        )
    if is_elementwise:
        slopes = np.asarray(pullback(np.ones_like(value)))
        reciprocals = np.where(np.isfinite(slopes), 1 / slopes, np.nan)[()]
        return reciprocals, reciprocals * value
    if len(x) <= MOST_ROWS:
        inverse: Any = inverse_if_regular(np.array([pullback(row) for row in np.eye(len(value))]))
    else:
        inverse = inverse_of(of_pullback(pullback, len(x)))
    return inverse, np.full(len(x), np.nan) if inverse is None else inverse.apply(value, False)


def _polished(residual: Callable[[Array], Array], root: Array, is_elementwise: bool) -> tuple[Any, Array, Any, Any]:
    """The inverse Jacobian and the exact root beside `root`, where there is none, and the likelier reason."""
    x, size = root, 1 + np.abs(root)
    with np.errstate(all="ignore"):
        for _ in range(MOST_POLISHING):
            inverse, step = _newton_step(residual, x, is_elementwise)
            is_near = np.abs(x - step - root) <= FARTHEST * size
            is_near = is_near if is_elementwise else np.all(is_near)
            if not np.any(is_near & (np.abs(step) > EXACT * np.abs(x)) & (np.abs(step) > 1e-15)):
                break
            x = np.where(is_near, x - step, x)[()]
    is_lost = ~(is_near & (np.abs(step) <= NOISE * size))
    inverse = np.where(is_lost, 0.0, inverse)[()] if is_elementwise else inverse
    return inverse, x, is_lost, _NOT_A_ROOT if np.all(np.isfinite(step)) else _SINGULAR


def implicit_root(residual: Callable[[Array], Array], root: Array, is_elementwise: bool, *start: Any) -> Array:
    """`root`, with the derivative that keeps `residual` at zero.

    What is no simple root may depend on the `start` of the search too, and a derivative through it is refused.
    """
    if np.iscomplexobj(root):
        refuse("there is no derivative rule for a complex root", "Solve for its two parts with fsolve.")
    inverse, exact, is_lost, reason = plainly(_polished, residual, root, is_elementwise)
    if np.all(is_lost) or (np.any(is_lost) and not is_elementwise):
        return undefined(root, reason, residual, start)
    x = pinned(stepped(residual, exact, inverse, order_of(residual)), root)
    residual(fresh(x))  # whatever the function leaves behind gets the root's derivative too
    return np.where(is_lost, undefined(root, reason, residual, start), x) if np.any(is_lost) else x


def arguments_of(solver: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Each parameter of this call by name, with the defaults of the SciPy that is installed."""
    bound = inspect.signature(solver).bind(*args, **keywords)
    bound.apply_defaults()
    return dict(bound.arguments)


MOVERS.add(arguments_of)


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def of_the_search(value: Any, name: str, *sources: Any) -> Any:
    """A solver's report on its steps, through which a derivative is refused."""
    cause = f"the result depends on a part of a solver's report that has no derivative: {name}"
    return undefined(value, (cause, _FROM_THE_SOLUTION), *sources)


def with_solution(result: Any, fields: dict[str, Any], *sources: Any) -> Any:
    """SciPy's result with these fields. A derivative through any other is refused."""
    for name in list(result):
        if name in fields:
            result[name] = fields[name]
        elif not isinstance(result[name], (str, int, np.integer, np.bool_)):
            result[name] = of_the_search(result[name], name, *sources)
    return result
