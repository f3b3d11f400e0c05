"""Top coefficients that NumPy trims because they happen to be zero.

Such a zero still has a derivative. The short array is NumPy's own, and what it lost is kept beside it, for the
next polynomial function to put back. Other code that reads the top of the short array would have read the lost
coefficients too: reverse mode refuses that, and forward mode gives the top the tangent NaN if they move.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from stadt.rules.arrays.protocols import implementation
from stadt.rules.kinds import Array, Products, constant, general, sample
from stadt.rules.references import MOVERS
from stadt.rules.standard.deferred import is_active, matched, pinned, plainly, when_active
from stadt.runtime.language import refuse

RISING, FALLING = 1, -1  # the step that puts the constant term first
_TOP = 2  # code that reads every coefficient, or every other one, reads one of this many at the top

# For each short array, by identity: its order, the zeros that it lost, and its spare if it has one.
TRIMMED: dict[int, tuple[int, Array, Array]] = {}


def _remember(short: Array, order: int, zeros: Array, spare: Array) -> None:
    TRIMMED[id(short)] = order, zeros, spare
    weakref.finalize(short, TRIMMED.pop, id(short), None)


def _recall(short: Any, order: int) -> Any:
    found = TRIMMED.get(id(short))
    return found[1:] if found and found[0] == order else None


MOVERS.update((_remember, _recall))


def any_trimmed(values: Iterable[Any]) -> bool:
    """Code that is compiled for such an array must look for its zeros, and other code should not pay for that."""
    return any(id(value) in TRIMMED for value in values)


def twice(kept: Array, zeros: Array) -> Array:
    """The coefficients, and a spare copy that only `restored` reads. Their cotangents differ by other uses."""
    return np.stack((kept, kept))


def _twice_tangent(dkept: Array, dzeros: Array, out: Array, kept: Array, zeros: Array) -> Array:
    is_doubtful = np.any(dzeros != 0) & (np.arange(len(kept)) >= len(kept) - _TOP)
    return np.stack((np.where(is_doubtful, np.nan, dkept), dkept))


def _unread_top(g: Array) -> Array:
    """0, once it is certain that only polynomial functions have read the top. It is used, so that it is not dropped."""
    seen, spare = g[:, -_TOP:]
    if np.any(np.abs(seen - spare) > 1e3 * np.finfo(g.dtype).eps * np.max(np.abs(g[1]))):
        refuse(
            "a top coefficient that happens to be zero was trimmed, and the result reads those that are left, "
            "so the slope of the trimmed one would be lost",
            "Keep to polynomial functions and methods, or work on whole arrays with np.convolve, which trims nothing.",
        )
    return g.dtype.type(0)


constant(_unread_top)


@general(twice, tangent=_twice_tangent, samples=(), operands=2)
def _twice(g: Array, out: Array, kept: Array, zeros: Array) -> Products:
    return g[0] + _unread_top(g), np.zeros_like(zeros)


def seen_with_spare(seen: Array, spare: Array) -> Array:
    """`seen`, which may have been written to since the two were made."""
    return seen.copy()


def _seen_tangent(dseen: Array, dspare: Array, out: Array, seen: Array, spare: Array) -> Array:
    return np.where(np.isnan(dseen) & (seen == spare), dspare, dseen)


@general(seen_with_spare, tangent=_seen_tangent, samples=(), operands=2)
def _seen_with_spare(g: Array, out: Array, seen: Array, spare: Array) -> Products:
    return g, g


def lengthened(rising: Array, length: int) -> Array:
    return np.concatenate((rising, np.zeros(max(length - len(rising), 0), rising.dtype)))


def trimmed(whole: Array, value: Array, order: int) -> Array:
    """NumPy's `value`, with the derivative of `whole`, which may have more coefficients."""
    count = len(value)
    rising = lengthened(whole[::order], count)
    if len(rising) == count:
        return matched(rising[::order], value, "a polynomial")
    zeros = pinned(rising[count:], np.zeros(len(rising) - count, value.dtype))
    seen, spare = twice(rising[:count], zeros)
    short = matched(seen[::order], value, "a polynomial")
    _remember(short, order, zeros, pinned(spare, value[::order]))
    return short


def restored(coefficients: Any, order: int) -> Any:
    """The coefficients with the zeros that they lost. Anything that lost none comes back as it is."""
    found = _recall(coefficients, order)
    if found is None or not is_active(found[0]):
        return coefficients
    zeros, spare = found
    rising = coefficients[::order]
    return np.concatenate((rising if spare is None else seen_with_spare(rising, spare), zeros))[::order]


def significant(coefficients: Any, order: int) -> Array:
    """The restored coefficients as a vector, less the zeros at the top that are constant."""
    given = restored(coefficients, order)
    rising = given[::order] if isinstance(given, (list, tuple)) else np.atleast_1d(given)[::order]
    count = len(rising)
    while count > 1 and rising[count - 1] == 0 and not is_active(rising[count - 1]):
        count -= 1
    return np.asarray(rising[:count])[::order] * 1.0


@when_active(np.trim_zeros, samples=sample((3,)))
def trim_zeros(filt: Array, trim: str = "fb", **options: Any) -> Any:
    """A selection, like `filt[filt != 0]`. What is cut from one end alone is also the top of a polynomial."""
    if type(filt) is not np.ndarray or filt.ndim != 1 or options:
        return implementation(np.trim_zeros, filt, trim, **options)
    length = len(plainly(np.trim_zeros, filt != 0, trim))
    start = len(filt) - len(plainly(np.trim_zeros, filt != 0, "f")) if "f" in trim.lower() else 0
    kept = filt[start : start + length]
    if length < len(filt) and (start == 0 or start + length == len(filt)):
        order = FALLING if start else RISING
        _remember(kept, order, restored(filt, order)[::order][length:].copy(), None)
    return kept
