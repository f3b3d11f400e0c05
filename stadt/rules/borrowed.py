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
