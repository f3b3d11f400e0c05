"""The statements of the loop IR, and what each touches."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from stadt.backends.loops.terms import Expr, Load, Pointer, Var, substituted
from stadt.errors import Location


@dataclass(eq=False)
class Statement:
    location: Location | None = field(default=None, kw_only=True)


Body = list[Statement]


@dataclass(eq=False)
class Assign(Statement):
    target: Var
    value: Expr


@dataclass(eq=False)
class Store(Statement):
    target: Load
    value: Expr
    repeats: bool = False  # its sweep may reach this element more than once


@dataclass(eq=False)
class Accumulate(Statement):
    """Combines `value` into `target`, in any order. Only here may additions be rearranged."""

    target: Var | Load
    operation: str
    value: Expr
    repeats: bool = False


@dataclass(eq=False)
class Invoke(Statement):
    """Calls a function by its symbol, or through an address. Without `touches`, it may do anything."""

    target: Var | None
    function: str | Expr
    arguments: tuple[Expr, ...]
    touches: tuple[tuple[Pointer, ...], tuple[Pointer, ...]] | None = None  # what it reads, and writes


@dataclass(eq=False)
class Fail(Statement):
    """Leaves for the procedure's cleanup, which is told `number` and up to two `values`."""

    condition: Expr
    number: int
    values: tuple[Expr, ...] = ()


@dataclass(eq=False)
class Allocate(Statement):
    target: Pointer
    shape: tuple[Expr, ...]
    holders: tuple[Pointer, ...] = ()  # may still point at what it gave in an earlier iteration
    owner: Var | None = None  # if set, the memory is an array object's, and this is that object


@dataclass(eq=False)
class If(Statement):
    condition: Expr
    body: Body
    otherwise: Body = field(default_factory=list)
    is_rare: bool = False


class Style(enum.Enum):
    PLAIN = enum.auto()
    UNROLLED = enum.auto()
    VECTOR = enum.auto()  # no iteration touches memory that another writes


@dataclass(eq=False)
class For(Statement):
    """`count` may be negative."""

    index: Var
    start: Expr
    step: Expr
    count: Expr
    body: Body
    style: Style = Style.PLAIN


@dataclass(eq=False)
class While(Statement):
    body: Body


@dataclass(eq=False)
class Break(Statement):
    pass


@dataclass(eq=False)
class Return(Statement):
    value: Expr


@dataclass(eq=False)
class Sweep(Statement):
    """Runs `body` at each point of `shape`, indexed by AXES. Only stores that repeat depend on the order.

    `corner` is set if it only adds to a slice: the place where the array begins, and where the slice does.
    """

    shape: tuple[Expr, ...]
    body: Body
    corner: tuple[Load, tuple[Expr, ...], tuple[int, ...]] | None = None  # with the array's shape between


@dataclass(eq=False)
class Parallel(Statement):
    """Runs `body` once for each `index` below `count`, on any threads."""

    index: Var
    count: Expr
    body: Body


@dataclass(frozen=True)
class Procedure:
    """A failure sets the three `failure` variables. `cleanup` runs last, either way."""

    name: str
    parameters: tuple[Var, ...]
    body: Body
    cleanup: Body = field(default_factory=list)
    failure: tuple[Var, ...] = ()


def bodies_of(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, (For, While, Sweep, Parallel)) else ()


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in bodies_of(statement):
            yield from walk(inner)


def operands_of(statement: Statement) -> tuple[Expr, ...]:
    """What it evaluates itself, apart from the pointer that it stores through."""
    match statement:
        case Assign() | Return():
            return (statement.value,)
        case Store(target, value) | Accumulate(target, _, value):
            return (target.index, value) if isinstance(target, Load) else (value,)
        case Invoke(_, function, arguments):
            return arguments if isinstance(function, str) else (function, *arguments)
        case Fail(condition, _, values):
            return condition, *values
        case Allocate(_, shape, holders):
            return *shape, *holders
        case If(condition):
            return (condition,)
        case For(_, start, step, count):
            return start, step, count
        case Sweep(shape):
            return shape
        case Parallel(_, count):
            return (count,)
    return ()


