"""Where an array's elements live: its owner, its extent, and copies with the same layout."""

from __future__ import annotations

import ctypes
import mmap
from array import array as PythonArray
from typing import Any

import numpy as np

from stadt.runtime.devices import beside, cp, is_on_gpu

Array = Any
EXPORTERS = (bytearray, PythonArray, mmap.mmap, ctypes.Array)  # memory that separate arrays may each wrap


def owner(array: Array) -> Array:
    """The outermost array whose memory `array` views."""
    found, base = array, array.base
    if base is not None and is_on_gpu(array):
        return base
    while base is not None:
        if isinstance(base, np.ndarray):
            found = base
        base = base.obj if isinstance(base, memoryview) else getattr(base, "base", None)
    return found


def holder(array: Array) -> Any:
    """The owner of `array`, or the object from which that borrows its memory."""
    root = owner(array)
    lender = root.base.obj if isinstance(root.base, memoryview) else root.base
    return lender if lender is not None and isinstance(lender, EXPORTERS) else root


def address(array: Array) -> int:
    return int(array.data.ptr if is_on_gpu(array) else array.__array_interface__["data"][0])


def extent(array: Array) -> tuple[int, int]:
    """The bytes spanned before the first element, and in all."""
    if array.flags.forc or not array.size:
        return 0, array.nbytes
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    return -sum(r for r in reaches if r < 0), sum(map(abs, reaches)) + array.itemsize


def view_like(array: Array, memory: Array, offset: int) -> Array:
    if not array.size:
        return (cp if is_on_gpu(array) else np).zeros(array.shape, array.dtype)
    if is_on_gpu(array):
        return cp.ndarray(array.shape, array.dtype, memory.data + offset, array.strides)
    return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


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
    if is_on_gpu(array):
        flat = cp.ndarray((size // array.itemsize,), array.dtype, array.data + -before)
    else:
        memory = owner(array)
        flat = np.ndarray(size // array.itemsize, array.dtype, memory, address(array) - before - address(memory))
    grid = np.indices(array.shape, sparse=True)
    return flat, beside((before + sum(i * stride for i, stride in zip(grid, array.strides))) // array.itemsize, array)


def fresh(value: Any) -> Any:
    """An equal value with an identity of its own. Strides are kept: they decide whether `reshape` aliases."""
    if type(value) in (float, complex):
        return type(value)(np.array(value).item())
    if not isinstance(value, np.ndarray) and not is_on_gpu(value):
        return value.copy()
    if value.flags.forc or overlaps_itself(value):
        return value.copy(order="K")
    before, size = extent(value)
    copy = view_like(value, (cp if is_on_gpu(value) else np).empty(size, np.uint8), before)
    copy[...] = value
    return copy


def may_share_memory(a: Array, b: Array) -> bool:
    return is_on_gpu(a) == is_on_gpu(b) and np.may_share_memory(a, b)


def are_apart(written: int, *arrays: Array) -> bool:
    """Whether each of the first `written` arrays has its elements to itself."""
    for position, array in enumerate(arrays[:written]):
        others = (b for b in arrays[position + 1 :] if b is array or b.base is not None or array.base is not None)
        if overlaps_itself(array) or any(may_share_memory(array, other) for other in others):
            return False
    return True
