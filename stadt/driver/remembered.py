"""Loads the expansion of the marks on caches, which leave the dispatcher nothing to check."""

from __future__ import annotations

from typing import Any

from stadt.specialise.calls import caches  # noqa: F401

LOOKUPS_BY_KEY: dict[Any, tuple[int, int]] = {}


def require_not_remembered(*args: Any) -> None:
    pass


require_own_entry = require_not_remembered
