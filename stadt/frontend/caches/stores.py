"""What untyped code may store outside its own variables. Callees are found by name, from the module's globals."""

from __future__ import annotations

import enum
import functools
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from stadt.frontend.caches.flow import ANY_ITEM, FIXED_ITEM, PARAMETER, Flow, Place, Step, part_for
from stadt.frontend.source import nested_codes
from stadt.ir.nodes import Function, Operation, Value
from stadt.runtime import language
from stadt.runtime.caches import fills_itself
from stadt.runtime.origins import is_ours

Lowering = Callable[[types.CodeType, dict[str, Any]], Function | None]
_DEEPEST, _MOST_NAMESAKES, _MOST_FUNCTIONS = 3, 6, 60
_CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__new__", "__setstate__"})
_ASSIGNING = frozenset({"setattr", "__setattr__", "setitem", "store_global", "setdefault"})
_REMOVING = frozenset({"delattr", "delitem", "pop"})
_APPENDING = frozenset({"append", "appendleft", "insert", "add", "extend"})
_EMPTY = frozenset({"make_dict", "make_list", "make_tuple", "dict", "list", "set", "OrderedDict"})
_DRAWS = frozenset({
    "random", "rand", "randn", "randint", "normal", "standard_normal", "uniform", "gauss", "choice", "integers", "rvs",
})  # fmt: skip


class Kind(enum.Enum):
    COPY = enum.auto()  # of something that was there already
    RESULT = enum.auto()  # something computed
    RESET = enum.auto()  # None, an empty container, or a removal
    FLAG = enum.auto()  # another constant
    COUNT = enum.auto()  # what was there, changed by a constant
    UPDATE = enum.auto()  # what was there, changed otherwise
    APPEND = enum.auto()
    DRAW = enum.auto()  # of a random number


@dataclass(frozen=True)
class Store:
    name: str
    kind: Kind
    step: Step  # the store, or the call that leads to it
    value: Value | None = None  # if the store is the function's own
    inputs: frozenset[str] = frozenset()  # the names that the value comes from
    is_on_a_result: bool = False  # the object came from a call, so it may be new
    is_passed_in: bool = False  # a callee stores something that it was given


def can_hold_caches(code: types.CodeType, variables: dict[str, Any]) -> bool:
    """What the standard library, NumPy and pandas cache either has a rule, or holds no float."""
    package = str(variables.get("__name__")).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and code.co_filename.startswith((sys.base_prefix, "<frozen "))
    return not (is_ours(code.co_filename) or is_standard or package in ("numpy", "pandas"))


def can_recompute(function: Any) -> bool:
    """Whether `function` is the user's, and names no way to draw random numbers."""
    is_readable = isinstance(function, types.FunctionType) and can_hold_caches(function.__code__, function.__globals__)
    return is_readable and _DRAWS.isdisjoint(function.__code__.co_names)


def _functions_of(member: Any) -> Iterator[types.FunctionType]:
    if isinstance(member, types.FunctionType):
        yield member
        yield from _functions_of(vars(member).get("__wrapped__"))
    elif isinstance(member, (property, functools.cached_property, staticmethod, classmethod)):
        for name in ("fget", "fset", "func", "__func__"):
            yield from _functions_of(getattr(member, name, None))


