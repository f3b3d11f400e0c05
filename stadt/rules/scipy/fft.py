"""`scipy.fft`: NumPy's rules for the Fourier transforms, and the cosine and sine transforms."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft

from stadt.ops.record import op, op_for
from stadt.rules.kinds import COMPOSITES, SAMPLES, Array, Products, composite, constant, linear, sample
from stadt.rules.linalg.fourier import LAST_TWO, even_lengths, opposite, transformed_axes
from stadt.rules.linalg.matrices import resized
from stadt.rules.samples import COMPLEX

for _name in "fft ifft fft2 ifft2 fftn ifftn rfft rfft2 rfftn irfft irfftn fftshift ifftshift".split():  # noqa: SIM905
    op(getattr(scipy.fft, _name), rule=op_for(getattr(np.fft, _name)).rule)
    SAMPLES[getattr(scipy.fft, _name)] = SAMPLES[getattr(np.fft, _name)][:1]
for _name in ("hfft", "ihfft", "fftfreq", "rfftfreq"):
    COMPOSITES[getattr(scipy.fft, _name)] = COMPOSITES[getattr(np.fft, _name)]
    SAMPLES[getattr(scipy.fft, _name)] = SAMPLES[getattr(np.fft, _name)]

constant(scipy.fft.next_fast_len)


@composite(scipy.fft.irfft, samples=sample(COMPLEX))
def even_irfft(x: Array, *, axis: int = -1, norm: Any = None, workers: Any = None) -> Array:
    return scipy.fft.irfft(x, 2 * (np.shape(x)[axis] - 1), axis, norm, workers=workers)


@composite(scipy.fft.irfftn, samples=sample(COMPLEX))
def even_irfftn(x: Array, *, axes: Any = None, norm: Any = None, workers: Any = None) -> Array:
    chosen = tuple(range(np.ndim(x))) if axes is None else (axes,) if np.ndim(axes) == 0 else tuple(axes)
    return scipy.fft.irfftn(x, even_lengths(x, chosen), chosen, norm, workers=workers)


@composite(scipy.fft.irfft2, samples=sample(COMPLEX, s=(2, 5)))
def irfft2(x: Array, s: Any = None, axes: Any = ..., norm: Any = None, *, workers: Any = None) -> Array:
    axes = LAST_TWO if axes is ... else axes
    if s is None:
        return scipy.fft.irfftn(x, axes=axes, norm=norm, workers=workers)
    return scipy.fft.irfftn(x, s, axes, norm, workers=workers)


def end_weights(g: Array, axes: tuple[int, ...], is_cosine: bool, type: int, norm: Any) -> Array:
    """Unless it is orthogonal, a transform of type 1 or 3 counts its end points half as much as the rest."""
    weights = np.ones((1,) * g.ndim, g.real.dtype)
    ends = {(True, 1): [0, -1], (True, 3): [0], (False, 3): [-1]}.get((is_cosine, type), [])
    for axis in axes if ends and norm != "ortho" else ():
        line = np.ones(g.shape[axis], weights.dtype)
        line[ends] = 0.5
        weights = weights * line.reshape((-1,) + (1,) * (g.ndim - 1 - axis))
    return weights


def partner(type: int) -> int:
    """The type of the transpose, and of the inverse."""
    return {2: 3, 3: 2}.get(type, type)


constant(end_weights, partner)


def _transposed(g: Array, x: Array, is_cosine: bool, type: int, s: Any, axes: Any, norm: Any) -> Products:
    chosen = transformed_axes(np.ndim(x), s, axes)
    scaled = g / end_weights(g, chosen, is_cosine, partner(type), norm)
    back = (scipy.fft.dctn if is_cosine else scipy.fft.dstn)(scaled, partner(type), None, chosen, norm)
    return (resized(back * end_weights(g, chosen, is_cosine, type, norm), np.shape(x)),)


_ALONG_ONE = [sample((2, 3), n=4), sample((3, 2), type=1, axis=0), sample((4,), type=3, norm="ortho")]
_ALONG_MANY = [sample((2, 3), type=3, s=(3, 2)), sample((2, 3), type=4, axes=(0,), norm="forward")]


@linear(scipy.fft.dct, samples=_ALONG_ONE, mixes=True)
def dct(
    g: Array, x: Array, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, *, workers: Any = None
) -> Products:
    return _transposed(g, x, True, type, None, (axis,), norm)


@linear(scipy.fft.dctn, samples=_ALONG_MANY, mixes=True)
def dctn(
    g: Array, x: Array, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None, *, workers: Any = None
) -> Products:
    return _transposed(g, x, True, type, s, axes, norm)


@linear(scipy.fft.idct, samples=_ALONG_ONE[:1], mixes=True)
def idct(
    g: Array, x: Array, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, *, workers: Any = None
) -> Products:
    return _transposed(g, x, True, partner(type), None, (axis,), opposite(norm))


@linear(scipy.fft.idctn, samples=_ALONG_MANY[:1], mixes=True)
def idctn(
    g: Array, x: Array, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None, *, workers: Any = None
) -> Products:
    return _transposed(g, x, True, partner(type), s, axes, opposite(norm))


@linear(scipy.fft.dst, samples=_ALONG_ONE, mixes=True)
def dst(
    g: Array, x: Array, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, *, workers: Any = None
) -> Products:
    return _transposed(g, x, False, type, None, (axis,), norm)


@linear(scipy.fft.dstn, samples=_ALONG_MANY, mixes=True)
def dstn(
    g: Array, x: Array, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None, *, workers: Any = None
) -> Products:
    return _transposed(g, x, False, type, s, axes, norm)


@linear(scipy.fft.idst, samples=_ALONG_ONE[:1], mixes=True)
def idst(
    g: Array, x: Array, type: int = 2, n: Any = None, axis: int = -1, norm: Any = None, *, workers: Any = None
) -> Products:
    return _transposed(g, x, False, partner(type), None, (axis,), opposite(norm))


@linear(scipy.fft.idstn, samples=_ALONG_MANY[:1], mixes=True)
def idstn(
    g: Array, x: Array, type: int = 2, s: Any = None, axes: Any = None, norm: Any = None, *, workers: Any = None
) -> Products:
    return _transposed(g, x, False, partner(type), s, axes, opposite(norm))
