"""Decides whether a test of sameness guards a cache.

It does if one side is a key that the program keeps, and a difference makes it compute and store a result, drop one,
or raise a flag that has the same effect later. An outcome that is returned is judged with each caller in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from stadt.errors import Location
from stadt.frontend.caches.comparisons import Comparison, Consequences, consequences
from stadt.frontend.caches.flow import ANY_ITEM, Flow, Place, Step
from stadt.frontend.caches.stores import Kind, Module, Store, cannot_repeat
from stadt.ir.nodes import Block, If, Operation, Value
from stadt.ir.traverse import walk
from stadt.runtime import language
from stadt.runtime.caches import Keys, Site, Verdict

_KEEPING = (Kind.COPY, Kind.RESULT, Kind.APPEND)
Callers = Callable[[Location], Iterable[tuple[Module, Flow]]]


@dataclass(frozen=True)
class Evidence:
    """What the functions that an outcome has passed through do with it."""

    keys: dict[str, frozenset[str]] = field(default_factory=dict)  # each name on one side, with those on the other
    kept: frozenset[str] = frozenset()  # the keys that these functions store
    kept_if_different: frozenset[str] = frozenset()
    if_different: tuple[Store, ...] = ()
    if_same: tuple[Store, ...] = ()
    refreshes: bool = False  # a difference leads to a new result
    invalidates: bool = False  # it leads to one later
    is_dynamic: bool = False  # the key is the last state of an iteration, or a result is computed from it
    is_visible: bool = False  # the last function's result depends on it
    is_lookup: bool = False
    sign: int = 0  # of that result, if it is the outcome still


def _operations(blocks: Iterable[Block]) -> list[Operation]:
    return list(dict.fromkeys(operation for block in blocks for operation in block.operations))


def _keys(flow: Flow, sides: Sequence[Value]) -> dict[str, frozenset[str]]:
    places = [flow.places_in(side) for side in sides]
    keys: dict[str, frozenset[str]] = {}
    for k, own in enumerate(places):
        others = [place for j, side in enumerate(places) if j != k for place in side]
        names = (name for place in own if place.path and not any(map(place.is_alike, others)) for name in place.names)
        keys.update(dict.fromkeys(names, frozenset(place.name for place in others)))
    return keys


def _kept(stores: Iterable[Store], keys: dict[str, frozenset[str]]) -> frozenset[str]:
    """The keys that are given the other side of their comparison."""
    keeping = (store for store in stores if store.name in keys and store.kind in _KEEPING)
    return frozenset(s.name for s in keeping if s.is_passed_in or s.inputs & keys[s.name] or not keys[s.name])


def _uses_old_key(flow: Flow, stores: list[Store], keys: dict[str, frozenset[str]]) -> bool:
    kept = _kept(stores, keys)
    replaced = min((flow.order[store.step.call] for store in stores if store.name in kept), default=-1)
    results = (store.value for store in stores if store.kind is Kind.RESULT and store.value)
    reads = (part for result in results for part in flow.history(result) if part in flow.steps)
    return any(
        (place := flow.place(part)) and place.name in kept and flow.order[flow.steps[part].call] < replaced
        for part in reads
    )


def _names_read(flow: Flow, blocks: list[Block]) -> set[str]:
    values = [step.call.result for step in flow.steps_in(_operations(blocks))]
    values += [part for block in blocks for value in block.yields for part in flow.history(value)]
    return {name for value in values if (place := flow.place(value)) and place.path for name in place.names}


def _is_dirty_flag(module: Module, name: str) -> bool:
    """Whether some branch on it stores a result and takes note of that."""
    for flow in module.mentioning(name):
        for branch in walk(flow.function.body.operations):
            if isinstance(branch, If) and any(
                (place := flow.place(value)) and place.name == name for value in flow.deciders(branch.condition)
            ):
                stores = module.stores(flow, [branch])
                settles = any((s.kind is Kind.FLAG and s.name == name) or s.inputs == {name} for s in stores)
                if settles and any(s.kind in (Kind.RESULT, Kind.RESET) for s in stores):
                    return True
    return False


def _is_ranked(flow: Flow, found: Consequences) -> bool:
    """Whether an entry that was found is compared by size, as the best so far is."""
    orders = (step for step in flow.steps.values() if step.name in ("lt", "le", "gt", "ge"))
    return any(not found.signs.keys().isdisjoint(step.args) for step in orders)


def _add(before: Evidence, module: Module, flow: Flow, found: Consequences, sides: Sequence[Value]) -> Evidence:
    keys = before.keys if before.is_lookup else before.keys | _keys(flow, sides)
    result = flow.function.body.yields[0]
    sign = found.signs.get(result, 0)
    if not keys:
        return replace(before, sign=sign)
    different, same = (module.stores(flow, _operations(blocks)) for blocks in (found.if_different, found.if_same))
    everywhere = module.stores(flow, flow.function.body.operations, depth=0)
    compared = {flow.number(flow.uncopied(side)) for side in sides}
    if flow.function.name == "__init__":
        everywhere = []
    results = [s for s in different if s.kind is Kind.RESULT and not (s.value and flow.number(s.value) in compared)]
    hits = _names_read(flow, found.if_same)
    flags = {s.name for s in different if s.kind in (Kind.FLAG, Kind.COUNT)}
    flags |= {s.name for s in everywhere if s.value in found.signs}
    in_same = {store.step for store in same}
    repeated = [s for loop in found.ended_loops for s in module.stores(flow, [loop]) if s.step not in in_same]
    return Evidence(
        keys,
        before.kept | _kept([*everywhere, *different], keys),
        before.kept_if_different | _kept(different, keys),
        (*before.if_different, *different),
        (*before.if_same, *same),
        before.refreshes or bool(results) or any(s.kind in _KEEPING and s.name in hits for s in different),
        before.invalidates
        or any(s.kind is Kind.RESET for s in different)
        or any(_is_dirty_flag(module, name) for name in flags),
        before.is_dynamic
        or bool(_kept(repeated, keys))
        or _uses_old_key(flow, different, keys)
        or (before.is_lookup and _is_ranked(flow, found)),
        not found.signs.keys().isdisjoint(flow.deciders(result)) or any(s.value in found.signs for s in everywhere),
        before.is_lookup,
        sign,
    )


def _kept_keys(evidence: Evidence, module: Module) -> frozenset[str]:
    """Code that only drops a result may leave the key to whatever computes the next one."""
    if evidence.kept or not evidence.invalidates:
        return evidence.kept
    flows = (flow for name in evidence.keys for flow in module.mentioning(name))
    return _kept((store for flow in flows for store in module.seen_by_callers(flow)), evidence.keys)


def _verdict(evidence: Evidence, module: Module) -> Verdict:
    counted = {store.name for store in evidence.if_same if store.kind is Kind.COUNT}
    counts_a_streak = any(store.kind is Kind.FLAG and store.name in counted for store in evidence.if_different)
    if evidence.is_dynamic or counts_a_streak:
        return Verdict.NO_CACHE
    if evidence.is_lookup:
        is_filled = evidence.kept_if_different - {store.name for store in evidence.if_same}
        if is_filled and not cannot_repeat(list(evidence.if_different)):
            return Verdict.BYPASS
        return Verdict.UP_TO_CALLERS if evidence.sign else Verdict.NO_CACHE
    only_skips_a_store = evidence.kept_if_different and not (
        evidence.is_visible
        or any(store.kind is not Kind.COUNT for store in evidence.if_same)
        or any(store.kind is Kind.APPEND for store in evidence.if_different)
    )
    if only_skips_a_store or ((evidence.refreshes or evidence.invalidates) and _kept_keys(evidence, module)):
        return Verdict.REFUSE if cannot_repeat(list(evidence.if_different)) else Verdict.BYPASS
    return Verdict.UP_TO_CALLERS if evidence.sign else Verdict.NO_CACHE


def _calls_on(flow: Flow, line: Location) -> list[Step]:
    return [step for step in flow.steps.values() if step.call.location and step.call.location.line == line.line]


def _maker(flow: Flow, step: Step) -> Step | None:
    """Of the callee, if that is a closure of this function's."""
    maker = flow.steps.get(flow.plain(step.callee))
    return maker if maker and maker.callee.holds(language.make_function) else None


