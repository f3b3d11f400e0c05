"""Keeps the reverse pass from warning about NaNs that it goes on to discard."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from stadt.ir.nodes import NONE, Call, Effect, Function, Value, constant
from stadt.ir.traverse import calls_in
from stadt.ops.traits import Trait
from stadt.runtime.contexts import enter_context, leave_context
from stadt.runtime.shadows import if_used


def quieted(gradient: Function, forward: Collection[Value]) -> Function:
    """`forward` is what the user's own operations define. Their warnings are left alone."""
    operations = gradient.body.operations
    ours = [k for k, operation in enumerate(operations) for call in calls_in([operation]) if call.results[0] in forward]
    start = max(ours, default=-1) + 1
    calls = list(calls_in(operations[start:]))
    masks = any(call.function is if_used or call.function is np.where for call in calls)
    is_singular = any(call.has(Trait.WARNS_AT_ZERO) for call in calls)
    was_quieted = any(call.function is enter_context for call in calls_in(operations[:start]))
    if not (masks and (is_singular or was_quieted)) and not any(call.effect is Effect.UNKNOWN for call in calls):
        return gradient
    settings = (constant(np.errstate), constant("ignore"))
    enter = Call((Value(NONE.type),), constant(enter_context), settings, ("all",), Effect.OBSERVE)
    leave = Call((Value(NONE.type),), constant(leave_context), (), (), Effect.OBSERVE)
    return replace(
        gradient, body=replace(gradient.body, operations=(*operations[:start], enter, *operations[start:], leave))
    )
