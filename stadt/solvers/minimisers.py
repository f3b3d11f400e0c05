"""The local and the global minimisers of `scipy.optimize`, and its linear programs.

Each rule reads the problem from the call, runs the solver untouched, and gives its result the minimum's derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import optimize

from stadt.rules.kinds import Array
from stadt.rules.scipy._sparse_entries import SPARSE
from stadt.rules.standard.deferred import held, plainly, when_active
from stadt.solvers.implicit import arguments_of, as_tuple, of_the_search, with_solution
from stadt.solvers.minima import (
    Constraint,
    Function,
    Problem,
    constraints_from,
    limits_from_pairs,
    shaped_as,
    times,
    with_arguments,
)
from stadt.solvers.trail import functions_in, searched

Call = dict[str, Any]
_WITH_CONSTRAINTS = ("cobyla", "cobyqa", "slsqp", "trust-constr")
_WITH_BOUNDS = (*_WITH_CONSTRAINTS, "nelder-mead", "powell", "l-bfgs-b", "tnc")
_GOLDEN = (3 - 5**0.5) / 2  # of the way between its bounds, where a scalar search looks first


def applies(method: Any) -> tuple[bool, bool]:
    """Whether a method of `minimize` keeps to bounds, and to constraints. SciPy warns of those that it ignores."""
    if not isinstance(method, str):
        return True, True
    return method.lower() in _WITH_BOUNDS, method.lower() in _WITH_CONSTRAINTS


def _objective(function: Any, args: Any, with_gradient: bool = False) -> Function:
    return (lambda x: function(x, *args)[0]) if with_gradient else with_arguments(function, args)


def _as_result(result: Any, problem: Problem, call: Call) -> Any:
    if result.get("x") is None:
        return result
    x, value, _ = problem.solution(result["x"], _is_integer(call))
    return with_solution(result, {"x": shaped_as(x, result["x"]), "fun": shaped_as(value, result["fun"])}, x, value)


def _is_integer(call: Call) -> Any:
    kinds = call.get("integrality")
    return False if kinds is None else np.asarray(kinds) % 2 == 1


def _as_tuple(result: Any, problem: Problem, call: Call) -> Any:
    """The older functions return `x`, or a tuple that starts with it. A full one has the least value next."""
    if not isinstance(result, (tuple, list)):
        return shaped_as(problem.solution(result)[0], result)
    x, value, _ = problem.solution(result[0])
    has_value = call.get("full_output") or "factr" in call
    rest = [
        shaped_as(value, result[k]) if k == 1 and has_value else of_the_search(result[k], "report", x, value)
        for k in range(1, len(result))
    ]
    return type(result)([shaped_as(x, result[0]), *rest])


def _minimiser(*solvers: Any, report: Callable[..., Any] = _as_result) -> Callable[[Any], Any]:
    """Decorates a function from a call's arguments, by name, to its problem."""

    def rule_for(solver: Any, read: Callable[[Call], Problem]) -> Callable[..., Any]:
        def rule(*args: Any, **keywords: Any) -> Any:
            for name in ("bounds", "constraints"):
                if isinstance(keywords.get(name), Iterator):  # it is read twice
                    keywords[name] = list(keywords[name])
            call = arguments_of(solver, args, keywords)
            problem = read(call)
            return report(searched(solver, args, keywords, functions_in(call)), problem, call)

        return rule

    def register(read: Callable[[Call], Problem]) -> Callable[[Call], Problem]:
        for solver in solvers:
            when_active(solver)(rule_for(solver, read))
        return read

    return register


def _local_problem(function: Any, start: Any, call: Call) -> Problem:
    has_bounds, has_constraints = applies(call.get("method"))
    return Problem(
        _objective(function, as_tuple(call.get("args", ())), call.get("jac") is True),
        limits_from_pairs(call.get("bounds") if has_bounds else None),
        constraints_from(call.get("constraints") if has_constraints else None),
        start,
    )


@_minimiser(optimize.minimize)
def _minimize(call: Call) -> Problem:
    return _local_problem(call["fun"], call["x0"], call)


@_minimiser(optimize.basinhopping)
def _basinhopping(call: Call) -> Problem:
    return _local_problem(call["func"], call["x0"], call["minimizer_kwargs"] or {})


def _scalar_problem(function: Any, args: Any, bracket: Any, bounds: Any) -> Problem:
    def objective(x: Array) -> Any:
        return function(x[0], *as_tuple(args))

    if bounds is None:
        return Problem(objective, start=0.0 if bracket is None else bracket[0])
    return Problem(objective, (bounds[0], bounds[1]), start=bounds[0] + _GOLDEN * (bounds[1] - bounds[0]))


@_minimiser(optimize.minimize_scalar)
def _minimize_scalar(call: Call) -> Problem:
    return _scalar_problem(call["fun"], call["args"], call["bracket"], call["bounds"])


@_minimiser(optimize.brent, optimize.golden, report=_as_tuple)
def _bracketed(call: Call) -> Problem:
    return _scalar_problem(call["func"], tuple(call["args"]), call["brack"], None)


@_minimiser(optimize.fminbound, report=_as_tuple)
def _fminbound(call: Call) -> Problem:
    return _scalar_problem(call["func"], tuple(call["args"]), None, (call["x1"], call["x2"]))


