"""Repeats the making of one invariant result on the expansion of its factorisation.

The result is quadratic in the vectors, so every function of the values that scales them can be moved back onto one of
its two bases. There it becomes a matrix, whose coefficients are its first two derivatives, found in forward mode.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from stadt.autodiff.seeded import tangent_mode
from stadt.autodiff.spectral.roles import Kind, Roles, Step, is_square, picked
from stadt.autodiff.sweep import is_complex
from stadt.ir.cloning import Cloner
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, If, Operation, Value, constant
from stadt.ir.traverse import free_values, rename
from stadt.ops.traits import Trait
from stadt.rules.elementwise import with_value
from stadt.rules.linalg import clustering, expansions
from stadt.rules.linalg.degenerate import linked_pairs
from stadt.rules.linalg.matrices import adjoint
from stadt.rules.linalg.probes import LEFT, probing, unprobed
from stadt.runtime.contexts import enter_context, leave_context
from stadt.specialise.builder import Scope
from stadt.specialise.specialiser import Specialiser


@dataclass(frozen=True)
class _Factor:
    function: Value
    divides: bool
    is_conjugate: bool = False


_Factors = tuple[_Factor, ...]
_Use = tuple[Value, _Factors]  # a value that holds vectors, and what has been moved onto it


def choose(s: Specialiser, result: Value, condition: Value, *sides: Callable[[], Value]) -> Value:
    """Define `result` by one of two `sides`."""
    blocks = []
    for side in sides:
        with s.inside(Scope()) as scope:
            value = side()
        blocks.append(Block((), tuple(scope.operations), (value,)))
    s.append(If((result,), condition, blocks[0], blocks[1], s.location))
    return result


def _uses_in(step: Step, factors: _Factors) -> list[_Use]:
    """What each carrier of `step` takes. A square has its one twice. Of a pair, the first takes all of the factors."""
    call = step.call
    if step.factor is not None:
        factors = (*factors, _Factor(call.arguments[step.factor], call.has(Trait.DIVIDES)))
    if call.has(Trait.CONJUGATES) or call.function is np.linalg.inv:
        factors = tuple(replace(factor, is_conjugate=not factor.is_conjugate) for factor in factors)
    carriers = [call.arguments[k] for k in step.carriers] * (1 + is_square(call))
    return [
        (value, factors if k == 0 or call.has(Trait.ADDS | Trait.SUBTRACTS) else ()) for k, value in enumerate(carriers)
    ]


class Expansion:
    def __init__(self, s: Specialiser, roles: Roles, as_read: Mapping[Call, Call], result: Value) -> None:
        self.s, self.roles, self.steps, self.as_read, self.result = s, roles, roles.steps, as_read, result
        self.role = roles.steps[result].role
        self.values, self.matrix, self.u, self.v, self.hermitian = as_read[
            roles.definitions[self.role.source]
        ].arguments
        self.bases: dict[_Use, tuple[_Use, ...]] = {}  # the first few that each use is made from
        bases = self._bases_of((result, ()))
        self.leaves = [use for use in self.bases if self.steps[use[0]].call.function is probing]
        self.factors = list(dict.fromkeys(factors for _, factors in self.leaves if factors))
        # Zero singular values have an expansion only in a single product, with all of its factors on one side.
        self.takes_zeros = not self.hermitian.constant and len(bases) == 2 and not all(f for _, f in bases)

    def _bases_of(self, use: _Use) -> tuple[_Use, ...]:
        if use not in self.bases:
            inner = [base for part in _uses_in(self.steps[use[0]], use[1]) for base in self._bases_of(part)]
            self.bases[use] = tuple(inner[:3]) or (use,)
        return self.bases[use]

    def _rule(self, rule: Any, *args: Any) -> Value:
        result = self.s.inline_rule(rule, [*map(self.s.lift, args)], {})
        assert result is not None
        return result

    def _picks(self, step: Step) -> Value:
        """Which values the own axis of a step's result stands for. A full factor has more columns than those."""
        first = step
        while first.carriers:
            first = self.steps[first.call.arguments[first.carriers[0]]]
        return picked(self.s, first.call.arguments[0], step.role.picks)

    def _product(self, factors: _Factors, start: Value, chosen: Value) -> Function:
        """The product of `factors`, as a function of the values `start`, each of which it takes alone."""
        s, made = self.s, dict[Value, Value]()
        with s.inside(Scope()) as scope:
            for step in self.roles.ancestry(factor.function for factor in factors):
                call = self.as_read[step.call]
                arguments = tuple(made[v] if k in step.carriers else v for k, v in enumerate(call.arguments))
                made[call.result] = start if call.function is unprobed else Value(call.result.type)
                if call.function is not unprobed:
                    s.append(replace(call, results=(made[call.result],), arguments=arguments))
            product = s.apply(np.ones_like, self.values)
            for factor in factors:
                step = self.steps[factor.function]
                axes, is_diagonal = (*step.role.batch, min(step.role.own)), len(step.role.own) > 1
                part = self._rule(expansions.per_value, made[factor.function], axes, is_diagonal)
                if step.role.picks:
                    part = self._rule(expansions.in_order, part, self._picks(step), self.values)
                part = s.apply(np.conjugate, part) if factor.is_conjugate else part
                product = s.apply(operator.truediv if factor.divides else operator.mul, product, part)
            if self.role.picks:
                product = self._rule(expansions.only_picked, product, chosen, self.values)
        operations = self._with_indices(tuple(scope.operations))
        parameters = tuple(dict.fromkeys([start, *free_values(operations)]))
        return Function("factor", Block(parameters, operations, (product,)), s.location)

    def _with_indices(self, operations: tuple[Operation, ...]) -> tuple[Operation, ...]:
        """After the operations that build their tuples and slices, whose parts a transform must see."""
        sources = (self.roles.definitions.get(value) for value in free_values(operations))
        built = [call for call in sources if call is not None and call.effect is Effect.BUILD]
        return self._with_indices((*built, *operations)) if built else operations

    def _jet(self, factors: _Factors, chosen: Value) -> list[Value]:
        s, start = self.s, Value(self.values.type)
        function = self._product(factors, start, chosen)
        ones, renamed = s.apply(np.ones_like, self.values), {start: self.values}
        for seed in (Value(start.type), Value(start.type)):
            derived = tangent_mode(function, {start: seed}, function.body.yields[-1:])
            assert derived is not None
            function, renamed[seed] = derived, ones
        s.emit(enter_context, [constant(np.errstate)], Effect.OBSERVE, NONE.type, {"all": constant("ignore")})
        for operation in Cloner(renamed).operations(function.body.operations):
            s.append(operation)
        s.emit(leave_context, [], Effect.OBSERVE, NONE.type)
        return list(rename(function.body.yields, renamed))

    def _weights(self) -> Iterator[tuple[Step, Value, int | None]]:
        for step in self.roles.ancestry([self.result], with_factors=True):
            if step.weight is not None:
                yield step, self.as_read[step.call].arguments[step.weight[0]], step.weight[1]

    def _links(self, chosen: Value, jets: list[list[Value]]) -> Value:
        s = self.s
        links = s.apply(clustering.picked_links, chosen, self.values, self.hermitian)
        for jet in jets:
            links = s.apply(clustering.smooth_links, links, self.values, *jet)
        for step, weights, axis in self._weights():
            links = s.apply(clustering.level_links, links, weights, axis, self._picks(step), chosen, self.values)
        return links

    def _conditions(self, links: Value, chosen: Value, jet: list[Value]) -> Iterator[Value]:
        s = self.s
        yield s.apply(clustering.is_expandable, links, chosen, self.values, self.hermitian)
        yield from (s.apply(clustering.is_diagonal, weights) for _, weights, axis in self._weights() if axis is None)
        for step in self.roles.ancestry([self.result], with_factors=True):
            for other in (
                self.steps[step.call.arguments[k]] for k in (*step.carriers[1:], step.factor) if k is not None
            ):
                if step.role.picks or other.role.picks or not self.hermitian.constant:
                    yield s.apply(np.array_equal, self._picks(step), self._picks(other))
        if self.takes_zeros:
            yield s.apply(clustering.is_smooth_at_zero, self.values, *jet, self._tall_sides())
        elif not self.hermitian.constant:
            yield s.apply(clustering.avoids_zeros, chosen, self.values)

    def _tall_sides(self) -> Value:
        return self.s.apply(clustering.tall_sides, self.u, self.v, self.role.sides.count(LEFT))

    def _repeated(self, use: _Use, done: dict[_Use, Value]) -> Value:
        if use not in done:
            step = self.steps[use[0]]
            done[use] = self._repeated_step(step, [self._repeated(part, done) for part in _uses_in(step, use[1])])
        return done[use]

    def _repeated_step(self, step: Step, carried: list[Value]) -> Value:
        """A basis may have become complex, and no longer holds the values that the program computed."""
        s, call = self.s, self.as_read[step.call]
        if is_square(call) and self.steps[call.arguments[0]].role.kind is Kind.MODULUS:
            return s.apply(np.real, s.apply(operator.mul, carried[0], s.apply(np.conjugate, carried[1])))
        if is_square(call):
            return s.apply(operator.mul, *carried)
        if step.role.kind is Kind.MODULUS or call.has(Trait.CASTS):
            drops_part = call.has(Trait.CASTS) and is_complex(call.arguments[0]) and not is_complex(call.result)
            return s.apply(np.real, carried[0]) if drops_part else carried[0]
        if call.function is np.linalg.inv:
            return self._rule(adjoint, carried[0])
        given = dict(zip(step.carriers, carried))
        if step.factor is not None:
            is_diagonal = len(self.steps[step.call.arguments[step.factor]].role.own) > 1
            given[step.factor] = s.apply(expansions.neutral, call.arguments[step.factor], is_diagonal)
        args, count = [given.get(k, value) for k, value in enumerate(call.arguments)], len(call.positional)
        return s.call(call.callee, args[:count], dict(zip(call.keywords, args[count:])))

    def _expanded(self, links: Value, jets: dict[_Factors, list[Value]]) -> Value:
        s, same, done = self.s, self.s.apply(linked_pairs, links), dict[_Use, Value]()
        expand = expansions.hermitian_expansion if self.hermitian.constant else expansions.singular_expansion
        *bases, offset = s.items(self._rule(expand, self.matrix, self.u, self.values, self.v, same)) or []
        for leaf, factors in self.leaves:
            like, _, side, _ = self.steps[leaf].call.arguments
            basis = bases[side.constant - LEFT]
            if factors:
                jet = s.record(jets[factors])
                jet = (
                    self._rule(expansions.jet_at_zeros, self.values, jet, self._tall_sides())
                    if self.takes_zeros
                    else jet
                )
                basis = self._rule(expansions.scaled, basis, offset, self.values, same, jet)
            done[leaf, factors] = basis if self.hermitian.constant else self._rule(expansions.widened, basis, like)
        return self._repeated((self.result, ()), done)

    def emit(self, value: Value) -> Value:
        """The result where some values are close, given its `value` from quiet vectors."""
        s, chosen = self.s, self._picks(self.steps[self.result])
        jets = {factors: self._jet(factors, chosen) for factors in self.factors or [()]}
        links = self._links(chosen, [*jets.values()])
        conditions = self._conditions(links, chosen, next(iter(jets.values())))
        holds = reduce(lambda a, b: s.apply(operator.and_, a, b), conditions)

        def expanded() -> Value:
            return s.emit(with_value, [self._expanded(links, jets), value], Effect.PURE, value.type)

        def as_written() -> Value:
            orders = s.apply(
                clustering.quiet_orders, self.matrix, self.values, chosen, self.hermitian, bool(self.factors)
            )
            return s.emit(
                with_value, [self._rule(expansions.limited, value, self.matrix, orders), value], Effect.PURE, value.type
            )

        return choose(s, Value(value.type), holds, expanded, as_written)
