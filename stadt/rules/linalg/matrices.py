"""What the rules for matrices share.

A function with several results is run once through `plainly`, which gives the library's own values,
signs and errors. A private primitive then returns each result, and supplies its derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.batching import as_it_is
from stadt.rules.kinds import Array, Memory, Products, Shape, constant, linear, sample
from stadt.rules.products import conjugated


def untyped_parts(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> dict[int, Any]:
    """`plainly_untyped`, for several results, by position."""
    return dict(enumerate(function(*args, **keywords)))


constant(untyped_parts)


def adjoint(a: Array) -> Array:
    return conjugated(a).mT


def identity_like(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=a.dtype)


def half_triangle(a: Array, lower: bool) -> Array:
    """One triangle of `a`, with half of the diagonal."""
    part = np.tril(a) if lower else np.triu(a)
    np.einsum("...ii->...i", part)[...] /= 2
    return part


@linear(half_triangle, samples=sample((2, 3, 3), rest=(False,)), shape=Shape.AXES, batching=as_it_is)
def halved(g: Array, a: Array, lower: bool) -> Products:
    return (half_triangle(g, lower),)


def hermitian_from(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that LAPACK sees when it reads one triangle."""
    part = half_triangle(a, lower)
    return part + adjoint(part)


def onto_triangle(g: Array, lower: bool) -> Array:
    """The transpose of `hermitian_from`."""
    return half_triangle(g + adjoint(g), lower)


def resized(a: Array, shape: tuple[int, ...]) -> Array:
    """`a` with each axis cut, or padded with zeros, at its end."""
    if a.shape == shape:
        return a
    result = np.zeros(shape, a.dtype)
    common = tuple(map(slice, map(min, a.shape, shape)))
    result[common] = a[common]
    return result


@linear(resized, samples=sample((2, 3), rest=((3, 2),)), shape=Shape.GIVEN, memory=Memory.EITHER)
def resized_back(g: Array, a: Array, shape: tuple[int, ...]) -> Products:
    return (resized(g, a.shape),)
