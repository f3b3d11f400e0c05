"""Takes a value's dependence on a kink wherever the value goes: through merges, and through memory.

Each such value has two companions of its own shape, its slope in the distance from a kink and the square of that
distance. Both are 0 away from a kink. Those of an array mirror its views and its writes, as a shadow does.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.analysis.kinks import KinkCarriers, Passing
from stadt.autodiff.sweep import builder_for
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, If, Loop, Operation, Value, constant
from stadt.ir.traverse import rename, with_operands
from stadt.ir.types import Array
from stadt.rules import kinks
from stadt.rules.kinds import Write
from stadt.runtime.shadows import spread, subtract_from
from stadt.specialise.builder import Scope
from stadt.specialise.heap.containers import entry


@dataclass(frozen=True)
class Dependence:
    """How a value depends on the distance from one kink."""

    is_at_kink: Value
    square: Value
    slope: Value
    steps: int = 0
    is_clamp: bool = False


Dependences = dict[Hashable, Dependence]
_Companions = tuple[Value, ...]
_DOUBLE, _ZERO = np.dtype(float), constant(0.0)


def identity(value: Value) -> Hashable:
    return (value.constant if types.is_numeric(value.type) else value.type) if value.is_constant else value


def companion_type(value: Value) -> types.Type:
    return Array(_DOUBLE, value.type.shape) if isinstance(value.type, Array) else types.scalar(float)


class Carrier:
    """Copies a function. A subclass gives each computing call's result its dependences, in `compute`."""

    def __init__(self, function: Function, passing: Passing | None) -> None:
        self.s, self.aliases = builder_for(function), Aliases(function)
        self.carriers = KinkCarriers(function, self.aliases, passing)
        self._body = function.body
        self.found: dict[Value, Dependences] = {}
        self.renamed: dict[Value, Value] = {}
        self._at_exit: list[Value] = []  # written arrays that the caller can see
        self.in_memory: dict[Value, _Companions] = {}

    def compute(self, call: Call) -> Dependences:
        """Emit `call`, and rename its result if need be."""
        raise NotImplementedError

    def from_outside(self, value: Value) -> Dependences:
        raise NotImplementedError

    def let_out(self, value: Value, found: Dependences) -> None:
        raise NotImplementedError

    def dependences(self, value: Value) -> Dependences:
        if value not in self.in_memory:
            return self.found.get(value) or self.from_outside(value)
        return {value: self.of_companions(self.s.apply(np.copy, part) for part in self.in_memory[value])}

    def loaded(self, call: Call) -> Dependences:
        """Those of some elements of a written array. Elements with the same index have one kink."""
        array, *how = call.positional
        name = array, *map(identity, (call.callee, *call.arguments[1:]))
        parts = (self.s.call(call.callee, [part, *how], call.named) for part in self.in_memory[array])
        return {name: self.of_companions(self.s.apply(np.copy, p) if types.shape_of(p.type) else p for p in parts)}

    def of_companions(self, companions: Iterable[Value]) -> Dependence:
        slope, square = companions
        return Dependence(self.s.apply(operator.ne, slope, 0), square, slope)

    def folded(self, found: Dependences, start: Sequence[Value] = (_ZERO, _ZERO)) -> _Companions:
        """An element that is at several kinks keeps the last."""
        for each in found.values():
            pair = self.s.inline_rule(kinks.at_kink_only, [each.is_at_kink, each.slope, each.square, *start], {})
            assert pair is not None
            start = [entry(self.s, pair, k) for k in range(2)]
        return tuple(start)

    def shaped_like(self, value: Value, found: Dependences) -> _Companions:
        s, parts = self.s, self.folded(found)
        if not isinstance(value.type, Array):
            return tuple(part if part.is_constant else s.apply(float, part) for part in parts)
        options = s.apply(np.shape, value), constant(_DOUBLE)
        return tuple(s.emit(spread, [part, *options], Effect.PURE, companion_type(value)) for part in parts)

    def _arriving(self, value: Value) -> _Companions:
        if value.is_undefined:
            return value, value
        return self.in_memory.get(value) or self.shaped_like(value, self.dependences(value))

    def _define(self, original: Value, found: Dependences) -> None:
        value = self.renamed.get(original, original)
        if original in self.carriers.leaving and types.kinds_of(value.type) == {"f"}:
            self.let_out(value, found or self.found.get(value, {}))
        if not self.aliases.may_change(original):
            self.found |= {value: found} if found else {}
        elif original in self.carriers and value not in self.in_memory:
            is_given = original in self.aliases.fetched
            self.in_memory[value] = self.shaped_like(value, self.from_outside(value) if is_given else found)
        if value in self.in_memory and self.aliases.order.home[original] == self._body.tag:
            self._at_exit += [value] * (self.aliases.group(original) in self.carriers.kept)

    def _merge(self, value: Value, companions: _Companions) -> None:
        if self.aliases.may_change(value):
            self.in_memory[value] = companions
        else:
            self.found[value] = {value: self.of_companions(companions)}

    def _write(self, call: Call) -> None:
        s, (target, *index, value), rule = self.s, call.arguments, call.op.rule
        assert isinstance(rule, Write)
        found, where = self.dependences(value), index[0] if index else constant(...)
        if call.function is subtract_from:
            found = {name: replace(d, slope=s.apply(operator.neg, d.slope)) for name, d in found.items()}
        s.append(call)
        if found or rule.overwrites:
            old = [_ZERO if rule.overwrites else s.apply(operator.getitem, p, where) for p in self.in_memory[target]]
            for part, new in zip(self.in_memory[target], self.folded(found, old)):
                s.emit(operator.setitem, [part, where, new], Effect.WRITE, NONE.type)

    def _call(self, call: Call) -> None:
        is_of_memory = bool(call.arguments) and call.arguments[0] in self.in_memory
        found = Dependences()
        if is_of_memory and call.effect is Effect.WRITE:
            self._write(call)
        elif is_of_memory and call.effect is Effect.VIEW:
            self.s.append(call)
            type_, rest = companion_type(call.result), call.positional[1:]
            self.in_memory[call.result] = tuple(
                self.s.emit(call.callee, [part, *rest], Effect.VIEW, type_, call.named)
                for part in self.in_memory[call.arguments[0]]
            )
        elif call.effect.computes:
            found = self.compute(call)
        else:
            self.s.append(call)
        for result in call.results:
            self._define(result, found)

    def _new_companions(self, merged: Sequence[Value]) -> list[_Companions]:
        return [(Value(companion_type(value)), Value(companion_type(value))) for value in merged]

    def copy_operation(self, operation: Operation) -> None:
        self.s.location, operation = operation.location, with_operands(operation, self.renamed)
        if isinstance(operation, Call):
            self._call(operation)
        else:
            self._region(operation)
        self.s.scope.raised = False  # what follows a raise was typed already, and is kept as it is

    def copy(self, block: Block, ends: Sequence[Value] = (), merged: Sequence[Value] = ()) -> Block:
        """It also yields the companions of `ends`, and takes those of the parameters that are `merged`."""
        with self.s.inside(Scope()) as scope:
            taken = self._new_companions(merged)
            for parameter, companions in zip(merged, taken):
                self._merge(parameter, companions)
            for parameter in block.parameters:
                self._define(parameter, {})
            for operation in block.operations:
                self.copy_operation(operation)
            for array in self._at_exit if block is self._body else ():
                self.let_out(array, self.dependences(array))
            given = [part for value in rename(ends, self.renamed) for part in self._arriving(value)]
        parameters = (*block.parameters, *(part for pair in taken for part in pair))
        yields = (*rename(block.yields, self.renamed), *given)
        return replace(block, parameters=parameters, operations=tuple(scope.operations), yields=yields)

    def _region(self, region: Operation) -> None:
        slots = [k for k, result in enumerate(region.results) if result in self.carriers]
        merged = [region.results[k] for k in slots]
        made = self._new_companions(merged)
        results = (*region.results, *(part for pair in made for part in pair))
        if isinstance(region, If):
            then, otherwise = (self.copy(b, [b.yields[k] for k in slots]) for b in (region.then, region.otherwise))
            self.s.append(replace(region, results=results, then=then, otherwise=otherwise))
        else:
            assert isinstance(region, Loop)
            initial = (*region.initial, *(part for k in slots for part in self._arriving(region.initial[k])))
            ends, parameters = (
                [values[k + 1] for k in slots] for values in (region.body.yields, region.body.parameters)
            )
            self.s.append(
                replace(region, results=results, initial=initial, body=self.copy(region.body, ends, parameters))
            )
        self.s.scope.raised = False
        for value, companions in zip(merged, made):
            self._merge(value, companions)
        for value in region.results:
            self._define(value, {})
