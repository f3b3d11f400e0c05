"""`root`: the derivative of a solution comes from its equations, whatever found it.

With `F(x, p) = 0`, `dx = -(dF/dx)⁻¹ (dF/dp) dp`. To an outer derivative that formula is ordinary code in
which `x` is again such a solution, and so is any linear solve that needs iterating. So it holds to any order.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.driver.arguments import Trees, location_of, put_together, take_apart
from stadt.driver.dispatch import rule_dispatcher_of
from stadt.driver.settings import Settings
from stadt.driver.sweeps import reverse_sweep
from stadt.errors import StadtError
from stadt.rules.references import moves, observes
from stadt.rules.standard.deferred import plainly
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import fresh
from stadt.runtime.shadows import accumulate, take
from stadt.runtime.structure import LEAF, flatten
from stadt.specialise.calls.custom_rules import Rule, set_rule
from stadt.transforms import newton
from stadt.transforms.derivative import entry_point
from stadt.transforms.newton import Equations
from stadt.transforms.vectors import Array, Span, length_of, spans_of, to_leaves, to_vector


def _implicit(equations: Equations, x: Array) -> Array:
    """`x`, which solves the equations, with the derivative that they give it."""
    return fresh(x)


def _solution(product: Equations, right: Array) -> Array:
    return _implicit(lambda v: product(v) - right, plainly(newton.solved_without_matrix, product, right))


def _inverse(equations: Equations, x: Array, settings: Settings, is_transposed: bool) -> Equations:
    """Of the Jacobian at `x`. A transposed one is used by the reverse pass, so it reads nothing after this call."""
    if len(x) <= newton.MOST_DENSE:
        matrix = newton.jacobian_of(equations, settings)(x)
        newton.require_regular(matrix)
        inverse = np.linalg.inv(matrix.T if is_transposed else matrix)
        return lambda right: inverse @ right
    if not is_transposed:
        tangent = newton.tangent_of(equations, settings)
        return lambda right: _solution(lambda v: tangent((x,), (v,))[1], right)
    _, pullback = reverse_sweep(equations, take_apart((x,), (0,)), (x,), (), _portable(settings))
    return lambda right: _solution(lambda v: pullback(v)[0], right)


@observes
def _portable(settings: Settings) -> Settings:
    """A pullback with native code in it cannot be differentiated in its cotangent."""
    return replace(settings, backend="numpy")


class _Implicit(Rule):
    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        equations, x = args[0], _implicit(*args)
        inverse = _inverse(equations, x, rule_dispatcher_of(ledger).dispatcher.settings, False)
        change = inverse(np.array(ledger.shadow(ledger.call(equations, x))))
        result = fresh(x)
        accumulate(ledger.activate(result), -change)
        return result

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Callable[[], None]]:
        equations, x = args[0], _implicit(*args)
        inverse = _inverse(equations, x, rule_dispatcher_of(ledger).dispatcher.settings, True)
        errors, pull = ledger.call(equations, x)
        result = fresh(x)
        in_errors, in_result = ledger.shadow(errors), ledger.activate(result)

        def pullback() -> None:
            accumulate(in_errors, -inverse(take(in_result)))
            pull()

        return result, pullback


set_rule(_implicit, _Implicit())


@observes
def _in_double(spans: list[Span]) -> list[Span]:
    dtypes = [np.dtype(complex if span.is_complex else float) for span in spans]
    classes = [span.cls if span.cls in (np.ndarray, float, complex) else d.type for span, d in zip(spans, dtypes)]
    return [replace(span, dtype=dtype, cls=cls) for span, dtype, cls in zip(spans, dtypes, classes)]


def _tree_at(trees: Trees, spans: list[Span], vector: Array) -> Any:
    return put_together(trees, to_leaves(vector, spans), [None])[0]


def _as_vector(tree: Any) -> Array:
    leaves = flatten(tree)[1]
    return to_vector(leaves, spans_of(leaves))


def _equations(residual: Any, args: tuple[Any, ...], trees: Trees, spans: list[Span], is_real: bool) -> Equations:
    """The residual, on vectors. It stays typed in the usual case, of one real array or number."""
    shape, is_array = spans[0].shape, spans[0].cls is np.ndarray

    def of_array(vector: Array) -> Array:
        x = np.array(vector)
        return np.array(np.ravel(residual(x if len(shape) == 1 else x.reshape(shape), *args)), float)

    def of_number(vector: Array) -> Array:
        return np.array(np.ravel(residual(vector[0], *args)), float)

    def of_tree(vector: Array) -> Array:
        return _as_vector(residual(_tree_at(trees, spans, vector), *args))

    if is_real and trees.skeletons[0] == LEAF and not spans[0].is_complex:
        return of_array if is_array else of_number
    return of_tree


@observes
def _is_one_real_array(errors: Any, unknowns: int) -> bool:
    skeleton, leaves, _ = flatten(errors)
    count = length_of(spans_of(leaves))
    if count != unknowns or not count:
        raise StadtError(
            f"the residual gives {count} real equation(s) for {unknowns} unknown(s)",
            "Return one float for each unknown. For more equations, solve the normal equations.",
        )
    return skeleton == LEAF and not np.iscomplexobj(errors)


def _takes_arguments(solver: Any) -> bool:
    parameters = inspect.signature(solver).parameters.values() if location_of(solver) else ()
    required = [
        p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    return len(required) > 2 or any(p.kind is p.VAR_POSITIONAL for p in parameters)


def _by_solver(solver: Any, residual: Any, start: Any, args: tuple[Any, ...], spans: list[Span]) -> Array:
    found = solver(residual, start, *args) if _takes_arguments(solver) else solver(lambda x: residual(x, *args), start)
    is_report = isinstance(found, dict) and type(found).__name__ == "OptimizeResult"
    found = found["x"] if is_report else found
    leaves = [np.asarray(found)] if len(spans) == 1 and not isinstance(found, dict) else flatten(found)[1]
    if [np.size(leaf) if np.asarray(leaf).dtype.kind in "iufc" else None for leaf in leaves] != [s.size for s in spans]:
        raise StadtError("the solver's result is not shaped like x0", "Return the root alone.", location_of(solver))
    return to_vector(leaves, spans)


@moves
def _taken_apart(residual: Any, x0: Any, solver: Any) -> Trees:
    if not callable(residual) or not (solver is None or callable(solver)):
        raise StadtError("the residual and the solver must be functions", "Write root(residual, x0, *args).")
    return take_apart([x0], (0,))


@entry_point
def root(residual: Callable[..., Any], x0: Any, *args: Any, solver: Callable[..., Any] | None = None) -> Any:
    """The `x` near `x0` with `residual(x, *args) == 0`. It is differentiated through that equation.

    By default Newton's method finds it. `solver(f, x0)` may do so instead, where `f(x)` is the residual.
    """
    trees = _taken_apart(residual, x0, solver)
    spans = spans_of(trees.leaves)
    doubles = _in_double(spans)
    start = plainly(to_vector, trees.leaves, spans)
    # Whatever the residual computes on first use, and keeps, must be computed with its derivative.
    is_real = _is_one_real_array(residual(_tree_at(trees, doubles, start), *args), len(start))
    equations = _equations(residual, args, trees, doubles, is_real)
    if solver is None:
        found = plainly(newton.solved, equations, start)
    else:
        found = plainly(_by_solver, solver, residual, _tree_at(trees, doubles, start), args, spans)
        plainly(newton.require_root, equations, found, start)
    return _tree_at(trees, spans, _implicit(equations, found))
