"""Functions with a kink, as a multiple of a distance from it whose square is smooth."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.reductions import root_with_flat_zero, squared_size

Kink = tuple[Array, Array]  # where the operands are at the kink, and the square of their distance from it


def _of_size(out: Array, x: Array) -> Kink:
    return out == 0, squared_size(x)


def _of_hypot(out: Array, x: Array, y: Array) -> Kink:
    return out == 0, x * x + y * y


def _of_norm(out: Array, x: Array, *, axis: Any = None, keepdims: bool = False) -> Kink:
    return out == 0, np.sum(squared_size(x), axis, keepdims=keepdims)


def of_root(out: Array, square: Array, exponent: float = 0.5) -> Kink:
    return out == 0, square


def _of_extreme(out: Array, x: Array, y: Array) -> Kink:
    return x == y, (x - y) * (x - y)


SIZES = (abs, operator.abs, np.absolute, np.fabs, math.fabs)
EXTREMES = {np.maximum: 0.5, np.fmax: 0.5, np.minimum: -0.5, np.fmin: -0.5}  # times `abs(x - y)`, beside the mean
_KINDS: list[tuple[Callable[..., Kink], Iterable[Any]]] = [
    (_of_size, SIZES),
    (_of_extreme, EXTREMES),
    (_of_hypot, (np.hypot, math.hypot)),
    (of_root, (np.sqrt, math.sqrt, root_with_flat_zero)),
    (_of_norm, (np.linalg.norm,)),
]
KINKS = {function: kink for kink, functions in _KINDS for function in functions}
# These copy elements of their first argument, to places that the other arguments decide.
MOVES = (
    operator.getitem, np.reshape, np.ndarray.reshape, np.ravel, np.ndarray.ravel, np.ndarray.flatten, np.transpose,
    np.ndarray.transpose, np.swapaxes, np.moveaxis, np.expand_dims, np.squeeze, np.ndarray.squeeze, np.broadcast_to,
)  # fmt: skip


def bend(is_at_kink: Array, second_derivative: Array, square: Array) -> Array:
    """Zero, but with the curvature that the chain rule loses at the kink. It is to be subtracted."""
    return np.where(is_at_kink & np.isfinite(second_derivative), -0.5 * second_derivative * square, 0)


def bend_of_dot(is_at_kink: Array, left_slope: Array, right_slope: Array, square: Array) -> Array:
    return np.sum(bend(is_at_kink, 2 * left_slope * right_slope, square))
