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
from stadt.frontend.caches.comparisons import Comparison, comparisons, is_coarse, is_tight
from stadt.frontend.caches.digests import digests, hidden_sources, is_digest
from stadt.frontend.caches.flow import Flow, Step
from stadt.frontend.caches.guards import Guard
from stadt.frontend.caches.lookups import Asking, Passing
from stadt.frontend.caches.loops import first_key
from stadt.frontend.caches.stores import Lowering, Module, can_hold_caches
from stadt.frontend.caches.suspects import Suspicion, suspects
from stadt.frontend.caches.tables import Access, Memo, if_derived, memos, other_lookups, passed_digests, tabulations
from stadt.ir.nodes import NONE, Call, Function, Operation, Value, constant
from stadt.ir.traverse import blocks_of, with_blocks
from stadt.runtime import language, traps
from stadt.runtime.caches import marks
from stadt.runtime.caches.marks import Verdict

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

    def _is_key(self, guard: Guard, value: Value) -> bool:
        return (place := self.flow.place(value)) is not None and guard.is_key(place)

    def _is_old(self, guard: Guard, side: Value) -> bool:
        return bool(places := self.flow.places_in(side)) and all(map(guard.is_key, places))

    def _hidden(self, key: Value, user: Operation) -> list[Value]:
        return [part for part in hidden_sources(self.module, self.flow, key) if self.flow.is_visible(part, user)]

    def _sources(self, guard: Guard, comparison: Comparison, user: Operation) -> list[Value]:
        new_sides = [side for side in comparison.sides if not self._is_old(guard, side)]
        found = dict.fromkeys(value for side in new_sides for value in self.flow.sources(side, user))
        hidden = (part for side in new_sides if guard.kept for part in self._hidden(side, user))
        return [*(value for value in found if not self._is_key(guard, value)), *hidden]

    def _inputs(self, guard: Guard, sources: list[Value], user: Call) -> Call:
        """A tuple of what else a miss computes its results from."""
        used = (part for store in guard.results for part in ([store.value] if store.value else store.step.inputs))
        found = dict.fromkeys(source for part in used for source in self.flow.sources(part, user))
        others = tuple(value for value in found if value not in sources and not self._is_key(guard, value))
        return Call((Value(),), constant(language.make_tuple), others, location=user.location)

    def _mark_digests(self, key: Value, users: list[Step]) -> None:
        alike = [key, *(value for value in self.flow.steps if self.flow.number(value) == self.flow.number(key))]
        for step in (step for value in alike for step in digests(self.module, self.flow, value, users)):
            written = (step.call.callee, *step.call.arguments)[2 if step.trap else 0 :]
            call = _call(step, marks.digest, *written, result=step.call.result)
            self.instead[step.call] = replace(call, keywords=step.call.keywords)

    def _mark_outcome(self, step: Step, mark: Any, *args: Value) -> None:
        self.instead[step.call] = replace(step.call, results=(outcome := Value(),))
        self.after[step.call].append(_call(step, mark, outcome, *args, result=step.call.result))

    def mark_guard(self, comparison: Comparison) -> None:
        flow, step = self.flow, comparison.step
        is_direct = comparison.test is NONE and all(flow.is_visible(side, step.call) for side in comparison.sides)
        if is_direct and (first := first_key(self.module, flow, comparison)):
            self._mark_outcome(step, marks.recurring, constant(comparison.sign < 0), first, *comparison.sides)
            return
        guard = Guard(self.module, flow, comparison, _callers)
        if guard.verdict(()) is Verdict.NO_CACHE:
            return
        for side in comparison.sides:
            self._mark_digests(side, [step])
        owner = guard.key.root if guard.key and flow.is_visible(guard.key.root, step.call) else NONE
        site = constant(guard)
        sources = self._sources(guard, comparison, step.call)
        inputs = self._inputs(guard, sources, step.call)
        sides = (self._whole(side, step) for side in comparison.sides)
        self.after[step.call].append(inputs)
        args = site, comparison.test, owner, comparison.tolerance, inputs.result, *sides, *sources
        self._mark_outcome(step, marks.compared, *args)
        stores = self.module.stores(flow, flow.function.body.operations) if guard.path and guard.kept else []
        for call, store in {s.step.call: s for s in stores if guard.keeps(s)}.items():
            if flow.order[call] > flow.order[step.call] and guard.key and flow.is_visible(guard.key.root, call):
                sources = self._sources(guard, comparison, call)
                inputs = replace(inputs, results=(Value(),), arguments=self._seen_at(call, inputs.arguments))
                mark = _call(store.step, marks.refreshed, site, guard.key.root, inputs.result, *sources)
                self.after[call] += [inputs, mark]

    def mark_suspect(self, comparison: Comparison) -> None:
        site, step = Suspicion(self.module, self.flow, comparison, _callers), comparison.step
        if site.verdict(()) is not Verdict.NO_CACHE:
            self.before[step.call].append(_call(step, marks.suspected, constant(site), *comparison.sides))

    def _seen_at(self, user: Call, values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(value for value in values if self.flow.is_visible(value, user))

    def _whole(self, side: Value, user: Step) -> Value:
        """`side`, or if it is inside a loop that is over, what it was taken from."""
        return side if self.flow.is_visible(side, user.call) else next(iter(self.flow.sources(side, user.call)), NONE)

    def _behind(self, origin: Value | None, user: Step) -> list[Value]:
        return self.flow.sources(origin, user.call) if origin else []

    def mark_passed(self, use: Access) -> None:
        step, holders = use.step, Value()
        others = (use.holder, *(value for value in step.inputs if value is not use.key and self.flow.place(value)))
        site = Passing(self.flow, step, use.key, is_coarse(self.flow, use.key), self.module.lower)
        self.before[step.call] += [
            Call((holders,), constant(language.make_tuple), others, location=step.call.location),
            _call(step, marks.looking_up, constant(site), holders, use.key, *self._behind(use.key, step)),
        ]
        self.after[step.call].append(_call(step, marks.filled, constant(site), *self._behind(use.key, step)))

    def mark_tabulation(self, store: Access) -> None:
        site = constant(Asking(False, is_coarse(self.flow, store.key), own=Verdict.UNSURE))
        self.before[store.step.call].append(_call(store.step, marks.looking_up, site, store.holder, store.key))

    def mark_lookup(self, lookup: Access) -> None:
        step = lookup.step
        comparison = Comparison(step, -1, (lookup.key, lookup.holder), is_lookup=True)
        guard = Guard(self.module, self.flow, comparison, _callers)
        if guard.verdict(()) is not Verdict.NO_CACHE:
            sources = self._behind(if_derived(self.flow, lookup.key), step)
            site = Asking(is_digest(self.flow, lookup.key), is_coarse(self.flow, lookup.key), guard)
            args = constant(site), lookup.holder, lookup.key, *sources
            self.before[step.call].append(_call(step, marks.looking_up, *args))
            self._mark_digests(lookup.key, [step])

    def mark_memo(self, memo: Memo) -> None:
        first, flow = memo.lookups[0], self.flow
        origin, hidden = memo.origin or first.key, self._hidden(first.key, first.step.call)
        is_fixed = origin is not first.key
        site = Asking(is_fixed or bool(hidden) or is_digest(flow, origin), is_coarse(flow, origin), is_fixed=is_fixed)
        args = constant(site), first.holder, first.key, *self._behind(memo.origin, first.step), *hidden
        mark = marks.indexing if memo.fills_itself else marks.looking_up
        self.before[first.step.call].append(_call(first.step, mark, *args))
        self._mark_digests(first.key, [*(lookup.step for lookup in memo.lookups), *memo.fills])
        for fill in memo.fills:
            values = first.key, *self._behind(memo.origin or first.key, fill), *hidden
            self.after[fill.call].append(_call(fill, marks.filled, constant(site), *self._seen_at(fill.call, values)))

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
    tests = list(comparisons(marker.module, marker.flow))
    for comparison in tests:
        if is_tight(marker.flow, comparison):
            marker.mark_guard(comparison)
    for comparison in suspects(marker.flow, tests):
        marker.mark_suspect(comparison)
    tables = memos(marker.module, marker.flow)
    for memo in tables:
        marker.mark_memo(memo)
    for lookup in other_lookups(marker.flow, tables):
        marker.mark_lookup(lookup)
    for use in passed_digests(marker.module, marker.flow, tables):
        marker.mark_passed(use)
    for store in tabulations(marker.flow, tables):
        marker.mark_tabulation(store)
    if not (marker.before or marker.after):
        return function
    return replace(function, body=replace(function.body, operations=marker.all_marked(function.body.operations)))
