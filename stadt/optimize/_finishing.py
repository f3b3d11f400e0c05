"""Brings the result of SciPy's `minimize` to a minimum, or withdraws its success. This module imports SciPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, approx_fprime

from stadt.optimize._calling import wants_result
from stadt.optimize._packing import Vector
from stadt.optimize._reduction import Problem
from stadt.optimize._refinement import NEGLIGIBLE_FALL, Refined, Tolerance, Verdict, refine

_TOLERANCES = ("tol", "gtol", "ftol", "xtol", "xrtol", "xatol", "fatol", "final_tr_radius")
# The statuses with which a method says that it can find no step, as bad scaling makes it do.
_STALLED = {
    **dict.fromkeys(("bfgs", "cg", "l-bfgs-b", "dogleg", "trust-ncg", "trust-krylov", "trust-exact"), (2,)),
    "newton-cg": (2, 3),
    "tnc": (4, 6),
    "slsqp": (8,),
}
_OUT_OF_STEPS = {"nelder-mead": 2, "powell": 2, "tnc": 3, "slsqp": 9, "trust-constr": 0, "cobyla": 3, "cobyqa": 6}
_INTERRUPTED = 99


def finish(
    found: Any,
    problem: Problem,
    method: str,
    start: Vector,
    first_value: float,
    keywords: dict[str, Any],
    callback: Callable[..., Any] | None,
) -> None:
    """Update `found`, within what is left of the user's limits. A method of the user's own is only checked."""
    options = {"tol": keywords.get("tol"), **(keywords.get("options") or {})}
    if found.get("success") and not np.isfinite(found.fun):
        found.update(success=False, message="The solver ended where the function is not finite.")
    has_stalled = not found.get("success", True) and found.get("status") in _STALLED.get(method, ())
    if not (found.get("success") or has_stalled) or found.fun <= options.get("f_target", -np.inf):
        return
    asked = [options[name] for name in _TOLERANCES if options.get(name) is not None]
    floor = np.finfo(float).eps * np.nan_to_num(abs(first_value - found.fun), posinf=0.0)
    tolerance = Tolerance(NEGLIGIBLE_FALL, 1e-6, floor, 3e-4).no_tighter_than(asked)
    evaluations = _left(options, ("maxiter",) if method == "cobyla" else ("maxfev", "maxfun"), found.get("nfev", 0))
    steps = 0 if method == "custom" else _left(options, ("maxiter",), found.get("nit", 0))

    def goes_on(x: Vector, value: float) -> bool:
        found.update(x=x, fun=value, **({"nit": found.nit + 1} if "nit" in found else {}))
        found.get("allvecs", []).append(x)
        return callback is None or _reports(callback, found, method)

    refined = refine(problem, start, np.array(found.x, float), tolerance, steps, evaluations, goes_on)
    if refined.steps:
        _update_slopes(found, problem, method, refined)
        found.message = refined.message(str(found.message))
    if refined.has_failed:
        status = _INTERRUPTED if refined.verdict is Verdict.INTERRUPTED else _OUT_OF_STEPS.get(method, 1)
        found.update(success=False, status=status, message=refined.verdict.value)
    elif has_stalled and refined.verdict is Verdict.MINIMUM and not asked:
        found.update(success=True, status=0, message=refined.verdict.value)


def _left(options: dict[str, Any], limits: tuple[str, ...], used: int) -> float:
    return min((options[name] - used for name in limits if options.get(name) is not None), default=np.inf)


def _reports(callback: Callable[..., Any], found: Any, method: str) -> bool:
    """Call it as the method would, and say whether to go on."""
    state = OptimizeResult(found, x=found.x.copy())
    try:
        if wants_result(callback):
            answer = callback(intermediate_result=state)
        else:
            answer = callback(state.x, state) if method == "trust-constr" else callback(state.x)
    except StopIteration:
        return False
    return not (method == "trust-constr" and answer)


def _update_slopes(found: Any, problem: Problem, method: str, refined: Refined) -> None:
    found.nfev = found.get("nfev", 0) + refined.evaluations
    key = "grad" if method == "trust-constr" else "jac"
    if problem.gradient is not None:
        found[key] = problem.gradient(refined.x)
    elif key in found:  # the user asked for differences
        steps = np.sqrt(problem.precision) * np.maximum(np.abs(refined.x), 1.0)
        found[key] = approx_fprime(refined.x, problem.value, np.where(refined.x + steps > problem.high, -steps, steps))
