"""Stages the transforms that compiled code makes and calls, so that the caller stays typed."""

from __future__ import annotations

import functools
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import Value, constant
from stadt.ir.types import Const, Instance, Record, Type
from stadt.rules.references import moves
from stadt.specialise.calls.intrinsics import expands
from stadt.specialise.heap.facts import Attribute, HasType
from stadt.specialise.inference import FAILED, run_quietly
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.derivative import Derivative
from stadt.transforms.products import Gradient
from stadt.transforms.transformed import Recipe, Transformed, shared, staged_call


def dissolves(*makers: Any) -> None:
    """Each takes a function and options, and returns a transform of it, which need never exist."""
    for maker in makers:
        expands(maker)(functools.partial(_make, maker))


@moves
def applied(recipe: Recipe, function: Any) -> Any:
    return recipe.applied_to(function)


def _recipe_of(transform: Derivative | Transformed) -> Recipe:
    if isinstance(transform, Transformed):
        return transform._recipe
    return shared(Gradient("grad", transform._settings, transform._wrt, transform._has_aux, transform._with_value))


def _exactly(value: Any) -> Type:
    return Record(tuple, tuple(map(Const, value))) if type(value) is tuple else Const(value)


def _stand_in() -> None:
    """What a transform is made of while compiling, to learn its recipes."""


def _option(s: Specialiser, value: Value) -> Any:
    if types.class_of(value.type) in (tuple, list):
        parts = [_option(s, item) for item in s.items(value) or [Value()]]
        return FAILED if any(part is FAILED for part in parts) else tuple(parts)
    return s.frozen(s.pin(value))


def _make(maker: Any, s: Specialiser, function: Value, /, *args: Value, **keywords: Value) -> Value | None:
    options, named = [_option(s, value) for value in args], {k: _option(s, v) for k, v in keywords.items()}
    cls = types.class_of(function.type)
    is_callable = cls is not None and any("__call__" in vars(base) for base in cls.__mro__)
    if not is_callable or any(option is FAILED for option in (*options, *named.values())):
        return None

    def wrapped(transform: Any) -> Value | None:
        if not isinstance(transform, (Derivative, Transformed)):
            return function if transform is _stand_in else None
        inner = wrapped(transform._target)
        return inner and s.virtual(applied, Instance(type(transform)), [constant(_recipe_of(transform)), inner])

    return wrapped(run_quietly(maker, [_stand_in, *options], named))


def _parts(s: Specialiser, transform: Value) -> tuple[Recipe, Value] | None:
    """A transform never changes, so its parts may be read at any time."""
    if made := s.made_by(transform, applied):
        return made.parts[0].constant, made.parts[1]
    if (witness := s.witnesses.of(transform)) is None:
        return None
    # A gradient's cache stands for its other options.
    for name in ("_recipe",) if isinstance(witness.value, Transformed) else ("_cache", "_wrt", "_with_value"):
        s.witnesses.assume(HasType(Attribute(witness.path, name), _exactly(getattr(witness.value, name))))
    return _recipe_of(witness.value), s.witnesses.attribute(transform, "_target", s.location)


@expands(Derivative.__call__, Transformed.__call__)
def _call(s: Specialiser, transform: Value, /, *args: Value, **keywords: Value) -> Value | None:
    parts = _parts(s, transform)
    return parts and staged_call(s, *parts, args, keywords)
