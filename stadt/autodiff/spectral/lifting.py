"""Gives each result that does not depend on the basis of a tied subspace the derivative of an expansion.

The program's own operations always give the value. Where no values are close they give the derivative too. They are
copied to read `quiet` vectors, so that at a tie the derivative that is not chosen brings neither NaN nor a refusal.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from stadt.autodiff.spectral.expanding import Expansion, choose
from stadt.autodiff.spectral.roles import Kind, Roles, Step
from stadt.autodiff.sweep import builder_for
from stadt.ir.cloning import Cloner
from stadt.ir.nodes import TRUE, Call, Effect, Function, Operation, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import free_values, rewrite
from stadt.ir.types import BOOL, Array
from stadt.rules.elementwise import plainly
from stadt.rules.linalg.clustering import has_close_values
from stadt.rules.linalg.probes import HERMITIAN, probing
from stadt.rules.linalg.spectrum import vectors
from stadt.runtime.shadows import snapshot
from stadt.specialise.builder import Scope


class _Lifter:
    def __init__(self, function: Function, roles: Roles, is_nested: bool) -> None:
        self.s, self.roles, self.is_nested = builder_for(function), roles, constant(is_nested)
        self.aliases, steps = self.roles.steadiness.aliases, self.roles.steps
        self.results = {v for v, step in steps.items() if step.role.kind is Kind.INVARIANT and self._can_lift(v)}
        self.sources = {steps[value].role.source for value in self.results}
        self.carrying = {step.call for step in self.roles.ancestry(self.results)}
        self.needed = {step.call for step in self.roles.ancestry(self.results, with_factors=True)}
        self.as_read: dict[Call, Call] = {}  # each call, over values that still hold what it read
        self.are_close: dict[Value, Value] = {}  # by source
        self.quiet: dict[Value, Value] = {}

    def _can_lift(self, result: Value) -> bool:
        """An index is read again later, and has no snapshot."""
        last, changes = self.roles.steps[result].call, self.roles.steadiness.changes_between
        steps = self.roles.ancestry([result], with_factors=True)
        is_needed = self.roles.steadiness.is_differentiated(result, self.roles.users)
        return is_needed and not any(changes(v, step.call, last) for step in steps for v in step.indices)

    def _kept(self, value: Value, reader: Call) -> Value:
        may_change = isinstance(value.type, Array) and self.aliases.may_change_after(value, reader)
        return self.s.emit(snapshot, [value], Effect.PURE, value.type) if may_change else value

    def _open(self, call: Call) -> None:
        s, (values, matrix, u, v, kind) = self.s, call.arguments
        plain = s.emit(plainly, [constant(np.copy), values], Effect.PURE, values.type)
        is_hermitian = constant(kind.constant == HERMITIAN)
        self.are_close[call.result] = s.emit(has_close_values, [plain, is_hermitian, self.is_nested], Effect.PURE, BOOL)
        self.as_read[call] = replace(call, arguments=(plain, self._kept(matrix, call), u, v, is_hermitian))

    def _quiet_basis(self, basis: Value) -> Value:
        """A copy of the operations between `vectors` and the probe of `basis`."""
        order, needed = self.aliases.order, dict[Operation, bool]()

        def is_needed(operation: Operation | None) -> bool:
            if operation is None or (isinstance(operation, Call) and operation.function in (plainly, np.shape)):
                return False
            if operation not in needed:
                is_start = isinstance(operation, Call) and operation.function is vectors
                inputs = [] if is_start else free_values((operation,))
                needed[operation] = any([is_start, *(is_needed(order.definition.get(value)) for value in inputs)])
            return needed[operation]

        is_needed(order.definition[basis])
        fresh = (op for op in needed if needed[op] and op.results[0] not in self.quiet)
        for operation in Cloner(self.quiet).operations(sorted(fresh, key=order.position.__getitem__)):
            if isinstance(operation, Call) and operation.function is vectors:
                operation = replace(operation, arguments=(*operation.arguments[:-1], TRUE))
            self.s.append(operation)
        return self.quiet[basis]

    def _copy_quietly(self, step: Step) -> None:
        call = step.call
        if call.function is probing:
            self.quiet[call.result] = self._quiet_basis(call.arguments[0])
            return
        arguments = tuple(self.quiet[v] if k in step.carriers else v for k, v in enumerate(call.arguments))
        self.quiet[call.result] = Value(call.result.type, call.result.name)
        self.s.append(replace(call, results=(self.quiet[call.result],), arguments=arguments))

    def _lift(self, step: Step) -> None:
        call, is_result = step.call, step.call.result in self.results
        is_copied = step.carriers and not is_result
        kept = (
            self._kept(v, call) if is_copied and k not in step.carriers else v for k, v in enumerate(call.arguments)
        )
        self.as_read[call] = replace(call, arguments=tuple(kept))
        if call in self.carrying:
            self._copy_quietly(step)
        if is_result:
            value, expansion = self.quiet[call.result], Expansion(self.s, self.roles, self.as_read, call.result)
            choose(self.s, call.result, self.are_close[step.role.source], lambda: expansion.emit(value), lambda: value)

    def __call__(self, operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call):
            return [operation]
        if operation in self.roles.determinants:
            return [replace(operation, callee=constant(plainly), arguments=(operation.callee, *operation.arguments))]
        if operation not in self.needed and operation.result not in self.sources:
            return [operation]
        self.s.location = operation.location
        with self.s.inside(Scope()) as scope:
            if operation.result not in self.results:
                self.s.append(operation)
            if operation.result in self.sources:
                self._open(operation)
            else:
                self._lift(self.roles.steps[operation.result])
        return scope.operations


def with_expansions(function: Function, roles: Roles, is_nested: bool) -> Function:
    lifter = _Lifter(function, roles, is_nested)
    return prune(rewrite(function, lifter)) if lifter.results or lifter.roles.determinants else function
