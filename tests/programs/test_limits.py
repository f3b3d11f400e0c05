"""Zero times infinity in the chain rule: the limit where that is certain, and never an invented number."""

import math

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from checking import CONFIGURATIONS, NATIVE, normal, slope

import stadt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NUMPY = CONFIGURATIONS[0]
FAR = np.array([-900.0, -1.0, 0.3, 2.0, 800.0])
EDGES = np.array([-np.inf, -1.0, 0.5, np.inf])
DOSES = np.array([0.0, 1.0, 3.0])
ROWS = normal(40, 3)
ROWS[2, 1], ROWS[7, 0] = np.nan, np.inf
IS_WHOLE = np.isfinite(ROWS).all(axis=1)
SPARSE_ROWS = scipy.sparse.csr_array(ROWS)
P, POINTS, WEIGHTS = np.array([0.7, 2.0]), normal(4, 2), normal(3, 2)


def differences(x):
    return x[:, None] - x[None, :]


def logistic(p):
    return np.sum((1 / (1 + np.exp(-(p[0] + p[1] * FAR))) - 0.3) ** 2)


def logistic_in_a_loop(p):
    total = 0.0
    for x in FAR:
        total += (1 + p[0] * np.exp(x / p[1] * 3)) ** -p[0]
    return total


def planck(p):
    energy = np.array([0.5, 2.0, 5000.0])
    return np.sum(p[0] * energy**3 / np.expm1(energy / p[1]) + 1 / np.cosh(energy / p[1]) ** 2)


def choice_among_many(p):
    return np.sum(1 / (1 + np.sum(np.exp(FAR[:, None] * (p + 1) ** 2), axis=1)))


def root_of_a_logistic(p):
    return np.sum(
        np.sqrt(1 / (1 + np.exp(p[0] + p[1] * FAR)))
        + np.sqrt(np.exp(-p[1] * FAR**2))
        + 1 / np.sqrt(1 + np.exp(p[1] * FAR))
    )


def open_bins(p):
    z = (EDGES - p[0]) / p[1]
    return np.sum(np.diff(scipy.special.erf(z) + np.tanh(z) + np.arctan2(z, p[1]) + np.exp(-z * z / 2)) ** 2)


def power_of_an_open_bin(p):
    return np.sum((np.array([1.0, 3.0, np.inf]) / p[0]) ** -p[1] + p[1] ** -np.array([1.0, 3.0, np.inf]))


def zero_dose(p):
    bound = (DOSES / p[1]) ** p[0]
    return np.sum(bound / (1 + bound) + np.exp(-np.sqrt(p[0] * DOSES)))


def zero_dose_as_a_divisor(p):
    return np.sum(1 / (1 + (p[1] / DOSES) ** p[0]) + 1 / (1 + np.exp(-p[0] * np.log(p[1] * DOSES))))


def zero_weight(p):
    return np.sum(DOSES * np.sqrt(np.array([p[0] - 0.7, p[0], p[1]])))


def distances(x):
    return np.sum(np.exp(-np.sqrt(np.sum(differences(x) ** 2, axis=-1))))


def distances_in_other_words(x):
    d = differences(x)
    by_einsum, weighted = np.sqrt(np.einsum("ijk,ijk->ij", d, d)), np.sqrt(np.sum((d @ np.diag(P)) * d, axis=-1))
    return np.sum(by_einsum + weighted + np.linalg.norm(d, axis=-1) ** 0.3 + np.abs(d[..., 0]) ** 0.5)


