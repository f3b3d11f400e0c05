"""Rewrites calls for the places of their values, and notes each transfer and each wait that this takes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.backends.gpu.equivalents import Equivalent, lowering_of
from stadt.backends.gpu.placement import Placement, arrays_in, is_draw, is_query, is_subscript, may_hold_array
from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Loop, Operation, Value, constant
from stadt.ir.printer import describe_object
from stadt.ir.traverse import blocks_of, definitions, use_counts, walk
from stadt.ir.types import Array, Instance, Scalar, Unknown
from stadt.ops.traits import Trait
from stadt.rules.conversions import pack, unlinked_array
from stadt.rules.kinds import Constant, Linear, Memory, Static
from stadt.rules.linalg.matrices import untyped_parts
from stadt.runtime import gpu, language, memory, shadows
from stadt.runtime.devices import beside, new_on_device, runs_on_gpu, to_device, to_host
from stadt.specialise.calls.subscripts import is_basic

_CONVERSIONS = (bool, float, int, complex, operator.not_)  # CuPy's arrays do these themselves
_PRINTING = (print, str, repr, format, str.format, language.join_text)


@dataclass(frozen=True)
class Crossing:
    location: Location | None
    kind: str  # "transfer" or "waits"
    text: str


def _name(call: Call) -> str:
    wrapped = call.arguments[0] if getattr(call.function, "__name__", "").startswith(("plainly", "untyped")) else None
    return describe_object(wrapped.constant if wrapped and wrapped.is_constant else call.function).rpartition(".")[2]


class Translator:
    def __init__(self, function: Function, placement: Placement) -> None:
        self.placement, self.on_gpu = placement, placement.on_gpu
        self.definitions, self.uses = definitions(function.body), use_counts(function.body)
        blocks = [function.body, *(b for op in walk(function.body.operations) for b in blocks_of(op))]
        self.block_of = {operation: block.tag for block in blocks for operation in block.operations}
        self.crossings: dict[Crossing, None] = {}
        self.renamed: dict[Value, Value] = {}  # the results of moves that had nothing to do

    def operation(self, operation: Operation) -> list[Operation]:
        """Its blocks are left as they are."""
        if isinstance(operation, Call):
            return _Translation(self, operation).operations()
        if isinstance(operation, Loop) and (item := operation.body.parameters[0]) in self.on_gpu:
            return [_with_own_items(operation) if isinstance(item.type, Scalar) else operation]
        return [operation]


def _is_rules_own_on_data(call: Call) -> bool:
    """Whether it is a constant or a check of a rule's, whose arguments were too little known for it to be typed."""
    is_constant = isinstance(call.op.rule, Constant)
    home = getattr(call.function, "__module__", None) or ""
    if call.effect is Effect.LOOKUP:
        return is_constant and not is_query(call)
    return (
        call.effect is Effect.OBSERVE
        and home.startswith(("stadt.rules", "stadt.solvers"))
        and (is_constant or _name(call).startswith("require"))
    )


def _with_own_items(loop: Loop) -> Loop:
    item, *carried = loop.body.parameters
    view = Value(item.type, "element")
    copy = Call((item,), constant(gpu.detach), (view,), (), Effect.PURE, loop.location)
    return replace(loop, body=replace(loop.body, parameters=(view, *carried), operations=(copy, *loop.body.operations)))


