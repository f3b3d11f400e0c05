"""Structured arrays. A field is a plain view, with the shadow of its bytes, so only copies of whole records need rules.

Those let NumPy make the copy, and then write each field of floats again, this time with its derivative.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.references import OBSERVERS, moves, observes
from stadt.rules.standard.deferred import plainly
from stadt.runtime.introspection import name_of
from stadt.runtime.language import refuse
from stadt.runtime.memory import owner
from stadt.runtime.subclasses import operands_in

Path = tuple[int, ...]  # the position of a field, and of those that it is nested in


def is_record(value: Any) -> bool:
    """Whether it is one record, or an array of them."""
    return isinstance(value, (np.ndarray, np.void)) and value.dtype.names is not None


def _leaves(dtype: Any, path: Path = (), offset: int = 0) -> Iterator[tuple[Path, Any, int]]:
    """Each innermost field, with its dtype and its offset."""
    if dtype.base.names is None:
        yield path, dtype, offset
    for position, name in enumerate(dtype.base.names or ()):
        inner, start = dtype.base.fields[name][:2]
        yield from _leaves(inner, (*path, position), offset + start)


@observes
def _paths(records: Any, of_floats: bool = True) -> list[Path]:
    if records.dtype.hasobject:
        refuse("records with a field of objects are copied", "Keep objects in an array of their own.")
    return [path for path, dtype, _ in _leaves(records.dtype) if (dtype.base.kind in "fc") == of_floats]


@moves
def _field(value: Any, path: Path) -> Any:
    """What NumPy would assign to a field. Fields go by position, and anything but a record goes to all of them."""
    if type(value) is list:
        return [_field(item, path) for item in value]
    if path and is_record(value):
        return _field(np.asarray(value)[value.dtype.names[path[0]]], path[1:])
    return _field(value[path[0]], path[1:]) if path and isinstance(value, tuple) else value


@observes
def _require_unchanged(field: Array, before: Array, function: Any) -> None:
    if not np.array_equal(field, before, equal_nan=True):
        refuse(
            f"{name_of(function)} fills records with differentiated values in a way that is not followed",
            "Assign one field at a time.",
        )


def _write_again(field: Array, values: Array, function: Any) -> None:
    before = plainly(np.copy, field)
    field[...] = values
    _require_unchanged(field, before, function)


@observes
def _aligned(values: Array, value: Any, records: Any, field: Array) -> Any:
    """A shape for one field's `values`. They broadcast apart along the axes of the records, and of the field."""
    rank = np.asarray(value, records.dtype).ndim
    return values.shape[:rank] + (1,) * (field.ndim - records.ndim - values.ndim + rank) + values.shape[rank:]


def _fill_again(records: Any, value: Any, function: Any) -> None:
    for path in _paths(records):
        field, values = _field(records, path), np.asarray(_field(value, path))
        _write_again(field, values.reshape(_aligned(values, value, records, field)), function)


def _shares_memory(result: Any, source: Any) -> bool:
    return is_record(result) and is_record(source) and owner(result) is owner(source)


OBSERVERS[_shares_memory] = bool


@moves
def _call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Its result is a view, or else has no derivative."""
    return function(*args, **keywords)


def converted(function: Any, value: Any, /, *args: Any, **keywords: Any) -> Any:
    """`np.array`, `astype` and their kin, which keep each record in its place."""
    result = _call(function, value, *args, **keywords)
    if not is_record(result):
        refuse("records are converted to another kind of array", "Take their fields by name.")
    if not _shares_memory(result, value):
        _fill_again(result, value, function)
    return result


@observes
def _sources_and_places(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Array], Array]:
    """The arrays of records, and where each result comes from if they are laid end to end."""
    sources: list[Array] = []

    def numbered(value: Any) -> Any:
        if type(value) in (list, tuple) and any(map(is_record, operands_in(value))):
            return type(value)(map(numbered, value))
        if not is_record(value):
            return value
        start = sum(source.size for source in sources)
        sources.append(np.asarray(value))
        places = np.empty_like(sources[-1], np.intp)
        places[...] = np.arange(start, start + value.size).reshape(value.shape)
        return places

    return sources, np.asarray(function(*numbered(args), **{k: numbered(v) for k, v in keywords.items()}))


def _end_to_end(sources: list[Array], path: Path) -> Array:
    fields = [_field(source, path) for source in sources]
    return np.concatenate([f.reshape((a.size, *f.shape[a.ndim :])) for a, f in zip(sources, fields)])


def rearranged(function: Any, /, *args: Any, **keywords: Any) -> Any:
    result = _call(function, *args, **keywords)
    if not _shares_memory(result, args[0]):
        sources, places = _sources_and_places(function, args, keywords)
        for path in _paths(result):
            _write_again(_field(result, path), _end_to_end(sources, path)[places], function)
    return result


def _names_fields(index: Any) -> bool:
    return isinstance(index, str) or (type(index) is list and bool(index) and isinstance(index[0], str))


OBSERVERS[_names_fields] = bool


@moves
def _as_array(records: Any) -> Array:
    """One record is a view of its array too."""
    return np.asarray(records)


def _key(records: Any, index: Any) -> Any:
    """A single record's fields have positions as well as names."""
    is_position = isinstance(records, np.void) and not _names_fields(index)
    return records.dtype.names[index] if is_position else index


