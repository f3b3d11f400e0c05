"""Chooses the values that are written inside the expression that uses them."""

from __future__ import annotations

from collections import Counter

from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, Operation, Value
from stadt.ir.traverse import blocks_of, operands_of, use_counts
from stadt.runtime.origins import users_lines

_LARGEST = 12  # operations in one expression


def _line(location: Location | None) -> tuple[str, int] | None:
    return next(((line.file, line.line) for line in users_lines(location)), None)


def _is_notation(call: Call) -> bool:
    """An index or a shape, which reads best in place however often it is used."""
    type_ = call.result.type
    return (
        call.effect is Effect.BUILD
        and isinstance(type_, types.Record)
        and types.is_inert(type_)
        and call.result.name is None
    )


def _nest_block(block: Block, uses: Counter[Value], nested: dict[Value, Call]) -> None:
    """An expression never moves past an effect or to another of the user's lines, so errors stay where they were."""
    # Going backwards, the statement that would hold each value, if it is used here with no effect between.
    holders: dict[Value, Operation] = {}
    sizes: Counter[Operation] = Counter()
    for operation in reversed(block.operations):
        holder: Operation | None = None
        if isinstance(operation, Call) and operation.effect.is_droppable:
            result = operation.result
            holder = holders.get(result) if uses[result] == 1 and result.name is None else None
            if holder and (sizes[holder] >= _LARGEST or _line(holder.location) != _line(operation.location)):
                holder = None
            if holder or _is_notation(operation):
                nested[result] = operation
            if holder:
                sizes[holder] += not _is_notation(operation)
            elif _is_notation(operation):
                continue  # it is written many times, so its parts need names
        else:
            holders.clear()
        holders.update(dict.fromkeys(operands_of(operation), holder or operation))
        for inner in blocks_of(operation):
            _nest_block(inner, uses, nested)


def nested_values(function: Function) -> dict[Value, Call]:
    nested: dict[Value, Call] = {}
    _nest_block(function.body, use_counts(function.body), nested)
    return nested
