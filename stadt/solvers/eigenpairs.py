"""A few eigenpairs or singular triplets of a large matrix, differentiated through the equation of each pair.

A value needs no solve. A vector needs one, which is set up only if its derivative is used.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import held, matched, pinned, plainly, when_active
from stadt.runtime.language import refuse
from stadt.solvers import order_of, undefined
from stadt.solvers.implicit import arguments_of, of_the_search, stepped
from stadt.solvers.inverses import Inverse, Operator, Product, inverse_of, of_function, of_matrix
from stadt.solvers.krylov import adjoint_product_with, is_matrix, product_with

_TIED = 1e-11  # of the matrix's size, within which two values cannot be told apart
_NOT_A_PAIR = (
    "the solver did not reach an eigenvector, so its result has no derivative",
    "Allow more iterations or tighten the tolerance.",
)


class _WhenUsed(Inverse):
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        operator.precision = max(operator.precision, _TIED)

    @functools.cached_property
    def inverse(self) -> Inverse | None:
        return inverse_of(self.operator)

    def apply(self, vector: Array, is_adjoint: bool) -> Array:
        if not vector.any():
            return np.zeros(len(vector), self.operator.dtype)
        if self.inverse is None:
            refuse("the vector of a repeated eigenvalue or singular value has no derivative", "Ask for values alone.")
        return self.inverse.apply(vector, is_adjoint)


class _Pencil:
    """`A x = w B x`, both Hermitian. `matrices` are the two, if they are known as such."""

    def __init__(self, left: Product, right: Product, matrices: Any) -> None:
        self.left, self.right, self.matrices = left, right, matrices

    def _bordered(self, value: float, image: Array, size: float) -> Inverse:
        """Of the Jacobian of the pair's equations. `size` scales them to about 1, as the border is."""
        if self.matrices is not None:
            shifted = (sp.csr_array(self.matrices[0]) - value * sp.csr_array(self.matrices[1])) / size
            whole = sp.block_array([[shifted, -image[:, None]], [-image.conj()[None], None]])
            return _WhenUsed(of_matrix(whole, image.dtype))

        def product(z: Array) -> Array:
            above = (self.left(z[:-1]) - value * self.right(z[:-1])) / size - z[-1] * image
            return np.append(above, -np.vdot(image, z[:-1]))

        return _WhenUsed(of_function(product, (len(image) + 1, len(image) + 1), image.dtype))

    def _quotient(self, x: Array) -> Any:
        return np.real(np.vdot(x, self.left(x))) / np.real(np.vdot(x, self.right(x)))

    def _size(self, x: Array) -> float:
        rough = np.cos(np.arange(len(x)) ** 2.0).astype(x.dtype)
        return float(np.linalg.norm(self.left(rough)) / np.linalg.norm(self.right(rough))) or 1.0

    def _is_pair(self, value: float, x: Array, size: float) -> bool:
        left, right = self.left(x), self.right(x)
        allowed = (1e-3 * abs(value) + 1e-6 * size) * np.linalg.norm(right)
        return bool(np.linalg.norm(left - value * right) <= allowed)

    def pair(self, found: Array, needs_vector: bool) -> tuple[Any, Array]:
        """The eigenvalue and the vector, with their derivatives. A complex vector's phase moves least."""
        x = held(found).astype(np.result_type(found, float))
        value, size, order = plainly(self._quotient, x), plainly(self._size, x), order_of(self)
        if not plainly(self._is_pair, value, x, size):
            return undefined(value, _NOT_A_PAIR, self), undefined(x, _NOT_A_PAIR, self)
        if order < 2 and not needs_vector:
            return self._quotient(x), x
        image = held(plainly(self.right, x))
        length = plainly(np.linalg.norm, image)

        def errors(z: Array) -> Array:
            above = (self.left(z[:-1]) - (value + size / length * z[-1]) * self.right(z[:-1])) / size
            return np.append(above, -np.vdot(image / length, z[:-1]))

        moved = stepped(errors, np.append(x, 0.0), plainly(self._bordered, value, image / length, size), order)[:-1]
        scale = np.real(np.vdot(x, image)) / np.real(np.vdot(moved, self.right(moved)))
        return self._quotient(x if order < 2 else moved), moved * np.sqrt(scale)

    def pairs(self, vectors: Array, needs_vectors: bool) -> tuple[Array, Array]:
        found = [self.pair(vectors[:, k], needs_vectors) for k in range(vectors.shape[1])]
        return np.array([pair[0] for pair in found]), np.stack([pair[1] for pair in found], 1)


