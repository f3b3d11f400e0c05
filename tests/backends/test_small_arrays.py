"""Library calls on small arrays run inside kernels, and give NumPy's values, memory order and exceptions."""

import contextlib
import functools
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from checking import check, normal
from watching import kernels_run

import stadt
from stadt.backends.native.callouts import InPython
from stadt.backends.native.partition import Partition
from stadt.backends.native.worth import FEW_PASSES


@contextlib.contextmanager
def calls_of_python():
    found, call = [], InPython.__call__
    with mock.patch.object(InPython, "__call__", lambda self, *args: found.append(self) or call(self, *args)):
        yield found


def listed(callout):
    return [call.op for call in callout.function.body.operations]


@functools.cache
def compiled(function):
    return stadt.value_and_grad(lambda x, *args: (x, function(*args)), has_aux=True, backend="native")


def in_kernel(function, *args):
    with mock.patch.dict(FEW_PASSES, {True: -1}), mock.patch.object(Partition, "_is_worthwhile", lambda *_: True):
        return compiled(function)(1.0, *args)[0][1]


def order_of(array):
    long = [axis for axis in range(np.ndim(array)) if array.shape[axis] > 1]
    return sorted(long, key=lambda axis: -abs(array.strides[axis])) if np.size(array) else []


def assert_like_numpy(function, *args, asks_python=False, rtol=0.0):
    with kernels_run() as kernels, calls_of_python() as calls:
        found = in_kernel(function, *args)
    assert kernels
    assert asks_python is None or bool(calls) == asks_python, [listed(call) for call in calls]
    for position, (got, wanted) in enumerate(zip(found, function(*args), strict=True)):
        assert (position, type(got), order_of(got)) == (position, type(wanted), order_of(wanted))
        np.testing.assert_allclose(got, wanted, rtol, rtol, err_msg=str(position), strict=True)


def assert_same_error(function, *args):
    with pytest.raises(Exception) as expected:
        function(*args)
    with pytest.raises(expected.type) as found:
        in_kernel(function, *args)
    assert str(found.value) == str(expected.value)


def definite(*shape):
    a = normal(*shape)
    return a @ a.mT + np.eye(shape[-1])


def factorised(a, b):
    sign, logarithm = np.linalg.slogdet(-a)
    lower, upper = np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)
    return (
        np.linalg.solve(a, b),
        np.linalg.solve(a, b[:, None]),
        np.linalg.inv(a),
        np.linalg.det(a),
        sign,
        logarithm,
        lower,
        upper,
    )


@pytest.mark.parametrize(
    "a", [definite(3, 3), definite(40, 40).T, definite(2, 3, 3).astype(np.float32)], ids=["small", "large", "stack"]
)
def test_linear_algebra_agrees_to_the_bit(a):
    assert_like_numpy(factorised, a, normal(a.shape[-1]))


def solved(a, b):
    return np.linalg.solve(a, b), np.linalg.cholesky(a)


@pytest.mark.parametrize(
    ("a", "size"), [(np.ones((3, 3)), 3), (-np.eye(3), 3), (np.ones((3, 2)), 3), (np.eye(3), 2)], ids=str
)
def test_linear_algebra_raises(a, size):
    assert_same_error(solved, a, np.ones(size))


def test_a_nan_is_no_failure():
    a = np.eye(3)
    a[1, 1] = np.nan
    assert_like_numpy(lambda a, b: (np.linalg.solve(a, b), np.linalg.inv(a)), a, np.ones(3))


def determinants(a, steps):
    total = 0.0
    for k in range(steps):
        total += np.linalg.det(a + k * np.eye(2))
    return total


def test_the_slope_of_det_at_a_singular_step():
    a = np.array([[0.0, 2.0], [2.0, 3.0]])  # singular once the identity is added
    np.testing.assert_allclose(stadt.grad(determinants, backend="native")(a, 3), [[12, -6], [-6, 3]])


def rearranged(a, v, k):
    return (
        np.tile(v, (2, k)), np.tile(a, 1), np.tile(v[0], 2), np.repeat(a, k, 1), np.repeat(a, 2), np.diag(v, -k),
        np.diag(a, k), np.diagonal(a, -k, 1, 0), np.trace(a), np.delete(v, -k), np.delete(a, k, 1),
        np.insert(v, k, 7.0), np.take(a, np.arange(k) - 1, 1), np.take(a, k), np.eye(3, k=k), np.tri(2, 3, -k),
        np.linspace(v[0], 2, k + 1), np.cumprod(a, 1), np.cumsum(a), np.append(v, v[0]),
    )  # fmt: skip


