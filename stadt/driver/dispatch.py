"""Run-time dispatch: a call whose types were unknown is compiled for the types that it has now."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt import rules
from stadt.autodiff.forward import forward_mode
from stadt.autodiff.reverse import pullback_mode
from stadt.driver import compiler
from stadt.driver.guards import Guard, make_guard
from stadt.driver.settings import Settings
from stadt.errors import StadtError
from stadt.ir import types as ir_types
from stadt.ir.nodes import Value
from stadt.ir.printer import describe_object
from stadt.rules import questions, references
from stadt.rules.iteration import LAZY
from stadt.rules.kinds import Constant, Static, can_have_rule
from stadt.rules.objects import BINARY_METHODS, SPECIAL_METHODS
from stadt.runtime.generators import Generator
from stadt.runtime.ledger import Ledger, Target, no_pullback
from stadt.runtime.origins import is_library
from stadt.runtime.reach import reaches_active
from stadt.specialise.facts import IsActive
from stadt.specialise.loops import Outlined, run_loop
from stadt.specialise.specialiser import Specialiser
from stadt.specialise.witnesses import is_code, python_function

_LONGEST_WALK = 300  # past this many objects it is cheaper to compile the user's function than to look further
_MOST_CURIOUS = 12  # variants of one call, after which its arguments are no longer looked into
_MOST_CALLS = 5000
_BOUND_BUILTINS = (types.BuiltinMethodType, types.MethodWrapperType)


@functools.cache
def _untouched(names: tuple[str, ...], with_pullback: bool) -> Target:
    def run(ledger: Ledger, trap: Any, function: Any, *args: Any) -> Any:
        return (function(*args), no_pullback) if with_pullback else function(*args)

    def run_with_keywords(ledger: Ledger, trap: Any, function: Any, *args: Any) -> Any:
        count = len(args) - len(names)
        result = function(*args[:count], **dict(zip(names, args[count:])))
        return (result, no_pullback) if with_pullback else result

    return run_with_keywords if names else run


def unbound_method(method: Any) -> Any:
    """The descriptor behind a bound method that is written in C, or None."""
    if not isinstance(method, _BOUND_BUILTINS) or isinstance(method.__self__, (types.ModuleType, type, type(None))):
        return None
    members = (vars(cls).get(method.__name__) for cls in type(method.__self__).__mro__)
    in_c = (
        member for member in members if isinstance(member, (types.MethodDescriptorType, types.WrapperDescriptorType))
    )
    return next((member for member in in_c if member.__get__(method.__self__) == method), None)


references.LOOKUPS.add(unbound_method)


@functools.cache
def _through_class(names: tuple[str, ...]) -> Target:
    def run(ledger: Ledger, trap: Any, method: Any, *args: Any) -> Any:
        count = len(args) - len(names)
        keywords = dict(zip(names, args[count:]))
        if trap is None:
            return ledger.call(unbound_method(method), method.__self__, *args[:count], **keywords)
        return ledger.attempt(trap, unbound_method(method), method.__self__, *args[:count], **keywords)

    return run


def _needs_no_rule(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    if not can_have_rule(function):
        return False
    if function in questions.METHODS and any(questions.answers_in_python(type(value), function) for value in args):
        return False
    if function in references.OBSERVERS or function in references.LOOKUPS or function in references.NEVER_RETURN:
        return True
    if function is getattr or function is setattr:
        if len(args) < 2 or not isinstance(args[1], str):
            return True
        subject, name = args[:2]
        if isinstance(subject, super):
            return references.is_plain_attribute(subject.__self_class__, name, False, subject.__thisclass__)  # type: ignore[attr-defined]
        return references.is_plain_attribute(type(subject), name, function is setattr)
    if isinstance(rules.primitive_for(function), (Constant, Static)):
        return (
            "out" not in keywords
            and not (isinstance(function, np.ufunc) and len(args) > function.nin)
            and all(map(_is_data, args))
        )
    return references.moves_only(function, [references.class_for_moving(value) for value in args], list(keywords))


def _is_data(value: Any) -> bool:
    """Operators on anything else may run the user's methods."""
    return isinstance(
        value, (int, float, complex, np.ndarray, np.generic, list, tuple, str, type, np.dtype, type(None))
    )


def _users_code(function: Any) -> types.CodeType | None:
    function = getattr(function, "__func__", function) if isinstance(function, types.MethodType) else function
    code = function.__code__ if isinstance(function, types.FunctionType) else None
    return None if code is None or is_library(code.co_filename) else code


def _must_compile(function: Any, args: tuple[Any, ...]) -> bool:
    """An iterator may be read after what it iterates over has become active."""
    if isinstance(function, Outlined):
        return True
    if can_have_rule(function) and function in LAZY:
        return any(
            isinstance(value, (np.ndarray, Generator, types.FunctionType))
            or type(value).__module__.startswith("stadt.")
            for value in args
        )
    code = _users_code(function)
    return code is not None and bool(code.co_flags & inspect.CO_GENERATOR)


def _key(function: Any) -> object:
    if isinstance(function, types.MethodType):
        return types.MethodType, _key(function.__func__)
    if isinstance(original := python_function(function), types.FunctionType):
        return original.__code__
    return id(function) if is_code(function) else type(function)


@dataclass(frozen=True)
class _Variant:
    guard: Guard
    target: Target | StadtError


