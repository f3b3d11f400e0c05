"""The functions that Jacobians, Hessian products, `vmap` and `checkpoint` return: a function and a recipe.

A call is staged into one compiled function if it can be, and otherwise runs as its recipe says.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from stadt.analysis.flow import uses_stacks
from stadt.driver import compiler
from stadt.driver.arguments import location_of
from stadt.driver.guards import Guard, make_guard
from stadt.driver.settings import Settings
from stadt.driver.variants import Variant, Variants, code_of, variants_for
from stadt.ir.nodes import Function, Value
from stadt.passes.pipelines import optimise
from stadt.passes.segmenting import without_marks
from stadt.passes.unread import drop_unread_writes
from stadt.rules.kinds import composite
from stadt.rules.references import moves
from stadt.runtime.introspection import name_of
from stadt.runtime.stack import room
from stadt.specialise.builder import Keywords as NamedValues
from stadt.specialise.context import Options
from stadt.specialise.heap.witnesses import python_function
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.reporting import report
from stadt.transforms.staging import tentatively

Keywords = dict[str, Any]
Run = Callable[..., Any] | None  # a staged call, if it could be staged
_MOST_MISSES = 12


class _Outermost(Specialiser):
    """No derivative will be taken of what this builds, so that may use stacks."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.derivatives = 0


@dataclass(frozen=True)
class Recipe:
    """What to do with a function."""

    name: str
    settings: Settings
    _is_code = _holds_only_code = True
    is_plain = False  # with no derivative around it, the call is just `run`
    specialiser: ClassVar[type[Specialiser]] = _Outermost  # for a call with no other around it

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        """The meaning, in Python that an outer derivative can compile."""
        raise NotImplementedError

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        """The same while compiling, or None."""
        raise NotImplementedError

    def applied_to(self, function: Any) -> Any:
        return Transformed(function, self)


_R = TypeVar("_R", bound=Recipe)


@functools.cache
def _first_equal(recipe: Any) -> Any:
    return recipe


def shared(recipe: _R) -> _R:
    """One object for equal recipes, since compiled code tells them apart by identity."""
    found: _R = _first_equal(recipe)
    return found


def staged_call(
    s: Specialiser, recipe: Recipe, function: Value, args: Sequence[Value], keywords: NamedValues
) -> Value | None:
    is_allowed = s.frame.trap is None if recipe.is_plain else s.options.infer and recipe.settings.can_be_staged
    if not is_allowed:
        return None
    takes_stacks = isinstance(s, _Outermost)
    return tentatively(
        s,
        lambda: recipe.stage(s, function, args, keywords),
        lambda scope: (recipe.is_plain or not scope.raised) and (takes_stacks or not uses_stacks(scope.operations)),
    )


def _finished(function: Function, passes: Sequence[str]) -> Function:
    return optimise(drop_unread_writes(function) if "dce" in passes else function, passes)


def stage_alone(recipe: Recipe, values: Sequence[Any], names: Sequence[str]) -> tuple[Guard, Function | None]:
    """`values` are the function and its arguments."""

    def build(s: Specialiser) -> Function | None:
        parameters, (callee, *args) = zip(*(s.witnesses.argument(k, value, None) for k, value in enumerate(values)))
        where, count = location_of(values[0]), len(args) - len(names)
        s.location = where
        result = staged_call(s, recipe, callee, args[:count], dict(zip(names, args[count:])))
        return None if result is None else compiler.finish_specialising(s, recipe.name, parameters, [result], where)

    settings = recipe.settings
    typed = compiler.specialise(build, settings.for_specialiser(True), may_pack=False, specialiser=recipe.specialiser)
    guard = make_guard(typed.s.witnesses.facts)
    return guard, typed.function and _finished(without_marks(typed.function), settings.passes)


def _variant(recipe: Recipe, values: Sequence[Any], names: Sequence[str]) -> Variant[Run]:
    guard, function = stage_alone(recipe, values, names)
    return Variant(guard, compiler.load(function, recipe.settings) if function else None)


class Transformed:
    """It pickles as its function and recipe."""

    def __init__(self, function: Any, recipe: Recipe) -> None:
        self.__wrapped__, self._target, self._recipe = function, python_function(function), shared(recipe)
        self._cache: Variants[Run] = variants_for(code_of(self._target), self._recipe)
        name = name_of(function)
        self.__name__ = name if recipe.is_plain else f"{recipe.name}_{name}"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it has taken the function's name, as a decorator does."""
        if (name := name_taken_by(self, self.__wrapped__)) is None:
            return Transformed, (self.__wrapped__, self._recipe)
        self.__module__ = self.__wrapped__.__module__  # where pickle will look
        return name

    def __repr__(self) -> str:
        return f"<stadt function {self.__name__}>"

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _stage(self, values: tuple[Any, ...], names: tuple[str, ...]) -> Variant[Run] | None:
        """If every call differs from all before it, compiling is seldom worth its time."""
        if self._cache.misses > _MOST_MISSES and self._cache.misses % _MOST_MISSES:
            return None
        return self._cache.add((len(values), names), values, None, lambda _: _variant(self._recipe, values, names))

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self._recipe.is_plain:
            return self._recipe.run(self._target, args, keywords)
        values, names = (self._target, *args, *keywords.values()), tuple(keywords)
        try:
            found = self._cache.find((len(values), names), values) or self._stage(values, names)
            if found and found.code:
                return found.code(*values)
            with room:
                return self._recipe.run(self._target, args, keywords)
        except BaseException as error:
            report(error, self._target)
            raise


moves(Transformed)


def name_taken_by(wrapper: Any, function: Any) -> str | None:
    name = getattr(function, "__qualname__", "?")
    found: Any = inspect.getmodule(function)
    for part in name.split("."):
        found = getattr(found, part, None)
    return name if found is wrapper else None


@composite(Transformed.__call__)
def _call_inside_another(transformed: Transformed, /, *args: Any, **keywords: Any) -> Any:
    return transformed._recipe.run(transformed._target, args, keywords)
