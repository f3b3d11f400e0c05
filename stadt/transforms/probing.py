"""Probes: trial runs of a function in forward mode, on a ledger of their own, that note each switch they pass.

An adaptive solver's rule learns from them where the derivative needs care. They have a dispatcher to themselves,
so no other compiled code takes notes. To an outer derivative a note only moves references, so the operands in it
keep their derivatives.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, cast

import numpy as np

from stadt import rules
from stadt.autodiff.forward import forward_mode
from stadt.autodiff.sweep import is_complex
from stadt.driver.dispatch import Dispatcher, RuleDispatcher, dispatcher_for, rule_dispatcher_of
from stadt.driver.settings import Settings
from stadt.driver.triage import untouched
from stadt.ir import types
from stadt.ir.nodes import NONE, Call, Effect, Function, Operation, Value, constant
from stadt.ir.traverse import rewrite, substitute
from stadt.ops.record import op_for
from stadt.ops.traits import Switching, Trait
from stadt.rules import elementwise, kinds
from stadt.rules.kinds import Linear
from stadt.rules.levels import CAUGHT, TRUNCATION, WITHOUT_LEVELS
from stadt.rules.references import moves, observes, unbound_method
from stadt.rules.standard import deferred
from stadt.rules.stopping import detached
from stadt.rules.switches import BRANCH_CUT
from stadt.runtime import traps
from stadt.runtime.ledger import Ledger, Target, no_pullback
from stadt.runtime.memory import fresh
from stadt.runtime.origins import users_lines
from stadt.runtime.shadows import snapshot
from stadt.specialise.calls.custom_rules import Rule, set_rule

_SETTINGS = Settings(backend="numpy", allows_transactions=False)  # too brief for kernels, and notes are effects
_PLAINLY = (deferred.plainly, elementwise.plainly, elementwise.plainly_untyped)


class Site:
    """One operation of a program, at which it may switch."""

    _is_code = _holds_only_code = True
    __name__ = "site"

    def __init__(self, switching: Switching) -> None:
        self.switching = switching


@functools.lru_cache(maxsize=1 << 16)
def _site(switching: Switching, *place: Any) -> Site:
    """The same for each variant of a function that is compiled."""
    return Site(switching)


class NotingLedger(Ledger):
    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher, None)
        self.notes: list[tuple[Site, tuple[Any, ...]]] = []
        self.has_solved = False  # whether it has run a solver's rule


@moves
def note(ledger: NotingLedger, site: Site, *operands: Any) -> None:
    ledger.notes.append((site, operands))


_kept: ContextVar[tuple[dict[Any, Any], collections.Counter[str]] | None] = ContextVar("kept", default=None)


@contextlib.contextmanager
def keeping_stopped(values: dict[Any, Any]) -> Iterator[None]:
    """In the probes that run meanwhile, each `stop_gradient` gives what it first gave under these `values`."""
    token = _kept.set((values, collections.Counter()))
    try:
        yield
    finally:
        _kept.reset(token)


def _stopped(value: Any, place: str) -> Any:
    if (kept := _kept.get()) is None:
        return fresh(value)
    values, passed = kept
    passed[place] += 1
    return fresh(values.setdefault((place, passed[place], type(value), np.shape(value)), fresh(value)))


kinds.constant(_stopped)


def _switching(function: Any, keywords: Sequence[str] = ()) -> Switching | None:
    found = op_for(function).switching
    return WITHOUT_LEVELS if found and "atol" in keywords[:1] else found  # levels take their arguments by position


def switch_in(call: Call) -> tuple[Switching | None, Sequence[Value]]:
    first, *rest = call.arguments or (NONE,)
    if any(map(call.callee.holds, _PLAINLY)):
        declared = _switching(first.constant) if first.is_constant else None
        return (declared, rest) if declared else (WITHOUT_LEVELS, [call.result, *rest])
    if call.function is traps.sprung:
        return CAUGHT, [call.result]
    if call.effect is Effect.UNKNOWN:  # the dispatcher sees it
        return None, ()
    is_cast = isinstance(call.op.rule, Linear)
    if is_cast and types.is_inexact(first.type) and types.is_numeric(call.result.type):
        return TRUNCATION if types.dtype_of(call.result.type).kind in "iu" else None, [first]
    if call.has(Trait.BRANCH_CUT) and types.is_numeric(first.type) and is_complex(first):
        return BRANCH_CUT, [first]
    switching = _switching(call.function, call.keywords)
    return switching, (call.result, *call.arguments) if switching is WITHOUT_LEVELS else call.arguments


def _with_notes(function: Function, ledger: Value) -> Function:
    def noted(operation: Operation) -> list[Operation]:
        if not isinstance(operation, Call) or operation.result.is_undefined:
            return [operation]
        if operation.function is detached:
            arguments = (*operation.arguments, constant(str(operation.location)))
            return [replace(operation, callee=constant(_stopped), arguments=arguments)]
        switching, operands = switch_in(operation)
        may_vary = (not v.is_constant and (types.is_inexact(v.type) or not types.is_numeric(v.type)) for v in operands)
        if switching is None or not (switching is CAUGHT or any(may_vary)):
            return [operation]
        where = operation.location
        copies = {
            value: Call((Value(value.type),), constant(np.copy), (value,), (), Effect.PURE, where)
            for value in operands
            if isinstance(value.type, types.Array)
        }
        lines = [*(where.chain()[:1] if where else ()), *users_lines(where)[:1]]
        site = constant(_site(switching, *((line.file, line.line, line.columns) for line in lines)))
        kept = [copies[value].result if value in copies else value for value in operands]
        taking = Call((Value(NONE.type),), constant(note), (ledger, site, *kept), (), Effect.MOVE, where)
        return [operation, *copies.values(), taking]

    return rewrite(function, noted)


@functools.cache
def _untouched_but_noted(names: tuple[str, ...], site: Site, skipped: int, is_bound: bool) -> Target:
    plain = untouched(names, False)

    def run(ledger: NotingLedger, trap: Any, function: Any, *args: Any) -> Any:
        result = plain(ledger, trap, function, *args)
        operands = (function.__self__, *args) if is_bound else args[skipped:]
        operands = (result, *operands) if site.switching is WITHOUT_LEVELS else operands
        note(ledger, site, *[ledger.call(snapshot, x) if type(x) is np.ndarray else x for x in operands])
        return result

    return run


class _NotingDispatcher(Dispatcher):
    def __call__(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], trapped: bool
    ) -> Target:
        target, names = super().__call__(ledger, function, args, keywords, trapped), tuple(keywords)
        if type(function) is deferred.Deferred and rules.is_solver_file(function.rule.__code__.co_filename):
            cast(NotingLedger, ledger).has_solved = True
        if target is not untouched(names, False):
            return target
        skipped, unbound = int(any(function is plainly for plainly in _PLAINLY)), unbound_method(function)
        switching = (_switching(args[0]) or WITHOUT_LEVELS) if skipped else _switching(unbound or function, names)
        return _untouched_but_noted(names, _site(switching), skipped, bool(unbound)) if switching else target

    def derivative(self, function: Function, active: Sequence[Value]) -> Function:
        stand_in = Value(types.Instance(NotingLedger))
        body = replace(function.body, parameters=(stand_in, *function.body.parameters))
        forward = forward_mode(_with_notes(replace(function, body=body), stand_in), active)
        ledger, _, *parameters = forward.body.parameters
        body = substitute(forward.body, {stand_in: ledger})
        return replace(forward, body=replace(body, parameters=(ledger, *parameters)))


_NOTING = _NotingDispatcher(False, _SETTINGS)


@observes
def probe_ledger(takes_notes: bool) -> NotingLedger:
    """A new ledger of forward mode. Its `notes` are the site and the operands of each switch that was passed."""
    return NotingLedger(RuleDispatcher(_NOTING if takes_notes else dispatcher_for(False, _SETTINGS), True))


def enclosing_ledgers(*values: Any) -> tuple[tuple[Ledger, bool], ...]:
    """The ledger of each derivative being taken that `values` matter to, and whether it holds tangents."""
    return ()


@observes
def _described(ledger: Ledger) -> tuple[Ledger, bool]:
    return ledger, not rule_dispatcher_of(ledger).dispatcher.reverse


class _Enclosing(Rule):
    """Each derivative adds its own ledger, and asks the one around it."""

    def forward(self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return _described(ledger), *enclosing_ledgers(*args)

    def reverse(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, Callable[[], None]]:
        return self.forward(ledger, function, args, keywords), no_pullback


set_rule(enclosing_ledgers, _Enclosing())
