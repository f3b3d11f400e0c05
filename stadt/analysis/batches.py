"""Which values differ from one element of a batch to the next."""

from __future__ import annotations

from collections.abc import Collection

from stadt.analysis.aliases import Aliases
from stadt.analysis.effects import raises
from stadt.analysis.flow import pushed_for
from stadt.ir.nodes import Call, Effect, Function, If, Loop, Operation, Value
from stadt.ir.traverse import calls_in, merges, uses_in, walk
from stadt.ir.types import Array
from stadt.rules.kinds import Constant
from stadt.runtime.shadows import pop, push


def reads_only_shapes(call: Call) -> bool:
    rule = call.op.rule
    return isinstance(rule, Constant) and not rule.reads_values


def _controls(region: If | Loop) -> list[Value]:
    return [region.condition] if isinstance(region, If) else [region.body.yields[0], *filter(None, [region.iterable])]


class Batches:
    """Memory that is ever given a batch holds one from the start, and so does all that it may be merged with."""

    def __init__(self, function: Function, aliases: Aliases, seeds: Collection[Value]) -> None:
        self.aliases, self.values = aliases, set(seeds)
        self.groups: set[Value] = set()
        self.popped = pushed_for(function.body.operations)
        operations, before = list(walk(function.body.operations)), -1
        while before != len(self.values) + len(self.groups):
            before = len(self.values) + len(self.groups)
            self.groups.update(aliases.group(value) for value in self.values if aliases.is_written(value))
            for operation in operations:
                self._visit(operation)

    def __contains__(self, value: Value) -> bool:
        return value in self.values

    def diverges(self, region: If | Loop) -> bool:
        """Whether elements may take different paths through `region`, or fail in it with their own messages."""
        if not self.values.isdisjoint(_controls(region)):
            return True
        arms = (region.then, region.otherwise) if isinstance(region, If) else ()
        return any(raises(arm) and self._reads_batch(arm.operations) for arm in arms)

    def _reads_batch(self, operations: tuple[Operation, ...]) -> bool:
        reading = [call for call in calls_in(operations) if not reads_only_shapes(call)]
        return not self.values.isdisjoint(uses_in(reading))

    def _define(self, value: Value, is_batch: bool) -> None:
        if is_batch or (isinstance(value.type, Array) and self.aliases.group(value) in self.groups):
            self.values.add(value)

    def _visit(self, operation: Operation) -> None:
        if isinstance(operation, (If, Loop)):
            diverges = self.diverges(operation)
            for value, arrivals in merges(operation):
                self._define(value, diverges or not self.values.isdisjoint(arrivals))
            writes = [call for call in calls_in([operation] * diverges) if call.effect is Effect.WRITE]
            self.groups.update(self.aliases.group(call.arguments[0]) for call in writes)
        elif isinstance(operation, Call) and operation.function is not push:
            self._visit_call(operation)

    def _visit_call(self, call: Call) -> None:
        reads_batch = not self.values.isdisjoint(call.arguments) and not reads_only_shapes(call)
        if call.function is pop:
            for result in call.results:
                self._define(result, not self.values.isdisjoint(self.popped[result]))
        elif call.effect is Effect.WRITE:
            self.groups.update([self.aliases.group(call.arguments[0])] * reads_batch)
        elif call.effect in (Effect.VIEW, Effect.MAYBE_VIEW):
            self.values.update(call.results * reads_batch)
        else:
            self._define(call.result, reads_batch)
