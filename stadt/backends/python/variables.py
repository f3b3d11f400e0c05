"""Takes SSA apart: values that meet in a merge share a variable wherever their lives do not overlap."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from stadt.ir.nodes import Block, Call, Function, If, Loop, Operation, Pullback, Value
from stadt.ir.traverse import free_in, merges, operands_of, walk


class Names:
    """Hands out identifiers that are valid, and new."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.taken = {"_", *keyword.kwlist, *vars(builtins), *reserved}
        self.counts: Counter[str] = Counter()

    def new(self, hint: str | None) -> str:
        stem = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", hint or "").strip("<>"))
        stem = stem if stem.isidentifier() else ""
        name = stem
        while not name or name in self.taken:
            self.counts[stem] += 1
            name = f"{stem}_{self.counts[stem]}" if stem else f"t{self.counts[stem]}"
        self.taken.add(name)
        return name


class Variables:
    def __init__(self, function: Function, nested: Mapping[Value, Call], names: Names) -> None:
        self.nested, self.names = nested, names
        operations = list(walk(function.body.operations))
        pairs = [
            (value, arrival)
            for op in reversed(operations)
            for value, arrivals in merges(op)
            for arrival in arrivals[::-1]
        ]
        items = {op.body.parameters[0] for op in operations if isinstance(op, Loop)}
        pairs = [
            (a, b) for a, b in pairs if not (b.is_constant or b.is_undefined or b in nested or b in items)
        ]
        self.candidates = {value for pair in pairs for value in pair}
        self.candidates.update(value for op in operations for value, _ in merges(op))
        self.conflicts: defaultdict[Value, set[Value]] = defaultdict(set)
        self._define(function.body.parameters, self._block(function.body, set()))
        self.members: dict[Value, list[Value]] = {}
        for loop in (op for op in operations if isinstance(op, Loop)):
            for parameter, result in zip(loop.body.parameters[1:], loop.results):
                self._unite(parameter, result)
        for a, b in pairs:
            others = set(self._group(b))
            if self._group(a) is not self._group(b) and all(
                others.isdisjoint(self.conflicts[v]) for v in self._group(a)
            ):
                self._unite(a, b)
        self.named: dict[Value, str] = {}

    def _group(self, value: Value) -> list[Value]:
        return self.members.setdefault(value, [value])

    def _unite(self, a: Value, b: Value) -> None:
        group = self._group(a)
        group += self._group(b)
        self.members.update(dict.fromkeys(self._group(b), group))

    def _reads(self, values: Iterable[Value]) -> set[Value]:
        found, pending = set(), list(values)
        for value in pending:
            if value in self.nested:
                pending += operands_of(self.nested[value])
            elif value in self.candidates:
                found.add(value)
        return found

    def _define(self, values: Iterable[Value], live: set[Value]) -> None:
        """Assign `values` all at once, while `live` is still needed."""
        defined = self.candidates.intersection(values)
        for value in defined:
            for other in (live | defined) - {value}:
                self.conflicts[value].add(other)
                self.conflicts[other].add(value)
        live -= defined

    def _block(self, block: Block, after: set[Value]) -> set[Value]:
        live = after | self._reads(block.yields)
        for operation in reversed(block.operations):
            if not any(result in self.nested for result in operation.results):
                self._define(operation.results, live)
                live = self._before(operation, live) | self._reads(operands_of(operation))
        return live

    def _before(self, operation: Operation, after: set[Value]) -> set[Value]:
        if isinstance(operation, If):
            return self._block(operation.then, after) | self._block(operation.otherwise, after)
        if isinstance(
            operation, (Loop, Pullback)
        ):  # either may run again, so what it uses stays live throughout
            throughout = after | self._reads(free_in(operation.body))
            self._define(operation.body.parameters, self._block(operation.body, throughout))
            return throughout
        return after

    def shares(self, a: Value, b: Value) -> bool:
        return self._group(a) is self._group(b)

    def name(self, value: Value) -> str:
        if value not in self.named:
            group = self._group(value)
            hint = value.name or next((member.name for member in group if member.name), None)
            self.named.update(dict.fromkeys(group, self.names.new(hint)))
        return self.named[value]
