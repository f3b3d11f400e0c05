"""Values as flat lists of machine numbers, which is how they cross merges and stacks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from stadt.backends.loops.terms import (
    ADDRESS,
    BOOLEAN,
    COMPLEX,
    INTEGER,
    NULL,
    TRUE,
    Dtype,
    Expr,
    Num,
    Pointer,
    converted,
    select,
)
from stadt.backends.native.arrays import Stored
from stadt.backends.native.big_integers import LARGEST_INTEGER, fitted_to
from stadt.backends.native.frame import Frame, known_as
from stadt.backends.native.ranges import Steps
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Array, Const, Record, Scalar, Type

COMPUTED = tuple(map(np.dtype, (np.float64, np.float32, np.int64, bool)))
STORED = (*COMPUTED, COMPLEX, *map(np.dtype, (np.int32, np.int16, np.int8, np.uint32, np.uint16, np.uint8)))
OWNER, SHAPE = (
    2,
    4,
)  # an array's parts are its pointer, offset, owner and whether it is writable, then lengths and strides


def can_cross(type_: Type) -> bool:
    """Whether a value can go through merges and stacks."""
    return is_representable(type_) and (not isinstance(type_, Record) or types.is_inert(type_))


def _holds_floats(type_: Type) -> bool:
    is_variable = not isinstance(type_, Const) and types.is_inexact(type_)
    return any(map(_holds_floats, type_.items)) if isinstance(type_, Record) else is_variable


def is_representable(type_: Type) -> bool:
    """A tuple of floats is not: the ledger knows them by identity, which a kernel does not keep."""
    match type_:
        case Const(value) if types.is_numeric(type_):
            return types.dtype_of(type_) in STORED and (type(value) is not int or abs(value) < LARGEST_INTEGER)
        case Const(value):
            return (
                not isinstance(value, range) or max(map(abs, (value.start, value.stop, value.step))) < LARGEST_INTEGER
            )
        case Scalar(classes):
            widest = types.dtype_of(type_)
            is_mixable = widest in (BOOLEAN, COMPLEX) or (
                widest.itemsize == 8 and (widest.kind == "f" or np.bool_ not in classes)
            )
            return all(np.dtype(cls) in STORED for cls in classes) and (len(classes) == 1 or is_mixable)
        case Array(dtype):
            return dtype in STORED
        case Record(cls, items):
            return cls in (slice, tuple) and not _holds_floats(type_) and all(map(is_representable, items))
    return type_ == types.NEVER or types.class_of(type_) is range


def fits(found: Any, type_: Type, may_be_big: bool = False) -> bool:
    match type_:
        case Scalar(classes) if may_be_big and classes == {int}:
            return type(found) is int
        case Scalar(classes):
            return type(found) in classes and (
                not isinstance(found, (int, np.integer)) or abs(int(found)) < LARGEST_INTEGER
            )
        case Array(dtype, shape):
            is_such = type(found) is np.ndarray and (found.dtype, found.ndim) == (dtype, len(shape))
            return is_such and found.flags.aligned and not any(stride % dtype.itemsize for stride in found.strides)
        case Record(cls, items):
            parts = (found.start, found.stop, found.step) if type(found) is slice else found
            return type(found) is cls and len(parts) == len(items) and all(map(fits, parts, items))
    return not isinstance(found, range) or is_representable(Const(found))


def classes_of(type_: Type) -> list[type]:
    """The classes that a scalar may have, narrowest first."""
    assert isinstance(type_, Scalar)
    return sorted(
        type_.classes,
        key=lambda cls: (
            "buifc".index(np.dtype(cls).kind),
            issubclass(cls, np.generic),
            np.dtype(cls).itemsize,
            str(cls),
        ),
    )


def has_varying_class(type_: Type) -> bool:
    return isinstance(type_, Scalar) and len(type_.classes) > 1


def class_index(frame: Frame, value: Value, merged: Type) -> Expr:
    """Which of the classes of `merged` this value has. Where that is not tracked, it is its widest."""
    wanted, own = classes_of(merged), classes_of(types.widen(value.type))
    index: Expr = Num(wanted.index(own[-1]) if own[-1] in wanted else len(wanted) - 1)
    for position, cls in enumerate(own[:-1] if value in frame.classes else ()):
        index = select(frame.classes[value].equals(position), Num(wanted.index(cls)), index)
    return index


def track_class(frame: Frame, call: Call) -> None:
    """Arithmetic gives one of Python's numbers if all its operands are, and they decide that while it runs."""
    own = classes_of(call.result.type) if has_varying_class(call.result.type) else []
    pythons = [position for position, cls in enumerate(own) if not issubclass(cls, np.generic)]
    if not pythons or len(pythons) == len(own):
        return
    is_python: Expr = TRUE
    for value in call.arguments:
        classes = classes_of(types.widen(value.type))
        for position, cls in enumerate(classes):
            if issubclass(cls, np.generic):
                is_python &= frame.classes.get(value, Num(len(classes) - 1)).differs(position)
    frame.classes[call.result] = frame.let(select(is_python, Num(pythons[-1]), Num(len(own) - 1)))


def part_dtypes(type_: Type) -> list[Dtype]:
    match type_:
        case Const() | types.Never():
            return []
        case Scalar():
            return [types.dtype_of(type_)]
        case Array(_, shape):
            return [ADDRESS, INTEGER, ADDRESS, BOOLEAN, *[INTEGER] * (2 * len(shape))]
        case Record(_, items):
            return [dtype for item in items for dtype in part_dtypes(item)]
    return [INTEGER] * 3


def to_parts(found: Any, type_: Type, with_owner: bool = False) -> list[Expr]:
    match type_:
        case Const() | types.Never():
            return []
        case Scalar():
            return [converted(found, types.dtype_of(type_))]
        case Array():
            owner = found.owner if with_owner else NULL
            return [found.pointer, found.offset, owner, found.writable, *found.shape, *found.strides]
        case Record(_, items):
            return [part for pair in zip(found, items) for part in to_parts(*pair)]
    return [found.start, found.step, found.count]


def from_parts(parts: Iterator[Expr], type_: Type) -> Any:
    match type_:
        case Const(value):
            return known_as(value)
        case types.Never():
            return None
        case Scalar():
            return next(parts)
        case Array(_, static):
            pointer, offset, owner, writable = (next(parts) for _ in range(SHAPE))
            shape, strides = (tuple(next(parts) for _ in static) for _ in range(2))
            assert isinstance(pointer, Pointer)
            return Stored(pointer, shape, strides, offset, owner, writable)
        case Record(_, items):
            return tuple(from_parts(parts, item) for item in items)
    return Steps(next(parts), next(parts), next(parts))


def pointable(frame: Frame, value: Value, like: Value) -> Stored:
    """The array, in memory that stays as it is when a loop goes round."""
    array = frame.stored(value)
    return frame.store(array, like) if array.pointer.is_transient else array


def parts_of(frame: Frame, value: Value, like: Value) -> list[Expr]:
    """The numbers that stand for `value` where `like` is expected."""
    found = (
        pointable(frame, value, like) if isinstance(like.type, Array) else fitted_to(frame, frame.get(value), like.type)
    )
    parts = to_parts(found, like.type, frame.aliases.group(like) in frame.context.exposed)
    return [*parts, class_index(frame, value, like.type)] if has_varying_class(like.type) else parts


def bind(frame: Frame, value: Value, parts: list[Expr]) -> None:
    frame.values[value] = from_parts(iter(parts), value.type)
    if has_varying_class(value.type):
        frame.classes[value] = parts[-1]
