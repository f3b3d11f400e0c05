"""Copies, casts, the parts of complex numbers, and arrays made from lists."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stadt.ops.traits import Trait
from stadt.rules.batching import as_it_is, batches, to_shape, with_rank
from stadt.rules.kinds import (
    Array,
    Memory,
    Products,
    Shape,
    composite,
    constant,
    elementwise,
    linear,
    op,
    sample,
    with_method,
)
from stadt.rules.references import MOVERS
from stadt.runtime.memory import fresh
from stadt.runtime.shadows import cast, snapshot, spread, unbroadcast

COPIES = (np.array, *with_method(np.copy))


@linear(
    op(np.copy, traits=Trait.KEEPS_ORDER),
    *with_method(np.copy)[1:],
    samples=sample((2, 3)),
    shape=Shape.AXES,
    traits=Trait.COPIES | Trait.CONVERTS | Trait.KEEPS_ELEMENTS,
)
def copy(g: Array, a: Array, order: str = "K") -> Products:
    return (g,)


@linear(
    op(fresh, traits=Trait.SEES_IDENTITY | Trait.KEEPS_ELEMENTS),
    snapshot,
    samples=sample((2, 3)),
    shape=Shape.AXES,
    traits=Trait.CONVERTS,
)
def identical(g: Array, value: Array) -> Products:
    return (g,)


@linear(
    np.array,
    samples=sample((2, 3)),
    shape=Shape.AXES,
    traits=Trait.COPIES | Trait.CONVERTS | Trait.CASTS | Trait.KEEPS_ELEMENTS | Trait.KEEPS_ORDER,
)
def array(g: Array, object: Array, dtype: Any = None, *, order: str = "K") -> Products:
    return (g,)


def is_laid_out(a: Array, order: str | None) -> bool:
    """Whether NumPy would keep `a` when asked for this order."""
    return a.flags.c_contiguous if order == "C" else a.flags.f_contiguous if order == "F" else True


constant(is_laid_out, reads_values=False, traits=Trait.SEES_IDENTITY | Trait.SEES_LAYOUT)


def _copy_mode(copy: Any) -> Any:
    """True, False or None. SciPy passes members of an enum, one of which has no truth value."""
    if copy is None or isinstance(copy, bool):
        return copy
    return None if copy is np._CopyMode.IF_NEEDED else bool(copy)


def keeps_numbers(dtype: Any) -> bool:
    """A primitive declines any other dtype, so a composite that hands it back there would never end."""
    return dtype is None or np.dtype(dtype).kind in "biufc"


def _is_plain_data(value: Any) -> bool:
    return type(value) is np.ndarray or isinstance(value, (float, int, complex, np.generic, list, tuple, range))


def base_class_view(a: Array) -> Array:
    return np.asarray(a)


MOVERS.add(base_class_view)


@composite(np.array, samples=[sample((3,), ndmin=2, copy=True), sample((2, 3), copy=None, order="F")])
def array_with_options(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Any:
    if not keeps_numbers(dtype) or (subok and isinstance(object, np.ndarray) and type(object) is not np.ndarray):
        return NotImplemented
    if isinstance(object, np.ndarray) and type(object) is not np.ndarray:
        object = base_class_view(object)
    elif isinstance(object, np.flatiter):
        object = object.copy()
    elif isinstance(object, np.poly1d):
        object = object.coeffs
    elif not _is_plain_data(object):
        return NotImplemented
    copy = _copy_mode(copy)
    if copy:
        result = np.array(object, dtype) if order is None or order == "K" else np.array(object, dtype, order=order)
    else:
        result = np.asarray(object, dtype, order, copy=copy)
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


@composite(np.asarray, samples=[sample((3,)), sample((2, 3), order="F")])
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, device: Any = None) -> Any:
    if device is not None and device != "cpu":
        return NotImplemented
    copy = _copy_mode(copy)
    any_order = order is None or order == "K"
    fits = type(a) is np.ndarray and (dtype is None or a.dtype == dtype)
    if not copy and fits and (any_order or is_laid_out(a, order)):
        return a
    if not _is_plain_data(a):  # it may hand out an array of its own, uncopied
        return np.array(a, dtype, copy=copy, order=order)
    if copy is not None and not copy:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if not any_order:
        return np.array(a, dtype, order=order)
    return np.array(a) if dtype is None else np.array(a, dtype)


@composite(np.asanyarray, samples=sample((3,)))
def asanyarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    if isinstance(a, np.ndarray) and type(a) is not np.ndarray:
        return a if dtype is None and order is None and copy is None else NotImplemented
    return asarray(a, dtype, order, copy=copy)


@composite(np.copy, samples=sample((3,), subok=True))
def copy_with_options(a: Array, order: Any = "K", *, subok: bool) -> Any:
    return np.array(a, order=order) if _is_plain_data(a) else NotImplemented


@composite(np.broadcast_to, samples=sample((3,), rest=((2, 3),), subok=True))
def broadcast_with_options(array: Array, shape: Any, subok: bool) -> Any:
    return np.broadcast_to(array, shape) if _is_plain_data(array) else NotImplemented


@linear(
    np.ascontiguousarray,
    np.asfortranarray,
    samples=sample((2, 3)),
    memory=Memory.EITHER,
    traits=Trait.CASTS | Trait.KEEPS_ELEMENTS,
)
def contiguous(g: Array, a: Array, dtype: Any = None) -> Products:
    return (np.reshape(g, np.shape(a)),)


@linear(
    op(np.ndarray.astype, np.generic.astype),
    samples=sample((3,), rest=(complex,)),
    shape=Shape.AXES,
    traits=Trait.CONVERTS | Trait.CASTS | Trait.KEEPS_ELEMENTS,
)
def astype(g: Array, a: Array, dtype: Any) -> Products:
    return (g,)


@linear(cast, samples=sample(0.3 + 0.8j, rest=(float,)), shape=Shape.AXES, traits=Trait.CONVERTS)
def recast(g: Array, value: Array, dtype: Any) -> Products:
    return (g,)


@composite(np.ndarray.astype, np.generic.astype, np.astype, samples=sample((3,), rest=(float,), copy=False))
def astype_if_needed(
    a: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    if order == "A" or not _is_plain_data(a) or not np.can_cast(a.dtype, dtype, casting):
        return NotImplemented
    if not keeps_numbers(dtype):
        return NotImplemented
    if not isinstance(a, np.ndarray):
        return a.astype(dtype)
    return np.asarray(a, dtype, order, copy=True if copy else None)


@linear(np.longdouble, np.clongdouble, samples=(), shape=Shape.AXES)
@linear(np.float32, np.float16, np.complex64, samples=(), shape=Shape.AXES, traits=Trait.CONVERTS)  # too coarse
@linear(
    op(float, traits=Trait.EXACT | Trait.CHEAP | Trait.NEVER_RAISES),
    complex,
    np.float64,
    np.complex128,
    op(np.ndarray.item, np.generic.item),
    samples=sample(0.3),
    shape=Shape.AXES,
    traits=Trait.CONVERTS,
)
def number(g: Array, x: Array) -> Products:
    return (g if np.ndim(x) == 0 else np.reshape(g, np.shape(x)),)


@composite(complex, samples=sample(0.3, 0.8))
def complex_from_parts(real: Any, imag: Any) -> complex:
    return complex(real + 1j * imag)


@composite(np.ndarray.item, samples=sample((2, 3), rest=(1, 2)))
def item(a: Array, *index: Any) -> Any:
    return (
        a.ravel()[index[0]]
        if len(index) == 1 and not isinstance(index[0], tuple)
        else a[index[0] if len(index) == 1 else index]
    ).item()


@composite(np.ndarray.tolist, np.generic.tolist, samples=sample((2, 3)))
def tolist(a: Array) -> Any:
    return a.item() if a.ndim == 0 else [row.tolist() for row in a]


@linear(
    np.real,
    samples=sample(0.3 + 0.8j),
    shape=Shape.AXES,
    memory=Memory.VIEW,
    traits=Trait.KEEPS_ELEMENTS,
    batching=as_it_is,
)
def real(g: Array, val: Array) -> Products:
    return (g,)


@linear(np.imag, samples=sample(0.3 + 0.8j), shape=Shape.AXES, memory=Memory.EITHER, batching=as_it_is)
def imag(g: Array, val: Array) -> Products:
    return (1j * g,)


@linear(
    op(np.conjugate, traits=Trait.CONJUGATES | Trait.KEEPS_ELEMENTS, batching=as_it_is),
    complex.conjugate,
    float.conjugate,
    samples=sample(0.3 + 0.8j),
    shape=Shape.AXES,
)
def conjugate(g: Array, x: Array) -> Products:
    return (np.conjugate(g),)


@composite(np.ndarray.conj, np.ndarray.conjugate, np.generic.conj, np.generic.conjugate, samples=sample((3,)))
def conjugate_method(a: Array) -> Array:
    return np.conjugate(a) if np.iscomplexobj(a) else a


@elementwise(np.angle, at=(0.3 + 0.8j,), traits=Trait.BROADCASTS)
def angle(d: Array, out: Array, z: Array) -> Products:
    return (np.divide(-1j * d, z + (z == 0)),)


@composite(np.angle, samples=sample(0.3 + 0.8j, deg=True))
def angle_in_degrees(z: Array, deg: bool) -> Array:
    radians = np.angle(np.asarray(z))
    return radians * (180 / np.pi) if deg else radians


@linear(
    spread,
    samples=sample((3,), rest=((2, 3), float)),
    shape=Shape.GIVEN,
    traits=Trait.EXACT,
    batching=to_shape,
    c_order_arguments=3,
)
def spread_out(g: Array, value: Array, shape: Any, dtype: Any) -> Products:
    return (unbroadcast(g, np.shape(value)),)


@linear(unbroadcast, samples=sample((2, 3), rest=((1, 3),)), shape=Shape.GIVEN, memory=Memory.EITHER)
def summed_back(g: Array, cotangent: Array, shape: Any) -> Products:
    return (spread(g, np.shape(cotangent), np.result_type(g)),)


@batches(unbroadcast)
def _unbroadcast_batch(function: Any, a: Array, shape: Any) -> Array:
    whole = with_rank(a, len(shape))
    extra = whole.ndim - 1 - len(shape)
    return function(np.sum(whole, tuple(range(1, extra + 1))) if extra else whole, (len(a), *shape))


@composite(np.full, samples=sample(0.3, before=((2, 3),)))
def full(shape: Any, fill_value: Array, dtype: Any = None, order: str = "C") -> Array:
    filling = fill_value if dtype is None else _castable(fill_value, dtype)
    result = spread(filling, shape, np.asarray(fill_value).dtype if dtype is None else dtype)
    return result if order == "C" else np.array(result, order=order)  # type: ignore[call-overload]


def _castable(value: Array, dtype: Any) -> Array:
    """Assignment rejects a NaN for an integer array, where filling casts it."""
    return np.array(value).astype(dtype) if type(value) is float and np.dtype(dtype).kind in "iu" else value


@composite(np.full_like, samples=[sample((2, 3), 0.3), sample((2, 3), 0.3, shape=(4,))])
def full_like(a: Array, fill_value: Array, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Array:
    if shape is not None and order == "K" and np.ndim(a) < 2:
        return np.full(shape, fill_value, np.asarray(a).dtype if dtype is None else dtype)
    result = np.empty_like(a, dtype) if order == "K" and shape is None else np.empty_like(a, dtype, order, shape=shape)
    result[...] = _castable(fill_value, result.dtype)
    return result


def pack(*items: Array) -> Array:
    """`np.array([...])` of a list whose length is known while compiling."""
    return np.array(items)


@linear(pack, samples=sample((3,), (3,)), operands=None, shape=Shape.STACKED, traits=Trait.EXACT | Trait.JOINS)
def packed(g: Array, *items: Array) -> Products:
    return tuple([g[position] for position in range(len(items))])


@batches(pack, jointly=True)
def _pack_batch(batched: tuple[bool, ...], *items: Array) -> Array:
    like = [item for item, is_batch in zip(items, batched) if is_batch][0]  # noqa: RUF015  (this folds; `next` does not)
    rows = [
        item if is_batch else spread(item, (len(like), *np.shape(item)), np.result_type(item))
        for item, is_batch in zip(items, batched)
    ]
    return np.swapaxes(pack(*rows), 0, 1)


def unlinked_array(items: Any) -> Array:
    """The values in a nested list, with no derivative."""
    return np.array(items)


constant(unlinked_array, shape=Shape.UNKNOWN)


def array_from(items: Any) -> Array:
    """`np.array(items)` for a list whose contents are known only at run time."""
    result = unlinked_array(items)
    for position in range(len(items)):
        operator.setitem(result, position, items[position])
    return result
