"""What generated code calls on the GPU, where CuPy's own function is missing or differs from NumPy's."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from stadt.runtime import shadows
from stadt.runtime.devices import cp, is_on_gpu, outline, to_device, to_host
from stadt.runtime.memory import distinct_elements, may_share_memory, overlaps_itself

Array = Any
_CONTAINERS = (tuple, list, dict)


def _each(change: Any, parts: Any) -> Any:
    if isinstance(parts, dict):
        return {key: change(part) for key, part in parts.items()}
    return [*map(change, parts)] if isinstance(parts, list) else tuple.__new__(type(parts), map(change, parts))


def fetch(value: Any) -> Any:
    """`value` on the host, where an array without axes is the number that it stands for."""
    if isinstance(value, _CONTAINERS):
        return _each(fetch, value)
    return to_host(value)[()] if is_on_gpu(value) else value


def upload(value: Any) -> Any:
    """`value` with its arrays on the GPU. Numbers stay, since a kernel takes them as they are."""
    if isinstance(value, _CONTAINERS):
        return _each(upload, value)
    return to_device(value) if type(value) is np.ndarray and value.dtype.kind in "biufc" else value


def as_option(value: Any) -> Any:
    """A shape, an axis or a count in Python's own numbers."""
    if isinstance(value, (tuple, list)):
        return tuple(map(as_option, value))
    value = to_host(value)
    return as_option(value.tolist()) if isinstance(value, np.ndarray) else value


def like_on_host(value: Any) -> Any:
    """Something of the same shape and dtype, found without waiting for the GPU."""
    return outline(value)[()] if is_on_gpu(value) else value


def is_instance(value: Any, classes: Any) -> bool:
    """A CuPy array is also what NumPy would have in its place."""
    return isinstance(value, classes) or isinstance(like_on_host(value), classes)


def _holds_array(items: Any) -> bool:
    return any(map(_holds_array, items)) if isinstance(items, (list, tuple)) else is_on_gpu(items)


def array_of(items: Any) -> Array:
    """`np.array` of nested lists, whose items may be on either device."""
    if is_on_gpu(items) or not _holds_array(items):
        return upload(items if is_on_gpu(items) else np.array(items))
    return cp.stack([array_of(item) for item in items])


def detach(element: Any) -> Any:
    """CuPy's `a[i]` is a view of the element, where NumPy's is its value."""
    return element.copy() if is_on_gpu(element) and not element.ndim else element


def _may_repeat(index: Any) -> bool:
    parts = index if isinstance(index, tuple) else (index,)
    return any(np.ndim(part) and np.asarray(outline(part)).dtype != bool for part in parts)


def _last_writers(shape: tuple[int, ...], index: Any) -> tuple[Array, Array]:
    """For each place that `index` names, which of them is the last to name that element, and its own number."""
    writers = cp.empty(shape, np.uint64)
    writers[index] = 0
    places = writers[index]
    order = cp.arange(places.size, dtype=np.uint64).reshape(places.shape)
    cp.maximum.at(writers, index, order)
    return writers[index], order


def last_writes(shape: tuple[int, ...], *index: Any) -> Array:
    last, order = _last_writers(shape, index)
    return last == order


def _apart_from(target: Array, value: Any) -> Any:
    """NumPy reads all of a value before it writes any, and CuPy does not."""
    value = upload(value)
    return value.copy() if is_on_gpu(value) and may_share_memory(target, value) else value


def assign(target: Array, index: Any, value: Any) -> None:
    """Where an index repeats, all of its threads write the last value."""
    if not is_on_gpu(target):
        target[fetch(index)] = fetch(value)
        return
    value = _apart_from(target, value)
    if np.ndim(value) and _may_repeat(index):
        last, _ = _last_writers(target.shape, index)
        value = spread(value, last.shape, target.dtype).ravel()[last.astype(np.int64)]
    target[index] = value


def add_at(target: Array, index: Any, value: Any) -> None:
    if not is_on_gpu(target):
        np.add.at(target, fetch(index), fetch(value))
    elif target.dtype.kind == "c":  # atomic additions are real
        value = cp.array(to_device(value), target.dtype)
        cp.add.at(target.real, index, value.real)
        cp.add.at(target.imag, index, value.imag)
    else:
        cp.add.at(target, index, _apart_from(target, value))


def add_into(target: Array, value: Any) -> None:
    target += upload(value) if is_on_gpu(target) else fetch(value)


def subtract_from(target: Array, value: Any) -> None:
    target -= upload(value) if is_on_gpu(target) else fetch(value)


def accumulate(shadow: Array, cotangent: Any) -> None:
    if overlaps_itself(shadow):
        add_at(*distinct_elements(shadow), cotangent)
    else:
        add_into(shadow, cotangent)


def spread(value: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    result = cp.empty(shape, dtype)
    result[...] = value
    return result


def pack(*items: Any) -> Array:
    return cp.stack([to_device(item) for item in items])


def if_used(product: Any, factor: Any) -> Any:
    if not is_on_gpu(product) and not is_on_gpu(factor):
        return shadows.if_used(product, factor)
    product = to_device(product)
    return cp.where(cp.isnan(product) & (factor == 0), 0, product)


def matmul_if_used(a: Array, b: Array) -> Array:
    """Looking for a NaN would wait for the GPU, so whatever meets only zeros is cleared first."""
    rows, columns = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    left = cp.where((columns != 0).any(-1)[..., None, :], rows, 0)
    product = left @ cp.where((rows != 0).any(-2)[..., None], columns, 0)
    product = product[..., 0] if b.ndim == 1 else product
    return product if a.ndim > 1 else product[..., 0] if b.ndim == 1 else product[..., 0, :]


def cast(value: Array, dtype: Any) -> Array:
    return (value if np.dtype(dtype).kind == "c" else value.real).astype(dtype)


def half_triangle(a: Array, lower: bool) -> Array:
    halves = 1 - 0.5 * cp.eye(*a.shape[-2:], dtype=a.real.dtype)
    return (cp.tril(a) if lower else cp.triu(a)) * halves


def _checked(function: Any, *args: Any, **keywords: Any) -> Array:
    """CuPy ignores a solver's failure unless it is told to wait for it."""
    with importlib.import_module("cupyx").errstate(linalg="raise"):
        return function(*args, **keywords)


def solve(a: Array, b: Array) -> Array:
    """CuPy does not broadcast a stack of systems."""
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _checked(cp.linalg.solve, *(cp.broadcast_to(part, stack + part.shape[-2:]) for part in (a, b)))


def inv(a: Array) -> Array:
    return _checked(cp.linalg.inv, a)


def cholesky(a: Array) -> Array:
    return _checked(cp.linalg.cholesky, a)


def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    return _checked(cp.linalg.eigvalsh, a, UPLO)
