"""Types read off the objects that exist when a function is entered, each backed by a fact.

Data is loaded, never folded. Until something may have changed the heap a load gives what it would
have given on entry, so it is done there, once, and out of every loop.
"""

from __future__ import annotations

import dis
import functools
import itertools
import os
import sys
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.errors import Location
from stadt.frontend.source import nested_codes
from stadt.ir.nodes import Call, Effect, Value, constant
from stadt.ir.types import INT, NUMBER_CLASSES, Const, Instance, type_of
from stadt.rules import has_rule
from stadt.rules.arrays.standard_draws import METHODS
from stadt.rules.kinds import can_have_rule
from stadt.rules.references import class_attribute
from stadt.runtime.introspection import is_instance
from stadt.runtime.language import MISSING, Marker, Namespace
from stadt.runtime.structure import is_heap_class
from stadt.specialise.heap.facts import (
    Argument,
    Attribute,
    Fact,
    HasKeys,
    HasLength,
    HasType,
    Item,
    Known,
    Lacks,
    Path,
    known,
)

_CODE_CLASSES = (
    type, types.ModuleType, types.CodeType, types.MethodDescriptorType, types.WrapperDescriptorType,
    np.ufunc, type(np.sum), np.dtype, Namespace, Marker, property,
)  # fmt: skip
_namespaces: dict[int, Namespace] = {}


def namespace_of(variables: dict[str, Any]) -> Namespace:
    if id(variables) not in _namespaces:
        _namespaces[id(variables)] = Namespace(variables)
    return _namespaces[id(variables)]


def is_fixed_code(running: Sequence[types.CodeType]) -> bool:
    """Whether the innermost of these functions is NumPy's or SciPy's."""
    return bool(running) and running[-1].co_filename.startswith(_fixed_folders("scipy" in sys.modules))


@functools.cache
def _fixed_folders(with_scipy: bool) -> tuple[str, ...]:
    return tuple(sys.modules[name].__path__[0] + os.sep for name in ("numpy", "scipy")[: 1 + with_scipy])


def is_code(value: Any) -> bool:
    """Whether compiled code may depend on this very object."""
    if type(value) is types.FunctionType:
        return "<" not in value.__code__.co_qualname or has_rule(value)
    if issubclass(type(value), types.BuiltinFunctionType):
        return isinstance(value.__self__, (types.ModuleType, type, type(None)))
    if is_instance(value, _CODE_CLASSES) or value is None or value is ... or value is NotImplemented:
        return True
    if type(value).__name__ in ("ufunc", "_GUFunc") and type(value).__module__.startswith("cupy"):
        return True
    return getattr(type(value), "_is_code", False) or has_rule(value) or (can_have_rule(value) and value in METHODS)


def python_function(callee: Any) -> Any:
    """The function that a Numba or stadt wrapper stands for, or else `callee` itself."""
    is_wrapper = type(callee).__module__.startswith(("numba.core.registry", "stadt."))
    return getattr(callee, "py_func", callee) if is_wrapper else callee


def is_literal(value: Any) -> bool:
    return type(value) in NUMBER_CLASSES or type(value) in (str, bytes, range)


def _functions_in(variables: dict[str, Any]) -> Iterator[Any]:
    for value in list(variables.values()):
        for member in vars(value).values() if is_instance(value, type) else (value,):
            while is_instance(member, (types.FunctionType, staticmethod, classmethod)):
                if is_instance(member, types.FunctionType):
                    yield member
                member = getattr(member, "__wrapped__", None)


@functools.lru_cache(maxsize=4096)
def _rebound_by(root: types.CodeType) -> frozenset[str]:
    changes = {dis.opmap["STORE_GLOBAL"], dis.opmap["DELETE_GLOBAL"]}
    codes = (code for code in (root, *nested_codes(root)) if not changes.isdisjoint(code.co_code[::2]))
    return frozenset(step.argval for code in codes for step in dis.get_instructions(code) if step.opcode in changes)


def is_rebound(variables: dict[str, Any], name: str, running: Sequence[types.CodeType]) -> bool:
    """Whether some function of a module, or one that is running, may assign to this global."""
    roots = [*running, *(f.__code__ for f in _functions_in(variables) if f.__globals__ is variables)]
    return any(name in _rebound_by(root) or "globals" in root.co_names for root in roots) or any(
        name in _attributes_set_by(root) for root in running
    )


