"""Removal of writes that nothing reads, such as those that fill the gradient when only the Hessian is wanted."""

from __future__ import annotations

from stadt.analysis.aliases import Aliases
from stadt.analysis.batches import reads_only_shapes
from stadt.ir.nodes import Call, Effect, Function, Operation, Value
from stadt.ir.pruning import prune
from stadt.ir.traverse import blocks_of, calls_in, operands_of, rewrite, walk


def _read_by(operation: Operation) -> tuple[Value, ...]:
    if not isinstance(operation, Call):
        return (*operands_of(operation)[:1], *(block.yields[0] for block in blocks_of(operation) if block.parameters))
    if reads_only_shapes(operation):
        return ()
    return operation.arguments[1:] if operation.effect in (Effect.VIEW, Effect.WRITE) else operation.arguments


def drop_unread_writes(function: Function) -> Function:
    """For a staged function, in which a write gives no result."""
    aliases, operations = Aliases(function), function.body.operations
    read = aliases.outliving | {aliases.group(value) for op in walk(operations) for value in _read_by(op)}
    dead = {c for c in calls_in(operations) if c.effect is Effect.WRITE and aliases.group(c.arguments[0]) not in read}
    if not dead:
        return function
    return drop_unread_writes(prune(rewrite(function, lambda operation: [] if operation in dead else [operation])))
