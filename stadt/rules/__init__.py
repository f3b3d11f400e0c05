"""What stadt knows about individual functions. Importing this package fills the tables."""

from __future__ import annotations

import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from stadt.ops.record import op_for
from stadt.rules import (  # noqa: F401
    arrays,
    constants,
    conversions,
    devices,
    elementwise,
    frames,
    indexing,
    iteration,
    joining,
    linalg,
    objects,
    products,
    reductions,
    scipy,
    shapes,
    standard,
    trigonometry,
)
from stadt.rules.kinds import COMPOSITES, Primitive, can_have_rule
from stadt.rules.kinds import has_rule as has_rule
from stadt.rules.originals import unpatched
from stadt.runtime.process import uninterrupted
from stadt.runtime.subclasses import is_array_subclass

_FOR_ANY_OBJECT = tuple(f"{__name__}.{name}" for name in ("iteration", "objects", "questions", "standard"))

_FOLDER = os.path.dirname(__file__) + os.sep
_solver_folders: list[str] = []

# Each module of rules for a library, and the package that it waits for, so that stadt never imports one first.
_WAITING: dict[str, str] = {
    f"{scipy.__name__}.{module.name}": f"scipy.{module.name.replace('_', '.')}"
    for module in pkgutil.iter_modules(scipy.__path__)
    if not module.name.startswith("_")
}
_WAITING |= {f"{__name__}.standard.assertions": "numpy.testing", f"{__name__}.arrays.series": "numpy.polynomial"}


def add_solvers(package: ModuleType, modules: Mapping[str, Sequence[str]]) -> None:
    """Count a package's `modules` among the rules. Each is loaded once the library that is its key is."""
    _solver_folders.extend(folder + os.sep for folder in package.__path__)
    _WAITING.update({f"{package.__name__}.{name}": library for library, names in modules.items() for name in names})


def load_library_rules() -> None:
    if any(library in sys.modules for library in [*_WAITING.values()]):
        uninterrupted(_load_waiting)


def _load_waiting() -> None:
    with unpatched({*_WAITING.values()}):
        for module in [module for module, library in _WAITING.items() if library in sys.modules]:
            importlib.import_module(module)
            _WAITING.pop(module, None)


def is_solver_file(file: str) -> bool:
    return any(map(file.startswith, _solver_folders))


def is_rule_file(file: str) -> bool:
    return file.startswith(_FOLDER) or is_solver_file(file)


def primitive_for(function: Any) -> Primitive | None:
    return op_for(function).rule


def composite_for(function: Any) -> Callable[..., Any] | None:
    return COMPOSITES.get(function) if can_have_rule(function) else None


def drops_array_class(function: Any, cls: type | None) -> bool:
    """Whether the composite for `function` would treat a matrix or a masked array as a plain array."""
    rule = COMPOSITES[function]
    if not is_array_subclass(cls) or function in (np.array, np.asarray, np.asanyarray, np.ndarray.__array__):
        return False
    return is_rule_file(rule.__code__.co_filename) and not rule.__module__.startswith(_FOR_ANY_OBJECT)
