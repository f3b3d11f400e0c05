"""Takes SSA apart: values that meet in a merge share a variable wherever their lives do not overlap."""

from __future__ import annotations

import builtins
import keyword
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from stadt.ir.nodes import Block, Call, Function, If, Loop, Operation, Pullback, Value
from stadt.ir.traverse import blocks_of, free_in, merges, operands_of, walk
from stadt.runtime.shadows import pop, push, replay

Live = dict[Value, frozenset[Value]]  # the live values of each web of merges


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


def _restored(operations: list[Operation]) -> Iterator[tuple[Value, Value]]:
    """Values of a finished loop, each with the one that stands for it in the reverse pass and can take its name."""
    calls = [op for op in operations if isinstance(op, Call)]
    copies = {call.result: call.arguments[0] for call in calls if call.function is replay}
    pushes = {call for call in calls if call.function is push}
    pushed = {call.arguments[0]: call.arguments[1:] for call in pushes}
    blocks = [block for op in operations for block in blocks_of(op)]
    home = {
        value: block
        for block in blocks
        for value in (*block.parameters, *(r for op in block.operations for r in op.results))
    }
    pusher = {op.arguments[0]: block for block in blocks for op in block.operations if op in pushes}
    for call in (call for call in calls if call.function is pop):
        stack = copies.get(call.arguments[0], call.arguments[0])
        pairs = zip(pushed.get(stack, ()), call.results)
        yield from (pair for pair in pairs if home.get(pair[0]) is pusher[stack])  # an outer value may still be in use
    loops = [op.body for op in operations if isinstance(op, Loop)]
    items = {body.tag: body.parameters[0] for body in loops}
    for body in loops:
        if body.mirrors in items and body.parameters[0].name:
            yield items[body.mirrors], body.parameters[0]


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
        loops = [op for op in operations if isinstance(op, Loop)]
        items = {loop.body.parameters[0] for loop in loops}
        carried = [pair for loop in loops for pair in zip(loop.body.parameters[1:], loop.results)]
        pairs = [(a, b) for a, b in pairs if not (b.is_constant or b.is_undefined or b in nested or b in items)]
        self.members: dict[Value, list[Value]] = {}
        for a, b in [*pairs, *carried]:
            self._unite(a, b)
        # Only values that could come to share a variable need their conflicts known.
        self.webs = {value: group[0] for value, group in self.members.items()}
        self.conflicts: defaultdict[Value, set[Value]] = defaultdict(set)
        self._define(function.body.parameters, self._block(function.body, {}))
        self.members = {}
        for parameter, result in carried:
            self._unite(parameter, result)
        for a, b in pairs:
            others = set(self._group(b))
            if self._group(a) is not self._group(b) and all(
                others.isdisjoint(self.conflicts[v]) for v in self._group(a)
            ):
                self._unite(a, b)
        for original, again in _restored(operations):
            if not (original in self.members or again in self.members or original.is_constant):
                self._unite(original, again)
        self.named: dict[Value, str] = {}

    def _group(self, value: Value) -> list[Value]:
        return self.members.setdefault(value, [value])

    def _unite(self, a: Value, b: Value) -> None:
        small, large = sorted((self._group(a), self._group(b)), key=len)
        if small is not large:
            large += small
            self.members.update(dict.fromkeys(small, large))

    def _read(self, values: Iterable[Value], live: Live) -> Live:
        pending = list(values)
        for value in pending:
            if value in self.nested:
                pending += operands_of(self.nested[value])
            elif web := self.webs.get(value):
                live[web] = live.get(web, frozenset()) | {value}
        return live

    def _define(self, values: Iterable[Value], live: Live) -> None:
        """Assign `values` all at once, while `live` is still needed."""
        defined = [value for value in values if value in self.webs]
        self._read(defined, live)
        for value in defined:
            for other in live[self.webs[value]] - {value}:
                self.conflicts[value].add(other)
                self.conflicts[other].add(value)
        for value in defined:
            if rest := live.pop(self.webs[value]) - {value}:
                live[self.webs[value]] = rest

    def _block(self, block: Block, after: Live) -> Live:
        live = self._read(block.yields, dict(after))
        for operation in reversed(block.operations):
            if not any(result in self.nested for result in operation.results):
                self._define(operation.results, live)
                live = self._read(operands_of(operation), self._before(operation, live))
        return live

    def _before(self, operation: Operation, after: Live) -> Live:
        if isinstance(operation, If):
            first, second = self._block(operation.then, after), self._block(operation.otherwise, after)
            return first | {web: values | first.get(web, values) for web, values in second.items()}
        if isinstance(operation, (Loop, Pullback)):  # either may run again, so what it uses stays live
            self._read(free_in(operation.body), after)
            self._define(operation.body.parameters, self._block(operation.body, after))
        return after

    def shares(self, a: Value, b: Value) -> bool:
        return self._group(a) is self._group(b)

    def name(self, value: Value) -> str:
        if value not in self.named:
            group = self._group(value)
            hint = value.name or next((member.name for member in group if member.name), None)
            self.named.update(dict.fromkeys(group, self.names.new(hint)))
        return self.named[value]
