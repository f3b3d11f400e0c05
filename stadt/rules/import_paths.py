"""How a user can spell a library's function. A function in C often knows neither its module nor its class."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from stadt.runtime.introspection import is_instance, name_of, stored_attribute
from stadt.runtime.packages import is_extension, scope_of


@dataclass(frozen=True)
class ImportPath:
    module: str
    attribute: str
    is_incidental: bool  # the module only imports it for its own use

    def __str__(self) -> str:
        return f"{self.module}.{self.attribute}".removeprefix("builtins.")

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def is_public(self) -> bool:
        return not any(part.startswith("_") for part in str(self).split("."))


def _is_reachable(name: str, module: ModuleType) -> bool:
    """A package may hide a module of its own behind a function of the same name."""
    root, *parts = name.split(".")
    return functools.reduce(stored_attribute, parts, sys.modules.get(root)) is module


def _paths(definition: Any) -> Iterator[ImportPath]:
    """In its own package, since others that import it make no promise to go on doing so."""
    name = name_of(definition)
    modules = {key: module for key, module in sys.modules.copy().items() if is_instance(module, ModuleType)}
    holders = {key: module for key, module in modules.items() if scope_of(module).get(name) is definition}
    homes = {key for key, module in holders.items() if is_extension(scope_of(module))}
    homes.add(str(getattr(definition, "__module__", None)))
    packages = {home.partition(".")[0].lstrip("_") for home in homes}
    for key, module in holders.items():
        if key.partition(".")[0].lstrip("_") in packages and key != "__main__" and _is_reachable(key, module):
            is_exported = "__path__" in scope_of(module) or name in scope_of(module).get("__all__", ())
            yield ImportPath(key, name, not is_exported and key not in homes)


def _paths_of_method(function: Any, cls: type) -> Iterator[ImportPath]:
    name = name_of(function)
    for base in cls.__mro__:
        member = inspect.getattr_static(base, name, None)
        if member is function or stored_attribute(member, "__func__") is function:
            yield from (replace(path, attribute=f"{path.attribute}.{name}") for path in _paths(base))


def import_path(function: Any, first: Any = None) -> ImportPath | None:
    """The shortest, and a public one if there is any. A method is looked for in the class of its `first` argument."""
    paths = [*_paths(function)] or [*_paths_of_method(function, type(first))]
    return min(paths, key=lambda path: (not path.is_public, path.is_incidental, len(path.module)), default=None)
