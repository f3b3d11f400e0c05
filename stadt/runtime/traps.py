"""Exceptions as data.

Under `try`, each call is an `attempt`. Once one has failed the rest do nothing, so control always
reaches the end of a region, and the work done before the failure keeps its pullback.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stadt.errors import StadtError


class Trap:
    """Holds the first exception raised under one `try`."""

    def __init__(self) -> None:
        self.error: BaseException | None = None


def new_trap() -> Trap:
    return Trap()


def sprung(trap: Trap) -> bool:
    return trap.error is not None


def caught(trap: Trap) -> BaseException | None:
    return trap.error


def spring(trap: Trap, error: BaseException) -> None:
    """Record `error`. A refusal passes, so that `except Exception` cannot hide a missing derivative."""
    if isinstance(error, StadtError):
        raise error
    if trap.error is None:
        trap.error = error


def attempt(trap: Trap, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    if sprung(trap):
        return None
    try:
        return function(*args, **keywords)
    except BaseException as error:
        spring(trap, error)
        return None
