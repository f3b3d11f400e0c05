"""Special functions whose closed-form derivative is in their last argument only."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.elementwise import has_integer_type
from stadt.rules.kinds import Array, Products, composite, elementwise, sample
from stadt.rules.standard.deferred import is_active, plainly, require_constant, when_active

Rule = Callable[..., Products]


def _unchecked(function: Any) -> Callable[..., Array]:
    def primitive(*args: Array) -> Array:
        return function(*args)

    primitive.__name__ = primitive.__qualname__ = function.__name__
    return primitive


def without_slopes(function: Any) -> Callable[..., Array]:
    """A ufunc, for a rule that takes only its value."""
    primitive = _unchecked(function)
    elementwise(primitive, at=None, ufunc=function)(lambda d, out, *args: tuple([None for _ in args]))
    return primitive


def _looking(method: Any) -> Callable[..., Any]:
    return lambda *args, **keywords: plainly(method, *args, **keywords)


def constant_when_active(*methods: Any) -> None:
    """Their results are indices, counts or truths."""
    for method in methods:
        when_active(method)(_looking(method))


def _checking(primitive: Callable[..., Array], what: str, real_only: bool, in_order: Any) -> Callable[..., Array]:
    def call(*args: Array) -> Any:
        if real_only and np.iscomplexobj(args[-1]):
            return NotImplemented
        for parameter in args[:-1]:
            if has_integer_type(parameter):
                continue
            if in_order is None or np.iscomplexobj(args[-1]):
                require_constant(what, parameter)
            elif is_active(parameter):
                return in_order(parameter, args[-1], 0)
        return primitive(*args)

    return call


def in_last_argument(
    function: Any, at: tuple[Any, ...], what: str = "order", real_only: bool = False, in_order: Any = None
) -> Callable[[Rule], Callable[..., Array]]:
    """Declare products that are None for every parameter, so that an active parameter must be refused.

    `in_order` takes those calls instead, if their argument is real. The decorated name becomes the function without
    that check, for use in rules.
    """

    def register(products: Rule) -> Callable[..., Array]:
        primitive = _unchecked(function)
        elementwise(primitive, at=None, ufunc=function)(products)
        subject = f"the {what} of scipy.special.{function.__name__}" + (" of a complex number" if in_order else "")
        checked = _checking(primitive, subject, real_only, in_order)
        composite(function, samples=sample(at[-1], before=at[:-1]))(checked)
        return primitive

    return register
