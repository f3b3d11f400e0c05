"""Resolves questions about identity. A differentiated argument and its copy count as one object."""

from __future__ import annotations

import operator

from stadt.ir import types
from stadt.ir.nodes import FALSE, TRUE, Effect, Value, constant
from stadt.ir.types import Array, Instance, Scalar
from stadt.rules import references
from stadt.runtime.copies import identity_of, is_same
from stadt.specialise.context import Context
from stadt.specialise.heap.containers import handles
from stadt.specialise.heap.witnesses import is_fixed_code

references.OBSERVERS.update({is_same: bool, identity_of: int})


def classes_of(value: Value) -> frozenset[type] | None:
    """Every class that `value` may have."""
    if isinstance(value.type, Scalar):
        return value.type.classes
    cls = types.class_of(value.type)
    return None if cls is None else frozenset({cls})


@handles(operator.is_)
def _is(s: Context, a: Value, b: Value) -> Value | None:
    if a is b:
        return TRUE
    if a.is_constant and b.is_constant:
        return constant(a.type == b.type)
    left, right = classes_of(a), classes_of(b)
    if left is not None and right is not None and left.isdisjoint(right):
        return FALSE
    flag, other = (a, b) if b.is_constant else (b, a)
    if flag.type == types.BOOL and type(s.frozen(other)) is bool:
        return s.apply(operator.eq, flag, other)
    if not (_may_be_copy(s, a) and _may_be_copy(s, b)):
        return None
    as_they_are = s.emit(operator.is_, [a, b], Effect.OBSERVE, types.BOOL)
    return s.branch(as_they_are, lambda: [TRUE], lambda: [s.emit(is_same, [a, b], Effect.OBSERVE, types.BOOL)])[0]


def _may_be_copy(s: Context, value: Value) -> bool:
    """Whether the user's code could be asking about a part of a differentiated argument."""
    is_users = not (s.trusted or s.frame.is_in_rule or is_fixed_code(s.frame.running))
    return is_users and not (value.is_constant or isinstance(value.type, Scalar) or types.is_inert(value.type))


@handles(id)
def _id(s: Context, value: Value) -> Value | None:
    return (
        s.emit(identity_of, [value], Effect.OBSERVE, types.INT)
        if _may_be_copy(s, value) and not isinstance(value.type, Array)
        else None
    )


def _compares_identities(a: Value, b: Value) -> bool:
    methods = (getattr(types.class_of(value.type), name, None) for value in (a, b) for name in ("__eq__", "__ne__"))
    return all(isinstance(v.type, Instance) for v in (a, b)) and set(methods) == {object.__eq__, object.__ne__}


@handles(operator.eq)
def _eq(s: Context, a: Value, b: Value) -> Value | None:
    return _is(s, a, b) if _compares_identities(a, b) else None


@handles(operator.ne)
def _ne(s: Context, a: Value, b: Value) -> Value | None:
    return _is_not(s, a, b) if _compares_identities(a, b) else None


@handles(operator.is_not)
def _is_not(s: Context, a: Value, b: Value) -> Value | None:
    same = _is(s, a, b)
    return same and s.apply(operator.not_, same)
