"""`scipy.spatial.distance`. A distance has slope 0 where it is 0, as on the diagonal of `cdist(x, x)`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from stadt.rules.kinds import COMPOSITES, Array, Products, composite, general, sample, static
from stadt.rules.kinks import squared_size
from stadt.rules.products import conjugated
from stadt.rules.reductions import root_with_flat_zero
from stadt.rules.standard.deferred import derivative_of, plainly
from stadt.runtime.language import refuse

_POINTS = sample((3, 2), (4, 2))
_SQUARES_MODULUS = bool(distance.sqeuclidean(np.array([1j]), np.array([0j])) == 1)  # from SciPy 1.18 on

# Each metric works along the last axis, and broadcasts over the others.


def _total(terms: Array, w: Array) -> Array:
    return np.sum(terms if w is None else terms * np.asarray(w), -1)


def sqeuclidean(u: Array, v: Array, w: Array = None) -> Array:
    gap = u - v
    return _total((conjugated(gap) if _SQUARES_MODULUS else gap) * gap, w)


def euclidean(u: Array, v: Array, w: Array = None) -> Array:
    return root_with_flat_zero(_total(squared_size(u - v), w))


def seuclidean(u: Array, v: Array, V: Array) -> Array:
    return euclidean(u, v, 1 / np.asarray(V))


def cityblock(u: Array, v: Array, w: Array = None) -> Array:
    return _total(np.abs(u - v), w)


def chebyshev(u: Array, v: Array) -> Array:
    return np.max(np.abs(u - v), -1)


def minkowski(u: Array, v: Array, p: Any = 2, w: Array = None) -> Array:
    if p == np.inf:
        return chebyshev(u, v)
    # Through `abs`, a square would lose its curvature where a coordinate is shared.
    gap = u - v
    total = _total((gap * gap) ** (p / 2) if p == 2 else np.abs(gap) ** p, w)
    return (total + (total == 0)) ** (1 / p) * (total != 0)


def cosine(u: Array, v: Array, w: Array = None) -> Array:
    return 1 - _total(u * v, w) / np.sqrt(_total(u * u, w) * _total(v * v, w))


def correlation(u: Array, v: Array, w: Array = None) -> Array:
    weight = _total(np.ones(u.shape[-1]), w)
    return cosine(u - (_total(u, w) / weight)[..., None], v - (_total(v, w) / weight)[..., None], w)


def mahalanobis(u: Array, v: Array, VI: Array) -> Array:
    gap = u - v
    return root_with_flat_zero(np.sum((gap @ np.atleast_2d(VI)) * gap, -1))


def braycurtis(u: Array, v: Array, w: Array = None) -> Array:
    return cityblock(u, v, w) / cityblock(u, -v, w)


def canberra(u: Array, v: Array, w: Array = None) -> Array:
    size = np.abs(u) + np.abs(v)
    return _total(np.abs(u - v) / (size + (size == 0)), w)


_METRICS: dict[str, Callable[..., Array]] = {
    metric.__name__: metric
    for metric in (
        sqeuclidean, euclidean, seuclidean, cityblock, chebyshev, minkowski, cosine, correlation, mahalanobis,
        braycurtis, canberra,
    )
}  # fmt: skip
_OPTIONS: dict[str, dict[str, Any]] = {
    "seuclidean": {"V": np.array([1.0, 2.0, 3.0])},
    "mahalanobis": {"VI": np.eye(3) + np.tri(3)},
    "minkowski": {"p": 3},
    "correlation": {"w": np.array([1.0, 2.0, 3.0])},
}


def _metric(metric: Any, options: dict[str, Any]) -> Callable[..., Array]:
    """The rule for a metric that is given by name or as SciPy's function."""
    known = (name for name in _METRICS if metric is getattr(distance, name) or metric == name)
    name = next(known, "")
    code = _METRICS.get(name, euclidean).__code__
    taken = code.co_varnames[2 : code.co_argcount]
    if not name or not options.keys() <= set(taken) or not {"V", "VI"} & set(taken) <= options.keys():
        refuse(
            f"there is no derivative rule for the metric {metric!r} with the options {sorted(options)}",
            f"Use one of {', '.join(_METRICS)}, with V or VI where it takes one; or broadcast in NumPy.",
        )
    return _METRICS[name]


def _between_vectors(name: str) -> Callable[..., Array]:
    def rule(u: Array, v: Array, *args: Any, **options: Any) -> Array:
        metric = _METRICS[name] if args and name != "chebyshev" else plainly(_metric, name, options)
        return metric(np.asarray(u), np.asarray(v), *args, **options)

    return rule


