"""What a call can reach, through data and through the names in its code. If no active number, it runs untouched."""

from __future__ import annotations

import builtins
import contextvars
import ctypes
import functools
import gc
import itertools
import logging
import sys
import threading
import types
import weakref
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np

from stadt.runtime.clean import ATOMS, FLOATS, LEADING_NOWHERE, CleanSet, holds_active
from stadt.runtime.devices import is_array, is_on_gpu
from stadt.runtime.introspection import instance_dict
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import EXPORTERS, owner
from stadt.runtime.origins import globals_of, is_fixed, is_generated
from stadt.runtime.package_state import PackageState, assigned_in, note_called, state_of
from stadt.runtime.packages import (
    DEFINITIONS,
    is_in_large_package,
    is_in_package,
    package_name,
    scope_of,
    users_modules,
)
from stadt.runtime.pointers import could_follow_pointers, may_have_kept_pointer, point_at_active
from stadt.runtime.script_state import SCRIPT, stored_in_script
from stadt.runtime.summaries import MODULE_FINDERS, imported_by, reads_any_module, summary_of
from stadt.runtime.tables import extensions_of, floats_in_inert, inert_base, is_table_code
from stadt.runtime.walked import LARGE, Walked

_NUMBERS = (float, complex, np.generic)
CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_READS_EVERY_ATTRIBUTE = frozenset({"getattr", "vars", "__dict__", "deepcopy", "asdict", "astuple", "attrgetter"})
_MOST_OBJECTS, _MOST_ITEMS = 2000, 200
_NEAREST, _BROAD = 3, 64
_BUILTINS = vars(builtins)
_STANDARD_BUILTINS = frozenset(name for name, value in _BUILTINS.items() if isinstance(value, (type, type(len))))
_IN_C = (types.BuiltinFunctionType, np.ufunc, type(np.sum))
_NARROW = 40  # objects: code that leads to no more is quicker to follow than its package's state is to check
# The standard library's own state that may hold the user's objects, by the name that leads to it.
_AMBIENT: dict[str, Callable[[], Any]] = {
    "current_thread": threading.current_thread,
    "main_thread": threading.main_thread,
    "getLogger": lambda: logging.Logger.manager,
    "copy_context": contextvars.copy_context,
    "exc_info": sys.exception,
    "exception": sys.exception,
}
_Clean = dict[str, Container[object]]  # for each package, the scopes whose code need not be followed
_packages: dict[int, tuple[str | None, object]] = {}  # by the identity of a class, a module or a function's code


def reaches_active(ledger: Ledger, roots: Iterable[Any], budget: float = float("inf")) -> bool:
    """Walk containers, attributes, cells and named globals. A walk that outruns `budget` says yes."""
    return _walk(ledger, list(roots), budget, None)


def call_reaches_active(ledger: Ledger, values: Sequence[Any], budget: float = float("inf")) -> bool:
    """The same for a call that is being dispatched. Its caller announces its stores, so the clean set holds."""
    if (clean := ledger.clean) and clean.has_all(values, ledger.is_active):
        return False
    if (arrays := _arrays_among_plain(ledger, values)) is None or _may_have_original(ledger, arrays):
        return _walk(ledger, values, budget, clean)
    if any(map(ledger.is_active, arrays)):
        return True
    if ledger.stores.unseen:
        ledger.stores.show(() if _keeps_no_pointer(values[0]) else arrays)
    return False


def _arrays_among_plain(ledger: Ledger, values: Sequence[Any]) -> list[Any] | None:
    """None unless the rest are constant numbers, subscripts and NumPy's functions in C, which need no walk."""
    pending, arrays = [*values], []
    for item in pending:
        cls = type(item)
        if cls is np.ndarray and not item.dtype.hasobject:
            arrays.append(item)
        elif cls is tuple and len(item) < _NARROW:
            pending += item
        elif cls is slice:
            pending += item.start, item.stop, item.step
        elif cls is types.BuiltinMethodType and type(item.__self__) is np.ndarray:
            pending.append(item.__self__)
        elif cls in FLOATS:
            if id(item) in ledger.active:
                return None
        elif not (cls in ATOMS or cls is np.int64 or id(item) in LEADING_NOWHERE):
            return None
    return arrays


