"""The error that stadt raises, and the source locations that it names."""

from __future__ import annotations

import linecache
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Location:
    """A line of source, and the call through which the compiler reached it."""

    file: str
    line: int
    function: str
    caller: Location | None = None
    columns: tuple[int, int | None] | None = field(default=None, compare=False)  # in bytes; no end if on a later line

    def called_from(self, caller: Location | None) -> Location:
        if caller is None:
            return self
        outer = self.caller.called_from(caller) if self.caller else caller
        return Location(self.file, self.line, self.function, outer, self.columns)

    def chain(self) -> list[Location]:
        """This line and then its callers, innermost first."""
        return [self, *self.caller.chain()] if self.caller else [self]

    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip().replace("\t", " ")

    def carets(self) -> str:
        """What to print under `text` to point at the operation, or nothing if its place is not known."""
        whole = linecache.getline(self.file, self.line).rstrip().encode()
        if self.columns is None or not whole:
            return ""
        start, end = self.columns
        before, marked = whole[:start].lstrip(), whole[start:end]
        return " " * _width(before) + "^" * _width(marked) if marked else ""


def _width(text: bytes) -> int:
    letters = (letter for letter in text.decode(errors="ignore") if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in letters)


class StadtError(Exception):
    """A refusal: stadt cannot give a derivative that it knows to be right."""

    def __init__(self, cause: str, remedy: str = "", location: Location | None = None) -> None:
        super().__init__(cause, remedy, location)
        self._cause, self._remedy, self._location = cause, remedy, location
        self._inside: tuple[Location, ...] = ()

    def __str__(self) -> str:
        if self._location is None:
            return f"{self._cause}\n{self._remedy}".rstrip()
        here, *callers = self._location.chain()
        lines = [f"{here.file}:{here.line}: {self._cause}"]
        lines += [f"    {part}" for part in (here.text(), here.carets()) if part]
        others = [*(("called from", line) for line in callers), *(("inside", line) for line in self._inside)]
        for relation, line in others:
            lines.append(f"  {relation} {line.file}:{line.line}, in {line.function}")
            lines += [f"    {line.text()}"] if line.text() else []
        return "\n".join([*lines, self._remedy]).rstrip()


def is_located(error: StadtError) -> bool:
    return error._location is not None


def locate(error: StadtError, location: Location | None) -> None:
    """Give a line to a refusal that was raised where none was known."""
    if not is_located(error):
        relocate(error, location, ())


def relocate(error: StadtError, location: Location | None, inside: Sequence[Location]) -> None:
    """`inside` are the libraries' lines that `location` led to, outermost first."""
    error._location, error._inside = location, tuple(inside)
    error.args = (error._cause, error._remedy, location)


def advise(error: StadtError, remedy: str) -> None:
    """Add another way out."""
    error._remedy = f"{error._remedy}\n{remedy}".strip()
    error.args = (error._cause, error._remedy, error._location)
