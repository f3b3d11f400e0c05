"""Samples of a function along a path, and the search for the places between them at which it switches."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.runtime.reach import reaches_active

Key = tuple[Any, int]  # a site, and how often the call had passed it before
SLIGHT = 1e-7  # a relative jump no larger may be what an iteration leaves when it stops
_REAL = (int, float, np.integer, np.floating)


def _is_real(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return all(isinstance(item, _REAL) for item in x)
    return x.dtype.kind in "iuf" if type(x) is np.ndarray else isinstance(x, _REAL)


def _is_whole(x: Any) -> bool:
    return x.dtype.kind in "iu" if type(x) is np.ndarray else isinstance(x, (int, np.integer))


def keyed(notes: Iterable[tuple[Any, tuple[Any, ...]]]) -> dict[Key, tuple[Any, ...]]:
    """The operands of each note that is about real numbers."""
    passed, found = dict[Any, int](), {}
    for site, operands in notes:
        given = [operands[0], *(x for x in operands[1:] if not (x is None or isinstance(x, (str, bool))))]
        if site.switching.takes_objects or (all(map(_is_real, given)) and not all(map(_is_whole, given))):
            count = passed[site] = passed.get(site, -1) + 1
            found[site, count] = operands
    return found


class Layout:
    """Which note each level of a sample comes from."""

    def __init__(self, parts: Sequence[tuple[Key, int]]) -> None:
        self.keys = [key for key, size in parts for _ in range(size)]
        self.elements = [element for _, size in parts for element in range(size)]
        self.kinds = [(site.switching, size) for (site, _), size in parts for _ in range(size)]
        self.counts = np.array([site.switching.counts for site, _ in self.keys], bool)

    def sides(self, levels: Array) -> Array:
        return np.where(self.counts & np.isfinite(levels), np.floor(levels), levels > 0)


_layout = functools.lru_cache(maxsize=64)(Layout)


@functools.lru_cache(maxsize=64)
def _in_common(first: Layout, second: Layout) -> tuple[Array, Array]:
    """Two calls take the same course up to a switch that both pass, so only those need comparing.

    An operation that is compiled twice may have two sites. Those are paired by their order, while the kinds agree.
    """
    names, others = ({name: k for k, name in enumerate(zip(x.keys, x.elements))} for x in (first, second))
    alike = sum(itertools.takewhile(bool, map(operator.eq, first.kinds, second.kinds)))
    strays = {k for name, k in others.items() if name not in names and k < alike}
    pairs = [(k, others.get(name, k)) for name, k in names.items() if name in others or k in strays]
    own, other = np.array(pairs, int).reshape(-1, 2).T
    return own, other


class Sample:
    """What a probe found `at` one place: the function's `jets`, and the levels of its switches."""

    def __init__(self, at: float, jets: Array, ledger: Any, notes: Any = None) -> None:
        self.at, self.jets, self._ledger = at, jets, ledger
        self.operands = keyed(ledger.notes if notes is None else notes)
        levels = [np.ravel(site.switching.levels(*operands)) for (site, _), operands in self.operands.items()]
        self.layout = _layout(tuple(zip(self.operands, map(len, levels))))
        self.levels = np.concatenate(levels, dtype=float) if levels else np.zeros(0)
        self.sides = self.layout.sides(self.levels) if levels else self.levels

    def flips(self, other: Sample) -> list[tuple[int, int]]:
        """Where each level that has changed sides is, in this sample and in the other."""
        if self.layout is other.layout and self.sides.tobytes() == other.sides.tobytes():
            return []
        own, theirs = _in_common(self.layout, other.layout)
        changed = self.sides[own] != other.sides[theirs]
        return list(zip(own[changed].tolist(), theirs[changed].tolist()))

    def site(self, position: int) -> Any:
        return self.layout.keys[position][0]

    def varies(self, position: int) -> bool:
        return reaches_active(self._ledger, self.operands[self.layout.keys[position]])

    def threshold(self, position: int, is_rising: bool) -> float:
        return float(self.sides[position] + is_rising) if self.layout.counts[position] else 0.0

    def share_before(self, other: Sample, flip: tuple[int, int]) -> float:
        """How much of the way to `other` a level keeps its side, if it is linear."""
        here, there = self.levels[flip[0]], other.levels[flip[1]]
        share = (self.threshold(flip[0], there > here) - here) / (there - here)
        return float(share) if 0 <= share <= 1 else 0.5


