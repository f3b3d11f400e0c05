"""Batching: each operation works on a whole batch, which lies along a new first axis.

What does not depend on the batch is computed once. An operation with no rule, and a region in which elements
take different paths, run element by element; and if that is not possible, the whole function does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stadt.analysis.activity import operands
from stadt.analysis.aliases import Aliases
from stadt.analysis.batches import Batches, reads_only_shapes
from stadt.analysis.flow import written_values
from stadt.autodiff.sweep import builder_for
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, If, Loop, Operation, Value
from stadt.ir.pruning import prune
from stadt.ir.traverse import free_values, merges, substitute, with_operands
from stadt.ir.types import Instance, Record
from stadt.passes.looping import batch_dtype, batch_type, element_of, one_by_one
from stadt.passes.vectorising import Vectoriser
from stadt.rules.kinds import Constant, Elementwise, Shape
from stadt.runtime.marks import evaluated
from stadt.runtime.shadows import pop, push
from stadt.specialise.builder import Scope


class _Batcher(Vectoriser):
    def __init__(self, function: Function, seeds: Mapping[Value, Value], count: Value) -> None:
        aliases = Aliases(function, function.body.parameters)
        super().__init__(builder_for(function), aliases, count, dict(seeds))
        self.marked = Batches(function, aliases, seeds)
        self.stacked = {p for value, pushed in self.marked.popped.items() if value in self.marked for p in pushed}

    def copy(self, operations: Sequence[Operation]) -> bool:
        """False if some operation cannot be batched, even element by element."""
        for operation in operations:
            self.s.location, self.s.scope.raised = operation.location, False
            if isinstance(operation, Call):
                is_done = self._call(operation)
            else:
                assert isinstance(operation, (If, Loop))
                is_done = self._diverging(operation) if self.marked.diverges(operation) else self._region(operation)
            if not is_done:
                return False
        self.s.scope.raised = False
        return True

    def _merged(self, values: Sequence[Value]) -> tuple[Value, ...]:
        batches = {v: Value(batch_type(self.count, v.type), v.name) for v in values if v in self.marked}
        self.batch.update(batches)
        return tuple(batches.get(value, value) for value in values)

    def _arriving(self, arrivals: Sequence[Value], merged: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(self.as_batch(a, batch_dtype(m.type)) if m in self.marked else a for a, m in zip(arrivals, merged))

    def _block(self, block: Block, merged: Sequence[Value]) -> Block | None:
        parameters = self._merged(block.parameters)
        with self.s.inside(Scope()) as scope:
            if not self.copy(block.operations) or not self.are_ready(block.yields):
                return None
            yields = self._arriving(block.yields, merged)
        return replace(block, parameters=parameters, operations=tuple(scope.operations), yields=yields)

    def _region(self, region: If | Loop) -> bool:
        if not all(types.is_numeric(value.type) for value, _ in merges(region) if value in self.marked):
            return False
        if isinstance(region, If):
            then, otherwise = self._block(region.then, region.results), self._block(region.otherwise, region.results)
            if then is None or otherwise is None:
                return False
            self.s.append(replace(region, results=self._merged(region.results), then=then, otherwise=otherwise))
            return True
        if not self.are_ready(region.initial) or (body := self._block(region.body, (Value(), *region.results))) is None:
            return False
        initial = self._arriving(region.initial, region.results)
        self.s.append(replace(region, results=self._merged(region.results), initial=initial, body=body))
        return True

    def _diverging(self, region: If | Loop) -> bool:
        """Arrays may leave it with different shapes, and what it pushes would be popped in another order."""
        uses_stack = any(value.type == Instance(list) for value in free_values((region,)))
        are_scalars = all(isinstance(result.type, types.Scalar) for result in region.results)
        return are_scalars and not uses_stack and self._one_by_one(region)

    def _call(self, call: Call) -> bool:
        if call.function is push or call.function is pop:
            return self._stack_access(call)
        if not any(value in self.marked for value in call.arguments):
            self.s.append(call)
            return self._settle(call, call.result)
        if call.function is evaluated:
            self.s.append(with_operands(call, self.batch))
            return self.are_ready(call.arguments)
        if reads_only_shapes(call):
            answer = self.shape_question(call)
            return answer is not None and self._settle(call, answer)
        if call.effect is Effect.BUILD and isinstance(call.result.type, Record):
            self.records[call.result] = call
            return True
        if call.effect in (Effect.VIEW, Effect.MAYBE_VIEW) and self.aliases.is_written(call.result):
            if call.effect is Effect.MAYBE_VIEW:
                return False  # the batch may be laid out otherwise than its elements
            if not self.are_ready(call.arguments[:1]) or any(value in self.marked for value in call.arguments[1:]):
                self.picked[call.result] = call
                return True
            return self.vectorise(call)
        return self.vectorise(call) or (_has_one_shape(call, self.marked) and self._one_by_one(call))

    def _settle(self, call: Call, value: Value) -> bool:
        """`value` is the same for every element, but is memory that may be about to hold a batch."""
        if call.result in self.marked:
            self.batch[call.result] = self.spread_out(value, batch_dtype(value.type), is_new=True)
        elif value is not call.result:
            self.renamed[call.result] = value
        return True

    def _stack_access(self, call: Call) -> bool:
        values = call.arguments[1:] if call.function is push else call.results
        if not all(types.is_numeric(value.type) for value in values if value in self.marked):
            return False
        if call.function is pop:
            self.s.append(replace(call, results=self._merged(values)))
        elif self.are_ready(values):
            pushed = [self.as_batch(v, batch_dtype(v.type)) if v in self.stacked else v for v in values]
            self.s.append(replace(call, arguments=(call.arguments[0], *pushed)))
        return call.function is pop or self.are_ready(values)

    def _element(self, value: Value, position: Value) -> Value:
        if value in self.records:
            call = self.records[value]
            parts = [self._element(part, position) for part in call.arguments]
            return self.s.emit(call.callee, parts, call.effect, value.type)
        return element_of(self.s, self.batch[value], position, value.type) if value in self.batch else value

    def _one_by_one(self, operation: Operation) -> bool:
        inputs = free_values((operation,))
        results = [result for result in operation.results if types.is_numeric(result.type) and not result.is_constant]
        written = written_values([operation])
        if any(value in self.picked or (value in written and value not in self.batch) for value in inputs):
            return False

        def elements(position: Value) -> dict[Value, Value]:
            return {value: self._element(value, position) for value in inputs}

        self.batch.update(zip(results, one_by_one(self.s, [operation], results, self.count, elements)))
        return True


def _has_one_shape(call: Call, marked: Batches) -> bool:
    """Whether the result has the same shape for every element."""
    type_, rule = call.result.type, call.op.rule
    if call.effect is Effect.WRITE or isinstance(type_, types.Scalar) or call.result.holds(None):
        return True
    if not isinstance(type_, types.Array):
        return False
    if isinstance(rule, Elementwise) or (isinstance(rule, Constant) and rule.shape in (Shape.BROADCAST, Shape.AXES)):
        return True
    return all(value in operands(call) for value in call.arguments if value in marked)


def _whole(function: Function, seeds: Mapping[Value, Value], count: Value) -> tuple[list[Operation], list[Value]]:
    s, body = builder_for(function), function.body
    s.location = function.location

    def elements(position: Value) -> dict[Value, Value]:
        return {value: element_of(s, batch, position, value.type) for value, batch in seeds.items()}

    numbers = [value for value in dict.fromkeys(body.yields) if types.is_numeric(value.type)]
    stacks = dict(zip(numbers, one_by_one(s, body.operations, numbers, count, elements)))
    return s.scope.operations, [stacks[value] for value in body.yields]


def batched(
    function: Function, seeds: Mapping[Value, Value], count: Value, shared: int = 0
) -> tuple[Function, list[bool]] | None:
    """`function`, taking the batches in `seeds` in place of their elements and then `count`, their length.

    It returns a batch for each result, all numeric, that differs between elements; the list says which.
    The first `shared` results must not.
    """
    body, batcher = function.body, _Batcher(function, seeds, count)
    if batcher.copy(body.operations) and batcher.are_ready(body.yields):
        operations, are_batches = batcher.s.scope.operations, [value in batcher.batch for value in body.yields]
        yields = [batcher.batch.get(value, value) for value in body.yields]
    elif not shared and all(types.is_numeric(value.type) for value in body.yields):
        (operations, yields), are_batches = _whole(function, seeds, count), [True] * len(body.yields)
    else:
        return None
    parameters = (*(seeds.get(value, value) for value in body.parameters), *([] if count.is_constant else [count]))
    block = substitute(Block(parameters, tuple(operations), tuple(yields)), batcher.renamed)
    return None if any(are_batches[:shared]) else (prune(replace(function, body=block)), are_batches)
