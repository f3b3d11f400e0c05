"""k-d trees. SciPy finds the neighbours, and their distances are measured again from the points that the tree keeps."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse, spatial

from stadt.rules.kinds import Array
from stadt.rules.references import COMPUTED_ATTRIBUTES, OBSERVERS, moves
from stadt.rules.scipy._parameters import constant_when_active
from stadt.rules.scipy.spatial_distance import euclidean, minkowski
from stadt.rules.standard.deferred import matched, plainly, require_constant, when_active
from stadt.runtime.language import refuse

_Tree: Any = spatial.cKDTree

COMPUTED_ATTRIBUTES.update(id(vars(_Tree)[name]) for name in ("maxes", "mins", "tree"))
OBSERVERS[_Tree.__new__] = None
constant_when_active(_Tree.query_pairs, _Tree.query_ball_point, _Tree.query_ball_tree)


@moves
def _build(tree: Any, points: Array, leafsize: int, compact_nodes: bool, balanced_tree: bool, box: Array) -> None:
    """Contiguous doubles are kept as they are, so that `data` and `boxsize` have their derivatives."""
    _Tree.__init__(tree, points, leafsize, compact_nodes, False, balanced_tree, box)
    if not np.may_share_memory(tree.data, points) or not (box is None or np.may_share_memory(tree.boxsize, box)):
        refuse("this k-d tree copies its points, which loses their derivative", "Use scipy.spatial.distance.cdist.")


@when_active(_Tree.__init__)
def initialise(
    tree: Any,
    data: Array,
    leafsize: int = 16,
    compact_nodes: bool = True,
    copy_data: bool = False,
    balanced_tree: bool = True,
    boxsize: Array = None,
) -> None:
    points = np.array(data, float, order="C") if copy_data else np.ascontiguousarray(data, float)
    box = None if boxsize is None else np.zeros(points.shape[-1]) + np.asarray(boxsize)
    _build(tree, points, leafsize, compact_nodes, balanced_tree, box)


@when_active(_Tree)
def new_tree(*args: Any, **keywords: Any) -> Any:
    tree = _Tree.__new__(_Tree)
    initialise(tree, *args, **keywords)
    return tree


@when_active(_Tree.__getstate__, spatial.KDTree.tree.fget)
def taken_apart(tree: Any) -> Any:
    refuse(
        "a k-d tree of differentiated points cannot be copied, nor its nodes read, without losing their derivative",
        "Build another tree, or read its `data`.",
    )


def _distances(tree: Any, u: Array, v: Array, p: Any) -> Array:
    if tree.boxsize is not None:
        period = np.where(np.isfinite(tree.boxsize), tree.boxsize, 0)
        v = v + period * np.rint((u - v) / np.where(period > 0, period, 1))
    return euclidean(u, v) if p == 2 else minkowski(u, v, p)


@when_active(_Tree.query)
def query(
    tree: Any, x: Array, k: Any = 1, eps: Any = 0, p: Any = 2, distance_upper_bound: Any = np.inf, workers: int = 1
) -> tuple[Array, Array]:
    """A neighbour that is missing stays infinitely far."""
    value, found = plainly(_Tree.query, tree, x, k, eps, p, distance_upper_bound, workers)
    points, is_found = np.asarray(x, float), np.asarray(found) < tree.n
    points = points[..., None, :] if np.ndim(found) == points.ndim else points
    lengths = _distances(tree, points, tree.data[np.where(is_found, found, 0)], p)
    return matched(np.where(is_found, lengths, np.inf)[()], value, "query"), found


@when_active(_Tree.count_neighbors)
def count_neighbors(tree: Any, other: Any, r: Array, p: Any = 2, weights: Any = None, cumulative: bool = True) -> Array:
    require_constant("the weights of count_neighbors", weights)
    return plainly(_Tree.count_neighbors, tree, other, r, p, weights, cumulative)


@when_active(_Tree.sparse_distance_matrix)
def close_pairs(tree: Any, other: Any, max_distance: Any, p: Any = 2, output_type: str = "dok_matrix") -> Any:
    if not output_type.startswith("coo_"):
        refuse(
            f"there is no derivative rule for sparse_distance_matrix with output_type={output_type!r}",
            'Pass output_type="coo_matrix".',
        )
    value = plainly(_Tree.sparse_distance_matrix, tree, other, max_distance, p, output_type)
    lengths = matched(_distances(tree, tree.data[value.row], other.data[value.col], p), value.data, "close pairs")
    kind = sparse.coo_array if output_type == "coo_array" else sparse.coo_matrix
    return kind((lengths, (value.row, value.col)), shape=value.shape)
