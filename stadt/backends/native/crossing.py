"""Values as flat lists of machine numbers, which is how they cross merges, stacks and a kernel's edge."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from stadt.backends.native.arrays import Steps, Stored, pointer_to
from stadt.backends.native.scalars import BOOLEAN, LARGEST_INTEGER, STORED, Dtype, converted, dtype_of
from stadt.backends.native.terms import Expr, call, expr
from stadt.backends.native.writer import INTEGER, Writer
from stadt.ir import types
from stadt.ir.types import Array, Const, Record, Scalar, Type

_ARRAY_PARTS = (INTEGER, INTEGER, INTEGER, BOOLEAN)  # address, offset, owner, writable


def is_representable(type_: Type) -> bool:
    match type_:
        case Const(value) if types.is_numeric(type_):
            return dtype_of(type_) in STORED and (type(value) is not int or abs(value) < LARGEST_INTEGER)
        case Const(value):
            return (
                not isinstance(value, range)
                or max(abs(value.start), abs(value.stop), abs(value.step)) < LARGEST_INTEGER
            )
        case Scalar(classes):
            return all(np.dtype(cls) in STORED for cls in classes) and (
                len(classes) == 1 or dtype_of(type_).itemsize == 8 or dtype_of(type_) == BOOLEAN
            )
        case Array(dtype):
            return dtype in STORED
        case Record(cls, items):
            return cls in (tuple, slice) and all(
                is_representable(item) and not isinstance(item, Array) for item in items
            )
    return type_ == types.NEVER or types.class_of(type_) is range


def classes_of(type_: Type) -> list[type]:
    """The classes that a scalar may have, narrowest first."""
    assert isinstance(type_, Scalar)
    return sorted(
        type_.classes,
        key=lambda cls: ("buif".index(np.dtype(cls).kind), issubclass(cls, np.generic), np.dtype(cls).itemsize),
    )


def has_varying_class(type_: Type) -> bool:
    return isinstance(type_, Scalar) and len(type_.classes) > 1


def part_dtypes(type_: Type) -> list[Dtype]:
    match type_:
        case Const():
            return []
        case Scalar():
            return [dtype_of(type_)]
        case Array(_, shape):
            return [*_ARRAY_PARTS, *[INTEGER] * (2 * len(shape))]
        case Record(_, items):
            return [dtype for item in items for dtype in part_dtypes(item)]
    return [INTEGER] * 3


def to_parts(found: Any, actual: Type, wanted: Type) -> list[Expr]:
    """The numbers that stand for `found`, of type `actual`, where a value of type `wanted` is expected."""
    if actual == types.NEVER:
        return [converted(expr(0), INTEGER, dtype) for dtype in part_dtypes(wanted)]
    match wanted:
        case Const():
            return []
        case Scalar():
            return [converted(found, dtype_of(actual), dtype_of(wanted))]
        case Array():
            return [
                call("address_of", found.data),
                found.offset,
                found.owner,
                found.writable,
                *found.shape,
                *found.strides,
            ]
        case Record(_, items):
            assert isinstance(actual, Record)
            return [part for triple in zip(found, actual.items, items) for part in to_parts(*triple)]
    return [found.start, found.step, found.length]


def from_parts(writer: Writer, parts: Iterator[Expr], type_: Type, hint: str | None) -> Any:
    match type_:
        case Const(value):
            return expr(value.item() if isinstance(value, np.generic) else value) if types.is_numeric(type_) else value
        case Scalar():
            return next(parts)
        case Array(dtype, static):
            address, offset, owner, writable = (next(parts) for _ in _ARRAY_PARTS)
            shape, strides = (tuple(next(parts) for _ in static) for _ in range(2))
            shape = tuple(expr(known) if isinstance(known, int) else length for known, length in zip(static, shape))
            data = writer.evaluate(pointer_to(address, dtype), hint)
            return Stored(dtype, shape, static, data, offset, strides, owner, writable)
        case Record(_, items):
            return tuple(from_parts(writer, parts, item, None) for item in items)
    return Steps(next(parts), next(parts), next(parts))
