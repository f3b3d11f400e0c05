"""Where an operation takes the axes of its operands. An axis is counted from the front."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ir.types import Array, Const, Record, Type
from stadt.ops.traits import Trait
from stadt.rules.linalg.einsum import contract
from stadt.specialise.inference import FAILED, run_quietly, samples_of

Axes = tuple[int, ...]
Labels = Sequence[Hashable]

_OWN_LENGTH, _BATCH_LENGTHS, _OTHER_LENGTHS = 7, (5, 6, 8), (2, 3, 4, 9, 10)


def rank(value: Value) -> int:
    return len(types.shape_of(value.type))


def _is_literal(type_: Type) -> bool:
    return all(map(_is_literal, type_.items)) if isinstance(type_, Record) else isinstance(type_, Const)


def sampled(call: Call, own: Axes, batch: Axes) -> tuple[Axes, Axes, bool] | None:
    """Where the `own` and `batch` axes of the first argument go, and whether the order along the former is reversed."""
    shape, options = types.shape_of(call.arguments[0].type), call.arguments[1:]
    if len(batch) > len(_BATCH_LENGTHS) or len(shape) > len(_OTHER_LENGTHS):
        return None
    if not all(_is_literal(value.type) for value in options):
        return None
    lengths = [1 if length == 1 else other for length, other in zip(shape, _OTHER_LENGTHS)]
    for axis, length in (*zip(batch, _BATCH_LENGTHS), *((axis, _OWN_LENGTH) for axis in own)):
        lengths[axis] = length
    given, count = [samples_of(value.type, other=True)[0] for value in options], len(call.positional) - 1
    array = np.indices(lengths, float)[own[0]]
    result = run_quietly(call.function, [array, *given[:count]], dict(zip(call.keywords, given[count:])))
    if result is FAILED or np.ndim(result) != rank(call.result):
        return None
    found = np.shape(result)
    kept = tuple(found.index(length) for length in _BATCH_LENGTHS[: len(batch)] if length in found)
    moved = tuple(axis for axis, length in enumerate(found) if length == _OWN_LENGTH)
    return moved, kept, call.function is np.flip and result.flat[0] != 0


def subscripted(call: Call, definitions: Mapping[Value, Call]) -> tuple[dict[int, int], dict[int, Value]] | None:
    """For `getitem`, where each axis that remains goes, and the index of each axis that is not taken whole."""
    array, index = call.arguments
    is_tuple = isinstance(index.type, Record) and index.type.cls is tuple
    if is_tuple and (index not in definitions or definitions[index].effect.computes):
        return None
    parts = definitions[index].arguments if is_tuple else (index,)
    arrays = [part for part in parts if isinstance(part.type, Array)]
    if any(rank(part) != 1 for part in arrays) or len(arrays) > 1:
        return None
    if arrays and any(types.is_integer(part.type) for part in parts):
        return None
    named = sum(not (part.holds(None) or part.holds(...)) for part in parts)
    moved, indices, source, target = dict[int, int](), dict[int, Value](), 0, 0
    for part in parts if any(part.holds(...) for part in parts) else (*parts, Value(Const(...))):
        is_slice = isinstance(part.type, Record) and part.type.cls is slice
        if part.holds(None):
            target += 1
        elif part.holds(...):
            for _ in range(rank(array) - named):
                moved[source], source, target = target, source + 1, target + 1
        elif types.is_integer(part.type):
            indices[source], source = part, source + 1
        elif is_slice or part in arrays:
            if part.type != Record(slice, (Const(None),) * 3):
                indices[source] = part
            moved[source], source, target = target, source + 1, target + 1
        else:
            return None
    return moved, indices


def labelled(call: Call) -> tuple[list[Labels], Labels]:
    """A label for each axis of the operands and the result of a product, or of an operation that broadcasts."""
    if call.function is contract:
        *operands, result = call.arguments[2].constant.replace("->", ",").split(",")
        return operands, result
    if not call.has(Trait.MATMUL):
        return [range(-rank(value), 0) for value in call.arguments], range(-rank(call.result), 0)
    left, right = map(rank, call.arguments)
    rows, columns = ["row"] * (left > 1), ["column"] * (right > 1)
    stacks = [range(min(2 - count, 0), 0) for count in (left, right, max(left, right))]
    return [[*stacks[0], *rows, "inner"], [*stacks[1], "inner", *columns]], [*stacks[2], *rows, *columns]
