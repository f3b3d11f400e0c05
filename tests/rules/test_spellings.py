"""Calls as people and libraries write them: defaults spelt out, odd views, and functions with no rule of their own."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from checking import CONFIGURATIONS, check, normal, score
from numpy.lib.stride_tricks import as_strided
from scipy import fft, interpolate, ndimage, signal, special, stats

import stadt

KNOTS, DEGREES = np.linspace(0, 1, 4), np.arange(-2, 3)[:, None]


class Wrapped:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values * 2


class Foreign:
    def __array_function__(self, function, types, args, keywords):
        return 1.0


def generator():
    return np.random.default_rng(0)


CALLS = {
    "defaults by position": lambda x: (np.nanmax(x, 0, None, True), np.percentile(x, 30, 0, None, False, "linear")),
    "out by position": lambda x: (np.dot(x, x.T, np.zeros((3, 3))), np.clip(x, 0.3, 0.7, np.zeros((3, 4)))),
    "leave to overwrite": lambda x: (
        scipy.linalg.solve(x[:, :3] + np.eye(3), x * 1, overwrite_a=True),
        fft.fft(x=x * 1, overwrite_x=True),
    ),
    "a deferred rule": lambda x: ndimage.convolve(x, x[:2], None, "wrap"),
    "device": lambda x: np.linspace(0, x[0, 0], 3, device=x.device),
    "strides": lambda x: (as_strided(x, (3, 3), (8, 8)), as_strided(x[0] * 1.0, (2,), (16,))),
    "complex as pairs": lambda x: (x.view(complex) ** 2, np.exp(1j * x).view(float)),
    "__array__": lambda x: (np.asarray(Wrapped(x)), np.array(x.flat), np.polyval(np.poly1d(x[0]), x[1])),
    "through a matrix": lambda x: (np.asarray(sp.csr_matrix(x).sum(1)), sp.csr_matrix(x).mean(0).A1),
    "sparse": lambda x: (sp.csr_array(x).mean(0), (sp.csr_array(x) / x**2).toarray()),
    "NumPy's source": lambda x: (
        np.polynomial.polynomial.polyval2d(x[0], x[1], x),
        np.vectorize(lambda row: row @ row, signature="(n)->()")(x),
        np.pad(x[0], 1, lambda line, widths, axis, options: None),
    ),
    "0-d product": lambda x: np.prod(x[0, 0], axis=0),
    "branch cuts": lambda x: (np.arcsin(x + 1 + 0j), np.arccos(-x - 1 + 0j)),
    "draws": lambda x: (
        generator().multivariate_normal(x[0, :3], x @ x.T),
        generator().multivariate_normal(x[0, :3], x @ x.T, 2, method="cholesky"),
        np.random.RandomState(0).multivariate_normal(x[0, :3], x @ x.T, 2),
        generator().triangular(0, x, 1 + x),
    ),
    "degrees of either sign": lambda x: [
        family(DEGREES, x[0]) for family in (special.eval_legendre, special.eval_chebyt, special.eval_chebyu)
    ],
    "spline integrals": lambda x: (
        interpolate.CubicSpline(KNOTS, x, 1).integrate(0.1, x[0, 0]),
        interpolate.CubicSpline(KNOTS, x[0, [0, 1, 2, 0]], bc_type="periodic").integrate(-x[1, 0], 3.3),
        interpolate.splev(x, interpolate.splrep(KNOTS, x[0]), 1),
    ),
    "resampling": lambda x: [
        ndimage.map_coordinates(x, 9 * x[:2] - 4, order=order, mode=mode, cval=x[0, 0])
        for order, mode in [(1, "grid-constant"), (1, "nearest"), (3, "constant"), (3, "grid-wrap")]
    ],
    "batched convolution": lambda x: signal.fftconvolve(x, x[:, :2], "valid", 1),
    "moments": lambda x: (stats.gamma(x).std(), stats.beta.entropy(x[0], x[1]), stats.poisson.mean(x)),
    "kernel density": lambda x: stats.gaussian_kde(x[:2]).logpdf(x[1:]),
}


@pytest.mark.parametrize("name", CALLS)
def test_call(name):
    call, x = CALLS[name], generator().uniform(0.2, 0.9, (3, 4))
    check(lambda x: score(call(x)), x, configurations=CONFIGURATIONS[:1], second_order=False, step=1e-5)


def test_strides_that_leave_the_array_are_refused():
    with pytest.raises(stadt.StadtError, match="beyond"):
        stadt.grad(lambda x: as_strided(x, (3,), (8,))[0])(normal(2))


def test_another_librarys_override_is_not_bypassed():
    with pytest.raises(stadt.StadtError, match="__array_function__"):
        stadt.grad(lambda x: np.histogramdd([[x], Foreign()]))(0.5)
