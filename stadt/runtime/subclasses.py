"""Views between an array's class and the base class. They run no hook, and share the array's shadow."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from stadt.runtime.devices import is_device_class

Array = Any
_set_class = vars(object)["__class__"].__set__


def is_array_subclass(cls: type | None) -> bool:
    """A mapped file adds nothing to an array, and is read as a plain one."""
    is_derived = cls is not None and issubclass(cls, np.ndarray) and cls not in (np.ndarray, np.memmap)
    return is_derived and not is_device_class(cls)  # type: ignore[arg-type]


def bare(value: Any) -> Any:
    """`value`, with a plain view in place of each instance of a subclass, in lists and tuples too."""
    if type(value) in (list, tuple):
        return type(value)(map(bare, value))
    return np.ndarray.view(value, np.ndarray) if is_array_subclass(type(value)) else value


def holds_subclass(items: Sequence[Any]) -> bool:
    """Whether `bare` would replace anything. Guards ask this of long lists, so it goes by their few classes."""
    classes = set(map(type, items))
    if not classes.isdisjoint((list, tuple)) and any(holds_subclass(v) for v in items if type(v) in (list, tuple)):
        return True
    return any(map(is_array_subclass, classes))


def operands_in(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from operands_in(value) if type(value) in (list, tuple) else (value,)


class _WithoutHooks:
    __slots__ = ()
    __array_finalize__ = np.ndarray.__array_finalize__

    def __init_subclass__(cls) -> None:
        """The real class's may keep a registry."""


@functools.lru_cache(maxsize=256)
def _without_hooks(cls: type) -> type:
    return type.__new__(type(cls), cls.__name__, (_WithoutHooks, cls), {"__slots__": ()})


def blank_view(plain: Array, cls: Any) -> Array:
    """`plain.view(cls)` as it is before `__array_finalize__`, which is left to compiled code."""
    if cls.__array_finalize__ is np.ndarray.__array_finalize__:
        return plain.view(cls)
    view = plain.view(_without_hooks(cls))
    _set_class(view, cls)
    return view
