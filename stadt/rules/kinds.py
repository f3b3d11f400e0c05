"""The kinds of rule, and the table of them.

A rule is plain NumPy that goes through the front end like a user's code. Its signature says which
arguments it handles: a call that does not fit is refused if it meets an active number. Each carries
a sample call, which one test runs through every mode and back end.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from types import BuiltinFunctionType
from typing import Any, TypeVar

import numpy as np

Array = Any
Products = tuple[Array, ...]
_F = TypeVar("_F", bound=Callable[..., Any])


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


def sample(*arrays: Any, before: tuple[Any, ...] = (), rest: tuple[Any, ...] = (), **keywords: Any) -> Sample:
    """The call `function(*before, *arrays, *rest, **keywords)`."""
    return Sample(arrays, rest, keywords, before)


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

PRIMITIVES: dict[Any, Primitive] = {}
COMPOSITES: dict[Any, Callable[..., Any]] = {}
DISPATCHED: dict[Any, Callable[..., Any]] = {}
SAMPLES: dict[Any, tuple[Sample, ...]] = {}


def can_have_rule(function: Any) -> bool:
    """Whether `function` can be looked up without running a `__hash__` of the user's."""
    cls: Any = type(function)
    return cls.__hash__ is object.__hash__ or cls is BuiltinFunctionType


def has_rule(function: Any) -> bool:
    return can_have_rule(function) and (function in PRIMITIVES or function in COMPOSITES)


def _declare(
    table: dict[Any, Any], functions: tuple[Any, ...], samples: Any, make: Callable[[Any], Any]
) -> Callable[[_F], _F]:
    def register(rule: _F) -> _F:
        for function in functions:
            table[function] = make(rule)
            given = (samples,) if isinstance(samples, Sample) else tuple(samples)
            SAMPLES[function] = SAMPLES.get(function, ()) + given
        return rule

    return register


def elementwise(*functions: Any, at: tuple[Any, ...] | None, selects: bool = False) -> Callable[[_F], _F]:
    """`at` is a point where the function is smooth."""
    return _declare(PRIMITIVES, functions, Sample(at) if at else (), lambda rule: Elementwise(rule, selects))


def linear(
    *functions: Any,
    samples: Any,
    operands: int | None = 1,
    shape: Shape = Shape.RANK,
    memory: Memory = Memory.NEW,
    mixes: bool = False,
) -> Callable[[_F], _F]:
    return _declare(PRIMITIVES, functions, samples, lambda rule: Linear(rule, operands, shape, memory, mixes))


def general(
    *functions: Any,
    tangent: Callable[..., Array],
    samples: Any,
    operands: int = 1,
    shape: Shape = Shape.RANK,
    selects: bool = False,
    saturates: bool = False,
) -> Callable[[_F], _F]:
    """Decorates the pullback."""
    return _declare(
        PRIMITIVES, functions, samples, lambda rule: General(tangent, rule, operands, shape, selects, saturates)
    )


def write(*functions: Any, overwrites: bool = False) -> Callable[[_F], _F]:
    return _declare(PRIMITIVES, functions, (), lambda rule: Write(rule, overwrites))


def composite(*functions: Any, samples: Any = ()) -> Callable[[_F], _F]:
    """An equivalent in simpler functions. It returns NotImplemented, before any effect, for what it cannot do.

    A function may have a primitive rule too, which then takes the calls that fit it.
    """
    return _declare(COMPOSITES, functions, samples, lambda rule: rule)


def when_dispatched(*functions: Any) -> Callable[[_F], _F]:
    """A composite that comes before the other rules, in a dispatched call or one on a trimmed array."""
    return _declare(DISPATCHED, functions, (), lambda rule: rule)


def constant(*functions: Any, shape: Shape = Shape.RANK, reads_values: bool = True) -> None:
    PRIMITIVES.update(dict.fromkeys(functions, Constant(shape, reads_values)))


def static(*functions: Any) -> None:
    PRIMITIVES.update(dict.fromkeys(functions, Static()))


def with_method(function: Any) -> tuple[Any, ...]:
    """A NumPy function, and the methods of arrays and scalars that have its name."""
    methods = (getattr(cls, function.__name__, None) for cls in (np.ndarray, np.generic))
    return function, *filter(callable, methods)


def from_source(*functions: Any, samples: Any) -> None:
    """A library's Python that is known to compile as it is. This declares no rule, only samples to prove it."""
    SAMPLES.update(dict.fromkeys(functions, (samples,) if isinstance(samples, Sample) else tuple(samples)))
