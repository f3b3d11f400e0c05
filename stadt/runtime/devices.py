"""Operations on arrays wherever they are, so that a caller need not ask, and moves between the host and a GPU.

CuPy is imported only when a GPU is asked for.
"""

from __future__ import annotations

import importlib
import sys
from typing import Any

import numpy as np

from stadt.errors import StadtError

Array = Any

_INSTALL = "Run pip install 'stadt[cuda12]' for CUDA 12 (cupy-cuda12x), or 'stadt[cuda13]' for CUDA 13 (cupy-cuda13x)."


class _CuPy:
    """The module, for code that runs only once something has imported it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(sys.modules["cupy"], name)


cp: Any = _CuPy()


def require_gpu(needer: str) -> None:
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise StadtError(f"{needer} needs CuPy, which cannot be imported: {error}", _INSTALL) from error
    remedy = "Check that nvidia-smi lists one, with a driver for the CUDA version that CuPy was built for."
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise StadtError(f"{needer} needs a GPU that CuPy can use: {error}", remedy) from error
    if not count:
        raise StadtError(f"{needer} needs a GPU, and CuPy finds none", remedy)


def runs_on_gpu() -> None:
    """Marks generated code whose arrays belong on the GPU."""


def is_device_class(cls: type) -> bool:
    return cls.__module__ == "cupy" and cls.__name__ == "ndarray"


def is_on_gpu(value: Any) -> bool:
    return "cupy" in sys.modules and is_device_class(type(value))


def is_array(value: Any) -> bool:
    return issubclass(type(value), np.ndarray) or is_on_gpu(value)


def is_plain_array(value: Any) -> bool:
    """Whether it is an array, and of no subclass."""
    return type(value) is np.ndarray or is_on_gpu(value)


def is_array_class(cls: type) -> bool:
    return issubclass(cls, np.ndarray) or is_device_class(cls)


def on_same_device(a: Any, b: Any) -> bool:
    return is_on_gpu(a) == is_on_gpu(b)


def namespace(value: Any) -> Any:
    """The module that makes arrays where `value` is."""
    return cp if is_on_gpu(value) else np


def address(array: Array) -> int:
    """Of the first element, in the memory of its own device."""
    return int(array.data.ptr if is_on_gpu(array) else array.__array_interface__["data"][0])


def view_of(memory: Array, offset: int, shape: tuple[int, ...], dtype: Any, strides: Any = None) -> Array:
    """An array that starts `offset` bytes into `memory`."""
    if is_on_gpu(memory):
        return cp.ndarray(shape, dtype, memory.data + offset, strides)
    return np.ndarray(shape, dtype, memory, offset, strides)


def shares_memory(a: Array, b: Array) -> bool:
    """On a GPU only the bounds are compared, since the exact answer would take a wait."""
    return on_same_device(a, b) and (np.may_share_memory(a, b) if is_on_gpu(a) else np.shares_memory(a, b))


def is_writeable(array: Array) -> bool:
    return is_on_gpu(array) or array.flags.writeable


def copy_like(source: Any, other: Array) -> Array:
    """`source` in new memory, with the dtype and the device of `other`."""
    if is_on_gpu(other):
        return np.array(source, dtype=other.dtype, like=other)
    return np.array(source.get() if is_on_gpu(source) else source, dtype=other.dtype)


def to_device(value: Any) -> Array:
    """An array or a number as a CuPy array: itself, if it is one. A number is passed to a kernel, and not copied."""
    if is_on_gpu(value):
        return value
    host = np.asarray(value)
    if host.ndim:
        return cp.asarray(host)
    result = cp.empty((), host.dtype)
    result.fill(host[()])
    return result


def new_on_device(value: Array) -> Array:
    """The same, in new memory."""
    return value.copy(order="K") if is_on_gpu(value) else to_device(value)


def to_host(value: Any) -> Any:
    """A CuPy array as a NumPy array, which waits for the GPU. Anything else is left as it is."""
    return value.get(order="A") if is_on_gpu(value) else value


def beside(value: Any, other: Any) -> Any:
    """`value`, on the device where `other` is."""
    if is_on_gpu(other):
        return to_device(value)
    if not is_on_gpu(value):
        return value
    return to_host(value) if isinstance(other, np.ndarray) else to_host(value)[()]


def outline(value: Any) -> Any:
    """For a CuPy array, a NumPy array of its shape and dtype that takes no memory. Anything else is left as it is."""
    return np.broadcast_to(np.ones((), value.dtype), value.shape) if is_on_gpu(value) else value
