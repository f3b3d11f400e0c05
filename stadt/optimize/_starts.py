"""Catches starting parameters that would be fitted otherwise than their author thinks."""

from __future__ import annotations

import itertools
import os
import sys
import warnings
from typing import Any

import numpy as np

from stadt.optimize._freezing import frozen_places
from stadt.runtime.memory import owner
from stadt.runtime.origins import is_ours
from stadt.runtime.structure import FIXED
from stadt.tree._layout import BadInput, Layout, describe

_MOST_VIEWS_COMPARED = 100


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the innermost line that is neither stadt's nor SciPy's."""
    frame, level = sys._getframe(), 1
    while frame.f_back and (is_ours(file := frame.f_code.co_filename) or f"{os.sep}scipy{os.sep}" in file):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def check_start(layout: Layout, frozen: Any, what: str) -> None:
    if not layout.values:
        raise BadInput(
            f"{what} holds no floats, so there is nothing to fit",
            "Pass floats, arrays or containers of them, and write 1.0 for 1.",
        )
    for place, mask in zip(layout.places, frozen_places(layout, frozen)):
        is_integer = type(place.value) is int or (type(place.value) is np.ndarray and place.value.dtype.kind == "i")
        # Deeper down, or in an object that holds arrays, an int is a size.
        if is_integer and place.skeleton == FIXED and len(place.path) == 1 and not mask.all() and _is_record(layout):
            warn_user(
                f"{describe(place.path)} in {what} is an integer, so it stays as it is. "
                "Make it a float to fit it, or name it in frozen= to say that this is meant."
            )
    _warn_of_views(layout)


def _is_record(layout: Layout) -> bool:
    """Whether the tree is a mere collection of values, and not an object with settings."""
    cls = getattr(layout.skeleton, "cls", object)
    return issubclass(cls, (dict, list, tuple)) or not any(np.ndim(leaf) for leaf in layout.values)


def _warn_of_views(layout: Layout) -> None:
    by_owner: dict[int, list[int]] = {}
    for k, leaf in enumerate(layout.values):
        if isinstance(leaf, np.ndarray):
            by_owner.setdefault(id(owner(leaf)), []).append(k)
    for views in by_owner.values():
        for a, b in itertools.combinations(views[:_MOST_VIEWS_COMPARED], 2):
            if np.shares_memory(layout.values[a], layout.values[b]):
                warn_user(
                    f"{layout.name(a)!r} and {layout.name(b)!r} share memory, but are not the same array, so they "
                    "will be fitted apart. To tie them, store one array twice, and take the view where it is used."
                )
                return
