"""The iterative solvers of `scipy.sparse.linalg`, differentiated through the system that they solve.

A search that was cut short has no system to satisfy. Its result is the sum of its steps, and is differentiated so.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

from stadt.rules.kinds import Array
from stadt.rules.scipy._sparse_entries import SPARSE
from stadt.rules.standard.deferred import held, pinned, plainly, when_active
from stadt.runtime.language import refuse
from stadt.solvers import order_of, undefined
from stadt.solvers.implicit import of_the_search, stepped
from stadt.solvers.inverses import (
    Inverse,
    Operator,
    Product,
    inverse_of,
    of_function,
    of_matrix,
    pseudoinverse_of,
    undone,
)
from stadt.solvers.trail import searched

_WITH_PLAIN_STEPS = (linalg.cg, linalg.cgs, linalg.bicg, linalg.bicgstab, linalg.minres, linalg.qmr, linalg.tfqmr)
_WITH_LAPACK_STEPS = (linalg.gmres, linalg.lgmres, linalg.gcrotmk)
_CUT_SHORT = (3, 6, 7)  # the `istop` of a limit on the condition number or on the iterations
_NOT_CONVERGED = "the solver stopped before it converged, so its result is not the solution"
_NOT_UNIQUE = "the system is singular, so which solution the solver finds depends on its steps"


def _without_rule(solver: Any) -> Any:
    twin = types.FunctionType(solver.__code__, solver.__globals__, None, solver.__defaults__, solver.__closure__)
    twin.__kwdefaults__ = solver.__kwdefaults__
    return twin


def is_matrix(A: Any) -> bool:
    return isinstance(A, (np.ndarray, *SPARSE))


def product_with(A: Any) -> Product:
    matrix: Any = np.atleast_2d(np.asarray(A)) if isinstance(A, np.ndarray) else A

    def product(x: Array) -> Array:
        return np.ravel(np.asarray(matrix @ x if is_matrix(matrix) else matrix.matvec(x)))

    return product


def adjoint_product_with(A: Any) -> Product:
    matrix: Any = np.atleast_2d(np.asarray(A)) if isinstance(A, np.ndarray) else A

    def product(x: Array) -> Array:
        return np.ravel(np.asarray(np.conj(np.conj(x) @ matrix) if is_matrix(matrix) else matrix.rmatvec(x)))

    return product


def _shifted(product: Product, shift: Any) -> Product:
    return lambda x: product(x) - shift * x


def _precision_of(A: Any, x: Array) -> Any:
    """The solution's kind of number, in the precision of the matrix."""
    is_single = linalg.aslinearoperator(A).dtype in (np.float32, np.complex64)
    return np.result_type(np.float32 if is_single else float, np.complex64 if np.iscomplexobj(x) else np.float32)


def _square_operator(A: Any, shift: Any, x: Array) -> Operator:
    if not is_matrix(A):
        return of_function(_shifted(product_with(A), shift), (len(x), len(x)), _precision_of(A, x))
    if shift:
        A = A - shift * (sp.eye_array(len(x)) if sp.issparse(A) else np.eye(len(x)))
    return of_matrix(A, _precision_of(A, x))


def _has_solved(product: Product, right: Array, x: Array) -> bool:
    """Although it has not met a tolerance that rounding did not allow, or has not noticed."""
    return bool(np.linalg.norm(right - product(x)) <= np.finfo(x.dtype).eps ** 0.6 * np.linalg.norm(right))


def _has_far_to_go(product: Product, right: Array, start: Array) -> bool:
    """Whether there are steps enough for their derivative to converge too."""
    return bool(np.linalg.norm(right - product(start)) > 1e-3 * np.linalg.norm(right) > 0)


def _refined(x: Array, product: Product, right: Array, inverse: Inverse) -> Array:
    double = x.astype(np.result_type(x, float))
    return double + inverse.apply(right - product(double), False)


def _solution(product: Product, right: Array, x: Array, inverse: Inverse) -> Array:
    """Only its derivative matters."""
    if not order_of(product):
        return undone(pinned(right, np.zeros_like(x)), inverse, False)
    exact = plainly(_refined, x, product, right, inverse)
    return stepped(lambda v: product(v) - right, exact, inverse, order_of(product, right))


