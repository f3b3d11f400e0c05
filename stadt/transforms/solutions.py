"""Two things that a solver's rule asks of the derivatives that are being taken.

Each level of derivative runs its rule here, and the rule makes the same call again, which only the next level sees.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.driver.arguments import observes
from stadt.driver.steering import Rule, steer, steering_of
from stadt.errors import StadtError
from stadt.rules import borrowed
from stadt.runtime.ledger import Ledger, no_pullback
from stadt.runtime.memory import fresh
from stadt.runtime.structure import flatten, unflatten

Reason = tuple[str, str]


def order_of(*values: Any) -> int:
    return 0


class _Counting(Rule):
    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return order_of(*args) + 1

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Callable[[], None]]:
        return order_of(*args) + 1, no_pullback


def _is_array_holder(part: Any) -> bool:
    """A sparse matrix or an operator, which a tree does not look into."""
    return type(part).__module__.startswith("scipy.") and hasattr(part, "shape")


def undefined(value: Any, reason: Reason, *sources: Any) -> Any:
    skeleton, leaves, fixed = flatten(value)
    others = [copy.deepcopy(part) if _is_array_holder(part) else part for part in fixed]
    return unflatten(skeleton, [fresh(leaf) for leaf in leaves], others)


@observes
def _activated(ledger: Ledger, value: Any) -> list[Any]:
    _, leaves, fixed = flatten(value)
    held = [a for part in fixed if _is_array_holder(part) for a in flatten(vars(part))[1] if isinstance(a, np.ndarray)]
    return [ledger.activate(leaf) for leaf in (*leaves, *held)]


@observes
def _spoil(ledger: Ledger, value: Any, reason: Reason) -> None:
    for shadow in _activated(ledger, value):
        shadow[...] = np.nan
        steering_of(ledger).undefined[reason] = None


@observes
def _require_unused(shadows: list[Any], reason: Reason) -> None:
    if any(shadow.any() for shadow in shadows):
        raise StadtError(*reason)


class _Undefined(Rule):
    """Forward mode cannot know yet whether the value matters. Its tangent is NaN, which the sweep looks for."""

    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        value = undefined(*args)
        _spoil(ledger, value, args[1])
        return value

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Callable[[], None]]:
        value, reason = undefined(*args), args[1]
        shadows = _activated(ledger, value)
        return value, lambda: _require_unused(shadows, reason)


steer(order_of, _Counting())
steer(undefined, _Undefined())
borrowed.lend(order_of)
borrowed.lend(undefined)
