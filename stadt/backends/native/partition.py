"""Chooses what runs natively, from the IR alone, and replaces it with calls of kernels."""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.backends.native import operations
from stadt.backends.native.arena import Arena, new_native_stack
from stadt.backends.native.crossing import is_representable
from stadt.backends.native.frame import Context
from stadt.backends.native.gathering import with_open_indices
from stadt.backends.native.kernel import Kernel
from stadt.backends.native.lowering import is_stack, lower_kernel
from stadt.backends.native.raising import raise_in
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, Loop, Operation, Pullback, Value, constant
from stadt.ir.traverse import blocks_of, calls_in, free_values, operands_of, use_counts, uses_in, walk, with_blocks
from stadt.ir.types import Array, Instance
from stadt.rules.shapes import memory_order
from stadt.runtime.shadows import new_stack, pop, push, replay

_FEW_TRIPS = 16  # under "auto", a lone loop this short is not worth loading a compiler for
_FEW_PASSES = 4  # over arrays, which NumPy makes in less time than it takes to call a kernel
_MOST_OPERATIONS = 1500  # Numba's compile time grows faster than a kernel's size


def _outgrows_machine_integers(loop: Loop) -> bool:
    """Whether a carried Python int is multiplied, or added to another, and so may grow without bound."""
    carried = {value for value in loop.body.parameters[1:] if types.class_of(value.type) is int}
    ends, grown = set(loop.body.yields), set[Value]()
    for operation in walk(loop.body.operations):
        if isinstance(operation, Call) and types.class_of(operation.results[0].type) is int:
            count = sum(value in carried for value in operation.arguments)
            if (
                count > 1
                or (count and operation.function in (operator.mul, operator.pow))
                or grown & {*operation.arguments}
            ):
                grown.add(operation.result)
            if count:
                carried.add(operation.result)
        for block in blocks_of(operation):
            ends.update(block.yields)
    return not grown.isdisjoint(ends)


