"""Unrolls a loop whose types may depend on the position.

A loop over a container is unrolled, and so is a short one over a range or an array that uses a container.
If it runs over numbers, and its body turns out long and keys no container by position, the rest stays a loop.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stadt.ir import traverse, types
from stadt.ir.nodes import FALSE, TRUE, Loop, Operation, Value, constant
from stadt.ir.types import Record
from stadt.runtime import language
from stadt.runtime.origins import is_ours
from stadt.runtime.pools.forms import Misfit
from stadt.specialise import sizes
from stadt.specialise.builder import Contents
from stadt.specialise.context import Context
from stadt.specialise.control import counting, iterators, outlining
from stadt.specialise.control.carrying import Body
from stadt.specialise.control.iterators import Indexed
from stadt.specialise.heap import layouts, tables

Drain = Callable[[Value, list[Value]], list[Value]]  # runs the loop over an iterator
_MOST_OPERATIONS, _MOST_ITERATIONS, _MOST_REPEATED, _MOST_WITH_LOOPS = 10_000, 16, 150, 600
_MOST_PAIRS = 200  # iterations of a loop over a container, counting those of the unrolled loops in it
_KEYING = (operator.getitem, operator.setitem, getattr, setattr, language.is_in)


@dataclass(frozen=True)
class Purpose:
    """Of a loop's body. A generator's loop has that of the loop that reads it."""

    is_rule: bool
    used: Sequence[Value]


@dataclass
class Plan:
    iterable: Value
    source: Indexed
    count: int  # the most iterations; fewer if the source's length is not constant
    watched: dict[Value, Contents] | None  # if the rest may stay a loop, the objects as they were
    may_dispatch: bool = False
    is_keyed: bool = False
    is_rule: bool = False


def purpose_of(s: Context, loop: Loop, used: Sequence[Value]) -> Purpose:
    if s.consumers and any(call.function is language.hand_over for call in traverse.calls_in([loop])):
        purpose: Purpose = s.consumers[-1].purpose
        return purpose
    return Purpose(s.trusted or (s.location is not None and is_ours(s.location.file)), used)


def _is_container(s: Context, value: Value) -> bool:
    if isinstance(value.type, Record):
        return not types.is_inert(value.type) and value.type.cls is tuple
    witness = s.readable(value, by_location=True)
    return bool(s.made_by(value, language.make_list, language.make_dict) or (witness and type(witness.value) is list))


def plan(s: Context, iterable: Value, source: Indexed, purpose: Purpose) -> Plan | None:
    if s.emitted > _MOST_OPERATIONS or any(iterators.is_pooled(s, value) for value in source.sources):
        return None
    containers = [v for v in source.sources if not iterators.is_counted(v) and not iterators.is_packed(s, v)]
    length = s.apply(len, containers[0]) if containers and not source.length.is_constant else source.length
    if not (containers or purpose.is_rule) and any(map((axes := sizes.as_pinned(s, length)).holds, s.ranks.values())):
        return Plan(iterable, replace(source, length=axes), axes.constant, None)  # its positions may choose axes
    if not length.is_constant or (length.constant > _MOST_ITERATIONS and not containers):
        return None
    if purpose.is_rule:
        return Plan(iterable, source, length.constant, None, is_rule=True)
    if not containers and not any(_is_container(s, value) for value in purpose.used):
        return None
    can_roll = all(iterators.is_counted(v) or tables.could_copy(s, v) for v in source.sources)
    objects = {v: s.virtuals[v].contents for v in outlining.reachable(s, purpose.used) if v in s.virtuals}
    may_dispatch = bool(containers) and s.options.outline and not s.consumers
    return Plan(iterable, source, length.constant, objects if can_roll else None, may_dispatch)


def _rolled(s: Context, plan: Plan, carried: list[Value], body: Body) -> list[Value] | None:
    """A loop over all but the first item."""
    if not all(iterators.is_counted(v) or tables.on_entry(s, v) for v in plan.source.sources):
        return None
    source = iterators.indexed(s, plan.iterable)
    return counting.subscripting(s, source, s.apply(range, 1, source.length), carried, body, lambda _: False)


def _holds_numbers(s: Context, value: Value) -> bool:
    """Whether what a position selects from `value` would be typed in a loop too."""
    return types.is_numeric(value.type) or tables.could_copy(s, value)


def follow_positions(s: Context, callee: Value, args: Sequence[Value], result: Value) -> None:
    """Note what a call makes of an unrolled loop's position."""
    plans = [plan for value in args for plan in s.positions.get(value, ())]
    if not plans:
        return
    is_method = callee in s.virtuals and any(_is_container(s, part) for part in s.virtuals[callee].parts[1:2])
    is_key = any(map(callee.holds, _KEYING)) and not _holds_numbers(s, args[0])
    if (is_key and args[0] not in s.positions) or (is_method and not result.holds(None)):
        for plan in plans:
            plan.is_keyed = True
    if result not in args and s.frozen(result) is not None and (result.is_constant or isinstance(result.type, Record)):
        s.positions[result] = plans