class _Translation:
    """Of one call."""

    def __init__(self, translator: Translator, call: Call) -> None:
        self.translator, self.call = translator, call
        self.placement, self.on_gpu = translator.placement, translator.on_gpu
        self.before: list[Operation] = []

    def note(self, kind: str, text: str) -> None:
        self.translator.crossings[Crossing(self.call.location, kind, text)] = None

    def apply(self, function: Any, value: Value) -> Value:
        result = Value(types.widen(value.type))
        self.before.append(Call((result,), constant(function), (value,), (), Effect.PURE, self.call.location))
        return result

    def then(self, call: Call, function: Any) -> Call:
        """`function`, applied to what `call` gives."""
        inner = Value(call.result.type)
        self.before.append(replace(call, results=(inner,)))
        return Call(call.results, constant(function), (inner,), (), Effect.PURE, call.location)

    def hosted(self, value: Value, reason: str) -> Value:
        if value not in self.on_gpu:
            is_container = types.class_of(value.type) in (list, tuple) and isinstance(value.type, Instance)
            return self.apply(gpu.fetch, value) if is_container else value
        if types.shape_of(value.type):
            self.note("transfer", f"an array goes to the host, {reason}")
        elif not isinstance(value.type, Unknown):
            self.note("waits", f"for a number, {reason}")
        return self.apply(to_host if isinstance(value.type, Array) else gpu.fetch, value)

    def note_upload(self, value: Value) -> None:
        if value not in self.on_gpu and any(array.shape for array in arrays_in(value.type)):
            self.note("transfer", f"{value.name or 'an array'} goes to the GPU")

    def placed(self, value: Value, may_be_number: bool) -> Value:
        if self.placement.is_sure(value) or (may_be_number and not may_hold_array(value.type)):
            return value
        self.note_upload(value)
        return self.apply(gpu.upload if may_be_number else to_device, value)

    def option(self, value: Value) -> Value:
        if value in self.on_gpu and not isinstance(value.type, Unknown):
            self.note("waits", f"for an option of {_name(self.call)}")
        return self.apply(gpu.as_option, value) if value in self.on_gpu or may_hold_array(value.type) else value

    def operations(self) -> list[Operation]:
        call = self.call
        if call.function is runs_on_gpu:
            return []
        if call.effect is Effect.WRITE and lowering_of(call).writer:
            last = self._write(call)
        else:
            last = self._computation(call) if call.effect.computes else self._other(call)
        if last.function in (to_device, to_host) and self._is_there(last):
            renamed = self.translator.renamed
            renamed[last.result] = renamed.get(last.arguments[0], last.arguments[0])
            return self.before
        return [*self.before, last]

    def _is_there(self, move: Call) -> bool:
        [value] = move.arguments
        return self.placement.is_sure(value) if move.function is to_device else value not in self.on_gpu

    def _on_host(self, call: Call, reason: str) -> Call:
        return replace(call, arguments=tuple(self.hosted(value, reason) for value in call.arguments))

    def _other(self, call: Call) -> Call:
        function, args = call.function, call.arguments
        if function is unlinked_array:
            return replace(call, callee=constant(gpu.array_of))
        if function is isinstance and isinstance(args[0].type, Unknown):
            return replace(call, callee=constant(gpu.is_instance))
        if isinstance(call.op.rule, Static):
            return self._query(call)
        if _is_rules_own_on_data(call):
            return self._through_host(call)
        if function in (slice, range) or is_draw(call):
            return self._on_host(call, f"which {_name(call)} needs")
        if function in (operator.getitem, operator.setitem) and types.is_integer(args[1].type):
            return replace(call, arguments=(args[0], self.hosted(args[1], "to use as an index"), *args[2:]))
        if function in (*_PRINTING, *_CONVERSIONS) and any(map(self.placement.is_sure, args)):
            self.note("waits", "for a value to print" if function in _PRINTING else f"for {_name(call)}")
        return call

    def _computation(self, call: Call) -> Call:
        function = call.function
        if is_query(call):
            return self._query(call)
        if function in (to_device, new_on_device, to_host, beside):
            return self._move(call)
        if function is operator.getitem:
            return self._read(call)
        if function is untyped_parts and not self.on_gpu.isdisjoint(call.arguments):
            return self._through_host(call)
        if call.result not in self.on_gpu:
            if function in _CONVERSIONS and len(call.arguments) == 1 and not types.shape_of(call.arguments[0].type):
                if call.arguments[0] in self.on_gpu:
                    self.note("waits", "for a condition" if call.result.type == types.BOOL else f"for {_name(call)}()")
                return call
            return self._on_host(call, f"which {_name(call)} needs")
        found = self.placement.equivalents[call]
        is_literal = function is pack and self.on_gpu.isdisjoint(call.arguments)
        return self._through_host(call) if found is None or is_literal else self._on_gpu(found)

    def _query(self, call: Call) -> Call:
        if call.function in (np.may_share_memory, np.shares_memory) and len(call.arguments) == 2:
            return replace(call, callee=constant(memory.may_share_memory))
        if call.has(Trait.MEASURES | Trait.SEES_IDENTITY):
            return call
        arguments = (self.apply(gpu.like_on_host, v) if v in self.on_gpu else v for v in call.arguments)
        return replace(call, arguments=tuple(arguments))

    def _move(self, call: Call) -> Call:
        value, result = call.arguments[0], call.result
        if call.function is beside and result in self.placement.unsure:
            return call
        if result not in self.on_gpu:
            moved = self.hosted(value, "as the program asks" if call.function is to_host else "where its value was")
            return replace(call, callee=constant(to_host), arguments=(moved,))
        self.note_upload(value)
        translator, source = self.translator, self.translator.definitions.get(value)
        is_temporary = source and translator.block_of[source] == translator.block_of.get(call)
        is_spare = is_temporary and source and source.effect is Effect.PURE and translator.uses[value] == 1
        mover = new_on_device if call.function is new_on_device and not is_spare else to_device
        return replace(call, callee=constant(mover), arguments=(value,))

    def _index(self, array: Value, index: Value, must_be_known: bool) -> Value:
        """CuPy uploads an index array itself, and takes a number on the GPU as an array of one."""
        if must_be_known or array not in self.on_gpu or (is_basic(index.type) and array in self.placement.unsure):
            return self.hosted(index, "to use as an index")
        self.note_upload(index)
        return index

    def _note_mask(self, index: Value) -> None:
        if any(array.dtype.kind == "b" for array in arrays_in(index.type)):
            self.note("waits", "for the number of elements that a mask selects")

    def _read(self, call: Call) -> Call:
        array, index = call.arguments
        is_exact = not is_subscript(call) or call.effect is Effect.VIEW
        call = replace(call, arguments=(array, self._index(array, index, is_exact)))
        if array not in self.on_gpu or not is_subscript(call):
            return call
        self._note_mask(index)
        return call if isinstance(call.result.type, Array) else self.then(call, gpu.detach)

    def _write(self, call: Call) -> Call:
        target, *index, value = call.arguments
        if target not in self.on_gpu:
            return self._on_host(call, f"to be stored in {target.name or 'a NumPy array'}")
        self.note_upload(value)
        index = [self._index(target, part, must_be_known=False) for part in index]
        for part in index if types.shape_of(value.type) else ():
            self._note_mask(part)
        call = replace(call, arguments=(target, *index, value))
        return call if self._is_plain_write(call, index) else replace(call, callee=constant(lowering_of(call).writer))

    def _is_plain_write(self, call: Call, index: Sequence[Value]) -> bool:
        """Whether CuPy's own syntax does what NumPy's would."""
        target, value = call.arguments[0], call.arguments[-1]
        is_placed = self.placement.is_sure(target) and (self.placement.is_sure(value) or not may_hold_array(value.type))
        if not is_placed or call.function is shadows.accumulate or not all(is_basic(part.type) for part in index):
            return False
        source = self.translator.definitions.get(value)
        is_new = source is not None and source.effect is Effect.PURE and self.translator.uses[value] == 1
        return call.function is not operator.setitem or is_new or not isinstance(value.type, Array)

    def _through_host(self, call: Call) -> Call:
        if call.effect is Effect.VIEW:
            cause = f"{_name(call)} gives a view, and has no equivalent on the GPU"
            arguments = constant(cause), constant("Use slices, reshape or transpose.")
            return Call(call.results, constant(language.refuse), arguments, (), Effect.OBSERVE, call.location)
        hosted = self._on_host(call, f"where {_name(call)} runs")
        if not may_hold_array(call.result.type) and call.function is not untyped_parts:
            return hosted
        if any(array.shape for array in arrays_in(call.result.type)):
            self.note("transfer", f"the result of {'array' if call.function is pack else _name(call)} goes to the GPU")
        return self.then(hosted, gpu.upload)

    def _on_gpu(self, found: Equivalent) -> Call:
        call, original = found.call, self.call
        if call.effect is not Effect.PURE and original.arguments[0] in self.placement.unsure:
            return original  # a copy on the GPU would not be a view, and NumPy hands CuPy's arrays on
        arguments = [
            self.placed(value, found.takes_numbers) if position in found.data else self.option(value)
            for position, value in enumerate(call.arguments)
        ]
        call = replace(call, arguments=tuple(arguments))
        if found.waits:
            self.note("waits", found.waits.format(_name(original)))
        rule = original.op.rule
        may_be_view = isinstance(rule, Linear) and rule.memory is not Memory.NEW
        return self.then(call, gpu.detach) if may_be_view and isinstance(call.result.type, Scalar) else call
