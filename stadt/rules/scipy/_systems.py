"""Transfer functions and waveforms of `scipy.signal`, where SciPy drops a zero or skips a factor of 1."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import signal, special

from stadt.rules.arrays.shortcuts import without_rule
from stadt.rules.arrays.trimming import FALLING, RISING, lengthened, restored, significant, trimmed
from stadt.rules.kinds import Array, Products
from stadt.rules.scipy._limits import generalised_log
from stadt.rules.standard.deferred import is_active, matched, pinned, plainly, require_constant, when_active

_normalize, _tf2ss, _lp2hp = map(without_rule, (signal.normalize, signal.tf2ss, signal.lp2hp))
_freqresp, _freqs, _lsim = map(without_rule, (signal.freqresp, signal.freqs, signal.lsim))
_lfiltic, _chirp = map(without_rule, (signal.lfiltic, signal.chirp))
_DIVIDES_STATE = bool(signal.lfiltic([2.0], [2.0, 1.0], [1.0])[0] == -0.5)  # older versions take a[0] to be 1


def _is_one_row(b: Any) -> bool:
    return np.ndim(b) == 0 or np.ndim(b[0]) == 0 or len(b) == 1


def _row(b: Any) -> Array:
    return significant(b[0] if np.ndim(b) == 2 else b, FALLING)


def _monic(b: Any, a: Any) -> Products:
    """Both polynomials over the denominator's first coefficient, with the numerator's leading zeros."""
    denominator = significant(a, FALLING)
    if denominator[0] == 0:
        require_constant("a leading zero of a transfer function's denominator", denominator)
    return _row(b) / denominator[0], denominator / denominator[0]


@when_active(signal.normalize)
def normalize(b: Any, a: Any) -> Products:
    if not plainly(_is_one_row, b):
        return _normalize(b, a)  # type: ignore[no-any-return]
    short, denominator = plainly(signal.normalize, b, a)
    whole, monic = _monic(b, a)
    return trimmed(whole, short, FALLING), matched(monic, denominator, "normalize")


@when_active(signal.tf2ss)
def tf2ss(num: Any, den: Any) -> Any:
    if not plainly(_is_one_row, num) or len(significant(den, FALLING)) == 1:
        return _tf2ss(num, den)
    value = plainly(signal.tf2ss, num, den)
    whole, monic = _monic(num, den)
    order = len(monic) - 1
    top = lengthened(whole[::-1], order + 1)[order::-1]
    dynamics = np.concatenate((-monic[None, 1:], np.eye(order - 1, order)))
    return matched((dynamics, value[1], top[None, 1:] - top[0] * monic[1:], top[None, :1]), value, "tf2ss")


def _parts(system: Any) -> Any:
    if isinstance(system, signal.StateSpace):
        return system.A, system.B, system.C, system.D
    return (system.num, system.den) if isinstance(system, signal.TransferFunction) else system


def _response(parts: Any, s: Array) -> Array:
    if len(parts) == 2:
        return np.polyval(_row(parts[0]), s) / np.polyval(significant(parts[1], FALLING), s)
    a, b, c, d = [np.atleast_2d(part) for part in parts]
    states = np.linalg.solve(s[..., None, None] * np.eye(len(a)) - a, b + np.zeros((*s.shape, 1, 1)))
    return (c @ states + d)[..., 0, 0]


@when_active(signal.freqresp)
def freqresp(system: Any, w: Any = None, n: int = 10000) -> Any:
    """SciPy goes by way of the zeros and poles, which have no derivative where they meet or leave for infinity."""
    parts = _parts(system)
    if np.ndim(w) == 0 or not isinstance(parts, (tuple, list)) or len(parts) == 3:
        return _freqresp(system, w, n)
    value, frequencies = plainly(signal.freqresp, system, w, n)[1], np.asarray(w)
    return frequencies, matched(_response(parts, 1j * frequencies), value, "freqresp")


@when_active(signal.freqs)
def freqs(b: Any, a: Any, *args: Any, **options: Any) -> Any:
    return _freqs(restored(b, FALLING), restored(a, FALLING), *args, **options)


@when_active(signal.ss2zpk)
def ss2zpk(A: Any, B: Any, C: Any, D: Any, input: int = 0) -> Any:
    """The numerator's leading zeros are those of the system's form. If one moved, the gain would jump."""
    value = plainly(signal.ss2zpk, A, B, C, D, input)
    numerator, denominator = signal.ss2tf(A, B, C, D, input)
    return matched(signal.tf2zpk(numerator[..., -1 - len(value[0]) :], denominator), value, "ss2zpk")


def _high_pass(b: Any, a: Any, wo: Any = 1.0) -> Any:
    if np.ravel(wo)[0] == 1 and is_active(wo):
        return signal.lp2lp(*_lp2hp(b, a, 1.0), wo)
    return _lp2hp(b, a, wo)


def _declare_transform(function: Any, transform: Any) -> None:
    @when_active(function)
    def rule(b: Any, a: Any, *args: Any, **options: Any) -> Any:
        """A change of frequency moves no zero of a constant numerator."""
        top, bottom = transform(restored(b, FALLING), a, *args, **options)
        return top if is_active(b) else restored(top, FALLING)[-len(top) :], bottom


_declare_transform(signal.lp2hp, _high_pass)
for _function in (signal.lp2lp, signal.lp2bp, signal.lp2bs):
    _declare_transform(_function, without_rule(_function))


def _declare_expansion(function: Any, order: int) -> None:
    expand = without_rule(function)

    @when_active(function)
    def rule(b: Any, a: Any, *args: Any, **options: Any) -> Any:
        numerator = significant(b, order)
        if numerator[::order][-1] == 0:
            require_constant(f"a top coefficient that is 0, in scipy.signal.{function.__name__}", numerator)
        return expand(b, a, *args, **options)


_declare_expansion(signal.residue, FALLING)
_declare_expansion(signal.residuez, RISING)


@when_active(signal.lsim)
def lsim(system: Any, U: Any, T: Any, X0: Any = None, interp: bool = True) -> Any:
    """SciPy ignores an input that is all 0. The response is linear, so it is the difference of two others."""
    if not is_active(U) or np.any(U):
        return _lsim(system, U, T, X0, interp)
    value, ones = plainly(signal.lsim, system, U, T, X0, interp), np.ones(np.shape(U))
    if ones.ndim == 0:
        require_constant("an input of lsim that is a single 0", U)
    times, outputs, states = _lsim(system, ones + U, T, X0, interp)
    _, extra_outputs, extra_states = _lsim(system, ones, T, None, interp)
    return times, pinned(outputs - extra_outputs, value[1]), pinned(states - extra_states, value[2])


@when_active(signal.lfiltic)
def lfiltic(b: Any, a: Any, y: Any, x: Any = None) -> Array:
    first = np.ravel(a)[0]
    state = _lfiltic(b, a, y, x)
    return state / first if _DIVIDES_STATE and first == 1 else state


@when_active(signal.chirp)
def chirp(t: Array, f0: Any, t1: Any, f1: Any, method: str = "linear", phi: Any = 0, *args: Any, **options: Any) -> Any:
    """Two of the sweeps become a plain tone where their ends meet."""
    if not method.startswith(("lo", "hyp")):
        return _chirp(t, f0, t1, f1, method, phi, *args, **options)
    value, times = plainly(signal.chirp, t, f0, t1, f1, method, phi, *args, **options), np.asarray(t)
    if method.startswith("lo"):
        cycles = f0 * times * special.exprel(times / t1 * np.log(f1 / f0))
    else:
        rate = (f0 - f1) / (f1 * t1)
        beyond = rate * times < -1  # past its pole the sweep is mirrored
        cycles = f0 * generalised_log(np.where(beyond, -2 / np.where(beyond, rate, 1) - times, times), rate)
    phase = 2 * np.pi * cycles + np.deg2rad(phi)
    return pinned(np.exp(1j * phase) if np.iscomplexobj(value) else np.cos(phase), value)
