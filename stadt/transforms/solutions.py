"""Two things that a solver's rule asks of the derivatives that are being taken.

Each level of derivative runs its rule here, and the rule makes the same call again, which only the next level sees.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.driver.dispatch import rule_dispatcher_of
from stadt.errors import StadtError
from stadt.rules.references import observes
from stadt.runtime.ledger import Ledger, no_pullback
from stadt.runtime.memory import fresh
from stadt.runtime.structure import flatten, unflatten
from stadt.specialise.calls.custom_rules import Rule, set_rule

Reason = tuple[str, str]  # a cause and a remedy
Place = tuple[Any, Any]  # a number or an array, and an index into it


def order_of(*values: Any) -> int:
    """How many of the nested derivatives that are being taken have an active number in reach of `values`."""
    return 0


class _Counting(Rule):
    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return order_of(*args) + 1

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Callable[[], None]]:
        return order_of(*args) + 1, no_pullback


def undefine(places: list[Place], reason: Reason, *sources: Any) -> None:
    """`undefined`, for numbers that stay where they are. It does nothing in a plain call."""


@observes
def _shadows_of(ledger: Ledger, places: list[Place]) -> list[Place]:
    """What is active already has been given its derivative."""
    constant = [(number, index) for number, index in places if not ledger.is_active(number)]
    return [(ledger.activate(number), index) for number, index in constant]


@observes
def _spoil(ledger: Ledger, places: list[Place], reason: Reason) -> None:
    for shadow, index in _shadows_of(ledger, places):
        shadow[index] = np.nan
        rule_dispatcher_of(ledger).undefined[reason] = None


@observes
def _require_unused(shadows: list[Place], reason: Reason) -> None:
    if any(shadow[index].any() for shadow, index in shadows):
        raise StadtError(*reason)


class _Undefining(Rule):
    """Forward mode cannot know yet whether a number matters. Its tangent is NaN, which the sweep looks for."""

    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        undefine(*args)
        _spoil(ledger, args[0], args[1])

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Callable[[], None]]:
        undefine(*args)
        shadows, reason = _shadows_of(ledger, args[0]), args[1]
        return None, lambda: _require_unused(shadows, reason)


def _is_array_holder(part: Any) -> bool:
    """A sparse matrix or an operator, which a tree does not look into."""
    return type(part).__module__.startswith("scipy.") and hasattr(part, "shape")


@observes
def _copied(value: Any) -> tuple[Any, list[Place]]:
    skeleton, leaves, fixed = flatten(value)
    numbers = [fresh(leaf) for leaf in leaves]
    others = [copy.deepcopy(part) if _is_array_holder(part) else part for part in fixed]
    held = [a for part in others if _is_array_holder(part) for a in flatten(vars(part))[1] if isinstance(a, np.ndarray)]
    return unflatten(skeleton, numbers, others), [(number, ...) for number in (*numbers, *held)]


def undefined(value: Any, reason: Reason, *sources: Any) -> Any:
    """A copy of `value` that depends on `sources`. A derivative through it is refused for this `reason`."""
    result, places = _copied(value)
    undefine(places, reason, value, *sources)
    return result


set_rule(order_of, _Counting())
set_rule(undefine, _Undefining())
