"""Collects the statements of a kernel, and the places where it can fail."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.backends.native.terms import FALSE, TRUE, ZERO, Expr, Operand, call, expr, variable
from stadt.backends.python.variables import Names
from stadt.errors import Location

SUPPORT = (
    "add_in_any_order",
    "address_of",
    "allocate",
    "outside",
    "pointer",
    "return_if",
    "reuse",
    "select",
    "swap_if",
)
FAILURE_SLOTS = 2
RESERVED = ("np", "math", "kernel", "report", "scratch", "memory", *SUPPORT)
REPORT = variable("report")
FLOAT, INTEGER = np.dtype(np.float64), np.dtype(np.int64)


@dataclass(frozen=True)
class Failure:
    """A check in a kernel. `explain` makes the exception from the numbers that the kernel reported."""

    explain: Callable[..., BaseException]
    first: int  # the slot of the report where they begin
    codes: str  # how each of those numbers is stored, for `struct`
    location: Location | None


def storage(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The 8-byte type that holds a scalar in a report or on a stack."""
    return FLOAT if dtype.kind == "f" else INTEGER


def scalar_class(dtype: np.dtype[Any]) -> Expr:
    return variable("np").attribute("bool_" if dtype.kind == "b" else dtype.name)


class Writer:
    def __init__(self) -> None:
        self.names = Names(RESERVED)
        self.slots = FAILURE_SLOTS  # of the report, in use so far
        self.statements: list[ast.stmt] = []
        self.origins: dict[ast.stmt, Location | None] = {}
        self.location: Location | None = None
        self.failures: list[Failure] = []
        self.known: ChainMap[object, Expr] = ChainMap()

    def add(self, statement: ast.stmt) -> None:
        self.statements.append(statement)
        self.origins[statement] = self.location

    def new(self, hint: str | None = None) -> Expr:
        return variable(self.names.new(hint))

    def assign(self, targets: Expr | Sequence[Expr], values: Operand | Sequence[Expr]) -> None:
        """Several targets are assigned at once."""
        pairs = [(targets, expr(values))] if isinstance(targets, Expr) else list(zip(targets, values))  # type: ignore[arg-type]
        pairs = [(target, value) for target, value in pairs if target != value]
        overwritten = {target.key for target, _ in pairs}
        if len(pairs) > 1 and any(getattr(n, "id", None) in overwritten for _, v in pairs for n in ast.walk(v.node)):
            pairs = [(target, self.evaluate(value)) for target, value in pairs]
        for target, value in pairs:
            self.add(ast.Assign([target.node], value.node))

    def evaluate(self, value: Expr, hint: str | None = None) -> Expr:
        """A new variable that holds what `value` is now."""
        result = self.new(hint)
        self.assign(result, value)
        return result

    def let(self, value: Operand, hint: str | None = None) -> Expr:
        """`value` as a number or a variable, computed once."""
        value = expr(value)
        if not value.is_atom and value.key not in self.known:
            self.known[value.key] = self.evaluate(value, hint)
        return value if value.is_atom else self.known[value.key]

    def buffer(self) -> Expr:
        """The address of two numbers that start at zero and last for the kernel's call: a buffer and its room."""
        self.slots += 2
        return REPORT + 8 * (self.slots - 2)

    def do(self, value: Expr) -> None:
        self.add(ast.Expr(value.node))

    @contextmanager
    def block(self) -> Iterator[list[ast.stmt]]:
        outer, known = self.statements, self.known
        self.statements, self.known = [], known.new_child()
        yield self.statements
        self.statements, self.known = outer, known

    def slot(self, address: Expr, position: int, dtype: np.dtype[Any]) -> Expr:
        """One of the 8-byte numbers at `address`."""
        return self.let(call("pointer", address, scalar_class(storage(dtype))))[position]

    def fail_if(
        self, condition: Expr, explain: Callable[..., BaseException], *numbers: tuple[Expr, np.dtype[Any]]
    ) -> None:
        checked = ("checked", condition.key)
        if condition == FALSE or checked in self.known:
            return
        self.known[checked] = condition
        self._report(condition, explain, numbers, 0)

    def fail(self, explain: Callable[..., BaseException], *numbers: tuple[Expr, np.dtype[Any]]) -> None:
        """Fail here, with any count of numbers."""
        first, self.slots = self.slots, self.slots + len(numbers)
        for position, (number, dtype) in enumerate(numbers, first):
            self.assign(self.slot(REPORT, position, dtype), number)
        self._report(TRUE, explain, numbers, first)

    def _report(
        self,
        condition: Expr,
        explain: Callable[..., BaseException],
        numbers: Sequence[tuple[Expr, np.dtype[Any]]],
        first: int,
    ) -> None:
        codes = "".join("d" if dtype.kind == "f" else "q" for _, dtype in numbers)
        self.failures.append(Failure(explain, first, codes, self.location))
        reported = [*(number for number, _ in numbers), ZERO, ZERO][:FAILURE_SLOTS]
        self.do(call("return_if", condition, len(self.failures), REPORT, *reported))
