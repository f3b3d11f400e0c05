"""What each IR value is inside a kernel, and where new arrays get their memory."""

from __future__ import annotations

import operator
from collections import Counter
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.backends.native import arrays
from stadt.backends.native.arrays import Computed, Steps, Stored, Tensor
from stadt.backends.native.scalars import Dtype, dtype_of
from stadt.backends.native.terms import Expr, call, expr, variable
from stadt.backends.native.writer import INTEGER, Writer
from stadt.ir import types
from stadt.ir.nodes import Operation, Value
from stadt.ir.types import Dimension

SCRATCH, MEMORY = (variable("scratch"), variable("memory"))  # the arenas of this kernel call, and of the whole call
_CHEAP = 1  # operations that are done again sooner than stored


@dataclass(frozen=True)
class Context:
    """Facts about the whole function."""

    aliases: Aliases
    uses: Counter[Value]
    stacked: set[Value]  # the groups of arrays that are pushed, and so must outlive their iteration


class Frame:
    def __init__(self, context: Context) -> None:
        self.context, self.aliases = context, context.aliases
        self.writer = Writer()
        self.values: dict[Value, Any] = {}
        self.classes: dict[Value, Expr] = {}  # which of its possible classes a scalar has, where that varies
        self.pending: dict[Value, int] = {}  # formulas of this block, with the uses that they have left
        self.carried: list[Value] = []  # arrays that enclosing loops hold from earlier iterations

    def get(self, value: Value) -> Any:
        if value.is_constant:
            found = value.constant
            if isinstance(found, range):
                return Steps(expr(found.start), expr(found.step), expr(len(found)))
            return (
                expr(found.item() if isinstance(found, np.generic) else found)
                if types.is_numeric(value.type)
                else found
            )
        if value in self.pending:
            self.pending[value] -= 1
        return self.values[value]

    def stored(self, value: Value) -> Stored:
        if isinstance(self.values[value], Computed):
            self.values[value] = self.store(self.values[value], value)
        self.pending.pop(value, None)
        found: Stored = self.values[value]
        return found

    def concrete(self, value: Value) -> Any:
        return self.stored(value) if isinstance(value.type, types.Array) else self.get(value)

    def store(self, tensor: Tensor, value: Value | None = None) -> Stored:
        result = self.allocate(tensor.dtype, tensor.shape, tensor.static, value)
        arrays.fill(self.writer, result, tensor, tensor.dtype)
        return result

    def define(self, value: Value, tensor: Computed) -> None:
        """Keep a formula if that saves a pass over memory, and nobody needs the array itself."""
        self.values[value] = tensor
        uses = self.context.uses[value]
        if (
            self.aliases.has_identity(value)
            or self.aliases.group(value) in self.context.stacked
            or (uses > 1 and tensor.cost > _CHEAP)
        ):
            self.stored(value)
        else:
            self.pending[value] = uses

    def settle(self, operation: Operation, used_inside: set[Value]) -> None:
        """Store the formulas that `operation` could spoil, or would evaluate many times."""
        for value, left in list(self.pending.items()):
            if left <= 0:
                del self.pending[value]
            elif value in used_inside or any(
                self.aliases.disturbs(operation, read) for read, _ in self.values[value].reads
            ):
                self.stored(value)

    def allocate(
        self, dtype: Dtype, shape: tuple[Expr, ...], static: tuple[Dimension, ...], value: Value | None
    ) -> Stored:
        """Memory for `value`, or for a temporary. A buffer is used again once nothing can still refer to it."""
        writer, group = self.writer, value and self.aliases.group(value)
        size = writer.let(arrays.size_of(shape) * dtype.itemsize)
        if group in self.context.stacked:
            address = writer.evaluate(call("allocate", MEMORY, size))
        else:
            holders = [self.values[held].owner for held in self.carried if self.aliases.group(held) is group]
            address = self._reused(size, holders)
        return arrays.dense(writer, address, dtype, shape, static, value.name if value else None)

    def _reused(self, size: Expr, holders: list[Expr]) -> Expr:
        """One buffer more than there are carried arrays is enough: they take turns."""
        writer = self.writer
        buffer = writer.buffer()
        for _ in holders:
            current = writer.evaluate(writer.slot(buffer, 0, INTEGER))
            is_held = reduce(operator.or_, (current.equals(holder) for holder in holders))
            writer.do(call("swap_if", is_held, buffer, writer.buffer()))
        return writer.evaluate(call("reuse", SCRATCH, buffer, size))

    def new_array(self, value: Value, shape: tuple[Expr, ...]) -> Stored:
        self.values[value] = result = self.allocate(dtype_of(value.type), shape, types.shape_of(value.type), value)
        return result
