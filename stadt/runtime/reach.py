"""Whether a call could meet an active number. If it cannot, it runs untouched."""

from __future__ import annotations

import contextvars
import ctypes
import dis
import functools
import gc
import itertools
import sys
import types
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from stadt.runtime.devices import is_on_gpu
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import EXPORTERS
from stadt.runtime.origins import is_generated, is_library, is_ours
from stadt.runtime.pointers import could_follow_pointers, point_at_active

_ATOMS = frozenset({int, bool, str, bytes, type(None), range, type(...), types.CodeType, np.ufunc})
_NUMBERS = (float, complex, np.generic)


def reaches_active(ledger: Ledger, roots: Iterable[Any], budget: float = float("inf")) -> bool:
    """Walk containers, attributes, cells and named globals. A walk that outruns `budget` says yes."""
    pending, seen = list(roots), {}
    for item in pending:  # breadth first: an active argument is found before any large structure
        if type(item) in _ATOMS or id(item) in seen:
            continue
        if isinstance(item, _NUMBERS) or (type(item) is np.ndarray and item.dtype != object):
            if ledger.is_active(item):
                return True
            continue
        if (isinstance(item, (np.ndarray, *EXPORTERS)) or ledger.on_device) and ledger.is_active(item):
            return True
        if id(item) in ledger.cached and ledger.results_of(item):
            return True
        seen[id(item)] = item
        if type(item) in (list, tuple, dict) and len(item) > budget:
            return True
        pending += neighbours(item)
        if len(pending) > budget:
            return True
    return bool(ledger.buffers) and could_follow_pointers(seen) and point_at_active(ledger, pending)


def neighbours(item: Any) -> Iterable[Any]:
    if type(item) in weakref.ProxyTypes:
        return [item.__repr__.__self__]
    if isinstance(item, types.FunctionType):
        return _named_by(item)
    if isinstance(item, type):
        return [*vars(item).values(), *item.__bases__] if is_users(item.__module__) else ()
    if isinstance(item, types.ModuleType):
        return _variables(vars(item)) if is_users(item.__name__) else ()
    if isinstance(item, Ledger):
        return item.every_shadow()
    if isinstance(item, np.ndarray):
        return [*(item.flat if item.dtype == object else ()), getattr(item, "__dict__", None)]
    if isinstance(item, contextvars.ContextVar):
        return [item.get(None)]
    if isinstance(item, weakref.ref):
        return [item()]
    if isinstance(item, np.flatiter):
        return [item.base]
    if isinstance(item, np.nditer):
        return item.operands
    if isinstance(item, np.broadcast):
        return item.iters
    if isinstance(item, types.FrameType) or getattr(type(item), "_holds_only_code", False) or is_on_gpu(item):
        return ()
    return gc.get_referents(item)


def is_users(module_name: str) -> bool:
    if module_name in sys.builtin_module_names:
        return False
    file = getattr(sys.modules.get(module_name), "__file__", None) or ""
    return not (is_library(file) or is_ours(file))


def _named_by(function: types.FunctionType) -> list[Any]:
    found = [function.__closure__, function.__defaults__, function.__kwdefaults__]
    file = function.__code__.co_filename
    if is_library(file) or (is_ours(file) and not is_generated(file)):
        return [*found, ctypes] if function.__module__ == "ctypes" else found
    names = _names(function.__code__)
    given = (function.__globals__.get(name) for name in _used_whole(function.__code__))
    passed_on = {value for value in given if isinstance(value, types.ModuleType)}
    scopes, visited = [function.__globals__, sys.modules], set()  # the second for imports in its body
    for scope in scopes:
        is_open = scope is function.__globals__ and ("globals" in names or "modules" in names)
        for value in _variables(scope) if is_open else (scope[name] for name in names if name in scope):
            if not isinstance(value, types.ModuleType) or value in passed_on or value is ctypes:
                found.append(value)
            elif value not in visited and is_users(value.__name__):
                visited.add(value)
                scopes.append(vars(value))
    return [*found, vars(function)]


def _variables(scope: dict[str, Any]) -> list[Any]:
    return [value for name, value in scope.items() if not name.startswith("__")]


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> frozenset[str]:
    nested = (_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType))
    return frozenset(code.co_names).union(*nested)


@functools.lru_cache(maxsize=4096)
def _used_whole(code: types.CodeType) -> frozenset[str]:
    """The globals that are loaded for more than one attribute of them."""
    steps = itertools.pairwise(step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    own = {a.argval for a, b in steps if a.opname == "LOAD_GLOBAL" and not b.opname.endswith(("_ATTR", "_METHOD"))}
    return frozenset(own).union(*(_used_whole(c) for c in code.co_consts if isinstance(c, types.CodeType)))
