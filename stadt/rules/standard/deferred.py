"""Rules that are used only once a call is known to meet an active number.

An ordinary composite also runs on constant data, so it must match the real function on every input.
A deferred one need not: it may cost more, and may refuse at run time. The price is a dispatched call.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from stadt.ops.traits import Trait
from stadt.rules.kinds import Array, Products, composite, elementwise, static
from stadt.rules.objects import CALLERS
from stadt.rules.references import MOVERS, OBSERVERS
from stadt.rules.spelling import shortened
from stadt.runtime.language import refuse
from stadt.runtime.memory import fresh

_F = TypeVar("_F", bound=Callable[..., Any])


class Deferred:
    """Calls `function`. The dispatcher compiles `rule` in its place if an active number is in reach."""

    _is_code = _holds_only_code = True

    def __init__(self, function: Callable[..., Any], rule: Callable[..., Any], pins: bool = False) -> None:
        self.function, self.rule, self.pins = function, rule, pins
        self.__name__ = function.__name__

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.function(*args, **keywords)


def misfit(deferred: Deferred, count: int, names: tuple[str, ...]) -> str:
    """Why the rule cannot take this call, or nothing if it can."""
    try:
        inspect.signature(deferred.rule).bind(*range(count), **dict.fromkeys(names))
    except TypeError as error:
        return f"the derivative rule for {deferred.__name__} does not take this call ({error})"
    return ""


static(misfit)


def _shortest_call(deferred: Deferred, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    call = shortened(deferred.function, args, keywords, lambda value: value, True) or (args, keywords)
    if cause := misfit(deferred, len(call[0]), tuple(call[1])):
        refuse(cause, "Leave that argument out, or keep differentiated values out of this call.")
    return call


MOVERS.add(_shortest_call)


def _call_rule(deferred: Deferred, /, *args: Any, **keywords: Any) -> Any:
    if misfit(deferred, len(args), tuple(keywords)):
        fewer, named = _shortest_call(deferred, args, keywords)
        return deferred(*fewer, **named)
    if not deferred.pins:
        return deferred.rule(*args, **keywords)
    value = plainly(deferred.function, *args, **keywords)
    return matched(deferred.rule(*args, **keywords), value, deferred.__name__)


CALLERS[Deferred] = _call_rule


def _calling(deferred: Deferred) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        return deferred(*args, **keywords)

    return call


def when_active(*functions: Any, samples: Any = (), pins: bool = False) -> Callable[[_F], _F]:
    """Like `composite`, for a rule that is not used on constant data."""

    def register(rule: _F) -> _F:
        for function in functions:
            composite(function, samples=samples)(_calling(Deferred(function, rule, pins)))
        return rule

    return register


def derivative_of(*functions: Any, samples: Any = ()) -> Callable[[_F], _F]:
    """The rule supplies only the derivative. The value, its dtype and any error are the real function's."""
    return when_active(*functions, samples=samples, pins=True)


def _allow(what: str, *values: Any) -> None:
    """Constant values are fine."""


def _forbid(what: str, *values: Any) -> None:
    refuse(
        f"there is no derivative with respect to {what}",
        "Keep differentiated values out of that argument, or register a rule for the function.",
    )


# `require_constant(what, *values)` refuses if one of the values is active.
require_constant = Deferred(_allow, _forbid)


def _no(*values: Any) -> bool:
    return False


def _yes(*values: Any) -> bool:
    return True


# `is_active(*values)` chooses between two ways to the same value, of which one has more derivatives.
is_active = Deferred(_no, _yes)


def plainly(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """The real function's result, which has no derivative if it is new."""
    return function(*args, **keywords)


def held(x: Any) -> Array:
    """An array of the values in `x`, with no derivative."""
    return plainly(np.array, x)


def require_match(equivalent: Array, value: Array, name: str) -> None:
    """A rule that has misread an option, or another version of a library, shows in the value."""
    if np.shape(equivalent) == np.shape(value):
        compared = np.isfinite(equivalent) & np.isfinite(value)
        ours, real = np.asarray(equivalent)[compared], np.asarray(value)[compared]
        if not real.size or np.abs(ours - real).max() <= 1e-3 * np.abs(real).max() + _floor(real.dtype):
            return
    refuse(
        f"the derivative rule for {name} does not reproduce its value for these arguments",
        "Write this step with functions that stadt knows, or keep differentiated values out of it.",
    )


def _floor(dtype: Any) -> float:
    """What rounding may leave of a result that should be zero. An integer has no derivative to get wrong."""
    return float(np.sqrt(np.finfo(dtype).eps)) if dtype.kind in "fc" else np.inf


OBSERVERS.update({plainly: None, require_match: type(None)})


def pinned(equivalent: Array, value: Array) -> Array:
    """`value`, which may be a Python number, with the derivative of `equivalent`."""
    return fresh(value)


@elementwise(pinned, at=None, traits=Trait.BROADCASTS, whole_operand=1)
def _pinned(d: Array, out: Array, equivalent: Array, value: Array) -> Products:
    return d, None


def matched(equivalent: Any, value: Any, name: str) -> Any:
    """`pinned`, for an array or a tuple of them, once the two are seen to agree."""
    if isinstance(value, tuple):
        return tuple([matched(equivalent[k], value[k], name) for k in range(len(value))])
    require_match(equivalent, value, name)
    return pinned(equivalent, value)
