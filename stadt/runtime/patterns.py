"""The tests that `match` patterns lower to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def is_sequence(subject: Any) -> bool:
    return isinstance(subject, Sequence) and not isinstance(subject, (str, bytes, bytearray))


def is_mapping(subject: Any) -> bool:
    return isinstance(subject, Mapping)


def positional_field(subject: Any, cls: Any, position: int, missing: Any) -> Any:
    if not hasattr(cls, "__match_args__") and issubclass(cls, _MATCH_THEMSELVES) and position == 0:
        return subject
    names = getattr(cls, "__match_args__", ())
    if position >= len(names):
        raise TypeError(f"{cls.__name__}() accepts {len(names)} positional sub-patterns")
    return getattr(subject, names[position], missing)


def other_entries(subject: Any, keys: tuple[Any, ...]) -> dict[Any, Any]:
    return {key: subject[key] for key in subject if key not in keys}