def subscript(records: Any, index: Any, /) -> Any:
    key = _key(records, index)
    if not _names_fields(key):
        return rearranged(np.ndarray.__getitem__, records, key)
    field = _call(np.ndarray.__getitem__, _as_array(records), key)
    return field[()] if isinstance(records, np.void) and field.ndim == 0 else field


def _copy_constants(records: Array, index: Any, new: Array) -> None:
    for path in _paths(new, of_floats=False):
        _field(records, path)[_with_own_axes(index, _field(new, path), new)] = _field(new, path)


OBSERVERS[_copy_constants] = type(None)


@observes
def _with_own_axes(index: Any, field: Array, records: Array) -> tuple[Any, ...]:
    return *(index if type(index) is tuple else (index,)), *[slice(None)] * (field.ndim - records.ndim)


@observes
def _as_assigned(records: Array, index: Any, value: Any) -> Array:
    """A copy of the chosen records, as they will be."""
    new = np.array(records[index])
    new[... if new.ndim else ()] = value
    return new


def assign(records: Any, index: Any, value: Any, /) -> None:
    key, array = _key(records, index), _as_array(records)
    if _names_fields(key):
        array[key][...] = value
        return
    new = _as_assigned(array, key, value)
    _fill_again(new, value, assign)
    for path in _paths(new):
        field = _field(new, path)
        _field(array, path)[_with_own_axes(key, field, new)] = field
    _copy_constants(array, key, new)


def sort(a: Array, axis: int = -1, kind: Any = None, order: Any = None) -> Array:
    return np.take_along_axis(a, plainly(np.argsort, a, axis, kind, order), axis)


def sort_in_place(a: Array, axis: int = -1, kind: Any = None, order: Any = None) -> None:
    a[...] = sort(a, axis, kind, order)


def as_python(records: Any, /) -> Any:
    """`tolist` and `item`."""
    if records.ndim > 0:
        return [as_python(row) for row in records]
    fields = [_as_array(records)[name] for name in records.dtype.names]
    return tuple([field if field.ndim > 0 else field.tolist() for field in fields])


def _float_type(dtype: Any) -> Any:
    """That of which it is all made, with no gaps, or None."""
    leaves = [leaf for _, leaf, _ in _leaves(dtype)]
    is_dense = sum(leaf.itemsize for leaf in leaves) == dtype.itemsize and leaves[0].base.kind in "fc"
    return leaves[0].base if is_dense and all(leaf.base == leaves[0].base for leaf in leaves) else None


def view(a: Array, dtype: Any = None) -> Array:
    return _checked_view(a, dtype)


@moves
def _checked_view(a: Array, dtype: Any) -> Array:
    result = a.view() if dtype is None else a.view(dtype)
    is_same = [*_leaves(a.dtype)] == [*_leaves(result.dtype)]
    if not is_same and (_float_type(a.dtype) is None or str(_float_type(a.dtype)) != str(_float_type(result.dtype))):
        refuse("the bytes of differentiated numbers are viewed as other fields", "Copy one field at a time.")
    return result


@moves
def _field_at(a: Any, dtype: Any, offset: int = 0) -> Array:
    """`getfield`, by which a record array reads its attributes."""
    if (np.dtype(dtype), offset) not in [field[:2] for field in a.dtype.fields.values()]:
        refuse("getfield reads bytes that are not a field", "Take the field by its name.")
    return np.ndarray.getfield(np.asarray(a), dtype, offset)


def read_field_at(a: Any, dtype: Any, offset: int = 0) -> Any:
    field = _field_at(a, dtype, offset)
    return field[()] if isinstance(a, np.void) and field.ndim == 0 else field


def write_field_at(a: Any, value: Any, dtype: Any, offset: int = 0) -> None:
    _field_at(a, dtype, offset)[...] = value
