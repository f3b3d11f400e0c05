"""The pipeline from typed IR to a function that runs. Entry points and dispatched calls share it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stadt import rules
from stadt.autodiff.saving import save_values
from stadt.autodiff.spectral import through_ties
from stadt.backends.gpu import loading
from stadt.backends.llvm import jit
from stadt.backends.native.worth import could_gain
from stadt.backends.python.emitter import emit
from stadt.driver.settings import Settings
from stadt.errors import Location
from stadt.ir.nodes import NONE, Block, Effect, Function, Value
from stadt.ir.pruning import prune
from stadt.ir.traverse import defined_in, use_counts
from stadt.ir.verifier import verify
from stadt.passes.curvature import with_curvature
from stadt.passes.finite_checks import with_notes
from stadt.passes.idioms import with_idioms
from stadt.passes.pipelines import IDIOMS, optimise
from stadt.passes.recomputing import with_checkpoints
from stadt.runtime.contexts import numpy_must_see_errors
from stadt.runtime.process import compiled_property
from stadt.runtime.process import compiling as compiling
from stadt.runtime.transactions import commit_follows
from stadt.specialise.context import Options
from stadt.specialise.exits import copy_at_exits
from stadt.specialise.heap import accesses
from stadt.specialise.heap.locations import with_checks_before_loops
from stadt.specialise.heap.ownership import Sites, observable
from stadt.specialise.specialiser import Specialiser
from stadt.specialise.speculation import Transaction
from stadt.specialise.views import settle_views


@dataclass(frozen=True)
class Stages:
    specialised: Function
    adjoint: Function
    optimised: Function


@dataclass(frozen=True)
class Typed:
    """A specialised function, with the specialiser that knows what it assumes."""

    function: Function | None  # None if too little is known of the call
    s: Specialiser
    transaction: Transaction | None = None


def specialise(
    build: Callable[[Specialiser], Function | None],
    options: Options,
    private: int | None = None,
    may_pack: bool = True,
    specialiser: type[Specialiser] = Specialiser,
) -> Typed:
    """What `build` makes. For an entry point, nothing else refers to the first `private` parameters."""
    rules.load_library_rules()
    real: Sites = frozenset()
    while True:
        s = specialiser(options)
        s.leaf_count = private
        s.copies.refused = real if may_pack else None
        function = build(s)
        finished = s.speculation.finish(function, s.heap.is_opened) if function and s.speculation.has_begun else None
        if s.speculation.has_begun and finished is None:
            options, real = replace(options, speculates=False), frozenset()
        elif function is None:
            return Typed(None, s)
        elif lists := observable(s.copies, function, function.body.parameters[: private or 0], private is not None):
            real |= lists
        else:
            return Typed(function, s) if finished is None else Typed(finished[0], s, finished[1])


def finish_specialising(
    s: Specialiser, name: str, parameters: Sequence[Value], results: Sequence[Value], where: Location | None
) -> Function:
    s.realise(results)
    if results[0] not in parameters and not (results[0].is_constant or results[0].is_undefined):
        results[0].name = results[0].name or "value"
    if s.speculation.has_begun and not s.scope.raised:
        s.location = where
        s.emit(commit_follows, [], Effect.OBSERVE, NONE.type)
        accesses.commit(s)
    for fact in s.heap.identities():
        s.witnesses.assume(fact)
    body = Block(tuple(parameters), (*s.witnesses.loads, *s.scope.operations), tuple(results))
    function = with_checks_before_loops(prune(s.speculation.keeping_tests(Function(name, body, where))))
    return verify(loading.marked(copy_at_exits(settle_views(function)), s))


def differentiate(
    function: Function, transform: Callable[[Function], Function], settings: Settings, outlives: bool
) -> Stages:
    primal = optimise(through_ties(function, settings.is_nested), settings.passes)
    primal = with_curvature(primal) if settings.is_nested else primal
    adjoint = with_checkpoints(transform, primal, settings.passes, outlives)
    saved = verify(save_values(optimise(adjoint, settings.passes), outlives, settings.recomputing_price))
    if settings.check_finite:
        saved = with_notes(saved, defined_in(primal.body.operations))
    return Stages(function, adjoint, saved)


def without_unused_parameters(stages: Stages, keep: Sequence[Value]) -> Stages:
    body, uses = stages.optimised.body, use_counts(stages.optimised.body)
    parameters = tuple(parameter for parameter in body.parameters if uses[parameter] or parameter in keep)
    return replace(stages, optimised=replace(stages.optimised, body=replace(body, parameters=parameters)))


class WithKernels:
    """A function that calls kernels or idioms. An outer derivative reads `py_func`, the same in plain NumPy."""

    _holds_only_code = True

    def __init__(self, native: Callable[..., Any], portable: Function) -> None:
        self.native, self.portable = native, portable

    def __call__(self, *args: Any) -> Any:
        return self.py_func(*args) if numpy_must_see_errors() else self.native(*args)

    @property
    def plain_function(self) -> Callable[..., Any]:
        return self.py_func if numpy_must_see_errors() else self.native

    @compiled_property
    def py_func(self) -> Callable[..., Any]:
        return emit(self.portable).load()


def partitioned(function: Function, settings: Settings) -> Function:
    """`function` with calls of kernels, or itself if nothing in it goes native."""
    everything = settings.backend == "native"
    if settings.backend == "numpy" or not could_gain(function.body.operations, everything):
        return function
    from stadt.backends.native.partition import with_kernels

    return verify(with_kernels(function, everything))


def for_numpy(function: Function, settings: Settings) -> Function:
    return with_idioms(function) if IDIOMS in settings.passes and not settings.check_finite else function


def _runnable(function: Function, settings: Settings) -> Function:
    """With kernels, if this process can run them."""
    with_kernels = partitioned(function, settings)
    if with_kernels is function or not (obstacle := jit.obstacle()):
        return with_kernels
    if settings.backend == "native":
        raise jit.refusal(obstacle)
    return function


def load(function: Function, settings: Settings) -> Callable[..., Any]:
    if loading.is_for_gpu(function, settings.backend):
        return loading.load(function, settings.backend)
    tuned = for_numpy(_runnable(function, settings), settings)
    loaded = emit(tuned).load()
    return loaded if tuned is function else WithKernels(loaded, function)


def without_kernels(run: Callable[..., Any]) -> Callable[..., Any]:
    return run.py_func if isinstance(run, WithKernels) else run
