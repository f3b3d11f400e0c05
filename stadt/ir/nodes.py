"""Structured SSA.

Each value is defined once and is visible to the rest of its block. A region has a single exit, at
its end: `break`, `continue` and `return` are flags that it yields, and `raise` is a call that
never returns. So the adjoint of a block is its operations' adjoints in reverse order, always.
"""

from __future__ import annotations

import enum
import itertools
from dataclasses import dataclass, field
from typing import Any

from stadt.errors import Location
from stadt.ir.types import NEVER, UNKNOWN, Const, Never, Type
from stadt.ops.record import UNDECLARED, Op, op_for
from stadt.ops.traits import Trait


@dataclass(eq=False, slots=True)
class Value:
    """Compared by identity. A constant needs no definition. The name is a hint for the reader."""

    type: Type = UNKNOWN
    name: str | None = None

    @property
    def is_constant(self) -> bool:
        return isinstance(self.type, Const)

    @property
    def is_undefined(self) -> bool:
        return isinstance(self.type, Never)

    @property
    def constant(self) -> Any:
        assert isinstance(self.type, Const)
        return self.type.value

    def holds(self, value: Any) -> bool:
        return isinstance(self.type, Const) and self.type.value is value


def constant(value: Any) -> Value:
    return Value(Const(value))


UNDEFINED = Value(NEVER)
NONE, TRUE, FALSE = constant(None), constant(True), constant(False)


class Effect(enum.Enum):
    """What a call does besides computing its result."""

    PURE = "pure"  # reads its arguments; an array result is new memory
    VIEW = "view"  # the result shares the first argument's memory
    MAYBE_VIEW = "maybe-view"  # a view or a copy, decided at run time
    WRITE = "write"  # writes to the first argument's memory
    BUILD = "build"  # makes an object that refers to its arguments
    LOAD = "load"  # returns a reference that existed when the function was entered
    OBSERVE = "observe"  # must run in order, but keeps and changes no number
    LOOKUP = "lookup"  # observes its arguments, and returns a reference from elsewhere
    MOVE = "move"  # stores or fetches references, and computes nothing from them
    UNKNOWN = "unknown"  # may do anything to whatever it can reach

    @property
    def is_droppable(self) -> bool:
        return self in _DROPPABLE

    @property
    def computes(self) -> bool:
        """Whether the result is a number or array derived from the arguments."""
        return self in _COMPUTING


_COMPUTING = frozenset({Effect.PURE, Effect.VIEW, Effect.MAYBE_VIEW})
_DROPPABLE = _COMPUTING | {Effect.BUILD, Effect.LOAD}
_tags = itertools.count()


def new_tag() -> int:
    return next(_tags)


@dataclass(frozen=True, eq=False, slots=True)
class Block:
    """`tag` survives rewriting. A block of the reverse pass `mirrors` the tag of the block that it undoes."""

    parameters: tuple[Value, ...]
    operations: tuple[Operation, ...]
    yields: tuple[Value, ...]
    tag: int = field(default_factory=new_tag)
    mirrors: int | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    """The last arguments are passed under `keywords`. Several results unpack what is returned."""

    results: tuple[Value, ...]
    callee: Value
    arguments: tuple[Value, ...]
    keywords: tuple[str, ...] = ()
    effect: Effect = Effect.UNKNOWN
    location: Location | None = None

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def function(self) -> Any:
        """The callee, or None if it is known only at run time."""
        return self.callee.constant if self.callee.is_constant else None

    @property
    def op(self) -> Op:
        """The record of the callee, however it is spelt."""
        type_ = self.callee.type
        return op_for(type_.value) if isinstance(type_, Const) else UNDECLARED

    def has(self, traits: Trait) -> bool:
        """Whether its operation has any of them."""
        return self.op.has(traits)

    @property
    def positional(self) -> tuple[Value, ...]:
        return self.arguments[: len(self.arguments) - len(self.keywords)]

    @property
    def named(self) -> dict[str, Value]:
        return dict(zip(self.keywords, self.arguments[len(self.positional) :]))


@dataclass(frozen=True, eq=False, slots=True)
class If:
    results: tuple[Value, ...]
    condition: Value
    then: Block
    otherwise: Block
    location: Location | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Loop:
    """The body takes `(item, *carried)` and yields `(stop, *carried)`. With no iterable, only `stop` ends it."""

    results: tuple[Value, ...]
    iterable: Value | None
    initial: tuple[Value, ...]
    body: Block
    location: Location | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Pullback:
    """Defines a closure over the values before it."""

    results: tuple[Value]
    body: Block
    location: Location | None = None


Operation = Call | If | Loop | Pullback


@dataclass(frozen=True, eq=False, slots=True)
class Function:
    """The arrays that are `apart` come from outside, but nothing else reaches their memory while it runs."""

    name: str
    body: Block
    location: Location | None = None
    apart: frozenset[Value] = frozenset()
