"""Filters, distances and interpolation, where a sample call is not enough."""

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, normal
from scipy import interpolate, ndimage, signal
from scipy.spatial import distance

import stadt

FIRST_ORDER = {"configurations": CONFIGURATIONS[:1], "second_order": False}
KNOTS = np.array([0.0, 0.7, 1.5, 2.1, 3.0])
QUERY = np.array([[0.2, 1.2], [2.6, 1.9]])


def score(a):
    return np.sum(np.sin(np.real(np.ravel(a)) + np.imag(np.ravel(a)) / 2 + np.arange(np.size(a))))


def test_second_order_sections():
    def program(free, x):
        sos = np.concatenate([free[:, :3], np.ones((2, 1)), free[:, 3:]], 1)
        y, state = signal.sosfilt(sos, x, zi=signal.sosfilt_zi(sos) * x[0])
        return score(y) + score(state) + score(signal.sosfiltfilt(sos, x))

    check(program, np.delete(signal.butter(3, 0.4, output="sos"), 3, 1) + 0.01, normal(20), wrt=(0, 1), **FIRST_ORDER)


def test_complex_filters():
    def program(taps, x):
        filtered = signal.lfilter(taps, [2, taps[0]], x)
        return score(filtered) + score(signal.correlate(x, taps)) + score(ndimage.correlate1d(x, taps))

    check(program, normal(2) + 0.3j, normal(5) - 0.5j, wrt=(0, 1), **FIRST_ORDER)


def test_float32_stays_float32():
    def program(x):
        return np.sum(ndimage.gaussian_filter(x, 1.0) ** 2)

    x = normal(4, 5)
    value, gradient = stadt.value_and_grad(program)(x.astype(np.float32))
    assert value.dtype == gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, stadt.grad(program)(x), atol=1e-5)


def test_distances_of_points_to_themselves():
    check(lambda x: score(distance.cdist(x, x)), normal(3, 2), configurations=CONFIGURATIONS[:1])


@pytest.mark.parametrize("ends", ["not-a-knot", "natural", "clamped", ((2, 0.5), (1, -1.0)), "periodic"])
@pytest.mark.parametrize("count", [3, 5])
def test_cubic_spline(ends, count):
    def program(knots, values, query):
        spline = interpolate.CubicSpline(knots, np.append(values, values[0]), bc_type=ends)
        return score(spline(query)) + score(spline(query, 1))

    check(program, KNOTS[:count], normal(count - 1), QUERY, wrt=(0, 1, 2), **FIRST_ORDER)


@pytest.mark.parametrize(
    "build",
    [
        lambda y: interpolate.CubicSpline(KNOTS, y, axis=1),
        lambda y: interpolate.CubicSpline(KNOTS, y[0]).derivative(),
        lambda y: interpolate.PchipInterpolator(KNOTS, y, axis=1),
        lambda y: interpolate.CubicHermiteSpline(KNOTS, y[0], y[1]),
        lambda y: interpolate.make_interp_spline(KNOTS, y.T, bc_type="natural"),
        lambda y: interpolate.BSpline(np.linspace(-2, 5, 8), y[0], 2),
        lambda y: interpolate.interp1d(KNOTS[::-1] + 0.1 * y[0], y),
        lambda y: interpolate.interp1d(KNOTS[:3], y[0, :3], bounds_error=False, fill_value=(0, y[1, 0])),
        lambda y: interpolate.interp1d(KNOTS, y, "cubic"),
        lambda y: interpolate.interp1d(KNOTS, y[0], "nearest"),
        lambda y: interpolate.RegularGridInterpolator(([3.0, 0.0], KNOTS), y),
    ],
)
def test_interpolators(build):
    check(lambda y, query: score(build(y)(query)), normal(2, 5), QUERY, wrt=(0, 1), **FIRST_ORDER)


def test_constant_spline_at_second_order():
    spline = interpolate.make_interp_spline(KNOTS, normal(5))
    check(lambda query: score(spline(query)), QUERY, configurations=CONFIGURATIONS[:1])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ndimage.convolve(x, x, output=np.empty(5)),
        lambda x: ndimage.median_filter(x, 3),
        lambda x: distance.pdist(x[:, None], "jensenshannon"),
        lambda x: interpolate.make_interp_spline(x, x)(1.0),
        lambda x: interpolate.make_interp_spline(KNOTS, x).integrate(0, 1),
    ],
)
def test_refusals(function):
    with pytest.raises(stadt.StadtError):
        stadt.grad(lambda x: np.sum(function(x)))(KNOTS)