def test_rearranging():
    for k in (2, 0, 1):
        assert_like_numpy(rearranged, normal(4, 3).T, normal(3), k)


@pytest.mark.parametrize("k", [-4, 3])
def test_rearranging_raises(k):
    assert_same_error(lambda v, k: (np.delete(v, k), np.tile(v, k)), normal(3), k)


def contracted(a, b, v):
    return (
        np.einsum("ij,kj->ik", a, b), np.einsum("i,ij,j", v, b, v), np.einsum("ii,ij->j", b, b),
        np.einsum("...j,...j->...", a, b[:1]), np.cross(a, v), np.convolve(v, a[:, 0]),
        np.correlate(v, a[:, 0], "same"), np.convolve(a[:, 0], v, "valid"),
    )  # fmt: skip


def test_contractions():
    assert_like_numpy(contracted, normal(3, 4).T, normal(3, 3, seed=1).T, normal(3), rtol=1e-14)


def test_a_large_contraction_is_left_to_numpy():
    assert_like_numpy(lambda a: (np.einsum("ij,kj->ik", a, a),), normal(60, 60), asks_python=True, rtol=1e-13)


def counted(v, a, k):
    bins = (abs(v) * 3).astype(int)
    return (
        *np.nonzero(a > 0), np.count_nonzero(a > 0), np.bincount(bins), np.bincount(bins, v, k), bins.max(),
        bins.prod(), np.arange(v[0], k, 0.3), np.arange(0.0, 1.0, 0.1), np.roll(a, k), np.roll(a, (k, -1), (0, 1)),
        np.isclose(v, v[1], atol=0.5), np.allclose(a, a * (1 + 1e-7 * k**4)), np.array_equal(v, v[: 2 + k]),
        np.maximum.accumulate(a, 1), np.hypot.reduce(a[:1]), np.logaddexp.reduce(v), np.median(v),
        np.argmax([v[0], k, v[2]]), np.searchsorted([0.0, 2.0], k), (k << 3 >> k).bit_length(), a.shape == (k, 4),
    )  # fmt: skip


def test_counts_and_comparisons():
    for k in (3, 0, 40):
        assert_like_numpy(counted, normal(5), normal(4, 3).T, k, rtol=1e-15)


def shifted(number, count):
    return (number << count) % 1009, number >> count, (number << count).bit_length()


def test_shifts_of_any_size():
    assert_like_numpy(shifted, -5, 3)
    assert_like_numpy(shifted, -5, 70, asks_python=True)
    assert_like_numpy(shifted, 2**54 - 1, 0, asks_python=True)
    assert_same_error(shifted, 1, -1)


def by_scipy(a, b):
    return (
        scipy.linalg.solve(a, b), scipy.linalg.inv(a), scipy.linalg.cholesky(a), scipy.linalg.cholesky(a, lower=True),
        scipy.linalg.solve_triangular(a, b, lower=True), scipy.linalg.solve_triangular(a, b[:, 0], unit_diagonal=True),
    )  # fmt: skip


def test_scipys_solvers():
    a, b = definite(3, 3), normal(3, 2)
    assert_like_numpy(by_scipy, a, b, rtol=1e-13)
    for wrong in (np.ones((3, 3)), -a, np.where(np.eye(3, k=2), np.inf, a)):
        assert_same_error(by_scipy, wrong, b)


def ordered(v, a):
    stable = np.argsort(v, kind="stable")
    return np.sort(v), np.argsort(v), stable, np.sort(a, 0), np.argmax(a, 1), np.argmin(a), np.flatnonzero(v > 0)


@pytest.mark.parametrize(
    ("v", "asks_python"),
    [(normal(12), False), (np.arange(12.0) % 2, True), (np.where(normal(12) > 0.5, np.nan, normal(12)), True)],
    ids=["distinct", "tied", "nan"],
)
def test_sorting(v, asks_python):
    assert_like_numpy(ordered, v, v.reshape(3, 4).T, asks_python=asks_python)


def looked_up(x, knots, heights):
    between = np.interp(x, knots, heights), np.interp(x[0], knots, heights, -1, 5.0)
    return *between, np.searchsorted(knots, x), knots.searchsorted(x[1], "right")


@pytest.mark.parametrize(
    ("knots", "last", "asks_python"),
    [([0, 1, 1, 2, 3], np.inf, False), ([0, 1, 1, 3, 3], np.nan, True), ([3, 0, 2, 1, 1], 2.5, True)],
    ids=["sorted", "nan", "unsorted"],
)
def test_tables(knots, last, asks_python):
    x = np.array([-1, 1, 0, 0.3, 1.7, 3, 4, last])
    assert_like_numpy(looked_up, x, np.array(knots, float), normal(5), asks_python=asks_python)


