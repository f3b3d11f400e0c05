"""One copy of an array in place of many copies of its slices."""

from __future__ import annotations

import operator
from collections import defaultdict
from dataclasses import replace

from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, Loop, Operation, Value, constant
from stadt.ir.traverse import blocks_of, calls_in, defined_in, rewrite, walk, with_blocks
from stadt.ir.types import Array, Size
from stadt.passes.copies import is_copy
from stadt.runtime.shadows import snapshot

_WIDEST_BORDER = 8


def _is_most_of(part: Value, whole: Value) -> bool:
    a, b = types.shape_of(part.type), types.shape_of(whole.type)

    def is_close(p: types.Dimension, w: types.Dimension) -> bool:
        if isinstance(p, Size) and isinstance(w, Size):
            return p.symbol == w.symbol and p.less - w.less <= _WIDEST_BORDER
        return isinstance(p, int) and isinstance(w, int) and 2 * p > w

    return len(a) == len(b) and all(map(is_close, a, b))


class _Sharer:
    def __init__(self, function: Function) -> None:
        self.aliases = Aliases(function)
        self.replacements: dict[Operation, list[Operation]] = {}
        self.renamed: dict[Value, Value] = {}
        self.slices: dict[Call, Call | None] = {}  # each copy that nothing changes, with the view that it copies
        for call in calls_in(function.body.operations):
            is_plain = is_copy(call) or (call.function is snapshot and isinstance(call.result.type, Array))
            if is_plain and self.aliases.may_change(call.arguments[0]) and not self.aliases.has_identity(call.result):
                view = self.aliases.view_of(call.arguments[0])
                is_slice = view and view.function is operator.getitem and _is_most_of(view.result, view.arguments[0])
                self.slices[call] = view if is_slice else None

    def base(self, copy: Call) -> Value:
        return (self.slices[copy] or copy).arguments[0]

    def _varying_in(self, operation: Operation, copies: list[Call]) -> set[Value]:
        """The bases that it defines, or that a reverse block in it takes from the forward block which it mirrors."""
        if not copies:
            return set()
        mirrored = {block.mirrors for inner in walk([operation]) for block in blocks_of(inner)} - {None}
        taken = {base for base in map(self.base, copies) if self.aliases.order.home.get(base) in mirrored}
        return defined_in([operation]) | taken

    def _groups(self, block: Block) -> list[list[tuple[Operation, Call]]]:
        """Copies of one array with no write to it between them, each with the operation of `block` that holds it."""
        groups, open_groups = [], defaultdict[Value, list[tuple[Operation, Call]]](list)
        for operation in block.operations:
            copies = [call for call in calls_in([operation]) if call in self.slices]
            inner = self._varying_in(operation, copies)
            spoiled = {b for b in {*open_groups, *map(self.base, copies)} if self.aliases.disturbs(operation, b)}
            groups += [open_groups.pop(base) for base in list(open_groups) if base in spoiled]
            for copy in copies:
                if self.base(copy) not in spoiled | inner and (copy is operation or isinstance(operation, Loop)):
                    open_groups[self.base(copy)].append((operation, copy))
        return [*groups, *open_groups.values()]

    def block(self, block: Block) -> Block:
        before: defaultdict[Operation, list[Operation]] = defaultdict(list)
        for group in self._groups(block):
            (holder, first), base = group[0], self.base(group[0][1])
            if len(group) == 1 and holder is first:
                continue
            whole = Value(
                base.type, first.result.name if self.slices[first] is None else base.name and f"old_{base.name}"
            )
            before[holder].append(Call((whole,), constant(snapshot), (base,), (), Effect.PURE, first.location))
            for _, copy in group:
                view = self.slices.pop(copy)
                self.replacements[copy] = (
                    [replace(view, results=copy.results, arguments=(whole, view.arguments[1]))] if view else []
                )
                self.renamed.update({} if view else {copy.result: whole})
        operations = (
            new
            for operation in block.operations
            for new in (*before[operation], *self.replacements.get(operation, [with_blocks(operation, self.block)]))
        )
        return replace(block, operations=tuple(operations))


def share_snapshots(function: Function) -> Function:
    """Copy an array once between its writes, and outside the loops that leave it alone."""
    if not any(isinstance(operation, Loop) for operation in walk(function.body.operations)):
        return function
    sharer = _Sharer(function)
    return rewrite(replace(function, body=sharer.block(function.body)), lambda operation: [operation], sharer.renamed)
