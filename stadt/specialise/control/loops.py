"""Specialises loops: unrolled over known containers, counted over ranges and arrays, fused, or else by iterator.

A loop that starts with values of unknown type is outlined, so that it is dispatched once and not at
every operation.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stadt.errors import Location
from stadt.ir import traverse, types
from stadt.ir.nodes import FALSE, NONE, TRUE, Block, Call, Effect, If, Loop, Operation, Value, constant
from stadt.ir.types import Instance, Record, Unknown
from stadt.runtime import language, traps
from stadt.runtime.marks import checkpoint_this_loop, checkpointed
from stadt.runtime.origins import is_generated, is_ours
from stadt.specialise import sizes
from stadt.specialise.builder import PENDING, Scope
from stadt.specialise.control import carrying, fusing, iterators, outlining, regions, unrolling
from stadt.specialise.heap.containers import handles

if TYPE_CHECKING:
    from stadt.specialise.control.carrying import Body
    from stadt.specialise.control.iterators import Indexed
    from stadt.specialise.control.regions import Environment
    from stadt.specialise.specialiser import Specialiser

Rejects = Callable[[Scope], bool]
_MOST_PEELED, _MOST_DYNAMIC = 2, 6


@dataclass(frozen=True, eq=False)
class Outlined:
    """A loop as a function of its inputs. It has no plain form, so it is always dispatched."""

    loop: Loop
    used: Environment
    transfer: outlining.Transfer
    running: tuple[Any, ...]
    call_site: Location | None
    is_step: bool  # just one iteration, for which `used` has the body's parameters too
    __name__ = "loop"
    _is_code = _holds_only_code = True

    def specialise(self, s: Specialiser, args: Sequence[Value]) -> Value:
        s.outlined, s.running, s.call_site = self.loop, list(self.running), self.call_site
        s.location = self.loop.location and s.located(self.loop.location)
        for source, value in zip(self.transfer.inputs, args):
            value.name = None if value.is_constant else source.name
        own = self.transfer.open(s, args)
        environment = {source: own.get(value, value) for source, value in self.used.items()}
        results = regions.run(s, self.loop.body, environment) if self.is_step else run_loop(s, self.loop, environment)
        return s.record([*results, *(own[value] for value in self.transfer.moved)])


@handles(checkpointed)
def _mark(s: Specialiser, steps: Value) -> Value | None:
    return s.emit(checkpointed, [steps], Effect.PURE, Instance(range)) if types.class_of(steps.type) is range else None


@handles(checkpoint_this_loop)
def _mark_inside(s: Specialiser) -> Value:
    return s.emit(checkpoint_this_loop, [], Effect.OBSERVE, NONE.type)


def _body_of(s: Specialiser, loop: Loop, environment: Environment) -> Body:
    location = s.location
    is_named = not (location and is_ours(location.file) and s.trusted)

    def body(item: Value, values: list[Value]) -> list[Value]:
        for parameter, value in zip(loop.body.parameters, (item, *values)):
            if is_named and value.name is None and not value.is_constant and not value.is_undefined:
                value.name = parameter.name
            environment[parameter] = value
        yields = regions.run(s, loop.body, environment)
        s.location = location
        return yields

    return body


def _extended(s: Specialiser, loop: Loop, carried: list[Value]) -> list[Value]:
    lists = {p: v for p, v in zip(loop.body.parameters[1:], carried) if s.made_by(v, language.make_list)}
    sums = (
        call for call in traverse.calls_in([loop] if lists else []) if call.function in (operator.add, operator.iadd)
    )
    return [lists[value] for call in sums for value in call.arguments if value in lists]


def run_loop(s: Specialiser, loop: Loop, environment: Environment) -> list[Value]:
    carried, body = regions.look_up(loop.initial, environment), _body_of(s, loop, environment)
    free = traverse.free_values((loop,))
    used = regions.look_up(free, environment)
    iterable = None if loop.iterable is None else environment.get(loop.iterable, loop.iterable)
    iterable = iterable and iterators.respelled(s, iterable)
    source = (
        iterators.indexed(s, iterable)
        if iterable and not s.skips_inference and iterators.is_indexable(s, iterable)
        else None
    )
    purpose = unrolling.purpose_of(s, loop, used)
    s.extended.update(_extended(s, loop, carried))

    def by_iterator(iterator: Value, values: list[Value]) -> list[Value]:
        return _drain(s, loop, environment, iterator, values)

    if iterable and source and (plan := unrolling.plan(s, iterable, source, purpose)):
        return unrolling.unroll(s, plan, carried, body, by_iterator)
    may_outline = _may_outline(s, loop) and loop is not s.outlined
    if may_outline and any(_is_unknown(s, value) for value in outlining.reachable(s, used)):
        return _outline(s, loop, dict(zip(free, used)))
    could_learn = may_outline and _could_learn_more(s, used)

    def rejects(scope: Scope) -> bool:
        return could_learn and _count_dynamic(scope.operations) > 0

    if iterable is None:
        results = carrying.repeat(s, None, carried, body, rejects, lambda: _peel_while(s, loop, environment, carried))
    elif types.class_of(iterable.type) is range:
        results = counted(s, iterable, carried, body, rejects)
    elif source and all(iterators.is_counted(v) or iterators.is_packed(s, v) for v in source.sources):
        results = subscripting(s, source, s.apply(range, source.length), carried, body, rejects)
    else:
        stream = iterators.stream_for(s, iterable) if s.heap_is_clean or not could_learn else None
        results = stream and fusing.fuse(s, stream(), carried, body, purpose)
    if results is not None:
        return results
    if could_learn:
        return _outline(s, loop, dict(zip(free, used)))
    assert iterable is not None
    return by_iterator(s.apply(iter, iterators.made(s, iterable)), carried)


def subscripting(
    s: Specialiser, source: Indexed, steps: Value, carried: list[Value], body: Body, rejects: Rejects
) -> list[Value] | None:
    """None if the body may change the length of a list that the loop runs over."""
    lists = {v: s.apply(len, v) for v in source.sources if iterators.is_packed(s, v)}
    stays = True

    def step(position: Value, values: list[Value]) -> list[Value]:
        nonlocal stays
        stop, *outputs = body(source.item(position), values[1:])
        for value, length in lists.items():
            if not iterators.has_length(s, value, length):
                stays = False
                s.apply(language.require_length, value, length)  # once an iteration is peeled, there is no way back
        return [stop, stop if source.must_agree else FALSE, *outputs]

    def finish() -> list[Value]:
        source.finish(s)
        return []

    results = counted(s, steps, [FALSE, *carried], step, lambda scope: not stays or rejects(scope))
    if results is not None and source.must_agree:
        regions.branch(s, results[0], list, finish)
    return results and results[1:]


def counted(s: Specialiser, steps: Value, carried: list[Value], body: Body, rejects: Rejects) -> list[Value] | None:
    can_peel = sizes.bounds(s, steps) is not None
    return carrying.repeat(
        s, steps, carried, body, rejects, (lambda: _peel(s, steps, carried, body, 1)) if can_peel else None
    )


def _peel(s: Specialiser, steps: Value, carried: list[Value], body: Body, peeled: int) -> list[Value]:
    """The first iteration on its own, and then the loop over the rest."""
    found = sizes.bounds(s, steps)
    assert found is not None
    first = found[0] if types.class_of(found[0].type) is int else s.apply(int, found[0])
    rest = s.apply(range, s.apply(operator.add, first, found[2]), *found[1:])

    def proceed(values: list[Value]) -> list[Value]:
        again = (lambda: _peel(s, rest, values, body, peeled + 1)) if peeled < _MOST_PEELED else None
        return carrying.repeat(s, rest, values, body, peel=again) or []

    def start() -> list[Value]:
        stop, *values = body(first, carried)
        return values if s.scope.raised else regions.branch(s, stop, lambda: values, lambda: proceed(values))

    if sizes.runs_once(s, steps):
        return start()
    return regions.branch(s, s.apply(operator.gt, s.apply(len, steps), 0), start, lambda: carried)


def _peel_while(s: Specialiser, loop: Loop, environment: Environment, carried: list[Value]) -> list[Value]:
    """The rest of the loop goes inside the first test, which would otherwise merge the old types with the new."""
    operations, body = loop.body.operations, _body_of(s, loop, environment)

    def proceed(stop: Value, *values: Value) -> list[Value]:
        if s.scope.raised:
            return list(values)
        return regions.branch(s, stop, lambda: list(values), lambda: carrying.repeat(s, None, list(values), body) or [])

    if not operations or not isinstance(test := operations[-1], If):
        return proceed(*body(NONE, carried))

    def through(arm: Block) -> list[Value]:
        environment.update(zip(test.results, regions.run(s, arm, environment)))
        return proceed(*regions.look_up(loop.body.yields, environment))

    environment.update(zip(loop.body.parameters, (NONE, *carried)))
    [condition] = regions.run(s, Block((), operations[:-1], (test.condition,)), environment)
    return regions.branch(s, condition, lambda: through(test.then), lambda: through(test.otherwise))


def _drain(s: Specialiser, loop: Loop, environment: Environment, iterator: Value, carried: list[Value]) -> list[Value]:
    """Each item's type is unknown, so a body that does much with it is dispatched whole."""

    def repeat(body: Body, rejects: Rejects) -> list[Value] | None:
        def step(_: Value, values: list[Value]) -> list[Value]:
            item = s.apply(language.advance, iterator)
            ended = s.apply(operator.is_, item, language.EXHAUSTED)
            return regions.branch(s, ended, lambda: [TRUE, *values], lambda: body(item, values))

        return carrying.repeat(s, None, carried, step, rejects)

    def outlined(item: Value, values: list[Value]) -> list[Value]:
        free = traverse.free_in(loop.body)
        used = dict(zip((*loop.body.parameters, *free), (item, *values, *regions.look_up(free, environment))))
        stop, *outputs = _outline(s, loop, used, is_step=True)
        return [
            FALSE if loop.body.yields[0].holds(False) else s.emit(bool, [stop], Effect.OBSERVE, types.BOOL),
            *outputs,
        ]

    may_outline = _may_outline(s, loop) and _is_in_users_code(s)
    results = repeat(
        _body_of(s, loop, environment), lambda scope: may_outline and _count_dynamic(scope.operations) > _MOST_DYNAMIC
    )
    return (repeat(outlined, lambda _: False) or []) if results is None else results


