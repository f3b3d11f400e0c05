"""What the marks on a user's caches stand for. Each asks nothing more once it finds no active number."""

from __future__ import annotations

from typing import Any

import numpy as np

from stadt.rules.references import MOVERS, OBSERVERS
from stadt.rules.standard.deferred import is_active
from stadt.runtime import caches
from stadt.runtime.language import Marker, cached_results

_SEEN = Marker("caches")  # the ledger keeps a table for it, as for an `lru_cache`

MOVERS.update([caches.digest, caches.must_miss, caches.note_refreshed, caches.numbers_in])
MOVERS.update([caches.unseen_entries, caches.evict, caches.require_same_entries, caches.is_first_use])
OBSERVERS.update(dict.fromkeys([caches.agree, caches.is_filled_by_caller], bool))


def compared(site: Any, same: bool, owner: Any, outcome: Any, tolerance: Any, a: Any, b: Any, *sources: Any) -> Any:
    if np.any(outcome == same) and is_active(a, b, *sources):
        active_sides = is_active(a) + is_active(b)
        if caches.must_miss(cached_results(_SEEN), site, owner, outcome, tolerance, a, active_sides):
            return outcome & False if same else outcome | True
    return outcome


def refreshed(site: Any, owner: Any, *sources: Any) -> None:
    if is_active(*sources):
        caches.note_refreshed(cached_results(_SEEN), site, owner)


def looking_up(holder: Any, key: Any, *sources: Any) -> None:
    if is_active(caches.numbers_in(key, True), *sources):
        seen = cached_results(_SEEN)
        for table, held in caches.unseen_entries(seen, holder, key):
            if not is_active(held):
                caches.evict(seen, table, key)


def asking(site: Any, holder: Any, key: Any, *sources: Any) -> None:
    if is_active(caches.numbers_in(key, True), *sources) and caches.is_filled_by_caller(site):
        looking_up(holder, key, *sources)


def filled() -> None:
    caches.require_same_entries(cached_results(_SEEN))


def recomputed(instance: Any, descriptor: Any, held: Any) -> Any:
    """A `cached_property` of a differentiated argument, as a function of its fields if it still is one."""
    result = descriptor.func(instance)
    result = result if caches.agree(held, result) else held
    object.__setattr__(instance, descriptor.attrname, result)
    return result


def cached_property(instance: Any, descriptor: Any) -> Any:
    """A value that is active before this call has computed it came with a differentiated argument."""
    entries, name = vars(instance), descriptor.attrname
    is_held = name in entries
    if not is_held:
        entries[name] = descriptor.func(instance)
    result = entries[name]
    if is_active(result) and caches.is_first_use(cached_results(_SEEN), instance, name) and is_held:
        return recomputed(instance, descriptor, result)
    return result
