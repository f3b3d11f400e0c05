"""Notices a function or method that is replaced while compiled code, which has inlined it, is running."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from stadt.errors import StadtError
from stadt.runtime.language import MISSING


class Bindings:
    """Names in modules and classes, with what each stood for while compiling."""

    _is_code = _holds_only_code = True

    def __init__(self) -> None:
        self.entries: list[tuple[Mapping[str, Any], str, Any]] = []

    def add(self, table: Mapping[str, Any], name: str) -> None:
        found = table.get(name, MISSING)
        if found is MISSING or not any(name == other and found is value for _, other, value in self.entries):
            self.entries.append((table, name, found))


def require_unpatched(bindings: Bindings) -> None:
    for table, name, value in bindings.entries:
        if table.get(name, MISSING) is not value:
            raise StadtError(
                f"{name} was replaced during this call, by code that stadt did not compile",
                "Patch it in a `with` statement, or before the call.",
            )
