"""The rule for a call that reads its caller's variables, some of which are differentiated."""

from __future__ import annotations

from typing import Any

from stadt.rules.references import moves, observes
from stadt.rules.standard.deferred import is_active, when_active
from stadt.runtime.frames import FromFrame, chosen_callee, visible_variables

moves(FromFrame)
observes(visible_variables)


@when_active(chosen_callee)
def withholding(caller: FromFrame, visible: list[tuple[str, Any]], function: Any, *arguments: Any) -> Any:
    """A call that is itself given an active number is compiled as any other."""
    if is_active(function, *arguments):
        return function
    caller.withheld = [name for name, value in visible if is_active(value)]
    return caller