def targets_of(statement: Statement) -> tuple[Var, ...]:
    """The variables that it sets."""
    if isinstance(statement, (For, Parallel)):
        return (statement.index,)
    if isinstance(statement, Allocate) and statement.owner is not None:
        return statement.target, statement.owner
    target = getattr(statement, "target", None)
    return (target,) if isinstance(target, Var) else ()


def written_by(statement: Statement) -> Load | None:
    target = getattr(statement, "target", None)
    return target if isinstance(target, Load) else None


def with_replaced(body: Body, replacements: Mapping[Var, Expr]) -> Body:
    """A copy of the body of a sweep."""

    def copied(statement: Statement) -> Statement:
        if isinstance(statement, If):
            inner = with_replaced(statement.body, replacements)
            return replace(statement, condition=substituted(statement.condition, replacements), body=inner)
        if isinstance(statement, Fail):
            condition, *values = (substituted(value, replacements) for value in operands_of(statement))
            return replace(statement, condition=condition, values=tuple(values))
        assert isinstance(statement, (Assign, Store, Accumulate))
        target, value = substituted(statement.target, replacements), substituted(statement.value, replacements)
        return replace(statement, target=target, value=value)  # type: ignore[arg-type]

    return [*map(copied, body)]


Accesses = dict[Pointer, set[Expr | None]]  # the indices used, with None for any


class Footprint:
    """What statements use and change."""

    def __init__(self, body: Iterable[Statement]) -> None:
        self.uses: set[Var] = set()
        self.defines: set[Var] = set()
        self.reads: Accesses = {}
        self.writes: Accesses = {}
        self.may_fail = self.is_barrier = False
        for statement in walk(body):
            self._add(statement)

    def _add(self, statement: Statement) -> None:
        self.uses.update(*[operand.variables for operand in operands_of(statement)])
        self.defines.update(targets_of(statement))
        if isinstance(statement, Assign) and isinstance(statement.value, Load):
            self.reads.setdefault(statement.value.pointer, set()).add(statement.value.index)
        elif isinstance(statement, (Store, Accumulate)) and isinstance(place := statement.target, Load):
            self.uses.add(place.pointer)
            self.writes.setdefault(place.pointer, set()).add(None if statement.repeats else place.index)
        elif isinstance(statement, Invoke) and statement.touches is not None:
            for accesses, pointers in zip((self.reads, self.writes), statement.touches):
                for pointer in pointers:
                    accesses.setdefault(pointer, set()).add(None)
        elif isinstance(statement, Fail):
            self.may_fail = True
        elif isinstance(statement, (Invoke, Break, Return)):
            self.is_barrier = True

    def _clashes(self, other: Footprint) -> Iterator[bool]:
        """For each pair of accesses whose order matters, whether both are to the element of the same point."""
        for first, second in ((self.writes, other.reads), (self.writes, other.writes), (self.reads, other.writes)):
            for pointer, indices in first.items():
                for another, others in second.items():
                    if pointer.may_meet(another):
                        yield pointer is another and len(indices | others) == 1 and None not in indices

    def _is_seen_by_failure(self, other: Footprint) -> bool:
        return other.may_fail and (self.may_fail or not all(pointer.is_fresh for pointer in self.writes))

    def _is_ordered_with(self, other: Footprint) -> bool:
        return (
            self.is_barrier
            or other.is_barrier
            or not self.defines.isdisjoint(other.uses)
            or not other.defines.isdisjoint(self.uses)
            or not other.defines.isdisjoint(self.defines)
            or self._is_seen_by_failure(other)
            or other._is_seen_by_failure(self)
        )

    def conflicts_with(self, other: Footprint) -> bool:
        return self._is_ordered_with(other) or any(True for _ in self._clashes(other))

    def can_interleave_with(self, other: Footprint) -> bool:
        """Whether two sweeps of one shape may take turns, point by point."""
        return not self._is_ordered_with(other) and all(self._clashes(other))
