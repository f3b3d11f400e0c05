"""Syntax trees as text. This is the only module that knows astor.

astor cannot print `match` or, on Python 3.14, f-strings. Neither survives the front end.
"""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator, Mapping

from stadt.errors import Location
from stadt.runtime.origins import label_of, users_lines

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # it names node classes that are deprecated from 3.12
    import astor


class _Generator(astor.SourceGenerator):  # type: ignore[misc]
    def visit_Constant(self, node: ast.Constant) -> None:
        self.write("..." if node.value is ... else repr(node.value))


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        yield statement
        yield from _statements(getattr(statement, "body", []))
        yield from _statements(getattr(statement, "orelse", []))


def to_source(body: list[ast.stmt], origins: Mapping[ast.stmt, Location | None]) -> tuple[str, dict[int, Location]]:
    """The text, with a comment wherever the user's line changes, and the origin of each line."""
    text: str = astor.to_source(ast.Module(body, []), source_generator_class=_Generator, pretty_source="".join)
    lines, by_line, previous = text.split("\n"), {}, None
    for original, printed in zip(_statements(body), _statements(ast.parse(text).body), strict=True):
        location = origins.get(original)
        if location is None:
            continue
        by_line[printed.lineno] = location
        for line in users_lines(location)[:1]:
            if (line.file, line.line) != previous:
                lines[printed.lineno - 1] += label_of(line)
            previous = line.file, line.line
    return "\n".join(lines), by_line
