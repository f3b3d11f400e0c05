"""Copies an array as it leaves a loop for other code, so that the ledger need not see every iteration's.

Only the last of the arrays that the loop made gets out, and nothing else then refers to it. If the result
is instead an array from before the loop, which a carried number records, that very array is passed on.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.analysis.lineage import Lineage
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, If, Loop, Operation, Value, constant
from stadt.ir.traverse import blocks_of, calls_in, defined_in, merges, rewrite, use_counts, walk
from stadt.ir.types import Array

_NEW = constant(-1)
_DYNAMIC = (Effect.UNKNOWN, Effect.LOOKUP, Effect.MOVE)


def _typed_loops(block: Block) -> Iterator[Loop]:
    """The outermost loops that do not need the ledger anyway."""
    for operation in block.operations:
        if isinstance(operation, Loop) and _is_typed(operation.body):
            yield operation
        else:
            for inner in blocks_of(operation):
                yield from _typed_loops(inner)


def _is_typed(block: Block) -> bool:
    calls = [operation for operation in block.operations if isinstance(operation, Call)]
    if any(call.result.is_undefined for call in calls):
        return True
    regions = (inner for operation in block.operations for inner in blocks_of(operation))
    return not any(call.effect in _DYNAMIC for call in calls) and all(map(_is_typed, regions))


class _Exits:
    def __init__(self, function: Function) -> None:
        self.aliases, self.lineage = Aliases(function), Lineage(function)
        self.uses = use_counts(function.body)
        self.getting_out = self.lineage.origins(*self.aliases.escaping, *self.aliases.returned)
        self.arrivals = {v: sources for op in walk(function.body.operations) for v, sources in merges(op)}
        self.codes: dict[Value, Value] = {}  # which array from before the loop each merge is, or _NEW
        self.earlier: list[Value] = []
        self.copied: dict[Value, list[Value]] = {}  # each result, and the earlier arrays that it may be

    def plan(self, loop: Loop) -> None:
        inside = defined_in([loop])
        live = {result: self.lineage.origins(result) & inside for result in loop.results if self.uses[result]}
        for result, origins in live.items():
            made = {v for v in origins if v not in self.lineage.sources}
            is_wanted = isinstance(result.type, Array) and types.is_inexact(result.type) and result in self.getting_out
            if not (is_wanted and made and self.aliases.may_change(result)):
                continue
            is_alone = all(made.isdisjoint(other) for value, other in live.items() if value is not result)
            views = (v for v in origins if v not in self.arrivals and v not in made)
            if is_alone and made.isdisjoint(self.aliases.escaping) and all(self._is_new(v, inside) for v in views):
                self._follow(result, inside)
                self.copied[result] = [v for v in self.earlier if v in self._names(result, inside)]

    def _is_new(self, view: Value, inside: set[Value]) -> bool:
        return self.lineage.origins(view) <= inside and self.aliases.view_of(view) is not None

    def _names(self, result: Value, inside: set[Value]) -> set[Value]:
        merged = self.lineage.origins(result) & inside & self.arrivals.keys()
        return {arrival for value in merged for arrival in self.arrivals[value] if arrival not in inside}

    def _follow(self, value: Value, inside: set[Value]) -> None:
        if value not in inside:
            self.earlier += [] if value in self.earlier else [value]
        elif value in self.arrivals and value not in self.codes:
            self.codes[value] = Value(types.INT, "which")
            for arrival in self.arrivals[value]:
                self._follow(arrival, inside)

    def _code(self, value: Value, inside: set[Value]) -> Value:
        return self.codes.get(value, _NEW) if value in inside else constant(self.earlier.index(value))

    def with_codes(self, region: Operation, inside: set[Value]) -> Operation:
        """`region`, merging a code beside each array that has one."""

        def extended(block: Block, ends: list[Value], parameters: tuple[Value, ...] = ()) -> Block:
            operations = tuple(self.with_codes(op, inside) for op in block.operations)
            yields = (*block.yields, *(self._code(end, inside) for end in ends))
            return replace(block, parameters=(*block.parameters, *parameters), operations=operations, yields=yields)

        if isinstance(region, If):
            slots = [k for k, result in enumerate(region.results) if result in self.codes]
            then, otherwise = (extended(block, [block.yields[k] for k in slots]) for block in blocks_of(region))
            results = (*region.results, *(self.codes[region.results[k]] for k in slots))
            return replace(region, results=results, then=then, otherwise=otherwise)
        if not isinstance(region, Loop):
            return region
        carried = list(zip(region.results, region.body.parameters[1:]))
        slots = [k for k, pair in enumerate(carried) if any(value in self.codes for value in pair)]
        results, parameters = (tuple(self.codes.get(carried[k][j]) or Value(types.INT) for k in slots) for j in (0, 1))
        body = extended(region.body, [region.body.yields[k + 1] for k in slots], parameters)
        initial = (*region.initial, *(self._code(region.initial[k], inside) for k in slots))
        return replace(region, results=(*region.results, *results), initial=initial, body=body)


def _choose(result: Value, last: Value, code: Value, options: list[tuple[int, Value]], loop: Loop) -> list[Operation]:
    """Define `result` as the earlier array that `code` names, or else as a copy of `last`."""
    if not options:
        return [Call((result,), constant(np.copy), (last,), (), Effect.PURE, loop.location)]
    (number, earlier), other, matches = options[0], Value(result.type), Value(types.BOOL)
    otherwise = Block((), tuple(_choose(other, last, code, options[1:], loop)), (other,))
    test = Call((matches,), constant(operator.eq), (code, constant(number)), (), Effect.PURE, loop.location)
    return [test, If((result,), matches, Block((), (), (earlier,)), otherwise, loop.location)]


def copy_at_exits(function: Function) -> Function:
    loops = [loop for loop in _typed_loops(function.body) if any(isinstance(v.type, Array) for v in loop.results)]
    if not loops or not any(
        call.effect in (Effect.WRITE, Effect.UNKNOWN) for call in calls_in(function.body.operations)
    ):
        return function
    exits = _Exits(function)
    for loop in loops:
        exits.plan(loop)

    def rewriter(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Loop) or exits.copied.keys().isdisjoint(operation.results):
            return [operation]
        loop = exits.with_codes(operation, defined_in([operation]))
        assert isinstance(loop, Loop)
        lasts = {result: Value(result.type, result.name) for result in loop.results if result in exits.copied}
        operations: list[Operation] = [replace(loop, results=tuple(lasts.get(v, v) for v in loop.results))]
        for result, last in lasts.items():
            options = [(exits.earlier.index(value), value) for value in exits.copied[result]]
            operations += _choose(result, last, exits.codes[result], options, loop)
        return operations

    return rewrite(function, rewriter) if exits.copied else function
