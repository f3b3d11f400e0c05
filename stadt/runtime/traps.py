"""Exceptions as data.

Under `try`, each call is an `attempt`. Once one has failed the rest do nothing, so control always
reaches the end of a region, and the work done before the failure keeps its pullback.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from itertools import takewhile
from types import TracebackType
from typing import Any

from stadt.errors import StadtError
from stadt.runtime.generators import escaped
from stadt.runtime.origins import is_generated

_NEAREST = 4  # frames to go back when the `try` is not found, as under an outer derivative


class Everything(BaseException):
    """What a `with` catches: refusals too."""


class Trap:
    """Holds the first exception raised under one `try`."""

    def __init__(self, home: int) -> None:
        self.error: BaseException | None = None
        self.home = home  # the identity of the frame that has the `try`


def new_trap(awaits_interruption: bool = False) -> Trap:
    """The argument is for the compiler."""
    return Trap(id(sys._getframe(1)))


def new_checked_trap(awaited: tuple[type, ...]) -> Trap:
    """One that exists only in the compiler. It is never emitted."""
    raise NotImplementedError


def skips(trap: Trap) -> bool:
    """Guards a region under a trap, which may be compiled apart. It is never emitted."""
    raise NotImplementedError


def guarded(trap: Trap, iterable: Any) -> Any:
    """What a loop under a trap runs over. It is never emitted."""
    raise NotImplementedError


def sprung(trap: Trap) -> bool:
    return trap.error is not None


def caught(trap: Trap) -> BaseException | None:
    return trap.error


def spring(trap: Trap, error: BaseException) -> None:
    """Record `error`, with the compiled frames that it would have left on its way to the `try`."""
    if trap.error is not None:
        return
    trap.error, frame = error, sys._getframe(1)
    callers = [caller for caller, _ in takewhile(lambda entry: id(entry[0]) != trap.home, traceback.walk_stack(frame))]
    for caller in (*callers, callers[-1].f_back) if callers and callers[-1].f_back else callers[:_NEAREST]:
        if caller is not None and is_generated(caller.f_code.co_filename):
            error.__traceback__ = TracebackType(error.__traceback__, caller, caller.f_lasti, caller.f_lineno)


def leave_generator(trap: Trap) -> None:
    """A StopIteration cannot leave a generator expression, although that has become a loop."""
    if isinstance(stop := trap.error, StopIteration):
        trap.error = escaped().with_traceback(stop.__traceback__)
        trap.error.__cause__ = stop


def is_refusal(error: BaseException | None) -> bool:
    return isinstance(error, StadtError)


def is_handled(error: BaseException, classes: Any) -> bool:
    """A refusal runs each `finally` and `__exit__`, but `except Exception` must not hide a missing derivative."""
    return classes is Everything or (not is_refusal(error) and isinstance(error, classes))


def attempt(trap: Trap, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    if sprung(trap):
        return None
    try:
        return function(*args, **keywords)
    except BaseException as error:
        spring(trap, error)
        return None
