"""The object that a generator becomes once the front end has made a state machine of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stadt.runtime.language import EXHAUSTED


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
