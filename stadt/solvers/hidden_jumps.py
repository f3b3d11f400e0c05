"""Jumps whose motion no level gives, so that they are accepted only if they stand still.

A caught exception is noted where it happens. A jump inside a user's rule, or of arithmetic, is found from the values.
"""

from __future__ import annotations

import contextlib
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stadt.rules.kinds import Array
from stadt.solvers import keeping_stopped
from stadt.solvers.probes import Probe
from stadt.solvers.samples import SLIGHT

HIDDEN = "at a place that moves, and by no comparison or rounding that stadt can see"
NOTICEABLE = 1e-5  # a smaller relative jump passes for noise
_AROUND_SOLVERS = 1e-3  # the same, where the function holds a solver, whose value is only as good as its tolerance
_UNDEFINED = (ArithmeticError, ValueError)  # of a function at a point that its solver would not have asked for
_SHARES = np.linspace(0, 1, 13) ** 1.03  # uneven, so as not to meet a round number
_FLANKS = 1e-4 / 3.0 ** np.arange(12)  # distances from a step
_NUDGES, _IF_DORMANT = (1e-4, 1e-8), 1e-9

Stretch = tuple[float, float]
Values = Callable[[Array], Array]  # a row for each of some places on a path, in units of the function's size


def _without_trend() -> tuple[Array, Array]:
    """The projection that takes polynomials out of samples at `_SHARES`, and what it leaves of a step in each gap."""
    trends = np.linalg.qr(np.vander(2 * _SHARES - 1, 6))[0]
    projection = np.eye(len(_SHARES)) - trends @ trends.T
    return projection, np.triu(np.ones(projection.shape), 1)[:-1] @ projection


_PROJECTION, _STEPS = _without_trend()
_STEP_SIZES = np.linalg.norm(_STEPS, axis=1)


class Bracket(NamedTuple):
    """Around a jump if it `is_sharp`, and otherwise around a rise too steep for the nodes or steps to have seen it."""

    low: float
    high: float
    is_sharp: bool


def least_jump(probe: Probe) -> float:
    return _AROUND_SOLVERS if probe.directions[0].ledger.has_solved else max(NOTICEABLE, 100 * probe.precision)


def where_defined(values: Values, places: Array) -> Array | None:
    try:
        return np.nan_to_num(values(places), posinf=0, neginf=0)
    except _UNDEFINED:
        return None


def _best_step(values: Values, low: float, high: float) -> tuple[float, float, float] | None:
    """The height of the step that best fits the values between two places, and the ends of the three gaps at it."""
    places = low + (high - low) * _SHARES
    if (found := where_defined(values, places)) is None:
        return None
    fits = np.abs(_STEPS @ (found / np.maximum(np.abs(found).max(0), 1))).max(1) / _STEP_SIZES
    gap = int(np.argmax(fits))
    start, end = places[np.clip([gap - 1, gap + 2], 0, len(places) - 1)].tolist()
    return float(fits[gap] / _STEP_SIZES[gap]), start, end


def _is_alone(values: Values, bracket: Bracket, height: float, ends: Stretch) -> bool:
    """Terms that cancel leave a staircase of rounding errors, in which each step has several others close by."""
    edges = np.clip([bracket.low - _FLANKS, bracket.high + _FLANKS], *ends).tolist()
    flanks = (_best_step(values, a, b) for side in edges for a, b in itertools.pairwise(side) if a != b)
    rough = (found for found in flanks if found and found[0] > height / 100)
    return len(list(itertools.islice(rough, 2))) < 2


def bracketed(values: Values, stretch: Stretch, ends: Stretch, least: float, grain: float) -> Bracket | None:
    """A step of over `least` that stays as one looks closer. The path has length 1, and its places round to `grain`."""
    closer, heights = [stretch], list[float]()
    while found := _best_step(values, *closer[-1]):
        heights.append(found[0])
        if not found[0] > least:
            break
        closer.append(found[1:])
        if found[2] - found[1] < 1e3 * grain:
            break
    is_sharp = len(closer) > len(heights)
    last = max((k for k, height in enumerate(heights) if height >= max(heights) / 2), default=0)
    if not heights or (last < 2 and not is_sharp):
        return None
    bracket = Bracket(*closer[-1 if is_sharp else last], is_sharp)
    return bracket if _is_alone(values, bracket, heights[-1 if is_sharp else last], ends) else None


def _memory_of(number: Any) -> Array:
    """A writable view, even of a float. An active number is the derivative call's own, so nothing else reads it."""
    layout = dict(np.asarray(number).__array_interface__)
    address = layout["data"][0] if isinstance(number, np.ndarray) else id(number) + object.__basicsize__
    return np.asarray(types.SimpleNamespace(__array_interface__={**layout, "data": (address, False)}))


@contextlib.contextmanager
def _nudged(numbers: Sequence[Any], share: float, least: float) -> Iterator[None]:
    """The numbers change in place: a function finds them through cells, globals and tuples, which cannot be copied."""
    views, rng = [_memory_of(number) for number in numbers], np.random.default_rng(0)
    originals = [view.copy() for view in views]
    try:
        for view, original in zip(views, originals):
            sizes = np.where(original == 0, 1, np.nan_to_num(np.abs(original), posinf=0))
            changes = np.sign(share) * np.maximum(abs(share) * sizes, least) * rng.uniform(0.5, 1, view.shape)
            view[...] = original + changes * (0.8 + 0.6j if np.iscomplexobj(view) else 1)
        yield
    finally:
        for view, original in zip(views, originals):
            view[...] = original


def jump_moves(probe: Probe, jets_at: Callable[[int, float], Array], is_noted: bool) -> bool:
    """Whether a jump leaves its bracket when the active numbers change a little, whichever way they do.

    `jets_at(side, share)` is the probe at end 0 or 1 of the bracket, with the state changed by that share too.
    """
    stopped: list[dict[Any, Any]] = [{}, {}]

    def ends(share: float) -> Array:
        found = []
        for side, kept in enumerate(stopped):
            with keeping_stopped(kept):
                found.append(jets_at(side, share)[:, :-1])
        return np.array(found)

    before = np.nan_to_num(ends(0.0))
    jumps = np.abs(before[1] - before[0])
    counted = jumps > (SLIGHT if is_noted else least_jump(probe)) / 2 * np.abs(before).max(0)

    def has_left(share: float, least: float) -> Array | None:
        with _nudged(probe.numbers, share, least):
            try:
                low, high = ends(share)
            except Exception:  # the function's own checks may forbid these numbers
                return None
        return np.abs(high - low) < jumps / 2 if np.all(np.isfinite(high - low)[counted]) else None

    def leaves(least: float) -> bool:
        for share in _NUDGES:
            if outcomes := [found for way in (share, -share) if (found := has_left(way, least)) is not None]:
                return bool(np.any(np.all(outcomes, 0) & counted))
        return not is_noted

    return bool(counted.any()) and (leaves(0.0) or (probe.has_dormant and not is_noted and leaves(_IF_DORMANT)))
