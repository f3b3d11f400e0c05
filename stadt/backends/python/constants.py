"""How generated code names the objects that it uses."""

from __future__ import annotations

import ast
import builtins
import cmath
import functools
import math
import operator
import sys
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, cast

import numpy as np

from stadt.backends.python.variables import Names
from stadt.ir.printer import describe_object
from stadt.ir.types import Const
from stadt.runtime.language import Namespace
from stadt.runtime.patches import as_imported

MODULES: dict[str, ModuleType] = {"np": np, "math": math, "cmath": cmath, "operator": operator}
UNPATCHED = {alias: as_imported(vars(module)) for alias, module in MODULES.items()}  # what loaded code has for each


@dataclass(frozen=True)
class Imported:
    """A member of a module that only the generated code imports."""

    module: str
    alias: str
    path: str


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def attribute(owner: ast.expr, name: str) -> ast.Attribute:
    return ast.Attribute(owner, name, ast.Load())


def _literal(value: Any) -> ast.expr | None:
    if type(value) in (int, float) and (type(value) is int or math.isfinite(value)):
        if type(value) is int and value.bit_length() > 4000:  # too long for repr
            return None
        is_negative = value < 0 or (value == 0 and math.copysign(1, value) < 0)
        return ast.UnaryOp(ast.USub(), ast.Constant(-value)) if is_negative else ast.Constant(value)
    if type(value) is complex and repr(value).endswith("j") and value.imag > 0 and math.isfinite(value.imag):
        return ast.Constant(value)
    return ast.Constant(value) if value is None or value is ... or type(value) in (bool, str, bytes) else None


class Constants:
    """Imports what has a public name, and binds the rest in the module's namespace."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.modules: set[str] = set()
        self.aliases: dict[str, str] = {}  # of the other modules
        self.imports: defaultdict[str, list[ast.alias]] = defaultdict(list)
        self.assignments: list[ast.stmt] = []
        self.namespace: dict[str, Any] = {}
        self.bound: dict[Hashable, str] = {}

    def module(self, alias: str) -> ast.expr:
        self.modules.add(alias)
        return load(alias)

    def expression(self, value: Any) -> ast.expr:
        if type(value) is Imported:
            if value.module not in self.aliases:
                self.aliases[value.module] = self.names.new(value.alias)
            return functools.reduce(attribute, value.path.split("."), cast(ast.expr, load(self.aliases[value.module])))
        if found := _literal(value) or self._public(value):
            return found
        if type(value) is range:
            bounds = (value.start, value.stop, value.step)[
                0 if value.start or value.step != 1 else 1 : 2 if value.step == 1 else 3
            ]
            return ast.Call(load("range"), [*map(self.expression, bounds)], [])
        key = Const(value)
        if key not in self.bound:
            self.bound[key] = self._bind(value)
        return load(self.bound[key])

    def _public(self, value: Any) -> ast.expr | None:
        if type(value) is float:
            special = attribute(self.module("np"), "nan" if math.isnan(value) else "inf")
            return ast.UnaryOp(ast.USub(), special) if value < 0 else special
        name = getattr(value, "__name__", None) if callable(value) else None
        if not isinstance(name, str):
            return None
        if vars(builtins).get(name) is value:
            return load(name)
        for alias, module in MODULES.items():
            if vars(module).get(name) is value is vars(UNPATCHED[alias]).get(name):
                return attribute(self.module(alias), name)
        return attribute(attribute(self.module("np"), "linalg"), name) if vars(np.linalg).get(name) is value else None

    def _bind(self, value: Any) -> str:
        if (
            isinstance(value, (np.dtype, np.number, np.bool_))
            and np.result_type(value).kind in "biufc"
            and np.result_type(value).isbuiltin
        ):
            cls = self.expression(np.result_type(value).type)
            made = (
                ast.Call(self.expression(np.dtype), [cls], [])
                if isinstance(value, np.dtype)
                else ast.Call(cls, [self.expression(value.item())], [])
            )
            if isinstance(value, np.dtype) or not isinstance(value.item(), np.generic):
                name = self.names.new(value.name if isinstance(value, np.dtype) else "number")
                self.assignments.append(ast.Assign([ast.Name(name, ast.Store())], made))
                return name
        if isinstance(value, Namespace):
            hint = str(vars(value).get("__name__", "module")).rpartition(".")[2].strip("_")
        else:
            hint = describe_object(value).rpartition(".")[2]
        name = self.names.new(hint if len(hint) < 40 and hint.strip("<>").isidentifier() else type(value).__name__)
        home = getattr(value, "__module__", None) if callable(value) else None
        if isinstance(home, str) and home.startswith("stadt.") and vars(sys.modules[home]).get(hint) is value:
            self.imports[home].append(ast.alias(hint, None if name == hint else name))
        else:
            self.namespace[name] = value
        return name

    def header(self) -> list[ast.stmt]:
        modules = [(MODULES[alias].__name__, alias) for alias in sorted(self.modules)] + [*self.aliases.items()]
        return [
            *(ast.Import([ast.alias(name, None if name == alias else alias)]) for name, alias in modules),
            *(ast.ImportFrom(home, aliases, 0) for home, aliases in sorted(self.imports.items())),
            *self.assignments,
        ]
