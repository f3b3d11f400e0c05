"""Whether typed code is a linear map, read from its operations alone."""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence

import numpy as np

from stadt.analysis.activity import Activity, operands
from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Value
from stadt.ir.traverse import merges, walk
from stadt.ops.derivatives import Constant, Linear
from stadt.ops.record import op_for
from stadt.ops.traits import Trait


class Linearity:
    """How the values of `function` depend on some of its parameters."""

    def __init__(self, function: Function, inputs: Collection[Value]) -> None:
        self._function, self._aliases = function, Aliases(function, function.body.parameters)
        self._activity = Activity(function, self._aliases, inputs, False)

    def depends(self, value: Value) -> bool:
        return self._activity.is_ever_active(value)

    def _is_zero(self, value: Value) -> bool:
        if value.is_constant:
            return types.is_numeric(value.type) and value.constant == 0
        source = self._aliases.order.definition.get(value)
        return isinstance(source, Call) and source.has(Trait.ZEROS) and not self._aliases.is_written(value)

    def _are_terms(self, values: Sequence[Value]) -> bool:
        """Whether none has a constant part."""
        return all(self.depends(value) or self._is_zero(value) for value in values)

    def _keeps_linearity(self, call: Call) -> bool:
        rule, varying = call.op.rule, [k for k, value in enumerate(call.arguments) if self.depends(value)]
        if call.has(Trait.MEASURES) or (isinstance(rule, Constant) and not rule.reads_values) or not varying:
            return not self.depends(call.result) or call.has(Trait.ZEROS | Trait.BLANK)  # it may be written to later
        if call.effect is Effect.WRITE:
            return self._are_terms(operands(call))
        if not self.depends(call.result) or varying[-1] >= len(operands(call)):
            return False
        if call.function is np.where:
            return varying[0] > 0 and self._are_terms(call.arguments[1:])
        if call.has(Trait.ADDS | Trait.SUBTRACTS) or (isinstance(rule, Linear) and rule.operands is None):
            return self._are_terms(operands(call))
        if call.has(Trait.MULTIPLIES) or isinstance(rule, Linear):
            return len(varying) == 1
        if call.op is op_for(np.linalg.solve):
            return varying == [1]
        return varying == [0] and (call.has(Trait.DIVIDES | Trait.NEGATES) or call.function is operator.getitem)

    def holds_for(self, outputs: Sequence[Value]) -> bool:
        """Whether these are certainly linear in the inputs, and nothing else depends on those in any other way."""
        for operation in walk(self._function.body.operations):
            if isinstance(operation, Call):
                if not (operation.result.is_undefined or self._keeps_linearity(operation)):
                    return False
            elif any(self.depends(merged) and not self._are_terms(arrivals) for merged, arrivals in merges(operation)):
                return False
        return self._are_terms(outputs)
