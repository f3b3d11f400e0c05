"""Resolves random draws, so that what is computed from them stays typed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.types import Array, Instance, Record, Type
from stadt.rules.arrays.standard_draws import DRAWS, FROM_POPULATION, GENERATORS, SEEDED, sample_of
from stadt.specialise.builder import Keywords
from stadt.specialise.calls import numeric
from stadt.specialise.context import Context

_NAMES = {*DRAWS, *FROM_POPULATION}


def resolve(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if function in SEEDED:
        seeds = [*args, *keywords.values()]
        is_seed = len(seeds) < 2 and all(seed.holds(None) or types.is_integer(seed.type) for seed in seeds)
        return s.emit(function, args, Effect.OBSERVE, Instance(SEEDED[function]), keywords) if is_seed else None
    cls = types.class_of(args[0].type) if args else None
    if cls is None or cls not in GENERATORS:
        return None
    name = s.frozen(args[1]) if function is getattr and len(args) == 2 else getattr(function, "__name__", None)
    if name not in _NAMES or not hasattr(cls, name):
        return None
    if function is getattr:
        return s.method(constant(getattr(cls, name)), args[0])
    if function is not getattr(cls, name):
        return None
    type_ = _type_of(s, cls, name, args[1:], keywords)
    if type_ is not None:
        return s.emit(function, args, Effect.OBSERVE, type_, keywords)
    rule = rules.composite_for(function)
    is_typed = (
        rule is not None and rule.__code__ not in s.frame.running and s.are_transparent([*args[1:], *keywords.values()])
    )
    return s.inline_rule(rule, args, keywords) if is_typed else None


def _type_of(s: Context, cls: type, name: str, args: Sequence[Value], keywords: Keywords) -> Type | None:
    """Of a draw through which no derivative can pass."""
    if name not in DRAWS:
        is_count = len(args) == 1 and not keywords and types.is_integer(args[0].type)
        return Array(np.dtype(int), (types.new_size(),)) if is_count else None
    draw = DRAWS[name]
    names = (*draw.parameters, "size", *draw.options)
    given = {"size": s.record(args) if args else NONE} if draw.takes_lengths else dict(zip(names, args))
    if (len(args) > len(names) - (name == "integers") and not draw.takes_lengths) or not keywords.keys() <= set(
        names
    ) - given.keys():
        return None
    given |= keywords
    size = given.pop("size", NONE)
    dtype = sample_of(cls, name, (1,)).dtype
    if not all(_is_constant_parameter(value, dtype) for value in given.values()):
        return None
    if name in FROM_POPULATION and not types.is_integer(given.get("a", NONE).type):
        return None
    if size.holds(None):
        parameters = [value for key, value in given.items() if key in draw.parameters and isinstance(value.type, Array)]
        shape = types.broadcast(*(types.shape_of(value.type) for value in parameters))
        return Array(dtype, shape) if shape else None if parameters else types.type_of(sample_of(cls, name, None))
    lengths = size.type.items if isinstance(size.type, Record) and size.type.cls is tuple else (size.type,)
    return Array(dtype, numeric.given_shape(s, size)) if lengths and all(map(types.is_integer, lengths)) else None


def _is_constant_parameter(value: Value, dtype: np.dtype[Any]) -> bool:
    """A count has no derivative, whatever it was drawn with."""
    if not types.is_numeric(value.type):
        return value.holds(None)
    return value.is_constant or dtype.kind != "f" or not types.is_inexact(value.type)
