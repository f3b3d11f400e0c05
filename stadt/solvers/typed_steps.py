"""Initial value problems with a smooth right-hand side, in typed code. One that is stiff is given up.

`dormand_prince` takes the steps of SciPy's default method (Hairer, Nørsett and Wanner, Solving ODEs I, II.4 and II.5).
`exact_path` chooses steps as `step_plans` does where there is no switch, and is differentiated through them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import integrate

from stadt.rules.kinds import Array
from stadt.rules.standard.deferred import pinned
from stadt.rules.stopping import detached
from stadt.runtime.transactions import abandon
from stadt.solvers.callbacks import are_numbers, number, typed_like
from stadt.solvers.hidden_jumps import NOTICEABLE
from stadt.solvers.probes import Field
from stadt.solvers.runge_kutta import CHECKS, TRIAL, TRIAL_OFFSETS
from stadt.solvers.smooth import Smooth, directions_in, has_dormant, smooth
from stadt.solvers.step_plans import (
    EXPLICIT_TOLERANCE,
    FEWEST_IF_DORMANT,
    FEWEST_STEPS,
    MOST_STEPS,
    Scaling,
    wanted_scales,
)

_EPSILON = float(np.finfo(float).eps)
_FIFTH: Any = integrate.RK45
_COUPLINGS = np.vstack([np.pad(_FIFTH.A, ((0, 0), (0, 1))), _FIFTH.B])  # the last stage is at the end of the step
_OFFSETS, _ERRORS, _DENSE = np.append(_FIFTH.C, 1.0), _FIFTH.E, _FIFTH.P
_CHECKS = np.array(CHECKS)
_INSIDE = 1 - 4 * _EPSILON  # keeps the last stage from rounding past an output, where the slope may end
_FIRST, _LARGEST, _SCALE, _DEPTH = range(4)  # the rows of a table, with a column for each of the jets
_BRIEF = 2e-3  # a step across a jump is shorter than this share of the longest
_MOST_STRAINED = 10  # steps at the edge of stability, where rounding comes to decide which ones SciPy takes


def _slope_of(slope: Field, start: Array) -> Any:
    def checked(t: float, y: Array) -> Any:
        rate = slope(t, y)
        if len(rate) != len(y):
            abandon()
        return rate.copy()

    return smooth(checked, 0.0, start) if start.dtype == np.float64 else None


def _advance(moved: Array, y: Array, width: float, weights: Array, stages: Array, count: int) -> None:
    """Set `moved` to `y`, moved by the first `count` stages. Loops over numbers compile faster than sweeps."""
    for j in range(len(y)):
        total = 0.0
        for k in range(count):
            total += float(weights[k] * stages[k, j])
        moved[j] = y[j] + width * total


def _mean_square(x: Array) -> float:
    return math.sqrt(np.sum(x * x) / len(x))


def _first_width(f: Field, t: float, y: Array, rate: Array, span: float, scale: Array) -> float:
    size, speed = _mean_square(y / scale), _mean_square(rate / scale)
    trial = min(1e-6 if size < 1e-5 or speed < 1e-5 else 0.01 * size / speed, abs(span))
    width = math.copysign(trial, span)
    change = max(speed, _mean_square((f(t + width, y + width * rate) - rate) / scale) / trial)
    return min(100 * trial, max(1e-6, 1e-3 * trial) if change <= 1e-15 else math.pow(0.01 / change, 0.2), abs(span))


def dormand_prince(
    slope: Field, start: Array, first: Any, last: Any, asked: Array, rtol: Any, atol: Array, longest: Any
) -> Any:
    """A row of a time and a state for each time `asked`, or with None for each step, and the count of calls."""
    if not are_numbers(rtol, longest) or (field := _slope_of(slope, start)) is None:
        return NotImplemented
    f, y, t, end, share, floor = field.plain, detached(start), number(first), number(last), number(rtol), detached(atol)
    sign, stages = math.copysign(1.0, end - t), np.zeros((len(_OFFSETS), len(start)))
    stages[0] = f(t, y)
    size, calls, strained = _first_width(f, t, y, stages[0], end - t, floor + np.abs(y) * share), 2, 0
    rows, was_rejected, given = np.zeros((64 if asked is None else len(asked), 1 + len(y))), False, 0
    if asked is None:
        rows[0, 0], rows[0, 1:], given = t, y, 1
    while t != end:
        size = min(size, number(longest))
        if not size > 20 * _EPSILON * abs(t):
            abandon()
        later = end if sign * (t + sign * size - end) > 0 else t + sign * size
        width, points = later - t, np.zeros(stages.shape)
        for k in range(1, len(_OFFSETS)):
            _advance(points[k], y, width, _COUPLINGS[k], stages, k)
            stages[k] = f(t + _OFFSETS[k] * width, points[k])
        before, moved = points[5], points[6].copy()
        error = _mean_square(width * (_ERRORS @ stages) / (floor + np.maximum(np.abs(y), np.abs(moved)) * share))
        strained += 1 if abs(width) * _mean_square(stages[6] - stages[5]) > 2.5 * _mean_square(moved - before) else 0
        if not math.isfinite(error) or strained > _MOST_STRAINED:
            abandon()
        factor = 0.9 * math.pow(error, -0.2) if error > 0 else 10.0
        size, calls = abs(width) * max(min(factor, 1.0 if was_rejected else 10.0), 0.2), calls + 6
        was_rejected = error >= 1
        if was_rejected:
            continue
        if asked is None:
            rows = rows if given < len(rows) else np.concatenate([rows, rows])
            rows[given, 0], rows[given, 1:], given = later, moved, given + 1
        else:
            while given < len(asked) and sign * (asked[given] - later) <= 0:
                x = (asked[given] - t) / width
                rows[given, 0], rows[given, 1:] = asked[given], y
                for k in range(len(stages)):
                    weight = x * (_DENSE[k, 0] + x * (_DENSE[k, 1] + x * (_DENSE[k, 2] + x * _DENSE[k, 3])))
                    rows[given, 1:] += width * weight * stages[k]
                given += 1
        t, y, stages[0] = later, moved, stages[6]
    return rows[:given].copy(), calls


def _trial(f: Smooth, directions: Array, t: float, jets: Array, width: float, stages: Array, moved: Array) -> None:
    """Fill in the stages and the end of a step. The jets are a state and its tangent in each direction, end to end."""
    count = len(jets) // (1 + len(directions))
    for k in range(len(TRIAL_OFFSETS)):
        _advance(moved, jets, width, TRIAL[k], stages, k)
        for row in range(len(directions)):
            first, time = (row + 1) * count, t + TRIAL_OFFSETS[k] * width * _INSIDE
            rate, tangent = f.along(directions[row], time, moved[:count], moved[first : first + count])
            for j in range(count):
                stages[k, j], stages[k, first + j] = rate[j], tangent[j]


def _norms(norms: Array, stages: Array, moved: Array, width: float, table: Array) -> None:
    """The size of each of the `CHECKS`, against the tolerance."""
    for row in range(len(norms)):
        norms[row] = 0.0
        for j in range(len(moved)):
            total = 0.0
            for k in range(len(stages)):
                total += float(_CHECKS[row, k] * stages[k, j])
            scale = table[_DEPTH, j] * np.maximum(table[_SCALE, j], table[_LARGEST, j]) + abs(moved[j])
            norms[row] = np.maximum(norms[row], abs(width * total) / (EXPLICIT_TOLERANCE * scale))


def _may_jump(stages: Array, count: int, table: Array, span: float) -> bool:
    """Whether the slopes of the first `count` jets are uneven. Arithmetic alone can jump, as `arctan(1 / x)` does."""
    found = False
    for j in range(count):
        total, size = 0.0, float(np.maximum(table[_SCALE, j], table[_LARGEST, j])) / span
        for k in range(len(stages)):
            total, size = total + float(_CHECKS[0, k] * stages[k, j]), max(size, abs(float(stages[k, j])))
        found = found or abs(total) > NOTICEABLE * size
    return found


def _planned(f: Smooth, directions: Array, table: Array, times: Array, longest: float, plan: Array) -> None:
    """Fill in the start, the width and the output of each step, and the largest size of each of the jets."""
    t, sign, size, count, strained = float(times[0]), math.copysign(1.0, times[-1] - times[0]), longest, 0, 0
    jets, moved, norms = table[_FIRST].copy(), np.zeros(table.shape[1]), np.zeros(len(_CHECKS))
    stages, output, states = np.zeros((len(TRIAL_OFFSETS), len(jets))), 1, len(jets) // (1 + len(directions))
    while output < len(times):
        room = sign * (float(times[output]) - t)
        if not room > 0:
            output += 1
            continue
        if count == len(plan) - 1 or not size > 100 * _EPSILON * (abs(t) + longest):
            abandon()
        width = sign * min(size, room)
        _trial(f, directions, t, jets, width, stages, moved)
        _norms(norms, stages, moved, width, table)
        error = float(norms[0] * (norms[0] / math.hypot(norms[0], 0.1 * norms[1]))) if norms[0] != 0 else 0.0
        factor = 0.9 * math.pow(error, -1 / 8) if 0 < error < math.inf else 6.0 if error == 0 else 0.3
        if not error <= 1:
            size = abs(width) * max(factor, 0.2)
            continue
        if size < _BRIEF * longest and count > 0 and _may_jump(stages, states, table, FEWEST_STEPS * longest):
            abandon()
        plan[count, 0], plan[count, 1], plan[count, 2] = t, width, output
        t, count = float(times[output]) if room <= size else t + width, count + 1
        for j in range(len(jets)):
            jets[j], table[_LARGEST, j] = moved[j], np.maximum(table[_LARGEST, j], abs(moved[j]))
        size = min(max(abs(width) * min(factor, 6.0), size if room < size else 0.0), longest)
        strained = strained + 1 if norms[2] > 3 * norms[3] else max(strained - 1, 0)
        if strained > 15 and count + abs(times[-1] - t) / size > len(plan):
            abandon()
    plan[count, 2] = len(times)


def _directions(numbers: Array, start: Array, varies: bool) -> Array:
    return directions_in(np.append(numbers, start) if varies else numbers).copy()


def _first_table(tangents: Array, start: Array, sizes: Array, depth: Array) -> Array:
    """Each tangent is first guessed to be as large as its state."""
    jets = np.append(start, tangents)
    return np.array([jets, np.abs(jets), np.resize(sizes, len(jets)), np.resize(depth, len(jets))])


def _rescaled(table: Array, sizes: Array) -> Array:
    """The table for another try, if some tangent is far less than was guessed. Otherwise it has no rows."""
    largest, scales = table[_LARGEST].reshape(-1, len(sizes)), table[_SCALE].reshape(-1, len(sizes))
    wanted = wanted_scales(largest, scales, sizes)
    found = [table[_FIRST], np.abs(table[_FIRST]), np.fmin(wanted, scales).ravel(), table[_DEPTH]]
    return np.array(found)[: len(found) * bool(np.any(wanted < 1e-3 * scales))]


def _plan(f: Smooth, start: Array, varies: bool, times: Array, scaling: Scaling) -> Array:
    """What is done once for each try is left to NumPy, since it is not worth compiling."""
    plan = np.zeros((MOST_STEPS + 2 * len(times), 3))
    directions = typed_like(plan, _directions, f.numbers, start, varies)
    span = max(abs(float(times[-1] - times[0])), scaling.span)
    tangents = directions[:, len(f.numbers) :] if varies else np.zeros((len(directions), len(start)))
    is_dormant = has_dormant(f.numbers) or (varies and has_dormant(start))
    longest = min(number(scaling.longest), span / (FEWEST_IF_DORMANT if is_dormant else FEWEST_STEPS))
    table = typed_like(plan, _first_table, tangents, start, scaling.sizes, scaling.depth)
    tries = 0
    while len(table) and tries < 4:  # a loop over a range would be unrolled
        _planned(f, directions, table, times, float(longest), plan)
        table, tries = typed_like(plan, _rescaled, table, scaling.sizes), tries + 1
    return plan


def exact_path(
    slope: Field, start: Array, times: Array, states: Array, scaling: Scaling, varies: bool, moves: bool
) -> Any:
    """The solution at each of the `times` after the first. `varies` says that the start is active, `moves` a time."""
    if states.dtype != np.float64 or (f := _slope_of(slope, start)) is None:
        return NotImplemented
    fixed = detached(times)
    plan = _plan(f, detached(start), varies, fixed, scaling)
    y, path, count = start.copy(), np.zeros((len(times) - 1, len(start))), 0
    if moves:
        y = y + pinned(-times[0], 0.0) * f.plain(fixed[0], detached(y))
    for output in range(1, len(times)):
        while plan[count, 2] == output:
            stages = np.zeros((len(TRIAL) - 1, len(y)))
            for k in range(len(stages)):
                time = plan[count, 0] + TRIAL_OFFSETS[k] * plan[count, 1] * _INSIDE
                stages[k] = f.active(time, y + plan[count, 1] * (TRIAL[k, :-1] @ stages))
            y, count = y + plan[count, 1] * (TRIAL[-1, :-1] @ stages), count + 1
        path[output - 1] = y + pinned(times[output], 0.0) * f.plain(fixed[output], detached(y)) if moves else y
    if not np.max(np.abs(detached(path) - states)) <= 0.1 * np.max(np.abs(states)) + 1e-5:
        abandon()
    return path
