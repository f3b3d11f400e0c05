"""The shortest spelling of a call, so that a rule need not list the arguments that change nothing."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")
_Parameter = inspect.Parameter


@functools.cache
def _parameters(function: Any) -> Mapping[str, _Parameter]:
    """Empty for a compiled function that does not publish them."""
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def _is_idle(parameter: _Parameter, value: Any, may_spare_inputs: bool) -> bool:
    if parameter.name.startswith("overwrite_"):  # it permits a function to spoil its input, and promises nothing
        return may_spare_inputs or value is False
    if parameter.name == "device" and type(value) is str:
        return value == "cpu"
    is_same_literal = type(value) is type(parameter.default) and type(value) in (str, int, float)
    return value is parameter.default or (is_same_literal and value == parameter.default)


def shortened(
    function: Any, args: Sequence[_T], keywords: Mapping[str, _T], value_of: Callable[[_T], Any], is_active: bool
) -> tuple[list[_T], dict[str, _T]] | None:
    """The same call without the arguments that restate a default, and with only the required ones by position.

    None if it is spelt so already, or is not a valid call. `value_of` gives an argument's value where that is known.
    """
    parameters = _parameters(function)
    places = [name for name, p in parameters.items() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    has_star = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())
    given = {} if has_star else dict(zip(places, args))
    if (len(args) > len(places) and not has_star) or not given.keys().isdisjoint(keywords):
        return None
    named = {
        name: argument
        for name, argument in {**given, **keywords}.items()
        if name not in parameters
        or parameters[name].default is _Parameter.empty
        or not _is_idle(parameters[name], value_of(argument), is_active)
    }
    leading = list(args) if has_star else []
    for name in [] if has_star else places:
        is_optional = parameters[name].default is not _Parameter.empty
        if name not in named or (is_optional and parameters[name].kind is not _Parameter.POSITIONAL_ONLY):
            break
        leading.append(named.pop(name))
    return None if len(leading) == len(args) and named.keys() == keywords.keys() else (leading, named)
