"""Moves the end of a reverse block into the one arm of a branch that gives it anything to do.

In a pair loop with a cutoff, the pairs that were skipped then cost the reverse pass only a test.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, If, Loop, Operation, Value, constant
from stadt.ir.traverse import defined_in, is_one_of, rewrite, substitute, uses_in, with_blocks
from stadt.ops.traits import Trait
from stadt.rules.kinds import Linear
from stadt.runtime.shadows import add_into, if_used, subtract_from


def _makes_zeros(operation: Operation) -> bool:
    return isinstance(operation, Call) and operation.has(Trait.ZEROS)


def _factor_count(call: Call) -> int:
    """How many of the first arguments each make the result zero by being zero."""
    if isinstance(rule := call.op.rule, Linear):
        return rule.operands or 0
    if call.has(Trait.MULTIPLIES):
        return 2
    return int(call.has(Trait.NEGATES | Trait.DIVIDES | Trait.MOVES) or call.function is if_used)


class _IdlePath:
    """What is known of values on the path through one arm, so long as nothing but zeros is added anywhere."""

    def __init__(self, before: Sequence[Operation]) -> None:
        self.zeros = {operation.results[0] for operation in before if _makes_zeros(operation)} - {*uses_in(before)}
        self.equals: dict[Value, Value] = {}

    def is_zero(self, value: Value) -> bool:
        value = self.equals.get(value, value)
        return value in self.zeros or (value.is_constant and type(value.constant) is float and value.constant == 0)

    def passes(self, operation: Operation) -> bool:
        """Whether it changes nothing on this path."""
        if not isinstance(operation, Call):
            return False
        if _makes_zeros(operation):
            self.zeros.add(operation.result)
        if operation.keywords:  # such as `initial`, with which a sum of zeros is not zero
            return operation.effect.computes
        zero = [self.is_zero(value) for value in operation.arguments]
        if operation.effect is Effect.WRITE:
            return is_one_of(operation, (add_into, subtract_from)) and zero[1]
        is_sum = operation.has(Trait.ADDS | Trait.SUBTRACTS)
        if is_sum and (zero[1] or (zero[0] and operation.has(Trait.ADDS))):
            kept = operation.arguments[0 if zero[1] else 1]
            self.equals[operation.result] = self.equals.get(kept, kept)
        elif any(zero[: _factor_count(operation)]):
            self.zeros.add(operation.result)
        return operation.effect.computes

    def stand_in(self, value: Value, merged: Value, dropped: set[Value]) -> Value | None:
        """What the path yields for `value` once `dropped` are gone, if the variable that it goes to can hold that."""
        found = self.equals.get(value, value)
        found = constant(0.0) if found in dropped and self.is_zero(found) else found
        held, given = types.widen(merged.type), types.widen(found.type)
        fits = isinstance(held, types.Scalar) and isinstance(given, types.Scalar) and given.classes <= held.classes
        return found if fits and found not in dropped else None


def _sunk(block: Block, merged: Sequence[Value], position: int, is_then_idle: bool) -> Block | None:
    before, branch, tail = block.operations[:position], block.operations[position], block.operations[position + 1 :]
    assert isinstance(branch, If)
    idle, busy = (branch.then, branch.otherwise) if is_then_idle else (branch.otherwise, branch.then)
    path = _IdlePath(before)
    if not all(map(path.passes, idle.operations)):
        return None
    path.equals |= {result: path.equals.get(value, value) for result, value in zip(branch.results, idle.yields)}
    if not all(map(path.passes, tail)):
        return None
    inner, dropped = defined_in((branch, *tail)), defined_in(tail)
    leaving = {k: Value(merged[k].type, value.name) for k, value in enumerate(block.yields) if value in inner}
    found = [path.stand_in(block.yields[k], merged[k], dropped) for k in leaving]
    if None in found:
        return None
    moved = substitute(Block((), tail, block.yields), dict(zip(branch.results, busy.yields)))
    busy = replace(busy, operations=busy.operations + moved.operations, yields=tuple(moved.yields[k] for k in leaving))
    idle = replace(idle, yields=tuple(value for value in found if value is not None))
    then, otherwise = (idle, busy) if is_then_idle else (busy, idle)
    branch = replace(branch, results=tuple(leaving.values()), then=then, otherwise=otherwise)
    yields = tuple(leaving.get(k, value) for k, value in enumerate(block.yields))
    return replace(block, operations=(*before, branch), yields=yields)


def _in_region(operation: Operation) -> list[Operation]:
    if not isinstance(operation, (If, Loop)):
        return [operation]
    merged = operation.results if isinstance(operation, If) else (Value(), *operation.results)

    def changed(block: Block) -> Block:
        regions = [(k, inner) for k, inner in enumerate(block.operations) if not isinstance(inner, Call)]
        if block.mirrors is None or not regions:
            return block
        position, last = regions[-1]
        if not isinstance(last, If) or last.then.mirrors is None or last is block.operations[-1]:
            return block
        return _sunk(block, merged, position, False) or _sunk(block, merged, position, True) or block

    return [with_blocks(operation, changed)]


def sink_into_branches(function: Function) -> Function:
    return rewrite(function, _in_region)
