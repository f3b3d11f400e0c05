"""Where an array's elements live: its owner, its extent, and copies with the same layout."""

from __future__ import annotations

import ctypes
import mmap
from array import array as PythonArray
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.runtime.devices import address as address
from stadt.runtime.devices import beside, is_array, namespace, on_same_device, view_of
from stadt.runtime.introspection import stored_attribute

Array = Any
EXPORTERS = (bytearray, PythonArray, mmap.mmap, ctypes.Array)  # memory that separate arrays may each wrap


def owner(array: Array) -> Array:
    """The outermost array whose memory `array` views."""
    found, base = array, array.base
    while base is not None:
        if is_array(base):
            found, base = base, base.base
        else:
            base = base.obj if type(base) is memoryview else stored_attribute(base, "base")
    return found


def holder(array: Array) -> Any:
    """The owner of `array`, or the object from which that borrows its memory."""
    root = owner(array)
    lender = root.base.obj if isinstance(root.base, memoryview) else root.base
    return lender if lender is not None and isinstance(lender, EXPORTERS) else root


def extent(array: Array) -> tuple[int, int]:
    """The bytes spanned before the first element, and in all."""
    if array.flags.forc or not array.size:
        return 0, array.nbytes
    return _extent(array, array.strides)


def _extent(array: Array, strides: Sequence[int]) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, strides)]
    return -sum(r for r in reaches if r < 0), sum(map(abs, reaches)) + array.itemsize


def view_like(array: Array, memory: Array, offset: int) -> Array:
    if not array.size:
        return namespace(array).zeros(array.shape, array.dtype)
    return view_of(memory, offset, array.shape, array.dtype, array.strides)


def overlaps_itself(array: Array) -> bool:
    """Whether two indices may name one element, as in a broadcast or a sliding window."""
    if array.flags.forc:
        return False
    covered = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape)):
        if length > 1 and stride < covered:
            return True
        covered += stride * (length - 1)
    return False


def distinct_elements(array: Array) -> tuple[Array, Array]:
    """A flat view of the memory under `array`, and where in it each element lies."""
    before, size = extent(array)
    memory = owner(array)
    flat = view_of(memory, address(array) - before - address(memory), (size // array.itemsize,), array.dtype)
    grid = np.indices(array.shape, sparse=True)
    return flat, beside((before + sum(i * stride for i, stride in zip(grid, array.strides))) // array.itemsize, array)


def _compact_strides(array: Array) -> tuple[int, ...]:
    """Strides in the same order and directions, with a gap of one step wherever `array` has a gap."""
    strides, dense, compact = list(array.strides), array.itemsize, array.itemsize
    step = compact
    for axis in sorted((k for k, length in enumerate(array.shape) if length > 1), key=lambda k: abs(strides[k])):
        stride, length = array.strides[axis], array.shape[axis]
        step = compact if abs(stride) == dense else compact + step
        strides[axis], dense, compact = step if stride > 0 else -step, abs(stride) * length, step * length
    return tuple(strides)


def fresh(value: Any) -> Any:
    """An equal value with an identity of its own. Its layout is alike: that decides whether `reshape` aliases."""
    if type(value) in (float, complex):
        return type(value)(np.array(value).item())
    if not is_array(value):
        return value.copy()
    if value.flags.forc or overlaps_itself(value):
        return value.copy(order="K")
    strides = _compact_strides(value)
    before, size = _extent(value, strides)
    copy = view_of(namespace(value).empty(size, np.uint8), before, value.shape, value.dtype, strides)
    copy[...] = value
    return copy


def may_share_memory(a: Array, b: Array) -> bool:
    return on_same_device(a, b) and np.may_share_memory(a, b)


def are_apart(written: int, *arrays: Array) -> bool:
    """Whether each of the first `written` arrays has its elements to itself."""
    for position, array in enumerate(arrays[:written]):
        others = (b for b in arrays[position + 1 :] if b is array or b.base is not None or array.base is not None)
        if overlaps_itself(array) or any(may_share_memory(array, other) for other in others):
            return False
    return True