def distances_in_a_loop(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(len(x)):
            d = x[i] - x[j]
            total += math.sqrt(d[0] * d[0] + d[1] * d[1]) + np.sqrt(d @ d) + np.cbrt(np.sum(d**2))
    return total


def clamped_distances_and_angles(x):
    grid = np.round(POINTS * 4) / 4 + (x - POINTS)  # products are exact here, so the diagonals are too
    products = grid @ grid.T
    squares = np.diag(products)
    cosines = products / np.sqrt(squares[:, None] * squares)
    distance = np.sqrt(np.maximum(squares[:, None] + squares - 2 * products, 0))
    return np.sum(np.exp(-distance) + np.arccos(np.clip(cosines, -1, 1)))


def squares_of_stored_distances(x):
    distance = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        distance[i] = np.sqrt(np.sum((x - x[i]) ** 2, axis=1))
    return np.sum(np.cos(distance))


def dropped_rows(w):
    scores = np.tanh(ROWS @ w) @ w.T
    scores[~IS_WHOLE] = 0.0
    return np.sum(scores**2)


def dropped_rows_in_other_words(w):
    vector, by_einsum, sparse = ROWS.dot(w[:, 0]), np.einsum("ij,jk->ik", ROWS, w), SPARSE_ROWS @ w
    smoothed = np.convolve(ROWS[:, 1], w[:, 1], "same")
    whitened = np.linalg.solve(w @ w.T + np.eye(3), ROWS.T).T * np.cross(ROWS, w[:, 0])
    kept = np.sum(vector[IS_WHOLE] ** 2) + np.sum((by_einsum * sparse)[IS_WHOLE]) + np.sum(whitened[IS_WHOLE])
    return kept + np.nansum(smoothed**2)


def dropped_rows_after_a_reduction(w):
    scores = ROWS @ w
    reduced = np.linalg.norm(scores, axis=1) + np.prod(scores, axis=1) + scipy.special.logsumexp(scores, axis=1)
    return np.sum(np.where(IS_WHOLE, reduced + np.max(scores, axis=1) + np.std(scores, axis=1), 0.0))


def dropped_rows_in_a_loop(w):
    total = 0.0
    for row in ROWS:
        score = np.sin(row @ w) @ w[0]
        if np.isfinite(row).all():
            total += score
    return total


FINITE = [
    *((function, P) for function in (logistic, logistic_in_a_loop, planck, choice_among_many, root_of_a_logistic)),
    *((function, P) for function in (open_bins, power_of_an_open_bin, zero_dose, zero_dose_as_a_divisor)),
    *((function, POINTS) for function in (distances, distances_in_other_words, distances_in_a_loop)),
    *((function, POINTS) for function in (clamped_distances_and_angles, squares_of_stored_distances)),
    *((function, WEIGHTS) for function in (dropped_rows, dropped_rows_in_other_words)),
    *((function, WEIGHTS) for function in (dropped_rows_after_a_reduction, dropped_rows_in_a_loop)),
]


@pytest.mark.parametrize(("function", "x"), FINITE, ids=lambda value: getattr(value, "__name__", ""))
def test_finite_slope(function, x):
    v = normal(*x.shape, seed=3)
    expected = slope(lambda t: function(x + t * v), 1e-4)
    for options in (NUMPY, CONFIGURATIONS[2]):
        assert np.sum(stadt.grad(function, **options)(x) * v) == pytest.approx(expected, rel=1e-7)
    assert stadt.jvp(function, (x,), (v,), **NUMPY)[1] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("function", "x"), [(logistic, P), (distances_in_a_loop, POINTS), (dropped_rows, WEIGHTS), (open_bins, P)]
)
def test_finite_slope_in_a_kernel_and_at_second_order(function, x):
    v, gradient = normal(*x.shape, seed=3), stadt.grad(function, **NUMPY)
    np.testing.assert_allclose(stadt.grad(function, **NATIVE)(x), gradient(x), rtol=1e-10, equal_nan=False)
    np.testing.assert_allclose(stadt.hvp(function, **NUMPY)(x, v), slope(lambda t: gradient(x + t * v), 1e-4), 1e-6)


def test_a_zero_weight_discards_an_infinite_slope():
    np.testing.assert_allclose(stadt.grad(zero_weight)(P), [0.5 / math.sqrt(0.7), 1.5 / math.sqrt(2)])
    np.testing.assert_allclose(stadt.jacfwd(zero_weight)(P), [0.5 / math.sqrt(0.7), 1.5 / math.sqrt(2)])


def in_a_loop(x):
    total = 0.0
    for item in x:
        total += np.sqrt(item) ** 2
    return total


def in_parallel(resistances):
    conductance = 0.0
    for resistance in resistances:
        conductance += 1 / resistance
    return 1 / conductance


