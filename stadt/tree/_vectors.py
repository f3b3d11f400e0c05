"""A tree's floats as one vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.driver.arguments import _as_typed
from stadt.rules.references import moves, observes
from stadt.tree._layout import BadInput, Layout, layout_of, rebuilt, shaped_like


@moves
def typed_layout(tree: Any) -> Layout:
    """The float leaves. Ints are read as a gradient reads them, and as floats in a tree that has no float."""
    layout = layout_of(_as_typed(tree))
    if layout.values:
        return layout
    integers = layout_of(tree, _is_integer)
    return layout_of(rebuilt(integers, [leaf * 1.0 for leaf in integers.values]))


def _is_integer(leaf: Any) -> bool:
    return type(leaf) is int or (isinstance(leaf, (np.ndarray, np.generic)) and leaf.dtype.kind in "iu")


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """The tree's distinct floats as a new flat vector, and a function from such a vector to a new tree."""
    layout = typed_layout(tree)
    pieces = [np.ravel(leaf) for leaf in layout.values]
    vector = np.concatenate(pieces) if pieces else np.zeros(0)
    return vector, Unravel(layout, vector.size)


class Unravel:
    """The inverse of `ravel`. Each leaf gets back its class, shape and dtype."""

    def __init__(self, layout: Layout, size: int) -> None:
        self._layout, self._size = layout, size

    def __call__(self, vector: Any) -> Any:
        vector = np.asanyarray(vector) if isinstance(vector, (list, tuple)) else vector
        _require_length(vector, self._size)
        values, start = [], 0
        for leaf in self._layout.values:
            piece = vector[start : start + np.size(leaf)].reshape(np.shape(leaf)).copy()
            values.append(shaped_like(piece if np.iscomplexobj(leaf) else piece.real, leaf))
            start += np.size(leaf)
        return rebuilt(self._layout, values)


@observes
def _require_length(vector: Any, size: int) -> None:
    if getattr(vector, "shape", None) != (size,):
        found = f"one of shape {vector.shape}" if hasattr(vector, "shape") else f"a {type(vector).__name__}"
        raise BadInput(
            f"this tree is made from an array of shape ({size},), and got {found}",
            "Pass a vector like the one that ravel returned. A tied array counts once in it.",
        )
