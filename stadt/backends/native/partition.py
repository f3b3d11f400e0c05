"""Chooses the runs of operations that become kernels, and replaces each with a call."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from stadt.analysis.aliases import Aliases
from stadt.backends.native.callouts import outputs_of
from stadt.backends.native.context import Context
from stadt.backends.native.crossing import is_representable
from stadt.backends.native.eligibility import MOST_OPERATIONS, Eligibility, unmatched_contexts
from stadt.backends.native.kernel import Kernel
from stadt.backends.native.observers import values_with_visible_order
from stadt.backends.native.operations import lowering_for
from stadt.backends.native.stacks import new_memory, new_shared_stack
from stadt.backends.native.variants import Task
from stadt.backends.native.worth import FEW_PASSES, FEW_TRIPS, MOST_ARRAYS, MOST_PASSES, is_pass, is_rare
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, If, Loop, Operation, Value, constant
from stadt.ir.traverse import blocks_of, calls_in, free_values, use_counts, walk, with_blocks
from stadt.ops.traits import Trait
from stadt.runtime.shadows import new_stack, pop, push

Run = tuple[Operation, ...]


class Partition:
    """Without `everything`, a run must have a loop or a good deal of array arithmetic."""

    def __init__(self, function: Function, everything: bool) -> None:
        self.function, self.everything, self.aliases = function, everything, Aliases(function)
        self.eligibility, self.uses = Eligibility(function, self.aliases), use_counts(function.body)
        self.calls = list(calls_in(function.body.operations))
        self.accesses = [call for call in self.calls if call.function is push or call.function is pop]
        self.runs = self._settled_runs(function.body)
        self.run_of = {operation: run for run in self.runs for operation in walk(run)}

    def _is_brief(self, loop: Loop) -> bool:
        source = self.aliases.order.definition.get(loop.iterable) if loop.iterable else None
        steps = source.arguments[0] if isinstance(source, Call) and len(source.arguments) == 1 else loop.iterable
        is_short = bool(
            steps and steps.is_constant and isinstance(steps.constant, range) and len(steps.constant) <= FEW_TRIPS
        )
        return is_short and not any(isinstance(inner, Loop) for inner in walk(loop.body.operations))

    def _gain(self, call: Call) -> int:
        """In passes over arrays. Nothing fuses across a routine, or across a call of Python."""
        if not self.eligibility.is_lowered(call):
            return -3
        return -1 if (lowering := lowering_for(call)) and lowering.is_routine else 1

    def _is_worthwhile(self, run: Run) -> bool:
        loops = [operation for operation in walk(run) if isinstance(operation, Loop)]
        if any(self.everything or not self._is_brief(loop) for loop in loops):
            return True
        gains = [self._gain(call) for call in calls_in(run) if is_pass(call)]
        is_long = sum(gains) > FEW_PASSES[self.everything] and gains.count(1) <= MOST_PASSES
        return is_long and sum(isinstance(value.type, types.Array) for value in free_values(run)) <= MOST_ARRAYS

    def _can_stand_in_run(self, operation: Operation) -> bool:
        """Objects do not leave a kernel, and a raise outside any branch is left to Python."""
        is_stack = isinstance(operation, Call) and operation.function is new_stack
        gives_numbers = is_stack or all(is_representable(v.type) and not v.is_undefined for v in operation.results)
        return (gives_numbers or not isinstance(operation, Call)) and not any(self.eligibility.obstacles(operation))

    def _candidates(self, block: Block) -> Iterator[Run]:
        for is_eligible, group in itertools.groupby(block.operations, self._can_stand_in_run):
            operations = tuple(group)
            edges = unmatched_contexts(operations)
            for is_edge, piece in itertools.groupby(operations, edges.__contains__) if is_eligible else ():
                run = self._trimmed(tuple(piece))
                if sum(1 for _ in walk(run)) > MOST_OPERATIONS:
                    yield from ((operation,) for operation in run if isinstance(operation, (Loop, If)))
                elif run and not is_edge:
                    yield run

    def _trimmed(self, run: Run) -> Run:
        lowered = [k for k, operation in enumerate(run) if self.eligibility.is_lowered(operation)]
        return run[lowered[0] : lowered[-1] + 1] if lowered else ()

    def _runs_in(self, block: Block) -> Iterator[Run]:
        chosen = [run for run in self._candidates(block) if self._is_worthwhile(run)]
        yield from chosen
        taken = {operation for run in chosen for operation in run}
        for inner in (
            b
            for operation in block.operations
            if operation not in taken and not is_rare(operation)
            for b in blocks_of(operation)
        ):
            yield from self._runs_in(inner)

    def _settled_runs(self, body: Block) -> list[Run]:
        """A stack is native only if every push and pop of it is."""
        while True:
            runs = list(self._runs_in(body))
            native = {operation for run in runs for operation in walk(run)}
            in_python = {self.eligibility.stack_of(access) for access in self.accesses if access not in native}
            if self.eligibility.stacks.isdisjoint(in_python):
                return runs
            self.eligibility.stacks -= in_python

    def _arrays_given_back(self) -> list[Value]:
        outputs = [value for run in self.runs for value in outputs_of(run, self.uses)]
        for value in outputs:
            source = self.aliases.order.definition.get(value)
            outputs += source.arguments if isinstance(source, Call) and source.effect is Effect.BUILD else ()
        return [value for value in outputs if isinstance(value.type, types.Array)]

    def _kept_in_order(self, ordered: frozenset[Value], exposed: set[Value]) -> frozenset[Value]:
        callouts = (call for call in self.calls if call in self.run_of and not self.eligibility.is_lowered(call))
        handed = ordered & {*self._arrays_given_back(), *(value for call in callouts for value in call.arguments)}
        group = self.aliases.group
        return frozenset(group(value) for value in handed if group(value) in exposed or self.aliases.is_written(value))

    def _exposed(self) -> set[Value]:
        aliases, group, outputs = self.aliases, self.aliases.group, self._arrays_given_back()
        counts, fetched = Counter(map(group, outputs)), {*map(group, aliases.given)}
        asked = {group(value) for call in self.calls if call.has(Trait.SEES_IDENTITY) for value in call.arguments}
        is_seen = (
            (
                v,
                aliases.may_change(v)
                or group(v) in asked
                or (aliases.outlives(v) and (group(v) in fetched or counts[group(v)] > 1)),
            )
            for v in outputs
        )
        return {group(value) for value, seen in is_seen if seen}

    def context(self, shared: set[Value]) -> Context:
        stacks = [
            call.result for call in self.calls if call.function is new_stack and call.result in self.eligibility.stacks
        ]
        numbers = {stack: number for number, stack in enumerate(stacks)}
        numbers |= {copy: numbers[stack] for copy, stack in self.eligibility.original.items() if stack in numbers}
        reads = self.uses - Counter(
            call.arguments[0]
            for call in self.calls
            if call.has(Trait.MEASURES) and len(call.arguments) == 1 and self._is_native(call)
        )
        ordered, exposed = values_with_visible_order(self.function, self.eligibility), self._exposed()
        return Context(
            self.aliases,
            self.uses,
            reads,
            exposed,
            numbers,
            {numbers[s] for s in shared},
            self.eligibility.is_lowered,
            {number: self._record_of(stack) for number, stack in enumerate(stacks)},
            ordered,
            self._kept_in_order(ordered, exposed),
            has_big_integers=True,
        )

    def _record_of(self, stack: Value) -> tuple[Value, ...]:
        """What is popped, since a pushed value may have a narrower type."""
        accesses = [call for call in self.accesses if self.eligibility.stack_of(call) is stack]
        popped = [call.results for call in accesses if call.function is pop]
        return [*popped, *(call.arguments[1:] for call in accesses), ()][0]

    def _is_native(self, call: Call) -> bool:
        """Whether it is in the kernel that makes its argument."""
        source = self.aliases.order.definition.get(call.arguments[0])
        return source is not None and call in self.run_of and self.run_of[call] is self.run_of.get(source)

    def owners(self) -> dict[Value, Run]:
        """The kernel of each stack that only one uses, if that kernel runs just once."""
        users: dict[Value, list[Run]] = {
            stack: [] for stack in self.eligibility.stacks - {*self.eligibility.original.values()}
        }
        for access in self.accesses:
            users.get(self.eligibility.stack_of(access), []).append(self.run_of.get(access, ()))
        return {
            stack: runs[0]
            for stack, runs in users.items()
            if runs and all(run is runs[0] for run in runs) and self._runs_once_for(runs[0], stack)
        }

    def _runs_once_for(self, run: Run, stack: Value) -> bool:
        order, first = self.aliases.order, run[0]
        is_inside = self.run_of.get(order.definition[stack]) is run
        return is_inside or order.earliest[first] == order.position[first] or order.block_of[first] == order.home[stack]


class _Rewriter:
    def __init__(self, partition: Partition) -> None:
        self.partition, self.owners = partition, partition.owners()
        self.shared = partition.eligibility.stacks - self.owners.keys()
        self.context, self.memory = partition.context(self.shared), Value(types.Instance(list), "memory")
        self.made = {call.result: call for call in partition.calls if call.function is new_stack}
        self.count = 0

    def _is_native_stack(self, operation: Operation) -> bool:
        return (
            isinstance(operation, Call) and operation.function is new_stack and operation.result in self.context.stacks
        )

    def _kernel_call(self, run: Run) -> list[Operation]:
        before = [self._in_python(operation) for operation in run if self._is_native_stack(operation)]
        own = [call for stack, call in self.made.items() if self.owners.get(stack) is run]
        rest = [operation for operation in run if not self._is_native_stack(operation)]
        nested = set(walk(rest))
        run = (*(call for call in own if call not in nested), *rest)
        task = Task(run, tuple(free_values(run)), outputs_of(run, self.context.uses), self.context)
        self.count += 1
        arguments = (*[self.memory] * task.has_shared_stacks, *task.inputs)
        location = next((operation.location for operation in run if operation.location), None)
        kernel = constant(Kernel(f"kernel_{self.count}", task))
        return [
            *itertools.chain(*before),
            Call(task.outputs or (Value(NONE.type),), kernel, arguments, (), Effect.UNKNOWN, location),
        ]

    def _in_python(self, operation: Operation) -> list[Operation]:
        if isinstance(operation, Call) and self._is_native_stack(operation):
            return [replace(operation, callee=constant(new_shared_stack))] * (operation.result in self.shared)
        return [with_blocks(operation, self.block)]

    def block(self, block: Block) -> Block:
        operations: list[Operation] = []
        for operation in block.operations:
            run = self.partition.run_of.get(operation)
            operations += (
                self._in_python(operation) if run is None else self._kernel_call(run) if operation is run[0] else []
            )
        return replace(block, operations=tuple(operations))


def with_kernels(function: Function, everything: bool) -> Function:
    """`function` itself if nothing in it goes native."""
    if not (partition := Partition(function, everything)).runs:
        return function
    rewriter = _Rewriter(partition)
    body = rewriter.block(function.body)
    memory = [Call((rewriter.memory,), constant(new_memory), (), (), Effect.MOVE)] if rewriter.shared else []
    return replace(function, body=replace(body, operations=(*memory, *body.operations)))