@functools.lru_cache(maxsize=4096)
def _attributes_set_by(code: types.CodeType) -> frozenset[str]:
    """As in `settings.rate = ...`, where `settings` is a global and so may be a module."""
    steps = itertools.pairwise(step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    return frozenset(b.argval for a, b in steps if (a.opname, b.opname) == ("LOAD_GLOBAL", "STORE_ATTR"))


@dataclass(frozen=True)
class Witness:
    path: Path
    value: Any


class Witnesses:
    def __init__(self) -> None:
        self.facts: dict[Fact, None] = {}
        self.loads: list[Call] = []
        self.seen: dict[Value, Witness] = {}
        self.by_path: dict[Path, Value] = {}

    def assume(self, fact: Fact) -> None:
        self.facts[fact] = None

    def of(self, value: Value) -> Witness | None:
        return Witness(known(value.constant), value.constant) if value.is_constant else self.seen.get(value)

    def _observe(self, path: Path, found: Any, name: str | None) -> Value:
        value = constant(found) if is_code(found) else Value(type_of(found), name)
        self.assume(HasType(path, value.type))
        self.seen[value] = Witness(path, found)
        self.by_path[path] = value
        return value

    def argument(self, position: int, found: Any, name: str | None) -> tuple[Value, Value]:
        """The parameter, and the value to use for it, which may be a constant."""
        value = self._observe(Argument(position), found, name)
        return (Value(Instance(type(found)), name) if value.is_constant else value), value

    def load(self, path: Path, found: Any, how: tuple[Any, Value, Any], location: Location | None) -> Value:
        """What `path` leads to. `how` is the function, the object and the key that fetch it."""
        if path not in self.by_path:
            function, parent, key = how
            name = key if isinstance(key, str) and key.isidentifier() and not key.startswith("__") else None
            value = self._observe(path, found, None if name == "cell_contents" else name)
            if not value.is_constant:
                self.loads.append(
                    Call((value,), constant(function), (parent, constant(key)), (), Effect.LOAD, location)
                )
        return self.by_path[path]

    def attribute(self, parent: Value, name: str, location: Location | None) -> Value:
        witness = self.of(parent)
        assert witness is not None
        return self.load(Attribute(witness.path, name), getattr(witness.value, name), (getattr, parent, name), location)

    def item(self, parent: Value, key: Any, getitem: Any, location: Location | None) -> Value:
        witness = self.seen[parent]
        return self.load(Item(witness.path, key), witness.value[key], (getitem, parent, key), location)

    def length(self, parent: Value, location: Location | None) -> Value:
        """What it was on entry, which may differ from call to call."""
        value = Value(INT)
        self.loads.append(Call((value,), constant(len), (parent,), (), Effect.LOAD, location))
        return value

    def keys(self, parent: Value) -> list[Any]:
        """The keys of a dict, or the positions in a sequence."""
        witness = self.seen[parent]
        if isinstance(witness.value, dict):
            self.assume(HasKeys(witness.path, tuple(witness.value)))
            return list(witness.value)
        self.assume(HasLength(witness.path, len(witness.value)))
        return list(range(len(witness.value)))

    def pin(self, value: Value) -> Value:
        """A string, bool or int as a constant, at the price of compiling again for another."""
        witness = self.seen.get(value)
        if witness is None or value.is_constant or type(witness.value) not in (str, bool, int):
            return value
        self.assume(HasType(witness.path, Const(witness.value)))
        return constant(witness.value)

    def class_member(self, cls: type, name: str, after: type | None = None) -> Any:
        """What `cls` inherits under `name`, or MISSING. Only code is pinned; data must still be loaded."""
        bases = cls.__mro__ if after is None else cls.__mro__[cls.__mro__.index(after) + 1 :]
        if is_heap_class(cls) and len(cls.__mro__) > 2:
            self.assume(HasType(Attribute(known(cls), "__mro__"), Const(cls.__mro__)))
        for base in bases:
            table: Path = Attribute(Known(Const(base)), "__dict__")
            changeable = is_heap_class(base)
            if name not in vars(base):
                if changeable:
                    self.assume(Lacks(table, name))
                continue
            member = vars(base)[name]
            if changeable:
                has_behaviour = class_attribute(type(member), "__get__") is not MISSING
                data = type_of(member) if type(member) is np.ndarray else Instance(type(member))
                self.assume(HasType(Item(table, name), Const(member) if has_behaviour else data))
            return member
        return MISSING
