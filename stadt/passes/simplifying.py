"""Algebra that changes no result: identities, cheaper forms, and broadcasts that nothing needs."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.autodiff.sweep import builder_for, is_zero_derivative
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Operation, Pullback, Value, constant
from stadt.ir.traverse import rewrite
from stadt.ir.types import Array, Scalar
from stadt.ops.traits import Trait
from stadt.rules.kinds import Elementwise
from stadt.runtime.shadows import add_into, if_used, spread, subtract_from
from stadt.specialise.builder import Scope


def _is_numpy(value: Value) -> bool:
    type_ = types.widen(value.type)
    return isinstance(type_, Array) or (
        isinstance(type_, Scalar) and all(issubclass(c, np.generic) for c in type_.classes)
    )


def _is_real_number(value: Value) -> bool:
    return isinstance(types.widen(value.type), Scalar) and types.kinds_of(value.type) == {"f"}


def _equals(value: Value, number: float) -> bool:
    return value.is_constant and types.is_numeric(value.type) and value.constant == number


def _keeps_signs(call: Call, position: int) -> bool:
    """Whether a neutral operand leaves a zero's sign too: `-0.0 + 0` is `0.0`, and complex products mix the parts."""
    neutral = call.arguments[position]
    if is_zero_derivative(neutral) or not types.is_inexact(call.result.type):
        return True
    if "c" in types.kinds_of(call.result.type):
        return False
    return bool(neutral.constant != 0 or np.signbit(neutral.constant) == (call.function is operator.add))


def _can_stand_for(new: Value, old: Value) -> bool:
    a, b = types.widen(new.type), types.widen(old.type)
    if isinstance(a, Scalar) and isinstance(b, Scalar):
        return a.classes <= b.classes
    return isinstance(a, Array) and isinstance(b, Array) and a.dtype == b.dtype and types.fills(a.shape, b.shape)


class _Simplifier:
    def __init__(self, function: Function) -> None:
        self.aliases = Aliases(function)
        self.s = builder_for(function)
        self.has_pullback = any(isinstance(operation, Pullback) for operation in function.body.operations)
        self.renamed: dict[Value, Value] = {}

    def _may_change_after(self, value: Value, made: Value) -> bool:
        """Whether `value` may be written once `made` has been."""
        if self.has_pullback and self.aliases.outlives(value):  # by the caller, before the pullback runs
            return True
        source = self.aliases.order.definition.get(made)
        return self.aliases.may_change_after(value, source) if source else self.aliases.may_change(value)

    def _made_by(self, value: Value, function: Any) -> Call | None:
        """The call that made `value`, if its arguments still hold what they held then."""
        call = self.s.definitions.get(value)
        if call is None or call.function is not function:
            return None
        return None if any(self._may_change_after(part, value) for part in (value, *call.arguments)) else call

    def _negated(self, value: Value) -> Value | None:
        """What `value` is the negative of, if it is real. Moving the sign of a complex number could change a zero's."""
        call = self._made_by(value, operator.neg)
        is_real = call and types.kinds_of(call.arguments[0].type) == {"f"} and types.kinds_of(value.type) == {"f"}
        return call.arguments[0] if call and is_real else None

    def _signs_absorbed(self, call: Call) -> Value | None:
        s, function = self.s, call.function
        if function is operator.neg:
            return self._negated(call.arguments[0])
        if function not in (operator.add, operator.sub) or len(call.arguments) != 2:
            return None
        left, right = call.arguments
        if positive := self._negated(right):
            return s.apply(operator.sub if function is operator.add else operator.add, left, positive)
        positive = self._negated(left) if function is operator.add else None
        return s.apply(operator.sub, right, positive) if positive else None

    def _signs_moved(self, call: Call) -> Value | None:
        """Out of a product, towards a sum that can absorb it, or else on to a constant."""
        s, function, arguments = self.s, call.function, call.arguments
        if function not in (operator.mul, operator.truediv, if_used) or types.kinds_of(call.result.type) != {"f"}:
            return None
        rank = len(types.shape_of(call.result.type))
        positives = [self._negated(v) if len(types.shape_of(v.type)) == rank else None for v in arguments]
        if len(arguments) != 2 or not any(positives):
            return None
        plain = [positive or value for positive, value in zip(positives, arguments)]
        if not (positives[0] if function is if_used else not all(positives)):
            return s.apply(function, *plain)
        for position, value in enumerate(plain):
            is_literal = value.is_constant and type(value.constant) in (int, float) and value.constant != 0
            if function is not if_used and (is_literal or (rank and _is_real_number(value))):
                plain[position] = s.apply(operator.neg, value)
                return s.apply(function, *plain)
        is_whole = all(_can_stand_for(positive, call.result) for positive in positives if positive) or not rank
        return s.apply(operator.neg, s.apply(function, *plain)) if is_whole else None

    def _identity(self, call: Call) -> Value | None:
        for position, neutral in call.op.identities:
            if len(call.arguments) == 2 and _equals(call.arguments[position], neutral) and _keeps_signs(call, position):
                return call.arguments[1 - position]
        if call.function is if_used:
            product, factor = call.arguments
            if product is factor or (factor.is_constant and factor.constant != 0):
                return product
        inner = self._made_by(call.arguments[0], np.conjugate) if call.function is np.conjugate else None
        return inner.arguments[0] if inner else None

    def _cheaper(self, call: Call) -> Value | None:
        s, arguments = self.s, call.arguments
        if call.op.operator_form and any(map(_is_numpy, arguments)):
            return s.apply(call.op.operator_form, *arguments)
        return self._signs_absorbed(call) or self._signs_moved(call)

    def _unspread(self, call: Call) -> Value | None:
        """Let the operation do the broadcasting, or do it afterwards on less work."""
        spreads = [self._made_by(value, spread) for value in call.arguments]
        if not isinstance(call.op.rule, Elementwise) or not any(spreads):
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
        if not (call.has(Trait.NEVER_RAISES) or call.function is if_used or any(map(_is_numpy, narrow))):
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
            adds = operation.function is add_into
            if (adds or operation.function is subtract_from) and (positive := self._negated(operation.arguments[1])):
                opposite = subtract_from if adds else add_into
                s.emit(opposite, [operation.arguments[0], positive], Effect.WRITE, operation.result.type)
                return scope.operations
            if operation.effect is not Effect.PURE or not types.is_numeric(operation.result.type):
                return [operation]
            new = self._identity(operation) or self._unspread(operation) or self._cheaper(operation)
        old = operation.result
        if new is None or not _can_stand_for(new, old):
            return [operation]
        is_new = any(new in made.results for made in scope.operations)
        if not is_new and (self.aliases.has_identity(old) or self._may_change_after(new, old)):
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
