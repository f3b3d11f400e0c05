"""Which numbers may depend on a differentiated argument.

A number is inactive, active, or *conditional* on some shared arrays, which other code may have made
active. The ledger settles that at run time, so that plain data never looks active to a foreign call.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable

from stadt.analysis.aliases import Aliases, may_be_array
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Operation, Value
from stadt.ir.traverse import merges, walk
from stadt.rules.kinds import Elementwise, General, Linear, Write

ALWAYS = Value(name="always")
Sources = frozenset[Value]  # empty if inactive; holds ALWAYS if active whatever the ledger says
_INACTIVE: Sources = frozenset()
_ACTIVE: Sources = frozenset({ALWAYS})
_MOST_SOURCES = 8


def operands(call: Call) -> tuple[Value, ...]:
    """The arguments of a primitive through which a derivative passes."""
    match call.op.rule:
        case Write():
            return call.arguments[-1:]
        case Elementwise() | Linear(operands=None):
            return call.arguments
        case Linear(operands=count) | General(operands=count):
            return call.arguments[:count]
        case None if call.function is operator.getitem:
            return call.arguments[:1]
    return ()


def _can_vary(value: Value) -> bool:
    return not value.is_constant and (types.is_inexact(value.type) or isinstance(value.type, types.Unknown))


def _union(parts: Iterable[Sources]) -> Sources:
    found = _INACTIVE.union(*parts)
    return _ACTIVE if ALWAYS in found or len(found) > _MOST_SOURCES else found


class Activity:
    def __init__(self, function: Function, aliases: Aliases, seeds: Collection[Value], has_ledger: bool) -> None:
        """`has_ledger` says that active numbers are in memory already, as in a dispatched call."""
        self.aliases = aliases
        self.uses_ledger = has_ledger
        self._sources: dict[Value, Sources] = dict.fromkeys(seeds, _ACTIVE)
        self._memory: dict[Value, tuple[Sources, int]] = {}  # by group: its sources, and from which position
        self._outside_from = float("inf")  # from where a shared array may have become active
        self._changed = True
        for seed in seeds:
            self._spread(seed, _ACTIVE, -1)
        operations = list(walk(function.body.operations))
        while self._changed:
            self._changed = False
            for operation in operations:
                self._visit(operation)
            if not self.uses_ledger and any(self.is_ever_active(value) for value in aliases.escaping | aliases.fetched):
                self.uses_ledger = self._changed = True

    def is_memory(self, value: Value) -> bool:
        """Whether the derivative of `value` must follow its memory, because that may be written."""
        return may_be_array(value) and self.aliases.may_change(value)

    def _at(self, value: Value, position: float) -> Sources:
        if not _can_vary(value):
            return _INACTIVE
        if not self.is_memory(value):
            return self._sources.get(value, _INACTIVE)
        group = self.aliases.group(value)
        sources, start = self._memory.get(group, (_INACTIVE, 0))
        own = sources if position >= start else _INACTIVE
        if group in self.aliases.shared and position > self._outside_from:
            return _union([own, frozenset({self.aliases.root(value)})])
        return own

    def sources(self, value: Value, reader: Operation) -> Sources:
        return self._at(value, self.aliases.order.position[reader])

    def is_active(self, value: Value, reader: Operation) -> bool:
        return bool(self.sources(value, reader))

    def is_ever_active(self, value: Value) -> bool:
        return bool(self._at(value, 1 << 60))

    def made_from(self, value: Value) -> Sources:
        """The sources of `value` as it is defined, before any write."""
        return self._sources.get(value, _INACTIVE)

    def _spread(self, value: Value, sources: Sources, position: int) -> None:
        if sources and self.is_memory(value):
            group = self.aliases.group(value)
            before = self._memory.get(group, (_INACTIVE, position))
            after = _union([before[0], sources]), min(before[1], position)
            self._changed |= after != self._memory.get(group)
            self._memory[group] = after

    def _define(self, value: Value, sources: Sources, position: int) -> None:
        if sources and _can_vary(value):
            joined = _union([self.made_from(value), sources])
            self._changed |= joined != self.made_from(value)
            self._sources[value] = joined
            self._spread(value, sources, position)

    def _expose(self, position: int) -> None:
        self._changed |= position < self._outside_from
        self._outside_from = min(self._outside_from, position)

    def _visit(self, operation: Operation) -> None:
        earliest = self.aliases.order.earliest[operation]
        for value, arrivals in merges(operation):
            if types.is_numeric(value.type) and not self.is_memory(value):
                self._define(value, _union(self._at(arrival, 1 << 60) for arrival in arrivals), earliest)
        if not isinstance(operation, Call):
            return
        if operation.effect.computes or operation.effect is Effect.WRITE:
            sources = _union(self.sources(operand, operation) for operand in operands(operation))
            if operation.effect is not Effect.WRITE:
                self._define(operation.result, sources, earliest)
            elif sources and _can_vary(target := operation.arguments[0]):
                self._spread(target, sources, earliest)
                if self.aliases.group(target) in self.aliases.shared:
                    self._expose(earliest)
        elif self.uses_ledger and operation.effect is Effect.UNKNOWN:
            self._expose(earliest)
        elif self.uses_ledger and operation.effect is Effect.LOOKUP and types.is_numeric(operation.result.type):
            self._define(operation.result, frozenset({operation.result}), earliest)
