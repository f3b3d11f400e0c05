"""Caches that look their argument up in a table."""

from __future__ import annotations

import types
from collections import ChainMap, OrderedDict, deque
from collections.abc import Hashable, Iterator, MutableMapping
from dataclasses import dataclass
from itertools import filterfalse, takewhile
from typing import Any

from stadt.errors import StadtError
from stadt.runtime.caches.marks import EMPTY_IT, GO_AROUND_IT, Lookup, Seen, Verdict, count_repeat
from stadt.runtime.caches.provenance import DEEPEST, Provenance, agree, names_a_point, numbers_in
from stadt.runtime.structure import attributes_of, is_plain_class

_LONGEST_REORDERED = 256


@dataclass
class _Asked:
    """What this call has last looked one entry up for."""

    table: Any
    key: Any
    own: Provenance
    sources: Provenance
    is_active: bool
    _holds_only_code = True


@dataclass(frozen=True)
class _Evicted:
    table: dict[Any, Any]
    key: Any
    entry: Any
    earlier: set[Any] | None  # the keys before it
    remedy: str
    _holds_only_code = True


class _Probe:
    """Stands for a key, and notes the one that a table holds with its hash."""

    __array_ufunc__ = None  # so that a NumPy scalar leaves the comparison to it

    def __init__(self, key: Any) -> None:
        self.key = key
        self.held: Any = None

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        self.held = other
        return False


def _tables(holder: Any, depth: int = DEEPEST) -> Iterator[Any]:
    parts: list[Any] = []
    cls: Any = type(holder)
    if isinstance(holder, (dict, set, list, deque)):
        yield from [holder] if isinstance(holder, dict) or depth == DEEPEST else []
    elif cls is tuple and depth == DEEPEST:
        parts = list(holder)
    elif isinstance(holder, (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)):
        parts = [holder.__self__]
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


def _is_hashable(key: Any) -> bool:
    return all(map(_is_hashable, key)) if isinstance(key, tuple) else isinstance(key, Hashable)


def _entry(table: Any, key: Any) -> Hashable:
    return id(table), key if _is_hashable(key) else repr(key)


def entries(seen: Seen, is_active: bool, holder: Any, key: Any) -> list[tuple[Any, Any]]:
    """Each table and key that a lookup could mean. A constant key matters only where an active one has been."""
    if not (_is_hashable(key) or isinstance(key, set) or isinstance(holder, (list, deque))):
        return []
    keys, found = list(key) if isinstance(key, set) else [key], [*{id(t): t for t in _tables(holder)}.values()]
    if isinstance(key, str) and not isinstance(holder, (dict, type)) and hasattr(holder, "__dict__"):
        found.append(vars(holder))
    return [(table, one) for table in found for one in keys if is_active or _entry(table, one) in seen]


def _has(table: Any, key: Any) -> bool:
    return dict.__contains__(table, key) if isinstance(table, dict) else key in table


def _held_key(table: Any, key: Any) -> Any:
    """The key in `table` that equals `key`, or None if the user's own `__eq__` would have to be asked."""
    if isinstance(table, (list, deque)):
        return table[table.index(key)]
    if not all(isinstance(part, (int, str, bytes)) or numbers_in(part, depth=0) for part in _leaves(key)):
        return None
    _has(table, probe := _Probe(key))
    return probe.held


def may_hold_floats(holder: Any, key: Any) -> bool:
    """Whether the key that equals this one, which has no float, may have some."""
    tables = (table for table, _ in entries({}, True, holder, key) if _has(table, key))
    return any(numbers_in(_held_key(table, key)) for table in tables)


def _leaves(key: Any) -> list[Any]:
    return [leaf for part in key for leaf in _leaves(part)] if isinstance(key, tuple) else [key]


