"""Lengths and counts that follow from the arguments, at the price of a fact in the guard."""

from __future__ import annotations

import operator
from collections.abc import Iterable

from stadt.ir import types
from stadt.ir.nodes import Value, constant
from stadt.ir.types import Const, Dimension, Scalar, Size
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import AtLeast, Attribute, Fact, HasType, Item
from stadt.specialise.heap.witnesses import Witness

_LONGEST_PINNED = 16
_SMALL = 1 << 40
Proof = list[Fact] | None


def _source(s: Context, size: Size) -> Witness | None:
    """The length of an array that was there on entry, from which `size` was made."""
    for value, witness in s.witnesses.seen.items():
        for axis, length in enumerate(types.shape_of(value.type)):
            if isinstance(length, Size) and length.symbol == size.symbol:
                return Witness(Item(Attribute(witness.path, "shape"), axis), witness.value.shape[axis])
    return None


def _all(proofs: Iterable[Proof]) -> Proof:
    facts: list[Fact] = []
    for proof in proofs:
        if proof is None:
            return None
        facts += proof
    return facts


def _witness_reaches(witness: Witness | None, least: int) -> Proof:
    return [AtLeast(witness.path, least)] if witness and witness.value >= least else None


def _size_reaches(s: Context, size: Dimension, least: int) -> Proof:
    if isinstance(size, int) or least <= 0:
        return [] if least <= 0 or (isinstance(size, int) and size >= least) else None
    if isinstance(size.symbol, Value):
        return _reaches(s, size.symbol, least + size.less)
    if isinstance(size.symbol, frozenset):
        return _all(_size_reaches(s, part, least + size.less) for part in size.symbol)
    return _witness_reaches(_source(s, size), least + size.less)


def _reaches(s: Context, value: Value, least: int) -> Proof:
    """What proves that an integer is at least `least`."""
    if not types.is_integer(value.type):
        return None
    if value.is_constant:
        return [] if value.constant >= least else None
    if value in s.positive and least <= 1:
        return []
    if value in s.minima:
        return _all(_reaches(s, operand, least) for operand in s.minima[value])
    if value in s.witnesses.seen:
        return _witness_reaches(s.witnesses.seen[value], least)
    if isinstance(value.type, Scalar) and value.type.size:
        return _size_reaches(s, value.type.size, least)
    call = s.definitions.get(value)
    if call is None or value.type != types.INT:
        return None
    if call.function is len and least == 1:
        return _has_items(s, call.arguments[0])
    if len(call.arguments) != 2:
        return None
    a, b = call.arguments
    if call.function in (operator.add, operator.sub) and b.is_constant:
        return _reaches(s, a, least - b.constant if call.function is operator.add else least + b.constant)
    if call.function is operator.floordiv and b.is_constant and b.constant > 0:
        return _reaches(s, a, least * b.constant)
    if call.function in (operator.mul, operator.add) and least > 0:
        return _all([_reaches(s, a, least), _reaches(s, b, 1)]) or _all([_reaches(s, a, 1), _reaches(s, b, least)])
    return None


def bounds(s: Context, steps: Value) -> tuple[Value, Value, Value] | None:
    """The start, stop and step of a range."""
    if steps.is_constant:
        return constant(steps.constant.start), constant(steps.constant.stop), constant(steps.constant.step)
    call = s.definitions.get(steps)
    if call is None or call.function is not range:
        return None
    start, stop, *step = call.arguments if len(call.arguments) > 1 else (constant(0), *call.arguments)
    return start, stop, step[0] if step else constant(1)


def _has_items(s: Context, steps: Value) -> Proof:
    found = bounds(s, steps) if types.class_of(steps.type) is range else None
    if found is None or not found[2].is_constant:
        return None
    low, high = found[:2] if found[2].constant > 0 else found[1::-1]
    return _reaches(s, high, int(low.constant) + 1) if low.is_constant else None


def runs_once(s: Context, steps: Value | None) -> bool:
    """Whether a loop over this range, or with none, certainly starts its body."""
    facts = [] if steps is None else _has_items(s, steps)
    if facts is None or (facts and not s.options.reads_arguments):
        return False
    for fact in facts:
        s.witnesses.assume(fact)
    return True


def has_small_items(s: Context, steps: Value) -> bool:
    """Whether no loop could get far enough into this range to reach an int that a float cannot hold."""
    found = bounds(s, steps)
    if found is None or not (found[0].is_constant and found[2].is_constant):
        return False
    return bool(abs(found[0].constant) < _SMALL and abs(found[2].constant) <= 1 << 10)


def _exactly(s: Context, size: Dimension, facts: list[Fact]) -> int | None:
    if isinstance(size, int):
        return size
    found: int | None = None
    if isinstance(size.symbol, tuple) and len(size.symbol) == 4:
        whole = _exactly(s, size.symbol[0], facts)
        found = None if whole is None else len(range(whole)[slice(*size.symbol[1:])])
    elif isinstance(size.symbol, frozenset):
        lengths = {_exactly(s, part, facts) for part in size.symbol}
        found = lengths.pop() if len(lengths) == 1 else None
    elif witness := _source(s, size):
        facts.append(HasType(witness.path, Const(witness.value)))
        found = witness.value
    return None if found is None else max(found - size.less, 0)


def is_certainly(s: Context, length: Value, wanted: Value) -> bool:
    """Whether a length is that of a vector in the plane or in space, which a rule treats apart."""
    size, facts = getattr(length.type, "size", None), list[Fact]()
    if size is None or wanted.type not in (Const(2), Const(3)) or not s.options.reads_arguments:
        return False
    if _exactly(s, size, facts) != wanted.constant:
        return False
    for fact in facts:
        s.witnesses.assume(fact)
    return True


def pin_rank(s: Context, count: Value) -> Value:
    """A number of axes as a constant, as in `(2,) * n`, if it is small and follows from an argument."""
    witness, facts = s.witnesses.seen.get(count), list[Fact]()
    rank: int | None
    if witness and type(witness.value) is int:
        rank, facts = witness.value, [HasType(witness.path, Const(witness.value))]
    else:
        size = getattr(count.type, "size", None)
        rank = _exactly(s, size, facts) if size else None
    if rank is None or not 0 <= rank <= _LONGEST_PINNED or not s.options.reads_arguments:
        return count
    for fact in facts:
        s.witnesses.assume(fact)
    s.ranks[_identity(count)] = rank
    return constant(rank)


def _identity(count: Value) -> Size | Value:
    return getattr(count.type, "size", None) or count


def as_pinned(s: Context, value: Value) -> Value:
    """The constant, if `value` is a rank that has been pinned."""
    rank = s.ranks.get(_identity(value)) if types.class_of(value.type) is int else None
    return value if rank is None else constant(rank)


def short_length(s: Context, array: Value) -> int | None:
    """The length of an array that is taken apart, as in `f(*row)`, if it is short and follows from an argument's."""
    facts: list[Fact] = []
    shape = types.shape_of(array.type)
    length = _exactly(s, shape[0], facts) if shape else None
    if length is None or length > _LONGEST_PINNED or (facts and not s.options.reads_arguments):
        return None
    for fact in facts:
        s.witnesses.assume(fact)
    return length
