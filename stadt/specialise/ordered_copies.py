"""`a.copy()` is in C order whatever `a` is. Where code could tell, that is spelt out, so that no pass drops it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import calls_in, merges, rewrite, walk
from stadt.ops.traits import Trait


def _has_order(value: Value) -> bool:
    return len(types.shape_of(value.type)) > 1


def _is_reordering_copy(call: Call) -> bool:
    return call.function is np.ndarray.copy and len(call.arguments) == 1 and _has_order(call.result)


def _with_visible_order(function: Function, aliases: Aliases) -> set[Value]:
    sources: dict[Value, tuple[Value, ...]] = {}
    pending = [*aliases.escaping, *aliases.returned]
    for operation in walk(function.body.operations):
        sources.update(merges(operation))
        if isinstance(operation, Call):
            sources.update(dict.fromkeys(operation.results, operation.arguments * operation.effect.computes))
            may_alias = operation.effect is Effect.MAYBE_VIEW and aliases.may_change(operation.result)
            if may_alias or operation.has(Trait.SEES_IDENTITY) or operation.effect in (Effect.OBSERVE, Effect.LOOKUP):
                pending += operation.arguments
    found: set[Value] = set()
    for value in pending:
        if value not in found and _has_order(value):
            found.add(value)
            pending += sources.get(value, ())
    return found


def with_ordered_copies(function: Function) -> Function:
    copies = [*filter(_is_reordering_copy, calls_in(function.body.operations))]
    if not copies:
        return function
    aliases = Aliases(function)
    visible = _with_visible_order(function, aliases)
    ordered: dict[Operation, Operation] = {
        call: replace(call, arguments=(*call.arguments, constant("C")))
        for call in copies
        if call.result in visible and not aliases.has_identity(call.result)
    }
    return rewrite(function, lambda operation: [ordered.get(operation, operation)])
