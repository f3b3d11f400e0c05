"""The text of a compiler stage, which a notebook or a terminal shows highlighted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from stadt.errors import Location


def highlighted(text: str, formatter: str, language: str = "python", **options: Any) -> str:
    import pygments  # not at the top: only a listing that is looked at needs it
    from pygments.formatters import get_formatter_by_name
    from pygments.lexers import get_lexer_by_name

    lexer = get_lexer_by_name(language, stripnl=False)
    return str(pygments.highlight(text, lexer, get_formatter_by_name(formatter, **options)))


class Text(str):
    """A string like any other, which IPython shows as its lines."""

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))


class Listing(Text):
    """Code. `origins` gives the line that each of its own came from, where that is known."""

    origins: Mapping[int, Location]
    language: str

    def __new__(cls, text: str, origins: Mapping[int, Location] | None = None, language: str = "python") -> Listing:
        listing = super().__new__(cls, text)
        listing.origins, listing.language = origins or {}, language
        return listing

    def _repr_html_(self) -> str:
        return highlighted(self, "html", self.language, noclasses=True, prestyles="color: black; padding: 0.5em")


def joined(parts: Iterable[Listing], language: str = "python") -> Listing:
    """One after another, with two blank lines between."""
    text, origins = "", dict[int, Location]()
    for part in parts:
        text += "\n\n" if text else ""
        before = text.count("\n")
        origins.update({before + number: location for number, location in part.origins.items()})
        text += part
    return Listing(text, origins, language)
