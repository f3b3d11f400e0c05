"""Algebra that changes no result: identities, cheaper forms, and broadcasts that nothing needs."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from stadt import rules
from stadt.analysis.aliases import Aliases
from stadt.autodiff.sweep import builder_for
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import rewrite
from stadt.ir.types import Array, Scalar
from stadt.rules.algebra import IDENTITIES, OPERATOR_FORMS
from stadt.rules.kinds import Elementwise
from stadt.runtime.shadows import add_into, if_used, spread, subtract_from
from stadt.specialise.builder import Scope


def _is_numpy(value: Value) -> bool:
    type_ = types.widen(value.type)
    return isinstance(type_, Array) or (
        isinstance(type_, Scalar) and all(issubclass(c, np.generic) for c in type_.classes)
    )


def _equals(value: Value, number: float) -> bool:
    return value.is_constant and types.is_numeric(value.type) and value.constant == number


def _can_stand_for(new: Value, old: Value) -> bool:
    a, b = types.widen(new.type), types.widen(old.type)
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a.classes <= b.classes
    return isinstance(a, Array) and isinstance(b, Array) and a.dtype == b.dtype and types.fills(a.shape, b.shape)


class _Simplifier:
    def __init__(self, function: Function) -> None:
        self.aliases = Aliases(function)
        self.s = builder_for(function)
        self.renamed: dict[Value, Value] = {}

    def _made_by(self, value: Value, function: Any) -> Call | None:
        """The call that made `value`, if its arguments still hold what they held then."""
        call = self.s.definitions.get(value)
        stable = call is not None and not any(map(self.aliases.may_change, (value, *call.arguments)))
        return call if stable and call and call.function is function else None

    def _identity(self, call: Call) -> Value | None:
        for position, neutral in IDENTITIES.get(call.function, ()):
            if len(call.arguments) == 2 and _equals(call.arguments[position], neutral):
                return call.arguments[1 - position]
        if call.function is if_used:
            product, factor = call.arguments
            if product is factor or (factor.is_constant and factor.constant != 0):
                return product
        return None

    def _cheaper(self, call: Call) -> Value | None:
        s, arguments = self.s, call.arguments
        if call.function in OPERATOR_FORMS and any(map(_is_numpy, arguments)):
            return s.apply(OPERATOR_FORMS[call.function], *arguments)
        if (
            call.function is operator.add
            and (negated := self._made_by(arguments[1], operator.neg))
            and types.is_inexact(negated.result.type)
        ):
            return s.apply(operator.sub, arguments[0], negated.arguments[0])
        return None

    def _unspread(self, call: Call) -> Value | None:
        """Let the operation do the broadcasting, or do it afterwards on less work."""
        spreads = [self._made_by(value, spread) for value in call.arguments]
        if not isinstance(rules.primitive_for(call.function), Elementwise) or not any(spreads):
            return None
        narrow = [found.arguments[0] if found else value for found, value in zip(spreads, call.arguments)]
        result = self.s.apply(call.function, *narrow)
        if not types.is_numeric(result.type) or not isinstance(call.result.type, Array):
            return None
        if _can_stand_for(result, call.result):
            return result
        covering = next(
            (c for c in spreads if c and types.fills(types.shape_of(c.result.type), call.result.type.shape)), None
        )
        if covering is None or not all(found or not types.shape_of(v.type) for found, v in zip(spreads, narrow)):
            return None
        if call.function not in (operator.mul, operator.add, operator.sub, operator.neg, if_used) and not any(
            map(_is_numpy, narrow)
        ):
            return None  # Python's arithmetic raises where NumPy's does not
        return self.s.emit(
            spread, [result, covering.arguments[1], constant(call.result.type.dtype)], Effect.PURE, call.result.type
        )

    def __call__(self, operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call):
            return [operation]
        s = self.s
        s.definitions.update(dict.fromkeys(operation.results, operation))
        s.location = operation.location
        with s.inside(Scope()) as scope:
            if (
                operation.function is add_into
                and (negated := self._made_by(operation.arguments[1], operator.neg))
                and types.is_inexact(negated.result.type)
            ):
                s.emit(subtract_from, [operation.arguments[0], *negated.arguments], Effect.WRITE, operation.result.type)
                return scope.operations
            if operation.effect is not Effect.PURE or not types.is_numeric(operation.result.type):
                return [operation]
            new = self._identity(operation) or self._unspread(operation) or self._cheaper(operation)
        old = operation.result
        if new is None or not _can_stand_for(new, old):
            return [operation]
        is_new = any(new in made.results for made in scope.operations)
        if not is_new and (self.aliases.has_identity(old) or self.aliases.may_change(new)):
            return [operation]
        if not is_new:
            self.renamed[old] = new
            return scope.operations
        last = scope.operations.pop()
        assert isinstance(last, Call)
        # The old value stays, so that what is known about its memory still holds.
        return [*scope.operations, *self(replace(last, results=(old,)))] if last.result is new else [operation]


def simplify(function: Function) -> Function:
    """Replace operations by simpler ones that give the same values, in the same dtype and shape."""
    simplifier = _Simplifier(function)
    return rewrite(function, simplifier, simplifier.renamed)
