"""Writes out the objects that generated code refers to, as imports, data and copies of stadt's helpers."""

from __future__ import annotations

import ast
import contextvars
import dis
import inspect
import logging
import sys
import textwrap
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from stadt.cli import standalone
from stadt.errors import StadtError
from stadt.rules.catalogue import public_name
from stadt.runtime import contexts, devices
from stadt.runtime.memory import address, owner
from stadt.runtime.origins import is_ours

_MOST_ELEMENTS = 100_000
_STAND_INS: dict[Any, Any] = {
    contexts.enter_context: standalone.enter_context,
    contexts.leave_context: standalone.leave_context,
    devices.is_on_gpu: standalone.is_on_gpu,
}
_LITERALS = (type(None), type(...), bool, int, str, bytes)


class Unportable(Exception):
    """An object that no text can stand for. Its argument says what it is."""


def _is_available(path: str) -> bool:
    return path.partition(".")[0] in {"numpy", "scipy", *sys.stdlib_module_names}


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        yield from _global_names(inner) if isinstance(inner, CodeType) else ()


def _bare_definition(function: FunctionType) -> ast.FunctionDef:
    definition = ast.parse(textwrap.dedent(inspect.getsource(function.__code__))).body[0]
    if not isinstance(definition, ast.FunctionDef):
        raise Unportable("a lambda")
    definition.decorator_list = []
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return definition


def _call(function: ast.expr, *args: ast.expr, **keywords: ast.expr) -> ast.expr:
    return ast.Call(function, list(args), [ast.keyword(name, value) for name, value in keywords.items()])


