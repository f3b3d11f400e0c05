"""What an operation does to a batch, which lies along a new first axis. These rules each serve several.

A record's `batching` takes the function, and then the batch in place of the first argument; the others are the same for
every element. Its `joint_batching` takes which of the arguments are batches, and then the arguments. Either returns
NotImplemented for what it cannot do, and the call is then made once for each element.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stadt.ops.record import Op
from stadt.rules.kinds import Array, op

_F = TypeVar("_F", bound=Callable[..., Any])


def batches(*functions: Any, jointly: bool = False) -> Callable[[_F], _F]:
    """Decorates a rule that is written for these operations, beside their declaration."""

    def register(rule: _F) -> _F:
        for function in functions:
            setattr(op(function), "joint_batching" if jointly else "batching", rule)
        return rule

    return register


def shifted(axis: Any, a: Array) -> Any:
    """The axes of one element, as axes of the batch. None means all of them."""
    if axis is None:
        return tuple(range(1, a.ndim))
    if isinstance(axis, tuple):
        return tuple([each + 1 if each >= 0 else each for each in axis])
    return axis + 1 if axis >= 0 else axis


def flattened(a: Array) -> Array:
    size = 1
    for length in a.shape[1:]:
        size *= length
    return a if a.ndim == 2 else np.reshape(a, (len(a), size))


def as_tuple(shape: Any) -> Any:
    return shape if isinstance(shape, tuple) else (shape,)


def with_rank(a: Array, rank: int) -> Array:
    """A batch whose elements have been given leading axes of length 1, up to this rank."""
    return a if a.ndim > rank else a[(slice(None),) + (None,) * (rank + 1 - a.ndim)]


def as_it_is(function: Any, a: Array, *rest: Any, **options: Any) -> Array:
    return function(a, *rest, **options)


def over_axes(function: Any, a: Array, axis: Any = None, *rest: Any, **options: Any) -> Array:
    return function(a, shifted(axis, a), *rest, **options)


def along_axis(function: Any, a: Array, axis: Any = None) -> Array:
    return function(flattened(a), 1) if axis is None else function(a, shifted(axis, a))


def picking(function: Any, a: Array, picks: Any, axis: Any = None) -> Array:
    return function(flattened(a), picks, 1) if axis is None else function(a, picks, shifted(axis, a))


def between_axes(function: Any, a: Array, first: Any, second: Any, /) -> Array:
    return function(a, shifted(first, a), shifted(second, a))


def to_shape(function: Any, a: Array, shape: Any, *rest: Any) -> Array:
    lengths = as_tuple(shape)
    return function(with_rank(a, len(lengths)), (len(a), *lengths), *rest)


def _on_stacks(function: Any) -> Callable[..., Array]:
    """The joint rule of a function whose arrays may all be stacks, if they are equally long."""

    def rule(batched: tuple[bool, ...], *args: Any) -> Array:
        count = len([value for value, is_batch in zip(args, batched) if is_batch][0])  # noqa: RUF015  (this folds)
        return function(*[_stacked(value, is_batch, count) for value, is_batch in zip(args, batched)])

    return rule


def taking_stacks(function: Any) -> Op:
    return op(function, joint_batching=_on_stacks(function))


def _stacked(value: Any, is_batch: bool, count: int) -> Any:
    """A flag is the same for every element."""
    if is_batch:
        return bool(np.any(value)) if value.dtype == np.bool_ and value.ndim == 1 else value
    return np.broadcast_to(value, (count, *value.shape)) if isinstance(value, np.ndarray) else value
