"""An index of each loaded package: the variables of its modules, classes and functions, and what it imports."""

from __future__ import annotations

import dis
import functools
import gc
import itertools
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from stadt.runtime.introspection import instance_dict
from stadt.runtime.origins import globals_of, is_fixed, is_library, is_users
from stadt.runtime.summaries import MODULE_FINDERS, imported_by, reads_any_module, summary_of

DEFINITIONS = (types.FunctionType, type, types.ModuleType)
_WRAPPERS = (staticmethod, classmethod, property, functools.cached_property, functools.partialmethod)
_CONSTANTS = (str, bytes, int, float, types.BuiltinFunctionType, types.MemberDescriptorType, *DEFINITIONS, *_WRAPPERS)
_STORE_GLOBAL, _IMPORT_NAME = dis.opmap["STORE_GLOBAL"], dis.opmap["IMPORT_NAME"]
_MOST_FUNCTIONS = 800  # in a package that is not large
_indexed: dict[str, Package] = {}


class Variable(NamedTuple):
    """`scope[name]`. A cell or a default has a scope of its own, and is known by the `code` that uses it."""

    scope: dict[str, Any]
    name: str
    code: types.CodeType | None = None


def scope_of(definition: Any) -> dict[str, Any]:
    """The dictionary itself, also for a class, which shows only a view of it."""
    if issubclass(type(definition), type):
        return gc.get_referents(vars(definition))[0]  # type: ignore[no-any-return]
    return object.__getattribute__(definition, "__dict__")  # type: ignore[no-any-return]


def package_name(definition: Any) -> str:
    return str(globals_of(definition).get("__name__")).partition(".")[0]


def _modules_of(package: str) -> list[Any]:
    loaded = (module for name, module in sys.modules.copy().items() if name.partition(".")[0] == package)
    return [module for module in loaded if issubclass(type(module), types.ModuleType)]


