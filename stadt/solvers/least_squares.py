"""The least-squares solvers of `scipy.optimize`. The condition has the residuals' second derivatives too."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import scipy.linalg
from scipy import optimize

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import plainly, when_active
from stadt.solvers.derivatives import tangent_at
from stadt.solvers.implicit import arguments_of, as_tuple, of_the_search, with_solution
from stadt.solvers.inverses import inverse_if_regular
from stadt.solvers.krylov import product_with
from stadt.solvers.minima import Function, Problem, shaped_as
from stadt.solvers.trail import functions_in, searched

_MOST_COLUMNS = 20  # of a Jacobian that gets a derivative, which every call pays for


def _penalties(squares: Array, loss: Any) -> Array:
    if callable(loss):
        return loss(squares)[0]
    if loss == "soft_l1":
        return 2 * squares / (np.sqrt(1 + squares) + 1)
    if loss == "huber":
        return np.where(squares <= 1, squares, 2 * np.sqrt(np.where(squares <= 1, 1.0, squares)) - 1)
    return np.log1p(squares) if loss == "cauchy" else np.arctan(squares)


def _is_linear(options: dict[str, Any]) -> bool:
    return bool(options.get("loss", "linear") == "linear")


def cost_of(residuals: Function, options: dict[str, Any]) -> Function:
    """What `least_squares` minimises, given its `loss` and `f_scale`."""
    loss, scale, is_linear = options.get("loss"), options.get("f_scale", 1.0), _is_linear(options)

    def cost(x: Array) -> Any:
        errors = residuals(x)
        if is_linear:
            return 0.5 * np.sum(errors * errors)
        return 0.5 * scale * scale * np.sum(_penalties(errors * errors / (scale * scale), loss))

    return cost


def _limits(bounds: Any) -> tuple[Any, Any]:
    return (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else (bounds[0], bounds[1])


def _residuals(function: Any, args: Any, keywords: dict[str, Any]) -> Function:
    return lambda x: np.ravel(np.asarray(function(x.copy(), *args, **keywords), float))


def _jacobian(residuals: Function, x: Array) -> Array:
    return np.stack([tangent_at(residuals, x, unit) for unit in np.eye(len(x))], 1)


def _agrees(ours: Array, reported: Any, scales: Array) -> bool:
    """The solver's own Jacobian comes from differences, or from a function of the user's."""
    return isinstance(reported, np.ndarray) and bool(np.all(np.abs(ours - reported) <= 1e-2 * scales))


def _covariance(residuals: Function, x: Array, has_slope: bool, variance: Any, reported: Any) -> Any:
    if has_slope and len(x) <= _MOST_COLUMNS:
        jacobian = _jacobian(residuals, x)
        if plainly(inverse_if_regular, jacobian.T @ jacobian) is not None:
            ours = variance * np.linalg.inv(jacobian.T @ jacobian)
            variances = plainly(np.diag, ours)
            if plainly(_agrees, ours, reported, np.sqrt(np.abs(np.outer(variances, variances)))):
                return shaped_as(ours, reported)
    return of_the_search(reported, "covariance", x, variance)


def fitted(result: Any, found: Any, residuals: Function, problem: Problem) -> tuple[Array, bool, dict[str, Any]]:
    """The solution, whether it has a derivative, and the fields of the result that follow from it."""
    x, cost, has_slope = problem.solution(found)
    return x, has_slope, {"cost": shaped_as(cost, result["cost"]), "fun": shaped_as(residuals(x), result["fun"])}


@when_active(optimize.least_squares)
def least_squares(*args: Any, **keywords: Any) -> Any:
    call = arguments_of(optimize.least_squares, args, keywords)
    residuals = _residuals(call["fun"], call["args"], call["kwargs"] or {})
    problem = Problem(cost_of(residuals, call), _limits(call["bounds"]), start=call["x0"])
    result = searched(optimize.least_squares, args, keywords, functions_in(call))
    x, has_slope, fields = fitted(result, result["x"], residuals, problem)
    if has_slope and _is_linear(call) and len(x) <= _MOST_COLUMNS:
        jacobian = _jacobian(residuals, x)
        if plainly(_agrees, jacobian, result["jac"], np.max(np.abs(jacobian), 0)):
            fields["jac"] = shaped_as(jacobian, result["jac"])
    return with_solution(result, {**fields, "x": shaped_as(x, result["x"])}, x, fields["cost"])


def _information(found: dict[str, Any], residuals: Function, x: Array) -> Any:
    errors = residuals(x)
    return with_solution(found, {"fvec": shaped_as(errors, found["fvec"])}, x, errors)


@when_active(optimize.leastsq)
def leastsq(*args: Any, **keywords: Any) -> tuple[Any, ...]:
    call = arguments_of(optimize.leastsq, args, keywords)
    residuals = _residuals(call["func"], as_tuple(call["args"]), {})
    problem = Problem(cost_of(residuals, {}), start=call["x0"])
    result = searched(optimize.leastsq, args, keywords, functions_in(call))
    x, _, has_slope = problem.solution(result[0])
    if not call["full_output"]:
        return shaped_as(x, result[0]), result[1]
    covariance = _covariance(residuals, x, has_slope, 1.0, result[1])
    return shaped_as(x, result[0]), covariance, _information(result[2], residuals, x), *result[3:]


def _first_guess(call: dict[str, Any]) -> Array:
    """SciPy counts the model's parameters, and starts each at 1 or between its bounds."""
    parameters = list(inspect.signature(call["f"]).parameters.values())
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters) - 1
    low, high = (np.broadcast_to(np.asarray(limit, float), max(count, 1)) for limit in _limits(call["bounds"]))
    with np.errstate(invalid="ignore"):
        guesses = [(low + high) / 2, low + 1, high - 1]
    return np.select([np.isfinite(guess) for guess in guesses], guesses, 1.0)


