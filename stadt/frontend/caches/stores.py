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
from stadt.runtime.caches.marks import fills_itself
from stadt.runtime.origins import is_ours
from stadt.runtime.tables import LIBRARIES

Lowering = Callable[[types.CodeType, dict[str, Any]], Function | None]
Codes = dict[str, dict[types.CodeType, dict[str, Any]]]  # by name, each with its globals
_MOST_NAMESAKES = 6
CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__new__", "__setstate__"})
_ASSIGNING = frozenset({"setattr", "__setattr__", "setitem", "__setitem__", "store_global", "setdefault"})
_REMOVING = frozenset({"delattr", "delitem", "pop"})
_APPENDING = frozenset({"append", "appendleft", "insert", "add", "extend"})
_JOINING = frozenset({"append", "concatenate", "vstack", "hstack"})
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
    is_composite: bool = False  # a tuple, a dict or an object, which may hold a key with its result
    follows_its_subscript: bool = False  # the value comes from what the subscript comes from

    @property
    def is_computed(self) -> bool:
        """Whether it could be a result, and is not just other state under a new name."""
        return self.kind is Kind.RESULT or self.is_passed_in or any(name.startswith(PARAMETER) for name in self.inputs)


def can_hold_caches(code: types.CodeType, variables: dict[str, Any]) -> bool:
    """What the standard library, NumPy, pandas and xarray cache either has a rule, or holds no float."""
    package = str(variables.get("__name__")).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and code.co_filename.startswith((sys.base_prefix, "<frozen "))
    return not (is_ours(code.co_filename) or is_standard or package in ("numpy", *LIBRARIES))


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


def mentions(code: types.CodeType, name: str) -> bool:
    return name in (*code.co_names, *code.co_freevars, *code.co_consts)


def _new_flow(function: Function, variables: dict[str, Any]) -> Flow:
    return Flow(function, lambda name: type(variables.get(name)) is types.ModuleType)


_flows: dict[Function, Flow] = {}  # a package's functions are asked about again for each one that is compiled


def _shared_flow(function: Function, variables: dict[str, Any]) -> Flow:
    return _flows.get(function) or _flows.setdefault(function, _new_flow(function, variables))


class Module:
    """The functions that code with these globals is likely to call."""

    deepest, most_functions = 3, 60
    is_thorough = False  # the items of a parameter count as state, under the name of what is passed for it

    def __init__(self, variables: dict[str, Any], lower: Lowering) -> None:
        self.variables, self.lower = variables, lower
        self._flows: dict[int, Flow | None] = {}
        self._callees: dict[Step, list[Flow]] = {}
        self._stores: dict[tuple[Flow, int], list[Store]] = {}
        self._by_step: dict[tuple[Step, int], list[Store]] = {}
        self._unfinished = 0  # functions whose stores are being listed, and so are known only in part
        self.digest_names: dict[str, bool] = {}  # whether some function keeps a digest under each

    def flow_of(self, function: Function) -> Flow:
        return _new_flow(function, self.variables)

    @functools.cached_property
    def _codes(self) -> Codes:
        values = list(self.variables.values())
        classes = (value if issubclass(type(value), type) else type(value) for value in values)
        bases = dict.fromkeys(base for cls in classes for base in cls.__mro__)
        found: defaultdict[str, dict[types.CodeType, dict[str, Any]]] = defaultdict(dict)
        for member in (*values, *(member for base in bases for member in list(vars(base).values()))):
            for function in _functions_of(member) if type(member).__module__ in ("builtins", "functools") else ():
                if can_hold_caches(function.__code__, function.__globals__):
                    for code in (function.__code__, *nested_codes(function.__code__)):
                        found[code.co_name][code] = function.__globals__
        return {name: codes for name, codes in found.items() if name not in CONSTRUCTORS}

    @property
    def has_self_filling_table(self) -> bool:
        classes = (value if issubclass(type(value), type) else type(value) for value in list(self.variables.values()))
        return any(map(fills_itself, classes))

    def _flows_of(self, codes: Iterable[tuple[types.CodeType, dict[str, Any]]]) -> Iterator[Flow]:
        for code, variables in codes:
            if id(code) not in self._flows and len(self._flows) < self.most_functions:
                function = self.lower(code, variables)
                self._flows[id(code)] = _shared_flow(function, variables) if function else None
            if flow := self._flows.get(id(code)):
                yield flow

    def callees(self, flow: Flow, step: Step) -> list[Flow]:
        """Of several with one name, those of the caller's own class if it has one."""
        if step.is_syntax or step.callee in flow.parameters:
            return []
        if step not in self._callees:
            self._callees[step] = self._namesakes(flow, step)
        return self._callees[step]

    def _namesakes(self, flow: Flow, step: Step) -> list[Flow]:
        codes = list(self._codes.get(step.name, {}).items())
        if step.receiver is not None and step.receiver in flow.parameters[:1] and (where := step.call.location):
            callers = self._codes.get(where.function, {})
            lines = ((code, {line for _, _, line in code.co_lines()}) for code in callers)
            homes = {code.co_qualname.rpartition(".")[0] for code, own in lines if where.line in own}
            codes = [pair for pair in codes if pair[0].co_qualname.rpartition(".")[0] in homes] or codes
        return list(self._flows_of(codes[:_MOST_NAMESAKES]))

    def named(self, name: str) -> list[types.CodeType]:
        return list(self._codes.get(name, ()))

    def mentioning(self, name: str) -> Iterator[Flow]:
        codes = (pair for namesakes in self._codes.values() for pair in namesakes.items())
        return self._flows_of(p for p in codes if mentions(p[0], name))

    def own_stores(self, flow: Flow) -> list[Store]:
        return self.stores(flow, flow.function.body.operations, 0)

    def stores(self, flow: Flow, operations: Iterable[Operation], depth: int | None = None) -> list[Store]:
        depth = self.deepest if depth is None else depth
        return [store for step in flow.steps_in(operations) for store in self._stores_of(flow, step, depth)]

    def _stores_of(self, flow: Flow, step: Step, depth: int) -> list[Store]:
        if (found := self._by_step.get((step, depth))) is not None:
            return found
        found = [*_own_stores(flow, step, self.is_thorough)]
        for callee in self.callees(flow, step) if depth else ():
            given = {Place(own).name: flow.place(value) for own, value in callee.bound(step).items()}
            for store in self.seen_by_callers(callee, depth - 1):
                if not store.name.startswith(PARAMETER):
                    found.append(replace(store, step=step))
                elif place := given.get(store.name):
                    found.append(replace(store, name=place.name, step=step))
        if not (depth and self._unfinished):
            self._by_step[step, depth] = found
        return found

    def seen_by_callers(self, flow: Flow, depth: int = 0) -> list[Store]:
        key = flow, bool(depth) if self.is_thorough else depth
        if key not in self._stores:
            self._stores[key] = []  # for a recursion
            given = {Place(parameter).name for parameter in flow.parameters}
            self._unfinished += 1
            inner = self.stores(flow, flow.function.body.operations, depth)
            self._unfinished -= 1
            stores = (
                replace(store, value=None, is_passed_in=store.is_passed_in or not given.isdisjoint(store.inputs))
                for store in inner
                if self.is_thorough or not (store.name.startswith(PARAMETER) or store.is_on_a_result)
            )
            self._stores[key] = list({(s.name, s.kind, s.inputs, s.is_passed_in): s for s in stores}.values())
        return self._stores[key]

    def names_behind(self, flow: Flow, store: Store) -> set[str]:
        """The names of the places that a stored value comes from, also by way of callees' results."""
        names, pending = set(store.inputs), [(flow, store.value)] if store.value else []
        for inner, value in pending:
            for part in inner.history(value):
                names.update(place.names if (place := inner.place(part)) else ())
                for callee in self.callees(inner, inner.steps[part]) if part in inner.steps else ():
                    if (result := (callee, callee.function.body.yields[0])) not in pending:
                        pending.append(result)
        return names


