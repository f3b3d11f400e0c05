"""What a list that is held in arrays needs at run time."""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import Any

import numpy as np

LARGEST_EXACT, _MOST_FIELDS = 1 << 53, 16
CODED: tuple[Any, ...] = (int, np.int64, float, np.float64, complex, np.complex128, bool, np.bool_)


def class_code(number: Any) -> int:
    """Which class a number has, so that a list that mixes them gives each back as it was."""
    return CODED.index(type(number))


def unpacked(cls: type | None, count: int, numbers: Any, codes: Any = None) -> list[Any]:
    """The numbers in a packed list, all of class `cls`, or else each of the class that its code names."""
    if cls is None:
        return [CODED[code](number) for code, number in zip(codes[:count].tolist(), numbers[:count].tolist())]
    return list(numbers[:count]) if issubclass(cls, np.generic) else numbers[:count].tolist()


def require_equal_lengths(*lengths: int) -> None:
    """Raise what `zip(..., strict=True)` does at its end."""
    shortest = min(lengths)
    for _ in zip(*(range(length - shortest) for length in lengths), strict=True):
        pass


def require_at_least(found: int, count: int) -> None:
    if found < count:
        raise ValueError(f"not enough values to unpack (expected at least {count}, got {found})")


def _one_class(numbers: Sequence[Any], active: Set[int]) -> type | None:
    classes = set(map(type, numbers))
    cls = classes.pop() if len(classes) == 1 else None
    if cls in (int, np.int64):
        return cls if -LARGEST_EXACT <= min(numbers) <= max(numbers) <= LARGEST_EXACT else None
    return cls if cls in (float, np.float64) and active.isdisjoint(map(id, numbers)) else None


def uniform_items(items: Sequence[Any], ledger: Any) -> type | tuple[type, ...] | None:
    """The class of all the items, or of each field if they are tuples. None unless they are exact and inactive."""
    active = ledger.active if ledger else frozenset()
    if not items or type(items[0]) is not tuple:
        return _one_class(items, active)
    if set(map(type, items)) != {tuple} or len(set(map(len, items))) > 1 or not 0 < len(items[0]) <= _MOST_FIELDS:
        return None
    fields = [_one_class(column, active) for column in zip(*items)]
    return None if None in fields else tuple(filter(None, fields))
