"""The LIL format. Its values are floats in Python lists, whose derivatives follow them without a rule."""

from __future__ import annotations

import bisect
from typing import Any

import numpy as np
import scipy.sparse as sp

from stadt.rules import references
from stadt.rules.elementwise import has_integer_type
from stadt.rules.kinds import Array, composite
from stadt.rules.scipy._sparse_entries import CSR, LIL, SPARSE, assembled, dense_entries, entries
from stadt.runtime.language import refuse


def row_values(matrix: Any, row: int) -> list[Any]:
    return matrix.data[row]  # type: ignore[no-any-return]


def all_values(matrix: Any) -> list[Any]:
    return [value for row in matrix.data for value in row]


def place(matrix: Any, row: int, column: int) -> tuple[int, bool]:
    """Where a column belongs in its row's lists, and whether it is there."""
    columns = matrix.rows[row]
    position = bisect.bisect_left(columns, column)
    return position, position < len(columns) and columns[position] == column


def row_columns(matrix: Any, row: int) -> list[int]:
    return matrix.rows[row]  # type: ignore[no-any-return]


def pattern(matrix: Any) -> tuple[Array, Array]:
    rows = np.repeat(np.arange(len(matrix.rows)), [len(row) for row in matrix.rows])
    return rows, np.array([column for row in matrix.rows for column in row], int)


def positions(matrix: Any, key: Any) -> tuple[Array, Array]:
    """The row and the column of each element that `key` names: numbers for one element, or else grids."""
    pair = key if isinstance(key, tuple) else (key, slice(None))
    if len(pair) != 2 or any(part is None or part is ... or isinstance(part, SPARSE) for part in pair):
        refuse("this index of a sparse matrix has no derivative rule", "Give a row and a column index.")
    if all(isinstance(part, (int, np.integer)) for part in pair):
        return range(matrix.shape[0])[pair[0]], range(matrix.shape[1])[pair[1]]
    rows, columns = (np.arange(length)[part] for length, part in zip(matrix.shape, pair))
    if rows.ndim == 1 and (columns.ndim == 0 or any(isinstance(part, slice) for part in pair)):
        rows = rows[:, None]
    first, second = np.broadcast_arrays(np.atleast_2d(rows), np.atleast_2d(columns))
    return first.copy(), second.copy()


# These run untouched, which keeps the compiler away from the object arrays that hold the lists.
references.LOOKUPS.update((row_values, row_columns, all_values, place, pattern, positions))


def _load(matrix: Any, row: int, column: int) -> Any:
    position, is_there = place(matrix, row, column)
    return matrix.dtype.type(row_values(matrix, row)[position] if is_there else 0)


def _store(matrix: Any, row: int, column: int, value: Any) -> None:
    """Only an integer 0 is certain to have no derivative, and so to need no entry."""
    position, is_there = place(matrix, row, column)
    if is_there:
        row_columns(matrix, row).pop(position)
        row_values(matrix, row).pop(position)
    if not (has_integer_type(value) and value == 0):
        row_columns(matrix, row).insert(position, column)
        row_values(matrix, row).insert(position, matrix.dtype.type(value))


@composite(sp.lil_array.__getitem__)
def select(self: Any, key: Any) -> Any:
    rows, columns = positions(self, key)
    if np.ndim(rows) == 0:
        return _load(self, rows, columns)
    if isinstance(self, sp.sparray) and 1 in rows.shape:
        refuse("one row or column of a sparse array is taken", "Take it from toarray().")
    block = type(self)(rows.shape, dtype=self.dtype)
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            if place(self, int(rows[i, j]), int(columns[i, j]))[1]:
                _store(block, i, j, _load(self, int(rows[i, j]), int(columns[i, j])))
    return block


def assigned(x: Any, rows: Array) -> Array:
    """One value for each position of a grid."""
    given = x.toarray() if isinstance(x, SPARSE) else np.asarray(x)
    fills_a_line = 1 in rows.shape and given.size == rows.size
    return np.ravel(given if fills_a_line else np.broadcast_to(given, rows.shape))


@composite(sp.lil_array.__setitem__)
def assign(self: Any, key: Any, x: Any) -> None:
    rows, columns = positions(self, key)
    if np.ndim(rows) == 0:
        _store(self, rows, columns, np.asarray(x).item())
        return
    for row, column, value in zip(rows.ravel(), columns.ravel(), assigned(x, rows)):
        _store(self, int(row), int(column), value)


def _accumulated(matrix: Any, other: Any, sign: int) -> Any:
    if isinstance(other, SPARSE):
        if other.shape != matrix.shape:
            raise ValueError("inconsistent shapes")
        rows, columns, values = entries(other)
    elif np.ndim(other) == 0:
        raise NotImplementedError("adding a scalar to a sparse array is not supported")
    else:
        rows, columns, values = dense_entries(np.broadcast_to(other, matrix.shape))
    for row, column, value in zip(rows, columns, values):
        _store(matrix, int(row), int(column), _load(matrix, int(row), int(column)) + sign * value)
    return matrix


@composite(sp.lil_array.__iadd__)
def add_in_place(self: Any, other: Any) -> Any:
    return _accumulated(self, other, 1)


@composite(sp.lil_array.__isub__)
def subtract_in_place(self: Any, other: Any) -> Any:
    return _accumulated(self, other, -1)


@composite(sp.lil_array.tocsr)
def to_csr(self: Any, copy: bool = False) -> Any:
    rows, columns = pattern(self)
    return assembled(self, CSR, rows, columns, np.array(all_values(self), self.dtype), self.shape)


@composite(sp.lil_array.toarray)
def to_array(self: Any, order: Any = None) -> Array:
    return self.tocsr().toarray(order)


@composite(*dict.fromkeys(cls.tolil for cls in (*CSR, sp.csc_array)))
def to_lists(self: Any, copy: bool = False) -> Any:
    lists = LIL[1 if isinstance(self, sp.spmatrix) else 0](self.shape, dtype=self.dtype)
    return _accumulated(lists, self, 1)
