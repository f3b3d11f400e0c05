"""Compares a gradient with finite differences of the plain function."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stadt.driver.arguments import location_of, put_together
from stadt.driver.gradient import argument_names
from stadt.errors import StadtError
from stadt.runtime.devices import beside, is_array, to_host
from stadt.runtime.structure import Leaf, Node, Skeleton, matching_leaves
from stadt.transforms.derivative import Derivative, new_derivative, prepare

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
    return np.array(to_host(leaf), complex if np.iscomplexobj(leaf) else float, order="C")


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
        result.append(
            beside(np.array(wide, order="F" if leaf.flags.fnc else "C"), leaf)
            if is_array(leaf)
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


class _Comparison:
    """A gradient at one point, and the plain function near it, both in terms of one real vector."""

    def __init__(self, derivative: Derivative, args: tuple[Any, ...], rtol: float | None) -> None:
        self.function, self.has_aux = derivative._target, derivative._has_aux
        placement, self.values, self.keywords, self.trees = prepare(derivative, args, {})
        alone = new_derivative(derivative._function, placement.positions, self.has_aux, True, derivative._settings)
        self.count = len(self.values) - len(self.keywords)
        gradients = alone(*copy.deepcopy(self.values[: self.count]), **self._named(copy.deepcopy(self.values)))[1]
        by_position = dict(zip(placement.positions, gradients))
        trees = zip(self.trees.positions, self.trees.skeletons)
        parts = (matching_leaves(skeleton, by_position[k], "gradient") for k, skeleton in trees)
        self.gradient = _as_vector([leaf for part in parts for leaf in part])
        self.point = _as_vector(self.trees.leaves)
        is_coarse = any(np.finfo(np.result_type(leaf)).bits < 64 for leaf in self.trees.leaves)
        self.rtol = (2e-3 if is_coarse else 1e-5) if rtol is None else rtol

    def _named(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.keywords, values[self.count :]))

    def plain(self, vector: Vector) -> float:
        given = copy.deepcopy(put_together(self.trees, _like(self.trees.leaves, vector), self.values))
        result = self.function(*given[: self.count], **self._named(given))
        return float(result[0] if self.has_aux else result)

    def mismatch(self, direction: Vector) -> float:
        return _mismatch(self.plain, self.point, self.gradient, direction, self.rtol)[0]

    def unit(self, position: int) -> Vector:
        return np.eye(1, self.point.size, position).ravel()

    def name(self, position: int) -> str:
        names = argument_names(self.function, self.count, self.keywords)
        parts = zip(self.trees.positions, self.trees.skeletons)
        paths = [path for k, skeleton in parts for path in _paths(skeleton, names[k])]
        return _element_name(paths, self.trees.leaves, position)

    def one_sided(self, position: int, step: float) -> tuple[float, float]:
        width = step * (abs(self.point[position]) or 1.0)
        with np.errstate(all="ignore"):
            left, here, right = (self.plain(self.point + k * width * self.unit(position)) for k in (-1, 0, 1))
        return (here - left) / width, (right - here) / width

    def diagnosis(self, position: int) -> str:
        """The likeliest reason for a mismatch at one element."""
        first, second = self.plain(self.point), self.plain(self.point)
        if not np.isfinite([first, self.gradient[position]]).all():
            return "The value or the gradient is not finite here. check_finite=True names the line that is to blame."
        if first != second:
            return "The function gives another value each time. Seed its random numbers inside it, and keep no state."
        (left, right), wide = self.one_sided(position, 1e-7), self.one_sided(position, 1e-5)
        if not np.isfinite([left, right]).all():
            return "The function is not defined on both sides of this point. Check it at another."
        if abs(right - left) > max(0.5 * abs(wide[1] - wide[0]), 1e-2 * max(abs(left), abs(right))):
            return (
                f"The slope is {left:.4g} to the left and {right:.4g} to the right, so this is a kink, a jump or "
                "rounding noise. Check it at another point."
            )
        return (
            "They differ by design after stop_gradient or a hook, and where a value passes through an int or a string. "
            "Otherwise check any rule that you registered, and the tolerance of any solver. "
            "If none of these applies, it is a bug in stadt."
        )


def compare_with_differences(derivative: Derivative, args: tuple[Any, ...], rtol: float | None) -> str:
    """Raises at a mismatch. Otherwise says what was compared."""
    where = location_of(derivative._target)
    if rtol is not None and not 0 < rtol < np.inf:
        raise StadtError(f"rtol is {rtol}", "Give a positive number, or leave it out.")
    check = _Comparison(derivative, args, rtol)
    size = check.point.size
    if not size:
        raise StadtError("the differentiated argument holds no floats, so there is nothing to check", "Set wrt.", where)
    if size <= _MOST_ELEMENTS:
        errors = [check.mismatch(check.unit(position)) for position in range(size)]
        worst = int(np.argmax(errors)) if max(errors) > 1 else None
        how, tally = "one by one", f" ({sum(error > 1 for error in errors)} of {size} elements differ)"
    else:
        directions = np.random.default_rng(0).choice([-1.0, 1.0], (_DIRECTIONS, size))
        worst = next((_suspect(check.mismatch, d) for d in directions if check.mismatch(d) > 1), None)
        how, tally = f"along {_DIRECTIONS} random directions", ""
    if worst is None:
        return f"the gradient agrees with finite differences to rtol={check.rtol:g} ({size} in all, checked {how})"
    found = _mismatch(check.plain, check.point, check.gradient, check.unit(worst), check.rtol)[1]
    raise StadtError(
        f"the gradient at {check.name(worst)} is {check.gradient[worst]:.8g}, "
        f"but finite differences give {found:.8g}{tally}",
        check.diagnosis(worst),
        where,
    )
