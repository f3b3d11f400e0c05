"""Integrals for many sets of parameters at once, for the derivatives that are known only as integrals."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import special

from stadt.rules.kinds import Array
from stadt.runtime.language import refuse

_BATCH = 512  # sets of parameters, whose nodes then fit in the cache
_REACH, _FIRST_STEP, _HALVINGS = 3.25, 1 / 8, 7
_AGREEMENT = 1e-10  # of two steps. Each halving about doubles the digits.


def tanh_sinh(t: Array) -> tuple[Array, Array]:
    """Points that crowd toward both ends of (0, 1), and their slopes. The points at `-t` are what these lack of 1."""
    stretched = np.pi * np.sinh(t)
    return special.expit(stretched), np.pi * np.cosh(t) * special.expit(stretched) * special.expit(-stretched)


def in_batches(function: Callable[..., Array], where: Array, fill: Array, *parameters: Array) -> Array:
    """`function` of the parameters, which it gets as columns of doubles, and `fill` elsewhere."""
    where, fill, *given = np.broadcast_arrays(where, fill, *parameters)
    columns = [np.asarray(parameter[where], float)[:, None] for parameter in given]
    starts, result = range(0, len(columns[0]), _BATCH), np.array(fill, float)
    if starts:
        result[where] = np.concatenate([function(*(column[k : k + _BATCH] for column in columns)) for k in starts])
    return result


def integral(integrand: Callable[..., Array], low: Array, high: Array, *parameters: Array) -> Array:
    """Of `integrand(x, *parameters)` along a straight line for each row. Any peak must be near an end."""
    low, length, *columns = np.broadcast_arrays(low, high - low, *parameters)
    total, size, step = np.zeros(len(low), length.dtype), np.zeros(len(low)), _FIRST_STEP
    rows, t = np.flatnonzero(length), np.arange(-_REACH, _REACH + step / 2, step)
    for _ in range(_HALVINGS + 1):
        share, weights = tanh_sinh(t)
        terms = integrand(low[rows] + length[rows] * share, *(column[rows] for column in columns)) * (step * weights)
        before = total[rows]
        total[rows], size[rows] = before / 2 + terms.sum(1), size[rows] / 2 + np.abs(terms).sum(1)
        rows = rows[np.abs(total[rows] - before) > _AGREEMENT * size[rows] + np.finfo(float).tiny]
        if not len(rows):
            return total * length[:, 0]
        t, step = np.arange(step / 2 - _REACH, _REACH, step), step / 2
    refuse(
        "the integral that gives this function's derivative does not converge for such extreme arguments",
        "Use the function's asymptotic form here.",
    )
