"""Finds memo tables: a key is looked up, and only if it is missing is a result computed and stored under it."""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from stadt.frontend.caches.digests import DIGESTS, hidden_sources, makes_a_digest, own_steps
from stadt.frontend.caches.flow import INEQUALITIES, Flow, Step
from stadt.frontend.caches.stores import Kind, Module
from stadt.ir.nodes import If, Loop, Value

_READING = frozenset({"getitem", "get", "pop", "setdefault", "index", "__getitem__", "__contains__"})
_ASKING = frozenset({"is_in", "get", "index", "sub", "difference", "hasattr", "getattr"})
_WRITING = frozenset({"setitem", "setdefault", "__setitem__", "setattr"})
_PUTTING = frozenset({"put", "set", "store", "save"})  # for a class that is out of sight


@dataclass(frozen=True)
class Access:
    step: Step
    holder: Value  # the table, or an object or function that keeps it
    key: Value


@dataclass(frozen=True)
class Memo:
    lookups: list[Access]
    fills: list[Step]
    origin: Value | None  # what the entry is chosen by, if that may stand for numbers which the key does not hold
    fills_itself: bool = False  # it is a cache only if the table has a `__missing__`


def _lookup(flow: Flow, step: Step) -> Access | None:
    if step.name in ("is_in", "sub", "difference") and len(step.operands) == 2:
        key, holder = step.operands
        view = flow.steps.get(holder)
        if view and view.name in ("keys", "set") and len(view.operands) == 1:
            return Access(step, view.operands[0], key)
        return None if step.name == "sub" else Access(step, holder, key)
    if (step.name, len(step.args)) in (("hasattr", 2), ("getattr", 3)):
        return Access(step, *step.args[:2])
    return Access(step, *step.operands[:2]) if step.name in _READING and len(step.operands) > 1 else None


def _is_on_miss(flow: Flow, step: Step, lookups: list[Access]) -> bool:
    outcomes = {lookup.step.call.result for lookup in lookups}
    branches = (region for region, _ in flow.around(step.call) if isinstance(region, If))
    choice = flow.regions.get(flow.plain(step.operands[-1])) if step.name in _WRITING else None
    choices = [choice] if isinstance(choice, If) else []  # of the entry or a new result, to store either way
    return any(not outcomes.isdisjoint(flow.deciders(branch.condition)) for branch in (*branches, *choices))


def if_derived(flow: Flow, key: Value) -> Value | None:
    """`key`, if it may stand for numbers that it does not hold. A name that is read off a dict stands for none."""
    part = key
    while (step := flow.steps.get(part)) is None or step.name in ("getitem", "unpack", "guarded"):
        inputs = flow.inputs(part) if step is None else step.operands[step.name == "guarded" :]
        if not inputs or (step is None and len(inputs) > 1) or flow.place(part):
            break
        part = inputs[0]
    if step is not None and step.name in ("items", "keys"):
        return None
    made = (flow.steps.get(part) for part in flow.history(key) if not flow.place(part))
    return key if any(step and step.name not in ("make_tuple", "load_cell") for step in made) else None


def _comes_from_key(flow: Flow, value: Value, key: Value) -> bool:
    """Whether what is stored could depend on the numbers that the key stands for."""
    roots = {place.root for place in flow.places_in(key)}
    history = flow.history(value)
    steps = [step for part in history if (step := flow.steps.get(part)) and not flow.place(part)]
    places = [place for part in history if (place := flow.place(part))]
    may_be_kept = any(step.receiver and flow.place(step.receiver) and not step.args for step in steps)
    return (
        may_be_kept
        or not roots
        or any(place.root in roots for place in places)
        or any(not step.inputs for step in steps)
    )


