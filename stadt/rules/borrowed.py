"""What rules need from the layers above them, which hand it down once they are loaded."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_transforms: dict[str, Callable[..., Any]] = {}


def lend(transform: Callable[..., Any]) -> None:
    _transforms[transform.__name__] = transform


def vjp(function: Callable[[Any], Any], x: Any) -> tuple[Any, Callable[[Any], Any]]:
    """A solver's rule finds the Jacobian of the user's equation with this. It is called too briefly for kernels."""
    value, pullback = _transforms["vjp"](function, x, wrt=0, backend="numpy")
    return value, pullback


def gradient(function: Callable[..., Any], x: Any, *args: Any) -> Any:
    return _transforms["grad"](function, backend="numpy")(x, *args)


def tangent(function: Callable[[Any], Any], x: Any, direction: Any) -> Any:
    return _transforms["jvp"](function, (x,), (direction,), backend="numpy")[1]


def order_of(*values: Any) -> int:
    """How many of the nested derivatives that are being taken have an active number in reach of `values`."""
    order: int = _transforms["order_of"](*values)
    return order


def undefined(value: Any, reason: tuple[str, str], *sources: Any) -> Any:
    """A copy of `value` that depends on `sources`. A derivative through it is refused, with this cause and remedy."""
    return _transforms["undefined"](value, reason, *sources)


def enclosing_ledgers(*values: Any) -> Any:
    """The ledger of each derivative being taken that `values` matter to, and whether it holds tangents."""
    return _transforms["enclosing_ledgers"](*values)


def probe_ledger(takes_notes: bool) -> Any:
    """A new ledger of forward mode. Its `notes` are the site and the operands of each switch that was passed."""
    return _transforms["probe_ledger"](takes_notes)


def undefine(places: list[tuple[Any, Any]], reason: tuple[str, str], *sources: Any) -> None:
    """The same for numbers that stay where they are. Each place is a number or an array, with an index."""
    _transforms["undefine"](places, reason, *sources)
