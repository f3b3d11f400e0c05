"""Chooses the values that are written inside the expression that uses them."""

from __future__ import annotations

from collections import Counter

from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, Operation, Value
from stadt.ir.traverse import blocks_of, operands_of, use_counts
from stadt.ops.traits import Trait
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


def _is_harmless(call: Call) -> bool:
    """Arithmetic that reads no memory and cannot raise may be done anywhere."""
    on_scalars = all(isinstance(types.widen(value.type), types.Scalar) for value in call.arguments)
    return on_scalars and call.has(Trait.NEVER_RAISES)


def _nest_block(block: Block, uses: Counter[Value], nested: dict[Value, Call], is_outermost: bool = False) -> None:
    """An expression never moves past an effect or to another of the user's lines, so errors stay where they were."""
    # Going backwards, the statement that would hold each value, if it is used here with no effect between.
    holders: dict[Value, Operation] = {}
    users: dict[Value, Operation] = {}  # the same, whatever lies between
    sizes: Counter[Operation] = Counter()
    if is_outermost and block.operations:
        users.update(dict.fromkeys(block.yields, block.operations[-1]))
    for operation in reversed(block.operations):
        holder: Operation | None = None
        is_near = True
        if isinstance(operation, Call) and operation.effect.is_droppable:
            result = operation.result
            holder = users.get(result) if uses[result] == 1 and result.name is None else None
            is_near = holder is None or result in holders
            stays = holder is not None and is_near and _line(holder.location) == _line(operation.location)
            if holder and (sizes[holder] >= _LARGEST or not (stays or _is_harmless(operation))):
                holder, is_near = None, True
            if holder or _is_notation(operation):
                nested[result] = operation
            if holder:
                sizes[holder] += not _is_notation(operation)
            elif _is_notation(operation):
                continue  # it is written many times, so its parts need names
        else:
            holders.clear()
        for table in (holders, users) if is_near else (users,):
            table.update(dict.fromkeys(operands_of(operation), holder or operation))
        for inner in blocks_of(operation):
            _nest_block(inner, uses, nested)


def nested_values(function: Function) -> dict[Value, Call]:
    nested: dict[Value, Call] = {}
    _nest_block(function.body, use_counts(function.body), nested, is_outermost=True)
    return nested
