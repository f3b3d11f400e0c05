"""SciPy's keywords that have an entry for each parameter, for the free vector. This module imports SciPy.

They are given for all of `x0`. One that has the size of the free vector, such as an earlier `hess_inv`, stands.
"""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from scipy.optimize import HessianUpdateStrategy

from stadt.optimize._bounds import per_element
from stadt.optimize._calling import free_block, free_columns
from stadt.optimize._packing import Packing, Vector, start_layout
from stadt.runtime.structure import Node
from stadt.tree._layout import BadInput


def for_free_vector(keywords: dict[str, Any], packing: Packing) -> dict[str, Any]:
    """The keywords of `least_squares` or of `minimize`, or the latter's options."""
    return {
        name: _CONVERSIONS[name](given, packing, name)
        if name in _CONVERSIONS and not isinstance(given, (numbers.Number, np.generic, str, type(None)))
        else given
        for name, given in keywords.items()
    }


def _settings(given: Any, packing: Packing, name: str) -> Vector:
    """A number for each element, in a flat list or in a tree."""
    skeleton = packing.layout.skeleton
    if _is_flat(given):
        is_by_branch = isinstance(skeleton, Node) and skeleton.keys == tuple(range(len(given)))
        if not is_by_branch and len(given) in (len(packing.start), packing.is_free.sum()):
            return free_columns([given], packing)[0].astype(float)
    found = per_element(packing, given, 1.0 if name == "x_scale" else np.nan, f"the entries of {name}", np.maximum)
    for k in np.flatnonzero(np.isnan(found) & packing.is_free)[:1]:
        raise BadInput(f"{name} has no entry for {packing.names()[k]}", "Give one for each parameter that is free.")
    return found[packing.is_free]


def _is_flat(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim == 1
    return type(given) in (list, tuple) and all(isinstance(item, numbers.Real) for item in given)


def _points(given: Any, packing: Packing, name: str) -> Any:
    """Each is a vector, or a tree like `x0`."""
    rows = [np.asarray(row, float) if _is_flat(row) else packing.joined(start_layout(row).values) for row in given]
    if {len(row) for row in rows} not in ({len(packing.start)}, {packing.is_free.sum()}):
        raise BadInput(f"the rows of {name} do not fit x0", "Give each an entry for each element of tree.ravel(x0).")
    return free_columns(rows, packing)


def _spanning(rows: Any) -> Vector:
    """The positions of as many of `rows` as they have columns, chosen to be independent."""
    lengths = np.linalg.norm(rows, axis=0)
    order = scipy.linalg.qr((rows / np.where(lengths > 0, lengths, 1.0)).T, mode="r", pivoting=True)[1]
    return np.sort(order[: rows.shape[1]])


def _simplex(given: Any, packing: Packing, name: str) -> Any:
    """Without the elements that are held, it may have vertices to spare."""
    points = _points(given, packing, name)
    return points if packing.is_free.all() else points[np.r_[0, 1 + _spanning(points[1:] - points[0])]]


def _directions(given: Any, packing: Packing, name: str) -> Any:
    rows = _points(given, packing, name)
    return rows if packing.is_free.all() else rows[_spanning(rows)]


def _inverse_hessian(given: Any, packing: Packing, name: str) -> Any:
    """The inverse of a block of the Hessian is a Schur complement of its inverse."""
    matrix, free, held = np.asarray(given, float), packing.is_free, ~packing.is_free
    if matrix.shape != (len(free), len(free)) or free.all():
        return given
    across = matrix[np.ix_(free, held)]
    block = matrix[np.ix_(free, free)] - across @ np.linalg.pinv(matrix[np.ix_(held, held)]) @ across.T
    return (block + block.T) / 2


def _update_strategy(given: Any, packing: Packing, name: str) -> Any:
    if isinstance(given, HessianUpdateStrategy) and np.ndim(getattr(given, "init_scale", 1.0)) == 2:
        given = copy.copy(given)
        given.init_scale = free_block(given.init_scale, packing)
    return given


_CONVERSIONS: dict[str, Callable[[Any, Packing, str], Any]] = {
    **dict.fromkeys(("x_scale", "diff_step", "eps", "finite_diff_rel_step", "scale", "offset"), _settings),
    "jac_sparsity": lambda given, packing, name: free_columns(given, packing),
    "initial_simplex": _simplex,
    "direc": _directions,
    "hess_inv0": _inverse_hessian,
    "hess": _update_strategy,
    "options": lambda given, packing, name: for_free_vector(given, packing),
}
