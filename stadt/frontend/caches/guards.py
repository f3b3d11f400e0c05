"""Decides whether a test of sameness guards a cache.

It does if one side is a key that the program keeps, and a difference makes it compute and store a result, drop one,
or raise a flag that has the same effect later. An outcome that is returned is judged with each caller in turn.
Where that shows nothing either way, `influence` has the last word.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from stadt.errors import Location
from stadt.frontend.caches.comparisons import Comparison, Consequences, consequences
from stadt.frontend.caches.digests import makes_a_digest, own_steps
from stadt.frontend.caches.flow import ANY_ITEM, INEQUALITIES, PARAMETER, Flow, Place, Step
from stadt.frontend.caches.influence import Influence, Spread
from stadt.frontend.caches.keys import KEEPING, Keys, kept, keys_of, uses_old_key
from stadt.frontend.caches.program import reachable
from stadt.frontend.caches.stores import Kind, Module, Store, cannot_repeat
from stadt.ir.nodes import Block, If, Operation, Value
from stadt.ir.traverse import walk
from stadt.runtime import language
from stadt.runtime.caches.marks import Test, Verdict

Callers = Callable[[Location], Iterable[tuple[Module, Flow]]]


@dataclass(frozen=True)
class Evidence:
    """What the functions that an outcome has passed through do with it."""

    keys: Keys = field(default_factory=dict)  # each name on one side, with those on the other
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
    notes_more: bool = False


def _operations(blocks: Iterable[Block]) -> list[Operation]:
    return list(dict.fromkeys(operation for block in blocks for operation in block.operations))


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
    orders = (step for step in flow.steps.values() if step.name in INEQUALITIES)
    return any(not found.signs.keys().isdisjoint(step.args) for step in orders)


def _calls_itself(flow: Flow, blocks: list[Block]) -> bool:
    steps = flow.steps_in(_operations(blocks))
    return any(s.name == flow.function.name and s.receiver in (None, *flow.parameters[:1]) for s in steps)


def _add(before: Evidence, module: Module, flow: Flow, found: Consequences, sides: Sequence[Value]) -> Evidence:
    keys = before.keys if before.is_lookup else before.keys | keys_of(flow, sides)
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
    repeated += [s for s in different if s.kind is not Kind.APPEND and _calls_itself(flow, found.if_different)]
    return Evidence(
        keys,
        before.kept | kept([*everywhere, *different], keys),
        before.kept_if_different | kept(different, keys),
        (*before.if_different, *different),
        (*before.if_same, *same),
        before.refreshes or bool(results) or any(s.kind in KEEPING and s.name in hits for s in different),
        before.invalidates
        or any(s.kind is Kind.RESET for s in different)
        or any(_is_dirty_flag(module, name) for name in flags),
        before.is_dynamic
        or (bool(kept(repeated, keys)) and not before.is_lookup)
        or uses_old_key(flow, different, keys)
        or (before.is_lookup and _is_ranked(flow, found)),
        not found.signs.keys().isdisjoint(flow.deciders(result)) or any(s.value in found.signs for s in everywhere),
        before.is_lookup,
        sign,
        before.notes_more,
    )


def _kept_keys(evidence: Evidence, module: Module) -> frozenset[str]:
    """Code that only drops a result may leave the key to whatever computes the next one."""
    if evidence.kept or not evidence.invalidates:
        return evidence.kept
    flows = (flow for name in evidence.keys for flow in module.mentioning(name))
    return kept((store for flow in flows for store in module.seen_by_callers(flow)), evidence.keys)


def _notes_more(flow: Flow, found: Consequences, evidence: Evidence, given: Sequence[Value]) -> bool:
    """Whether a miss stores something from arguments that no test looks at, as `self.since = t` does."""
    branches = [op for op in flow.parents if isinstance(op, If) and op.condition in found.signs]
    tested = [*given, *(part for branch in branches for part in flow.deciders(branch.condition))]
    names = {place.name for value in tested for place in flow.places_in(value)} | evidence.keys.keys()
    own = (s for s in evidence.if_different if s.kind in KEEPING and s.value and s.step.call in flow.order)
    return any(names.isdisjoint(s.inputs) and any(name.startswith(PARAMETER) for name in s.inputs) for s in own)


def _counts_for_a_result(evidence: Evidence, module: Module) -> bool:
    """Whether the number of misses goes into arithmetic with more than constants and the other counts."""
    counts = {s.name for s in (*evidence.if_different, *evidence.if_same) if s.kind is Kind.COUNT}
    for name in counts.intersection(store.name for store in evidence.if_different if store.value):
        for flow in module.mentioning(name):
            for step in (s for s in flow.steps.values() if s.name in ("add", "iadd", "mul", "sub", "truediv")):
                if any((place := flow.place(part)) and place.name == name for part in step.operands):
                    others = {place.name for place in flow.places_in(step.call.result)} - counts
                    if others or any(type(part.constant) is float for part in step.operands if part.is_constant):
                        return True
    return False


def _verdict(evidence: Evidence, module: Module) -> Verdict | None:
    """None if it shows nothing either way."""
    counted = {store.name for store in evidence.if_same if store.kind is Kind.COUNT}
    counts_a_streak = any(store.kind is Kind.FLAG and store.name in counted for store in evidence.if_different)
    if evidence.is_dynamic or counts_a_streak:
        return Verdict.NO_CACHE
    if evidence.is_lookup:
        is_filled = evidence.kept_if_different - {store.name for store in evidence.if_same}
        if is_filled and not cannot_repeat(list(evidence.if_different)):
            return Verdict.BYPASS
        return Verdict.UP_TO_CALLERS if evidence.sign else None
    only_skips_a_store = evidence.kept_if_different and not (
        evidence.is_visible
        or any(store.kind is not Kind.COUNT for store in evidence.if_same)
        or any(store.kind is Kind.APPEND for store in evidence.if_different)
    )
    if only_skips_a_store or ((evidence.refreshes or evidence.invalidates) and _kept_keys(evidence, module)):
        if cannot_repeat(list(evidence.if_different)):
            return Verdict.REFUSE
        return Verdict.BYPASS_ONCE if evidence.notes_more or _counts_for_a_result(evidence, module) else Verdict.BYPASS
    return Verdict.UP_TO_CALLERS if evidence.sign else None


def _key(flow: Flow, comparison: Comparison, names: frozenset[str]) -> Place | None:
    """Of `self.x` and `other.x`, the first. If no store is in sight, the only place that has a name."""
    places = [place for side in comparison.sides for place in flow.places_in(side)]
    roots = flow.function.body.parameters
    places.sort(key=lambda place: roots.index(place.root) if place.root in roots else len(roots))
    named = {place for place in places if place.is_named}
    only = named.pop() if len(named) == 1 and not names else None
    return next((place for place in places if names.intersection(place.names)), only)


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


class Guard(Test):
    """One test of sameness, with what its own function shows."""

    def __init__(self, module: Module, flow: Flow, comparison: Comparison, callers: Callers) -> None:
        self.consequences = consequences(flow, comparison.step.call.result, comparison.sign)
        start = Evidence(keys_of(*comparison.measured_in) if comparison.measured_in else {})
        if comparison.is_lookup and (table := flow.place(comparison.sides[1])):
            start = Evidence({table.name: frozenset()}, is_lookup=True)
        self._evidence = _add(start, module, flow, self.consequences, comparison.sides)
        self._own, self._callers, self._lower = _verdict(self._evidence, module), callers, module.lower
        self._verdicts: dict[tuple[Location, ...], Verdict | None] = {}
        step = comparison.step
        tells_by_raising = step.name == "getitem" or step.name.startswith("assert_")
        self._spread = Spread(flow, [step.trap if tells_by_raising and step.trap else step.call.result])
        places = [place for side in comparison.sides for place in flow.places_in(side)]
        are_cells = all(len(place.path) == 1 and (place.root.name or "").endswith("_cell") for place in places)
        is_read_only = are_cells and not module.stores(flow, flow.function.body.operations)
        self._captured = {place.name for place in places if is_read_only}  # they stand for parameters
        self._has_a_place = bool(places)
        self.kept = _kept_keys(self._evidence, module)
        self.key = _key(flow, comparison, self.kept)
        self.same = comparison.sign < 0
        is_listed = any(s.kind is Kind.APPEND and s.name in self.kept for s in self._evidence.if_different)
        is_one = self.key is not None and ANY_ITEM not in self.key.path and not is_listed
        is_replaced = self._own is Verdict.UP_TO_CALLERS or bool(self.kept)
        self.path = self.key.path if self.key and is_one and is_replaced else None
        self.results = [s for s in self._evidence.if_different if s.kind in KEEPING and s.name not in self.kept]
        stored = {store.name for store in (*self._evidence.if_different, *self._evidence.if_same)}
        self.inputs = frozenset(name for s in self.results for name in module.names_behind(flow, s)) - stored

    def keeps(self, store: Store) -> bool:
        return bool(kept([store], self._evidence.keys) & self.kept)

    def is_key(self, place: Place) -> bool:
        key = self.key
        return key is not None and place.root is key.root and not (self.kept or {key.name}).isdisjoint(place.names)

    def evident(self, lines: Sequence[Location]) -> Verdict | None:
        if self._own is not Verdict.UP_TO_CALLERS or len(lines) < 2:
            return self._own
        if tuple(lines) not in self._verdicts:
            self._verdicts[tuple(lines)] = self._climb(self._evidence, lines[:1], lines[1:])
        return self._verdicts[tuple(lines)]

    def verdict(self, lines: Sequence[Location]) -> Verdict:
        found = self.evident(lines)
        if found in (None, Verdict.UP_TO_CALLERS) and lines:
            found = self._by_influence(lines) or found
        elif found is None and self._has_a_place and self._spread.could_matter:
            found = Verdict.UP_TO_CALLERS
        return found or Verdict.NO_CACHE

    def _calls(self, passed: Sequence[Location], line: Location) -> list[tuple[Module, Flow, Step]] | None:
        """Those on `line` that may have led here. None if it is a region that is compiled apart, with its own frame."""
        calls = [(m, flow, step) for m, flow in self._callers(line) for step in _calls_on(flow, line)]
        named = [(m, flow, step) for m, flow, step in calls if _may_run(flow, step, passed[-1].function)]
        if not named and any((line.file, line.function) == (other.file, other.function) for other in passed):
            return None
        placed = [call for call in calls if (where := call[2].call.location) and where.columns == line.columns]
        return named or placed or calls

    def _climb(self, evidence: Evidence, passed: Sequence[Location], lines: Sequence[Location]) -> Verdict | None:
        """The outcome has been returned through the lines that it has `passed`."""
        if not lines:
            return Verdict.UP_TO_CALLERS
        if (calls := self._calls(passed, lines[0])) is None:
            return self._climb(evidence, passed, lines[1:])
        verdicts: list[Verdict | None] = []
        for module, flow, step in calls:
            found = consequences(flow, step.call.result, evidence.sign)
            more = _add(evidence, module, flow, found, _given(flow, step))
            more = replace(more, notes_more=more.notes_more or _notes_more(flow, found, more, _given(flow, step)))
            verdict = _verdict(more, module)
            if verdict is Verdict.UP_TO_CALLERS:
                verdict = self._climb(more, [*passed, lines[0]], lines[1:])
            if verdict not in (None, Verdict.NO_CACHE):
                return verdict
            verdicts.append(verdict)
        return next(filter(None, verdicts), None)

    def is_given_a_digest(self, lines: Sequence[Location]) -> bool:
        calls = (self._calls(lines[:1], lines[1]) if len(lines) > 1 else None) or ()
        given = ((module, flow, value) for module, flow, step in calls for value in step.inputs)
        return any(makes_a_digest(module, step) for module, flow, value in given for step in own_steps(flow, value))

    def _levels(self, lines: Sequence[Location]) -> Iterator[tuple[Keys, list[Spread]]]:
        """For each caller: the names of what it has passed down, and where it takes the outcome if that gets there."""
        passed, spreads = [lines[0]], [self._spread]
        for line in lines[1:]:
            if (calls := self._calls(passed, line)) is None:
                continue
            passed.append(line)
            is_returned, is_raised = any(s.is_returned for s in spreads), any(s.is_raised for s in spreads)
            keys: Keys = {}
            spreads = []
            for _, flow, step in calls:
                keys |= keys_of(flow, _given(flow, step))
                trap = step.trap or flow.function.body.parameters[1]
                if seeds := [step.call.result] * is_returned + [trap] * is_raised:
                    spreads.append(Spread(flow, seeds))
            yield keys, spreads

    def _by_influence(self, lines: Sequence[Location]) -> Verdict | None:
        keys, is_lookup = self._evidence.keys, self._evidence.is_lookup
        levels = self._levels(lines)
        if is_passed_in := all(name.startswith(PARAMETER) or name in self._captured for name in keys):
            levels = iter(known := list(levels))
            keys = keys | next((names for names, _ in known if names), {})
        if not keys:
            return None
        program = reachable(self._lower)
        if (call := (self, *lines)) not in program.verdicts:
            influence = Influence(program, keys, is_lookup, {line.function for line in lines})
            could_matter = is_passed_in or any(map(program.may_store, keys))
            program.verdicts[call] = self._judge(influence, levels) if could_matter else None
        return program.verdicts[call]

    def _judge(self, influence: Influence, levels: Iterator[tuple[Keys, list[Spread]]]) -> Verdict | None:
        flow, found = self._spread.flow, self.consequences
        on_a_miss = set(walk(_operations(found.if_different)))
        influence.add(self._spread, {s.call for s in flow.steps_in(_operations(found.if_same))} - on_a_miss)
        while (verdict := influence.verdict()) in (None, Verdict.UNSURE) and (spreads := next(levels, ({}, []))[1]):
            for spread in spreads:
                influence.add(spread)
        return verdict
