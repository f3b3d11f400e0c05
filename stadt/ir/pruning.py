"""Removal of what nothing uses. The front end, the transforms and the dead code pass all need it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from stadt.ir.nodes import Block, Call, Function, If, Loop, Operation, Value
from stadt.ir.traverse import blocks_of, merges, operands_of
from stadt.ir.types import class_of

_Item = Value | Operation


def _has_effect(operation: Operation) -> bool:
    if isinstance(operation, Loop):
        return operation.iterable is not None and class_of(operation.iterable.type) is not range
    return isinstance(operation, Call) and not operation.effect.is_droppable


def _live_items(body: Block) -> set[_Item]:
    needs: defaultdict[_Item, list[_Item]] = defaultdict(list)
    pending: list[_Item] = list(body.yields)

    def note(block: Block, region: Operation | None) -> None:
        for operation in block.operations:
            if region is not None:
                needs[operation].append(region)
            for result in operation.results:
                needs[result].append(operation)
            for merged, arrivals in merges(operation):
                needs[merged] += arrivals
            if isinstance(operation, Loop):
                needs[operation] += [operation.body.yields[0], *filter(None, [operation.iterable])]
                for parameter in operation.body.parameters:
                    needs[parameter].append(operation)
            else:
                needs[operation] += operands_of(operation)
            if _has_effect(operation):
                pending.append(operation)
            for inner in blocks_of(operation):
                if not isinstance(operation, (If, Loop)):
                    needs[operation] += inner.yields
                note(inner, operation)

    note(body, None)
    live: set[_Item] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())
    return live


def _kept(values: Iterable[Value], keep: list[bool]) -> tuple[Value, ...]:
    return tuple(value for value, kept in zip(values, keep) if kept)


def _prune_block(block: Block, live: set[_Item]) -> Block:
    return replace(block, operations=tuple(_prune(op, live) for op in block.operations if op in live))


def _prune(operation: Operation, live: set[_Item]) -> Operation:
    if isinstance(operation, Call):
        return operation
    if isinstance(operation, If):
        keep = [result in live for result in operation.results]
        then, otherwise = (
            replace(_prune_block(block, live), yields=_kept(block.yields, keep)) for block in blocks_of(operation)
        )
        return replace(operation, results=_kept(operation.results, keep), then=then, otherwise=otherwise)
    body = _prune_block(operation.body, live)
    if not isinstance(operation, Loop):
        return replace(operation, body=body)
    keep = [r in live or p in live for r, p in zip(operation.results, body.parameters[1:])]
    body = replace(body, parameters=_kept(body.parameters, [True, *keep]), yields=_kept(body.yields, [True, *keep]))
    return replace(operation, results=_kept(operation.results, keep), initial=_kept(operation.initial, keep), body=body)


def prune(function: Function) -> Function:
    """Remove operations and carried values that nothing uses and nobody could observe."""
    return replace(function, body=_prune_block(function.body, _live_items(function.body)))
