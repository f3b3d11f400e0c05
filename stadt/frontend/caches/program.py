"""The code that the running derivative can reach, which is known only once there are objects to look at."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import traceback
import types
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from stadt.frontend.caches.flow import ATTRIBUTES, Flow, Step
from stadt.frontend.caches.stores import CONSTRUCTORS, Codes, Lowering, Module, can_hold_caches, mentions
from stadt.frontend.source import nested_codes
from stadt.runtime.caches.marks import Verdict
from stadt.runtime.origins import is_fixed, is_generated, is_ours
from stadt.runtime.reach import footprint
from stadt.runtime.summaries import summary_of

_CALL = ("function", "args", "values")  # what stadt's own frames name the call that they compile or dispatch


def _running() -> Iterator[Any]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_generated(frame.f_code.co_filename):
            yield from frame.f_locals.values()
        elif is_ours(frame.f_code.co_filename) and _CALL[0] in frame.f_code.co_varnames:
            yield from map(frame.f_locals.get, _CALL)


def reachable(lower: Lowering) -> Program:
    found = footprint(list(_running()))
    functions = (item for item in found if type(item) is types.FunctionType)
    own = (f for f in functions if can_hold_caches(f.__code__, f.__globals__) and not is_fixed(f))
    classes = {base.__qualname__ for item in found if issubclass(type(item), type) for base in item.__mro__}
    return _program(frozenset(map(_Definition, own)), frozenset(classes), lower)


class _Definition:
    """A function's code and globals, without what its closure holds."""

    def __init__(self, function: types.FunctionType) -> None:
        self.code, self.variables = function.__code__, function.__globals__

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Definition) and other.code is self.code and other.variables is self.variables


def _home(code: types.CodeType) -> tuple[str, str]:
    """The class, function or module that defines it."""
    return code.co_filename, code.co_qualname.rpartition(".")[0]


class Program(Module):
    """Its callees are followed to any depth, and one that has no name may be any of its functions."""

    deepest, most_functions, is_thorough = 16, 400, True

    def __init__(self, definitions: Iterable[_Definition], classes: frozenset[str], lower: Lowering) -> None:
        super().__init__({}, lower)
        self._classes = classes
        self._calls: dict[Flow, tuple[bool, list[Flow]]] = {}  # whether each calls what is passed in, and its callees
        self._stored: dict[str, bool] = {}
        self.verdicts: dict[Hashable, Verdict | None] = {}
        ordered = sorted(definitions, key=lambda own: (own.code.co_filename, own.code.co_firstlineno))
        self._reached = {
            code: own.variables
            for own in ordered
            for code in (own.code, *nested_codes(own.code))
            if code.co_name not in CONSTRUCTORS
        }

    @functools.cached_property
    def _codes(self) -> Codes:
        """What can be reached hides its namesakes in the same modules."""
        found: Codes = {}
        for code, variables in self._reached.items():
            found.setdefault(code.co_name, {})[code] = variables
        return {**self._neighbours, **found}

    @functools.cached_property
    def _neighbours(self) -> Codes:
        found: Codes = {}
        for variables in {id(variables): variables for variables in self._reached.values()}.values():
            for name, codes in Module(variables, self.lower)._codes.items():
                found.setdefault(name, {}).update(codes)
        return found

    def readers(self, name: str) -> Iterator[Flow]:
        return self._flows_of(pair for pair in self._reached.items() if mentions(pair[0], name))

    def is_read(self, name: str) -> bool:
        return any(name in (*(own := summary_of(c)).names, *own.texts, *c.co_freevars) for c in self._reached)

    def writers(self, name: str) -> Iterator[Flow]:
        """Another entry point may have filled the cache, so these need only be defined beside what is reachable."""
        homes = set(map(_home, self._reached))
        near = {
            code: variables
            for codes in self._neighbours.values()
            for code, variables in codes.items()
            if (home := _home(code)) in homes or home[1] in self._classes
        }
        return self._flows_of(pair for pair in (self._reached | near).items() if mentions(pair[0], name))

    def may_store(self, name: str) -> bool:
        """By that name, or by one that is computed or belongs to a parameter."""
        if name not in self._stored:
            flows = [*self.writers(name)]
            own = (store for flow in flows for store in self.own_stores(flow))
            further = (store for flow in flows for store in self.stores(flow, flow.function.body.operations))
            stores = itertools.chain(own, further)
            self._stored[name] = name == ATTRIBUTES or any(store.name in (name, ATTRIBUTES) for store in stores)
        return self._stored[name]

    def generators_around(self, flow: Flow) -> list[str]:
        """A generator's body may be lowered as a function of another name."""
        lines = {(where.file, where.line) for step in flow.steps.values() if (where := step.call.location)}
        codes = (code for code in self._reached if code.co_flags & inspect.CO_GENERATOR)
        return [code.co_name for code in codes if any((code.co_filename, n) in lines for *_, n in code.co_lines())]

    def is_passed_in(self, flow: Flow, step: Step) -> bool:
        """Whether the callee is a variable's value, or is chosen by `getattr`."""
        return not (step.is_syntax or self.callees(flow, step)) and flow.calls_a_value(step)

    def leads_to_one_passed_in(self, flow: Flow, step: Step) -> bool:
        callees = [*self.callees(flow, step)]
        for callee in callees:
            if callee not in self._calls:
                calls = [inner for inner in callee.steps.values() if not inner.is_syntax]
                further = [far for inner in calls for far in self.callees(callee, inner)]
                self._calls[callee] = any(self.is_passed_in(callee, inner) for inner in calls), further
            if self._calls[callee][0]:
                return True
            callees += dict.fromkeys(far for far in self._calls[callee][1] if far not in callees)
        return self.is_passed_in(flow, step)

    @functools.cached_property
    def storing(self) -> list[Flow]:
        """What a function that is passed in may be, as far as that matters."""
        return list(self._flows_of(pair for pair in self._reached.items() if summary_of(pair[0]).stores))

    @functools.cached_property
    def called_by_name(self) -> set[str]:
        names = {flow.function.name for flow in self.storing}
        special = {name for name in names if name.startswith("__") and name != "__call__"}
        return special | {n for n in names if any(s.name == n for f in self.readers(n) for s in f.steps.values())}


_program = functools.lru_cache(maxsize=16)(Program)