def _is_worth_repeating(s: Context, plan: Plan, size: int) -> bool:
    """After the first iteration, which took `size` operations."""
    if plan.watched is None or plan.is_keyed or plan.count < 3 or size * (plan.count - 1) <= _MOST_REPEATED:
        return True
    now = {value: s.virtuals[value].contents for value in plan.watched if value in s.virtuals}
    grown = {value: contents for value, contents in now.items() if not contents.has_form_of(plan.watched[value])}
    return not all(layouts.layout_for(s, value, [contents]) for value, contents in grown.items())


def _is_too_long(s: Context, plan: Plan, position: int, latest: list[Operation], inner: int) -> bool:
    """Whether to dispatch the remaining iterations over a container, so that the loops in them are compiled once.

    The last iteration came to the operations in `latest`, and unrolled `inner` iterations of its own.
    """
    left = plan.count - position
    if not plan.may_dispatch or left < 3 or not s.is_unstaged:
        return False
    if inner * left > _MOST_PAIRS and len(latest) * left > _MOST_OPERATIONS // 4:
        return True
    if any(scope.repeats for scope in s.scopes):
        return False
    return len(latest) * left > _MOST_WITH_LOOPS and any(isinstance(operation, Loop) for operation in latest)


def unroll(s: Context, plan: Plan, carried: list[Value], body: Body, by_iterator: Drain) -> list[Value]:
    source, stop, latest, inner = plan.source, FALSE, list[Operation](), 0
    lists = {v: s.apply(len, v) for v in source.sources if types.class_of(v.type) is list}

    def finish(carried: list[Value]) -> list[Value]:
        source.finish(s)
        return [TRUE, *carried]

    def proceed(position: int, carried: list[Value]) -> list[Value]:
        changed = [v for v, length in lists.items() if not iterators.has_length(s, v, length)]
        if s.is_pooling and any([s.pool(value, None) for value in changed]):
            s.pools.schema.is_stale = True  # the next attempt will not unroll this loop
            raise Misfit
        if plan.iterable in changed:
            return [TRUE, *by_iterator(s.apply(language.iterate_from, plan.iterable, position), carried)]
        for value in changed:
            s.apply(language.require_length, value, lists[value])
        if position == plan.count:
            return finish(carried)
        if _is_too_long(s, plan, position, latest, inner):
            rest = s.apply(itertools.islice, iterators.made(s, plan.iterable), position, None)
            return [TRUE, *by_iterator(rest, carried)]
        may_roll = position == 1 and not _is_worth_repeating(s, plan, len(latest))
        if may_roll and (results := _rolled(s, plan, carried, body)) is not None:
            return [TRUE, *results]
        is_left = TRUE if source.length.is_constant else s.apply(operator.lt, position, source.length)
        return s.branch(is_left, lambda: body(_item(s, plan, position), carried), lambda: finish(carried))

    for position in range(plan.count + 1):
        if (stop.is_constant and stop.constant) or s.scope.raised:
            break
        start, before = len(s.scope.operations), s.unrolled
        stop, *carried = s.branch(stop, lambda: [TRUE, *carried], lambda: proceed(position, carried))  # noqa: B023
        latest, inner = list(traverse.walk(s.scope.operations[start:])), s.unrolled - before
        s.unrolled += not plan.is_rule
    return carried


def _item(s: Context, plan: Plan, position: int) -> Value:
    item = plan.source.item(constant(position))
    if plan.watched is not None and not position:
        parts = (v for v in outlining.reachable(s, [item]) if v.is_constant or v in s.virtuals)
        s.positions.update({part: [plan] for part in parts})
    return item
