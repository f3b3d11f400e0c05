"""Judges a test or a lookup whose own flow does not show a cache, by all that its outcome could decide.

The outcome is followed with no regard to its direction: through calls either way, exceptions, masks and stored flags.
There is a cache if the program keeps the key, and the outcome decides whether a result is stored or an old one is read.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from stadt.frontend.caches.flow import ATTRIBUTES, GROWING, PARAMETER, Flow, Step
from stadt.frontend.caches.keys import KEEPING, Keys, kept, uses_old_key
from stadt.frontend.caches.program import Program
from stadt.frontend.caches.stores import Kind, Store, cannot_repeat
from stadt.ir.nodes import Call, If, Loop, Operation, Value
from stadt.ir.traverse import merges, walk
from stadt.runtime import language
from stadt.runtime.caches.marks import Verdict
from stadt.runtime.origins import is_library

_ARITHMETIC = frozenset({"mul", "imul", "truediv", "itruediv", "sub", "isub", "pow", "matmul"})
_MOST_FOLLOWED = 40  # functions, from each caller
_SIGNALS = (Kind.FLAG, Kind.RESET, Kind.COUNT)
_CHOOSING = frozenset({"getitem", "where", "take", "compress"})


class Spread:
    """Within one function: the values that tell an outcome, and the operations that run only if it says so."""

    def __init__(self, flow: Flow, seeds: Iterable[Value]) -> None:
        self.flow, self.values = flow, set(seeds)
        self.decided: set[Operation] = set()
        self._deciding: set[Operation | None] = set()
        operations, size = list(walk(flow.function.body.operations)), -1
        while size < (size := len(self.values) + len(self._deciding)):
            for operation in operations:
                self._visit(operation)
        self.steps = [step for step in flow.steps.values() if step.call in self.decided]
        self.is_returned = flow.function.body.yields[0] in self.values
        self.is_raised = flow.function.body.parameters[1] in self.values or any(
            step.callee.holds(language.throw) and step.trap is None for step in self.steps
        )

    def _visit(self, operation: Operation) -> None:
        flow, values = self.flow, self.values
        if flow.parents[operation][0] in self._deciding:
            self.decided.add(operation)
        if isinstance(operation, Call):
            self._visit_step(flow.steps[operation.result])
            return
        assert isinstance(operation, (If, Loop))
        tests = [operation.condition] if isinstance(operation, If) else [operation.iterable, operation.body.yields[0]]
        is_asked = not values.isdisjoint(tests)
        if is_asked or operation in self.decided:
            self._deciding.add(operation)
        for value, arrivals in merges(operation):
            is_a_choice = is_asked and any(part.is_constant or flow.place(part) for part in arrivals)
            if is_a_choice or not values.isdisjoint(arrivals):
                values.add(value)

    def _visit_step(self, step: Step) -> None:
        is_told = self.is_given(step) or self.flow.plain(step.call.result) in self.values
        if is_told and step.name not in _ARITHMETIC:
            self.values.add(step.call.result)
        is_local = step.name in GROWING and step.operands and not self.flow.place(step.operands[0])
        if is_local and (is_told or step.call in self.decided):
            self.values.add(step.operands[0])
        if step.trap and step.call in self.decided and step.callee.holds(language.throw):
            self.values.add(step.trap)

    def is_given(self, step: Step) -> bool:
        return not self.values.isdisjoint(step.inputs)

    def masked(self) -> list[Step]:
        """The stores whose subscript it chooses."""
        return [step for step in self.flow.steps.values() if step.name == "setitem" and step.args[1] in self.values]

    def chosen(self) -> Iterator[Value]:
        """The values that are used only if it says so."""
        steps = self.flow.steps.values()
        filled = {step.operands[0] for step in steps if step.name in GROWING and step.operands and step.name != "add"}
        filled |= {step.callee for step in steps}
        for step in steps:
            if step.call in self.decided or (step.name in _CHOOSING and self.is_given(step)):
                yield from (value for value in (step.call.result, *step.inputs) if value not in filled)
        for region in self._deciding:
            yield from (part for _, arrivals in merges(region) for part in arrivals) if region else ()

    @property
    def could_matter(self) -> bool:
        given = (step for step in self.flow.steps.values() if self.is_given(step))
        return self.is_returned or bool(self.steps) or any(step.name != "bool" for step in given)


def _are_installed_together(first: Flow, second: Flow) -> bool:
    """A package's own machinery is reached in many ways, and is seldom what its user has passed in."""
    files = [flow.function.location.file for flow in (first, second) if flow.function.location]
    return all(map(is_library, files)) and len({*map(os.path.dirname, files)}) == 1


