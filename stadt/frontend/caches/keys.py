"""Which stores keep the key that a test compares with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from stadt.frontend.caches.flow import Flow
from stadt.frontend.caches.stores import Kind, Store
from stadt.ir.nodes import Value

KEEPING = (Kind.COPY, Kind.RESULT, Kind.APPEND)
Keys = dict[str, frozenset[str]]  # each name on one side, with those on the other


def keys_of(flow: Flow, sides: Sequence[Value]) -> Keys:
    places = [flow.places_in(side) for side in sides]
    keys: Keys = {}
    for k, own in enumerate(places):
        others = [place for j, side in enumerate(places) if j != k for place in side]
        names = (name for place in own if place.path and not any(map(place.is_alike, others)) for name in place.names)
        keys.update(dict.fromkeys(names, frozenset(place.name for place in others)))
    return keys


def kept(stores: Iterable[Store], keys: Keys) -> frozenset[str]:
    """The keys that are given the other side of their comparison."""
    keeping = (store for store in stores if store.name in keys and store.kind in KEEPING)
    return frozenset(s.name for s in keeping if s.is_passed_in or s.inputs & keys[s.name] or not keys[s.name])


def uses_old_key(flow: Flow, stores: list[Store], keys: Keys) -> bool:
    names = kept(stores, keys)
    replaced = min((flow.order[store.step.call] for store in stores if store.name in names), default=-1)
    results = (store.value for store in stores if store.kind is Kind.RESULT and store.value)
    reads = (part for result in results for part in flow.history(result) if part in flow.steps)
    return any(
        (place := flow.place(part)) and place.name in names and flow.order[flow.steps[part].call] < replaced
        for part in reads
    )
