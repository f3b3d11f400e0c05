"""Jacobians of a staged function, which follow all of their directions as one batch."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import final

import numpy as np

from stadt.autodiff.sweep import is_complex
from stadt.ir import types
from stadt.ir.nodes import Effect, Function, Value, constant
from stadt.ir.types import Array, Scalar
from stadt.passes.batching import batched
from stadt.passes.looping import batch_dtype, batch_type, lengths_of
from stadt.runtime.shadows import spread
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.staged_modes import Varied, forward_of, reverse_of, seed_type
from stadt.transforms.staging import Staged, claim, optimised, splice


@final
@dataclass(frozen=True)
class Directional:
    """A derivative that takes one seed for each input, in forward mode, or else for each output."""

    function: Function
    seeds: list[Value]
    is_forward: bool


def directional(s: Specialiser, staged: Staged, outputs: int, is_forward: bool) -> Directional | None:
    seeded = staged.inputs if is_forward else staged.outputs[:outputs]
    if any(map(is_complex, (*staged.inputs, *staged.outputs[:outputs]))) or not (outputs and staged.inputs):
        return None
    seeds = [Value(seed_type(value.type)) for value in seeded]
    derived = forward_of(s, staged, dict(zip(seeded, seeds)), outputs) if is_forward else reverse_of(s, staged, seeds)
    return None if derived is None else Directional(derived, seeds, is_forward)


def _yielding(function: Function, yields: Sequence[Value]) -> Function:
    return replace(function, body=replace(function.body, yields=tuple(yields)))


def along_batch(
    s: Specialiser, call: Varied, mode: Directional, batches: Sequence[Value], count: Value
) -> tuple[list[Value], list[Value]] | None:
    """What the function yields, and a batch for each derivative."""
    shared, length = len(call.staged.function.body.yields), count if count.is_constant else Value(count.type)
    seeds = {seed: Value(batch_type(length, seed.type)) for seed in mode.seeds}
    arguments = call.arguments | dict(zip(seeds.values(), batches)) | {length: count}
    if found := batched(mode.function, seeds, length, shared):
        yields = splice(s, found[0], arguments)
        values, derivatives, are_batches = yields[:shared], yields[shared:], found[1][shared:]
    elif found := batched(optimised(s, _yielding(mode.function, mode.function.body.yields[shared:])), seeds, length):
        values = splice(s, call.staged.function, call.arguments)
        derivatives, are_batches = splice(s, found[0], arguments), found[1]
    else:
        return None
    return values, [v if is_batch else spread_along(s, v, count) for v, is_batch in zip(derivatives, are_batches)]


def spread_along(s: Specialiser, value: Value, count: Value) -> Value:
    shape, dtype = s.record([count, *lengths_of(s, value)]), constant(batch_dtype(value.type))
    return s.emit(spread, [value, shape, dtype], Effect.PURE, batch_type(count, value.type))


def _total(s: Specialiser, function: object, terms: Sequence[Value], neutral: int) -> Value:
    return functools.reduce(lambda a, b: s.apply(function, a, b), terms) if terms else constant(neutral)


def size_of(s: Specialiser, lengths: Sequence[Value]) -> Value:
    return _total(s, operator.mul, lengths, 1)


def in_shape(s: Specialiser, batch: Value, lengths: Sequence[Value]) -> Value:
    """A batch of vectors, with each one reshaped."""
    return batch if len(lengths) == 1 else s.apply(np.reshape, batch, s.record([s.apply(len, batch), *lengths]))


def measured_outputs(s: Specialiser, call: Varied, count: int) -> list[list[Value]]:
    """The lengths of each output. The function runs for them only if its parameters do not tell."""
    known: dict[types.Dimension, Value] = {}
    for parameter in call.staged.function.body.parameters:
        value = call.arguments.get(parameter, parameter)
        known.update(zip(types.shape_of(parameter.type), lengths_of(s, value)))
    shapes = [types.shape_of(output.type) for output in call.staged.outputs[:count]]
    if all(isinstance(length, int) or length in known for shape in shapes for length in shape):
        return [[constant(n) if isinstance(n, int) else known[n] for n in shape] for shape in shapes]
    return [lengths_of(s, value) for value in splice(s, call.staged.function, call.arguments)[:count]]


def _block(s: Specialiser, batch: Value, span: Value | None, lengths: Sequence[Value], is_forward: bool) -> Value:
    """The part of a batch of derivatives that belongs to one seeded leaf, with the output's axes first."""
    part = batch if span is None else s.apply(operator.getitem, batch, span)
    rest = lengths_of(s, part)[1:]
    if len(lengths) != 1:
        part = s.apply(np.reshape, part, s.record([*lengths, *rest]))
    if is_forward and lengths and rest:
        axes = tuple(range(len(lengths) + len(rest)))
        part = s.apply(np.transpose, part, axes[len(lengths) :] + axes[: len(lengths)])
    return part


