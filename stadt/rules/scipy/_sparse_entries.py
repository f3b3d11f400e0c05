"""A sparse matrix as rows, columns and values, and back.

Only `data` carries a derivative, so SciPy's own constructors build each object around zeros. An entry
whose value happens to be 0 stays stored, where SciPy might drop it, because its derivative need not be 0.
"""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
import scipy.sparse as sp

from stadt.rules.kinds import Array, Products, constant, linear, sample
from stadt.rules.products import conjugated
from stadt.runtime.language import refuse

Entries = tuple[Array, Array, Array]

CSR = (sp.csr_array, sp.csr_matrix)
CSC = (sp.csc_array, sp.csc_matrix)
COO = (sp.coo_array, sp.coo_matrix)
DIA = (sp.dia_array, sp.dia_matrix)
LIL = (sp.lil_array, sp.lil_matrix)
SPARSE = (sp.sparray, sp.spmatrix)

_LARGEST_PATTERN = 1 << 19  # entries and rows, which take 14 MB
_patterns: deque[tuple[tuple[Array, Array, int], Entries]] = deque(maxlen=4)


def expanded(indptr: Array) -> Array:
    """The row of each entry of a CSR matrix."""
    return np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))


def diagonal_places(offsets: Array, width: int, m: int, n: int) -> tuple[Array, Array]:
    """The diagonal and the column of each stored element that is inside the matrix."""
    rows = np.arange(min(width, n)) - offsets[:, None]
    diagonals, columns = np.nonzero((rows >= 0) & (rows < m))
    return diagonals, columns


def compressed(major: Array, minor: Array, count: int) -> tuple[Array, Array, Array]:
    """Where each entry is summed to, and the `indices` and `indptr` of the result.

    The last few patterns are kept, since a program assembles the same ones at each step and in each call.
    """
    given: tuple[Any, ...] = major, minor, count
    found = next((pattern for kept, pattern in tuple(_patterns) if all(map(np.array_equal, kept, given))), None)
    if found is None:
        found = _sorted_pattern(major, minor, count)
        if len(major) + count > _LARGEST_PATTERN:
            return found
        _patterns.appendleft(((major.copy(), minor.copy(), count), found))
    return found[0].copy(), found[1].copy(), found[2].copy()


def _sorted_pattern(major: Array, minor: Array, count: int) -> Entries:
    width = int(minor.max(initial=0)) + 1
    keys, slots = np.unique(major.astype(np.int64) * width + minor, return_inverse=True)
    dtype = np.int32 if max(count, width, len(keys)) < 2**31 else np.int64
    indptr = np.searchsorted(keys, np.arange(count + 1) * width)
    return slots, (keys % width).astype(dtype), indptr.astype(dtype)


def matches(left: Array, right: Array) -> tuple[Array, Array]:
    """The positions of every pair of equal keys."""
    order = np.argsort(right, kind="stable")
    starts = np.searchsorted(right[order], left)
    counts = np.searchsorted(right[order], left, "right") - starts
    firsts = np.repeat(np.arange(len(left)), counts)
    return firsts, order[np.arange(len(firsts)) + (starts + counts - np.cumsum(counts))[firsts]]


constant(expanded, diagonal_places, compressed, matches)


def entries(matrix: Any) -> Entries:
    """A position may repeat, and its values then add up."""
    if len(matrix.shape) != 2:
        refuse("a sparse array that is not two-dimensional meets a differentiated value", "Use one row.")
    if isinstance(matrix, COO):
        return matrix.coords[0], matrix.coords[1], matrix.data
    if isinstance(matrix, DIA):
        m, n = matrix.shape
        diagonals, columns = diagonal_places(matrix.offsets, matrix.data.shape[1], m, n)
        return columns - matrix.offsets[diagonals], columns, matrix.data[diagonals, columns]
    if isinstance(matrix, CSC):
        return matrix.indices, expanded(matrix.indptr), matrix.data
    by_rows = matrix if isinstance(matrix, CSR) else matrix.tocsr()
    return expanded(by_rows.indptr), by_rows.indices, by_rows.data


def dense_entries(array: Array) -> Entries:
    rows, columns = np.indices(array.shape)
    return rows.ravel(), columns.ravel(), array.flatten()


