"""Constant linear maps that undo a matrix or an operator, for the derivatives of solvers.

Each is applied accurately or refuses. A reverse pass applies it long after the call, so it holds its own copy of
the matrix, or a pullback.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse import linalg

from stadt.rules.kinds import Array, Products, linear
from stadt.rules.linalg.conditioning import DOUBLE, regular_inverse
from stadt.runtime.language import refuse
from stadt.solvers.derivatives import value_and_pullback

Product = Callable[[Array], Array]
MOST_DENSE = 100  # unknowns, up to which a matrix is formed and inverted at once
_MOST_FORMED = 2000  # and up to which it is formed once iterations have failed
_ROUNDS, _RESTARTS, _KRYLOV_VECTORS = 3, 100, 40


class Inverse:
    def apply(self, vector: Array, is_adjoint: bool) -> Array:
        raise NotImplementedError


def undone(vector: Array, inverse: Inverse, is_adjoint: bool) -> Array:
    return inverse.apply(vector, is_adjoint)


@linear(undone, samples=(), mixes=True)
def _undone_back(g: Array, vector: Array, inverse: Inverse, is_adjoint: bool) -> Products:
    return (undone(g, inverse, not is_adjoint),)


class DenseInverse(Inverse):
    def __init__(self, inverse: Array) -> None:
        self.matrix = inverse

    def apply(self, vector: Array, is_adjoint: bool) -> Array:
        return (self.matrix.conj().T if is_adjoint else self.matrix) @ vector


def inverse_if_regular(matrix: Array, precision: float = DOUBLE) -> DenseInverse | None:
    inverse = regular_inverse(matrix, precision)
    return None if inverse is None else DenseInverse(inverse)


def probes(count: int, length: int) -> Array:
    return np.random.default_rng(length).standard_normal((count, length))


def _norm(vector: Array) -> float:
    return float(np.linalg.norm(vector))


class Operator:
    """A linear map as it is now, in double precision. `precision` is that of the numbers behind it."""

    def __init__(self, product: Product, adjoint: Product, shape: tuple[int, int], dtype: Any, matrix: Any = None):
        self.product, self.adjoint, self.shape, self.matrix = product, adjoint, shape, matrix
        self.dtype, self.precision = np.result_type(dtype, float), float(np.finfo(dtype).eps)

    def for_scipy(self, is_adjoint: bool) -> Any:
        if is_adjoint:
            return linalg.LinearOperator(self.shape[::-1], self.adjoint, self.product, dtype=self.dtype)
        return linalg.LinearOperator(self.shape, self.product, self.adjoint, dtype=self.dtype)

    def dense(self) -> Array:
        if self.matrix is not None:
            return self.matrix.toarray() if sp.issparse(self.matrix) else self.matrix
        return np.array([self.adjoint(unit) for unit in np.eye(self.shape[0], dtype=self.dtype)]).conj()

    @functools.cached_property
    def row_sizes(self) -> Array:
        return np.max([np.abs(self.product(z.astype(self.dtype))) for z in probes(3, self.shape[1])], 0)

    @functools.cached_property
    def is_hermitian(self) -> bool:
        z = probes(1, self.shape[1])[0].astype(self.dtype)
        return bool(np.all(np.abs(self.product(z) - self.adjoint(z)) <= 1e3 * self.precision * self.row_sizes))


def of_matrix(matrix: Any, dtype: Any) -> Operator:
    double = np.result_type(dtype, float)
    own = sp.csr_array(matrix, dtype=double, copy=True) if sp.issparse(matrix) else np.array(matrix, double, ndmin=2)
    adjoint = own.conj().T
    return Operator(own.__matmul__, adjoint.__matmul__, own.shape, dtype, own)


def of_function(function: Product, shape: tuple[int, int], dtype: Any) -> Operator:
    """The adjoint is the function's own, so a missing or approximate `rmatvec` does no harm."""
    double = np.result_type(dtype, float)
    if shape[1] <= MOST_DENSE:
        return of_matrix(np.array([np.array(function(unit)) for unit in np.eye(shape[1], dtype=double)]).T, dtype)
    probe = probes(1, shape[1])[0].astype(double)
    image, pullback = value_and_pullback(lambda v: np.array(function(v), double), probe)
    return _FunctionOperator(function, pullback, probe, image, dtype)


