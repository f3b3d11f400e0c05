"""Functions of stadt's own that the specialiser expands. Each carries its expansion, so there is no table of them."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from stadt.ir.nodes import Value

Expansion = Callable[..., Value | None]
_E = TypeVar("_E", bound=Expansion)


def expands(*functions: Any) -> Callable[[_E], _E]:
    """The expansion takes the specialiser and the call's arguments. It returns None to have the call compiled."""

    def attach(expansion: _E) -> _E:
        for function in functions:
            function._stadt_expansion = function, expansion
        return expansion

    return attach


def expansion_of(function: Any) -> Expansion | None:
    """`functools.wraps` copies attributes, so the one that is found must name this very function."""
    owner, expansion = (
        getattr(function, "_stadt_expansion", (None, None)) if type(function) is FunctionType else (None, None)
    )
    return expansion if owner is function else None