def through_memory(x):
    roots = np.sqrt(x)
    return roots[0] * roots[0]


def used_in_a_loop(x):
    spread, total = np.sqrt(x[0]), 0.0
    for _ in x:
        total += spread**2 / 2
    return total


def through_a_branch(x):
    size = np.sqrt(x[0]) if x[1] > 0 else x[1]
    return size * size


def scaled_and_stored(x):
    roots = np.zeros(2)
    roots[0] = 2 * np.sqrt(x[0])
    return np.sum((roots / 2) ** 2)


def stored_among_others(x):
    state = x - 2
    state[0] = np.sqrt(x[0])
    return np.sum((state - DOSES[0]) ** 2)


def from_the_last_step(x):
    size, total = x[1] - 2, 0.0
    for _ in x:
        total += size * size
        size = -math.sqrt(x[0])
    return total


def test_a_zero_beside_a_stored_root_has_its_slope():
    def f(x):
        state = x - 2
        state[0] = np.sqrt(x[0])
        state[2] = np.sqrt(x[2])
        return np.sum(state[:2] ** 2)

    for dtype in np.float64, np.float32:
        np.testing.assert_allclose(stadt.grad(f, **NUMPY)(np.array([4, 2, 0], dtype)), [1, 0, 0], atol=1e-30)
        assert np.isnan(stadt.grad(f, **NUMPY)(np.array([0, 2, 0], dtype))).tolist() == [True, False, False]


def stored_logarithms(w):
    terms = np.empty(len(w))
    for k in range(len(w)):
        terms[k] = np.log(w[k]) + 0 * np.sin(w[k])
    return 2 * scipy.special.logsumexp(terms)


def summed_in_log_space(w):
    total = -np.inf
    for weight in w:
        total = np.logaddexp(total, np.log(weight))
    return 2 * total


def listed_reciprocals(r):
    return 1 / np.sum([3 / value for value in r]) * 3


def stored_quotients(x):
    ratios = np.empty(len(x))
    for k in range(len(x)):
        ratios[k] = x[1] / x[k]
    return 2 * np.sum(1 / (1 + ratios))


def listed_powers(x):
    return np.sum(1 / np.sqrt(np.array([value ** -x[1] for value in x]) + 4))


def continued_fraction(x):
    tail = x[0]
    for _ in range(len(x)):
        tail = x[1] / tail
    return tail


def conductances(r):
    return np.sum(np.linalg.solve(np.diag(1 / r), np.ones(2)))


def widened(w):
    return np.sum(np.exp(np.log(w.astype(np.float32)).astype(float)))


def pulled_by_the_others(x):
    for _ in range(len(x)):
        pulls = x[1] / (x[:, None] - x)
        np.fill_diagonal(pulls, 0)
        x = x + np.tanh(pulls @ x)
    return np.sum(x * x)


def binned(x):
    scores = (np.array([-np.inf, 1.0, np.inf]) - x[0]) / x[1]
    return np.sum((scipy.special.ndtr(scores[1:]) - scipy.special.ndtr(scores[:-1])) ** 2)


