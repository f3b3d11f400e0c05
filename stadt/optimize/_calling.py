"""The user's functions of a tree, as functions of the free vector."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from stadt.driver.arguments import location_of
from stadt.driver.variants import code_of
from stadt.optimize._packing import Packing, Vector, as_scalar, as_vector
from stadt.runtime.structure import contents_of
from stadt.specialise.heap.witnesses import python_function
from stadt.tree._layout import BadInput

_TRANSFORM_OPTIONS = ("backend", "pipeline", "check_finite")


def take_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the keywords that are stadt's and not SciPy's."""
    return {name: keywords.pop(name) for name in _TRANSFORM_OPTIONS if name in keywords}


def without_complex_steps(keywords: dict[str, Any]) -> dict[str, Any]:
    """A complex step asks for exact derivatives, and stadt's also hold where the function is not analytic."""
    return {
        name: given
        for name, given in keywords.items()
        if not (name in ("jac", "hess") and isinstance(given, str) and given == "cs")
    }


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
def class_for(base: type, code: Hashable) -> type:
    """Compiled code is cached by class, with room for a few variants. Unrelated models must not share that room."""
    return type(base.__name__, (base,), {"__module__": __name__})


def between_vectors(f: Callable[..., Any], packing: Packing) -> Any:
    """`f`, from the free vector to a real vector."""
    return class_for(_ToVector, code_of(python_function(f)))(f, packing)


def to_scalar(f: Callable[..., Any], packing: Packing) -> Any:
    """`f`, from the free vector to a number."""
    return class_for(_ToScalar, code_of(python_function(f)))(f, packing)


def own_jacobian(jac: Callable[..., Any], packing: Packing) -> Callable[..., Any]:
    """The user's Jacobian has a column for each element of the full vector, or is one gradient tree."""
    unpacked = _OfVector(jac, packing)

    def jacobian(free: Vector, /, *args: Any, **keywords: Any) -> Any:
        found = unpacked.result(free, args, keywords)
        is_tree = contents_of(found) is not None and type(found) not in (list, tuple)
        return packing.gradient(found) if is_tree else free_columns(found, packing)

    return jacobian


def free_columns(matrix: Any, packing: Packing) -> Any:
    """A dense or sparse matrix or an operator that the user gave for the full vector, without the held columns."""
    from scipy.sparse import eye_array, issparse
    from scipy.sparse.linalg import LinearOperator, aslinearoperator

    matrix = matrix if issparse(matrix) or isinstance(matrix, LinearOperator) else np.atleast_2d(matrix)
    count, free = len(packing.start), np.flatnonzero(packing.is_free)
    if matrix.shape[1] == len(free):
        return matrix
    if matrix.shape[1] != count:
        raise BadInput(
            f"a matrix has {matrix.shape[1]} columns, for {count} parameters",
            "Give it a column for each element of tree.ravel(x0), frozen or not.",
        )
    if isinstance(matrix, LinearOperator):
        return matrix @ aslinearoperator(eye_array(count, format="csc")[:, free])
    return (matrix.tocsc() if issparse(matrix) else matrix)[:, free]


def free_block(matrix: Any, packing: Packing) -> Any:
    """The same for a Hessian, without the held rows too."""
    from scipy.sparse.linalg import LinearOperator

    matrix = free_columns(matrix, packing)
    if matrix.shape[0] == matrix.shape[1]:
        return matrix
    if isinstance(matrix, LinearOperator):  # it need not have a transpose
        return LinearOperator(matrix.shape[1:] * 2, lambda vector: (matrix @ vector)[packing.is_free], dtype=float)
    return free_columns(matrix.T, packing).T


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
