"""Integrals of sampled values. Those of functions are in `stadt.solvers`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array, sample
from stadt.rules.standard.deferred import derivative_of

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
