"""The arguments and results of a library's call as lists of leaves: arrays, numbers, labels and whatever else."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stadt.runtime import structure
from stadt.runtime.memory import owner
from stadt.runtime.tables import Kind, are_equal, arrays_of, kind_of, kind_of_class, labels_of, library_of, with_arrays

_MOST_COLUMNS = 16
_PLAIN = frozenset({str, int, bool, type(None)})
# Where groups, windows and indexers keep their table. If one keeps it elsewhere, its numbers are hidden and refused.
_HOLDING = ("obj", "_obj", "_original_obj", "_groupby", "data_array", "dataset", "_dataset")


class Label:
    """An index, a coordinate or the name of a dimension."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


@functools.lru_cache(maxsize=1024)
def _may_hold_table(cls: type) -> bool:
    return library_of(cls) is not None and structure.is_heap_class(cls) and kind_of_class(cls) is None


def is_indexer(value: Any) -> bool:
    """Those of pandas keep their fields in C."""
    return type(value).__name__.endswith("Indexer") and hasattr(value, "obj")


def held_by(value: Any) -> dict[str, Any]:
    """The tables that `value` stands for, if it is something like a grouping, a window or an indexer."""
    cls: Any = type(value)
    if not _may_hold_table(cls):
        return {}
    attributes = {"obj": value.obj} if is_indexer(value) else structure.attributes_of(value)
    found = {name: attributes[name] for name in _HOLDING if name in attributes}
    return {name: part for name, part in found.items() if kind_of(part) or held_by(part)}


def holding(holder: Any, tables: dict[str, Any]) -> Any:
    """One like `holder`, for other tables. What it has worked out from its own is left behind."""
    if is_indexer(holder):
        indexer = getattr(tables["obj"], holder.name)
        return indexer if getattr(holder, "axis", None) is None else indexer(holder.axis)
    copy = structure.new_instance(type(holder))
    for name, part in (structure.attributes_of(holder) | tables).items():
        structure.store_attribute(copy, name, {} if name == "_cache" else part)
    return copy


