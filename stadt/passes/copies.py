"""Removal of copies that protect against no write."""

from __future__ import annotations

from collections import Counter

from stadt.analysis.aliases import Aliases
from stadt.ir.nodes import Block, Call, Effect, Function, Operation, Value
from stadt.ir.traverse import blocks_of, rewrite, use_counts, uses_in, walk
from stadt.ir.types import Array
from stadt.ops.traits import Trait


def is_copy(operation: Operation) -> bool:
    if not (isinstance(operation, Call) and operation.effect is Effect.PURE and len(operation.arguments) == 1):
        return False
    return operation.has(Trait.COPIES) and isinstance(operation.arguments[0].type, Array)


def _is_needless(block: Block, position: int, aliases: Aliases, uses: Counter[Value]) -> bool:
    """Whether everything that reads the copy, or a view of it, is done before the original can change."""
    copy = block.operations[position]
    assert isinstance(copy, Call)
    [original], group = copy.arguments, aliases.group(copy.result)
    if aliases.has_identity(copy.result) or group in aliases.merged:
        return False
    readers, unread = {copy.result}, uses[copy.result]
    for operation in block.operations[position + 1 :]:
        if not unread:
            break
        if aliases.disturbs(operation, original):
            return False
        for inner in walk([operation]):
            views = [result for result in inner.results if aliases.group(result) is group]
            readers.update(views)
            unread += sum(uses[view] for view in views)
        unread -= sum(value in readers for value in uses_in([operation]))
    return not unread


def drop_copies(function: Function) -> Function:
    """Read the original in place of a copy. The two have the same values, and maybe not the same layout."""
    aliases, uses = Aliases(function), use_counts(function.body)
    blocks = [function.body, *(block for operation in walk(function.body.operations) for block in blocks_of(operation))]
    renamed: dict[Value, Value] = {}
    for block in blocks:
        for position, operation in enumerate(block.operations):
            if (
                isinstance(operation, Call)
                and is_copy(operation)
                and aliases.group(operation.result) not in aliases.uncertain
            ):
                is_chained = any(aliases.group(operation.arguments[0]) is aliases.group(dropped) for dropped in renamed)
                if not is_chained and _is_needless(block, position, aliases, uses):
                    renamed[operation.result] = operation.arguments[0]
    return rewrite(function, lambda operation: [operation], renamed)
