"""What a list that is held in arrays needs at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

CODED: tuple[Any, ...] = (int, np.int64, float, np.float64, complex, np.complex128)


def class_code(number: Any) -> int:
    """Which class a number has, so that a list that mixes them gives each back as it was."""
    return CODED.index(type(number))


def require_equal_lengths(*lengths: int) -> None:
    """Raise what `zip(..., strict=True)` does at its end."""
    shortest = min(lengths)
    for _ in zip(*(range(length - shortest) for length in lengths), strict=True):
        pass


def require_at_least(found: int, count: int) -> None:
    if found < count:
        raise ValueError(f"not enough values to unpack (expected at least {count}, got {found})")
