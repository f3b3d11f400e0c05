"""Slopes that are a convention, and elements that must add nothing."""

import math

import numpy as np
import pytest
from checking import CONFIGURATIONS, NATIVE

import stadt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def overwritten(x):
    y = 1 / x
    y[0] = 0.0
    return np.sum(y)


def unused_branch(x):
    risky = np.sqrt(x[0]) * x[1]
    return risky if x[0] > 1 else x[1] ** 2


CASES = [
    (lambda x: np.sum(np.abs(x)), [0.0, -2.0], [0.0, -1.0]),
    (lambda x: np.linalg.norm(x) + np.hypot(x[0], x[1]), [0.0, 0.0], [0.0, 0.0]),
    (lambda x: np.sum(x**0) + 0.0 ** x[1], [0.0, 2.0], [0.0, 0.0]),
    (lambda x: np.max(x) + np.sum(np.minimum(x, 3.0)), [3.0, 3.0], [1.0, 1.0]),
    (lambda x: max(x[0], x[1]), [3.0, 3.0], [1.0, 0.0]),
    (lambda x: np.sum(np.where(x > 0, np.log(x) * x, 0.0)), [0.0, 1.0], [0.0, 1.0]),
    (lambda x: np.sqrt(x)[1], [0.0, 4.0], [0.0, 0.25]),
    (lambda x: math.sqrt(x[0]), [0.0, 1.0], [np.inf, 0.0]),
    (overwritten, [0.0, 2.0], [0.0, -0.25]),
    (unused_branch, [0.0, 2.0], [0.0, 4.0]),
]


@pytest.mark.parametrize("options", [*CONFIGURATIONS, NATIVE], ids=str)
@pytest.mark.parametrize(("function", "point", "expected"), CASES)
def test_slope(function, point, expected, options):
    np.testing.assert_array_equal(stadt.grad(function, **options)(np.array(point)), expected)


def test_a_zero_cotangent_keeps_its_second_derivative():
    def residual_squared(x):
        return np.sum(np.where(x > 0, (np.exp(x) - np.e) ** 2, 0.0)[:1] ** 1)

    _, curvature = stadt.jvp(stadt.grad(residual_squared), (np.ones(2),), (np.ones(2),))
    np.testing.assert_allclose(curvature, [2 * np.e**2, 0.0])


