"""The loop IR as Python-like text, for people to read."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Sequence
from functools import reduce

from stadt.backends.loops import statements as st
from stadt.backends.loops.complexes import imag, real
from stadt.backends.loops.terms import AXES, ONE, ZERO, Expr, Load, Op, Sum, Var, product
from stadt.backends.printing import to_source
from stadt.backends.python.constants import load
from stadt.backends.python.variables import Names
from stadt.errors import Location
from stadt.ir.listing import Listing

_BINARY: dict[str, type[ast.operator]] = {
    "add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "div": ast.Div, "floordiv": ast.FloorDiv, "mod": ast.Mod,
    "and": ast.BitAnd, "or": ast.BitOr, "xor": ast.BitXor, "shl": ast.LShift, "shr": ast.RShift, "offset": ast.Add,
}  # fmt: skip
_COMPARISONS: dict[str, type[ast.cmpop]] = {
    "lt": ast.Lt, "le": ast.LtE, "gt": ast.Gt, "ge": ast.GtE, "eq": ast.Eq, "ne": ast.NotEq,
}  # fmt: skip
_RANGES = {st.Style.PLAIN: "range", st.Style.UNROLLED: "unrolled", st.Style.VECTOR: "vectorised"}


class _Listing:
    def __init__(self) -> None:
        self.names = Names(axis.hint or "" for axis in AXES)
        self.labels: dict[Var, str] = {axis: axis.hint or "" for axis in AXES}
        self.origins: dict[ast.stmt, Location | None] = {}

    def label(self, variable: Var) -> str:
        if variable not in self.labels:
            self.labels[variable] = self.names.new(variable.hint)
        return self.labels[variable]

    def call(self, name: str, args: Iterable[Expr]) -> ast.expr:
        return ast.Call(load(name.replace(".", "_")), [*map(self.expression, args)], [])

    def expression(self, value: Expr) -> ast.expr:
        if isinstance(value, Var):
            return load(self.label(value))
        if isinstance(value, Load):
            return ast.Subscript(self.expression(value.pointer), self.expression(value.index), ast.Load())
        if isinstance(value, Sum):
            return self.polynomial(value)
        if isinstance(value, Op):
            return self.operation(value)
        if value.dtype.kind == "c":
            return self.call("complex", (real(value), imag(value)))
        size = value.number if value.dtype.kind == "b" else abs(value.number)
        node = ast.Constant(size) if math.isfinite(size) else load(repr(size))
        return ast.UnaryOp(ast.USub(), node) if value.number < 0 else node

    def polynomial(self, value: Sum) -> ast.expr:
        total: ast.expr | None = None
        for atoms, factor in sorted(value.terms.items(), key=lambda term: (not term[0], term[1] < 0)):
            factors: list[ast.expr] = [ast.Constant(abs(factor))] * (abs(factor) > 1 or not atoms)
            term = reduce(lambda a, b: ast.BinOp(a, ast.Mult(), b), [*factors, *map(self.expression, atoms)])
            if total is None:
                total = term if factor > 0 else ast.UnaryOp(ast.USub(), term)
            else:
                total = ast.BinOp(total, ast.Add() if factor > 0 else ast.Sub(), term)
        assert total is not None
        return total

    def operation(self, value: Op) -> ast.expr:
        args = [*map(self.expression, value.args)]
        if value.name in _BINARY:
            return ast.BinOp(args[0], _BINARY[value.name](), args[1])
        if value.name in _COMPARISONS:
            return ast.Compare(args[0], [_COMPARISONS[value.name]()], args[1:])
        if value.name in ("neg", "not"):
            return ast.UnaryOp(ast.USub() if value.name == "neg" else ast.Not(), args[0])
        if value.name == "select":
            return ast.IfExp(*args)
        if value.name.startswith("symbol:"):
            return ast.Constant(value.name[7:])
        if value.name == "table":
            return ast.List(args, ast.Load())
        return self.call(value.dtype.name if value.name == "convert" else value.name, value.args)

    def block(self, body: st.Body) -> list[ast.stmt]:
        nodes = [*map(self.statement, body)]
        self.origins.update(zip(nodes, (statement.location for statement in body)))
        return nodes or [ast.Pass()]

    def statement(self, statement: st.Statement) -> ast.stmt:
        e = self.expression
        match statement:
            case st.Accumulate(target, name, value) if name in _BINARY:
                return ast.AugAssign(e(target), _BINARY[name](), e(value))  # type: ignore[arg-type]
            case st.Accumulate(target, name, value):
                return ast.Assign([e(target)], self.call(name, (target, value)))
            case st.Assign(target, value) | st.Store(target, value):
                return ast.Assign([e(target)], e(value))
            case st.Invoke(result, function, arguments):
                called = self.call(str(function).rpartition("stadt.")[2], arguments)
                return ast.Expr(called) if result is None else ast.Assign([e(result)], called)
            case st.Fail(condition):
                return ast.Expr(self.call("fail_if", [condition]))
            case st.Allocate(pointer, shape, _, owner):
                return ast.Assign([e(pointer)], self.call("result" if owner else "buffer", [product(shape)]))
            case st.If(condition, body, otherwise):
                return ast.If(e(condition), self.block(body), self.block(otherwise) if otherwise else [])
            case st.For(index, start, step, count, body, style):
                bounds = (start, start + count * step, step)[step == ONE and start == ZERO : 3 - (step == ONE)]
                return ast.For(e(index), self.call(_RANGES[style], bounds), self.block(body), [])
            case st.Parallel(index, count, body):
                return ast.For(e(index), self.call("in_parallel", [count]), self.block(body), [])
            case st.While(body):
                return ast.While(ast.Constant(True), self.block(body), [])
            case st.Return(value):
                return ast.Return(e(value))
        return ast.Break()


def listing(name: str, inputs: Sequence[Var], assumed: Iterable[Expr], body: st.Body) -> Listing:
    writer = _Listing()
    [definition] = ast.parse(f"def {name}(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    definition.args.args = [ast.arg(writer.label(variable)) for variable in inputs]
    definition.body = [*(ast.Expr(writer.call("assume", [condition])) for condition in assumed), *writer.block(body)]
    return Listing(*to_source([definition], writer.origins))
