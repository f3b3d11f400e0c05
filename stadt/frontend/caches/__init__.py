"""Marks the user's caches in untyped IR, so that a hit on what an earlier call stored can be turned into a miss.

A cache is known by its flow: `guards` follows tests of sameness, and `tables` follows lookups. Whether anything
differentiated meets it is settled later, by types and then by the ledger.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

from stadt.errors import Location
from stadt.frontend.caches.comparisons import Comparison, comparisons
from stadt.frontend.caches.digests import digests
from stadt.frontend.caches.flow import Flow, Step
from stadt.frontend.caches.guards import Guard
from stadt.frontend.caches.stores import Lowering, Module, can_hold_caches
from stadt.frontend.caches.tables import Access, Memo, if_derived, memos, returned_lookups
from stadt.ir.nodes import NONE, Call, Function, Operation, Value, constant
from stadt.ir.traverse import blocks_of, with_blocks
from stadt.runtime import caches, traps
from stadt.runtime.caches import Verdict

# By file and name, for the tests whose outcome is returned to one of these functions.
_readers: defaultdict[tuple[str, str], dict[int, Callable[[], tuple[Module, Flow]]]] = defaultdict(dict)


def _callers(line: Location) -> Iterator[tuple[Module, Flow]]:
    return (read() for read in reversed(list(_readers[line.file, line.function].values())))


def _call(like: Step, function: Any, *args: Value, result: Value | None = None) -> Call:
    callee = constant(function)
    if like.trap is not None:
        callee, args = constant(traps.attempt), (like.trap, callee, *args)
    return Call((result or Value(),), callee, args, location=like.call.location)


class _Marker:
    def __init__(self, module: Module, flow: Flow) -> None:
        self.module, self.flow = module, flow
        self.before: defaultdict[Operation, list[Call]] = defaultdict(list)
        self.after: defaultdict[Operation, list[Call]] = defaultdict(list)
        self.instead: dict[Operation, Call] = {}

    def _sources(self, guard: Guard, comparison: Comparison, user: Operation) -> list[Value]:
        found = dict.fromkeys(value for side in comparison.sides for value in self.flow.sources(side, user))
        return [value for value in found if (place := self.flow.place(value)) and not guard.is_key(place)]

    def _mark_digests(self, key: Value, users: list[Step]) -> None:
        alike = [key, *(value for value in self.flow.steps if self.flow.number(value) == self.flow.number(key))]
        for step in (step for value in alike for step in digests(self.module, self.flow, value, users)):
            written = (step.call.callee, *step.call.arguments)[2 if step.trap else 0 :]
            call = _call(step, caches.digest, *written, result=step.call.result)
            self.instead[step.call] = replace(call, keywords=step.call.keywords)

    def mark_guard(self, comparison: Comparison) -> None:
        flow, step = self.flow, comparison.step
        guard = Guard(self.module, flow, comparison, _callers)
        if guard.verdict(()) is Verdict.NO_CACHE:
            return
        for side in comparison.sides:
            self._mark_digests(side, [step])
        owner = guard.key.root if guard.key and flow.is_visible(guard.key.root, step.call) else NONE
        site, outcome = constant(guard), Value()
        args = site, owner, outcome, comparison.tolerance, *(self._whole(side, step) for side in comparison.sides)
        sources = self._sources(guard, comparison, step.call)
        self.instead[step.call] = replace(step.call, results=(outcome,))
        self.after[step.call].append(_call(step, caches.compared, *args, *sources, result=step.call.result))
        is_known = owner is not NONE and guard.verdict(()) is not Verdict.UP_TO_CALLERS
        for block in guard.consequences.if_different if is_known else ():
            stores = self.module.stores(flow, block.operations)
            for store in [store for store in stores if store.name in guard.kept][:1]:
                call = store.step.call
                if flow.is_visible(owner, call) and (sources := self._sources(guard, comparison, call)):
                    self.after[call].append(_call(store.step, caches.refreshed, site, owner, *sources))

    def _whole(self, side: Value, user: Step) -> Value:
        """`side`, or if it is inside a loop that is over, what it was taken from."""
        return side if self.flow.is_visible(side, user.call) else next(iter(self.flow.sources(side, user.call)), NONE)

    def _behind(self, origin: Value | None, user: Step) -> list[Value]:
        return self.flow.sources(origin, user.call) if origin else []

    def mark_returned(self, lookup: Access) -> None:
        step = lookup.step
        guard = Guard(
            self.module, self.flow, Comparison(step, -1, (lookup.key, lookup.holder), is_lookup=True), _callers
        )
        if guard.verdict(()) is Verdict.UP_TO_CALLERS:
            args = constant(guard), lookup.holder, lookup.key, *self._behind(if_derived(self.flow, lookup.key), step)
            self.before[step.call].append(_call(step, caches.asking, *args))
            self._mark_digests(lookup.key, [step])

    def mark_memo(self, memo: Memo) -> None:
        first = memo.lookups[0]
        sources = self._behind(memo.origin, first.step)
        if memo.fills_itself:
            self.before[first.step.call].append(_call(first.step, caches.indexing, first.holder, first.key, *sources))
            return
        self.before[first.step.call].append(_call(first.step, caches.looking_up, first.holder, first.key, *sources))
        self._mark_digests(first.key, [*(lookup.step for lookup in memo.lookups), *memo.fills])
        for fill in memo.fills:
            holder, key = (self._seen_from(fill, value) for value in (first.holder, first.key))
            sources = self._behind(memo.origin, fill)
            self.after[fill.call].append(_call(fill, caches.filled, holder, key, *sources))

    def _seen_from(self, step: Step, value: Value) -> Value:
        alike = (other for other in step.operands if self.flow.number(other) == self.flow.number(value))
        return next(alike, value if self.flow.is_visible(value, step.call) else NONE)

    def marked(self, operation: Operation) -> list[Operation]:
        if blocks_of(operation):
            return [with_blocks(operation, lambda block: replace(block, operations=self.all_marked(block.operations)))]
        return [*self.before[operation], self.instead.get(operation, operation), *self.after[operation]]

    def all_marked(self, operations: tuple[Operation, ...]) -> tuple[Operation, ...]:
        return tuple(new for operation in operations for new in self.marked(operation))


def with_marks(function: Function, code: CodeType, variables: dict[str, Any], lower: Lowering) -> Function:
    """`function`, which is `code` lowered, with its caches marked. `lower` gives a callee without marks."""
    if not can_hold_caches(code, variables):
        return function

    def read() -> tuple[Module, Flow]:
        module = Module(variables, lower)
        return module, module.flow_of(function)

    _readers[code.co_filename, code.co_name].setdefault(id(code), functools.cache(read))
    marker = _Marker(*read())
    for comparison in comparisons(marker.module, marker.flow):
        marker.mark_guard(comparison)
    tables = memos(marker.module, marker.flow)
    for memo in tables:
        marker.mark_memo(memo)
    for lookup in returned_lookups(marker.module, marker.flow, tables):
        marker.mark_returned(lookup)
    if not (marker.before or marker.after):
        return function
    return replace(function, body=replace(function.body, operations=marker.all_marked(function.body.operations)))
