"""Chooses quicker NumPy for the array operations that no kernel has taken."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import Call, Function, Operation, Value, constant
from stadt.ir.pruning import prune
from stadt.ir.traverse import calls_in, definitions, rewrite, use_counts
from stadt.ir.types import Array
from stadt.ops.record import op
from stadt.ops.traits import Trait
from stadt.runtime.idioms import kept, summed

_SUM = op(np.sum)
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def _is_float_array(value: Value) -> bool:
    return isinstance(value.type, Array) and bool(value.type.shape) and value.type.dtype in _FLOATS


def _is_mask(value: Value) -> bool:
    return isinstance(value.type, Array) and bool(value.type.shape) and value.type.dtype.kind == "b"


def _calling(call: Call, function: object, *arguments: Value) -> Call:
    return replace(call, callee=constant(function), arguments=arguments, keywords=())


class _Chooser:
    def __init__(self, function: Function) -> None:
        self.definitions, self.uses = definitions(function.body), use_counts(function.body)
        self.aliases = Aliases(function)

    def _selection(self, call: Call) -> list[Operation]:
        mask, value, other = call.arguments
        is_zero = other.is_constant and type(other.constant) is int and other.constant == 0
        is_typed = _is_mask(mask) and _is_float_array(call.result) and types.kinds_of(value.type) == {"f"}
        fits = is_zero and is_typed and types.dtype_of(value.type) == types.dtype_of(call.result.type)
        return [_calling(call, kept, mask, value) if fits and not self.aliases.has_identity(call.result) else call]

    def _factors(self, terms: Value, call: Call) -> tuple[Value, ...]:
        """Those of a product that is made only to be summed."""
        source, order = self.definitions.get(terms), self.aliases.order
        if source is None or self.uses[terms] > 1 or order.home[terms] != order.home[call.result]:
            return (terms,)
        is_square = source.function is operator.pow and source.arguments[1].type == types.Const(2)
        factors = source.arguments[:1] * 2 if is_square else source.arguments if source.function is operator.mul else ()
        are_alike = all(v.type == terms.type and not self.aliases.may_change_after(v, source) for v in factors)
        return factors if factors and are_alike else (terms,)

    def _sum(self, call: Call) -> list[Operation]:
        terms, *given = call.positional
        options = dict(zip(("axis", "dtype", "out"), given)) | call.named
        if len(given) > 2 or options.keys() - {"axis", "dtype", "keepdims"}:
            return [call]
        if not all(value.is_constant for value in options.values()):
            return [call]
        axis, dtype, keepdims = (options[n].constant if n in options else None for n in ("axis", "dtype", "keepdims"))
        rank, scalar = len(types.shape_of(terms.type)), types.class_of(call.result.type)
        if _is_mask(terms) and scalar in (np.float64, np.float32):
            count = Value(types.scalar(int, np.intp))
            return [replace(_calling(call, np.count_nonzero, terms), results=(count,)), _calling(call, scalar, count)]
        if not _is_float_array(terms) or dtype is not None or not (axis is None or type(axis) in (int, tuple)):
            return [call]
        axes = tuple(k % rank for k in (range(rank) if axis is None else axis if type(axis) is tuple else (axis,)))
        factors = self._factors(terms, call)
        if not axes or (len(axes) == rank and len(factors) == 1):
            return [call]
        return [_calling(call, summed, constant(axes), constant(bool(keepdims)), *factors)]

    def __call__(self, operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or not operation.arguments or not types.is_numeric(operation.result.type):
            return [operation]
        if operation.function is np.where and len(operation.positional) == 3:
            return self._selection(operation)
        return self._sum(operation) if operation.op is _SUM and operation.positional else [operation]


def with_idioms(function: Function) -> Function:
    """`function` itself if it has nothing to gain. Sums may round differently, and all else is the same."""
    calls = list(calls_in(function.body.operations))
    has_candidate = any(call.function is np.where or call.op is _SUM for call in calls)
    if not has_candidate or any(call.has(Trait.SEES_LAYOUT) for call in calls):
        return function
    chosen = rewrite(function, _Chooser(function))
    return function if {*calls_in(chosen.body.operations)} == {*calls} else prune(chosen)
