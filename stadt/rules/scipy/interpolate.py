"""Linear and spline interpolation in `scipy.interpolate`.

SciPy builds each object, and its public coefficients then get their derivative. Evaluation reads only those.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import interpolate

from stadt.rules.kinds import Array
from stadt.rules.scipy import _scattered, _surfaces  # noqa: F401
from stadt.rules.scipy._sliding import basis
from stadt.rules.scipy._stencils import pieces
from stadt.rules.standard.deferred import derivative_of, held, matched, plainly, require_constant, when_active
from stadt.rules.switches import past_knots, switches
from stadt.runtime.language import refuse

_PPoly: Any = interpolate.PPoly


def _column(values: Array, ndim: int) -> Array:
    """One value for each row of an array with `ndim` axes."""
    return np.reshape(values, (len(values),) + (1,) * (ndim - 1))


def _in_place_of_axis(rows: Array, shape: tuple[int, ...], axis: int) -> Array:
    """Give the query's shape to the first axis of `rows`, and put it where the data had `axis`."""
    moved = np.moveaxis(rows, 0, axis)
    return moved.reshape(moved.shape[:axis] + shape + moved.shape[axis + 1 :])


def _times(matrix: Array, rows: Array) -> Array:
    return (matrix @ rows.reshape(len(rows), -1)).reshape(matrix.shape[:-1] + rows.shape[1:])


@derivative_of(_PPoly.__call__)
def piecewise(self: Any, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
    if not isinstance(self, _PPoly):
        refuse(f"there is no derivative rule for a {type(self).__name__}", "Convert it to a PPoly.")
    knots, points = self.x, np.ravel(x)
    if (self.extrapolate if extrapolate is None else extrapolate) == "periodic":
        points = knots[0] + (points - knots[0]) % (knots[-1] - knots[0])
    piece = plainly(pieces, knots, points)
    terms = self.c[:, piece]
    offset, total = _column(points - knots[piece], terms.ndim - 1), np.zeros(terms.shape[1:])
    for k in range(len(terms) - nu):
        total = total * offset + terms[k] * np.prod(np.arange(len(terms) - k - nu, len(terms) - k))
    return _in_place_of_axis(total, np.shape(x), self.axis)


def _integrated_terms(spline: Any) -> Array:
    """The coefficients of the antiderivative that is continuous, and 0 at the first knot."""
    terms = spline.c / _column(np.arange(len(spline.c), 0, -1), spline.c.ndim)
    width, areas = _column(np.diff(spline.x), terms.ndim - 1), np.zeros(terms.shape[1:])
    for row in terms:
        areas = (areas + row) * width
    return np.concatenate([terms, (np.cumsum(areas, 0) - areas)[None]])


@when_active(_PPoly.antiderivative)
def antiderivative(self: Any, nu: int = 1) -> Any:
    if nu <= 0:
        return self.derivative(-nu)
    result = plainly(_PPoly.antiderivative, self, 1)
    result.c, result.x = matched(_integrated_terms(self), result.c, "antiderivative"), self.x.copy()
    return result if nu == 1 else antiderivative(result, nu - 1)


@derivative_of(_PPoly.integrate)
def definite_integral(self: Any, a: Array, b: Array, extrapolate: Any = None) -> Array:
    primitive, ends, laps = antiderivative(self), np.array([a, b], float), np.zeros(2)
    first, last = self.x[0], self.x[-1]
    if (self.extrapolate if extrapolate is None else extrapolate) == "periodic":
        laps = np.floor((ends - first) / (last - first))
        ends = ends - laps * (last - first)
    values = np.moveaxis(piecewise(primitive, np.append(ends, last), 0, True), self.axis, 0)
    return values[1] - values[0] + (laps[1] - laps[0]) * values[2]


def _set_hermite(spline: Any, x: Array, y: Array, slopes: Array) -> Any:
    width = _column(np.diff(x), y.ndim)
    chord = np.diff(y, axis=0) / width
    bend = (slopes[:-1] + slopes[1:] - 2 * chord) / width
    terms = np.array([bend / width, (chord - slopes[:-1]) / width - bend, slopes[:-1], y[:-1]])
    spline.c = matched(terms, spline.c, type(spline).__name__)
    spline.x = matched(x, spline.x, type(spline).__name__)
    return spline


@when_active(interpolate.CubicHermiteSpline)
def hermite(x: Array, y: Array, dydx: Array, axis: int = 0, extrapolate: Any = None) -> Any:
    spline = plainly(interpolate.CubicHermiteSpline, held(x), held(y), held(dydx), axis, extrapolate)
    values, slopes = np.moveaxis(np.asarray(y), axis, 0), np.moveaxis(np.asarray(dydx), axis, 0)
    return _set_hermite(spline, np.asarray(x), values, slopes)


def _end_equation(condition: Any, width: Array, chord: Array, sign: int) -> tuple[Array, Array, Array]:
    """The weights of the slopes at an end and next to it, and their sum. The pieces count from that end."""
    if not isinstance(condition, str):
        order, value = condition[0], np.asarray(condition[1])
        return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * chord[0] - sign * 0.5 * width[0] * value)
    if condition == "clamped":
        return 1.0, 0.0, 0.0
    if condition == "natural":
        return 2.0, 1.0, 3 * chord[0]
    if len(width) == 1:
        return 1.0, 0.0, chord[0]
    span = width[0] + width[1]
    return width[1], span, ((width[0] + 2 * span) * width[1] * chord[0] + width[0] ** 2 * chord[1]) / span