def of_pullback(pullback: Product, length: int) -> Operator:
    """The square Jacobian that has this pullback."""
    return Operator(value_and_pullback(pullback, np.ones(length))[1], pullback, (length, length), float)


class _FunctionOperator(Operator):
    """The pullback keeps what the function read. The function may come to read something else, as in a loop."""

    def __init__(self, function: Product, pullback: Product, probe: Array, image: Array, dtype: Any) -> None:
        super().__init__(self._as_function, lambda v: pullback(np.ravel(v)), (len(image), len(probe)), dtype)
        self.function, self.probe, self.image = function, probe, image

    def _as_function(self, vector: Array) -> Array:
        return np.array(self.function(np.array(vector, self.dtype).ravel()), self.dtype)

    @functools.cached_property
    def _as_transpose(self) -> Product:
        return value_and_pullback(self.adjoint, np.ones_like(self.image))[1]

    def for_scipy(self, is_adjoint: bool) -> Any:
        is_unchanged = _norm(self._as_function(self.probe) - self.image) <= 1e3 * self.precision * _norm(self.image)
        self.product = self._as_function if is_unchanged else self._as_transpose
        return super().for_scipy(is_adjoint)


def _refuse_solve(left: float) -> None:
    refuse(
        f"the linear solve for this solver's derivative did not converge (relative residual {left:.1e})",
        "The system is singular or ill-conditioned. Scale it, or give it as a matrix to a direct solver.",
    )


class _Iterative(Inverse):
    def __init__(self, operator: Operator) -> None:
        self.operator = operator

    def apply(self, vector: Array, is_adjoint: bool) -> Array:
        if np.iscomplexobj(vector) and self.operator.dtype.kind != "c":
            return self.apply(vector.real, is_adjoint) + 1j * self.apply(vector.imag, is_adjoint)
        size = float(np.max(np.abs(vector), initial=0.0))
        if not 0 < size < np.inf:
            return np.full(self.operator.shape[not is_adjoint], np.nan if size else 0, self.operator.dtype)
        with np.errstate(all="ignore"):
            return size * self.solve(np.asarray(vector, self.operator.dtype) / size, is_adjoint)

    def solve(self, right: Array, is_adjoint: bool) -> Array:
        raise NotImplementedError


