"""Sparse assembly, arithmetic and solves, against finite differences of SciPy's own results."""

import numpy as np
import pytest
import scipy.sparse as sp
from checking import CONFIGURATIONS, check, check_program, normal, program, programs
from scipy.sparse.linalg import factorized, splu, spsolve, spsolve_triangular

import stadt

ROWS, COLUMNS = np.array([0, 1, 2, 0, 2, 0, 1]), np.array([0, 1, 2, 2, 0, 0, 2])
VALUES = np.array([2.0, 3.0, 4.0, 0.5, -0.7, 0.3, 0.0])  # a repeated position, and a stored zero
FIXED = sp.csr_array((VALUES, (ROWS, COLUMNS)))
FIXED_FACTORS = splu(FIXED.tocsc())
QUICK = {"configurations": CONFIGURATIONS[:1], "second_order": False}


def score(array):
    flat = np.ravel(array)
    return np.sum(np.sin(0.3 * np.real(flat) + 0.2 * np.imag(flat) + np.arange(flat.size)))


def built(values, cls=sp.csr_array):
    return cls((values, (ROWS, COLUMNS)), shape=(3, 3))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "lil", "bsr"])
def test_constant_matrix_of_any_format(form):
    matrix = FIXED.asformat(form)
    check(lambda x: score(matrix @ x) + score(x[:, 0] @ matrix), normal(3, 2), **QUICK)


@pytest.mark.parametrize("cls", [sp.csr_array, sp.csc_matrix, sp.coo_array, sp.coo_matrix])
def test_assembly_sums_repeated_positions(cls):
    check(lambda values: score(built(values, cls).toarray()), VALUES, **QUICK)


@program(VALUES, normal(3), wrt=(0, 1))
def assembled_system(values, b):
    return score(spsolve(built(values, sp.coo_matrix).tocsc(), b))


@program(VALUES * (1 + 0.5j), normal(3, 2) * (1 - 2j), wrt=(0, 1), **QUICK)
def complex_product_and_solve(values, b):
    matrix = built(values)
    return score(spsolve(matrix, matrix.conj().T @ b))


@program(VALUES, **QUICK)
def sums_that_cancel_keep_their_derivative(values):
    matrix = built(values)
    return score((matrix - FIXED).toarray()) + score((-matrix / 2 + values[0] * FIXED.T).toarray())


@program(VALUES, **QUICK)
def products_of_two_sparse_matrices(values):
    matrix = built(values)
    return score((matrix @ FIXED @ matrix.T).toarray()) + score(matrix.multiply(matrix).toarray())


@program(VALUES, normal(3), wrt=(0, 1), **QUICK)
def star_is_a_product_only_for_matrices(values, x):
    return score(built(values, sp.csr_matrix) * x) + score((built(values) * x).toarray())


@program(VALUES, **QUICK)
def blocks_elements_and_sums(values):
    matrix, free = built(values), np.array([2, 0, 0])
    blocks = score(matrix[free, :][:, free].toarray()) + score(matrix[np.ix_(free, free)].toarray())
    return blocks + matrix[0, 0] * matrix[1:, :-1].sum() + score(matrix.sum(axis=1) * matrix.diagonal())


@program(np.array([0.0, 1.0, 2.0, 0.5]), **QUICK)
def diagonals_with_a_zero(k):
    matrix = sp.diags([-k[:-1], 3 + k, -k[1:]], [-1, 0, 1], format="csc") + sp.eye(4)
    return score(spsolve(matrix, np.ones(4))) + score(sp.diags(k) @ k)


@program(np.diag([1.0, 2.0]), **QUICK)
def zeros_of_a_dense_matrix(a):
    return score(sp.csr_matrix(a).dot(np.array([1.0, 2.0])))


@program(VALUES, **QUICK)
def data_written_in_place(values):
    matrix = FIXED.copy()
    matrix.data[:] = values[: matrix.nnz]
    matrix *= 2
    return score(matrix @ np.ones(3))


@program(normal(3), configurations=CONFIGURATIONS[:1])
def constant_factorisation(b):
    for _ in range(2):
        b = np.sin(FIXED_FACTORS.solve(b))
    return score(FIXED_FACTORS.solve(b, "T"))


@program(VALUES, normal(3), wrt=(0, 1), configurations=CONFIGURATIONS[:1])
def differentiated_factorisation(values, b):
    matrix = built(values, sp.csc_array)
    return score(splu(matrix).solve(factorized(matrix)(b), "T"))


@program(VALUES, **QUICK)
def stacks_and_kronecker_products(values):
    matrix = built(values)
    joined = sp.bmat([[matrix, None], [FIXED, matrix]], format="csr") + sp.kron(sp.eye(2), matrix)
    return score(joined.toarray()) + score(sp.vstack([matrix, FIXED]).toarray())


@program(normal(3), **QUICK)
def assembly_element_by_element(k):
    matrix = sp.lil_matrix((4, 4))
    for e in range(3):
        matrix[e, e] += 2 + k[e] ** 2
        matrix[e + 1, e] -= k[e]
    matrix[3, 3] = 1.0
    return score(spsolve(matrix.tocsr(), np.ones(4)))


@program(normal(2), **QUICK)
def assembly_block_by_block(k):
    matrix = sp.lil_matrix((3, 3))
    for e in range(2):
        matrix[np.ix_([e, e + 1], [e, e + 1])] += np.exp(k[e]) * np.array([[1.0, -1.0], [-1.0, 1.0]])
    matrix = matrix.tocsr().tolil()
    matrix[0, :] = 0
    matrix[0, 0] = 1
    return score(spsolve(matrix.tocsc(), np.ones(3)))


@program(VALUES, **QUICK)
def elements_of_a_compressed_matrix_overwritten(values):
    matrix = built(values).astype(float).copy()
    matrix[0, 0] = values[1] ** 2
    matrix[[1, 1], [0, 0]] = values[:2]
    return score(sp.block_diag([matrix, values[None, :2]]).toarray())


@program(VALUES, **QUICK)
def triangular_solves_and_dense_forms(values):
    matrix, b = sp.csr_array(sp.tril(built(values))), np.ones(3)
    solutions = spsolve_triangular(matrix, b) + spsolve_triangular(matrix, b, unit_diagonal=True)
    return score(matrix.todense() @ solutions) + matrix.mean()


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("function", programs(globals()), ids=lambda function: function.__name__)
def test_program(function):
    check_program(function)


def test_the_sums_of_a_sparse_matrix_are_a_numpy_matrix():
    check(lambda values: built(values, sp.csr_matrix).sum(axis=0)[0, 0], VALUES, **QUICK)


def test_dok_assembly_is_refused():
    def total(x):
        matrix = sp.dok_array((2, 2))
        matrix[0, 0] = x
        return matrix.tocsr().sum()

    with pytest.raises(stadt.StadtError, match="DOK"):
        stadt.grad(total)(0.0)
