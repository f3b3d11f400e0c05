"""Where an array may have been made. Unlike a group of aliases, this follows views and merges in one direction."""

from __future__ import annotations

from collections import defaultdict

from stadt.ir.nodes import Call, Effect, Function, Value
from stadt.ir.traverse import merges, walk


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
