"""Inlines a package's functions on trial. One that leaves calls to run time is better dispatched as a whole.

Each of those calls would cost what the whole does, and the whole may meet no active number and run untouched.
"""

from __future__ import annotations

from types import CodeType
from typing import Any

from stadt.errors import Location
from stadt.frontend.caches.stores import can_hold_caches
from stadt.ir.nodes import Effect, Function
from stadt.runtime.origins import is_fixed_module
from stadt.specialise.context import Context
from stadt.specialise.speculation import calls_on_usual_paths

_BUDGET = 6000  # operations for one call, with all that it calls


def _trial_around(s: Context, location: Location | None) -> Location | None:
    return next((link for link in location.chain() if link in s.trials), None) if location and s.trials else None


def may_try(s: Context, code: CodeType, variables: dict[str, Any]) -> bool:
    """What has rules, as NumPy and pandas do, is compiled only where it meets an active number."""
    if s.location is None or is_fixed_module(variables) or not can_hold_caches(code, variables):
        return False
    site = _trial_around(s, s.location.caller)
    return s.location not in s.options.failed_trials and (site is None or s.emitted - s.trials[site] < _BUDGET)


def begin_trial(s: Context) -> None:
    if s.location and _trial_around(s, s.location.caller) is None:
        s.trials[s.location] = s.emitted


def failed_trials(s: Context, function: Function) -> frozenset[Location]:
    calls = calls_on_usual_paths(function.body.operations) if s.trials else ()
    lines = (call.location for call in calls if call.effect is Effect.UNKNOWN)
    return frozenset(filter(None, (_trial_around(s, line.caller) for line in lines if line)))
