"""Drops the marks on caches that hold no old state or meet no float, and expands the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stadt.frontend.caches.stores import can_recompute
from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.rules.standard import caches as rules
from stadt.runtime import caches
from stadt.runtime.caches import Verdict
from stadt.runtime.origins import users_lines
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import Argument


def _is_given(s: Context, value: Value) -> bool:
    """A differentiated argument is virtual too, but no line has made it, and what it holds is old."""
    return value in s.virtuals and s.virtuals[value].location is None


def _is_made_here(s: Context, value: Value, depth: int = 4) -> bool:
    """Whether `value` is an object of this call's that leads to no other."""
    if value not in s.virtuals or _is_given(s, value) or not depth:
        return False
    parts = (part for part in s.virtuals[value].contents.values if not types.is_numeric(part.type))
    return all(types.is_inert(part.type) or _is_made_here(s, part, depth - 1) for part in parts)


def _is_loaded(s: Context, value: Value) -> bool:
    return any(value in load.results for load in s.witnesses.loads)


def _are_exact(values: Sequence[Value]) -> bool:
    return all(value.is_constant or types.is_inert(value.type) for value in values)


def _is_data(s: Context, value: Value, depth: int = 6) -> bool:
    if _are_exact([value]):
        return True
    if isinstance(value.type, types.Record) and value in s.virtuals:
        return all(_is_data(s, part, depth) for part in s.virtuals[value].parts)
    if not isinstance(value.type, types.Scalar):
        return False
    if witness := s.witnesses.seen.get(value):
        return not isinstance(witness.path, Argument) or witness.path.position >= (s.leaf_count or 0)
    call = s.definitions.get(value)
    is_computed = call is not None and call.effect is Effect.PURE and depth > 0
    return call is not None and is_computed and all(_is_data(s, operand, depth - 1) for operand in call.arguments)


def _are_constant(s: Context, values: Sequence[Value]) -> bool:
    """Whether these have no derivative, and no cache can have met one yet, since that takes a dispatched call."""
    is_only_derivative = s.leaf_count is not None and s.derivatives == 1 and s.options.callees_speculate
    is_first = is_only_derivative and not s.heap.has_forgotten_all
    return _are_exact(values) or (is_first and all(_is_data(s, value) for value in values))


def _identity(s: Context, owner: Value) -> Value:
    """Asking for that of a virtual object would make it real."""
    return NONE if owner in s.virtuals else owner


@expands(caches.compared)
def _compared(s: Context, site: Value, owner: Value, outcome: Value, tolerance: Value, *values: Value) -> Value:
    verdict = site.constant.verdict(users_lines(s.location))
    if verdict is Verdict.UP_TO_CALLERS and s.ledger is None:
        return outcome
    if verdict is Verdict.NO_CACHE or _are_exact(values) or outcome.is_constant:
        return outcome
    sides, sources = values[:2], values[2:]
    new_sides = (side for side in sides if side in sources or (side in s.definitions and not _is_loaded(s, side)))
    if sources and any(_are_constant(s, [side, *sources]) for side in new_sides):
        return outcome
    if _is_made_here(s, owner) and not any(_is_loaded(s, side) for side in sides):
        return outcome
    args = [site, constant(site.constant.same), _identity(s, owner), outcome, tolerance, *values]
    return s.inline_rule(rules.compared, args, {}) or outcome


@expands(caches.refreshed)
def _refreshed(s: Context, site: Value, owner: Value, *sources: Value) -> Value | None:
    if _are_constant(s, sources) or owner in s.virtuals:
        return NONE
    return s.inline_rule(rules.refreshed, [site, owner, *sources], {})


@expands(caches.looking_up)
def _looking_up(s: Context, holder: Value, *values: Value) -> Value | None:
    if _are_constant(s, values) or _is_made_here(s, holder) or types.is_numeric(holder.type):
        return NONE
    return s.inline_rule(rules.looking_up, [holder, *values], {})


@expands(caches.asking)
def _asking(s: Context, site: Value, holder: Value, *values: Value) -> Value | None:
    verdict = site.constant.verdict(users_lines(s.location))
    if verdict is Verdict.UP_TO_CALLERS and s.ledger is not None and not _are_exact(values):
        return s.inline_rule(rules.asking, [site, holder, *values], {})
    return _looking_up(s, holder, *values) if verdict is Verdict.BYPASS else NONE


@expands(caches.indexing)
def _indexing(s: Context, holder: Value, *values: Value) -> Value | None:
    if _are_exact(values) or types.is_numeric(holder.type):
        return NONE
    if (cls := types.class_of(holder.type)) is None:
        return s.generic(constant(caches.indexing), [holder, *values], {}, NONE.type)
    return _looking_up(s, holder, *values) if caches.fills_itself(cls) else NONE


@expands(caches.filled)
def _filled(s: Context, holder: Value, *values: Value) -> Value | None:
    if _are_constant(s, values) or _is_made_here(s, holder) or types.is_numeric(holder.type):
        return NONE
    return s.inline_rule(rules.filled, [], {})


def cached_property(s: Context, instance: Value, descriptor: Any) -> Value | None:
    """Its value, or None if that cannot be one which a differentiated argument came with."""
    if not can_recompute(descriptor.func):
        return None
    if instance in s.virtuals:
        held = s.virtuals[instance].entries.get(descriptor.attrname)
        if held is None or not (_is_given(s, held) or (_is_given(s, instance) and held in s.witnesses.seen)):
            return None
        return (
            None if _are_exact([held]) else s.inline_rule(rules.recomputed, [instance, constant(descriptor), held], {})
        )
    if s.ledger is None and instance in s.witnesses.seen:
        return None
    return s.inline_rule(rules.cached_property, [instance, constant(descriptor)], {})
