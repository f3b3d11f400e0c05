"""Narrows the probes of a factorisation to the columns that the program reads, so that ties elsewhere do no harm."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from stadt.autodiff.spectral.axes import subscripted
from stadt.autodiff.spectral.roles import Kind, Picks, Roles, is_basis, picked
from stadt.autodiff.sweep import builder_for
from stadt.ir.nodes import Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import calls_in, rewrite
from stadt.ops.traits import Trait
from stadt.rules.elementwise import plainly
from stadt.rules.linalg.probes import probing
from stadt.specialise.builder import Scope


def _selections(roles: Roles, value: Value) -> dict[Call, Picks] | None:
    """The last subscripts through which the columns of `value` are read. None if something may read them all."""
    role, found = roles.steps[value].role, dict[Call, Picks]()
    for user in roles.users[value]:
        if not isinstance(user, Call) or not user.effect.computes:
            return None
        if user.has(Trait.MEASURES) or user.function is plainly:
            continue
        step = roles.steps.get(user.result)
        is_moved = step is not None and step.role.kind is Kind.LINEAR and step.carriers == (0,) and step.factor is None
        inner = _selections(roles, user.result) if is_moved and user.arguments.count(value) == 1 else None
        if inner is not None:
            found |= inner
            continue
        parts = subscripted(user, roles.definitions) if user.function is operator.getitem else None
        if parts is None or role.own[0] not in parts[1]:
            return None
        found[user] = (*role.picks, parts[1][role.own[0]])
    return found


def with_columns_probed(function: Function, roles: Roles) -> Function:
    aliases = roles.steadiness.aliases
    narrowed, marked = set[Call](), dict[Call, tuple[Call, Picks]]()
    for leaf in filter(is_basis, calls_in(function.body.operations)):
        found = _selections(roles, leaf.result) if leaf.result in roles.steps else None
        views = [call.result for call in found or () if call.effect is not Effect.PURE]
        # A probe copies what it marks, which shows if two views could be compared after a write.
        leaving = [value for value in views if value in aliases.escaping or value in aliases.returned]
        indices = [pick for picks in (found or {}).values() for pick in picks]
        if found is not None and len(leaving) <= 1 and not any(map(aliases.is_written, (*views, *indices))):
            narrowed.add(leaf)
            marked |= {call: (leaf, picks) for call, picks in found.items()}
    s = builder_for(function)

    def narrow(operation: Operation) -> list[Operation]:
        if operation in narrowed:
            return [replace(operation, callee=constant(np.copy), arguments=operation.arguments[:1])]
        if operation not in marked:
            return [operation]
        (leaf, picks), s.location = marked[operation], operation.location
        with s.inside(Scope()) as scope:
            selected = Value(operation.result.type)
            s.append(replace(operation, results=(selected,)))
            arguments = (selected, *leaf.arguments[1:3], picked(s, leaf.result, picks))
            s.append(Call(operation.results, constant(probing), arguments, (), Effect.PURE, operation.location))
        return scope.operations

    return rewrite(function, narrow) if narrowed else function