def _walk(ledger: Ledger, given: Sequence[Any], budget: float, clean: CleanSet | None) -> bool:
    met, seen, packages = list(given), dict[int, Any](), dict[str, Container[object]]()
    stores, compared = ledger.stores, list[Walked]()
    may_compare = clean is not None and budget == float("inf")
    # A part that is compared may hold more than this call reaches, so only a no is certain.
    if _reaches(ledger, met, budget, seen, packages, clean.objects if clean else {}, compared if may_compare else None):
        stores.walked = [part for part in stores.walked if part not in compared]
        return not compared or _walk(ledger, given, budget, clean)
    for objects in (seen, *(part.inside for part in compared)):
        stores.hand_over(objects)
    if packages and ledger.clean is not None:
        length = len(stores.read(ledger.is_active))
        stores.clean_at.update((package, length) for package, scopes in packages.items() if scopes)
    if stores.unseen:
        stores.show(met[len(given) :] if _keeps_no_pointer(given[0]) else met)
    meets_original = _may_have_original(ledger, met)
    if clean and (meets_original or could_follow_pointers(seen)):  # these turn active with no store
        had_members = bool(clean.objects)
        clean.forget()
        if had_members or compared:
            return _walk(ledger, given, budget, None)
    elif clean and clean.add(seen, met, was_costly=bool(packages or compared)):
        if compared:
            clean.objects.update(compared[0].inside)
        elif len(seen) > LARGE:
            stores.walked = [Walked(seen), *stores.walked[:1]]
    return bool(meets_original and ledger.copies and ledger.copies.meets_parted(met))


def _keeps_no_pointer(function: Any) -> bool:
    return type(function) in _IN_C and getattr(function, "__module__", None) in ("_operator", "numpy")


def _may_have_original(ledger: Ledger, met: list[Any]) -> bool:
    if ledger.copies is None:
        return False
    originals, arrays = ledger.copies.by_original.keys(), ledger.copies.array_classes
    owners = (owner(item) for item in met if issubclass(type(item), arrays) and is_array(item))
    return not (originals.isdisjoint(map(id, met)) and originals.isdisjoint(map(id, owners)))


def _reaches(
    ledger: Ledger,
    pending: list[Any],
    budget: float,
    seen: dict[int, Any],
    packages: _Clean,
    clean: Container[int],
    compared: list[Walked] | None = None,
) -> bool:
    """Given a list to note it in, this may compare one large part of the heap in place of walking it."""
    wide, start, next_dive, skipped = [], 0, _BROAD, dict[int, Any]()
    while start < len(pending):
        for item in itertools.islice(pending, start, None):  # breadth first: an active argument is found early
            if type(item) in ATOMS or id(item) in seen or id(item) in clean or id(item) in LEADING_NOWHERE:
                continue
            if id(item) in skipped:
                continue
            if issubclass(type(item), _NUMBERS) or (type(item) is np.ndarray and item.dtype != object):
                if ledger.is_active(item):
                    return True
                continue
            if (issubclass(type(item), (np.ndarray, *EXPORTERS)) or ledger.on_device) and ledger.is_active(item):
                return True
            if id(item) in ledger.cached and ledger.results_of(item):
                return True
            seen[id(item)] = item
            if type(item) in (list, tuple, dict) and len(item) > budget:
                return True
            if not issubclass(type(item), DEFINITIONS):
                pending += stored_in_script(ledger) if item is SCRIPT else _contents(item)
            elif package := _package_to_ask(item):
                wide.append((item, package))
                pending += _own_parts(item)
            else:
                pending += _followed(item)
            if len(pending) > budget:
                return True
            if len(pending) > next_dive:  # in a graph or a table, the numbers all lie in the last level
                next_dive = 2 * len(pending)
                if holds_active(pending[-3:], ledger.is_active):
                    return True
                for part in ledger.stores.walked if compared is not None else ():
                    if compared == [] and part.is_worth_comparing(item, len(pending)):
                        compared.append(part)
                        pending += part.exits(ledger.active)
                        skipped = part.inside
        start = len(pending)
        for item, package in wide:
            if _scope_key(item) not in _clean_scopes(ledger, package, seen, packages):
                pending += _followed(item)
        wide.clear()
        if len(pending) > budget:
            return True
    if may_have_kept_pointer(ledger, seen.values()):
        return True
    return bool(ledger.buffers) and could_follow_pointers(seen) and point_at_active(ledger, pending)


