"""Which of the objects from outside a typed function uses, and which it writes to."""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import dataclass

from stadt.analysis.lineage import Lineage
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Loop, Value
from stadt.ir.traverse import calls_in, definitions, use_counts
from stadt.ir.types import Array, Instance
from stadt.specialise.heap.facts import Path
from stadt.specialise.heap.locations import Heap


@dataclass(frozen=True)
class Uses:
    loaded: tuple[Path, ...]
    written: tuple[Path, ...]
    rewritten: tuple[Path, ...]  # more than once, so that the function might undo a change


def _writes(function: Function) -> tuple[Counter[Value], set[Value]]:
    """How often each array may be written to, and those that are given more than the elements of other arrays."""
    operations = function.body.operations
    writes = [call for call in calls_in(operations) if call.effect is Effect.WRITE]
    if not writes:
        return Counter(), set()
    lineage, made = Lineage(function), definitions(function.body)
    repeated = set(calls_in(operation for operation in operations if isinstance(operation, Loop)))

    def is_moved(value: Value) -> bool:
        call: Call | None = made.get(value)
        if call is None or call.effect is Effect.LOAD:
            return isinstance(value.type, Array)
        return (call.effect is Effect.VIEW or call.function is operator.getitem) and is_moved(call.arguments[0])

    counts, computed = Counter[Value](), set[Value]()
    for write in writes:
        targets = lineage.origins(write.arguments[0])
        counts.update(dict.fromkeys(targets, 1 + (write in repeated)))
        computed |= set() if write.function is operator.setitem and is_moved(write.arguments[-1]) else targets
    return counts, computed


def uses_of(function: Function, heap: Heap, but: int = 0) -> Uses:
    """The first `but` parameters are not counted as loaded."""
    seen, counts, own = heap.witnesses.seen, use_counts(function.body), function.body.parameters[:but]
    writes, computed = _writes(function)
    mutable = (v for v in seen if isinstance(v.type, (Array, Instance)) and not types.is_inert(v.type))
    loaded = [seen[v].path for v in mutable if v not in own and (counts[v] or heap.has_consulted(seen[v].path))]
    arrays = [value for value in writes if value in seen]
    rewritten = [seen[value].path for value in arrays if writes[value] > 1 and value in computed]
    rewritten += [
        heap.changed[key].path for key, fields in heap.fields.items() if any(len(f.sites) > 1 for f in fields.values())
    ]
    written = (*(seen[value].path for value in arrays), *(storage.path for storage in heap.changed.values()))
    return Uses(tuple(loaded), written, tuple(rewritten))