@_minimiser(
    optimize.fmin, optimize.fmin_powell, optimize.fmin_bfgs, optimize.fmin_cg, optimize.fmin_ncg, report=_as_tuple
)
def _unbounded(call: Call) -> Problem:
    return Problem(with_arguments(call["f"] if "f" in call else call["func"], call["args"]), start=call["x0"])


@_minimiser(optimize.fmin_l_bfgs_b, optimize.fmin_tnc, report=_as_tuple)
def _bounded(call: Call) -> Problem:
    objective = _objective(call["func"], call["args"], call["fprime"] is None and not call["approx_grad"])
    return Problem(objective, limits_from_pairs(call["bounds"]), start=call["x0"])


def _at_least_zero(functions: Any, args: Any, greatest: float) -> list[Constraint]:
    listed = [functions] if callable(functions) else [] if functions is None else functions
    return [(with_arguments(function, args), 0.0, greatest) for function in listed]


@_minimiser(optimize.fmin_slsqp, report=_as_tuple)
def _fmin_slsqp(call: Call) -> Problem:
    args, constraints = call["args"], []
    for name, greatest in (("eqcons", 0.0), ("f_eqcons", 0.0), ("ieqcons", np.inf), ("f_ieqcons", np.inf)):
        constraints += _at_least_zero(call[name], args, greatest)
    return Problem(with_arguments(call["func"], args), limits_from_pairs(call["bounds"]), constraints, call["x0"])


@_minimiser(optimize.fmin_cobyla, report=_as_tuple)
def _fmin_cobyla(call: Call) -> Problem:
    constraints = _at_least_zero(call["cons"], call["args"] if call["consargs"] is None else call["consargs"], np.inf)
    return Problem(with_arguments(call["func"], call["args"]), constraints=constraints, start=call["x0"])


def _middle(limits: tuple[Any, Any]) -> Array:
    return np.nan_to_num((np.asarray(limits[0]) + limits[1]) / 2, posinf=0.0, neginf=0.0)


@_minimiser(optimize.differential_evolution, optimize.dual_annealing, optimize.shgo, optimize.direct)
def _global(call: Call) -> Problem:
    function, limits = with_arguments(call["func"], call["args"] or ()), limits_from_pairs(call["bounds"])
    objective = (lambda x: function(x[:, None])) if call.get("vectorized") else function
    if (call.get("options") or {}).get("jac") is True:
        objective = _objective(function, (), True)
    return Problem(objective, limits, constraints_from(call.get("constraints")), plainly(_middle, limits))


def _from_grid(result: Any, problem: Problem, call: Call) -> Any:
    """With nothing to finish the search, the result is a point of the grid, which does not follow the minimum."""
    if callable(call["finish"]):
        return _as_tuple(result, problem, call)
    found = result[0] if call["full_output"] else result
    x = of_the_search(found, "grid", call["ranges"])
    if not call["full_output"]:
        return x
    value = problem.value(np.ravel(x))
    return x, shaped_as(value, result[1]), *of_the_search(result[2:], "grid", value)


@_minimiser(optimize.brute, report=_from_grid)
def _brute(call: Call) -> Problem:
    start = [part.start if isinstance(part, slice) else part[0] for part in call["ranges"]]
    return Problem(with_arguments(call["func"], as_tuple(call["args"])), start=held(start))


def _matrix(given: Any) -> Any:
    return given if isinstance(given, SPARSE) else np.asarray(given, float)


def _as_program(result: Any, problem: Problem, call: Call) -> Any:
    if result.get("x") is None:
        return result
    x, value, _ = problem.solution(result["x"], _is_integer(call))
    fields = {"x": shaped_as(x, result["x"]), "fun": shaped_as(value, result["fun"])}
    for name, kind in (("slack", "ub"), ("con", "eq")):
        if name in result and len(result[name]):
            left = np.ravel(np.asarray(call[f"b_{kind}"], float)) - _matrix(call[f"A_{kind}"]) @ x
            fields[name] = shaped_as(left, result[name])
    return with_solution(result, fields, x, value)


@_minimiser(optimize.linprog, report=_as_program)
def _linprog(call: Call) -> Problem:
    bounds, constraints = (0, None) if call["bounds"] is None else call["bounds"], []
    is_one_pair = len(bounds) == 2 and np.ndim(bounds[0]) == 0
    if call["A_ub"] is not None and len(call["b_ub"]):
        constraints.append((times(_matrix(call["A_ub"])), -np.inf, call["b_ub"]))
    if call["A_eq"] is not None and len(call["b_eq"]):
        constraints.append((times(_matrix(call["A_eq"])), call["b_eq"], call["b_eq"]))
    costs = np.ravel(np.asarray(call["c"], float))
    return Problem(times(costs), limits_from_pairs([bounds] if is_one_pair else bounds), constraints)


@_minimiser(optimize.milp, report=_as_program)
def _milp(call: Call) -> Problem:
    bounds, given = call["bounds"], call["constraints"]
    limits = (
        (0.0, np.inf) if bounds is None else bounds if isinstance(bounds, (tuple, list)) else (bounds.lb, bounds.ub)
    )
    is_triple = (
        isinstance(given, (tuple, list)) and len(given) == 3 and not isinstance(given[0], optimize.LinearConstraint)
    )
    constraints = constraints_from(optimize.LinearConstraint(*given) if is_triple else given)
    return Problem(times(np.ravel(np.asarray(call["c"], float))), (limits[0], limits[1]), constraints)