def _clean_scopes(ledger: Ledger, package: str, seen: dict[int, Any], known: _Clean) -> Container[object]:
    """All of its scopes if no variable there holds an active number or an argument's original, and otherwise none."""
    if package in known:
        return known[package]
    state, stores = state_of(package, ledger.keeping), ledger.stores
    if ledger.clean is not None and stores.clean_at.get(package) == len(stores.read(ledger.is_active)):
        known[package] = state.scopes
    else:
        now = state.snapshot()
        assumed, inner = {**known, package: state.scopes}, dict(seen)
        is_clean = (
            now is not None
            and ledger.active.isdisjoint(now.keys)
            and not (ledger.copies and not now.keys.isdisjoint(ledger.copies.by_original))
            and not state.may_have_kept_pointer(ledger, now)
            and not (
                (loose := [*now.loose, *state.stored_to(ledger, now)])
                and _reaches(ledger, loose, float("inf"), inner, assumed, ())
            )
        )
        known[package] = state.scopes if is_clean else ()
        if now is not None and is_clean:  # the next store to any of these must be logged again
            stores.hand_over(now.keys)
            stores.hand_over(inner)
    return known[package]


def _scope_key(definition: Any) -> int:
    return id(definition.__globals__ if type(definition) is types.FunctionType else scope_of(definition))


def _package_to_ask(definition: Any) -> str | None:
    """Its package, if its code leads so far that it is quicker to check that package's state."""
    key = definition.__code__ if type(definition) is types.FunctionType else definition
    if (found := _packages.get(id(key))) is None:
        is_wide = is_in_package(definition) and _leads_far(definition)
        if type(definition) is types.FunctionType and is_in_package(definition):
            note_called(definition)
        forget = weakref.ref(key, functools.partial(_packages.pop, id(key)))
        found = _packages[id(key)] = package_name(definition) if is_wide else None, forget
    return found[0]


def _leads_far(definition: Any) -> bool:
    pending, seen = [definition], set()
    for item in pending:
        if type(item) not in ATOMS and id(item) not in seen and len(pending) <= _NARROW:
            seen.add(id(item))
            pending += _followed(item) if issubclass(type(item), DEFINITIONS) else _contents(item)
    return len(pending) > _NARROW


def neighbours(item: Any) -> Iterable[Any]:
    """The objects one step on. A large package's state stands for all that its code leads to."""
    if not issubclass(type(item), DEFINITIONS):
        return _contents(item)
    package = _package_to_ask(item)
    if package and is_in_large_package(item) and _scope_key(item) in (state := state_of(package)).scopes:
        return [*_own_parts(item), state]
    return _followed(item)


def _contents(item: Any) -> Iterable[Any]:
    cls: Any = type(item)
    if cls in weakref.ProxyTypes:
        return [item.__repr__.__self__]
    if cls is PackageState:
        return [*now.numbers, *now.loose] if (now := item.snapshot()) else ()
    if issubclass(cls, Ledger):
        return [*item.every_shadow()]
    if issubclass(cls, np.ndarray):
        plain = np.asarray(item)
        return [*(plain.flat if plain.dtype == object else ()), *gc.get_referents(item)]
    if issubclass(cls, contextvars.ContextVar):
        return [item.get(None)]
    if issubclass(cls, weakref.ref):
        return [item()]
    if issubclass(cls, np.flatiter):
        return [item.base]
    if issubclass(cls, np.nditer):
        return [*item.operands]
    if issubclass(cls, np.broadcast):
        return [*item.iters]
    if issubclass(cls, types.FrameType) or getattr(cls, "_holds_only_code", False) or is_on_gpu(item):
        return ()
    return floats_in_inert(item) if inert_base(cls) else gc.get_referents(item)


def _own_parts(definition: Any) -> list[Any]:
    if type(definition) is not types.FunctionType:
        return []
    parts = [definition.__closure__, definition.__defaults__, definition.__kwdefaults__, *_variables(vars(definition))]
    return [*parts, SCRIPT] if reads_any_module(definition.__code__) else parts


