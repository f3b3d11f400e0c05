"""Python's syntax as functions, so that the IR needs only calls.

The emitter prints most of these back as the syntax that they stand for.
"""

from __future__ import annotations

import builtins
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NoReturn

from stadt.errors import StadtError


class Namespace:
    """A module's globals as attributes. It shares the dictionary, so it is never stale."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.__dict__ = variables


class Marker:
    """A value that no user program can produce."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


EXHAUSTED = Marker("EXHAUSTED")
MISSING = Marker("MISSING")


def make_tuple(*items: Any) -> tuple[Any, ...]:
    return items


def make_list(*items: Any) -> list[Any]:
    return list(items)


def make_dict(*keys_and_values: Any) -> dict[Any, Any]:
    return dict(zip(keys_and_values[::2], keys_and_values[1::2]))


def make_cell() -> types.CellType:
    return types.CellType()


def load_cell(cell: types.CellType, name: str) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        raise NameError(f"cannot access variable {name!r} before it is assigned") from None


def store_cell(cell: types.CellType, value: Any) -> None:
    cell.cell_contents = value


def add_cell(variables: dict[str, Any], name: str, cell: types.CellType) -> None:
    if cell != types.CellType():
        variables[name] = cell.cell_contents


def clear_cell(cell: types.CellType) -> None:
    del cell.cell_contents


def load_global(namespace: Namespace, name: str) -> Any:
    for scope in (vars(namespace), vars(builtins)):
        if name in scope:
            return scope[name]
    raise NameError(f"name {name!r} is not defined")


def store_global(namespace: Namespace, name: str, value: Any) -> None:
    vars(namespace)[name] = value


def make_function(
    code: types.CodeType, namespace: Namespace, defaults: Any, keyword_defaults: Any, *cells: Any
) -> types.FunctionType:
    function = types.FunctionType(code, vars(namespace), None, defaults or None, cells)
    function.__kwdefaults__ = keyword_defaults
    return function


def make_class(name: str, bases: tuple[Any, ...], members: dict[str, Any], **keywords: Any) -> type:
    return types.new_class(name, bases, keywords, lambda body: _define(body, members))


def make_type(namespace: Namespace, name: str, bases: tuple[Any, ...], members: dict[str, Any]) -> type:
    """`type` itself would name the module of the compiled code."""
    return type(name, bases, {"__module__": vars(namespace).get("__name__", "builtins"), **members})


def _define(body: dict[str, Any], members: dict[str, Any]) -> None:
    for name, member in members.items():
        body[name] = member


def import_module(namespace: Namespace, name: str, members: tuple[str, ...], level: int) -> Any:
    return __import__(name, vars(namespace), None, members, level)


def apply(function: Callable[..., Any], args: Iterable[Any], keywords: Mapping[str, Any]) -> Any:
    return function(*args, **keywords)


def add_keywords(keywords: dict[str, Any], more: dict[str, Any]) -> None:
    for name, value in more.items():
        if name in keywords:
            raise TypeError(f"got multiple values for keyword argument {name!r}")
        keywords[name] = value


def unpack(values: Iterable[Any], count: int) -> tuple[Any, ...]:
    """The right side of an assignment to `count` targets."""
    items = tuple(islice(values, count + 1))
    require_count(len(items), count)
    return items


def require_count(found: int, count: int) -> None:
    if found > count:
        raise ValueError(f"too many values to unpack (expected {count})")
    if found < count:
        raise ValueError(f"not enough values to unpack (expected {count}, got {found})")


def unpack_starred(items: list[Any], before: int, after: int) -> tuple[Any, ...]:
    if len(items) < before + after:
        raise ValueError(f"not enough values to unpack (expected at least {before + after}, got {len(items)})")
    stop = len(items) - after
    return (*items[:before], items[before:stop], *items[stop:])


def advance(iterator: Iterator[Any]) -> Any:
    """The next item, or EXHAUSTED. Loops end without an exception, which has no adjoint."""
    return next(iterator, EXHAUSTED)


def retired() -> NoReturn:
    """Stands for an object whose fields a loop has taken over. It is never emitted."""
    raise NotImplementedError


def hand_over(item: Any) -> bool:
    """A `yield` in a generator that is run in place: whether the loop given `item` ends. It is never emitted."""
    raise NotImplementedError


def is_in(item: Any, container: Any) -> bool:
    return item in container


def join_text(*parts: str) -> str:
    return "".join(parts)


def throw(error: Any, cause: Any = MISSING) -> NoReturn:
    if cause is MISSING:
        raise error
    raise error from cause


def unbound(name: str) -> NoReturn:
    raise UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


def refuse(cause: str, remedy: str) -> NoReturn:
    raise StadtError(cause, remedy)


def is_exhausted(item: Any) -> bool:
    return item is EXHAUSTED


def iterate_from(items: list[Any], position: int) -> Iterator[Any]:
    iterator: Any = iter(items)
    iterator.__setstate__(position)
    return iterator  # type: ignore[no-any-return]


def require_accepted(result: Any) -> None:
    """A rule declines a call by returning NotImplemented, which must never pass for the call's value."""
    if result is NotImplemented:
        refuse("the derivative rule for this call does not take these arguments", "Use plain float arrays here.")


def require_length(items: list[Any], length: int) -> None:
    if len(items) != length:
        refuse("a list changed its length while zip, enumerate or reversed ran over it", "Loop over a copy.")


def require_unchanged(namespace: Namespace, name: str, value: Any) -> None:
    if vars(namespace).get(name) is not value:
        refuse(
            f"the global {name} was rebound from outside its module during this call",
            "Pass it as an argument, or rebind it with a `global` statement in its own module.",
        )


def cached_results(cached: Any) -> dict[Any, Any]:
    """What an `lru_cache` has returned for active arguments. The dispatcher answers with the ledger's table."""
    return {}


def while_handling(error: BaseException, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call a function that asks for the current exception, which compiled code has only as data."""
    traceback = error.__traceback__
    try:
        raise error
    except BaseException:
        error.__traceback__ = traceback
        return function(*args, **keywords)


def in_context(error: Any, context: BaseException) -> Any:
    """`error`, as raised while `context` was being handled."""
    error = error() if isinstance(error, type) else error
    if isinstance(error, BaseException) and error is not context:
        error.__context__ = context
    return error


def annotate(function: Any, annotations: dict[str, Any]) -> None:
    function.__annotations__ = annotations
