"""The rule for a call that reads its caller's variables, some of which are differentiated."""

from __future__ import annotations

from typing import Any

from stadt.rules.references import moves, observes
from stadt.rules.standard.deferred import is_active, when_active
from stadt.runtime.frames import WORD, FromFrame, with_frame
from stadt.runtime.language import Namespace

moves(FromFrame)


@observes
def _visible(text: str, namespace: Namespace, variables: dict[str, Any]) -> list[tuple[str, Any]]:
    """The caller's variables, and those of its globals that `text` names."""
    named = {name: vars(namespace)[name] for name in WORD.findall(text) if name in vars(namespace)}
    return [*(named | variables).items()]


@when_active(with_frame)
def withholding(function: Any, namespace: Namespace, variables: dict[str, Any], text: str, *arguments: Any) -> Any:
    """A call that is itself given an active number is compiled as any other."""
    if is_active(function, *arguments):
        return function
    withheld = [name for name, value in _visible(text, namespace, variables) if is_active(value)]
    return FromFrame(function, namespace, variables, withheld)
