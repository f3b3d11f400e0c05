"""Where values come from, through views, merges and stacks. It is finer than the alias groups, which are symmetric."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence

from stadt.ir.nodes import Block, Call, Effect, Loop, Operation, Value
from stadt.ir.traverse import blocks_of, calls_in, is_one_of, merges, walk
from stadt.runtime.shadows import pop, push


def uses_stacks(operations: Iterable[Operation]) -> bool:
    return any(call.function is push or call.function is pop for call in calls_in(operations))


def pushed_for(operations: Sequence[Operation]) -> dict[Value, list[Value]]:
    """Each popped value, with the values that were pushed in its place."""
    pushed: defaultdict[tuple[Value, int], list[Value]] = defaultdict(list)
    popped: dict[Value, list[Value]] = {}
    for call in calls_in(operations):
        if call.function is push:
            for slot, value in enumerate(call.arguments[1:]):
                pushed[call.arguments[0], slot].append(value)
        elif call.function is pop:
            popped.update({result: pushed[call.arguments[0], slot] for slot, result in enumerate(call.results)})
    return popped


def written_values(operations: Sequence[Operation]) -> set[Value]:
    """The targets of writes, and all whose memory a target may be."""
    sources: dict[Value, Sequence[Value]] = dict(pushed_for(operations))
    pending = []
    for operation in walk(operations):
        sources.update(merges(operation))
        if isinstance(operation, Call) and operation.effect in (Effect.VIEW, Effect.MAYBE_VIEW):
            sources[operation.result] = operation.arguments[:1]
        elif isinstance(operation, Call) and operation.effect is Effect.WRITE:
            pending.append(operation.arguments[0])
    written: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in written:
            written.add(value)
            pending += sources.get(value, ())
    return written


def is_running_total(loop: Loop, slot: int) -> bool:
    """Whether every iteration hands on what it was given in this slot, with something added or as it is."""
    totals = {loop.body.parameters[slot + 1]}
    _follow_totals(loop.body, totals)
    return loop.body.yields[slot + 1] in totals


def _follow_totals(block: Block, totals: set[Value]) -> None:
    for operation in block.operations:
        if isinstance(operation, Call):
            terms = operation.arguments[:1] if operation.function is operator.sub else operation.arguments
            if is_one_of(operation, (operator.add, operator.sub)) and not totals.isdisjoint(terms):
                totals.add(operation.result)
        elif isinstance(operation, Loop):
            slots = (slot for slot, start in enumerate(operation.initial) if start in totals)
            totals.update([operation.results[slot] for slot in slots if is_running_total(operation, slot)])
        else:
            for inner in blocks_of(operation):
                _follow_totals(inner, totals)
            totals.update([value for value, arrivals in merges(operation) if totals.issuperset(arrivals)])
