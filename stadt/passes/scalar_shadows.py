"""Writes out the helpers that a small dispatched derivative calls, since each call costs more than its work."""

from __future__ import annotations

import operator
from dataclasses import replace

from stadt.ir.nodes import NONE, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import rewrite
from stadt.ir.types import Array, Record, Scalar, widen
from stadt.rules.indexing import add_at
from stadt.runtime.language import make_tuple
from stadt.runtime.shadows import accumulate, take


def _written_out(call: Operation) -> list[Operation]:
    if not isinstance(call, Call) or (call.function is not take and call.function is not accumulate):
        return [call]
    shadow, *cotangent = call.arguments
    if (
        not isinstance(shadow.type, Array)
        or shadow.type.shape
        or not all(isinstance(widen(v.type), Scalar) for v in cotangent)
    ):
        return [call]
    whole = Value(Record(tuple, ()))
    index = Call((whole,), constant(make_tuple), (), (), Effect.BUILD, call.location)
    if cotangent:
        return [index, replace(call, callee=constant(add_at), arguments=(shadow, whole, *cotangent))]
    read = replace(call, callee=constant(operator.getitem), arguments=(shadow, whole), effect=Effect.PURE)
    zero = constant(0.0)
    return [
        index,
        read,
        replace(call, results=(Value(NONE.type),), callee=constant(operator.setitem), arguments=(shadow, whole, zero)),
    ]


def with_shadows_subscripted(function: Function) -> Function:
    """For a function that runs in NumPy: a scalar's shadow is read, zeroed and added to as `shadow[()]`."""
    return rewrite(function, _written_out)
