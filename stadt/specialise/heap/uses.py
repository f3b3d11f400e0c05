"""Which of the objects from outside a typed function uses, and which it writes to."""

from __future__ import annotations

from dataclasses import dataclass

from stadt.analysis.lineage import Lineage, computing_writes
from stadt.ir import types
from stadt.ir.nodes import Effect, Function, Value
from stadt.ir.traverse import calls_in, use_counts
from stadt.ir.types import Array, Instance
from stadt.specialise.heap.facts import Path
from stadt.specialise.heap.locations import Heap


@dataclass(frozen=True)
class Uses:
    loaded: tuple[Path, ...]
    written: tuple[Path, ...]
    rewritten: tuple[Path, ...]  # in a way that comparing their values afterwards might not show


def _writes(function: Function) -> tuple[set[Value], set[Value]]:
    """The arrays that may be written to, and those that are given more than the elements of other arrays."""
    writes = [call for call in calls_in(function.body.operations) if call.effect is Effect.WRITE]
    if not writes:
        return set(), set()
    lineage, computed = Lineage(function), computing_writes(function)
    return (
        lineage.origins(*(write.arguments[0] for write in writes)),
        lineage.origins(*(write.arguments[0] for write in computed)),
    )


def uses_of(function: Function, heap: Heap, but: int = 0) -> Uses:
    """The first `but` parameters are not counted as loaded."""
    seen, counts, own = heap.witnesses.seen, use_counts(function.body), function.body.parameters[:but]
    writes, computed = _writes(function)
    mutable = (v for v in seen if isinstance(v.type, (Array, Instance)) and not types.is_inert(v.type))
    loaded = [seen[v].path for v in mutable if v not in own and (counts[v] or heap.has_consulted(seen[v].path))]
    arrays = [value for value in seen if value in writes]
    rewritten = [seen[value].path for value in arrays if value in computed]
    rewritten += [
        heap.changed[key].path for key, fields in heap.fields.items() if any(len(f.sites) > 1 for f in fields.values())
    ]
    written = (*(seen[value].path for value in arrays), *(storage.path for storage in heap.changed.values()))
    return Uses(tuple(loaded), written, tuple(rewritten))
