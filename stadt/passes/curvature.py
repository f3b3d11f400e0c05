"""Gives a smooth function of a kink, such as `abs(x)**2` or `cos(norm(x))`, its second derivative there.

A distance `r` from a kink has the slope 0 at the kink, so the chain rule drops the term `f''(0) * r**2 / 2`
of any `f(r)`. But `r**2` is smooth. Each elementwise operation that depends on `r` gets that term back,
written with the square. It adds nothing to the value or the slope, so only a nested derivative needs it.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from stadt.analysis.kinks import LONGEST_CHAIN, Passing, has_kink, has_pole_at_zero, moves
from stadt.analysis.singularities import FOLLOWED, has_root
from stadt.autodiff.sweep import is_complex
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, Operation, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import calls_in
from stadt.ops.traits import Kink, Trait
from stadt.passes.carried_kinks import Dependence, Dependences, identity
from stadt.passes.passed_kinks import OUTSIDE, Passer
from stadt.rules import kinks
from stadt.rules.conversions import pack
from stadt.rules.kinds import Elementwise
from stadt.runtime.shadows import cast, spread
from stadt.specialise.builder import Scope
from stadt.specialise.heap.containers import entry

_MOST_KINKS = 3  # for one value


class _Bender(Passer):
    def compute(self, call: Call) -> Dependences:
        if has_root(call) and self.carriers.is_followed(call.result):
            square = self.s.emit(FOLLOWED, call.arguments[:1], Effect.PURE, call.arguments[0].type)
            self.s.append(replace(call, arguments=(square, *call.arguments[1:])))
        else:
            self.s.append(call)
        if not types.is_inexact(call.result.type):
            return {}
        found, bends = self._through(call)
        found |= self._own(call, found) if has_kink(call) else {}
        if bends:
            self.renamed[call.result] = self._subtracted(call.result, bends)
        return dict([*found.items()][-_MOST_KINKS:])

    def _rule(self, rule: Any, *args: Value, **keywords: Value) -> Value:
        result = self.s.inline_rule(rule, args, keywords)
        assert result is not None
        return result

    def _sum(self, terms: Sequence[Value]) -> Value:
        return reduce(lambda a, b: self.s.apply(operator.add, a, b), terms)

    def _subtracted(self, value: Value, bends: Sequence[Value]) -> Value:
        """In the class and dtype of `value`, which a Python number leaves as they are."""
        s, total = self.s, self._sum(bends)
        if isinstance(value.type, types.Array):
            total = s.apply(cast, total, value.type.dtype)
        else:
            total = s.apply(complex if is_complex(value) else float, total)
        return s.emit(operator.sub, [value, total], Effect.PURE, value.type)

    def _stripped(self, value: Value) -> Value:
        call = self.s.definitions.get(value)
        return self._stripped(call.arguments[0]) if call and call.has(Trait.NEGATES) else value

    def _name_of_kink(self, call: Call) -> Hashable:
        """`abs(a - b)`, `maximum(a, b)` and `minimum(a, b)` have one kink, at which they may cancel."""
        if call.has(Trait.CLAMPS):
            sides = list(call.arguments)
        elif call.has(Trait.ABSOLUTE):
            sides = [call.arguments[0], constant(0)]
        else:
            return call.result
        varying = [self._stripped(side) for side in sides if identity(side) != 0]
        if len(varying) == 1:
            source = self.s.definitions.get(varying[0])
            is_difference = source is not None and source.has(Trait.SUBTRACTS)
            sides = list(source.arguments) if source and is_difference else [*varying, constant(0)]
        return (
            call.result
            if any(self.aliases.may_change(v) or v in self.in_memory for v in sides)
            else frozenset(map(identity, sides))
        )

    def _own(self, call: Call, inherited: Dependences) -> Dependences:
        kink = call.op.kink or Kink(kinks.of_root)
        with self.s.inside(Scope()) as scope:
            pair = self._rule(kink.distance, call.result, *call.positional, **call.named)
            is_at_kink, square = (entry(self.s, pair, k) for k in range(2))
        for operation in scope.operations:  # the square may itself be one of an earlier kink
            self.copy_operation(operation)
        name, slope = self._name_of_kink(call), constant(kink.slope)
        is_clamp = call.has(Trait.CLAMPS) and (name not in inherited or inherited[name].is_clamp)
        if name in inherited:
            slope = self._sum([slope, inherited[name].slope])
        return {name: Dependence(is_at_kink, self.renamed.get(square, square), slope, 0, is_clamp)}

    def _through(self, call: Call) -> tuple[Dependences, list[Value]]:
        """How the result depends on its operands' kinks, and the terms that it lacks."""
        if moves(call) and call.arguments[0] in self.in_memory:
            return self.loaded(call), []
        is_followed = moves(call) or call.has(Trait.CONVERTS | Trait.MATMUL) or isinstance(call.op.rule, Elementwise)
        if not (is_followed or call.function is pack):
            return {}, []
        known = {value: self.dependences(value) for value in call.arguments}
        sources = [known[value] for value in call.arguments]
        if not any(sources):
            return {}, []
        outside = [found[OUTSIDE] for found in known.values() if OUTSIDE in found]
        if call.function is pack:
            return {call.result: self._packed(call, sources)}, []
        rule = call.op.rule
        keeps_rank = len(types.shape_of(call.result.type)) == len(types.shape_of(call.arguments[0].type))
        if call.has(Trait.CONVERTS) and keeps_rank:
            return dict(sources[0]), []
        if moves(call):
            how = tuple(map(identity, (call.callee, *call.arguments[1:])))
            moved = ((name, self._moved(call, old)) for name, old in sources[0].items())
            return {name if name is OUTSIDE else (name, how): new for name, new in moved if new}, []
        if call.has(Trait.MATMUL) and not types.shape_of(call.result.type):
            return {}, [self._of_dot(a, sources[1][name]) for name, a in sources[0].items() if name in sources[1]]
        found, bends = Dependences(), list[Value]()
        if not isinstance(rule, Elementwise) or self._is_infinite_at_kink(call):
            return found, bends
        for name, source in ChainMap(*sources).items():
            slopes = {v: each[name].slope for v, each in zip(call.arguments, sources) if name in each}
            source = reduce(self._as_one, outside) if name is OUTSIDE else source
            start = len(self.s.scope.operations)
            if source.steps < LONGEST_CHAIN and (slope := self._slope(call, slopes)):
                is_clamp = all(each[name].is_clamp for each in sources if name in each)
                found[name] = replace(source, slope=slope, steps=source.steps + 1, is_clamp=is_clamp)
                if second := self._slope_of(slope, self.s.scope.operations[start:], slopes | {call.result: slope}):
                    bends.append(self._rule(kinks.bend, source.is_at_kink, second, source.square))
                if name is OUTSIDE and len(outside) == 2 and call.has(Trait.ADDS | Trait.SUBTRACTS):
                    found[name] = replace(found[name], slope=self._rule(kinks.unless_piled_up, slope, *slopes.values()))
        return found, bends

    def _as_one(self, a: Dependence, b: Dependence) -> Dependence:
        pair = self._rule(kinks.as_one, a.slope, a.square, b.slope, b.square)
        return Dependence(entry(self.s, pair, 0), entry(self.s, pair, 1), a.slope, max(a.steps, b.steps))

    def _is_infinite_at_kink(self, call: Call) -> bool:
        """As the inverse of a distance is, so that nothing after it is smooth."""
        for position, value in enumerate(call.arguments):
            source = self.s.definitions.get(value)
            is_distance = source is not None and has_kink(source) and not source.has(Trait.CLAMPS)
            if is_distance and has_pole_at_zero(call, position):
                return True
        return False

    def _slope(self, call: Call, slopes: Mapping[Value, Value]) -> Value | None:
        rule = call.op.rule
        if not isinstance(rule, Elementwise):
            return None
        products = [
            entry(self.s, self._rule(rule.products, slopes[value], call.result, *call.arguments), position)
            for position, value in enumerate(call.arguments)
            if value in slopes
        ]
        terms = [product for product in products if not product.holds(None)]
        total = self._sum(terms) if terms else None
        return self.s.apply(np.real, total) if total and is_complex(total) and not is_complex(call.result) else total

    def _slope_of(self, value: Value, operations: Sequence[Operation], slopes: dict[Value, Value]) -> Value | None:
        """Forward mode, through the few elementwise `operations` that made `value`."""
        needed = prune(Function("slope", Block((), tuple(operations), (value,)))).body.operations
        for call in calls_in(needed):
            if types.is_inexact(call.results[0].type) and (slope := self._slope(call, slopes)):
                slopes[call.result] = slope
        return slopes.get(value) if needed else None

    def _moved(self, call: Call, source: Dependence) -> Dependence | None:
        shape = types.shape_of(call.arguments[0].type)
        parts = [source.is_at_kink, source.square, source.slope]
        if not shape or not all(types.is_numeric(part.type) for part in parts):
            return None
        is_at_kink, square, slope = (self._moved_part(call, part) for part in parts)
        return Dependence(is_at_kink, square, slope, source.steps + 1, source.is_clamp)

    def _moved_part(self, call: Call, part: Value) -> Value:
        """A number stands for every element, unless the move may bring in zeros."""
        s, (array, *how), dtype = self.s, call.positional, types.dtype_of(part.type)
        if not types.shape_of(part.type) and call.has(Trait.MOVES):
            return part
        if types.shape_of(part.type) != (shape := types.shape_of(array.type)):
            options = s.apply(np.shape, array), constant(dtype)
            part = s.emit(spread, [part, *options], Effect.PURE, types.Array(dtype, shape))
        if not isinstance(call.result.type, types.Array):
            return s.call(call.callee, [part, *how], call.named)
        return s.emit(call.callee, [part, *how], call.effect, replace(call.result.type, dtype=dtype), call.named)

    def _packed(self, call: Call, sources: Sequence[Dependences]) -> Dependence:
        rows = [self.shaped_like(value, found) for value, found in zip(call.arguments, sources)]
        return self.of_companions(self.s.apply(pack, *column) for column in zip(*rows))

    def _of_dot(self, a: Dependence, b: Dependence) -> Value:
        return self._rule(kinks.bend_of_dot, a.is_at_kink, a.slope, b.slope, a.square)


def with_curvature(function: Function, passing: Passing | None = None) -> Function:
    """`function` with the same values and first derivatives, and true second derivatives at its kinks."""
    if not (passing and passing.looks) and not any(map(has_kink, calls_in(function.body.operations))):
        return function
    return prune(replace(function, body=_Bender(function, passing).copy(function.body)))
