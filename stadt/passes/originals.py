"""Adds to a gradient the calls that keep its differentiated arguments' copies and originals from parting unseen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stadt.analysis.activity import Activity
from stadt.analysis.aliases import Aliases
from stadt.analysis.lineage import computing_writes
from stadt.ir.nodes import NONE, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import rewrite
from stadt.rules.references import moves, observes
from stadt.runtime.copies import compare_held, compare_originals, note_copy

observes(note_copy)
observes(compare_originals)
observes(compare_held)


def noting_copies(function: Function, containers: Sequence[Value]) -> Function:
    """Each of the `containers` that becomes real is announced as a copy, once it has been filled."""
    operations: list[Operation] = []
    waiting: list[Value] = []
    for operation in function.body.operations:
        if not (isinstance(operation, Call) and operation.effect in (Effect.BUILD, Effect.MOVE)):
            notes = ((constant(containers.index(value)), value) for value in waiting)
            operations += [Call((Value(NONE.type),), constant(note_copy), args, (), Effect.OBSERVE) for args in notes]
            waiting = []
        waiting += [value for value in operation.results if value in containers]
        operations.append(operation)
    return replace(function, body=replace(function.body, operations=tuple(operations)))


@moves
def keep_in_ledger(*values: Any) -> None:
    """Does nothing, but `values` escape to it."""


def minding_originals(function: Function, wrt: Sequence[Value], is_changed: bool) -> Function:
    """With no ledger, calls run unseen, and may reach an original. So one is kept if the function changes a copy.

    Otherwise it is enough to see after each call that the originals are as they were.
    """
    if Activity(function, Aliases(function, wrt), wrt, has_ledger=False).uses_ledger:
        return function
    if is_changed:
        escape = Call((Value(NONE.type),), constant(keep_in_ledger), tuple(wrt), (), Effect.MOVE)
        return replace(function, body=replace(function.body, operations=(*function.body.operations, escape)))

    def comparing() -> Call:
        return Call((Value(NONE.type),), constant(compare_originals), (), (), Effect.OBSERVE)

    def compared(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or operation.effect is not Effect.UNKNOWN:
            return [operation]
        return [operation, replace(comparing(), location=operation.location)]

    body = rewrite(function, compared).body
    return replace(function, body=replace(body, operations=(comparing(), *body.operations)))


def comparing_after_writes(function: Function) -> Function:
    """So that a change is seen even if it is undone, or changes only a derivative."""
    aliases, computing = Aliases(function), set(computing_writes(function))

    def compared(write: Operation) -> list[Operation]:
        if not isinstance(write, Call) or write.effect is not Effect.WRITE:
            return [write]
        varied = write.arguments[:1] if write in computing and not write.arguments[-1].is_constant else ()
        comparing = Call((Value(NONE.type),), constant(compare_held), varied, (), Effect.OBSERVE, write.location)
        return [write, comparing] if aliases.group(write.arguments[0]) in aliases.shared else [write]

    return rewrite(function, compared)
