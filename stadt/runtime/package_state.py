"""The numbers that a package's variables hold, kept up to date for a few microseconds a call.

Following a package's code to all that it names is too slow to repeat for each call. But if none of its variables
holds an active number, its code can meet none. So the objects under its variables are listed once, and afterwards
only compared with that list.

A large package has too many for that. There the list keeps to the variables that compiled code and the functions which
it calls name. Only compiled code can store an active number, though, so what it stores to is looked up in a census.
"""

from __future__ import annotations

import contextvars
import ctypes
import functools
import gc
import logging
import operator
import sys
import types
import weakref
from collections.abc import Container, Iterable, Iterator
from typing import Any, cast

import numpy as np

from stadt.runtime.census import Census, are_same
from stadt.runtime.devices import is_on_gpu
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import EXPORTERS, holder, owner
from stadt.runtime.origins import is_fixed, is_fixed_module, is_ours
from stadt.runtime.packages import (
    DEFINITIONS,
    Package,
    Variable,
    is_compiled_function,
    package_name,
    package_named,
    scope_of,
)
from stadt.runtime.pointers import is_foreign, may_keep_pointers
from stadt.runtime.script_state import SCRIPT
from stadt.runtime.summaries import summary_of

_ENDS = frozenset({int, bool, str, bytes, type(None), range, types.CodeType, types.FrameType, np.ufunc})
_INDIRECT: tuple[Any, ...] = (
    weakref.ref,
    *weakref.ProxyTypes,
    contextvars.ContextVar,
    np.ndarray,
    np.flatiter,
    np.nditer,
    np.broadcast,
)
_LOGS = (logging.Logger, logging.LoggerAdapter)  # each leads to every other package's
_OBJECTS_PER_FUNCTION = 50  # that can be compared in less time than it takes to follow one
_MOST_WHEN_LARGE = 300  # in a large package that is listed whole, or under one variable that code only names
_MOST_NAMESAKES = 8  # what more classes or decorated functions have describes them, as a table of parameters does
_ANY = float("inf")
_NAMED, _CHANGED = 1, 2

# What compiled code, and the functions that it calls, may do. A key is the identity of a global's value or of the
# code itself, or the name of an attribute.
_uses: dict[object, int] = {}
_assigned: dict[int, set[str]] = {}  # the names that compiled code assigns, by the identity of their scope
_noted: dict[tuple[int, int, int], types.CodeType] = {}
_log: list[object] = []  # the keys of `_uses` and `_assigned`, once for each change
_states: dict[str, PackageState] = {}


def note_compiled(code: types.CodeType, variables: dict[str, Any]) -> None:
    """This code may store active numbers in what it names. `variables` are its globals."""
    if not is_fixed_module(variables) and not is_ours(code.co_filename):
        _note(code, variables, _CHANGED)


def note_called(function: types.FunctionType) -> None:
    """Compiled code may be handed what this function names, or may hand it something to keep there."""
    _note(function.__code__, function.__globals__, _NAMED)


def note_assigned(definition: Any, name: str) -> None:
    """Compiled code assigns this attribute of a module, a class or a function."""
    _assign(scope_of(definition), name)


def _assign(scope: dict[str, Any], name: str) -> None:
    if name not in (names := _assigned.setdefault(id(scope), set())):
        names.add(name)
        _log.append(id(scope))


def assigned_in(scope: dict[str, Any]) -> dict[str, Any]:
    return {name: scope[name] for name in tuple(_assigned.get(id(scope), ())) if name in scope}


def _note(code: types.CodeType, variables: dict[str, Any], most: int) -> None:
    if (id(code), id(variables), most) in _noted:
        return
    summary = summary_of(code)
    keys = [(id(variables[name]), name) for name in summary.globals if variables.get(name) is not None]
    uses: list[tuple[object, int]] = [(id(code), most if summary.stores else _NAMED)]
    for key, name in [*keys, *zip(summary.attributes, summary.attributes)]:
        uses.append((key, most if name in summary.changed else _NAMED))
    for key, use in uses:
        if use > _uses.get(key, 0):
            _uses[key] = use
            _log.append(key)
    for name in summary.rebound | (summary.texts if "globals" in summary.globals else frozenset()):
        _assign(variables, name)
    _noted[id(code), id(variables), most] = code


