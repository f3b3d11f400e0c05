"""Which calls write numbers as text that may be read again. What is only printed, logged or raised cannot be."""

from __future__ import annotations

from collections.abc import Sequence

from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Loop, Operation, Value
from stadt.ir.traverse import blocks_of, calls_in, is_one_of, operands_of, walk
from stadt.rules.references import NEVER_RETURN
from stadt.rules.texts import WRITERS, is_parser, may_be_a_parser, only_writes, saves
from stadt.runtime import traps


def _makes_text(operation: Operation) -> bool:
    is_known = isinstance(operation, Call) and operation.effect in (Effect.PURE, Effect.OBSERVE)
    return is_known and types.class_of(operation.results[0].type) is str


def _only_shows(operation: Operation) -> bool:
    if not isinstance(operation, Call):
        return False
    is_error = isinstance(operation.function, type) and issubclass(operation.function, BaseException)
    is_output = operation.effect is Effect.OBSERVE and operation.result.type == NONE.type
    return is_error or is_output or is_one_of(operation, NEVER_RETURN)


def is_saving(call: Call) -> bool:
    return saves(call.function, call.keywords)


def kept_texts(function: Function) -> set[Call]:
    """A loop that saves its progress to a file is noted only before it starts, so that it may stay native."""
    operations = list(walk(function.body.operations))
    writing = [call for call in operations if isinstance(call, Call) and _makes_text(call) and is_one_of(call, WRITERS)]
    saving = set(filter(is_saving, calls_in(function.body.operations)))
    saving -= {call for loop in operations if saving and isinstance(loop, Loop) for call in calls_in([loop])}
    if not writing:
        return saving
    kept: set[Value] = set(function.body.yields)
    kept.update(value for operation in operations for block in blocks_of(operation) for value in block.yields)
    for operation in reversed(operations):
        if operation.results[0] in kept if _makes_text(operation) else not _only_shows(operation):
            kept.update(operands_of(operation))
    return saving | {call for call in writing if call.result in kept}


def parses(call: Call) -> bool:
    callee, *args = call.arguments[1:] if call.function is traps.attempt else (call.callee, *call.arguments)
    texts = (str, list, tuple, None) if call.effect is Effect.UNKNOWN else (str,)
    may_be_text = any(not value.is_constant and types.class_of(value.type) in texts for value in args[:1])
    is_writing = only_writes(call.function, [value.constant if value.is_constant else None for value in args])
    if callee.is_constant and not is_writing and is_parser(callee.constant, may_be_text, call.keywords):
        return True
    has_text = call.effect is Effect.UNKNOWN and any(types.class_of(v.type) is str and not v.is_constant for v in args)
    return has_text and (not callee.is_constant or may_be_a_parser(callee.constant))


def has_parser(operations: Sequence[Operation]) -> bool:
    return any(map(parses, calls_in(operations)))
