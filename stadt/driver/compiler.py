"""The pipeline from typed IR to a function that runs. Entry points and dispatched calls share it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stadt import rules
from stadt.analysis.kinks import Passing
from stadt.autodiff.saving import save_values
from stadt.autodiff.spectral import through_ties
from stadt.backends.gpu import loading
from stadt.backends.llvm import jit
from stadt.backends.native.worth import could_gain
from stadt.backends.python.emitter import emit
from stadt.driver.settings import Settings
from stadt.errors import Location
from stadt.ir.nodes import NONE, Block, Effect, Function, Loop, Value
from stadt.ir.pruning import prune
from stadt.ir.traverse import defined_in, use_counts, walk
from stadt.ir.verifier import verify
from stadt.passes.curvature import with_curvature
from stadt.passes.finite_checks import with_notes
from stadt.passes.idioms import with_idioms
from stadt.passes.passed_kinks import with_ledger_for_kinks
from stadt.passes.passed_singularities import with_singularity_notes
from stadt.passes.pipelines import IDIOMS, optimise
from stadt.passes.recomputing import with_checkpoints
from stadt.passes.surrogates import without_surrogates
from stadt.runtime.contexts import numpy_must_see_errors
from stadt.runtime.pools.forms import Misfit
from stadt.runtime.process import compiled_property
from stadt.runtime.process import compiling as compiling
from stadt.runtime.transactions import commit_follows
from stadt.specialise.calls import installed
from stadt.specialise.context import Options
from stadt.specialise.exits import copy_at_exits
from stadt.specialise.heap import accesses
from stadt.specialise.heap.locations import with_checks_before_loops
from stadt.specialise.heap.ownership import Sites, observable
from stadt.specialise.pools import choosing, crossing, finishing
from stadt.specialise.pools.state import Findings
from stadt.specialise.specialiser import Specialiser
from stadt.specialise.speculation import Transaction
from stadt.specialise.views import settle_views

_Build = Callable[[Specialiser], Function | None]
_MOST_ATTEMPTS = 16
# Pools only make a function quicker, so a fault in finding them is no reason to give it no derivative.
_OWN_FAULTS: tuple[type[Exception], ...] = (AssertionError, AttributeError, LookupError, RecursionError, TypeError)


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
    build: _Build,
    options: Options,
    private: int | None = None,
    may_pack: bool = True,
    specialiser: type[Specialiser] = Specialiser,
) -> Typed:
    """What `build` makes. For an entry point, nothing else refers to the first `private` parameters."""
    rules.load_library_rules()
    typed = _settled(build, options, private, may_pack, specialiser)
    if not (options.speculates and options.pools and typed.function) or loading.is_for_gpu(typed.function, "auto"):
        return typed
    options = replace(options, failed_trials=typed.s.options.failed_trials)
    operations, findings = (
        typed.function.body.operations,
        Findings(recursive={code: set() for code in typed.s.recursive}),
    )
    is_worth_trying = choosing.is_worth_trying(typed.s, operations)
    if is_worth_trying and (pooled := _with_pools(build, replace(options, outline=False), private, findings)):
        is_no_shorter = pooled.s.unrolled >= typed.s.unrolled and not choosing.works_on_objects(operations)
        return typed if is_no_shorter else pooled
    loops = choosing.loops_on_objects(operations)
    if findings.has_unfit_loop or all(choosing.has_lasting_effect([loop]) for loop in loops):
        return typed
    return _settled(build, replace(options, outlines_objects=True), private, may_pack, specialiser)


def _observable(s: Specialiser, function: Function) -> Sites:
    private = function.body.parameters[: s.leaf_count or 0]
    return observable(s.copies, function, private, is_entry=s.leaf_count is not None)


def _settled(
    build: _Build, options: Options, private: int | None, may_pack: bool, specialiser: type[Specialiser]
) -> Typed:
    real: Sites = frozenset()
    while True:
        s = specialiser(options)
        s.leaf_count = private
        s.copies.refused = real if may_pack else None
        function = build(s)
        if function and (failed := installed.failed_trials(s, function) - options.failed_trials):
            options, real = replace(options, failed_trials=options.failed_trials | failed), frozenset()
            continue
        finished = s.speculation.finish(function, s.heap.is_opened) if function and s.speculation.has_begun else None
        if s.speculation.has_begun and finished is None:
            options, real = replace(options, speculates=False), frozenset()
        elif function is None:
            return Typed(None, s)
        elif lists := _observable(s, function):
            real |= lists
        else:
            return Typed(function, s) if finished is None else Typed(finished[0], s, finished[1])


def _with_pools(build: _Build, options: Options, private: int | None, findings: Findings) -> Typed | None:
    """The function as a transaction that keeps objects in columns, if all of it can be one."""
    real = Sites()
    for attempt in range(_MOST_ATTEMPTS):
        if attempt < _MOST_ATTEMPTS // 3:
            findings.schema.forget_opaque()
        s = Specialiser(options, findings=findings)
        s.leaf_count, s.copies.refused = private, real
        s.speculation.begin()
        try:
            function = build(s)
        except Misfit:
            function = None
        except _OWN_FAULTS:
            return None
        lists = frozenset(s.copies.failed) if function is None else _observable(s, function)
        if not lists and not findings.schema.is_stale:
            operations = s.scopes[0].operations[s.pools.checked :]
            findings.has_unfit_loop = len(s.scopes) > 1 or any(isinstance(op, Loop) for op in walk(operations))
            finished = s.speculation.finish(function, has_stores=True) if function else None
            return Typed(finished[0], s, finished[1]) if finished else None
        real |= lists
    return None


def finish_specialising(
    s: Specialiser, name: str, parameters: Sequence[Value], results: Sequence[Value], where: Location | None
) -> Function:
    if not s.has_pools or s.ledger is None:  # otherwise they may be objects that are exported after the commit
        s.realise(results)
    if results[0] not in parameters and not (results[0].is_constant or results[0].is_undefined):
        results[0].name = results[0].name or "value"
    if s.speculation.has_begun and not s.scope.raised:
        s.location = where
        s.emit(commit_follows, [], Effect.OBSERVE, NONE.type)
        crossing.begin_exporting(s)
        s.realise(results)
        accesses.commit(s)
    for fact in s.heap.identities():
        s.witnesses.assume(fact)
    body = Block(tuple(parameters), (*s.witnesses.loads, *s.scope.operations), tuple(results))
    function = s.speculation.keeping_tests(Function(name, body, where))
    function = with_checks_before_loops(finishing.completed(s, function) if s.has_pools else prune(function))
    return verify(loading.marked(copy_at_exits(settle_views(function)), s))


def differentiate(
    function: Function,
    transform: Callable[[Function, Sequence[Value]], Function],
    active: Sequence[Value],
    settings: Settings,
    outlives: bool,
    has_kinks: bool = False,
) -> Stages:
    primal = optimise(through_ties(function, settings.is_nested), settings.passes)
    passing = Passing(outlives, has_kinks)
    primal = with_curvature(primal, passing) if settings.is_nested else with_singularity_notes(primal, passing, active)
    adjoint = with_checkpoints(lambda found: transform(found, active), primal, settings.passes, outlives)
    adjoint = with_ledger_for_kinks(adjoint)
    final = optimise(adjoint, settings.passes)
    final = without_surrogates(final) if settings.for_specialiser(True).callees_speculate else final
    saved = verify(save_values(final, outlives, settings.recomputing_price))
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
