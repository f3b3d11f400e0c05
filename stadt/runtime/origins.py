"""Whose code a file holds, and which of the user's lines each generated line came from."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import sys
import sysconfig
import types
from collections.abc import Iterable
from traceback import walk_stack
from typing import Any, TypeVar

from stadt.errors import Location, StadtError, is_located, relocate
from stadt.runtime.generators import escaped

_Error = TypeVar("_Error", bound=BaseException)
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_NUMERIC_PACKAGES = frozenset({"numpy", "scipy", "cupy", "cupyx", "stadt"})
_GENERATED = "<stadt "
_LONGEST_CHAIN = 9
_line_origins: dict[str, dict[int, Location]] = {}
_generator_lines: dict[object, bool] = {}
_serial = itertools.count(1)


def is_generated(file: str) -> bool:
    return file.startswith(_GENERATED)


def is_ours(file: str) -> bool:
    return file.startswith((_PACKAGE, _GENERATED))


def _installed_package(file: str) -> str | None:
    pairs = itertools.pairwise(file.split(os.sep))
    return next((name for folder, name in pairs if folder in ("site-packages", "dist-packages")), None)


def _is_installed(file: str) -> bool:
    return _installed_package(file) is not None


def is_third_party(file: str) -> bool:
    """Whether `file` is installed, and is not of a package that stadt's own rules are for."""
    return _is_installed(file) and _installed_package(file) not in _NUMERIC_PACKAGES


@functools.cache
def is_library(file: str) -> bool:
    """Whether `file` is installed code. That may choose a line to show or what to compile, and never a value."""
    return not is_ours(file) and (_is_installed(file) or file.startswith((_STANDARD_LIBRARY, "<frozen ")))


@functools.cache
def _is_fixed(module: str, file: str | None) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names and package != "__main__":  # another module may have the same name
        return file is None or (file.startswith((sys.base_prefix, sys.base_exec_prefix)) and not _is_installed(file))
    return package in _NUMERIC_PACKAGES


def is_fixed_module(variables: dict[str, Any]) -> bool:
    """Whether these are the globals of NumPy, SciPy, CuPy, stadt or the standard library, which nobody rebinds."""
    return variables is not vars(sys) and _is_fixed(str(variables.get("__name__")), variables.get("__file__"))


def is_fixed(definition: Any) -> bool:
    """Whether a function, a class or a module belongs to one of those, and so knows none of the user's variables."""
    if isinstance(definition, types.FunctionType):
        file = definition.__code__.co_filename
        return not is_generated(file) and is_fixed_module(definition.__globals__)
    variables = globals_of(definition)
    return _is_fixed(str(variables.get("__name__")), variables.get("__file__"))


def is_users(definition: Any) -> bool:
    """Whether a function, a class or a module comes from a script, a notebook or a project's own source."""
    variables = globals_of(definition)
    if (file := variables.get("__file__")) is None:
        return variables.get("__spec__", True) is None  # a module that was not imported from anywhere
    return not is_library(str(file)) and not is_ours(str(file))


def globals_of(definition: Any) -> dict[str, Any]:
    """Those of a function or a module, or of the module that defines a class."""
    if type(definition) is types.FunctionType:
        return definition.__globals__
    if not issubclass(type(definition), types.ModuleType):
        name = str(getattr(definition, "__module__", None))
        if not issubclass(type(definition := sys.modules.get(name)), types.ModuleType):
            return {"__name__": name}
    return object.__getattribute__(definition, "__dict__")  # type: ignore[no-any-return]  # `vars` would load a lazy module


def label_of(line: Location) -> str:
    """A comment for the end of a generated line."""
    return _printable(f"  # {os.path.basename(line.file)}:{line.line}")


def _printable(text: str) -> str:
    """Nothing in it can end a comment."""
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def _beside_origin(line: str, origin: Location | None) -> str:
    """A traceback shows a line alone, so each has its label, and the user's own words."""
    for own in users_lines(origin)[:1]:
        return f"{line.removesuffix(label_of(own))}{label_of(own)}: {_printable(own.text())}"
    return line


def register_source(name: str, text: str, origins: dict[int, Location]) -> str:
    """Make generated source visible to tracebacks, debuggers and the front end. Returns its file name."""
    file = f"{_GENERATED}{name} {next(_serial)}>"
    numbered = enumerate(text.removesuffix("\n").split("\n"), 1)
    lines = [f"{_beside_origin(line, origins.get(number))}\n" for number, line in numbered]
    linecache.cache[file] = (len(text), None, lines, file)
    _line_origins[file] = origins
    return file


def origin_of(generated: Location) -> Location | None:
    return _line_origins.get(generated.file, {}).get(generated.line)