class KrylovInverse(_Iterative):
    """Of a square operator. The residual is checked, so a preconditioner can change only the time."""

    def __init__(self, operator: Operator, preconditioner: Any = None) -> None:
        super().__init__(operator)
        self.preconditioner, self.is_hermitian = preconditioner, operator.is_hermitian
        self.aim = max(1e-12, operator.precision)

    @functools.cached_property
    def _direct(self) -> Callable[[Array, bool], Array] | None:
        if sp.issparse(self.operator.matrix):
            factors = linalg.splu(sp.csc_array(self.operator.matrix))
            return lambda right, is_adjoint: factors.solve(right, "H" if is_adjoint else "N")
        if self.operator.matrix is None and self.operator.shape[0] > _MOST_FORMED:
            return None
        inverse = inverse_if_regular(self.operator.dense(), self.operator.precision)
        return None if inverse is None else inverse.apply

    def _iterations(self, operator: Any, aim: float) -> Iterator[Product]:
        if self.is_hermitian:
            yield lambda right: linalg.cg(operator, right, rtol=aim, M=self.preconditioner)[0]
        for M in (None,) if self.preconditioner is None else (self.preconditioner, None):
            options = {"rtol": max(aim, 1e-6), "maxiter": _RESTARTS, "M": M, "m": _KRYLOV_VECTORS}
            yield functools.partial(_by_gcrotmk, operator, options)

    def _refined(self, operator: Any, method: Product, right: Array, x: Array, aim: float) -> tuple[Array, float]:
        """Each round solves for what is left, since a method's own estimate of that drifts."""
        left = right - operator @ x
        for _ in range(_ROUNDS):
            if _norm(left) <= 100 * aim * _norm(right):
                break
            better = x + _norm(left) * method(left / _norm(left))
            remaining = right - operator @ better
            if not _norm(remaining) < _norm(left) / 2:
                break
            x, left = better, remaining
        return x, _norm(left) / _norm(right)

    def _is_accurate(self, x: Array, right: Array, left: float) -> bool:
        """Rounding alone leaves more of a right side whose solution is large."""
        rounding = 100 * self.operator.precision * _norm(self.operator.row_sizes * x) / _norm(right)
        return left <= max(1e3 * self.aim, min(rounding, 1e-5))

    def solve(self, right: Array, is_adjoint: bool) -> Array:
        operator, x = self.operator.for_scipy(is_adjoint and not self.is_hermitian), np.zeros_like(right)
        for method in self._iterations(operator, self.aim):
            x, left = self._refined(operator, method, right, x, self.aim)
            if self._is_accurate(x, right, left):
                return x
        if direct := self._direct:
            x, left = self._refined(operator, lambda vector: direct(vector, is_adjoint), right, x, self.aim)
        if not self._is_accurate(x, right, left):
            _refuse_solve(left)
        return x

    def is_singular(self) -> bool:
        """Whether solving for the image of a vector finds another with the same image."""
        operator, z = self.operator.for_scipy(False), probes(4, self.operator.shape[0])[3].astype(self.operator.dtype)
        right, aim = operator @ z, max(1e-10, self.operator.precision)
        if not right.any():
            return True
        with np.errstate(all="ignore"):
            missed = z - self._refined(operator, next(self._iterations(operator, aim)), right, 0 * z, aim)[0]
        allowed = 1e3 * aim * np.sqrt(len(z)) * np.max(np.abs(missed)) * self.operator.row_sizes
        return bool(_norm(missed) > 1e-2 and np.all(np.abs(operator @ missed) <= allowed))


def _by_gcrotmk(operator: Any, options: dict[str, Any], right: Array) -> Array:
    return linalg.gcrotmk(operator, right, atol=0.0, **options)[0]


class _HermitianPseudoinverse(KrylovInverse):
    def solve(self, right: Array, is_adjoint: bool) -> Array:
        """Conjugate gradients stay in the range, so solving for the image projects on to that."""
        image = self.operator.for_scipy(False) @ right
        if _norm(image) <= 10 * self.operator.precision * _norm(self.operator.row_sizes * right):
            return np.zeros_like(right)
        projected = super().solve(image / _norm(image), False) * _norm(image)
        return super().solve(projected / _norm(projected), False) * _norm(projected)


class _Pseudoinverse(_Iterative):
    def solve(self, right: Array, is_adjoint: bool) -> Array:
        operator, aim = self.operator.for_scipy(is_adjoint), max(1e-14, self.operator.precision / 10)
        x, stop, _, left = linalg.lsmr(operator, right, 0.0, aim, aim, 0, 50 * min(operator.shape))[:4]
        if stop in (3, 6, 7):
            if operator.shape[0] * operator.shape[1] > _MOST_FORMED**2:
                _refuse_solve(left / _norm(right))
            return self._direct.apply(right, is_adjoint)
        return x

    @functools.cached_property
    def _direct(self) -> Inverse:
        return _dense_pseudoinverse(self.operator)


def _dense_pseudoinverse(operator: Operator) -> Inverse:
    return DenseInverse(np.linalg.pinv(operator.dense(), 10 * operator.precision * np.sqrt(max(operator.shape))))


def inverse_of(operator: Operator, preconditioner: Any = None) -> Inverse | None:
    """Of a square operator, or None if it is singular."""
    if operator.shape[0] <= MOST_DENSE:
        return inverse_if_regular(operator.dense(), operator.precision)
    inverse = KrylovInverse(operator, preconditioner)
    return None if inverse.is_singular() else inverse


def pseudoinverse_of(operator: Operator) -> Inverse:
    if min(operator.shape) <= MOST_DENSE and (operator.matrix is not None or operator.shape[0] <= MOST_DENSE):
        return _dense_pseudoinverse(operator)
    if operator.shape[0] == operator.shape[1] and operator.is_hermitian:
        return _HermitianPseudoinverse(operator)
    return _Pseudoinverse(operator)
