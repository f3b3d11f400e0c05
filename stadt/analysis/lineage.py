"""Where an array may have been made. Unlike a group of aliases, this follows views and merges in one direction."""

from __future__ import annotations

import operator
from collections import defaultdict

from stadt.ir.nodes import Call, Effect, Function, Value
from stadt.ir.traverse import calls_in, definitions, merges, walk
from stadt.ir.types import Array


class Lineage:
    def __init__(self, function: Function) -> None:
        self.sources: defaultdict[Value, list[Value]] = defaultdict(list)
        for operation in walk(function.body.operations):
            for value, arrivals in merges(operation):
                self.sources[value] += arrivals
            if isinstance(operation, Call) and operation.effect in (Effect.VIEW, Effect.MAYBE_VIEW):
                self.sources[operation.result].append(operation.arguments[0])

    def origins(self, *values: Value) -> set[Value]:
        """The values themselves, and all that they may be views or later names of."""
        found, pending = set(values), list(values)
        for value in pending:
            new = [source for source in self.sources.get(value, ()) if source not in found]
            found.update(new)
            pending += new
        return found


def computing_writes(function: Function) -> list[Call]:
    """The writes that store more than the elements of arrays from outside."""
    made = definitions(function.body)

    def is_moved(value: Value) -> bool:
        call = made.get(value)
        if call is None or call.effect is Effect.LOAD:
            return isinstance(value.type, Array)
        return (call.effect is Effect.VIEW or call.function is operator.getitem) and is_moved(call.arguments[0])

    writes = (call for call in calls_in(function.body.operations) if call.effect is Effect.WRITE)
    return [write for write in writes if write.function is not operator.setitem or not is_moved(write.arguments[-1])]
