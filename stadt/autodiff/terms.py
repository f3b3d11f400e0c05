"""Cotangents that are passed by value, and the mask that keeps discarded elements from adding NaN.

A zero in a cotangent may mark an element that was discarded, whose slope can be infinite. A chain of
elementwise adjoints is computed plainly, and masked once at its end by the cotangent that began it.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import Call, Value
from stadt.runtime.shadows import if_used, spread, unbroadcast
from stadt.specialise.specialiser import Specialiser

_RECENT = 32  # operations


@dataclass(frozen=True)
class Term:
    value: Value
    has_holes: bool = False  # its zeros may mark discarded elements
    masks: tuple[Value, ...] = ()  # it may be NaN where one of these is zero
    may_saturate: bool = False  # its zeros may belong to infinite elements, and those may lie at a pole
    awaits_mask: bool = False  # the first of `masks` marks its holes

    def settled_as(self, value: Value) -> Term:
        """The same cotangent, once it has been masked and become `value`."""
        return Term(value, self.has_holes or bool(self.masks), (), self.may_saturate)


def may_make_nan(s: Specialiser, product: Value, factor: Value) -> bool:
    """Whether `product` is anything more than `factor` selected, negated or scaled by finite constants."""
    while product is not factor and not product.is_constant:
        call = s.definitions.get(product)
        if call is None:
            return True
        if call.function is np.where:
            return any(may_make_nan(s, branch, factor) for branch in call.arguments[1:])
        varying = [value for value in call.arguments if not value.is_constant]
        numbers = [
            abs(value.constant) for value in call.arguments if value.is_constant and types.is_numeric(value.type)
        ]
        if len(varying) != 1 or not all(0 < number < math.inf for number in numbers):
            return True
        product = varying[0]
    return False


def masked(s: Specialiser, term: Term) -> Term:
    value = reduce(lambda product, mask: s.apply(if_used, product, mask), term.masks, term.value)
    return Term(value, term.has_holes, (), term.may_saturate)


def added(s: Specialiser, terms: list[Term]) -> Term:
    if len({term.masks for term in terms}) > 1:
        terms = [masked(s, term) for term in terms]
    total = reduce(lambda a, b: s.apply(operator.add, a, b), (term.value for term in terms))
    has_holes, may_saturate = all(term.has_holes for term in terms), any(term.may_saturate for term in terms)
    return replace(terms[0], value=total, has_holes=has_holes, may_saturate=may_saturate)


def _just_made(s: Specialiser, value: Value) -> Call | None:
    """The call that made `value`, if nothing has been written since."""
    for operation in itertools.islice(reversed(s.scope.operations), _RECENT):
        if not isinstance(operation, Call) or not operation.effect.is_droppable:
            break
        if operation.result is value:
            return operation
    return None


def _unspread(s: Specialiser, value: Value) -> Value:
    call = _just_made(s, value)
    is_spread = call is not None and call.function is spread and types.is_inexact(call.arguments[0].type)
    return call.arguments[0] if call and is_spread else value


def _summed(s: Specialiser, g: Value, axes: Sequence[int], **options: Any) -> Value:
    """A sign, and a factor that is the same along `axes`, wait until after the sum. That may be one that is known."""
    call, shape = _just_made(s, g), types.shape_of(g.type)
    if call is None or not shape or call.function not in (operator.neg, operator.mul):
        return s.apply(np.sum, g, **options)
    if call.function is operator.neg:
        return s.apply(operator.neg, _summed(s, call.arguments[0], axes, **options))
    for factor, terms in (call.arguments, call.arguments[::-1]):
        factor = _unspread(s, factor)
        own = types.shape_of(factor.type)
        is_uniform = not own or (len(own) == len(shape) and all(own[axis] == 1 for axis in axes))
        if is_uniform and terms.type == g.type:
            is_aligned = not own or options.get("keepdims")
            factor = (
                factor if is_aligned else s.apply(operator.getitem, factor, 0 if len(axes) == 1 else (0,) * len(axes))
            )
            product = s.apply(operator.mul, factor, _summed(s, terms, axes, **options))
            if types.is_numeric(product.type) and types.dtype_of(product.type) == types.dtype_of(g.type):
                return product
    return s.apply(np.sum, g, **options)


def summed_to(s: Specialiser, term: Term, operand: Value, whole: types.Type) -> Term:
    """Undo the broadcasting of `operand` to the shape of `whole`."""
    part, shape = types.shape_of(operand.type), types.shape_of(whole)
    if types.is_numeric(whole) and types.fills(part, shape):
        return term
    g = masked(s, term).value
    extra = len(shape) - len(part)
    if not part:
        g = _summed(s, g, range(len(shape)))
    elif (
        extra >= 0
        and types.is_numeric(whole)
        and all(p == 1 or types.fills([p], [w]) for p, w in zip(part, shape[extra:]))
    ):
        stretched = tuple(axis for axis, (p, w) in enumerate(zip(part, shape[extra:])) if p == 1 and w != 1)
        g = _summed(s, g, range(extra), axis=0 if extra == 1 else tuple(range(extra))) if extra else g
        g = (
            _summed(s, g, stretched, axis=stretched[0] if len(stretched) == 1 else stretched, keepdims=True)
            if stretched
            else g
        )
    else:
        g = s.apply(unbroadcast, g, s.apply(np.shape, operand))
    return Term(g, term.has_holes, (), term.may_saturate)
