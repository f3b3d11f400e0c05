"""Forward and reverse sweeps over any arguments and any result, with every derivative in the ledger."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stadt.driver.arguments import Trees, put_together, with_own_integers
from stadt.driver.copying import attach, call_on, copies_of, relink
from stadt.driver.dispatch import RuleDispatcher, dispatcher_for, rule_dispatcher_of
from stadt.driver.settings import Settings
from stadt.errors import StadtError
from stadt.rules.kinds import composite
from stadt.rules.references import observes
from stadt.runtime.clean import CleanSet
from stadt.runtime.devices import beside, is_array, on_same_device, outline
from stadt.runtime.generators import last_missed_cleanup, require_cleanups_since
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import fresh
from stadt.runtime.non_finite import require_finite
from stadt.runtime.opaque_results import opaque_parts, require_unasked
from stadt.runtime.shadows import accumulate
from stadt.runtime.structure import flatten, matching_leaves, unflatten
from stadt.runtime.undetermined import require_determined

observes(require_determined)
observes(opaque_parts)
observes(require_unasked)


def is_nested() -> bool:
    """Whether the caller is being compiled by another derivative."""
    return False


@composite(is_nested)
def _when_compiled() -> bool:
    return True


@observes
def new_ledger(reverse: bool, settings: Settings, nested: bool, stands_in_for_forward: bool = False) -> Ledger:
    dispatcher = dispatcher_for(reverse, replace(settings, is_nested=True) if nested else settings)
    ledger = dispatcher.new_ledger()
    ledger.dispatcher = RuleDispatcher(dispatcher, stands_in_for_forward or not reverse)
    if not (nested or settings.is_nested):  # an outer derivative goes to the dispatcher for each call
        ledger.routes, ledger.clean, ledger.stores.is_complete = {}, CleanSet(), True
    return ledger


@observes
def require_fit(derivative: Any, shadow: Any, what: str) -> None:
    given = np.asarray(outline(derivative))
    if given.shape != shadow.shape or given.dtype.kind not in ("biufc" if shadow.dtype.kind == "c" else "biuf"):
        raise StadtError(
            f"the {what} is {given.dtype} of shape {given.shape}, "
            f"but its value is {shadow.dtype} of shape {shadow.shape}",
            f"Give each {what} the shape of its value, or None for zero.",
        )
    if given.ndim and not on_same_device(derivative, shadow):
        raise StadtError(
            f"the {what} and its value are on different devices", "Move one, with stadt.tree.to_gpu or to_cpu."
        )


@observes
def _checks_finite(ledger: Ledger) -> bool:
    return rule_dispatcher_of(ledger).dispatcher.settings.check_finite


@observes
def require_defined(ledger: Ledger, tangents: list[Any]) -> None:
    reasons = rule_dispatcher_of(ledger).undefined
    if reasons and any(np.isnan(tangent).any() for tangent in tangents):
        causes: dict[str, str] = {}  # by remedy. Those that share one differ only in the name at their end.
        for cause, remedy in reasons:
            causes[remedy] = f"{causes[remedy]} or {cause.rpartition(': ')[2]}" if remedy in causes else cause
        raise StadtError("; or ".join(causes.values()), "\n".join(causes))


def add_to(shadows: Sequence[Any], derivatives: Sequence[Any], what: str) -> None:
    for shadow, derivative in zip(shadows, derivatives):
        if derivative is not None:
            require_fit(derivative, shadow, what)
            accumulate(shadow, beside(derivative if is_array(derivative) else np.asarray(derivative), shadow))


def read_shadow(shadow: Any, like: Any) -> Any:
    return np.copy(shadow) if is_array(like) else type(like)(shadow[()])


def _call(
    ledger: Ledger, function: Any, trees: Trees, leaves: list[Any], values: Sequence[Any], keywords: Sequence[str]
) -> Any:
    own = with_own_integers(trees)
    arguments = put_together(own, leaves, values)
    relink(trees, values, leaves, arguments)
    copies = copies_of(trees, values, [*leaves, *own.fixed], arguments)
    attach(ledger, copies)
    return call_on(copies, _dispatch, [ledger, function, arguments, keywords])


def _dispatch(ledger: Ledger, function: Any, arguments: list[Any], keywords: Sequence[str]) -> Any:
    count, missed = len(arguments) - len(keywords), last_missed_cleanup()
    result = ledger.call(function, *arguments[:count], **dict(zip(keywords, arguments[count:])))
    require_cleanups_since(missed)
    return result


def forward_sweep(
    function: Any,
    trees: Trees,
    values: Sequence[Any],
    tangents: Sequence[Any],
    keywords: Sequence[str],
    settings: Settings,
) -> tuple[Any, Any]:
    ledger = new_ledger(False, settings, is_nested())
    leaves = [fresh(leaf) for leaf in trees.leaves]
    given = [
        part
        for k, skeleton in zip(trees.positions, trees.skeletons)
        for part in matching_leaves(skeleton, tangents[k], "tangent")
    ]
    shadows = [None if tangent is None else ledger.activate(leaf) for leaf, tangent in zip(leaves, given)]
    add_to(shadows, given, "tangent")
    value = _call(ledger, function, trees, leaves, values, keywords)
    skeleton, results, fixed = flatten(value, True)
    if fixed:
        require_unasked(opaque_parts(ledger, value))
    found = [ledger.shadow(result) for result in results]
    require_defined(ledger, found)
    require_determined(found)
    if settings.check_finite:
        require_finite(results, "value")
        require_finite(found, "tangent")
    return value, unflatten(skeleton, [read_shadow(shadow, result) for shadow, result in zip(found, results)])


def reverse_sweep(
    function: Any, trees: Trees, values: Sequence[Any], keywords: Sequence[str], settings: Settings
) -> tuple[Any, Callable[[Any], list[Any]]]:
    """The value, and a function from its cotangent to the gradient of each leaf."""
    return sweep_with(new_ledger(True, settings, is_nested()), function, trees, values, keywords)


def sweep_with(
    ledger: Ledger, function: Any, trees: Trees, values: Sequence[Any], keywords: Sequence[str]
) -> tuple[Any, Callable[[Any], list[Any]]]:
    leaves = [fresh(leaf) for leaf in trees.leaves]
    shadows = [ledger.activate(leaf) for leaf in leaves]
    value, pull = _call(ledger, function, trees, leaves, values, keywords)
    skeleton, results, fixed = flatten(value, True)
    hidden = opaque_parts(ledger, value) if fixed else None
    result_shadows = [ledger.shadow(result) for result in results]
    checks_finite = _checks_finite(ledger)

    def pullback(cotangent: Any) -> list[Any]:
        require_unasked(hidden, cotangent)
        for shadow in ledger.every_shadow():
            shadow[...] = 0
        given = matching_leaves(skeleton, cotangent, "cotangent")
        add_to(result_shadows, given, "cotangent")
        if checks_finite:
            require_finite([result for result, part in zip(results, given) if part is not None], "value")
        with np.errstate(all="ignore"):  # NaNs from discarded elements are made, and then dropped
            pull()
        if checks_finite:
            require_finite(shadows, "gradient")
        return [read_shadow(shadow, leaf) for shadow, leaf in zip(shadows, leaves)]

    return value, pullback
