"""The marks on a user's caches, and what is done at one that a differentiated value meets.

What an earlier call stored has the right value but no derivative. So the call goes on as if the cache had been empty,
and is refused if that would give other numbers. `seen` is what one derivative call has found out so far.
"""

from __future__ import annotations

import dis
import enum
import sys
import traceback
import types
from collections import ChainMap, OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from itertools import filterfalse, takewhile
from typing import Any

import numpy as np

from stadt.errors import Location, StadtError
from stadt.runtime.ledger import is_inexact
from stadt.runtime.origins import is_generated, users_lines
from stadt.runtime.structure import attributes_of, contents_of, is_plain_class

LOOSEST = 1e-4  # a wider tolerance is a dead band or a skin, within which the result is meant to stand still
_DEEPEST, _LONGEST_REORDERED = 4, 256
_REMEDY = "Empty the cache before each gradient call, or make the object that holds it inside the function."
Seen = dict[Hashable, Any]


class Verdict(enum.Enum):
    NO_CACHE = enum.auto()
    BYPASS = enum.auto()
    REFUSE = enum.auto()  # a miss draws random numbers, or adds to what is there
    UP_TO_CALLERS = enum.auto()


class Keys(enum.Enum):
    """How a cache keeps its keys."""

    ONE = enum.auto()
    LISTED = enum.auto()  # each is an object of its own
    INDEXED = enum.auto()  # they may share an array, which is active as a whole once one of them is


class Site:
    """A test of sameness in the user's code."""

    _is_code = _holds_only_code = True
    __name__ = "cache_test"

    def __init__(self, same: bool, keys: Keys) -> None:
        self.same = same  # its outcome when the sides are the same
        self.keys = keys

    def verdict(self, lines: Sequence[Location]) -> Verdict:
        """`lines` are the test's own and then its callers', as far as they are known."""
        raise NotImplementedError


def compared(site: Site, owner: Any, outcome: Any, tolerance: Any, a: Any, b: Any, *sources: Any) -> Any:
    """Marks the `outcome` of comparing `a` with `b`, which come from `sources` and from a key that `owner` keeps."""
    return outcome


def refreshed(site: Site, owner: Any, *sources: Any) -> None:
    """Marks the store of a new key."""


def looking_up(holder: Any, key: Any, *sources: Any) -> None:
    """Marks the lookup of a key that comes from `sources`, in a table that `holder` is or keeps."""


def asking(site: Site, holder: Any, key: Any, *sources: Any) -> None:
    """The same, for a lookup whose answer goes to a caller that may fill the table."""


def indexing(holder: Any, key: Any, *sources: Any) -> None:
    """The same, for a subscript of what may be a table that fills itself."""


def fills_itself(cls: type) -> bool:
    """Whether `cls` is a dict whose `__missing__` stores."""
    missing = getattr(cls, "__missing__", None) if issubclass(cls, dict) else None
    return isinstance(missing, types.FunctionType) and dis.opmap["STORE_SUBSCR"] in missing.__code__.co_code[::2]


def filled(holder: Any, key: Any, *sources: Any) -> None:
    """Marks the store of that key's entry."""


