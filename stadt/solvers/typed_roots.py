"""SciPy's root finders in typed code. Each returns NotImplemented for a call that it does not cover.

As in `implicit`, the derivative is that of one Newton step from the exact root beside the one that was found.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import RootResults

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import pinned
from stadt.rules.stopping import detached
from stadt.runtime.transactions import abandon
from stadt.solvers import searches
from stadt.solvers.callbacks import Callback, are_numbers, compiled, number, report
from stadt.solvers.implicit import EXACT, FARTHEST, MOST_POLISHING, NOISE, as_tuple

_RTOL = 4 * searches.EPSILON
_MOST_UNKNOWNS = 40  # each step solves afresh, where SciPy updates its factors
_WORST_CONDITION, _BESIDE = 1e8, 1e-6


def _scalar_function(f: Any, args: tuple[Any, ...], example: Any) -> Any:
    def of_number(x: Any) -> Any:
        result = f(x, *args)
        return result if isinstance(result, float) else None

    return compiled(of_number, example)


def _linked(f: Callback, root: Any) -> Any:
    if f.active is None:
        return root
    x, size, slope, step = float(root), 1 + abs(root), 1.0, 0.0
    for _ in range(MOST_POLISHING):
        value, tangent = f.tangent(x, 1.0)
        slope = float(tangent)
        step = float(value) / slope
        if not (math.isfinite(slope) and abs(x - step - root) <= FARTHEST * size):
            abandon()
        if abs(step) <= max(EXACT * abs(x), 1e-15):
            break
        x -= step
    if abs(step) > NOISE * size:
        abandon()
    return pinned(f.active(x) / -slope, root)


def _remembering(f: Callback, latest: list[Any]) -> Any:
    """The plain form of `f`. If `f` stores anything, this keeps its `latest` argument."""

    def remembered(x: Any) -> Any:
        latest[0] = type(latest[0])(x) if isinstance(x, float) else x.copy()
        return f.plain(x)

    return f.plain if f.storing is None else remembered


def _stored(f: Callback, root: Any, latest: Any) -> Any:
    """`root`, once `f` has stored what the search's last call did. That moves with the root, which it was beside."""
    if f.storing is not None:
        if not np.all(np.abs(latest - detached(root)) <= _BESIDE * (1 + np.abs(latest))):
            abandon()
        f.storing(pinned(root, latest))
    return root


def _result(f: Callback, found: searches.Found, latest: Any, method: str, full_output: bool) -> Any:
    root = _stored(f, _linked(f, found[0]), latest)
    if not full_output:
        return root
    counts = {"iterations": found[1], "function_calls": found[2]}
    return root, report(RootResults, root=root, **counts, converged=True, flag="converged", method=method)


