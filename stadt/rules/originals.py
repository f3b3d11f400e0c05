"""A library's own functions, for rules that are loaded while the user has patched some of them."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from stadt.runtime.introspection import name_of


@functools.cache
def _sources(package: ModuleType) -> list[tuple[str | None, str, str]]:
    """The module, the name and the alias of what `package` imports from its parts, or with None, defines itself."""
    found: list[tuple[str | None, str, str]] = []
    for node in ast.parse("".join(linecache.getlines(vars(package).get("__file__") or ""))).body:
        if isinstance(node, ast.ImportFrom) and node.level == 1:
            found += [(f"{package.__package__}.{node.module}", a.name, a.asname or a.name) for a in node.names]
        elif isinstance(node, ast.FunctionDef) and node.name in vars(package).get("__all__", ()):
            found.append((None, node.name, node.name))
    return found


def _out_of_reach() -> Any:
    """Takes the rule of a function that only its patch still knows. That is then compiled from its source."""
    return lambda *args, **keywords: None


def _originals(package: ModuleType) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for module, name, alias in _sources(package):
        part = {name: _out_of_reach()} if module is None else getattr(sys.modules.get(module), "__dict__", {})
        aliases = {key: key for key in part.get("__all__", part)} if name == "*" else {alias: name}
        found |= {key: part[source] for key, source in aliases.items() if source in part}
    return found


def _is_own(value: Any, name: str, package: ModuleType) -> bool:
    """A library may wrap a function after importing it. A patch comes from elsewhere, or has another name."""
    home = value.__globals__.get("__name__", "") if type(value) is FunctionType else ""
    return name_of(value) == name and home.partition(".")[0] == package.__name__.partition(".")[0]


@contextlib.contextmanager
def unpatched(libraries: Iterable[str]) -> Iterator[None]:
    """Put the originals back for a moment, so that no rule is attached to a patch."""
    packages = [sys.modules[library] for library in libraries if library in sys.modules]
    patches = [
        (vars(package), name, original, found)
        for package in packages
        for name, original in _originals(package).items()
        if callable(original)
        and (found := vars(package).get(name, original)) is not original
        and not _is_own(found, name, package)
    ]
    for variables, name, original, _ in patches:
        variables[name] = original
    try:
        yield
    finally:
        for variables, name, original, patch in patches:
            if variables.get(name) is original:  # unless another thread has patched it anew
                variables[name] = patch
