"""Interprets a block, one operation at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable

from stadt.ir.nodes import FALSE, UNDEFINED, Block, Call, If, Loop, Operation, Value
from stadt.runtime import traps
from stadt.runtime.origins import is_generated, is_ours
from stadt.specialise.context import Context, Environment, look_up
from stadt.specialise.control import branches, checked, iterators, loops, outlining, splitting, unrolling
from stadt.specialise.pools import finishing


def run(s: Context, block: Block, environment: Environment, start: int = 0, is_tested: bool = False) -> list[Value]:
    for position, operation in enumerate(block.operations[start:], start):
        if s.scope.raised:
            break
        if operation.location is not None:
            s.location = s.located(operation.location)
        if s.speculation.errors and isinstance(operation, Call) and not (is_tested and position == start):
            rest = functools.partial(run, s, block, environment, position)
            if (results := _split(s, operation, environment, rest)) is not None:
                return results
        if (end := splitting.split(s, block, position, environment)) is not None:
            return run(s, block, environment, end)
        named = operation.location is not None and (
            is_generated(operation.location.file) or not is_ours(operation.location.file)
        )
        for source, value in zip(operation.results, _run_operation(s, operation, environment, block)):
            if named and not value.is_constant and not value.is_undefined:
                value.name = value.name or source.name
                s.speculation.computed.append(value)
            environment[source] = value
        if s.has_pools:
            finishing.require_transaction(s)
    return [UNDEFINED] * len(block.yields) if s.scope.raised else look_up(block.yields, environment)


def _split(s: Context, call: Call, environment: Environment, rest: Callable[[bool], list[Value]]) -> list[Value] | None:
    if call.function is not traps.attempt:
        return None
    trap, callee, *args = look_up(call.arguments, environment)
    return checked.split(s, trap, callee, args, rest) if checked.is_checked(s, trap) else None


def _run_operation(s: Context, operation: Operation, environment: Environment, block: Block) -> list[Value]:
    if isinstance(operation, Call):
        callee, *args = look_up((operation.callee, *operation.positional), environment)
        if callee.holds(traps.skips):
            return [s.virtual(traps.skips, FALSE.type, args)]
        keywords = dict(zip(operation.keywords, look_up(list(operation.named.values()), environment)))
        plain = iterators.spelled_out(s, callee, args, keywords)
        if iterators.can_wait(s, plain, operation.result, block, environment):
            return [iterators.pending(s, *plain)]
        result = iterators.call(s, callee, args, keywords)
        unrolling.follow_positions(s, callee, args, result)
        return [result]
    if isinstance(operation, Loop):
        return loops.run_loop(s, operation, environment)
    assert isinstance(operation, If)
    then, otherwise = operation.then, operation.otherwise
    [condition] = look_up([operation.condition], environment)
    if (
        (protected := s.made_by(condition, traps.skips))
        and not s.speculation.has_begun
        and outlining.is_worth_outlining(s, otherwise)
    ):
        return outlining.under_trap(s, protected.parts[0], otherwise, then, environment)
    is_handler = any(condition is checked.has_failed(s, trap) for trap in s.speculation.errors)
    return branches.branch(
        s, condition, lambda: run(s, then, environment), lambda: run(s, otherwise, environment), is_handler
    )