def _accumulates(flow: Flow, writes: list[Step], lookups: list[Access]) -> bool:
    """Whether an entry is changed, or is replaced by a better one."""
    table = flow.place(lookups[0].holder)
    entries = {lookup.step.call.result for lookup in lookups if lookup.step.name != "is_in"}
    values = {flow.number(step.operands[-1]) for step in writes if flow.plain(step.operands[-1]) not in entries}
    for step in flow.steps.values():
        operands = [*map(flow.plain, step.operands)]
        is_order = step.name in INEQUALITIES and not entries.isdisjoint(operands)
        if is_order and values.intersection(map(flow.number, operands)):
            return True
        if step.name in ("append", "extend", "add") and step.receiver and operands[0] in entries:
            return True
        changed = flow.place(operands[0]) if step.name in ("iadd", "isub", "imul") else None
        if changed and table and table.name in changed.names:
            return True
    stored = (flow.plain(step.operands[-1]) for step in writes)
    computed = (part for value in stored for part in flow.arrivals.get(value, [value]) if part not in entries)
    return any(not entries.isdisjoint(flow.history(value)) for value in computed if value in flow.steps)


def _listed_beside_a_result(module: Module, flow: Flow, step: Step) -> bool:
    """Whether the key goes into a list or set, and a result into something else that the function reads."""
    stores = module.stores(flow, flow.parents[step.call][1].operations)
    read = (flow.place(other.args[0]) for other in flow.steps.values() if other.name == "getitem")
    names = {place.name for place in read if place}
    return any(s.kind in (Kind.RESULT, Kind.APPEND) and s.step is not step and s.name in names for s in stores)


def _fills(module: Module, flow: Flow, lookups: list[Access], origin: Value) -> list[Step]:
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
        and _comes_from_key(flow, step.operands[-1], origin)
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


def _origin(flow: Flow, lookup: Access) -> Value | None:
    """The key, or for a fixed key the one that chose the table, as in `results[x]["energy"]`."""
    if not flow.is_discrete(lookup.key):
        return lookup.key
    outer = flow.steps.get(flow.plain(lookup.holder))
    is_chosen = outer and outer.args and (outer.name == "getitem" or not outer.is_syntax)
    key = outer.args[outer.is_syntax] if outer and is_chosen and lookup.step.name != "getitem" else None
    if outer is None or key is None or flow.is_discrete(key):
        return None
    return key if outer.is_syntax else if_derived(flow, key)


def _own_memos(module: Module, flow: Flow) -> Iterator[Memo]:
    groups: defaultdict[tuple[int, int], list[Access]] = defaultdict(list)
    for lookup in filter(None, (_lookup(flow, step) for step in flow.steps.values())):
        groups[flow.number(lookup.holder), flow.number(lookup.key)].append(lookup)
    for lookups in groups.values():
        origin = _origin(flow, lookups[0])
        if (
            origin
            and (fills := _fills(module, flow, lookups, origin))
            and (flow.places_in(origin) or hidden_sources(module, flow, origin))
        ):
            yield Memo(lookups, fills, if_derived(flow, origin) if origin is lookups[0].key else origin)


def _self_filling_memos(module: Module, flow: Flow, found: list[Memo]) -> Iterator[Memo]:
    known = {lookup.step for memo in found for lookup in memo.lookups}
    steps = (step for step in flow.steps.values() if step.name == "getitem" and step not in known)
    for step in steps if module.has_self_filling_table else ():
        holder, key = step.operands[0], step.operands[-1]
        if flow.place(holder) and not flow.is_discrete(key):
            yield Memo([Access(step, holder, key)], [], if_derived(flow, key), fills_itself=True)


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
        lookup = _lookup(flow, step)
        if lookup and flow.place(lookup.holder) and not flow.is_discrete(lookup.key):
            calls[flow.number(lookup.key)].append(lookup)
        elif not step.is_syntax and flow.place(step.callee) and flow.place(step.receiver or step.callee):
            for key in (value for value in step.args[:2] if not flow.is_discrete(value)):
                calls[flow.number(key)].append(Access(step, step.receiver or step.callee, key))
    digests = {value for value, step in flow.steps.items() if step.name in DIGESTS}
    for uses in calls.values():
        is_digest = bool(digests) and not digests.isdisjoint(flow.history(uses[0].key))
        for k, use in enumerate(uses):
            step = use.step
            if step.is_syntax or len(step.inputs) < 2:
                continue
            could_store = len(step.args) > 1 and _is_on_miss(flow, step, uses[:k])
            lookups = [other for other in uses[:k] if _is_on_miss(flow, step, [other])] if could_store else []
            if lookups and _accumulates(flow, [step], lookups):
                continue
            callees = module.callees(flow, step) if lookups or is_digest else []
            is_putting = not callees and (step.name in _PUTTING or step.callee in flow.parameters)
            if lookups and (is_putting or any(map(_stores_by_parameter, callees))):
                yield Memo(lookups, [step], if_derived(flow, use.key))
            elif any(next(_own_memos(module, callee), None) for callee in callees):
                yield Memo([use], [step], use.key)


