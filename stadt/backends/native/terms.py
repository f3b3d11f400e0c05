"""Scalar expressions of the loop IR, which is Python restricted to numbers and pointers."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Expr:
    """Equal keys mean equal values, as long as no variable is reassigned and no memory is read."""

    key: object
    node: ast.expr = field(compare=False)
    number: Any = field(default=None, compare=False)

    @property
    def is_atom(self) -> bool:
        return self.number is not None or isinstance(self.node, ast.Name)

    def __add__(self, other: Operand) -> Expr:
        a, b = self, expr(other)
        return b if a == ZERO else a if b == ZERO else binary(ast.Add, a, b)

    def __sub__(self, other: Operand) -> Expr:
        return self if expr(other) == ZERO else binary(ast.Sub, self, other)

    def __mul__(self, other: Operand) -> Expr:
        a, b = self, expr(other)
        return ZERO if ZERO in (a, b) else b if a == ONE else a if b == ONE else binary(ast.Mult, a, b)

    def __floordiv__(self, other: Operand) -> Expr:
        return self if expr(other) == ONE else binary(ast.FloorDiv, self, other)

    def __neg__(self) -> Expr:
        if self.number is not None:
            return expr(-self.number)
        return Expr(("-", self.key), ast.UnaryOp(ast.USub(), self.node))

    def __and__(self, other: Expr) -> Expr:
        return (
            FALSE
            if FALSE in (self, other)
            else other
            if self == TRUE
            else self
            if other == TRUE
            else binary(ast.BitAnd, self, other)
        )

    def __or__(self, other: Expr) -> Expr:
        return (
            TRUE
            if TRUE in (self, other)
            else other
            if self == FALSE
            else self
            if other == FALSE
            else binary(ast.BitOr, self, other)
        )

    def __invert__(self) -> Expr:
        if self.number is not None:
            return expr(not self.number)
        return Expr(("not", self.key), ast.UnaryOp(ast.Not(), self.node))

    def __lt__(self, other: Operand) -> Expr:
        return compare(ast.Lt, self, other)

    def __gt__(self, other: Operand) -> Expr:
        return compare(ast.Gt, self, other)

    def equals(self, other: Operand) -> Expr:
        return compare(ast.Eq, self, other)

    def differs(self, other: Operand) -> Expr:
        return compare(ast.NotEq, self, other)

    def __getitem__(self, index: Operand) -> Expr:
        return Expr(object(), ast.Subscript(self.node, expr(index).node, ast.Load()))

    def attribute(self, name: str) -> Expr:
        return Expr((self.key, name), ast.Attribute(self.node, name, ast.Load()))


Operand = Expr | int | float
_FOLDED: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
    ast.Lt: operator.lt, ast.Gt: operator.gt, ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip


def variable(name: str) -> Expr:
    return Expr(name, ast.Name(name, ast.Load()))


def expr(value: Operand) -> Expr:
    if isinstance(value, Expr):
        return value
    node: ast.expr = ast.Constant(abs(value) if type(value) is not bool else value)
    if isinstance(value, float) and not math.isfinite(value):
        node = variable("np").attribute("nan" if math.isnan(value) else "inf").node
    if value < 0 or (value == 0 and math.copysign(1, value) < 0):
        node = ast.UnaryOp(ast.USub(), node)
    return Expr(("number", repr(value)), node, value)


ZERO, ONE, TRUE, FALSE = expr(0), expr(1), expr(True), expr(False)


def _folded(kind: type, a: Expr, b: Expr) -> Expr | None:
    foldable = kind in _FOLDED and type(a.number) is type(b.number) is int
    return expr(_FOLDED[kind](a.number, b.number)) if foldable and (b.number or kind is not ast.FloorDiv) else None


def binary(kind: type[ast.operator], left: Operand, right: Operand) -> Expr:
    a, b = expr(left), expr(right)
    return _folded(kind, a, b) or Expr((kind, a.key, b.key), ast.BinOp(a.node, kind(), b.node))


def compare(kind: type[ast.cmpop], left: Operand, right: Operand) -> Expr:
    a, b = expr(left), expr(right)
    return _folded(kind, a, b) or Expr((kind, a.key, b.key), ast.Compare(a.node, [kind()], [b.node]))


def call(function: str | Expr, *args: Operand) -> Expr:
    callee = variable(function) if isinstance(function, str) else function
    values = [*map(expr, args)]
    return Expr((callee.key, *(v.key for v in values)), ast.Call(callee.node, [v.node for v in values], []))


def numpy(name: str, *args: Operand) -> Expr:
    return call(variable("np").attribute(name), *args)


def select(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    """Both sides are evaluated, so that it needs no branch."""
    if condition.number is not None or expr(then) == expr(otherwise):
        return expr(otherwise if condition.number is not None and not condition.number else then)
    return call("select", condition, then, otherwise)


def least(a: Operand, b: Operand) -> Expr:
    left, right = expr(a), expr(b)
    return expr(min(left.number, right.number)) if None not in (left.number, right.number) else call("min", a, b)


def greatest(a: Operand, b: Operand) -> Expr:
    left, right = expr(a), expr(b)
    return expr(max(left.number, right.number)) if None not in (left.number, right.number) else call("max", a, b)
