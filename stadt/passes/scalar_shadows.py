"""Writes out the helpers that a small dispatched derivative calls, since each call costs more than its work.

Its pullback also computes on Python's floats where that can only change the rounding, in a third of the time.
"""

from __future__ import annotations

import math
import operator
from dataclasses import replace

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Operation, Pullback, Value, constant
from stadt.ir.traverse import is_one_of, rewrite, uses_in
from stadt.ir.types import Array, Record, Scalar, widen
from stadt.ops.record import op_for
from stadt.rules.indexing import add_at
from stadt.runtime.language import make_tuple
from stadt.runtime.shadows import accumulate, if_used, take

_ALIKE_ON_FLOATS = (operator.add, operator.sub, operator.mul, operator.neg, if_used)
# By their forms for arrays. Both take any number that either has taken.
_OF_ANGLES = {op_for(function).array_form: function for function in (math.sin, math.cos)}


def _is_double(value: Value) -> bool:
    return isinstance(widen(value.type), Scalar) and types.dtype_of(widen(value.type)) == np.float64


def _free_to_be_floats(function: Function) -> set[Value]:
    """The numbers of a pullback that only go into shadows, by way of arithmetic that cannot tell."""
    found, fixed = set[Value](), set[Value]()
    pullbacks = (operation for operation in function.body.operations if isinstance(operation, Pullback))
    for operation in (inner for pullback in pullbacks for inner in reversed(pullback.body.operations)):
        if not isinstance(operation, Call):
            fixed.update(uses_in([operation]))
            continue
        is_free = _is_double(operation.result) and operation.result not in fixed
        is_alike = is_one_of(operation, _ALIKE_ON_FLOATS) and all(map(_is_double, operation.arguments))
        if is_free and not is_alike:
            found.add(operation.result)
        if not (is_free and is_alike) and operation.function is not accumulate:
            fixed.update(operation.arguments)
    return found


def _written_out(call: Operation, floats: set[Value], angles: set[Value]) -> list[Operation]:
    if not isinstance(call, Call):
        return [call]
    shadow, *cotangent = call.arguments or [NONE]
    is_scalar = isinstance(shadow.type, Array) and not shadow.type.shape
    is_scalar = is_scalar and all(isinstance(widen(value.type), Scalar) for value in cotangent)
    if is_scalar and is_one_of(call, (take, accumulate)):
        whole = Value(Record(tuple, ()))
        index = Call((whole,), constant(make_tuple), (), (), Effect.BUILD, call.location)
        if cotangent:
            return [index, replace(call, callee=constant(add_at), arguments=(shadow, whole, *cotangent))]
        reader, arguments = (float, (shadow,)) if call.result in floats else (operator.getitem, (shadow, whole))
        read = replace(call, callee=constant(reader), arguments=arguments, effect=Effect.PURE)
        zeroing = shadow, whole, constant(0.0)
        clear = replace(call, results=(Value(NONE.type),), callee=constant(operator.setitem), arguments=zeroing)
        return [index, read, clear]
    if call.result in floats and is_one_of(call, _OF_ANGLES) and call.arguments[0] in angles:
        return [replace(call, callee=constant(_OF_ANGLES[call.function]))]
    if call.result in floats and isinstance(call.function, np.ufunc):
        found = Value(call.result.type)
        return [replace(call, results=(found,)), replace(call, callee=constant(float), arguments=(found,))]
    return [call]


def with_shadows_subscripted(function: Function) -> Function:
    """For a function that runs in NumPy: a scalar's shadow is read, zeroed and added to as `shadow[()]`."""
    floats = _free_to_be_floats(function)
    calls = (operation for operation in function.body.operations if isinstance(operation, Call))
    angles = {call.arguments[0] for call in calls if is_one_of(call, _OF_ANGLES.values())}
    return rewrite(function, lambda operation: _written_out(operation, floats, angles))
