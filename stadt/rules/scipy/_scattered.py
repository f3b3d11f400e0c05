"""Interpolation of scattered data. SciPy builds each object, and the data that it keeps then get their derivative."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from scipy import interpolate, spatial

from stadt.rules.kinds import Array, from_source
from stadt.rules.objects import CALLERS
from stadt.rules.scipy._sliding import basis
from stadt.rules.scipy._stencils import query_points
from stadt.rules.standard.deferred import (
    derivative_of,
    held,
    is_active,
    matched,
    pinned,
    plainly,
    require_constant,
    when_active,
)
from stadt.runtime.language import refuse

_Linear: Any = interpolate.LinearNDInterpolator
_Cubic: Any = interpolate.CloughTocher2DInterpolator
_Nearest: Any = interpolate.NearestNDInterpolator
_Radial: Any = interpolate.RBFInterpolator

# A cubic in two variables is fixed by its values at ten nodes, here inside the unit triangle.
_EXPONENTS = np.array([(i, j) for i in range(4) for j in range(4 - i)])
_NODES = 0.05 + 0.85 * _EXPONENTS / 3


def _monomials(x: Array, exponents: Array) -> Array:
    total = np.ones((*x.shape[:-1], len(exponents)))
    for axis in range(x.shape[-1]):
        for power in range(np.max(exponents[:, axis], initial=0)):
            total = total * np.where(exponents[:, axis] > power, x[..., axis, None], 1)
    return total


_FROM_NODES = np.linalg.inv(_monomials(_NODES, _EXPONENTS))


def _rescaled(self: Any, points: Array) -> Array:
    return points if self.scale is None else (points - self.offset) / self.scale


def _keep_sites(self: Any, sites: Array, title: str) -> None:
    if self.scale is not None:
        self.offset, extents = matched(np.mean(sites, 0), self.offset, title), np.ptp(sites, 0)
        self.scale = matched(np.where(extents > 0, extents, 1.0), self.scale, title)
    self.points = matched(_rescaled(self, sites), self.points, title)


def _keep(self: Any, values: Array) -> None:
    """A view where SciPy keeps one, so that later writes show."""
    self.values = np.ascontiguousarray(values, self.values.dtype).reshape(self.values.shape)


@when_active(_Linear.__init__)
def new_linear(self: Any, points: Any, values: Array, fill_value: Any = np.nan, rescale: bool = False) -> None:
    if isinstance(points, spatial.Delaunay):
        plainly(_Linear.__init__, self, points, held(values), fill_value, rescale)
    else:
        sites = query_points(points, 1)
        plainly(_Linear.__init__, self, held(sites), held(values), fill_value, rescale)
        _keep_sites(self, sites, "LinearNDInterpolator")
        tri = self.tri  # which then leads to active numbers, so that its own methods are refused
        tri._points, tri.min_bound, tri.max_bound = self.points, np.min(self.points, 0), np.max(self.points, 0)
        tri.equations = pinned(np.sum(self.points) * np.full(tri.equations.shape, np.nan), tri.equations)
    _keep(self, values)
    self.fill_value = fill_value


@when_active(_Cubic.__init__)
def new_cubic(
    self: Any, points: Any, values: Array, fill_value: Any = np.nan, tol: float = 1e-6, maxiter: int = 400,
    rescale: bool = False,
) -> None:  # fmt: skip
    require_constant("the points of a cubic interpolant of scattered data (a linear one has one)", points)
    plainly(_Cubic.__init__, self, points, held(values), fill_value, tol, maxiter, rescale)
    _keep(self, np.array(values))
    self.fill_value = fill_value


def _take_apart(cls: Any) -> None:
    """Its methods are compiled, so nothing else leads from a call of the class or an instance to their rules."""

    @when_active(cls)
    def construct(*args: Any, **keywords: Any) -> Any:
        made = object.__new__(cls)
        cls.__init__(made, *args, **keywords)
        return made

    CALLERS[cls] = lambda self, *xi: cls.__call__(self, *xi)


_take_apart(_Linear)
_take_apart(_Cubic)


def _in_simplices(self: Any, points: Array, inside: Any) -> Array:
    """`inside(self, vertices, shares)` interpolates at the points with these barycentric coordinates."""
    rows = _rescaled(self, points.reshape(-1, points.shape[-1]))
    simplex = plainly(self.tri.find_simplex, held(rows))
    is_inside = simplex >= 0
    vertices = self.tri.simplices[simplex[is_inside]]
    corners = self.points[vertices]
    edges, offsets = np.swapaxes(corners[:, 1:] - corners[:, :1], 1, 2), rows[is_inside] - corners[:, 0]
    shares = np.linalg.solve(edges, offsets[..., None])[..., 0]
    found = np.zeros((len(rows), self.values.shape[1]), self.values.dtype) + self.fill_value
    found[is_inside] = inside(self, vertices, np.concatenate([1 - np.sum(shares, 1, keepdims=True), shares], 1))
    return found.reshape(points.shape[:-1] + self.values_shape)


def _flat(self: Any, vertices: Array, shares: Array) -> Array:
    return np.sum(shares[..., None] * self.values[vertices], 1)


def _at_nodes(self: Any, nodes: Array, of_units: bool) -> Array:
    if of_units:
        return _Cubic(self.tri, basis(len(self.points), "CloughTocher2DInterpolator"), tol=1e-12)(nodes)
    return self(nodes if self.scale is None else nodes * self.scale + self.offset).reshape(*nodes.shape[:2], -1)


def _curved(self: Any, vertices: Array, shares: Array) -> Array:
    """It is a cubic between the centre of a triangle and each side."""
    rows, order = np.arange(len(shares))[:, None], np.argsort(shares, 1)
    ranked, corners = shares[rows, order], self.points[vertices[rows, order]]
    centre = np.mean(corners, 1, keepdims=True)
    nodes = centre + _NODES @ (corners[:, 1:] - centre)
    weights = _monomials(ranked[:, 1:] - ranked[:, :1], _EXPONENTS) @ _FROM_NODES
    if is_active(self.values):
        return np.sum(weights[..., None] * plainly(_at_nodes, self, nodes, True), 1) @ self.values
    return np.sum(weights[..., None] * plainly(_at_nodes, self, nodes, False), 1)


@derivative_of(_Linear.__call__)
def triangulated(self: Any, *xi: Array) -> Array:
    if not isinstance(self, (_Linear, _Cubic)):
        refuse(f"there is no derivative rule for a {type(self).__name__}", "Use LinearNDInterpolator.")
    return _in_simplices(self, query_points(xi, self.points.shape[1]), _flat if isinstance(self, _Linear) else _curved)


@when_active(_Nearest.__init__)
def new_nearest(self: Any, x: Array, y: Array, rescale: bool = False, tree_options: Any = None) -> None:
    sites = query_points(x, 1)
    plainly(_Nearest.__init__, self, held(sites), held(y), rescale, tree_options)
    _keep_sites(self, sites, "NearestNDInterpolator")
    self.values = np.asarray(y)


def _nearest_sites(self: Any, xi: Any, options: Any) -> Array:
    numbering = copy.copy(self)
    numbering.values = np.arange(len(self.values))
    return np.nan_to_num(numbering(*xi, **options), nan=-1).astype(int)


@derivative_of(_Nearest.__call__)
def nearest(self: Any, *xi: Array, **options: Any) -> Array:
    sites = plainly(_nearest_sites, self, xi, options)
    return np.where(np.reshape(sites, np.shape(sites) + (1,) * (self.values.ndim - 1)) < 0, np.nan, self.values[sites])


@when_active(interpolate.griddata)
def griddata(
    points: Any, values: Array, xi: Any, method: str = "linear", fill_value: Any = np.nan, rescale: bool = False
) -> Array:
    value, sites = (
        plainly(interpolate.griddata, points, values, xi, method, fill_value, rescale),
        query_points(points, 1),
    )
    if sites.shape[-1] == 1:
        fill = "extrapolate" if method == "nearest" else fill_value
        table = interpolate.interp1d(sites[:, 0], values, method, 0, True, False, fill)
        found = table(xi[0] if isinstance(xi, tuple) else xi)
    elif method == "nearest":
        found = _Nearest(sites, values, rescale)(xi)
    else:
        found = (_Linear if method == "linear" else _Cubic)(sites, values, fill_value, rescale=rescale)(xi)
    return matched(found, value, "griddata")


def _radial(self: Any, x: Array, y: Array) -> Array:
    """In squared distances, which are smooth where points meet."""
    square = np.sum((x[..., None, :] - y[..., None, :, :]) ** 2, -1) * self.epsilon**2
    if self.kernel == "gaussian":
        return np.exp(-square)
    if self.kernel.endswith(("quadric", "quadratic")):
        power = 0.5 if self.kernel == "multiquadric" else -0.5 if self.kernel == "inverse_multiquadric" else -1.0
        return -np.sign(power) * (1 + square) ** power
    apart = np.where(square == 0, 1, square)
    if self.kernel == "thin_plate_spline":
        return apart * np.log(apart) / 2
    root = np.where(square == 0, 0, np.sqrt(apart))
    return -root if self.kernel == "linear" else square * root if self.kernel == "cubic" else -square * square * root


def _basis_functions(self: Any, x: Array, y: Array, shift: Array, scale: Array) -> Array:
    """The polynomials span one space wherever they are centred, so `shift` and `scale` need no derivative."""
    return np.concatenate([_radial(self, x, y), _monomials((x - shift) / scale, self.powers)], -1)


def _weights(self: Any, y: Array, d: Array, smoothing: Array, shift: Array, scale: Array) -> Array:
    count, extra, batch = y.shape[-2], len(self.powers), y.shape[:-2]
    top = _basis_functions(self, y, y, shift, scale) + smoothing[..., None] * np.eye(count, count + extra)
    bottom = np.concatenate([np.swapaxes(top[..., count:], -2, -1), np.zeros((*batch, extra, extra))], -1)
    sides = np.concatenate([d, np.zeros((*batch, extra, d.shape[-1]))], -2)
    return np.linalg.solve(np.concatenate([top, bottom], -2), sides)


@when_active(_Radial.__init__)
def new_radial(
    self: Any, y: Array, d: Array, neighbors: Any = None, smoothing: Array = 0.0, kernel: str = "thin_plate_spline",
    epsilon: Any = None, degree: Any = None,
) -> None:  # fmt: skip
    if np.iscomplexobj(d):
        refuse("there is no derivative rule for a complex RBFInterpolator", "Interpolate each part.")
    plainly(_Radial.__init__, self, held(y), held(d), neighbors, smoothing, kernel, epsilon, degree)
    self.y, self.d = np.array(y, float), np.array(d, float).reshape(self.d.shape)
    self.smoothing, self.epsilon = np.zeros(len(self.y)) + smoothing, 1.0 if epsilon is None else float(epsilon)
    if neighbors is None:
        weights = _weights(self, self.y, self.d, self.smoothing, self._shift, self._scale)
        self._coeffs = matched(weights, self._coeffs, "RBFInterpolator")


def _neighbourhoods(y: Array, x: Array, count: int) -> Array:
    return spatial.KDTree(y).query(x, np.arange(1, count + 1))[1]


@derivative_of(_Radial.__call__)
def radial(self: Any, x: Array) -> Array:
    points = np.asarray(x, float)
    if self.neighbors is None:
        found = _basis_functions(self, points, self.y, self._shift, self._scale) @ self._coeffs
    else:
        near = plainly(_neighbourhoods, self.y, points, self.neighbors)
        y, spread = self.y[near], np.ptp(held(self.y)[near], 1, keepdims=True)
        shift, scale = held(y[:, :1]), np.where(spread == 0, 1, spread)
        weights = _weights(self, y, self.d[near], self.smoothing[near], shift, scale)
        found = _basis_functions(self, points[:, None], y, shift, scale) @ weights
    return found.reshape((len(points), *self.d_shape))


from_source(_Nearest, _Radial, samples=())
