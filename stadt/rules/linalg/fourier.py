"""Fourier transforms. The rules take `workers` so that they serve `scipy.fft` too.

The transpose of a transform is its inverse with the scaling on the other side, cut or padded back.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.batching import shifted
from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, Products, Shape, composite, constant, linear, sample
from stadt.rules.linalg.matrices import resized
from stadt.rules.products import conjugated
from stadt.rules.samples import COMPLEX
from stadt.runtime.language import refuse

LAST_TWO = (-2, -1)


def opposite(norm: Any) -> Any:
    if norm is None or norm == "backward":
        return "forward"
    return "backward" if norm == "forward" else norm


def transformed_axes(rank: int, s: Any, axes: Any) -> tuple[int, ...]:
    if axes is None:
        return tuple(range(0 if s is None else rank - np.size(s), rank))
    found = tuple(int(axis) % rank for axis in np.atleast_1d(axes))
    if s is not None and len(set(found)) < len(found):
        refuse("a Fourier transform is given lengths and a repeated axis", "Transform one axis at a time.")
    return found


def real_lengths(shape: tuple[int, ...], s: Any, axes: tuple[int, ...]) -> tuple[int, ...]:
    """The lengths of a real signal of this shape, once `s` has cut or padded it."""
    given = [None] * len(axes) if s is None else np.atleast_1d(s)
    return tuple(shape[axis] if n is None or n == -1 else int(n) for axis, n in zip(axes, given))


def multiplicities(spectrum: Array, n: int, axis: int) -> Array:
    """How often each frequency in half of a spectrum occurs in all `n`, shaped to broadcast."""
    counts = np.ones(spectrum.shape[axis], spectrum.real.dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape((-1,) + (1,) * (spectrum.ndim - 1 - axis % spectrum.ndim))


constant(transformed_axes, real_lengths)
constant(multiplicities, reads_values=False)


def _batch(function: Any, a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    return function(a, n, shifted(axis, a), norm)


@linear(
    np.fft.fft, samples=[sample(COMPLEX, n=4, axis=0), sample((5,), n=3, norm="ortho")], mixes=True, batching=_batch
)
def fft(g: Array, a: Array, n: Any = None, axis: int = -1, norm: Any = None, *, workers: Any = None) -> Products:
    return (resized(np.fft.ifft(g, None, axis, opposite(norm)), np.shape(a)),)


@linear(np.fft.ifft, samples=sample(COMPLEX, norm="forward"), mixes=True, batching=_batch)
def ifft(g: Array, a: Array, n: Any = None, axis: int = -1, norm: Any = None, *, workers: Any = None) -> Products:
    return (resized(np.fft.fft(g, None, axis, opposite(norm)), np.shape(a)),)


@linear(np.fft.fftn, samples=sample((2, 3, 2), s=(3, 2), axes=(0, 1)), mixes=True)
def fftn(g: Array, a: Array, s: Any = None, axes: Any = None, norm: Any = None, *, workers: Any = None) -> Products:
    return (resized(np.fft.ifftn(g, None, transformed_axes(np.ndim(a), s, axes), opposite(norm)), np.shape(a)),)


@linear(np.fft.ifftn, samples=sample(COMPLEX), mixes=True)
def ifftn(g: Array, a: Array, s: Any = None, axes: Any = None, norm: Any = None, *, workers: Any = None) -> Products:
    return (resized(np.fft.fftn(g, None, transformed_axes(np.ndim(a), s, axes), opposite(norm)), np.shape(a)),)


@linear(np.fft.fft2, samples=sample((2, 2, 3)), mixes=True)
def fft2(g: Array, a: Array, s: Any = None, axes: Any = ..., norm: Any = None, *, workers: Any = None) -> Products:
    return fftn(g, a, s, LAST_TWO if axes is ... else axes, norm)


@linear(np.fft.ifft2, samples=sample(COMPLEX, s=(2, 4)), mixes=True)
def ifft2(g: Array, a: Array, s: Any = None, axes: Any = ..., norm: Any = None, *, workers: Any = None) -> Products:
    return ifftn(g, a, s, LAST_TWO if axes is ... else axes, norm)


@linear(np.fft.rfft, samples=[sample((5,)), sample((3, 2), n=4, axis=0, norm="ortho")], mixes=True, batching=_batch)
def rfft(g: Array, a: Array, n: Any = None, axis: int = -1, norm: Any = None, *, workers: Any = None) -> Products:
    length = np.shape(a)[axis] if n is None else n
    signal = np.fft.irfft(g / multiplicities(g, length, axis), length, axis, opposite(norm))
    return (resized(signal, np.shape(a)),)


@linear(np.fft.rfftn, samples=sample((3, 2, 3), s=(2, 4), axes=(2, 0)), mixes=True)
def rfftn(g: Array, a: Array, s: Any = None, axes: Any = None, norm: Any = None, *, workers: Any = None) -> Products:
    chosen = transformed_axes(np.ndim(a), s, axes)
    lengths = real_lengths(np.shape(a), s, chosen)
    signal = np.fft.irfftn(g / multiplicities(g, lengths[-1], chosen[-1]), lengths, chosen, opposite(norm))
    return (resized(signal, np.shape(a)),)


@linear(np.fft.rfft2, samples=sample((2, 3)), mixes=True)
def rfft2(g: Array, a: Array, s: Any = None, axes: Any = ..., norm: Any = None, *, workers: Any = None) -> Products:
    return rfftn(g, a, s, LAST_TWO if axes is ... else axes, norm)


# The real inverses are primitives only when given lengths: the default for a sample of length 1 is 0.
@linear(np.fft.irfft, samples=[sample(COMPLEX, n=5, axis=0), sample(COMPLEX[0], n=2)], mixes=True, batching=_batch)
def irfft(g: Array, a: Array, n: Any, axis: int = -1, norm: Any = None, *, workers: Any = None) -> Products:
    spectrum = np.fft.rfft(g, None, axis, opposite(norm))
    return (resized(spectrum * multiplicities(spectrum, g.shape[axis], axis), np.shape(a)),)


@linear(np.fft.irfftn, samples=sample(COMPLEX, s=(3, 2), axes=(1, 0)), mixes=True)
def irfftn(g: Array, a: Array, s: Any, axes: Any = None, norm: Any = None, *, workers: Any = None) -> Products:
    chosen = transformed_axes(np.ndim(a), s, axes)
    spectrum = np.fft.rfftn(g, None, chosen, opposite(norm))
    return (resized(spectrum * multiplicities(spectrum, g.shape[chosen[-1]], chosen[-1]), np.shape(a)),)


def even_lengths(a: Array, axes: tuple[int, ...]) -> tuple[int, ...]:
    """The default lengths of a real inverse."""
    return (*[np.shape(a)[axis] for axis in axes[:-1]], 2 * (np.shape(a)[axes[-1]] - 1))


@composite(np.fft.irfft, samples=sample(COMPLEX))
def even_irfft(a: Array, *, axis: int = -1, norm: Any = None) -> Array:
    return np.fft.irfft(a, 2 * (np.shape(a)[axis] - 1), axis, norm)


@composite(np.fft.irfftn, samples=sample(COMPLEX))
def even_irfftn(a: Array, *, axes: Any = None, norm: Any = None) -> Array:
    chosen = tuple(range(np.ndim(a))) if axes is None else tuple(axes)
    return np.fft.irfftn(a, even_lengths(a, chosen), chosen, norm)


@composite(np.fft.irfft2, samples=sample(COMPLEX, norm="ortho"))
def irfft2(a: Array, s: Any = None, axes: Any = ..., norm: Any = None) -> Array:
    axes = LAST_TWO if axes is ... else axes
    return np.fft.irfftn(a, axes=axes, norm=norm) if s is None else np.fft.irfftn(a, s, axes, norm)


@composite(np.fft.hfft, samples=sample(COMPLEX))
def hfft(a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    length = 2 * (np.shape(a)[axis] - 1) if n is None else n
    return np.fft.irfft(conjugated(np.asarray(a)), length, axis, opposite(norm))


@composite(np.fft.ihfft, samples=sample((4,)))
def ihfft(a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
    return np.conjugate(np.fft.rfft(a, n, axis, opposite(norm)))


@linear(np.fft.fftshift, samples=sample((2, 3)), shape=Shape.AXES)
def fftshift(g: Array, x: Array, axes: Any = None) -> Products:
    return (np.fft.ifftshift(g, axes),)


@linear(np.fft.ifftshift, samples=sample((2, 3), axes=1), shape=Shape.AXES)
def ifftshift(g: Array, x: Array, axes: Any = None) -> Products:
    return (np.fft.fftshift(g, axes),)


def _frequencies(function: Any, n: int, d: Any) -> Array:
    values = plainly(function, n, d)
    return values if has_integer_type(d) else with_value(plainly(function, n) / d, values)


@composite(np.fft.fftfreq, samples=sample(0.3, before=(5,)))
def fftfreq(n: int, d: Any = 1) -> Array:
    return _frequencies(np.fft.fftfreq, n, d)


@composite(np.fft.rfftfreq, samples=sample(0.3, before=(4,)))
def rfftfreq(n: int, d: Any = 1) -> Array:
    return _frequencies(np.fft.rfftfreq, n, d)
