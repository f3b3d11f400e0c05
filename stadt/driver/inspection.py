"""The text of each stage of the compiler."""

from __future__ import annotations

import inspect
from typing import Any

from stadt.autodiff.reverse import pullback_mode
from stadt.backends.native.kernel import Kernel
from stadt.backends.native.partition import with_kernels
from stadt.backends.python.emitter import emit
from stadt.driver import compiler
from stadt.driver.arguments import location_of
from stadt.driver.compiler import Stages
from stadt.driver.derivative import Derivative, prepare
from stadt.driver.gradient import can_compile, compile_gradient
from stadt.driver.listing import Listing
from stadt.driver.settings import Settings
from stadt.errors import StadtError
from stadt.frontend.lowering import lower
from stadt.ir.nodes import Function, Value
from stadt.ir.printer import format_function
from stadt.ir.traverse import calls_in
from stadt.specialise import inlining
from stadt.specialise.specialiser import Specialiser

STAGES = ("ssa", "specialised", "adjoint", "optimised", "python", "native")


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
    s = Specialiser(settings.for_specialiser(curious=True))
    declared = inspect.signature(function, follow_wrapped=False).parameters.values()
    args = [Value(name=p.name) for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    keywords = {p.name: Value(name=p.name) for p in declared if p.kind is p.KEYWORD_ONLY}
    parameter, callee = s.witnesses.argument(0, function, "function")
    inlined = inlining.inline(s, callee, args, keywords, always=True) if inspect.isfunction(function) else None
    parameters = [*([] if callee.is_constant else [parameter]), *args, *keywords.values()]
    name = getattr(function, "__name__", type(function).__name__)
    results = [inlined or s.call(callee, args, keywords)]
    typed = compiler.finish_specialising(s, name, parameters, results, location_of(function))
    return compiler.differentiate(typed, lambda f: pullback_mode(f, ()), settings, outlives=True)


def _native(function: Function, settings: Settings) -> str:
    partitioned = with_kernels(function, everything=settings.backend == "native")
    kernels = [call.function for call in calls_in(partitioned.body.operations) if isinstance(call.function, Kernel)]
    return "\n\n".join([emit(partitioned).text, *(f"# {kernel.name}\n{kernel.source.text}" for kernel in kernels)])


def stage_text(derivative: Derivative, args: tuple[Any, ...], keywords: dict[str, Any], stage: str) -> Listing:
    function, settings = derivative._target, derivative._settings
    if stage not in STAGES:
        raise StadtError(f"there is no stage {stage!r}", f"Use one of {', '.join(STAGES)}.")
    if stage == "ssa":
        return Listing(format_function(_ssa(function)))
    with compiler.compiling:
        _, values, names, trees = prepare(derivative, args, keywords) if args or keywords else (None, (), (), None)
        if trees is not None and can_compile(trees):
            stages = compile_gradient(function, trees, values, names, derivative._has_aux, settings).stages
        else:
            stages = _generic(function, settings)
    if stage == "native" or (stage == "python" and settings.backend == "native"):
        return Listing(_native(stages.optimised, settings))
    if stage != "python":
        return Listing(format_function(getattr(stages, stage)))
    emitted = emit(stages.optimised)
    return Listing(emitted.text, emitted.origins)
