"""Transforms at odd, even, cut and padded lengths: each pullback is the transpose of the transform."""

import numpy as np
import pytest
import scipy.fft
from checking import check, dot, normal

import stadt

OF_REALS = ["rfft", "ihfft"]
OF_COMPLEX = ["fft", "ifft", "irfft", "hfft"]
NORMS = (None, "ortho", "forward")


def draw(like, seed):
    parts = normal(2, *like.shape, seed=seed)
    return (parts[0] + 1j * parts[1] if np.iscomplexobj(like) else parts[0]).astype(like.dtype)


def assert_transposed(function, x, *options):
    y, pullback = stadt.vjp(function, x, *options, wrt=0)
    np.testing.assert_allclose(y, function(x, *options), rtol=1e-12, atol=1e-12, strict=True)
    g = draw(y, 1)
    np.testing.assert_allclose(dot(pullback(g), x), dot(g, y), rtol=1e-10)


@pytest.mark.parametrize("name", OF_REALS + OF_COMPLEX)
@pytest.mark.parametrize("norm", NORMS)
def test_one_axis(name, norm):
    transform = getattr(np.fft, name)
    x = draw(np.zeros((5, 2), float if name in OF_REALS else complex), 0)
    for n in (None, 1, 2, 5, 6, 12):
        assert_transposed(lambda x, n: transform(x, n, 0, norm), x, n)


@pytest.mark.parametrize("library", [np.fft, scipy.fft])
@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "rfft2", "irfft2"])
def test_several_axes(library, name):
    transform = getattr(library, name)
    x = draw(np.zeros((3, 4, 5), float if name.startswith("r") else complex), 0)
    for s, axes in ((None, (2, 1)), ((6, 3), (0, -1)), ((-1, 4), (1, 0))):
        assert_transposed(lambda x: transform(x, s, axes), x)


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("norm", NORMS)
def test_cosine_and_sine_transforms(name, norm):
    transform = getattr(scipy.fft, name)
    for kind in (1, 2, 3, 4):
        assert_transposed(lambda x, kind: transform(x, kind, 5, norm=norm), normal(2, 4), kind)


def test_single_precision():
    def power(x):
        return np.sum(np.abs(np.fft.irfft(np.fft.rfft(x) ** 2)))

    single = stadt.grad(power)(normal(6).astype(np.float32))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, stadt.grad(power)(normal(6)), rtol=1e-4)


def test_spectral_derivative_in_a_differentiated_spacing():
    def curvature(u, spacing):
        k = 2 * np.pi * np.fft.rfftfreq(len(u), spacing)
        return np.sum(np.sin(np.fft.irfft(-(k**2) * np.fft.rfft(u), len(u))))

    check(curvature, normal(7), 2.0, wrt=(0, 1))