def _bracketing(search: Any, method: str) -> Callable[..., Any]:
    def solver(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: float = 2e-12,
        rtol: float = _RTOL,
        maxiter: int = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        if not are_numbers(a, b, xtol, rtol) or not isinstance(maxiter, int):
            return NotImplemented
        if (equation := _scalar_function(f, as_tuple(args), 0.0)) is None:
            return NotImplemented
        latest = [0.0]
        found = search(_remembering(equation, latest), number(a), number(b), number(xtol), number(rtol), maxiter)
        return _result(equation, found, latest[0], method, full_output)

    return solver


bisect = _bracketing(searches.bisection, "bisect")
brentq = _bracketing(searches.inverse_quadratic, "brentq")
brenth = _bracketing(searches.hyperbolic, "brenth")
_DIFFERENCE = "difference"  # in place of `fprime`


def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: float = 1.48e-8,
    maxiter: int = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    if not are_numbers(x0, tol, rtol, 0.0 if x1 is None else x1) or not isinstance(maxiter, int):
        return NotImplemented
    example, start, limits = np.float64(0), number(x0), (number(tol), number(rtol), maxiter)
    if (equation := _scalar_function(func, tuple(args), example)) is None:
        return NotImplemented
    latest = [example]
    plain = _remembering(equation, latest)
    if fprime is None:
        beside = start * (1 + 1e-4)
        second = beside + (1e-4 if beside >= 0 else -1e-4) if x1 is None else number(x1)
        found = searches.secant(plain, start, second, *limits)
        return _result(equation, found, latest[0], "secant", full_output)
    given = [] if isinstance(fprime, str) else [fprime] if fprime2 is None else [fprime, fprime2]
    derivatives = [_scalar_function(function, tuple(args), example) for function in given]
    if any([f is None or f.storing is not None or equation.storing is not None for f in derivatives]):
        return NotImplemented  # one may read what another has stored
    slope, curvature = [*[function.plain for function in derivatives], None, None][:2]
    found = searches.newton(plain, slope, curvature, start, *limits)
    return _result(equation, found, latest[0], "newton" if curvature is None else "halley", full_output)


def root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
) -> Any:
    if isinstance(fprime, bool) or isinstance(fprime2, bool):
        return NotImplemented
    has_both = fprime is not None and fprime2 is not None
    if method is None and bracket is None:
        method = "secant" if fprime is None and x1 is not None else "halley" if has_both else "newton"
    if method is None or method == "brentq" or method == "brenth" or method == "bisect":
        if not isinstance(bracket, (list, tuple)):
            return NotImplemented
        solver = bisect if method == "bisect" else brenth if method == "brenth" else brentq
        limits = 2e-12 if xtol is None else xtol, _RTOL if rtol is None else rtol, 100 if maxiter is None else maxiter
        result = solver(f, bracket[0], bracket[1], args, *limits, True)
    elif method == "newton" or method == "secant" or (method == "halley" and has_both):
        slope = None if method == "secant" else _DIFFERENCE if fprime is None else fprime
        tolerance, most = 1.48e-8 if xtol is None else xtol, 50 if maxiter is None else maxiter
        others = fprime2 if method == "halley" else None, x1, 0.0 if rtol is None else rtol
        result = newton(f, x0, slope, as_tuple(args), tolerance, most, *others, True)
    else:
        return NotImplemented
    return NotImplemented if result is NotImplemented else result[1]


def _linked_system(f: Callback, root: Array) -> Array:
    if f.active is None:
        return root
    x, size, step = root, 1 + np.abs(root), np.zeros(len(root))
    jacobian = np.zeros((len(x), len(x)))
    inverse: Array = np.zeros((len(x), len(x)))
    for _ in range(MOST_POLISHING):
        errors = np.zeros(len(x))
        for k in range(len(x)):
            direction = np.zeros(len(x))
            direction[k] = 1.0
            errors[:], jacobian[:, k] = f.tangent(x, direction)
        inverse = np.linalg.inv(jacobian)
        step = inverse @ errors
        is_regular = np.sum(np.abs(inverse * jacobian.T)) < _WORST_CONDITION  # whatever the units of rows and columns
        if not (is_regular and np.all(np.abs(x - step - root) <= FARTHEST * size)):
            abandon()
        if np.all(np.abs(step) <= np.maximum(EXACT * np.abs(x), 1e-15)):
            break
        x = x - step
    if np.any(np.abs(step) > NOISE * size):
        abandon()
    return pinned(-(inverse @ f.active(x)), root)


def fsolve(func: Any, x0: Any, args: Any = (), *, xtol: float = 1.49012e-8) -> Any:
    def system(x: Array) -> Any:
        errors = np.asarray(func(x, *as_tuple(args)))
        if errors.ndim > 1 or errors.dtype != np.float64:
            return None
        if errors.size != len(x):
            abandon()
        return np.ravel(errors).copy()

    given = np.asarray(x0)
    if not (given.dtype == np.float64 or given.dtype == np.int64) or not are_numbers(xtol):
        return NotImplemented
    start = detached(np.ravel(given).astype(np.float64))
    if (equations := compiled(system, start)) is None:
        return NotImplemented
    if not (0 < len(start) <= _MOST_UNKNOWNS and xtol >= 0):
        abandon()
    latest = [start]
    root = searches.hybrid(_remembering(equations, latest), start, number(xtol))
    return _stored(equations, _linked_system(equations, root), latest[0])
