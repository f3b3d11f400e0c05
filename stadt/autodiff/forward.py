"""Forward mode: each active value gets a tangent, computed beside it."""

from __future__ import annotations

import operator
from collections.abc import Collection
from functools import reduce

import numpy as np

from stadt.analysis.activity import operands
from stadt.analysis.aliases import may_be_array
from stadt.autodiff.limits import passed_forward, saturated, summed_forward
from stadt.autodiff.sweep import ZERO, Sweep, derivative_type, named_after
from stadt.autodiff.terms import may_make_nan
from stadt.ir import types
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.types import Array
from stadt.rules.kinds import Elementwise, General, Linear, Write
from stadt.runtime.shadows import spread
from stadt.specialise.heap.containers import entry


class _Forward(Sweep):
    """Tangents and shadows share one table: the shadow of a written array is its tangent."""

    def tangent_of(self, value: Value) -> Value:
        return self.shadow_of(value) if self.activity.is_ever_active(value) else self.zeros_like(value)

    def merging(self, value: Value) -> bool:
        return types.is_numeric(value.type) and self.activity.is_ever_active(value)

    def companion(self, arrival: Value, merged: Value) -> Value:
        if not self.activity.is_ever_active(arrival) and not isinstance(merged.type, Array):
            return self.zeros_like(merged)
        return self.conform(self.tangent_of(arrival), merged)

    def accompany(self, merged: Value) -> Value:
        self.shadows[merged] = named_after(Value(derivative_type(merged.type)), merged)
        return self.shadows[merged]

    def call(self, call: Call) -> None:
        if self.is_dispatched(call):
            self.dispatch(call)
            return
        self.s.append(call)
        if self.is_active_write(call):
            self._write(call)
        elif call.effect in (Effect.PURE, Effect.MAYBE_VIEW) and self.activity.made_from(call.result):
            tangent = self.real_if_needed(self._tangent(call), call.result)
            self.shadows[call.result] = named_after(tangent, call.result)

    def _write(self, call: Call) -> None:
        target, *index, value = call.arguments
        rule = call.op.rule
        assert isinstance(rule, Write)
        if self.activity.is_active(value, call):
            tangent = self.real_if_needed(self.shadow_of(value), target)
        elif rule.overwrites:
            tangent = ZERO
        else:
            return
        self.s.emit(call.callee, [self.shadow_of(target), *index, tangent], Effect.WRITE, NONE.type)
        self.announce(call)

    def _tangent(self, call: Call) -> Value:
        s, out, rule = self.s, call.result, call.op.rule
        inputs = operands(call)
        active = [k for k, value in enumerate(inputs) if self.activity.is_active(value, call)]
        if isinstance(rule, Elementwise):
            total = saturated(self, call, active, self._sum([self._product(rule, call, k) for k in active]))
            fills = types.is_numeric(total.type) and types.fills(types.shape_of(total.type), types.shape_of(out.type))
            return total if fills else s.apply(spread, total, s.apply(np.shape, out), s.apply(np.result_type, out))
        tangents = [self.shadow_of(v) if k in active else self.zeros_like(v) for k, v in enumerate(inputs)]
        if isinstance(rule, General):
            return self.rule(rule.tangent, [*tangents, out, *call.positional], call.named)
        rest = call.positional[len(inputs) :]
        if not isinstance(rule, Linear) or rule.operands is None:
            return s.call(call.callee, [*tangents, *rest], call.named)
        replaced = ([tangents[k] if j == k else value for j, value in enumerate(inputs)] for k in active)
        total = self._sum([s.call(call.callee, [*values, *rest], call.named) for values in replaced])
        return summed_forward(self, call, total)

    def _product(self, rule: Elementwise, call: Call, position: int) -> Value:
        tangent = self.shadow_of(call.arguments[position])
        product = entry(self.s, self.rule(rule.products, [tangent, call.result, *call.arguments]), position)
        if product.holds(None):
            return ZERO
        if may_be_array(product) and product is tangent and self.activity.is_memory(call.arguments[position]):
            return self.s.apply(np.copy, product)
        return passed_forward(self, call, position, product) if may_make_nan(self.s, product, tangent) else product

    def _sum(self, terms: list[Value]) -> Value:
        return reduce(lambda a, b: self.s.apply(operator.add, a, b), terms)

    def define(self, value: Value) -> None:
        if self.aliases.view_of(value) or not self.activity.is_ever_active(value):
            return
        is_merge = value in self.shadows and not isinstance(self.aliases.order.definition.get(value), Call)
        is_memory = self.activity.is_memory(value)
        if (is_memory and is_merge) or (value in self.aliases.fetched and not types.is_numeric(value.type)):
            return
        tangent = self.shadows.get(value)
        if self.is_in_ledger(value):
            shadow = self.ledger_shadow(value)
            if tangent is not None:
                self.s.emit(operator.setitem, [shadow, constant(...), tangent], Effect.WRITE, NONE.type)
            if may_be_array(value) and (is_memory or tangent is None):
                self.shadows[value] = shadow
            elif tangent is None:
                self.shadows[value] = self.s.apply(operator.getitem, shadow, ())
        elif is_memory and isinstance(value.type, Array):
            shape, dtype = self.s.apply(np.shape, value), constant(value.type.dtype)
            own = (
                self.zeros_like(value)
                if tangent is None
                else self.s.emit(spread, [tangent, shape, dtype], Effect.PURE, value.type)
            )
            self.shadows[value] = named_after(own, value)


def forward_mode(function: Function, active: Collection[Value]) -> Function:
    """`function`, taking a ledger first, that finds its arguments' tangents there and leaves its result's."""
    sweep = _Forward(function, active, (), dispatched=True)
    sweep.introduce(function.body.parameters)
    sweep.copy_operations(function.body.operations)
    parameters = (sweep.ledger, *function.body.parameters)
    body = Block(parameters, tuple(sweep.s.scope.operations), function.body.yields, function.body.tag)
    return prune(Function(f"jvp_{function.name}", body, function.location))
