"""Cotangents that are passed by value, and the mask that keeps discarded elements from adding NaN.

A zero in a cotangent may mark an element that was discarded, whose slope can be infinite. A chain of
elementwise adjoints is computed plainly, and masked once at its end by the cotangent that began it.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.runtime.shadows import if_used, unbroadcast
from stadt.specialise.specialiser import Specialiser


@dataclass(frozen=True)
class Term:
    value: Value
    has_holes: bool = False  # its zeros may mark discarded elements
    mask: Value | None = None  # it may be NaN where this is zero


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
    return term if term.mask is None else Term(s.apply(if_used, term.value, term.mask), term.has_holes)


def added(s: Specialiser, terms: list[Term]) -> Term:
    if len({term.mask for term in terms}) > 1:
        terms = [masked(s, term) for term in terms]
    total = reduce(lambda a, b: s.apply(operator.add, a, b), (term.value for term in terms))
    return Term(total, all(term.has_holes for term in terms), terms[0].mask)


def summed_to(s: Specialiser, term: Term, operand: Value, whole: types.Type) -> Term:
    """Undo the broadcasting of `operand` to the shape of `whole`."""
    part, shape = types.shape_of(operand.type), types.shape_of(whole)
    if types.is_numeric(whole) and types.fills(part, shape):
        return term
    g = masked(s, term).value
    extra = len(shape) - len(part)
    if not part:
        g = s.apply(np.sum, g)
    elif (
        extra >= 0
        and types.is_numeric(whole)
        and all(p == 1 or types.fills([p], [w]) for p, w in zip(part, shape[extra:]))
    ):
        stretched = tuple(axis for axis, (p, w) in enumerate(zip(part, shape[extra:])) if p == 1 and w != 1)
        g = s.apply(np.sum, g, axis=0 if extra == 1 else tuple(range(extra))) if extra else g
        g = s.apply(np.sum, g, axis=stretched, keepdims=True) if stretched else g
    else:
        g = s.apply(unbroadcast, g, s.apply(np.shape, operand))
    return Term(g, term.has_holes)
