"""SciPy's `minimize`, with whatever exact derivatives the method can use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stadt.api import _require_callable
from stadt.driver.arguments import location_of
from stadt.optimize._bounds import hold_pinned, limits
from stadt.optimize._calling import free_block, showing_trees, take_options, wants_result, without_complex_steps
from stadt.optimize._objective import Objective, WithOwnGradient
from stadt.optimize._packing import Packing, Vector, start_layout
from stadt.optimize._searching import Search
from stadt.optimize._training import returns_gradient
from stadt.runtime.process import preload

if TYPE_CHECKING:
    from stadt.optimize._constraints import Constraint
    from stadt.optimize._reduction import Problem

_VALUE_ONLY = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_PRODUCTS = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_INTERPOLATING = {"bfgs", "cg", "l-bfgs-b", "tnc", "newton-cg"}
_WITH_CONSTRAINTS = {"slsqp", "trust-constr", "cobyla", "cobyqa"}
_WITH_BOUNDS = _WITH_CONSTRAINTS | {"nelder-mead", "powell", "l-bfgs-b", "tnc"}


def minimize(
    f: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str | Callable[..., Any] | None = None,
    *,
    bounds: Any = None,
    constraints: Any = (),
    frozen: Any = None,
    **keywords: Any,
) -> Any:
    """Minimise the scalar `f(x, *args)`.

    `x0` and `bounds` may be trees, `frozen` names leaves to hold, and constraints and the callback get `x`
    as a tree. With `jac=True`, `f` returns `(value, gradient)`. `backend`, `pipeline` and `check_finite` go
    to the compiler, and other keywords to `scipy.optimize.minimize`.

    Where the method stops short of a minimum, scaled Newton steps go on from there, and `success` is true only
    if no lower point is found nearby.

    The result is SciPy's with `x` as a tree, plus `stderr` in the same structure, and `cov`, whose rows
    are listed in `names`. These come from the inverse of the exact Hessian, so `f` is taken for a negative
    log-likelihood. They are computed when first read.
    """
    preload("scipy.optimize")
    import scipy.optimize

    from stadt.optimize._constraints import constraints_from
    from stadt.optimize._curvature import Minimum
    from stadt.optimize._finishing import finish
    from stadt.optimize._keywords import for_free_vector
    from stadt.optimize._result import FEW_PARAMETERS, OptimizeResult

    _require_callable(f)
    args = args if isinstance(args, tuple) else (args,)
    packing, options = Packing(start_layout(x0), frozen), take_options(keywords)
    low, high = limits(packing, bounds, prefers_pairs=True)
    hold_pinned(packing, low, high)
    low, high, start = low[packing.is_free], high[packing.is_free], packing.start[packing.is_free]
    conditions = constraints_from(constraints, packing, options)
    method = method or ("SLSQP" if conditions else "BFGS" if bounds is None else "L-BFGS-B")
    name = method.lower() if isinstance(method, str) else "custom"
    keywords = for_free_vector(without_complex_steps(keywords), packing)
    objective = _objective(f, args, packing, keywords, options)
    search = Search(objective, name in _INTERPOLATING, location_of(f))
    derivatives = _derivatives(search, name, packing, args, keywords)
    callback = showing_trees(keywords.pop("callback", None), packing)
    if np.isfinite([low, high]).any():
        keeps_feasible = np.broadcast_to(getattr(bounds, "keep_feasible", False), packing.start.shape)
        keywords["bounds"] = scipy.optimize.Bounds(low, high, keeps_feasible[packing.is_free])
    found = scipy.optimize.minimize(
        search.value_and_gradient if derivatives.get("jac") is True else search.value,
        start,
        method=method,
        constraints=[condition.for_scipy(name == "trust-constr") for condition in conditions],
        callback=_noting_steps(callback, search) if name in _INTERPOLATING else callback,
        **(keywords | derivatives),
    )
    if search.best is not None and search.is_bad(found.x):
        found.update(zip(("x", "fun", "jac"), search.best), success=False)
        found.message = "The solver ended where the function is not finite. This is the best point that it met."
    problem = _problem(objective, derivatives.get("jac") is True, low, high, conditions, packing)
    if ignored := _ignored(problem, name, found.x):
        found.update(success=False, message=f"This method ignores {ignored}, and ended outside them. Leave method out.")
    else:
        finish(found, problem, name, start, search.first, keywords, callback)
    if name not in _WITH_CONSTRAINTS and (name != "custom" or ignored):
        conditions = []
    if name not in _WITH_BOUNDS and ignored:
        low, high = np.full_like(low, -np.inf), np.full_like(high, np.inf)
    minimum = Minimum(objective, packing, conditions, low, high, found.x.copy(), float(found.fun))
    is_cheap = type(objective) is Objective and derivatives.get("jac") is True and len(packing.start) <= FEW_PARAMETERS
    return OptimizeResult(found, packing, minimum.covariance, "copied" if is_cheap else "read")


def _objective(
    f: Callable[..., Any], args: tuple[Any, ...], packing: Packing, keywords: dict[str, Any], options: dict[str, Any]
) -> Objective:
    jac = keywords.get("jac")
    if jac is True or returns_gradient(f):
        return WithOwnGradient(f, args, packing, options)
    if callable(jac):
        return WithOwnGradient(lambda *given: (f(*given), jac(*given)), args, packing, options)
    return Objective(f, args, packing, options)


def _derivatives(
    search: Search, method: str, packing: Packing, args: tuple[Any, ...], keywords: dict[str, Any]
) -> dict[str, Any]:
    """SciPy's `jac`, `hess` and `hessp`. What the user has chosen stands."""
    chosen: dict[str, Any] = {}
    if not isinstance(keywords.get("jac"), str):
        chosen["jac"] = None if method in _VALUE_ONLY else True
    if callable(hess := keywords.get("hess")):
        chosen["hess"] = lambda free: free_block(hess(packing.tree(free), *args), packing)
    if callable(hessp := keywords.get("hessp")):
        chosen["hessp"] = lambda free, v: packing.gradient(hessp(packing.tree(free), packing.mirror(v), *args))
    if keywords.get("hess") is None and keywords.get("hessp") is None:
        if method in _WITH_PRODUCTS or method == "custom":
            chosen["hessp"] = search.product
        if method in _WITH_HESSIAN or method == "custom":
            chosen["hess"] = search.hessian
    return chosen


def _problem(
    objective: Objective, has_gradient: bool, low: Vector, high: Vector, conditions: list[Constraint], packing: Packing
) -> Problem:
    """The function as the method saw it. Its compiled form may be far quicker than a plain call."""
    from stadt.optimize._reduction import Problem

    if not has_gradient:
        return Problem(objective.value, None, low, high, conditions, packing.precision)
    both = objective.value_and_gradient
    return Problem(lambda free: both(free)[0], lambda free: both(free)[1], low, high, conditions, packing.precision)


def _ignored(problem: Problem, method: str, free: Vector) -> str:
    """What the method could not heed, and this point breaks."""
    if method not in _WITH_CONSTRAINTS and not all(constraint.is_met(free) for constraint in problem.constraints):
        return "constraints"
    return "bounds" if method not in _WITH_BOUNDS and np.any((free < problem.low) | (free > problem.high)) else ""


def _noting_steps(callback: Callable[..., Any] | None, search: Search) -> Callable[..., Any]:
    def after_step(*args: Any, **keywords: Any) -> Any:
        search.note_step()
        return None if callback is None else callback(*args, **keywords)

    if callback is not None and wants_result(callback):
        return lambda intermediate_result: after_step(intermediate_result=intermediate_result)
    return after_step
