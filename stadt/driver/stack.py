"""Room on Python's stack, for the compiler and for derivatives of recursive functions."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_FACTOR = 12  # a dispatched call takes several frames where the user's took one


class _Room:
    """Raises the recursion limit until the last thread inside has left."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.inside = self.before = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.before = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self.before, min(self.before, 1000) * _FACTOR))
            self.inside += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                sys.setrecursionlimit(self.before)


room = _Room()


def in_one_block(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` with a single large block of memory for its frames.

    CPython maps and unmaps a small block whenever the stack crosses the end of one, which costs the compiler a tenth
    of its time. A frame that claims a large block leaves about half of it to the frames above.
    """
    return function(*args)


in_one_block.__code__ = in_one_block.__code__.replace(co_stacksize=1 << 16)
