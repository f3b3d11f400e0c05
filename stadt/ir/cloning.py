"""Copies of operations, for using them a second time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from stadt.ir.nodes import Block, Operation, Value, new_tag
from stadt.ir.traverse import rename, with_blocks, with_operands


class Cloner:
    """Each copy defines new values and has new tags. `renamed` starts with the replacements for outer values."""

    def __init__(self, renamed: dict[Value, Value]) -> None:
        self.renamed = renamed
        self.tags: dict[int, int] = {}

    def _defined(self, values: Iterable[Value]) -> tuple[Value, ...]:
        found = [(value, Value(value.type, value.name)) for value in values]
        self.renamed.update(found)
        return tuple(copy for _, copy in found)

    def _block(self, block: Block) -> Block:
        tag = self.tags[block.tag] = new_tag()
        parameters, operations = self._defined(block.parameters), self.operations(block.operations)
        return Block(parameters, operations, rename(block.yields, self.renamed), tag)

    def operations(self, operations: Iterable[Operation]) -> tuple[Operation, ...]:
        copies = (with_blocks(with_operands(operation, self.renamed), self._block) for operation in operations)
        return tuple([replace(copy, results=self._defined(copy.results)) for copy in copies])  # type: ignore[arg-type]
