"""Compares a gradient with finite differences of the plain function."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stadt.driver.arguments import location_of, put_together
from stadt.driver.derivative import Derivative, prepare
from stadt.errors import StadtError
from stadt.runtime.structure import Leaf, Node, Skeleton, flatten

Vector = np.ndarray[Any, np.dtype[np.float64]]
_MOST_ELEMENTS, _DIRECTIONS = 100, 6


def _paths(skeleton: Skeleton, prefix: str) -> Iterator[str]:
    if isinstance(skeleton, Leaf):
        yield prefix
    elif isinstance(skeleton, Node):
        steps = [*(f"[{key!r}]" for key in skeleton.keys), *(f".{name}" for name in skeleton.attributes)]
        for step, child in zip(steps, skeleton.children):
            yield from _paths(child, prefix + step)


def _in_double(leaf: Any) -> Any:
    return np.array(leaf, complex if np.iscomplexobj(leaf) else float, order="C")


def _as_vector(leaves: Sequence[Any]) -> Vector:
    return np.concatenate([np.zeros(0), *(_in_double(leaf).ravel().view(float) for leaf in leaves)])


def _like(leaves: Sequence[Any], vector: Vector) -> list[Any]:
    """Leaves of these shapes and layouts, in double precision, since differences need the digits."""
    result, start = [], 0
    for leaf in leaves:
        wide = _in_double(leaf)
        flat = wide.ravel().view(float)
        flat[:] = vector[start : start + flat.size]
        start += flat.size
        is_array = isinstance(leaf, np.ndarray)
        result.append(
            np.array(wide, order="F" if np.isfortran(leaf) else "C")
            if is_array
            else wide[()]
            if isinstance(leaf, np.generic)
            else wide.item()
        )
    return result


def _element_name(paths: Sequence[str], leaves: Sequence[Any], position: int) -> str:
    for path, leaf in zip(paths, leaves):
        parts = 1 + np.iscomplexobj(leaf)
        if position < parts * np.size(leaf):
            index = [int(k) for k in np.unravel_index(position // parts, np.shape(leaf))]
            return f"{path}{index or ''}{('.real', '.imag')[position % 2] if parts == 2 else ''}"
        position -= parts * int(np.size(leaf))
    raise IndexError(position)


def _mismatch(
    plain: Callable[[Vector], float], point: Vector, gradient: Vector, direction: Vector, rtol: float
) -> tuple[float, float]:
    """The error along `direction` in units of the tolerance, and the difference that came closest."""
    own, wide = np.where(point == 0, 1.0, np.abs(point)), np.maximum(np.abs(point), 1.0)
    best = np.inf, np.nan
    for scale in (1e-4 * own, 1e-4 * wide, 1e-6 * own, 1e-2 * own):  # no one step suits every function
        step = scale * direction
        with np.errstate(all="ignore"):
            samples = [plain(point + k * step) for k in (-2, -1, 1, 2)]
        found = float(np.dot(samples, (1, -8, 8, -1))) / 12
        terms = gradient[step != 0] * step[step != 0]
        allowed = rtol * max(float(np.linalg.norm(terms)), abs(found))
        if np.all(scale >= 1e-4 * wide):  # rounding excuses only what a wide step cannot see
            allowed += 1e-14 * max(map(abs, samples))
        error = abs(found - terms.sum())
        ratio = 0.0 if error == 0 else error / allowed if allowed else np.inf
        best = min(best, (ratio, found / np.abs(step).max())) if np.isfinite(found) and not np.isnan(ratio) else best
        if best[0] <= 1:
            break
    return best


def _suspect(mismatch: Callable[[Vector], float], direction: Vector) -> int:
    """Halve a direction that fails until one element is left."""
    start, stop = 0, direction.size
    while stop - start > 1:
        middle = (start + stop) // 2
        first, second = np.zeros_like(direction), np.zeros_like(direction)
        first[start:middle], second[middle:stop] = direction[start:middle], direction[middle:stop]
        start, stop = (start, middle) if mismatch(first) >= mismatch(second) else (middle, stop)
    return start


def compare_with_differences(derivative: Derivative, args: tuple[Any, ...], rtol: float | None) -> None:
    _, values, names, trees = prepare(derivative, args, {})
    count = len(values) - len(names)
    gradients = derivative(*copy.deepcopy(args))
    by_position = dict(
        zip(
            derivative._placements[len(args), ()].positions,
            gradients if isinstance(derivative._wrt, tuple) else [gradients],
        )
    )
    gradient = _as_vector([leaf for position in trees.positions for leaf in flatten(by_position[position])[1]])
    point = _as_vector(trees.leaves)
    is_coarse = any(np.finfo(np.result_type(leaf)).bits < 64 for leaf in trees.leaves)
    tolerance = (2e-3 if is_coarse else 1e-5) if rtol is None else rtol

    def plain(vector: Vector) -> float:
        given = copy.deepcopy(put_together(trees, _like(trees.leaves, vector), values))
        return float(derivative._target(*given[:count], **dict(zip(names, given[count:]))))

    def mismatch(direction: Vector) -> float:
        return _mismatch(plain, point, gradient, direction, tolerance)[0]

    def unit(position: int) -> Vector:
        direction = np.zeros(point.size)
        direction[position] = 1.0
        return direction

    if point.size <= _MOST_ELEMENTS:
        errors = [mismatch(unit(position)) for position in range(point.size)]
        worst = int(np.argmax(errors)) if max(errors, default=0) > 1 else None
    else:
        directions = np.random.default_rng(0).choice([-1.0, 1.0], (_DIRECTIONS, point.size))
        worst = next((_suspect(mismatch, direction) for direction in directions if mismatch(direction) > 1), None)
    if worst is not None:
        paths = [
            path for k, skeleton in zip(trees.positions, trees.skeletons) for path in _paths(skeleton, f"argument {k}")
        ]
        found = _mismatch(plain, point, gradient, unit(worst), tolerance)[1]
        raise StadtError(
            f"the gradient at {_element_name(paths, trees.leaves, worst)} is {gradient[worst]:.8g}, "
            f"but finite differences give {found:.8g}",
            "They disagree at a kink or a jump, and where a value passes through an int or a string. "
            "Anywhere else this is a bug in stadt.",
            location_of(derivative._target),
        )
