"""Loops over a range, or over the positions in what an iterable subscripts."""

from __future__ import annotations

import operator
from collections.abc import Callable

from stadt.ir import types
from stadt.ir.nodes import FALSE, Value
from stadt.runtime import language
from stadt.specialise import sizes
from stadt.specialise.builder import Scope
from stadt.specialise.context import Context
from stadt.specialise.control import carrying, iterators
from stadt.specialise.control.carrying import Body
from stadt.specialise.control.iterators import Indexed
from stadt.specialise.pools import columns, records

Rejects = Callable[[Scope], bool]
_MOST_PEELED = 2


def subscripting(
    s: Context, source: Indexed, steps: Value, carried: list[Value], body: Body, rejects: Rejects
) -> list[Value] | None:
    """None if the body may change the length of a list that the loop runs over."""
    rows = {v: s.apply(len, v) for v in source.sources if iterators.is_pooled(s, v)}
    lists = {v: s.apply(len, v) for v in source.sources if v not in rows and iterators.is_packed(s, v)}
    stays = True

    def step(position: Value, values: list[Value]) -> list[Value]:
        nonlocal stays
        resizes = s.pools.resizes.copy()
        stop, *outputs = body(source.item(position), values[1:])
        for value, length in rows.items():
            if resizes[pool := records.row_of(s, value)[0]] != s.pools.resizes[pool]:
                stays &= not source.may_grow
                columns.require(s, s.apply(operator.or_, stop, s.apply(operator.eq, s.apply(len, value), length)))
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
        s.branch(results[0], list, finish)
    return results and results[1:]


def counted(s: Context, steps: Value, carried: list[Value], body: Body, rejects: Rejects) -> list[Value] | None:
    can_peel = sizes.bounds(s, steps) is not None
    return carrying.repeat(
        s, steps, carried, body, rejects, (lambda: _peel(s, steps, carried, body, 1)) if can_peel else None
    )


def _peel(s: Context, steps: Value, carried: list[Value], body: Body, peeled: int) -> list[Value]:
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
        return values if s.scope.raised else s.branch(stop, lambda: values, lambda: proceed(values))

    if sizes.runs_once(s, steps):
        return start()
    return s.branch(s.apply(operator.gt, s.apply(len, steps), 0), start, lambda: carried)
