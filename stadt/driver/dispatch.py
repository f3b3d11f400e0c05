"""Run-time dispatch: a call whose types were unknown is compiled for the types that it has now."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stadt import rules
from stadt.analysis.finalisers import require_unseen_finalisers
from stadt.autodiff.forward import forward_mode
from stadt.autodiff.reverse import pullback_mode
from stadt.backends.gpu.loading import is_for_gpu
from stadt.backends.native.worth import could_gain
from stadt.driver import compiler
from stadt.driver.compiler import Stages
from stadt.driver.copying import renaming
from stadt.driver.guards import Fetcher, make_fetcher, make_guard
from stadt.driver.settings import Settings
from stadt.driver.triage import is_cheap_to_compile, through_function, triage, untouched, untouched_or_refused
from stadt.driver.variants import Variant, Variants, guard_under_key
from stadt.errors import StadtError
from stadt.ir import types as ir_types
from stadt.ir.nodes import Function, Value
from stadt.ir.printer import describe_object
from stadt.passes.announcing import announcing_stores
from stadt.passes.originals import comparing_after_writes
from stadt.passes.scalar_shadows import with_shadows_subscripted
from stadt.rules.arrays.trimming import TRIMMED, any_trimmed
from stadt.rules.kinds import composite
from stadt.rules.references import observes, unbound_method
from stadt.rules.routes import SCALARS, may_be_among
from stadt.rules.tables.following import follow, is_followed
from stadt.runtime.clean import holds_active
from stadt.runtime.contexts import leave_contexts_of
from stadt.runtime.files import flush_files
from stadt.runtime.introspection import has_name, is_instance
from stadt.runtime.kinks import has_kinks
from stadt.runtime.language import apply
from stadt.runtime.ledger import Admits, Ledger, Target, is_inexact, no_pullback, run_target
from stadt.runtime.origins import is_fixed, is_ours
from stadt.runtime.reach import call_reaches_active
from stadt.runtime.transactions import attempted, warnings_may_raise
from stadt.specialise.calls.custom_rules import _kind, _kinds, _parts, rule_for
from stadt.specialise.context import Frame
from stadt.specialise.control.outlining import Outlined
from stadt.specialise.heap.facts import IsActive
from stadt.specialise.heap.uses import uses_of
from stadt.specialise.heap.witnesses import is_code, python_function
from stadt.specialise.specialiser import Specialiser
from stadt.specialise.speculation import Transaction, without_mark

_LARGE, _MOST_LARGE_SAVES = 1 << 17, 8  # a short loop over a large array, run often, would not repay saving that
_MOST_VERSIONS, _MOST_FOR_SAME_CLASSES = 256, 64  # of one callee in one derivative call


def _with_wrapped(closure: types.FunctionType, depth: int = 4) -> object:
    """A solver's rule wraps every user's function in the same code. Those must not crowd one list of variants."""
    if not depth or not rules.is_solver_file(closure.__code__.co_filename):
        return closure.__code__
    inner = (part for part in gc.get_referents(*closure.__closure__ or ()) if type(part) is types.FunctionType)
    return closure.__code__, *(_with_wrapped(function, depth - 1) for function in inner)


def _key(function: Any) -> object:
    if type(function) is types.MethodType:
        return types.MethodType, _key(function.__func__)
    if type(original := python_function(function)) is types.FunctionType:
        return _with_wrapped(original) if original.__closure__ else original.__code__
    return id(function) if is_code(function) else type(function)


@dataclass(frozen=True)
class _Refusal:
    """With no obstacle there is no rule. That message is made when it is needed, since callees share variants."""

    obstacle: StadtError | None


@dataclass(frozen=True)
class _Compiled:
    target: Target | _Refusal
    uses: Fetcher | None  # the arguments for `Copies.use`
    reads_active: bool  # so a call that passes its guard could not have run untouched


def _has_room_for(ledger: Ledger, call: Hashable, key: Hashable, variant: Variant[_Compiled] | None) -> bool:
    """Only this derivative call's versions count, so that what it runs does not depend on earlier calls."""
    used, alike = ledger.versions.get(call, ()), ledger.versions.get(key, ())
    return (len(used) < _MOST_VERSIONS and len(alike) < _MOST_FOR_SAME_CLASSES) or id(variant) in alike


def _has_general_form(function: Any) -> bool:
    """Whether it can be compiled with nothing known of its arguments."""
    plain = function.__func__ if type(function) is types.MethodType else function
    if type(plain) is types.FunctionType:
        return not is_ours(plain.__code__.co_filename) and not rules.has_rule(plain)
    return is_instance(function, Outlined)


