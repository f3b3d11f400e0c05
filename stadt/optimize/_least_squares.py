"""SciPy's `least_squares`, with an exact Jacobian."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.api import _require_callable, jacobian
from stadt.driver.arguments import location_of
from stadt.optimize._bounds import hold_pinned, limits
from stadt.optimize._calling import between_vectors, own_jacobian, showing_trees, take_options, without_complex_steps
from stadt.optimize._packing import Packing, Vector, start_layout
from stadt.runtime.process import preload
from stadt.tree._layout import BadInput


def least_squares(
    f: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    bounds: Any = None,
    frozen: Any = None,
    absolute_sigma: bool = False,
    **keywords: Any,
) -> Any:
    """Minimise the sum of squares of the residuals `f(x, *args)`, which may have any shape or be a tree.

    `x0` and `bounds` may be trees, and `frozen` names leaves to hold. `backend`, `pipeline` and
    `check_finite` go to the compiler, and other keywords to `scipy.optimize.least_squares`.

    The result is SciPy's with `x` as a tree, plus `stderr` in the same structure, and `cov`, whose rows
    are listed in `names`. As in `curve_fit`, these are scaled by the residuals' variance, unless
    `absolute_sigma` says that each residual is already divided by its standard deviation. Under a robust
    `loss` they are those of that estimator. A solver that stops short of a minimum is made to go on.
    """
    preload("scipy.optimize")
    from stadt.optimize._keywords import for_free_vector
    from stadt.optimize._residuals import Residuals
    from stadt.optimize._result import FEW_PARAMETERS, OptimizeResult

    _require_callable(f)
    args, named = args if isinstance(args, (tuple, list)) else (args,), keywords.pop("kwargs", None) or {}
    packing, options = Packing(start_layout(x0), frozen), take_options(keywords)
    low, high = limits(packing, bounds, prefers_pairs=False)
    hold_pinned(packing, low, high)
    _require_inside(packing, low, high)
    residuals = between_vectors(f, packing)
    keywords = for_free_vector(without_complex_steps(keywords), packing)
    if "callback" in keywords:
        keywords["callback"] = showing_trees(keywords["callback"], packing)
    differentiate = _jacobian_function(residuals, packing, keywords, options)
    problem = Residuals(
        _checked_at_start(lambda free: residuals(free.copy(), *args, **named).copy(), "a residual", f),
        differentiate
        if isinstance(differentiate, str)
        else _checked_at_start(lambda free: differentiate(free, *args, **named), "the slope of a residual", f),
        low[packing.is_free],
        high[packing.is_free],
        keywords,
        packing.precision,
    )
    found = problem.solve(packing.start[packing.is_free])
    estimate, is_on_bound = problem.covariance_at(found, absolute_sigma)
    when: Any = "read" if len(packing.start) > FEW_PARAMETERS else "copied" if is_on_bound else "now"
    return OptimizeResult(found, packing, estimate, when)


def _require_inside(packing: Packing, low: Vector, high: Vector) -> None:
    for k in np.flatnonzero(packing.is_free & ((packing.start < low) | (packing.start > high)))[:1]:
        raise BadInput(
            f"{packing.names()[k]} starts at {packing.start[k]}, outside its bounds ({low[k]}, {high[k]})",
            "Start inside the bounds.",
        )


def _jacobian_function(
    residuals: Callable[..., Vector], packing: Packing, keywords: dict[str, Any], options: dict[str, Any]
) -> Callable[..., Any] | str:
    """Takes from `keywords` what it has dealt with."""
    given = keywords.pop("jac", None)
    if isinstance(given, str):
        return given
    if given is not None:
        _require_callable(given)
        return own_jacobian(given, packing)
    if (pattern := keywords.pop("jac_sparsity", None)) is not None:
        options = {**options, "sparsity": pattern}
    return jacobian(residuals, **options)


def _checked_at_start(function: Callable[[Vector], Any], what: str, f: Any) -> Callable[[Vector], Any]:
    """Later on, SciPy steps back from a point that is not finite. It cannot from the first."""
    is_first = True

    def checked(free: Vector) -> Any:
        nonlocal is_first
        result = function(free)
        if is_first and np.shape(result)[:1] == (0,):
            raise BadInput("there are no residuals", "Check that the data are not empty.", location_of(f))
        if is_first and isinstance(result, np.ndarray) and not np.isfinite(result).all():
            rows = np.unique(np.nonzero(~np.isfinite(result))[0])
            raise BadInput(
                f"{what} is not finite at x0: number {rows[0]}, and {len(rows) - 1} more of {len(result)}",
                "Look for NaNs in the data, or start elsewhere.",
                location_of(f),
            )
        is_first = False
        return result

    return checked
