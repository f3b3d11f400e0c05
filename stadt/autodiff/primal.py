"""The forward pass of reverse mode: the user's program, with the shadows and snapshots that its adjoint may need."""

from __future__ import annotations

import operator
from collections.abc import Collection
from dataclasses import replace

from stadt.analysis.activity import operands
from stadt.autodiff.sweep import Sweep, named_after
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Loop, Value, constant
from stadt.ir.types import INT, Array, Record
from stadt.runtime.marks import is_reversed, was_reversed
from stadt.runtime.shadows import snapshot


class Primal(Sweep):
    def __init__(
        self,
        function: Function,
        seeds: Collection[Value],
        private: Collection[Value],
        dispatched: bool,
        rewound: Collection[Value] = (),
    ) -> None:
        super().__init__(function, seeds, private, dispatched)
        self.pullbacks: dict[Call, Value] = {}
        self.as_read: dict[Call, Call] = {}  # each call, over values that still hold what it read and wrote
        self.trip_counts: dict[int, Value] = {}  # by the tag of the body, for loops that can stop early
        self._lasting: dict[Value, Value] = {}
        self.rewound = rewound  # arrays whose writes are logged, in place of snapshots of what is read from them
        self.replaced: dict[Call, Value] = {}  # what each such write overwrites

    def merging(self, value: Value) -> bool:
        return self.has_memory_shadow(value)

    def companion(self, arrival: Value, merged: Value) -> Value:
        return self.shadow_of(arrival)

    def accompany(self, merged: Value) -> Value:
        self.shadows[merged] = named_after(Value(merged.type), merged)
        return self.shadows[merged]

    def define(self, value: Value) -> None:
        if value in self.shadows or self.aliases.view_of(value):
            return
        if value in self.aliases.fetched and not types.is_numeric(value.type):
            return
        if self.is_in_ledger(value):
            self.shadows[value] = self.ledger_shadow(value)
        elif self.has_memory_shadow(value) and self.aliases.group(value) in self.aliases.merged:
            self.shadows[value] = named_after(self.zeros_like(value), value)

    def call(self, call: Call) -> None:
        if self.is_dispatched(call):
            self.pullbacks[call] = Value(name="pull")
            self.dispatch(call, self.pullbacks[call])
            return
        if call.function is is_reversed and self.activity.is_active(call.arguments[0], call):
            call = replace(call, callee=constant(was_reversed))
        if call.effect is Effect.WRITE and self.aliases.root(call.arguments[0]) in self.rewound:
            old = self.s.apply(operator.getitem, *call.arguments[:2]) if len(call.arguments) > 2 else call.arguments[0]
            self.replaced[call] = self._snapshot(old) if isinstance(old.type, Array) else old
        computes = call.effect.computes and self.activity.made_from(call.result)
        if not computes and not self.is_active_write(call):
            self.s.append(call)
            return
        is_subscript = call.effect is Effect.WRITE or call.function is operator.getitem
        unread = {call.arguments[0], *operands(call)} if is_subscript else set()
        arguments = tuple(value if value in unread else self._kept(value, call) for value in call.arguments)
        self.s.append(call)
        self.as_read[call] = replace(call, results=(self._kept(call.result, call),), arguments=arguments)
        if call.effect is Effect.WRITE:
            self.announce(call)

    def _kept(self, value: Value, reader: Call) -> Value:
        """`value`, or a snapshot if something may write to it. Snapshots that go unused are dropped."""
        if isinstance(value.type, Record) and not types.is_inert(value.type):
            parts = self.s.items(value) or []
            kept = [self._kept(part, reader) for part in parts]
            record = value if kept == parts else self.s.record(kept, value.type.cls)
            self.s.realise([record])
            return record
        if not isinstance(value.type, (Array, types.Unknown)) or self.aliases.root(value) in self.rewound:
            return value
        outlives = self.dispatched and self.aliases.outlives(value)
        if self.aliases.may_change_after(value, reader) or (outlives and self.aliases.may_change(value)):
            return self._snapshot(value)
        if outlives and value not in self._lasting:  # only the caller can write to it, so once is enough
            with self.s.inside(self.scope_of[self.aliases.order.home[value]]):
                self._lasting[value] = self._snapshot(value)
        return self._lasting.get(value, value)

    def _snapshot(self, value: Value) -> Value:
        copy = self.s.emit(snapshot, [value], Effect.PURE, value.type)
        copy.name = value.name and f"old_{value.name}"
        return copy

    def finish_loop(self, loop: Loop) -> Loop:
        if loop.iterable is not None and loop.body.yields[0].holds(False):
            return loop
        so_far, following = Value(INT, "trips"), Value(INT, "trips")
        total = self.trip_counts[loop.body.tag] = Value(INT, "trips")
        step = Call((following,), constant(operator.add), (so_far, constant(1)), (), Effect.PURE, loop.location)
        block = loop.body
        block = replace(
            block,
            parameters=(*block.parameters, so_far),
            operations=(step, *block.operations),
            yields=(*block.yields, following),
        )
        return replace(loop, results=(*loop.results, total), initial=(*loop.initial, constant(0)), body=block)
