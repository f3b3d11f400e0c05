"""The functions that Jacobians, Hessian products and `vmap` return: a function and a recipe."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, TypeVar

from stadt.driver.arguments import moves
from stadt.driver.derivative import entry_point
from stadt.driver.settings import Settings
from stadt.specialise.witnesses import python_function

Keywords = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """What to do with a function. `run` is its meaning, in Python that an outer derivative can compile."""

    name: str
    settings: Settings
    _is_code = _holds_only_code = True

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        raise NotImplementedError


_R = TypeVar("_R", bound=Recipe)


@functools.cache
def _first_equal(recipe: Any) -> Any:
    return recipe


def shared(recipe: _R) -> _R:
    """One object for equal recipes, since compiled code tells them apart by identity."""
    found: _R = _first_equal(recipe)
    return found


class Transformed:
    """It pickles as its function and recipe."""

    def __init__(self, function: Any, recipe: Recipe) -> None:
        self.__wrapped__, self._target, self._recipe = function, python_function(function), shared(recipe)
        self.__name__ = f"{recipe.name}_{getattr(function, '__name__', type(function).__name__)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Transformed, (self.__wrapped__, self._recipe)

    def __repr__(self) -> str:
        return f"<stadt function {self.__name__}>"

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return _run(self._target, self._recipe, args, keywords)


moves(Transformed)


@entry_point
def _run(function: Any, recipe: Recipe, args: tuple[Any, ...], keywords: Keywords) -> Any:
    return recipe.run(function, args, keywords)
