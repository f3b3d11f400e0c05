"""Arrays of objects. They hold references, so NumPy may move those, and only arithmetic is written out as loops.

NumPy makes a new float of each number that it takes out of a numeric array, so that is done here first.
"""

from __future__ import annotations

import copy
import functools
import operator
from typing import Any

import numpy as np

from stadt.rules.arrays.hooks import NO_VALUE, selected_rank
from stadt.rules.kinds import Array, composite
from stadt.rules.references import OBSERVERS, moves, observes
from stadt.runtime.introspection import name_of
from stadt.runtime.language import refuse
from stadt.runtime.ledger import is_inexact
from stadt.runtime.memory import owner


def _greater(a: Any, b: Any) -> Any:
    return a if a >= b else b


def _lesser(a: Any, b: Any) -> Any:
    return a if a <= b else b


def _square(a: Any) -> Any:
    return a * a


def _reciprocal(a: Any) -> Any:
    return 1 / a


def _by_method(name: str, a: Any) -> Any:
    if not hasattr(a, name):
        raise TypeError(f"loop of ufunc does not support a {type(a).__name__}, which has no callable {name} method")
    return getattr(a, name)()


# What each ufunc does to objects. Most others call the method that has their name.
ON_OBJECTS: dict[Any, Any] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv,
    np.floor_divide: operator.floordiv, np.remainder: operator.mod, np.power: operator.pow,
    np.negative: operator.neg, np.positive: operator.pos, np.absolute: abs,
    np.maximum: _greater, np.minimum: _lesser, np.square: _square, np.reciprocal: _reciprocal,
}  # fmt: skip
_BY_METHOD = "conjugate sqrt exp expm1 log log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh"
ON_OBJECTS.update({getattr(np, name): functools.partial(_by_method, name) for name in _BY_METHOD.split()})


