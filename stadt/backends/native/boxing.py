"""Turns a kernel's values into Python objects."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.backends.loops.complexes import imag, real
from stadt.backends.loops.statements import Fail
from stadt.backends.loops.terms import (
    ADDRESS,
    INTEGER,
    NULL,
    ZERO,
    Expr,
    Num,
    Var,
    address_of,
    converted,
    select,
    table,
)
from stadt.backends.native.arrays import Stored, dense_strides
from stadt.backends.native.big_integers import when_object
from stadt.backends.native.crossing import classes_of
from stadt.backends.native.frame import RAISED, Frame, Handle
from stadt.backends.native.orders import copy_in_order, is_out_of_order
from stadt.backends.native.support.interpreter import WRITEABLE
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.ir.types import Array, Const, Record, Scalar, Type

_MAKERS = {float: "PyFloat_FromDouble", int: "PyLong_FromLongLong", bool: "PyBool_FromLong"}


def call_python(frame: Frame, function: Any, args: Sequence[Expr]) -> Expr:
    return frame.owned(frame.call("PyObject_Vectorcall", frame.held(function), table(*args), len(args), NULL))


def new_tuple(frame: Frame, items: Sequence[Expr]) -> Expr:
    return frame.owned(frame.call("stadt.new_tuple", len(items), table(*items)))


def _number(frame: Frame, value: Expr, cls: type) -> Expr:
    value = converted(value, np.dtype(cls))
    if cls is complex:
        return frame.call("PyComplex_FromDoubles", real(value), imag(value))
    if cls in _MAKERS:
        return frame.call(_MAKERS[cls], converted(value, INTEGER) if cls is bool else value)
    return frame.call("numpy.scalar", table(value), frame.held(np.dtype(cls)), NULL)


def _scalar(frame: Frame, value: Expr, type_: Type, class_index: Expr | None) -> Expr:
    classes = classes_of(type_)
    if value in frame.big:
        result = frame.evaluate(frame.owned(_number(frame, value, int)), is_mutable=True)
        with when_object(frame, value) as reference:
            frame.assign(result, reference)
        return result
    if class_index is None or class_index.number is not None:
        return frame.owned(_number(frame, value, classes[-1 if class_index is None else class_index.number]))
    result = frame.evaluate(NULL, is_mutable=True)
    for position, cls in enumerate(classes):
        with frame.when(class_index.equals(position)):
            frame.assign(result, _number(frame, value, cls))
    return frame.owned(result)


def _array(frame: Frame, array: Stored) -> Expr:
    """A view. Without an owner the memory is the kernel's own, and the view keeps its arena from being used again."""
    allocation, size = frame.allocations.get(array.pointer), array.dtype.itemsize
    owner = (allocation and allocation.owner) or array.owner
    is_whole = allocation and (array.shape, array.strides) == (allocation.shape, dense_strides(allocation.shape))
    if owner != NULL and is_whole and array.offset == ZERO and array.writable.number:
        return owner
    strides = [
        wanted if length.number == 1 else stride
        for length, stride, wanted in zip(array.shape, array.strides, dense_strides(array.shape))
    ]
    layout = len(array.shape), table(*array.shape), table(*(stride * size for stride in strides))
    data, flags = address_of(array.pointer, array.offset * size), select(array.writable, Num(WRITEABLE), 0)
    keeper = frame.scratch_owner if owner == NULL else owner
    return frame.owned(frame.call("stadt.view", keeper, frame.held(array.dtype), *layout, data, flags))


def _array_in_order(frame: Frame, array: Stored) -> Expr:
    if (is_wrong := is_out_of_order(frame, array)).number is not None:
        return _array(frame, copy_in_order(frame, array) if is_wrong.number else array)
    result = frame.evaluate(_array(frame, array), is_mutable=True)
    with frame.when(is_wrong):
        frame.assign(result, _array(frame, copy_in_order(frame, array)))
    return result


