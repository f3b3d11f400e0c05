"""Checks that no program could tell the arrays in a packed list from the copies that it holds.

That is known only once the whole function is typed. If it fails for some list, the function is specialised
again with that list left real. The same goes for an object that a loop replaces in each iteration, and
carries as its fields: nothing may use the one that it started with.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from stadt.analysis.aliases import Aliases
from stadt.analysis.lineage import Lineage
from stadt.errors import Location
from stadt.ir.nodes import Call, Effect, Function, Loop, Operation, Value
from stadt.ir.traverse import blocks_of, defined_in, merges, operands_of, walk
from stadt.rules.contiguity import sees_memory

Sites = frozenset[Location | None]


@dataclass
class Copies:
    """Each list is named by the line that made it. With `refused` None, no array may be copied."""

    refused: Sites | None = None
    stored: list[tuple[Any, Call]] = field(default_factory=list)
    loaded: list[tuple[Any, Value]] = field(default_factory=list)
    unpacked: list[tuple[Any, Call]] = field(default_factory=list)
    retired: list[tuple[Any, Value]] = field(default_factory=list)
    failed: set[Any] = field(default_factory=set)  # known to be wrong already

    def allows(self, site: Location | None) -> bool:
        return self.refused is not None and site is not None and site not in self.refused


class Flow(Lineage):
    def __init__(self, function: Function, private: Collection[Value]) -> None:
        super().__init__(function)
        self.aliases = Aliases(function, private)
        self.order = self.aliases.order
        self.last_use: dict[Value, int] = {}
        self.loops: dict[Operation, tuple[Loop, ...]] = {}
        compared: list[Value] = []
        for operation in walk(function.body.operations):
            self._note(operation)
            if isinstance(operation, Call) and sees_memory(operation.function):
                compared += operation.arguments
        self.compared = self.origins(*compared)
        self.returned = self.origins(*self.aliases.returned)
        self.escaping = self.origins(*self.aliases.escaping)
        self.merging = self.origins(*(v for op in self.order.position for _, arrivals in merges(op) for v in arrivals))

    def _note(self, operation: Operation) -> None:
        self.last_use.update(dict.fromkeys(operands_of(operation), self.order.position[operation]))
        around = self.loops.setdefault(operation, ())
        inside = (*around, operation) if isinstance(operation, Loop) else around
        self.loops.update({inner: inside for block in blocks_of(operation) for inner in block.operations})

    def is_exposed(self, origins: set[Value]) -> bool:
        return not (origins.isdisjoint(self.aliases.fetched) and origins.isdisjoint(self.escaping))

    def may_follow(self, first: Call, second: Call, renewed_by: Operation | None = None) -> bool:
        """Whether `second` can run after `first`, with no run of `renewed_by` (which leads to it) in between."""
        position, around = self.order.position, self.loops.get(renewed_by, ()) if renewed_by else ()
        if any(loop in self.loops[second] and loop not in around for loop in self.loops[first]):
            return True
        return position[second] > position[first] and (renewed_by is None or position[renewed_by] < position[first])

    def _maker(self, value: Value) -> Call | None:
        """The call that made the memory of `value`, if there is just one."""
        call = self.order.definition.get(self.aliases.root(value))
        return call if isinstance(call, Call) and call.effect is Effect.PURE else None

    def changes_after(self, store: Call) -> bool:
        origins = self.origins(store.arguments[-1])
        is_exposed = self.is_exposed(origins)
        if is_exposed and any(self.may_follow(store, call) for call in self.aliases.unknown_calls):
            return True
        for write in self.aliases.writes:
            written = self.origins(write.arguments[0])
            if is_exposed and self.is_exposed(written):
                maker = None
            elif not origins.isdisjoint(written):
                maker = self._maker(write.arguments[0])
            else:
                continue
            if self.may_follow(store, write, maker):
                return True
        return False

    def is_only_read(self, value: Value, result_is_seen: bool) -> bool:
        if value in self.escaping or value in self.compared or (result_is_seen and value in self.returned):
            return False
        return not any(value in self.origins(write.arguments[0]) for write in self.aliases.writes)

    def is_only_name(self, store: Call) -> bool:
        """Whether what is stored is a new array, which outlives its block only there."""
        maker = self._maker(store.arguments[-1])
        if maker is None or self.order.block_of[maker] != self.order.block_of[store]:
            return False
        return not (maker.result in self.escaping or maker.result in self.returned or maker.result in self.merging)

    def hands_over(self, store: Call) -> bool:
        """Whether the list gets the last reference to a new array."""
        if not self.is_only_name(store):
            return False
        made = self.aliases.root(store.arguments[-1])
        names = (value for value in (made, *self.sources) if made in self.origins(value))
        return all(self.last_use.get(value, 0) <= self.order.position[store] for value in names)


def observable(copies: Copies, function: Function, private: Collection[Value], is_entry: bool) -> Sites:
    """The lists whose copies could be told from the originals."""
    defined = defined_in(function.body.operations) if copies.retired else set()
    found = copies.failed | {site for site, value in copies.retired if value in defined}
    return frozenset(found.union(_observable(copies, Flow(function, private), is_entry) if copies.stored else ()))


def _observable(copies: Copies, flow: Flow, is_entry: bool) -> Iterator[Any]:
    present = flow.order.position
    real = {site for site, call in copies.unpacked if call in present}
    for site, store in copies.stored:
        if store in present and (flow.changes_after(store) or (site in real and not flow.hands_over(store))):
            yield site
    for site, value in copies.loaded:
        if site and value in flow.order.home and (site in real or not flow.is_only_read(value, not is_entry)):
            yield site
    read_back = {value for site, value in copies.loaded if site}
    for site, store in copies.stored:  # an array that went from one list to another, and then got out
        sources = flow.origins(store.arguments[-1]) & read_back if site in real and store in present else ()
        yield from (origin for origin, value in copies.loaded if value in sources)