def _add_route(
    ledger: Ledger,
    values: tuple[Any, ...],
    names: tuple[str, ...],
    trapped: bool,
    chosen: Variant[_Compiled],
    variants: Sequence[Variant[_Compiled]],
) -> None:
    """The guards of all the `variants` are tried in their order, so that a route chooses as `Variants.find` does."""
    function = values[0]
    if id(_kind(plain := _parts(function)[0])) in _kinds:
        return  # one of this kind may have a rule
    if type(plain) is types.FunctionType and plain.__closure__ and rules.is_solver_file(plain.__code__.co_filename):
        return
    if _key(function) is type(function) and not is_fixed(type(function)):
        ledger.callable_classes.add(type(function))
    before = ledger.route(key := ledger.route_key(values, names, trapped))
    if any(target is chosen.code.target for _, target in before):
        return
    known, route = {id(target): admits for admits, target in before}, list[tuple[Admits, Target | None]]()
    for variant in variants:
        target: Any = variant.code.target
        admits = _admitting(ledger, values, variant) if variant is chosen else known.get(id(target))
        route += [(admits, target)] if admits else []
        route += [] if admits is variant.guard else [(variant.guard, None)]
    plain_call = untouched(names, ledger.idle is not None)
    ledger.set_route(key, (*route, *(pair for pair in before if pair[1] is plain_call)))


def _admitting(ledger: Ledger, values: tuple[Any, ...], variant: Variant[_Compiled]) -> Admits:
    """Its guard, with whatever else the dispatcher would look at before it ran this variant.

    A function of the user's that is compiled with no active number in sight stays compiled, to save the next search.
    """
    guard, uses, copies, function = variant.guard, variant.code.uses, ledger.copies, values[0]
    is_certain = variant.code.reads_active or is_instance(function, Outlined)
    is_certain = is_certain or (is_cheap_to_compile(function) and not holds_active(values, ledger.is_active))
    is_builtin = not is_instance(function, (types.FunctionType, types.MethodType, Outlined))
    may_rename = copies and is_builtin and sum(type(value) not in SCALARS for value in values[1:]) > 1

    def admits(values: tuple[Any, ...], ledger: Ledger) -> bool:
        if not guard(values, ledger) or not (is_certain or holds_active(values, ledger.is_active)):
            return False
        if copies is None or uses is None:
            return not (may_rename and renaming(values[0], values[1:]))
        loaded, written, rewritten = uses(values)
        may_meet = may_be_among(loaded, copies.by_original, copies)
        may_meet = may_meet or (written and may_be_among((*written, *rewritten), copies.by_copy, copies))
        may_meet = may_meet or (rewritten and may_be_among(rewritten, copies.by_original, copies))
        if may_rename and renaming(values[0], values[1:]):
            return False
        return not (may_meet and copies.use(loaded, written, rewritten))

    return guard if is_certain and not may_rename and not (copies and uses) else admits


def _specialise(
    values: tuple[Any, ...], names: tuple[str, ...], ledger: Ledger, trapped: bool, is_general: bool, s: Specialiser
) -> Function | None:
    s.ledger = ledger
    parameters, (callee, *args) = zip(
        s.witnesses.argument(0, values[0], "function"),
        *(
            [Value(name="a")] * 2 if is_general else s.witnesses.argument(k, v, "a")
            for k, v in enumerate(values[1:], 1)
        ),
    )
    trap = Value(name="trap")
    if is_instance(outlined := values[0], Outlined):
        result: Value | None = outlined.specialise(s, args)
    else:
        s.frame = Frame(must_resolve=True, trap=trap if trapped else None)
        count = len(args) - len(names)
        result = s.resolve(callee, args[:count], dict(zip(names, args[count:])))
    if result is None or s.is_stuck:
        return None
    name = describe_object(values[0]).rpartition(".")[2] if has_name(values[0]) else "call"
    return compiler.finish_specialising(s, name, (trap, *parameters), [result], None)


class _Speculating:
    """A target that is a transaction."""

    _holds_only_code = True

    def __init__(
        self, run: Target, transaction: Transaction, exact: Callable[[Ledger, tuple[Any, ...]], Target], reverse: bool
    ) -> None:
        self.run, self.transaction, self.exact, self.reverse = run, transaction, exact, reverse
        self.changed = make_fetcher(transaction.changed)

    def __call__(self, ledger: Ledger, trap: Any, *values: Any) -> Any:
        run = compiler.without_kernels(self.run) if self.transaction.ignores_try and warnings_may_raise() else self.run
        if not self.transaction.is_run_again:
            try:
                return run(ledger, trap, *values)
            except BaseException as error:
                leave_contexts_of(error)
                raise
        [changed] = self.changed(values)
        if not self.reverse:
            changed += tuple(ledger.shadow(array) for array in changed if is_inexact(array))
        is_large = sum(getattr(part, "nbytes", 0) for part in changed) > _LARGE
        ledger.large_saves += is_large
        is_worth_saving = not is_large or ledger.large_saves <= _MOST_LARGE_SAVES
        if is_worth_saving and (outcome := attempted(run, (ledger, trap, *values), changed)):
            return outcome[0]
        return run_target(self.exact(ledger, values), ledger, trap, values[0], values[1:])


