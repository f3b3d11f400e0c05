"""Constant folding, of arithmetic and of merges."""

from __future__ import annotations

from dataclasses import replace

from stadt.autodiff.sweep import builder_for
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, If, Loop, Operation, Value
from stadt.ir.traverse import rename, substitute, with_blocks, with_operands
from stadt.runtime.memory import fresh


def _same(a: Value, b: Value) -> bool:
    return a is b or (a.is_constant and a.type == b.type)


class _Folder:
    def __init__(self, function: Function) -> None:
        self.s = builder_for(function)
        self.renamed: dict[Value, Value] = {}

    def block(self, block: Block) -> Block:
        operations = [
            new for operation in block.operations for new in self.operation(with_operands(operation, self.renamed))
        ]
        return replace(block, operations=tuple(operations), yields=rename(block.yields, self.renamed))

    def operation(self, operation: Operation) -> list[Operation]:
        if isinstance(operation, Call):
            foldable = (
                operation.effect is Effect.PURE
                and isinstance(operation.result.type, types.Scalar)
                and operation.function is not fresh
            )
            if foldable and (value := self.s.fold(operation.function, operation.positional, operation.named)):
                self.renamed[operation.result] = value
                return []
            return [operation]
        if isinstance(operation, If) and operation.condition.is_constant:
            taken = self.block(operation.then if operation.condition.constant else operation.otherwise)
            self.renamed.update(zip(operation.results, taken.yields))
            return list(taken.operations)
        if isinstance(operation, Loop):
            return [self._loop(operation)]
        operation = with_blocks(operation, self.block)
        if isinstance(operation, If):
            for result, a, b in zip(operation.results, operation.then.yields, operation.otherwise.yields):
                if _same(a, b):
                    self.renamed[result] = a
                elif a.holds(True) and b.holds(False) and operation.condition.type == types.BOOL:
                    self.renamed[result] = operation.condition
        return [operation]

    def _unchanging(self, loop: Loop) -> dict[Value, Value]:
        found = {}
        for parameter, start, end, result in zip(
            loop.body.parameters[1:], loop.initial, loop.body.yields[1:], loop.results
        ):
            if (end is parameter or _same(start, end)) and parameter not in self.renamed:
                found[parameter] = found[result] = start
        return found

    def _loop(self, loop: Loop) -> Loop:
        self.renamed.update(self._unchanging(loop))
        loop = replace(loop, body=self.block(loop.body))
        while found := self._unchanging(loop):  # an inner region may have shown that more stays the same
            self.renamed.update({old: found.get(new, new) for old, new in self.renamed.items()} | found)
            loop = replace(loop, body=self.block(substitute(loop.body, found)))
        return loop


def fold_constants(function: Function) -> Function:
    """Compute what is constant, and drop merges that choose between equals."""
    return replace(function, body=_Folder(function).block(function.body))