def _weighted_errors(call: dict[str, Any]) -> Function:
    model, xdata, ydata, sigma = call["f"], call["xdata"], np.asarray(call["ydata"], float), call["sigma"]
    xdata = np.asarray(xdata, float) if isinstance(xdata, (list, tuple, np.ndarray)) else xdata
    sigma = np.asarray(1.0 if sigma is None else sigma, float)
    if call["nan_policy"] == "omit":
        kept = ~(np.isnan(ydata) | np.any(np.isnan(np.reshape(xdata, (-1, len(ydata)))), 0))
        xdata, ydata = xdata[..., kept], ydata[kept]
        sigma = sigma if sigma.size == 1 else sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    if sigma.ndim == 2 and sigma.size > 1:
        factor = scipy.linalg.cholesky(sigma, lower=True)
        return lambda x: scipy.linalg.solve_triangular(factor, np.asarray(model(xdata, *x)) - ydata, lower=True)
    return lambda x: np.ravel((np.asarray(model(xdata, *x)) - ydata) / sigma)


@when_active(optimize.curve_fit)
def curve_fit(*args: Any, **keywords: Any) -> tuple[Any, ...]:
    call = arguments_of(optimize.curve_fit, args, keywords)
    residuals, start = _weighted_errors(call), plainly(_first_guess, call) if call["p0"] is None else call["p0"]
    problem = Problem(cost_of(residuals, call["kwargs"]), _limits(call["bounds"]), start=start)
    result = searched(optimize.curve_fit, args, keywords, functions_in(call))
    x, cost, has_slope = problem.solution(result[0])
    freedom = len(plainly(residuals, result[0])) - len(x)
    variance = 1.0 if call["absolute_sigma"] else 2 * cost / max(freedom, 1)
    covariance = _covariance(residuals, x, has_slope and _is_linear(call["kwargs"]), variance, result[1])
    if len(result) == 2:
        return shaped_as(x, result[0]), covariance
    return shaped_as(x, result[0]), covariance, _information(result[2], residuals, x), *result[3:]


def _linear_errors(A: Any, b: Any) -> Function:
    product, right = product_with(np.asarray(A) if isinstance(A, (list, tuple)) else A), np.ravel(np.asarray(b))
    return lambda x: product(x) - right


@when_active(optimize.nnls)
def nnls(A: Any, b: Any, *rest: Any, **options: Any) -> tuple[Array, Any]:
    found, length = plainly(optimize.nnls, A, b, *rest, **options)
    x, cost, _ = Problem(cost_of(_linear_errors(A, b), {}), (0.0, np.inf)).solution(found)
    is_exact = length <= 1e-10 * plainly(np.linalg.norm, b)  # where, as for any norm, the slope is taken for 0
    return shaped_as(x, found), length if is_exact else shaped_as(np.sqrt(2 * cost), length)


@when_active(optimize.lsq_linear)
def lsq_linear(A: Any, b: Any, bounds: Any = (-np.inf, np.inf), *rest: Any, **options: Any) -> Any:
    residuals = _linear_errors(A, b)
    result = plainly(optimize.lsq_linear, A, b, bounds, *rest, **options)
    x, _, fields = fitted(result, result["x"], residuals, Problem(cost_of(residuals, {}), _limits(bounds)))
    return with_solution(result, {**fields, "x": shaped_as(x, result["x"])}, x, fields["cost"])
