"""The Schur form. Its vectors turn so that it stays triangular, and each 2 by 2 block keeps equal diagonal entries.

LAPACK's choice is arbitrary for the phases of complex vectors, within a block that is normal, and among the vectors of
a repeated eigenvalue. Reverse mode can tell that a result does not depend on such a choice, and forward mode cannot.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import scipy.linalg

from stadt.rules.kinds import Array, Products, linear
from stadt.rules.linalg.matrices import adjoint
from stadt.rules.scipy._limited_order import NEWTON_STEPS, to_limited_order
from stadt.rules.standard.deferred import matched, pinned, plainly, when_active
from stadt.runtime.language import refuse


def _resolution(a: Array) -> float:
    """Rounding parts a defective eigenvalue by about this much."""
    return float(4 * np.sqrt(np.finfo(a.dtype).eps) * np.max(np.abs(a), initial=0))


def _blocks(t: Array) -> list[slice]:
    starts = [k for k in range(len(t)) if k == 0 or t[k, k - 1] == 0]
    return [slice(start, stop) for start, stop in itertools.pairwise([*starts, len(t)])]


def _ties(t: Array) -> Array:
    """Which two eigenvalues are equal, to within the resolution."""
    values = np.concatenate([np.linalg.eigvals(t[block, block]) for block in _blocks(t)])
    return (np.abs(values[:, None] - values) <= _resolution(t)) & ~np.eye(len(t), dtype=bool)


def _refuse_tie() -> None:
    refuse(
        "the Schur form of a matrix with a repeated eigenvalue has no derivative",
        "Use only the subspace that the sorted vectors span, in reverse mode, or separate the eigenvalues.",
    )


def lower_turn(change: Array, t: Array, is_adjoint: bool, is_first: bool) -> Array:
    """The `x` below the diagonal blocks for which `change + t @ x - x @ t` vanishes there, or the same with `t.H`.

    Only the step that `is_first` to meet a change can tell it from rounding.
    """
    x = np.zeros(t.shape, np.result_type(change, t))
    if not change.any():
        return x
    blocks, ties, noise = _blocks(t), _ties(t), _resolution(change)
    pairs = [(i, j) for place, j in enumerate(blocks) for i in reversed(blocks[place + 1 :])]
    solve = scipy.linalg.get_lapack_funcs("trsyl", (x,))
    form, way = (adjoint(t), "C") if is_adjoint else (t, "N")
    for i, j in reversed(pairs) if is_adjoint else pairs:
        rest = x[i] @ form[:, j] - form[i] @ x[:, j] - change[i, j]
        if not ties[i, j].any():
            solution, scale, _ = solve(t[i, i], t[j, j], rest, way, way, -1)
            x[i, j] = solution / scale
        elif is_first and np.max(np.abs(rest)) > noise:
            _refuse_tie()
    return x


@linear(lower_turn, samples=(), mixes=True)
def _lower_turn(g: Array, change: Array, t: Array, is_adjoint: bool, is_first: bool) -> Products:
    return (lower_turn(g, t, not is_adjoint, not is_first),)


def _twist_rates(t: Array) -> Array:
    """How far each block must turn to even out its diagonal, for each entry of the subdiagonal."""
    skewness = np.diagonal(t, 1) + np.diagonal(t, -1)
    can_turn = (np.diagonal(t, -1) != 0) & (np.abs(skewness) > _resolution(t))
    return np.where(can_turn, -0.5 / np.where(can_turn, skewness, 1), 0)


def _normal_blocks(t: Array) -> Array:
    return (np.diagonal(t, -1) != 0) & (_twist_rates(t) == 0)


def _refuse_choice() -> None:
    refuse(
        "Schur vectors are arbitrary in their phases if they are complex, and within a block that is normal",
        "Use them only in ways that do not depend on that choice, and differentiate once, in reverse mode.",
    )


def chosen_vectors(change: Array, t: Array) -> Array:
    """A change of the vectors, in their own basis, which is known only if LAPACK had no choice."""
    if change.any() and (np.iscomplexobj(t) or _normal_blocks(t).any()):
        _refuse_choice()
    return change.copy()


def indifferent(g: Array, t: Array) -> Array:
    """A cotangent of that change, once it is seen not to depend on the choices."""
    torque = g - adjoint(g)
    if np.max(np.abs(np.append(np.diagonal(torque), np.diagonal(torque, -1)[_normal_blocks(t)]))) > _resolution(g):
        _refuse_choice()
    return g.copy()


linear(chosen_vectors, samples=())(lambda g, change, t: (indifferent(g, t),))
linear(indifferent, samples=())(lambda h, g, t: (chosen_vectors(h, t),))


def untied(change: Array, t: Array) -> Array:
    """A change of the form, or its cotangent, which must be 0 at a tie."""
    if change.any() and _ties(t).any():
        _refuse_tie()
    return change.copy()


linear(untied, samples=())(lambda g, change, t: (untied(g, t),))


def _standard_form(rotated: Array, t: Array) -> Array:
    is_pair = np.diagonal(t, -1) != 0
    shift = np.diff(np.diagonal(rotated)) * is_pair / 2
    return np.triu(rotated) + np.diag(np.diagonal(rotated, -1) * is_pair, -1) + np.diag(np.diff(np.pad(shift, 1)))


@when_active(scipy.linalg.schur)
def schur(
    a: Array, output: str = "real", lwork: Any = None, overwrite_a: bool = False, sort: Any = None,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    matrix = np.asarray(a)
    if matrix.ndim != 2:
        refuse("there is no derivative rule for schur of a stack of matrices", "Loop over them.")
    found = plainly(scipy.linalg.schur, matrix, output, lwork, False, sort, check_finite)
    t, z = found[0], found[1]
    inner, rates, zero = adjoint(z) @ matrix @ z, plainly(_twist_rates, t), np.zeros_like(t)
    turn, change, unit = zero, zero, np.eye(len(t), dtype=t.dtype)
    for count in range(NEWTON_STEPS):
        error = pinned(adjoint(unit + change) @ inner @ (unit + change), zero)
        below = lower_turn(error, t, False, count == 0)
        step = below - adjoint(below)
        twist = np.diag(-np.diff(np.diagonal(error + t @ step - step @ t)) * rates, -1)
        turn = turn + step + twist - adjoint(twist)
        change = turn + turn @ turn / 2
    basis = unit + chosen_vectors(to_limited_order(change), t)
    form = matched(_standard_form(adjoint(basis) @ inner @ basis, t), t, "schur")
    return (pinned(untied(pinned(form, zero), t), t), pinned(z @ basis, z), *found[2:])
