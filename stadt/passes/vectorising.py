"""One call on a whole batch at once, by its rule or by its kind."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.analysis.aliases import Aliases
from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Value, constant
from stadt.ir.traverse import calls_in
from stadt.ir.types import Array, Record, Scalar
from stadt.ops.traits import Trait
from stadt.passes.looping import batch_dtype, batch_type, lengths_of
from stadt.rules import batching
from stadt.rules.indexing import add_at
from stadt.rules.kinds import Constant, Elementwise, Shape
from stadt.runtime.shadows import add_into, cast, snapshot, spread, subtract_from
from stadt.specialise.builder import Scope
from stadt.specialise.calls.subscripts import is_basic
from stadt.specialise.specialiser import Specialiser

_PYTHON_NUMBERS = frozenset({bool, int, float, complex})


def _rank(value: Value) -> int:
    return len(types.shape_of(value.type))


def _python_classes(value: Value) -> frozenset[type] | None:
    """The classes of a number that is certainly Python's own."""
    type_ = types.widen(value.type)
    return type_.classes if isinstance(type_, Scalar) and type_.classes <= _PYTHON_NUMBERS else None


def _is_typed(call: Call) -> bool:
    return call.effect is not Effect.UNKNOWN and not any(isinstance(v.type, types.Unknown) for v in call.results)


