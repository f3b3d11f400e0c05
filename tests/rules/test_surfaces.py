"""Splines in several dimensions, scattered data, and the resampling of images."""

import numpy as np
import pytest
import scipy.sparse.linalg
from checking import CONFIGURATIONS, check, normal, score
from scipy import interpolate, ndimage

import stadt
from stadt.rules.scipy._resampling import _interpolated

NUMPY = CONFIGURATIONS[0]
X, Y, HEIGHTS = np.linspace(0, 1, 6) ** 1.5, np.linspace(0, 1, 7), normal(6, 7)
SITES = np.random.default_rng(1).uniform(0, 1, (14, 2))
PROBES = np.array([[0.3, 0.4], [0.55, 0.62], [0.7, 0.35], [1.2, -0.15]])
MODES = "constant mirror reflect grid-mirror wrap grid-wrap nearest grid-constant".split()
KERNELS = "linear thin_plate_spline cubic quintic multiquadric inverse_multiquadric inverse_quadratic gaussian".split()


def bivariate_splines(z, at):
    spline, (x, y) = interpolate.RectBivariateSpline(X, Y, z, kx=2, ky=4), at.T
    fit = interpolate.LSQBivariateSpline(*SITES.T, z[:2].ravel(), [0.5], [0.5], 1 + z[2:4].ravel() ** 2, kx=1, ky=1)
    return [
        spline(x, y[:2], dx=1), spline.ev(x[:, None], y, dy=2), spline.integral(*x[::3], *y[:2]),
        spline.partial_derivative(1, 1)(x[0], y[:2]), fit.ev(x, y), fit.get_residual(),
    ]  # fmt: skip


def fitpack_tuples(z, at):
    tck = interpolate.RectBivariateSpline(X, Y, HEIGHTS).tck
    return interpolate.bisplev(at[:, 0], at[0, 1], [*tck[:2], z.ravel(), 3, 3], dy=1)


def grids(z, at):
    direct = {"solver": scipy.sparse.linalg.spsolve}
    cubic = interpolate.RegularGridInterpolator((X[::-1], Y), z, "cubic", False, None, **direct)
    others = [interpolate.interpn((X, Y), z, at, method, False, z[0, 0]) for method in ("linear", "nearest")]
    return cubic(at, nu=(1, 0)), cubic((at[:, :1], at[:, 1]), "linear"), others


def triangulations(z, at):
    values, sites = z[:2].ravel(), SITES + 0.01 * z[2:].reshape(14, 2)
    linear = interpolate.LinearNDInterpolator(sites, z[:4].reshape(14, 2), z[0, 0], rescale=True)
    cubic = interpolate.CloughTocher2DInterpolator(SITES, values, 0.0, tol=1e-13)
    fixed = interpolate.CloughTocher2DInterpolator(SITES, HEIGHTS[:2].ravel(), 0.0, rescale=True)
    found = [interpolate.griddata(sites, values, (at[:, 0], at[:, 1]), way, 0.0) for way in ("linear", "nearest")]
    return linear(*at.T), cubic(at), fixed(at), found, interpolate.griddata(X, z[:, 0], at[:3, 0])


def radial_functions(z, at):
    sites, found = SITES + 0.01 * z[2:].reshape(14, 2), []
    for kernel in KERNELS:
        near, smoothing = 7 if kernel == "cubic" else None, 0.01 * z[0, 0] ** 2
        found.append(interpolate.RBFInterpolator(sites, z[:2].ravel(), near, smoothing, kernel, 3 + at[0, 0])(at))
    return found


def warps(z, at):
    return [
        ndimage.rotate(z.reshape(3, 2, 7), 50 * at[0, 0], (0, 2), order=5, mode="grid-constant", cval=z[0, 0]),
        ndimage.shift(z, at[0], order=2, mode="nearest"),
        ndimage.zoom(z, (1.5, 0.7), order=1, grid_mode=True, mode="nearest"),
        ndimage.affine_transform(z, at[:2], at[2], (3, 3), mode="wrap"),
        ndimage.affine_transform(z, at[0], 0.13, order=0),
        ndimage.affine_transform(ndimage.spline_filter(z, 4), at[:3].T, order=4, prefilter=False),
        ndimage.geometric_transform(z, lambda place: tuple(at[0] * place), (2, 2), mode="mirror"),
    ]


def terrain(z, at):
    return interpolate.RectBivariateSpline(X, Y, z).ev(*at.T, dx=1)


def mesh(z, at):
    return interpolate.griddata(SITES, z[:2].ravel(), at, fill_value=0.0)


_LONGER = bivariate_splines, fitpack_tuples, grids, triangulations, radial_functions, warps


@pytest.mark.parametrize("function", [terrain, mesh, *(pytest.param(f, marks=pytest.mark.exhaustive) for f in _LONGER)])
def test_in_values_and_points(function):
    check(lambda z, at: score(function(z, at)), HEIGHTS, PROBES, wrt=(0, 1), configurations=[NUMPY], second_order=False)


@pytest.mark.parametrize("mode", MODES)
def test_resampling_reproduces_scipys_values(mode):
    """The formula runs here as the Python that it is, also at ties and far outside."""
    points = np.concatenate([9 * normal(2, 50), np.round(20 * normal(2, 50)) / 2], 1)
    for order in range(6):
        expected = ndimage.map_coordinates(HEIGHTS, points, order=order, mode=mode, cval=0.7)
        np.testing.assert_allclose(_interpolated(HEIGHTS, points, order, mode, 0.7), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda z: interpolate.RectBivariateSpline(X, Y, z, s=30.0).ev(0.5, 0.5), "smoothing"),
        (lambda z: interpolate.griddata(z[:, :2], X, (0.0, 0.0), "cubic"), "points of a cubic"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(stadt.StadtError, match=cause):
        stadt.grad(function, **NUMPY)(HEIGHTS)


def test_the_scale_of_scattered_sites_has_its_derivative():
    def f(sites):
        made = interpolate.LinearNDInterpolator(sites, np.arange(8.0) ** 2, rescale=True)
        return np.sum(made.offset + 2 * made.scale) + made([[0.5, 0.5]])[0]

    stadt.check_grad(f, np.random.default_rng(0).random((8, 2)))
