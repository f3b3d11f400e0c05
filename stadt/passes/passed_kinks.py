"""Takes a value's dependence on a kink from one compiled function to another, through the ledger.

A function notes a value that leaves it at a kink. That is rare, and only afterwards are functions compiled to look.
"""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.analysis.kinks import Passing
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, If, Operation, Value
from stadt.ir.traverse import calls_in, is_one_of, rewrite
from stadt.passes.carried_kinks import Carrier, Dependence, Dependences, companion_type
from stadt.rules.references import moves, observes
from stadt.runtime.kinks import (
    expect_singularities,
    is_as_noted,
    note_kink,
    note_singularity,
    noted_slope,
    noted_square,
)
from stadt.runtime.ledger import Ledger
from stadt.specialise.builder import Scope

OUTSIDE = object()  # the one name of all kinks that were noted
_QUESTIONS = tuple(map(observes, (is_as_noted, noted_slope, noted_square)))
_ASKING = (*_QUESTIONS, moves(note_kink), observes(note_singularity), expect_singularities)
_STEPS_TAKEN = 12  # most values from outside are at no kink, so they are not followed far


class Passer(Carrier):
    def __init__(self, function: Function, passing: Passing | None) -> None:
        super().__init__(function, passing)
        self._looks = passing is not None and passing.looks

    def _ask(self, question: Any, value: Value, type_: types.Type) -> Value:
        return self.s.emit(question, [NONE, value], Effect.LOOKUP, type_)

    def from_outside(self, value: Value) -> Dependences:
        if not self._looks or not self.carriers.may_be_noted(value):
            return {}
        s, type_ = self.s, companion_type(value)
        mask = replace(type_, dtype=np.dtype(bool)) if isinstance(type_, types.Array) else types.BOOL
        is_current = self._ask(is_as_noted, value, mask)
        noted = Dependence(is_current, self._ask(noted_square, value, type_), self._ask(noted_slope, value, type_))
        slope, square = self.folded({OUTSIDE: noted})
        return {OUTSIDE: Dependence(s.apply(operator.ne, slope, 0), square, slope, _STEPS_TAKEN)}

    def let_out(self, value: Value, found: Dependences) -> None:
        """A clamp alone keeps its convention, so that a rectifier at 0 costs nothing."""
        if all(each.is_clamp for each in found.values()):
            return
        s, places = self.s, [each.is_at_kink for each in found.values()]
        is_at_any = s.apply(bool, s.apply(np.any, places[0]))
        for place in places[1:]:
            is_at_any = s.apply(operator.or_, is_at_any, s.apply(bool, s.apply(np.any, place)))
        with s.inside(Scope()) as scope:
            s.emit(note_kink, [NONE, value, *self.shaped_like(value, found)], Effect.MOVE, NONE.type)
        s.append(If((), is_at_any, Block((), tuple(scope.operations), ()), Block((), (), ()), s.location))
        self._looks = True


def with_ledger_for_kinks(derivative: Function) -> Function:
    """The ledger did not exist when these calls were made. With none, no value is passed on."""
    if not any(is_one_of(call, _ASKING) for call in calls_in(derivative.body.operations)):
        return derivative
    ledger = next((v for v in derivative.body.parameters[:1] if types.class_of(v.type) is Ledger), None)

    def given_ledger(call: Operation) -> list[Operation]:
        if not isinstance(call, Call) or not (is_one_of(call, _ASKING) and call.arguments[0].holds(None)):
            return [call]
        if call.function is expect_singularities or (ledger is None and not is_one_of(call, _QUESTIONS)):
            return []
        return [replace(call, arguments=(ledger or NONE, *call.arguments[1:]))]

    return rewrite(derivative, given_ledger)
