"""Joining and splitting arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.elementwise import is_python_number
from stadt.rules.kinds import Array, composite, sample
from stadt.rules.samples import MATRIX
from stadt.rules.shapes import along, blank_join, memory_order
from stadt.runtime.language import Marker

END_TO_END = Marker("END_TO_END")  # along the arrays' own first axis

# For a list of any number of arrays that have one rank. Each takes that rank and the `axis` argument, and gives the
# place of the new axis, or END_TO_END, or None for a call that must see the arrays one by one.
RULES: dict[Any, Callable[[int, int | None], int | Marker | None]] = {
    np.stack: lambda rank, axis: (axis or 0) % (rank + 1) if -rank - 1 <= (axis or 0) <= rank else None,
    np.concatenate: lambda rank, axis: END_TO_END if rank and axis in (None, 0, -rank) else None,
    np.vstack: lambda rank, axis: None if axis is not None or not rank else 0 if rank == 1 else END_TO_END,
    np.hstack: lambda rank, axis: None if axis is not None or rank > 1 else END_TO_END if rank else 0,
    np.column_stack: lambda rank, axis: 1 if axis is None and rank == 1 else None,
}


@composite(np.concatenate, samples=[sample([MATRIX, (2, 1)], axis=-1), sample([MATRIX, (3,)], axis=None)])
def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = [np.ravel(part) if axis is None else np.asarray(part) for part in arrays]
    joined_axis = 0 if axis is None else axis
    joined = blank_join(joined_axis, *parts)
    if axis is None and dtype is None:  # flattening leaves a Python number as weak as it was
        operands = [given if is_python_number(given) else part for given, part in zip(arrays, parts)]
        joined = np.empty(joined.shape, np.result_type(*operands))
    if dtype is not None or casting != "same_kind":
        joined = joined if dtype is None else np.empty_like(joined, dtype)
        for part in parts:
            if not np.can_cast(part.dtype, joined.dtype, casting):
                raise TypeError(f"Cannot cast array data from {part.dtype} to {joined.dtype} by the rule {casting!r}")
    start = 0
    for part in parts:
        stop = start + part.shape[joined_axis]
        joined[along(joined_axis, joined.ndim, slice(start, stop))] = part
        start = stop
    return joined


def _is_in_c_order(a: Any) -> bool:
    return memory_order(np.asarray(a)) == tuple(range(np.ndim(a)))


@composite(np.stack, samples=[sample([(3,), (3,)]), sample([MATRIX, MATRIX], axis=-1)])
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Array:
    if len(arrays) == 0:
        raise ValueError("need at least one array to stack")
    # `np.array` is quicker for many parts, but gives C order whatever theirs is.
    if axis == 0 and dtype is None and (np.ndim(arrays[0]) < 2 or (len(arrays) > 8 and _is_in_c_order(arrays[0]))):
        return np.array(arrays)
    return np.concatenate([np.expand_dims(part, axis) for part in arrays], axis, dtype=dtype)


@composite(np.vstack, samples=sample([(3,), MATRIX]))
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    return np.concatenate([np.atleast_2d(part) for part in tup], dtype=dtype, casting=casting)


@composite(np.hstack, samples=[sample([0.3, (3,)]), sample([MATRIX, (2, 1)])])
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = [np.atleast_1d(part) for part in tup]
    return np.concatenate(parts, 1 if len(parts) > 0 and parts[0].ndim != 1 else 0, dtype=dtype, casting=casting)


@composite(np.column_stack, samples=sample([(2,), MATRIX]))
def column_stack(tup: Any) -> Array:
    return np.concatenate([np.atleast_1d(part)[:, None] if np.ndim(part) < 2 else part for part in tup], 1)


@composite(np.append, samples=[sample(MATRIX, 0.3), sample(MATRIX, (1, 3), axis=0)])
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return np.concatenate(
        (np.ravel(arr), np.ravel(values)) if axis is None else (arr, values), 0 if axis is None else axis
    )


@composite(np.array_split, samples=[sample((7,), rest=(3,)), sample(MATRIX, rest=([1, 5], 1))])
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary = np.asanyarray(ary)
    if np.ndim(indices_or_sections) == 0:
        sections = indices_or_sections if type(indices_or_sections) is int else int(indices_or_sections)
        if sections <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, extra = divmod(ary.shape[axis], sections)
        bounds = [k * each + min(k, extra) for k in range(sections + 1)]
    else:
        bounds = [0, *indices_or_sections, ary.shape[axis]]
    return [ary[along(axis, ary.ndim, slice(bounds[k], bounds[k + 1]))] for k in range(len(bounds) - 1)]


@composite(np.split, samples=sample((6,), rest=(3,)))
def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections) == 0 and np.shape(ary)[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return np.array_split(ary, indices_or_sections, axis)


def _as_border(values: Array, a: Array, axis: int) -> Array:
    """A number stands for a whole slice across `axis`."""
    if np.ndim(values) > 0:
        return values
    position = axis % a.ndim
    return np.full((*a.shape[:position], 1, *a.shape[position + 1 :]), values)


@composite(np.diff, samples=[sample(MATRIX, axis=0), sample((5,), rest=(2,)), sample(MATRIX, prepend=0.5)])
def diff(a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Any:
    result = np.asanyarray(a)
    if result.ndim == 0 or result.dtype == bool:
        return NotImplemented
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n!r}")
    if prepend is not None and n != 0:
        result = np.concatenate((_as_border(prepend, result, axis), result), axis)
    if append is not None and n != 0:
        result = np.concatenate((result, _as_border(append, result, axis)), axis)
    later, earlier = along(axis, result.ndim, slice(1, None)), along(axis, result.ndim, slice(None, -1))
    if n == 1:
        return result[later] - result[earlier]
    for _ in range(n):
        result = result[later] - result[earlier]
    return result
