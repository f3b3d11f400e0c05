"""The values that left a function at a kink or a root, with what the function that gets one needs to know of it."""

from __future__ import annotations

import math
import weakref
from typing import Any, NamedTuple

import numpy as np

Array = Any
_FLOATS = (float, np.float64, np.float32)


class _Kink(NamedTuple):
    value: Array
    numbers: Array  # that it held then
    slope: Array
    square: Array


_tables: weakref.WeakKeyDictionary[Any, dict[int, _Kink]] = weakref.WeakKeyDictionary()  # for each ledger


def has_kinks(ledger: Any) -> bool:
    """Or roots at 0 or poles, of which nothing more is kept."""
    return ledger in _tables


def note_singularity(ledger: Any, value: Array, may_be_root: bool, may_be_pole: bool) -> None:
    """Forward mode needs no help, since a tangent goes wherever its value does."""
    if type(value) is np.ndarray:
        is_singular = (may_be_root and not value.all()) or (may_be_pole and np.isinf(value).any())
    else:
        is_singular = type(value) in _FLOATS and ((may_be_root and value == 0) or (may_be_pole and math.isinf(value)))
    if is_singular and ledger.idle is not None and ledger.is_active(value) and ledger not in _tables:
        _tables[ledger] = {}
        if ledger.routes:
            ledger.routes.clear()


def expect_singularities(ledger: Any) -> None:
    """Marks a function that is compiled after `note_singularity` has found one."""


def note_kink(ledger: Any, value: Array, slope: Array, square: Array) -> None:
    if ledger.is_active(square) or _kink_of(ledger, value):
        _tables.setdefault(ledger, {})[id(value)] = _Kink(value, np.copy(value), slope, square)


def _kink_of(ledger: Any, value: Array) -> _Kink | None:
    found = _tables.get(ledger, {}).get(id(value)) if ledger else None
    return found if found and found.numbers.shape == np.shape(value) else None


def _zeros_like(value: Array) -> Array:
    return np.zeros(value.shape) if isinstance(value, np.ndarray) else 0.0


def is_as_noted(ledger: Any, value: Array) -> Array:
    """Where nothing has been written to it since."""
    found = value == (kink.numbers if (kink := _kink_of(ledger, value)) else np.nan)
    return np.asarray(found) if isinstance(value, np.ndarray) else bool(found)


def noted_slope(ledger: Any, value: Array) -> Array:
    return kink.slope if (kink := _kink_of(ledger, value)) else _zeros_like(value)


def noted_square(ledger: Any, value: Array) -> Array:
    return kink.square if (kink := _kink_of(ledger, value)) else _zeros_like(value)
