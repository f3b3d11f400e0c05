"""What is known about a value before it is computed. Every claim is exact, or else it is UNKNOWN."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stadt.runtime.devices import is_plain_array


@dataclass(frozen=True, slots=True)
class Size:
    """A length known only at run time: `max(symbol - less, 0)`. A wide size is never 1."""

    symbol: Hashable
    less: int = 0
    wide: bool = False


Dimension = int | Size
_symbols = itertools.count()


def new_size(wide: bool = False) -> Size:
    return Size(next(_symbols), 0, wide)


def is_wide(dimension: Dimension) -> bool:
    return dimension.wide if isinstance(dimension, Size) else dimension != 1


def _parts(size: Dimension) -> frozenset[Hashable]:
    merged = isinstance(size, Size) and isinstance(size.symbol, frozenset) and not size.less
    return size.symbol if merged else frozenset({size})  # type: ignore[union-attr, return-value]


def _broadcast_pair(a: Dimension, b: Dimension) -> Dimension:
    if a == b or b == 1 or (is_wide(a) and not (isinstance(b, int) and isinstance(a, Size))):
        return a
    return b if a == 1 or is_wide(b) else Size(_parts(a) | _parts(b))


def broadcast(*shapes: Sequence[Dimension]) -> tuple[Dimension, ...]:
    result: list[Dimension] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dimension in enumerate(shape, len(result) - len(shape)):
            result[axis] = _broadcast_pair(result[axis], dimension)
    return tuple(result)


def fills(part: Sequence[Dimension], whole: Sequence[Dimension]) -> bool:
    """Whether broadcasting `part` to `whole`, if it succeeds, stretches nothing."""
    return len(part) == len(whole) and all(p == w or is_wide(p) for p, w in zip(part, whole))


@dataclass(frozen=True, slots=True)
class Unknown:
    pass


@dataclass(frozen=True, slots=True)
class Never:
    """No value: a variable that is not set on this path, or the result of `raise`."""


_LITERALS = (int, float, complex, str, bytes, range, np.generic, np.dtype)


@dataclass(frozen=True, slots=True, eq=False)
class Const:
    """One immutable object, or a function, class or module."""

    value: Any

    def key(self) -> tuple[type, object]:
        cls: type = type(self.value)
        if cls is int:
            return cls, self.value
        # The repr keeps 0.0 apart from -0.0, and makes NaN equal to itself.
        return cls, repr(self.value) if isinstance(self.value, _LITERALS) else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.key() == other.key()

    def __hash__(self) -> int:
        return hash(self.key())


@dataclass(frozen=True, slots=True)
class Scalar:
    """A number of one of these exact classes. `size` is set if it is some array's length."""

    classes: frozenset[type]
    size: Size | None = None


@dataclass(frozen=True, slots=True)
class Array:
    """A CuPy array is typed as a NumPy array. `on_gpu` is exact for inputs alone: the back end follows the rest."""

    dtype: np.dtype[Any]
    shape: tuple[Dimension, ...]
    on_gpu: bool = field(default=False, compare=False)


@dataclass(frozen=True, slots=True)
class Record:
    """A tuple, namedtuple or slice whose items' types are known."""

    cls: type
    items: tuple[Type, ...]


@dataclass(frozen=True, slots=True)
class Instance:
    """Any other object of exactly this class."""

    cls: type


Type = Unknown | Never | Const | Scalar | Array | Record | Instance

UNKNOWN, NEVER = Unknown(), Never()
BOOL, INT = Scalar(frozenset({bool})), Scalar(frozenset({int}))
NUMBER_CLASSES = frozenset({bool, int, float, complex, *(np.dtype(c).type for c in "?bhilqBHILQefdgFDG")})
_LONGEST_RECORD = 16


def scalar(*classes: type) -> Scalar:
    return Scalar(frozenset(classes))


