"""Root searches that take the steps that SciPy's take, and so find the same root. They are compiled, never called.

Each gives up its transaction where SciPy would raise or warn. The scalar ones return the root, and how many iterations
and calls it took.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.runtime.transactions import abandon

Found = tuple[Any, int, int]
EPSILON = float(np.finfo(float).eps)
_NUDGE = math.sqrt(EPSILON)


def _at_ends(f: Any, a: float, b: float, xtol: float, rtol: float) -> tuple[float, float]:
    fa, fb = float(f(a)), float(f(b))
    if not (xtol > 0 and rtol >= 4 * EPSILON and (fa <= 0 <= fb or fb <= 0 <= fa)):
        abandon()
    return fa, fb


def bisection(f: Any, a: float, b: float, xtol: float, rtol: float, maxiter: int) -> Found:
    fa, fb = _at_ends(f, a, b, xtol, rtol)
    x, width, count, is_done = a if fa == 0 else b, b - a, 0, fa == 0 or fb == 0
    while not is_done:
        width *= 0.5
        x = a + width
        fx = float(f(x))
        if count >= maxiter or math.isnan(fx):
            abandon()
        a = x if (fx > 0) == (fa > 0) else a
        count += 1
        is_done = fx == 0 or abs(width) < xtol + rtol * abs(x)
    return x, max(count, 1), count + 2


def _brent(f: Any, a: float, b: float, xtol: float, rtol: float, maxiter: int, is_hyperbolic: bool) -> Found:
    """R. P. Brent, Algorithms for Minimization without Derivatives, chapter 4, and Bus and Dekker's variant.

    `b` is the best point, `a` the one before it, and the root lies between `b` and `c`.
    """
    fa, fb = _at_ends(f, a, b, xtol, rtol)
    if fa == 0:
        b, fb = a, fa
    c, fc, step, earlier, count = a, fa, b - a, b - a, 0
    while True:
        if (fa < 0 < fb) or (fb < 0 < fa):
            c, fc, step, earlier = a, fa, b - a, b - a
        if abs(fc) < abs(fb):
            a, b, c, fa, fb, fc = b, c, b, fb, fc, fb
        least, half = (xtol + rtol * abs(b)) / 2, (c - b) / 2
        if count >= maxiter or math.isnan(fb):
            abandon()
        if fb == 0 or abs(half) < least:
            break
        trial = math.inf
        if abs(earlier) > least and abs(fb) < abs(fa):
            if a == c:
                trial = -fb * (b - a) / (fb - fa)
            else:
                to_a, to_c = (fa - fb) / (a - b), (fc - fb) / (c - b)
                if is_hyperbolic:
                    trial = -fb * (fc - fa) / (fc * to_a - fa * to_c)
                else:
                    trial = -fb * (fc * to_c - fa * to_a) / (to_c * to_a * (fc - fa))
        is_short = 2 * abs(trial) < min(abs(earlier), 3 * abs(half) - least)
        earlier, step = (step, trial) if is_short else (half, half)
        a, fa = b, fb
        b += step if abs(step) > least else math.copysign(least, half)
        fb = float(f(b))
        count += 1
    return b, count + 1, count + 2


def inverse_quadratic(f: Any, a: float, b: float, xtol: float, rtol: float, maxiter: int) -> Found:
    return _brent(f, a, b, xtol, rtol, maxiter, False)


def hyperbolic(f: Any, a: float, b: float, xtol: float, rtol: float, maxiter: int) -> Found:
    return _brent(f, a, b, xtol, rtol, maxiter, True)


def _has_settled(x: float, before: float, tol: float, rtol: float) -> bool:
    if not (math.isfinite(x) and tol > 0):
        abandon()
    return abs(x - before) <= tol + rtol * abs(before)


def newton(f: Any, slope: Any, curvature: Any, x: float, tol: float, rtol: float, maxiter: int) -> Found:
    """With a `curvature` it is Halley's method. With no `slope` it takes a difference, as `root_scalar` does."""
    count = 0
    while True:
        fx = float(f(x))
        if count >= maxiter:
            abandon()
        if fx == 0:
            break
        if slope is None:
            beside = x + _NUDGE * max(abs(x), 1.0) * (1.0 if x >= 0 else -1.0)
            rate = (float(f(beside)) - fx) / (beside - x)
        else:
            rate = float(slope(x))
        step = fx / rate
        if curvature is not None:
            bend = step * float(curvature(x)) / rate / 2
            step = step / (1 - bend) if abs(bend) < 1 else step
        x, before, count = x - step, x, count + 1
        if _has_settled(x, before, tol, rtol):
            break
    return np.float64(x), count, count * (2 if curvature is None else 3) + (1 if fx == 0 else 0)


