"""Assembly, conversion, arithmetic and indexing of two-dimensional sparse matrices.

Every rule here has a sparse object among its arguments, so it runs only when a call meets an active number.
Other formats inherit some of these methods, so a rule may be given any of them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from stadt.rules.kinds import Array, composite, constant
from stadt.rules.objects import READING_FIELDS
from stadt.rules.scipy import _sparse_blocks  # noqa: F401
from stadt.rules.scipy._sparse_entries import (
    COO,
    CSC,
    CSR,
    DIA,
    SPARSE,
    Entries,
    applied,
    assembled,
    dense_entries,
    entries,
    initialise,
    matches,
    summed,
)
from stadt.rules.scipy._sparse_lists import assigned, positions
from stadt.runtime.language import refuse

_F = TypeVar("_F", bound=Callable[..., Any])


def _method(name: str, classes: tuple[type, ...] = (*CSR, *CSC, *COO, *DIA)) -> Callable[[_F], _F]:
    return composite(*dict.fromkeys(getattr(cls, name) for cls in classes))


def _stored(values: Array, dtype: Any, copy: bool) -> Array:
    return np.array(values, dtype) if copy else np.asarray(values, dtype)


def _with_pattern(matrix: Any, parts: tuple[Any, ...], shape: Any, dtype: Any, copy: bool) -> None:
    """SciPy's constructor checks the pattern, around zeros."""
    data = _stored(parts[0], dtype, copy)
    type(matrix).__init__(matrix, (np.zeros(data.shape, data.dtype), *parts[1:]), shape, None, copy)
    matrix.data = np.atleast_2d(data) if isinstance(matrix, DIA) else data[: len(matrix.data)]


def _is_same_format(a: Any, b: Any) -> bool:
    return (
        (isinstance(a, CSR) and isinstance(b, CSR))
        or (isinstance(a, CSC) and isinstance(b, CSC))
        or (isinstance(a, DIA) and isinstance(b, DIA))
    )


def _parts(matrix: Any) -> tuple[Any, ...]:
    return (matrix.data, matrix.offsets) if isinstance(matrix, DIA) else (matrix.data, matrix.indices, matrix.indptr)


@_method("__init__")
def construct(self: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False) -> Any:
    if _is_same_format(self, arg1):
        return _with_pattern(self, _parts(arg1), arg1.shape if shape is None else shape, dtype, copy)
    if isinstance(arg1, tuple) and (len(arg1) == 3 or isinstance(self, (*COO, *DIA))):
        return _with_pattern(self, arg1, shape, dtype, copy)
    if isinstance(self, DIA):
        return NotImplemented
    if isinstance(arg1, tuple):
        source = sp.coo_array(arg1, shape)
    elif isinstance(arg1, SPARSE):
        source = arg1
    else:
        source = np.atleast_2d(arg1) if isinstance(self, sp.spmatrix) else np.asarray(arg1)
    if len(source.shape) != 2:
        refuse("a sparse array that is not two-dimensional is given differentiated values", "Use one row.")
    if shape is not None and tuple(shape) != source.shape:
        raise ValueError(f"inconsistent shapes: {shape} != {source.shape}")
    rows, columns, values = entries(source) if isinstance(source, SPARSE) else dense_entries(source)
    shares = isinstance(source, COO) and not copy
    return initialise(self, rows, columns, _stored(values, dtype, not shares), source.shape)


def _from_triplets(cls: Any) -> None:
    @composite(cls)
    def with_arrays(arg1: Any, *args: Any, **options: Any) -> Any:
        """Lists that a loop has filled are arrays in typed code already, and need never be made."""
        if type(arg1) is not tuple or len(arg1) != 2 or type(arg1[0]) is not list or type(arg1[1]) is not tuple:
            return NotImplemented
        return cls((np.array(arg1[0]), tuple([np.array(places) for places in arg1[1]])), *args, **options)


for _cls in (*COO, *CSR, *CSC):
    _from_triplets(_cls)


def _converted(matrix: Any, classes: Any, copy: bool) -> Any:
    if isinstance(matrix, classes):
        return type(matrix)(matrix, copy=True) if copy else matrix
    rows, columns, values = entries(matrix)
    return assembled(matrix, classes, rows, columns, _stored(values, None, copy), matrix.shape)


@_method("tocsr")
def to_csr(self: Any, copy: bool = False) -> Any:
    return _converted(self, CSR, copy)


@_method("tocsc")
def to_csc(self: Any, copy: bool = False) -> Any:
    return _converted(self, CSC, copy)


@_method("tocoo", (*CSR, *CSC))
def compressed_to_coo(self: Any, copy: bool = True) -> Any:
    return _converted(self, COO, copy)


@_method("tocoo", (*COO, *DIA))
def to_coo(self: Any, copy: bool = False) -> Any:
    return _converted(self, COO, copy)


@_method("toarray")
def to_array(self: Any, order: Any = None) -> Array:
    if order is not None:
        return NotImplemented
    rows, columns, values = entries(self)
    return summed((rows, columns), values, self.shape)


