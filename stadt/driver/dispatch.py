"""Run-time dispatch: a call whose types were unknown is compiled for the types that it has now."""

from __future__ import annotations

import functools
import gc
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stadt import rules
from stadt.analysis.finalisers import require_unseen_finalisers
from stadt.autodiff.forward import forward_mode
from stadt.autodiff.reverse import pullback_mode
from stadt.driver import compiler
from stadt.driver.compiler import Stages
from stadt.driver.copying import renaming
from stadt.driver.guards import Fetcher, make_fetcher, make_guard
from stadt.driver.settings import Settings
from stadt.driver.triage import triage, untouched, untouched_or_refused
from stadt.driver.variants import Variant, Variants
from stadt.errors import StadtError
from stadt.ir import types as ir_types
from stadt.ir.nodes import Function, Value
from stadt.ir.printer import describe_object
from stadt.passes.originals import comparing_after_writes
from stadt.rules.arrays.trimming import TRIMMED, any_trimmed
from stadt.rules.kinds import composite
from stadt.rules.references import observes, unbound_method
from stadt.runtime.c_stack import require_c_stack
from stadt.runtime.contexts import leave_contexts_of
from stadt.runtime.files import flush_files
from stadt.runtime.introspection import has_name, is_instance
from stadt.runtime.language import apply
from stadt.runtime.ledger import Ledger, Target, is_inexact, no_pullback, run_target
from stadt.runtime.reach import reaches_active
from stadt.runtime.stack import room
from stadt.runtime.transactions import attempted, warnings_may_raise
from stadt.specialise.calls.custom_rules import rule_for
from stadt.specialise.context import Frame
from stadt.specialise.control.outlining import Outlined
from stadt.specialise.heap.facts import IsActive
from stadt.specialise.heap.uses import uses_of
from stadt.specialise.heap.witnesses import is_code, python_function
from stadt.specialise.specialiser import Specialiser
from stadt.specialise.speculation import Transaction, without_mark

_LARGE, _MOST_LARGE_SAVES = 1 << 17, 8  # a short loop over a large array, run often, would not repay saving that
_CALLS_BETWEEN_CHECKS, _CALLS_BETWEEN_RAISES = 8, 512  # of the C stack, and of the recursion limit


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


def _specialise(
    values: tuple[Any, ...], names: tuple[str, ...], ledger: Ledger, trapped: bool, s: Specialiser
) -> Function | None:
    s.ledger = ledger
    parameters, (callee, *args) = zip(
        *(s.witnesses.argument(k, v, "a" if k else "function") for k, v in enumerate(values))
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
        compiled = self._compiled(ledger, (function, *args, *keywords.values()), tuple(keywords), trapped)
        if isinstance(compiled, _Refusal):
            return untouched_or_refused(ledger, function, args, keywords, self.reverse, compiled.obstacle)
        return compiled

    def _compiled(
        self, ledger: Ledger, values: tuple[Any, ...], names: tuple[str, ...], trapped: bool, is_careful: bool = False
    ) -> Target | _Refusal:
        ledger.calls += 1
        if not ledger.calls % _CALLS_BETWEEN_CHECKS:
            require_c_stack()
            if not ledger.calls % _CALLS_BETWEEN_RAISES:
                room.keep_ahead()
        function = values[0]
        is_access = function is getattr or function is setattr or function is object.__getattribute__
        trims = any_trimmed(values) if TRIMMED else False
        key = (
            _key(function),
            trapped,
            is_careful,
            names,
            is_access and values[2],
            ledger.on_device,
            trims,
            *map(type, values[1:]),
        )
        if (variant := self.variants.find(key, values, ledger)) is None:
            compile_ = functools.partial(self._compile, values, names, ledger, trapped, is_careful)
            variant = self.variants.add(key, values, ledger, compile_)
        if ledger.copies and variant.code.uses and ledger.copies.use(*variant.code.uses(values)) and not is_careful:
            return self._compiled(ledger, values, names, trapped, is_careful=True)
        return variant.code.target

    def _compile(
        self,
        values: tuple[Any, ...],
        names: tuple[str, ...],
        ledger: Ledger,
        trapped: bool,
        is_careful: bool,
        reads_arguments: bool,
    ) -> Variant[_Compiled]:
        if ledger.calls == 1:  # the function that a sweep was asked for
            require_unseen_finalisers(values)
        build = functools.partial(_specialise, values, names, ledger, trapped)
        typed = compiler.specialise(build, self.settings.for_specialiser(reads_arguments, not is_careful))
        s = typed.s
        if typed.function is None:
            return Variant(make_guard(s.witnesses.facts), _Compiled(_Refusal(s.obstacle), None))
        active = []
        for value, witness in s.witnesses.seen.items():
            if ir_types.is_inexact(value.type) and not value.is_constant:
                s.witnesses.assume(IsActive(witness.path, ledger.is_active(witness.value)))
                active += [value] if ledger.is_active(witness.value) else []
        derivative = functools.partial(self.derivative, active=active)
        uses = uses_of(typed.function, s.heap)
        function = without_mark(typed.function) if typed.transaction else typed.function
        function = comparing_after_writes(function) if is_careful and uses.rewritten else function
        target = self.load(compiler.differentiate(function, derivative, self.settings, outlives=True), active)
        if typed.transaction:
            target = _Speculating(
                target, typed.transaction, functools.partial(self._exact, names, trapped), self.reverse
            )
        fetch = make_fetcher(uses.loaded, uses.written, uses.rewritten) if uses.loaded or uses.written else None
        return Variant(make_guard(s.witnesses.facts), _Compiled(target, fetch))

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
        return compiler.load(stages.optimised, self.settings)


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
        if not reaches_active(ledger, (*args, *keywords.values(), function)):
            return untouched(tuple(keywords), self.dispatcher.reverse)
        self.is_opaque = True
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