class _Listing:
    """What lies under one variable, if that is no more than `limit` objects."""

    def __init__(self, variable: Variable, packages: Container[str], limit: float) -> None:
        self.variable, self.limit = variable, limit
        self.value = variable.scope.get(variable.name)
        self.holders: list[Any] = []
        self.numbers: list[Any] = []
        self.loose: list[Any] = []  # what only a walk can look into
        self.may_keep_pointers = False
        pending, seen = [self.value], set()
        for item in pending:
            if len(pending) > limit:
                break
            if type(item) not in _ENDS and id(item) not in seen:
                seen.add(id(item))
                pending += self._enter(item, packages)
        self.fits = len(pending) <= limit
        if not self.fits:
            self.holders, self.numbers, self.loose = [], [], []
        self.held = gc.get_referents(*self.holders)

    def _enter(self, item: Any, packages: Container[str]) -> Iterable[Any]:
        cls: Any = type(item)
        if issubclass(cls, (float, complex, np.generic, *EXPORTERS)) or (cls is np.ndarray and item.dtype != object):
            self.numbers.append(item)
            self.loose += [item] if is_foreign(cls) else []
        elif (
            cls is types.FunctionType and "__name__" not in item.__globals__
        ):  # from `exec`, as in SciPy's distributions
            return item.__closure__, item.__defaults__, item.__kwdefaults__, item.__globals__
        elif issubclass(cls, DEFINITIONS):
            if not (is_fixed(item) or package_name(item) in packages):
                self.loose.append(SCRIPT if item is sys.modules["__main__"] else item)
            elif cls is types.FunctionType:
                return item.__closure__, item.__defaults__, item.__kwdefaults__
        elif is_foreign(cls):
            self.may_keep_pointers |= may_keep_pointers(item)
            self.loose += [] if callable(item) or issubclass(cls, ctypes.CDLL) else [item]
        elif issubclass(cls, _INDIRECT) or is_on_gpu(item):
            self.loose.append(item)
        elif not (getattr(cls, "_holds_only_code", False) or is_compiled_function(cls) or issubclass(cls, _LOGS)):
            self.holders += [] if cls in (tuple, frozenset) else [item]
            return gc.get_referents(item)
        return ()

    def is_current(self) -> bool:
        is_same = self.variable.scope.get(self.variable.name) is self.value
        return is_same and are_same(gc.get_referents(*self.holders), self.held)


class Snapshot:
    """Listings, laid end to end so that loops in C compare them. A change makes a new one, so threads may share it."""

    def __init__(self, listings: Iterable[_Listing], logged: int) -> None:
        self.logged = logged  # how much of the log it has taken in
        self.tried = {(id(listing.variable.scope), listing.variable.name): listing for listing in listings}
        listings = list(self.tried.values())
        self._scopes = [listing.variable.scope for listing in listings]
        self._names = [listing.variable.name for listing in listings]
        self._holders = list({id(item): item for listing in listings for item in listing.holders}.values())
        self._held = [*(listing.value for listing in listings), *gc.get_referents(*self._holders)]
        self.numbers = [item for listing in listings for item in listing.numbers]
        arrays = [item for item in self.numbers if type(item) is np.ndarray]
        self.keys = set(map(id, (*self.numbers, *map(holder, arrays), *map(owner, arrays), *self._holders)))
        self.loose = list({id(item): item for listing in listings for item in listing.loose}.values())
        self.may_keep_pointers = any(listing.may_keep_pointers for listing in listings)
        self.size = len(self._held)

    def is_current(self) -> bool:
        return are_same([*map(dict.get, self._scopes, self._names), *gc.get_referents(*self._holders)], self._held)


