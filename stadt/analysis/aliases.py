"""Which arrays may share memory, who else can see them, and when they may change.

Views and merges join arrays into groups. A group is *shared* if code outside the function can reach
it while the function runs, and any two shared groups may overlap.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from stadt.analysis.order import Order, order_of
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Operation, Pullback, Value
from stadt.ir.traverse import merges, walk
from stadt.ir.types import Array, Record, Scalar, Unknown
from stadt.runtime.shadows import if_used, pop, push

_KEEPS_ARGUMENTS = (Effect.BUILD, Effect.MOVE, Effect.UNKNOWN)
_FETCHES = (Effect.LOAD, Effect.LOOKUP, Effect.MOVE, Effect.UNKNOWN)


def may_be_array(value: Value) -> bool:
    return isinstance(value.type, (Array, Unknown))


class Aliases:
    def __init__(self, function: Function, private: Collection[Value] = ()) -> None:
        """Nothing else refers to the `private` parameters."""
        self.order: Order = order_of(function)
        self._parent: dict[Value, Value] = {}
        self.fetched: set[Value] = {p for p in function.body.parameters if p not in private}
        self.escaping: set[Value] = set()
        self.returned: set[Value] = set(function.body.yields)
        self.writes: list[Call] = []
        self.unknown_calls: list[Call] = []
        merged: list[Value] = []
        uncertain: list[Value] = []
        self._stacked: defaultdict[tuple[Value, int], list[Value]] = defaultdict(list)
        for operation in walk(function.body.operations):
            if isinstance(operation, Call):
                self._note_call(operation, uncertain)
            elif isinstance(operation, Pullback):
                self.returned.update(operation.body.yields)
            merged += self._note_merges(operation)
        for first, *others in self._stacked.values():
            for other in others:
                self._join(first, other)
            merged.append(first)
        for values in (self.escaping, self.returned):
            values.update([base for value in values for base in self.bases(value)])
        self.merged, self.uncertain = self._groups(merged), self._groups(uncertain)
        self.given = self.fetched | function.apart.difference(private)  # all that comes from outside
        self.fetched -= function.apart
        self.escaping_groups = self._groups(self.escaping)
        self.shared = self._groups(self.fetched) | self.escaping_groups
        self.outliving = self.shared | self._groups(self.returned | self.given)
        self._last_write: dict[Value, int] = {}
        self._last_outside_write = max((self.order.position[call] for call in self.unknown_calls), default=-1)
        for call in self.writes:
            group = self.group(call.arguments[0])
            self._last_write[group] = self.order.position[call]
            if group in self.shared:
                self._last_outside_write = max(self._last_outside_write, self.order.position[call])

    def _note_call(self, call: Call, uncertain: list[Value]) -> None:
        if call.function is push or call.function is pop:
            stack = self._original_stack(call.arguments[0])
            for slot, value in enumerate(call.arguments[1:] or call.results):
                if may_be_array(value):
                    self._stacked[stack, slot].append(value)
            return
        if call.effect in (Effect.VIEW, Effect.MAYBE_VIEW) or call.function is if_used:  # it copies only to mask
            self._join(call.result, call.arguments[0])
        if call.effect is Effect.MAYBE_VIEW:
            uncertain.append(call.result)
        if call.effect is Effect.WRITE:
            self.writes.append(call)
        if call.effect is Effect.UNKNOWN:
            self.unknown_calls.append(call)
        if call.effect in _KEEPS_ARGUMENTS:
            self.escaping.update(call.arguments)
        if call.effect in _FETCHES:
            self.fetched.update(call.results)
        elif call.effect.computes and not types.is_numeric(call.result.type):
            self.escaping.add(call.result)  # whatever uses it will look its derivative up

    def _original_stack(self, stack: Value) -> Value:
        source = self.order.definition.get(stack)
        return source.arguments[0] if isinstance(source, Call) and source.arguments else stack

    def _note_merges(self, operation: Operation) -> Iterator[Value]:
        for value, arrivals in merges(operation):
            if isinstance(value.type, Array):
                yield value
                for arrival in arrivals:
                    self._join(value, arrival)
            elif not isinstance(value.type, Scalar):
                self.escaping.update(arrivals)
                self.fetched.add(value)

    def _join(self, a: Value, b: Value) -> None:
        both_arrays = may_be_array(a) and may_be_array(b)
        a, b = self.group(a), self.group(b)
        if both_arrays and a is not b:
            self._parent[a] = b

    def _groups(self, values: Collection[Value]) -> set[Value]:
        return {self.group(value) for value in values if may_be_array(value)}

    def group(self, value: Value) -> Value:
        root = value
        while root in self._parent:
            root = self._parent[root]
        while value is not root:
            self._parent[value], value = root, self._parent[value]
        return root

    def view_of(self, value: Value) -> Call | None:
        """The operation that made `value`, if it is certainly a view."""
        source = self.order.definition.get(value)
        return source if isinstance(source, Call) and source.effect is Effect.VIEW else None

    def bases(self, value: Value) -> Iterator[Value]:
        while view := self.view_of(value):
            value = view.arguments[0]
            yield value

    def root(self, value: Value) -> Value:
        return [value, *self.bases(value)][-1]

    def is_written(self, value: Value) -> bool:
        """Whether the function itself writes to the group of `value`."""
        return self.group(value) in self._last_write

    def _last_change(self, value: Value) -> int:
        if isinstance(value.type, Record):
            return -1 if types.is_inert(value.type) else self._last_outside_write
        if not may_be_array(value):
            return -1
        group = self.group(value)
        return max(self._last_write.get(group, -1), self._last_outside_write if group in self.shared else -1)

    @property
    def writes_outside(self) -> bool:
        return self._last_outside_write >= 0

    def may_change(self, value: Value) -> bool:
        return self._last_change(value) >= 0

    def may_change_after(self, value: Value, operation: Operation) -> bool:
        return self._last_change(value) >= self.order.earliest[operation]

    def outlives(self, value: Value) -> bool:
        """Whether the caller could write to `value` once the function has returned."""
        return may_be_array(value) and self.group(value) in self.outliving

    def has_identity(self, value: Value) -> bool:
        """Whether it matters that `value` is this array, and not an equal one."""
        return may_be_array(value) and (self.is_written(value) or self.outlives(value))

    def may_overlap(self, a: Value, b: Value) -> bool:
        first, second = self.group(a), self.group(b)
        return first is second or (first in self.shared and second in self.shared)

    def disturbs(self, operation: Operation, value: Value) -> bool:
        """Whether `operation`, or anything in it, may write to what `value` holds."""
        if not self.may_change(value):
            return False
        outside = isinstance(value.type, Record) or self.group(value) in self.shared
        for call in walk([operation]):
            if isinstance(call, Call) and call.effect is Effect.UNKNOWN and outside:
                return True
            if isinstance(call, Call) and call.effect is Effect.WRITE:
                target = self.group(call.arguments[0])
                if target is self.group(value) or (outside and target in self.shared):
                    return True
        return False
