"""One self-contained page, with the user's source beside the adjoint and their lines linked."""

from __future__ import annotations

import html
import inspect
import linecache
import os
import string
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

from stadt.driver.arguments import location_of
from stadt.errors import Location
from stadt.ir.listing import Listing, highlighted
from stadt.runtime.origins import users_lines

Place = tuple[str, int]


def _rows(text: str, first: int, keys: Sequence[list[str]]) -> str:
    """Pygments escapes the text, and closes its spans at the end of each line."""
    lines = highlighted(text, "html", nowrap=True).split("\n")
    row = '<div class="line" data-keys="{}"{}><span class="number">{}</span>{}</div>'
    return "\n".join(
        row.format(" ".join(own), ' tabindex="0"' * bool(own), number, line)
        for number, (line, own) in enumerate(zip(lines, keys), first)
    )


def _definition(location: Location) -> range:
    """The lines of the function that holds `location`, or that line alone in a lambda."""
    lines = linecache.getlines(location.file)
    opening = f"def {location.function}("
    starts = (k for k in range(location.line, 0, -1) if k <= len(lines) and lines[k - 1].lstrip().startswith(opening))
    start = next(starts, location.line)
    block = inspect.getblock(lines[start - 1 :])
    return range(start, max(start + len(block), location.line + 1))


def _excerpts(locations: Sequence[Location]) -> Iterator[tuple[str, range]]:
    """Each function once, in order of first use. One that lies inside another is shown as part of it."""
    spans = dict.fromkeys((location.file, _definition(location)) for location in dict.fromkeys(locations))
    for file, lines in spans:
        outer = (other for name, other in spans if name == file and other != lines)
        if not any(lines[0] in other and lines[-1] in other for other in outer):
            yield file, lines


def _source_pane(locations: Sequence[Location], keys: dict[Place, str]) -> Iterator[str]:
    previous = None
    for file, lines in _excerpts(locations):
        text = "".join(linecache.getline(file, number) for number in lines)
        linked = [[keys[file, number]] if (file, number) in keys else [] for number in lines]
        yield f"<h2>{html.escape(os.path.basename(file))}</h2>" if file != previous else "<br>"
        yield _rows(text, lines.start, linked)
        previous = file


def side_by_side(function: Any, listing: Listing, title: str, heading: str) -> str:
    """A line of the adjoint is linked to the user's line that it came from, and to the calls that led there."""
    chains = [users_lines(listing.origins.get(number)) for number in range(1, listing.count("\n") + 1)]
    locations = [line for line in (location_of(function), *(line for chain in chains for line in chain)) if line]
    places = dict.fromkeys((line.file, line.line) for chain in chains for line in chain)
    keys = {place: f"k{number}" for number, place in enumerate(places)}
    template = string.Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        title=html.escape(title),
        heading=html.escape(heading),
        source="\n".join(_source_pane(locations, keys)),
        adjoint=_rows(listing, 1, [[keys[line.file, line.line] for line in chain] for chain in chains]),
    )
