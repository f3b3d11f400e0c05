"""SciPy's dense, triangular and banded solvers, and the factorisations that feed them."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from stadt.rules.elementwise import has_integer_type, plainly, with_value
from stadt.rules.kinds import Array, Products, composite, constant, general, sample
from stadt.rules.linalg import solving, triangular_factors
from stadt.rules.linalg.matrices import adjoint, half_triangle, hermitian_from, identity_like
from stadt.rules.linalg.solving import as_columns, like_right_side, solution, system_cotangents
from stadt.rules.products import conjugated
from stadt.rules.references import OBSERVERS
from stadt.rules.samples import COMPLEX, SQUARE

_BANDS = np.array([[0.9, 0.3, -0.5, 0.4], [3.0, 4.0, 5.0, 3.5], [0.2, -0.7, 0.6, 0.1], [0.5, 0.3, 0.8, 0.9]])
_KEEPS_OTHER_TRIANGLE = bool(scipy.linalg.cho_factor(1 + np.eye(2))[0][1, 0])  # SciPy clears it from 1.18 on


def _as_assumed(a: Array, assume_a: str | None, lower: bool) -> Array:
    """The matrix that is solved with: what the assumed structure leaves out is never read."""
    if assume_a in ("pos", "positive definite", "her", "hermitian"):
        return hermitian_from(a, lower)
    if assume_a in ("sym", "symmetric"):
        part = half_triangle(a, lower)
        return part + part.mT
    if assume_a == "upper triangular":
        return np.triu(a)
    if assume_a == "lower triangular":
        return np.tril(a)
    if assume_a == "tridiagonal":
        return np.tril(np.triu(a, -1), 1)
    return np.tril(np.triu(a)) if assume_a == "diagonal" else a


@composite(
    scipy.linalg.solve,
    samples=[
        sample(SQUARE, (3, 2), transposed=True),
        sample(COMPLEX, (3,), assume_a="her", lower=True),
        sample(COMPLEX, (3,), assume_a="sym"),
    ],
)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    *,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    matrix, right_side = np.asarray(a), np.asarray(b)
    if matrix.ndim < 2 or right_side.ndim == 0:
        return NotImplemented
    structure = "gen" if assume_a is None else assume_a
    x = plainly(scipy.linalg.solve, matrix, right_side, lower, False, False, check_finite, structure, transposed)
    read = _as_assumed(matrix.astype(x.dtype) if has_integer_type(matrix) else matrix, assume_a, lower)
    return solution(read.mT if transposed else read, right_side, x)


def _inverse_tangent(d: Array, out: Array, a: Array, *, check_finite: bool = True) -> Array:
    return solving.inverse_tangent(d, out, a)


@general(scipy.linalg.inv, tangent=_inverse_tangent, samples=sample(SQUARE))
def inverse(g: Array, out: Array, a: Array, *, check_finite: bool = True) -> Products:
    return solving.inverse(g, out, a)


OBSERVERS.update({scipy.linalg.issymmetric: None, scipy.linalg.ishermitian: None, scipy.linalg.bandwidth: None})


def require_finite(a: Array, check_finite: bool) -> None:
    if check_finite and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")


@composite(scipy.linalg.det, samples=sample((3, 3)))
def determinant(a: Array, *, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim < 2:
        return NotImplemented
    require_finite(matrix, check_finite)
    return np.linalg.det(np.asarray(matrix, np.promote_types(matrix.dtype, np.float64)))


def _read_part(a: Array, lower: bool, unit_diagonal: bool) -> Array:
    return np.tril(a, -int(unit_diagonal)) if lower else np.triu(a, int(unit_diagonal))


def _substituted(a: Array, b: Array, lower: bool, unit_diagonal: bool, check_finite: bool = False) -> Array:
    return scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal, check_finite=check_finite)


def _triangular_tangent(
    da: Array,
    db: Array,
    out: Array,
    a: Array,
    b: Array,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Array:
    change = as_columns(db, b) - _read_part(da, lower, unit_diagonal) @ as_columns(out, b)
    return like_right_side(_substituted(a, change, lower, unit_diagonal), b)


@general(
    scipy.linalg.solve_triangular,
    tangent=_triangular_tangent,
    operands=2,
    samples=[sample(SQUARE, (3,)), sample(COMPLEX, (3, 2), lower=True, unit_diagonal=True)],
)
def triangular(
    g: Array,
    out: Array,
    a: Array,
    b: Array,
    *,
    lower: bool = False,
    unit_diagonal: bool = False,
    check_finite: bool = True,
) -> Products:
    weights = _substituted(adjoint(a), as_columns(g, b), not lower, unit_diagonal)
    in_a, in_b = system_cotangents(weights, out, a, b)
    return _read_part(in_a, lower, unit_diagonal), in_b


@composite(scipy.linalg.solve_triangular, samples=sample(COMPLEX, (3,), rest=("C", True)))
def transposed_triangular(
    a: Array, b: Array, trans: Any, lower: bool = False, unit_diagonal: bool = False, *, check_finite: bool = True
) -> Array:
    matrix = np.asarray(a)
    if trans in (0, "N"):
        return _substituted(matrix, b, lower, unit_diagonal, check_finite)
    if trans not in (1, 2, "T", "C"):
        raise ValueError("trans must be 0, 1, 2, 'N', 'T' or 'C'")
    turned = matrix.mT if trans in (1, "T") else adjoint(matrix)
    return _substituted(turned, b, not lower, unit_diagonal, check_finite)


def _cholesky_tangent(d: Array, out: Array, a: Array, lower: bool = False, *, check_finite: bool = True) -> Array:
    return triangular_factors.cholesky_tangent(d, out, a, upper=not lower)


@general(scipy.linalg.cholesky, tangent=_cholesky_tangent, samples=[sample(COMPLEX), sample(SQUARE, lower=True)])
def cholesky(g: Array, out: Array, a: Array, lower: bool = False, *, check_finite: bool = True) -> Products:
    return triangular_factors.cholesky(g, out, a, upper=not lower)


@composite(scipy.linalg.cho_factor, samples=sample(SQUARE, lower=True))
def cho_factor(a: Array, lower: bool = False, *, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim != 2:
        return NotImplemented
    factor = scipy.linalg.cholesky(matrix, lower, check_finite=check_finite)
    return (factor + _read_part(matrix, not lower, True) if _KEEPS_OTHER_TRIANGLE else factor), lower


@composite(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Array, *, check_finite: bool = True) -> Any:
    c, lower = c_and_lower
    if np.ndim(c) != 2:
        return NotImplemented
    factor = np.asarray(c) if lower else adjoint(np.asarray(c))
    return _substituted(adjoint(factor), _substituted(factor, b, True, False, check_finite), False, False)


def eliminated(a: Array, lu: Array) -> Array:
    """`lu`, which holds both factors of the square matrix `a`, whose rows are in their pivots' order."""
    return lu.copy(order="K")


