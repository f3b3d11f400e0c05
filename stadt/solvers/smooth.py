"""A function that has no switch, compiled with its tangents along a few directions in what it captures.

An adaptive solver in typed code chooses its nodes or steps by those, as it otherwise does by a probe's jets.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stadt.analysis.activity import Activity
from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Operation, Value, constant
from stadt.ir.traverse import calls_in, rewrite
from stadt.ir.types import Array as ArrayType
from stadt.ops.traits import Trait
from stadt.rules.kinds import Array, Constant
from stadt.rules.stopping import detached
from stadt.runtime.memory import fresh
from stadt.solvers.callbacks import conformed, frozen_captures, spliced, staged_on, stand_in
from stadt.solvers.probes import DECADES, DORMANT, MOST_DIRECTIONS
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.probing import switch_in
from stadt.transforms.staged_modes import forward_of, seed_type
from stadt.transforms.staging import Staged, splice

_GOLDEN = 0.6180339887498949


class Smooth(NamedTuple):
    plain: Any
    active: Any
    numbers: Any  # a vector of what it captures that may have a derivative
    along: Any  # from a tangent of the `numbers`, the arguments and a tangent of the last, to a value and a tangent


def _has_switch(staged: Staged) -> bool:
    """Whether its course may depend on its arguments, also by way of a value that has no derivative."""

    def attached(operation: Operation) -> list[Operation]:
        if isinstance(operation, Call) and operation.function is detached:
            return [replace(operation, callee=constant(fresh))]
        return [operation]

    function = rewrite(staged.function, attached)
    activity = Activity(function, Aliases(function, function.body.parameters), staged.inputs, False)
    for call in calls_in(function.body.operations):
        switching, operands = switch_in(call)
        reads = isinstance(call.op.rule, Constant) and call.op.rule.reads_values and not call.has(Trait.MEASURES)
        if any(map(activity.is_ever_active, operands if switching else call.arguments if reads else ())):
            return True
    return False


def smooth(function: Any, *examples: Any) -> Any:
    """A `Smooth` for arguments like these, or None if `function` is not typed, has an effect or has a switch."""
    return None


@expands(smooth)
def _compile(s: Specialiser, function: Value, *examples: Value) -> Value:
    found = staged_on(s, function, examples)
    if found is None or _has_switch(staged := found[0]):
        return NONE
    varied, last = [value for value in found[1] if types.is_inexact(value.type)], staged.inputs[-1]
    if any(types.dtype_of(value.type) != np.float64 for value in varied):
        return NONE
    seeds = {value: Value(seed_type(value.type)) for value in (*varied, last)}
    if (forward := forward_of(s, staged, seeds, 1)) is None:
        return NONE
    frozen = frozen_captures(s, staged)
    parts = [s.apply(np.ravel, frozen[v]) if isinstance(v.type, ArrayType) else _vector(s, frozen[v]) for v in varied]

    def along(s: Specialiser, direction: Value, *args: Value) -> Value:
        tangents, start = dict[Value, Value](), constant(0)
        for value, part in zip(varied, parts):
            stop = s.apply(operator.add, start, s.apply(len, part) if isinstance(value.type, ArrayType) else 1)
            if isinstance(value.type, ArrayType):
                piece = s.apply(operator.getitem, direction, s.record([start, stop, NONE], slice))
                is_vector = len(value.type.shape) == 1
                tangents[seeds[value]] = piece if is_vector else s.apply(np.reshape, piece, s.apply(np.shape, value))
            else:
                tangents[seeds[value]] = s.apply(operator.getitem, direction, start)
            start = stop
        return s.record(splice(s, forward, frozen | tangents | conformed(s, [*staged.inputs, seeds[last]], args)))

    numbers = s.apply(np.concatenate, s.new_list(parts)) if parts else s.apply(np.zeros, 0)
    plain, active = (spliced(staged.function, staged.inputs, captured) for captured in (frozen, {}))
    return s.record([plain, active, numbers, stand_in(along)], Smooth)


def _vector(s: Specialiser, number: Value) -> Value:
    return s.apply(np.array, s.new_list([number]))


def directions_in(numbers: Array) -> Array:
    """Rows of tangents, in proportion to the numbers. A few numbers each get a row, and more are grouped by size."""
    rows, used = np.zeros((MOST_DIRECTIONS, len(numbers))), np.zeros(MOST_DIRECTIONS, np.int64)
    count = 0
    for k in range(len(numbers)):
        size = abs(numbers[k]) if 0 < abs(numbers[k]) < np.inf else 0.0
        label = k
        if len(numbers) > MOST_DIRECTIONS:
            label = 1 + int(np.rint(np.log10(size) / DECADES)) % (MOST_DIRECTIONS - 1) if size > 0 else 0
        if not used[label]:
            count += 1
            used[label] = count
        rows[used[label] - 1, k] = (size if size > 0 else 1.0) * (1 - (k * _GOLDEN) % 1 / 2)
    return rows[: max(count, 1)]


def has_dormant(numbers: Array) -> bool:
    """The effect of a number near zero may be anywhere, and the value would not show it."""
    found = False
    for k in range(len(numbers)):
        found = found or bool(abs(numbers[k]) < DORMANT)
    return found
