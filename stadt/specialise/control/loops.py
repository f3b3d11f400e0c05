"""Specialises loops: unrolled over known containers, counted over ranges and arrays, fused, or else by iterator.

A loop that starts with values of unknown type is outlined, so that it is dispatched once and not at
every operation.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

from stadt.ir import traverse, types
from stadt.ir.nodes import FALSE, NONE, TRUE, UNDEFINED, Block, Call, Effect, If, Loop, Operation, Value, constant
from stadt.ir.types import Instance, Record, Unknown
from stadt.rules.standard import pooled
from stadt.runtime import language, traps
from stadt.runtime.marks import checkpoint_this_loop, checkpointed
from stadt.runtime.origins import is_ours
from stadt.runtime.transactions import abandon
from stadt.specialise.builder import PENDING, Scope
from stadt.specialise.context import Context, Environment, look_up
from stadt.specialise.control import carrying, counting, exceptions, fusing, iterators, outlining, unrolling
from stadt.specialise.control.carrying import Body
from stadt.specialise.control.counting import Rejects
from stadt.specialise.heap.containers import handles
from stadt.specialise.pools import choices, choosing

_MOST_DYNAMIC = 6


@handles(checkpointed)
def _mark(s: Context, steps: Value) -> Value | None:
    return s.emit(checkpointed, [steps], Effect.PURE, Instance(range)) if types.class_of(steps.type) is range else None


@handles(checkpoint_this_loop)
def _mark_inside(s: Context) -> Value:
    return s.emit(checkpoint_this_loop, [], Effect.OBSERVE, NONE.type)


def _body_of(s: Context, loop: Loop, environment: Environment) -> Body:
    location = s.location
    is_named = not (location and is_ours(location.file) and s.trusted)

    def body(item: Value, values: list[Value]) -> list[Value]:
        for parameter, value in zip(loop.body.parameters, (item, *values)):
            if is_named and value.name is None and not value.is_constant and not value.is_undefined:
                value.name = parameter.name
            environment[parameter] = value
        yields = s.run(loop.body, environment)
        s.location = location
        return yields

    return body


def _extended(s: Context, loop: Loop, carried: list[Value]) -> list[Value]:
    lists = {p: v for p, v in zip(loop.body.parameters[1:], carried) if s.made_by(v, language.make_list)}
    sums = (
        call for call in traverse.calls_in([loop] if lists else []) if call.function in (operator.add, operator.iadd)
    )
    return [lists[value] for call in sums for value in call.arguments if value in lists]


def run_loop(s: Context, loop: Loop, environment: Environment) -> list[Value]:
    source = environment.get(loop.iterable) if loop.iterable and s.is_pooling else None
    if source is None or (choice := iterators.choice_in(s, source)) is None:
        return _run_loop(s, loop, environment)

    def over(option: Value) -> Value:
        if option.holds(None):
            return s.apply(abandon)
        chosen = {loop.iterable or source: iterators.with_option(s, source, choice, option)}
        return s.record(run_loop(s, loop, environment | chosen))

    results = s.items(choices.split(s, choice, over))
    return [UNDEFINED] * len(loop.results) if results is None else results


def _run_loop(s: Context, loop: Loop, environment: Environment) -> list[Value]:
    carried, body = look_up(loop.initial, environment), _body_of(s, loop, environment)
    free = traverse.free_values((loop,))
    used = look_up(free, environment)
    iterable = None if loop.iterable is None else environment.get(loop.iterable, loop.iterable)
    if iterable and (guarded := s.made_by(iterable, traps.guarded)):
        return exceptions.guarded_loop(s, guarded.parts[0], guarded.parts[1], carried, body)
    iterable = iterable and iterators.respelled(s, iterable)
    source = (
        iterators.indexed(s, iterable)
        if iterable and not s.frame.skips_inference and iterators.is_indexable(s, iterable)
        else None
    )
    purpose = unrolling.purpose_of(s, loop, used)
    s.extended.update(_extended(s, loop, carried))

    def by_iterator(iterator: Value, values: list[Value]) -> list[Value]:
        return _drain(s, loop, environment, iterator, values)

    if iterable and source and (plan := unrolling.plan(s, iterable, source, purpose)):
        return unrolling.unroll(s, plan, carried, body, by_iterator)
    may_outline = _may_outline(s, loop) and loop.body.tag != s.outlined
    is_trapped = _has_try(loop) and not s.speculation.has_begun
    if may_outline and (is_trapped or any(_is_unknown(s, value) for value in outlining.reachable(s, used))):
        return _outline(s, loop, dict(zip(free, used)))
    could_learn = may_outline and _could_learn_more(s, used)

    was_rejected = False

    def rejects(scope: Scope) -> bool:
        nonlocal was_rejected
        was_rejected = may_outline and _could_be_transaction(s, scope.operations)
        was_rejected |= may_outline and s.options.outlines_objects and _could_use_pools(s, scope.operations)
        return was_rejected or (could_learn and _count_dynamic(scope.operations) > 0)

    if iterable is None:
        results = carrying.repeat(s, None, carried, body, rejects, lambda: _peel_while(s, loop, environment, carried))
    elif types.class_of(iterable.type) is range:
        results = counting.counted(s, iterable, carried, body, rejects)
    elif source and all(
        iterators.is_counted(v) or iterators.is_pooled(s, v) or iterators.is_packed(s, v) for v in source.sources
    ):
        results = counting.subscripting(s, source, s.apply(range, source.length), carried, body, rejects)
        if results is None and s.is_pooling and types.class_of(iterable.type) is list:
            results = fusing.fuse(s, (constant(pooled.growing), [iterable], {}), carried, body, purpose)
    elif s.is_pooling and fusing.is_relay(loop) and (relayed := iterators.generator_in(s, iterable)):
        results = fusing.relay(s, relayed, carried, body)
    else:
        stream = iterators.stream_for(s, iterable) if not s.heap.forgotten or not could_learn else None
        results = stream and fusing.fuse(s, stream(), carried, body, purpose)
    if results is not None:
        return results
    if could_learn or (may_outline and was_rejected):
        return _outline(s, loop, dict(zip(free, used)))
    assert iterable is not None
    return by_iterator(s.apply(iter, iterators.made(s, iterable)), carried)


def _peel_while(s: Context, loop: Loop, environment: Environment, carried: list[Value]) -> list[Value]:
    """The rest of the loop goes inside the first test, which would otherwise merge the old types with the new."""
    operations, body = loop.body.operations, _body_of(s, loop, environment)

    def proceed(stop: Value, *values: Value) -> list[Value]:
        if s.scope.raised:
            return list(values)
        return s.branch(stop, lambda: list(values), lambda: carrying.repeat(s, None, list(values), body) or [])

    if not operations or not isinstance(test := operations[-1], If):
        return proceed(*body(NONE, carried))

    def through(arm: Block) -> list[Value]:
        own = dict(first)
        own.update(zip(test.results, s.run(arm, own)))
        return proceed(*look_up(loop.body.yields, own))

    environment.update(zip(loop.body.parameters, (NONE, *carried)))
    [condition] = s.run(Block((), operations[:-1], (test.condition,)), environment)
    first = dict(environment)  # the rest of the loop, in one arm, binds the same values anew
    return s.branch(condition, lambda: through(test.then), lambda: through(test.otherwise))


def _drain(s: Context, loop: Loop, environment: Environment, iterator: Value, carried: list[Value]) -> list[Value]:
    """Each item's type is unknown, so a body that does much with it is dispatched whole."""

    def repeat(body: Body, rejects: Rejects) -> list[Value] | None:
        def step(_: Value, values: list[Value]) -> list[Value]:
            item = s.apply(language.advance, iterator)
            ended = s.apply(operator.is_, item, language.EXHAUSTED)
            return s.branch(ended, lambda: [TRUE, *values], lambda: body(item, values))

        return carrying.repeat(s, None, carried, step, rejects)

    def outlined(item: Value, values: list[Value]) -> list[Value]:
        free = traverse.free_in(loop.body)
        used = dict(zip((*loop.body.parameters, *free), (item, *values, *look_up(free, environment))))
        stop, *outputs = outlining.outline(s, loop.body, used, "step", loop.location, splits=1)
        return [
            FALSE if loop.body.yields[0].holds(False) else s.emit(bool, [stop], Effect.OBSERVE, types.BOOL),
            *outputs,
        ]

    may_outline = _may_outline(s, loop) and outlining.is_in_users_code(s)
    results = repeat(
        _body_of(s, loop, environment), lambda scope: may_outline and _count_dynamic(scope.operations) > _MOST_DYNAMIC
    )
    return (repeat(outlined, lambda _: False) or []) if results is None else results


