"""Where each operation and value stands in a function."""

from __future__ import annotations

import operator
from dataclasses import dataclass

from stadt.ir.nodes import Block, Call, Function, Loop, Operation, Value
from stadt.ir.traverse import blocks_of, operands_of, walk


@dataclass(frozen=True)
class Order:
    position: dict[Operation, int]
    earliest: dict[Operation, int]  # the first position that can run after it: the start of its outermost loop
    block_of: dict[Operation, int]
    home: dict[Value, int]  # the tag of the block that defines it
    definition: dict[Value, Operation]


def order_of(function: Function) -> Order:
    order = Order({}, {}, {}, {}, {})

    def visit(block: Block, loop_start: int | None) -> None:
        order.home.update(dict.fromkeys(block.parameters, block.tag))
        for operation in block.operations:
            here = order.position[operation] = len(order.position)
            order.earliest[operation] = here if loop_start is None else loop_start
            order.block_of[operation] = block.tag
            for result in operation.results:
                order.home[result], order.definition[result] = block.tag, operation
            for inner in blocks_of(operation):
                visit(inner, here if loop_start is None and isinstance(operation, Loop) else loop_start)

    visit(function.body, None)
    return order


def gathered_in(function: Function, order: Order) -> set[Value]:
    """The values whose cotangent is summed in place, since each use adds to a part or lies in another block."""
    found = set[Value]()
    for operation in walk(function.body.operations):
        uses = [(value, order.block_of[operation]) for value in operands_of(operation)]
        uses += [(value, block.tag) for block in blocks_of(operation) for value in block.yields]
        found.update(value for value, tag in uses if order.home.get(value, tag) != tag)
        if isinstance(operation, Call) and operation.function is operator.getitem:
            found.add(operation.arguments[0])
    return found
