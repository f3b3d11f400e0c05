"""What an exported gradient uses in place of the driver. It is copied into the module, and so needs only NumPy."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np

entered: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("entered")


def enter_context(factory: Any, **settings: Any) -> None:
    manager = factory(**settings)
    manager.__enter__()
    entered.get().append(manager)


def leave_context() -> None:
    entered.get().pop().__exit__(None, None, None)


def run(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function`, and leave the contexts that an exception has left open."""
    token = entered.set([])
    try:
        return function(*args)
    finally:
        while entered.get():
            leave_context()
        entered.reset(token)


def is_on_gpu(value: Any) -> bool:
    return False


def as_float(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    return value.astype(float) if is_array else float(value) if isinstance(value, (int, np.integer)) else value


def rebuilt(like: Any, attributes: dict[str, Any]) -> Any:
    instance = object.__new__(type(like))
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def describe(value: Any) -> str:
    """As much of a type as the code depends on. An axis of length 1 broadcasts, so it differs from any other."""
    if type(value) is np.ndarray:
        return f"{value.dtype}[{','.join('1' if length == 1 else ':' for length in value.shape)}]"
    if type(value) is tuple:
        return f"({', '.join(map(describe, value))})"
    return {"float64": "float", "int64": "int"}.get(type(value).__name__, type(value).__name__)


def require(what: str, found: Any, expected: Any) -> None:
    if type(found) is not type(expected) or found != expected:
        raise TypeError(f"this gradient was exported for {what} = {expected!r}, not {found!r}; export it again")
