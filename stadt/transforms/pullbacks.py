"""A function's value with its pullback, which may be called many times."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stadt.driver.arguments import Wrt, check_wrt, mirrored, place, take_apart
from stadt.driver.settings import Settings
from stadt.driver.sweeps import reverse_sweep
from stadt.rules.references import observes
from stadt.runtime.non_finite import require_finite
from stadt.transforms.derivative import entry_point
from stadt.transforms.turns import Turns, in_turn

observes(place)
observes(check_wrt)


@entry_point
def with_pullback(
    f: Any, args: tuple[Any, ...], keywords: dict[str, Any], wrt: Wrt | None, settings: Settings
) -> tuple[Any, Callable[[Any], Any]]:
    """What `vjp` returns, for a call that may have keywords."""
    selection = tuple(range(len(args))) if wrt is None else wrt
    check_wrt(selection)
    placement = place(f, selection, len(args), tuple(keywords))
    values = (*args, *keywords.values(), *placement.defaults.values())
    trees = take_apart(values, placement.positions, wrt is not None)
    value, pull = reverse_sweep(f, trees, values, (*keywords, *placement.defaults), settings)
    if settings.check_finite:
        require_finite(value, "value")
    turns = Turns()

    def pullback(cotangent: Any) -> Any:
        cotangents = _pull_back(f, turns, pull, cotangent)
        return mirrored(trees, cotangents, placement.positions, isinstance(selection, tuple))

    return value, pullback


@entry_point
def _pull_back(f: Any, turns: Turns, pull: Callable[[Any], Any], cotangent: Any) -> Any:
    return in_turn(turns, pull, cotangent)
