"""Where the infinity at a pole can go before a saturation makes it finite again, as in `exp(log(w))` at 0.

Programs do that on purpose with sums and multiples of logarithms or of reciprocals. Along those *plain* paths, each
element is followed by a mark in its cotangent. Nearly every loop has some other path, where marks would cost several
times the arithmetic. There the infinities that saturate are only counted.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from stadt.analysis.activity import Activity
from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.ops.traits import Singularity, Trait
from stadt.rules.kinds import Elementwise, General, Linear, Shape

_Node = TypeVar("_Node")
Values = set[Value]
Edges = Mapping[Value, list[Value]]
Traits = Mapping[tuple[Call, int], Singularity]
_PLAIN = Trait.NEGATES | Trait.ABSOLUTE | Trait.EXPONENTIAL | Trait.KEEPS_ELEMENTS


def closure(starts: Iterable[_Node], following: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    found, pending = set[_Node](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += following(node)
    return found


def only_moves(call: Call) -> bool:
    """Or adds up. Its adjoint multiplies by nothing that could be infinite."""
    rule = call.op.rule
    is_plain = (isinstance(rule, Linear) and not rule.mixes) or (isinstance(rule, General) and rule.selects)
    return is_plain or call.function is operator.getitem


def may_give_infinity(pole: Call) -> bool:
    """Python's own floats raise at a pole."""
    return types.class_of(pole.result.type) not in (float, complex)


def _keeps_infinity(call: Call, source: Value) -> bool:
    is_denominator = call.has(Trait.DIVIDES) and source is call.arguments[1]
    return not is_denominator and not call.has(Trait.BOUNDED)


def _is_plain_step(call: Call) -> bool:
    rule = call.op.rule
    if not isinstance(rule, Elementwise):
        return only_moves(call) or (isinstance(rule, General) and rule.saturates)
    return not call.has(Trait.POWER) and (len(call.arguments) > 1 or call.has(_PLAIN))


def _widens(source: Value, value: Value) -> bool:
    """A mark would underflow if it were cast back."""
    if not (types.is_inexact(source.type) and types.is_inexact(value.type)):
        return False
    return np.finfo(types.dtype_of(source.type)).bits < np.finfo(types.dtype_of(value.type)).bits


def _is_of_a_matrix(call: Call) -> bool:
    """A solve, an inverse or a factorisation may be finite though an element of its matrix is not."""
    rule = call.op.rule
    if not isinstance(rule, General) or rule.selects or rule.saturates:
        return False
    return rule.shape is not Shape.AXES or call.has(Trait.KEEPS_DIAGONAL)  # which a reduction does not


class _Reach(NamedTuple):
    """One way in which an infinity gets to a value."""

    value: Value
    is_plain: bool
    is_straight: bool  # by elementwise operations that pass their cotangents by value, which `limits.py` follows