def _start(x0: Any, x: Array) -> Array:
    return np.zeros(len(x)) if x0 is None or isinstance(x0, str) else np.ravel(np.asarray(x0))


def _least_norm(product: Product, adjoint: Product, right: Array, inverse: Inverse) -> Array:
    """`pinv(A) @ right`, at constant rank.

    The solution `x` and its residual `r` keep `A.H @ r` at zero, and `x` equal to `A.H @ y` for some `y`.
    """
    x = undone(right, inverse, False)
    if not order_of(product):
        return x
    solution, y = held(x), held(undone(held(x), inverse, True))
    r = held(right - product(solution))
    r_value, y_value, x = r, y, solution
    for _ in range(order_of(product, right)):
        error = pinned(right - product(x) - r, np.zeros_like(r_value))
        slope = pinned(adjoint(r), np.zeros_like(solution))
        step = undone(error + undone(slope, inverse, True), inverse, False)
        r, x = pinned(r + error - product(step), r_value), x + step
        outside = pinned(adjoint(y) - x, np.zeros_like(solution))
        turn = undone(outside, inverse, True)
        x, y = pinned(x + outside - adjoint(turn), solution), pinned(y - turn, y_value)
    return x


def _square_rule(solver: Any) -> Callable[..., Any]:
    steps = _without_rule(solver) if solver in _WITH_PLAIN_STEPS else None

    def by_steps(A: Any, b: Any, x0: Any, options: dict[str, Any], x: Array, cause: str) -> Array:
        if steps is None:
            remedy = "Allow more iterations, or fix one unknown of a singular system."
            return undefined(x, (cause, remedy), A, b, x0, options)
        quiet = {name: options[name] for name in options if name not in ("callback", "show")}
        return pinned(steps(A, b, x0, **quiet)[0], x)

    def rule(A: Any, b: Any, x0: Any = None, **options: Any) -> tuple[Array, Any]:
        shift, right = options.get("shift", 0.0), np.ravel(np.asarray(b))
        product = _shifted(product_with(A), shift) if "shift" in options else product_with(A)
        if not is_matrix(A) and A.shape[1:] == right.shape:
            product(np.ones(len(right), np.result_type(right, float)))  # what it keeps on first use has a derivative
        found, info = searched(solver, (A, b), {**options, "x0": x0}, options.get("callback"))
        x = held(found)
        if info != 0 and not plainly(_has_solved, product, right, x):
            return by_steps(A, b, x0, options, x, _NOT_CONVERGED), info
        operator, preconditioner = plainly(_square_operator, A, shift, x), options.get("M")
        inverse = plainly(inverse_of, operator, preconditioner)
        if inverse is not None:
            return pinned(_solution(product, right, x, inverse), x), info
        start = _start(x0, x)
        if plainly(_finds_least_norm, operator, options):
            inverse = plainly(pseudoinverse_of, operator)
            return pinned(start + _least_norm(product, product, right - product(start), inverse), x), info
        if plainly(_has_far_to_go, product, right, start):
            return by_steps(A, b, x0, options, x, _NOT_UNIQUE), info
        return undefined(x, (_NOT_UNIQUE, "Fix one unknown."), A, b, x0, options), info

    return rule


def _finds_least_norm(operator: Operator, options: dict[str, Any]) -> bool:
    return operator.is_hermitian and all(options.get(name) is None for name in ("M", "M1", "M2"))


for _solver in (*_WITH_PLAIN_STEPS, *_WITH_LAPACK_STEPS):
    when_active(_solver)(_square_rule(_solver))


def _stacked(A: Any, damp: Any, rows: int) -> tuple[Product, Product]:
    """The products with `A` above `damp` times the identity, and with the adjoint of that."""
    product, adjoint = product_with(A), adjoint_product_with(A)
    return (lambda x: np.concatenate([product(x), damp * x])), (lambda r: adjoint(r[:rows]) + damp * r[rows:])


