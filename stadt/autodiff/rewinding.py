"""Finds the arrays that are read more than they are written, as in a factorisation done in place.

For these the forward pass logs what each write replaces, and the reverse pass undoes the writes in a
copy. A Cholesky factorisation then saves a number for each dot product, and not two rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Function, Loop, Value
from stadt.ir.traverse import blocks_of
from stadt.ops.traits import Trait
from stadt.runtime.shadows import snapshot
from stadt.specialise.calls.subscripts import is_basic


def _calls_by_depth(block: Block, depth: int = 0) -> Iterator[tuple[Call, int]]:
    for operation in block.operations:
        if isinstance(operation, Call):
            yield operation, depth
        for inner in blocks_of(operation):
            yield from _calls_by_depth(inner, depth + isinstance(operation, Loop))


def _rank(value: Value) -> int:
    return sum(length != 1 for length in types.shape_of(value.type))


def _rank_written(write: Call) -> int:
    target, *index, _ = write.arguments
    parts = [part for i in index for part in (i.type.items if types.class_of(i.type) is tuple else [i.type])]  # type: ignore[union-attr]
    return max(_rank(target) - sum(map(types.is_integer, parts)), 0)


def _can_undo(write: Call, root: Value, aliases: Aliases) -> bool:
    has_basic_index = all(is_basic(index.type) for index in write.arguments[1:-1])
    return write.has(Trait.WRITES_AT_INDEX) and has_basic_index and aliases.root(write.arguments[0]) is root


def _can_rewind(root: Value, function: Function, aliases: Aliases) -> bool:
    group = aliases.group(root)
    if not types.is_inexact(root.type) or group in aliases.merged or group in aliases.uncertain:
        return False
    if group in aliases.outliving and aliases.order.home[root] != function.body.tag:
        return False
    if group in aliases.shared and aliases.unknown_calls:
        return False
    return all(_can_undo(w, root, aliases) for w in aliases.writes if aliases.may_overlap(w.arguments[0], root))


def worth_rewinding(function: Function, adjoint: Function, aliases: Aliases) -> set[Value]:
    """`adjoint` was made with snapshots. The work of an access grows with the loops around it, and with its rank."""
    read: Counter[Value] = Counter()
    written: Counter[Value] = Counter()
    for call, depth in _calls_by_depth(adjoint.body):
        if call.function is snapshot and depth and (array := call.arguments[0]) in aliases.order.home:
            read[aliases.root(array)] = max(read[aliases.root(array)], depth + _rank(array))
    writes = set(aliases.writes)
    for call, depth in _calls_by_depth(function.body) if read else ():
        if call in writes:
            root = aliases.root(call.arguments[0])
            written[root] = max(written[root], depth + _rank_written(call))
    return {r for r in read if 0 < written[r] < read[r] and _can_rewind(r, function, aliases)}
