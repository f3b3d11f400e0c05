"""Checks the invariants of the IR, so that a faulty pass fails at once and not as a wrong number."""

from __future__ import annotations

from collections.abc import Iterable

from stadt.ir.nodes import Block, Call, Function, If, Loop, Operation, Value
from stadt.ir.traverse import blocks_of, operands_of


class MalformedIR(Exception):
    """A bug in stadt, never in the user's program."""


def _check_arity(operation: Operation) -> None:
    if isinstance(operation, Call):
        counts = {len(operation.keywords) <= len(operation.arguments), True}
    elif isinstance(operation, If):
        counts = {len(block.yields) == len(operation.results) for block in blocks_of(operation)} | {True}
    elif isinstance(operation, Loop):
        lengths = (len(operation.initial), len(operation.body.parameters) - 1, len(operation.body.yields) - 1)
        counts = {length == len(operation.results) for length in lengths} | {True}
    else:
        return
    if len(counts) > 1:
        raise MalformedIR(f"the parts of the {type(operation).__name__} at {operation.location} differ in length")


class _Verifier:
    def __init__(self) -> None:
        self.defined: set[Value] = set()
        self.visible: set[Value] = set()
        self.scopes: dict[int, list[Value]] = {}

    def define(self, values: Iterable[Value], scope: list[Value]) -> None:
        for value in values:
            if value.is_constant or value.is_undefined:
                continue
            if value in self.defined:
                raise MalformedIR(f"{value} is defined twice")
            self.defined.add(value)
            self.visible.add(value)
            scope.append(value)

    def use(self, values: Iterable[Value], where: object) -> None:
        for value in values:
            if not (value.is_constant or value.is_undefined or value in self.visible):
                raise MalformedIR(f"{value} is used at {where}, where it is not defined")

    def block(self, block: Block, unsaved: bool) -> None:
        scope = self.scopes[block.tag] = []
        borrowed = self.scopes.get(block.mirrors, []) if unsaved and block.mirrors is not None else []
        self.visible.update(borrowed)
        self.define(block.parameters, scope)
        for operation in block.operations:
            _check_arity(operation)
            self.use(operands_of(operation), operation.location)
            for inner in blocks_of(operation):
                self.block(inner, unsaved)
            self.define(operation.results, scope)
        self.use(block.yields, "the end of a block")
        self.visible.difference_update(scope, borrowed)


def verify(function: Function, unsaved: bool = False) -> Function:
    """With `unsaved`, a block of the reverse pass may still use the values of the block that it mirrors."""
    _Verifier().block(function.body, unsaved)
    return function
