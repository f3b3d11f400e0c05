"""Splits each checkpointed loop into about √n segments of about √n steps, before it is differentiated."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.analysis.effects import certain_effect, obstacles
from stadt.autodiff.sweep import builder_for
from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import FALSE, Block, Call, Effect, Function, If, Loop, Operation, Value, constant
from stadt.ir.traverse import calls_in, free_values, merges, rewrite
from stadt.ir.types import BOOL, INT, Array
from stadt.passes.looping import refuse_if
from stadt.runtime.language import refuse
from stadt.runtime.marks import checkpoint_this_loop, checkpointed
from stadt.runtime.origins import users_lines
from stadt.specialise.builder import Scope
from stadt.specialise.control.outlining import Outlined
from stadt.specialise.specialiser import Specialiser

_OVERLAP = "a checkpointed loop writes to memory that it also reads under another name", "Pass a copy of one of them."


def has_marks(function: Function) -> bool:
    calls = calls_in(function.body.operations)
    return any(call.function is checkpointed or call.function is checkpoint_this_loop for call in calls)


def without_marks(function: Function) -> Function:
    renamed: dict[Value, Value] = {}

    def drop(operation: Operation) -> list[Operation]:
        if isinstance(operation, Call) and operation.function is checkpointed:
            renamed[operation.result] = operation.arguments[0]
            return []
        return [] if isinstance(operation, Call) and operation.function is checkpoint_this_loop else [operation]

    return rewrite(function, drop, renamed) if has_marks(function) else function


def refuse_side_effect(s: Specialiser, effect: Call) -> Value:
    s.location = effect.location
    return s.apply(
        refuse,
        "this side effect is inside a checkpoint, which the reverse pass would run again",
        "Move it outside. Draw random numbers first, and store results in an array.",
    )


def warn_unrecomputed(location: Location | None) -> None:
    line = next(iter(users_lines(location)), Location("<unknown>", 0, ""))
    message = "this line is dispatched at run time, so the checkpoint around it saves its values as any other code does"
    warnings.warn_explicit(message, RuntimeWarning, line.file, line.line)


def written_groups(aliases: Aliases, operations: Sequence[Operation]) -> set[Value]:
    return {aliases.group(call.arguments[0]) for call in calls_in(operations) if call.effect is Effect.WRITE}


class _Segmenter:
    def __init__(self, function: Function) -> None:
        self.s, self.aliases = builder_for(function), Aliases(function)
        self.tags: list[int] = []

    def _is_marked(self, steps: Value | None) -> bool:
        """Under `enumerate`, `zip` or `reversed`, a loop counts up to the marked range's length."""
        source = self.aliases.order.definition.get(steps) if steps else None
        if isinstance(source, If):  # the least of several lengths
            return any(self._is_marked(v) for merged, arrivals in merges(source) if merged is steps for v in arrivals)
        if not isinstance(source, Call):
            return False
        is_count = (source.function is len or source.function is range) and len(source.arguments) == 1
        return source.function is checkpointed or (is_count and self._is_marked(source.arguments[0]))

    def __call__(self, operation: Operation) -> list[Operation]:
        if (
            isinstance(operation, Call)
            and isinstance(operation.function, Outlined)
            and operation.function.__name__ == "loop"
        ):
            return [self._outlined(operation, operation.function)]
        if not isinstance(operation, Loop) or operation.iterable is None:
            return [operation]
        calls = [inner for inner in operation.body.operations if isinstance(inner, Call)]
        if not (self._is_marked(operation.iterable) or any(c.function is checkpoint_this_loop for c in calls)):
            return [operation]
        self.s.location = operation.location
        with self.s.inside(Scope()) as scope:
            self._loop(operation, operation.iterable)
        return scope.operations

    def _outlined(self, call: Call, outlined: Outlined) -> Call:
        loop = outlined.block.operations[0]
        assert isinstance(loop, Loop)
        steps = loop.iterable and outlined.used.get(loop.iterable)
        if not any(
            source is steps and self._is_marked(v) for source, v in zip(outlined.transfer.inputs, call.arguments)
        ):
            return call
        mark = Call((Value(),), constant(checkpoint_this_loop), (), location=loop.location)
        marked = replace(loop, body=replace(loop.body, operations=(mark, *loop.body.operations)))
        return replace(call, callee=constant(replace(outlined, block=replace(outlined.block, operations=(marked,)))))

    def _loop(self, loop: Loop, steps: Value) -> None:
        crossing = [*free_values((loop,)), *loop.results]
        obstacle = next(obstacles(loop.body.operations), None)
        if effect := certain_effect(loop.body.operations):
            refuse_side_effect(self.s, effect)
        elif obstacle or not all(types.is_numeric(v.type) or types.is_inert(v.type) for v in crossing):
            warn_unrecomputed((obstacle or loop).location)
        else:
            self._require_apart(loop)
            loop = self._split(loop, steps)
            self.tags.append(loop.body.tag)
        self.s.append(loop)

    def _require_apart(self, loop: Loop) -> None:
        """What the loop only reads is copied once, which would miss a write through another name."""
        aliases, written = self.aliases, written_groups(self.aliases, [loop])
        arrays = [value for value in free_values((loop,)) if isinstance(value.type, Array)]
        for target in (value for value in arrays if aliases.group(value) in written):
            for other in arrays:
                if aliases.group(other) not in written and aliases.may_overlap(target, other):
                    refuse_if(self.s, self.s.apply(np.may_share_memory, target, other), *_OVERLAP)

    def _split(self, loop: Loop, steps: Value) -> Loop:
        s, (item, *carried), (stop, *ends) = self.s, loop.body.parameters, loop.body.yields
        count, number, position = s.apply(len, steps), Value(INT, "segment"), Value(INT, "step")
        length = s.apply(operator.add, s.apply(int, s.apply(math.sqrt, count)), 1)
        entering, leaving = ([Value(value.type, value.name) for value in carried] for _ in range(2))
        stops = [] if stop.holds(False) else [Value(BOOL, "stopped")]
        with s.inside(Scope()) as scope:
            start = s.apply(operator.mul, number, length)
            positions = s.apply(range, start, s.apply(min, s.apply(operator.add, start, length), count))
            first = Call((item,), constant(operator.getitem), (steps, position), (), Effect.PURE, loop.location)
            parameters = (position, *carried, *(Value(BOOL) for _ in stops))
            body = Block(parameters, (first, *loop.body.operations), (stop, *ends, *[stop] * len(stops)), loop.body.tag)
            s.append(Loop((*leaving, *stops), positions, (*entering, *[FALSE] * len(stops)), body, loop.location))
        segment = Block((number, *entering), tuple(scope.operations), ((*stops, FALSE)[0], *leaving))
        segments = s.apply(operator.floordiv, s.apply(operator.add, count, s.apply(operator.sub, length, 1)), length)
        return replace(loop, iterable=s.apply(range, segments), body=segment)


def in_segments(function: Function) -> tuple[Function, list[int]]:
    """`function` with no marks, and the tags of its segments, inner ones first."""
    segmenter = _Segmenter(function)
    return without_marks(rewrite(function, segmenter)), segmenter.tags