def secant(f: Any, a: float, b: float, tol: float, rtol: float, maxiter: int) -> Found:
    fa, fb, count = float(f(a)), float(f(b)), 0
    if abs(fb) < abs(fa):
        a, b, fa, fb = b, a, fb, fa
    while True:
        if count >= maxiter or fa == fb:
            abandon()
        x = (a - fa / fb * b) / (1 - fa / fb) if abs(fb) > abs(fa) else (b - fb / fa * a) / (1 - fb / fa)
        count += 1
        if _has_settled(x, b, tol, rtol):
            break
        a, fa, b, fb = b, fb, x, float(f(x))
    return np.float64(x), count, count + 1


def _length(v: Array) -> float:
    return math.sqrt(np.sum(v * v))


def _differences(f: Any, x: Array, fx: Array) -> Array:
    jacobian = np.zeros((len(x), len(x)))
    for k in range(len(x)):
        beside, width = x.copy(), _NUDGE * abs(x[k]) if x[k] != 0 else _NUDGE
        beside[k] += width
        jacobian[:, k] = (f(beside) - fx) / width
    return jacobian


def _dogleg(jacobian: Array, fx: Array, radius: float) -> Array:
    """Newton's step, or where the path to it by way of the lowest point downhill leaves the trusted region."""
    step = -np.linalg.solve(jacobian, fx)
    if _length(step) > radius:
        downhill = -(fx @ jacobian)
        lowest = downhill * (_length(downhill) / _length(jacobian @ downhill)) ** 2
        onward, room = step - lowest, radius * radius - float(np.sum(lowest * lowest))
        if room > 0:
            along = float(np.sum(lowest * onward))
            step = lowest + onward * (room / (along + math.sqrt(along * along + room * np.sum(onward * onward))))
        else:
            step = lowest * (radius / _length(lowest))
    return step


def hybrid(f: Any, x: Array, xtol: float) -> Array:
    """Powell's hybrid method, with the scaling and the tests that the MINPACK-1 user guide gives for it."""
    fx, scales, jacobian = f(x), np.zeros(len(x)), np.zeros((len(x), len(x)))
    radius, error, calls, has_moved = 0.0, _length(fx), 1, False
    successes, failures, slow_steps, slow_jacobians, is_stale = 0, 0, 0, 0, True
    while error != 0:
        if is_stale:
            jacobian, calls = _differences(f, x, fx), calls + len(x)
            sizes = np.sqrt(np.sum(jacobian * jacobian, 0))
            scales = np.maximum(scales, sizes) if has_moved else np.where(sizes == 0, 1.0, sizes)
            radius = radius if has_moved else 100 * (_length(scales * x) or 1.0)
        scaled = _dogleg(jacobian / scales, fx, radius)
        step, distance = scaled / scales, _length(scaled)
        radius = radius if has_moved else min(radius, distance)
        found, expected, calls = f(x + step), fx + jacobian @ step, calls + 1
        left, promised = _length(found), max(1 - (_length(expected) / error) ** 2, 0.0)
        gain = 1 - (left / error) ** 2 if left < error else -1.0
        ratio = gain / promised if promised > 0 else 0.0
        successes, failures = (0, failures + 1) if ratio < 0.1 else (successes + 1, 0)
        if ratio < 0.1:
            radius /= 2
        elif abs(ratio - 1) <= 0.1:
            radius = 2 * distance
        elif ratio >= 0.5 or successes > 1:
            radius = max(radius, 2 * distance)
        jacobian = jacobian + (found - expected)[:, None] * (scales * scaled / (distance * distance))
        if ratio >= 1e-4:
            x, fx, error, has_moved = x + step, found, left, True
        size = _length(scales * x)
        if radius <= xtol * size or error == 0:
            break
        slow_steps = 0 if gain >= 1e-3 else slow_steps + 1
        slow_jacobians = 0 if gain >= 0.1 else slow_jacobians + 1 if is_stale else slow_jacobians
        is_stuck = slow_steps == 10 or slow_jacobians == 5 or not 0.1 * max(0.1 * radius, distance) > EPSILON * size
        if is_stuck or calls >= 200 * (len(x) + 1) or not math.isfinite(left):
            abandon()
        is_stale = failures == 2
    return x
