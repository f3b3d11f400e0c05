"""What stadt knows about individual functions. Importing this package fills the tables."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

from stadt.rules import (  # noqa: F401
    constants,
    conversions,
    elementwise,
    indexing,
    iteration,
    objects,
    products,
    reductions,
    shapes,
)
from stadt.rules.kinds import COMPOSITES, PRIMITIVES, Primitive, can_have_rule

# A library's rules are loaded once the user has imported it, so that stadt never imports it first.
_WAITING: dict[str, str] = {}


def load_library_rules() -> None:
    for library in [name for name in _WAITING if name in sys.modules]:
        importlib.import_module(f"{__name__}.{_WAITING[library]}")
        del _WAITING[library]


def primitive_for(function: Any) -> Primitive | None:
    return PRIMITIVES.get(function) if can_have_rule(function) else None


def composite_for(function: Any) -> Callable[..., Any] | None:
    return COMPOSITES.get(function) if can_have_rule(function) else None