@moves
def _holding(items: list[Any], shape: tuple[int, ...]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


@moves
def _items(a: Array) -> list[Any]:
    return list(a.flat)


def _has_floats(value: Any, depth: int) -> bool:
    """Whether NumPy would take floats out of an array, if it made `value` an array of objects with `depth` axes."""
    if isinstance(value, np.ndarray):
        return depth > 0 and is_inexact(value)
    return depth > 0 and isinstance(value, (list, tuple)) and any(_has_floats(item, depth - 1) for item in value)


OBSERVERS[_has_floats] = bool


def _unpacked(value: Any, depth: int) -> Any:
    if not _has_floats(value, depth):
        return value
    if isinstance(value, np.ndarray):
        return _holding(np.asarray(value).ravel().tolist(), value.shape)
    return [_unpacked(item, depth - 1) for item in value]


@observes
def _rank(value: Any) -> int:
    return np.array(value, object).ndim


def _whole(value: Any) -> Any:
    """An operand that NumPy would make an array of."""
    if isinstance(value, (np.ndarray, np.generic)) and is_inexact(value):
        return _holding(np.asarray(value).ravel().tolist(), value.shape)
    return _unpacked(value, _rank(value)) if isinstance(value, (list, tuple)) else value


def _floats_in(value: Any, found: dict[int, Any], seen: set[int]) -> dict[int, Any]:
    """By identity. An array of floats counts as one."""
    is_container = isinstance(value, (list, tuple)) or (isinstance(value, np.ndarray) and value.dtype == object)
    if is_inexact(value):
        found[id(value)] = value
    elif is_container and id(value) not in seen:
        seen.add(id(value))
        for item in np.asarray(value).flat if isinstance(value, np.ndarray) else value:
            _floats_in(item, found, seen)
    return found


def _require_only_moved(result: Any, given: Any, function: Any) -> None:
    if _floats_in(result, {}, set()).keys() - _floats_in(given, {}, set()).keys():
        refuse(
            f"{name_of(function)} would convert differentiated numbers as it moves them through an array of objects",
            "Store each element by its index, or use a list.",
        )


@moves
def _move(function: Any, /, *args: Any, **keywords: Any) -> Any:
    result = function(*args, **keywords)
    is_view = isinstance(result, np.ndarray) and isinstance(args[0], np.ndarray) and owner(result) is owner(args[0])
    if not is_view:
        _require_only_moved(result, (args, [*keywords.values()]), function)
    return result


def rearranged(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return _move(function, *[_whole(value) for value in args], **keywords)


def converted(function: Any, value: Any, /, *args: Any, **keywords: Any) -> Any:
    """`np.array`, `astype` and their kin, which keep a scalar as it is."""
    return _move(function, value if isinstance(value, np.generic) else _whole(value), *args, **keywords)


def joined(function: Any, arrays: Any, /, *args: Any, **keywords: Any) -> Any:
    if isinstance(arrays, np.ndarray):  # its elements are what is joined
        return function(list(arrays), *args, **keywords)
    return _move(function, [_whole(array) for array in arrays], *args, **keywords)


def _as_objects(value: Any) -> Array:
    return _move(np.asarray, _whole(value), object)


def as_numbers(a: Array, dtype: Any) -> Array:
    convert = complex if np.dtype(dtype).kind == "c" else float
    return np.array([convert(item) for item in _items(a)], dtype).reshape(a.shape)


def _require_only_objects(iterator: Any) -> Any:
    if any(dtype.kind != "O" for dtype in (*iterator.dtypes, *(operand.dtype for operand in iterator.operands))):
        refuse("np.nditer runs over differentiated numbers", "Loop over np.ndindex or np.broadcast_arrays.")
    return iterator


@moves
def _make_iterator(*args: Any, **keywords: Any) -> Any:
    return _require_only_objects(np.nditer(*args, **keywords))


def iterator_over(*args: Any, **keywords: Any) -> Any:
    return _make_iterator(*args, **keywords)


@moves
def _advance(iterator: Any) -> Any:
    return next(_require_only_objects(iterator))


@composite(np.nditer.__next__)
def next_references(iterator: Any, /) -> Any:
    return _advance(iterator)


def deep_copy(a: Array, memo: Any, /) -> Array:
    return _holding([copy.deepcopy(item, memo) for item in _items(a)], a.shape)


@moves
def _store(a: Array, index: Any, value: Any, is_one: bool) -> None:
    if owner(a).dtype != object:
        refuse("an object is stored in a field of an array of records", "Keep objects in an array of their own.")
    a[index] = value
    if not is_one:
        _require_only_moved(a[index], [value], operator.setitem)


def assign(a: Array, index: Any, value: Any) -> None:
    rank = selected_rank(a, index)
    if rank is None:
        _store(a, index, value, True)
    else:
        _store(a, index, _whole(value) if isinstance(value, np.ndarray) else _unpacked(value, rank), False)


def sort(a: Array, /, axis: int = -1, kind: Any = None, order: None = None, *, stable: Any = None) -> None:
    a[...] = np.take_along_axis(a, np.argsort(a, axis, kind, stable=stable), axis)


def assign_to_numbers(a: Array, index: Any, value: Array) -> None:
    a[index] = as_numbers(value, a.dtype)


def fill(a: Array, value: Any) -> None:
    _store(a, ..., _holding([value], ()), False)


@moves
def _broadcast(*operands: Array) -> tuple[list[tuple[Any, ...]], tuple[int, ...]]:
    both = np.broadcast_arrays(*operands)
    return list(zip(*(operand.flat for operand in both))), both[0].shape


def _result(items: list[Any], shape: tuple[int, ...], out: Any) -> Any:
    if out is None:
        return _holding(items, shape) if shape else items[0]
    target = out[0] if isinstance(out, tuple) else out
    if target.dtype != object:
        refuse("a ufunc on objects writes to an array of numbers", "Convert the objects first, with astype.")
    target[...] = _holding(items, shape)
    return target


def elementwise(function: Any, /, *operands: Any, out: Any = None, casting: Any = None, subok: Any = None) -> Any:
    groups, shape = _broadcast(*[_as_objects(operand) for operand in operands])
    return _result([function(*group) for group in groups], shape, out)


@moves
def _rows(a: Array, axis: Any, keepdims: bool) -> tuple[list[list[Any]], tuple[int, ...]]:
    """The elements that go into each result, and the shape of the results."""
    axes = np.lib.array_utils.normalize_axis_tuple(tuple(range(a.ndim)) if axis is None else axis, a.ndim)
    kept = [k for k in range(a.ndim) if k not in axes]
    moved = a.transpose((*kept, *sorted(axes)))
    shape = tuple(1 if k in axes else a.shape[k] for k in (range(a.ndim) if keepdims else kept))
    return [_items(moved[(*place, ...)]) for place in np.ndindex(moved.shape[: len(kept)])], shape


def _folded(function: Any, items: list[Any], ufunc: Any) -> Any:
    if len(items) == 0:
        return ufunc.reduce(np.empty(0, object))
    total = items[0]
    for item in items[1:]:
        total = function(total, item)
    return total


def reduced(
    function: Any, ufunc: Any, a: Array, /, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    if where is not True or not (dtype is None or np.dtype(dtype) == object):
        refuse("an array of objects is reduced with a mask or in another dtype", "Convert it first, with astype.")
    rows, shape = _rows(_as_objects(a), axis, keepdims)
    start = [] if initial is None or type(initial) is NO_VALUE else [initial]
    return _result([_folded(function, start + row, ufunc) for row in rows], shape, out)


def accumulated(function: Any, ufunc: Any, a: Array, /, axis: int = 0, dtype: None = None, out: None = None) -> Any:
    if dtype is not None or out is not None:
        return NotImplemented
    result = _as_objects(a).copy()
    rows = np.moveaxis(result, axis, 0)
    for position in range(1, len(rows)):
        elementwise(function, rows[position - 1, ...], rows[position, ...], out=rows[position, ...])
    return result


def product(a: Array, b: Array, /) -> Any:
    """Of vectors and matrices, on which `dot` and `matmul` agree."""
    left, right = _as_objects(a), _as_objects(b)
    if not (0 < left.ndim < 3 and 0 < right.ndim < 3):
        refuse("a product of arrays of objects has an operand with no axis, or over two", "Use *, or a loop.")
    if left.shape[-1] != right.shape[0]:
        raise ValueError(f"shapes {left.shape} and {right.shape} are not aligned")
    return np.add.reduce(left * right, -1) if right.ndim == 1 else np.add.reduce(left[..., None] * right, -2)
