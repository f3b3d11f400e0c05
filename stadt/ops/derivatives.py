"""The kinds of derivative rule. A kind also gives the result's shape, and whose memory it has."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Array = Any
Products = tuple[Array, ...]


class Memory(enum.Enum):
    NEW = enum.auto()
    VIEW = enum.auto()
    EITHER = enum.auto()


class Shape(enum.Enum):
    """How the result's lengths follow from the arguments. Class, dtype and rank come from samples."""

    BROADCAST = enum.auto()
    AXES = enum.auto()  # each axis is one of the first argument's, or has length 1
    GIVEN = enum.auto()  # the argument called `shape`
    MATMUL = enum.auto()
    STACKED = enum.auto()  # the arguments, along a new first axis
    RANK = enum.auto()  # only the rank is known
    UNKNOWN = enum.auto()  # the rank or dtype depends on the data


@dataclass(frozen=True)
class Sample:
    """A call for the tests, differentiated in `arrays`.

    A tuple there stands for a random array of that shape, in (0.2, 0.9), and a list for a list of
    such things. Anything else is passed as it is.
    """

    arrays: tuple[Any, ...]
    rest: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)
    before: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Elementwise:
    """`products(d, out, *args)` is `d` times each partial, or None. Both modes use it."""

    products: Callable[..., Products]
    selects: bool = False  # it discards elements, as `where` does


@dataclass(frozen=True)
class Linear:
    """Linear in each of its first `operands` arguments. `transposes(g, *args)` gives their cotangents."""

    transposes: Callable[..., Products]
    operands: int | None  # None: all of them, jointly
    shape: Shape
    memory: Memory
    mixes: bool  # elements are weighted and summed, so a zero cotangent may be mere cancellation

    @property
    def is_product(self) -> bool:
        """Whether it sums products of its two operands' elements, with no signs."""
        return self.mixes and self.operands == 2 and self.shape is not Shape.BROADCAST


@dataclass(frozen=True)
class General:
    """`tangent(*tangents, out, *args)` and `pullback(g, out, *args)`, in the first `operands` arguments."""

    tangent: Callable[..., Array]
    pullback: Callable[..., Products]
    operands: int
    shape: Shape
    selects: bool
    saturates: bool  # an infinite element can leave the result finite


@dataclass(frozen=True)
class Write:
    """Changes its first argument, linearly in its last. `pullback(shadow, *args)` undoes that in the shadow."""

    pullback: Callable[..., Array]
    overwrites: bool


@dataclass(frozen=True)
class Constant:
    """Pure, with a result that is new and has no derivative."""

    shape: Shape
    reads_values: bool  # otherwise only classes, dtypes and shapes matter


@dataclass(frozen=True)
class Static:
    """Depends only on its arguments' classes, dtypes and ranks, so it is answered while compiling."""


Primitive = Elementwise | Linear | General | Write | Constant | Static
