"""The text of each stage of the compiler."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from stadt.autodiff.reverse import pullback_mode
from stadt.backends.gpu import loading
from stadt.backends.python.emitter import emit
from stadt.driver import compiler
from stadt.driver.arguments import location_of
from stadt.driver.compiler import Stages
from stadt.driver.gradient import can_compile, compile_gradient, inputs_of
from stadt.driver.settings import Settings
from stadt.errors import StadtError
from stadt.frontend.lowering import lower
from stadt.ir.listing import Listing, joined
from stadt.ir.nodes import Call, Effect, Function, Value
from stadt.ir.printer import format_function
from stadt.ir.traverse import calls_in
from stadt.specialise.calls import inlining
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.derivative import Derivative, prepare

STAGES = ("ssa", "specialised", "adjoint", "optimised", "python", "native", "cuda")


def _ssa(function: Any) -> Function:
    while not inspect.isfunction(function):
        inner = getattr(function, "__func__", None) or getattr(function, "func", None) or type(function).__call__
        if not callable(inner) or inner is type(inner).__call__ or location_of(function) is None:
            raise StadtError(f"{function!r} is not written in Python", "Show a function that calls it.")
        function = inner
    lowered = lower(function.__code__, function.__globals__)
    if isinstance(lowered, StadtError):
        raise lowered
    return lowered.function


def _generic(function: Any, settings: Settings) -> Stages:
    """The adjoint for arguments of any type, in which each operation is dispatched."""
    _ssa(function)
    s = Specialiser(settings.for_specialiser(reads_arguments=True))
    declared = inspect.signature(function, follow_wrapped=False).parameters.values()
    args = [Value(name=p.name) for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = {p.name: Value(name=p.name) for p in declared if p.kind is p.KEYWORD_ONLY}
    parameter, callee = s.witnesses.argument(0, function, "function")
    inlined = inlining.inline(s, callee, args, keywords, always=True) if inspect.isfunction(function) else None
    parameters = [*([] if callee.is_constant else [parameter]), *args, *keywords.values()]
    name = getattr(function, "__name__", type(function).__name__)
    results = [inlined or s.call(callee, args, keywords)]
    typed = compiler.finish_specialising(s, name, parameters, results, location_of(function))
    return compiler.differentiate(typed, pullback_mode, (), settings, outlives=True)


def _values_on_entry(function: Function, arguments: Sequence[Any]) -> dict[Value, Any]:
    """The parameters, and the data that is loaded through them."""
    known = dict(zip(function.body.parameters[::-1], arguments[::-1]))
    for call in function.body.operations:
        if (
            isinstance(call, Call)
            and call.effect is Effect.LOAD
            and all(v.is_constant or v in known for v in call.arguments)
        ):
            known[call.result] = call.function(*(v.constant if v.is_constant else known[v] for v in call.arguments))
    return known


def _python(function: Function) -> Listing:
    emitted = emit(function)
    return Listing(emitted.text, emitted.origins)


def _native(function: Function, settings: Settings, arguments: Sequence[Any]) -> Listing:
    from stadt.backends.native.kernel import Kernel

    partitioned = compiler.partitioned(function, settings)
    known = _values_on_entry(function, arguments)
    kernels = [call.function for call in calls_in(partitioned.body.operations) if isinstance(call.function, Kernel)]
    variants = (kernel.variant_for([known.get(value) for value in kernel.task.inputs]) for kernel in kernels)
    caller = _python(compiler.for_numpy(partitioned, settings))
    return joined([caller, *(v.listing(kernel.name) for kernel, v in zip(kernels, variants))])


def _for_gpu(function: Function, settings: Settings, stage: str) -> Listing:
    program = loading.program_for(function, settings.backend)
    if stage == "cuda":
        kernels = [fused.listings()[1] for fused in program.fused]
        return joined(kernels or [Listing("// Nothing is fused: each operation is a call of CuPy.\n")], "cuda")
    return joined([_python(program.function), *(fused.listings()[0] for fused in program.fused if stage == "native")])


def stage_text(derivative: Derivative, args: tuple[Any, ...], keywords: dict[str, Any], stage: str) -> Listing:
    function, settings = derivative._target, derivative._settings
    if stage not in STAGES:
        raise StadtError(f"there is no stage {stage!r}", f"Use one of {', '.join(STAGES)}.")
    if stage == "ssa":
        return format_function(_ssa(function))
    with compiler.compiling:
        _, values, names, trees = prepare(derivative, args, keywords) if args or keywords else (None, (), (), None)
        if trees is not None and can_compile(trees):
            gradient = compile_gradient(function, trees, values, names, derivative._has_aux, settings)
            inputs = inputs_of(function, trees, trees.leaves, values)
            stages, arguments = gradient.stages, [inputs[position] for position in gradient.inputs]
        else:
            stages, arguments = _generic(function, settings), []
    if stage == "cuda" or (stage in ("python", "native") and loading.is_for_gpu(stages.optimised, settings.backend)):
        return _for_gpu(stages.optimised, settings, stage)
    if stage == "native" or (stage == "python" and settings.backend == "native"):
        return _native(stages.optimised, settings, arguments)
    return _python(stages.optimised) if stage == "python" else format_function(getattr(stages, stage))
