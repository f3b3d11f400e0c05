"""Finds memo tables: a key is looked up, and only if it is missing is a result computed and stored under it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from stadt.frontend.caches.flow import Flow, Step
from stadt.frontend.caches.stores import Kind, Module
from stadt.ir.nodes import If, Value

_READING = frozenset({"getitem", "get", "pop", "setdefault", "__getitem__", "__contains__"})
_WRITING = frozenset({"setitem", "setdefault", "__setitem__"})
_PUTTING = frozenset({"put", "set", "store", "save"})  # for a class that is out of sight
_DIGESTS = frozenset({"tobytes", "repr", "str", "format", "hash", "id", "round", "dumps", "hexdigest", "digest", "hex"})


@dataclass(frozen=True)
class Access:
    step: Step
    holder: Value  # the table, or an object or function that keeps it
    key: Value


@dataclass(frozen=True)
class Memo:
    lookups: list[Access]
    fills: list[Step]
    is_derived: bool  # the key may stand for numbers that it does not hold


def _lookup(step: Step) -> Access | None:
    if step.name == "is_in":
        return Access(step, step.args[1], step.args[0])
    return Access(step, *step.operands[:2]) if step.name in _READING and len(step.operands) > 1 else None


def _is_on_miss(flow: Flow, step: Step, lookups: list[Access]) -> bool:
    outcomes = {lookup.step.call.result for lookup in lookups}
    branches = (region for region, _ in flow.around(step.call) if isinstance(region, If))
    return any(not outcomes.isdisjoint(flow.deciders(branch.condition)) for branch in branches)


def _is_derived(flow: Flow, key: Value) -> bool:
    made = (flow.steps.get(part) for part in flow.history(key) if not flow.place(part))
    return any(step and step.name not in ("make_tuple", "load_cell") for step in made)


def _comes_from_key(flow: Flow, value: Value, key: Value) -> bool:
    """Whether what is stored could depend on the numbers that the key stands for."""
    roots = {place.root for place in flow.places_in(key)}
    history = flow.history(value)
    steps = [step for part in history if (step := flow.steps.get(part)) and not flow.place(part)]
    places = [place for part in history if (place := flow.place(part))]
    may_be_kept = any(step.receiver and flow.place(step.receiver) and not step.args for step in steps)
    return may_be_kept or any(place.root in roots for place in places) or any(not step.inputs for step in steps)


def _accumulates(flow: Flow, writes: list[Step], lookups: list[Access]) -> bool:
    """Whether an entry is changed, or is replaced by a better one."""
    entries = {lookup.step.call.result for lookup in lookups if lookup.step.name != "is_in"}
    values = {flow.number(step.operands[-1]) for step in writes if flow.plain(step.operands[-1]) not in entries}
    for step in flow.steps.values():
        operands = [*map(flow.plain, step.operands)]
        is_order = step.name in ("lt", "le", "gt", "ge") and not entries.isdisjoint(operands)
        if is_order and values.intersection(map(flow.number, operands)):
            return True
        if step.name in ("append", "extend", "add") and step.receiver and operands[0] in entries:
            return True
    computed = (value for step in writes if (value := flow.plain(step.operands[-1])) not in entries)
    return any(not entries.isdisjoint(flow.history(value)) for value in computed if value in flow.steps)


def _listed_beside_a_result(module: Module, flow: Flow, step: Step) -> bool:
    """Whether the key goes into a list or set, and a result into something else that the function reads."""
    stores = module.stores(flow, flow.parents[step.call][1].operations)
    read = (flow.place(other.args[0]) for other in flow.steps.values() if other.name == "getitem")
    names = {place.name for place in read if place}
    return any(s.kind in (Kind.RESULT, Kind.APPEND) and s.step is not step and s.name in names for s in stores)


def _fills(module: Module, flow: Flow, lookups: list[Access]) -> list[Step]:
    first = lookups[0]
    if all(lookup.step.name == "getitem" and lookup.step.trap not in flow.steps for lookup in lookups):
        return []  # nothing asks whether the key is there
    table, entry = flow.place(first.holder), (flow.number(first.holder), flow.number(first.key))
    own = [s for s in flow.steps.values() if len(s.operands) > 1 and tuple(map(flow.number, s.operands[:2])) == entry]
    writes = [step for step in own if step.name in _WRITING and len(step.operands) == 3]
    if writes and _accumulates(flow, writes, lookups):
        return []
    fills = [
        step
        for step in writes
        if (step.name == "setdefault" or _is_on_miss(flow, step, lookups))
        and _comes_from_key(flow, step.operands[-1], first.key)
    ]
    if writes or table is None:
        return fills
    for step in flow.steps.values():
        if not step.is_syntax and _is_on_miss(flow, step, lookups):
            if step in own and step.name in ("add", "append"):
                fills += [step] if _listed_beside_a_result(module, flow, step) else []
            elif any(s.name == table.name and s.kind is Kind.RESULT for s in module.stores(flow, [step.call])):
                fills.append(step)
    return fills


def _own_memos(module: Module, flow: Flow) -> Iterator[Memo]:
    groups: defaultdict[tuple[int, int], list[Access]] = defaultdict(list)
    for step in flow.steps.values():
        lookup = _lookup(step)
        if (
            lookup
            and not flow.is_discrete(lookup.key)
            and (flow.place(lookup.holder) or lookup.holder in flow.arrivals)
        ):
            groups[flow.number(lookup.holder), flow.number(lookup.key)].append(lookup)
    for lookups in groups.values():
        if flow.places_in(lookups[0].key) and (fills := _fills(module, flow, lookups)):
            yield Memo(lookups, fills, _is_derived(flow, lookups[0].key))


def _stores_by_parameter(flow: Flow) -> bool:
    """Whether the function stores one parameter in a table, under another."""
    writes = (step for step in flow.steps.values() if step.name in _WRITING and len(step.operands) == 3)
    for table, key, value in (step.operands for step in writes):
        place, inputs = flow.place(table), flow.places_in(value)
        is_given = any(part.root in flow.parameters and not part.path for part in flow.places_in(key))
        if place and place.is_named and is_given and inputs and all(part.name != place.name for part in inputs):
            return True
    return False


def _delegated_memos(module: Module, flow: Flow) -> Iterator[Memo]:
    """Those whose table is kept by other functions, which cannot tell what the key stands for."""
    calls: defaultdict[int, list[Access]] = defaultdict(list)
    for step in flow.steps.values():
        lookup = _lookup(step)
        if lookup and flow.place(lookup.holder) and not flow.is_discrete(lookup.key):
            calls[flow.number(lookup.key)].append(lookup)
        elif not step.is_syntax and flow.place(step.callee) and flow.place(step.receiver or step.callee):
            for key in (value for value in step.args[:2] if not flow.is_discrete(value)):
                calls[flow.number(key)].append(Access(step, step.receiver or step.callee, key))
    digests = {value for value, step in flow.steps.items() if step.name in _DIGESTS}
    for uses in calls.values():
        is_digest = bool(digests) and not digests.isdisjoint(flow.history(uses[0].key))
        for k, use in enumerate(uses):
            step = use.step
            if step.is_syntax or len(step.inputs) < 2:
                continue
            could_store = len(step.args) > 1 and _is_on_miss(flow, step, uses[:k])
            lookups = [other for other in uses[:k] if _is_on_miss(flow, step, [other])] if could_store else []
            callees = module.callees(flow, step) if lookups or is_digest else []
            if lookups and (any(map(_stores_by_parameter, callees)) or (not callees and step.name in _PUTTING)):
                yield Memo(lookups, [step], _is_derived(flow, use.key))
            elif any(next(_own_memos(module, callee), None) for callee in callees):
                yield Memo([use], [step], True)


def memos(module: Module, flow: Flow) -> list[Memo]:
    return [*_own_memos(module, flow), *_delegated_memos(module, flow)]
