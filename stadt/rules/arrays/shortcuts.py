"""Refuses a shortcut that a library takes at one value of a differentiated number, and lets rules go round one."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.kinds import composite
from stadt.rules.standard.deferred import is_active
from stadt.runtime.language import refuse
from stadt.runtime.marks import compared_exactly


@composite(compared_exactly)
def require_no_shortcut(name: str, parameter: Any, other: Any) -> None:
    is_number = isinstance(parameter, (float, np.floating, np.ndarray)) and np.ndim(parameter) == 0
    if is_number and np.ndim(other) == 0 and parameter == other and is_active(parameter, other):
        refuse(
            f"the library takes a shortcut where {name} is exactly {other}, which would lose the slope in {name}",
            "Move it a little off that value, or write the formula out.",
        )


def without_rule(function: Any) -> Callable[..., Any]:
    """A copy of a library's function, which is compiled from its source even when the original has a rule."""
    function = getattr(function, "_implementation", function)
    code, variables = function.__code__, function.__globals__
    copy = types.FunctionType(code, variables, function.__name__, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
