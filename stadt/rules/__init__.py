"""What stadt knows about individual functions. Importing this package fills the tables."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from stadt.rules import (  # noqa: F401
    arrays,
    constants,
    conversions,
    elementwise,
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

# Each module of SciPy rules, and the package that it waits for, so that stadt never imports SciPy first.
_WAITING: dict[str, str] = {
    f"scipy.{module.name}": f"scipy.{module.name.replace('_', '.')}"
    for module in pkgutil.iter_modules(scipy.__path__)
    if not module.name.startswith("_")
}


def load_library_rules() -> None:
    for module in [module for module, library in _WAITING.items() if library in sys.modules]:
        importlib.import_module(f"{__name__}.{module}")
        _WAITING.pop(module, None)


def primitive_for(function: Any) -> Primitive | None:
    return PRIMITIVES.get(function) if can_have_rule(function) else None


def composite_for(function: Any) -> Callable[..., Any] | None:
    return COMPOSITES.get(function) if can_have_rule(function) else None


def has_rule(function: Any) -> bool:
    return can_have_rule(function) and (function in PRIMITIVES or function in COMPOSITES)
