"""The dispatched calls that led to a refusal, read from its frames. Nothing is recorded while a program runs."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType, MethodType
from typing import Any

from stadt.errors import Location
from stadt.runtime.language import apply
from stadt.runtime.ledger import Ledger
from stadt.runtime.origins import is_library, users_lines

_DISPATCHING = (Ledger.call.__code__, Ledger.attempt.__code__, Ledger.target.__code__)


@dataclass(frozen=True, eq=False)
class Dispatched:
    """The instance of a method in Python is its first argument."""

    ledger: Ledger
    function: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    site: Location | None


def _parts(frame: FrameType) -> tuple[Ledger, Any, tuple[Any, ...], dict[str, Any]]:
    variables = frame.f_locals
    function, args = variables["function"], variables["args"] if "args" in variables else variables["values"][1:]
    if type(method := function) is MethodType:
        function, args = method.__func__, (method.__self__, *args)
    return variables["self"], function, args, variables["keywords"]


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def calls_around(innermost: FrameType | None) -> list[Dispatched]:
    """Innermost first, as far as the user's nearest line."""
    calls, waiting = list[Dispatched](), []
    for frame in _frames_from(innermost):
        if any(frame.f_code is code for code in _DISPATCHING):
            waiting.append(_parts(frame))
        elif lines := users_lines(Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)):
            calls += [Dispatched(*parts, lines[0]) for parts in waiting]
            waiting = []
            if not all(is_library(line.file) for line in lines):
                break
    calls += [Dispatched(*parts, None) for parts in waiting]
    return [call for call in calls if call.function is not apply]


def calls_that_raised(error: BaseException) -> list[Dispatched]:
    """A frame that has returned still knows its caller."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return calls_around(frames[-1] if frames else None)