for _name in _METRICS:
    _sample = sample((3,), (3,), **_OPTIONS.get(_name, {}))
    derivative_of(getattr(distance, _name), samples=_sample)(_between_vectors(_name))


@derivative_of(spatial.minkowski_distance)
def minkowski_distance(x: Array, y: Array, p: Any = 2) -> Array:
    return minkowski(np.asarray(x), np.asarray(y), p)


def _with_spread(metric: Any, options: dict[str, Any], *groups: Array) -> dict[str, Any]:
    """Two metrics take their scale from the points, unless it is given."""
    if metric == "seuclidean" and "V" not in options:
        return {**options, "V": np.var(np.vstack(groups), 0, ddof=1)}
    if metric == "mahalanobis" and "VI" not in options:
        return {**options, "VI": np.linalg.inv(np.atleast_2d(np.cov(np.vstack(groups).T)))}
    return options


@derivative_of(distance.cdist, samples=[_POINTS, sample((3, 2), (4, 2), metric="cosine")])
def cdist(XA: Array, XB: Array, metric: Any = "euclidean", **options: Any) -> Array:
    first, second = np.asarray(XA), np.asarray(XB)
    options = _with_spread(metric, options, first, second)
    return plainly(_metric, metric, options)(first[:, None], second, **options)


@derivative_of(distance.pdist, samples=sample((4, 2)))
def pdist(X: Array, metric: Any = "euclidean", **options: Any) -> Array:
    points = np.asarray(X)
    rows, columns = np.triu_indices(len(points), 1)
    options = _with_spread(metric, options, points)
    return plainly(_metric, metric, options)(points[rows], points[columns], **options)


@derivative_of(distance.squareform, samples=[sample((6,)), sample((3, 3), checks=False)])
def squareform(X: Array, force: str = "no", checks: bool = True) -> Array:
    given = np.asarray(X)
    if given.ndim == 2:
        return given[np.triu_indices(len(given), 1)]
    places = plainly(distance.squareform, np.arange(1, len(given) + 1))
    return np.concatenate([np.zeros(1), given])[places]


def squared_distances(a: Array, b: Array) -> Array:
    return distance.cdist(a, b, "sqeuclidean")


def _squared_distances_tangent(da: Array, db: Array, out: Array, a: Array, b: Array) -> Array:
    return 2 * np.sum((a[:, None] - b) * (da[:, None] - db), -1)


@general(squared_distances, tangent=_squared_distances_tangent, samples=(), operands=2)
def _squared_distances(g: Array, out: Array, a: Array, b: Array) -> Products:
    pulls = 2 * g[..., None] * (a[:, None] - b)
    return np.sum(pulls, 1), -np.sum(pulls, 0)


def _are_plain_points(*arrays: Any) -> bool:
    return all(type(points) is np.ndarray and points.ndim == 2 and points.dtype == np.float64 for points in arrays)


static(_are_plain_points)
_any_cdist, _any_pdist = COMPOSITES[distance.cdist], COMPOSITES[distance.pdist]

# Euclidean distances are inlined, so that the compiler sees the root, and keeps the curvature of its square at 0.


@composite(distance.cdist)
def inlined_cdist(XA: Array, XB: Array, metric: Any = "euclidean", **options: Any) -> Array:
    if metric == "euclidean" and len(options) == 0 and _are_plain_points(XA, XB):
        return root_with_flat_zero(squared_distances(XA, XB))
    return _any_cdist(XA, XB, metric, **options)


def pair_distances(points: Array) -> Array:
    return distance.pdist(points, "sqeuclidean")


def _pair_distances_tangent(d: Array, out: Array, points: Array) -> Array:
    rows, columns = np.triu_indices(len(points), 1)
    return 2 * np.sum((points[rows] - points[columns]) * (d[rows] - d[columns]), -1)


@general(pair_distances, tangent=_pair_distances_tangent, samples=())
def _pair_distances(g: Array, out: Array, points: Array) -> Products:
    weights = np.zeros((len(points), len(points)))
    rows, columns = np.triu_indices(len(points), 1)
    weights[rows, columns] = g
    return (2 * np.sum((weights + weights.T)[..., None] * (points[:, None] - points), 1),)


@composite(distance.pdist)
def inlined_pdist(X: Array, metric: Any = "euclidean", **options: Any) -> Array:
    if metric == "euclidean" and len(options) == 0 and _are_plain_points(X):
        return root_with_flat_zero(pair_distances(X))
    return _any_pdist(X, metric, **options)
