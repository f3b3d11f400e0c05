"""Direct sparse solvers. The iterative ones are in `stadt.solvers`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg

from stadt.rules.kinds import Array, Products, composite, constant, general, linear, sample
from stadt.rules.products import conjugated
from stadt.rules.scipy._sparse_entries import SPARSE, dense_entries, entries, paired, product
from stadt.rules.scipy._sparse_factors import factors_of
from stadt.runtime.language import refuse

_PATTERN = (np.array([0, 1, 1, 0, 0]), np.array([0, 1, 0, 0, 1]), None, False)


def solve(values: Array, b: Array, rows: Array, columns: Array, factors: Any, is_adjoint: bool) -> Array:
    """Solve with the matrix of these entries. `factors`, if any, is SuperLU's for it or for its adjoint."""
    if factors is None and b.size and values.dtype.char in "dD" and np.result_type(values, b) == values.dtype:
        original = (conjugated(values), columns, rows) if is_adjoint else (values, rows, columns)
        factors = factors_of(*original, len(b))
    if factors is None:
        matrix = sp.csc_array((values, (rows, columns)), (len(b), len(b)))
        return scipy.sparse.linalg.spsolve(matrix, b).reshape(b.shape)
    return factors.solve(b.astype(values.dtype), "H" if is_adjoint else "N")


def _solve_tangent(
    dvalues: Array,
    db: Array,
    out: Array,
    values: Array,
    b: Array,
    rows: Array,
    columns: Array,
    factors: Any,
    is_adjoint: bool,
) -> Array:
    return solve(values, db - product(dvalues, out, rows, columns, len(b)), rows, columns, factors, is_adjoint)


@general(
    solve,
    tangent=_solve_tangent,
    operands=2,
    samples=sample(np.array([2.0, 3.0 + 1j, 0.5, 0.4, -0.7j]), (2,), rest=_PATTERN),
)
def solve_pullback(
    g: Array, out: Array, values: Array, b: Array, rows: Array, columns: Array, factors: Any, is_adjoint: bool
) -> Products:
    weights = solve(conjugated(values), g, columns, rows, factors, not is_adjoint)
    return -paired(weights, out, rows, columns), weights


def _require_system(shape: tuple[int, ...], b: Array) -> None:
    if shape[0] != shape[1]:
        raise ValueError(f"matrix must be square (has shape {shape})")
    if shape[0] != len(b):
        raise ValueError(f"matrix - rhs dimension mismatch ({shape} - {len(b)})")


@composite(scipy.sparse.linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    """The last two arguments change only how fast the solution is found."""
    if isinstance(b, SPARSE):
        return NotImplemented
    right_side = np.asarray(b)
    _require_system(A.shape if isinstance(A, SPARSE) else np.shape(A), right_side)
    rows, columns, values = entries(A) if isinstance(A, SPARSE) else dense_entries(np.asarray(A))
    x = solve(values, right_side, rows, columns, None, False)
    return x[:, 0] if x.ndim == 2 and x.shape[1] == 1 else x


@composite(scipy.sparse.linalg.spsolve_triangular)
def spsolve_triangular(A: Any, b: Array, lower: bool = True, *, unit_diagonal: bool = False) -> Any:
    """SciPy does not say what elements outside the triangle do, so they are refused."""
    if not isinstance(A, SPARSE):
        return NotImplemented
    right_side = np.asarray(b)
    _require_system(A.shape, right_side)
    rows, columns, values = entries(A)
    if np.any(rows < columns if lower else rows > columns):
        refuse("spsolve_triangular is given elements outside its triangle", "Apply scipy.sparse.tril or triu.")
    if unit_diagonal:
        beside, diagonal = rows != columns, np.arange(len(right_side))
        rows, columns = np.concatenate([rows[beside], diagonal]), np.concatenate([columns[beside], diagonal])
        values = np.concatenate([values[beside], np.ones(len(diagonal), values.dtype)])
    elif not np.all(A.diagonal() != 0):
        raise np.linalg.LinAlgError("A is singular: zero entry on diagonal.")
    return solve(values, right_side, rows, columns, None, False)


def factorise(values: Array, rows: Array, columns: Array, m: int, n: int, permc_spec: Any) -> Any:
    return scipy.sparse.linalg.splu(sp.csc_array((values, (rows, columns)), (m, n)), permc_spec)


constant(factorise)


class Factorisation:
    """Stands in for the SuperLU object of a differentiated matrix. It only solves."""

    def __init__(self, matrix: Any, permc_spec: Any) -> None:
        rows, columns, values = entries(matrix)
        self.shape = matrix.shape
        self._entries = rows.copy(), columns.copy(), values.copy()
        self._factors = factorise(values, rows, columns, self.shape[0], self.shape[1], permc_spec)

    def solve(self, rhs: Array, trans: str = "N") -> Array:
        rows, columns, values = self._entries
        if np.iscomplexobj(rhs) and not np.iscomplexobj(values):
            raise TypeError("a real factorisation cannot solve for a complex right side")
        if trans == "N":
            return solve(values, rhs, rows, columns, self._factors, False)
        if trans == "H":
            return solve(conjugated(values), rhs, columns, rows, self._factors, True)
        if trans != "T":
            raise ValueError("trans must be N, T, or H")
        return conjugated(self.solve(conjugated(rhs), "H"))

    def __getattr__(self, name: str) -> Any:
        if name in ("L", "U", "perm_r", "perm_c", "nnz"):
            refuse(f"the {name} of a differentiated sparse factorisation is not available", "Use its solve.")
        raise AttributeError(name)


@composite(scipy.sparse.linalg.splu)
def splu(A: Any, permc_spec: Any = None) -> Any:
    return Factorisation(A, permc_spec) if isinstance(A, SPARSE) else NotImplemented


@composite(scipy.sparse.linalg.factorized)
def factorized(A: Any) -> Any:
    return Factorisation(A, None).solve if isinstance(A, SPARSE) else NotImplemented


def substitute(b: Array, factors: Any, is_adjoint: bool, dtype: Any) -> Array:
    """Solve with SuperLU's factors of a constant matrix."""
    return factors.solve(b.astype(dtype), "H" if is_adjoint else "N")


@linear(substitute, samples=(), mixes=True)
def substituted_back(g: Array, b: Array, factors: Any, is_adjoint: bool, dtype: Any) -> Products:
    return (substitute(g, factors, not is_adjoint, dtype),)


@composite(scipy.sparse.linalg.SuperLU.solve)
def solve_with_constant(self: Any, rhs: Array, trans: str = "N") -> Array:
    b = np.asarray(rhs)
    dtype = self.solve(np.zeros((len(b), 0), b.dtype), trans).dtype  # with SuperLU's own checks
    if trans == "T":
        return np.conjugate(substitute(conjugated(b), self, True, dtype))
    return substitute(b, self, trans == "H", dtype)