class PolePaths:
    """`arriving` may have met a pole in another function, and `leaving` may meet a saturation in one.

    Few functions have any that arrive, so all of their paths count as plain.
    """

    def __init__(
        self,
        activity: Activity,
        edges: tuple[Edges, Edges],
        traits: Traits,
        arriving: Values,
        leaving: Values,
        gathered: Values,
    ) -> None:
        self._activity, (self._sources, self._users) = activity, edges
        self._gathered, self._marks_all = gathered, bool(arriving)
        poles = [call for (call, _), found in traits.items() if Singularity.POLE in found and may_give_infinity(call)]
        starts = {_Reach(call.result, self._is_plain_pole(call), True): call for call in poles}
        reaches = closure([*starts, *(_Reach(value, True, False) for value in arriving)], self._onwards)
        self.holders = {reach.value for reach in reaches}
        self._plain = {reach.value for reach in reaches if reach.is_plain}

        saturations = {place for place, found in traits.items() if Singularity.SATURATES in found}
        calls = (self._step(value, user) for value in self.holders for user in self._users.get(value, ()))
        solves = {(call, 0) for call in calls if call and _is_of_a_matrix(call)}
        self.saturations = {(call, k) for call, k in saturations | solves if call.arguments[k] in self._plain}
        # The values whose cotangents may hold a mark.
        ends = {call.arguments[k] for call, k in self.saturations} | (leaving if arriving else self._plain & leaving)
        self.marked = closure(ends, lambda value: self._sources_where(value, self._passes_marks))

        others = {reach for reach in reaches if not reach.is_plain}
        unseen = {reach.value for reach in others if not reach.is_straight or reach.value in gathered}
        strays = {reach.value for reach in others}
        self.counted = {(call, k) for call, k in saturations if call.arguments[k] in unseen}
        self.counted |= {(call, k) for call, k in solves if call.arguments[k] in strays}
        # The results at which another function's marks are counted.
        self.exits = strays & closure(strays & leaving, lambda value: self._sources_where(value, _only_adds))
        self.exits -= {v for v in self.exits if not isinstance(c := self._call_of(v), Call) or _only_adds(c, v)}
        watched = self.exits | {call.arguments[k] for call, k in self.counted}
        self.doubted = {starts[reach] for reach in self._before(others, watched, reaches) if reach in starts}

    def _call_of(self, value: Value) -> object:
        return self._activity.aliases.order.definition.get(value)

    def _step(self, source: Value, value: Value) -> Call | None:
        """None if `source` gets there by a merge or a store."""
        call = self._call_of(value)
        return call if isinstance(call, Call) and source in call.arguments else None

    def _is_plain_pole(self, pole: Call) -> bool:
        if pole.has(Trait.POWER):
            return self._marks_all or pole.arguments[1].is_constant
        return self._marks_all or not (pole.has(Trait.DIVIDES) and self._activity.is_active(pole.arguments[0], pole))

    def _onwards(self, reach: _Reach) -> Iterable[_Reach]:
        for value in self._users.get(reach.value, ()):
            if (call := self._step(reach.value, value)) is None or _keeps_infinity(call, reach.value):
                is_elementwise = call is not None and isinstance(call.op.rule, Elementwise)
                is_cast = not is_elementwise and (call is not None or reach.value in self._gathered)
                is_plain = (call is None or _is_plain_step(call)) and not (is_cast and _widens(reach.value, value))
                is_straight = reach.is_straight and is_elementwise and reach.value not in self._gathered
                yield _Reach(value, self._marks_all or (reach.is_plain and is_plain), is_straight)

    def _before(self, ends: set[_Reach], watched: Values, reaches: set[_Reach]) -> set[_Reach]:
        earlier = defaultdict(list)
        for reach in reaches if watched else ():
            for later in self._onwards(reach):
                earlier[later].append(reach)
        return closure((reach for reach in ends if reach.value in watched), earlier.__getitem__)

    def _sources_where(self, value: Value, passes: Callable[[Call, Value], bool]) -> Iterable[Value]:
        steps = ((source, self._step(source, value)) for source in self._sources.get(value, ()))
        return (source for source, call in steps if call is None or passes(call, source))

    def _passes_marks(self, call: Call, source: Value) -> bool:
        is_plain = source in self._plain and (self._marks_all or _is_plain_step(call))
        return only_moves(call) or (is_plain and _keeps_infinity(call, source))

    def marks(self, call: Call, position: int) -> bool:
        """Whether the operand's cotangent is to be marked where the operand is infinite."""
        if (call, position) in self.saturations:
            return True
        return (
            call.result in self.marked and not only_moves(call) and self._passes_marks(call, call.arguments[position])
        )


def _only_adds(call: Call, source: Value) -> bool:
    """Or scales by a constant, so that a mark passes through it with no help."""
    is_multiple = call.has(Trait.MULTIPLIES) and any(value.is_constant for value in call.arguments)
    return only_moves(call) or is_multiple or call.has(Trait.ADDS | Trait.SUBTRACTS | Trait.NEGATES)
