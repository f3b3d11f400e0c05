"""Writes a function as Python source, and loads it."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.backends.printing import to_source
from stadt.backends.python.constants import MODULES, UNPATCHED, Constants, attribute, load
from stadt.backends.python.expressions import Expressions, is_identifier
from stadt.backends.python.nesting import nested_values
from stadt.backends.python.variables import Names, Variables
from stadt.errors import Location, StadtError
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Function, If, Loop, Operation, Value
from stadt.ir.traverse import blocks_of, free_in, use_counts
from stadt.rules.indexing import add_at
from stadt.runtime import language, shadows
from stadt.runtime.origins import register_source
from stadt.specialise.calls.subscripts import is_basic

_MOST_BLOCKS, _MOST_INDENTS = 20, 90  # limits of Python's own compiler
_MOST_DEFAULTS = 12  # of a pullback that takes what it needs that way, in place of a closure
_IN_PLACE: dict[Any, type[ast.operator]] = {shadows.add_into: ast.Add, shadows.subtract_from: ast.Sub}
_STOP = Value(name="stop")  # as the target of a yield: leave the loop if it is true


@dataclass(frozen=True)
class Emitted:
    name: str
    text: str
    origins: dict[int, Location]
    namespace: dict[str, Any]

    def load(self) -> Callable[..., Any]:
        scope = dict(self.namespace)
        file = register_source(self.name, self.text, self.origins)
        exec(compile(self.text, file, "exec", dont_inherit=True), scope)
        scope |= {alias: module for alias, module in UNPATCHED.items() if scope.get(alias) is MODULES[alias]}
        function: Callable[..., Any] = scope[self.name]
        return function


def _pack(items: Sequence[ast.expr]) -> ast.expr:
    return items[0] if len(items) == 1 else ast.Tuple(list(items), ast.Load())


def _negated(test: ast.expr) -> ast.expr:
    is_negation = isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not)
    return test.operand if is_negation else ast.UnaryOp(ast.Not(), test)  # type: ignore[attr-defined]


class _Emitter:
    def __init__(self, function: Function) -> None:
        self.names = Names(MODULES)
        self.name = self.names.new(function.name.replace("<", "").replace(">", ""))
        self.nested = nested_values(function)
        self.variables = Variables(function, self.nested, self.names)
        self.constants = Constants(self.names)
        self.expressions = Expressions(self.nested, self.variables, self.constants)
        self.uses = use_counts(function.body)
        self.origins: dict[ast.stmt, Location | None] = {}
        self.captured: set[Value] = set()

    def definition(self, name: str, body: Block, location: Location | None) -> ast.FunctionDef:
        parameters = [ast.arg(self.variables.name(parameter)) for parameter in body.parameters]
        statements = self.operations(body.operations)
        if body.yields:
            statements.append(ast.Return(_pack([*map(self.expressions.of, body.yields)])))
        [node] = ast.parse("def f(): pass").body
        assert isinstance(node, ast.FunctionDef)
        node.name, node.args.args, node.body = name, parameters, statements or node.body
        self.origins[node] = location
        return node

    def operations(self, operations: Sequence[Operation]) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for operation in operations:
            if not any(result in self.nested for result in operation.results):
                statements += self.located(self.operation(operation), operation.location)
        return statements

    def located(self, statements: list[ast.stmt], location: Location | None) -> list[ast.stmt]:
        for statement in statements:
            self.origins.setdefault(statement, location)
        return statements

    def target(self, value: Value) -> ast.expr:
        return ast.Name(self.variables.name(value), ast.Store())

    def moves(self, targets: Sequence[Value], sources: Sequence[Value]) -> list[ast.stmt]:
        """One simultaneous assignment, of whatever is not in its variable already."""
        pairs = [(self.target(t), self.expressions.of(s)) for t, s in zip(targets, sources)]
        pairs = [(t, s) for t, s in pairs if getattr(s, "id", None) != getattr(t, "id", "")]
        return [ast.Assign([_pack([t for t, _ in pairs])], _pack([s for _, s in pairs]))] if pairs else []

    def operation(self, operation: Operation) -> list[ast.stmt]:
        if isinstance(operation, Call):
            return [self.statement(operation)]
        if isinstance(operation, If):
            return self.branch(operation, operation.results)
        if isinstance(operation, Loop):
            return self.loop(operation)
        self.captured = set(free_in(operation.body))
        pullback = self.definition(self.variables.name(operation.results[0]), operation.body, None)
        names = dict.fromkeys(self.variables.name(v) for v in free_in(operation.body) if v not in self.nested)
        if len(names) <= _MOST_DEFAULTS:  # a loop keeps one of these a step, and cells would burden the collector
            pullback.args.args, pullback.args.defaults = [*map(ast.arg, names)], [*map(load, names)]
        return [pullback]

    def block(self, block: Block, targets: Sequence[Value]) -> list[ast.stmt]:
        kept = [(target, value) for target, value in zip(targets, block.yields) if target is not _STOP]
        stop = next((value for target, value in zip(targets, block.yields) if target is _STOP), None)
        last = block.operations[-1] if block.operations else None
        is_settled = all(
            v not in self.nested and not (v.is_constant or v.is_undefined) and self.variables.shares(t, v)
            for t, v in kept
        )
        if is_settled and isinstance(last, If) and stop is not None and stop in last.results and self.uses[stop] == 1:
            before = self.operations(block.operations[:-1])
            return before + self.located(
                self.branch(last, [_STOP if r is stop else r for r in last.results]), last.location
            )
        statements = self.operations(block.operations)
        if isinstance(last, Call) and last.results[0].is_undefined:
            return statements
        is_safe = stop not in self.nested and not any(stop and self.variables.shares(t, stop) for t, _ in kept)
        if stop is not None and not stop.is_constant and not is_settled and not is_safe:
            kept.append((Value(name="stop"), stop))  # read before the moves overwrite what it may depend on
            stop = kept[-1][0]
        statements += self.moves([target for target, _ in kept], [value for _, value in kept])
        if stop is not None and stop.is_constant:
            return statements + [ast.Break()] * bool(stop.constant)
        return (
            statements if stop is None else [*statements, ast.If(self.expressions.condition(stop), [ast.Break()], [])]
        )

    def branch(self, region: If, targets: Sequence[Value]) -> list[ast.stmt]:
        test = self.expressions.condition(region.condition)
        then, otherwise = self.block(region.then, targets), self.block(region.otherwise, targets)
        if then and isinstance(then[-1], (ast.Break, ast.Raise)):
            return [ast.If(test, then, []), *otherwise]
        if not then or (otherwise and isinstance(otherwise[-1], (ast.Break, ast.Raise))):
            return [ast.If(_negated(test), otherwise or [ast.Pass()], []), *then]
        return [ast.If(test, then, otherwise)]

    def loop(self, loop: Loop) -> list[ast.stmt]:
        item, *carried = loop.body.parameters
        steps = None if loop.iterable is None else self.expressions.of(loop.iterable)
        before = self.moves(carried, loop.initial)
        if steps is not None and before and self._reads_any(steps, before[0]):
            held = Value(name="steps")
            before, steps = [ast.Assign([self.target(held)], steps), *before], self.expressions.of(held)
        target = self.target(item) if steps and self.uses[item] else ast.Name("_", ast.Store())
        body = self.block(loop.body, [_STOP, *carried]) or [ast.Pass()]
        return [*before, ast.For(target, steps, body, []) if steps else ast.While(ast.Constant(True), body, [])]

    def _reads_any(self, expression: ast.expr, assignment: ast.stmt) -> bool:
        assigned = {n.id for n in ast.walk(assignment) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        return any(isinstance(node, ast.Name) and node.id in assigned for node in ast.walk(expression))

    def statement(self, call: Call) -> ast.stmt:
        e, function, args = self.expressions, call.function, call.arguments
        is_used = any(self.uses[result] for result in call.results)
        if function is language.throw:
            return ast.Raise(*[*map(e.of, args), None][:2])
        if function is operator.setitem and not is_used and len(args) == 3:
            return ast.Assign([e.subscript(*args[:2])], e.of(args[2]))
        if (
            function is setattr
            and not is_used
            and len(args) == 3
            and args[1].is_constant
            and is_identifier(args[1].constant)
        ):
            return ast.Assign([attribute(e.of(args[0]), args[1].constant)], e.of(args[2]))
        if function is add_at and is_basic(args[1].type):
            return ast.AugAssign(e.subscript(*args[:2]), ast.Add(), e.of(args[2]))
        if function is add_at and isinstance(args[1].type, types.Array) and args[1].type.dtype.kind in "iu":
            return ast.Expr(ast.Call(attribute(self.constants.expression(np.add), "at"), [*map(e.of, args)], []))
        if any(function is known for known in _IN_PLACE):
            target = e.of(args[0])
            if not isinstance(target, (ast.Name, ast.Subscript)) or args[0] in self.captured:
                target = ast.Subscript(target, ast.Constant(...), ast.Load())
            return ast.AugAssign(target, _IN_PLACE[function](), e.of(args[1]))
        if not is_used:
            return ast.Expr(e.call(call))
        value = e.call(call)
        return ast.Assign([_pack([self.target(r) if self.uses[r] else load("_") for r in call.results])], value)


def _check_depth(block: Block, loops: int, indents: int) -> None:
    for operation in block.operations:
        if loops > _MOST_BLOCKS or indents > _MOST_INDENTS:
            raise StadtError(
                "loops and branches nest too deeply here, once calls are inlined",
                'Flatten them, or pass pipeline="O0".',
                operation.location,
            )
        for inner in blocks_of(operation):
            _check_depth(inner, loops + isinstance(operation, Loop), indents + 1)


def emit(function: Function) -> Emitted:
    _check_depth(function.body, 0, 1)
    emitter = _Emitter(function)
    definition = emitter.definition(emitter.name, function.body, function.location)
    text, origins = to_source([*emitter.constants.header(), definition], emitter.origins)
    return Emitted(emitter.name, text, origins, emitter.constants.namespace)
