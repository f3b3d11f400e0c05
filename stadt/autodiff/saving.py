"""Gives the reverse pass the forward values that it still uses.

A cheap value is computed again. Inside a loop, any other goes on the stack of its block, or of the one
branch that needs it. Outside loops it is yielded out of its branch.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stadt.analysis.aliases import Aliases
from stadt.autodiff.recomputing import worth_recomputing
from stadt.ir import types
from stadt.ir.nodes import (
    NONE,
    UNDEFINED,
    Block,
    Call,
    Effect,
    Function,
    If,
    Loop,
    Operation,
    Pullback,
    Value,
    constant,
)
from stadt.ir.pruning import prune
from stadt.ir.traverse import blocks_of, definitions, operands_of, rename, substitute, uses_in, walk, with_blocks
from stadt.ir.types import Array, Instance, Record, Scalar
from stadt.ops.traits import Trait
from stadt.rules.kinds import Constant
from stadt.runtime.shadows import new_stack, pop, push, replay, reversed_range


def _move(results: Sequence[Value], function: Any, *args: Value) -> Call:
    return Call(tuple(results), constant(function), args, (), Effect.MOVE)


class _Saver:
    def __init__(self, function: Function, outlives: bool) -> None:
        self.aliases, self.outlives = Aliases(function), outlives
        self.definitions = definitions(function.body)
        self.home: dict[Value, int] = {}  # for forward values inside regions
        self.parent: dict[int, int | None] = {}
        self.repeated: set[int] = set()
        self.branches: dict[int, If] = {}  # by the tags of their arms
        self.replacement: dict[Value, Value] = {}
        self.recomputed: defaultdict[int, list[Operation]] = defaultdict(list)
        self.saved: defaultdict[int, list[Value]] = defaultdict(list)
        self.exported: defaultdict[int, list[tuple[Value, Value]]] = defaultdict(list)
        self.measured: defaultdict[int, list[Call]] = defaultdict(list)
        self.items: dict[int, Value] = {}
        self.stacks: dict[int, tuple[Value, Value]] = {}
        self.free: dict[Value, bool] = {}
        self.moved: set[Operation] = set()
        self.chosen: set[Value] = set()  # to be computed again, from what is saved in their place
        self._index(function.body, None, False)
        self.mirrors = [
            (op, block) for op in walk(function.body.operations) for block in blocks_of(op) if block.mirrors is not None
        ]
        for operation, block in self.mirrors:
            steps = (
                self.definitions.get(operation.iterable) if isinstance(operation, Loop) and operation.iterable else None
            )
            if steps is not None and steps.function is reversed_range and block.mirrors in self.items:
                self.replacement[self.items[block.mirrors]] = block.parameters[0]

    def _index(self, block: Block, tag: int | None, repeated: bool) -> None:
        for operation in block.operations:
            if tag is not None:
                self.home.update(dict.fromkeys(operation.results, tag))
            for inner in blocks_of(operation):
                if inner.mirrors is None and not isinstance(operation, Pullback):
                    self.parent[inner.tag] = tag
                    self.home.update(dict.fromkeys(inner.parameters, inner.tag))
                    if isinstance(operation, Loop):
                        self.items[inner.tag] = inner.parameters[0]
                    elif isinstance(operation, If):
                        self.branches[inner.tag] = operation
                    if repeated or isinstance(operation, Loop):
                        self.repeated.add(inner.tag)
                    self._index(inner, inner.tag, inner.tag in self.repeated)

    def _is_cheap(self, call: Call) -> bool:
        if call.effect is Effect.VIEW or (call.has(Trait.MEASURES) and call.effect is Effect.PURE):
            return True
        if call.effect is not Effect.PURE or not isinstance(call.result.type, Scalar):
            return False
        if call.function is operator.getitem:
            sources = call.arguments
            return not any(self.aliases.may_change(v) or (self.outlives and self.aliases.outlives(v)) for v in sources)
        is_simple = (
            call.has(Trait.CHEAP) or isinstance(call.op.rule, Constant) or not types.is_inexact(call.result.type)
        )
        return is_simple and all(isinstance(types.widen(value.type), Scalar) for value in call.arguments)

    def _is_structure(self, call: Call) -> bool:
        """Tuples, slices and ranges are saved as their parts, which keeps stacks flat."""
        is_record = call.effect is Effect.BUILD and isinstance(call.result.type, Record)
        return is_record or (call.effect is Effect.PURE and call.function is range)

    def _is_free(self, value: Value) -> bool:
        """Whether `value` can be had again without saving anything more in its block."""
        if value not in self.free:
            call, tag = self.definitions.get(value), self.home[value]
            simple = call is not None and tag in self.repeated and (self._is_cheap(call) or self._is_structure(call))
            inputs = call.arguments if call else ()
            self.free[value] = value in self.replacement or (
                simple and all(self.home.get(v) != tag or self._is_free(v) for v in inputs)
            )
        return self.free[value]

    def obtain(self, value: Value) -> Value:
        if value not in self.home:
            return value
        if value not in self.replacement:
            tag, call, again = self.home[value], self.definitions.get(value), Value(value.type, value.name)
            if tag not in self.repeated:
                self.exported[tag].append((value, again))
                if (parent := self.parent[tag]) is not None:
                    self.home[again] = parent
                again = self.obtain(again)
            elif call is not None and (self._is_free(value) or self._is_structure(call) or value in self.chosen):
                arguments = tuple(map(self.obtain, call.arguments))
                self.recomputed[tag].append(replace(call, results=(again,), arguments=arguments))
            else:
                self.saved[tag].append(value)
            self.replacement[value] = again
        return self.replacement[value]

    def _measure_early(self, operation: Operation) -> bool:
        """Ask for a shape in the forward pass, so that the array itself need not be saved."""
        if not (isinstance(operation, Call) and operation.has(Trait.MEASURES) and len(operation.arguments) == 1):
            return False
        [array] = operation.arguments
        if array not in self.home or self._is_free(array):
            return False
        self.measured[self.home[array]].append(operation)
        self.home[operation.result], self.free[operation.result] = self.home[array], False
        return True

    def _choose_recomputed(self, price: float) -> None:
        """Inner blocks come first, since what they recompute asks more of the blocks around them."""
        wanted = dict.fromkeys(value for _, block in self.mirrors for value in self._used_by(block))
        made: defaultdict[int, dict[Value, Call | None]] = defaultdict(dict)
        for value, tag in self.home.items():
            if tag in self.repeated and not self._is_free(value):
                made[tag][value] = None if self.definitions.get(value) in self.moved else self.definitions.get(value)
        for tag in [tag for tag in self.parent if tag in made][::-1]:
            chosen = worth_recomputing(wanted, made[tag], self.aliases, price, self.outlives)
            self.chosen |= chosen
            wanted |= dict.fromkeys(
                v for value in made[tag] if value in chosen for v in self.definitions[value].arguments
            )

    def _path_down(self, tag: int, inner: int | None) -> list[int]:
        """The blocks below `tag` that lead to `inner`."""
        return [] if inner is None or inner == tag else [*self._path_down(tag, self.parent.get(inner)), inner]

    def _narrowest_branch(self, value: Value, users: Iterable[int | None]) -> int:
        tag, order = self.home[value], self.aliases.order
        made = order.definition.get(value)
        for arm, *others in zip(*(self._path_down(tag, user) for user in users)):
            branch = self.branches.get(arm)
            if branch is None or any(other != arm for other in others):
                break
            if made is not None and (made in self.moved or order.position[made] >= order.position[branch]):
                break
            tag = arm
        return tag

    def _save_in_branches(self) -> None:
        """A value that one arm alone needs is saved only when that arm is taken."""
        users: defaultdict[Value, set[int | None]] = defaultdict(set)
        for _, block in self.mirrors:
            for value in self._used_by(block):
                users[self.replacement.get(value, value)].add(block.mirrors)
        for tag, operations in self.recomputed.items():
            for value in uses_in(operations):
                users[value].add(tag)
        values, stacked = [value for saved in self.saved.values() for value in saved], set(self.saved)
        self.saved.clear()
        for value in values:
            arm = self._narrowest_branch(value, users[self.replacement[value]])
            if isinstance(value.type, Array):
                moves = not self.aliases.may_change(value)
            else:  # a number is not worth another stack
                moves = isinstance(value.type, Scalar) and arm in stacked
            self.saved[arm if moves else self.home[value]].append(value)

    def plan(self, price: float | None) -> None:
        self.moved = {op for _, block in self.mirrors for op in block.operations if self._measure_early(op)}
        if price is not None:
            self._choose_recomputed(price)
        for value in (value for _, block in self.mirrors for value in self._used_by(block)):
            self.obtain(value)
        self._save_in_branches()
        for tag in self.saved:
            stack = Value(Instance(list), "saved")
            self.stacks[tag] = stack, Value(Instance(list), "unread") if self.outlives else stack

    def _used_by(self, block: Block) -> Iterator[Value]:
        for operation in block.operations:
            yield from () if operation in self.moved else operands_of(operation)
            for inner in blocks_of(operation):
                if inner.mirrors is None:  # a rule's own branch or loop
                    yield from self._used_by(inner)
        yield from block.yields

    def _rebuild_block(self, block: Block) -> Block:
        operations = [self.rebuild(operation) for operation in block.operations if operation not in self.moved]
        tag = block.tag if block.mirrors is None else block.mirrors
        if block.mirrors is None:
            operations += self.measured[tag]
            if tag in self.stacks:
                operations.append(_move([Value(NONE.type)], push, self.stacks[tag][0], *self.saved[tag]))
            return replace(block, operations=tuple(operations))
        popped = (
            [_move(rename(self.saved[tag], self.replacement), pop, self.stacks[tag][1])] if tag in self.stacks else []
        )
        block = substitute(replace(block, operations=tuple(operations)), self.replacement)
        return replace(block, operations=(*popped, *self.recomputed[tag], *block.operations))

    def rebuild(self, operation: Operation) -> Operation:
        operation = with_blocks(operation, self._rebuild_block)
        if isinstance(operation, Pullback):
            copies = [_move([copy], replay, stack) for stack, copy in self.stacks.values()]
            return replace(operation, body=replace(operation.body, operations=(*copies, *operation.body.operations)))
        if not isinstance(operation, If):
            return operation
        first, second = self.exported[operation.then.tag], self.exported[operation.otherwise.tag]
        then = (*operation.then.yields, *(value for value, _ in first), *[UNDEFINED] * len(second))
        otherwise = (*operation.otherwise.yields, *[UNDEFINED] * len(first), *(value for value, _ in second))
        return replace(
            operation,
            results=(*operation.results, *(outside for _, outside in (*first, *second))),
            then=replace(operation.then, yields=then),
            otherwise=replace(operation.otherwise, yields=otherwise),
        )


def save_values(function: Function, outlives: bool, price: float | None = None) -> Function:
    """With `outlives`, the pullback runs after the function has returned, and may run many times.

    With the `price` of an operation, values are computed again wherever that is cheaper than saving them.
    """
    saver = _Saver(function, outlives)
    saver.plan(price)
    stacks = [_move([stack], new_stack) for stack, _ in saver.stacks.values()]
    operations = (*stacks, *map(saver.rebuild, function.body.operations))
    return prune(replace(function, body=replace(function.body, operations=operations)))