def _smooth_slopes(x: Array, y: Array, bc_type: Any) -> Array:
    """The slopes at the knots that make the curvature continuous."""
    width, count = np.diff(x), len(x)
    chord = np.diff(y, axis=0) / _column(width, y.ndim)
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    is_periodic = isinstance(bc_type, str) and bc_type == "periodic"
    matrix, sums = 0 * basis(count, "CubicSpline"), np.zeros(y.shape, chord.dtype)
    inner = np.arange(1, count - 1)
    matrix[inner, inner - 1], matrix[inner, inner + 1] = width[1:], width[:-1]
    matrix[inner, inner] = 2 * (width[:-1] + width[1:])
    sums[1:-1] = 3 * (_column(width[1:], y.ndim) * chord[:-1] + _column(width[:-1], y.ndim) * chord[1:])
    if is_periodic:
        np.add.at(matrix[0], [-2, 0, 1], np.array([width[0], 2 * (width[-1] + width[0]), width[-1]]))
        sums[0] = 3 * (width[0] * chord[-1] + width[-1] * chord[0])
        matrix[-1, 0], matrix[-1, -1] = 1, -1
    elif count == 3 and all(isinstance(end, str) and end == "not-a-knot" for end in ends):  # a parabola
        matrix[0, :2], matrix[2, 1:], sums[0], sums[2] = 1, 1, 2 * chord[0], 2 * chord[1]
    else:
        matrix[0, 0], matrix[0, 1], sums[0] = _end_equation(ends[0], width, chord, 1)
        matrix[-1, -1], matrix[-1, -2], sums[-1] = _end_equation(ends[1], width[::-1], chord[::-1], -1)
    return np.linalg.solve(matrix, sums.reshape(count, -1)).reshape(y.shape)


