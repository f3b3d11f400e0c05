"""Grids, geometric sequences, and the index helpers `np.r_`, `np.c_`, `np.s_`, `np.mgrid` and `np.ogrid`."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.arrays.layout import common_shape
from stadt.rules.elementwise import has_integer_type, is_python_number, plainly, with_value
from stadt.rules.kinds import Array, composite, constant, sample
from stadt.rules.references import OBSERVERS

# None of these can be called. An entry in the table makes each a constant, so that its subscripts are typed.
constant(np.r_, np.c_, np.s_, np.index_exp, np.mgrid, np.ogrid)


def _on_axis(values: Array, axis: int, ndim: int) -> Array:
    return values[(None,) * axis + (slice(None),) + (None,) * (ndim - 1 - axis)]


@composite(np.meshgrid, samples=[sample((2,), (3,)), sample((2,), (3,), 0.3, indexing="ij", sparse=True)])
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing != "xy" and indexing != "ij":
        return NotImplemented
    rank = len(xi)
    axes = (1, 0, *range(2, rank)) if indexing == "xy" and rank > 1 else tuple(range(rank))
    lines = [_on_axis(np.reshape(x, -1), axis, rank) for x, axis in zip(xi, axes)]
    if sparse:
        return tuple([line.copy() for line in lines]) if copy else lines
    if not copy:
        return np.broadcast_arrays(*lines)
    shape = common_shape(*lines)
    return tuple([np.full(shape, line) for line in lines])


@composite(np.logspace, samples=[sample(0.3, 1.2, 4, True, 2.5), sample(0.3, 1.2, 3, True, (2,), axis=1)])
def logspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, base: Array = 10.0, dtype: Any = None,
    axis: int = 0,
) -> Any:  # fmt: skip
    value = plainly(np.logspace, start, stop, num, endpoint, base, dtype, axis)
    if has_integer_type(value):
        return value
    exponents = np.linspace(np.add(start, np.zeros(np.shape(base))), stop, num, endpoint)
    return with_value(np.moveaxis(np.power(base, exponents), 0, axis), value)


@composite(np.geomspace, samples=[sample(-0.3, -2.2, num=4), sample((2,), 2.2, 3, False, axis=1)])
def geomspace(
    start: Array, stop: Array, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    value = plainly(np.geomspace, start, stop, num, endpoint, dtype, axis)
    if has_integer_type(value):
        return value
    first = np.asarray(start, value.dtype)
    exponents = np.linspace(0.0, np.log(np.divide(stop, first)), num, endpoint)
    return with_value(np.moveaxis(first * np.exp(exponents), 0, axis), value)


def _counted_out(part: slice) -> Array:
    """The numbers that a slice stands for. An imaginary step is a count."""
    start = 0 if part.start is None else part.start
    if np.iscomplexobj(part.step):
        return np.linspace(start, part.stop, int(abs(part.step)))
    return np.arange(start, part.stop, 1 if part.step is None else part.step)


def _directions(text: str, axis: int, ndmin: int, place: int) -> tuple[int, int, int]:
    """The axis, least rank and place for a short array's axes, as changed by a string such as "0,2"."""
    given = [int(part) for part in text.split(",")]
    return given[0], given[1] if len(given) > 1 else ndmin, given[2] if len(given) > 2 else place


constant(_directions)


def _with_least_rank(a: Array, ndmin: int, place: int) -> Array:
    added = ndmin - a.ndim
    if added <= 0:
        return a
    before = place + added + 1 if place < 0 else place
    return a[(None,) * before + (...,) + (None,) * (added - before)]


@composite(type(np.r_).__getitem__)
def joined_by_subscript(joiner: Any, key: Any) -> Any:
    if (joiner is not np.r_ and joiner is not np.c_) or isinstance(key, str):
        return NotImplemented
    items = key if isinstance(key, tuple) else (key,)
    axis, ndmin, place = (0, 1, -1) if joiner is np.r_ else (-1, 2, 0)
    if len(items) == 0:
        return NotImplemented
    if isinstance(items[0], str):
        if items[0] == "r" or items[0] == "c":
            return NotImplemented
        axis, ndmin, place = _directions(items[0], axis, ndmin, place)
        items = items[1:]
    # A Python number stays one, so that it does not widen the dtype.
    parts = [
        _counted_out(item) if isinstance(item, slice) else item if is_python_number(item) else np.asarray(item)
        for item in items
    ]
    dtype = np.result_type(*parts)
    return np.concatenate([_with_least_rank(np.asarray(part, dtype), ndmin, place) for part in parts], axis)


@composite(type(np.s_).__getitem__)
def index_itself(maker: Any, item: Any) -> Any:
    if maker is not np.s_ and maker is not np.index_exp:
        return NotImplemented
    return (item,) if maker is np.index_exp and not isinstance(item, tuple) else item


def _line_like(part: slice, value: Array, axis: int) -> Array:
    """One coordinate of a grid, with the derivative of the slice that made it."""
    if has_integer_type(value):
        return value
    start, count = 0 if part.start is None else part.start, value.shape[axis]
    if np.iscomplexobj(part.step):
        line = np.linspace(start, part.stop, count)
    else:
        line = start + np.arange(count) * (1 if part.step is None else part.step)
    return with_value(np.broadcast_to(_on_axis(line, axis, value.ndim), value.shape), value)


def _plain_grid(sparse: bool, *key: slice) -> Any:
    return tuple(np.ogrid[key]) if sparse else tuple(np.mgrid[key])


constant(_plain_grid)
OBSERVERS[_plain_grid] = tuple  # for slices whose bounds are not constant


@composite(type(np.mgrid).__getitem__)
def grid(maker: Any, key: Any) -> Any:
    if maker is not np.mgrid and maker is not np.ogrid:
        return NotImplemented
    if isinstance(key, slice):
        return _counted_out(key)
    values = _plain_grid(maker is np.ogrid, *key)
    lines = [_line_like(key[axis], values[axis], axis) for axis in range(len(key))]
    return tuple(lines) if maker is np.ogrid else np.array(lines)