def _target(flow: Flow, step: Step) -> Place | None:
    first, second = step.operands[:2]
    if step.name in ("setattr", "__setattr__", "delattr"):
        return flow.attribute(first, second)
    whole, index = flow.place(first), flow.steps.get(second)
    part = FIXED_ITEM if index and index.callee.holds(slice) else part_for(second)
    return whole and whole.then(part)


def _own_stores(flow: Flow, step: Step, fills_arguments: bool) -> Iterator[Store]:
    operands = step.operands[1:] if step.name == "__setattr__" and len(step.operands) == 4 else step.operands
    step = replace(step, receiver=None, args=operands) if len(operands) < len(step.operands) else step
    whole = flow.place(operands[0]) if operands else None
    if step.name in _DRAWS:
        yield Store("", Kind.DRAW, step)
    elif step.name in _ASSIGNING and len(operands) == 3:
        place = _target(flow, step)
        if place and (place.is_named or ANY_ITEM not in place.path or fills_arguments):
            store = _assignment(flow, step, place, operands[2])
            chosen_by = {part.name for part in flow.places_in(operands[1])}
            yield replace(store, follows_its_subscript=not chosen_by.isdisjoint(store.inputs))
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
    elif maker and maker.name in ("ior", "iand", "or_", "and_") and any(map(target.is_alike, places)):
        kind = Kind.FLAG
    elif maker and maker.name in _EMPTY and not flow.inputs(value):
        kind = Kind.RESET
    elif flow.place(value):
        kind = Kind.COPY
    elif maker and maker.name in _JOINING and any(map(target.is_alike, places)):
        kind = Kind.APPEND
    elif any(map(target.is_alike, places)):
        kind = Kind.COUNT if len(places) == len(flow.history(value)) - 1 == 1 else Kind.UPDATE
    else:
        kind = Kind.RESULT
    is_composite = maker is not None and (maker.name in _EMPTY or maker.name[:1].isupper())
    return Store(target.name, kind, step, value, inputs, target.root in flow.steps, is_composite=is_composite)


def cannot_repeat(stores: list[Store]) -> bool:
    """Whether code with these stores would leave other numbers behind if it ran once more."""
    started = {store.name for store in stores if store.kind in (Kind.COPY, Kind.RESULT, Kind.RESET, Kind.FLAG)}
    return any(store.kind is Kind.DRAW or (store.kind is Kind.UPDATE and store.name not in started) for store in stores)
