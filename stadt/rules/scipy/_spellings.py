"""Operations of `scipy.special` that kernels compute, in spellings that can be named without loading SciPy."""

from __future__ import annotations

from typing import Any

from stadt.rules.kinds import Array


def logsumexp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    from scipy import special

    return special.logsumexp(a, axis, keepdims=keepdims)


def weighted_logsumexp(a: Array, b: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The terms and their weights are real, and have one shape."""
    from scipy import special

    return special.logsumexp(a, axis, b, keepdims)


def softmax(x: Array, axis: Any = None) -> Array:
    from scipy import special

    return special.softmax(x, axis)


def log_softmax(x: Array, axis: Any = None) -> Array:
    from scipy import special

    return special.log_softmax(x, axis)
