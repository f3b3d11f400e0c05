"""Specialises `try`.

A transaction ignores it: the body is typed like any other code, and the handlers are left out. Elsewhere each call
under it is dispatched, so a long body is outlined, to be a transaction of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType

from stadt.ir.nodes import FALSE, NONE, TRUE, Block, Call, If, Operation, Value, constant
from stadt.ir.traverse import calls_in, is_one_of, rewrite_block
from stadt.runtime import language, traps
from stadt.specialise.builder import Keywords
from stadt.specialise.context import Context
from stadt.specialise.control import carrying
from stadt.specialise.heap import containers

_WITHOUT_FAILURE = {
    traps.new_trap: NONE,
    traps.sprung: FALSE,
    traps.skips: FALSE,
    traps.caught: NONE,
    traps.leave_generator: NONE,
}


@functools.lru_cache(maxsize=4096)
def _without_traps(block: Block) -> Block | None:
    """None if `block` has no `try` to ignore. One that waits for an interruption stays."""
    calls = list(calls_in(block.operations))
    if not any(call.function is traps.sprung for call in calls):
        return None
    kept = {call.result for call in calls if call.function is traps.new_trap and call.arguments}
    renamed: dict[Value, Value] = {}

    def untrapped(operation: Operation) -> Sequence[Operation]:
        if isinstance(operation, If) and operation.condition.is_constant:
            taken = operation.then if operation.condition.constant else operation.otherwise
            renamed.update(zip(operation.results, taken.yields))
            return taken.operations
        if not isinstance(operation, Call) or not kept.isdisjoint((operation.result, *operation.arguments[:1])):
            return [operation]
        if operation.function is traps.attempt:
            return [replace(operation, callee=operation.arguments[1], arguments=operation.arguments[2:])]
        if operation.function is traps.guarded:
            renamed[operation.result] = operation.arguments[1]
        elif operation.function is traps.is_refusal and operation.arguments[0] is NONE:
            renamed[operation.result] = FALSE
        elif is_one_of(operation, _WITHOUT_FAILURE):
            renamed[operation.result] = _WITHOUT_FAILURE[operation.function]
        else:
            return [operation]
        return []

    return rewrite_block(block, untrapped, renamed)


def speculated(s: Context, block: Block) -> Block:
    """`block`, without its `try` statements if the function can be a transaction."""
    optimistic = _without_traps(block) if s.speculation.is_allowed and s.is_unstaged else None
    if optimistic is None or not s.speculation.begin():
        return block
    s.speculation.ignores_try = s.speculation.skips_handlers = True
    return optimistic


def attempt(s: Context, args: Sequence[Value], keywords: Keywords) -> Value:
    """Only names of code are resolved, since they cannot fail. Those that a call may have patched are not."""
    _, callee, *rest = args
    is_name = callee.holds(language.load_global) or (
        callee.holds(getattr) and rest[0].is_constant and isinstance(rest[0].constant, ModuleType)
    )
    if is_name and rest[0].is_constant and rest[1].is_constant:
        now = vars(rest[0].constant).get(rest[1].constant)
        if s.frame.is_in_rule or not s.heap.has_forgotten_all or now is None or isinstance(now, ModuleType):
            found = containers.HANDLERS[callee.constant](s, *rest)
            if found is not None and found.is_constant:
                return found
    return s.generic(constant(traps.attempt), args, keywords)


def guarded_loop(
    s: Context, trap: Value, iterable: Value, carried: list[Value], body: Callable[[Value, list[Value]], list[Value]]
) -> list[Value]:
    """A loop under `try`, where getting an item may fail too."""
    iterator = s.apply(traps.attempt, trap, iter, iterable)

    def step(_: Value, values: list[Value]) -> list[Value]:
        item = s.apply(traps.attempt, trap, language.advance, iterator)
        [ended] = s.branch(s.apply(traps.sprung, trap), lambda: [TRUE], lambda: [s.apply(language.is_exhausted, item)])
        return s.branch(ended, lambda: [TRUE, *values], lambda: body(item, values))

    return carrying.repeat(s, None, carried, step) or []


@containers.handles(traps.guarded)
def _guarded(s: Context, trap: Value, iterable: Value) -> Value:
    return s.virtual(traps.guarded, iterable.type, [trap, iterable])
