"""Drops the marks on caches that hold no old state or meet no float, and expands the others."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from stadt.frontend.caches.stores import can_recompute
from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.traverse import calls_in, is_one_of
from stadt.rules.standard import caches as rules
from stadt.runtime.caches import keys, marks, tables
from stadt.runtime.caches.marks import Verdict
from stadt.runtime.caches.provenance import numbers_in
from stadt.runtime.language import Marker, Namespace
from stadt.runtime.ledger import Ledger
from stadt.runtime.origins import is_library, users_lines
from stadt.specialise.builder import Virtual
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import Argument

_Values = tuple[Value, ...]
_COPIES = (np.copy, np.ndarray.copy, np.array, np.asarray, float)
_stand_ins: WeakKeyDictionary[Virtual, Value] = WeakKeyDictionary()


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
    """A function or a module's variables may lead to the numbers behind a digest."""
    return all(types.is_inert(v.type) and types.class_of(v.type) not in (FunctionType, Namespace) for v in values)


def _is_label(value: Value) -> bool:
    return issubclass(types.class_of(value.type) or object, enum.Enum)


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


def _has_met_none(s: Context) -> bool:
    """Whether no cache holds an active number yet, as far as the call that is being compiled shows."""
    return not (s.heap.has_forgotten_all or (isinstance(s.ledger, Ledger) and s.ledger.results_of(rules.SEEN)))


def _is_put_off(s: Context, site: Value, values: Sequence[Value]) -> bool:
    """Whether a site is judged only if it finds an equal key. That costs little in code that is dispatched anyway."""
    lines = users_lines(s.location)
    evident = site.constant.evident(lines)
    if evident is not None and not (evident is Verdict.UP_TO_CALLERS and s.ledger is None):
        return False
    is_typed = all(types.is_numeric(key.type) for key in values) and not s.heap.has_forgotten_all
    is_unknown = any(isinstance(key.type, types.Unknown) and key not in s.pools.held for key in values)
    return is_unknown or (not is_typed and bool(lines) and is_library(lines[0].file))


def _verdict(s: Context, site: Value) -> Verdict:
    """UP_TO_CALLERS only if those are known at run time alone."""
    lines = users_lines(s.location)
    verdict: Verdict = site.constant.verdict(lines)
    if s.ledger is None:
        return Verdict.NO_CACHE if verdict is Verdict.UP_TO_CALLERS else verdict
    return site.constant.verdict([*lines, *marks.running_lines()]) if verdict is Verdict.NO_CACHE else verdict


def _uncopied(s: Context, value: Value) -> Value:
    call = s.definitions.get(value)
    is_copy = call is not None and len(call.arguments) == 1 and is_one_of(call, _COPIES)
    return _uncopied(s, call.arguments[0]) if call and is_copy else value


def _are_one(s: Context, a: Value, b: Value) -> bool:
    """Whether the two are copies of one value, which nothing has written."""
    calls = (call for scope in s.scopes for call in calls_in(scope.operations))
    is_repeated = any(scope.repeats for scope in s.scopes)
    return _uncopied(s, a) is _uncopied(s, b) and (
        isinstance(a.type, types.Scalar)
        or not (is_repeated or any(call.effect in (Effect.WRITE, Effect.UNKNOWN) for call in calls))
    )


def _is_virtual(s: Context, value: Value) -> bool:
    return value in s.virtuals and not s.virtuals[value].is_real


def _identity(s: Context, owner: Value) -> Value:
    """Asking for that of a virtual object would make it real. One that a loop makes is another each time."""
    if not _is_virtual(s, owner):
        return owner
    is_repeated = any(scope.repeats for scope in s.scopes[: s.scopes.index(s.virtuals[owner].owner) + 1])
    return NONE if is_repeated else _stand_ins.setdefault(s.virtuals[owner], constant(Marker("owner")))


def _inputs(s: Context, site: Value, holders: Sequence[Value], depth: int = 3) -> list[Value]:
    """With each virtual object replaced by those of its attributes that a miss would use."""
    found = [value for value in holders if not _is_virtual(s, value)]
    entries = [s.virtuals[value].entries for value in holders if value not in found and depth]
    parts = [fields[name] for fields in entries for name in sorted(site.constant.inputs) if name in fields]
    return found + (_inputs(s, site, parts, depth - 1) if parts else [])


def _used(s: Context, site: Value, owner: Value, inputs: Value) -> list[Value]:
    return _inputs(s, site, [*(s.items(inputs) or ()), *[owner] * _is_virtual(s, owner)])


def _with_digested(s: Context, site: Value, inputs: Value, values: _Values) -> tuple[_Values, Value]:
    """A digest that a caller has made is taken to stand for whatever a miss computes its result from."""
    used = s.items(inputs) or []
    if not (used and all(types.class_of(value.type) in (str, bytes, int, type(None), None) for value in values)):
        return values, inputs
    lines = [*users_lines(s.location), *(marks.running_lines() if s.ledger else ())]
    return ((*values, *used), s.record([], tuple)) if site.constant.is_given_a_digest(lines) else (values, inputs)


