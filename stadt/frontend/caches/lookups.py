"""Decides whether a lookup, or a call that is given a digest, asks a cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from stadt.errors import Location
from stadt.frontend.caches.flow import PARAMETER, Flow, Step
from stadt.frontend.caches.guards import Guard
from stadt.frontend.caches.program import Program, reachable
from stadt.frontend.caches.stores import Kind, Lowering
from stadt.frontend.caches.tables import other_lookups
from stadt.ir.nodes import Value
from stadt.runtime.caches.marks import Lookup, Verdict


@dataclass(eq=False)
class Asking(Lookup):
    """A lookup. With no `guard` to judge it, its own function fills the table, and has its `own` verdict."""

    is_digest: bool
    is_coarse: bool
    guard: Guard | None = None
    is_fixed: bool = False
    own: Verdict = Verdict.BYPASS

    def evident(self, lines: Sequence[Location]) -> Verdict | None:
        return self.guard.evident(lines) if self.guard else self.own

    def verdict(self, lines: Sequence[Location]) -> Verdict:
        return self.guard.verdict(lines) if self.guard else self.own


def _tables_asked(program: Program, flow: Flow, step: Step, given: set[Value], entered: set[Flow]) -> set[str]:
    """The names of those in which the call looks up something that it is `given`."""
    names: set[str] = set()
    for callee in program.callees(flow, step):
        bound = callee.bound(step)
        own = {parameter for parameter, value in bound.items() if not given.isdisjoint(flow.history(value))}
        if not own or callee in entered:
            continue
        entered.add(callee)
        asking = (use for use in other_lookups(callee, []) if not own.isdisjoint(callee.history(use.key)))
        found = {place.name for use in asking if (place := callee.place(use.holder))}
        for inner in callee.steps.values():
            found |= _tables_asked(program, callee, inner, own, entered)
        passed = {f"{PARAMETER}{own.name}": place.name for own, v in bound.items() if (place := flow.place(v))}
        names.update(passed.get(name, name) for name in found)
    return names


class Passing(Lookup):
    """The callee cannot tell what a digest stands for, so its tables are looked into from here."""

    is_digest = True

    def __init__(self, flow: Flow, step: Step, key: Value, is_coarse: bool, lower: Lowering) -> None:
        self.is_coarse, self._flow, self._step, self._key, self._lower = is_coarse, flow, step, key, lower

    def verdict(self, lines: Sequence[Location]) -> Verdict:
        if not lines:
            return Verdict.UP_TO_CALLERS
        if self not in (program := reachable(self._lower)).verdicts:
            program.verdicts[self] = Verdict.BYPASS if self._is_cache(program) else None
        return program.verdicts[self] or Verdict.NO_CACHE

    def _is_cache(self, program: Program) -> bool:
        flow = self._flow
        tables = _tables_asked(program, flow, self._step, {self._key}, set())
        stores = program.stores(flow, flow.function.body.operations) if tables else []
        kinds = {store.kind for store in stores if store.name in tables}
        return bool(kinds & {Kind.RESULT, Kind.COPY}) and not kinds & {Kind.UPDATE, Kind.COUNT, Kind.APPEND}
