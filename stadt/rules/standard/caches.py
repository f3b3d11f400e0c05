"""What the marks on a user's caches stand for. Each asks nothing more once it finds no active number."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.references import MOVERS, OBSERVERS
from stadt.rules.standard.deferred import is_active
from stadt.runtime.caches import keys, marks, provenance, tables
from stadt.runtime.language import Marker, cached_results

SEEN = Marker("caches")  # the ledger keeps a table for it, as for an `lru_cache`

MOVERS.update([marks.digest, provenance.numbers_in, keys.doubts, tables.doubts, tables.entries, tables.hits])
MOVERS.update([keys.note_miss, keys.note_refreshed, tables.note_asked, tables.evict, tables.require_same_entries])
MOVERS.add(keys.require_no_cache)
OBSERVERS.update(dict.fromkeys([keys.must_miss, keys.is_tie, tables.is_point, keys.is_first_use], bool))
OBSERVERS.update(dict.fromkeys([provenance.agree, keys.is_among, tables.may_hold_floats], bool))


def compared(
    site: Any,
    same: bool,
    is_noted: bool,
    owner: Any,
    outcome: Any,
    tolerance: Any,
    inputs: Any,
    a: Any,
    b: Any,
    *sources: Any,
) -> Any:
    is_hit = np.any(outcome == same)
    if not (is_noted or is_hit):
        return outcome
    seen = cached_results(SEEN)
    if is_hit:
        active_sides = is_active(a) + is_active(b)
        if active_sides != 1 and not _is_in_doubt([keys.doubts(seen, site, owner, a, b, *sources)]):
            return outcome
        if not keys.must_miss(seen, site, owner, outcome, tolerance, inputs, a, b, active_sides):
            return outcome
        outcome = outcome & False if same else outcome | True
    keys.note_miss(seen, site, owner, inputs, *sources)
    return outcome


def _is_in_doubt(doubts: list[list[Any]]) -> bool:
    for numbers in doubts:  # noqa: SIM110
        if not (numbers and is_active(numbers)):
            return False
    return True


def suspected(site: Any, a: Any, b: Any) -> None:
    if keys.is_among(a, b):
        keys.require_no_cache(cached_results(SEEN), site, is_active(a) + is_active(b))


def recurring(outcome: Any, same: bool, first: Any, a: Any, b: Any) -> Any:
    is_repeat = np.shape(a) == np.shape(b) and np.all(a == b) and (first is None or np.any(a != first))
    return (not same) if is_repeat else bool(outcome)


def refreshed(site: Any, owner: Any, inputs: Any, *sources: Any) -> None:
    keys.note_refreshed(cached_results(SEEN), site, owner, inputs, *sources)


def looking_up(site: Any, holder: Any, key: Any, *sources: Any) -> None:
    seen = cached_results(SEEN)
    is_moving = is_active(provenance.numbers_in(key, True), *sources)
    if is_moving or seen:
        _look_up(seen, site, is_moving, holder, key, sources)


def _look_up(seen: Any, site: Any, is_moving: bool, holder: Any, key: Any, sources: tuple[Any, ...]) -> None:
    found = tables.entries(seen, is_moving, holder, key)
    for table, one in tables.hits(found):
        if _is_in_doubt(tables.doubts(seen, site, table, one, *sources)):
            tables.evict(seen, site, table, one)
    tables.note_asked(seen, found, is_moving, *sources)


def looking_up_exactly(site: Any, holder: Any, key: Any) -> None:
    """A whole number finds what an equal float has stored."""
    if tables.may_hold_floats(holder, key):
        looking_up(site, holder, key)


def filled() -> None:
    tables.require_same_entries(cached_results(SEEN))


def recomputed(instance: Any, descriptor: Any, held: Any) -> Any:
    """A `cached_property` of a differentiated argument, as a function of its fields if it still is one."""
    result = descriptor.func(instance)
    result = result if provenance.agree(held, result) else held
    object.__setattr__(instance, descriptor.attrname, result)
    return result


def cached_property(instance: Any, descriptor: Any) -> Any:
    """A value that is active before this call has computed it came with a differentiated argument."""
    entries, name = vars(instance), descriptor.attrname
    is_held = name in entries
    if not is_held:
        entries[name] = descriptor.func(instance)
    result = entries[name]
    if is_active(result) and keys.is_first_use(cached_results(SEEN), instance, name) and is_held:
        return recomputed(instance, descriptor, result)
    return result
