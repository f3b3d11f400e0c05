"""An integral whose derivative is that of the exact one.

It is a weighted sum over nodes that keep their shares of an interval as its ends move. The interval is first split at
each switch that moves, so within a piece the integrand's derivatives can be integrated like the integrand.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.references import LOOKUPS, MOVERS
from stadt.rules.standard.deferred import is_active, pinned, plainly
from stadt.runtime.language import refuse
from stadt.solvers import enclosing_ledgers
from stadt.solvers.hidden_jumps import HIDDEN, jump_moves
from stadt.solvers.moving_switches import APART, MEETING, Switch, place_of, switch_between
from stadt.solvers.panels import Survey, next_node, shares_at
from stadt.solvers.probes import Field, Probe
from stadt.solvers.samples import Sample, discontinuity

_NO_STATE = np.zeros(0)
_EPSILON = float(np.finfo(float).eps)
_DEEPEST, _MOST_APART = 12, 3


@dataclass(frozen=True)
class Effort:
    """How many panels are tried first, and how many times more if a parameter lies dormant."""

    panels: float
    if_dormant: int
    tolerance: float
    magnitudes: list[float]  # the integrals of the integrand's size, as they are found
    _holds_only_code = True

    def share(self, part: float) -> Effort:
        return replace(self, panels=self.panels * part)


def effort_for(dimensions: int) -> Effort:
    panels, if_dormant, tolerance = [(6, 4, 1e-10), (2, 2, 1e-9), (1, 1, 1e-8)][min(dimensions, 3) - 1]
    return Effort(panels, if_dormant, tolerance, [0.0])


LOOKUPS.add(effort_for)


def stretched(low: Any, high: Any, before: Any, after: Any, from_infinity: bool, to_infinity: bool) -> tuple[Any, Any]:
    """The point with these shares of the unit interval on either side, and how fast it moves with them."""
    if from_infinity and to_infinity:
        return 1 / after - 1 / before, 1 / (after * after) + 1 / (before * before)
    if to_infinity:
        return low + before / after, 1 / (after * after)
    if from_infinity:
        return high - after / before, 1 / (before * before)
    return low * after + high * before, high - low


def _point(low: float, high: float, place: float) -> tuple[float, float]:
    before, after = shares_at(place).tolist()
    return stretched(low, high, before, after, low == -np.inf, high == np.inf)


def _grain(low: float, high: float, place: float) -> float:
    if not place:
        return np.inf if np.isinf(high if np.signbit(place) else low) else 0.0
    x, speed = _point(low, high, place)
    least = 1e-100 if np.isinf(low if place > 0 else high) else 1e-280
    return max(_EPSILON * (abs(place) + abs(x) / (speed or np.inf)), least)


def _on_unit_interval(integrand: Field, low: Any, high: Any) -> Field:
    from_infinity, to_infinity = bool(np.isinf(low)), bool(np.isinf(high))

    def piece(nodes: tuple[Array, float | None], state: Array) -> Array:
        (shares, mark), values = nodes, []
        points, speeds = stretched(low, high, shares[0], shares[1], from_infinity, to_infinity)
        for k in range(len(points)):
            if mark is not None:
                plainly(next_node, mark)
            values.append(integrand(float(points[k]), state))
        return (speeds * np.array(values).reshape(len(points), -1).T).T

    return piece


def _switch_at(integrand: Field, enclosing: Any, below: float, above: float, span: float) -> Switch | str:
    probe = Probe(integrand, enclosing, None, _MOST_APART)
    ends = (below, _NO_STATE), (above, _NO_STATE)
    return switch_between(integrand, probe, *ends, probe.first_jets(_NO_STATE), 0.0, span)


def _refuse_jump(place: float, why: str) -> None:
    refuse(
        f"the integrand jumps at {place:.6g}, {why}",
        APART if why is MEETING else "Write a sum of integrals, each with the place of its jump as a limit.",
    )


def _moves(integrand: Field, enclosing: Any, below: float, above: float, is_noted: bool) -> bool:
    """Whether a jump that no noted switch carries along moves all the same."""
    probe = Probe(integrand, enclosing)
    jets = probe.first_jets(_NO_STATE)
    return jump_moves(probe, lambda side, share: probe((below, above)[side], jets), is_noted)


def _samples_at(integrand: Field, enclosing: Any, places: list[float]) -> list[Sample]:
    probe = Probe(integrand, enclosing)
    jets = probe.first_jets(_NO_STATE)
    return [Sample(x, probe(x, jets), probe.directions[0].ledger) for x in places]


def _switch_at_limit(integrand: Field, enclosing: Any, limit: float, inward: float) -> Switch | None:
    """A jump that lies at a limit counts if it has flipped there, so that integrals which abut count it once."""
    margin = 256 * _EPSILON * (abs(limit) + abs(inward)) * float(np.sign(inward))
    farther, inside = _samples_at(integrand, enclosing, [limit + 3 * margin, limit + margin])
    if discontinuity([farther, inside, inside, inside], 1e-4)[0] or not np.all(np.isfinite(inside.jets)):
        return None  # it is singular there
    (edge,) = _samples_at(integrand, enclosing, [limit])
    if not np.all(np.isfinite(edge.jets)) or not discontinuity([farther, inside, edge, edge], 0.0)[:-1].any():
        return None
    found = _switch_at(integrand, enclosing, inside.at, limit, abs(inward))
    if found is MEETING:
        _refuse_jump(limit, found)
    return found if isinstance(found, Switch) else None


@dataclass(frozen=True)
class _Plan:
    """The `switches` that move, each with its place. Without any, the nodes, and the jumps at either end.

    None stands for a jump that stays where it is while an end moves.
    """

    switches: list[tuple[Switch | None, float]]
    shares: Array = None
    weights: Array = None
    at_limits: tuple[Switch | None, ...] = ()


def _plan(integrand: Field, piece: Field, enclosing: Any, ends: Any, limits: Any, effort: Effort) -> _Plan:
    low, high = ends
    probe = Probe(piece, enclosing, None, _MOST_APART)
    count = (
        min(effort.panels, 2) if probe.is_nested else effort.panels * (effort.if_dormant if probe.has_dormant else 1)
    )
    survey = Survey(probe, functools.partial(_grain, *ends), int(np.ceil(count)), effort.tolerance)
    switches: list[tuple[Switch | None, float]] = []
    is_stretched = any(ledger.is_active(end) for ledger, _ in enclosing for end in ends)
    with np.errstate(all="ignore"):
        while not switches:
            has_ended = survey.run()
            while survey.standing:
                *places, is_noted = survey.standing.pop()
                below, above = (_point(low, high, place)[0] for place in places)
                if _moves(integrand, enclosing, below, above, is_noted):
                    _refuse_jump(below, HIDDEN)
                switches += [(None, (below + above) / 2)] * is_stretched
            if not (has_ended or switches):
                refuse(
                    "this integral is too rough for its derivative to be found by quadrature",
                    "Split it where the integrand is singular or sharply peaked, or change the variable.",
                )
            if not (survey.moving or switches):
                effort.magnitudes.append(float(survey.sizes()[0, 0].max(initial=0)))
                width = _point(low, high, 0.5)[1]
                at_limits = (
                    _switch_at_limit(integrand, enclosing, end, -width if is_upper else width)
                    if is_upper in survey.ends_with_switches and end == limits[is_upper] and np.isfinite(end)
                    else None
                    for is_upper, end in enumerate(ends)
                )
                return _Plan([], *survey.nodes(), tuple(at_limits))
            while survey.moving:
                *places, is_slight = survey.moving.pop()
                (below, _), (x, speed), (above, _) = (_point(low, high, place) for place in places)
                found = _switch_at(integrand, enclosing, below, above, speed)
                if isinstance(found, Switch):
                    switches.append((found, x))
                elif not is_slight:
                    _refuse_jump(x, found)
    return _Plan(sorted(switches, key=lambda pair: pair[1]))


def _stateless(place: Any) -> Array:
    return _NO_STATE


def _knot(switch: Switch | None, integrand: Field, place: Any) -> Any:
    return place if switch is None else pinned(place_of(switch, integrand, _stateless), place)


def _sliver(integrand: Field, switch: Switch, limit: Any) -> Array:
    """What an integral gains as a jump moves up from its upper `limit`, or loses from its lower one."""
    place = place_of(switch, integrand, _stateless)
    middle = (place + limit) / 2
    inside, outside = (np.ravel(integrand(pinned(middle, x), _NO_STATE)) for x in (switch.place, limit))
    return pinned(place - limit, 0.0) * (inside - outside)


def _between(integrand: Field, knots: list[Any], limits: Any, effort: Effort, depth: int) -> Array:
    total, span = 0.0, knots[-1] - knots[0]
    for low, high in itertools.pairwise(knots):
        part = plainly(_part_of, high - low, span)
        total = total + _piece(integrand, low, high, limits, plainly(effort.share, part), depth)
    return total


def _part_of(width: float, span: float) -> float:
    return max(width / span, 1e-3) if 0 < span < np.inf else 1.0


def _piece(integrand: Field, low: Any, high: Any, limits: Any, effort: Effort, depth: int) -> Array:
    piece = _on_unit_interval(integrand, low, high)
    plan = plainly(_plan, integrand, piece, enclosing_ledgers(piece), (low, high), limits, effort)
    if plan.switches:
        if depth == _DEEPEST:
            refuse("the jumps of this integrand never come to an end", "Integrate over a finite range without them.")
        inner = [_knot(switch, integrand, x) for switch, x in plan.switches]
        return _between(integrand, [low, *inner, high], limits, effort, depth + 1)
    total = plan.weights @ piece((plan.shares, None), _NO_STATE)
    at_low, at_high = plan.at_limits
    total = total if at_low is None else total - _sliver(integrand, at_low, low)
    return total if at_high is None else total + _sliver(integrand, at_high, high)


def _switch_at_point(integrand: Field, enclosing: Any, point: float, moves: bool, span: float) -> Switch | None:
    """The switch that a break point was given for, unless both stand still."""
    places = point + 256 * _EPSILON * (abs(point) + span) * np.array([-3, -1, 1, 3])
    with np.errstate(all="ignore"):
        around = _samples_at(integrand, enclosing, places.tolist())
        _, low, high, _ = around
        varies = any(low.varies(position) for position, _ in low.flips(high))
        if not discontinuity(around, 0.0)[:-1].any():
            return None
        if not (varies or moves):
            if _moves(integrand, enclosing, low.at, high.at, bool(low.flips(high))):
                _refuse_jump(point, HIDDEN)
            return None
        found = _switch_at(integrand, enclosing, low.at, high.at, span)
    if isinstance(found, str) and varies and (not moves or found is MEETING):
        _refuse_jump(point, found)
    return found if isinstance(found, Switch) else None


def _break_points(points: Sequence[Any], low: float, high: float) -> list[int]:
    places = {float(point): k for k, point in enumerate(points) if low < point < high}
    return [places[place] for place in sorted(places)]


def _in_order(a: float, b: float) -> tuple[float, float, bool]:
    """It only moves them, so a constant limit does not come to look active."""
    return (b, a, True) if b < a else (a, b, False)


MOVERS.add(_in_order)


def integral(integrand: Field, a: Any, b: Any, points: Any, effort: Effort) -> Array:
    """As a vector. The integrand takes a number and an empty state, and may break at `points`."""
    low, high, is_reversed = _in_order(float(a), float(b))
    knots, given = [low], [] if points is None else list(points)
    for position in plainly(_break_points, given, low, high):
        point, span = float(given[position]), high - low if np.isfinite(high - low) else 1.0
        enclosing = enclosing_ledgers(integrand, point)
        switch = plainly(_switch_at_point, integrand, enclosing, point, is_active(point), span)
        knots.append(_knot(switch, integrand, point))
    total = _between(integrand, [*knots, high], (low, high), effort, 0)
    return -total if is_reversed else total


def first_use(integrand: Field, a: Any, b: Any) -> None:
    """Whatever the integrand computes on first use, and keeps, must be computed with its derivative."""
    integrand(plainly(_inside, a, b), _NO_STATE)


def _inside(a: float, b: float) -> float:
    return _point(float(min(a, b)), float(max(a, b)), 0.4375)[0]


def _agrees(ours: Array, value: Array, error: Array, effort: Effort, tolerance: float) -> bool:
    gap = np.abs(np.ravel(ours) - np.ravel(value)) - 10 * np.abs(np.ravel(error))
    return not np.any(gap > tolerance * max(np.abs(value).max(initial=0), *effort.magnitudes) + 1e-12)


def checked(compute: Any, effort: Effort, value: Array, error: Array) -> Array:
    """SciPy's `value`, with the derivative of `compute(effort)`. If they differ, one has missed a narrow feature."""
    ours = compute(effort)
    if not plainly(_agrees, ours, value, error, effort, 1e-6):
        ours = compute(plainly(effort.share, effort.if_dormant**2))
        if not plainly(_agrees, ours, value, error, effort, 1e-2):
            refuse(
                "SciPy's value of this integral is too far from the exact one, whose derivative stadt computes",
                "Split it where the integrand jumps or is sharply peaked, or name those places in points=.",
            )
    return pinned(np.reshape(ours, np.shape(value))[()], value)
