"""Splines in two or more dimensions, and interpolation on a grid. As for curves, only coefficients get a derivative."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from stadt.rules.kinds import Array, from_source
from stadt.rules.scipy._sliding import applied, basis
from stadt.rules.scipy._stencils import Stencil, contracted, query_points, stencil
from stadt.rules.standard.deferred import derivative_of, held, matched, plainly, require_constant, when_active
from stadt.runtime.language import refuse

_Surface: Any = interpolate.BivariateSpline
_DEGREES = {"linear": 1, "slinear": 1, "cubic": 3, "quintic": 5, "cubic_legacy": 3, "quintic_legacy": 5}


def _clamped(knots: Array, x: Array) -> Array:
    """FITPACK moves a point that is outside to the edge."""
    return np.where(x < knots[0], knots[0], np.where(x > knots[-1], knots[-1], x))


def _fitpack_stencil(knots: Array, k: int, x: Array, nu: int) -> Stencil:
    return stencil(knots, k, _clamped(knots, np.ravel(np.asarray(x, float))), nu)


def _table(tck: Any, kx: int) -> Array:
    return np.reshape(tck[2], (len(tck[0]) - kx - 1, -1))


def _on_mesh(tck: Any, kx: int, ky: int, x: Array, y: Array, dx: int, dy: int) -> Array:
    rows = contracted(_table(tck, kx), [_fitpack_stencil(tck[0], kx, x, dx)])
    return contracted(rows.T, [_fitpack_stencil(tck[1], ky, y, dy)]).T


@derivative_of(_Surface.__call__)
def surface(self: Any, x: Array, y: Array, dx: int = 0, dy: int = 0, grid: bool = True) -> Array:
    kx, ky = self.degrees
    if grid:
        return _on_mesh(self.tck, kx, ky, x, y, dx, dy)
    points = query_points((x, y), 2)
    along_x = _fitpack_stencil(self.tck[0], kx, points[..., 0], dx)
    along_y = _fitpack_stencil(self.tck[1], ky, points[..., 1], dy)
    return contracted(_table(self.tck, kx), [along_x, along_y]).reshape(points.shape[:-1])


@derivative_of(interpolate.bisplev)
def fitpack_surface(x: Array, y: Array, tck: Any, dx: int = 0, dy: int = 0) -> Array:
    mesh = _on_mesh(tck, tck[3], tck[4], x, y, dx, dy)
    return mesh if len(mesh) > 1 else mesh[0] if mesh.shape[1] > 1 else mesh[0, 0]


def _units(knots: Array, k: int) -> Any:
    return interpolate.BSpline(knots, basis(len(knots) - k - 1, "a bivariate spline"), k)


def _areas(knots: Array, k: int, low: Array, high: Array) -> Array:
    ends = plainly(_units, knots, k).antiderivative()(_clamped(knots, np.array([low, high], float)))
    return ends[1] - ends[0]


@derivative_of(_Surface.integral)
def volume(self: Any, xa: Array, xb: Array, ya: Array, yb: Array) -> Array:
    kx, ky = self.degrees
    return _areas(self.tck[0], kx, xa, xb) @ _table(self.tck, kx) @ _areas(self.tck[1], ky, ya, yb)


def _set_coefficients(spline: Any, table: Array, name: str) -> None:
    spline.tck = spline.tck[0], spline.tck[1], matched(np.ravel(table), spline.tck[2], name)


def _differencing(knots: Array, k: int, nu: int) -> Array:
    return _units(knots, k).derivative(nu).c[: len(knots) - k - 1 - nu]


@when_active(_Surface.partial_derivative)
def partial_derivative(self: Any, dx: int, dy: int) -> Any:
    if dx == 0 and dy == 0:
        return self
    result, (kx, ky) = plainly(_Surface.partial_derivative, self, dx, dy), self.degrees
    along_x, along_y = plainly(_differencing, self.tck[0], kx, dx), plainly(_differencing, self.tck[1], ky, dy)
    _set_coefficients(result, along_x @ _table(self.tck, kx) @ along_y.T, "partial_derivative")
    return result


def _through_units(x: Array, k: int, knots: Array = None) -> Any:
    return interpolate.make_interp_spline(x, basis(len(x), "a spline on a grid"), k, knots)


@when_active(interpolate.RectBivariateSpline.__init__)
def through_grid(
    self: Any, x: Array, y: Array, z: Array, bbox: Any = (None,) * 4, kx: int = 3, ky: int = 3, s: Any = 0
) -> None:
    require_constant("the grid of a RectBivariateSpline", x, y, bbox)
    if s is not None and s != 0:
        refuse("there is no derivative rule for a smoothing spline, whose knots depend on the data", "Pass s=0.")
    plainly(interpolate.RectBivariateSpline.__init__, self, x, y, held(z), bbox, kx, ky, s)
    along_x = plainly(_through_units, np.ravel(x), kx, self.tck[0]).c
    along_y = plainly(_through_units, np.ravel(y), ky, self.tck[1]).c
    _set_coefficients(self, along_x @ np.asarray(z) @ along_y.T, "RectBivariateSpline")


@when_active(interpolate.LSQBivariateSpline.__init__)
def fitted(
    self: Any, x: Array, y: Array, z: Array, tx: Array, ty: Array, w: Array = None, bbox: Any = (None,) * 4,
    kx: int = 3, ky: int = 3,
) -> None:  # fmt: skip
    require_constant("the points or knots of an LSQBivariateSpline", x, y, tx, ty, bbox)
    shares = np.ones(len(x)) if w is None else np.asarray(w)
    plainly(interpolate.LSQBivariateSpline.__init__, self, x, y, held(z), tx, ty, held(shares), bbox, kx, ky)
    along_x, along_y = plainly(_units, self.tck[0], kx)(x), plainly(_units, self.tck[1], ky)(y)
    design, targets = (along_x[:, :, None] * along_y[:, None]).reshape(len(x), -1) * shares[:, None], shares * z
    table = np.linalg.lstsq(design, targets)[0]
    _set_coefficients(self, table, "LSQBivariateSpline")
    self.fp = matched(np.sum((design @ table - targets) ** 2), self.fp, "LSQBivariateSpline")


def _tensor_product(knots: Any, table: Array, degrees: Any, points: Array, nu: Any) -> Array:
    columns, orders = points.reshape(-1, len(knots)).T, [0] * len(knots) if nu is None else nu
    stencils = [stencil(knots[k], int(degrees[k]), columns[k], int(orders[k])) for k in range(len(knots))]
    return contracted(table, stencils).reshape(points.shape[:-1] + table.shape[len(knots) :])


@derivative_of(interpolate.NdBSpline.__call__)
def tensor_spline(self: Any, xi: Array, *, nu: Any = None, extrapolate: Any = None) -> Array:
    return _tensor_product(self.t, self.c, self.k, np.asarray(xi, float), nu)


@when_active(interpolate.RegularGridInterpolator)
def new_grid(
    points: Any, values: Array, method: str = "linear", bounds_error: bool = True, fill_value: Any = np.nan, *,
    solver: Any = None, solver_args: Any = None,
) -> Any:  # fmt: skip
    require_constant("the grid of a RegularGridInterpolator", points)
    data, solving = np.asarray(values), {"solver": solver, "solver_args": solver_args}
    grid = plainly(interpolate.RegularGridInterpolator, points, held(data), method, bounds_error, fill_value, **solving)
    for axis in range(len(points)):
        data = np.flip(data, axis) if points[axis][-1] < points[axis][0] else data
    # Newer versions hide the array behind a property. Unless SciPy has fitted a spline, later writes show in it.
    kept = data.copy() if method in ("slinear", "cubic", "quintic") else data
    setattr(grid, "values" if "values" in vars(grid) else "_values", kept)
    return grid


def _nearest_nodes(grid: Any, points: Array) -> Array:
    shape = [len(nodes) for nodes in grid]
    numbers = np.arange(np.prod(shape), dtype=float).reshape(shape)
    return np.nan_to_num(interpolate.interpn(grid, numbers, points, "nearest", False, None)).astype(int)


def _between_nodes(grid: Any, table: Array, points: Array, method: str, nu: Any) -> Array:
    if method == "nearest":
        rows = table.reshape((-1, *table.shape[len(grid) :]))
        return rows[plainly(_nearest_nodes, grid, points).reshape(points.shape[:-1])]
    if method not in _DEGREES:
        refuse(f"there is no derivative rule for a grid with method={method!r}", 'Use "linear" or "cubic".')
    degree, knots = _DEGREES[method], []
    for axis in range(len(grid)):
        if degree == 1:
            knots.append(np.concatenate([grid[axis][:1], grid[axis], grid[axis][-1:]]))
        else:
            units = plainly(_through_units, grid[axis], degree)
            table = applied(units.c, table, axis)
            knots.append(units.t)
    return _tensor_product(knots, table, [degree] * len(grid), points, nu)


def _filled(found: Array, grid: Any, points: Array, fill_value: Any) -> Array:
    if fill_value is None:
        return found
    outside = np.any((points < [nodes[0] for nodes in grid]) | (points > [nodes[-1] for nodes in grid]), -1)
    return np.where(np.reshape(outside, points.shape[:-1] + (1,) * (found.ndim - points.ndim + 1)), fill_value, found)


@derivative_of(interpolate.RegularGridInterpolator.__call__)
def on_grid(self: Any, xi: Any, method: Any = None, *, nu: Any = None) -> Array:
    points = query_points(xi, len(self.grid))
    found = _between_nodes(self.grid, self.values, points, self.method if method is None else method, nu)
    return _filled(found, self.grid, points, self.fill_value)


@derivative_of(interpolate.interpn)
def on_new_grid(
    points: Any, values: Array, xi: Any, method: str = "linear", bounds_error: bool = True, fill_value: Any = np.nan
) -> Array:
    grid = new_grid(points, values, "linear", bounds_error, fill_value)
    return on_grid(grid, xi, "cubic" if method == "splinef2d" else method)


from_source(interpolate.RectBivariateSpline, interpolate.LSQBivariateSpline, interpolate.NdBSpline, samples=())
