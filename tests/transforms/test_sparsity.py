"""Sparse Jacobians and Hessians, against the dense ones."""

import pickle

import numpy as np
import pytest
from checking import check, normal, peak_bytes
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import rosen_hess

import stadt
from stadt import StadtError

NUMPY = {"backend": "numpy"}
DISPATCHED = {"backend": "numpy", "_infer": False}


def tridiagonal(size):
    return sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(size, size))


def diffusion(u, rate=1.0):
    change = -2 * u * u
    change[1:] += rate * u[:-1]
    change[:-1] += np.sin(u[1:])
    return change


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
def test_a_long_tridiagonal_takes_three_colours(options):
    u = normal(10**5)
    jacobian = stadt.jacobian(diffusion, sparsity=tridiagonal(len(u)), **options)
    found, peak = jacobian(u, rate=0.5), peak_bytes(jacobian, u)
    assert isinstance(found, sparse.csr_array) and peak < 100 * u.nbytes
    assert {len(colouring.seeds) - 1 for colouring in jacobian._pattern.colourings.values()} == {3}
    for offset, expected in {-1: 0.5, 0: -4 * u, 1: np.cos(u[1:])}.items():
        assert_allclose(found.diagonal(offset), expected)


def full_row(x):
    return np.append(x * x, np.prod(np.cos(x / 9))).reshape(-1, 1)


def full_column(x):
    return x[0, 0] * np.exp(x.ravel())


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
@pytest.mark.parametrize(("f", "x"), [(full_row, normal(90)), (full_column, normal(9, 10))])
def test_a_full_row_or_column_is_cheap(f, x, options):
    dense = stadt.jacrev(f, **NUMPY)(x).reshape(-1, x.size)
    jacobian = stadt.value_and_jacobian(f, sparsity=dense != 0, **options)
    value, found = jacobian(x)
    assert_allclose(value, f(x))
    assert_allclose(found.toarray(), dense)
    assert len(jacobian._pattern.colourings[jacobian._by_columns].seeds) == 3


def rosenbrock(x):
    total = 0.0
    for k in range(len(x) - 1):
        total += 100.0 * (x[k + 1] - x[k] ** 2) ** 2 + (1 - x[k]) ** 2
    return total


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_hessian(dtype):
    hessian = pickle.loads(pickle.dumps(stadt.hessian(rosenbrock, sparsity=tridiagonal(8), **NUMPY)))
    found = hessian(normal(8).astype(dtype))
    assert found.dtype == dtype
    assert_allclose(found.toarray(), rosen_hess(normal(8)), rtol=1e4 * np.finfo(dtype).eps)


def test_inside_a_differentiated_function():
    jacobian = stadt.jacobian(diffusion, sparsity=tridiagonal(4), **NUMPY)
    check(lambda u: np.sum(np.sin(jacobian(u, rate=u[0]) @ u)), normal(4), configurations=[NUMPY], second_order=False)


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
@pytest.mark.parametrize(
    ("pattern", "x", "message"),
    [
        (np.eye(5), normal(5), "outside the sparsity pattern"),
        (np.ones((5, 4)), normal(5), "shape of the Jacobian"),
        (np.ones((4, 5)), normal(5), "shape of the Jacobian"),
        (np.ones(5), normal(5), "takes a matrix"),
        (np.ones((5, 5)), normal(5) * 1j, "one real array"),
    ],
)
def test_bad_input(pattern, x, message, options):
    with pytest.raises(StadtError, match=message):
        stadt.jacobian(diffusion, sparsity=pattern, **options)(x)


def linear(x, matrix):
    return np.sum(matrix * x, axis=1)


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
@pytest.mark.parametrize("transform", [stadt.jacfwd, stadt.jacrev])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_missing_entry_is_found_whatever_the_units(transform, dtype, options):
    jacobian = transform(linear, sparsity=np.eye(3), **options)
    for diagonal, missing in [
        ([1e6, 1, 1e-9], 3e-9),  # a small row, or a small column
        ([1e-9, 1, 1e12], 3e-9),
        ([1e6, 1, 0], 1e-12),
        ([1, 1, 1], 1e5 * np.finfo(dtype).eps if dtype == np.float64 else 1e-4),
    ]:
        matrix = np.diag(diagonal).astype(dtype)
        assert_allclose(jacobian(np.ones(3, dtype), matrix).toarray(), matrix)
        matrix[2, 0] = missing
        with pytest.raises(StadtError, match="outside the sparsity pattern"):
            jacobian(np.ones(3, dtype), matrix)


def test_a_missing_entry_of_a_hessian():
    hessian = stadt.hessian(lambda x: 1e8 * x[0] ** 2 + 1e-8 * x[1] * (x[1] + x[0]), sparsity=np.eye(2), **NUMPY)
    with pytest.raises(StadtError, match="outside the sparsity pattern"):
        hessian(np.ones(2))


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
def test_infinite_entries_hide_no_missing_one(options):
    jacobian = stadt.jacfwd(lambda x, k: np.sqrt(x) + k * x[::-1], sparsity=np.eye(2), **options)
    with np.errstate(all="ignore"):
        assert jacobian(np.zeros(2), 0.0).diagonal().tolist() == [np.inf, np.inf]
        for x, k in [(np.zeros(2), 1.0), (np.ones(2), np.inf)]:
            with pytest.raises(StadtError, match="outside the sparsity pattern"):
                jacobian(x, k)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cancellation_is_not_taken_for_a_missing_entry(dtype):
    x = (normal(200) * np.logspace(-6, 0, 200)).astype(dtype)
    jacobian = stadt.jacfwd(lambda x: (x - np.sin(x) + x[::-1]) - x[::-1], sparsity=np.eye(200), **NUMPY)
    assert_allclose(jacobian(x).diagonal(), 1 - np.cos(x), atol=4 * np.finfo(dtype).eps)