def _stacked_inverse(A: Any, damp: float, rows: int, x: Array) -> Inverse:
    dtype, n = _precision_of(A, x), len(x)
    if not is_matrix(A):
        return pseudoinverse_of(of_function(_stacked(A, damp, rows)[0], (rows + n, n), dtype))
    above = sp.csr_array(A if sp.issparse(A) else np.atleast_2d(A))
    return pseudoinverse_of(of_matrix(sp.vstack([above, damp * sp.eye_array(n)]), dtype))


def _length(vector: Array, value: Any, scale: Array, name: str) -> Any:
    """The solver's estimate of the length of `vector`. Near 0, or if it is of something else, it has no slope."""
    length = plainly(np.linalg.norm, vector)
    if length > 1e-6 * plainly(np.linalg.norm, scale) and abs(length - value) <= 1e-3 * length:
        return pinned(np.linalg.norm(vector), value)
    return of_the_search(value, name, vector)


def _least_squares_rule(solver: Any, names: tuple[str, ...]) -> Callable[..., Any]:
    steps, positional = _without_rule(solver), list(inspect.signature(solver).parameters)[3:]

    def rule(A: Any, b: Any, damp: Any = 0.0, *rest: Any, **keywords: Any) -> tuple[Any, ...]:
        options, right = {**dict(zip(positional, rest)), **keywords}, np.ravel(np.asarray(b))
        product, adjoint = _stacked(A, damp, len(right))
        if not is_matrix(A) and A.shape[:1] == right.shape:
            adjoint(product(np.ones(A.shape[1], np.result_type(right, float))))  # as for a square system
        report = plainly(solver, A, b, damp, *rest, **keywords)
        found = held(report[0])
        start, padded = _start(options.get("x0"), found), np.concatenate([right, np.zeros(len(found))])
        left = padded - np.concatenate([product_with(A)(start), np.zeros(len(found))])
        if report[1] in _CUT_SHORT and not plainly(_has_minimised, product, adjoint, left, found - start):
            again = steps(A, b, damp, **{**options, "show": False})
            return tuple([report[k] if k in (1, 2) else pinned(again[k], report[k]) for k in range(len(report))])
        inverse = plainly(_stacked_inverse, A, damp, len(right), found)
        step = _least_norm(product, adjoint, left, inverse)
        error = left - product(step)
        measured = {"r1norm": error[: len(right)], "r2norm": error, "normr": error}
        measured |= {"xnorm": step, "normx": start + step}
        others = [
            _length(measured[name], value, measured[name] if "x" in name else right, name)
            if name in measured
            else of_the_search(value, name, step)
            for name, value in zip(names, report[3:])
        ]
        return pinned(start + step, found), report[1], report[2], *others

    return rule


def _has_minimised(product: Product, adjoint: Product, right: Array, x: Array) -> bool:
    return bool(np.linalg.norm(adjoint(right - product(x))) <= 1e-12 * np.linalg.norm(adjoint(right)))


when_active(linalg.lsqr)(
    _least_squares_rule(linalg.lsqr, ("r1norm", "r2norm", "anorm", "acond", "arnorm", "xnorm", "var"))
)
when_active(linalg.lsmr)(_least_squares_rule(linalg.lsmr, ("normr", "normar", "norma", "conda", "normx")))


class IncompleteFactorisation:
    """Stands in for the incomplete factors of a differentiated matrix, which serve as a preconditioner."""

    def __init__(self, factors: Any, entries: Array) -> None:
        self.shape, self.nnz, self._factors, self._entries = factors.shape, factors.nnz, factors, entries

    def solve(self, rhs: Array, trans: str = "N") -> Array:
        reason = (
            "the solve of an incomplete factorisation has no derivative",
            "Use it as a preconditioner, or use splu.",
        )
        return undefined(plainly(self._factors.solve, rhs, trans), reason, self._entries)

    def __getattr__(self, name: str) -> Any:
        if name in ("L", "U", "perm_r", "perm_c"):
            refuse(f"the {name} of a differentiated sparse factorisation is not available", "Use its solve.")
        raise AttributeError(name)


@when_active(linalg.spilu)
def spilu(A: Any, *rest: Any, **options: Any) -> IncompleteFactorisation:
    return IncompleteFactorisation(plainly(linalg.spilu, A, *rest, **options), A)
