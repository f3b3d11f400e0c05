"""Tells the ledger when a root leaves a function at 0, or a pole's infinity does.

Functions compiled after that take any input for such a value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stadt.analysis.activity import Activity
from stadt.analysis.aliases import Aliases
from stadt.analysis.kinks import Passing
from stadt.analysis.singularities import Singularities, has_pole, has_root
from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import calls_in, rewrite
from stadt.runtime.kinks import expect_singularities, note_singularity


def with_singularity_notes(function: Function, passing: Passing, active: Sequence[Value]) -> Function:
    calls = list(calls_in(function.body.operations))
    if passing.looks and calls:
        mark = Call((Value(NONE.type),), constant(expect_singularities), (NONE,), (), Effect.OBSERVE, function.location)
        return replace(function, body=replace(function.body, operations=(mark, *function.body.operations)))
    if not any(has_root(call) or has_pole(call) for call in calls):
        return function
    aliases = Aliases(function)
    if not (passing.outlives or aliases.unknown_calls):
        return function
    found = Singularities(function, Activity(function, aliases, active, True), True)
    held = {value for value in found.holding_roots | found.pole_paths.holders if types.is_numeric(value.type)}
    leaving = aliases.escaping | (aliases.returned if passing.outlives else set())
    written = [v for v in aliases.order.home if v in held and aliases.is_written(v) and not aliases.view_of(v)]
    written = [v for v in written if aliases.outlives(v) and aliases.order.home[v] == function.body.tag]

    def note(value: Value, operation: Operation) -> Call:
        kinds = constant(value in found.holding_roots), constant(value in found.pole_paths.holders)
        arguments = NONE, value, *kinds
        return Call((Value(NONE.type),), constant(note_singularity), arguments, (), Effect.OBSERVE, operation.location)

    def noting(operation: Operation) -> list[Operation]:
        given = operation.arguments if isinstance(operation, Call) and operation.effect is Effect.UNKNOWN else ()
        before = [value for value in written if value in given]
        after = [v for v in operation.results if v in held and v in leaving]
        return [*(note(v, operation) for v in before), operation, *(note(v, operation) for v in after)]

    body = rewrite(function, noting).body
    at_exit = [note(value, function.body.operations[-1]) for value in written if passing.outlives]
    return replace(function, body=replace(body, operations=(*body.operations, *at_exit)))
