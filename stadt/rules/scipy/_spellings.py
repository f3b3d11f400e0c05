"""Operations of SciPy's that kernels compute, in spellings that can be named without loading it."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.kinds import Array, constant

DEFINITE_MARGIN = 1e-9  # a few times the least share of the largest eigenvalue that SciPy accepts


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


def is_clearly_definite(matrix: Array) -> bool:
    """Whether SciPy is sure to take the lower triangle of this square matrix for a covariance of full rank."""
    return bool(np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > DEFINITE_MARGIN * abs(np.trace(matrix)))


constant(is_clearly_definite)
