"""Finds the arrays whose memory order some code could come to see."""

from __future__ import annotations

from stadt.backends.native.eligibility import Eligibility
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Loop, Value
from stadt.ir.traverse import is_one_of, merges, walk
from stadt.ops.traits import Trait
from stadt.runtime.marks import evaluated
from stadt.runtime.shadows import pop, push


def _may_have_order(value: Value) -> bool:
    return len(types.shape_of(value.type)) > 1 or not (types.is_numeric(value.type) or types.is_inert(value.type))


def _sees_order(call: Call, eligibility: Eligibility) -> bool:
    """Whether the order of its arguments can show in anything but the order of its result."""
    if call.effect is Effect.WRITE or call.has(Trait.MEASURES) or is_one_of(call, (push, pop, evaluated)):
        return False
    if call.effect is Effect.MAYBE_VIEW:
        return not eligibility.may_be_copied(call)
    is_numeric = types.is_numeric(call.result.type) or call.effect is Effect.PURE
    return not (call.effect.computes and is_numeric) or call.has(Trait.SEES_IDENTITY)


def values_with_visible_order(function: Function, eligibility: Eligibility) -> frozenset[Value]:
    """Those that are returned, kept or asked, and all that they take their order from."""
    sources: dict[Value, tuple[Value, ...]] = {}
    pending = list(function.body.yields)
    for operation in walk(function.body.operations):
        sources.update(merges(operation))
        if isinstance(operation, Loop):  # a loop's result is its parameter, one step on
            sources.update(zip(operation.results, zip(operation.body.parameters[1:])))
        if isinstance(operation, Call):
            sources.update(dict.fromkeys(operation.results, operation.arguments * operation.effect.computes))
            pending += operation.arguments if _sees_order(operation, eligibility) else ()
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found and _may_have_order(value):
            found.add(value)
            pending += sources.get(value, ())
    return frozenset(found)
