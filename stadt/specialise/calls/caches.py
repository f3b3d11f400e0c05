"""Drops the marks on caches that hold no old state or meet no float, and expands the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stadt.ir import types
from stadt.ir.nodes import NONE, Value, constant
from stadt.rules.standard import caches as rules
from stadt.runtime import caches
from stadt.runtime.caches import Verdict
from stadt.runtime.origins import users_lines
from stadt.specialise.calls.intrinsics import expands

if TYPE_CHECKING:
    from stadt.specialise.specialiser import Specialiser


def _is_made_here(s: Specialiser, value: Value) -> bool:
    """A differentiated argument is virtual too, but what it holds is as old as any other state."""
    found = s.virtuals.get(value)
    return found is not None and not any(found is given for given, _, _ in s.remembered) and found.is_mutable


def _are_exact(values: Sequence[Value]) -> bool:
    return all(value.is_constant or types.is_inert(value.type) for value in values)


def _identity(s: Specialiser, owner: Value) -> Value:
    """Asking for that of a virtual object would make it real."""
    return NONE if owner in s.virtuals else owner


@expands(caches.compared)
def _compared(s: Specialiser, site: Value, owner: Value, outcome: Value, tolerance: Value, *values: Value) -> Value:
    verdict = site.constant.verdict(users_lines(s.location))
    if verdict is Verdict.UP_TO_CALLERS and s.ledger is None:
        return outcome
    if verdict is Verdict.NO_CACHE or _are_exact(values) or _is_made_here(s, owner) or outcome.is_constant:
        return outcome
    args = [site, constant(site.constant.same), _identity(s, owner), outcome, tolerance, *values]
    return s.inline_rule(rules.compared, args, {}) or outcome


@expands(caches.refreshed)
def _refreshed(s: Specialiser, site: Value, owner: Value, *sources: Value) -> Value | None:
    if _are_exact(sources) or owner in s.virtuals:
        return NONE
    return s.inline_rule(rules.refreshed, [site, owner, *sources], {})


@expands(caches.looking_up)
def _looking_up(s: Specialiser, holder: Value, *values: Value) -> Value | None:
    if _are_exact(values) or _is_made_here(s, holder) or types.is_numeric(holder.type):
        return NONE
    return s.inline_rule(rules.looking_up, [holder, *values], {})


@expands(caches.filled)
def _filled(s: Specialiser, holder: Value, *values: Value) -> Value | None:
    if _are_exact(values) or _is_made_here(s, holder) or types.is_numeric(holder.type):
        return NONE
    return s.inline_rule(rules.filled, [], {})
