"""Specialises `try`.

A transaction ignores it: the body is typed like any other code, and the handlers are left out. Elsewhere each call
under it is dispatched, so a long body is outlined, to be a transaction of its own.
"""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import ModuleType

from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, TRUE, Block, Call, If, Loop, Operation, Value, constant
from stadt.ir.traverse import blocks_of, calls_in, is_one_of, rewrite_block, walk
from stadt.runtime import language, traps
from stadt.specialise.builder import Keywords
from stadt.specialise.calls import subclasses
from stadt.specialise.context import Context
from stadt.specialise.control import carrying, checked
from stadt.specialise.heap import containers

_MOST_CHECKED = 300  # operations: each test nests what follows it
_WITHOUT_FAILURE = {
    traps.new_trap: NONE,
    traps.sprung: FALSE,
    traps.skips: FALSE,
    traps.caught: NONE,
    traps.leave_generator: NONE,
}


def _checked_traps(block: Block, is_repeated: bool) -> Iterator[tuple[Value, tuple[type, ...]]]:
    """Those of a `try` with handlers that is in a loop, and has no loop or other `try` in it."""
    for position, operation in enumerate(block.operations):
        if isinstance(operation, Call) and operation.function is traps.new_trap and is_repeated:
            trap, rest = operation.result, block.operations[position + 1 :]
            body = next((op for op in rest if isinstance(op, If)), None)
            errors = {c.result for c in calls_in(rest) if c.function is traps.caught and c.arguments[0] is trap}
            tests = (c for c in calls_in(rest) if any(v.holds(traps.is_handled) for v in (c.callee, *c.arguments)))
            is_handled = any(test.arguments[-2] in errors for test in tests)
            if body and is_handled and is_straight(body.otherwise) and not operation.arguments:
                yield trap, _errors_named(rest)
        for inner in blocks_of(operation):
            yield from _checked_traps(inner, is_repeated or isinstance(operation, Loop))


def _errors_named(operations: Sequence[Operation]) -> tuple[type, ...]:
    constants = [value.constant for call in calls_in(operations) for value in call.arguments if value.is_constant]
    found = [vars(builtins).get(name) if isinstance(name, str) else name for name in constants]
    return tuple(cls for cls in found if isinstance(cls, type) and issubclass(cls, BaseException))


def is_straight(block: Block) -> bool:
    inner = list(walk(block.operations))
    is_short = len(inner) <= _MOST_CHECKED
    return is_short and not any(isinstance(op, Loop) or getattr(op, "function", None) is traps.new_trap for op in inner)


@functools.lru_cache(maxsize=4096)
def _without_traps(block: Block, is_repeated: bool) -> Block | None:
    """None if `block` has no `try`. One that waits for an interruption stays, and some others become checked."""
    calls = list(calls_in(block.operations))
    if not any(call.function is traps.sprung for call in calls):
        return None
    tested = dict(_checked_traps(block, is_repeated))
    kept = tested.keys() | {call.result for call in calls if call.function is traps.new_trap and call.arguments}
    renamed: dict[Value, Value] = {}

    def untrapped(operation: Operation) -> Sequence[Operation]:
        if isinstance(operation, If) and operation.condition.is_constant:
            taken = operation.then if operation.condition.constant else operation.otherwise
            renamed.update(zip(operation.results, taken.yields))
            return taken.operations
        if isinstance(operation, Call) and operation.result in tested:
            return [
                replace(
                    operation, callee=constant(traps.new_checked_trap), arguments=(constant(tested[operation.result]),)
                )
            ]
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
    is_repeated = any(scope.repeats for scope in s.scopes)
    optimistic = _without_traps(block, is_repeated) if s.speculation.is_allowed and s.is_unstaged else None
    if optimistic is None or not s.speculation.begin():
        return block
    s.speculation.ignores_try = s.speculation.skips_handlers = True
    return optimistic


def expect_raise(s: Context, function: object, values: Sequence[Value]) -> None:
    """An exception that holds numbers would put them in the ledger at each step. A transaction leaves its path out."""
    is_exception = isinstance(function, type) and issubclass(function, BaseException)
    if is_exception and any(scope.repeats for scope in s.scopes) and not all(types.is_inert(v.type) for v in values):
        s.speculation.begin(is_cold=True)


def attempt(s: Context, args: Sequence[Value], keywords: Keywords) -> Value:
    """Only names of code are resolved, since they cannot fail. Those that a call may have patched are not."""
    trap, callee, *rest = args
    if checked.is_checked(s, trap):
        return checked.attempt(s, trap, callee, rest, keywords)
    if callee.holds(getattr) and len(rest) == 2 and (found := subclasses.interface(s, *rest)):
        return found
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