def digest(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Marks a call whose result is only a key, and so needs no derivative."""
    return function(*args, **keywords)


def _parts(value: Any) -> list[Any]:
    contents = (dict(enumerate(value)), {}) if isinstance(value, (set, frozenset)) else contents_of(value)
    return [part for table in contents or () for part in table.values()]


def numbers_in(value: Any, by_value: bool = False, depth: int = _DEEPEST) -> list[Any]:
    """Its floats and arrays of them. If `by_value`, only those that `==` looks at."""
    if is_inexact(value):
        return [value]
    cls: Any = type(value)
    if not depth or (by_value and cls.__eq__ is object.__eq__):
        return []
    return [number for part in _parts(value) for number in numbers_in(part, by_value, depth - 1)]


def _running_lines() -> list[Location]:
    frames = ((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
    places = (Location(code.co_filename, line, code.co_name) for code, line in frames if is_generated(code.co_filename))
    return [line for place in places for line in users_lines(place)]


def _verdict(site: Site) -> Verdict:
    verdict = site.verdict(())
    return site.verdict(_running_lines()) if verdict is Verdict.UP_TO_CALLERS else verdict


def is_filled_by_caller(site: Site) -> bool:
    return _verdict(site) is Verdict.BYPASS


def _tells_points_apart(key: Any) -> bool:
    """A small integer names a cell or a mode, and an object that is compared by identity names itself."""
    if isinstance(key, (tuple, list)):
        return any(map(_tells_points_apart, key))
    if isinstance(key, (int, np.integer)):
        return abs(int(key)) * LOOSEST > 1
    return isinstance(key, (str, bytes)) or bool(numbers_in(key, by_value=True))


def _is_tight(tolerance: Any, value: Any) -> bool:
    if tolerance is None or np.all(tolerance <= LOOSEST):
        return True
    return any(np.all(tolerance <= LOOSEST * np.max(abs(number))) for number in numbers_in(value) if np.size(number))


def note_refreshed(seen: Seen, site: Site, owner: Any) -> None:
    seen[site, id(owner)] = owner


def must_miss(seen: Seen, site: Site, owner: Any, outcome: Any, tolerance: Any, a: Any, active_sides: int) -> bool:
    """Whether a test that found something the same may have been answered by an earlier call.

    With one active side it has been. Otherwise the key is a digest, or a part of a differentiated argument, and
    is trusted once this call has stored it.
    """
    is_refreshed = site.keys is Keys.ONE and active_sides != 1 and (site, id(owner)) in seen
    is_trusted = is_refreshed or (site.keys is Keys.LISTED and active_sides == 2)
    if is_trusted or not _tells_points_apart(a) or not _is_tight(tolerance, a):
        return False
    verdict = _verdict(site)
    if verdict is Verdict.REFUSE and active_sides < 2 and np.all(outcome == site.same):
        raise StadtError(
            "this test finds what an earlier call stored, which has no derivative, "
            "and computing it again would draw random numbers or add to what is there",
            _REMEDY,
        )
    if verdict is Verdict.BYPASS:
        note_refreshed(seen, site, owner)
    return verdict is Verdict.BYPASS


class _Probe:
    """Stands for a key, and notes the equal one that a table holds."""

    __array_ufunc__ = None  # so that a NumPy scalar leaves the comparison to it

    def __init__(self, key: Any) -> None:
        self.key = key
        self.held: Any = None

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        self.held = other if other is self.key or other == self.key else self.held
        return False


def _tables(holder: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    parts: list[Any] = []
    cls: Any = type(holder)
    if isinstance(holder, (dict, set, list, deque)):
        yield from [holder] if isinstance(holder, dict) or depth == _DEEPEST else []
    elif isinstance(holder, types.FunctionType):
        cells = [cell.cell_contents for cell in holder.__closure__ or () if cell != types.CellType()]
        named = map(holder.__globals__.get, holder.__code__.co_names)
        parts = [part for part in (*cells, *named, *vars(holder).values()) if not callable(part)]
    elif isinstance(holder, ChainMap):
        parts = holder.maps
    elif not isinstance(holder, type) and is_plain_class(cls):
        shared = (part for base in cls.__mro__ for part in vars(base).values() if isinstance(part, dict))
        parts = [*attributes_of(holder).values(), *shared]
    for part in parts if depth else ():
        if isinstance(holder, MutableMapping) or not isinstance(part, types.FunctionType):
            yield from _tables(part, depth - 1)


def unseen_entries(seen: Seen, holder: Any, key: Any) -> list[tuple[Any, list[Any]]]:
    """Each table that has `key` before this call has looked it up there, with the numbers of the key that it holds."""
    if not isinstance(key, Hashable) and not isinstance(holder, (list, deque)):
        return []
    found = []
    for table in _tables(holder):
        entry = id(table), key if isinstance(key, Hashable) else repr(key)
        if entry not in seen:
            seen[entry], probe = table, _Probe(key)
            dict.__contains__(table, probe) if isinstance(table, dict) else table.__contains__(probe)
            if probe.held is not None and key in table:  # instances share keys that not all of them have
                found.append((table, numbers_in(probe.held, True)))
    return found


def _keys_before(table: dict[Any, Any], key: Any) -> set[Any] | None:
    """None if its order is not kept: a hit moves the key of an `OrderedDict` too, and a long table takes too long."""
    if isinstance(table, OrderedDict) or len(table) > _LONGEST_REORDERED:
        return None
    return set(takewhile(lambda other: other not in {key}, table))


def _put_back_in_place(table: dict[Any, Any], key: Any, earlier: set[Any] | None) -> None:
    if earlier is not None:
        for later in [*filterfalse({*earlier, key}.__contains__, table)]:
            dict.__setitem__(table, later, dict.pop(table, later))


def evict(seen: Seen, table: Any, key: Any) -> None:
    if isinstance(table, set):
        table.discard(key)
    elif not isinstance(table, dict):
        raise StadtError(
            "this list holds a key that an earlier call stored, so the result kept beside it has no derivative",
            f"{_REMEDY} Or keep the results in a dict, which stadt bypasses.",
        )
    elif numbers_in(entry := dict.__getitem__(table, key)):
        seen.setdefault("evicted", []).append((table, key, entry, _keys_before(table, key)))
        del table[key]


def _agree(old: Any, new: Any) -> bool:
    if np.shape(old) != np.shape(new):
        return False
    scale = np.max(abs(old[np.isfinite(old)] if np.ndim(old) else old), initial=1.0)
    return bool(np.all((abs(old - new) <= LOOSEST * scale) | (old == new) | ((old != old) & (new != new))))


def agree(old: Any, new: Any) -> bool:
    """Whether two results have the same numbers, as nearly as those of two keys that count as the same."""
    with np.errstate(invalid="ignore"):
        return all(map(_agree, numbers_in(old), numbers_in(new)))


def is_first_use(seen: Seen, instance: Any, name: str) -> bool:
    is_first = (id(instance), name) not in seen
    seen[id(instance), name] = instance
    return is_first


def require_same_entries(seen: Seen) -> None:
    """Refuse if what has replaced an evicted entry is not what a plain call would have found."""
    evicted = seen.get("evicted", [])
    for position in reversed(range(len(evicted))):
        table, key, entry, earlier = evicted[position]
        if dict.__contains__(table, key):
            del evicted[position]
            _put_back_in_place(table, key, earlier)
            if agree(entry, dict.__getitem__(table, key)):
                continue
            table[key] = entry
            raise StadtError(
                "this table holds what an earlier call stored, which has no derivative, "
                "and computing it again gives other numbers",
                _REMEDY,
            )