def users_modules() -> list[Any]:
    return _users_modules(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _users_modules(loaded: int) -> list[Any]:
    modules = (module for module in sys.modules.copy().values() if issubclass(type(module), types.ModuleType))
    return [module for module in modules if is_users(module) and not is_fixed(module)]


class Package:
    def __init__(self, name: str) -> None:
        self.name = name
        self.modules = _modules_of(name)
        self.definitions: dict[int, Any] = {}
        self.imports: set[str] = set()
        self._modules_loaded = len(sys.modules)
        pending = list(self.modules)
        for item in pending:
            if issubclass(type(item), _WRAPPERS):
                pending += [p for p in gc.get_referents(item, instance_dict(item)) if callable(p)]
            elif not issubclass(type(item), DEFINITIONS):
                if type(item).__dictoffset__ and not issubclass(type(item), _CONSTANTS):
                    pending.append(type(item))
            elif id(item) not in self.definitions and not is_fixed(item):
                if (home := package_name(item)) == name:
                    self.definitions[id(item)] = item
                    pending += _parts(item)
                else:
                    self.imports.add(home)
        self.functions = [item for item in self.definitions.values() if type(item) is types.FunctionType]
        self.has_many_functions = len(self.functions) > _MOST_FUNCTIONS
        self.has_extensions = any(is_extension(globals_of(module)) for module in self.modules)
        # A project's own source is followed in full, however much there is of it.
        self.is_large = self.has_many_functions and is_library(self.functions[0].__code__.co_filename)
        self._scopes = [scope_of(item) for item in (self.modules if self.is_large else self.definitions.values())]
        self._values = self._current_values()

    def _current_values(self) -> list[Any]:
        """Of a large package, only what shows that a module was loaded again."""
        return [scope.get("__spec__") for scope in self._scopes] if self.is_large else gc.get_referents(*self._scopes)

    def has_grown(self) -> bool:
        """Whether more of its modules have been imported."""
        if self._modules_loaded == len(sys.modules):
            return False
        if _modules_of(self.name) != self.modules:
            return True
        self._modules_loaded = len(sys.modules)
        return False

    def was_redefined(self) -> bool:
        """Whether it has a new name, or one that now means another definition or another kind of data."""
        now = self._current_values()
        changes = itertools.compress(zip(self._values, now), map(operator.is_not, self._values, now))
        return len(now) != len(self._values) or any(
            self.is_large or type(old) is not type(new) or issubclass(type(new), (*DEFINITIONS, *_WRAPPERS))
            for old, new in changes
        )

    def _using(self, opcode: int) -> Iterator[types.FunctionType]:
        """Summarising every function of a large package would take seconds."""
        return (function for function in self.functions if opcode in function.__code__.co_code[::2])

    @functools.cached_property
    def _named(self) -> set[str]:
        """The loaded modules that it names, at the top of a module or in a function."""
        loaded = {name for name in sys.modules.copy() if "." not in name} - sys.stdlib_module_names - {self.name}
        found = set(self.imports)
        for function in self._using(_IMPORT_NAME):
            if any(name.partition(".")[0] in loaded - found for name in function.__code__.co_names):
                found.update(loaded.intersection(imported_by(function)))
        return {name for name in found & loaded if not is_fixed(sys.modules[name])}

    @property
    def dependencies(self) -> set[str]:
        return self._named - {"__main__"}

    @functools.cached_property
    def may_read_script(self) -> bool:
        """Whether it imports `__main__`, or may find it or another of the user's modules by a text."""
        finders = [f.__code__ for f in self.functions if not MODULE_FINDERS.isdisjoint(f.__code__.co_names)]
        is_named = "__main__" in self._named or any("__main__" in code.co_consts for code in finders)
        return is_named or (not self.is_large and any(map(reads_any_module, finders)))

    @functools.cached_property
    def rebound(self) -> list[Variable]:
        """The globals that its own functions assign."""
        functions = self._using(_STORE_GLOBAL)
        return [Variable(f.__globals__, name) for f in functions for name in sorted(summary_of(f.__code__).rebound)]

    @functools.cached_property
    def variables(self) -> list[Variable]:
        """Those that hold data which could change, or None."""
        found = []
        for item in self.definitions.values():
            found += [Variable(scope, name) for scope in [scope_of(item)] for name in scope if name[:2] != "__"]
            if type(item) is types.FunctionType:
                parts = (*(item.__closure__ or ()), *(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values())
                found += [Variable({"": part}, "", item.__code__) for part in parts if _holds_data(part)]
        return [v for v in found if v.name != "_abc_impl" and not _is_constant(type(v.scope[v.name]))]


def is_extension(variables: dict[str, Any]) -> bool:
    """Whether these are the globals of a module that was compiled to machine code. cffi's only serves others."""
    return str(variables.get("__file__")).endswith((".so", ".pyd")) and variables.get("__name__") != "_cffi_backend"


def is_compiled_function(cls: type) -> bool:
    """Cython's functions refer to their modules' globals, as Python's do."""
    return cls.__name__ in ("cython_function_or_method", "fused_cython_function")


def _is_constant(cls: type) -> bool:
    return issubclass(cls, _CONSTANTS) or is_compiled_function(cls)


def _holds_data(part: Any) -> bool:
    if type(part) is types.CellType:
        return not any(issubclass(type(value), (str, *DEFINITIONS)) for value in gc.get_referents(part))
    return part is not None


def _parts(definition: Any) -> list[Any]:
    parts = [value for name, value in scope_of(definition).copy().items() if name != "__builtins__"]
    if type(definition) is types.FunctionType:
        return [*parts, *gc.get_referents(*definition.__closure__ or ())]
    return [*parts, *definition.__bases__] if issubclass(type(definition), type) else parts


def package_named(name: str, afresh: bool = False) -> Package:
    """With `afresh`, the index is compared with the package, which costs too much to do for every call."""
    package = _indexed.get(name)
    if package is None or package.has_grown() or (afresh and package.was_redefined()):
        package = _indexed[name] = Package(name)
    return package


def is_in_package(definition: Any) -> bool:
    """And not in a script, a lone module or a fixed package."""
    return bool(globals_of(definition).get("__package__")) and not is_fixed(definition)


def is_in_large_package(definition: Any) -> bool:
    return is_in_package(definition) and package_named(package_name(definition)).is_large
