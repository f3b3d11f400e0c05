"""Inlines a package's functions on trial. One that leaves calls to run time is better dispatched as a whole.

Each of those calls would cost what the whole does, and the whole may meet no active number and run untouched.
"""

from __future__ import annotations

import dis
from types import CodeType
from typing import Any

from stadt.errors import Location
from stadt.frontend.caches.stores import can_hold_caches
from stadt.ir.nodes import Effect, Function
from stadt.runtime.origins import is_fixed_module
from stadt.specialise.context import Context, Trial
from stadt.specialise.speculation import calls_on_usual_paths

_RETURNS = frozenset(code for name, code in dis.opmap.items() if name.startswith("RETURN_"))
_BUDGET = 6000  # operations for one call, with all that it calls


def _trial_around(s: Context, location: Location | None) -> Location | None:
    return next((link for link in location.chain() if link in s.trials), None) if location and s.trials else None


def may_try(s: Context, code: CodeType, variables: dict[str, Any]) -> bool:
    """What has rules, as NumPy and pandas do, is compiled only where it meets an active number."""
    if s.location is None or is_fixed_module(variables) or not can_hold_caches(code, variables):
        return False
    if s.location in s.options.failed_trials:
        return False
    if (site := _trial_around(s, s.location.caller)) is None:
        return True
    trial = s.trials[site]
    return s.emitted - trial.emitted < _BUDGET and not (_can_return(code) and _has_dispatched(s, trial))


def _can_return(code: CodeType) -> bool:
    """One that only raises shows that its path is cold."""
    return not _RETURNS.isdisjoint(code.co_code[::2])


def _has_dispatched(s: Context, trial: Trial) -> bool:
    """Then the trial fails unless this path raises, so more inlining would be wasted."""
    scopes = enumerate(s.scopes[trial.depth :])
    parts = (scope.operations[0 if inner else trial.position :] for inner, scope in scopes)
    return any(call.effect is Effect.UNKNOWN for part in parts for call in calls_on_usual_paths(part))


def begin_trial(s: Context) -> None:
    if s.location and _trial_around(s, s.location.caller) is None:
        s.trials[s.location] = Trial(s.emitted, len(s.scopes) - 1, len(s.scope.operations))


def failed_trials(s: Context, function: Function) -> frozenset[Location]:
    calls = calls_on_usual_paths(function.body.operations) if s.trials else ()
    lines = (call.location for call in calls if call.effect is Effect.UNKNOWN)
    return frozenset(filter(None, (_trial_around(s, line.caller) for line in lines if line)))
