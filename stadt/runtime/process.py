"""Keeps compiling safe from other threads, from signals and from forks.

One thread compiles at a time, and a fork waits for it, so a child inherits no held lock and nothing half made.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import gc
import importlib
import logging  # noqa: F401  (a fork must take its lock after ours, so its hook has to be registered first)
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")
_STACK_BYTES = 1 << 24

compiling = threading.RLock()
_working = threading.RLock()  # held by the thread of an uninterrupted call, which may outlast its caller's wait


@contextlib.contextmanager
def collecting_later() -> Iterator[None]:
    """Compiling makes so many objects that it would have the whole heap searched for cycles again and again."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Job(Generic[_Result]):
    result: _Result

    def __init__(self, function: Callable[..., _Result], args: tuple[Any, ...]) -> None:
        self.function, self.args = function, args
        self.error: BaseException | None = None
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def run(self) -> None:
        try:
            with _working:
                self.result = self.function(*self.args)
        except BaseException as error:
            self.error = error
        finally:
            self.unfinished.release()


def uninterrupted(function: Callable[..., _Result], *args: Any) -> _Result:
    """Call `function` on a thread with a full stack, one such call at a time.

    Signal handlers run only in the main thread, so Ctrl-C ends the wait at once and leaves the work to finish.
    """
    if _working._is_owned():  # type: ignore[attr-defined]
        return function(*args)
    job = _Job(function, args)
    with compiling:
        users_size = threading.stack_size(_STACK_BYTES)
        try:
            _thread.start_new_thread(job.run, ())
        except RuntimeError:  # the process may have no more threads, or is exiting
            job.run()
        finally:
            threading.stack_size(users_size)
    job.unfinished.acquire()
    if job.error is not None:
        raise job.error
    return job.result


def preload(module: str) -> None:
    """Import a library ahead of an `import` statement. One that is interrupted may stay half made for good."""
    if module not in sys.modules:
        uninterrupted(importlib.import_module, module)


class compiled_property(Generic[_Result]):
    """`functools.cached_property` for a value that takes compiling. That one has a lock which a fork could orphan."""

    def __init__(self, compute: Callable[[Any], _Result]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> _Result:
        if instance is None:
            return self  # type: ignore[return-value]
        name, known = self.compute.__name__, vars(instance)
        with compiling:
            if name not in known:
                known[name] = self.compute(instance)
        return known[name]  # type: ignore[no-any-return]


@atexit.register
def _finish_work() -> None:
    """LLVM must not be running while the process destroys it."""
    with _working:
        pass


if hasattr(os, "register_at_fork"):
    for _lock in (_working, compiling):  # they are taken in the opposite order
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
