"""`Rotation`. SciPy builds each object, and the quaternions that it keeps then get their derivative.

Before SciPy 1.17 they are hidden in compiled code, so only a constant rotation can be applied.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from stadt.rules.kinds import Array
from stadt.rules.reductions import root_with_flat_zero
from stadt.rules.scipy import _quaternions as quaternions
from stadt.rules.scipy._parameters import constant_when_active
from stadt.rules.standard.deferred import (
    derivative_of,
    held,
    matched,
    pinned,
    plainly,
    require_constant,
    require_match,
    when_active,
)
from stadt.runtime.language import refuse

_KEEPS_AN_ARRAY = "_quat" in getattr(Rotation.identity(), "__dict__", ())
_GIMBAL_LOCK = 1e-7  # as near as this, SciPy sets one angle to 0


def _quaternions_of(rotation: Any) -> Array:
    if not _KEEPS_AN_ARRAY:
        return plainly(Rotation.as_quat, rotation)
    return rotation._quat[0] if rotation._single else rotation._quat


def _moving_as(q: Array, rotation: Any, name: str) -> Any:
    kept = rotation._quat
    rotation._quat = matched(quaternions.aligned(np.reshape(q, kept.shape), kept), kept, name)
    return rotation


def _gives_rotation(name: str) -> Callable[[Callable[..., Array]], None]:
    """Decorates a formula for the quaternions of what this method returns, up to their signs."""

    def register(formula: Callable[..., Array]) -> None:
        def rule(*args: Any, **keywords: Any) -> Any:
            rotation = plainly(method, *args, **keywords)
            if rotation is NotImplemented:
                return rotation
            return _moving_as(formula(*args, **keywords), rotation, name)

        if _KEEPS_AN_ARRAY:
            method = getattr(Rotation, name)
            when_active(method)(rule)

    return register


def _radians(angles: Array, degrees: bool) -> Array:
    return np.asarray(angles, float) * (math.pi / 180 if degrees else 1.0)


def _in_unit(angles: Array, degrees: bool) -> Array:
    return angles * (180 / math.pi if degrees else 1.0)


def _given(quat: Array, normalize: bool, scalar_first: bool) -> Array:
    q = np.roll(np.asarray(quat, float), -1, -1) if scalar_first else np.asarray(quat, float)
    return quaternions.normalised(q) if normalize else q


def initialise(self: Any, quat: Array, normalize: bool = True, copy: bool = True, scalar_first: bool = False) -> None:
    plainly(Rotation.__init__, self, held(quat), normalize, copy, scalar_first)
    _moving_as(_given(quat, normalize, scalar_first), self, "Rotation")


@_gives_rotation("from_quat")
def from_quat(quat: Array, *, scalar_first: bool = False) -> Array:
    return _given(quat, True, scalar_first)


@_gives_rotation("from_rotvec")
def from_rotvec(rotvec: Array, degrees: bool = False) -> Array:
    return quaternions.from_vector(_radians(rotvec, degrees))


@_gives_rotation("from_mrp")
def from_mrp(mrp: Array) -> Array:
    v = np.asarray(mrp, float)
    square = quaternions.squared_length(v)
    return np.concatenate([2 * v, 1 - square], -1) / (1 + square)


def _axes_named(seq: str) -> list[int]:
    return ["xyz".index(letter) for letter in seq.lower()]


@_gives_rotation("from_euler")
def from_euler(seq: str, angles: Array, degrees: bool = False) -> Array:
    turns = np.reshape(_radians(angles, degrees), (-1, len(seq)))
    return quaternions.about_axes(np.eye(3)[plainly(_axes_named, seq)], turns, seq.isupper())


@_gives_rotation("from_davenport")
def from_davenport(axes: Array, order: str, angles: Array, degrees: bool = False) -> Array:
    require_constant("the axes of Rotation.from_davenport", axes)
    units = quaternions.normalised(np.reshape(axes, (-1, 3)))
    return quaternions.about_axes(units, np.reshape(_radians(angles, degrees), (-1, len(units))), order[0] == "i")


@_gives_rotation("from_matrix")
def from_matrix(matrix: Array, *, assume_valid: bool = False) -> Array:
    """SciPy takes the closest rotation. To a matrix that it trusts, it applies the longest row of `4 * outer(q, q)`."""
    m = np.asarray(matrix, float)
    if not assume_valid:
        return quaternions.closest(m, plainly(Rotation.from_matrix, m).as_quat())
    outer = quaternions.alignment(m) + np.eye(4)
    row = np.eye(4)[np.argmax(np.diagonal(outer, 0, -2, -1), -1)]
    return quaternions.normalised(np.sum(outer * row[..., None, :], -1))


@_gives_rotation("__mul__")
def composed(self: Any, other: Any) -> Array:
    return quaternions.normalised(quaternions.product(_quaternions_of(self), _quaternions_of(other)))


@_gives_rotation("inv")
def inverted(self: Any) -> Array:
    return quaternions.conjugate(_quaternions_of(self))


def _shorter_way(rotation: Any) -> Array:
    return quaternions.aligned(_quaternions_of(rotation), plainly(Rotation.as_quat, rotation, True))


@_gives_rotation("__pow__")
def power(self: Any, n: Array, modulus: None = None) -> Array:
    return quaternions.from_vector(n * quaternions.to_vector(_shorter_way(self)))


@_gives_rotation("__getitem__")
def chosen(self: Any, indexer: Any) -> Array:
    return _quaternions_of(self)[indexer]


@_gives_rotation("concatenate")
def joined(rotations: Any) -> Array:
    parts = [rotations] if isinstance(rotations, Rotation) else rotations
    return np.concatenate([np.atleast_2d(_quaternions_of(part)) for part in parts])


@_gives_rotation("mean")
def mean(self: Any, weights: Array = None, axis: Any = None) -> Array:
    matrices = quaternions.to_matrix(np.atleast_2d(_quaternions_of(self)))
    terms = matrices if weights is None else matrices * np.asarray(weights)[..., None, None]
    total = np.sum(np.moveaxis(terms, (-2, -1), (0, 1)), plainly(_behind_matrix, axis, terms.ndim - 2))
    found = plainly(Rotation.mean, self, weights, axis).as_quat()
    return quaternions.closest(np.moveaxis(total, (0, 1), (-2, -1)), found)


def _behind_matrix(axis: Any, rank: int) -> tuple[int, ...]:
    return tuple(int(k) % rank + 2 for k in (range(rank) if axis is None else np.atleast_1d(axis)))


def assign(self: Any, indexer: Any, value: Any) -> None:
    plainly(Rotation.__setitem__, plainly(Rotation.inv, self), indexer, value)  # for SciPy's errors
    self._quat[indexer] = _quaternions_of(value)


def align_vectors(a: Array, b: Array, weights: Array = None, return_sensitivity: bool = False) -> Any:
    if return_sensitivity or (weights is not None and np.any(np.isinf(weights))):
        refuse(
            "there is no derivative rule for align_vectors with an infinite weight, or for its sensitivity",
            "Use finite weights, and leave return_sensitivity out.",
        )
    rotation, distance = plainly(Rotation.align_vectors, a, b, weights)
    targets, sources = np.atleast_2d(np.asarray(a, float)), np.atleast_2d(np.asarray(b, float))
    shares = np.ones((len(targets), 1)) if weights is None else np.reshape(weights, (-1, 1))
    if len(targets) == 1:  # the shortest arc
        u, v = quaternions.normalised(sources[0]), quaternions.normalised(targets[0])
        q = quaternions.normalised(np.append(np.cross(u, v), 1 + u @ v))
    else:
        q = quaternions.closest((shares * targets).T @ sources, rotation.as_quat())
    misfit = root_with_flat_zero(np.sum(shares * (targets - sources @ quaternions.to_matrix(q).T) ** 2))
    rounding = np.sqrt(np.sum(held(shares * targets * targets)))  # SciPy's value is the root of a difference
    require_match(misfit + rounding, distance + rounding, "align_vectors")
    return _moving_as(q, rotation, "align_vectors"), pinned(misfit, distance)


@derivative_of(Rotation.apply)
def apply(self: Any, vectors: Array, inverse: bool = False) -> Array:
    matrix, points = quaternions.to_matrix(_quaternions_of(self)), np.asarray(vectors, float)
    transposed = matrix if inverse else np.swapaxes(matrix, -2, -1)
    return points @ transposed if matrix.ndim == 2 else np.sum(points[..., None] * transposed, -2)


def as_quat(self: Any, canonical: bool = False, *, scalar_first: bool = False) -> Array:
    q = _shorter_way(self) if canonical else _quaternions_of(self)
    return np.roll(q, 1, -1) if scalar_first else q


def as_matrix(self: Any) -> Array:
    return quaternions.to_matrix(_quaternions_of(self))


def as_rotvec(self: Any, degrees: bool = False) -> Array:
    return _in_unit(quaternions.to_vector(_shorter_way(self)), degrees)


def as_mrp(self: Any) -> Array:
    q = _shorter_way(self)
    return q[..., :3] / (1 + q[..., 3:])


def magnitude(self: Any) -> Array:
    return np.linalg.norm(as_rotvec(self), axis=-1)


def as_euler(self: Any, seq: str, degrees: bool = False, *, suppress_warnings: bool = False) -> Array:
    value = plainly(Rotation.as_euler, self, seq, degrees, suppress_warnings=suppress_warnings)
    i, j, last = plainly(_axes_named, seq if seq.isupper() else seq[::-1])
    k, sign, m = 3 - i - j, 1 if (j - i) % 3 == 1 else -1, as_matrix(self)
    if last == i:
        first, third = np.arctan2(m[..., j, i], -sign * m[..., k, i]), np.arctan2(m[..., i, j], sign * m[..., i, k])
        leeway = np.hypot(m[..., i, j], m[..., i, k])
        second = np.arctan2(leeway, m[..., i, i])
    else:
        first, third = np.arctan2(-sign * m[..., j, k], m[..., k, k]), np.arctan2(-sign * m[..., i, j], m[..., i, i])
        leeway = np.hypot(m[..., i, i], m[..., i, j])
        second = np.arctan2(sign * m[..., i, k], leeway)
    if np.any(leeway <= _GIMBAL_LOCK):
        refuse("Euler angles have no derivative in gimbal lock", "Use as_rotvec, or another sequence of axes.")
    angles = np.stack([first, second, third] if seq.isupper() else [third, second, first], -1)
    laps = np.rint((_radians(value, degrees) - angles) / math.tau)
    return matched(_in_unit(angles + math.tau * laps, degrees), value, "as_euler")


if _KEEPS_AN_ARRAY:
    constant_when_active(Rotation.approx_equal)
    when_active(Rotation.__init__)(initialise)
    when_active(Rotation.__setitem__)(assign)
    for _rule in (align_vectors, as_euler):
        when_active(getattr(Rotation, _rule.__name__))(_rule)
    for _formula in (as_quat, as_matrix, as_rotvec, as_mrp, magnitude):
        derivative_of(getattr(Rotation, _formula.__name__))(_formula)
