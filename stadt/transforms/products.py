"""Recipes that follow one direction: gradients, tangents and Hessian-vector products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.driver.arguments import Wrt, take_apart
from stadt.driver.sweeps import forward_sweep
from stadt.errors import StadtError
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.specialise.builder import Keywords as NamedValues
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.derivative import new_derivative
from stadt.transforms.staged_modes import gradient, tangent, vary, with_extras
from stadt.transforms.staging import call_inline
from stadt.transforms.transformed import Keywords, Recipe


@dataclass(frozen=True)
class Gradient(Recipe):
    """`grad`, where it stands inside another transform."""

    wrt: Wrt
    has_aux: bool
    with_value: bool

    def applied_to(self, function: Any) -> Any:
        return new_derivative(function, self.wrt, self.has_aux, self.with_value, self.settings)

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        call = vary(s, function, args, keywords, self.wrt)
        found = call and gradient(s, call, self.has_aux)
        if call is None or found is None:
            return None
        mirrored = call.mirrored(s, found[1], isinstance(self.wrt, tuple))
        return with_extras(s, mirrored, found[0], self.has_aux, self.with_value)


@dataclass(frozen=True)
class Tangent(Recipe):
    """`jvp`, as a function of the primals and the tangents."""

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        primals, tangents = args
        are_tuples = isinstance(primals, (tuple, list)) and isinstance(tangents, (tuple, list))
        if not are_tuples or len(primals) != len(tangents):
            raise StadtError("primals and tangents must be tuples of one length", "Write jvp(f, (x,), (dx,)).")
        trees = take_apart(primals, tuple([k for k in range(len(primals)) if tangents[k] is not None]))
        return forward_sweep(function, trees, primals, tangents, (), self.settings)

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        primals, tangents = (s.items(v) if types.class_of(v.type) in (tuple, list) else None for v in args)
        if primals is None or tangents is None or len(primals) != len(tangents):
            return None
        given = {position: part for position, part in enumerate(tangents) if not part.holds(None)}
        call = vary(s, function, primals, {}, tuple(given))
        found = call and tangent(s, call, list(given.values()))
        return found and s.record(found)


@dataclass(frozen=True)
class AlongVector(Recipe):
    """The derivative in the first argument, along the second, which the function itself does not take."""

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        if len(args) < 2:
            raise TypeError("a Hessian-vector product takes a point and a vector, by position")
        values = (args[0], *args[2:], *keywords.values())
        return forward_sweep(function, take_apart(values, (0,)), values, args[1:2], tuple(keywords), self.settings)[1]

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        call = vary(s, function, [args[0], *args[2:]], keywords, 0) if len(args) >= 2 else None
        found = call and tangent(s, call, args[1:2])
        return found and found[1]


@dataclass(frozen=True)
class Summed(Recipe):
    """The sum of an elementwise function's result, whose gradient is the slope at every element."""

    is_plain = True

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        return np.sum(function(*args, **keywords))

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        return s.apply(np.sum, call_inline(s, function, args, keywords))
