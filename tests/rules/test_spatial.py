"""k-d trees and rotations."""

import copy

import numpy as np
import pytest
from checking import CONFIGURATIONS, check, score
from scipy.spatial import KDTree, cKDTree
from scipy.spatial.transform import Rotation, Slerp

import stadt

NUMPY = CONFIGURATIONS[0]
ONCE = {"configurations": [NUMPY], "second_order": False}
POINTS = np.random.default_rng(0).uniform(0.1, 0.9, (7, 3))
MOUNTING = Rotation.from_euler("zyx", [1.0, 0.2, -0.5])


def neighbours(x):
    tree, periodic = cKDTree(x), KDTree(x, boxsize=1 + x[0] / 9)
    i, j = tree.query_pairs(x[0, 0], output_type="ndarray").T
    near = tree.query(x[:2] ** 2, k=3, p=1, distance_upper_bound=0.7)[0]
    return score([
        tree.data[i] - x[j],
        np.minimum(near, 5),
        periodic.query(1 - POINTS, k=[2], p=np.inf)[0],
        periodic.query(x, 2)[0],
        cKDTree(POINTS).query(2 * x[0], p=3)[0],
        x[periodic.query_ball_point(x[0], 0.5)],
        tree.sparse_distance_matrix(cKDTree(POINTS / 2), 0.6, output_type="coo_matrix").toarray(),
    ])  # fmt: skip


def test_distances_to_the_nearest_points():
    check(lambda x: np.sum(cKDTree(x).query(x[::-1] ** 2, 2)[0]), POINTS, **ONCE)


@pytest.mark.exhaustive
def test_tree_queries():
    check(neighbours, POINTS, **ONCE)


def conversions(x):
    r = Rotation.from_rotvec(x[:4] * [[1], [0.05], [4], [9]])
    r[0] = Rotation.from_quat(x[:4, 0], scalar_first=True) * MOUNTING.inv()
    made = Rotation.concatenate([
        Rotation.from_euler("ZXZ", 90 * x[0], degrees=True) ** x[1, 0],
        Rotation.from_euler("yx", x[:2, :2]).inv(),
        Rotation.from_mrp(x[2]),
        Rotation.from_matrix(x[:3] + 2 * np.eye(3)),
        Rotation.from_matrix(r[2].as_matrix() + 0.01 * x[:3], assume_valid=True),
        Rotation.from_davenport([[1, 1, 0], [0, 0, 2]], "intrinsic", x[0, :2]),
        r.mean(x[:4, 1]),
    ])  # fmt: skip
    angles = [r.as_euler(axes) for axes in ("xyz", "XZY", "ZYZ", "yxy")]
    fits = [Rotation.align_vectors(x[:n], POINTS[-n:], x[:n, 0]) for n in (1, 4)]
    moved = r.apply(x[:4], inverse=True), r[1].apply(x), MOUNTING.apply(x[0]), [fit.apply(x[0]) * d for fit, d in fits]
    return score([made.as_quat(), r.as_quat(True), r.as_rotvec(), r.as_mrp(), r.magnitude(), angles, moved])


def test_the_slope_at_the_zero_vector():
    gradient = stadt.grad(lambda v: Rotation.from_rotvec(v).apply(POINTS[0]) @ POINTS[1], **NUMPY)(np.zeros(3))
    np.testing.assert_allclose(gradient, np.cross(POINTS[0], POINTS[1]), rtol=1e-14)


@pytest.mark.exhaustive
def test_rotations():
    check(conversions, POINTS, **ONCE)


@pytest.mark.exhaustive
def test_interpolated_rotations():
    check(lambda x: score(Slerp([0, 1, 2], Rotation.from_rotvec(x[:3]))(2 * x[3]).as_matrix()), POINTS, **ONCE)


@pytest.mark.exhaustive
def test_curvature_at_the_identity():
    def misfit(v):
        r = Rotation.from_rotvec(v)
        return score([r.apply(POINTS), Rotation.from_matrix(r.as_matrix()).as_rotvec()]) + r.magnitude() ** 2

    check(misfit, np.zeros(3), configurations=[NUMPY])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: cKDTree(x).maxes[0], "maxes"),
        (lambda x: KDTree(x, leafsize=1).tree.split, "nodes"),
        (lambda x: copy.deepcopy(cKDTree(x)).data[0, 0], "copied"),
        (lambda x: cKDTree(x).count_neighbors(cKDTree(x), 0.5, weights=x[:, 0]), "weights"),
        (lambda x: cKDTree(x).sparse_distance_matrix(cKDTree(x), 0.5).sum(), "coo_matrix"),
        (lambda x: Rotation.from_euler("z", x[0, 0]).as_euler("zxz", suppress_warnings=True)[0], "gimbal lock"),
    ],
)
def test_refusals(function, cause):
    with pytest.raises(stadt.StadtError, match=cause):
        stadt.grad(function, **NUMPY)(POINTS)
