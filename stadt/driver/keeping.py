"""Finds the objects whose `__lt__`, `__repr__` or `__hash__` may keep a number that it computes."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stadt.errors import StadtError
from stadt.rules.asking import ASKING, Asking
from stadt.rules.references import moves
from stadt.runtime.ledger import Ledger, is_inexact
from stadt.runtime.mentions import Mentions, usage_of
from stadt.runtime.origins import is_library, is_ours
from stadt.runtime.reach import is_users
from stadt.runtime.structure import attributes_of, is_plain_class

_PLAIN = frozenset({int, float, bool, str, complex, type(None), np.float64, np.int64, np.ndarray})
_CHANGING = frozenset({"append", "extend", "insert", "add", "update", "setdefault", "setattr", "__setattr__"})
_DEEPEST = 4


def _examples(values: Sequence[Any], first_only: bool, depth: int = 0) -> Iterator[Any]:
    """One object of each class of the user's, among `values` and in the containers there."""
    for cls in set(map(type, values)) - _PLAIN:
        alike: list[Any] = [value for value in values if type(value) is cls]
        if is_users(cls.__module__):
            yield alike[0]
        elif cls is slice:
            yield from _examples([bound for s in alike for bound in (s.start, s.stop, s.step)], first_only, depth)
        elif issubclass(cls, (list, tuple, dict, set)) and depth < _DEEPEST:
            parts = [[*v, *v.values()] if cls is dict else v[:1] if first_only and cls is list else v for v in alike]
            yield from _examples([item for part in parts for item in part], first_only, depth + 1)


def _keeps(found: Any) -> bool:
    if not isinstance(found, types.FunctionType):
        return isinstance(found, functools.cached_property)
    code = found.__code__
    if is_library(code.co_filename) or is_ours(code.co_filename):
        return False
    usage = usage_of(code)
    return usage.stores or not _CHANGING.isdisjoint(usage.attributes | usage.variables)


def may_keep(ledger: Ledger, asking: Asking, args: Sequence[Any]) -> bool:
    for example in _examples(args[asking.span], asking.is_logarithmic):
        key = type(example), asking.methods
        if key not in ledger.keeping:
            ledger.keeping[key] = any(map(_keeps, Mentions([example], special=asking.methods).found.values()))
        if ledger.keeping[key]:
            return True
    return False


def _held(holders: list[Any]) -> dict[int, Any]:
    parts = (attributes_of(h).values() if is_plain_class(h.__class__) else gc.get_referents(h) for h in holders)
    return {id(value): value for part in parts for value in part}


def _has_floats(value: Any, depth: int = 0) -> bool:
    if is_inexact(value) or not (isinstance(value, (list, tuple, dict)) or is_plain_class(value.__class__)):
        return is_inexact(value)
    return depth < _DEEPEST and any(_has_floats(part, depth + 1) for part in _held([value]).values())


@moves
def call_watching(function: Any, /, *args: Any, **keywords: Any) -> Any:
    found = Mentions(args[ASKING[function].span], special=ASKING[function].methods).found.values()
    holders = [
        item for item in found if isinstance(item, (list, dict, types.CellType)) or is_plain_class(item.__class__)
    ]
    before = _held(holders)
    result = function(*args, **keywords)
    if any(key not in before and _has_floats(value) for key, value in _held(holders).items()):
        raise StadtError(
            "a method that compares, prints or hashes an object has kept a number, which would lose its derivative",
            "Compute that number (read the cached property, say) on a line before this one.",
        )
    return result
