"""The object that a generator becomes once the front end has made a state machine of it."""

from __future__ import annotations

import gc
import inspect
import io
import itertools
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

from stadt.errors import Location, StadtError
from stadt.runtime.language import EXHAUSTED, advance

# Whatever one of these is given dies with the iterator that it returns.
ADAPTERS = (zip, enumerate, map, filter, iter, itertools.islice, itertools.takewhile, itertools.pairwise)


class Generator:
    """`resume(sent, thrown)` runs to the next `yield` and returns its value, or EXHAUSTED."""

    def __init__(self, resume: Callable[[Any, Any], Any], returned: list[Any]) -> None:
        self.resume = resume
        self.returned = returned

    def __iter__(self) -> Generator:
        return self

    def __next__(self) -> Any:
        return self.yielded(self.resume(None, None))

    def send(self, value: Any) -> Any:
        return self.yielded(self.resume(value, None))

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> Any:
        return self.yielded(self.resume(None, error if value is None else value))

    def close(self) -> None:
        try:
            item = self.resume(None, GeneratorExit())
        except GeneratorExit:
            return
        if item is not EXHAUSTED:
            raise RuntimeError("generator ignored GeneratorExit")

    def yielded(self, item: Any) -> Any:
        if item is EXHAUSTED:
            raise StopIteration(*self.returned)
        return item


def escaped() -> RuntimeError:
    return RuntimeError("generator raised StopIteration")


class _Cleanups(threading.local):
    def __init__(self) -> None:
        self.pending: weakref.WeakSet[CleaningGenerator] = weakref.WeakSet()
        self.missed: Location | None = None  # the last generator that was dropped with its cleanup still to run
        self.has_new = False  # one has been made since the last check
        self.is_late = False  # a finaliser is closing a generator, and with it those that it delegates to


cleanups = _Cleanups()


class CleaningGenerator(Generator):
    """One with a `finally` or a `with` around a yield.

    Python runs that as the last reference dies. Compiled code keeps references longer, and a finaliser
    has no place in the reverse pass, so a cleanup that is left to one is refused.
    """

    def __init__(self, resume: Callable[[Any, Any], Any], returned: list[Any], must_clean: Callable[[], bool]) -> None:
        self.resume = resume
        self.returned = returned
        self.must_clean = must_clean
        expect_cleanup(self)

    def close(self) -> None:
        if cleanups.is_late and self.must_clean():
            code = self.resume.__code__
            cleanups.missed = Location(code.co_filename, code.co_firstlineno, code.co_name)
        Generator.close(self)

    def __del__(self) -> None:
        was_late, cleanups.is_late = cleanups.is_late, True
        try:
            self.close()
        finally:
            cleanups.is_late = was_late


def is_only_read(file: Any) -> bool:
    return isinstance(file, io.IOBase) and (file.closed or not file.writable())


def expect_cleanup(generator: CleaningGenerator) -> None:
    cleanups.pending.add(generator)
    cleanups.has_new = True


def last_missed_cleanup() -> Location | None:
    return cleanups.missed


def require_cleanups_since(before: Location | None) -> None:
    if cleanups.has_new:
        cleanups.has_new = False
        if any(generator.must_clean() for generator in cleanups.pending):
            gc.collect()  # the compiler's garbage may be all that refers to one
    if cleanups.missed is not before:
        raise StadtError(
            "this generator is abandoned inside `try` or `with`, and its cleanup would run later than in a plain call",
            "Call its close() when you are done with it, or loop over it directly.",
            cleanups.missed,
        )


def to_be_closed(made: Any, maker: Any, *adapters: Any) -> Generator | None:
    """`made`, if it is a new generator that only `adapters` have seen, and closing it could matter."""
    if not (isinstance(made, Generator) and cleanups.pending and inspect.isgeneratorfunction(maker)):
        return None
    return made if all(any(adapter is known for known in ADAPTERS) for adapter in adapters) else None


def delegate(inner: Any, sent: Any, thrown: Any) -> tuple[Any, Any]:
    """One step of `yield from`: the item or EXHAUSTED, and in that case what `inner` returned."""
    if isinstance(thrown, GeneratorExit):
        if hasattr(inner, "close"):
            inner.close()
        raise thrown
    if isinstance(inner, Generator):
        item = inner.resume(sent, thrown)
        return item, inner.returned[-1] if inner.returned else None
    if sent is None and thrown is None and not isinstance(inner, types.GeneratorType):
        return advance(inner), None
    return _delegate_by_protocol(inner, sent, thrown)


def _delegate_by_protocol(inner: Any, sent: Any, thrown: Any) -> tuple[Any, Any]:
    if thrown is not None and not hasattr(inner, "throw"):
        raise thrown
    try:
        return inner.send(sent) if thrown is None else inner.throw(thrown), None
    except StopIteration as stop:
        return EXHAUSTED, stop.value
