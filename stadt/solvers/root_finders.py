"""The root finders of `scipy.optimize`, differentiated through the equation that they solve.

Unless it can be typed, the solver runs untouched. The function is then called a few more times to find the derivative,
last at the root.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from stadt.rules.kinds import Array
from stadt.rules.references import OBSERVERS
from stadt.rules.standard.deferred import held, when_active
from stadt.runtime.memory import fresh
from stadt.solvers import typed_roots
from stadt.solvers.callbacks import typed_where_possible
from stadt.solvers.implicit import as_tuple, implicit_root, with_solution
from stadt.solvers.least_squares import cost_of
from stadt.solvers.minima import Problem, shaped_as
from stadt.solvers.trail import searched

OBSERVERS[optimize.linear_sum_assignment] = tuple


def _scalar_equation(f: Any, args: Any, start: Any, paired: bool = False) -> Callable[[Array], Array]:
    def residual(x: Array) -> Array:
        result = f(x, *as_tuple(args))
        return np.reshape(np.asarray(result[0] if paired else result, float), np.shape(x))[()]

    residual(start)  # what it computes on first use, and keeps, must be computed with its derivative
    return residual


def _system(f: Any, args: Any, start: Array, paired: bool = False) -> Callable[[Array], Array]:
    def residual(x: Array) -> Array:
        result = f(x.reshape(start.shape), *as_tuple(args))
        return np.ravel(np.asarray(result[0] if paired else result, float))

    residual(np.ravel(start * 1.0))  # as for a scalar equation
    return residual


def _errors(residual: Callable[[Array], Array], x: Array, reported: Array) -> Array:
    """They stay at zero only if `x` is a root."""
    return shaped_as(residual(fresh(x)), reported)


def _with_report(result: Any, residual: Callable[[Array], Array], start: Any) -> Any:
    if not isinstance(result, tuple):
        return implicit_root(residual, result, True, start)
    root = implicit_root(residual, result[0], True, start)
    if len(result) > 2:
        return type(result)(root, *result[1:])
    result[1].root = root
    return root, result[1]


def _bracketing(solver: Any) -> Callable[..., Any]:
    def rule(f: Any, a: Any, b: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
        residual = _scalar_equation(f, args, float(held(a)))
        return _with_report(searched(solver, (f, a, b, args, *rest), options, (f, args)), residual, (a, b))

    return rule


typed_where_possible(optimize.bisect, typed_roots.bisect)(_bracketing(optimize.bisect))
typed_where_possible(optimize.brenth, typed_roots.brenth)(_bracketing(optimize.brenth))
typed_where_possible(optimize.brentq, typed_roots.brentq)(_bracketing(optimize.brentq))
for _solver in (optimize.ridder, optimize.toms748):
    when_active(_solver)(_bracketing(_solver))


@typed_where_possible(optimize.newton, typed_roots.newton)
def newton(func: Any, x0: Any, fprime: Any = None, args: Any = (), *rest: Any, **options: Any) -> Any:
    start = held(x0)[()] * 1.0
    residual = _scalar_equation(func, tuple(args), fresh(start))
    result = searched(optimize.newton, (func, start, fprime, args, *rest), options, (func, args))
    return _with_report(result, residual, x0)


@typed_where_possible(optimize.root_scalar, typed_roots.root_scalar)
def root_scalar(f: Any, args: Any = (), method: Any = None, bracket: Any = None, **options: Any) -> Any:
    paired = options.get("fprime") is True or options.get("fprime2") is True
    residual = _scalar_equation(f, args, float(held(options["x0"] if bracket is None else bracket[0])), paired)
    result = searched(optimize.root_scalar, (f, args, method, bracket), options, (f, args))
    result.root = implicit_root(residual, float(held(result.root)), True, bracket, options)
    return result


@typed_where_possible(optimize.fsolve, typed_roots.fsolve)
def fsolve(func: Any, x0: Any, args: Any = (), *rest: Any, **options: Any) -> Any:
    start = np.ravel(held(x0))
    residual = _system(func, args, start)
    result = searched(optimize.fsolve, (func, start, args, *rest), options, (func, args))
    if isinstance(result, tuple):
        x = implicit_root(residual, result[0], False, x0)
        return x, with_solution(result[1], {"fvec": _errors(residual, x, result[1]["fvec"])}, x), *result[2:]
    return implicit_root(residual, result, False, x0)


@when_active(optimize.root)
def root(fun: Any, x0: Any, args: Any = (), method: str = "hybr", jac: Any = None, *rest: Any, **options: Any) -> Any:
    start = np.ravel(held(x0)) if method in ("hybr", "lm") else held(x0)
    residual = _system(fun, args, start, bool(jac) and not callable(jac))
    keepers = fun, args, options.get("callback")
    result = searched(optimize.root, (fun, start, args, method, jac, *rest), options, keepers)
    if np.size(result["fun"]) > np.size(result["x"]):
        x = Problem(cost_of(residual, {})).solution(result["x"])[0]
    else:
        x = implicit_root(residual, np.ravel(result["x"]), False, x0)
    return with_solution(result, {"x": shaped_as(x, result["x"]), "fun": _errors(residual, x, result["fun"])}, x)


def _quasi_newton(solver: Any) -> Callable[..., Any]:
    def rule(F: Any, xin: Any, *rest: Any, **options: Any) -> Array:
        residual = _system(F, (), held(xin))
        found = held(searched(solver, (F, held(xin), *rest), options, (F, options.get("callback"))))
        return implicit_root(residual, np.ravel(found), False, xin).reshape(found.shape)

    return rule


for _name in ("anderson", "broyden1", "broyden2", "diagbroyden", "excitingmixing", "linearmixing", "newton_krylov"):
    when_active(getattr(optimize, _name))(_quasi_newton(getattr(optimize, _name)))


@when_active(optimize.fixed_point)
def fixed_point(func: Any, x0: Any, args: Any = (), *rest: Any, **options: Any) -> Array:
    start = held(x0)
    residual = _system(lambda x: func(x, *args) - x, (), start)
    result = held(searched(optimize.fixed_point, (func, start, args, *rest), options, (func, args)))
    return implicit_root(residual, np.ravel(result), False, x0).reshape(result.shape)
