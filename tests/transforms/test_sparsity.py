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
