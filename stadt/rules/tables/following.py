"""The target of a dispatched call of pandas or xarray that meets an active number."""

from __future__ import annotations

import functools
import importlib
import sys
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from stadt.rules.references import observes
from stadt.rules.tables.calls import HANDLERS, WRAPPERS, Call, Rewrite
from stadt.rules.tables.leaves import Label, Tree
from stadt.rules.tables.moving import if_discrete
from stadt.rules.tables.plans import Plan
from stadt.runtime.ledger import Ledger, Target, no_pullback
from stadt.runtime.process import uninterrupted
from stadt.runtime.tables import LIBRARIES, is_table_code

observes(Plan.settle)
observes(Plan.finish)


def is_followed(function: Any) -> bool:
    """Whether `function` is left to `follow`, and is never compiled."""
    function = function.__func__ if type(function) is MethodType else function
    is_own = type(function) is FunctionType and (function in WRAPPERS or function is _planned)
    return is_own or is_table_code(function)


@functools.cache
def _load_methods(library: str) -> None:
    uninterrupted(functools.partial(importlib.import_module, f"{__package__}.{library}_methods"))


def _require_constant_labels(call: Call, values: tuple[Any, ...]) -> None:
    """They may view an array that has been written since."""
    labels = (leaf.value for leaf in Tree(values).leaves if type(leaf) is Label)
    arrays = (np.asarray(label) for label in labels if hasattr(label, "dtype") and label.dtype.kind in "fc")
    if any(map(call.is_active, arrays)):
        raise call.refusal("they have been written to the array that its labels view", "Make the labels from a copy.")


def _planned(ledgers: tuple[Ledger, ...], function: Any, values: tuple[Any, ...], names: tuple[str, ...]) -> Any:
    for library in filter(sys.modules.__contains__, LIBRARIES):
        _load_methods(library)
    if type(function) is MethodType:
        function, values = function.__func__, (function.__self__, *values)
    count = len(values) - len(names)
    call = Call(function, values[:count], dict(zip(names, values[count:])), ledgers)
    if any(ledger.stores.has_overwritten(ledger.is_active) or not ledger.stores.is_complete for ledger in ledgers):
        _require_constant_labels(call, values)
    return HANDLERS.get(function, if_discrete)(call)


def _carry_out(ledger: Ledger, steps: list[tuple[Any, ...]], pullbacks: list[Any] | None) -> list[Any]:
    results = []
    for step in steps:
        outcome = ledger.call(*step)
        results.append(outcome if pullbacks is None else outcome[0])
        if pullbacks is not None:
            pullbacks.append(outcome[1])
    return results


@functools.cache
def _following(names: tuple[str, ...], reverse: bool) -> Target:
    def run(ledger: Ledger, trap: Any, function: Any, *values: Any) -> Any:
        plan = _planned((ledger,), function, values, names)
        if type(plan) is Rewrite:
            return ledger.call(*plan.values) if trap is None else ledger.attempt(trap, *plan.values)
        pullbacks: list[Any] = []
        with np.errstate(all="ignore"):  # the library has given its own warnings
            _carry_out(ledger, plan.formulas, pullbacks if reverse else None)
            plan.settle()
            result = plan.finish(_carry_out(ledger, plan.deliveries, pullbacks if reverse else None))

        def pull() -> None:
            for pullback in pullbacks[::-1]:
                pullback()

        return (result, pull) if reverse else result

    return run


@functools.cache
def _planning_for_both(reverse: bool) -> Target:
    """An enclosing derivative meets the planning as a call. One plan must serve the active numbers of each."""

    def run(ledger: Ledger, trap: Any, function: Any, ledgers: tuple[Ledger, ...], *rest: Any) -> Any:
        plan = _planned((*ledgers, ledger), *rest)
        return (plan, no_pullback) if reverse else plan

    return run


def follow(function: Any, names: tuple[str, ...], reverse: bool) -> Target:
    return _planning_for_both(reverse) if function is _planned else _following(names, reverse)
