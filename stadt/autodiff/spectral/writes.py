"""Turns the usual writes to a factor into operations that `roles` can follow.

Those are Kabsch's flip of a vector, `vt[-1] *= -1`, and clipping the values, `w[w < 0] = 0`.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stadt.autodiff.spectral.axes import rank
from stadt.autodiff.spectral.roles import Kind, Roles
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import calls_in, rewrite
from stadt.ops.traits import Trait


def _is_same_index(first: Value, second: Value, definitions: Mapping[Value, Call]) -> bool:
    if first is second or (first.is_constant and first.type == second.type):
        return True
    one, other = definitions.get(first), definitions.get(second)
    if one is None or other is None or not (one.effect is other.effect is Effect.BUILD) or first.type != second.type:
        return False
    return all(_is_same_index(a, b, definitions) for a, b in zip(one.arguments, other.arguments))


def _scaling(roles: Roles, write: Call) -> Call | None:
    """The call whose result `write` stores, if that is what was there times something steady."""
    scaling = roles.definitions.get(write.arguments[-1])
    if write.function is not operator.setitem or scaling is None or not scaling.has(Trait.MULTIPLIES | Trait.NEGATES):
        return None
    target, index, _ = write.arguments
    old = [value for value in scaling.arguments if not roles.steadiness.is_steady(value)]
    if (
        len(old) != 1
        or len(roles.users[scaling.result]) != 1
        or roles.steadiness.changes_between(target, scaling, write)
    ):
        return None
    read = roles.definitions.get(old[0])
    if old[0] is target or read is None or read.function is not operator.getitem or read.effect is not Effect.VIEW:
        return scaling if old[0] is target and index.holds(...) else None
    is_same = read.arguments[0] is target and _is_same_index(read.arguments[1], index, roles.definitions)
    return scaling if is_same else None


def _flips(roles: Roles, factor: Value) -> set[Call] | None:
    """The calls that scale parts of `factor` in place, if it is private and nothing else writes to it."""
    aliases = roles.steadiness.aliases
    group = aliases.group(factor)
    if not aliases.is_written(factor) or any(
        group in seen for seen in (aliases.outliving, aliases.merged, aliases.uncertain)
    ):
        return None
    found = {write: _scaling(roles, write) for write in aliases.writes if aliases.group(write.arguments[0]) is group}
    return None if None in found.values() else {*found, *filter(None, found.values())}


def with_signs_apart(function: Function, roles: Roles) -> Function:
    """The array that was the factor holds the signs, and takes the writes. Each other use multiplies the two."""
    flips, unflipped = set[Call](), dict[Value, Value]()
    for value, step in roles.steps.items():
        is_factor = step.role.kind is Kind.LINEAR and step.role.is_basis and step.call.effect is Effect.PURE
        if is_factor and (found := _flips(roles, value)):
            flips |= found
            unflipped[value] = Value(value.type, value.name)
    if not flips or any(c.has(Trait.SEES_IDENTITY) for c in calls_in(function.body.operations)):
        return function

    def separate(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or operation in flips or operation.has(Trait.MEASURES):
            return [operation]

        def pure(result: Value, callee: object, *arguments: Value) -> Call:
            return Call((result,), constant(callee), arguments, (), Effect.PURE, operation.location)

        if operation.effect is Effect.VIEW and operation.arguments[0] in unflipped:
            unflipped[operation.result] = Value(operation.result.type)
            arguments = (unflipped[operation.arguments[0]], *operation.arguments[1:])
            return [operation, replace(operation, results=(unflipped[operation.result],), arguments=arguments)]
        signed = {value: Value(value.type) for value in operation.arguments if value in unflipped}
        products = [pure(product, operator.mul, unflipped[value], value) for value, product in signed.items()]
        call = replace(operation, arguments=tuple(signed.get(value, value) for value in operation.arguments))
        if call.result not in unflipped:
            return [*products, call]
        factor = unflipped[call.result]
        return [*products, replace(call, results=(factor,)), pure(call.result, np.ones_like, factor)]

    return rewrite(function, separate)


def _clips(roles: Roles, values: Value) -> list[Call]:
    """The writes to `values`, if each stores one number under a mask before anything else can see the array."""
    aliases, order = roles.steadiness.aliases, roles.steadiness.aliases.order
    group = aliases.group(values)
    writes = [write for write in aliases.writes if aliases.group(write.arguments[0]) is group]
    for write in writes:
        if write.function is not operator.setitem or order.block_of[write] != order.home[values]:
            return []
        target, mask, number = write.arguments
        is_mask = types.kinds_of(mask.type) == {"b"} and rank(mask) == rank(values)
        keeps_dtype = types.class_of(number.type) in (int, float, types.dtype_of(values.type).type)
        if target is not values or not is_mask or not keeps_dtype:
            return []
    last = max((order.position[write] for write in writes), default=-1)
    earlier = (user for user in roles.users[values] if user is not None and order.position[user] < last)
    is_unseen = all(isinstance(user, Call) and (user.effect is Effect.PURE or user in writes) for user in earlier)
    return writes if is_unseen and group not in aliases.merged else []


def with_clips_selected(function: Function, roles: Roles) -> Function:
    """Each clip makes a new array, which takes the place of the old one."""
    made = (v for v, step in roles.steps.items() if step.role.kind is Kind.FUNCTION and step.call.effect is Effect.PURE)
    clipped = {write.result: v for v in made if types.is_inexact(v.type) for write in _clips(roles, v)}
    renamed = dict[Value, Value]()

    def select(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or operation.result not in clipped:
            return [operation]
        old, mask, number = operation.arguments
        new = renamed[clipped[operation.result]] = Value(old.type, old.name)
        return [Call((new,), constant(np.where), (mask, number, old), (), Effect.PURE, operation.location)]

    return rewrite(function, select, renamed) if clipped else function
