"""Resolves reads and writes of array elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.types import UNKNOWN, Array, Dimension, Record, Type, Unknown
from stadt.rules.elementwise import usually
from stadt.rules.kinds import Shape
from stadt.rules.linalg.tensors import are_spatial
from stadt.runtime.transactions import abandon
from stadt.specialise import inference, sizes
from stadt.specialise.calls import enumerations, numeric
from stadt.specialise.context import Context
from stadt.specialise.heap import containers, packed_lists


def _is_slice(type_: Type) -> bool:
    bounds = type_.items if isinstance(type_, Record) and type_.cls is slice else (UNKNOWN,)
    return all(bound == NONE.type or types.is_integer(bound) for bound in bounds)


def is_basic(type_: Type) -> bool:
    """Whether an index of this type gives a view or a scalar."""
    parts = type_.items if isinstance(type_, Record) and type_.cls is not slice else (type_,)
    return all(types.is_integer(p) or _is_slice(p) or p in (NONE.type, types.Const(...)) for p in parts)


def _normalised(s: Context, index: Value) -> tuple[Value, list[Value]]:
    """The index with its lists made arrays, and its parts."""
    index = enumerations.plain(s, index)
    cls = types.class_of(index.type)
    is_tuple = cls is not None and issubclass(cls, tuple)
    given = (s.items(index) if is_tuple else None) or ([] if index.type == Record(tuple, ()) else [index])
    parts = [part if part is index and is_tuple else _index_array(s, part) for part in given]
    is_loaded = is_tuple and index not in s.virtuals and any(isinstance(part.type, Array) for part in parts)
    if parts == given and not is_loaded:
        return index, parts
    return (s.record(parts) if is_tuple else parts[0]), parts


def _index_array(s: Context, part: Value) -> Value:
    if numeric.is_sequence(part) and s.items(part) == []:
        return s.apply(np.zeros, 0, int)
    return packed_lists.as_index(s, part) or numeric.as_array(s, part)


def _is_typed(parts: list[Value]) -> bool:
    return all(is_basic(p.type) or (types.is_numeric(p.type) and not types.is_inexact(p.type)) for p in parts)


def _basic_type(s: Context, array: Array, parts: list[Value]) -> Type:
    spare = len(array.shape) - sum(not part.holds(None) and not part.holds(...) for part in parts)
    dots = sum(part.holds(...) for part in parts)
    if spare < 0 or dots > 1:
        return UNKNOWN
    axes = iter(array.shape)
    shape: list[Dimension] = []
    for part in parts:
        if part.holds(None):
            shape.append(1)
        elif part.holds(...):
            shape += [next(axes) for _ in range(spare)]
        elif isinstance(part.type, Record):
            bounds = tuple(b.type if b.is_constant else b for b in s.bounds(part))
            shape.append(inference.sliced_length(next(axes), part.type.items, bounds))
        else:
            next(axes)
    shape += axes
    return Array(array.dtype, tuple(shape)) if shape or dots else types.scalar(array.dtype.type)


def _fancy_type(array: Array, index: Value, parts: list[Value]) -> Type:
    found = inference.result_type(_take_first, Shape.RANK, [array, *(part.type for part in parts)])
    if isinstance(found, Array) and isinstance(index.type, Array) and index.type.dtype.kind in "iu":
        return Array(array.dtype, index.type.shape + array.shape[1:])
    return found


def _take_first(array: Any, *parts: Any) -> Any:
    """`array[parts]` on a sample, where only position 0 exists."""
    return array[tuple(0 if isinstance(p, (int, np.integer)) and not isinstance(p, bool) else p for p in parts)]


@containers.handles(np.ix_)
def _open_mesh(s: Context, *vectors: Value) -> Value | None:
    """`np.ix_` of arrays of integers, which it gives views of."""
    vectors = tuple(vector if s.frame.must_resolve else _index_array(s, vector) for vector in vectors)
    if not all(len(types.shape_of(v.type)) == 1 and types.kinds_of(v.type) == {"i"} for v in vectors):
        return None
    axes = range(len(vectors))
    keys = [tuple(slice(None) if axis == own else None for axis in axes) for own in axes]
    return s.record([s.apply(operator.getitem, vector, key) for vector, key in zip(vectors, keys)])


@containers.handles(np.squeeze, np.ndarray.squeeze)
def _squeeze(s: Context, array: Value, axis: Value = NONE) -> Value | None:
    """Its rank is known if each length that matters is known to be 1, or not to be."""
    shape, chosen = types.shape_of(array.type), s.frozen(axis)
    if chosen is None and all(length == 1 or types.is_wide(length) for length in shape):
        dropped = [k for k, length in enumerate(shape) if length == 1]
    elif type(chosen) is int and -len(shape) <= chosen < len(shape) and shape[chosen] == 1:
        dropped = [chosen % len(shape)]
    else:
        return None
    key = tuple(0 if k in dropped else slice(None) for k in range(len(shape)))
    return s.apply(operator.getitem, array, (*key, ...)) if dropped else array if shape else None


@containers.handles(usually)
def _take_for_granted(s: Context, condition: Value) -> Value:
    if condition.is_constant or not s.speculation.begin():
        return condition
    s.branch(s.apply(bool, condition), lambda: [NONE], lambda: [s.apply(abandon)])
    return constant(True)


@containers.handles(are_spatial)
def _are_spatial(s: Context, *lengths: Value) -> Value | None:
    """Not if a length is known to be 2."""
    is_planar = any(n.type == types.Const(2) or sizes.is_certainly(s, n, constant(2)) for n in lengths)
    return constant(False) if is_planar else None


def read(s: Context, array: Value, index: Value) -> Value | None:
    cls = types.class_of(array.type)
    if cls is range and types.is_integer(index.type):
        return s.fold(operator.getitem, [array, index], {}) or s.emit(
            operator.getitem, [array, index], Effect.PURE, types.INT
        )
    if types.is_numeric(array.type) and not isinstance(array.type, Array):
        if index.type == Record(tuple, ()):
            return array
        array = s.apply(np.array, array)
    if not isinstance(array.type, Array):
        return s.emit(operator.getitem, [array, index], Effect.MAYBE_VIEW) if s.trusted and cls is None else None
    given = index
    index, parts = _normalised(s, index)
    if not _is_typed(parts):
        return _unresolved(s, operator.getitem, [array, index], index is not given, Effect.MAYBE_VIEW)
    if not is_basic(index.type):
        return s.emit(operator.getitem, [array, index], Effect.PURE, _fancy_type(array.type, index, parts))
    type_ = _basic_type(s, array.type, parts)
    return s.emit(operator.getitem, [array, index], Effect.VIEW if isinstance(type_, Array) else Effect.PURE, type_)


def _unresolved(s: Context, function: Any, args: list[Value], converted: bool, effect: Effect) -> Value | None:
    if s.trusted:
        return s.emit(function, args, effect)
    return s.generic(constant(function), args, {}) if converted and s.frame.must_resolve else None


def write(s: Context, function: Any, args: Sequence[Value]) -> Value | None:
    """`function(target, value)` or `function(target, index, value)`."""
    if len(args) not in (2, 3):
        return None
    target, *indices, given = args
    if not isinstance(target.type, Array):
        return (
            s.emit(function, args, Effect.WRITE, NONE.type) if s.trusted and isinstance(target.type, Unknown) else None
        )
    source = s.definitions.get(given)
    if (
        function is operator.setitem
        and source
        and source.effect is Effect.VIEW
        and source.function is operator.getitem
        and source.arguments == (target, *indices)
    ):
        return NONE  # the store that ends `a[i:j] += b`
    normalised = [_normalised(s, index) for index in indices]
    values = [target, *(index for index, _ in normalised), numeric.as_array(s, enumerations.plain(s, given))]
    if not types.is_numeric(values[-1].type) or not all(_is_typed(parts) for _, parts in normalised):
        return _unresolved(s, function, values, values != list(args), Effect.WRITE)
    return s.emit(function, values, Effect.WRITE, NONE.type)
