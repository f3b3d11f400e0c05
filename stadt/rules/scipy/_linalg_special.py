"""SciPy's structured matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from stadt.rules.elementwise import plainly
from stadt.rules.kinds import Array, composite, sample
from stadt.rules.linalg.solving import solution
from stadt.rules.products import conjugated
from stadt.rules.samples import COMPLEX


@composite(scipy.linalg.block_diag, samples=sample((2, 3), 0.3, (2,)))
def block_diagonal(*arrs: Array) -> Any:
    blocks = [np.atleast_2d(block) for block in arrs]
    rank = rows = columns = 0
    for block in blocks:
        rank, rows, columns = max(rank, block.ndim), rows + block.shape[0], columns + block.shape[1]
    if rank != 2:
        return NotImplemented
    result = np.zeros((rows, columns), np.result_type(*blocks))
    row = column = 0
    for block in blocks:
        result[row : row + block.shape[0], column : column + block.shape[1]] = block
        row, column = row + block.shape[0], column + block.shape[1]
    return result


def _laid_out(layout: Any, c: Array, r: Array) -> Array:
    """`layout` only copies elements, so what it does to their positions says where each one goes."""
    return np.concatenate([c, r])[plainly(layout, np.arange(len(c)), len(c) + np.arange(len(r)))]


@composite(scipy.linalg.toeplitz, samples=[sample(COMPLEX[0]), sample((3,), (2,))])
def toeplitz(c: Array, r: Array = None) -> Any:
    column = np.asarray(c)
    row = conjugated(column) if r is None else np.asarray(r)
    return _laid_out(scipy.linalg.toeplitz, column, row) if column.ndim == row.ndim == 1 else NotImplemented


@composite(scipy.linalg.hankel, samples=[sample((3,)), sample((2,), (3,))])
def hankel(c: Array, r: Array = None) -> Any:
    column = np.asarray(c)
    row = np.zeros_like(column) if r is None else np.asarray(r)
    return _laid_out(scipy.linalg.hankel, column, row) if column.ndim == row.ndim == 1 else NotImplemented


@composite(scipy.linalg.circulant, samples=sample((3,)))
def circulant(c: Array) -> Any:
    column = np.asarray(c)
    return column[plainly(scipy.linalg.circulant, np.arange(len(column)))] if column.ndim == 1 else NotImplemented


@composite(scipy.linalg.khatri_rao, samples=sample((2, 3), (2, 3)))
def khatri_rao(a: Array, b: Array) -> Any:
    left, right = np.asarray(a), np.asarray(b)
    if left.ndim != 2 or right.ndim != 2:
        return NotImplemented
    if left.shape[1] != right.shape[1]:
        raise ValueError("The number of columns for both arrays should be equal.")
    return (left[:, None] * right).reshape(len(left) * len(right), left.shape[1])


def _levinson(c: Array, r: Array, b: Array, check_finite: bool) -> Array:
    return scipy.linalg.solve_toeplitz((c, r), b, check_finite)


@composite(scipy.linalg.solve_toeplitz, samples=sample(np.array([3.0, 0.5, -0.4]), (3,)))
def solve_toeplitz(c_or_cr: Any, b: Array, check_finite: bool = True) -> Any:
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, np.conjugate(c_or_cr))
    column, row, right_side = np.asarray(c), np.asarray(r), np.asarray(b)
    if column.ndim != 1 or row.ndim != 1 or right_side.ndim not in (1, 2):
        return NotImplemented
    x = plainly(_levinson, column, row, right_side, check_finite)
    return solution(scipy.linalg.toeplitz(column, row), right_side, x)
