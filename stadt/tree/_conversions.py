"""A tree in another precision, or on another device."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.runtime.devices import cp, is_array, is_on_gpu, require_gpu
from stadt.tree._layout import layout_of, rebuilt


def f32(tree: Any) -> Any:
    """A new tree in float32 and complex64. Python's own numbers stay, since they adapt to the arrays beside them."""
    return _cast(tree, np.float32, np.complex64)


def f64(tree: Any) -> Any:
    """A new tree in float64 and complex128."""
    return _cast(tree, np.float64, np.complex128)


def _cast(tree: Any, real: Any, complex_: Any) -> Any:
    layout = layout_of(tree)
    values = [
        leaf if type(leaf) in (float, complex) else leaf.astype(complex_ if np.iscomplexobj(leaf) else real)
        for leaf in layout.values
    ]
    return rebuilt(layout, values)


def to_gpu(tree: Any) -> Any:
    """A new tree with CuPy arrays in place of numeric NumPy arrays."""
    require_gpu("to_gpu")
    layout = layout_of(tree, lambda leaf: is_array(leaf) and leaf.dtype.kind in "biufc")
    return rebuilt(layout, [cp.asarray(leaf) for leaf in layout.values])


def to_cpu(tree: Any) -> Any:
    """A new tree with NumPy arrays in place of CuPy arrays. It does not need CuPy."""
    layout = layout_of(tree, is_on_gpu)
    return rebuilt(layout, [leaf.get() for leaf in layout.values])
