"""Convolution and linear filters in `scipy.signal`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import signal

from stadt.rules.kinds import Array, Products, general, sample
from stadt.rules.products import conjugated
from stadt.rules.scipy import _systems  # noqa: F401
from stadt.rules.scipy._sliding import along_axis, applied, basis, padded, slide, surrounded
from stadt.rules.standard.deferred import derivative_of, plainly, require_constant

_PAIRS = [sample((3,), (4,), mode="same"), sample((2, 2), (3, 4), mode="valid"), sample((3, 2), (2, 3))]
_WRAPS = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def _window(full: Array, starts: list[int], shape: tuple[int, ...]) -> Array:
    return full[tuple([slice(starts[k], starts[k] + shape[k]) for k in range(full.ndim)])]


@derivative_of(signal.convolve, samples=_PAIRS)
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    a, b = np.asarray(in1), np.asarray(in2)
    if a.ndim == 0:
        return a * b
    if mode == "valid":
        return slide(a, np.flip(b)) if a.size >= b.size else slide(b, np.flip(a))
    full = slide(surrounded(a, b.shape), np.flip(b))
    return full if mode == "full" else _window(full, [(length - 1) // 2 for length in b.shape], a.shape)


@derivative_of(signal.fftconvolve, signal.oaconvolve, samples=[_PAIRS[0], sample((2, 4), (1, 3), "same", 1)])
def convolve_by_transform(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    if axes is None:
        return convolve(in1, in2, mode)
    a, b = np.asarray(in1), np.asarray(in2)
    chosen = tuple([axis % a.ndim for axis in np.ravel(axes).tolist()])
    lengths = [a.shape[axis] + b.shape[axis] - 1 for axis in chosen]
    full = np.fft.ifftn(np.fft.fftn(a, lengths, chosen) * np.fft.fftn(b, lengths, chosen), None, chosen)
    shape = list(a.shape if mode == "same" else full.shape)
    for axis in chosen if mode == "valid" else ():
        shape[axis] = abs(a.shape[axis] - b.shape[axis]) + 1
    kept = _window(full, [(full.shape[k] - shape[k]) // 2 for k in range(a.ndim)], tuple(shape))
    return kept if np.iscomplexobj(a) or np.iscomplexobj(b) else np.real(kept)


@derivative_of(signal.correlate, samples=_PAIRS[:2])
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, np.flip(conjugated(np.asarray(in2))), mode)


def _convolve_image(a: Array, b: Array, mode: str, boundary: str, fill: Array, shift: int) -> Array:
    if mode == "valid":
        return convolve(a, b, mode)
    widths = [(length - 1, length - 1) for length in b.shape]
    if boundary in _WRAPS:
        rows, columns = [plainly(np.pad, np.arange(a.shape[k]), widths[k], _WRAPS[boundary]) for k in (0, 1)]
        extended = a[rows[:, None], columns]
    else:
        extended = padded(a, widths, fill)
    full = slide(extended, np.flip(b))
    return full if mode == "full" else _window(full, [(length - shift) // 2 for length in b.shape], a.shape)


@derivative_of(signal.convolve2d, samples=[_PAIRS[2], sample((3, 4), (2, 3), mode="same", boundary="symm")])
def convolve2d(in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    return _convolve_image(np.asarray(in1), np.asarray(in2), mode, boundary, fillvalue, 1)


@derivative_of(signal.correlate2d, samples=sample((3, 4), (2, 3), mode="same", fillvalue=2.0))
def correlate2d(in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Array:
    return _convolve_image(np.asarray(in1), np.flip(conjugated(np.asarray(in2))), mode, boundary, fillvalue, 0)


def _filtered(taps: Array, x: Array) -> Array:
    """The full convolution along the last axis."""
    kernel = along_axis(np.flip(taps), x.ndim, -1)
    return slide(surrounded(x, kernel.shape), kernel)


def feed_back(a: Array, x: Array) -> Array:
    """The `y` whose convolution with `a`, along the last axis, starts with `x`."""
    return signal.lfilter(np.ones(1, a.dtype), a, x)


def _feedback_tangent(da: Array, dx: Array, out: Array, a: Array, x: Array) -> Array:
    return feed_back(a, dx - _filtered(da, out)[..., : x.shape[-1]])


@general(feed_back, tangent=_feedback_tangent, samples=sample((3,), (2, 4)), operands=2)
def _feedback(g: Array, out: Array, a: Array, x: Array) -> Products:
    back = np.flip(feed_back(conjugated(a), np.flip(g, -1)), -1)
    delayed = surrounded(conjugated(out), (*[1] * (x.ndim - 1), len(a)))[..., : len(a) - 1 + x.shape[-1]]
    return -np.flip(np.ravel(slide(delayed, back))), back


def _lengthened(x: Array, length: int) -> Array:
    return padded(x, [*[(0, 0)] * (x.ndim - 1), (0, length - x.shape[-1])])


def _taps(taps: Array) -> Array:
    return np.atleast_1d(np.asarray(taps)) * 1.0


@derivative_of(signal.lfilter, samples=[sample((3,), [2.0, 0.3], (5,)), sample((2,), (3,), (4, 2), 0, (2, 2))])
def lfilter(b: Array, a: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    forward, back, data = _taps(b), _taps(a), np.moveaxis(np.asarray(x), axis, -1)
    count = data.shape[-1]
    driven = _filtered(forward, data)
    if zi is None:
        return np.moveaxis(feed_back(back, driven[..., :count]), -1, axis)
    # The state is what the past adds to the next outputs.
    total = count + max(len(forward), len(back)) - 1
    driven = _lengthened(driven, total) + back[0] * _lengthened(np.moveaxis(np.asarray(zi), axis, -1), total)
    y = feed_back(back, driven[..., :count])
    state = (driven - _lengthened(_filtered(back, y), total))[..., count:] / back[0]
    return np.moveaxis(y, -1, axis), np.moveaxis(state, -1, axis)


@derivative_of(signal.lfilter_zi, samples=sample((2,), (3,)))
def steady_state(b: Array, a: Array) -> Array:
    forward, back = _taps(b), _taps(a)
    length = max(len(forward), len(back))
    excess = _lengthened(forward, length) - np.sum(forward) / np.sum(back) * _lengthened(back, length)
    return np.flip(np.cumsum(np.flip(excess[1:]))) / back[0]


@derivative_of(signal.sosfilt)
def sosfilt(sos: Array, x: Array, axis: int = -1, zi: Array = None) -> Any:
    """SciPy insists on a leading 1 in each denominator, and never reads it."""
    y, states = x, []
    for k, section in enumerate(np.atleast_2d(sos)):
        if zi is None:
            y = lfilter(section[:3], [1.0, section[4], section[5]], y, axis)
        else:
            y, state = lfilter(section[:3], [1.0, section[4], section[5]], y, axis, zi[k])
            states.append(state)
    return y if zi is None else (y, np.array(states))


@derivative_of(signal.sosfilt_zi)
def steady_sections(sos: Array) -> Array:
    gain, states = 1.0, []
    for section in np.asarray(sos):
        states.append(gain * steady_state(section[:3], section[3:]))
        gain = gain * np.sum(section[:3]) / np.sum(section[3:])
    return np.array(states)


def _there_and_back(run: Callable[[Array], Array], x: Array, axis: int, padtype: Any, edge: int) -> Array:
    data = np.moveaxis(np.asarray(x), axis, -1)
    count = data.shape[-1]
    edge = 0 if padtype is None else edge
    places = np.arange(-edge, count + edge)
    nearest = np.clip(places, 0, count - 1)
    ends, mirrored = data[..., nearest], data[..., 2 * nearest - places]
    extended = 2 * ends - mirrored if padtype == "odd" else ends if padtype == "constant" else mirrored
    y = np.flip(run(np.flip(run(extended), -1)), -1)
    return np.moveaxis(y[..., edge : edge + count], -1, axis)


@derivative_of(signal.filtfilt, samples=sample((2,), [2.0, 0.3], (8,)))
def filtfilt(b: Array, a: Array, x: Array, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Array:
    def run(data: Array) -> Array:
        return lfilter(b, a, data, -1, steady_state(b, a) * data[..., :1])[0]

    edge = 3 * max(np.size(a), np.size(b)) if padlen is None else padlen
    return _there_and_back(run, x, axis, padtype, edge)


@derivative_of(signal.sosfiltfilt)
def sosfiltfilt(sos: Array, x: Array, axis: int = -1, padtype: Any = "odd", padlen: Any = None) -> Array:
    sections = np.atleast_2d(sos)

    def run(data: Array) -> Array:
        return sosfilt(sections, data, -1, [state * data[..., :1] for state in steady_sections(sections)])[0]

    taps = 2 * len(sections) + 1 - min(np.sum(sections[:, 2] == 0), np.sum(sections[:, 5] == 0))
    return _there_and_back(run, x, axis, padtype, 3 * taps if padlen is None else padlen)


def _by_matrix(function: Any, x: Array, axis: int, *args: Any, **options: Any) -> Array:
    data = np.asarray(x)
    require_constant(f"the settings of scipy.signal.{function.__name__}", args, options)
    units = basis(data.shape[axis], function.__name__)
    return applied(plainly(function, units, *args, axis=0, **options), data, axis)


@derivative_of(signal.savgol_filter, samples=sample((7,), rest=(5, 2, 1, 0.5)))
def savgol_filter(
    x: Array, window_length: int, polyorder: int, deriv: int = 0, delta: Any = 1.0, axis: int = -1, mode: str = "interp"
) -> Array:
    return _by_matrix(signal.savgol_filter, x, axis, window_length, polyorder, deriv, mode=mode) / delta**deriv


@derivative_of(signal.detrend, samples=sample((4, 2), axis=0))
def detrend(data: Array, axis: int = -1, type: str = "linear", bp: Any = 0) -> Array:
    return _by_matrix(signal.detrend, data, axis, type=type, bp=bp)


@derivative_of(signal.hilbert, samples=sample((5,)))
def hilbert(x: Array, N: Any = None, axis: int = -1) -> Array:
    return _by_matrix(signal.hilbert, x, axis, N)


@derivative_of(signal.resample, samples=sample((4,), rest=(7,)))
def resample(x: Array, num: int, *, axis: int = 0, window: Any = None) -> Array:
    return _by_matrix(signal.resample, x, axis, num, window=window)


@derivative_of(signal.resample_poly, samples=sample((4,), rest=(3, 2)))
def resample_poly(x: Array, up: int, down: int, axis: int = 0, window: Any = ("kaiser", 5.0)) -> Array:
    return _by_matrix(signal.resample_poly, x, axis, up, down, window=window)


@derivative_of(signal.decimate, samples=sample((8,), rest=(2, 1)))
def decimate(x: Array, q: int, n: Any = None, ftype: Any = "iir", axis: int = -1, zero_phase: bool = True) -> Array:
    return _by_matrix(signal.decimate, x, axis, q, n, ftype, zero_phase=zero_phase)
