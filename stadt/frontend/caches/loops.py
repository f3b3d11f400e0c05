"""Finds the caches that a loop keeps in its own variables: `if v != last: last, result = v, f(v)`.

Each is a miss wherever its sides are exactly equal. That gives the same numbers, so no activity need be known.
"""

from __future__ import annotations

from stadt.frontend.caches.comparisons import Comparison, consequences
from stadt.frontend.caches.flow import Flow
from stadt.frontend.caches.stores import Module
from stadt.ir.nodes import NONE, Block, If, Loop, Value


def _depends_only_on(flow: Flow, value: Value, key: Value, loop: Loop) -> bool:
    """Whether `value` is the same in any two steps of the loop that have the same key."""
    pending = [value]
    for part in pending:
        if flow.number(flow.uncopied(part)) == flow.number(key):
            continue
        if part in loop.body.parameters:
            return False
        region = flow.regions.get(part)
        inputs = [*flow.inputs(part), *([region.condition] if isinstance(region, If) else [])]
        pending += [new for new in dict.fromkeys(inputs) if new not in pending]
    return True


def _can_repeat(module: Module, flow: Flow, miss: Block, loop: Loop) -> bool:
    steps = list(flow.steps_in(miss.operations))
    read = {name for step in steps if (place := flow.place(step.call.result)) for name in place.names}
    return not (
        module.stores(flow, miss.operations)
        or any(store.name in read for store in module.stores(flow, [loop]))
        or any(step.name in ("print", "next", "pop", "append", "setitem") for step in steps)
        or any(not s.is_syntax and flow.calls_a_value(s) and not module.callees(flow, s) for s in steps)
    )


def first_key(module: Module, flow: Flow, comparison: Comparison) -> Value | None:
    """None if `comparison` guards no such cache. Else the key that it starts with, if its result is a placeholder."""
    loop = next((region for region, _ in flow.around(comparison.step.call) if isinstance(region, Loop)), None)
    carried = dict(zip(loop.body.parameters[1:], loop.initial)) if loop else {}
    old, new = sorted(map(flow.uncopied, comparison.sides), key=lambda side: side not in carried)
    if loop is None or old not in carried or new in carried:
        return None
    found = consequences(flow, comparison.step.call.result, comparison.sign)
    arms = [pair for pair in zip(found.if_different, found.if_same) if old in pair[1].yields]
    if len(arms) != 1 or arms[0][1].operations or not _can_repeat(module, flow, arms[0][0], loop):
        return None
    fresh = {kept: value for value, kept in zip(*(arm.yields for arm in arms[0])) if value is not kept}
    results = [kept for kept in fresh if kept is not old]
    keeps_its_key = flow.number(flow.uncopied(fresh.get(old, NONE))) == flow.number(new)
    if not (results and keeps_its_key and fresh.keys() <= carried.keys()):
        return None
    if any(fresh[kept].is_constant or not _depends_only_on(flow, fresh[kept], new, loop) for kept in results):
        return None
    return carried[old] if any(carried[kept].is_constant for kept in results) else NONE
