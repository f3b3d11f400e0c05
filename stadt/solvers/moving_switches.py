"""The place of a switch, with its derivative: it moves so that the level that flips there stays at its threshold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.references import LOOKUPS
from stadt.rules.standard.deferred import pinned
from stadt.runtime.memory import fresh
from stadt.solvers.probes import Direction, Field, Probe, cleared
from stadt.solvers.samples import Key, Sample, keyed

MEETING = "where two switches meet that move apart"
APART = "Set their places a little apart. A millionth of the range is enough."
Point = tuple[float, Array]  # a place on the path, and the state there


@dataclass(frozen=True)
class Switch:
    """A level that passes its threshold at `place`, at the `rate` that it has along the path."""

    switching: Any
    occurrence: int  # among the notes of that kind
    element: int
    place: float
    rate: float
    order: int
    direction: Direction
    _holds_only_code = True

    def speed(self, field: Field, direction: Direction, point: Point, tangent: Array) -> float:
        """How fast it moves along a direction, in which the state at `point` has this tangent."""
        return (
            -_rate(
                _sample(field, direction, point, 0.0, tangent), direction, self.switching, self.occurrence, self.element
            )
            / self.rate
        )


def _opened(direction: Direction, t: float, y: Array, dt: float = 0.0, dy: Array = 0.0) -> Any:
    ledger = cleared(direction)
    ledger.activate(t)[...], ledger.activate(y)[...] = dt, dy
    return ledger


def _sample(field: Field, direction: Direction, point: Point, dt: float, dy: Array) -> Sample:
    t, y = fresh(float(point[0])), np.array(point[1])
    ledger = _opened(direction, t, y, dt, dy)
    return Sample(t, ledger.call(field, t, y), ledger)


def _of_kind(operands: dict[Key, Any], switching: Any) -> list[Key]:
    return [key for key in operands if key[0].switching is switching]


def _rate(sample: Sample, direction: Direction, switching: Any, occurrence: int, element: int) -> float:
    operands = sample.operands[_of_kind(sample.operands, switching)[occurrence]]
    levels = direction.ledger.call(switching.levels, *operands)
    return float(np.ravel(direction.ledger.shadow(levels))[element])


def _move_together(switches: Sequence[Switch], field: Field, probe: Probe, point: Point, jets: Array) -> bool:
    for direction, jet in zip(probe.directions, jets):
        speeds = [switch.speed(field, direction, point, jet[1]) for switch in switches]
        if np.ptp(speeds) > 10 * np.sqrt(probe.precision) * np.abs(speeds).max():
            return False
    return True


def switch_between(
    field: Field, probe: Probe, low: Point, high: Point, jets: Array, velocity: Array, span: float
) -> Switch | str:
    """The switch between two close points of a path of length `span`, or why its motion cannot be known.

    At `low` the state has these `jets`, and changes along the path with `velocity`.
    """
    along = Direction(probe.numbers, [0.0] * len(probe.numbers), True)
    after, before = (_sample(field, along, point, 1.0, velocity) for point in (high, low))
    found = []
    for position, other in before.flips(after):
        key, element = before.layout.keys[position], before.layout.elements[position]
        name = key[0].switching, _of_kind(before.operands, key[0].switching).index(key), element
        rate, level = _rate(before, along, *name), before.levels[position]
        distance = before.threshold(position, after.levels[other] > level) - level
        # A level that flips from afar has been made to jump by an earlier switch.
        if np.isfinite(rate) and rate and abs(distance) <= abs(rate) * (1e-6 * span + 10 * abs(high[0] - low[0])):
            found.append(Switch(*name, low[0], rate, probe.order, along))
    if not found:
        return "at a place whose motion cannot be found"
    if probe.order == 1:  # a kink that happens to lie there adds nothing yet
        found = [switch for switch in found if not switch.switching.is_continuous] or found
    if len(found) > 1 and not _move_together(found, field, probe, low, jets):
        return MEETING
    return found[0]


def _noted(ledger: Any, switch: Switch) -> tuple[Any, tuple[Any, ...]]:
    operands = keyed(ledger.notes)
    return switch.switching.levels, operands[_of_kind(operands, switch.switching)[switch.occurrence]]


def _ledger_for(switch: Switch, t: float, y: Array) -> Any:
    return _opened(switch.direction, t, y)


LOOKUPS.update({_noted, _ledger_for})


def place_of(switch: Switch, field: Field, state_at: Callable[[Any], Array]) -> Any:
    """Each Newton step leaves the place where it is, and makes its derivatives right to one more order."""
    place = switch.place
    for _ in range(switch.order):
        t, y = fresh(float(place)), np.array(state_at(place))
        ledger = _ledger_for(switch, t, y)
        ledger.call(field, t, y)
        levels, operands = _noted(ledger, switch)
        place = pinned(place - float(np.ravel(levels(*operands))[switch.element]) / switch.rate, switch.place)
    return place