@_method("transpose", DIA)
def transpose_diagonals(self: Any, axes: None = None, copy: bool = False) -> Any:
    rows, columns, values = entries(self)
    return assembled(self, CSR, columns, rows, values, self.shape[::-1])


def _result(like: Any, found: Entries, shape: Any) -> Any:
    """Arithmetic keeps CSC, and gives CSR for any other format."""
    rows, columns, values = found
    return assembled(like, CSC if isinstance(like, CSC) else CSR, rows, columns, values, shape)


def _require_aligned(left: int, right: int) -> None:
    if left != right:
        raise ValueError(f"matmul: dimension mismatch ({left} and {right})")


def _dense(other: Any) -> Array:
    if isinstance(other, np.matrix):
        refuse("a sparse matrix meets a numpy.matrix and a differentiated value", "Convert it with np.asarray.")
    array = np.asarray(other)
    if array.ndim > 2:
        refuse("a sparse matrix meets an array of more than two dimensions", "Reshape the array.")
    return array


def _is_operand(other: Any) -> bool:
    return isinstance(other, (*SPARSE, np.ndarray, np.generic, list, tuple, int, float, complex))


def _is_scalar(other: Any) -> bool:
    return not isinstance(other, (*SPARSE, list, tuple)) and np.ndim(other) == 0


def _scaled(matrix: Any, factor: Any) -> Any:
    if not isinstance(matrix, (*CSR, *CSC, *COO, *DIA)):
        matrix = matrix.tocsr()
    pattern = (matrix.coords,) if isinstance(matrix, COO) else _parts(matrix)[1:]
    return type(matrix)((matrix.data * factor, *pattern), matrix.shape, None, True)


@_method("__matmul__")
def matmul(self: Any, other: Any) -> Any:
    if not _is_operand(other) or _is_scalar(other):
        return NotImplemented
    if not isinstance(other, SPARSE):
        dense = _dense(other)
        _require_aligned(self.shape[-1], len(dense))
        return applied(self, dense, False)
    rows, columns, values = entries(self)
    _require_aligned(self.shape[1], other.shape[0])
    inner, outer, factors = entries(other)
    mine, theirs = matches(columns, inner)
    found = rows[mine], outer[theirs], values[mine] * factors[theirs]
    return _result(self, found, (self.shape[0], other.shape[1]))


@_method("__rmatmul__")
def reflected_matmul(self: Any, other: Any) -> Any:
    if not _is_operand(other) or _is_scalar(other) or isinstance(other, SPARSE):
        return NotImplemented
    dense = _dense(other)
    _require_aligned(dense.shape[-1], self.shape[0])
    return applied(self, dense.T, True).T


@_method("dot")
def dot(self: Any, other: Any) -> Any:
    return _scaled(self, other) if _is_scalar(other) else self @ other


@_method("multiply")
def multiply(self: Any, other: Any) -> Any:
    if not _is_operand(other):
        return NotImplemented
    if _is_scalar(other):
        return _scaled(self, other)
    rows, columns, values = entries(self)
    shape = other.shape if isinstance(other, SPARSE) else np.atleast_2d(_dense(other)).shape
    stretches = not isinstance(other, SPARSE) and shape[0] in (1, self.shape[0]) and shape[1] in (1, self.shape[1])
    if shape != self.shape and not stretches:
        refuse("an elementwise product broadcasts a sparse matrix", "Give the sparse factor the full shape.")
    if not isinstance(other, SPARSE):
        factors = np.atleast_2d(_dense(other))[rows % shape[0], columns % shape[1]]
        return assembled(self, COO, rows.copy(), columns.copy(), values * factors, self.shape)
    other_rows, other_columns, factors = entries(other)
    mine, theirs = matches(_keys(rows, columns, shape[1]), _keys(other_rows, other_columns, shape[1]))
    return _result(self, (rows[mine], columns[mine], values[mine] * factors[theirs]), self.shape)


def _keys(rows: Array, columns: Array, width: int) -> Array:
    return rows.astype(np.int64) * width + columns


@composite(sp.csr_matrix.__mul__)
def matrix_times(self: Any, other: Any) -> Any:
    if not _is_operand(other):
        return NotImplemented
    return _scaled(self, other) if _is_scalar(other) else self @ other


@composite(sp.csr_matrix.__rmul__)
def times_matrix(self: Any, other: Any) -> Any:
    if not _is_operand(other):
        return NotImplemented
    return _scaled(self, other) if _is_scalar(other) else other @ self


@composite(sp.csr_array.__mul__, sp.csr_array.__rmul__)
def array_times(self: Any, other: Any) -> Any:
    return self.multiply(other) if _is_operand(other) else NotImplemented


@_method("__neg__")
def negative(self: Any) -> Any:
    return _scaled(self, -1)


@_method("__truediv__")
def divide(self: Any, other: Any) -> Any:
    if not _is_operand(other) or isinstance(other, SPARSE):
        return NotImplemented
    return _scaled(self, 1.0 / other) if _is_scalar(other) else multiply(self, 1.0 / _dense(other))


