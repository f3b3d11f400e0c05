"""Finds the merges and the written arrays through which the distance from a kink reaches a function that bends it."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stadt.analysis.aliases import Aliases
from stadt.analysis.flow import is_running_total
from stadt.analysis.singularities import has_root, is_square, last_constant
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Loop, Value
from stadt.ir.traverse import calls_in, merges, walk
from stadt.ops.traits import Singularity, Trait
from stadt.rules.conversions import pack
from stadt.rules.kinds import Elementwise, Write

LONGEST_CHAIN = 24  # of operations, which keeps an unrolled recurrence linear in its length
_POLES_AT_ZERO = (Singularity.POLE, Singularity.POLE | Singularity.SATURATES)
_LINEAR = Trait.ADDS | Trait.SUBTRACTS | Trait.KEEPS_ELEMENTS | Trait.CONVERTS
_Edges = Mapping[Value, list[tuple[Value, int]]]


def has_kink(call: Call) -> bool:
    is_root = call.has(Trait.POWER) and type(last_constant(call)) is float and last_constant(call) == 0.5
    if not (call.op.kink is not None or is_root) or call.effect is not Effect.PURE:
        return False
    is_typed = all(types.is_numeric(value.type) for value in (*call.results, *call.positional))
    return is_typed and types.kinds_of(call.result.type) == {"f"}


def has_pole_at_zero(call: Call, position: int) -> bool:
    return call.op.singularity_in(position, last_constant(call)) in _POLES_AT_ZERO


def moves(call: Call) -> bool:
    """Whether each element of its result is one of its first argument, or 0."""
    return call.has(Trait.MOVES | Trait.MOVES_AXES | Trait.REARRANGES)


def _within_reach(edges: _Edges, starts: list[Value]) -> set[Value]:
    steps = dict.fromkeys(starts, 0)
    for value in (pending := list(steps)):
        for other, length in edges.get(value, ()):
            if steps[value] + length < steps.get(other, LONGEST_CHAIN):
                steps[other] = steps[value] + length
                pending.append(other)
    return set(steps)


class Passing(NamedTuple):
    """How a function that has a ledger shares kinks with other compiled code."""

    outlives: bool  # that code gets its results
    looks: bool  # that code has noted a value at a kink


class KinkCarriers:
    """A written array is known by its group, and a merged value that never changes by itself.

    A clamp alone is not followed, so a rectifier keeps its convention and costs nothing.
    """

    def __init__(self, function: Function, aliases: Aliases, passing: Passing | None) -> None:
        outlives, looks = passing or (False, False)
        self.leaving = aliases.escaping | (aliases.returned if outlives else set()) if passing else set()
        self.kept = aliases.outliving if outlives else set()
        self._aliases, self._looks, self._parameters = aliases, looks, set(function.body.parameters)
        operations = list(walk(function.body.operations))
        calls = [call for call in calls_in(function.body.operations) if call.effect.computes]
        self._distances = {call.result for call in calls if has_kink(call) and not call.has(Trait.CLAMPS)}
        totals = {
            value
            for loop in operations
            if isinstance(loop, Loop)
            for slot, result in enumerate(loop.results)
            if is_running_total(loop, slot) and not aliases.may_change(result)
            for value in (result, loop.body.parameters[slot + 1])
        }
        merged = {value: ends for operation in operations for value, ends in merges(operation) if value not in totals}
        flows = [(end, value, 0) for value, ends in merged.items() for end in ends]
        flows += [(call.arguments[-1], call.arguments[0], 0) for call in aliases.writes]
        flows += [flow for call in calls for flow in self._flows(call)]
        for loop in (operation for operation in operations if isinstance(operation, Loop)):  # carried as one
            flows += [(a, b, 0) for pair in zip(loop.results, loop.body.parameters[1:]) for a, b in (pair, pair[::-1])]
        onward, back = defaultdict(list), defaultdict(list)
        for source, value, length in flows:
            onward[self.key(source)].append((self.key(value), length))
            back[self.key(value)].append((self.key(source), length))
        starts = self._starts = {value for value in self._distances if not self._is_kept_from_zero(value)}
        kinked = _within_reach(onward, [*map(self.key, (*starts, *(aliases.fetched if looks else ())))])
        ends = [self.key(value) for call in calls for value in self._bent_by(call, kinked)]
        written = {self.key(call.arguments[0]) for call in aliases.writes}
        ends += kinked & {*map(self.key, self.leaving), *(written & self.kept)}
        self._bent = bent = _within_reach(back, ends)
        holders = {*map(self.key, merged), *written}
        self._keys = (holders & kinked & bent) - self._unfollowed()

    def key(self, value: Value) -> Value:
        is_memory = isinstance(value.type, types.Array) and self._aliases.may_change(value)
        return self._aliases.group(value) if is_memory else value

    def __contains__(self, value: Value) -> bool:
        return bool(self._keys) and self.key(value) in self._keys

    def is_followed(self, distance: Value) -> bool:
        return distance in self._starts and self.key(distance) in self._bent and not self._is_lost(distance)

    def _is_lost(self, distance: Value) -> bool:
        return self._aliases.is_written(distance) and distance not in self

    def may_be_noted(self, value: Value) -> bool:
        """Whether other code can have had it, and its kink would matter here."""
        is_real = types.is_numeric(value.type) and types.kinds_of(value.type) == {"f"} and not value.is_constant
        is_shared = isinstance(value.type, types.Array) and self._aliases.group(value) in self._aliases.shared
        return is_real and (value in self._aliases.fetched or is_shared) and self.key(value) in self._bent

    def _is_kept_from_zero(self, distance: Value) -> bool:
        """Whether it is the root of a sum with a term that is no square, as in `sqrt(floor + x * x)`."""
        definitions = self._aliases.order.definition
        root = definitions[distance]
        assert isinstance(root, Call)
        terms = [root.arguments[0]] if has_root(root) else []
        for term in terms:
            if isinstance(source := definitions.get(term), Call) and source.has(Trait.ADDS):
                terms += source.arguments
        return len(terms) > 1 and any(map(self._is_given_number, terms))

    def _is_given_number(self, value: Value) -> bool:
        if value.is_constant:
            return bool(value.constant > 0)
        source = self._aliases.order.definition.get(value)
        is_element = isinstance(source, Call) and source.function is operator.getitem
        whole = source.arguments[0] if isinstance(source, Call) and is_element else value
        is_number = not types.shape_of(value.type)
        return is_number and not self._looks and whole in self._parameters and not self._aliases.may_change(whole)

    def _flows(self, call: Call) -> Iterator[tuple[Value, Value, int]]:
        """The square of a distance is smooth, and nothing is after its inverse."""
        if moves(call) or call.has(Trait.CONVERTS) or call.function is pack:
            yield from ((value, call.result, 0) for value in call.arguments)
        elif isinstance(call.op.rule, Elementwise):
            ends = (is_square(call) or has_pole_at_zero(call, k) for k, _ in enumerate(call.arguments))
            if not any(is_end and value in self._distances for is_end, value in zip(ends, call.arguments)):
                yield from ((value, call.result, 1) for value in call.arguments)

    def _bent_by(self, call: Call, kinked: set[Value]) -> list[Value]:
        values = [value for value in call.arguments if self.key(value) in kinked]
        if has_kink(call) and not call.has(Trait.CLAMPS):
            return values
        if call.has(Trait.MULTIPLIES) or (call.has(Trait.MATMUL) and not types.shape_of(call.result.type)):
            return values if len(values) > 1 else []
        if call.has(Trait.DIVIDES):
            return values if call.arguments[1] in values else []
        rule = call.op.rule
        return values if isinstance(rule, Elementwise) and not (rule.selects or call.has(_LINEAR)) else []

    def _unfollowed(self) -> set[Value]:
        """What is not real, and memory that may change in ways which cannot be mirrored."""
        aliases = self._aliases
        found = {self.key(value) for value in aliases.order.home if types.kinds_of(value.type) - {"i", "b"} != {"f"}}
        found |= {aliases.group(value) for value in aliases.order.home if isinstance(value.type, types.Unknown)}
        found |= {aliases.group(call.arguments[0]) for call in aliases.writes if not isinstance(call.op.rule, Write)}
        return found | aliases.uncertain | (aliases.shared if aliases.unknown_calls else set())
