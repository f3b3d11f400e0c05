"""Whose code a file holds, and which of the user's lines each generated line came from."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sysconfig
import types
from collections.abc import Iterable
from typing import Any

from stadt.errors import Location, StadtError, locate

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_GENERATED = "<stadt "
_LONGEST_CHAIN = 9
_line_origins: dict[str, dict[int, Location]] = {}
_serial = itertools.count(1)


def is_generated(file: str) -> bool:
    return file.startswith(_GENERATED)


def is_ours(file: str) -> bool:
    return file.startswith((_PACKAGE, _GENERATED))


@functools.cache
def is_library(file: str) -> bool:
    """Whether `file` is installed code, whose globals hold none of the user's numbers."""
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    return not is_ours(file) and (installed or file.startswith((_STANDARD_LIBRARY, "<frozen ")))


def register_source(name: str, text: str, origins: dict[int, Location]) -> str:
    """Make generated source visible to tracebacks, debuggers and the front end. Returns its file name."""
    file = f"{_GENERATED}{name} {next(_serial)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    _line_origins[file] = origins
    return file


def users_lines(location: Location | None) -> list[Location]:
    """The chain of `location`, innermost first, with generated lines traced back to what the user wrote."""
    lines: list[Location] = []
    for link in location.chain() if location else ():
        if is_generated(link.file):
            lines += users_lines(_line_origins.get(link.file, {}).get(link.line))
        elif not is_ours(link.file):
            lines.append(Location(link.file, link.line, link.function, None, link.columns))
    return lines


def chain_of(lines: list[Location]) -> Location | None:
    chain = None
    for line in reversed(lines):
        chain = line.called_from(chain)
    return chain


def _entries(traceback: types.TracebackType | None) -> Iterable[types.TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def _location(entry: types.TracebackType) -> Location:
    code = entry.tb_frame.f_code
    return Location(code.co_filename, entry.tb_lineno, code.co_name)


def attribute_to_user(error: BaseException, fallback: Location | None) -> None:
    """Put the user's lines into a refusal's message, or into any other exception's traceback."""
    entries = list(_entries(error.__traceback__))
    if isinstance(error, StadtError):
        lines = [line for entry in reversed(entries) for line in users_lines(_location(entry))]
        own = list(itertools.dropwhile(lambda line: is_library(line.file), lines)) or lines
        inside = lines[0] if len(own) < len(lines) else None
        locate(error, chain_of(own[:_LONGEST_CHAIN]) or fallback, inside)
        return
    for entry in entries:
        if is_generated(entry.tb_frame.f_code.co_filename) and not _is_stand_in(entry.tb_next):
            for line in users_lines(_location(entry)):
                entry.tb_next = _stand_in(line, entry.tb_next)


def with_users_line(error: BaseException, location: Location | None) -> BaseException:
    """`error`, as if the user's line had raised it."""
    traceback = None
    for line in users_lines(location):
        traceback = _stand_in(line, traceback)
    return error.with_traceback(traceback)


def _is_stand_in(entry: types.TracebackType | None) -> bool:
    return entry is not None and "__stand_in__" in entry.tb_frame.f_globals


def _stand_in(line: Location, inner: types.TracebackType | None) -> types.TracebackType:
    """A traceback entry for a line that ran only in compiled form."""
    code = compile("__stand_in__ = __import__('sys')._getframe()", line.file, "exec")
    scope: dict[str, Any] = {}
    exec(code.replace(co_name=line.function, co_firstlineno=line.line), scope)
    return types.TracebackType(inner, scope["__stand_in__"], -1, line.line)
