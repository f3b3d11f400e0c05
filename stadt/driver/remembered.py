"""Catches a cache of the user's that answers for an active number with a result from an earlier call.

That result is the right value, but a constant, so its part of the derivative would be lost.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.runtime.language import is_in
from stadt.runtime.ledger import Ledger, is_inexact

# Each way to look a key up, with the positions of the table and of the key.
LOOKUPS_BY_KEY: dict[Any, tuple[int, int]] = {
    is_in: (1, 0),
    **dict.fromkeys((operator.getitem, dict.get, dict.__contains__, dict.setdefault), (0, 1)),
}


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, (tuple, list)):
        return [number for item in value for number in _numbers(item)]
    return [value] if is_inexact(value) else []


def require_not_remembered(ledger: Ledger, argument: Any, remembered: Any) -> None:
    """Refuse if the two are equal, and only `argument` is active."""
    new, old = _numbers(argument), _numbers(remembered)
    if len(new) != len(old) or not any(map(ledger.is_active, new)) or any(map(ledger.is_active, old)):
        return
    if all(map(np.array_equal, new, old)):
        raise StadtError(
            "this looks like a cache that was filled by an earlier call, so what it returns has no derivative",
            "Empty or bypass it while differentiating, or use functools.lru_cache, which stadt follows.",
        )


class _Probe:
    """Stands for a key, and notes the equal one that a dict holds."""

    __array_ufunc__ = None  # so that a NumPy scalar leaves the comparison to it

    def __init__(self, key: Any) -> None:
        self.key = key
        self.held: Any = None

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        self.held = other if other == self.key else self.held
        return False


def require_own_entry(ledger: Ledger, table: Any, key: Any) -> None:
    if (
        isinstance(table, dict)
        and isinstance(key, (float, complex, tuple))
        and any(map(ledger.is_active, _numbers(key)))
    ):
        probe = _Probe(key)
        dict.__contains__(table, probe)
        require_not_remembered(ledger, key, probe.held)