def _product(A: Any) -> Product:
    """`lobpcg` also takes a function of a block of columns."""
    if A is None:
        return np.array
    return product_with(A) if is_matrix(A) or hasattr(A, "matvec") else lambda x: np.ravel(A(x[:, None]))


def _pencil(A: Any, B: Any, length: int) -> _Pencil:
    pencil = _Pencil(_product(A), _product(B), None)
    if is_matrix(A) and (B is None or is_matrix(B)):
        pencil.matrices = A, sp.eye_array(length) if B is None else B
    else:
        pencil.right(pencil.left(np.ones(length)))  # what they keep on first use has a derivative
    return pencil


def _nearest(values: Array, reported: Array) -> Array:
    """The order that puts `values` as they were reported."""
    return np.argsort(values)[np.argsort(np.argsort(reported))]


def _with_vectors(solver: Any, call: dict[str, Any], flag: str) -> Any:
    """A second run, which draws nothing from the user's generator."""
    seeds = {name: 0 for name in ("rng",) if name in call} | {name: None for name in ("random_state",) if name in call}
    return solver(**{name: value for name, value in (call | seeds).items() if value is not None} | {flag: True})


@when_active(linalg.eigsh)
def eigsh(*args: Any, **keywords: Any) -> Any:
    call = arguments_of(linalg.eigsh, args, keywords)
    if call["mode"] != "normal":
        refuse(f"there is no derivative rule for eigsh with mode={call['mode']!r}", "Use the normal mode.")
    pencil = _pencil(call["A"], call["M"], call["A"].shape[0])
    result = plainly(linalg.eigsh, *args, **keywords)
    if isinstance(result, tuple):
        values, vectors = pencil.pairs(result[1], True)
        return pinned(values, result[0]), pinned(vectors, result[1])
    values = pencil.pairs(plainly(_with_vectors, linalg.eigsh, call, "return_eigenvectors")[1], False)[0]
    return matched(values[plainly(_nearest, values, result)], result, "eigsh")


@when_active(linalg.lobpcg)
def lobpcg(*args: Any, **keywords: Any) -> tuple[Any, ...]:
    call = arguments_of(linalg.lobpcg, args, keywords)
    pencil, start = _pencil(call["A"], call["B"], len(call["X"])), call["X"]
    call["X"] = held(start)  # SciPy may write to it
    result = plainly(linalg.lobpcg, **call)
    values, vectors = pencil.pairs(result[1], True)
    return pinned(values, result[0]), pinned(vectors, result[1]), *of_the_search(result[2:], "history", values)


def _joined(A: Any) -> _Pencil:
    """`[[0, A], [A.H, 0]]`, whose eigenvectors are a left singular vector above a right one."""
    product, adjoint, rows = product_with(A), adjoint_product_with(A), A.shape[0]
    matrices = plainly(_joined_matrices, A) if is_matrix(A) else None
    return _Pencil(lambda x: np.concatenate([product(x[rows:]), adjoint(x[:rows])]), np.array, matrices)


def _joined_matrices(A: Any) -> tuple[Any, Any]:
    matrix = sp.csr_array(A)
    return sp.block_array([[None, matrix], [matrix.conj().T, None]]), sp.eye_array(sum(A.shape))


@when_active(linalg.svds)
def svds(*args: Any, **keywords: Any) -> Any:
    call = arguments_of(linalg.svds, args, keywords)
    pencil, rows = _joined(call["A"]), call["A"].shape[0]
    pencil.left(np.ones(sum(call["A"].shape)))  # as for an eigenproblem
    result = plainly(linalg.svds, *args, **keywords)
    if not isinstance(result, tuple):
        u, _, vh = plainly(_with_vectors, linalg.svds, call, "return_singular_vectors")
        values = pencil.pairs(np.concatenate([u, vh.conj().T]), False)[0]
        return matched(values[plainly(_nearest, values, result)], result, "svds")
    u, s, vh = plainly(_both_sides, call["A"], *result)
    values, vectors = pencil.pairs(np.concatenate([u, vh.conj().T]), True)
    return (
        None if result[0] is None else pinned(vectors[:rows], u),
        pinned(values, s),
        None if result[2] is None else pinned(vectors[rows:].conj().T, vh),
    )


def _both_sides(A: Any, u: Array, s: Array, vh: Array) -> tuple[Array, Array, Array]:
    operator = linalg.aslinearoperator(A)
    return operator @ vh.conj().T / s if u is None else u, s, (operator.H @ u / s).conj().T if vh is None else vh
