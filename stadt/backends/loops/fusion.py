"""Joins sweeps, so that an array is used while its element is still in a register.

Each sweep sinks as far as it can, with the scalars that are computed from it, and takes in later sweeps of its shape.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from stadt.backends.loops.statements import (
    Accumulate,
    Assign,
    Body,
    Footprint,
    Statement,
    Store,
    Sweep,
    bodies_of,
    walk,
)
from stadt.backends.loops.terms import AXES, Expr, Load, Op, Var, slope

_MOST_STATEMENTS, _MOST_WAITING = 300, 48
Permission = Callable[[Sweep, Sweep], bool]


@dataclass(eq=False)
class _Waiting:
    statement: Sweep | Assign
    footprint: Footprint
    after: set[_Waiting]  # all that must run before it


def is_scatter(statement: Statement) -> bool:
    """Whether it may write one element twice, other than by reducing along whole axes."""
    if not isinstance(statement, (Store, Accumulate)) or not statement.repeats:
        return False
    place = statement.target
    assert isinstance(place, Load)
    strides = [slope(place.index, axis) for axis in AXES if axis in place.index.variables]
    return isinstance(statement, Store) or place.pointer.is_tangled or None in strides


def _can_join(first: _Waiting, second: _Waiting, allows: Permission) -> bool:
    a, b, earlier, later = first.footprint, second.footprint, first.statement, second.statement
    return (
        isinstance(earlier, Sweep)
        and isinstance(later, Sweep)
        and earlier.shape == later.shape
        and not (a.reads.keys() | a.writes.keys()).isdisjoint(b.reads.keys() | b.writes.keys())
        and not any(first in other.after for other in second.after)
        and len(earlier.body) + len(later.body) <= _MOST_STATEMENTS
        and a.can_interleave_with(b)
        and not (a.may_fail or b.may_fail or any(map(is_scatter, (*earlier.body, *later.body))))
        and allows(earlier, later)
    )


class _Scheduler:
    def __init__(self, allows: Permission) -> None:
        self.allows = allows
        self.done: Body = []
        self.waiting: list[_Waiting] = []

    def run(self, item: _Waiting) -> None:
        if item in self.waiting:
            self.waiting.remove(item)
            for earlier in [other for other in self.waiting if other in item.after]:
                self.run(earlier)
            self.done.append(_forwarded(item.statement) if isinstance(item.statement, Sweep) else item.statement)

    def _conflicting(self, footprint: Footprint) -> list[_Waiting]:
        return [item for item in self.waiting if item.footprint.conflicts_with(footprint)]

    def add(self, statement: Statement) -> None:
        if not (self.waiting or isinstance(statement, Sweep)):
            self.done.append(statement)
            return
        footprint = Footprint([statement])
        direct = self._conflicting(footprint)
        if not (isinstance(statement, Sweep) or (isinstance(statement, Assign) and direct)):
            for item in direct:
                self.run(item)
            self.done.append(statement)
            return
        new = _Waiting(statement, footprint, set(direct).union(*[item.after for item in direct]))
        for item in self.waiting[::-1]:
            if new not in item.after and _can_join(item, new, self.allows):
                self._join(item, new)
        self.waiting.append(new)
        if len(self.waiting) > _MOST_WAITING:
            self.run(self.waiting[0])

    def _join(self, item: _Waiting, new: _Waiting) -> None:
        first, second = item.statement, new.statement
        assert isinstance(first, Sweep) and isinstance(second, Sweep)
        new.statement = Sweep(first.shape, [*first.body, *second.body], location=first.location)
        new.footprint, new.after = Footprint([new.statement]), (new.after | item.after) - {item}
        self.waiting.remove(item)
        for other in self.waiting:
            if item in other.after:
                other.after = (other.after | {new} | new.after) - {item}


def _forwarded(sweep: Sweep) -> Sweep:
    """Read what has just been stored from its variable, which may leave the array unused."""
    held: dict[Expr, Expr] = {}
    body: Body = []

    def named(value: Expr, like: Statement) -> Expr:
        if value.number is None and not isinstance(value, Var):
            body.append(Assign(variable := Var(value.dtype), value, location=like.location))
            return variable
        return value

    for statement in sweep.body:
        if isinstance(statement, Accumulate) and isinstance(place := statement.target, Load) and not statement.repeats:
            before = named(held.get(place, place), statement)
            is_first = before.number == 0 and statement.operation == "add"
            total = statement.value if is_first else Op(statement.operation, place.dtype, before, statement.value)
            statement = Store(place, total, location=statement.location)
        if isinstance(statement, Store) and not statement.repeats:
            statement.value = held[statement.target] = named(statement.value, statement)
        elif isinstance(statement, Assign) and isinstance(statement.value, Load):
            statement.value = held.get(statement.value, statement.value)
        body.append(statement)
    return Sweep(sweep.shape, body, location=sweep.location)


def fuse(body: Body, allows: Permission = lambda first, second: True) -> None:
    for block in [body, *(inner for s in walk(body) if not isinstance(s, Sweep) for inner in bodies_of(s))]:
        if any(isinstance(statement, Sweep) for statement in block):
            scheduler = _Scheduler(allows)
            for statement in block:
                scheduler.add(statement)
            while scheduler.waiting:
                scheduler.run(scheduler.waiting[0])
            block[:] = scheduler.done