def _in_dtype_of(s: Specialiser, block: Value, leaf: Value, taken: set[Value]) -> Value:
    """In memory of its own. A block from forward mode keeps the order in which it was computed."""
    dtype = types.dtype_of(leaf.type)
    if not types.shape_of(block.type):
        return s.apply(dtype.type, s.apply(operator.getitem, block, ()))
    source = s.definitions.get(block)
    whole = source.arguments[0] if source is not None and source.function is np.transpose else block
    if types.dtype_of(whole.type) == dtype and claim(s, whole, taken):
        return block
    shape = s.record(lengths_of(s, block))
    return s.emit(spread, [block, shape, constant(dtype)], Effect.PURE, Array(dtype, types.shape_of(block.type)))


def _dense(s: Specialiser, call: Varied, mode: Directional, shapes: list[list[Value]]) -> list[Value] | None:
    """What the function yields, and then each output's block for each input. `shapes` are the seeded leaves'."""
    shared, sizes = len(call.staged.function.body.yields), [size_of(s, lengths) for lengths in shapes]
    if shapes == [[]] and isinstance(mode.seeds[0].type, Scalar):
        seed = constant(types.dtype_of(mode.seeds[0].type).type(1))
        yields = splice(s, mode.function, call.arguments | {mode.seeds[0]: seed})
        values, parts = yields[:shared], [yields[shared:]]
    else:
        count, starts = (
            _total(s, operator.add, sizes, 0),
            [_total(s, operator.add, sizes[:k], 0) for k in range(len(sizes))],
        )
        units = [
            s.apply(np.eye, count, size, s.apply(operator.neg, start), types.dtype_of(seed.type))
            for seed, size, start in zip(mode.seeds, sizes, starts)
        ]
        found = along_batch(s, call, mode, [in_shape(s, *pair) for pair in zip(units, shapes)], count)
        if found is None:
            return None
        stops = [*starts[1:], count]
        spans = [s.record([a, b, constant(None)], slice) if len(sizes) > 1 else None for a, b in zip(starts, stops)]
        values = found[0]
        parts = [[_block(s, batch, *leaf, mode.is_forward) for batch in found[1]] for leaf in zip(spans, shapes)]
    rows = zip(*parts) if mode.is_forward else parts
    taken = call.taken(values)
    return [*values, *(_in_dtype_of(s, block, leaf, taken) for row in rows for block, leaf in zip(row, call.leaves))]


def jacobian_blocks(s: Specialiser, call: Varied, outputs: int, mode: str) -> list[Value] | None:
    staged, inputs = call.staged, [lengths_of(s, leaf) for leaf in call.leaves]
    if mode == "cheaper" and outputs == 1 and not types.shape_of(staged.outputs[0].type):
        mode = "reverse"
    if mode == "forward" or (mode == "cheaper" and inputs == [[]]):
        forward = directional(s, staged, outputs, True)
        return forward and _dense(s, call, forward, inputs)
    reverse = directional(s, staged, outputs, False)
    if reverse is None:
        return None
    results = measured_outputs(s, call, outputs)
    if mode == "reverse":
        return _dense(s, call, reverse, results)
    forward = directional(s, staged, outputs, True)
    if forward is None:
        return None
    rows, columns = (_total(s, operator.add, [size_of(s, shape) for shape in side], 0) for side in (results, inputs))
    is_tall = constant(True) if rows is columns else s.apply(operator.ge, rows, columns)
    return either(s, is_tall, lambda: _dense(s, call, forward, inputs), lambda: _dense(s, call, reverse, results))


def either(s: Specialiser, condition: Value, *arms: Callable[[], list[Value] | None]) -> list[Value] | None:
    """A branch, unless one of its arms is declined."""
    results: list[list[Value] | None] = []

    def run(arm: Callable[[], list[Value] | None]) -> list[Value]:
        results.append(arm())
        return results[-1] or []

    merged = s.branch(condition, *(functools.partial(run, arm) for arm in arms))
    return None if None in results else merged
