"""Sums over samples, and adaptive quadrature, in `scipy.integrate`."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array, sample
from stadt.rules.scipy import _evolution  # noqa: F401
from stadt.rules.standard.deferred import derivative_of, pinned, plainly, when_active
from stadt.runtime.language import refuse

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_MOST_PANELS = 400
_PLACES = [0.1, 0.4, 0.5, 0.9, 1.4]


def _samples(y: Array, x: Array, dx: Array, axis: int) -> tuple[Array, Array]:
    """The values and the widths between them, along the last axis."""
    values = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        return values, dx * np.ones(values.shape[-1] - 1)
    places = np.asarray(x)
    return values, np.diff(places if places.ndim == 1 else np.moveaxis(places, axis, -1))


def _trapezoids(y: Array, x: Array, dx: Array, axis: int) -> Array:
    values, widths = _samples(y, x, dx, axis)
    return widths * (values[..., 1:] + values[..., :-1]) / 2


@derivative_of(integrate.trapezoid, samples=[sample((2, 5), _PLACES), sample((3, 2), None, 0.3, axis=0)])
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    return np.sum(_trapezoids(y, x, dx, axis), -1)


@derivative_of(integrate.cumulative_trapezoid, samples=sample((5, 2), _PLACES, axis=0, initial=0))
def cumulative_trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: Any = None) -> Array:
    sums = np.cumsum(_trapezoids(y, x, dx, axis), -1)
    if initial is not None:
        sums = np.concatenate([np.zeros((*sums.shape[:-1], 1)), sums], -1)
    return np.moveaxis(sums, -1, axis)


@derivative_of(integrate.simpson, samples=[sample((2, 5), x=np.array(_PLACES)), sample((4,), dx=0.3)])
def simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Array:
    values, widths = _samples(y, x, dx, axis)
    count = values.shape[-1]
    if count < 3:
        return trapezoid(y, x, dx, axis)
    end = count - 1 - (count % 2 == 0)
    left, right = widths[..., 0:end:2], widths[..., 1:end:2]
    span = left + right
    outer = values[..., 0:end:2] * (2 - right / left) + values[..., 2 : end + 1 : 2] * (2 - left / right)
    total = np.sum(span / 6 * (outer + values[..., 1:end:2] * span * span / (left * right)), -1)
    if count % 2:
        return total
    # The odd interval is covered by the parabola through the last three points.
    a, b = widths[..., -2], widths[..., -1]
    ends = values[..., -1] * (2 * b + 3 * a) * b - values[..., -3] * b**3 / a
    return total + ends / (6 * (a + b)) + values[..., -2] * (b + 3 * a) * b / (6 * a)


def _over_unit_interval(func: Any, a: Any, b: Any, args: tuple[Any, ...]) -> Callable[[float], Any]:
    """The integrand after a change of variable to (0, 1), so that the limits are ordinary parameters."""
    sign = 1 if a < b else -1

    def integrand(t: float) -> Any:
        if np.isfinite(a) and np.isfinite(b):
            return (b - a) * func(a + (b - a) * t, *args)
        reach = sign * (1 - t) / t
        if np.isfinite(a) or np.isfinite(b):
            return sign * func(a + reach if np.isfinite(a) else b - reach, *args) / (t * t)
        return sign * (func(reach, *args) + func(-reach, *args)) / (t * t)

    return integrand


def _gauss(low: float, high: float) -> list[tuple[float, float]]:
    half = (high - low) / 2
    return list(zip((low + half * (_NODES + 1)).tolist(), (half * _WEIGHTS).tolist()))


def _adapted_nodes(integrand: Any, value: float, error: float) -> list[tuple[float, float]]:
    """Nodes and weights that integrate `integrand` more tightly than SciPy was asked to."""

    def panel(low: float, high: float) -> tuple[float, float, float, float]:
        parts = (low, high), (low, (low + high) / 2), ((low + high) / 2, high)
        whole, *halves = (sum(w * float(integrand(t)) for t, w in _gauss(*part)) for part in parts)
        return -abs(whole - sum(halves)), low, high, whole

    panels = sorted(itertools.starmap(panel, itertools.pairwise(np.linspace(0, 1, 7))))
    size = sum(abs(part[3]) for part in panels)
    while -panels[0][0] > 1e-11 * size and len(panels) < _MOST_PANELS:
        _, low, high, _ = panels[0]
        if high - low < 1e-13 * high:
            break
        heapq.heapreplace(panels, panel(low, (low + high) / 2))
        heapq.heappush(panels, panel((low + high) / 2, high))
    if not abs(sum(part[3] for part in panels) - value) <= 1e-6 * size + 10 * error:
        refuse(
            "this integral is too rough for its derivative to be found by quadrature",
            "Split it where the integrand is singular or sharply peaked, or change the variable.",
        )
    return [node for _, low, high, _ in panels for node in _gauss(low, high)]


@when_active(integrate.quad)
def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: float = 1.49e-8,
    epsrel: float = 1.49e-8,
    limit: int = 50,
    points: Any = None,
) -> tuple[Any, ...]:
    rest = args if isinstance(args, tuple) else (args,)
    integrand = _over_unit_interval(func, float(a), float(b), rest)
    integrand(0.4375)  # what it computes on first use, and keeps, must be computed with its derivative
    value, error, *report = plainly(integrate.quad, func, a, b, rest, full_output, epsabs, epsrel, limit, points)
    # The pieces move with the breaks, which accounts for a jump at one that is active.
    inner = [] if points is None else sorted([float(p) for p in points if min(a, b) < p < max(a, b)])
    ends = [float(a), *(inner if a < b else inner[::-1]), float(b)]
    total = 0.0
    for low, high in itertools.pairwise(ends):
        piece = _over_unit_interval(func, low, high, rest)
        found = plainly(integrate.quad, func, low, high, rest, 0, epsabs, epsrel, limit) if inner else (value, error)
        for t, weight in plainly(_adapted_nodes, piece, *found):
            total = total + weight * float(piece(t))
    return pinned(total, value), error, *report