class Influence:
    """Across functions. Each caller on the stack is added in turn, until there is a verdict."""

    def __init__(self, program: Program, keys: Keys, is_lookup: bool, running: Collection[str]) -> None:
        self.program, self.keys, self.is_lookup, self.running = program, dict(keys), is_lookup, running
        self.skipped: list[Store] = []  # what a hit may leave undone
        self.on_a_hit: list[Store] = []
        self.everywhere: list[Store] = []
        self.read: set[str] = set()  # the places that it chooses
        self.subscripted: set[str] = set()
        self.computed: set[str] = set()  # the functions that it chooses
        self.is_dynamic = False
        self.gives_an_entry = False  # a hit hands over what holds the key
        self._guessed: set[Store] = set()  # of functions that are also called by name
        self._pending: deque[tuple[Flow, list[Value], str]] = deque()
        self._followed: set[object] = set()
        self._makers: dict[Store, Step | None] = {}

    def _stores(self, flow: Flow, steps: Collection[Step]) -> list[Store]:
        program = self.program
        found = program.stores(flow, [step.call for step in steps])
        direct = next((step for step in steps if program.is_passed_in(flow, step)), None)
        step = direct or next((step for step in steps if program.leads_to_one_passed_in(flow, step)), None)
        for callee in program.storing if step else ():
            name = callee.function.name
            has_other_use = name in program.called_by_name or _are_installed_together(callee, flow)
            if step and (name == "<lambda>" or name not in self.running) and (direct or not has_other_use):
                stores = [replace(store, step=step) for store in program.seen_by_callers(callee, program.deepest)]
                self._guessed.update(stores if step.name and has_other_use else ())
                found += stores
        return found

    def add(self, spread: Spread, on_a_hit: Collection[Operation] = ()) -> None:
        """With all that it leads to, nearest first, unless it shows a cache by itself."""
        self._add(spread, on_a_hit)
        for _ in range(_MOST_FOLLOWED if self.verdict() in (None, Verdict.UNSURE) else 0):
            if self._pending:
                flow, seeds, name = self._pending.popleft()
                self._add(spread := Spread(flow, seeds), ())
                if name and spread.is_returned and not spread.steps:
                    self._follow_name(flow.function.name)
        self._pending.clear()

    def _add(self, spread: Spread, on_a_hit: Collection[Operation]) -> None:
        flow = spread.flow
        missed = [step for step in (*spread.steps, *spread.masked()) if step.call not in on_a_hit]
        skipped = self._stores(flow, missed)
        self.skipped += skipped
        self.on_a_hit += self._stores(flow, [step for step in spread.steps if step.call in on_a_hit])
        self.everywhere += (own := self.program.stores(flow, flow.function.body.operations, 0))
        self.read.update(place.name for value in spread.chosen() if (place := flow.place(value)))
        subscripts = (step for step in flow.steps.values() if step.name == "getitem")
        self.subscripted.update(place.name for step in subscripts if (place := flow.place(step.args[0])))
        merged = (part for value in spread.values for part in flow.arrivals.get(value, ()))
        self.gives_an_entry |= any((place := flow.place(part)) and place.name in self.keys for part in merged)
        self.computed.update(step.name for step in missed if not step.is_syntax or step.name in _ARITHMETIC)
        self.is_dynamic |= self._iterates(spread, skipped)
        callees = [callee for step in missed for callee in self.program.callees(flow, step)]
        self.is_dynamic |= any(uses_old_key(c, self.program.own_stores(c), self.keys) for c in callees)
        told = (store for store in own if store.value in spread.values)
        for store in (*told, *(store for store in (*skipped, *self.on_a_hit) if store.kind in _SIGNALS)):
            self._follow_name(store.name)
        for name in self.program.generators_around(flow):
            self._follow_name(name)  # what it yields goes to whoever made it
        for step in filter(spread.is_given, flow.steps.values()):
            is_passed_in = self.program.is_passed_in(flow, step)
            for callee in self.program.storing if is_passed_in else self.program.callees(flow, step):
                self._follow(callee, [own for own, given in callee.bound(step).items() if given in spread.values])

    def _iterates(self, spread: Spread, skipped: list[Store]) -> bool:
        flow = spread.flow
        loops = (op for op in flow.parents if isinstance(op, Loop) and op.body.yields[0] in spread.values)
        repeated = [store for loop in loops for store in self._stores(flow, [*flow.steps_in([loop])])]
        return not self.is_lookup and (bool(kept(repeated, self.keys)) or uses_old_key(flow, skipped, self.keys))

    def _follow(self, flow: Flow, seeds: list[Value], name: str = "") -> None:
        if seeds and (flow, *seeds) not in self._followed:
            self._followed.add((flow, *seeds))
            self._pending.append((flow, seeds, name))

    def _follow_name(self, name: str) -> None:
        """Into whatever reads a flag, or calls a function that returns one."""
        if name in self._followed or name.startswith(PARAMETER) or len(self._pending) > _MOST_FOLLOWED:
            return
        self._followed.add(name)
        for flow in self.program.readers(name):
            seeds = [v for v, step in flow.steps.items() if name in (step.name, (p := flow.place(v)) and p.name)]
            self._follow(flow, seeds, name)

    def _keepers(self) -> Iterator[list[Store]]:
        """The stores of each function that keeps the key."""
        for flow in {flow: None for name in self.keys for flow in self.program.writers(name)}:
            stores = self.program.own_stores(flow)
            if self.is_lookup or (kept(stores, self.keys) and not uses_old_key(flow, stores, self.keys)):
                self._makers.update({store: flow.steps.get(store.value) for store in stores if store.value})
                yield stores

    def _is_result(self, store: Store) -> bool:
        if self.is_lookup and store.name in self.keys:
            return store.kind in (Kind.RESULT, Kind.COPY)
        if store.name in self.keys:
            return store.is_composite and store.kind in KEEPING and self.gives_an_entry
        if store.kind is Kind.RESULT and not self.is_lookup:
            return store.name == ATTRIBUTES or store.name in self.read or self.program.is_read(store.name)
        is_read = store.name in self.read or (store.kind is Kind.APPEND and store.name in self.subscripted)
        return store.kind in KEEPING and is_read and store.is_computed

    def verdict(self) -> Verdict | None:
        """None while nothing shows a cache."""
        stores = (s for s in (*self.skipped, *self.on_a_hit) if s.value or self.is_lookup)
        if self.is_dynamic or any(store.kind is Kind.UPDATE and store.name in self.keys for store in stores):
            return Verdict.NO_CACHE
        if any(map(self._is_result, self.skipped)):
            if not any(kept(stores, self.keys) for stores in (self.skipped, self.everywhere, *self._keepers())):
                return None
            if cannot_repeat(self.skipped):
                return Verdict.REFUSE
            is_sure = any(self._is_result(store) and store not in self._guessed for store in self.skipped)
            return Verdict.BYPASS if is_sure and all(s.kind is Kind.COUNT for s in self.on_a_hit) else Verdict.UNSURE
        if not self.computed if self.is_lookup else self.read.issubset(self.keys):
            return None
        old = [s for stores in self._keepers() for s in stores if self._is_chosen(s)]
        if not old:
            return None
        is_alike = any((maker := self._makers.get(store)) and maker.name in self.computed for store in old)
        return Verdict.BYPASS if is_alike and not (self.skipped or self.on_a_hit or self.is_lookup) else Verdict.UNSURE

    def _is_chosen(self, store: Store) -> bool:
        maker = self._makers.get(store)
        if store.kind is not Kind.RESULT and not (store.kind is Kind.UPDATE and maker and maker.name == "where"):
            return False
        if self.is_lookup:
            return store.name in self.keys and store.follows_its_subscript
        return store.name in self.read and store.name not in self.keys