def summed(slots: Any, values: Array, shape: Any) -> Array:
    totals = np.zeros(shape, values.dtype)
    np.add.at(totals, slots, values)
    return totals


def initialise(matrix: Any, rows: Array, columns: Array, values: Array, shape: Any) -> None:
    """Set up a new COO, CSR or CSC object. A COO one keeps `values` itself."""
    if isinstance(matrix, COO):
        type(matrix).__init__(matrix, (np.zeros(len(values), values.dtype), (rows, columns)), shape)
        matrix.data = values
        return
    if isinstance(matrix, CSR):
        slots, indices, indptr = compressed(rows, columns, shape[0])
    else:
        slots, indices, indptr = compressed(columns, rows, shape[1])
    type(matrix).__init__(matrix, (np.zeros(len(indices), values.dtype), indices, indptr), shape)
    matrix.data = summed(slots, values, len(indices))


def assembled(like: Any, classes: Any, rows: Array, columns: Array, values: Array, shape: Any) -> Any:
    """A new object of one of a format's two `classes`: a sparse array or a sparse matrix, as `like` is."""
    matrix = (classes[1] if isinstance(like, sp.spmatrix) else classes[0])((1, 1))
    initialise(matrix, rows, columns, values, shape)
    return matrix


def product(values: Array, x: Array, rows: Array, columns: Array, count: int) -> Array:
    """The matrix with these entries and `count` rows, times a dense vector or matrix."""
    if x.ndim == 1 and len(rows) and np.result_type(values, x) == np.float64:
        return np.bincount(rows, values * x[columns], count)  # spares building a matrix
    result = sp.coo_array((values, (rows, columns)), (count, len(x))) @ x
    return np.reshape(result, (count, *x.shape[1:]))


def paired(g: Array, x: Array, rows: Array, columns: Array) -> Array:
    """These entries of `g @ adjoint(x)`."""
    terms = g[rows] * conjugated(x)[columns]
    return terms if x.ndim == 1 else np.sum(terms, 1)


_PATTERN = (np.array([0, 1, 1, 0]), np.array([2, 0, 1, 2]), 2)


@linear(
    product, samples=[sample((4,), (3,), rest=_PATTERN), sample((4,), (3, 2), rest=_PATTERN)], operands=2, mixes=True
)
def product_back(g: Array, values: Array, x: Array, rows: Array, columns: Array, count: int) -> Products:
    return paired(g, x, rows, columns), product(conjugated(values), g, columns, rows, len(x))


def compressed_product(values: Array, x: Array, indices: Array, indptr: Array, count: int, by_rows: bool) -> Array:
    """`product` for a CSR or CSC matrix, which SciPy's kernels take as it is."""
    if len(indptr) < 2:  # no rows or no columns, or a sample
        return np.zeros((count, *x.shape[1:]), np.result_type(values, x))
    return (sp.csr_array if by_rows else sp.csc_array)((values, indices, indptr), (count, len(x))) @ x


@linear(
    compressed_product,
    samples=sample((3,), (3, 2), rest=(np.array([2, 0, 1]), np.array([0, 1, 3]), 2, True)),
    operands=2,
    mixes=True,
)
def compressed_product_back(
    g: Array, values: Array, x: Array, indices: Array, indptr: Array, count: int, by_rows: bool
) -> Products:
    rows, columns = (expanded(indptr), indices) if by_rows else (indices, expanded(indptr))
    return paired(g, x, rows, columns), compressed_product(conjugated(values), g, indices, indptr, len(x), not by_rows)


def applied(matrix: Any, x: Array, is_transposed: bool) -> Array:
    """The matrix, or its transpose, times a dense vector or matrix."""
    if len(matrix.shape) == 2 and isinstance(matrix, (*CSR, *CSC)):
        by_rows = isinstance(matrix, CSC if is_transposed else CSR)
        count = matrix.shape[1 if is_transposed else 0]
        return compressed_product(matrix.data, x, matrix.indices, matrix.indptr, count, by_rows)
    rows, columns, values = entries(matrix)
    if is_transposed:
        return product(values, x, columns, rows, matrix.shape[1])
    return product(values, x, rows, columns, matrix.shape[0])