def _followed(definition: Any) -> list[Any]:
    """What a function, a class or a module leads to."""
    if is_table_code(definition):
        if type(definition) is types.FunctionType:
            return _own_parts(definition)
        return [*extensions_of(definition), *assigned_in(scope_of(definition)).values()]
    if is_fixed(definition):
        if type(definition) is not types.FunctionType:
            return list(assigned_in(scope_of(definition)).values())
        found = [definition.__closure__, definition.__defaults__, definition.__kwdefaults__]
        return [*found, ctypes] if definition.__module__ == "ctypes" else found
    if type(definition) is types.FunctionType:
        return [*_own_parts(definition), vars(definition).get("__wrapped__"), *_named_by(definition)]
    if issubclass(type(definition), type):
        return [*vars(definition).values(), *definition.__bases__, type(definition)]
    return _variables(scope_of(definition))


def _named_by(function: types.FunctionType) -> list[Any]:
    summary, own = summary_of(function.__code__), function.__globals__
    names = summary.names
    found = [] if names.isdisjoint(_AMBIENT) else [get() for name, get in _AMBIENT.items() if name in names]
    found += [_BUILTINS.get(name) for name in summary.globals - _STANDARD_BUILTINS if name not in own]
    is_open = "globals" in names or "modules" in names
    values = _variables(own) if is_open else [own[name] for name in summary.globals if name in own]
    passed_on = {id(own.get(name)) for name in summary.passed_on & summary.globals}
    if summary.imports:
        values += map(sys.modules.get, imported_by(function))
        passed_on.update(id(sys.modules.get(name)) for name in summary.passed_on & {*imported_by(function)})
    if not names.isdisjoint(MODULE_FINDERS):
        found += map(sys.modules.get, summary.texts)
        values += users_modules()
    visited = set()
    for value in values:
        if not issubclass(type(value), types.ModuleType) or id(value) in passed_on or value is ctypes:
            found.append(value)
        elif id(value) not in visited:
            visited.add(id(value))
            scope = assigned_in(scope_of(value)) if is_fixed(value) else scope_of(value)
            values += [scope[name] for name in names if name in scope] if scope else ()
            found += [scope[name] for name in summary.passed_on & summary.attributes if name in scope]
            found.append(scope.get("__getattr__"))
    return found


def _variables(scope: dict[str, Any]) -> list[Any]:
    return [value for name, value in scope.items() if not name.startswith("__")]


def footprint(roots: Iterable[Any], methods: Iterable[str] | None = None) -> list[Any]:
    """The objects nearest to `roots` that their code could get at, by its summaries.

    An attribute counts once some function on the way reads it. Special methods run without being named: those in
    `methods`, or by default all. In a large package every name leads everywhere, so only its nearest
    functions are followed.
    """
    pending, found = list(roots), dict[int, Any]()
    read, unread = set(methods or ()), defaultdict[str, list[Any]](list)
    allowance = _NEAREST

    def offer(attributes: Iterable[tuple[str, Any]]) -> None:
        for name, value in attributes:
            is_special = methods is None and name.startswith("__") and callable(value)
            is_read = name in read or is_special or not _READS_EVERY_ATTRIBUTE.isdisjoint(read)
            (pending if is_read else unread[name]).append(value)

    for item in pending:
        cls = type(item)
        if id(item) in found or len(found) > _MOST_OBJECTS or cls in (int, float, str, bool, type(None)):
            continue
        found[id(item)] = item
        if cls is types.FunctionType:
            pending += filter(None, (item.__closure__, item.__defaults__, item.__kwdefaults__))
            allowance -= (is_far := is_in_large_package(item))
            if not (is_fixed(item) or is_generated(item.__code__.co_filename) or (is_far and allowance < 0)):
                summary = summary_of(item.__code__)
                pending += [item.__globals__[name] for name in sorted(summary.globals) if name in item.__globals__]
                read |= summary.attributes | (summary.globals & _READS_EVERY_ATTRIBUTE)
                for name in sorted(unread if read & _READS_EVERY_ATTRIBUTE else summary.attributes):
                    pending += unread.pop(name, ())
                offer(vars(item).items())
        elif issubclass(cls, types.ModuleType):
            offer(() if is_fixed(item) else list(globals_of(item).items()))
        elif issubclass(cls, type):
            pending += [] if is_fixed(item) or methods else [getattr(item, name, None) for name in CONSTRUCTORS]
            offer(pair for base in item.__mro__ if not is_fixed(base) for pair in vars(base).items())
        else:
            parts = list(_contents(item))
            if parts and (attributes := instance_dict(item)):
                offer(attributes.items())
                named = {id(attributes), *map(id, attributes.values())}
                parts = [part for part in parts if id(part) not in named]
            pending += parts[:_MOST_ITEMS]
    return list(found.values())
