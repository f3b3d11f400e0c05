"""Scalar expressions. Arithmetic on 64-bit integers is kept as a polynomial, so equal indices look equal."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

Dtype = np.dtype[Any]
FLOAT, INTEGER, BOOLEAN = np.dtype(np.float64), np.dtype(np.int64), np.dtype(bool)
SINGLE, INT32, BYTE, COMPLEX = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.uint8), np.dtype(np.complex128)
ADDRESS = np.dtype(np.uint64)  # no array of this dtype is lowered, so it can stand for pointers
_serials = itertools.count()


class Expr:
    """Equal keys mean equal values, as long as no variable is reassigned and no memory is written."""

    __slots__ = ("dtype", "key", "number", "variables")

    def __init__(self, key: str, dtype: Dtype, parts: Iterable[Expr] = (), number: Any = None) -> None:
        self.key, self.dtype, self.number = key, dtype, number
        self.variables: frozenset[Var] = frozenset().union(*[part.variables for part in parts])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.key

    def is_at_most(self, limit: int) -> bool:
        """Whether it is a constant, and no more than `limit`."""
        return self.number is not None and bool(self.number <= limit)

    def like(self, value: Operand) -> Expr:
        return value if isinstance(value, Expr) else Num(value, self.dtype)

    def __add__(self, other: Operand) -> Expr:
        return _plus(self, self.like(other), 1) if self.dtype == INTEGER else binary("add", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return _plus(self, self.like(other), -1) if self.dtype == INTEGER else binary("sub", self, other)

    def __mul__(self, other: Operand) -> Expr:
        return _times(self, self.like(other)) if self.dtype == INTEGER else binary("mul", self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return binary("div", self, other)

    def __neg__(self) -> Expr:
        return self * -1 if self.dtype == INTEGER else unary("neg", self)

    def __and__(self, other: Operand) -> Expr:
        if FALSE in (self, other):
            return FALSE
        return self if other == TRUE else self.like(other) if self == TRUE else binary("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        if TRUE in (self, other):
            return TRUE
        return self if other == FALSE else self.like(other) if self == FALSE else binary("or", self, other)

    def __invert__(self) -> Expr:
        return unary("not", self) if self.number is None else Num(not self.number, BOOLEAN)

    def __lt__(self, other: Operand) -> Expr:
        return compare("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return compare("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return compare("gt", self, other)

    def __ge__(self, other: Operand) -> Expr:
        return compare("ge", self, other)

    def equals(self, other: Operand) -> Expr:
        return compare("eq", self, other)

    def differs(self, other: Operand) -> Expr:
        return compare("ne", self, other)


Operand = Expr | int | float
Monomial = tuple[Expr, ...]


class Num(Expr):
    __slots__ = ()

    def __init__(self, number: Any, dtype: Dtype = INTEGER) -> None:
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                number = float(dtype.type(number.real))
        else:
            number = bool(number) if dtype.kind == "b" else complex(number) if dtype.kind == "c" else int(number)
        super().__init__(f"{number!r}{dtype.char}", dtype, (), number)


class Var(Expr):
    """Assigned once, ahead of its uses, unless it is mutable. A later variable has a higher serial."""

    __slots__ = ("hint", "is_mutable", "serial")

    def __init__(self, dtype: Dtype, hint: str | None = None, is_mutable: bool = False, serial: int = 0) -> None:
        self.hint, self.is_mutable, self.serial = hint, is_mutable, serial or next_serial()
        super().__init__(f"v{self.serial:010x}", dtype)
        self.variables = frozenset({self})


class Pointer(Var):
    """The start of some memory. Pointers into different regions never meet, nor do two fresh ones."""

    __slots__ = ("arrivals", "element", "is_fresh", "is_tangled", "is_transient", "region")

    def __init__(self, element: Dtype, hint: str | None = None, region: object = None, is_fresh: bool = False) -> None:
        super().__init__(ADDRESS, hint)
        self.element, self.region, self.is_fresh = element, region or self.key, is_fresh
        self.arrivals: list[Pointer] = []  # what a merge may assign to it
        self.is_tangled = False  # two indices of an array in it may name one element
        self.is_transient = False  # it is overwritten when its loop goes round

    def may_meet(self, other: Pointer) -> bool:
        return self is other or (self.region == other.region and not (self.is_fresh and other.is_fresh))

    def __getitem__(self, index: Operand) -> Load:
        return Load(self, ZERO.like(index), self.element)


class Op(Expr):
    """Total and free of effects, so it may be evaluated anywhere."""

    __slots__ = ("args", "name")

    def __init__(self, name: str, dtype: Dtype, *args: Expr) -> None:
        self.name, self.args = name, args
        super().__init__(f"{name}:{dtype.char}({','.join([arg.key for arg in args])})", dtype, args)


class Sum(Expr):
    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        keyed = sorted(("*".join([atom.key for atom in atoms]), atoms) for atoms in terms)
        self.terms = {atoms: terms[atoms] for _, atoms in keyed}
        key = "+".join([f"{terms[atoms]}*{name}" for name, atoms in keyed])
        super().__init__(f"({key})", INTEGER, [atom for atoms in terms for atom in atoms])


class Load(Expr):
    """An element of memory. It is never part of a larger expression."""

    __slots__ = ("index", "pointer")

    def __init__(self, pointer: Pointer, index: Expr, dtype: Dtype) -> None:
        self.pointer, self.index = pointer, index
        super().__init__(f"{pointer.key}:{dtype.char}[{index.key}]", dtype, (pointer, index))


def next_serial() -> int:
    return next(_serials) + 1


ZERO, ONE, TRUE, FALSE, NULL = Num(0), Num(1), Num(True, BOOLEAN), Num(False, BOOLEAN), Num(0, ADDRESS)
AXES = tuple(Var(INTEGER, f"k{axis}", serial=(1 << 39) + axis) for axis in range(64))  # the indices of any sweep


def terms_of(value: Expr) -> dict[Monomial, int]:
    if isinstance(value, Sum):
        return value.terms
    return {(value,): 1} if value.number is None else {(): value.number} if value.number else {}


def polynomial(terms: Mapping[Monomial, int]) -> Expr:
    kept = {atoms: factor for atoms, factor in terms.items() if factor}
    if len(kept) > 1:
        return Sum(kept)
    for atoms, factor in kept.items():
        return Num(factor) if not atoms else atoms[0] if len(atoms) == factor == 1 else Sum(kept)
    return ZERO


def _plus(a: Expr, b: Expr, sign: int) -> Expr:
    if b.number == 0:
        return a
    terms = dict(terms_of(a))
    for atoms, factor in terms_of(b).items():
        terms[atoms] = terms.get(atoms, 0) + sign * factor
    return polynomial(terms)


def _times(a: Expr, b: Expr) -> Expr:
    if a.number == 1 or b.number == 1:
        return b if a.number == 1 else a
    terms: dict[Monomial, int] = {}
    for (left, first), (right, second) in itertools.product(terms_of(a).items(), terms_of(b).items()):
        atoms = tuple(sorted((*left, *right), key=repr))
        terms[atoms] = terms.get(atoms, 0) + first * second
    return polynomial(terms)


def product(factors: Iterable[Expr]) -> Expr:
    result: Expr = ONE
    for factor in factors:
        result = result * factor
    return result


def slope(value: Expr, variable: Var) -> Expr | None:
    """What `variable` is multiplied by in an integer, or None if it appears in any other way."""
    if variable not in value.variables:
        return ZERO
    terms: dict[Monomial, int] = {}
    for atoms, factor in terms_of(value).items():
        others = tuple([atom for atom in atoms if variable not in atom.variables])
        if len(others) < len(atoms):
            if len(others) < len(atoms) - 1 or variable not in atoms:
                return None
            terms[others] = factor
    return polynomial(terms)


def substituted(value: Expr, replacements: Mapping[Var, Expr]) -> Expr:
    if replacements.keys().isdisjoint(value.variables):
        return value
    if isinstance(value, Var):
        return replacements[value]
    if isinstance(value, Load):
        return Load(value.pointer, substituted(value.index, replacements), value.dtype)
    if isinstance(value, Op):
        return Op(value.name, value.dtype, *[substituted(arg, replacements) for arg in value.args])
    total: Expr = ZERO
    for atoms, factor in terms_of(value).items():
        total += product([substituted(atom, replacements) for atom in atoms]) * factor
    return total


def unary(name: str, value: Expr) -> Expr:
    return Op(name, value.dtype, value)


def binary(name: str, left: Expr, right: Operand) -> Expr:
    return Op(name, left.dtype, left, left.like(right))


_SIGNS = {"lt": (-1,), "le": (-1, 0), "gt": (1,), "ge": (0, 1), "eq": (0,), "ne": (-1, 1)}


def compare(name: str, left: Expr, right: Operand) -> Expr:
    other = left.like(right)
    if left.dtype == INTEGER and (gap := (left - other).number) is not None:
        return Num((gap > 0) - (gap < 0) in _SIGNS[name], BOOLEAN)
    return Op(name, BOOLEAN, left, other)


def select(condition: Expr, then: Expr, otherwise: Operand) -> Expr:
    """Both sides are evaluated, so that it needs no branch."""
    other = then.like(otherwise)
    if condition.number is not None or then == other:
        return other if condition == FALSE else then
    return Op("select", then.dtype, condition, then, other)


def converted(value: Expr, dtype: Dtype) -> Expr:
    if value.dtype == dtype:
        return value
    if value.number is not None and (dtype.kind in "fbc" or (dtype == INTEGER and value.dtype.kind not in "fc")):
        return Num(value.number, dtype)
    return value.differs(0) if dtype == BOOLEAN else Op("convert", dtype, value)


def address_of(pointer: Expr, byte: Operand) -> Expr:
    return pointer if ZERO.like(byte) == ZERO else Op("offset", ADDRESS, pointer, ZERO.like(byte))


def word_positions(dtypes: Iterable[Dtype]) -> list[int]:
    """Where each field of a record starts, in words of 8 bytes, and then its size. A complex one has an even place."""
    positions = [0]
    for dtype in dtypes:
        positions[-1] += positions[-1] % 2 if dtype == COMPLEX else 0
        positions.append(positions[-1] + (2 if dtype == COMPLEX else 1))
    return positions


def table(*items: Expr) -> Expr:
    """The address of a record of these numbers, for a function that takes an array of them."""
    return Op("table", ADDRESS, *items)
