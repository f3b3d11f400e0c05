"""Methods that call the user's function on each piece of a table: an element, a row, a group or a window.

The library first only hands out the pieces. The function is then compiled and called on each, once and in order. Last,
the library is given those answers, and puts them together. Its two runs only move numbers.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.rules.tables.calls import Call, Rewrite, wrapper
from stadt.rules.tables.moving import moving
from stadt.runtime.tables import Kind, kind_of


def _calling(function: Any, args: tuple[Any, ...], keywords: dict[str, Any], callback: Callable[..., Any]) -> Any:
    if function.__name__ == "apply_ufunc":
        return function(callback, *args, **keywords)
    return function(args[0], callback, *args[1:], **keywords)


class _Enough(Exception):
    """Ends a run that makes one call, and would check the shape of its answer."""


@wrapper(moving)
def _pieces(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    """The arguments of each call that the library would make."""
    calls = []

    def note(piece: Any, /, *more: Any, **named: Any) -> Any:
        kind = kind_of(piece)
        is_reused = kind is Kind.SERIES or type(piece) is np.ndarray  # pandas refills one row again and again
        calls.append((copy.copy(piece) if is_reused else piece, more, named))
        if function.__name__ in ("apply_ufunc", "reduce"):
            raise _Enough
        return piece if kind in (Kind.ARRAY, Kind.DATASET) else False if function.__name__ == "filter" else 0.0

    with contextlib.suppress(_Enough):
        _calling(function, args, keywords, note)
    return calls


@wrapper(moving)
def _assembled(function: Any, args: tuple[Any, ...], keywords: dict[str, Any], answers: list[Any]) -> Any:
    remaining = answers[::-1]
    result = _calling(function, args, keywords, lambda *args, **keywords: remaining.pop() if remaining else _differs())
    return _differs() if remaining else result


def _differs() -> Any:
    raise StadtError(
        "how often the library calls this function depends on what it returns, which is not followed",
        "Loop over the groups or the rows yourself.",
    )


def _by_pieces(function: Any, callback: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    answers = []
    for piece, more, named in _pieces(function, args, keywords):
        answers.append(callback(piece, *more, **named))
    return _assembled(function, args, keywords, answers)


def callback_of(call: Call) -> Any:
    return call.args[1] if len(call.args) > 1 else call.keywords.get("func", call.keywords.get("arg"))


def calling_back(call: Call) -> Rewrite:
    """For a method whose first argument is the function."""
    if call.name == "apply_ufunc":
        return Rewrite((_by_pieces, call.function, call.args[0], call.args[1:], call.keywords))
    keywords = {k: v for k, v in call.keywords.items() if len(call.args) > 1 or k not in ("func", "arg")}
    return Rewrite((_by_pieces, call.function, callback_of(call), (call.subject, *call.args[2:]), keywords))


def pipe(function: Any, table: Any, func: Any, /, *args: Any, **keywords: Any) -> Any:
    if isinstance(func, tuple):
        return func[0](*args, **{func[1]: table}, **keywords)
    return func(table, *args, **keywords)


def _resolved(value: Any, table: Any) -> Any:
    if type(value) is tuple:
        return tuple([_resolved(part, table) for part in value])
    if type(value) is dict:
        return {key: _resolved(part, table) for key, part in value.items()}
    return value(table) if callable(value) else value


def _after_resolving(function: Any, table: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return function(args[0], *_resolved(args[1:], table), **_resolved(keywords, table))


def _has_callable(value: Any) -> bool:
    parts = value if type(value) is tuple else value.values() if type(value) is dict else None
    return callable(value) if parts is None else any(map(_has_callable, parts))


def resolving(handler: Callable[[Call], Any]) -> Callable[[Call], Any]:
    """For a method that takes a function of the table in place of any argument."""

    def resolve(call: Call) -> Any:
        if not _has_callable((call.args[1:], call.keywords)):
            return handler(call)
        table = call.subject if kind_of(call.subject) else call.subject.obj
        return Rewrite((_after_resolving, call.function, table, call.args, call.keywords))

    return resolve
