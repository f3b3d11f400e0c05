"""Kinks, ties, NaNs, precision, aliasing and random streams in the array rules."""

import numpy as np
import pytest
from checking import check
from numpy.testing import assert_allclose, assert_array_equal

import stadt
from stadt import StadtError

NAN, INF = np.nan, np.inf
KNOTS, HEIGHTS = np.array([0.0, 1.0, 3.0]), np.array([0.0, 2.0, 1.0])

SLOPES = {
    "nansum": (lambda x: np.nansum(np.sqrt(x)), [4, NAN, -1], [0.25, 0, 0]),
    "nanmean": (lambda x: np.nanmean(x * x), [1, NAN, 3], [1, 0, 3]),
    "nanmean-empty-row": (lambda x: np.nansum(np.nanmean(x.reshape(2, 2), 1)), [NAN, NAN, 1, 2], [0, 0, 0.5, 0.5]),
    "nanvar": (lambda x: np.nanvar(x), [1, NAN, 3], [-1, 0, 1]),
    "nanstd-flat": (lambda x: np.nanstd(x), [2, NAN, 2], [0, 0, 0]),
    "nanprod": (lambda x: np.nanprod(x), [0, NAN, 3], [3, 0, 0]),
    "nanmax-tie": (lambda x: np.nanmax(x), [3, NAN, 3, 1], [0.5, 0, 0.5, 0]),
    "nanmin-empty-row": (lambda x: np.nansum(np.nanmin(x.reshape(2, 2), 1)), [NAN, NAN, 1, 2], [0, 0, 1, 0]),
    "nanmedian": (lambda x: np.nanmedian(x), [4, NAN, 1, INF, 2], [0.5, 0, 0, 0, 0.5]),
    "nanquantile-rows": (
        lambda x: np.sum(np.nanquantile(x.reshape(2, 3), 0.25, 1)),
        [1, NAN, 2, 3, 2, 1],
        [0.75, 0, 0.25, 0, 0.5, 0.5],
    ),
    "nan_to_num": (lambda x: np.sum(np.nan_to_num(np.log(x), neginf=0)), [2, -1, 0], [0.5, 0, 0]),
    "sum-where": (lambda x: np.sum(np.log(x), where=x > 0), [2, 0, -1], [0.5, 0, 0]),
    "select": (lambda x: np.sum(np.select([x > 0], [np.sqrt(x)], x)), [4, 0, -1], [0.25, 1, 1]),
    "delete": (lambda x: np.sum(np.delete(np.sqrt(x), 0)), [0, 4], [0, 0.25]),
    "max-initial-tie": (lambda x: np.max(x, initial=2), [2, 1, 2], [1 / 3, 0, 1 / 3]),
    "median-tie": (lambda x: np.median(x), [1, 1, 1], [0, 1, 0]),
    "median-infinite": (lambda x: np.median(x), [INF, 1, 2], [0, 0, 1]),
    "quantile-at-ends": (lambda q: np.sum(np.quantile([1.0, 2.0, 5.0], q)), [0, 1], [2, 6]),
    "unique-tie": (lambda x: np.sum(np.unique(x)), [2, 1, 2], [1, 1, 0]),
    "cumprod-zero": (lambda x: np.sum(np.cumprod(x)), [2, 0, 3], [1, 8, 0]),
    "logaddexp-reduce": (lambda x: np.logaddexp.reduce(x), [-INF, 800, 800], [0, 0.5, 0.5]),
    "logaddexp-reduce-empty": (lambda x: np.exp(np.logaddexp.reduce(x)), [-INF, -INF], [0, 0]),
    "interp-knots": (lambda x: np.sum(np.interp(x, KNOTS, HEIGHTS)), [-INF, 0, 1, 3, 4], [0, 2, -0.5, -0.5, 0]),
    "interp-jump": (lambda y: np.sum(np.interp([0.5, 1.0], [0, 1, 1], y)), [1, 2, 3], [0.5, 0.5, 1]),
    "sinc": (lambda x: np.sum(np.sinc(x)), [0, 1e-9], [0, -(np.pi**2) / 3 * 1e-9]),
    "vander-zero": (lambda x: np.sum(np.vander(x, 3)), [0, 1], [1, 3]),
    "heaviside": (lambda x: np.sum(np.heaviside([0.0, 1.0], x)), [0.5, 0.5], [1, 0]),
    "float32-cast": (lambda x: np.float32(x[0]) * np.sum(np.float32(x) ** 2), [1, 2], [7, 4]),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", SLOPES)
def test_slope(name, dtype):
    function, point, expected = SLOPES[name]
    x = np.array(point, dtype)
    gradient = stadt.grad(function)(x)
    assert gradient.dtype == dtype
    tolerance = 8 * np.finfo(dtype).eps
    assert_allclose(gradient, expected, rtol=tolerance)
    tangents = [stadt.jvp(function, (x,), (direction,))[1] for direction in np.eye(len(x), dtype=dtype)]
    assert_allclose(tangents, expected, rtol=tolerance)


def test_power_has_a_mixed_derivative_at_exponent_zero():
    check(lambda p: np.sum(p[:1] ** p[1:]) + p[0] ** p[1], np.array([1.7, 0.0]))


def test_negative_base_with_a_complex_exponent():
    check(lambda z: np.real(np.power(-1.5, z)), 0.3 + 0.2j)


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_complex_convolution(function):
    a, v = np.array([1 + 2j, 0.5 - 1j]), np.array([0.3j, 1 - 1j, 2.0, 0.5 + 0.5j])
    check(lambda pair: np.sum(np.abs(function(*pair, "same") + np.arange(4)) ** 2), (a, v), second_order=False)


def test_reshape_method_follows_the_layout_of_the_value():
    base = np.asfortranarray(np.ones((3, 4)))
    check(lambda x: (base + x).reshape(-1, order="A") @ np.arange(12.0), np.arange(4.0))


def test_writes_through_views_and_not_through_copies():
    def program(x):
        a = x * 1.0
        np.fliplr(a)[0, 0] *= 2
        np.rot90(a)[1, 1] *= x[0, 0]
        np.hsplit(a, 3)[0][1] *= 3
        np.atleast_3d(a)[0, 1] *= 5
        np.asarray(a, order="C")[1, 2] *= 7
        np.nan_to_num(a, copy=False)[0, 0] *= 11
        np.asarray(a, order="F")[:] = 0
        np.meshgrid(a[0], a[1])[0][:] = 0
        np.pad(a, 0, "edge")[:] = 0
        np.block(a)[:] = 0
        return np.sum(a * a)

    check(program, np.arange(1.0, 7.0).reshape(2, 3))


def test_ndenumerate():
    check(lambda x: sum([v * v * (i + 2 * j) for (i, j), v in np.ndenumerate(x)]), np.ones((2, 3)))


def test_vectorize_calls_as_often_as_numpy():
    calls = []

    def step(a, b):
        calls.append(type(a))
        return (a * b, a + b) if a > 1 else (a * a, b)

    def program(x):
        first, second = np.vectorize(step)(x, x[0])
        return np.sum(first * second)

    x = np.array([0.5, 2.0, 3.0])
    program(x)
    plain = calls.copy()
    calls.clear()
    stadt.grad(program)(x)
    assert calls == plain
    check(program, x)


DRAWS = {
    "normal": lambda rng, x: rng.normal(x, x[0], (2, 3)),
    "normal-scalar": lambda rng, x: rng.normal(scale=x[0]),
    "lognormal": lambda rng, x: rng.lognormal(x[0], x),
    "uniform": lambda rng, x: rng.uniform(-x, x[1]),
    "laplace": lambda rng, x: rng.laplace(x, x),
    "logistic": lambda rng, x: rng.logistic(x[0], x[1], 4),
    "gumbel": lambda rng, x: rng.gumbel(x, 2),
    "exponential": lambda rng, x: rng.exponential(x),
    "rayleigh": lambda rng, x: rng.rayleigh(x[0]),
    "gamma": lambda rng, x: rng.gamma(2.5, x),
    "multivariate_normal": lambda rng, x: rng.multivariate_normal(x, np.eye(3) + 0.2, 2),
    "counts": lambda rng, x: x * rng.poisson(x) + rng.binomial(9, x / 2) + rng.multinomial(5, x / x.sum()),
    "choice": lambda rng, x: rng.choice(x, 2, False, x / x.sum()) + rng.choice(x) + rng.choice(3, p=x / x.sum()),
    "permutation": lambda rng, x: rng.permutation(x) * np.arange(3),
    "shuffle": lambda rng, x: rng.shuffle(y := x * 2) or y * np.arange(3),
}


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize("name", DRAWS)
def test_draw_takes_the_plain_stream(name, make):
    draw = DRAWS[name]

    def program(x):
        rng = make(0)
        return np.sum(draw(rng, x) ** 2) + rng.random()

    check(program, np.array([0.5, 1.2, 0.8]), configurations=[{"backend": "numpy"}], second_order=False)


def test_draw_from_the_global_generator():
    def program(x):
        np.random.seed(0)
        return np.random.normal(x, x) ** 2

    state = np.random.get_state()
    check(program, 0.7)
    np.random.set_state(state)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.random.default_rng(0).gamma(x[0]),
        lambda x: np.prod(x, dtype=object),
        lambda x: np.cumsum(x, dtype=object)[-1],
        lambda x: np.cumprod(x, dtype=object)[-1],
        lambda x: np.sum(x.view(np.float32)),
    ],
)
def test_refused(function):
    with pytest.raises(StadtError):
        stadt.grad(function)(np.array([1.0, 2.0]))


def test_calls_that_do_not_fit_still_run_on_data():
    def program(w, data):
        return w * (np.pad(data > 1, 1).sum() + np.diff(data > 1).sum() + data.view(np.int64)[0] % 7)

    data = np.array([0.5, 2.0])
    assert_array_equal(stadt.grad(program)(1.0, data), program(1.0, data))


def test_flat_subscripts_count_in_c_order():
    def program(x):
        a = np.asfortranarray(x * x)
        np.flatiter.__setitem__(a.flat, slice(None, None, 2), x[0, :2])
        read = np.flatiter.__getitem__
        return read(a.flat, -1) * np.sum(read(a.flat, [1, 1, 4]) ** 2) + np.sum(a * x)

    check(program, np.arange(1.0, 7.0).reshape(2, 3))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_term_of_minus_infinity_is_discarded_from_a_sum_in_log_space_if_it_cannot_move():
    gradient = stadt.grad(lambda x, allowed: np.logaddexp.reduce(np.log(x * allowed)))
    assert_array_equal(gradient(np.array([3.0, 2.0]), np.array([0.0, 1.0])), [0, 0.5])
