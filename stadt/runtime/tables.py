"""The tables of pandas and xarray as arrays and labels, through their public interfaces. Neither is imported."""

from __future__ import annotations

import enum
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from stadt.runtime.introspection import instance_dict
from stadt.runtime.origins import is_fixed

LIBRARIES = ("pandas", "xarray")
_INERT = frozenset({"Index", "Coordinates", "BaseStringArray", "BlockValuesRefs"})


class Kind(enum.Enum):
    SERIES = "Series"
    FRAME = "DataFrame"
    VARIABLE = "Variable"
    ARRAY = "DataArray"
    DATASET = "Dataset"


def library_of(cls: type) -> str | None:
    package = str(cls.__module__).partition(".")[0]
    return package if package in LIBRARIES else None


@functools.lru_cache(maxsize=1024)
def kind_of_class(cls: type) -> Kind | None:
    names = {base.__name__ for base in cls.__mro__ if library_of(base)}
    return None if "IndexVariable" in names else next((kind for kind in Kind if kind.value in names), None)


def kind_of(value: object) -> Kind | None:
    """None for what is no table."""
    cls: Any = type(value)
    return kind_of_class(cls)


@functools.lru_cache(maxsize=1024)
def inert_base(cls: type) -> str | None:
    """Its name, if the class is for labels, text, or pandas' list of who shares some memory."""
    return next((base.__name__ for base in cls.__mro__ if base.__name__ in _INERT and library_of(base)), None)


def floats_in_inert(item: Any) -> list[Any]:
    """Labels are never given active numbers, but may view an array that is written later."""
    cls: Any = type(item)
    labels = {"Index": [item], "Coordinates": getattr(item, "variables", {}).values()}.get(inert_base(cls) or "", ())
    return [part.values for part in labels if hasattr(part, "dtype") and part.dtype.kind in "fc"]


def is_table_code(definition: Any) -> bool:
    """Whether it is a function or a class of either library. Never being compiled, it keeps no active number."""
    if type(definition) is FunctionType:
        return str(definition.__globals__.get("__name__")).partition(".")[0] in LIBRARIES
    return issubclass(type(definition), type) and library_of(definition) is not None


def extensions_of(cls: Any) -> list[Any]:
    """The methods, properties and accessors that other code has added to one of their classes."""
    return [extension for base in cls.__mro__ if library_of(base) for extension in _added_to(base, len(vars(base)))]


@functools.lru_cache(maxsize=1024)
def _added_to(cls: type, size: int) -> list[Any]:
    members = [*vars(cls).values()]
    members = [member.fget if type(member) is property else member for member in members]
    members += [instance_dict(member).get("_accessor") for member in members]
    definitions = (member for member in members if issubclass(type(member), (FunctionType, type)))
    return [definition for definition in definitions if not (is_table_code(definition) or is_fixed(definition))]


def _column(series: Any) -> Any:
    return series.values if isinstance(series.dtype, np.dtype) else series.array


def arrays_of(table: Any) -> list[Any]:
    """The memory of each column or variable, and never a copy. One that NumPy cannot hold is the library's array."""
    match kind_of(table):
        case Kind.SERIES:
            return [_column(table.copy(deep=False))]  # or pandas would fill caches in the caller's object
        case Kind.FRAME:
            return [_column(column) for _, column in table.items()]
        case Kind.DATASET:
            return [table.variables[name].data for name in table.data_vars]
    return [table.data]


def labels_of(table: Any) -> list[Any]:
    """Indexes, the names of dimensions, and the arrays of other coordinates."""
    match kind := kind_of(table):
        case Kind.SERIES | Kind.FRAME:
            return [*table.axes]
        case Kind.VARIABLE:
            return [*table.dims]
    indexes, coordinates = table.xindexes, table.coords.variables
    dims = table.dims if kind is Kind.ARRAY else [dim for name in table.data_vars for dim in table.variables[name].dims]
    return [*dims, *(part.to_index() if name in indexes else part.data for name, part in coordinates.items())]


def are_equal(value: Any, other: Any) -> bool:
    """For labels, and for what else may stand beside a table's numbers."""
    if value is other or hasattr(type(value), "equals"):
        return value is other or bool(value.equals(other))
    if type(value) is not type(other):
        return False
    if type(value) is np.ndarray:
        return np.array_equal(value, other, equal_nan=value.dtype.kind in "fcmM")
    return bool(value == other)


def _like(series: Any, array: Any) -> Any:
    if array is None:
        return series
    like = type(series)(array, index=series.index, dtype=array.dtype, name=series.name, copy=False)
    like.attrs = series.attrs
    return like


def with_arrays(table: Any, arrays: Mapping[int, Any]) -> Any:
    """A table with the same labels, in which these very `arrays` replace some of `arrays_of(table)`."""
    match kind_of(table):
        case Kind.SERIES:
            return _like(table, arrays.get(0))
        case Kind.FRAME:
            columns = {k: _like(column, arrays.get(k)) for k, (_, column) in enumerate(table.items())}
            frame = type(table)(columns, index=table.index, copy=False)
            frame.columns, frame.attrs = table.columns, table.attrs
            if "name" in vars(table):  # a group's key
                object.__setattr__(frame, "name", table.name)
            return frame
        case Kind.DATASET:
            new = {name: arrays.get(k, table.variables[name].data) for k, name in enumerate(table.data_vars)}
            return table.copy(deep=False, data=new)
    return table.copy(deep=False, data=arrays.get(0))


@dataclass(frozen=True)
class Labelled:
    """In a skeleton, the table whose labels its leaves have. No compiled code depends on which that is."""

    table: Any = field(compare=False)

    def around(self, parts: Sequence[Any]) -> Any:
        """None, which a derivative has for what is not a float, becomes NaN. The blocks of a Jacobian get no labels."""
        arrays, kind = arrays_of(self.table), kind_of(self.table)
        if any(part is not None and getattr(part, "shape", None) != old.shape for part, old in zip(parts, arrays)):
            return dict(zip(self.table, parts)) if kind in (Kind.FRAME, Kind.DATASET) else parts[0]
        own = (
            np.full(old.shape, np.nan) if part is None else part if type(part) is np.ndarray else part.copy()
            for part, old in zip(parts, arrays)
        )
        return with_arrays(self.table, dict(enumerate(own)))

    def parts_of(self, derivative: Any) -> list[Any] | None:
        """The arrays of a tangent or cotangent: a table with the same labels, or an array of the same shape."""
        kind = kind_of(self.table)
        if kind_of(derivative) is None:
            fits = kind is not Kind.DATASET and np.shape(derivative) == self.table.shape
            return None if not fits else [*np.asarray(derivative).T] if kind is Kind.FRAME else [derivative]
        own, given = labels_of(self.table), labels_of(derivative)
        fits = kind_of(derivative) is kind and len(own) == len(given) and all(map(are_equal, own, given))
        return arrays_of(derivative) if fits and (kind is not Kind.DATASET or [*derivative] == [*self.table]) else None