def users_lines(location: Location | None) -> list[Location]:
    """The chain of `location`, innermost first, with generated lines traced back to what the user wrote."""
    lines: list[Location] = []
    for link in location.chain() if location else ():
        if is_generated(link.file):
            lines += users_lines(origin_of(link))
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


def _place(line: Location) -> object:
    return line.file, line.line, line.function, line.columns


def note_generator(lines: Iterable[Location | None], is_adapter: bool) -> None:
    """These lines of a generator are compiled with nothing to stop a StopIteration at its edge."""
    _generator_lines.update({_place(line): is_adapter for line in lines if line})


def _compiled_lines(location: Location | None) -> Iterable[Location]:
    """Those that generated code stands for, innermost first."""
    origin = origin_of(location) if location else None
    for link in origin.chain() if origin else ():
        yield from _compiled_lines(link) if is_generated(link.file) else [link]


def _in_place_of_stop(entries: list[types.TracebackType]) -> Exception | None:
    """What to raise for a StopIteration that has left a generator."""
    places = [_location(entry) for entry in reversed(entries)]
    keys = (_place(line) for place in places for line in _compiled_lines(place))
    is_adapter = next((_generator_lines[key] for key in keys if key in _generator_lines), None)
    if is_adapter is None:
        return None
    where = chain_of([line for place in places for line in users_lines(place)][:_LONGEST_CHAIN])
    if not is_adapter:
        return with_users_line(escaped(), where)
    return StadtError(
        "this StopIteration would end the map, filter or other iterator that called the function",
        "Write a loop with break, or a generator that returns.",
        where,
    )


def _one_for_each_package(lines: list[Location]) -> list[Location]:
    """Of lines that are innermost first, the first in each package, outermost first."""
    firsts: dict[str | None, Location] = {}
    for line in lines:
        firsts.setdefault(_installed_package(line.file), line)
    return [*firsts.values()][::-1]


def _running_users_line() -> list[Location]:
    places = (Location(f.f_code.co_filename, line, f.f_code.co_name) for f, line in walk_stack(None))
    lines = (line for place in places for line in users_lines(place) if not is_library(line.file))
    return [*itertools.islice(lines, 1)]


def locate_refusal(error: StadtError, fallback: Location | None, entered: Location | None) -> list[Location]:
    """Give it the user's lines, and return those of libraries that ran below them, innermost first.

    `entered` is the line of a library's function that was refused before it ran.
    """
    entries = list(_entries(error.__traceback__))
    _hide_driver(entries, everywhere=True)
    known = error.args[2].chain() if is_located(error) else []
    if not all(is_library(line.file) for line in known):
        return []
    lines = known + [line for entry in reversed(entries) for line in users_lines(_location(entry))]
    inside = list(itertools.takewhile(lambda line: is_library(line.file), lines))
    if own := lines[len(inside) :] or ([fallback] if fallback and not is_library(fallback.file) else []):
        shown = _one_for_each_package([entered, *inside] if entered else inside)
        relocate(error, chain_of(own[:_LONGEST_CHAIN]), shown)
    else:  # the function is itself a library's
        own = lines[: _LONGEST_CHAIN - 1] or ([fallback] if fallback else [])
        relocate(error, chain_of(own + _running_users_line()) if own else None, [entered] if entered and lines else [])
    return inside


def attribute_to_user(error: BaseException) -> None:
    """Put the user's lines into the traceback of an exception that is no refusal.

    For a StopIteration that a generator would not have let out, this raises another error.
    """
    entries = list(_entries(error.__traceback__))
    if isinstance(error, StopIteration) and (other := _in_place_of_stop(entries)):
        raise other from error
    _hide_driver(entries, everywhere=False)
    for entry in list(_entries(error.__traceback__)):
        if is_generated(entry.tb_frame.f_code.co_filename) and not _is_stand_in(entry.tb_next):
            for line in users_lines(_location(entry)):
                entry.tb_next = _stand_in(line, entry.tb_next)


def _hide_driver(entries: list[types.TracebackType], everywhere: bool) -> None:
    """Unlink stadt's frames on the way to the user's code. Any after that stay, since they may be at fault."""
    is_own = [entry.tb_frame.f_code.co_filename.startswith(_PACKAGE) for entry in entries]
    last = len(entries) if everywhere else max((k for k, entry in enumerate(entries) if _is_users(entry)), default=0)
    kept = [entry for k, entry in enumerate(entries) if not (is_own[k] and 0 < k < last)]
    for entry, following in itertools.zip_longest(kept, kept[1:]):
        entry.tb_next = following


def _is_users(entry: types.TracebackType) -> bool:
    file = entry.tb_frame.f_code.co_filename
    return is_generated(file) or not (is_ours(file) or is_library(file))


def with_users_line(error: _Error, location: Location | None) -> _Error:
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
