"""Context managers that only change which warnings are given, or close a file.

They never swallow an exception, so their bodies need no trap and stay typed. If one escapes, the
driver leaves the contexts that the dead frames had entered.
"""

from __future__ import annotations

import itertools
import sys
import threading
import traceback
import warnings
from contextvars import Token
from types import FrameType
from typing import Any

import numpy as np


class _Entered(threading.local):
    def __init__(self) -> None:
        self.contexts: list[tuple[Any, FrameType]] = []
        self.files: dict[Any, list[FrameType]] = {}  # each with the nearest frames, since a block may be compiled apart


_entered = _Entered()
_error_state = getattr(sys.modules["numpy._core.umath"], "_extobj_contextvar", None)
_ERRSTATE, _SILENCE = np.errstate, {"all": "ignore"}
_OPEN, _NEAREST = open, 8
_last_silenced: list[tuple[object, object]] = [(None, None)]
_harmless_state: list[object] = [None]


def is_passive(factory: Any, **settings: Any) -> bool:
    only_warns = all(mode in ("ignore", "warn") for mode in settings.values())
    return (factory is np.errstate and only_warns) or (factory is warnings.catch_warnings and not settings)


def is_open(factory: Any) -> bool:
    return factory is _OPEN


def hold_file(file: Any) -> None:
    _entered.files[file] = [frame for frame, _ in itertools.islice(traceback.walk_stack(sys._getframe(1)), _NEAREST)]


def close_file(file: Any) -> None:
    _entered.files.pop(file, None)
    file.close()


def enter_context(factory: Any, **settings: Any) -> None:
    """Silencing NumPy is on the path of many a small gradient, so the state that it leads to is remembered."""
    if factory is _ERRSTATE and settings == _SILENCE and _error_state:
        before, silent = _last_silenced[0]
        if (state := _error_state.get()) is not before:
            with np.errstate(all="ignore"):
                _last_silenced[0] = state, (silent := _error_state.get())
        undoing = _error_state.set(silent)
    else:
        (undoing := factory(**settings)).__enter__()
    _entered.contexts.append((undoing, sys._getframe(1)))


def leave_context() -> None:
    undoing = _entered.contexts.pop()[0]
    if type(undoing) is Token:
        undoing.var.reset(undoing)
    else:
        undoing.__exit__(None, None, None)


def leave_contexts_of(error: BaseException) -> None:
    dead = {frame for frame, _ in traceback.walk_tb(error.__traceback__)}
    while _entered.contexts and _entered.contexts[-1][1] in dead:
        leave_context()
    for file in [file for file, frames in reversed(_entered.files.items()) if not dead.isdisjoint(frames)]:
        close_file(file)


def numpy_must_see_errors() -> bool:
    """Whether `np.errstate` asks for more than a warning. Reading its variable is far quicker than `np.geterr`."""
    state = _error_state.get() if _error_state else object()
    if state is not _harmless_state[0] and {*np.geterr().values()} <= {"ignore", "warn"}:
        _harmless_state[0] = state
        return False
    return state is not _harmless_state[0]