def _object_array(like: Any, items: Sequence[Any]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(like.shape)


def _table_with(table: Any, old: Sequence[Any], new: Sequence[Any]) -> Any:
    return with_arrays(table, {k: array for k, array in enumerate(new) if array is not old[k]})


def _is_one_wide_block(frame: Any) -> bool:
    """Whether its many columns are one array of floats, which is much quicker to handle whole."""
    if frame.shape[1] <= _MOST_COLUMNS or {*frame.dtypes} not in ({np.dtype(float)}, {np.dtype(np.float32)}):
        return False
    return owner(frame.to_numpy()) is owner(frame.iloc[:, 0].to_numpy())


def _frame_of(like: Any, parts: Sequence[Any]) -> Any:
    return type(like)(parts[0].T, index=like.index, columns=like.columns, copy=False)


def _opened(value: Any) -> tuple[list[Any], Callable[[list[Any]], Any]] | None:
    """The parts of a container, and what makes one like it from other parts."""
    cls: Any = type(value)
    if cls in _PLAIN:
        return None
    if cls is np.ndarray:
        is_container = value.dtype == object and not _PLAIN.issuperset(map(type, value.flat))
        return ([*value.flat], functools.partial(_object_array, value)) if is_container else None
    if cls in (list, tuple) or (issubclass(cls, tuple) and hasattr(cls, "_make")):
        return [*value], getattr(cls, "_make", cls)
    if cls in (dict, collections.OrderedDict, collections.defaultdict):
        return [*value.values(), *map(Label, value)], lambda parts: value | dict(zip(value, parts))
    if kind_of(value):
        arrays = arrays_of(value)
        return [*arrays, *map(Label, labels_of(value))], lambda parts: _table_with(value, arrays, parts[: len(arrays)])
    if tables := held_by(value):
        return [*tables.values()], lambda parts: holding(value, dict(zip(tables, parts)))
    return None


class Tree:
    """A value that has been taken apart."""

    def __init__(self, value: Any, like: Tree | None = None, by_columns: bool = False) -> None:
        """A wide frame may be one leaf, with a row for each column. Trees that are `like` each other agree on that."""
        self.value = value
        self.leaves: list[Any] = []
        self._are_whole: list[bool] = []  # of each frame
        self._given: Iterator[bool] | None = iter(like._are_whole) if like else iter(()) if by_columns else None
        self._root = self._enter(value)

    def _enter(self, value: Any) -> Any:
        if (opened := self._opened_frame(value) if kind_of(value) is Kind.FRAME else _opened(value)) is None:
            self.leaves.append(value)
            return value, None, ()
        return value, opened[1], [self._enter(part) for part in opened[0]]

    def _opened_frame(self, frame: Any) -> tuple[list[Any], Callable[[list[Any]], Any]] | None:
        self._are_whole.append(_is_one_wide_block(frame) if self._given is None else next(self._given, False))
        if not self._are_whole[-1]:
            return _opened(frame)
        return [frame.to_numpy().T, *map(Label, frame.axes)], functools.partial(_frame_of, frame)

    def floats(self, wanted: Sequence[bool]) -> Any:
        return flattened([leaf for leaf, is_wanted in zip(self.leaves, wanted) if is_wanted])

    def rebuilt(self, leaves: Sequence[Any]) -> Any:
        """The value with other leaves. What has none that differ is the very same object."""
        return _rebuilt(self._root, iter(leaves))


def _rebuilt(node: Any, leaves: Iterator[Any]) -> Any:
    value, make, children = node
    if make is None:
        return next(leaves)
    parts = [_rebuilt(child, leaves) for child in children]
    return value if all(part is child[0] for part, child in zip(parts, children)) else make(parts)


def flattened(leaves: Sequence[Any]) -> Any:
    """Numbers and arrays, end to end in a new array of doubles."""
    if all(type(leaf) is not np.ndarray for leaf in leaves):
        return np.array(leaves, float)
    return np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)


def is_real(leaf: Any) -> bool:
    """Whether it is a float, or an array of them."""
    return leaf.dtype.kind == "f" if type(leaf) is np.ndarray else issubclass(type(leaf), (float, np.floating))


def is_number(leaf: Any) -> bool:
    if type(leaf) is np.ndarray or issubclass(type(leaf), np.generic):
        return leaf.dtype.kind in "biuf"
    return issubclass(type(leaf), (int, float))


def is_integer(leaf: Any) -> bool:
    return is_number(leaf) and np.result_type(leaf).kind in "iu" if type(leaf) is not int else True


def is_discrete(leaf: Any) -> bool:
    """Whether it is certain to hold only whole numbers, text or dates, which have no derivative."""
    if type(leaf) is Label:
        return is_discrete(leaf.value)
    if type(leaf) in _PLAIN or issubclass(type(leaf), (np.dtype, slice, type)):
        return True
    if not (type(leaf) is np.ndarray or issubclass(type(leaf), np.generic) or library_of(type(leaf))):
        return False
    if type(leaf).__name__ in ("Timestamp", "Period", "NaTType", "NAType") or type(leaf).__name__.endswith("Dtype"):
        return True
    if hasattr(type(leaf), "levels"):
        return all(map(is_discrete, leaf.levels))
    if not hasattr(type(leaf), "dtype"):
        return False
    if hasattr(leaf.dtype, "categories"):
        return is_discrete(leaf.dtype.categories)
    if leaf.dtype == object:
        return _PLAIN.issuperset(map(type, np.asarray(leaf).flat))
    return leaf.dtype.kind in "biuUSM" or leaf.dtype.name.startswith(("str", "period"))


def are_alike(leaf: Any, other: Any) -> bool:
    """Whether two leaves that are not floats are equal, as far as either could have been made from a float."""
    if type(leaf) is Label:
        return type(other) is Label and are_equal(leaf.value, other.value)
    return is_discrete(leaf) or are_equal(leaf, other)