def test_tables_of_two_lengths():
    assert_same_error(looked_up, normal(8), np.arange(5.0), normal(4))


def filtered(x, steps):
    """Its carried vector has no length that the specialiser knows."""
    state, cells, total = np.concatenate([x, x]), np.zeros((4, 4)), 0.0
    for k in range(steps):
        v = np.cross(state[:3], state[3:] + np.array([0.0, 0.5, 1.0]))
        a, rows = np.diag(2 + v * v) + 0.1 * np.outer(v, v), (np.arange(3) * k) % 4
        cells[np.ix_(rows, rows)] += np.einsum("ij,jk->ik", np.linalg.inv(a), np.linalg.cholesky(a))
        state = np.tile(np.linalg.solve(a, v + x), 2) + np.cumprod(np.sort(state + np.arange(6)) / 6)
        total += np.linalg.slogdet(a)[1] + np.linalg.det(a) + np.prod(np.delete(v, k)) + np.trace(cells)
        total += np.interp(v[0], np.linspace(-9, 9, 6), state)
    return total


def test_a_gradient_stays_in_its_kernel():
    x, gradient = np.array([0.3, -0.6, 0.9]), stadt.grad(filtered)
    with kernels_run() as kernels, calls_of_python() as calls:
        found = gradient(x, 3)
    assert (len(kernels), [*map(listed, calls)]) == (1, [])
    steps = 1e-6 * np.eye(3)
    np.testing.assert_allclose(found, [(filtered(x + h, 3) - filtered(x - h, 3)) / 2e-6 for h in steps], rtol=1e-6)


def areas(x, count):
    total = 0.0
    for k in range(2):
        total += np.sum(np.cross(x[k : k + count], x[-count:] ** 2))
    return total


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
def test_vectors_that_turn_out_to_lie_in_the_plane():
    gradient, x = stadt.grad(areas, backend="numpy"), normal(5)
    for count in (3, 2):
        slopes = [(areas(x + h, count) - areas(x - h, count)) / 2e-6 for h in 1e-6 * np.eye(5)]
        np.testing.assert_allclose(gradient(x, count), slopes, atol=1e-8)


def windowed(x, steps):
    total, weights = 0.0, np.ones(4)
    for k in range(steps):
        window = np.hanning(4)
        window[k] += x
        weights[k] = 3.0
        total += window @ np.round(weights / 7, 2) * x
    return total


def test_python_makes_an_invariant_call_once():
    gradient = stadt.grad(windowed, backend="native")
    with calls_of_python() as calls:
        found = gradient(0.5, 3)
    assert found == pytest.approx(windowed(1.0, 3) - windowed(0.0, 3))
    assert sorted(map(calls.count, set(calls))) == [1, 3]


@pytest.mark.parametrize("x", [[0.5, 0.0, 1.5, 0.0, 2.0], [1e-200, 2.0, 1e200, 0.5, 3.0]], ids=["zeros", "far apart"])
def test_running_products_need_no_division(x):
    x = np.array(x)
    expected = [sum(np.prod(np.delete(x[: j + 1], k)) for j in range(k, 5)) for k in range(5)]
    np.testing.assert_allclose(stadt.grad(lambda x: np.cumprod(x).sum(), backend="numpy")(x), expected, rtol=1e-14)


def test_running_products_to_second_order():
    check(lambda x: np.sin(np.cumprod(x, 0)).sum(), np.array([[0.5, 1.2], [0.0, 0.7], [1.5, 0.0]]))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_running_product_that_is_not_used_may_be_infinite():
    found = stadt.grad(lambda x: np.cumprod(x)[1], backend="numpy")(np.array([2.0, 3.0, np.inf, np.nan]))
    np.testing.assert_array_equal(found, [3, 2, 0, 0])


def turned(x, gate, wires):
    state = x * np.ones(2 ** len(wires))
    state = state.reshape(2, 2, 2) + np.arange(2)
    for wire in wires:
        state = np.moveaxis(np.tensordot(gate, state, axes=(1, wire)), 0, wire)
    return np.sum(state**2)


def test_axes_that_vary_leave_a_product_typed():
    args = normal(8), normal(2, 2), np.array([2, 0, 1])
    assert "0 lines dispatched" in str(stadt.explain(turned, *args))
    check(turned, *args, wrt=(0, 1), second_order=False)