@when_active(interpolate.CubicSpline)
def cubic(x: Array, y: Array, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    spline = plainly(interpolate.CubicSpline, held(x), held(y), axis, bc_type, extrapolate)
    knots, values = np.asarray(x), np.moveaxis(np.asarray(y), axis, 0)
    return _set_hermite(spline, knots, values, _smooth_slopes(knots, values, bc_type))


def _monotone_end(width: Array, chord: Array) -> Array:
    slope = ((2 * width[0] + width[1]) * chord[0] - width[0] * chord[1]) / (width[0] + width[1])
    overshoots = (np.sign(chord[0]) != np.sign(chord[1])) & (np.abs(slope) > 3 * np.abs(chord[0]))
    return np.where(np.sign(slope) != np.sign(chord[0]), 0, np.where(overshoots, 3 * chord[0], slope))


@when_active(interpolate.PchipInterpolator)
def monotone(x: Array, y: Array, axis: int = 0, extrapolate: Any = None) -> Any:
    spline = plainly(interpolate.PchipInterpolator, held(x), held(y), axis, extrapolate)
    knots, values = np.asarray(x), np.moveaxis(np.asarray(y), axis, 0)
    width = _column(np.diff(knots), values.ndim)
    chord = np.diff(values, axis=0) / width
    if len(chord) == 1:
        return _set_hermite(spline, knots, values, chord[[0, 0]])
    turns = np.sign(chord[:-1]) * np.sign(chord[1:]) <= 0
    left, right = 2 * width[1:] + width[:-1], width[1:] + 2 * width[:-1]
    inner = (left + right) / (left / np.where(turns, 1, chord[:-1]) + right / np.where(turns, 1, chord[1:]))
    first, last = _monotone_end(width, chord), _monotone_end(width[::-1], chord[::-1])
    return _set_hermite(spline, knots, values, np.concatenate([first[None], np.where(turns, 0, inner), last[None]]))


def _expanded(spline: Any, rows: Array, points: Array, nu: int) -> Array:
    """A spline of unit vectors applied to `rows`. Each piece is its own Taylor series about the point."""
    fixed = held(points)
    offset, total = _column(points - fixed, rows.ndim), np.zeros((len(points), *rows.shape[1:]))
    for order in range(spline.k - nu, -1, -1):
        total = total * offset / (order + 1) + _times(plainly(spline, fixed, nu + order), rows)
    return total


@derivative_of(interpolate.BSpline.__call__)
def b_spline(self: Any, x: Array, nu: int = 0, extrapolate: Any = None) -> Array:
    require_constant("the knots of a BSpline", self.t)
    beyond = self.extrapolate if extrapolate is None else extrapolate
    units = plainly(interpolate.BSpline, self.t, basis(len(self.c), "BSpline"), self.k, beyond)
    return _in_place_of_axis(_expanded(units, self.c, np.ravel(x), nu), np.shape(x), self.axis)


@when_active(interpolate.BSpline)
def new_b_spline(t: Array, c: Array, k: int, extrapolate: Any = True, axis: int = 0) -> Any:
    require_constant("the knots of a BSpline", t)
    spline = plainly(interpolate.BSpline, t, held(c), k, extrapolate, axis)
    spline.c = matched(np.moveaxis(np.asarray(c), axis, 0), spline.c, "BSpline")
    return spline


@when_active(interpolate.make_interp_spline)
def through_points(x: Array, y: Array, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0) -> Any:
    require_constant("the points or end conditions of make_interp_spline (CubicSpline has one)", x, t, bc_type)
    if bc_type is not None and bc_type not in ("natural", "clamped", "not-a-knot"):
        refuse("there is no derivative rule for make_interp_spline with this bc_type", "Use CubicSpline.")
    spline = plainly(interpolate.make_interp_spline, x, held(y), k, t, bc_type, axis)
    units = plainly(interpolate.make_interp_spline, x, basis(len(x), "make_interp_spline"), k, t, bc_type)
    spline.c = matched(_times(units.c, np.moveaxis(np.asarray(y), axis, 0)), spline.c, "make_interp_spline")
    return spline


@derivative_of(interpolate.splev)
def fitpack_values(x: Array, tck: Any, der: int = 0) -> Array:
    if isinstance(tck, interpolate.BSpline):
        return b_spline(tck, x, der, True)
    knots, terms, degree = tck
    return b_spline(new_b_spline(knots, np.asarray(terms)[: len(knots) - degree - 1], degree), x, der)


@when_active(interpolate.splrep)
def fitpack_spline(x: Array, y: Array, *, k: int = 3, s: Any = None) -> Any:
    if s is not None and s != 0:
        refuse("there is no derivative rule for a smoothing spline, whose knots depend on the data", "Pass s=0.")
    knots, terms, _ = plainly(interpolate.splrep, x, held(y), k=k, s=s)
    fitted = through_points(x, y, k, knots).c
    return knots, np.concatenate([matched(fitted, terms[: len(fitted)], "splrep"), terms[len(fitted) :]]), k


@when_active(interpolate.interp1d)
def new_table(
    x: Array,
    y: Array,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Any:
    if not copy:
        refuse("there is no derivative rule for interp1d with copy=False", "Let it copy its data.")
    options = kind, axis, copy, bounds_error, fill_value, assume_sorted
    table = plainly(interpolate.interp1d, held(x), held(y), *options)
    order = np.arange(len(x)) if assume_sorted else np.argsort(x, kind="stable")
    table.x = matched(np.asarray(x)[order], table.x, "interp1d")
    table.y = matched(np.take(np.asarray(y), order, axis), table.y, "interp1d")
    return table


def _spline_of_units(table: Any) -> Any:
    return interpolate.make_interp_spline(table.x, basis(len(table.x), "interp1d"), table._spline.k)


def _chosen_rows(table: Any, points: Array) -> Array:
    rows = np.arange(len(table.x), dtype=float)
    return np.nan_to_num(interpolate.interp1d(table.x, rows, table._kind, fill_value="extrapolate")(points))


@switches(_chosen_rows, counts=True, takes_objects=True)
def _past_steps(table: Any, points: Array) -> Array:
    knots = (table.x[1:] + table.x[:-1]) / 2 if table._kind.startswith("nearest") else table.x
    return past_knots(knots, points, "left" if table._kind in ("nearest", "next") else "right")


@derivative_of(interpolate.interp1d.__call__)
def looked_up(self: Any, x: Array) -> Array:
    if not isinstance(self, interpolate.interp1d):
        refuse(f"there is no derivative rule for a {type(self).__name__}", "Use CubicSpline or interp1d.")
    knots, points, rows = self.x, np.ravel(x), np.moveaxis(self.y, self.axis, 0)
    if self._kind == "linear":
        piece = plainly(pieces, knots, points)
        share = _column((points - knots[piece]) / (knots[piece + 1] - knots[piece]), rows.ndim)
        result = rows[piece] + share * (rows[piece + 1] - rows[piece])
    elif self._kind == "spline":
        require_constant("the points of a spline in interp1d (CubicSpline has one)", knots)
        result = _expanded(plainly(_spline_of_units, self), rows, points, 0)
    else:
        result = rows[plainly(_chosen_rows, self, points).astype(int)]
    fill = self.fill_value
    if not isinstance(fill, str):
        below, above = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
        places = _column(points, rows.ndim)
        result = np.where(places < knots[0], below, np.where(places > knots[-1], above, result))
    return _in_place_of_axis(result, np.shape(x), self.axis)
