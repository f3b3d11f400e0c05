"""Makes the reverse pass of each checkpointed segment run the segment again, instead of reading what it saved.

The copy runs on the same memory, put back as it was when the segment began and restored afterwards, so
that views and swapped buffers alias as they did. Its values are saved on stacks that last for one segment.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from stadt.analysis.aliases import Aliases
from stadt.autodiff.saving import save_values
from stadt.ir.cloning import Cloner
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, Loop, Operation, Value, constant
from stadt.ir.traverse import (
    calls_in,
    defined_in,
    free_in,
    free_values,
    rewrite,
    rewrite_block,
    substitute,
    walk,
    with_blocks,
    with_operands,
)
from stadt.ir.types import Array
from stadt.passes.pipelines import optimise
from stadt.passes.segmenting import has_marks, in_segments, written_groups
from stadt.runtime.marks import release_segment
from stadt.runtime.shadows import add_into, push, snapshot


def _copy_of(value: Value) -> Call:
    return Call((Value(value.type, value.name and f"old_{value.name}"),), constant(snapshot), (value,), (), Effect.PURE)


def _write(function: Any, *arguments: Value) -> Call:
    return Call((Value(NONE.type),), constant(function), arguments, (), Effect.WRITE)


def _fill(target: Value, value: Value) -> Call:
    return _write(operator.setitem, target, constant(...), value)


def _release_for(body: Block) -> list[Call]:
    pushed = (value for call in calls_in(body.operations) if call.function is push for value in call.arguments)
    saves_arrays = any(isinstance(value.type, Array) for value in pushed)
    return [Call((Value(NONE.type),), constant(release_segment), (), (), Effect.MOVE)] * saves_arrays


def _loop_with(function: Function, is_wanted: Callable[[Block], bool]) -> Loop | None:
    return next((op for op in walk(function.body.operations) if isinstance(op, Loop) and is_wanted(op.body)), None)


class _Segment:
    def __init__(self, loop: Loop, aliases: Aliases, outlives: bool) -> None:
        """`aliases` are those of the function before it was differentiated, so they know no shadow."""
        self.body, self.primal = loop.body, aliases.order.home
        arrays = [
            v for v in (*self.body.parameters, *free_in(self.body)) if v in self.primal and isinstance(v.type, Array)
        ]
        written = written_groups(aliases, self.body.operations)
        roots = dict.fromkeys(aliases.root(value) for value in arrays if aliases.group(value) in written)
        self.restored = [_copy_of(root) for root in roots]
        self.replaced = [
            _copy_of(value)
            for value in arrays
            if aliases.group(value) not in written
            and (aliases.may_change(value) or (outlives and aliases.outlives(value)))
        ]

    def forward(self, loop: Loop) -> list[Operation]:
        each_time = [copy for copy in self.replaced if copy.arguments[0] in self.body.parameters]
        body = replace(loop.body, operations=(*self.restored, *each_time, *loop.body.operations))
        return [*(copy for copy in self.replaced if copy not in each_time), replace(loop, body=body)]

    def _again(self, cloner: Cloner) -> Sequence[Operation]:
        """The ledger is still asked about the original arrays, since shadows belong to them."""
        copies = {copy.arguments[0]: copy.result for copy in self.replaced}

        def reading_copies(operation: Operation) -> list[Operation]:
            asks_ledger = isinstance(operation, Call) and operation.effect is Effect.MOVE
            operation = operation if asks_ledger else with_operands(operation, copies)
            return [with_blocks(operation, lambda b: replace(b, yields=tuple(copies.get(v, v) for v in b.yields)))]

        return rewrite_block(Block((), cloner.operations(self.body.operations), ()), reading_copies, {}).operations

    def _handed_over(self, renamed: dict[Value, Value]) -> list[Operation]:
        """Later segments added to the shadows of the arrays that this one made. It now makes others."""
        local, operations = defined_in(self.body.operations), list[Operation]()
        for parameter, shadow in zip(self.body.parameters[1:], self.body.yields[1:]):
            if parameter not in self.primal and isinstance(shadow.type, Array) and shadow in local:
                held = _copy_of(shadow)
                operations += [held, _fill(shadow, constant(0.0)), _write(add_into, renamed[shadow], held.result)]
        return operations

    def reverse(self, mirror: Block, passes: Sequence[str]) -> Block:
        cloner = Cloner({})
        again = self._again(cloner)

        def retargeted(block: Block) -> Block:
            return replace(
                block, mirrors=cloner.tags.get(block.mirrors, block.mirrors) if block.mirrors is not None else None
            )

        undoing = rewrite_block(substitute(mirror, cloner.renamed), lambda op: [with_blocks(op, retargeted)], {})
        operations = (*again, *self._handed_over(cloner.renamed), *undoing.operations)
        whole = Function("segment", Block(tuple(free_values(operations, undoing.yields)), operations, undoing.yields))
        saved = Cloner({})  # for blocks that mirror nothing, now that they need nothing more
        body = save_values(optimise(whole, passes), False).body
        present = [_copy_of(copy.arguments[0]) for copy in self.restored]
        back, forth = ([_fill(c.arguments[0], c.result) for c in copies] for copies in (self.restored, present))
        operations = (*_release_for(body), *present, *back, *saved.operations(body.operations), *forth)
        return replace(mirror, operations=operations, yields=tuple(saved.renamed.get(v, v) for v in body.yields))


def _recomputed(adjoint: Function, tag: int, aliases: Aliases, passes: Sequence[str], outlives: bool) -> Function:
    forward, reverse = _loop_with(adjoint, lambda b: b.tag == tag), _loop_with(adjoint, lambda b: b.mirrors == tag)
    if forward is None or reverse is None:
        return adjoint
    segment = _Segment(forward, aliases, outlives)

    def changed(operation: Operation) -> list[Operation]:
        if isinstance(operation, Loop) and operation.body.mirrors == tag:
            return [replace(operation, body=segment.reverse(operation.body, passes))]
        return segment.forward(operation) if isinstance(operation, Loop) and operation.body.tag == tag else [operation]

    return rewrite(adjoint, changed)


_Derived = TypeVar("_Derived", Function, Function | None)


def with_checkpoints(
    transform: Callable[[Function], _Derived], function: Function, passes: Sequence[str], outlives: bool
) -> _Derived:
    """`transform(function)`, whose reverse pass, if it has one, recomputes the checkpointed loops."""
    if not has_marks(function):
        return transform(function)
    function, tags = in_segments(function)
    adjoint, aliases = transform(function), Aliases(function)
    for tag in tags:
        if adjoint is not None:
            adjoint = _recomputed(adjoint, tag, aliases, passes, outlives)
    return adjoint