def _may_run(flow: Flow, step: Step, function: str) -> bool:
    maker = _maker(flow, step)
    return function in (step.name, maker and maker.args[0].constant.co_name)


def _given(flow: Flow, step: Step) -> tuple[Value, ...]:
    return (*step.inputs, step.callee) if _maker(flow, step) else step.inputs


class Guard(Site):
    """One test of sameness, with what its own function shows."""

    def __init__(self, module: Module, flow: Flow, comparison: Comparison, callers: Callers) -> None:
        self.consequences = consequences(flow, comparison.step.call.result, comparison.sign)
        start = Evidence(_keys(*comparison.measured_in) if comparison.measured_in else {})
        if comparison.is_lookup and (table := flow.place(comparison.sides[1])):
            start = Evidence({table.name: frozenset()}, is_lookup=True)
        self._evidence = _add(start, module, flow, self.consequences, comparison.sides)
        self._own, self._callers = _verdict(self._evidence, module), callers
        self._verdicts: dict[tuple[Location, ...], Verdict] = {}
        places = [place for side in comparison.sides for place in flow.places_in(side)]
        self.kept = _kept_keys(self._evidence, module)
        roots = flow.function.body.parameters  # of `self.x` and `other.x`, the first is the key
        places.sort(key=lambda place: roots.index(place.root) if place.root in roots else len(roots))
        self.key: Place | None = next((place for place in places if self.kept.intersection(place.names)), None)
        is_listed = any(s.kind is Kind.APPEND and s.name in self.kept for s in self._evidence.if_different)
        has_many = self.key is not None and ANY_ITEM in self.key.path
        super().__init__(comparison.sign < 0, Keys.LISTED if is_listed else Keys.INDEXED if has_many else Keys.ONE)

    def is_key(self, place: Place) -> bool:
        return self.key is not None and place.root is self.key.root and not self.kept.isdisjoint(place.names)

    def verdict(self, lines: Sequence[Location]) -> Verdict:
        if self._own is not Verdict.UP_TO_CALLERS or len(lines) < 2:
            return self._own
        if (known := self._verdicts.get(tuple(lines))) is None:
            known = self._verdicts[tuple(lines)] = self._climb(self._evidence, lines[:1], lines[1:])
        return known

    def _climb(self, evidence: Evidence, passed: Sequence[Location], lines: Sequence[Location]) -> Verdict:
        """The outcome has been returned through the lines that it has `passed`."""
        if not lines:
            return Verdict.UP_TO_CALLERS
        line, verdict = lines[0], Verdict.NO_CACHE
        calls = [(m, flow, step) for m, flow in self._callers(line) for step in _calls_on(flow, line)]
        named = [(m, flow, step) for m, flow, step in calls if _may_run(flow, step, passed[-1].function)]
        if not named and any((line.file, line.function) == (other.file, other.function) for other in passed):
            return self._climb(evidence, passed, lines[1:])  # a region that is compiled apart has a frame of its own
        placed = [call for call in calls if (where := call[2].call.location) and where.columns == line.columns]
        for module, flow, step in named or placed or calls:
            found = consequences(flow, step.call.result, evidence.sign)
            more = _add(evidence, module, flow, found, _given(flow, step))
            verdict = _verdict(more, module)
            if verdict is Verdict.UP_TO_CALLERS:
                verdict = self._climb(more, [*passed, line], lines[1:])
            if verdict is not Verdict.NO_CACHE:
                break
        return verdict
