"""The functions that Jacobians, Hessian products, `vmap` and `checkpoint` return: a function and a recipe.

A call is staged into one compiled function if it can be, and otherwise runs as its recipe says.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from stadt import rules
from stadt.analysis.flow import uses_stacks
from stadt.driver import compiler
from stadt.driver.arguments import location_of, moves
from stadt.driver.derivative import code_of
from stadt.driver.guards import Guard, make_guard
from stadt.driver.settings import Settings
from stadt.driver.stack import room
from stadt.ir.nodes import Function, Value
from stadt.passes.pipelines import optimise
from stadt.passes.segmenting import without_marks
from stadt.passes.unread import drop_unread_writes
from stadt.rules.kinds import composite
from stadt.runtime.contexts import leave_contexts_of
from stadt.runtime.origins import attribute_to_user
from stadt.specialise.builder import Keywords as NamedValues
from stadt.specialise.specialiser import Options, Specialiser
from stadt.specialise.witnesses import python_function
from stadt.transforms.staging import tentatively

Keywords = dict[str, Any]
_MOST_MISSES, _MOST_VARIANTS, _MOST_FUNCTIONS = 12, 64, 1024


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
    is_allowed = s.trap is None if recipe.is_plain else s.options.infer and recipe.settings.can_be_staged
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
    rules.load_library_rules()
    s = recipe.specialiser(recipe.settings.for_specialiser(curious=True))
    parameters, (callee, *args) = zip(*(s.witnesses.argument(k, value, None) for k, value in enumerate(values)))
    where, count = location_of(values[0]), len(args) - len(names)
    s.location = where
    result = staged_call(s, recipe, callee, args[:count], dict(zip(names, args[count:])))
    if result is None:
        return make_guard(s.witnesses.facts), None
    function = compiler.finish_specialising(s, recipe.name, parameters, [result], where)
    return make_guard(s.witnesses.facts), _finished(without_marks(function), recipe.settings.passes)


class _Cache:
    """What has been staged for one recipe and one piece of code. Guards check the rest."""

    _holds_only_code = True

    def __init__(self) -> None:
        self.variants: dict[Hashable, list[tuple[Guard, Callable[..., Any] | None]]] = {}
        self.misses = 0  # in a row

    def add(self, recipe: Recipe, values: tuple[Any, ...], names: tuple[str, ...]) -> Callable[..., Any] | None:
        """If every call differs from all before it, compiling is seldom worth its time."""
        self.misses += 1
        if self.misses > _MOST_MISSES and self.misses % _MOST_MISSES:
            return None
        with compiler.compiling, room:
            known = self.variants.get((len(values), names), [])
            if found := next((variant for variant in known if variant[0](values, None)), None):
                return found[1]  # another thread was compiling it
            guard, function = stage_alone(recipe, values, names)
            run = compiler.load(function, recipe.settings) if function else None
            self.variants[len(values), names] = [(guard, run), *known[:_MOST_VARIANTS]]
        return run


@functools.lru_cache(maxsize=_MOST_FUNCTIONS)
def _cache_for(code: Hashable, recipe: Recipe) -> _Cache:
    return _Cache()


class Transformed:
    """It pickles as its function and recipe."""

    def __init__(self, function: Any, recipe: Recipe) -> None:
        self.__wrapped__, self._target, self._recipe = function, python_function(function), shared(recipe)
        self._cache = _cache_for(code_of(self._target), self._recipe)
        name = getattr(function, "__name__", type(function).__name__)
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

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self._recipe.is_plain:
            return self._recipe.run(self._target, args, keywords)
        values, names = (self._target, *args, *keywords.values()), tuple(keywords)
        try:
            for guard, run in self._cache.variants.get((len(values), names), ()):  # noqa: B007  (it is used below)
                if guard(values, None):
                    self._cache.misses = 0
                    break
            else:
                run = self._cache.add(self._recipe, values, names)
            if run is not None:
                return run(*values)
            with room:
                return self._recipe.run(self._target, args, keywords)
        except BaseException as error:
            leave_contexts_of(error)
            attribute_to_user(error, location_of(self._target))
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
