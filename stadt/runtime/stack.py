"""Room on Python's stack, for the compiler and for derivatives of recursive functions."""

from __future__ import annotations

import contextvars
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_FACTOR = 12  # a dispatched call takes several frames where the user's took one
_STEP = 1000 * (_FACTOR - 1)  # frames by which the limit is raised at a time
_LARGEST_LIMIT = 2**31 - 1


class _Room:
    """Raises the recursion limit until the last thread inside has left."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.inside = self.before = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.before = sys.getrecursionlimit()
                sys.setrecursionlimit(self._above(self.before))
            self.inside += 1

    def _above(self, limit: int) -> int:
        return min(limit + _STEP, self.before * _FACTOR, _LARGEST_LIMIT)

    def keep_ahead(self) -> None:
        """Raise the limit again if the stack is near it. All at once would let a runaway recursion in C crash."""
        with self.lock:
            limit = sys.getrecursionlimit()
            if self.inside and self._above(limit) > limit and _is_deeper_than(limit - _STEP):
                sys.setrecursionlimit(self._above(limit))

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                sys.setrecursionlimit(self.before)


def _is_deeper_than(frames: int) -> bool:
    try:
        sys._getframe(frames)
    except ValueError:
        return False
    return True


room = _Room()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(room, "lock", threading.RLock()))


def in_one_block(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` with a single large block of memory for its frames.

    CPython maps and unmaps a small block whenever the stack crosses the end of one, which costs the compiler a tenth
    of its time. A frame that claims a large block leaves about half of it to the frames above.

    It runs in a copy of the context, so that an interrupt cannot leave an `np.errstate` of the compiler's in force.
    """
    return contextvars.copy_context().run(function, *args)


in_one_block.__code__ = in_one_block.__code__.replace(co_stacksize=1 << 16)
