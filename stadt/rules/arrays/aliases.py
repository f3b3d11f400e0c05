"""Views that reinterpret memory. They need no rule, since the ledger finds a shadow by its bytes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from stadt.rules.kinds import Array, composite, sample
from stadt.rules.references import MOVERS, OBSERVERS
from stadt.rules.samples import COMPLEX, MATRIX
from stadt.rules.standard.deferred import when_active
from stadt.runtime.language import refuse
from stadt.runtime.memory import address, extent, overlaps_itself, owner


def viewed_as(a: Array, kind: Any) -> Array:
    return np.ndarray.view(a, kind)


def restrided(x: Array, shape: Any, strides: Any, writeable: bool) -> Array:
    view, whole = as_strided(x, shape, strides, writeable=writeable), owner(x)
    (before, size), (margin, room) = extent(view), extent(whole)
    start = address(view) - before - (address(whole) - margin)
    if any(stride % x.itemsize for stride in view.strides) or start < 0 or start + size > room:
        refuse("as_strided reaches between the elements of an array, or beyond them", "Check the shape and strides.")
    if overlaps_itself(view):  # which of two writes to one element counts is not defined
        view.flags.writeable = False
    return view


def require_shape_in_place(a: Array, shape: Any) -> None:
    """Raise what NumPy does for a shape that only a copy could have."""
    a.view().shape = shape


MOVERS.update((viewed_as, restrided))
OBSERVERS[require_shape_in_place] = type(None)


def _have_same_parts(a: Array, dtype: Any) -> bool:
    kinds = a.dtype.kind + np.dtype(dtype).kind
    return kinds in ("fc", "cf") and np.finfo(a.dtype).bits == np.finfo(dtype).bits and np.dtype(dtype).isnative


@composite(np.ndarray.view, samples=[sample(MATRIX), sample((2, 2), rest=(complex,)), sample(COMPLEX, rest=(float,))])
def view(a: Array, dtype: Any = None) -> Any:
    """Bytes may be read as another dtype only to split complex numbers, or to pair real ones."""
    if type(a) is not np.ndarray or isinstance(dtype, (list, tuple, dict)):
        return NotImplemented
    if dtype is None or dtype is np.ndarray or a.dtype == dtype:
        return a[...]
    return viewed_as(a, dtype) if _have_same_parts(a, dtype) else NotImplemented


@composite(np.generic.view)
def view_of_scalar(x: Array, dtype: Any) -> Any:
    """NumPy turns the instance back into a scalar."""
    return x if isinstance(dtype, type) and issubclass(dtype, np.ndarray) else NotImplemented


@when_active(as_strided, samples=sample((5,), rest=((3, 2), (0, 16))))
def strided(x: Array, shape: Any = None, strides: Any = None, *, writeable: bool = True) -> Any:
    return restrided(np.asarray(x), shape, strides, writeable)
