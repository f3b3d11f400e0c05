"""The protocols by which NumPy and `math` read an object that is not a number or an array."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np

UFUNCS: dict[Any, Any] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power, operator.matmul: np.matmul,
}  # fmt: skip
# Given an object with a method of the same name, these NumPy functions call it.
_DELEGATING = frozenset({
    "sum", "prod", "mean", "std", "var", "max", "min", "amax", "amin", "cumsum", "cumprod", "clip", "take", "reshape",
    "transpose", "squeeze", "swapaxes", "repeat", "round", "real", "imag",
})  # fmt: skip


def has_hook(cls: type, name: str) -> bool:
    return isinstance(getattr(cls, name, None), FunctionType) and not issubclass(cls, np.ndarray)


def delegates(function: Any, cls: type) -> bool:
    name = function.__name__
    return name in _DELEGATING and hasattr(cls, name.replace("am", "m")) and not issubclass(cls, np.ndarray)


def _through_array(value: Any) -> Any:
    return type(value).__array__(value)


def _through_index(value: Any) -> Any:
    return type(value).__index__(value)


def reader(cls: type, is_numpy: bool) -> Callable[[Any], Any] | None:
    """What turns an instance of `cls` into the plain data that the function would take it for."""
    if not is_numpy:
        return float if has_hook(cls, "__float__") else _through_index if has_hook(cls, "__index__") else None
    if hasattr(cls, "__array_wrap__"):  # the result would be made an instance again
        return None
    if issubclass(cls, (list, tuple, dict, str)) or cls.__module__.startswith(("numpy", "scipy")):
        return None
    if has_hook(cls, "__array__"):
        return _through_array
    is_sequence = has_hook(cls, "__len__") and has_hook(cls, "__getitem__") and not hasattr(cls, "keys")
    return list if is_sequence or issubclass(cls, collections.deque) else None


def index_reader(cls: type) -> Callable[[Any], Any] | None:
    return _through_index if has_hook(cls, "__index__") else reader(cls, True)


def after_reading(function: Any, readers: Sequence[Any], /, *args: Any, **keywords: Any) -> Any:
    return function(*[value if read is None else read(value) for read, value in zip(readers, args)], **keywords)


def _implemented(result: Any, function: Any) -> Any:
    if result is NotImplemented:
        raise TypeError(f"{function.__name__} is not implemented for these types")
    return result


def by_array_ufunc(ufunc: Any, subject: Any, /, *args: Any, **keywords: Any) -> Any:
    return _implemented(type(subject).__array_ufunc__(subject, ufunc, "__call__", *args, **keywords), ufunc)


def by_array_function(function: Any, subject: Any, /, *args: Any, **keywords: Any) -> Any:
    classes = tuple({type(value): None for value in args if hasattr(type(value), "__array_function__")})
    return _implemented(type(subject).__array_function__(subject, function, classes, args, keywords), function)


def by_own_method(function: Any, subject: Any, /) -> Any:
    return getattr(subject, function.__name__)()


def by_source(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return function(*args, **keywords)