def _has_try(loop: Loop) -> bool:
    return any(call.function is traps.sprung for call in traverse.calls_in([loop]))


def _may_outline(s: Context, loop: Loop) -> bool:
    """One under a `try` has been outlined already, with the statement that it is in."""
    calls = list(traverse.calls_in([loop]))
    if not s.options.outline or s.trusted or any(call.function is language.hand_over for call in calls):
        return False
    tested = {call.arguments[0] for call in calls if call.function is traps.sprung}
    is_under_try = not tested <= traverse.defined_in([loop])
    return not tested or (not is_under_try and outlining.is_worth_outlining(s, Block((), (loop,), ())))


def _could_be_transaction(s: Context, operations: Sequence[Operation]) -> bool:
    """Whether a loop's only effects are stores, which it could put off if it were a function of its own."""
    if not s.options.callees_speculate or s.speculation.has_begun or not s.is_unstaged:
        return False
    stores = any(call.result in s.speculation.stores for call in traverse.calls_in(operations))
    return stores and s.speculation.is_repeatable(operations, but_for_stores=True)


def _could_use_pools(s: Context, operations: Sequence[Operation]) -> bool:
    is_plain = outlining.is_in_users_code(s) and s.is_unstaged and not s.consumers
    return is_plain and choosing.works_on_objects(operations) and not choosing.has_lasting_effect(operations)


def _outline(s: Context, loop: Loop, used: Environment) -> list[Value]:
    return outlining.outline(s, Block((), (loop,), loop.results, loop.body.tag), used, "loop", loop.location)


def _is_unknown(s: Context, value: Value) -> bool:
    return isinstance(value.type, Unknown) and not s.made_by(value, PENDING)


def _could_learn_more(s: Context, used: Sequence[Value]) -> bool:
    """Whether the user's loop has objects that could be looked into if it were dispatched."""
    if not outlining.is_in_users_code(s):
        return False
    real = (value for value in outlining.reachable(s, used) if value not in s.virtuals)
    return bool(s.heap.forgotten) or any(
        isinstance(v.type, (Instance, Record)) and not types.is_inert(v.type) and not s.readable(v, by_location=True)
        for v in real
    )


def _count_dynamic(operations: Sequence[Operation]) -> int:
    """How many operations are left to run time, on the paths that do not raise."""
    calls = [operation for operation in operations if isinstance(operation, Call)]
    if any(call.result.is_undefined for call in calls):
        return 0
    inner = sum(_count_dynamic(block.operations) for op in operations for block in traverse.blocks_of(op))
    return inner + sum(call.effect in (Effect.UNKNOWN, Effect.LOOKUP) for call in calls)
