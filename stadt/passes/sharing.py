"""Common subexpression elimination."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable
from dataclasses import replace

from stadt.analysis.aliases import Aliases
from stadt.ir.nodes import Block, Call, Effect, Function, Loop, Operation, Value
from stadt.ir.traverse import calls_in, rename, with_blocks, with_operands
from stadt.ir.types import Record
from stadt.runtime.memory import fresh

_WRITES = (Effect.WRITE, Effect.UNKNOWN)


def share_subexpressions(function: Function) -> Function:
    """Compute a value once if nothing that it reads can have changed, and nobody can tell the copies apart."""
    aliases = Aliases(function)
    renamed: dict[Value, Value] = {}
    epoch = 0  # advances at each write

    def key_of(call: Call) -> Hashable | None:
        is_record = call.effect is Effect.BUILD and isinstance(call.result.type, Record)
        is_value = call.effect is Effect.PURE and call.function is not fresh and not aliases.has_identity(call.result)
        if not (is_record or is_value or call.effect is Effect.VIEW):
            return None
        reads = is_value and any(map(aliases.may_change, call.arguments))
        arguments = tuple(value.type if value.is_constant else value for value in (call.callee, *call.arguments))
        return arguments, call.keywords, epoch if reads else None

    def visit(block: Block, outer: ChainMap[Hashable, Value]) -> Block:
        nonlocal epoch
        available = outer.new_child()
        kept: list[Operation] = []
        for operation in block.operations:
            operation = with_operands(operation, renamed)
            if isinstance(operation, Call):
                epoch += operation.effect in _WRITES
                if (key := key_of(operation)) is not None:
                    first = available[key] = available.get(key, operation.result)
                    if first is not operation.result:
                        renamed[operation.result], first.name = first, first.name or operation.result.name
                        continue
            else:
                epoch += not isinstance(operation, Loop) or any(
                    call.effect in _WRITES for call in calls_in([operation])
                )
                operation = with_blocks(operation, lambda inner: visit(inner, available))
            kept.append(operation)
        return replace(block, operations=tuple(kept), yields=rename(block.yields, renamed))

    return replace(function, body=visit(function.body, ChainMap()))
