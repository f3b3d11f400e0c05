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
from stadt.backends.loops.terms import FALSE, NULL, TRUE, Expr, Pointer
from stadt.backends.native.arrays import Stored
from stadt.backends.native.boxing import as_objects, boxed, call_python
from stadt.backends.native.crossing import is_representable
from stadt.backends.native.frame import RAISED, Frame, Handle
from stadt.backends.native.orders import copy_in_order, decided
from stadt.backends.native.support.interpreter import TUPLE_ITEMS
from stadt.backends.native.support.procedures import word
from stadt.backends.native.unboxing import receive_into, receive_result
from stadt.backends.python.emitter import emit
from stadt.ir.nodes import NONE, Block, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import free_values, uses_in
from stadt.ir.types import Array, Scalar
from stadt.runtime.contexts import leave_context
from stadt.runtime.process import compiled_property

Results = Stored | tuple[Stored, ...]  # memory for what a call returns, where a number has an array with no axes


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


def _returned_by_python(frame: Frame, run: Sequence[Call], outputs: Sequence[Value]) -> Expr:
    inputs = free_values(tuple(run))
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
    return call_python(frame, frame.context.callouts[run[0]], objects)


def _returned_once(frame: Frame, run: Sequence[Call], outputs: Sequence[Value]) -> Expr:
    for value in free_values(tuple(run)):
        frame.concrete(value)  # a formula must not be stored on one path alone
    with frame.inside(frame.setup):
        kept = frame.evaluate(NULL, is_mutable=True)
    with frame.when(kept.equals(0), is_rare=True):
        frame.assign(kept, _returned_by_python(frame, run, outputs))
    frame.do("stadt.hold", frame.state)
    return kept


def call_out(frame: Frame, run: Sequence[Call], is_invariant: bool = False) -> bool:
    """Returns whether the run can end without raising. If it `is_invariant`, Python does it the first time only."""
    outputs = outputs_of(run, frame.context.uses)
    is_kept = is_invariant and all(is_representable(value.type) for value in outputs)
    result = frame.pointer((_returned_once if is_kept else _returned_by_python)(frame, run, outputs))
    if any(call.results[0].is_undefined for call in run):
        frame.add(Fail(TRUE, RAISED))
        return False
    for position, value in enumerate(outputs):
        receive_result(frame, value, word(result, TUPLE_ITEMS + position) if len(outputs) > 1 else result)
    return True


def leave_to_python(frame: Frame, call: Call, result: Results, condition: Expr) -> None:
    """Where `condition` holds, Python makes the call, and raises or fills `result`. The operands must be stored.

    So a lowering need only take the usual inputs, and leaves NumPy those that are large, tied or wrong.
    """
    if condition != FALSE:
        with frame.when(condition, is_rare=True):
            receive_into(frame, call.result, _returned_by_python(frame, [call], [call.result]), result)


def unless_left_to_python(
    frame: Frame, call: Call, result: Results, condition: Expr, write: Callable[[], Expr | None]
) -> None:
    """`write` fills `result` unless `condition` holds. It may return another, under which it has not got it right."""
    if (condition := decided(frame, condition)) == TRUE:
        return leave_to_python(frame, call, result, TRUE)
    is_left = frame.evaluate(condition, "is_left", is_mutable=True)
    with frame.when(~condition):
        frame.assign(is_left, doubt := write() or FALSE)
    return leave_to_python(frame, call, result, FALSE if condition == doubt == FALSE else is_left)