class _Partition:
    def __init__(self, function: Function, everything: bool) -> None:
        self.everything, self.aliases = everything, Aliases(function)
        self.uses = use_counts(function.body)
        calls = list(calls_in(function.body.operations))
        self.original = {call.result: call.arguments[0] for call in calls if call.function is replay}
        self.stacks = {call.result for call in calls if call.function is new_stack}
        self.accesses = [call for call in calls if call.function is push or call.function is pop]
        # A kernel's arrays are in C order, which could change whether a later `reshape` aliases.
        self.layout_matters = any(
            call.function is memory_order
            or call.function is np.isfortran
            or (call.effect is Effect.MAYBE_VIEW and self.aliases.is_written(call.result))
            for call in calls
        )
        self.memory = Value(Instance(Arena), "memory")
        self.kernels = 0

    def stack_of(self, access: Call) -> Value:
        return self.original.get(access.arguments[0], access.arguments[0])

    def is_eligible(self, operation: Operation) -> bool:
        values = [*operation.results, *operands_of(operation)]
        if isinstance(operation, Call) and (operation.function is push or operation.function is pop):
            return self.stack_of(operation) in self.stacks and all(
                is_stack(v) == (v is operation.arguments[0]) and (is_stack(v) or is_representable(v.type))
                for v in values
            )
        blocks = blocks_of(operation)
        if isinstance(operation, Pullback) or not all(
            is_representable(v.type) for v in (*values, *(y for b in blocks for y in b.yields))
        ):
            return False
        if isinstance(operation, Call):
            makes_matrix = operation.effect is Effect.PURE and len(types.shape_of(operation.result.type)) > 1
            is_primitive = operation.effect not in (Effect.UNKNOWN, Effect.MOVE, Effect.LOAD)
            return (
                is_primitive
                and not (makes_matrix and self.layout_matters)
                and operations.lowering_for(operation) is not None
            )
        tested = operation.body.yields[0] if isinstance(operation, Loop) else operation.condition
        if not isinstance(types.widen(tested.type), types.Scalar) or (
            isinstance(operation, Loop) and _outgrows_machine_integers(operation)
        ):
            return False
        lowered = [block for block in blocks if isinstance(operation, Loop) or not raise_in(block)]
        inside = [inner for block in lowered for inner in block.operations]
        return all(map(self.is_eligible, inside)) and sum(1 for _ in walk(inside)) <= _MOST_OPERATIONS

    def _is_worthwhile(self, run: Sequence[Operation]) -> bool:
        loops = [operation for operation in walk(run) if isinstance(operation, Loop)]
        if self.everything:
            computed = [call for call in calls_in(run) if call.effect in (Effect.PURE, Effect.WRITE)]
            passes = sum(
                bool(types.shape_of(call.arguments[-1].type) or types.shape_of(call.result.type))
                for call in computed
                if call.arguments
            )
            return bool(loops) or passes > _FEW_PASSES
        steps = loops[0].iterable if len(loops) == 1 else None
        source = self.aliases.order.definition.get(steps) if steps else None
        steps = source.arguments[0] if isinstance(source, Call) and len(source.arguments) == 1 else steps
        return bool(loops) and not (
            steps and steps.is_constant and isinstance(steps.constant, range) and len(steps.constant) <= _FEW_TRIPS
        )

    def runs(self, block: Block) -> Iterator[tuple[bool, list[Operation]]]:
        """The operations in order, in runs that are or are not kernels."""
        for eligible, group in itertools.groupby(block.operations, self.is_eligible):
            found = list(group)
            is_small = self.everything and sum(1 for _ in walk(found)) <= _MOST_OPERATIONS
            for run in [found] if is_small else [[operation] for operation in found]:
                yield eligible and self._is_worthwhile(run), run

    def native_operations(self, block: Block) -> Iterator[Operation]:
        for is_kernel, run in self.runs(block):
            if is_kernel:
                yield from walk(run)
            else:
                for inner in (inner for operation in run for inner in blocks_of(operation)):
                    yield from self.native_operations(inner)

    def settle_stacks(self, body: Block) -> bool:
        """A stack is native only if every push and pop of it is. Returns whether anything is native."""
        while True:
            native = set(self.native_operations(body))
            in_python = {self.stack_of(access) for access in self.accesses if access not in native}
            if self.stacks.isdisjoint(in_python):
                pushed = (v for access in self.accesses if access in native for v in access.arguments[1:])
                stacked = {self.aliases.group(value) for value in pushed if isinstance(value.type, Array)}
                self.context = Context(self.aliases, self.uses, stacked)
                return bool(native)
            self.stacks -= in_python

    def kernel_call(self, run: list[Operation]) -> Call:
        inputs, inside = free_values(tuple(run)), Counter(uses_in(run))
        results = (result for operation in run for result in operation.results)
        outputs = tuple(result for result in results if self.uses[result] > inside[result])
        written = (value for value in outputs if self.aliases.is_written(value) or self.aliases.outlives(value))
        adopted = frozenset(value for value in written if self.aliases.group(value) in self.context.stacked)
        self.kernels += 1
        source = lower_kernel(run, inputs, outputs, self.context)
        kernel = Kernel(f"kernel_{self.kernels}", source, tuple(inputs), outputs, adopted)
        arguments = (self.memory if self.stacks else NONE, *inputs)
        return Call(outputs or (Value(NONE.type),), constant(kernel), arguments, (), Effect.UNKNOWN, run[0].location)

    def rewrite(self, block: Block) -> Block:
        rewritten: list[Operation] = []
        for is_kernel, run in self.runs(block):
            rewritten += [self.kernel_call(run)] if is_kernel else map(self._in_python, run)
        return replace(block, operations=tuple(rewritten))

    def _in_python(self, operation: Operation) -> Operation:
        if isinstance(operation, Call) and operation.results[0] in self.stacks:
            return replace(operation, callee=constant(new_native_stack))
        return with_blocks(operation, self.rewrite)


def with_kernels(function: Function, everything: bool) -> Function:
    """`function` itself if nothing in it goes native. Without `everything`, only loops do."""
    if not everything and not any(isinstance(operation, Loop) for operation in walk(function.body.operations)):
        return function
    opened = with_open_indices(function)
    partition = _Partition(opened, everything)
    if not partition.settle_stacks(opened.body):
        return function
    body = partition.rewrite(opened.body)
    arena = [Call((partition.memory,), constant(Arena), (), (), Effect.MOVE)] if partition.stacks else []
    return replace(function, body=replace(body, operations=(*arena, *body.operations)))