class Module:
    """The functions that code with these globals is likely to call."""

    def __init__(self, variables: dict[str, Any], lower: Lowering) -> None:
        self.variables, self._lower = variables, lower
        self._flows: dict[int, Flow | None] = {}
        self._stores: dict[tuple[Flow, int], list[Store]] = {}

    def flow_of(self, function: Function, variables: dict[str, Any] | None = None) -> Flow:
        scope = self.variables if variables is None else variables
        return Flow(function, lambda name: type(scope.get(name)) is types.ModuleType)

    @functools.cached_property
    def _codes(self) -> dict[str, dict[types.CodeType, dict[str, Any]]]:
        values = list(self.variables.values())
        classes = (value if issubclass(type(value), type) else type(value) for value in values)
        bases = dict.fromkeys(base for cls in classes for base in cls.__mro__)
        found: defaultdict[str, dict[types.CodeType, dict[str, Any]]] = defaultdict(dict)
        for member in (*values, *(member for base in bases for member in list(vars(base).values()))):
            for function in _functions_of(member) if type(member).__module__ in ("builtins", "functools") else ():
                if can_hold_caches(function.__code__, function.__globals__):
                    for code in (function.__code__, *nested_codes(function.__code__)):
                        found[code.co_name][code] = function.__globals__
        return {name: codes for name, codes in found.items() if name not in _CONSTRUCTORS}

    @property
    def has_self_filling_table(self) -> bool:
        classes = (value if issubclass(type(value), type) else type(value) for value in list(self.variables.values()))
        return any(map(fills_itself, classes))

    def _flows_of(self, codes: Iterable[tuple[types.CodeType, dict[str, Any]]]) -> Iterator[Flow]:
        for code, variables in codes:
            if id(code) not in self._flows and len(self._flows) < _MOST_FUNCTIONS:
                function = self._lower(code, variables)
                self._flows[id(code)] = self.flow_of(function, variables) if function else None
            if flow := self._flows.get(id(code)):
                yield flow

    def callees(self, flow: Flow, step: Step) -> list[Flow]:
        """Of several with one name, those of the caller's own class if it has one."""
        if step.is_syntax:
            return []
        codes = list(self._codes.get(step.name, {}).items())
        if step.receiver is not None and step.receiver in flow.parameters[:1] and (where := step.call.location):
            callers = self._codes.get(where.function, {})
            lines = ((code, {line for _, _, line in code.co_lines()}) for code in callers)
            homes = {code.co_qualname.rpartition(".")[0] for code, own in lines if where.line in own}
            codes = [pair for pair in codes if pair[0].co_qualname.rpartition(".")[0] in homes] or codes
        return list(self._flows_of(codes[:_MOST_NAMESAKES]))

    def mentioning(self, name: str) -> Iterator[Flow]:
        codes = (pair for namesakes in self._codes.values() for pair in namesakes.items())
        return self._flows_of(p for p in codes if name in (*p[0].co_names, *p[0].co_freevars, *p[0].co_consts))

    def stores(self, flow: Flow, operations: Iterable[Operation], depth: int = _DEEPEST) -> list[Store]:
        found: list[Store] = []
        for step in flow.steps_in(operations):
            found += _own_stores(flow, step)
            for callee in self.callees(flow, step) if depth else ():
                found += (replace(store, step=step) for store in self.seen_by_callers(callee, depth - 1))
        return found

    def seen_by_callers(self, flow: Flow, depth: int = 0) -> list[Store]:
        if (flow, depth) not in self._stores:
            given = {Place(parameter).name for parameter in flow.parameters}
            self._stores[flow, depth] = [
                replace(store, value=None, is_passed_in=store.is_passed_in or not given.isdisjoint(store.inputs))
                for store in self.stores(flow, flow.function.body.operations, depth)
                if not (store.name.startswith(PARAMETER) or store.is_on_a_result)
            ]
        return self._stores[flow, depth]


def _target(flow: Flow, step: Step) -> Place | None:
    first, second = step.operands[:2]
    if step.name in ("setattr", "__setattr__", "delattr"):
        return flow.attribute(first, second)
    whole, index = flow.place(first), flow.steps.get(second)
    part = FIXED_ITEM if index and index.callee.holds(slice) else part_for(second)
    return whole and whole.then(part)


def _own_stores(flow: Flow, step: Step) -> Iterator[Store]:
    operands = step.operands[1:] if step.name == "__setattr__" and len(step.operands) == 4 else step.operands
    step = replace(step, receiver=None, args=operands) if len(operands) < len(step.operands) else step
    whole = flow.place(operands[0]) if operands else None
    if step.name in _DRAWS:
        yield Store("", Kind.DRAW, step)
    elif step.name in _ASSIGNING and len(operands) == 3:
        place = _target(flow, step)
        if place and (place.is_named or ANY_ITEM not in place.path):  # else it only fills in an argument
            yield _assignment(flow, step, place, operands[2])
    elif step.name in _REMOVING and len(operands) > 1:
        if place := _target(flow, step):
            yield Store(place.name, Kind.RESET, step)
    elif whole is None:
        return
    elif step.callee.holds(language.store_cell):
        yield _assignment(flow, step, whole.then((whole.root.name or "").removesuffix("_cell")), operands[1])
    elif step.name in ("clear", "cache_clear"):
        yield Store(whole.name, Kind.RESET, step)
    elif step.name in ("copyto", "update", "fill"):
        yield from (_assignment(flow, step, whole, value) for value in operands[1:2])
        yield from (_assignment(flow, step, whole.then(name), value) for name, value in step.named.items())
    elif step.name in _APPENDING and step.receiver and step.args:
        yield replace(_assignment(flow, step, whole, step.args[-1]), kind=Kind.APPEND)


def _assignment(flow: Flow, step: Step, target: Place, value: Value) -> Store:
    places = flow.places_in(value)
    inputs = frozenset(place.name for place in places)
    value = flow.uncopied(value)
    maker = flow.steps.get(value)
    if value.is_constant:
        kind = Kind.RESET if value.constant is None else Kind.FLAG
    elif maker and maker.name in _EMPTY and not flow.inputs(value):
        kind = Kind.RESET
    elif flow.place(value):
        kind = Kind.COPY
    elif any(map(target.is_alike, places)):
        kind = Kind.COUNT if len(places) == len(flow.history(value)) - 1 == 1 else Kind.UPDATE
    else:
        kind = Kind.RESULT
    return Store(target.name, kind, step, value, inputs, target.root in flow.steps)


def cannot_repeat(stores: list[Store]) -> bool:
    """Whether code with these stores would leave other numbers behind if it ran once more."""
    started = {store.name for store in stores if store.kind in (Kind.COPY, Kind.RESULT, Kind.RESET, Kind.FLAG)}
    return any(store.kind is Kind.DRAW or (store.kind is Kind.UPDATE and store.name not in started) for store in stores)