def doubts(seen: Seen, site: Lookup, table: Any, key: Any, *sources: Any) -> list[list[Any]]:
    """Lists of numbers. A hit has the right derivative if one of the lists is constant."""
    asked, own = seen.get(_entry(table, key)), Provenance(key)
    if not _has(table, key):
        return [[]]
    if asked is None:
        is_own = own.numbers and not site.is_digest and (held := _held_key(table, key)) is not None
        return [[*own.numbers, *sources], *([own.doubts(Provenance(held))] if is_own else [])]
    if site.is_coarse or (not site.is_fixed and (key is asked.key or not names_a_point((key, asked.key)))):
        return [[]]
    is_traced = sources and not asked.sources.is_opaque
    by_sources = [asked.sources.doubts(Provenance(*sources, apart_from=table))] if is_traced else []
    by_key = [] if sources and (site.is_digest or names_a_point(own.exact)) else [asked.own.doubts(own)]
    by_entry = [numbers_in(dict.__getitem__(table, key))] if asked.is_active and isinstance(table, dict) else []
    return sorted([*by_sources, *by_key, *by_entry], key=len)


def hits(found: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [(table, key) for table, key in found if _has(table, key)]


def note_asked(seen: Seen, found: list[tuple[Any, Any]], is_active: bool, *sources: Any) -> None:
    """A callee that is handed the key knows less of it than its caller has noted."""
    whole = Provenance(*sources) if sources and len(found) > 1 else None  # an object may have hundreds of tables
    for table, key in found:
        asked = seen.get(_entry(table, key))
        if sources or asked is None or asked.key is not key:
            behind = whole if whole and not numbers_in(table) else Provenance(*sources or [key], apart_from=table)
            seen[_entry(table, key)] = _Asked(table, key, Provenance(key), behind, is_active)


def _keys_before(table: dict[Any, Any], key: Any) -> set[Any] | None:
    """None if its order is not kept: a hit moves the key of an `OrderedDict` too, and a long table takes too long."""
    if isinstance(table, OrderedDict) or len(table) > _LONGEST_REORDERED:
        return None
    return set(takewhile(lambda other: other not in {key}, table))


def _put_back_in_place(table: dict[Any, Any], key: Any, earlier: set[Any] | None) -> None:
    if earlier is not None:
        for later in [*filterfalse({*earlier, key}.__contains__, table)]:
            dict.__setitem__(table, later, dict.pop(table, later))


def is_point(site: Lookup, key: Any) -> bool:
    return names_a_point(key) and (site.is_digest or bool(numbers_in(key, by_value=True)))


def evict(seen: Seen, site: Lookup, table: Any, key: Any) -> None:
    """Make the lookup that follows a miss."""
    if not (is_point(site, key) or site.verdict(()) is Verdict.BYPASS):
        return  # only a table that its own function fills is certain to get its entry back
    if isinstance(table, dict) and not numbers_in(dict.__getitem__(table, key)):
        return
    verdict, is_own = site.verdict_now(seen), _entry(table, key) in seen
    remedy = GO_AROUND_IT if is_own else EMPTY_IT
    if verdict in (Verdict.NO_CACHE, Verdict.UP_TO_CALLERS):
        return
    if verdict is not Verdict.BYPASS or isinstance(table, (list, deque)):
        if names_a_point(key):
            whose = "for an equal key, whose derivative may differ" if is_own else "by an earlier call, as a constant"
            advice = "" if isinstance(table, dict) else " Or keep the results in a dict, which stadt bypasses."
            raise StadtError(f"this table holds a result that was stored {whose}", remedy + advice)
    elif isinstance(table, set):
        table.discard(key)
    else:
        require_same_entries(seen)
        pending = seen.setdefault("evicted", [])
        if is_own and pending:
            count_repeat(seen, site)
        pending.append(_Evicted(table, key, dict.__getitem__(table, key), _keys_before(table, key), remedy))
        del table[key]


def require_same_entries(seen: Seen) -> None:
    """Refuse if what has replaced an evicted entry is not what a plain call would have found."""
    pending: list[_Evicted] = seen.get("evicted", [])
    for position in reversed(range(len(pending))):
        table, key = (old := pending[position]).table, old.key
        if dict.__contains__(table, key):
            del pending[position]
            _put_back_in_place(table, key, old.earlier)
            if agree(old.entry, dict.__getitem__(table, key)):
                continue
            table[key] = old.entry
            whose = "an earlier call stored, which has no derivative" if old.remedy is EMPTY_IT else "an equal key gave"
            raise StadtError(f"this table holds what {whose}, and computing it again gives other numbers", old.remedy)