def boxed(frame: Frame, found: Any, type_: Type, class_index: Expr | None = None) -> Expr:
    """A borrowed reference."""
    if isinstance(found, Handle):
        return found.address
    match type_:
        case Const(value):
            return frame.held(value)
        case types.Never():
            return frame.held(None)
        case Scalar():
            return _scalar(frame, found, type_, class_index)
        case Array():
            return _array_in_order(frame, found)
        case Record(cls, items):
            parts = [boxed(frame, *pair) for pair in zip(found, items)]
            return new_tuple(frame, parts) if cls is tuple else call_python(frame, cls, parts)
    step = frame.let(select(found.step.equals(0), Num(1), found.step))  # 0 comes from a branch that was not taken
    bounds = found.start, found.start + found.count * step, step
    return call_python(frame, range, [_scalar(frame, bound, types.INT, None) for bound in bounds])


def as_objects(frame: Frame, found: Any, is_kept: bool) -> Any:
    """Make sure that Python may have the arrays in `found`. If it may keep them, they must be array objects."""
    if type(found) is tuple:
        return tuple(as_objects(frame, item, is_kept) for item in found)
    if not isinstance(found, Stored) or not (found.pointer.is_transient or (is_kept and found.owner == NULL)):
        return found
    if (
        is_kept
        and found.pointer in frame.allocations
        and found.pointer in frame.outermost
        and not found.pointer.is_transient
    ):
        allocation = frame.allocations[found.pointer]
        allocation.owner = allocation.owner or Var(ADDRESS, "owner")
        return found
    return copy_in_order(frame, found)


def _move_to_aligned_memory(frame: Frame, outputs: Sequence[Value]) -> None:
    """An array that a loop writes to is copied out at the end, since NumPy's memory straddles cache lines."""
    found = Counter(frame.values[v].pointer for v in outputs if isinstance(frame.values[v], Stored))
    if any(isinstance(v.type, Record) and not types.is_inert(v.type) for v in outputs):
        return
    for value in outputs:
        array = frame.values[value]
        if isinstance(array, Stored) and array.pointer in frame.hot & frame.outermost and found[array.pointer] == 1:
            allocation = frame.allocations.get(array.pointer)
            is_whole = allocation is not None and (array.shape, array.offset) == (allocation.shape, ZERO)
            is_alone = not any(array.pointer in others for others in (frame.arrived, frame.lasting, frame.pinned))
            if (
                allocation
                and is_whole
                and is_alone
                and array.strides == dense_strides(array.shape)
                and not frame.context.shared_stacks
            ):
                allocation.owner = None
                frame.values[value] = copy_in_order(frame, array)


def results_tuple(frame: Frame, outputs: Sequence[Value]) -> Expr:
    """A new reference to the kernel's result, or to a tuple if there are several."""
    _move_to_aligned_memory(frame, outputs)
    nullable = [v for v in outputs if isinstance(frame.values[v], Stored) and frame.values[v].pointer in frame.nullable]
    ready = {v: as_objects(frame, frame.concrete(v), is_kept=True) for v in outputs if v not in nullable}
    frame.do("stadt.hold", frame.state)
    objects: list[Expr] = []
    for value in outputs:
        if value in ready:
            objects.append(boxed(frame, ready[value], value.type, frame.classes.get(value)))
            continue
        objects.append(maybe := frame.evaluate(frame.held(None), is_mutable=True))
        with frame.when(frame.values[value].pointer.differs(0)):
            frame.assign(maybe, boxed(frame, as_objects(frame, frame.values[value], is_kept=True), value.type))
    if len(objects) > 1:
        result = frame.call("stadt.new_tuple", len(objects), table(*objects))
        frame.add(Fail(result.equals(0), RAISED))
        return result
    frame.do("Py_IncRef", result := frame.evaluate(objects[0] if objects else frame.held(None)))
    return result
