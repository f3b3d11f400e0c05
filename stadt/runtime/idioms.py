"""Quicker ways to have NumPy select and sum large arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

Array = Any
_LARGE = 2048  # elements, below which the plain form starts sooner
_SHORT = 128  # terms, which NumPy would not sum pairwise
_BITS = {4: np.int32, 8: np.int64}


def kept(mask: Array, value: Array) -> Array:
    """`np.where(mask, value, 0)`, without a branch for each element to mispredict."""
    if mask.size < _LARGE:
        return np.where(mask, value, 0)
    value = np.asarray(value)
    return (value.view(_BITS[value.itemsize]) * mask).view(value.dtype)


def _needs_pairwise(axes: tuple[int, ...], a: Array) -> bool:
    """NumPy sums pairwise along the innermost axis, which a long sum in float32 relies on."""
    innermost = min(range(a.ndim), key=lambda axis: abs(a.strides[axis]) if a.shape[axis] > 1 else math.inf)
    return innermost in axes and math.prod(a.shape[axis] for axis in axes) > _SHORT


def summed(axes: tuple[int, ...], keepdims: bool, a: Array, b: Array = None) -> Array:
    """The sum of `a`, or of `a * b`. A reduction pays for each short row that it starts, and `einsum` does not."""
    is_large = a.size >= _LARGE and (b is None or b.shape == a.shape)
    if not is_large or ((b is None or a.itemsize < 8) and _needs_pairwise(axes, a)):
        return (a if b is None else a * b).sum(axes, keepdims=keepdims)
    every = list(range(a.ndim))
    total = np.einsum(*((a, every) if b is None else (a, every, b, every)), [k for k in every if k not in axes])
    return np.expand_dims(total, axes).copy("K") if keepdims else total