class Bundle:
    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self.imports = {"import numpy as np"}
        self.definitions: list[ast.stmt] = []
        self.names: dict[int, str] = {}
        self.variables: dict[int, tuple[Any, ast.Assign]] = {}  # arrays, lists and dicts, each with its definition
        self.blocks: dict[int, str] = {}  # the names of the memory that several of them view

    def new_name(self, hint: str) -> str:
        while hint in self.taken:
            hint += "_"
        self.taken.add(hint)
        return hint

    def bind(self, name: str, value: Any) -> None:
        """Make `name` stand for `value`."""
        if isinstance(value, FunctionType) and is_ours(value.__code__.co_filename) and id(value) not in self.names:
            self._copy(value, name)
        else:
            self.assign(name, self.expression(value))

    def assign(self, name: str, value: ast.expr) -> ast.Assign:
        definition = ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)
        self.definitions.append(definition)
        return definition

    def named(self, hint: str, value: Any) -> str:
        if id(value) not in self.names:
            name = self.new_name(hint)
            self.bind(name, value)
            self.names[id(value)] = name
        return self.names[id(value)]

    def _copy(self, original: FunctionType, name: str) -> None:
        self.names[id(original)] = name
        function: Any = _STAND_INS.get(original, original)
        definition = _bare_definition(function)
        cells = zip(function.__code__.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()))
        used = {
            key: function.__globals__[key] for key in _global_names(function.__code__) if key in function.__globals__
        }
        renamed = {
            key: "np" if value is np or value is devices.cp else self.named(key, value)
            for key, value in (*used.items(), *cells)
        }
        for node in ast.walk(definition):
            if isinstance(node, ast.Name):
                node.id = renamed.get(node.id, node.id)
        keyword_defaults = function.__kwdefaults__ or {}
        definition.args.defaults = [*map(self.expression, function.__defaults__ or ())]
        definition.args.kw_defaults = [
            self.expression(keyword_defaults[a.arg]) if a.arg in keyword_defaults else None
            for a in definition.args.kwonlyargs
        ]
        definition.name = name
        self.definitions.append(definition)

    def _imported(self, path: str) -> ast.expr:
        module = path
        while module and module not in sys.modules:
            module = module.rpartition(".")[0]
        if path.startswith("numpy"):
            path = "np" + path.removeprefix("numpy")
        elif module:
            self.imports.add(f"import {module}")
        return ast.parse(path, mode="eval").body

    def expression(self, value: Any) -> ast.expr:
        if isinstance(value, ModuleType):
            return self._module(value)
        if value is StadtError:
            return ast.Name("ValueError", ast.Load())
        if isinstance(value, FunctionType) and is_ours(value.__code__.co_filename):
            return ast.Name(self.named(value.__name__, value), ast.Load())
        if isinstance(value, contextvars.ContextVar):
            return _call(self._imported("contextvars.ContextVar"), ast.Constant(value.name))
        if isinstance(value, logging.Logger):
            return _call(self._imported("logging.getLogger"), ast.Constant(value.name))
        if not callable(value):
            return self._data(value)
        path = public_name(value)
        if path is None or ("." in path and not _is_available(path)):
            raise Unportable(f"{getattr(value, '__qualname__', type(value).__name__)}, which is not NumPy's or SciPy's")
        return self._imported(path)

    def _module(self, module: ModuleType) -> ast.expr:
        if not _is_available(module.__name__):
            raise Unportable(f"the module {module.__name__}")
        return self._imported(module.__name__)

    def variable(self, hint: str, value: Any) -> ast.expr:
        """Data that the code may change. It is defined once, so that a write is seen under each of its names."""
        if type(value) is tuple:
            return ast.Tuple([self.variable(hint, item) for item in value], ast.Load())
        if type(value) not in (np.ndarray, list, dict):
            return self.expression(value)
        if id(value) not in self.names:
            name = self.new_name(hint)
            self.variables[id(value)] = value, self.assign(name, self._contents(hint, value))
            self.names[id(value)] = name
            if type(value) is np.ndarray:
                self._join_views(value)
        return ast.Name(self.names[id(value)], ast.Load())

    def _contents(self, hint: str, value: Any) -> ast.expr:
        if type(value) is np.ndarray:
            return self._data(value)
        items = [self.variable(hint, item) for item in (value.values() if type(value) is dict else value)]
        return ast.Dict([*map(self.expression, value)], items) if type(value) is dict else ast.List(items, ast.Load())

    def _join_views(self, array: Any) -> None:
        """Define the arrays that overlap this one as views of one block of memory."""
        arrays = [pair for pair in self.variables.values() if type(pair[0]) is np.ndarray]
        overlapping = [pair for pair in arrays if np.may_share_memory(pair[0], array)]
        if len(overlapping) < 2:
            return
        whole = owner(array)
        if not whole.flags.forc or any(owner(view) is not whole for view, _ in overlapping):
            raise Unportable("arrays that share memory which no array owns")
        if id(whole) not in self.blocks:
            self.blocks[id(whole)] = self.new_name("memory")
            self.assign(self.blocks[id(whole)], self._data(whole))
            self.definitions.insert(0, self.definitions.pop())
        for view, definition in overlapping:
            shape, offset, strides = map(self._data, (view.shape, address(view) - address(whole), view.strides))
            block = ast.Name(self.blocks[id(whole)], ast.Load())
            definition.value = _call(self.expression(np.ndarray), shape, self._data(view.dtype), block, offset, strides)

    def _data(self, value: Any) -> ast.expr:
        cls = type(value)
        if cls in _LITERALS or (cls is float and np.isfinite(value)):
            return ast.Constant(value)
        if cls in (float, complex):
            return _call(ast.Name(cls.__name__, ast.Load()), ast.Constant(repr(value)))
        if cls in (tuple, list):
            return (ast.Tuple if cls is tuple else ast.List)([*map(self.expression, value)], ast.Load())
        if cls is dict:
            return ast.Dict([*map(self.expression, value)], [*map(self.expression, value.values())])
        if cls in (slice, range):
            return _call(self.expression(cls), *map(self.expression, (value.start, value.stop, value.step)))
        if isinstance(value, np.dtype) and value.kind in "biufc":
            return _call(self.expression(np.dtype), ast.Constant(value.name))
        is_numeric = (cls is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc"
        if not is_numeric or isinstance(value.flat[0] if value.size else 0, (np.longdouble, np.clongdouble)):
            raise Unportable(f"a {cls.__name__} object")
        if value.size > _MOST_ELEMENTS:
            raise Unportable(f"an array of over {_MOST_ELEMENTS:,} elements")
        if cls is not np.ndarray:
            return _call(self.expression(cls), self._data(value.item()))
        if not value.size:
            return _call(self.expression(np.zeros), self._data(value.shape), ast.Constant(value.dtype.name))
        order = {"order": ast.Constant("F")} if np.isfortran(value) else {}
        return _call(self.expression(np.array), self._data(value.tolist()), ast.Constant(value.dtype.name), **order)
