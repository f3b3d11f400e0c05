"""The one primitive behind every convolution, and linear maps that are read off the real function."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.kinds import Array, Products, linear, sample
from stadt.rules.products import conjugated
from stadt.runtime.language import refuse

_LARGEST_BASIS = 4096


def slide(a: Array, kernel: Array) -> Array:
    """The sum of products at each place where `kernel` fits inside `a`."""
    from scipy import signal  # not at the top: `ndimage` and `interpolate` should not load it

    # A transform would spread one NaN, or the rounding of one huge element, over the whole result.
    is_large = min(kernel.size, a.size // kernel.size) > 256 or (a.ndim > 1 and kernel.size > 64)
    by_transform = is_large and np.isfinite(a).all() and np.isfinite(kernel).all()
    return signal.convolve(a, np.flip(kernel), "valid", "fft" if by_transform else "direct")


def padded(a: Array, widths: list[tuple[int, int]], fill: Any = 0.0) -> Array:
    shape = tuple([widths[k][0] + a.shape[k] + widths[k][1] for k in range(a.ndim)])
    result = np.zeros(shape, np.result_type(a.dtype, np.asarray(fill).dtype))
    result[...] = fill
    result[tuple([slice(widths[k][0], widths[k][0] + a.shape[k]) for k in range(a.ndim)])] = a
    return result


def surrounded(a: Array, kernel_shape: tuple[int, ...]) -> Array:
    """`a` amid enough zeros for a kernel to slide right off it."""
    return np.pad(a, [(length - 1, length - 1) for length in kernel_shape])


@linear(surrounded, samples=sample((2, 3), rest=((3, 2),)))
def _surrounded(g: Array, a: Array, kernel_shape: tuple[int, ...]) -> Products:
    inner = [slice(kernel_shape[k] - 1, kernel_shape[k] - 1 + a.shape[k]) for k in range(a.ndim)]
    return (g[tuple(inner)],)


@linear(slide, samples=[sample((5,), (2,)), sample((3, 4), (3, 2))], operands=2, mixes=True)
def _slide(g: Array, a: Array, kernel: Array) -> Products:
    return slide(surrounded(g, kernel.shape), np.flip(conjugated(kernel))), slide(conjugated(a), g)


def along_axis(weights: Array, ndim: int, axis: int) -> Array:
    """A vector as a kernel that extends along one axis."""
    return np.reshape(weights, tuple([len(weights) if k == axis % ndim else 1 for k in range(ndim)]))


def basis(size: int, name: str) -> Array:
    """The unit vectors, which a linear function turns into its own matrix."""
    if size > _LARGEST_BASIS:
        refuse(
            f"the derivative rule for {name} builds a dense matrix, of at most {_LARGEST_BASIS} points",
            "Split the data, or write this step with convolutions or indexing.",
        )
    return np.eye(size)


def applied(matrix: Array, x: Array, axis: int) -> Array:
    """`matrix` times each line of `x` along `axis`."""
    return np.moveaxis(np.moveaxis(x, axis, -1) @ matrix.T, -1, axis)