@expands(marks.compared)
def _compared(
    s: Context, outcome: Value, site: Value, test: Value, owner: Value, tolerance: Value, inputs: Value, *values: Value
) -> Value:
    values, inputs = _with_digested(s, site, inputs, values)
    sides, sources = values[:2], values[2:]
    if test in s.virtuals or (test.is_constant and not (test.holds(None) or keys.is_equality(test.constant))):
        return outcome
    if outcome.is_constant or any(side.holds(None) or _is_label(side) for side in sides):
        return outcome
    if _are_exact(values) and (_has_met_none(s) or not _has_floats(values)):
        return outcome
    new_sides = (side for side in sides if side in sources or (side in s.definitions and not _is_loaded(s, side)))
    if sources and _has_met_none(s) and any(_are_constant(s, [side, *sources]) for side in new_sides):
        return outcome
    if _is_made_here(s, owner) and _are_one(s, *sides):
        return outcome
    if not (is_put_off := _is_put_off(s, site, sides)) and _verdict(s, site) is Verdict.NO_CACHE:
        return outcome
    used = _used(s, site, owner, inputs)
    is_noted = bool(site.constant.path or used) or not all(types.is_numeric(side.type) for side in sides)
    args = [site, constant(site.constant.same), constant(is_noted and not is_put_off), _identity(s, owner), outcome]
    args += [tolerance, s.record(used, tuple), *values]
    if is_put_off or not test.is_constant:
        is_tie = s.emit(keys.is_tie, [test, args[1], outcome, sides[0]], Effect.OBSERVE, types.scalar(bool))
        return s.branch(is_tie, lambda: [s.generic(constant(rules.compared), args, {})], lambda: [outcome])[0]
    return s.inline_rule(rules.compared, args, {}) or outcome


@expands(marks.suspected)
def _suspected(s: Context, site: Value, a: Value, b: Value) -> Value | None:
    if any(_are_exact([side]) for side in (a, b)) or (_has_met_none(s) and _are_constant(s, [a, b])):
        return NONE
    if not _is_put_off(s, site, [a, b]) and _verdict(s, site) is Verdict.NO_CACHE:
        return NONE
    return s.inline_rule(rules.suspected, [site, a, b], {})


@expands(marks.recurring)
def _recurring(s: Context, outcome: Value, same: Value, first: Value, a: Value, b: Value) -> Value | None:
    if _are_exact([a, b]) or isinstance(outcome.type, types.Array):
        return outcome
    if isinstance(a.type, types.Unknown) or isinstance(b.type, types.Unknown):
        return s.generic(constant(marks.recurring), [outcome, same, first, a, b], {}, outcome.type)
    is_numeric = types.is_numeric(a.type) and types.is_numeric(b.type)
    return s.inline_rule(rules.recurring, [outcome, same, first, a, b], {}) if is_numeric else outcome


@expands(marks.refreshed)
def _refreshed(s: Context, site: Value, owner: Value, inputs: Value, *sources: Value) -> Value | None:
    sources, inputs = _with_digested(s, site, inputs, sources)
    if _has_met_none(s) and (_are_constant(s, sources) or _is_made_here(s, owner)):
        return NONE
    if site.constant.evident(users_lines(s.location)) in (None, Verdict.NO_CACHE):
        return NONE
    args = [site, _identity(s, owner), s.record(_used(s, site, owner, inputs), tuple), *sources]
    return s.inline_rule(rules.refreshed, args, {})


def _has_floats(values: Sequence[Value]) -> bool:
    return any(value.is_constant and numbers_in(value.constant) for value in values)


def _could_equal_a_float(type_: types.Type) -> bool:
    if isinstance(type_, types.Record):
        return any(map(_could_equal_a_float, type_.items))
    return bool(types.kinds_of(types.widen(type_)))


@expands(marks.looking_up)
def _looking_up(s: Context, site: Value, holder: Value, key: Value, *sources: Value) -> Value | None:
    is_exact = _are_exact([key, *sources]) and not _has_floats(sources)
    if (
        types.is_numeric(holder.type)
        or isinstance(key.type, types.Array)
        or (_has_met_none(s) and _are_constant(s, [key, *sources]))
    ):
        return NONE
    if is_exact and not _could_equal_a_float(key.type):
        return NONE
    if _are_exact([key]) and not (site.constant.is_digest or _has_floats([key]) or site.constant.evident(())):
        return NONE
    if _is_put_off(s, site, [key]):
        args = [site, holder, key, *sources]
        is_point = s.emit(tables.is_point, [site, key], Effect.OBSERVE, types.scalar(bool))
        s.branch(is_point, lambda: [s.generic(constant(rules.looking_up), args, {}, NONE.type)], lambda: [NONE])
        return NONE
    if _verdict(s, site) is Verdict.NO_CACHE:
        return NONE
    if is_exact:
        return NONE if _is_virtual(s, holder) else s.inline_rule(rules.looking_up_exactly, [site, holder, key], {})
    return s.inline_rule(rules.looking_up, [site, holder, key, *sources], {})


@expands(marks.indexing)
def _indexing(s: Context, site: Value, holder: Value, *values: Value) -> Value | None:
    if (_are_exact(values) and not _has_floats(values)) or types.is_numeric(holder.type):
        return NONE
    if holder in s.pools.held:  # no table there has a `__missing__` of the user's
        return NONE
    if (cls := types.class_of(holder.type)) is None:
        return s.generic(constant(marks.indexing), [site, holder, *values], {}, NONE.type)
    return _looking_up(s, site, holder, *values) if marks.fills_itself(cls) else NONE


@expands(marks.filled)
def _filled(s: Context, site: Value, *values: Value) -> Value | None:
    if _has_met_none(s) or _are_exact(values) or _is_put_off(s, site, values) or _verdict(s, site) is Verdict.NO_CACHE:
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
