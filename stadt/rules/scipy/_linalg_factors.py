"""SciPy's eigenvalues, SVD, QR and least squares, which share the derivatives of NumPy's."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from stadt.rules.elementwise import as_floats, has_integer_type, plainly, plainly_untyped, with_value
from stadt.rules.kinds import Array, composite, constant, sample
from stadt.rules.linalg.eigenvalues import general_values, linked_general, linked_hermitian, vectors_for
from stadt.rules.linalg.matrices import adjoint, hermitian_from, untyped_parts
from stadt.rules.linalg.singular_values import linked_least_squares, linked_pseudoinverse, linked_svd
from stadt.rules.linalg.triangular_factors import linked_qr
from stadt.rules.samples import COMPLEX, SPIRAL, SQUARE
from stadt.rules.scipy._linalg_systems import require_finite

_MASS = np.array([[1.0, 0.2, 0.1], [0.3, 0.9, -0.2], [0.1, 0.1, 0.7]])


def all_vectors(standard: Array, lower: bool, chosen: slice, v: Array) -> Array:
    """Every eigenvector of `standard`, with `v` as the `chosen` ones."""
    if v.shape[1] == len(standard):
        return v.astype(standard.dtype)
    matrix, count = hermitian_from(standard, lower), v.shape[1]
    others = np.linalg.qr(v, "complete").Q[:, count:]  # orthogonal to `v`, even where the choice splits a tie
    rest = others @ np.linalg.eigh(adjoint(others) @ matrix @ others).eigenvectors
    return np.concatenate([rest[:, : chosen.start], v, rest[:, chosen.start :]], 1).astype(standard.dtype)


constant(all_vectors)


def _linked_part(standard: Array, lower: bool, chosen: slice, v: Array) -> tuple[Array, Array]:
    """The `chosen` eigenvalues and their vectors `v`, with derivatives in the basis that SciPy found."""
    w = plainly(np.linalg.eigvalsh, standard, "L" if lower else "U")
    values, vectors = linked_hermitian(standard, w, all_vectors(standard, lower, chosen, v), lower)
    return values[chosen], vectors[:, chosen]


def _chosen(subset: Any) -> slice:
    return slice(None) if subset is None else slice(subset[0], subset[1] + 1)


def _generalised(a: Array, b: Array, lower: bool) -> tuple[Array, Array]:
    """The standard problem that LAPACK reduces a pair to, and the matrix that maps its vectors back."""
    reduction = np.linalg.inv(np.linalg.cholesky(hermitian_from(b, lower)))
    return reduction @ hermitian_from(a, lower) @ adjoint(reduction), adjoint(reduction)


@composite(
    scipy.linalg.eigh,
    samples=[
        sample(COMPLEX, lower=False, driver="evd"),
        sample(COMPLEX, _MASS),
        sample(SQUARE, subset_by_index=(1, 2)),
    ],
)
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    if np.ndim(a) != 2:
        return NotImplemented
    matrix, mass = as_floats(a), None if b is None else as_floats(b)
    options = {"lower": lower, "check_finite": check_finite, "subset_by_index": subset_by_index, "driver": driver}
    solver = scipy.linalg.eigvalsh if eigvals_only else scipy.linalg.eigh
    if subset_by_index is None:
        found = plainly(solver, matrix, mass, **options)
    else:
        found = (plainly_untyped if eigvals_only else untyped_parts)(solver, matrix, mass, **options)
    if mass is None and subset_by_index is None and not eigvals_only:
        return linked_hermitian(matrix, found[0], found[1], lower)
    standard, back = (matrix, None) if mass is None else _generalised(matrix, mass, lower)
    chosen = _chosen(subset_by_index)
    triangle: Any = "L" if lower else "U"
    if eigvals_only:
        return with_value(np.linalg.eigvalsh(standard, triangle)[chosen], found)
    w, v = _linked_part(standard, lower, chosen, found[1] if back is None else plainly(np.linalg.solve, back, found[1]))
    return with_value(w, found[0]), with_value(v if back is None else back @ v, found[1])


@composite(scipy.linalg.eigvalsh, samples=[sample(SQUARE), sample(SQUARE, _MASS, subset_by_index=[0, 1])])
def eigvalsh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    if np.ndim(a) != 2:
        return NotImplemented
    return scipy.linalg.eigh(
        a, b, lower=lower, eigvals_only=True, check_finite=check_finite, subset_by_index=subset_by_index, driver=driver
    )


@composite(
    scipy.linalg.eigh_tridiagonal,
    samples=[sample(SQUARE[0], (2,)), sample(SQUARE[0], (2,), select="i", select_range=(0, 1))],
)
def eigh_tridiagonal(
    d: Array, e: Array, eigvals_only: bool = False, select: str = "a", select_range: Any = None
) -> Any:
    diagonal, beside = as_floats(d), as_floats(e)
    if diagonal.ndim != 1 or beside.ndim != 1 or (select != "a" and select != "i"):
        return NotImplemented
    matrix, chosen = np.diag(diagonal) + np.diag(beside, -1), _chosen(select_range if select == "i" else None)
    if eigvals_only:
        values = plainly_untyped(scipy.linalg.eigh_tridiagonal, diagonal, beside, True, select, select_range)
        return with_value(np.linalg.eigvalsh(matrix)[chosen], values)
    found = untyped_parts(scipy.linalg.eigh_tridiagonal, diagonal, beside, False, select, select_range)
    if select == "a":
        return linked_hermitian(matrix, found[0], found[1], True)
    w, v = _linked_part(matrix, True, chosen, found[1])
    return with_value(w, found[0]), with_value(v, found[1])


@composite(scipy.linalg.eig, samples=[sample(SQUARE), sample(SPIRAL), sample(SQUARE, _MASS, right=False)])
def eig(a: Array, b: Array = None, *, right: bool = True, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if matrix.ndim != 2 or (right and (b is not None or has_integer_type(matrix))):
        return NotImplemented
    if not right:
        return scipy.linalg.eigvals(a, b, check_finite=check_finite)
    found = untyped_parts(scipy.linalg.eig, matrix, check_finite=check_finite)
    return linked_general(matrix, found[0], found[1])


@composite(scipy.linalg.eigvals, samples=[sample(SQUARE), sample(SPIRAL, _MASS)])
def eigvals(a: Array, b: Array = None, *, check_finite: bool = True) -> Any:
    if np.ndim(a) != 2:
        return NotImplemented
    w = plainly(scipy.linalg.eigvals, as_floats(a), None if b is None else as_floats(b), False, check_finite)
    if b is None:
        return general_values(as_floats(a), w, vectors_for(as_floats(a), w))
    if not np.all(np.isfinite(w)):  # `b` is singular, and no derivative below may come out as a number
        return with_value(np.full(w.shape, np.nan) * (np.sum(a) + np.sum(b)), w)
    matrix = np.linalg.solve(b, a)
    return general_values(matrix, w, vectors_for(matrix, w))


@composite(scipy.linalg.svd, samples=[sample((3, 2)), sample(COMPLEX[:, :2], full_matrices=False)])
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim < 2:
        return NotImplemented
    if not compute_uv:
        return scipy.linalg.svdvals(matrix, check_finite=check_finite)
    u, s, vh = plainly(scipy.linalg.svd, matrix, full_matrices, True, False, check_finite, lapack_driver)
    return linked_svd(matrix, u, s, vh, full_matrices)


@composite(scipy.linalg.svdvals, samples=sample((2, 3)))
def svdvals(a: Array, *, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim < 2:
        return NotImplemented
    require_finite(matrix, check_finite)
    return np.linalg.svdvals(matrix)


@composite(
    scipy.linalg.qr, samples=[sample((3, 2)), sample(COMPLEX, mode="economic", pivoting=True), sample((4, 2), mode="r")]
)
def qr(a: Array, *, mode: str = "full", pivoting: bool = False, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix) or matrix.ndim != 2 or mode not in ("full", "economic", "r"):
        return NotImplemented
    with_q = "full" if mode == "r" else mode
    found = plainly(scipy.linalg.qr, matrix, mode=with_q, pivoting=pivoting, check_finite=check_finite)
    q, r = linked_qr(matrix[:, found[2]] if pivoting else matrix, found[0], found[1], mode != "economic")
    return ((r,) if mode == "r" else (q, r)) + found[2:]


@composite(scipy.linalg.lstsq, samples=[sample((4, 2), (4,)), sample((2, 3), (2, 2), lapack_driver="gelss")])
def lstsq(a: Array, b: Array, cond: Any = None, *, check_finite: bool = True, lapack_driver: Any = None) -> Any:
    matrix, right_side = np.asarray(a), np.asarray(b)
    if matrix.ndim != 2 or right_side.ndim > 2 or (lapack_driver == "gelsy" and cond is not None):
        return NotImplemented
    found = untyped_parts(scipy.linalg.lstsq, matrix, right_side, cond, False, False, check_finite, lapack_driver)
    return linked_least_squares(matrix, right_side, found, cond is not None)


@composite(scipy.linalg.pinv, samples=sample((3, 2)))
def pinv(a: Array, *, atol: Any = None, rtol: Any = None, return_rank: bool = False, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    p, rank = plainly(scipy.linalg.pinv, matrix, atol=atol, rtol=rtol, return_rank=True, check_finite=check_finite)
    linked = linked_pseudoinverse(matrix, p, atol is not None or rtol is not None)
    return (linked, rank) if return_rank else linked


@composite(scipy.linalg.pinvh, samples=sample(COMPLEX, lower=False))
def pinvh(a: Array, atol: Any = None, rtol: Any = None, lower: bool = True, *, check_finite: bool = True) -> Any:
    matrix = np.asarray(a)
    if has_integer_type(matrix):
        return NotImplemented
    p = plainly(scipy.linalg.pinvh, matrix, atol, rtol, lower, False, check_finite)
    return linked_pseudoinverse(hermitian_from(matrix, lower), p, atol is not None or rtol is not None)


@composite(scipy.linalg.norm, samples=[sample((3,)), sample((2, 3), rest=(1, 0))])
def norm(a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    array = np.asarray(a)
    if has_integer_type(array):
        return NotImplemented
    require_finite(array, check_finite)
    result = np.linalg.norm(array, ord, axis, keepdims)
    from_lapack = ord in (None, 2) if array.ndim == 1 else array.ndim == 2 and ord in (1, np.inf)
    return float(result) if from_lapack and axis is None and not keepdims else result