class PackageState:
    """The variables of a package and of those that it imports."""

    def __init__(self, name: str) -> None:
        self._name, self.packages = name, {name: package_named(name, afresh=True)}
        self._whole = [name]  # those whose every variable counts: not those that only a large package imports
        pending = [name]
        for current in pending:
            for other in sorted(self.packages[current].dependencies):
                if current in self._whole and not self.packages[current].is_large and other not in self._whole:
                    self._whole.append(other)
                elif other in self.packages:
                    continue
                self.packages[other] = package_named(other, afresh=True)
                pending.append(other)
        self.is_partial = self.packages[name].is_large
        definitions = (item for package in self.packages.values() for item in package.definitions.values())
        self.scopes: dict[object, dict[str, Any]] = {id(scope): scope for scope in map(scope_of, definitions)}
        self._modules_loaded = len(sys.modules)
        self._unlisted: dict[object, list[Variable]] = {}
        followed = (self.packages[name] for name in self._whole if not self.packages[name].is_large)
        self._room = _OBJECTS_PER_FUNCTION * sum(len(package.functions) for package in followed)
        self._is_listed_whole = True
        self._snapshot = self._first_snapshot()
        holders = self.packages.values() if self._is_listed_whole else [self.packages[name]]
        self._script = [SCRIPT] if any(package.may_read_script for package in holders) else []
        self._census: Census | None = None

    def _listing(self, variable: Variable, limit: float) -> _Listing:
        return _Listing(variable, self.packages, limit)

    def _all_of(self, package: Package, room: int) -> list[_Listing] | None:
        listings = []
        for variable in [*package.rebound, *package.variables]:
            listings.append(listing := self._listing(variable, room))
            room -= 1 + len(listing.held)
            if room < 0 or not listing.fits:
                return None
        for listing in listings:
            listing.limit = _ANY
        return listings

    def _first_snapshot(self) -> Snapshot | None:
        listings: list[_Listing] = []
        for name, package in self.packages.items():
            room = _MOST_WHEN_LARGE if package.is_large else self._room - sum(1 + len(x.held) for x in listings)
            if name in self._whole and (found := self._all_of(package, room)) is not None:
                listings += found
            elif name in self._whole and not package.is_large:
                return None
            else:
                self._is_listed_whole = False
                in_c = (v for v in package.variables if is_foreign(cast(type, type(v.scope.get(v.name)))))
                always = [*package.rebound, *in_c] if name in self._whole else []
                listings += [self._listing(variable, _MOST_WHEN_LARGE) for variable in always]
                for variable in package.variables:
                    value = variable.scope.get(variable.name)
                    for key in (id(variable.code),) if variable.code else (id(value), variable.name):
                        if value is not None or name in self._whole:
                            self._unlisted.setdefault(key, []).append(variable)
        return Snapshot(listings, 0)

    def _newly_used(self, snapshot: Snapshot, logged: int) -> Iterator[_Listing]:
        wanted: list[tuple[Variable, float]] = []
        for key in set(_log[snapshot.logged : logged]):
            if (scope := self.scopes.get(key)) is not None:
                wanted += [(Variable(scope, name), _ANY) for name in tuple(_assigned.get(id(scope), ()))]
            variables = self._unlisted.get(key, [])
            is_changed = _uses.get(key) == _CHANGED
            if len(variables) > _MOST_NAMESAKES and (variables[0].code or (type(key) is str and not is_changed)):
                continue
            for variable in variables:  # the census finds a store in what it counts, however large that is
                is_needed = is_changed and id(variable.scope) not in self._counted
                wanted.append((variable, _ANY if is_needed else _MOST_WHEN_LARGE))
        for variable, limit in sorted(wanted, key=operator.itemgetter(1)):
            if (tried := snapshot.tried.get((id(variable.scope), variable.name))) is None or limit > tried.limit:
                yield self._listing(variable, limit)

    def snapshot(self) -> Snapshot | None:
        """What the variables hold now, or None if that is so much that the code should be followed."""
        if (snapshot := self._snapshot) is None:
            return None
        added = list(self._newly_used(snapshot, logged)) if (logged := len(_log)) > snapshot.logged else []
        if not added and snapshot.is_current():
            snapshot.logged = logged
            return snapshot
        kept = [x if x.is_current() else self._listing(x.variable, x.limit) for x in snapshot.tried.values()]
        snapshot = Snapshot([*kept, *added], logged)
        self._snapshot = snapshot if self.is_partial or snapshot.size <= 2 * self._room + _MOST_WHEN_LARGE else None
        return snapshot

    def _essential_definitions(self) -> Iterator[Any]:
        """Many packages import a shell or a test runner inside some function, and those lead to everything."""
        names = [self._name]
        for name in names:
            names += sorted(self.packages[name].imports.intersection(self._whole).difference(names))
            yield from self.packages[name].definitions.values()

    @functools.cached_property
    def _counted(self) -> set[int]:
        """The scopes that the census takes in."""
        return set(map(id, map(scope_of, self._essential_definitions())))

    def _look_up(self, wanted: set[int]) -> list[Any]:
        if (census := self._census) is None or census.is_outgrown:
            census = self._census = Census(self._essential_definitions(), self.packages)
        # The variables that compiled code assigns are listed by name.
        found = (item for item in census.look_up(wanted) if id(item) not in self.scopes or id(item) not in _assigned)
        return [SCRIPT if item is sys.modules["__main__"] else item for item in found]

    def stored_to(self, ledger: Ledger, listed: Snapshot) -> list[Any]:
        """What this call has stored to under the unlisted variables, and the user's code there."""
        if self._is_listed_whole:
            return self._script
        found = ledger.stores.found_by(self._name, self._look_up, ledger.is_active, ledger.active)
        return [*self._script, *(item for key, item in found.items() if key not in listed.keys)]

    def may_have_kept_pointer(self, ledger: Ledger, listed: Snapshot) -> bool:
        if not ledger.stores.has_overwritten(ledger.is_active):
            return False
        extended = [package for name in self._whole if (package := self.packages[name]).has_extensions]
        is_any_small = not all(package.has_many_functions for package in extended)
        return listed.may_keep_pointers or is_any_small or (bool(extended) and ledger.stores.has_overwritten_borrowed)

    def is_outdated(self, afresh: bool) -> bool:
        if not afresh and self._modules_loaded == len(sys.modules):
            return False
        self._modules_loaded = len(sys.modules)
        return any(package_named(n, afresh and n in self._whole) is not p for n, p in self.packages.items())


def state_of(package: str, known: dict[Any, Any] | None = None) -> PackageState:
    """`known` lasts for one call of a derivative, in which a package is compared with its index only once."""
    state = _states.get(package)
    if state is None or state.is_outdated(afresh=known is not None and package not in known):
        state = _states[package] = PackageState(package)
    if known is not None:
        known[package] = True
    return state