def _combined(matrix: Any, sign: int, other: Any, other_sign: int) -> Any:
    if _is_scalar(other):
        if other != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return _scaled(matrix, sign)
    if not isinstance(other, SPARSE):
        result = sign * matrix.toarray() + other_sign * np.broadcast_to(_dense(other), matrix.shape)
        return result.view(np.matrix) if isinstance(matrix, sp.spmatrix) else result
    if matrix.shape != other.shape:
        raise ValueError("inconsistent shapes")
    mine, theirs = entries(matrix), entries(other)
    rows, columns = np.concatenate([mine[0], theirs[0]]), np.concatenate([mine[1], theirs[1]])
    values = np.concatenate([sign * mine[2], other_sign * theirs[2]])
    return _result(matrix, (rows, columns, values), matrix.shape)


@_method("__add__")
@_method("__radd__")
def add(self: Any, other: Any) -> Any:
    return _combined(self, 1, other, 1) if _is_operand(other) else NotImplemented


@_method("__sub__")
def subtract(self: Any, other: Any) -> Any:
    return _combined(self, 1, other, -1) if _is_operand(other) else NotImplemented


@_method("__rsub__")
def subtract_from(self: Any, other: Any) -> Any:
    return _combined(self, -1, other, 1) if _is_operand(other) else NotImplemented


@_method("sum")
def total(self: Any, axis: Any = None, dtype: Any = None) -> Array:
    if dtype is not None:
        return self.astype(dtype).sum(axis)
    rows, columns, values = entries(self)
    axis = axis if not isinstance(axis, tuple) else axis[0] if len(axis) == 1 else None
    if axis is None:
        return np.sum(values)
    sums = summed((columns, rows)[axis], values, self.shape[::-1][axis])
    return np.expand_dims(sums, axis).view(np.matrix) if isinstance(self, sp.spmatrix) else sums


@_method("diagonal")
def diagonal(self: Any, k: int = 0) -> Array:
    rows, columns, values = entries(self)
    length = max(min(self.shape[0] + min(k, 0), self.shape[1] - max(k, 0)), 0)
    on_it = columns - rows == k
    return summed(np.minimum(rows, columns)[on_it], values[on_it], length)


@_method("__getitem__", (*CSR, *CSC))
def select(self: Any, key: Any) -> Any:
    pair = key if isinstance(key, tuple) else (key, slice(None))
    if len(pair) != 2 or isinstance(key, SPARSE) or pair[0] is None or pair[1] is None:
        return NotImplemented
    rows, columns, values = entries(self)
    m, n = self.shape
    first, second = np.arange(m)[pair[0]], np.arange(n)[pair[1]]
    if first.ndim == 0 and second.ndim == 0:
        return np.sum(values[(rows == first) & (columns == second)])
    has_slice = isinstance(pair[0], slice) or isinstance(pair[1], slice)
    is_block = (first.ndim == 2 and first.shape[1] == 1 and second.ndim and second.size == second.shape[-1]) or (
        first.ndim < 2 and second.ndim < 2 and (has_slice or first.ndim != second.ndim)
    )
    if not is_block or (not isinstance(self, sp.spmatrix) and 0 in (first.ndim, second.ndim)):
        refuse(
            "this index of a sparse matrix has no derivative rule",
            "Take one element, or a block with slices, lists or np.ix_, or call toarray() first.",
        )
    kept, new_rows = matches(rows, np.ravel(first))
    chosen, new_columns = matches(columns[kept], np.ravel(second))
    return _result(self, (new_rows[chosen], new_columns, values[kept[chosen]]), (first.size, second.size))


def last_occurrences(keys: Array) -> Array:
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


constant(last_occurrences)


@_method("__setitem__", (*CSR, *CSC))
def assign(self: Any, key: Any, x: Any) -> None:
    """Stored elements are written in place, as in SciPy. A new one rebuilds the matrix."""
    if not isinstance(self, (*CSR, *CSC)):  # DOK inherits this method, and drops elements that are 0
        refuse("a DOK matrix is given a differentiated value", "Assemble a lil_array or a coo_array instead.")
    first, second = positions(self, key)
    targets = _keys(np.ravel(first), np.ravel(second), self.shape[1])
    last = last_occurrences(targets)
    targets, given = targets[last], assigned(x, np.atleast_2d(first))[last].astype(self.dtype)
    rows, columns, values = entries(self)
    keys = _keys(rows, columns, self.shape[1])
    stored, which = matches(keys, targets)
    if np.array_equal(np.sort(which), np.arange(len(targets))):
        values[stored] = given[which]
        return
    kept = ~np.isin(keys, targets)
    keys, values = np.concatenate([keys[kept], targets]), np.concatenate([values[kept], given])
    rebuilt = _result(self, (keys // self.shape[1], keys % self.shape[1], values), self.shape)
    self.data, self.indices, self.indptr = _parts(rebuilt)


READING_FIELDS.update(
    getattr(cls, name) for cls in (*CSR, *CSC, *COO, *DIA) for name in ("__matmul__", "__rmatmul__", "dot")
)
READING_FIELDS.update([sp.csr_matrix.__mul__, sp.csr_matrix.__rmul__])
