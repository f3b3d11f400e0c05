"""SciPy's `minimize`, with whatever exact derivatives the method can use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.api import _require_callable
from stadt.driver.arguments import location_of
from stadt.driver.steering import steer
from stadt.optimize._bounds import hold_pinned, limits
from stadt.optimize._calling import showing_trees, take_options, wants_result
from stadt.optimize._objective import Objective, WithOwnGradient
from stadt.optimize._packing import Packing, start_layout
from stadt.optimize._refusal import THROUGH_A_SOLVER
from stadt.optimize._searching import Search
from stadt.optimize._training import returns_gradient
from stadt.tree._layout import BadInput

_VALUE_ONLY = {"nelder-mead", "powell", "cobyla", "cobyqa"}
_WITH_PRODUCTS = {"newton-cg", "trust-ncg", "trust-krylov", "trust-constr"}
_WITH_HESSIAN = {"dogleg", "trust-exact"}
_INTERPOLATING = {"bfgs", "cg", "l-bfgs-b", "tnc", "newton-cg"}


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

    The result is SciPy's with `x` as a tree, plus `stderr` in the same structure, and `cov`, whose rows
    are listed in `names`. These come from the inverse of the exact Hessian, so `f` is taken for a negative
    log-likelihood. They are computed when first read.
    """
    import scipy.optimize

    from stadt.optimize._constraints import constraints_from
    from stadt.optimize._curvature import Minimum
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
    minimum = Minimum(objective, packing, conditions, low, high, found.x.copy(), float(found.fun))
    is_cheap = type(objective) is Objective and derivatives.get("jac") is True and len(packing.start) <= FEW_PARAMETERS
    return OptimizeResult(found, packing, minimum.covariance, "copied" if is_cheap else "read")


steer(minimize, THROUGH_A_SOLVER)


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
    for key in ("hess", "hessp"):
        if callable(own := keywords.get(key)):
            if not packing.is_plain:
                raise BadInput(f"a {key} function needs x0 to be a vector with nothing held", "Leave it to stadt.")
            chosen[key] = lambda *given, own=own: own(*given, *args)
    if keywords.get("hess") is None and keywords.get("hessp") is None:
        if method in _WITH_PRODUCTS or method == "custom":
            chosen["hessp"] = search.product
        if method in _WITH_HESSIAN or method == "custom":
            chosen["hess"] = search.hessian
    return chosen


def _noting_steps(callback: Callable[..., Any] | None, search: Search) -> Callable[..., Any]:
    def after_step(*args: Any, **keywords: Any) -> Any:
        search.note_step()
        return None if callback is None else callback(*args, **keywords)

    if callback is not None and wants_result(callback):
        return lambda intermediate_result: after_step(intermediate_result=intermediate_result)
    return after_step
