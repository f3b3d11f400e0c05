"""Operations in a kernel that Python does for it: a print, a raise, or a NumPy function with no lowering.

So one such line does not cost a loop its native code.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.backends.loops.statements import Fail
from stadt.backends.loops.terms import TRUE, Pointer
from stadt.backends.native.arrays import Stored
from stadt.backends.native.boxing import as_objects, boxed, call_python
from stadt.backends.native.frame import RAISED, Frame, Handle
from stadt.backends.native.orders import copy_in_order
from stadt.backends.native.support.interpreter import TUPLE_ITEMS
from stadt.backends.native.support.procedures import word
from stadt.backends.native.unboxing import receive_result
from stadt.backends.python.emitter import emit
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import free_values, uses_in
from stadt.ir.types import Array, Scalar
from stadt.runtime.contexts import leave_context
from stadt.runtime.process import compiled_property


@dataclass(frozen=True, eq=False)
class InPython:
    """Operations as a function, which is emitted only if it is called."""

    function: Function

    @compiled_property
    def _loaded(self) -> Callable[..., Any]:
        return emit(self.function).load()

    def __call__(self, *args: Any) -> Any:
        return self._loaded(*args)


def in_python(run: Sequence[Operation], inputs: Sequence[Value], outputs: Sequence[Value]) -> InPython:
    return InPython(Function("in_python", Block(tuple(inputs), tuple(run), tuple(outputs)), run[0].location))


def outputs_of(run: Sequence[Operation], uses: Counter[Value]) -> tuple[Value, ...]:
    inside = Counter(uses_in(run))
    results = (result for operation in run for result in operation.results)
    return tuple(v for v in results if uses[v] > inside[v] and not (v.is_constant or v.is_undefined))


def _within(contexts: Sequence[Call], run: Sequence[Call]) -> list[Call]:
    entering = [replace(call, results=(Value(NONE.type),)) for call in contexts]
    leaving = [Call((Value(NONE.type),), constant(leave_context), (), (), Effect.OBSERVE) for _ in contexts]
    return [*entering, *run, *leaving]


def _as_number(found: Any) -> Any:
    return found[()] if type(found) is np.ndarray else found


def _with_numbers(run: Sequence[Call], outputs: Sequence[Value]) -> tuple[list[Call], list[Value]]:
    """An array with no axes may stand in for a number, and a function such as `np.real` then gives it back."""
    has_such = any(isinstance(v.type, Array) and not v.type.shape for call in run for v in call.arguments)
    numbers = {v: Value(v.type, v.name) for v in outputs if has_such and isinstance(v.type, Scalar)}
    calls = [Call((new,), constant(_as_number), (old,), (), Effect.PURE) for old, new in numbers.items()]
    return [*run, *calls], [numbers.get(value, value) for value in outputs]


def _pointers_in(found: Any) -> list[Pointer]:
    if type(found) is tuple:
        return [pointer for item in found for pointer in _pointers_in(item)]
    return [found.pointer] if isinstance(found, Stored) else []


def call_out(frame: Frame, run: Sequence[Call]) -> bool:
    """Returns whether the run can end without raising."""
    inputs, outputs = free_values(tuple(run)), outputs_of(run, frame.context.uses)
    if run[0] not in frame.context.callouts:
        calls, results = _with_numbers(_within(frame.quieting, run), outputs)
        frame.context.callouts[run[0]] = in_python(calls, inputs, results)
    frame.location = run[0].location
    given = [Handle(frame.originals[v]) if v in frame.originals else frame.concrete(v) for v in inputs]
    frame.settle(lambda read, _: any(frame.aliases.disturbs(call, read) for call in run))
    is_observed = not all(
        call.effect.is_droppable or call.effect is Effect.WRITE for call in run
    )  # a log may keep what it is shown
    given = [
        copy_in_order(frame, f) if is_observed and isinstance(f, Stored) else as_objects(frame, f, False) for f in given
    ]
    frame.pinned.update(_pointers_in(tuple(given)))
    frame.do("stadt.hold", frame.state)
    objects = [boxed(frame, found, value.type, frame.classes.get(value)) for found, value in zip(given, inputs)]
    result = frame.pointer(call_python(frame, frame.context.callouts[run[0]], objects))
    if any(call.results[0].is_undefined for call in run):
        frame.add(Fail(TRUE, RAISED))
        return False
    for position, value in enumerate(outputs):
        receive_result(frame, value, word(result, TUPLE_ITEMS + position) if len(outputs) > 1 else result)
    return True
