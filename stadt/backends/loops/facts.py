"""What is known about a kernel's integers, and what it assumes.

An *invariant* depends only on the kernel's inputs. A condition on invariants that holds for the inputs
at hand may be assumed: it is then tested once, on entry, and other inputs get another variant. A
condition inside a loop becomes such a one when each index is replaced by its worst bound.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from stadt.backends.loops.terms import (
    FLOAT,
    ZERO,
    Expr,
    Num,
    Op,
    Sum,
    Var,
    converted,
    slope,
    substituted,
    terms_of,
    unary,
)

_DEEPEST = 12
_EVALUATORS: dict[str, Callable[..., Any]] = {
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge, "eq": operator.eq, "ne": operator.ne,
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_, "or": operator.or_,
    "not": operator.not_, "abs": abs, "min": min, "max": max, "convert": lambda x: x,
    "select": lambda condition, then, otherwise: then if condition else otherwise,
    "floordiv": lambda a, b: a // b if b else 0, "mod": lambda a, b: a % b if b else 0,
}  # fmt: skip


class Facts:
    def __init__(self) -> None:
        self.invariants: set[Var] = set()
        self.examples: dict[Var, Any] = {}
        self.assumed: dict[Expr, None] = {}
        self.equal: dict[Var, Expr] = {}
        self._bounds: dict[Var, tuple[tuple[Expr, ...], tuple[Expr, ...]]] = {}
        self._proved: dict[tuple[Expr, bool], bool] = {}

    def declare(self, variable: Var, example: Any = None) -> None:
        self.invariants.add(variable)
        if example is not None:
            self.examples[variable] = example

    def bound(self, variable: Expr, lower: Iterable[Expr] = (), upper: Iterable[Expr] = ()) -> None:
        """Bounds are inclusive, and name only earlier variables."""
        if isinstance(variable, Var):
            self._bounds.setdefault(variable, (tuple(lower), tuple(upper)))

    def is_invariant(self, value: Expr) -> bool:
        return value.variables <= self.invariants

    def example(self, value: Expr) -> Any:
        if isinstance(value, Var):
            return self.examples.get(value)
        if isinstance(value, Sum):
            known = {atom: self.example(atom) for atoms in value.terms for atom in atoms}
            if None in known.values():
                return None
            return sum(factor * math.prod(known[atom] for atom in atoms) for atoms, factor in value.terms.items())
        if isinstance(value, Op) and value.name in _EVALUATORS:
            args = [*map(self.example, value.args)]
            return None if None in args else _EVALUATORS[value.name](*args)
        return value.number

    def assume(self, condition: Expr) -> bool:
        holds = bool(self.example(condition))
        if holds and condition.number is None:
            self.assumed[condition] = None
        return holds

    def normal(self, value: Expr) -> Expr:
        return substituted(value, self.equal)

    def are_equal(self, a: Expr, b: Expr) -> bool:
        gap = self.normal(a - b)
        if gap.number is not None or not self.assume(gap.equals(0)):
            return gap == ZERO
        for variable in sorted(gap.variables, key=repr, reverse=True):
            factor = slope(gap, variable)
            if factor is not None and factor.number in (1, -1):
                found = {variable: variable - gap * factor}
                self.equal = {old: substituted(new, found) for old, new in self.equal.items()} | found
                break
        return True

    def is_ordered(self, low: Expr, high: Expr, assuming: bool = True) -> bool:
        """Whether `low <= high`."""
        return self._is_natural(high - low, assuming, _DEEPEST)

    def _is_natural(self, value: Expr, assuming: bool, depth: int) -> bool:
        value = self.normal(value)
        if value.number is not None or not depth:
            return value.number is not None and bool(value.number >= 0)
        if (value, assuming) not in self._proved:
            varying = value.variables - self.invariants
            if assuming and not varying:
                found = self._is_natural(value, False, depth) or self.assume(value >= 0)
            else:
                found = self._is_natural_at_worst(value, max(varying or value.variables, key=repr), assuming, depth)
            self._proved[value, assuming] = found
        return self._proved[value, assuming]

    def _is_natural_at_worst(self, value: Expr, variable: Var, assuming: bool, depth: int) -> bool:
        factor = slope(value, variable)
        if factor is None or variable not in self._bounds:
            return False
        for sign, bounds in zip((1, -1), self._bounds[variable]):
            if bounds and self._is_natural(factor * sign, assuming, depth - 1):
                return any(self._is_natural(substituted(value, {variable: b}), assuming, depth - 1) for b in bounds)
        return False

    def is_within(self, value: Expr, limit: int) -> bool:
        """Whether an integer's size stays under `limit`. The test is made in floats, which cannot wrap."""
        size = self._magnitude(value)
        return size is not None and self.assume(size < limit)

    def _magnitude(self, value: Expr) -> Expr | None:
        total: Expr = Num(0, FLOAT)
        for atoms, factor in terms_of(value).items():
            term: Expr = Num(abs(factor), FLOAT)
            for atom in atoms:
                if (size := self._magnitude_of_atom(atom)) is None:
                    return None
                term = size if term.number == 1 else term * size
            total = term if total.number == 0 else total + term
        return total

    def _magnitude_of_atom(self, atom: Expr) -> Expr | None:
        if self.is_invariant(atom):
            return unary("abs", converted(atom, FLOAT))
        lower, upper = self._bounds.get(atom, ((), ())) if isinstance(atom, Var) else ((), ())
        low, high = (self._magnitude(lower[0]), self._magnitude(upper[0])) if lower and upper else (None, None)
        return None if low is None or high is None else low + high