@pytest.mark.parametrize("options", [*CONFIGURATIONS[:3], NATIVE])
@pytest.mark.parametrize("function", [pulled_by_the_others, binned])
def test_an_infinity_that_cannot_move_is_not_counted(function, options):
    x = np.array([0.5, 2.0])
    expected = [(function(x + step) - function(x - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(stadt.grad(function, **options)(x), expected, 1e-6)


def dropped_pole_beside_an_overflow(x):
    terms = np.log(x)
    terms[x == 0] = 0.0
    scores = np.zeros((3, 3))
    scores[0] = terms - np.exp(800 * x)
    scores[1] = terms + np.array([0.0, -np.inf, 0.0])
    scores[2] = np.log(x * np.array([0.0, 0.0, 1.0]))
    return np.sum(np.exp(scores))


@pytest.mark.parametrize("options", [*CONFIGURATIONS[:2], NATIVE])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_only_a_pole_that_counts_is_unknown(options, dtype):
    found = stadt.grad(dropped_pole_beside_an_overflow, **options)(np.array([0, 1, 2], dtype))
    np.testing.assert_allclose(found, [-800 / math.e, 0, 2], rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("options", [CONFIGURATIONS[2], NATIVE])
@pytest.mark.parametrize("function", [stored_logarithms, summed_in_log_space, listed_reciprocals])
def test_a_pole_is_followed_in_kernels_and_across_calls(function, options):
    found = stadt.grad(function, **options)(np.array([0.0, 2.0]))
    assert np.isnan(found[0])
    assert found[1] == pytest.approx(0.0 if function is listed_reciprocals else 1.0)


QUOTIENTS = [stored_quotients, listed_powers, continued_fraction, conductances]


@pytest.mark.parametrize("options", [CONFIGURATIONS[2], NATIVE])
@pytest.mark.parametrize("function", QUOTIENTS)
def test_any_pole_that_saturates_is_unknown(function, options):
    assert np.isnan(stadt.grad(function, **options)(np.array([0.0, 2.0]))[0])


# Each has the slope 1 in its first element, at 0.
UNKNOWABLE = [
    lambda x: np.sum(np.sqrt(x) ** 2),
    lambda x: np.sqrt(x) @ np.sqrt(x),
    lambda x: np.sum(np.cbrt(x) ** 3),
    lambda x: np.sum(np.cbrt(x**3)),
    lambda x: np.sum((x * x * x) ** (1 / 3)),
    lambda x: np.sum(np.exp(np.log(x))),
    lambda x: 1 / np.sum(1 / x),
    lambda x: np.sum(1 / (1 + np.exp(-np.log(x)))),
    lambda x: -np.sum(np.arctan(1 / x)),
    lambda x: -2 * np.sum(np.cos(np.sqrt(x))),
    lambda x: np.sum(1 / scipy.special.gamma(x)),
    lambda x: np.sum(np.where(x < 1, np.sqrt(x) ** 2, x)),
    lambda x: 2 * np.logaddexp(np.log(x[0]), np.log(x[1])),
    lambda x: 2 * scipy.special.logsumexp(np.log(x)),
    lambda x: np.linalg.norm(np.sqrt(x)) * math.sqrt(8),
    through_memory,
    used_in_a_loop,
    in_a_loop,
    in_parallel,
    through_a_branch,
    scaled_and_stored,
    stored_among_others,
    from_the_last_step,
    stored_logarithms,
    summed_in_log_space,
    listed_reciprocals,
    lambda x: np.sum(np.exp(np.log(x)[::-1])),
    *QUOTIENTS,
    lambda x: np.sum(1 / np.cumsum(x[1] / x)),
    lambda x: np.sum(np.linalg.inv(np.diag(1 / x))),
    widened,
]


@pytest.mark.parametrize("function", UNKNOWABLE)
def test_no_limit_is_invented(function):
    x = np.array([0.0, 2.0])
    for found in (stadt.grad(function, **NUMPY)(x)[0], stadt.jvp(function, (x,), (np.eye(2)[0],), **NUMPY)[1]):
        assert np.isnan(found) or found == pytest.approx(1.0)


@pytest.mark.parametrize("function", [np.sqrt, np.log, lambda x: np.exp(x + 800), lambda x: np.exp(np.exp(x + 800))])
def test_an_infinite_slope_stays_infinite(function):
    x = np.float64(0.0)
    assert stadt.grad(function)(x) == stadt.jvp(function, (x,), (1.0,))[1] == np.inf


def squashed(x):
    return np.sum(np.tanh(x))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [NUMPY, NATIVE], ids=str)
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-14), (np.float32, 1e-6)])
def test_tanh_keeps_its_relative_accuracy(options, dtype, rtol):
    x = np.linspace(-40, 40, 41, dtype=dtype)
    expected = 1 / np.cosh(x.astype(float)) ** 2
    np.testing.assert_allclose(stadt.grad(squashed, **options)(x), expected, rtol)
    np.testing.assert_allclose(stadt.hvp(squashed, **options)(x, x * 0 + 1), -2 * np.tanh(x) * expected, 2 * rtol)
    assert not stadt.grad(squashed, **options)(np.array([-np.inf, -1e4, 1e4, np.inf], dtype)).any()
