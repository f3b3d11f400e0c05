"""Refuses a `__del__` whose work the function could see.

Python runs one as the last reference dies. Compiled code keeps references longer, and cannot differentiate it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

from stadt.errors import StadtError
from stadt.frontend.changes import changes_in
from stadt.frontend.source import nested_codes
from stadt.runtime.introspection import is_instance
from stadt.runtime.origins import globals_of, is_fixed, is_library, is_ours
from stadt.runtime.packages import is_in_large_package
from stadt.runtime.reach import CONSTRUCTORS, footprint
from stadt.runtime.summaries import summary_of

Scopes = dict[CodeType, dict[str, Any]]  # code, each with its globals
_KEEP_OUTSIDE = "Use that package's objects outside the differentiated function, and pass it only their numbers."


def _names_in(code: CodeType) -> set[str]:
    return {*summary_of(code).names, *code.co_freevars, *code.co_cellvars}


def _is_named_nearby(cls: type, scopes: Scopes, own: set[str]) -> bool:
    """Whether the `own` packages name it, or a function that they name does."""
    near = [code for code, scope in scopes.items() if _package_of(scope) in own]
    called = {name for code in near for name in _names_in(code)}
    near += [code for code in scopes if code.co_name in called]
    return any(name == cls.__name__ or scopes[code].get(name) is cls for code in near for name in _names_in(code))


def _finalisers(found: list[Any], scopes: Scopes, own: set[str]) -> Iterator[tuple[CodeType, dict[str, Any]]]:
    """Those of the classes that the code names or defines, since it may make their objects.

    In a large package, any object leads to most of the classes.
    """
    for item in found:
        finaliser = getattr(item, "__del__", None) if is_instance(item, type) else None
        if not isinstance(finaliser, FunctionType) or finaliser.__code__ not in scopes:
            continue
        if not is_in_large_package(item) or _is_named_nearby(item, scopes, own):
            yield finaliser.__code__, finaliser.__globals__
    for code, scope in scopes.items():
        yield from ((inner, scope) for inner in nested_codes(code) if inner.co_name == "__del__")


def _with_callees(finaliser: CodeType, scopes: Scopes) -> list[CodeType]:
    codes = [finaliser]
    for code in codes:
        codes += [other for other in scopes if other.co_name in _names_in(code) and other not in codes]
    return codes


def _package_of(scope: dict[str, Any]) -> str:
    return str(scope.get("__package__") or "").partition(".")[0]


def _globals_behind(callee: Any) -> dict[str, Any]:
    callee = callee.__func__ if type(callee) is MethodType else callee
    return globals_of(callee if type(callee) is FunctionType else type(callee))


def require_unseen_finalisers(values: Sequence[Any]) -> None:
    """`values` are a function and its arguments."""
    found = footprint(values)
    scopes = {
        item.__code__: item.__globals__
        for item in found
        if type(item) is FunctionType and not (is_fixed(item) or is_ours(item.__code__.co_filename))
    }
    own = {"", _package_of(_globals_behind(values[0]))}
    for finaliser, scope in _finalisers(found, scopes, own):
        cleanup = _with_callees(finaliser, scopes)
        readers = [code for code in scopes if code not in cleanup and code.co_name not in CONSTRUCTORS]
        is_apart = _package_of(scope) not in own and is_library(finaliser.co_filename)
        if is_apart:  # what a progress bar or a handle removes, or tells only its own package, does not count
            readers = [code for code in readers if _package_of(scopes[code]) in own]
            cleanup = [code for code in cleanup if _package_of(scopes.get(code, scope)) == _package_of(scope)]
        read = {name for code in readers for name in _names_in(code)}
        for code in cleanup:
            for change in changes_in(code, scopes.get(code, scope)):
                is_argument = change.name in scope and any(scope[change.name] is value for value in values)
                is_stored = not is_apart or change.location.line in summary_of(code).stores
                if (change.name is None and is_stored) or change.name in read or is_argument:
                    raise StadtError(
                        "a __del__ makes this change, and would make it later than in a plain call",
                        _KEEP_OUTSIDE if is_apart else "Move its work into a method that you call, or into __exit__.",
                        change.location,
                    )
