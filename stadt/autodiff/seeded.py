"""Both modes for a function whose derivatives all come and go by value, with no ledger.

The function writes to none of its parameters. Each mode gives None if the ledger would be needed after all.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from stadt.analysis.activity import Activity
from stadt.analysis.flow import pushed_for
from stadt.autodiff.forward import _Forward
from stadt.autodiff.reverse import _Reverse
from stadt.autodiff.sweep import Sweep
from stadt.autodiff.terms import Term
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Function, Value
from stadt.ir.pruning import prune
from stadt.ir.traverse import free_values
from stadt.runtime.shadows import pop, push


class _Tangents(_Forward):
    """It also takes a gradient's stacks: a tangent is pushed and popped beside its value."""

    def __init__(self, function: Function, tangents: Mapping[Value, Value]) -> None:
        super().__init__(function, tangents, function.body.parameters, dispatched=False)
        self.shadows.update(tangents)
        self.popped, seeds = pushed_for(function.body.operations), set(tangents)
        while more := [value for value in self.popped if value not in seeds and self._was_pushed_active(value)]:
            seeds.update(more)
            self.activity = Activity(function, self.aliases, seeds, False)
        self.stacked = {pushed: value for value in seeds for pushed in self.popped.get(value, ())}
        self.seeds = seeds

    def _was_pushed_active(self, value: Value) -> bool:
        return any(map(self.activity.is_ever_active, self.popped[value]))

    def call(self, call: Call) -> None:
        if call.function is push:
            tangents = [self.companion(value, value) for value in call.arguments[1:] if value in self.stacked]
            self.s.append(replace(call, arguments=(*call.arguments, *tangents)))
        elif call.function is pop:
            tangents = [self.accompany(value) for value in call.results if value in self.seeds]
            self.s.append(replace(call, results=(*call.results, *tangents)))
        else:
            super().call(call)

    def define(self, value: Value) -> None:
        if value not in self.popped:
            super().define(value)


def _finished(sweep: Sweep, function: Function, seeds: Sequence[Value], results: Sequence[Value]) -> Function | None:
    old = function.body
    body = Block((*old.parameters, *seeds), tuple(sweep.s.scope.operations), (*old.yields, *results), old.tag)
    derived = prune(replace(function, body=body))
    return None if sweep.ledger in free_values(derived.body.operations) else derived


def tangent_mode(function: Function, tangents: Mapping[Value, Value], outputs: Sequence[Value]) -> Function | None:
    """`function`, also taking the `tangents` of some parameters and returning those of `outputs`."""
    sweep = _Tangents(function, tangents)
    sweep.introduce(function.body.parameters)
    sweep.copy_operations(function.body.operations)
    results = [sweep.companion(value, Value(types.widen(value.type))) for value in outputs]
    return _finished(sweep, function, list(tangents.values()), results)


def cotangent_mode(
    function: Function, wrt: Sequence[Value], cotangents: Sequence[tuple[Value, Value]]
) -> Function | None:
    """`function`, also taking the cotangents of some results, unless constant, and returning those of `wrt`."""
    sweep = _Reverse(function, wrt, function.body.parameters, dispatched=False)
    sweep.s.location = function.location
    sweep.mirror_of[function.body.tag] = sweep.s.scope
    for value, cotangent in cotangents:
        if sweep.activity.is_ever_active(value):
            seed = sweep.conform(cotangent, value) if isinstance(value.type, types.Array) else cotangent
            sweep.contribute(value, Term(seed, has_holes=not cotangent.is_constant))
    sweep.undo(function.body.operations)
    returned = set[Value]()
    results = [sweep.gradient_for(parameter, returned) for parameter in wrt]
    return _finished(sweep, function, [seed for _, seed in cotangents if not seed.is_constant], results)
