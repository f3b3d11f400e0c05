"""Decides which values are on the GPU.

What is computed from a value on the GPU is there too. An array that the function creates goes there if it meets
one, or if it leaves the function. The rest stays on the host: shapes, counters, and the user's NumPy arrays.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from stadt import rules
from stadt.analysis.flow import pushed_for
from stadt.backends.gpu.equivalents import Equivalent, equivalent_of
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Loop, Value
from stadt.ir.traverse import calls_in, merges, substitute, walk
from stadt.ir.types import Array, Record, Scalar, Type, Unknown
from stadt.ops.traits import Trait
from stadt.rules.arrays.standard_draws import GENERATORS
from stadt.rules.kinds import Constant, Static
from stadt.runtime.devices import beside, new_on_device, to_device, to_host
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import fresh
from stadt.runtime.origins import is_ours
from stadt.runtime.packing import class_code
from stadt.runtime.shadows import pop, push, replay, take
from stadt.specialise.calls.subscripts import is_basic

Edges = Mapping[Value, list[Value]]


def can_be_on_gpu(type_: Type) -> bool:
    """A CuPy array without axes stands for a NumPy scalar, but nothing does for Python's own numbers."""
    if isinstance(type_, Scalar):
        return any(issubclass(cls, np.generic) for cls in type_.classes)
    if isinstance(type_, Record):
        return type_.cls is not slice and any(map(can_be_on_gpu, type_.items))
    return isinstance(type_, (Array, Unknown))


def may_hold_array(type_: Type) -> bool:
    return any(map(may_hold_array, type_.items)) if isinstance(type_, Record) else isinstance(type_, (Array, Unknown))


def arrays_in(type_: Type) -> Iterator[Array]:
    if isinstance(type_, Array):
        yield type_
    for item in type_.items if isinstance(type_, Record) else ():
        yield from arrays_in(item)


def inputs_of(function: Function) -> Iterator[Value]:
    """The values whose types say which device they are on."""
    yield from function.body.parameters
    yield from (c.result for c in function.body.operations if isinstance(c, Call) and c.effect is Effect.LOAD)


def is_query(call: Call) -> bool:
    """Whether it asks about an array, and reads no element."""
    function, rule = call.function, call.op.rule
    if call.has(Trait.MEASURES | Trait.SEES_IDENTITY) or function is class_code:
        return function is not fresh
    reads_nothing = isinstance(rule, Static) or (isinstance(rule, Constant) and not rule.reads_values)
    return reads_nothing and equivalent_of(call) is None


def is_subscript(call: Call) -> bool:
    return call.function is operator.getitem and isinstance(call.arguments[0].type, (Array, Unknown))


def is_draw(call: Call) -> bool:
    """NumPy's generators draw on the host."""
    return (
        call.effect is Effect.OBSERVE and bool(call.arguments) and types.class_of(call.arguments[0].type) in GENERATORS
    )


def _is_foreign(call: Call) -> bool:
    """Whether it is left to a library that takes only NumPy's arrays, such as a generator's `shuffle`."""
    callee = call.arguments[1] if call.function is Ledger.call else call.callee
    function = callee.constant if callee.is_constant else None
    home = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
    return home.startswith(("numpy.random", "scipy", "matplotlib")) and not rules.has_rule(function)


def _popped(function: Function) -> Edges:
    copies = {call.result: call.arguments[0] for call in calls_in(function.body.operations) if call.function is replay}
    return pushed_for(substitute(function.body, copies).operations)


def _reached(seeds: Iterable[Value], *edges: Edges) -> set[Value]:
    found, pending = set[Value](), list(seeds)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += [following for table in edges for following in table.get(value, ())]
    return found


