"""The user's functions of a tree, as functions of the free vector."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.driver.arguments import location_of
from stadt.optimize._packing import Packing, Vector, as_scalar, as_vector
from stadt.runtime.structure import contents_of

_TRANSFORM_OPTIONS = ("backend", "pipeline", "check_finite")


def take_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the keywords that are stadt's and not SciPy's."""
    return {name: keywords.pop(name) for name in _TRANSFORM_OPTIONS if name in keywords}


def of_vector(f: Callable[..., Any], packing: Packing) -> Callable[..., Any]:
    """`f`, taking the free vector in place of its first argument."""
    if packing.is_plain:
        return f

    def unpacked(free: Vector, /, *args: Any, **keywords: Any) -> Any:
        return f(packing.tree(free), *args, **keywords)

    return unpacked


def between_vectors(f: Callable[..., Any], packing: Packing) -> Callable[..., Vector]:
    """The same, with its result as a vector too."""
    unpacked = of_vector(f, packing)

    def flat(free: Vector, /, *args: Any, **keywords: Any) -> Vector:
        return as_vector(unpacked(free, *args, **keywords))

    return flat


def to_scalar(f: Callable[..., Any], packing: Packing) -> Callable[..., Any]:
    """The same, with a number for its result."""
    unpacked, where = of_vector(f, packing), location_of(f)

    def objective(free: Vector, /, *args: Any) -> Any:
        return as_scalar(unpacked(free, *args), where)

    return objective


def own_jacobian(jac: Callable[..., Any], packing: Packing) -> Callable[..., Any]:
    """The user's Jacobian has a column for each element of the full vector, or is one gradient tree."""
    unpacked = of_vector(jac, packing)

    def jacobian(free: Vector, /, *args: Any, **keywords: Any) -> Any:
        found = unpacked(free, *args, **keywords)
        is_tree = contents_of(found) is not None and type(found) not in (list, tuple)
        return packing.gradient(found) if is_tree else free_columns(found, packing)

    return jacobian


def free_columns(matrix: Any, packing: Packing) -> Any:
    """A matrix that the user gave for the full vector, without the columns of what is held."""
    if packing.is_free.all():
        return matrix
    return (matrix.tocsc() if hasattr(matrix, "tocsc") else np.atleast_2d(matrix))[:, np.flatnonzero(packing.is_free)]


def showing_trees(callback: Callable[..., Any] | None, packing: Packing) -> Callable[..., Any] | None:
    """The callback with `x` as a tree. SciPy reads its convention from the name of its parameter."""
    if callback is None or packing.is_plain:
        return callback

    def converted(value: Any) -> Any:
        if isinstance(value, dict):
            return type(value)(value, x=packing.tree(value["x"]))
        return packing.tree(value)

    if wants_result(callback):
        return lambda intermediate_result: callback(intermediate_result=converted(intermediate_result))
    return lambda x, *state: callback(converted(x), *map(converted, state))


def wants_result(callback: Callable[..., Any]) -> bool:
    return not inspect.isbuiltin(callback) and set(inspect.signature(callback).parameters) == {"intermediate_result"}
