"""Tells a function that uses lists, dicts or attributes as scratch space from one that keeps a history in them.

The first kind can be searched without its stores, since its last call leaves all that there is to see of them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from stadt.ir.nodes import Value
from stadt.ir.traverse import free_values
from stadt.runtime.ledger import Ledger
from stadt.specialise.builder import PACKED, Contents, Scope
from stadt.specialise.control.outlining import reachable
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.staging import call_inline

_MOST_COPIES = 6


def has_room(s: Specialiser) -> bool:
    """Scratch lists tend to grow between searches, as a bootstrap's do, and each length takes seconds to compile."""
    versions = s.ledger.versions.values() if isinstance(s.ledger, Ledger) else ()
    return max([s.storing_searches, *map(len, versions)]) < _MOST_COPIES


def only_overwrites(
    s: Specialiser, function: Value, args: Sequence[Value], changes: Mapping[Value, tuple[Contents, Contents]]
) -> bool:
    """Whether a call, which makes these `changes`, replaces the same items every time without looking at them.

    It is specialised once more, with values in those places of which nothing is known.
    """
    if not all(before.has_form_of(after) and before.maker is not PACKED for before, after in changes.values()):
        return False
    s.storing_searches += 1
    stale, was = set[Value](), (s.heap.forgotten, s.is_stuck, s.obstacle)
    with s.inside(Scope(rehearses=True)) as scope:
        for holder, (before, after) in changes.items():
            items = [old if old is new else Value() for old, new in zip(before.values, after.values)]
            stale.update(set(items).difference(before.values))
            s.hold(holder, before.with_values(items))
        result = call_inline(s, function, args, {})
        used = {*free_values(tuple(scope.operations)), *reachable(s, [result, *scope.saved])}
    again = s.undo_changes(scope)
    s.heap.forgotten, s.is_stuck, s.obstacle = was
    return stale.isdisjoint(used) and again.keys() == changes.keys()