def memos(module: Module, flow: Flow) -> list[Memo]:
    found = [*_own_memos(module, flow), *_delegated_memos(module, flow)]
    return found + list(_self_filling_memos(module, flow, found))


def other_lookups(flow: Flow, found: list[Memo]) -> Iterator[Access]:
    """Those that ask whether a key is there, in a table that another function may fill."""
    known = {lookup.step for memo in found for lookup in memo.lookups}
    groups: defaultdict[tuple[int, int], list[Access]] = defaultdict(list)
    for lookup in filter(None, (_lookup(flow, step) for step in flow.steps.values())):
        groups[flow.number(lookup.holder), flow.number(lookup.key)].append(lookup)
    for entry, lookups in groups.items():
        own = (s for s in flow.steps.values() if tuple(map(flow.number, s.operands[:2])) == entry)
        asking = (a for a in lookups if a.step.name in _ASKING or a.step.trap in flow.steps)
        first = next(asking, None)
        if first and first.step not in known and flow.place(first.holder) and not flow.is_discrete(first.key):
            writes = [step for step in own if step.name in _WRITING and len(step.operands) == 3]
            if not (writes and _accumulates(flow, writes, lookups)):
                yield first


def passed_digests(module: Module, flow: Flow, found: list[Memo]) -> Iterator[Access]:
    """For each digest that no memo here is keyed by, the first call that is given it."""
    known = {flow.number(memo.lookups[0].key) for memo in found}
    for step in flow.steps.values():
        may_be_users = flow.calls_a_value(step) or not (step.receiver or hasattr(builtins, step.name))
        is_report = step.is_syntax or step.name.endswith(("Error", "Exception", "Warning", "warn"))
        for key in step.inputs if (may_be_users or module.named(step.name)) and not is_report else ():
            if flow.number(key) not in known and any(makes_a_digest(module, own) for own in own_steps(flow, key)):
                known.add(flow.number(key))
                yield Access(step, step.receiver or step.callee, key)


def tabulations(flow: Flow, found: list[Memo]) -> Iterator[Access]:
    """The stores of `{v: f(v) for v in x}` and its like, if the function subscripts the result after the loop."""
    filled = {flow.plain(memo.lookups[0].holder) for memo in found}
    for step in (s for s in flow.steps.values() if s.name == "setitem" and s.is_syntax):
        holder, key, value = map(flow.plain, step.args)
        is_new = holder in flow.steps and flow.steps[holder].name in ("make_dict", "dict") and holder not in filled
        loop = next((region for region, _ in flow.around(step.call) if isinstance(region, Loop)), None)
        if not (is_new and loop) or flow.is_discrete(key) or holder in flow.history(value):
            continue
        uses = [s for s in flow.steps.values() if (use := _lookup(flow, s)) and flow.plain(use.holder) is holder]
        is_read_later = all(region is not loop for use in uses for region, _ in flow.around(use.call))
        if uses and is_read_later and not set(flow.places_in(key)).isdisjoint(flow.places_in(value)):
            yield Access(step, *step.args[:2])