class Placement:
    """With `imagined`, the arrays that the function is given count as CuPy's, whatever they are."""

    def __init__(self, function: Function, imagined: bool = False) -> None:
        self.equivalents: dict[Call, Equivalent | None] = {}
        self._follows: defaultdict[Value, list[Value]] = defaultdict(list)  # what is computed from each value
        self._pulls: defaultdict[Value, list[Value]] = defaultdict(list)  # what must be on the GPU if it is
        self._bases: defaultdict[Value, list[Value]] = defaultdict(list)
        self._passes: defaultdict[Value, list[Value]] = defaultdict(list)  # what is as unsure as it is
        self._merges: dict[Value, Sequence[Value]] = dict(_popped(function))
        self._given, self._outside, self._kept, self._opaque = (set[Value]() for _ in range(4))
        self._wanted = list(function.body.yields)
        self._by_host: set[Value] = set()  # such a result is sent back only if it is an array
        self._read(function, imagined)
        arrays = {
            v: [result for result in results if may_hold_array(result.type)] for v, results in self._follows.items()
        }
        self.outside = _reached(self._outside, arrays)  # the user's NumPy arrays, and what is made of them
        self._fixed = _reached(_reached(self._kept, self._bases) | self._outside, arrays)
        pulls = {value: list(filter(self._can_move, others)) for value, others in self._pulls.items()}
        seeds = [*self._given, *self._opaque, *filter(self._can_move, self._wanted)]
        self.on_gpu = _reached(seeds, self._follows, pulls)  # or perhaps there, if it is unsure
        self.unsure = _reached(self._doubtful(), self._passes) & self.on_gpu

    def is_sure(self, value: Value) -> bool:
        return value in self.on_gpu and value not in self.unsure

    def _can_move(self, value: Value) -> bool:
        return may_hold_array(value.type) and value not in self._fixed

    def _doubtful(self) -> Iterator[Value]:
        yield from self._opaque
        for value in self.on_gpu:
            arrivals = [arrival for arrival in self._merges.get(value, ()) if not arrival.is_undefined]
            is_typed = isinstance(value.type, Array) or (types.is_numeric(value.type) and value not in self._by_host)
            if not is_typed or not self.on_gpu.issuperset(arrivals):
                yield value

    def _link(self, sources: Iterable[Value], result: Value, pulls: bool = True, passes: bool = False) -> None:
        for source in sources if can_be_on_gpu(result.type) else ():
            self._follows[source].append(result)
            self._pulls[result] += [source] * pulls
            self._passes[source] += [result] * passes

    def _read(self, function: Function, imagined: bool) -> None:
        own = {c.result for c in walk(function.body.operations) if isinstance(c, Call) and _is_rules_own(c)}
        for value in inputs_of(function):
            places = {(array.on_gpu or imagined) and value not in own for array in arrays_in(value.type)}
            if isinstance(value.type, Unknown) or (True in places and isinstance(value.type, Record)):
                self._opaque.add(value)
            elif places:
                (self._given if True in places else self._kept if value in own else self._outside).add(value)
        for operation in walk(function.body.operations):
            self._merges.update(merges(operation))
            if isinstance(operation, Loop) and operation.iterable is not None:
                self._link([operation.iterable], operation.body.parameters[0], passes=True)
                self._bases[operation.body.parameters[0]].append(operation.iterable)
            elif isinstance(operation, Call) and operation.effect is not Effect.LOAD:
                self._call(operation)
        for merged, arrivals in self._merges.items():
            self._link(arrivals, merged, passes=True)

    def _call(self, call: Call) -> None:
        function, result = call.function, call.results[0]
        if function in (Ledger.shadow, Ledger.activate, take):
            value = call.arguments[function is not take]
            self._link([value], result, passes=True)
            self._kept.update([] if may_hold_array(value.type) else [result])
        elif call.effect is Effect.WRITE:
            target, *index, value = call.arguments
            self._pulls[target] += [*index, value]
            for source in (value, *(part for part in index if not is_basic(part.type))):
                self._pulls[source].append(target)
        elif call.effect is Effect.BUILD and isinstance(result.type, Record):
            self._link(call.arguments, result)
        elif call.effect.computes:
            self._computation(call)
        elif function is not push and function is not pop:
            self._other(call)

    def _other(self, call: Call) -> None:
        if is_draw(call):
            self._kept.update(call.results)
            return
        if _is_foreign(call):
            self._kept.update(call.arguments)
        elif call.effect is not Effect.OBSERVE:
            self._wanted += call.arguments
        self._opaque.update(value for value in call.results if can_be_on_gpu(value.type))

    def _computation(self, call: Call) -> None:
        function, result, (first, *rest) = call.function, call.result, call.arguments or (call.callee,)
        if function is to_host or is_query(call):
            self._kept.add(result)
        elif function is to_device or function is new_on_device:
            self._given.add(result)
            self._wanted.append(first)
        elif function is beside:
            self._link(rest, result, pulls=False, passes=True)
            self._pulls[result].append(first)
        elif function is operator.getitem:
            self._link([first], result, passes=True)
            self._pulls[result] += rest
            self._bases[result] += [first] * (call.effect is not Effect.PURE)
            if is_subscript(call) and not is_basic(rest[0].type):
                self._pulls[rest[0]].append(first)
        else:
            found = self.equivalents[call] = equivalent_of(call)
            data = [found.call.arguments[k] for k in found.data] if found else call.arguments
            is_view = call.effect is not Effect.PURE
            stays = bool(found and (found.is_notation or found.takes_numbers) and not may_hold_array(result.type))
            self._link(data, result, pulls=found is not None, passes=is_view or stays)
            self._bases[result] += [first] * is_view
            self._by_host.update([] if found else [result])


def _is_rules_own(load: Call) -> bool:
    return load.effect is Effect.LOAD and load.location is not None and is_ours(load.location.file)
