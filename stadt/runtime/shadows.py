"""The arithmetic of derivatives: shadows, broadcasting and discarded elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.runtime.devices import is_array, outline
from stadt.runtime.memory import distinct_elements, overlaps_itself

Array = Any
_ARRAY = np.ndarray  # NumPy has a module `__getattr__`, so Python looks its names up slowly


def take(shadow: Array) -> Array:
    """Read a shadow and zero it."""
    if type(shadow) is _ARRAY and not shadow.ndim:
        value, shadow[()] = shadow[()], 0.0
        return value
    value = shadow.copy()
    if overlaps_itself(shadow):
        flat, places = distinct_elements(shadow)
        value /= np.bincount(places.ravel(), minlength=flat.size)[places]
    shadow[...] = 0
    return value[()]


def accumulate(shadow: Array, cotangent: Array) -> None:
    """Add to a shadow from the ledger, which may name one element many times."""
    if type(shadow) is _ARRAY and not shadow.ndim:
        shadow[()] += cotangent  # a scalar's arithmetic, which is several times quicker than a ufunc
    elif overlaps_itself(shadow):
        np.add.at(*distinct_elements(shadow), cotangent)
    else:
        shadow += cotangent


def add_into(target: Array, value: Array) -> None:
    target += value


def subtract_from(target: Array, value: Array) -> None:
    target -= value


def snapshot(value: Array) -> Array:
    """A copy that the reverse pass can read after `value` has been overwritten."""
    return value.copy(order="K") if is_array(value) else value


def unbroadcast(cotangent: Array, shape: tuple[int, ...]) -> Array:
    """Sum over the axes along which a value of `shape` was stretched."""
    have = cotangent.shape if type(cotangent) is np.ndarray else np.shape(cotangent)
    if have == shape:
        return cotangent
    extra = len(have) - len(shape)
    if extra < 0:  # assignment drops leading axes of length 1
        return unbroadcast(np.reshape(cotangent, (1,) * -extra + have), shape)
    axes = (*range(extra), *(extra + k for k, length in enumerate(shape) if length == 1))
    return np.add.reduce(cotangent, axes).reshape(shape)[()]


def spread(value: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """`value` broadcast to `shape`, in new memory."""
    result = np.empty(shape, dtype)
    result[...] = value
    return result


def if_used(product: Array, factor: Array) -> Array:
    """`product`, with 0 for each NaN where `factor` is zero. A real `factor` divides it, and a boolean need not.

    A zero cotangent marks a discarded element, whose slope may be infinite. Only NaNs are replaced,
    since a product that is merely zero still has a second derivative.
    """
    if type(product) is not _ARRAY:
        return product if product == product or factor != 0 else type(product)(0)
    if product.dtype.kind == "f" and product.size:
        least = np.minimum.reduce(product, None)  # one pass that allocates nothing finds any NaN
        if least == least:
            return product
    return np.where(np.isnan(product) & (factor == 0), 0, product)


def last_writes(shape: tuple[int, ...], *index: Any) -> Array:
    """For `a[index] = values`, which of the values are not overwritten by a repeat of their index."""
    writer = np.empty(shape, np.intp)
    order = np.arange(np.size(writer[index])).reshape(np.shape(writer[index]))
    writer[index] = order
    return writer[index] == order


def push(stack: list[Any], *values: Any) -> None:
    stack.append(values[0] if len(values) == 1 else values)


def pop(stack: list[Any]) -> Any:
    return stack.pop()


def new_stack() -> list[Any]:
    return []


def replay(stack: Any) -> Any:
    """A stack that one run of a pullback may empty."""
    return stack.copy()


def reversed_range(steps: range) -> range:
    return steps[::-1]


def cast(value: Array, dtype: Any) -> Array:
    """`value` in `dtype`. A real dtype takes the real part, which is the derivative of a real number."""
    return np.array(value if np.dtype(dtype).kind == "c" else np.real(value), dtype)[()]


def require_real_scalar(value: Any) -> None:
    value = outline(value)
    is_number = isinstance(value, (int, float, np.number, np.bool_, np.ndarray))
    if is_number and np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf":
        return
    found = f"{value.dtype} array of shape {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__
    raise StadtError(
        f"a gradient needs a real scalar result, but the function returned: {found}",
        "Reduce the result to one number (np.sum), pass has_aux=True for a pair, or use vjp.",
    )
