"""Settles whether a reshape or the like is a view, where memory is written, so that the ledger need not.

It is one if its source is certainly contiguous. And a copy serves as well if nothing could tell.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stadt import rules
from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import blocks_of, calls_in, merges, rewrite, use_counts, uses_in, walk
from stadt.ir.types import Array
from stadt.rules import contiguity
from stadt.rules.kinds import Elementwise
from stadt.specialise.ordered_copies import with_ordered_copies

_VIEWING = (Effect.VIEW, Effect.MAYBE_VIEW)


class _Settler:
    def __init__(self, function: Function) -> None:
        self.aliases, self.uses = Aliases(function), use_counts(function.body)
        self.order = self.aliases.order
        operations = list(walk(function.body.operations))
        blocks = [function.body, *(block for operation in operations for block in blocks_of(operation))]
        self.blocks: dict[int, Block] = {block.tag: block for block in blocks}
        self.arrivals = {value: arrivals for operation in operations for value, arrivals in merges(operation)}
        self.pinned = {call.arguments[0] for call in self.aliases.writes}  # whose memory must be just what it is
        self.pinned |= {
            v for call in calls_in(function.body.operations) if call.effect is Effect.LOOKUP for v in call.arguments
        }
        self.pinned |= self.aliases.escaping | self.aliases.returned
        self.pinned |= {value for arrivals in self.arrivals.values() for value in arrivals}
        self.pinned |= {
            v
            for call in calls_in(function.body.operations)
            if contiguity.sees_memory(call.function)
            for v in call.arguments
        }

    def is_contiguous(self, value: Value, assumed: frozenset[Value] = frozenset()) -> bool:
        """In C order. An optimisation may drop a copy that is never written, so that one says nothing."""
        if value in assumed:
            return True
        if value in self.arrivals:
            return all(self.is_contiguous(arrival, assumed | {value}) for arrival in self.arrivals[value])
        call = self.order.definition.get(value)
        if not isinstance(call, Call) or not isinstance(value.type, Array) or not call.effect.computes:
            return False
        arrays = [argument for argument in call.arguments if isinstance(argument.type, Array)]
        if call.effect is not Effect.PURE:
            keeps = contiguity.reshapes(call.function) or (
                contiguity.is_subscript(call.function) and types.is_integer(call.arguments[1].type)
            )
            return keeps and self.is_contiguous(arrays[0], assumed)
        count, is_written = len(call.arguments), self.aliases.is_written(value)
        if contiguity.is_made_in_order(call.function, count, call.keywords, counting_copies=is_written):
            return True
        is_elementwise = isinstance(rules.primitive_for(call.function), Elementwise)
        follows = is_written and (is_elementwise or contiguity.keeps_order(call.function, count))
        return follows and (len(value.type.shape) < 2 or all(self.is_contiguous(v, assumed) for v in arrays))

    def is_only_read(self, call: Call) -> bool:
        """Whether the result and its views are read, and done with before their memory can change."""
        operations = self.blocks[self.order.block_of[call]].operations
        readers, unread = {call.result}, self.uses[call.result]
        for operation in operations[operations.index(call) + 1 :]:
            if not unread:
                break
            for inner in calls_in([operation]):
                if inner.effect in _VIEWING and inner.arguments[0] in readers:
                    readers.add(inner.result)
                    unread += self.uses[inner.result]
            if self.aliases.disturbs(operation, call.arguments[0]):
                return False
            unread -= sum(value in readers for value in uses_in([operation]))
        return not unread and readers.isdisjoint(self.pinned)

    def takes_last_reference(self, call: Call) -> bool:
        """Whether the source is a new array that nothing else uses."""
        maker = self.order.definition.get(call.arguments[0])
        if not isinstance(maker, Call) or maker.effect is not Effect.PURE or not contiguity.reshapes(call.function):
            return False
        return self.uses[maker.result] == 1 and self.order.block_of[maker] == self.order.block_of[call]

    def settle(self, call: Call) -> list[Operation]:
        source, *options = call.arguments
        if contiguity.reshapes(call.function) and self.aliases.is_written(source) and self.is_contiguous(source):
            return [replace(call, effect=Effect.VIEW)]
        if call.function is np.imag and types.kinds_of(source.type) == {"c"}:
            return [replace(call, effect=Effect.VIEW)]
        if self.takes_last_reference(call):
            shaped = replace(call, results=(Value(call.result.type),))
            return [shaped, _copy(call.result, [shaped.result], call)]
        if not self.is_only_read(call):
            return [call]
        if contiguity.selects(call.function):  # only the copy reads it, and one with an order is never dropped
            chosen = replace(call, results=(Value(call.result.type),), effect=Effect.PURE)
            return [chosen, _copy(call.result, [chosen.result, constant("K")], call)]
        copy = Value(source.type, source.name)
        return [_copy(copy, [source], call), replace(call, arguments=(copy, *options))]


def _copy(result: Value, arguments: list[Value], call: Call) -> Call:
    return Call((result,), constant(np.copy), tuple(arguments), (), Effect.PURE, call.location)


def _is_open(call: Call) -> bool:
    return call.effect is Effect.MAYBE_VIEW and all(isinstance(v.type, Array) for v in (call.arguments[0], call.result))


def settle_views(function: Function) -> Function:
    function = with_ordered_copies(function)
    calls = list(calls_in(function.body.operations))
    if not any(map(_is_open, calls)) or not any(call.effect is Effect.WRITE for call in calls):
        return function
    settler = _Settler(function)
    aliases = settler.aliases
    settled: dict[Operation, list[Operation]] = {
        call: settler.settle(call) for call in calls if _is_open(call) and aliases.may_change(call.result)
    }
    return rewrite(function, lambda operation: settled.get(operation, [operation]))
