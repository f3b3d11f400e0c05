"""Runs a recursive function as one loop, with its frames in a pool.

Its body is typed once, with a mark for each call of itself. That is then cut into *steps* at the marks, and at the
ends of the branches and loops around them. What one step computes and another needs is a field of the frame.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import CellType, CodeType

import numpy as np

from stadt.ir import traverse, types
from stadt.ir.nodes import NONE, UNDEFINED, Block, Call, Effect, If, Loop, Operation, Value, constant
from stadt.runtime.pools.forms import Misfit, Part, Pool
from stadt.specialise.builder import Scope
from stadt.specialise.context import Context, Environment
from stadt.specialise.control import carrying
from stadt.specialise.heap.facts import IsSame
from stadt.specialise.pools import columns, fields
from stadt.specialise.pools.state import ROW, site_of

_RESULT, _CALLER, _RESUME = "result", "caller", "resume"
_DONE = -1
_SPARE_FRAMES = 60  # of Python's limit, for whatever called the function
_Step = Callable[[Environment], list[Value]]  # gives the next step's number, and its frame


def recur(frame: int) -> None:
    """Marks a call of the function in this new frame. It is never emitted."""


@dataclass(frozen=True)
class _Recursion:
    pool: Pool
    actual: Sequence[Value]
    varying: set[int]
    base: Value  # the first frame
    depth: int  # how many functions were running when it began


def _push(s: Context, pool: Pool, actual: Sequence[Value], varying: set[int]) -> Value:
    frame = columns.allocate(s, (pool, Part.OBJECT))
    for position in sorted(varying):
        fields.store(s, pool, f"argument{position}", frame, actual[position])
    return frame


def _pop(s: Context, pool: Pool, frame: Value) -> Value:
    s.apply(operator.setitem, s.pools.counters, s.pools.counter((pool, Part.OBJECT)), frame)
    return fields.load(s, pool, _RESULT, frame)


def _is_same(s: Context, a: Value, b: Value) -> bool:
    """A closure from outside finds itself, and so its cells, by a longer path."""
    first, second = s.witnesses.seen.get(a), s.witnesses.seen.get(b)
    if first and second and a is not b and first.value is second.value and isinstance(first.value, CellType):
        s.witnesses.assume(IsSame(first.path, second.path))
        return True
    return a is b or (a.is_constant and a.type == b.type)


def _call_itself(s: Context, recursion: _Recursion, actual: Sequence[Value]) -> Value:
    pairs = enumerate(zip(actual, recursion.actual))
    if changed := {k for k, (a, b) in pairs if k not in recursion.varying and not _is_same(s, a, b)}:
        recursion.varying.update(changed)
        s.pools.schema.is_stale = True
    frame = _push(s, recursion.pool, actual, recursion.varying)
    frames = s.apply(operator.mul, s.apply(operator.sub, frame, recursion.base), len(s.frame.running) - recursion.depth)
    columns.require(s, s.apply(operator.lt, s.apply(operator.add, frames, _SPARE_FRAMES), s.pools.recursion_limit))
    if not s.scope.raised:
        s.emit(recur, [frame, constant(recursion.pool)], Effect.OBSERVE, NONE.type)
    s.pools.lacks_result |= not fields.form_of(s, recursion.pool, _RESULT)
    return _pop(s, recursion.pool, frame)


def call(
    s: Context, code: CodeType, actual: Sequence[Value], body: Callable[[Sequence[Value]], Value], is_again: bool
) -> Value:
    """What `body` gives for these arguments, if it may come to call `code` again."""
    pools = s.pools
    if code in pools.recursions:
        return _call_itself(s, pools.recursions[code], actual)
    if code not in pools.findings.recursive:
        if not is_again:
            return body(actual)
        pools.findings.recursive[code], pools.schema.is_stale = set(), True
        raise Misfit
    pool, varying = pools.schema.pool_at((code, site_of(s.location)), CodeType), pools.findings.recursive[code]
    base, frame = _push(s, pool, actual, varying), Value(ROW, "frame")
    pools.recursions[code], pools.has_recursed = _Recursion(pool, actual, varying, base, len(s.frame.running)), True
    while True:
        realised = len(s.realised)
        with s.inside(Scope(merges=True, repeats=True)) as scope:
            own = [fields.load(s, pool, f"argument{k}", frame) if k in varying else v for k, v in enumerate(actual)]
            fields.store(s, pool, _RESULT, frame, body(own))
        if not all(s.pool(value, None) for value in s.undo_changes(scope)):
            raise Misfit
        if not any(owner in s.scopes for owner in s.realised[realised:]):
            break
    del pools.recursions[code]
    if pools.lacks_result and not pools.schema.is_stale:
        raise Misfit
    if not pools.schema.is_stale:
        _Steps(s, pool, frame, scope.operations).run(base)
    return _pop(s, pool, base)


class _Steps:
    def __init__(self, s: Context, pool: Pool, frame: Value, operations: Sequence[Operation]) -> None:
        self.s, self.pool, self.frame, self.operations = s, pool, frame, operations
        self.local = traverse.defined_in(operations)
        self.made = {result: call for call in traverse.calls_in(operations) for result in call.results}
        self.kept: set[Value] = set()  # those that a later step needs
        self.counters: dict[Loop, Value] = {}
        self.steps: list[_Step] = []

    def run(self, base: Value) -> None:
        """Trial passes find what must be kept."""
        s = self.s
        columns.write(s, (self.pool, _RESUME), base, _DONE)
        count = None
        while count != len(self.kept):
            count = len(self.kept)
            with s.inside(Scope(merges=True)):
                self._take_step(NONE, [Value(ROW), Value(ROW)])
        carrying.repeat(s, None, [columns.index(s, 0), base], self._take_step)

    def _take_step(self, _: Value, carried: list[Value]) -> list[Value]:
        s, (number, frame) = self.s, carried
        self.steps = [lambda known: self._follow(self.operations, known, self._return)]

        def from_step(k: int) -> list[Value]:
            if k == len(self.steps):
                return [UNDEFINED, UNDEFINED]
            is_next = s.apply(bool, s.apply(operator.eq, number, k))
            return s.branch(is_next, lambda: self.steps[k]({self.frame: frame}), lambda: from_step(k + 1))

        following, frame = from_step(0)
        return [s.apply(bool, s.apply(operator.eq, following, _DONE)), following, frame]

    def _return(self, known: Environment) -> list[Value]:
        return [columns.read(self.s, (self.pool, name), known[self.frame]) for name in (_RESUME, _CALLER)]

    def _new_step(self, step: _Step) -> Value:
        self.steps.append(step)
        return columns.index(self.s, len(self.steps) - 1)

    def _value(self, value: Value, known: Environment) -> Value:
        if value in known or value not in self.local:
            return known.get(value, value)
        call, s = self.made.get(value), self.s
        if call and (call.effect in (Effect.VIEW, Effect.BUILD) or traverse.is_one_of(call, (range, np.shape))):
            operands = tuple(self._value(operand, known) for operand in call.arguments)
            known[value] = Value(value.type, value.name)
            s.append(replace(call, results=(known[value],), arguments=operands))
        elif types.is_numeric(value.type):
            self.kept.add(value)
            self._admit(value)
            known[value] = fields.load(s, self.pool, value, known[self.frame])
            known[value].type, known[value].name = value.type, value.name
        else:
            raise Misfit
        return known[value]

    def _admit(self, value: Value) -> None:
        """Arrays share pools that outlast this attempt, since they may be merged with others."""
        schema, like = self.s.pools.schema, Value(value.type)
        if isinstance(value.type, types.Array):
            shared = value.type.dtype, len(value.type.shape)
            fields.admit(self.s, self.pool, shared, like)
            schema.widen(self.pool, value, self.pool.forms[shared])
        fields.admit(self.s, self.pool, value, like)

    def _keep(self, targets: Sequence[Value], sources: Sequence[Value], known: Environment) -> None:
        pairs = [(a, self._value(b, known)) for a, b in zip(targets, sources) if a in self.kept and not b.is_undefined]
        for target, source in pairs:
            self._admit(target)
            fields.store(self.s, self.pool, target, known[self.frame], source)

    def _is_cut(self, operation: Operation) -> bool:
        marks = (call for call in traverse.calls_in([operation]) if call.function is recur)
        return any(mark.arguments[1].holds(self.pool) for mark in marks)

    def _follow(self, operations: Sequence[Operation], known: Environment, then: _Step) -> list[Value]:
        s = self.s
        for position, operation in enumerate(operations):
            if self._is_cut(operation):
                rest = self._new_step(lambda later: self._follow(operations[position + 1 :], later, then))  # noqa: B023
                return self._cut(operation, known, rest)
            for value in traverse.free_values((operation,)):
                self._value(value, known)
            s.append(traverse.substitute(Block((), (operation,), ()), known).operations[0])
            if isinstance(operation, Call) and operation.results[0].is_undefined:
                s.scope.raised = True
                return [UNDEFINED, UNDEFINED]
            known.update(zip(operation.results, operation.results))
            self._keep(operation.results, operation.results, known)
            for result in operation.results:
                if result in self.kept and types.shape_of(result.type):
                    del known[result]  # from here on it is the copy in the frame
        return then(known)

    def _cut(self, operation: Operation, known: Environment, rest: Value) -> list[Value]:
        s = self.s
        if isinstance(operation, Call):
            callee = self._value(operation.arguments[0], known)
            columns.write(s, (self.pool, _RESUME), callee, rest)
            columns.write(s, (self.pool, _CALLER), callee, known[self.frame])
            return [columns.index(s, 0), callee]
        if isinstance(operation, Loop):
            return self._loop(operation, known, rest)
        assert isinstance(operation, If)

        def arm(block: Block) -> Callable[[], list[Value]]:
            return lambda: self._follow(
                block.operations, dict(known), self._jump(operation.results, block.yields, rest)
            )

        return s.branch(self._value(operation.condition, known), arm(operation.then), arm(operation.otherwise))

    def _jump(self, targets: Sequence[Value], sources: Sequence[Value], step: Value) -> _Step:
        def jump(known: Environment) -> list[Value]:
            self._keep(targets, sources, known)
            return [step, known[self.frame]]

        return jump

    def _loop(self, loop: Loop, known: Environment, rest: Value) -> list[Value]:
        s, (item, *carried), (stop, *following) = self.s, loop.body.parameters, loop.body.yields
        trips = self.counters.setdefault(loop, Value(types.INT, "trips"))
        self.local.add(trips)

        def again(known: Environment) -> list[Value]:
            more = s.apply(operator.add, self._value(trips, known), 1)
            leave, repeat = (
                self._jump(loop.results, following, rest),
                self._jump([trips, *carried], [more, *following], top),
            )
            return s.branch(self._value(stop, known), lambda: leave(dict(known)), lambda: repeat(dict(known)))

        def iteration(known: Environment) -> list[Value]:
            if loop.iterable is not None:
                known[item] = s.apply(operator.getitem, self._value(loop.iterable, known), self._value(trips, known))
                self._keep([item], [item], known)
            return self._follow(loop.body.operations, known, again)

        def test(known: Environment) -> list[Value]:
            if loop.iterable is None:
                return iteration(known)
            is_left = s.apply(operator.lt, self._value(trips, known), s.apply(len, self._value(loop.iterable, known)))
            leave = self._jump(loop.results, carried, rest)
            return s.branch(is_left, lambda: iteration(dict(known)), lambda: leave(dict(known)))

        top = self._new_step(test)
        return self._jump([trips, *carried], [constant(0), *loop.initial], top)(known)