@observes
def _exact_target(speculating: _Speculating, ledger: Ledger, values: tuple[Any, ...]) -> Target:
    return speculating.exact(ledger, values)


@composite(_Speculating.__call__)
def _speculating_inside_another(speculating: _Speculating, ledger: Ledger, trap: Any, *values: Any) -> Any:
    return _exact_target(speculating, ledger, values)(ledger, trap, *values)


class Dispatcher:
    """One for each mode and choice of settings."""

    _holds_only_code = True

    def __init__(self, reverse: bool, settings: Settings) -> None:
        self.reverse, self.settings = reverse, settings
        self.variants: Variants[_Compiled] = Variants()

    def new_ledger(self) -> Ledger:
        return Ledger(self, (None, no_pullback) if self.reverse else None)

    def __call__(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], trapped: bool
    ) -> Target:
        if ledger.files:
            flush_files(ledger)
        if ledger.copies and (target := renaming(function, args)):
            return target
        if target := triage(ledger, function, args, keywords, self.reverse):
            if ledger.copies and target is untouched(tuple(keywords), self.reverse):
                ledger.copies.require_unparted(
                    (getattr(function, "__self__", None), *args) if unbound_method(function) else args
                )
            return target
        if is_followed(function):
            return follow(function, tuple(keywords), self.reverse)
        compiled = self._compiled(ledger, (function, *args, *keywords.values()), tuple(keywords), trapped)
        if isinstance(compiled, _Refusal):
            return untouched_or_refused(ledger, function, args, keywords, self.reverse, compiled.obstacle)
        return compiled

    def _compiled(
        self, ledger: Ledger, values: tuple[Any, ...], names: tuple[str, ...], trapped: bool, is_careful: bool = False
    ) -> Target | _Refusal:
        ledger.count_call()
        function = values[0]
        is_access = function is getattr or function is setattr or function is object.__getattribute__
        trims = any_trimmed(values) if TRIMMED else False
        kinks = has_kinks(ledger)
        call = _key(function), trapped, is_careful, names, is_access and values[2], ledger.on_device, trims, kinks
        key: Hashable = (*call, type(function) is types.MethodType and type(function.__self__), *map(type, values[1:]))
        variant = self.variants.find(key, values, ledger)
        is_general = not _has_room_for(ledger, call, key, variant) and _has_general_form(function)
        if is_general:
            if type(function) is types.MethodType:
                return through_function(names)
            variant = self.variants.find(key := (*call, len(values)), values, ledger)
        if variant is None:
            compile_ = functools.partial(self._compile, values, names, ledger, trapped, is_careful, is_general)
            variant = self.variants.add(key, values, ledger, compile_)
        code = variant.code
        if ledger.copies and code.uses and ledger.copies.use(*code.uses(values)) and not is_careful:
            return self._compiled(ledger, values, names, trapped, is_careful=True)
        if not is_general:
            for group in (call, key):
                ledger.versions.setdefault(group, set()).add(id(variant))
            if ledger.routes is not None and not (trims or is_careful or isinstance(code.target, _Refusal)):
                _add_route(ledger, values, names, trapped, variant, self.variants.table.get(key, ()))
        return code.target

    def _compile(
        self,
        values: tuple[Any, ...],
        names: tuple[str, ...],
        ledger: Ledger,
        trapped: bool,
        is_careful: bool,
        is_general: bool,
        reads_arguments: bool,
    ) -> Variant[_Compiled]:
        if ledger.calls == 1:  # the function that a sweep was asked for
            require_unseen_finalisers(values)
        build = functools.partial(_specialise, values, names, ledger, trapped, is_general)
        options = self.settings.for_specialiser(reads_arguments and not is_general, not is_careful)
        typed = compiler.specialise(build, options)
        s = typed.s
        if typed.function is None:
            return Variant(make_guard(s.witnesses.facts), _Compiled(_Refusal(s.obstacle), None, False))
        active = []
        for value, witness in s.witnesses.seen.items():
            if ir_types.is_inexact(value.type) and not value.is_constant:
                s.witnesses.assume(IsActive(witness.path, ledger.is_active(witness.value)))
                active += [value] if ledger.is_active(witness.value) else []
        uses = uses_of(typed.function, s.heap)
        function = without_mark(typed.function) if typed.transaction else typed.function
        function = comparing_after_writes(function) if is_careful and uses.rewritten else function
        stages = compiler.differentiate(function, self.derivative, active, self.settings, True, has_kinks(ledger))
        if not self.settings.is_nested:
            stages = replace(stages, optimised=announcing_stores(stages.optimised))
        target = self.load(stages, active)
        if typed.transaction:
            target = _Speculating(
                target, typed.transaction, functools.partial(self._exact, names, trapped), self.reverse
            )
        fetch = make_fetcher(uses.loaded, uses.written, uses.rewritten) if uses.loaded or uses.written else None
        guard = guard_under_key(s.witnesses, bool(TRIMMED) and any_trimmed(values))
        return Variant(guard, _Compiled(target, fetch, bool(active)))

    def _exact(self, names: tuple[str, ...], trapped: bool, ledger: Ledger, values: tuple[Any, ...]) -> Target:
        """The target for a call whose transaction has failed."""
        compiled = self._compiled(ledger, values, names, trapped, is_careful=True)
        if not isinstance(compiled, _Refusal):
            return compiled
        count = len(values) - len(names)
        keywords = dict(zip(names, values[count:]))
        return untouched_or_refused(ledger, values[0], values[1:count], keywords, self.reverse, compiled.obstacle)

    def derivative(self, function: Function, active: Sequence[Value]) -> Function:
        if self.reverse:
            return pullback_mode(function, active, self.settings.rewinds)
        return forward_mode(function, active)

    def load(self, stages: Stages, active: Sequence[Value]) -> Target:
        function, settings = stages.optimised, self.settings
        is_plain = (
            settings.backend != "native" and not is_for_gpu(function, settings.backend) and not settings.is_nested
        )
        is_small = is_plain and not could_gain(function.body.operations, everything=False)
        return compiler.load(with_shadows_subscripted(function) if is_small else function, settings)


