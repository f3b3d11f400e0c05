"""The user's functions of a tree, as functions of the free vector."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from stadt.driver.arguments import location_of
from stadt.driver.derivative import code_of
from stadt.optimize._packing import Packing, Vector, as_scalar, as_vector
from stadt.runtime.structure import contents_of
from stadt.specialise.witnesses import python_function

_TRANSFORM_OPTIONS = ("backend", "pipeline", "check_finite")


def take_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the keywords that are stadt's and not SciPy's."""
    return {name: keywords.pop(name) for name in _TRANSFORM_OPTIONS if name in keywords}


class _OfVector:
    """`f`, taking the free vector in place of its first argument. As with a partial, errors are located at `func`."""

    def __init__(self, f: Callable[..., Any], packing: Packing) -> None:
        self.func, self.where, self.tree = f, location_of(f), None if packing.is_plain else packing.tree

    def result(self, free: Vector, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        return self.func(free if self.tree is None else self.tree(free), *args, **keywords)


class _ToVector(_OfVector):
    def __call__(self, free: Vector, /, *args: Any, **keywords: Any) -> Vector:
        return as_vector(self.result(free, args, keywords))


class _ToScalar(_OfVector):
    def __call__(self, free: Vector, /, *args: Any) -> Any:
        return as_scalar(self.result(free, args, {}), self.where)


@functools.lru_cache(maxsize=1024)
def _class_for(base: type, code: Hashable) -> type:
    """Compiled code is cached by class, with room for a few variants. Unrelated models must not share that room."""
    return type(base.__name__, (base,), {"__module__": __name__})


def between_vectors(f: Callable[..., Any], packing: Packing) -> Any:
    """`f`, from the free vector to a real vector."""
    return _class_for(_ToVector, code_of(python_function(f)))(f, packing)


def to_scalar(f: Callable[..., Any], packing: Packing) -> Any:
    """`f`, from the free vector to a number."""
    return _class_for(_ToScalar, code_of(python_function(f)))(f, packing)


def own_jacobian(jac: Callable[..., Any], packing: Packing) -> Callable[..., Any]:
    """The user's Jacobian has a column for each element of the full vector, or is one gradient tree."""
    unpacked = _OfVector(jac, packing)

    def jacobian(free: Vector, /, *args: Any, **keywords: Any) -> Any:
        found = unpacked.result(free, args, keywords)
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
