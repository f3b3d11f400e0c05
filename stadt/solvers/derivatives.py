"""The derivatives that a solver's rule takes of the user's function. They are called too briefly for kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from stadt.driver.settings import Settings
from stadt.rules.references import moves, observes
from stadt.transforms.derivative import Derivative
from stadt.transforms.nesting import dissolves
from stadt.transforms.products import Tangent
from stadt.transforms.pullbacks import with_pullback
from stadt.transforms.transformed import Transformed


@observes
def _settings() -> Settings:
    return Settings(backend="numpy")


@moves
def _gradient_of(function: Callable[..., Any]) -> Derivative:
    return Derivative(function, 0, False, False, _settings())


@moves
def _tangent_of(function: Callable[[Any], Any]) -> Transformed:
    return Transformed(function, Tangent("jvp", _settings()))


dissolves(_gradient_of, _tangent_of)


def value_and_pullback(function: Callable[[Any], Any], x: Any) -> tuple[Any, Callable[[Any], Any]]:
    return with_pullback(function, (x,), {}, 0, _settings())


def gradient_at(function: Callable[..., Any], x: Any, *args: Any) -> Any:
    return _gradient_of(function)(x, *args)


def tangent_at(function: Callable[[Any], Any], x: Any, direction: Any) -> Any:
    return _tangent_of(function)((x,), (direction,))[1]