def guarded_logarithm(x):
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sum(np.where(x > 0, x * np.log(x), 0.0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", CONFIGURATIONS, ids=str)
@pytest.mark.parametrize("function", [guarded_logarithm, lambda x: np.sqrt(x)[1] * 2])
def test_a_function_that_does_not_warn_has_a_gradient_that_does_not(function, options):
    x = np.array([0.0, 1.0])
    np.testing.assert_array_equal(stadt.grad(function, **options)(x), [0.0, 1.0])
    np.testing.assert_array_equal(stadt.vjp(function, x, wrt=0, **options)[1](1.0), [0.0, 1.0])


def test_silencing_warnings_costs_no_types_and_ends_with_an_exception():
    def fails(x):
        with np.errstate(all="ignore"):
            return x[5]

    assert "ledger" not in stadt.source(guarded_logarithm, np.ones(2))
    before = np.geterr()
    with pytest.raises(IndexError):
        stadt.grad(fails)(np.ones(2))
    assert np.geterr() == before


def softplus(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def huber(x):
    total = 0.0
    for item in x:
        size = abs(item)
        total += 0.5 * size * size if size < 1 else size - 0.5
    return total


def matern(x):
    r = math.sqrt(3) * np.linalg.norm(x)
    return (1 + r) * np.exp(-r)


def from_rows(x):
    lengths = np.linalg.norm(np.array([x, 2 * x]), axis=1)
    return lengths[0] ** 2 + lengths @ lengths + np.sum(lengths[:, None] ** 2)


def with_a_side_effect(x):
    print(end="")
    return 2 * np.linalg.norm(x) ** 2


def stored_sizes(x):
    sizes = np.zeros(3)
    for k in range(len(x)):
        sizes[k] = abs(x[k])
    sizes[2] = np.linalg.norm(x)
    return np.sum(sizes[:2] ** 2) + sizes[2] * sizes[2] + sizes @ sizes


def stored_roots(x):
    roots, mixed = np.zeros(2), x * 1.0
    roots[0], mixed[0] = np.sqrt(x @ x), math.sqrt(np.sum(x * x))
    return np.cos(roots[0]) + np.sum(mixed**2)


def rearranged(x):
    sizes = np.abs(x)
    return np.sum(np.roll(sizes, 1) ** 2 + np.flip(sizes) ** 2) + np.sum(np.tile(sizes, 2).reshape(-1)[1:] ** 2)


def changed_in_place(x):
    sizes = np.abs(x)
    sizes *= 2
    sizes += 1
    before = np.sum(sizes * np.exp(1 - sizes))
    sizes[0] = x[0]
    sizes[1:] -= 1
    return before + np.sum(sizes**2)


def chosen_by_a_branch(x):
    size = np.linalg.norm(x) if x[0] < 1 else x[1]
    sizes = np.abs(x) if x[1] < 1 else x
    return np.cos(size) + np.sum(sizes**2)


def from_the_last_step(x):
    size, sizes, total = 0.0, np.zeros(2), 0.0
    for step in range(len(x) + 1):
        total += size**2 + np.sum(sizes**2)
        size, sizes = math.hypot(x[0], x[1]), np.abs(x) * step
    return total + size**2


def swapped_buffers(x):
    a, b = np.zeros(2), np.ones(2)
    for _ in range(len(x) + 1):
        b[:] = softplus(x)
        a, b = b, a
    return np.sum(a**2)


EYE = np.eye(2)
SMOOTH_AT_ZERO = [
    (lambda x: np.sum(np.abs(x) ** 2 + np.square(abs(x)) + np.abs(x) ** 4 + np.abs(x) ** 3), 4 * EYE),
    (lambda x: np.sum(np.abs(np.fft.fft(x)) ** 2), 4 * EYE),
    (lambda x: np.exp(-((np.hypot(x[0], x[1]) / 2) ** 2)) + math.hypot(*x) ** 2.0, 1.5 * EYE),
    (lambda x: np.sqrt(np.sum(x * x)) ** 2 + np.cosh((x @ x) ** 0.5), 3 * EYE),
    (lambda x: np.linalg.norm(abs(x)) ** 2 + np.linalg.vector_norm(x) ** 2 + float(np.linalg.norm(x, 2)) ** 2, 6 * EYE),
    (lambda x: np.std(x) ** 2, EYE - 0.5),
    (lambda x: np.sum(softplus(x) ** 2), (0.5 + 0.5 * math.log(2)) * EYE),
    (lambda x: np.maximum(*x) + np.log1p(np.exp(np.minimum(*x) - np.maximum(*x))), 0.5 * EYE - 0.25),
    (lambda x: np.sum(np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2), 2 * EYE),
    (lambda x: np.max(np.abs(x + EYE[1])) ** 2, np.diag([0, 2])),
    (huber, EYE),
    (matern, -3 * EYE),
    (from_rows, 22 * EYE),
    (with_a_side_effect, 4 * EYE),
    (stored_sizes, 8 * EYE),
    (changed_in_place, np.diag([-2, 4])),
    (chosen_by_a_branch, EYE),
    (stored_roots, np.diag([1, 3])),
    (rearranged, np.diag([6, 8])),
    (from_the_last_step, 8 * EYE),
    (swapped_buffers, (0.5 + 0.5 * math.log(2)) * EYE),
    (lambda x: np.sum(np.array([abs(x[0]), 2 * np.linalg.norm(x), x[1]]) ** 2), 10 * EYE),
]


@pytest.mark.parametrize(("function", "expected"), SMOOTH_AT_ZERO)
def test_a_smooth_function_of_a_kink_has_its_curvature(function, expected):
    np.testing.assert_allclose(stadt.hessian(function, backend="numpy")(np.zeros(2)), expected, atol=1e-15)


@pytest.mark.parametrize(
    ("outer", "inner", "options"),
    [
        (stadt.jacfwd, stadt.grad, NATIVE),
        (stadt.jacrev, stadt.grad, CONFIGURATIONS[1]),
        (stadt.jacfwd, stadt.jacfwd, CONFIGURATIONS[0]),
        (stadt.jacrev, stadt.jacfwd, CONFIGURATIONS[0]),
    ],
)
def test_curvature_at_a_kink_in_every_mode(outer, inner, options):
    np.testing.assert_allclose(outer(inner(matern, **options), **options)(np.zeros(2, np.float32)), -3 * EYE, 1e-6)


def penalised(x):
    total, hidden = 0.0, np.zeros(2)
    for k in range(len(x)):
        total += abs(x[k])
        hidden[k] = np.maximum(x[k], 0)
    return np.exp(total) + np.sum(hidden) + np.sum(hidden**2)


@pytest.mark.parametrize("inner", [stadt.grad, stadt.jacfwd])
def test_a_stored_kink_keeps_its_conventions(inner):
    np.testing.assert_array_equal(stadt.jacrev(inner(penalised), backend="numpy")(np.zeros(2)), 0.5 * EYE)


def test_the_curvature_at_a_kink_has_a_slope():
    def stiffness(k):
        return stadt.hessian(lambda x: 0.5 * k**2 * np.linalg.norm(x) ** 2)(np.zeros(2))[0, 0]

    assert stadt.value_and_grad(stiffness, backend="numpy")(3.0) == (9.0, 6.0)
