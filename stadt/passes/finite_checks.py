"""`check_finite`: code that reports each result as it is computed, and the test of what comes out."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import rewrite
from stadt.rules.references import OBSERVERS
from stadt.runtime.non_finite import Site, note_call, note_result, note_taken, note_write, require_finite
from stadt.runtime.shadows import take

OBSERVERS.update(dict.fromkeys([note_call, note_result, note_taken, note_write, require_finite], type(None)))


def _observation(function: Any, *arguments: Value) -> Call:
    return Call((Value(NONE.type),), constant(function), arguments, (), Effect.OBSERVE)


def _may_be_inexact(value: Value) -> bool:
    return not value.is_undefined and (types.is_inexact(value.type) or not types.is_inert(value.type))


def _notes(call: Call, site: Value) -> Iterator[Call]:
    results = [result for result in call.results if _may_be_inexact(result) and not result.is_constant]
    arguments = [argument for argument in call.arguments if _may_be_inexact(argument)]
    if call.function is take:
        yield from (_observation(note_taken, result, call.arguments[0]) for result in results)
    elif call.effect is Effect.WRITE and len(arguments) > 1:
        yield _observation(note_write, site, call.arguments[0], call.arguments[-1])
    elif call.effect in (Effect.PURE, Effect.MAYBE_VIEW, Effect.UNKNOWN):
        note = note_result if call.effect is Effect.PURE else note_call
        yield from (_observation(note, site, result, *arguments) for result in results)


def with_notes(function: Function, forward: Collection[Value]) -> Function:
    """`forward` is what the user's own operations define."""

    def noted(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or any(result.is_undefined for result in operation.results):
            return [operation]
        site = Site(operation.location, is_derivative=operation.results[0] not in forward)
        return [operation, *_notes(operation, constant(site))]

    return rewrite(function, noted)


def with_verdict(gradient: Function, has_aux: bool) -> Function:
    body = gradient.body
    checked = [(body.yields[0], "value"), *((leaf, "gradient") for leaf in body.yields[1 + has_aux :])]
    tests = [_observation(require_finite, value, constant(what)) for value, what in checked if not value.is_undefined]
    return replace(gradient, body=replace(body, operations=(*body.operations, *tests)))
