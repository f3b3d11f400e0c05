"""Sparse matrices made of blocks."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from stadt.rules.kinds import composite
from stadt.rules.scipy._sparse_entries import COO, CSC, CSR, SPARSE, Entries, entries


def _sparse(block: Any) -> Any:
    return block if isinstance(block, SPARSE) else sp.coo_array(np.atleast_2d(block))


def _built(found: Entries, shape: Any, is_array: bool, format: Any, dtype: Any = None) -> Any:
    rows, columns, values = found
    return COO[0 if is_array else 1]((values, (rows, columns)), shape, dtype).asformat(format)


def _joined(placed: list[tuple[Any, int, int]]) -> Entries:
    """The entries of blocks, each given with the position of its corner."""
    rows, columns, values = [], [], []
    for block, top, left in placed:
        found = entries(block)
        rows.append(found[0].astype(np.int64) + top)
        columns.append(found[1].astype(np.int64) + left)
        values.append(found[2])
    return np.concatenate(rows), np.concatenate(columns), np.concatenate(values)


def _has_array(blocks: Any) -> bool:
    return any([isinstance(block, sp.sparray) for block in blocks])


def _grid(blocks: Any, format: Any, dtype: Any, is_array: bool) -> Any:
    heights, widths = np.zeros(len(blocks), int), np.zeros(len(blocks[0]), int)
    given, present = [], []
    for i, row in enumerate(blocks):
        if len(row) != len(widths):
            raise ValueError("blocks must be 2-D")
        for j, block in enumerate(row):
            if block is not None:
                given.append(block)
                present.append((_sparse(block), i, j))
                heights[i], widths[j] = present[-1][0].shape
    for block, i, j in present:
        if block.shape != (heights[i], widths[j]):
            raise ValueError(f"blocks[{i},{j}] has incompatible dimensions")
    if format is None and len(given) == heights.size * widths.size:
        by_rows = all([isinstance(block, CSR) for block in given])
        format = "csr" if by_rows else "csc" if all([isinstance(block, CSC) for block in given]) else None
    found = _joined([(block, int(heights[:i].sum()), int(widths[:j].sum())) for block, i, j in present])
    return _built(found, (int(heights.sum()), int(widths.sum())), is_array or _has_array(given), format, dtype)


@composite(sp.bmat)
def block_matrix(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _grid(blocks, format, dtype, False)


@composite(sp.block_array)
def block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Any:
    return _grid(blocks, format, dtype, True)


@composite(sp.vstack)
def vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _grid([[block] for block in blocks], format, dtype, False)


@composite(sp.hstack)
def hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    return _grid([list(blocks)], format, dtype, False)


@composite(sp.block_diag)
def block_diagonal(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    placed, top, left = [], 0, 0
    for given in mats:
        block = _sparse(given)
        placed.append((block, top, left))
        top, left = top + block.shape[0], left + block.shape[1]
    return _built(_joined(placed), (top, left), _has_array(mats), format, dtype)


@composite(sp.kron)
def kron(A: Any, B: Any, format: Any = None) -> Any:
    if not isinstance(A, SPARSE) and not isinstance(B, SPARSE):
        return NotImplemented
    outer, inner = _sparse(A), _sparse(B)
    (rows, columns, values), small = entries(outer), entries(inner)
    m, n = inner.shape
    found = (
        np.ravel(rows.astype(np.int64)[:, None] * m + small[0]),
        np.ravel(columns.astype(np.int64)[:, None] * n + small[1]),
        np.ravel(values[:, None] * small[2]),
    )
    return _built(found, (outer.shape[0] * m, outer.shape[1] * n), _has_array((A, B)), format)
