"""What stadt knows about individual functions. Importing this package fills the tables."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules import (  # noqa: F401
    arrays,
    constants,
    conversions,
    devices,
    elementwise,
    frames,
    indexing,
    iteration,
    linalg,
    objects,
    products,
    reductions,
    scipy,
    shapes,
    standard,
)
from stadt.rules.kinds import COMPOSITES, PRIMITIVES, Primitive, can_have_rule
from stadt.rules.kinds import has_rule as has_rule
from stadt.runtime.process import uninterrupted

_FOR_ANY_OBJECT = tuple(f"{__name__}.{name}" for name in ("iteration", "objects", "questions", "standard"))

# Each module of rules for a library, and the package that it waits for, so that stadt never imports one first.
_WAITING: dict[str, str] = {
    f"scipy.{module.name}": f"scipy.{module.name.replace('_', '.')}"
    for module in pkgutil.iter_modules(scipy.__path__)
    if not module.name.startswith("_")
}
_WAITING |= {"standard.series": "pandas", "standard.assertions": "numpy.testing", "arrays.series": "numpy.polynomial"}


def load_library_rules() -> None:
    for module in [module for module, library in _WAITING.items() if library in sys.modules]:
        uninterrupted(importlib.import_module, f"{__name__}.{module}")
        _WAITING.pop(module, None)


def primitive_for(function: Any) -> Primitive | None:
    return PRIMITIVES.get(function) if can_have_rule(function) else None


def composite_for(function: Any) -> Callable[..., Any] | None:
    return COMPOSITES.get(function) if can_have_rule(function) else None


def drops_array_class(function: Any, cls: type | None) -> bool:
    """Whether the composite for `function` would treat a matrix or a masked array as a plain array."""
    is_subclass = cls is not None and issubclass(cls, np.ndarray) and cls not in (np.ndarray, np.memmap)
    is_numeric = not COMPOSITES[function].__module__.startswith(_FOR_ANY_OBJECT)
    return is_subclass and is_numeric and function not in (np.array, np.asarray, np.asanyarray, np.ndarray.__array__)
