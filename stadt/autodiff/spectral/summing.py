"""Gives a loop that adds a term for each vector the derivative of the same sum, written with whole arrays.

One such is `total += f(w[k]) * np.outer(v[:, k], v[:, k])`. The loop still gives the value, from copies of the factors.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass, replace

import numpy as np

from stadt.autodiff.spectral.axes import rank, subscripted
from stadt.autodiff.spectral.roles import Kind, Roles, is_pointwise
from stadt.autodiff.sweep import builder_for
from stadt.ir import types
from stadt.ir.cloning import Cloner
from stadt.ir.nodes import NONE, Call, Effect, Function, Loop, Operation, Value, constant
from stadt.ir.traverse import free_values, rewrite, substitute
from stadt.ops.traits import Trait
from stadt.rules.elementwise import plainly, with_value
from stadt.runtime.shadows import add_into, snapshot
from stadt.specialise.builder import Scope
from stadt.specialise.specialiser import Specialiser


@dataclass(frozen=True)
class _Matrices:
    """A column times a row for each iteration, with the iterations along the last axis. One may be missing so far."""

    columns: Value | None
    rows: Value | None


class _AllIterations:
    """Each number or vector of a loop's body, with a new last axis for the iterations."""

    def __init__(self, s: Specialiser, roles: Roles, loop: Loop) -> None:
        assert loop.iterable is not None
        self.s, self.roles, self.item = s, roles, loop.body.parameters[0]
        self.steps = s.emit(
            np.array, [loop.iterable, constant(int)], Effect.PURE, types.Array(np.dtype(int), (types.new_size(),))
        )
        self.whole: dict[Value, Value] = {}
        self.matrices: dict[Value, _Matrices] = {}
        self.hoisted: dict[Value, Value] = {}  # copies of what is the same in every iteration
        self.read: set[Value] = set()  # the arrays with a role that are indexed by the iteration
        self.local = {*loop.body.parameters, *(v for operation in loop.body.operations for v in operation.results)}

    def _operand(self, value: Value) -> Value | None:
        value = self.hoisted.get(value, value)
        if value in self.local or value in self.roles.steps or rank(value) > 1:
            return self.whole.get(value)
        return self.s.apply(operator.getitem, value, (..., None)) if rank(value) else value

    def _subscript(self, call: Call) -> Value | _Matrices | None:
        array, found = self.hoisted.get(call.arguments[0], call.arguments[0]), subscripted(call, self.roles.definitions)
        if found is None:
            return None
        if array in self.whole and rank(array) == 1 and rank(call.result) == 2 and not found[1]:
            return _Matrices(self.whole[array], None) if found[0][0] == 0 else _Matrices(None, self.whole[array])
        if array in self.local or [*found[1].values()] != [self.item] or not rank(call.result) + 1 == rank(array) <= 2:
            return None
        self.read |= {array} & self.roles.steps.keys()
        last = array if rank(array) - 1 in found[1] else self.s.apply(np.transpose, array)
        return self.s.apply(operator.getitem, last, (..., self.steps))

    def _matrix(self, call: Call) -> _Matrices | None:
        """A column times a row, or either or both scaled by a number."""
        first, *others = call.arguments if call.arguments[0] in self.matrices else call.arguments[::-1]
        matrix = self.matrices[first]
        scales = call.has(Trait.MULTIPLIES) or (call.function is operator.truediv and first is call.arguments[0])
        if not scales:
            return None
        other = self.matrices.get(others[0]) or (
            _Matrices(None, self.whole.get(others[0])) if rank(others[0]) else None
        )
        if other is None:
            number = self._operand(others[0])
            if number is None or matrix.columns is None:
                return None
            return replace(matrix, columns=self.s.call(call.callee, [matrix.columns, number], {}))
        pair = _Matrices(matrix.columns or other.columns, matrix.rows or other.rows)
        parts = [matrix.columns, matrix.rows, other.columns, other.rows]
        return pair if call.has(Trait.MULTIPLIES) and pair.columns and pair.rows and parts.count(None) == 2 else None

    def _computed(self, call: Call) -> Value | _Matrices | None:
        if call.function is operator.getitem:
            return self._subscript(call)
        if any(value in self.matrices for value in call.arguments):
            return self._matrix(call) if len(call.arguments) == 2 else None
        args = [found for value in call.arguments if (found := self._operand(value))]
        if len(args) < len(call.arguments) or call.keywords or not any(v in self.whole for v in call.arguments):
            return None
        if call.function is np.ravel and rank(call.arguments[0]) == 1:
            return args[0]
        if call.has(Trait.MATMUL):
            return self.s.apply(np.sum, self.s.apply(operator.mul, *args), 0)
        function = call.op.array_form or call.function
        takes_arrays = is_pointwise(call) and getattr(function, "__module__", None) not in ("math", "cmath")
        return self.s.apply(function, *args) if takes_arrays or call.has(Trait.CONJUGATES) else None

    def add(self, call: Call) -> bool:
        varies = any((v in self.local and v not in self.hoisted) or v in self.roles.steps for v in call.arguments)
        if not varies and (call.effect.computes or call.effect is Effect.BUILD):
            self.s.append(Cloner(self.hoisted).operations([call])[0])
            return True
        found = self._computed(call) if call.effect.computes else None
        if isinstance(found, _Matrices):
            self.matrices[call.result] = found
        elif found is not None and types.is_numeric(found.type):
            self.whole[call.result] = found
        return call.effect is Effect.BUILD or call.result in self.matrices or call.result in self.whole

    def total(self, term: Value) -> Value | None:
        if term in self.whole:
            return self.s.apply(np.sum, self.whole[term], -1)
        matrix = self.matrices.get(term, _Matrices(None, None))
        return (
            matrix.columns
            and matrix.rows
            and self.s.apply(operator.matmul, matrix.columns, self.s.apply(np.transpose, matrix.rows))
        )


