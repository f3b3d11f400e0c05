"""Interprets blocks and `if` regions, and merges what their branches yield."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import UNDEFINED, Block, Call, Effect, If, Loop, Operation, Value, constant
from stadt.ir.types import Array, Record, Scalar, Type
from stadt.runtime.origins import is_generated, is_ours
from stadt.specialise import loops
from stadt.specialise.builder import Scope

if TYPE_CHECKING:
    from stadt.specialise.specialiser import Specialiser

Environment = dict[Value, Value]


def look_up(values: Sequence[Value], environment: Environment) -> list[Value]:
    return [environment.get(value, value) for value in values]


def run(s: Specialiser, block: Block, environment: Environment) -> list[Value]:
    """Specialise `block` into the current scope, and return what it yields."""
    feeding = loops.feeding_loops(block)
    for operation in block.operations:
        if s.scope.raised:
            break
        if operation.location is not None:
            s.location = s.located(operation.location)
        named = operation.location is not None and (
            is_generated(operation.location.file) or not is_ours(operation.location.file)
        )
        for source, value in zip(operation.results, _run_operation(s, operation, environment, feeding)):
            if named and value.name is None and not value.is_constant and not value.is_undefined:
                value.name = source.name
            environment[source] = value
    return [UNDEFINED] * len(block.yields) if s.scope.raised else look_up(block.yields, environment)


def _run_operation(s: Specialiser, operation: Operation, environment: Environment, feeding: set[Value]) -> list[Value]:
    if isinstance(operation, Call):
        callee, *args = look_up((operation.callee, *operation.positional), environment)
        keywords = dict(zip(operation.keywords, look_up(list(operation.named.values()), environment)))
        adapter = loops.adapter(s, callee, args, keywords) if operation.result in feeding else None
        return [adapter or s.call(callee, args, keywords)]
    if isinstance(operation, Loop):
        return loops.run_loop(s, operation, environment)
    assert isinstance(operation, If)
    then, otherwise = operation.then, operation.otherwise
    [condition] = look_up([operation.condition], environment)
    return branch(s, condition, lambda: run(s, then, environment), lambda: run(s, otherwise, environment))


def branch(s: Specialiser, condition: Value, *arms: Callable[[], list[Value]]) -> list[Value]:
    if condition.is_constant or condition.is_undefined:
        return arms[0 if condition.is_constant and condition.constant else 1]()
    location, was_clean = s.location, s.heap_is_clean
    scopes, outputs, clean = (Scope(), Scope()), [], True
    for arm, scope in zip(arms, scopes):
        s.heap_is_clean = was_clean
        with s.inside(scope):
            outputs.append(arm())
        clean &= s.heap_is_clean or scope.raised
    s.heap_is_clean, s.location = clean and was_clean, location
    merged: dict[tuple[Value, Value], Value] = {}
    values = [_merge(s, a, b, merged) for a, b in zip(*outputs)]
    blocks = [
        close(s, scope, [pair[k] for pair in merged], [v.type for v in merged.values()])
        for k, scope in enumerate(scopes)
    ]
    s.append(If(tuple(merged.values()), condition, blocks[0], blocks[1], location))
    s.scope.raised |= all(scope.raised for scope in scopes)
    return values


def record_parts(s: Specialiser, value: Value) -> list[Value] | None:
    """The items of a tuple that was built here, which can cross a merge one by one."""
    return s.virtuals[value].parts if isinstance(value.type, Record) and value in s.virtuals else None


def _merge(s: Specialiser, a: Value, b: Value, merged: dict[tuple[Value, Value], Value]) -> Value:
    if a is b:
        return a
    type_ = types.join(a.type, b.type)
    if isinstance(type_, (types.Const, types.Never)):
        return Value(type_)
    if isinstance(type_, Record):
        sides = [[UNDEFINED] * len(type_.items) if v.is_undefined else record_parts(s, v) for v in (a, b)]
        if sides[0] is not None and sides[1] is not None:
            return s.record([_merge(s, x, y, merged) for x, y in zip(sides[0], sides[1])], type_.cls)
    return merged.setdefault((a, b), Value(type_))


def filled(s: Specialiser, value: Value, type_: Type) -> Value:
    """`value`, or if it is undefined a stand-in of the right type, which nothing reads."""
    if value.is_undefined and isinstance(type_, Scalar):
        return constant(min(type_.classes, key=lambda cls: (issubclass(cls, np.generic), str(cls)))(0))
    if value.is_undefined and isinstance(type_, Array):
        shape = s.lift(tuple(n if isinstance(n, int) else 0 for n in type_.shape))
        return s.emit(np.zeros, [shape, constant(type_.dtype)], Effect.PURE, type_)
    return value


def close(
    s: Specialiser, scope: Scope, yields: list[Value], wanted: list[Type], parameters: Sequence[Value] = ()
) -> Block:
    with s.inside(scope):
        yields = [filled(s, value, type_) for value, type_ in zip(yields, wanted)]
        s.realise(yields)
    return Block(tuple(parameters), tuple(scope.operations), tuple(yields))
