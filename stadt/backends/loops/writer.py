"""Collects statements. Invariant integers go to the prologue, where assumptions about them are tested."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from stadt.backends.loops.facts import Facts
from stadt.backends.loops.statements import Assign, Body, Break, For, If, Invoke, Statement, Store, While
from stadt.backends.loops.terms import (
    ADDRESS,
    FALSE,
    INTEGER,
    ONE,
    TRUE,
    ZERO,
    Dtype,
    Expr,
    Load,
    Operand,
    Pointer,
    Sum,
    Var,
    binary,
)
from stadt.errors import Location

_LONGEST_SUM = 8


@dataclass(eq=False)
class Scope:
    """A block under construction, and the values that it need not compute again."""

    known: ChainMap[object, Expr]
    statements: Body = field(default_factory=list)


class Writer:
    def __init__(self) -> None:
        self.facts = Facts()
        self.prologue = Scope(ChainMap())
        self.scope = Scope(self.prologue.known.new_child())
        self.location: Location | None = None

    def add(self, statement: Statement) -> None:
        statement.location = self.location
        self.scope.statements.append(statement)

    @contextmanager
    def inside(self, scope: Scope | None = None) -> Iterator[Scope]:
        outer, self.scope = self.scope, scope or Scope(self.scope.known.new_child())
        yield self.scope
        self.scope = outer

    def assign(self, target: Var | Load, value: Operand) -> None:
        self.add(Assign(target, target.like(value)) if isinstance(target, Var) else Store(target, target.like(value)))

    def evaluate(self, value: Expr, hint: str | None = None, is_mutable: bool = False) -> Var:
        """A new variable that holds what `value` is now."""
        result = Var(value.dtype, hint, is_mutable)
        self.assign(result, value)
        return result

    def pointer(self, address: Expr, element: Dtype = INTEGER, hint: str | None = None) -> Pointer:
        """A view of memory that no array lies in."""
        result = Pointer(element, hint, "bookkeeping")
        self.assign(result, address)
        return result

    def let(self, value: Expr, hint: str | None = None) -> Expr:
        """`value` as a number, a variable or a short polynomial, computed once."""
        is_short = isinstance(value, Sum) and sum(map(len, value.terms)) <= _LONGEST_SUM
        if value.number is not None or isinstance(value, Var) or is_short:
            return value
        if value not in self.scope.known:
            is_invariant = value.dtype.kind in "ib" and self.facts.is_invariant(value)
            with self.inside(self.prologue if is_invariant else self.scope):
                result = self.scope.known[value] = self.evaluate(value, hint)
            if is_invariant:
                self.facts.declare(result, self.facts.example(value))
        return self.scope.known[value]

    def greatest(self, a: Expr, b: Expr, assuming: bool = True) -> Expr:
        for low, high in ((b, a), (a, b)):
            if self.facts.is_ordered(low, high, assuming):
                return high
        result = self.let(binary("max", a, b))
        self.facts.bound(result, lower=(b, a))
        return result

    def least(self, a: Expr, b: Expr) -> Expr:
        for low, high in ((a, b), (b, a)):
            if self.facts.is_ordered(low, high):
                return low
        result = self.let(binary("min", a, b))
        self.facts.bound(result, [ZERO] * all(self.facts.is_ordered(ZERO, side) for side in (a, b)), (b, a))
        return result

    def quotient(self, a: Expr, b: Expr) -> Expr:
        """Rounded down, and 0 if `b` is."""
        if b == ONE or (a.number is not None and b.number):
            return a if b == ONE else a.like(a.number // b.number)
        is_natural = self.facts.is_ordered(ZERO, a) and self.facts.is_ordered(ONE, b)
        result = self.let(binary("floordiv", a, b))
        if is_natural:
            self.facts.bound(result, [ZERO], [a])
        return result

    def remainder(self, a: Expr, b: Expr) -> Expr:
        if a.number is not None and b.number:
            return a.like(a.number % b.number)
        result = self.let(binary("mod", a, b))
        if self.facts.is_ordered(ONE, b):
            self.facts.bound(result, [ZERO], [b - 1])
        return result

    def call(self, function: str | Expr, *args: Operand, returns: Dtype = ADDRESS, hint: str | None = None) -> Var:
        result = Var(returns, hint)
        self.add(Invoke(result, function, tuple(map(ZERO.like, args))))
        return result

    def do(self, function: str | Expr, *args: Operand) -> None:
        self.add(Invoke(None, function, tuple(map(ZERO.like, args))))

    @contextmanager
    def when(self, condition: Expr, is_rare: bool = False) -> Iterator[None]:
        with self.inside() as scope:
            yield
        if condition != FALSE:
            self.add(If(condition, scope.statements, is_rare=is_rare))

    @contextmanager
    def counting(self, count: Expr, start: Expr = ZERO, step: Expr = ONE) -> Iterator[Var]:
        index = Var(INTEGER, "k")
        with self.inside() as scope:
            yield index
        self.add(For(index, start, step, count, scope.statements))

    @contextmanager
    def forever(self) -> Iterator[None]:
        with self.inside() as scope:
            yield
        self.add(While(scope.statements))

    def leave_if(self, condition: Expr = TRUE) -> None:
        with self.when(condition):
            self.add(Break())

    def move(self, targets: Sequence[Var], values: Sequence[Expr]) -> None:
        """Assigns them all at once."""
        pairs = [(target, value) for target, value in zip(targets, values, strict=True) if target != value]
        changing = {target for target, _ in pairs}
        pairs = [(t, self.evaluate(value) if (value.variables - {t}) & changing else value) for t, value in pairs]
        for target, value in pairs:
            self.assign(target, value)