def _split(lu: Array) -> tuple[Array, Array]:
    return np.tril(lu, -1) + identity_like(lu), np.triu(lu)


def _elimination_tangent(d: Array, out: Array, a: Array, lu: Array) -> Array:
    lower, upper = _split(out)
    inner = _substituted(upper.mT, _substituted(lower, d, True, True).mT, True, False).mT
    return lower @ np.tril(inner, -1) + np.triu(inner) @ upper


@general(eliminated, tangent=_elimination_tangent, samples=())
def elimination_pullback(g: Array, out: Array, a: Array, lu: Array) -> Products:
    lower, upper = _split(out)
    inner = np.tril(adjoint(lower) @ np.tril(g, -1), -1) + np.triu(np.triu(g) @ adjoint(upper))
    return (_substituted(adjoint(lower), adjoint(_substituted(upper, adjoint(inner), False, False)), False, True),)


def row_order(pivots: Array, count: int) -> Array:
    """The rows after LAPACK's swaps."""
    order = np.arange(count)
    for row, other in enumerate(pivots.tolist()):
        order[row], order[other] = order[other], order[row]
    return order


constant(row_order)


@composite(scipy.linalg.lu_factor, samples=[sample(COMPLEX[::-1]), sample((2, 3)), sample((3, 2))])
def lu_factor(a: Array, *, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim != 2:
        return NotImplemented
    lu, pivots = plainly(scipy.linalg.lu_factor, matrix, False, check_finite)
    rows, k = matrix[row_order(pivots, len(matrix))], len(pivots)
    square = eliminated(rows[:k, :k], lu[:k, :k])
    if matrix.shape[0] > k:
        return with_value(np.vstack([square, _substituted(square.T, rows[k:].T, True, False).T]), lu), pivots
    if matrix.shape[1] > k:
        return with_value(np.hstack([square, _substituted(square, rows[:, k:], True, True)]), lu), pivots
    return square, pivots


@composite(scipy.linalg.lu, samples=[sample(SQUARE[::-1]), sample((3, 2), permute_l=True)])
def lu(a: Array, permute_l: bool = False, *, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim != 2:
        return NotImplemented
    both, pivots = scipy.linalg.lu_factor(matrix, check_finite=check_finite)
    m, k = len(matrix), len(pivots)
    lower, upper = np.tril(both[:, :k], -1) + np.eye(m, k, dtype=both.dtype), np.triu(both[:k])
    restored = np.argsort(row_order(pivots, m))
    if permute_l:
        return lower[restored], upper
    return np.eye(m, dtype=np.real(both).dtype)[restored], lower, upper


@composite(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Array, trans: int = 0, *, check_finite: bool = True) -> Any:
    factors, pivots = lu_and_piv
    both, right_side = np.asarray(factors), np.asarray(b)
    if both.ndim != 2 or right_side.ndim > 2:
        return NotImplemented
    if len(both) != len(right_side):
        raise ValueError(f"Shapes of lu {both.shape} and b {right_side.shape} are incompatible")
    require_finite(right_side, check_finite)
    order = row_order(np.asarray(pivots), len(both))
    if trans == 0:
        return _substituted(both, _substituted(both, right_side[order], True, True), False, False)
    turned = both.T if trans == 1 else adjoint(both)
    return _substituted(turned, _substituted(turned, right_side, True, False), False, True)[np.argsort(order)]


def banded_solve(bands: Array, b: Array, above: int) -> Array:
    """`solve_banded` for columns. The short cut for one number lets its type be found from samples."""
    if bands.size == b.size == 1:
        return b / bands
    return scipy.linalg.solve_banded((len(bands) - above - 1, above), bands, b, check_finite=False)


def band_rows(shape: tuple[int, int], above: int) -> tuple[Array, Array]:
    """The matrix row of each stored element, clipped, and whether it is inside the matrix."""
    rows = np.arange(shape[0])[:, None] - above + np.arange(shape[1])
    return np.clip(rows, 0, shape[1] - 1), (rows >= 0) & (rows < shape[1])


def clipped_rows(bands: Array, above: int) -> Array:
    return band_rows(bands.shape, above)[0]


def is_inside(bands: Array, above: int) -> Array:
    return band_rows(bands.shape, above)[1]


constant(clipped_rows, is_inside, reads_values=False)


def _transposed_bands(bands: Array, above: int) -> Array:
    below = len(bands) - above - 1
    return np.where(is_inside(bands, below), np.take_along_axis(bands[::-1], clipped_rows(bands, below), 1), 0)


def _banded_tangent(dbands: Array, db: Array, out: Array, bands: Array, b: Array, above: int) -> Array:
    neighbours = out[clipped_rows(bands, len(bands) - above - 1)]
    return banded_solve(bands, db - np.sum(_transposed_bands(dbands, above)[..., None] * neighbours, 0), above)


@general(banded_solve, tangent=_banded_tangent, operands=2, samples=())
def banded_pullback(g: Array, out: Array, bands: Array, b: Array, above: int) -> Products:
    weights = banded_solve(conjugated(_transposed_bands(bands, above)), g, len(bands) - above - 1)
    in_bands = -np.sum(weights[clipped_rows(bands, above)] * conjugated(out), -1)
    return np.where(is_inside(bands, above), in_bands, 0), weights


@composite(
    scipy.linalg.solve_banded,
    samples=[sample(_BANDS * (1 + 0.5j) + 0.2j, (4,), before=((2, 1),)), sample(_BANDS[:3], (4, 2), before=((1, 1),))],
)
def solve_banded(l_and_u: Any, ab: Array, b: Array, *, check_finite: bool = True) -> Any:
    bands, right_side = np.asarray(ab), np.asarray(b)
    if bands.ndim != 2 or right_side.ndim not in (1, 2):
        return NotImplemented
    below, above = l_and_u
    if below + above + 1 != len(bands):
        raise ValueError("invalid values for the number of lower and upper diagonals")
    require_finite(bands, check_finite)
    require_finite(right_side, check_finite)
    return like_right_side(banded_solve(bands, as_columns(right_side, right_side), above), right_side)


@composite(
    scipy.linalg.solveh_banded, samples=[sample(_BANDS[:2] + 0.2j, (4,)), sample(_BANDS[1:], (4, 2), lower=True)]
)
def solve_hermitian_banded(ab: Array, b: Array, *, lower: bool = False, check_finite: bool = True) -> Any:
    half, right_side = np.asarray(ab), np.asarray(b)
    if half.ndim != 2 or right_side.ndim not in (1, 2):
        return NotImplemented
    x = plainly(scipy.linalg.solveh_banded, half, right_side, lower=lower, check_finite=check_finite)
    width = len(half) - 1
    other = conjugated(_transposed_bands(half, 0 if lower else width))
    top, bottom = (other, half) if lower else (half, other)
    bands = np.concatenate([top[:-1], np.real(bottom[:1]), bottom[1:]])
    return with_value(like_right_side(banded_solve(bands, as_columns(right_side, right_side), width), right_side), x)
