"""The linear filters of `scipy.ndimage`. Each is a correlation of the array, extended past its edges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from stadt.rules.kinds import Array, sample
from stadt.rules.products import conjugated
from stadt.rules.reductions import root_with_flat_zero
from stadt.rules.scipy import _resampling  # noqa: F401
from stadt.rules.scipy._sliding import along_axis, padded, slide
from stadt.rules.standard.deferred import derivative_of, plainly

_PADDINGS = {
    "reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge",
    "wrap": "wrap", "grid-wrap": "wrap",
}  # fmt: skip
_IMAGE = (3, 4)


def _each(option: Any, count: int) -> list[Any]:
    """An option that may be given once or for each axis."""
    return [option] * count if option is None or np.ndim(option) == 0 else list(option)


def _axes(axes: Any, ndim: int) -> list[int]:
    return list(range(ndim)) if axes is None else _each(axes, 1)


def _correlate(a: Array, kernel: Array, mode: str, cval: Array, origins: list[int]) -> Array:
    before = [kernel.shape[k] // 2 + origins[k] for k in range(a.ndim)]
    widths = [(before[k], kernel.shape[k] - 1 - before[k]) for k in range(a.ndim)]
    if mode not in _PADDINGS:
        return slide(padded(a, widths, cval), kernel)
    for axis in range(a.ndim):
        if kernel.shape[axis] > 1:
            a = np.take(a, plainly(np.pad, np.arange(a.shape[axis]), widths[axis], _PADDINGS[mode]), axis)
    return slide(a, kernel)


def _along(a: Array, weights: Array, axis: int, mode: str, cval: Array, origin: int = 0) -> Array:
    origins = [origin if k == axis % a.ndim else 0 for k in range(a.ndim)]
    return _correlate(a, along_axis(np.asarray(weights), a.ndim, axis), mode, cval, origins)


def _mirrored(origin: int, length: int) -> int:
    return -origin - (length % 2 == 0)


@derivative_of(ndimage.correlate, samples=sample(_IMAGE, (2, 3), mode="wrap", origin=(-1, 1)))
def correlate(input: Array, weights: Array, *, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0) -> Array:
    a = np.asarray(input)
    return _correlate(a, conjugated(np.asarray(weights)), mode, cval, _each(origin, a.ndim))


@derivative_of(ndimage.convolve, samples=[sample(_IMAGE, (2, 3)), sample(_IMAGE, (3, 2), mode="constant")])
def convolve(input: Array, weights: Array, *, mode: str = "reflect", cval: Any = 0.0, origin: Any = 0) -> Array:
    a, kernel = np.asarray(input), np.asarray(weights)
    origins = [_mirrored(start, length) for start, length in zip(_each(origin, a.ndim), kernel.shape)]
    return _correlate(a, np.flip(kernel), mode, cval, origins)


@derivative_of(ndimage.correlate1d, samples=sample(_IMAGE, (2,), mode="mirror"))
def correlate1d(
    input: Array, weights: Array, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    return _along(np.asarray(input), conjugated(np.asarray(weights)), axis, mode, cval, origin)


@derivative_of(ndimage.convolve1d, samples=sample(_IMAGE, (4,), axis=0, mode="nearest", origin=1))
def convolve1d(
    input: Array, weights: Array, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    kernel = np.flip(np.asarray(weights))
    return _along(np.asarray(input), kernel, axis, mode, cval, _mirrored(origin, len(kernel)))


@derivative_of(ndimage.gaussian_filter1d, samples=sample((5,), 0.8, order=3))
def gaussian_filter1d(
    input: Array,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
) -> Array:
    reach = int(truncate * sigma + 0.5) if radius is None else radius
    u = np.arange(-reach, reach + 1) / sigma
    bell = np.exp(-0.5 * u * u)
    previous, hermite = np.zeros(len(u)), np.ones(len(u))
    for degree in range(order):
        previous, hermite = hermite, u * hermite - degree * previous
    return _along(np.asarray(input), hermite * bell / (np.sum(bell) * sigma**order), axis, mode, cval)


@derivative_of(ndimage.gaussian_filter, samples=sample(_IMAGE, [0.6, 0.8], order=(0, 1)))
def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    *,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    a = np.asarray(input)
    chosen = _axes(axes, a.ndim)
    sigmas, orders, modes, radii = [_each(option, len(chosen)) for option in (sigma, order, mode, radius)]
    for k, axis in enumerate(chosen):
        if sigmas[k] > 1e-15:
            a = gaussian_filter1d(
                a, sigmas[k], axis, orders[k], mode=modes[k], cval=cval, truncate=truncate, radius=radii[k]
            )
    return a


@derivative_of(ndimage.gaussian_laplace, samples=sample(_IMAGE, 0.6))
def gaussian_laplace(
    input: Array, sigma: Any, *, mode: str = "reflect", cval: Any = 0.0, truncate: float = 4.0
) -> Array:
    a, total = np.asarray(input), 0.0
    for axis in range(a.ndim):
        orders = [2 * (k == axis) for k in range(a.ndim)]
        total = total + gaussian_filter(a, sigma, orders, mode=mode, cval=cval, truncate=truncate)
    return total


@derivative_of(ndimage.gaussian_gradient_magnitude, samples=sample(_IMAGE, 0.6))
def gaussian_gradient_magnitude(
    input: Array, sigma: Any, *, mode: str = "reflect", cval: Any = 0.0, truncate: float = 4.0
) -> Array:
    a, total = np.asarray(input), 0.0
    for axis in range(a.ndim):
        orders = [int(k == axis) for k in range(a.ndim)]
        total = total + gaussian_filter(a, sigma, orders, mode=mode, cval=cval, truncate=truncate) ** 2
    return root_with_flat_zero(total)


@derivative_of(ndimage.uniform_filter1d, samples=sample((5,), rest=(4,)))
def uniform_filter1d(
    input: Array, size: int, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    return _along(np.asarray(input), np.ones(size) / size, axis, mode, cval, origin)


@derivative_of(ndimage.uniform_filter, samples=sample(_IMAGE))
def uniform_filter(
    input: Array, size: Any = 3, *, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, axes: Any = None
) -> Array:
    a = np.asarray(input)
    chosen = _axes(axes, a.ndim)
    sizes, modes, origins = [_each(option, len(chosen)) for option in (size, mode, origin)]
    for k, axis in enumerate(chosen):
        if sizes[k] > 1:
            a = uniform_filter1d(a, int(sizes[k]), axis, mode=modes[k], cval=cval, origin=origins[k])
    return a


@derivative_of(ndimage.laplace, samples=sample(_IMAGE))
def laplace(input: Array, *, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    a, total = np.asarray(input), 0.0
    for axis, edge in enumerate(_each(mode, a.ndim)):
        total = total + _along(a, [1.0, -2.0, 1.0], axis, edge, cval)
    return total


def _edge_detector(middle: float) -> Callable[..., Array]:
    def rule(input: Array, axis: int = -1, *, mode: Any = "reflect", cval: Any = 0.0) -> Array:
        a = np.asarray(input)
        modes = _each(mode, a.ndim)
        a = _along(a, [-1.0, 0.0, 1.0], axis, modes[axis], cval)
        for other in range(a.ndim):
            if other != axis % a.ndim:
                a = _along(a, [1.0, middle, 1.0], other, modes[other], cval)
        return a

    return rule


derivative_of(ndimage.sobel, samples=sample(_IMAGE, axis=0))(_edge_detector(2.0))
derivative_of(ndimage.prewitt, samples=sample(_IMAGE))(_edge_detector(1.0))