class Vectoriser:
    def __init__(self, s: Specialiser, aliases: Aliases, count: Value, batch: dict[Value, Value]) -> None:
        self.s, self.aliases, self.count, self.batch = s, aliases, count, batch
        self.renamed: dict[Value, Value] = {}
        # These hold batches, and are not emitted: indices, and views of memory that differ between elements.
        self.records: dict[Value, Call] = {}
        self.picked: dict[Value, Call] = {}

    def are_ready(self, values: Sequence[Value]) -> bool:
        return not any(value in self.records or value in self.picked for value in values)

    def spread_out(self, value: Value, dtype: np.dtype[Any], is_new: bool = False) -> Value:
        """A batch of copies. Nothing has been written to a value that `is_new`."""
        s, type_ = self.s, Array(dtype, batch_type(self.count, value.type).shape)
        source = s.definitions.get(value)
        if is_new and source is not None and source.has(Trait.BLANK) and source.positional:
            given = source.arguments[0]
            lengths = [given] if types.is_integer(given.type) else s.items(given) or lengths_of(s, value)
            return s.emit(source.callee, [s.record([self.count, *lengths]), constant(dtype)], Effect.PURE, type_)
        return s.emit(
            spread, [value, s.record([self.count, *lengths_of(s, value)]), constant(dtype)], Effect.PURE, type_
        )

    def as_batch(self, value: Value, dtype: np.dtype[Any]) -> Value:
        return self._in_dtype(self.batch[value], dtype) if value in self.batch else self.spread_out(value, dtype)

    def _in_dtype(self, batch: Value, dtype: np.dtype[Any]) -> Value:
        if batch_dtype(batch.type) == dtype:
            return batch
        return self.s.emit(cast, [batch, constant(dtype)], Effect.PURE, Array(dtype, types.shape_of(batch.type)))

    def _lengths(self, value: Value) -> list[Value]:
        return lengths_of(self.s, self.batch[value])[1:] if value in self.batch else lengths_of(self.s, value)

    def shape_question(self, call: Call) -> Value | None:
        s, function = self.s, call.function
        if not self.are_ready(call.arguments):
            return None
        if call.has(Trait.MEASURES) and len(call.arguments) == 1:
            lengths, size = self._lengths(call.arguments[0]), constant(1)
            for length in lengths if function is np.size else ():
                size = s.apply(operator.mul, size, length)
            answer = s.record(lengths) if function is np.shape else size if function is np.size else lengths[0]
            s.realise([answer])
            return answer
        if not call.has(Trait.FILLS_LIKE):
            return None
        stand_ins = [
            s.emit(np.empty, [s.record(self._lengths(v)), constant(batch_dtype(v.type))], Effect.PURE, like)
            if v in self.batch and (like := Array(batch_dtype(v.type), types.shape_of(v.type)))
            else v
            for v in call.arguments
        ]
        named = dict(zip(call.keywords, stand_ins[len(call.positional) :]))
        return s.emit(call.callee, stand_ins[: len(call.positional)], call.effect, call.result.type, named)

    def vectorise(self, call: Call) -> bool:
        """Whether that could be done, in operations whose types are all known."""
        s, old = self.s, call.result
        with s.inside(Scope()) as scope:
            new = self._write(call) if call.effect is Effect.WRITE else self._computed(call)
            if new is None or scope.raised or not all(map(_is_typed, calls_in(scope.operations))):
                return False
            if call.effect is not Effect.WRITE:
                if not (types.is_numeric(old.type) and isinstance(new.type, Array) and _rank(new) == _rank(old) + 1):
                    return False
                self.batch[old] = self._conformed(call, new, scope)
        s.scope.operations += scope.operations
        return True

    def _conformed(self, call: Call, new: Value, scope: Scope) -> Value:
        """`new`, in the dtype of the old result, and in memory of its own if that was and it could matter."""
        s, old = self.s, call.result
        new = self._in_dtype(new, batch_dtype(old.type))
        source = next((made for made in calls_in(scope.operations) if new in made.results), None)
        may_change = any(map(self.aliases.may_change, (old, *call.arguments)))
        if call.effect is Effect.PURE and may_change and (source is None or source.effect is not Effect.PURE):
            new = s.emit(snapshot, [new], Effect.PURE, new.type)
        elif source is None:
            return new
        new.type, new.name = batch_type(self.count, old.type), old.name
        return new

    def _computed(self, call: Call) -> Value | None:
        s, function, first = self.s, call.function, call.arguments[0]
        if function is operator.getitem:
            return self._read(*call.arguments)
        if not self.are_ready(call.arguments) or not types.is_numeric(call.result.type):
            return None
        if self._broadcasts(call):
            return self._elementwise(call)
        args = [self.batch.get(value, value) for value in call.positional]
        if any(value in self.batch for value in call.named.values()):
            return None
        if rule := call.op.joint_batching:
            flags = s.lift(tuple(value in self.batch for value in call.positional))
            return s.inline_rule(rule, [flags, *args], call.named)
        if first not in self.batch or any(value in self.batch for value in call.arguments[1:]):
            return None
        if call.has(Trait.CONVERTS):
            return self._copy(self.batch[first], batch_dtype(call.result.type))
        rule = call.op.batching
        callee = call.callee if isinstance(first.type, Array) else constant(call.op.function)  # no scalar's method
        return rule and s.inline_rule(rule, [callee, *args], call.named)

    def _copy(self, batch: Value, dtype: np.dtype[Any]) -> Value | None:
        if dtype.kind == "b":
            return self.s.apply(operator.ne, batch, 0)
        return self._in_dtype(batch, dtype)

    def _broadcasts(self, call: Call) -> bool:
        function, rule = call.function, call.op.rule
        is_pointwise = isinstance(rule, Elementwise) or (isinstance(rule, Constant) and rule.shape is Shape.BROADCAST)
        if not is_pointwise or call.keywords or not all(types.is_numeric(value.type) for value in call.arguments):
            return False
        classes = [_python_classes(value) for value in call.arguments]
        if not isinstance(function, np.ufunc) and all(classes):  # Python's own arithmetic
            are_floats = any(found is not None and found <= {float, complex} for found in classes)
            if call.has(Trait.RAISES_ON_FLOATS) or not are_floats:
                return False
        return isinstance(function, np.ufunc) or call.has(Trait.BROADCASTS)

    def _aligned(self, value: Value, rank: int) -> Value:
        """`value`, ready to broadcast against a batch whose elements have this rank."""
        if value not in self.batch:
            return value
        aligned = self.s.inline_rule(batching.with_rank, [self.batch[value], constant(rank)], {})
        assert aligned is not None
        return aligned

    def _elementwise(self, call: Call) -> Value:
        args = [self._aligned(value, _rank(call.result)) for value in call.arguments]
        whole = call.op.whole_operand
        if whole is not None and call.arguments[whole] not in self.batch:
            args[whole] = self.spread_out(args[whole], batch_dtype(args[whole].type))
        return self.s.call(call.callee, args, {})

    def _parts(self, index: Value) -> list[Value] | None:
        if not isinstance(index.type, Record) or index.type.cls is slice:
            return [index]
        return list(self.records[index].arguments) if index in self.records else self.s.items(index)

    def _index(self, array: Value, index: Value) -> Value | None:
        """An index that leaves the batch's axis first."""
        s, parts = self.s, self._parts(index)
        if parts is None or not self.are_ready([array, *parts]) or not isinstance(array.type, Array):
            return None
        picks = [k for k, part in enumerate(parts) if types.is_numeric(part.type)]
        if not is_basic(index.type) and picks != list(range(picks[0], picks[-1] + 1)):
            return None
        if not any(part in self.batch for part in parts):
            return s.record([s.lift(slice(None)), *parts])
        if picks != list(range(len(picks))) or any(types.kinds_of(parts[k].type) == {"b"} for k in picks):
            return None
        rank = max(_rank(parts[k]) for k in picks)
        rows = [s.apply(operator.getitem, s.apply(np.arange, self.count), (slice(None), *[None] * rank))]
        return s.record([*rows * (array in self.batch), *(self._aligned(part, rank) for part in parts)])

    def _read(self, array: Value, index: Value) -> Value | None:
        found = self._index(array, index)
        return found and self.s.apply(operator.getitem, self.batch.get(array, array), found)

    def _write(self, call: Call) -> Value | None:
        s, function, (target, *indices, value) = self.s, call.function, call.arguments
        rank = _rank(target)
        if target in self.picked and function in (add_into, subtract_from):
            view = self.picked[target]
            if view.function is not operator.getitem:
                return None
            function, (target, *indices) = add_at, view.arguments
        if target not in self.batch or not self.are_ready([value]):
            return None
        index = [self._index(target, each) for each in indices]
        if index:
            with s.inside(Scope()):
                chosen = index[0] and s.apply(operator.getitem, self.batch[target], self._index(target, indices[0]))
            if chosen is None or not isinstance(chosen.type, Array):
                return None
            rank = _rank(chosen) - 1
        if _rank(value) > rank:
            return None
        given = self._aligned(value, rank)
        given = s.apply(operator.neg, given) if call.function is subtract_from and function is add_at else given
        return s.emit(function, [self.batch[target], *filter(None, index), given], Effect.WRITE, NONE.type)
