"""Runs code that was compiled on the assumption that nothing in it raises.

Such code ignores each `try`, and stores to objects only as it ends. If it does raise, the arrays and generators
that it changed are put back, and the call is made again by code that assumes nothing.
"""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from stadt.runtime.contexts import leave_contexts_of
from stadt.runtime.devices import is_writeable

_OWN_PACKAGES = ("stadt", "numpy", "scipy", "cupy", "warnings")


class Abandoned(Exception):
    """A transaction has reached a path that was left out of it."""


class Retry(Exception):
    """A transaction has run out of room, and will have more if it is run again."""


def abandon() -> NoReturn:
    raise Abandoned


def commit_follows() -> None:
    """Marks the start of the stores that end a transaction. It is never emitted."""


def _saved(changed: Any) -> Callable[[], None]:
    if isinstance(changed, np.random.Generator):
        state = changed.bit_generator.state
        return lambda: setattr(changed.bit_generator, "state", state)
    if isinstance(changed, np.random.RandomState):
        legacy_state = changed.get_state(legacy=False)
        return lambda: changed.set_state(legacy_state)
    before = changed.copy()
    return lambda: changed.__setitem__(..., before) if is_writeable(changed) else None


def _is_interruption(error: BaseException) -> bool:
    """A transaction runs none of the user's code, so a frame of theirs is a signal handler's."""
    scopes = (frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__))
    modules = (scope.get("__name__") for scope in scopes if "__stand_in__" not in scope)
    is_foreign = any(name and name.partition(".")[0] not in _OWN_PACKAGES for name in modules)
    return is_foreign or not isinstance(error, Exception)


def attempted(run: Callable[..., Any], args: Sequence[Any], changed: Sequence[Any]) -> tuple[Any] | None:
    """The result, or None if the call must be made again. An interruption counts as having come before the call."""
    restorers = [*map(_saved, changed)]
    while True:
        try:
            return (run(*args),)
        except BaseException as error:
            leave_contexts_of(error)
            for restore in restorers:
                restore()
            if _is_interruption(error):
                raise
            if not isinstance(error, Retry):
                return None


def warnings_may_raise() -> bool:
    """Kernels give no RuntimeWarning, so they would skip a handler that waits for one."""
    return any(action == "error" and issubclass(RuntimeWarning, cls) for action, _, cls, _, _ in warnings.filters)
