"""Calls a kernel from Python: passes its inputs, raises its failures, and rebuilds its results."""

from __future__ import annotations

import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.backends.native.arena import Arena
from stadt.backends.native.crossing import classes_of, has_varying_class
from stadt.backends.native.lowering import KernelSource, is_stack
from stadt.backends.native.scalars import LARGEST_INTEGER, beyond_machine_numbers, dtype_of
from stadt.errors import StadtError, locate
from stadt.ir.nodes import Value
from stadt.ir.types import Array, Const, Record, Scalar, Type
from stadt.runtime.memory import address
from stadt.runtime.origins import chain_of, users_lines, with_users_line


class _Window:
    """Memory that NumPy can view. `base` leads the ledger to its owner, and `arena` keeps it alive."""

    def __init__(
        self, start: int, dtype: Any, shape: Sequence[int], strides: Sequence[int], base: Any = None, arena: Any = None
    ) -> None:
        self.base, self.arena = base, arena
        self.__array_interface__ = {
            "version": 3,
            "typestr": dtype.str,
            "shape": tuple(shape),
            "strides": tuple(strides),
            "data": (start, base is not None and not base.flags.writeable),
        }


def _stand_in(type_: Type) -> Any:
    """For a value from a branch that was not taken, which the kernel will not read."""
    if isinstance(type_, Array):
        return np.zeros((0,) * len(type_.shape), type_.dtype)
    return _plain(type_, itertools.repeat(0))


def _flatten(value: Any, type_: Type, numbers: list[Any]) -> None:
    if isinstance(type_, Array):
        numbers += value, value.flags.writeable
    elif isinstance(type_, Scalar):
        if type(value) is int and abs(value) >= LARGEST_INTEGER:
            raise beyond_machine_numbers()
        numbers.append(value if len(type_.classes) == 1 else dtype_of(type_).type(value))
    elif isinstance(type_, Record):
        for item, part in zip(type_.items, (value.start, value.stop, value.step) if type_.cls is slice else value):
            _flatten(part, item, numbers)
    elif isinstance(value, list):
        numbers.append(value[0])
    elif not isinstance(type_, Const):
        numbers += value.start, value.step, len(value)


@dataclass(frozen=True, eq=False)
class Kernel:
    """Takes the call's arena, or None if it uses no stack, and then `inputs`."""

    name: str
    source: KernelSource
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    adopted: frozenset[Value]  # outputs that a stack may point to and that may be written, so cannot be copied out

    def __repr__(self) -> str:
        return self.name

    @functools.cached_property
    def _compiled(self) -> Callable[..., int]:
        from stadt.backends.native.cache import load_kernel

        return load_kernel(self.source)

    @functools.cached_property
    def _report_class(self) -> Any:
        return ctypes.c_int64 * (self.source.first_result + len(self.source.codes))

    def __call__(self, memory: Arena | None, *args: Any) -> Any:
        numbers: list[Any] = []
        for value, given in zip(self.inputs, args):
            given = _stand_in(value.type) if given is None else given
            _flatten(given, value.type, numbers)
            if has_varying_class(value.type):
                numbers.append(classes_of(value.type).index(type(given)))
        report, scratch = self._report_class(), Arena()
        if memory is not None:
            memory.kept.append(args)
        status = self._compiled(ctypes.addressof(report), scratch.address, memory.address if memory else 0, *numbers)
        if status:
            raise self._failure(status, report)
        parts = iter(struct.unpack_from(self.source.codes, report, 8 * self.source.first_result))
        for value, given in zip(self.inputs, args):
            if is_stack(value):
                given[0] = next(parts)
        owners = {-number: given for number, given in enumerate(args, 1)}
        results = [self._result(value, parts, owners, memory) for value in self.outputs]
        return results[0] if len(results) == 1 else results

    def _failure(self, status: int, report: Any) -> BaseException:
        failure = self.source.failures[status - 1]
        error = failure.explain(*struct.unpack_from(failure.codes, report, 8 * failure.first))
        if isinstance(error, StadtError):
            locate(error, chain_of(users_lines(failure.location)))
        return with_users_line(error, failure.location)

    def _result(self, value: Value, parts: Iterator[Any], owners: dict[int, Any], memory: Arena | None) -> Any:
        if isinstance(value.type, Array):
            return _array(value.type, parts, owners, memory if value in self.adopted else None)
        if has_varying_class(value.type):
            number = next(parts)
            return classes_of(value.type)[next(parts)](number)
        return _plain(value.type, parts)


def _plain(type_: Type, parts: Iterator[Any]) -> Any:
    match type_:
        case Const(value):
            return value
        case Scalar():
            return classes_of(type_)[-1](next(parts))
        case Record(cls, items):
            values = [_plain(item, parts) for item in items]
            return slice(*values) if cls is slice else tuple(values)
    start, step, length = next(parts), next(parts) or 1, next(parts)
    return range(start, start + step * length, step)


def _array(type_: Array, parts: Iterator[Any], owners: dict[int, Any], adopting: Arena | None) -> Any:
    """Results that share memory in the kernel, with each other or with an input, share it outside too."""
    dtype, (start, offset, owner, _) = type_.dtype, [next(parts) for _ in range(4)]
    shape, strides = (tuple(next(parts) for _ in type_.shape), tuple(next(parts) * dtype.itemsize for _ in type_.shape))
    start += offset * dtype.itemsize
    if 0 in shape or not start:
        return np.zeros(shape, dtype)
    if owner == 0:  # from a stack, whose arena keeps it alive
        return np.array(_Window(start, dtype, shape, strides, None, adopting), copy=not adopting)
    if owner < 0:
        given = owners[owner]
        is_same = (address(given), given.shape, given.strides) == (start, shape, strides)
        return given if is_same else np.asarray(_Window(start, dtype, shape, strides, given))
    if owner not in owners:
        count = ctypes.c_int64.from_address(owner - 8).value // dtype.itemsize
        whole = np.asarray(_Window(owner, dtype, (count,), (dtype.itemsize,), None, adopting))
        owners[owner] = whole if adopting else whole.copy()
    return np.ndarray(shape, dtype, owners[owner], start - owner, strides)
