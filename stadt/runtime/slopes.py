"""Slopes and products that NumPy has no function for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any


def tanh_slope(x: Array) -> Array:
    """`1 - tanh(x)**2` for a real `x`, with no cancellation in the tails and no overflow."""
    decay = np.exp(-abs(x))
    ratio = 2 * decay / (1 + decay * decay)
    return ratio * ratio


def _without_false_nans(product: Array, a: Array, b: Array, multiply: Callable[[Array, Array], Array]) -> Array:
    """`product`, taken again where all its terms that are not finite have a factor of zero."""
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    spoiled = multiply(1.0 * ~finite_a, 1.0 * (b != 0)) + multiply(1.0 * (a != 0), 1.0 * ~finite_b)
    again = multiply(np.where(finite_a, a, 0), np.where(finite_b, b, 0))
    repaired: Array = np.where(np.isnan(product) & (spoiled < 0.5), again, product)
    return repaired[()]


def product_if_used(a: Array, b: Array, multiply: Callable[..., Array], *options: Any) -> Array:
    """A sum of products, `multiply(a, b, *options)`, in which a term is 0 if either factor is."""
    product = multiply(a, b, *options)
    if not np.isnan(product).any():
        return product
    return _without_false_nans(product, a, b, lambda left, right: multiply(left, right, *options))


def matmul_if_used(a: Array, b: Array) -> Array:
    """The same for `a @ b`."""
    product = a @ b
    # A factor that is not finite spoils a whole row or column, so the first of each tells.
    edges = product[..., :1, :].sum() + product[..., :1].sum() if min(a.ndim, b.ndim) > 1 else product.sum()
    return product if abs(edges) < np.inf else _without_false_nans(product, a, b, np.matmul)
