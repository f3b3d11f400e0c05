"""The resampling functions of `scipy.ndimage`. Each evaluates one B-spline, at points of its own."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import ndimage, special

from stadt.rules.kinds import Array, sample
from stadt.rules.scipy._sliding import applied, basis, padded
from stadt.rules.scipy._stencils import b_splines, contracted
from stadt.rules.standard.deferred import derivative_of, matched, plainly, when_active
from stadt.runtime.language import refuse

_IMAGE = (3, 4)
_MARGIN = 12  # SciPy's padding, for the modes that its filter has no boundary condition for


def _folded(places: Array, length: int, mode: str) -> Array:
    """The samples that stand for those past an edge."""
    if mode in ("nearest", "grid-constant") or length == 1:
        return np.clip(places, 0, length - 1)
    if mode == "grid-wrap":
        return places % length
    repeats_edge = mode in ("reflect", "grid-mirror")
    period = 2 * length - 2 * (not repeats_edge)
    return np.minimum(places % period, period - repeats_edge - places % period)


def _nearest(x: Array, length: int, mode: str) -> Array:
    """SciPy settles ties."""
    return ndimage.map_coordinates(np.arange(length), [x], order=0, mode=mode.replace("grid-constant", "nearest"))


def _stencil(x: Array, length: int, order: int, mode: str) -> tuple[Array, Array]:
    if order == 0:
        return plainly(_nearest, x, length, mode)[None], np.ones((1, len(x)))
    if mode == "wrap" and length > 1:
        laps = x / (length - 1)
        x = x - (length - 1) * np.where(x < 0, np.ceil(laps) - 1, np.where(laps > 1, np.floor(laps), 0))
    centred = x + (0.0 if order % 2 else 0.5)
    below = np.floor(centred)
    weights = b_splines(centred - below, np.arange(1.0 - order, order + 1)[:, None], 0)
    return below.astype(int) - order // 2 + np.arange(order + 1)[:, None], weights


def _filtered(a: Array, order: int, axis: int, mode: str) -> Array:
    units = basis(a.shape[axis], "spline_filter")
    return applied(plainly(ndimage.spline_filter1d, units, order, 0, mode=mode), a, axis)


@derivative_of(ndimage.spline_filter1d)
def spline_filter1d(
    input: Array, order: int = 3, axis: int = -1, output: Any = np.float64, mode: str = "mirror"
) -> Array:
    plainly(_require_new, output)
    return _filtered(np.asarray(input), order, axis, mode)


@derivative_of(ndimage.spline_filter)
def spline_filter(input: Array, order: int = 3, output: Any = np.float64, mode: str = "mirror") -> Array:
    plainly(_require_new, output)
    a = np.asarray(input)
    for axis in range(a.ndim):
        a = _filtered(a, order, axis, mode)
    return a


def _require_new(output: Any) -> None:
    if isinstance(output, np.ndarray):
        refuse("there is no derivative rule for a spline filter that writes to `output`", "Use its result.")


def _coefficients(a: Array, order: int, mode: str, cval: Any) -> tuple[Array, int]:
    """And the margin that they have gained."""
    margin = _MARGIN if mode in ("nearest", "grid-constant") else 0
    if mode == "grid-constant":
        a = padded(a, [(margin, margin)] * a.ndim, cval)
    for axis in range(a.ndim):
        if mode == "nearest":
            a = np.take(a, _folded(np.arange(-margin, a.shape[axis] + margin), a.shape[axis], mode), axis)
        a = _filtered(a, order, axis, mode)
    return a, margin


def _interpolated(
    a: Array, points: Array, order: int = 3, mode: str = "constant", cval: Any = 0.0, prefilter: bool = True
) -> Array:
    """`points` has a row for each axis."""
    lengths, margin = np.reshape(a.shape, (-1, 1)), 0
    if prefilter and order > 1:
        a, margin = _coefficients(a, order, mode, cval)
    if mode == "grid-constant":  # one more layer stands for all that is outside
        a, margin = padded(a, [(1, 1)] * a.ndim, cval), margin + 1
    stencils = []
    for axis in range(a.ndim):
        places, weights = _stencil(points[axis] + margin, a.shape[axis], order, mode)
        stencils.append((_folded(places, a.shape[axis], mode), weights))
    total = contracted(a, stencils)
    return np.where(np.any((points < 0) | (points > lengths - 1), 0), cval, total) if mode == "constant" else total


@derivative_of(
    ndimage.map_coordinates,
    samples=[sample(_IMAGE, (2, 3), order=1), sample(_IMAGE, np.array([[-0.4, 1.3], [3.6, 0.2]]), mode="reflect")],
)
def map_coordinates(
    input: Array, coordinates: Array, *, order: int = 3, mode: str = "constant", cval: Any = 0.0, prefilter: bool = True
) -> Array:
    points = np.asarray(coordinates, float)
    found = _interpolated(np.asarray(input), points.reshape(len(points), -1), order, mode, cval, prefilter)
    return found.reshape(points.shape[1:])


def _places(shape: Any) -> Array:
    return np.indices(shape, float).reshape(len(shape), -1)


def _onto(value: Array, name: str, a: Array, points: Array, *options: Any) -> Array:
    return matched(_interpolated(a, points, *options).reshape(value.shape), value, name)


@derivative_of(ndimage.shift)
def shift(
    input: Array, shift: Array, *, order: int = 3, mode: str = "constant", cval: Any = 0.0, prefilter: bool = True
) -> Array:
    a = np.asarray(input)
    points = _places(a.shape) - np.reshape(shift, (-1, 1))
    return _interpolated(a, points, order, mode, cval, prefilter).reshape(a.shape)


@when_active(ndimage.zoom)
def zoom(
    input: Array, zoom: Any, *, order: int = 3, mode: str = "constant", cval: Any = 0.0, prefilter: bool = True,
    grid_mode: bool = False,
) -> Array:  # fmt: skip
    """The factor only chooses the shape."""
    a = np.asarray(input)
    value = plainly(ndimage.zoom, a, zoom, None, order, mode, cval, prefilter, grid_mode=grid_mode)
    before, after, places = np.reshape(a.shape, (-1, 1)), np.reshape(value.shape, (-1, 1)), _places(value.shape)
    points = (
        (places + 0.5) * (before / after) - 0.5 if grid_mode else places * ((before - 1) / np.maximum(after - 1, 1))
    )
    return _onto(value, "zoom", a, points, order, mode, cval, prefilter)


def _mapped(matrix: Array, offset: Array, shape: Any) -> Array:
    """Summed in SciPy's order, so that a point on an edge rounds to the same side."""
    total, places = np.reshape(offset, (-1, 1)), _places(shape)
    for axis in range(len(shape)):
        total = total + matrix[:, axis, None] * places[axis]
    return total