class Dispatcher:
    """One for each mode and choice of settings. It is the memory cache of dispatched calls."""

    _holds_only_code = True

    def __init__(self, reverse: bool, settings: Settings) -> None:
        self.reverse, self.settings = reverse, settings
        self.variants: dict[Hashable, list[_Variant]] = {}

    def new_ledger(self) -> Ledger:
        return Ledger(self, (None, no_pullback) if self.reverse else None)

    def __call__(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], trapped: bool
    ) -> Target:
        names = tuple(keywords)
        values = (function, *args, *keywords.values())
        unbound = unbound_method(function)
        if (
            _needs_no_rule(unbound, (function.__self__, *args), keywords)
            if unbound
            else _needs_no_rule(function, args, keywords)
        ):
            return _untouched(names, self.reverse)
        is_forced = _must_compile(function, args)
        if not is_forced and not any(map(ledger.is_active, args)):
            budget = _LONGEST_WALK if _users_code(function) else float("inf")
            if not reaches_active(ledger, values, budget):
                return _untouched(names, self.reverse)
        if unbound:
            return _through_class(names)
        attribute = args[1] if function is getattr or function is setattr else None
        key = (_key(function), trapped, names, attribute, *map(type, values[1:]))
        target = self._find(key, values, ledger) or self._add(key, values, names, ledger, trapped)
        if not isinstance(target, StadtError):
            return target
        if not callable(function) or not reaches_active(ledger, values):
            return _untouched(names, self.reverse)
        if (
            can_have_rule(function)
            and (function in BINARY_METHODS or function in SPECIAL_METHODS)
            and function is not operator.setitem
            and function is not operator.delitem
        ):
            function(*args, **keywords)  # if Python rejects these operands, that is the error to give
        raise StadtError(*target.args)

    def _find(self, key: Hashable, values: tuple[Any, ...], ledger: Ledger) -> Target | StadtError | None:
        for variant in self.variants.get(key, ()):
            if variant.guard(values, ledger):
                return variant.target
        return None

    def _add(
        self, key: Hashable, values: tuple[Any, ...], names: tuple[str, ...], ledger: Ledger, trapped: bool
    ) -> Target | StadtError:
        with compiler.compiling:
            known = self.variants.get(key, [])
            variant = self._compile(values, names, ledger, trapped, curious=len(known) < _MOST_CURIOUS)
            if len(self.variants) > _MOST_CALLS:  # classes made anew by each call would otherwise pile up
                del self.variants[next(iter(self.variants))]
            self.variants[key] = [*known[-8 * _MOST_CURIOUS :], variant]
        return variant.target

    def _compile(
        self, values: tuple[Any, ...], names: tuple[str, ...], ledger: Ledger, trapped: bool, curious: bool
    ) -> _Variant:
        rules.load_library_rules()
        s = Specialiser(self.settings.for_specialiser(curious))
        parameters, (callee, *args) = zip(
            *(s.witnesses.argument(k, v, "a" if k else "function") for k, v in enumerate(values))
        )
        trap = Value(name="trap")
        if isinstance(outlined := values[0], Outlined):
            s.outlined, s.running, s.call_site = outlined.loop, list(outlined.running), outlined.call_site
            s.location = outlined.loop.location and s.located(outlined.loop.location)
            for source, value in zip(outlined.inputs, args):
                value.name = None if value.is_constant else source.name
            result: Value | None = s.record(
                run_loop(s, outlined.loop, outlined.known | dict(zip(outlined.inputs, args)))
            )
        else:
            s.must_resolve, s.trap = True, trap if trapped else None
            count = len(args) - len(names)
            result = s.resolve(callee, args[:count], dict(zip(names, args[count:])))
        if result is None or s.is_stuck:
            return _Variant(make_guard(s.witnesses.facts), s.obstacle or _no_rule(values, names))
        name = describe_object(values[0]).rpartition(".")[2] if hasattr(values[0], "__name__") else "call"
        function = compiler.finish_specialising(s, name, (trap, *parameters), [result], None)
        active = []
        for value, witness in s.witnesses.seen.items():
            if ir_types.is_inexact(value.type) and not value.is_constant:
                s.witnesses.assume(IsActive(witness.path, ledger.is_active(witness.value)))
                active += [value] if ledger.is_active(witness.value) else []
        mode: Callable[..., Any] = pullback_mode if self.reverse else forward_mode
        stages = compiler.differentiate(function, lambda typed: mode(typed, active), self.settings, outlives=True)
        return _Variant(make_guard(s.witnesses.facts), compiler.load(stages.optimised, self.settings))


def _describe(value: Any) -> str:
    return f"{value.dtype} array" if type(value) is np.ndarray else type(value).__name__


def _no_rule(values: tuple[Any, ...], names: tuple[str, ...]) -> StadtError:
    function, *args = values
    count = len(args) - len(names)
    if function is getattr:
        what = f"the attribute {args[1]!r} of a {_describe(args[0])}"
    else:
        title = describe_object(function) if hasattr(function, "__name__") else f"a {type(function).__name__} object"
        what = f"{title}({', '.join([*map(_describe, args[:count]), *(f'{name}=...' for name in names)])})"
    return StadtError(
        f"there is no derivative rule for {what}, and it is given a differentiated value",
        "Write this step with functions that stadt knows, or keep differentiated values out of it.",
    )


@functools.cache
def dispatcher_for(reverse: bool, settings: Settings) -> Dispatcher:
    return Dispatcher(reverse, settings)
