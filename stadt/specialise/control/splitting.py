"""Dispatches the rest of a block once, where each of its operations would otherwise be dispatched alone.

That costs a compilation for each mix of types, so it is done only in code that repeats: a loop, or a recursion.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stadt.ir import traverse
from stadt.ir.nodes import Block, Call, If, Operation, Value
from stadt.ir.types import Unknown
from stadt.rules.objects import AUGMENTED, BINARY_METHODS
from stadt.runtime import frames, generators, language, traps
from stadt.specialise.builder import PENDING
from stadt.specialise.context import Context, Environment, look_up
from stadt.specialise.control import outlining

_MOST_NESTED = 3  # each takes frames, of which a recursion has only so many
_ARITHMETIC = (*BINARY_METHODS, *AUGMENTED, operator.neg)
_FETCHING = (getattr, operator.getitem, language.unpack)
_UNMOVABLE = (language.hand_over, frames.FromFrame, traps.attempt, traps.sprung, traps.skips, traps.new_trap)
_COMPUTING_COST, _FETCHING_COST, _LEAST_SAVED = 3, 1, 6  # dispatching the rest costs about 4


@dataclass
class _Saving:
    """What it costs to dispatch the operations that depend on `unknown` values, which their results join."""

    unknown: set[Value]
    cost: int = 0
    has_arithmetic: bool = False

    def add(self, operation: Operation) -> bool:
        """Whether it would be dispatched, or has something in it that would."""
        before = self.cost
        if isinstance(operation, Call):
            self.cost += _cost(operation, self.unknown)
            self.has_arithmetic |= self.cost > before and traverse.is_one_of(operation, _ARITHMETIC)
        elif isinstance(operation, If):  # a loop is outlined by itself
            for inner in (*operation.then.operations, *operation.otherwise.operations):
                self.add(inner)
        if not self.unknown.isdisjoint(traverse.uses_in([operation])):
            self.unknown.update(operation.results)
        return self.cost > before


def _cost(call: Call, unknown: set[Value]) -> int:
    if traverse.is_one_of(call, _FETCHING):
        return _FETCHING_COST * (call.arguments[0] in unknown)
    computes = not call.callee.is_constant or traverse.is_one_of(call, _ARITHMETIC)
    return _COMPUTING_COST * (computes and not unknown.isdisjoint(traverse.operands_of(call)))


def _unknown_among(s: Context, sources: Sequence[Value], environment: Environment) -> set[Value]:
    pairs = zip(sources, look_up(sources, environment))
    return {source for source, value in pairs if isinstance(value.type, Unknown) and not s.made_by(value, PENDING)}


def _nesting(s: Context) -> int | None:
    """How many splits this code is in already, or None if it runs only once. A recursion counts as one."""
    if s.splits or any(scope.repeats for scope in s.scopes):
        return s.splits
    is_recursive = any(code.co_name in (*code.co_names, *code.co_freevars) for code in s.frame.running[:1])
    return 1 if is_recursive else None


def _calls_any(operation: Operation, functions: Sequence[object]) -> bool:
    return any(traverse.is_one_of(call, functions) for call in traverse.calls_in([operation]))


def _movable(block: Block, start: int) -> Iterator[Operation]:
    """The first few from `start`.

    A generator that is closed where Python would drop it must not be kept alive as a result. A callee that is given a
    stand-in for its caller's frame must stay unknown, so that it runs as it is.
    """
    rest = block.operations[start:]
    closed = {op.arguments[0] for op in rest if isinstance(op, Call) and op.function is generators.to_be_closed}
    framed = {value for op in block.operations if _calls_any(op, [frames.FromFrame]) for value in op.results}
    for operation in rest if closed <= traverse.defined_in(rest) else ():
        stays = not closed.isdisjoint(operation.results) or not framed.isdisjoint(traverse.operands_of(operation))
        if stays or _calls_any(operation, _UNMOVABLE):
            return
        yield operation


def split(s: Context, block: Block, start: int, environment: Environment) -> int | None:
    """Dispatch the operations from `start` together if that pays, and return the position after the last of them."""
    first = block.operations[start]
    if not isinstance(first, Call) or not _cost(first, _unknown_among(s, traverse.operands_of(first), environment)):
        return None
    is_allowed = s.options.outline and s.options.reads_arguments and s.is_unstaged and not s.trusted
    if not is_allowed or s.speculation.errors or not outlining.is_in_users_code(s):
        return None
    if (nesting := _nesting(s)) is None or nesting >= _MOST_NESTED:
        return None
    rest = block.operations[start:]
    saving, end = _Saving(_unknown_among(s, traverse.free_values(rest), environment)), 0
    for count, operation in enumerate(_movable(block, start), 1):
        end = count if saving.add(operation) else end
    if saving.cost < _LEAST_SAVED or not saving.has_arithmetic:
        return None
    moved, later = rest[:end], set(traverse.free_values(rest[end:], block.yields))
    outputs = tuple(result for operation in moved for result in operation.results if result in later)
    free = traverse.free_values(moved)
    used = dict(zip(free, look_up(free, environment)))
    results = outlining.outline(s, Block((), moved, outputs), used, "rest", first.location, nesting + 1)
    for source, value in zip(outputs, results):
        value.name, environment[source] = source.name, value
    return start + end