def _term(loop: Loop) -> Value | None:
    """What the last operation of a loop adds to its one variable."""
    body, last = loop.body, loop.body.operations[-1] if loop.body.operations else None
    if loop.iterable is None or types.class_of(loop.iterable.type) is not range or not body.yields[0].holds(False):
        return None
    if len(loop.results) != 1 or not isinstance(last, Call) or not types.is_numeric(loop.results[0].type):
        return None
    total, end = body.parameters[1], body.yields[1]
    adds = (last.function is add_into and end is total) or (last.function is operator.add and end is last.result)
    return last.arguments[1] if adds and last.arguments[0] is total else None


def _summed(s: Specialiser, roles: Roles, loop: Loop, term: Value) -> bool:
    iterations, aliases = _AllIterations(s, roles, loop), roles.steadiness.aliases
    *body, last = loop.body.operations
    if any(aliases.disturbs(last, value) for value in free_values(tuple(body))):
        return False
    is_whole = all(isinstance(operation, Call) and iterations.add(operation) for operation in body)
    total = iterations.total(term) if is_whole else None
    if total is None or not any(roles.steps[value].role.kind is Kind.LINEAR for value in iterations.read):
        return False
    start, result = loop.initial[0], loop.results[0]
    before = s.emit(snapshot, [start], Effect.PURE, start.type) if isinstance(start.type, types.Array) else start
    copies = {v: s.emit(plainly, [constant(np.copy), v], Effect.PURE, v.type) for v in iterations.read}
    is_in_place = loop.body.yields[1] is loop.body.parameters[1]
    value = result if is_in_place else Value(result.type)
    s.append(replace(loop, results=(value,), body=substitute(loop.body, copies)))
    plain = value if isinstance(value.type, types.Array) else s.apply(types.dtype_of(value.type).type, value)
    arguments = (s.apply(operator.add, before, total), plain)
    linked = Value(result.type) if is_in_place else result
    s.append(Call((linked,), constant(with_value), arguments, (), Effect.PURE, loop.location))
    if is_in_place:
        s.emit(operator.setitem, [result, constant(...), linked], Effect.WRITE, NONE.type)
    return True


def with_loops_summed(function: Function, roles: Roles) -> Function:
    s = builder_for(function)

    def summed(operation: Operation) -> list[Operation]:
        term = _term(operation) if isinstance(operation, Loop) else None
        if term is None or not isinstance(operation, Loop) or roles.steps.keys().isdisjoint(free_values((operation,))):
            return [operation]
        s.location = operation.location
        with s.inside(Scope()) as scope:
            return scope.operations if _summed(s, roles, operation, term) else [operation]

    return rewrite(function, summed)
