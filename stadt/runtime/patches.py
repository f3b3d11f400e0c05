"""Keeps a patched function out of stadt's own code, and notices one that compiled code has inlined."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.runtime.language import MISSING


def _frozen(module: ModuleType) -> ModuleType:
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module))
    return copy


_AS_IMPORTED = {id(vars(module)): _frozen(module) for module in (np, math, cmath, operator)}


def as_imported(variables: dict[str, Any]) -> ModuleType | None:
    """A module of NumPy's or Python's arithmetic, as it was when stadt was imported."""
    return _AS_IMPORTED.get(id(variables))


class Bindings:
    """Names in modules and classes, with what each stood for while compiling."""

    _is_code = _holds_only_code = True

    def __init__(self) -> None:
        self.entries: list[tuple[Mapping[str, Any], str, Any]] = []

    def add(self, table: Mapping[str, Any], name: str) -> None:
        found = table.get(name, MISSING)
        if found is MISSING or not any(name == other and found is value for _, other, value in self.entries):
            self.entries.append((table, name, found))


def require_unpatched(bindings: Bindings) -> None:
    for table, name, value in bindings.entries:
        if table.get(name, MISSING) is not value:
            raise StadtError(
                f"{name} was replaced during this call, by code that stadt did not compile",
                "Patch it in a `with` statement, or before the call.",
            )
