"""Which functions run on the GPU, and how they are loaded. Until something imports CuPy, none does."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stadt.backends.python.emitter import emit
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Value, constant
from stadt.ir.traverse import calls_in
from stadt.ir.verifier import verify
from stadt.runtime.devices import beside, new_on_device, require_gpu, runs_on_gpu, to_device
from stadt.runtime.process import compiled_property
from stadt.specialise.calls.devices import has_seen_gpu
from stadt.specialise.specialiser import Specialiser

if TYPE_CHECKING:
    from stadt.backends.gpu.program import Program

_SIGNS = (runs_on_gpu, to_device, new_on_device)


def is_marked(function: Function) -> bool:
    calls = calls_in(function.body.operations) if "cupy" in sys.modules else ()
    return any(call.callee.holds(sign) for call in calls for sign in _SIGNS)


def marked(function: Function, s: Specialiser) -> Function:
    """The mark is a call, so that it survives every pass and is seen by an outer derivative."""
    if "cupy" not in sys.modules or not (has_seen_gpu(s) or is_marked(function)):
        return function
    from stadt.backends.gpu.program import refusing_mixed_devices

    body, mark = (
        refusing_mixed_devices(function).body,
        Call((Value(NONE.type),), constant(runs_on_gpu), (), (), Effect.OBSERVE),
    )
    loads = sum(isinstance(call, Call) and call.effect is Effect.LOAD for call in body.operations)
    return replace(function, body=replace(body, operations=(*body.operations[:loads], mark, *body.operations[loads:])))


def with_gradients_beside(function: Function, wrt: Sequence[Value]) -> Function:
    """Each gradient is returned on the device of its argument."""
    if not is_marked(function):
        return function
    body, first = function.body, len(function.body.yields) - len(wrt)
    operations, yields = list(body.operations), list(body.yields)
    for position, parameter in enumerate(wrt, first):
        found = yields[position]
        if types.class_of(parameter.type) not in (float, complex) and not found.is_undefined:
            yields[position] = Value(types.widen(found.type), found.name)
            moved = (yields[position],), constant(beside), (found, parameter)
            operations.append(Call(*moved, (), Effect.MAYBE_VIEW, function.location))
    return replace(function, body=replace(body, operations=tuple(operations), yields=tuple(yields)))


def is_for_gpu(function: Function, backend: str) -> bool:
    return backend == "cupy" or is_marked(function)


def program_for(function: Function, backend: str) -> Program:
    """Under `backend="cupy"`, a function of NumPy's arrays is compiled as if they were CuPy's."""
    from stadt.backends.gpu.program import for_gpu

    program = for_gpu(function, fuses=backend != "numpy", imagined=not is_marked(function))
    verify(program.function)
    return program


class OnGpu:
    """A function that calls CuPy. An outer derivative reads `py_func`, and places that again."""

    _holds_only_code = True

    def __init__(self, portable: Function, backend: str) -> None:
        self.portable, self.run = portable, emit(program_for(portable, backend).function).load()

    def __call__(self, *args: Any) -> Any:
        return self.run(*args)

    @compiled_property
    def py_func(self) -> Callable[..., Any]:
        return emit(self.portable).load()


def load(function: Function, backend: str) -> OnGpu:
    if not is_marked(function):
        from stadt.backends.gpu.placement import arrays_in, inputs_of

        require_gpu('backend="cupy"')
        if any(array.shape for value in inputs_of(function) for array in arrays_in(value.type)):
            raise StadtError(
                'backend="cupy" was asked for, but the function is given NumPy arrays and no CuPy array',
                "Move them to the GPU first, with stadt.tree.to_gpu or cupy.asarray.",
            )
    return OnGpu(function, backend)
