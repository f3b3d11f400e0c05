"""Patterns and factors that are kept from one sparse call to the next."""

import gc

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.testing import assert_allclose

import stadt
from stadt.rules.scipy import _sparse_factors

ROWS, COLUMNS = np.array([0, 1, 2, 0, 2]), np.array([0, 1, 2, 2, 1])
VALUES = np.array([2.0, 3.0, 4.0, 0.5, -0.7])


def solved(values, rows, columns):
    matrix, x = sp.coo_array((values, (rows, columns))).tocsc(), np.arange(3.0)
    for _ in range(2):
        x = scipy.sparse.linalg.spsolve(matrix, x)
    return x[0] + 2 * x[1]


def dense(values, rows, columns):
    matrix = np.zeros((3, 3))
    matrix[rows, columns] = values
    x = np.linalg.solve(matrix, np.linalg.solve(matrix, np.arange(3.0)))
    return x[0] + 2 * x[1]


def test_a_matrix_is_factorised_once_and_is_told_from_its_transpose():
    derivative, expected = stadt.grad(solved, backend="numpy"), stadt.grad(dense, backend="numpy")
    made, splu = [], scipy.sparse.linalg.splu
    derivative(VALUES, ROWS, COLUMNS)
    for pattern in [(ROWS, COLUMNS), (COLUMNS, ROWS)]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(scipy.sparse.linalg, "splu", lambda matrix: made.append(matrix.shape) or splu(matrix))
            assert_allclose(derivative(2 * VALUES, *pattern), expected(2 * VALUES, *pattern))
    gc.collect()
    assert len(made) == 2 and not [kept for kept in _sparse_factors._kept.values() if kept.contents[0][0] == 4.0]


def test_a_singular_matrix_warns_as_it_does_in_scipy():
    with pytest.warns(scipy.sparse.linalg.MatrixRankWarning):
        assert np.isnan(stadt.value_and_grad(solved, backend="numpy")(0 * VALUES, ROWS, COLUMNS)[0])