@when_active(ndimage.affine_transform)
def affine_transform(
    input: Array, matrix: Array, offset: Array = 0.0, output_shape: Any = None, *, order: int = 3,
    mode: str = "constant", cval: Any = 0.0, prefilter: bool = True,
) -> Array:  # fmt: skip
    a, m = np.asarray(input), np.asarray(matrix, float)
    value = plainly(ndimage.affine_transform, a, m, offset, output_shape, None, order, mode, cval, prefilter)
    if m.ndim == 1:
        points = (_places(value.shape) + np.reshape(np.divide(offset, m), (-1, 1))) * m[:, None]
    else:
        points = _mapped(m[: a.ndim], m[: a.ndim, a.ndim] if m.shape[1] == a.ndim + 1 else offset, value.shape)
    return _onto(value, "affine_transform", a, points, order, mode, cval, prefilter)


@when_active(ndimage.rotate)
def rotate(
    input: Array, angle: Array, axes: Any = (1, 0), reshape: bool = True, *, order: int = 3, mode: str = "constant",
    cval: Any = 0.0, prefilter: bool = True,
) -> Array:  # fmt: skip
    value = plainly(ndimage.rotate, input, angle, axes, reshape, None, order, mode, cval, prefilter)
    plane = sorted([axis % value.ndim for axis in axes])
    old, new = np.moveaxis(np.asarray(input), plane, (-2, -1)), np.moveaxis(value, plane, (-2, -1)).shape
    cosine, sine = special.cosdg(angle), special.sindg(angle)
    turn = np.array([[cosine, sine], [-sine, cosine]])
    points = _mapped(turn, (np.array(old.shape[-2:]) - 1) / 2 - turn @ ((np.array(new[-2:]) - 1) / 2), new[-2:])
    planes = [_interpolated(a, points, order, mode, cval, prefilter) for a in old.reshape((-1, *old.shape[-2:]))]
    return matched(np.moveaxis(np.stack(planes).reshape(new), (-2, -1), plane), value, "rotate")


@when_active(ndimage.geometric_transform)
def geometric_transform(
    input: Array, mapping: Any, output_shape: Any = None, *, order: int = 3, mode: str = "constant", cval: Any = 0.0,
    prefilter: bool = True, extra_arguments: Any = (), extra_keywords: Any = None,
) -> Array:  # fmt: skip
    """SciPy too calls the mapping once for each place."""
    shape = np.shape(input) if output_shape is None else tuple(output_shape)
    points = np.array([mapping(place, *extra_arguments, **(extra_keywords or {})) for place in np.ndindex(shape)])
    options = {"order": order, "mode": mode, "cval": cval, "prefilter": prefilter}
    return ndimage.map_coordinates(input, points.T, **options).reshape(shape)