@functools.cache
def _through_rule(names: tuple[str, ...], is_reverse: bool) -> Target:
    def run(ledger: Ledger, trap: Any, callee: Any, *values: Any) -> Any:
        count = len(values) - len(names)
        found = rule_for(callee, values[:count])
        assert found is not None
        rule, function, args = found
        keywords = dict(zip(names, values[count:]))
        if is_reverse:
            return rule.reverse(ledger, function, args, keywords)
        return rule.forward(ledger, function, args, keywords)

    return run


class RuleDispatcher:
    """The dispatcher of one ledger. It looks for a rule first."""

    _holds_only_code = True

    def __init__(self, dispatcher: Dispatcher, is_forward: bool) -> None:
        """`is_forward` is the mode that was asked for, which reverse mode may be standing in for."""
        self.dispatcher, self.is_forward = dispatcher, is_forward
        self.is_opaque = False  # the pullback holds native code or a user's, so it can only be called
        self.undefined: dict[tuple[str, str], None] = {}  # why tangents were set to NaN: causes and remedies

    def __call__(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], trapped: bool
    ) -> Target:
        if rule_for(function, args) is None:
            target = self.dispatcher(ledger, function, args, keywords, trapped)
            self.is_opaque |= type(target) is not types.FunctionType
            return target
        if not call_reaches_active(ledger, (*args, *keywords.values(), function)):
            return untouched(tuple(keywords), self.dispatcher.reverse)
        self.is_opaque, ledger.clean = True, None  # a rule runs plain code on active numbers
        return _through_rule(tuple(keywords), self.dispatcher.reverse)


@observes
def rule_dispatcher_of(ledger: Ledger) -> RuleDispatcher:
    assert isinstance(ledger.dispatcher, RuleDispatcher)
    return ledger.dispatcher


@composite(Ledger.call)
def _call_inside_another(ledger: Ledger, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Without `run_target`, which would cost an outer derivative one more dispatch for each of the inner one's."""
    if function is apply:
        return ledger.call(args[0], *args[1], **args[2])
    return ledger.target(function, args, keywords, False)(ledger, None, function, *args, *keywords.values())


@composite(run_target)
def _run_inside_another(target: Target, ledger: Ledger, trap: Any, function: Any, values: tuple[Any, ...]) -> Any:
    return target(ledger, trap, function, *values)


@functools.cache
def dispatcher_for(reverse: bool, settings: Settings) -> Dispatcher:
    return Dispatcher(reverse, settings)