def type_of(value: Any) -> Type:
    """The type of a run-time value. It says which lengths are 1, and nothing else about sizes or contents."""
    cls = type(value)
    if value is None or value is ...:
        return Const(value)
    if cls in NUMBER_CLASSES:
        return scalar(cls)
    if is_plain_array(value) and value.dtype.kind in "biufc":
        shape = tuple(1 if n == 1 else new_size(wide=True) for n in value.shape)
        return Array(value.dtype, shape, cls is not np.ndarray)
    if cls is slice:
        return Record(slice, tuple(map(type_of, (value.start, value.stop, value.step))))
    if is_record(value):
        return Record(cls, tuple(map(type_of, value)))
    return Instance(cls)


def is_record(value: Any) -> bool:
    """Whether `value` is a short tuple or namedtuple that does not nest deeply."""
    return _is_record(value, 3)


def _is_record(value: Any, depth: int) -> bool:
    plain = type(value) is tuple or (issubclass(type(value), tuple) and hasattr(type(value), "_fields"))
    if not plain or len(value) > _LONGEST_RECORD or not depth:
        return False
    return all(_is_record(item, depth - 1) for item in value if type(item) is tuple and len(item) <= _LONGEST_RECORD)


def class_of(type_: Type) -> type | None:
    match type_:
        case Const(value):
            return type(value)
        case Scalar(classes) if len(classes) == 1:
            return next(iter(classes))
        case Array():
            return np.ndarray
        case Record(cls) | Instance(cls):
            return cls
    return None


def widen(type_: Type) -> Type:
    """`type_` without its constant value."""
    if isinstance(type_, Const) and type(type_.value) in NUMBER_CLASSES:
        return scalar(type(type_.value))
    return Instance(type(type_.value)) if isinstance(type_, Const) else type_


def is_numeric(type_: Type) -> bool:
    return isinstance(widen(type_), (Scalar, Array))


def kinds_of(type_: Type) -> set[str]:
    """NumPy's kind codes ("b", "i", "u", "f", "c") that a numeric value may have."""
    match widen(type_):
        case Scalar(classes):
            return {np.dtype(cls).kind for cls in classes}
        case Array(dtype):
            return {dtype.kind}
    return set()


def dtype_of(type_: Type) -> np.dtype[Any]:
    """The dtype that holds any value of a numeric type."""
    wide = widen(type_)
    if isinstance(wide, Array):
        return wide.dtype
    assert isinstance(wide, Scalar)
    return np.result_type(*(np.dtype(cls) for cls in wide.classes))


def is_inexact(type_: Type) -> bool:
    return not kinds_of(type_).isdisjoint("fc")


def is_integer(type_: Type) -> bool:
    return isinstance(widen(type_), Scalar) and kinds_of(type_) <= {"i", "u"}


def shape_of(type_: Type) -> tuple[Dimension, ...]:
    return type_.shape if isinstance(type_, Array) else ()


def is_inert(type_: Type) -> bool:
    """Whether a value is immutable and holds no float, so that no derivative can pass through it."""
    match type_:
        case Const() | Never():
            return True
        case Scalar():
            return not is_inexact(type_)
        case Record(_, items):
            return all(map(is_inert, items))
        case Instance(cls):
            return cls in (str, bytes, range, type(None)) or issubclass(cls, np.dtype)
    return False


def join(a: Type, b: Type) -> Type:
    """The most exact type that describes both."""
    if a == b or isinstance(b, Never):
        return a
    if isinstance(a, Never):
        return b
    match widen(a), widen(b):
        case Scalar(left), Scalar(right):
            return Scalar(left | right)
        case Array(dtype, left_shape), Array(other, right_shape) if dtype == other and len(left_shape) == len(
            right_shape
        ):
            pairs = zip(left_shape, right_shape)
            return Array(dtype, tuple(p if p == q else new_size(is_wide(p) and is_wide(q)) for p, q in pairs))
        case Record(cls, firsts), Record(other_cls, seconds) if cls is other_cls and len(firsts) == len(seconds):
            return Record(cls, tuple(map(join, firsts, seconds)))
    common = class_of(a)
    exact = common is not None and common is class_of(b) and common is not np.ndarray
    return Instance(common) if common and exact else UNKNOWN
