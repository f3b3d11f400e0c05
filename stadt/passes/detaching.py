"""Settles reshapes of written arrays, which would otherwise need the ledger to tell a view from a copy."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from stadt.analysis.aliases import Aliases
from stadt.analysis.flow import written_values
from stadt.ir.nodes import Block, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import blocks_of, rewrite, use_counts, uses_in, walk
from stadt.runtime.shadows import snapshot

_VIEWS = (Effect.VIEW, Effect.MAYBE_VIEW)


def _is_read_at_once(block: Block, position: int, aliases: Aliases, uses: Counter[Value]) -> bool:
    """Whether only calls in this block use the result or a view of it, before anything writes to its source."""
    source = block.operations[position].results[0]
    readers, unread = {source}, uses[source]
    for operation in block.operations[position + 1 :]:
        used = sum(value in readers for value in uses_in([operation]))
        if used and (not isinstance(operation, Call) or operation.effect in (Effect.MOVE, Effect.BUILD)):
            return False
        if isinstance(operation, Call) and operation.effect in _VIEWS and operation.arguments[0] in readers:
            readers.add(operation.result)
            unread += uses[operation.result]
        unread -= used
        if not unread or aliases.disturbs(operation, source):
            break
    return not unread


def detach_reshapes(function: Function) -> Function:
    """Reshape a copy wherever nothing could tell it from a view."""
    body = function.body
    aliases, uses, written = Aliases(function, body.parameters), use_counts(body), written_values(body.operations)
    detached = {
        call
        for block in (body, *(block for operation in walk(body.operations) for block in blocks_of(operation)))
        for position, call in enumerate(block.operations)
        if isinstance(call, Call) and call.effect is Effect.MAYBE_VIEW
        if aliases.is_written(call.result) and call.result not in written
        if not aliases.may_change_after(call.result, call) or _is_read_at_once(block, position, aliases, uses)
    }

    def through_copy(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or operation not in detached:
            return [operation]
        source, *rest = operation.arguments
        copy = Value(source.type)
        copying = Call((copy,), constant(snapshot), (source,), (), Effect.PURE, operation.location)
        return [copying, replace(operation, arguments=(copy, *rest))]

    return rewrite(function, through_copy) if detached else function
