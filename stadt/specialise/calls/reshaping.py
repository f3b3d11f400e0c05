"""Resolves `array.shape = lengths`, which changes the type of a value under all of its names.

The operations so far are given a new value for the array as it was, and the old one is defined again as a view of
that. So the array must have been made in this block, and be known to nothing but the compiler.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stadt.ir.nodes import NONE, Block, Call, Effect, Operation, Value
from stadt.ir.traverse import blocks_of, calls_in, operands_of, rename, substitute, walk
from stadt.ir.types import Array, Record
from stadt.ops.record import op_for
from stadt.ops.traits import Trait
from stadt.rules.arrays.aliases import require_shape_in_place
from stadt.specialise.context import Context

_KEEPING_NOTHING = (Effect.PURE, Effect.WRITE, Effect.OBSERVE)


def _makes_new_object(call: Call) -> bool:
    """Other views, such as `np.real` and `np.squeeze`, may be the very array that they are given."""
    is_view = call.effect.computes and call.has(Trait.MOVES) and call.op is not op_for(np.squeeze)
    return call.effect is Effect.PURE or is_view


def _may_be_kept(array: Value, operations: Sequence[Operation]) -> bool:
    for operation in walk(operations):
        is_harmless = isinstance(operation, Call) and (
            operation.effect in _KEEPING_NOTHING or _makes_new_object(operation)
        )
        if array in operands_of(operation) and not is_harmless:
            return True
        if any(array in block.yields for block in blocks_of(operation)):
            return True
    return False


def _is_private(s: Context, array: Value) -> bool:
    source = s.definitions.get(array)
    if source is None or source not in s.scope.operations or not _makes_new_object(source) or s.is_pooling:
        return False
    is_packed = any(array in store.arguments for _, store in s.copies.stored)
    return not is_packed and not _may_be_kept(array, s.scope.operations)


def _rename_so_far(s: Context, array: Value, before: Value) -> None:
    source, renamed = s.definitions[array], {array: before}
    operations = (replace(op, results=rename(op.results, renamed)) if op is source else op for op in s.scope.operations)
    s.scope.operations[:] = substitute(Block((), tuple(operations), ()), renamed).operations
    s.definitions.update({value: call for call in calls_in(s.scope.operations) for value in call.results})


def assign_shape(s: Context, array: Value, shape: Value) -> Value | None:
    if not isinstance(array.type, Array) or not _is_private(s, array):
        return None
    view = s.resolve(s.lift(np.reshape), [array, shape], {})
    if view is None or not isinstance(view.type, Array):
        return None
    making = s.scope.operations.pop()
    assert making is s.definitions[view]
    if len(array.type.shape) > 1:
        s.emit(require_shape_in_place, [array, making.arguments[1]], Effect.OBSERVE, NONE.type)
    _rename_so_far(s, array, before := Value(array.type, array.name))
    array.type = view.type
    s.append(replace(making, results=(array,), arguments=(before, *making.arguments[1:])))
    for value, virtual in s.virtuals.items():
        if isinstance(value.type, Record):
            value.type = Record(value.type.cls, tuple(part.type for part in virtual.parts))
    return NONE