def _may_outline(s: Specialiser, loop: Loop) -> bool:
    if not s.options.outline or s.trusted:
        return False
    return not any(call.function in (traps.attempt, language.hand_over) for call in traverse.calls_in([loop]))


def _is_in_users_code(s: Specialiser) -> bool:
    return s.location is not None and not is_ours(s.location.file) and not is_generated(s.location.file)


def _is_unknown(s: Specialiser, value: Value) -> bool:
    return isinstance(value.type, Unknown) and not s.made_by(value, PENDING)


def _could_learn_more(s: Specialiser, used: Sequence[Value]) -> bool:
    """Whether the user's loop has objects that could be looked into if it were dispatched."""
    if not _is_in_users_code(s):
        return False
    real = (value for value in outlining.reachable(s, used) if value not in s.virtuals)
    return not s.heap_is_clean or any(
        isinstance(v.type, (Instance, Record)) and not types.is_inert(v.type) and not s.readable(v) for v in real
    )


def _count_dynamic(operations: Sequence[Operation]) -> int:
    """How many operations are left to run time, on the paths that do not raise."""
    calls = [operation for operation in operations if isinstance(operation, Call)]
    if any(call.result.is_undefined for call in calls):
        return 0
    inner = sum(_count_dynamic(block.operations) for op in operations for block in traverse.blocks_of(op))
    return inner + sum(call.effect in (Effect.UNKNOWN, Effect.LOOKUP) for call in calls)


def _outline(s: Specialiser, loop: Loop, used: Environment, is_step: bool = False) -> list[Value]:
    transfer = outlining.pack(s, list(used.values()))
    outlined = Outlined(loop, used, transfer, tuple(s.running), s.call_site, is_step)
    returned, count = s.generic(constant(outlined), transfer.inputs, {}), len(loop.results) + is_step
    for position, value in enumerate(transfer.moved, count):
        s.receive(value, operator.getitem, [returned, constant(position)])
    return [s.emit(operator.getitem, [returned, constant(k)], Effect.LOOKUP) for k in range(count)]