class Watch:
    """The switches that are worth finding. One that keeps flipping to no effect, as in an iteration, is let go."""

    def __init__(self, patience: int) -> None:
        self._patience, self._false_alarms = patience, collections.Counter[Any]()

    def flips(self, first: Sample, second: Sample) -> list[tuple[int, int]]:
        return [flip for flip in first.flips(second) if self.watches(first.site(flip[0]))]

    def watches(self, site: Any) -> bool:
        return self._false_alarms[site] < self._patience

    def blame(self, sites: Iterable[Any]) -> None:
        self._false_alarms.update(set(sites))

    def trust(self, sites: Iterable[Any]) -> None:
        for site in sites:
            self._false_alarms[site] = 0

    def remind(self, sites: Iterable[Any]) -> None:
        """Give sites that were let go a few more chances."""
        for site in sites:
            self._false_alarms[site] = min(self._false_alarms[site], self._patience * 3 // 4)

    def bracket(self, sample: Callable[[float], Sample], low: Sample, high: Sample, width: float) -> tuple[Sample, ...]:
        """Samples within `width` of each other, across the first switch after `low`. Secants alternate with halving."""
        start, halves = low, False
        while abs(span := high.at - low.at) > width and (flips := self.flips(low, high)):
            guess = low.at + span * (0.4871 if halves else min(low.share_before(high, flip) for flip in flips))
            for at in [guess] if halves else [guess - 0.45 * width, guess + 0.45 * width]:
                if (at - low.at) * np.sign(span) > 0 < (high.at - at) * np.sign(span):
                    middle = sample(at)
                    low, high = (
                        (low, middle) if self.flips(start, middle) or self.flips(low, middle) else (middle, high)
                    )
            halves = not halves and abs(high.at - low.at) > abs(span) / 2
        return low, high

    def dip(self, samples: Sequence[Sample], places: Sequence[float]) -> float | None:
        """Where a level may cross and come back between the outer two of three samples, by its parabola."""
        first, middle, last = samples
        if not len(middle.levels) or not first.layout.kinds == middle.layout.kinds == last.layout.kinds:
            return None
        before, after = places[0] - places[1], places[2] - places[1]
        left, right = (first.levels - middle.levels) / before, (last.levels - middle.levels) / after
        curvature = (right - left) / (after - before)
        offset = (before - left / curvature) / 2
        change = -curvature * offset * offset
        crosses = middle.layout.sides(middle.levels + 1.5 * change) != middle.sides
        is_real = np.abs(change) > 1e-12 * (np.abs(first.levels) + np.abs(last.levels))
        is_hidden = (first.sides == middle.sides) & (last.sides == middle.sides)
        for position in np.flatnonzero(crosses & is_real & is_hidden & (offset > before) & (offset < after)).tolist():
            if self.watches(middle.site(position)):
                self.blame([middle.site(position)])
                return float(places[1] + offset[position])
        return None


def discontinuity(samples: Sequence[Sample], sizes: Array) -> Array:
    """How far each row of the jets jumps between the middle two of four close samples, relative to `sizes`.

    A function that is steep without bound there, like a square root, counts as jumping slightly.
    """
    outer_low, low, high, outer_high = (np.nan_to_num(sample.jets) for sample in samples)
    drift = np.maximum(np.abs(low - outer_low), np.abs(high - outer_high))
    sizes = np.maximum(sizes, np.maximum(np.abs(low), np.abs(high))) + np.finfo(float).tiny
    jumps = np.maximum(np.abs(high - low) - 4 * drift - 8e-15 * np.abs(low), 0) / sizes
    return np.maximum(jumps, SLIGHT * (drift > 1e-8 * sizes)).max(axis=(0, 2), initial=0)
