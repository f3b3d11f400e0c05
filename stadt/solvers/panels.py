"""Adaptive Gauss quadrature over the unit interval, which resolves every row of a probe's jets and finds its switches.

A *place* is measured from the nearer end, and is negative from the upper one, so that both ends have full precision.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.ops.record import op_for
from stadt.rules.kinds import Array
from stadt.rules.levels import first
from stadt.rules.switches import switches
from stadt.solvers.hidden_jumps import Bracket, bracketed, least_jump, where_defined
from stadt.solvers.probes import Probe
from stadt.solvers.samples import SLIGHT, Sample, Watch, discontinuity, keyed

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_MANY_PANELS, _MOST_PANELS, _PATIENCE, _FEW_JUMPS = 300, 2000, 16, 8
_GRADED_BELOW = 0.03  # an end that needs panels this narrow is taken to be singular
_DIVERGENT = 1e-7  # and one whose error does not fall at this width, not to be integrable
_NOISE, _ROUNDING, _ACCEPTABLE = 1e-7, 1e-9, 1e-5
# Each edge of a panel and a place just inside it, where no node would see a jump, and the weights that predict them.
_RIMS, _NARROWEST_RIM = np.array([-1, -1 + 2e-4, 1 - 2e-4, 1]), 1e-6
_AT_RIMS = np.polynomial.legendre.legvander(_RIMS, 9) @ np.linalg.inv(np.polynomial.legendre.legvander(_NODES, 9))


def next_node(mark: float) -> None:
    """An integrand calls this before each node, if it is given a mark, so that the notes can be told apart."""


switches(next_node)(first)


def shares_at(places: Array) -> Array:
    """The shares of the interval that lie before each place, and those that lie after it."""
    return np.where(np.greater(places, 0), [places, 1 - places], [1 + places, -places])


def _from_nearer_end(place: float) -> float:
    return place - 1 if place > 0.5 else place + 1 if place <= -0.5 else place


def _by_place(jets: Array) -> Array:
    """The rows in which a jump matters, as one for each place."""
    return np.moveaxis(jets[:, :-1], 2, 0).reshape(jets.shape[2], -1)


@dataclass(frozen=True)
class Panel:
    """A `graded` panel is uniform in the root of the place, in which a square root at an end is smooth."""

    low: float
    high: float
    graded: bool = False

    def _root(self, place: float) -> float:
        return float(np.sign(place) * np.sqrt(abs(place))) if self.graded else place

    def rule(self, nodes: Array = _NODES, weights: Array = _WEIGHTS) -> tuple[Array, Array]:
        low, half = self._root(self.low), (self._root(self.high) - self._root(self.low)) / 2
        nodes, weights = low + half * (nodes + 1), half * weights
        return (nodes * np.abs(nodes), 2 * weights * np.abs(nodes)) if self.graded else (nodes, weights)

    def cut(self, *places: float) -> list[Panel]:
        ends = itertools.pairwise([self.low, *places, self.high])
        return [Panel(a - (a >= 0.5), b - (a >= 0.5), self.graded) for a, b in ends]

    def halves(self) -> list[Panel]:
        middle = (self._root(self.low) + self._root(self.high)) / 2
        return self.cut(middle * abs(middle) if self.graded else middle)

    def refined(self) -> list[Panel]:
        if not self.graded and self.is_at_end and self.high - self.low < _GRADED_BELOW:
            return [Panel(self.low, self.high, True)]
        return self.halves()

    @property
    def is_at_end(self) -> bool:
        return self.low == 0 or self.high == 0


class Survey:
    """Ends with `panels` that are fine enough, or with `moving` switches, at which the interval must be split."""

    def __init__(self, probe: Probe, grain: Callable[[float], float], count: int, tolerance: float) -> None:
        """`grain` is the least change of a place that the integrand can tell. There are `count` panels at first."""
        self._probe, self._grain, self._tolerance = probe, grain, max(tolerance, probe.precision)
        self._watch, self._no_state = Watch(_PATIENCE), probe.first_jets(np.zeros(0))
        self._count = count
        self._diverging: set[bool] = set()  # ends, with True for the upper one
        self._damped: set[bool] = set()
        self.moving: list[tuple[float, float, float, bool]] = []  # below, at and above each, and whether it is slight
        self.standing: list[tuple[float, float, bool]] = []  # around each other jump, and whether a switch is noted
        self.ends_with_switches: set[bool] = set()
        self._start()

    def _start(self) -> None:
        self._sums: dict[Panel, tuple[Array, Array]] = {}
        self._measures: dict[Panel, tuple[Array, Array]] = {}
        self._searched: set[tuple[float, ...]] = set()
        self._settled: set[Panel] = set()
        self._rims: dict[Panel, Array] = {}
        self._breaks, self._cuts = 0, {0.0}
        self._samples: dict[float, Sample] = {}
        self._noise: Array = None
        # Nodes far toward infinity make ordinary integrands overflow, so they are used only where they are needed.
        first, last = (0.16 if np.isinf(self._grain(end)) else 0 for end in (0.0, -0.0))
        edges = np.linspace(0, 1, self._count + 1)[1:-1]
        self.panels = Panel(0, 1).cut(*edges[(edges > first) & (edges < 1 - last)].tolist())

    def _probed(self, places: Array) -> tuple[Array, list[list[Any]]]:
        """The jets, with the places along the last axis but one, and the notes that were taken at each place."""
        jets, notes = self._probe((shares_at(places), 0.0), self._no_state), list[list[Any]]()
        for note in self._probe.directions[0].ledger.notes:
            if note[0].switching is op_for(next_node).switching:
                notes.append([])
            elif notes:
                notes[-1].append(note)
        return jets.reshape(*jets.shape[:2], len(places), -1), notes

    def _sample(self, place: float) -> Sample:
        jets, (notes,) = self._probed(np.array([place]))
        return Sample(place, jets[:, :, 0], self._probe.directions[0].ledger, notes)

    def _kept(self, place: float) -> Sample:
        place = _from_nearer_end(place)
        if place not in self._samples:
            self._samples[place] = self._sample(place)
        return self._samples[place]

    def _jets(self, places: Array) -> Array:
        """The samples are kept, once there are switches to look for."""
        (jets, notes), ledger = self._probed(places), self._probe.directions[0].ledger
        if self._samples or any(map(keyed, notes)):
            for k, place in enumerate(map(_from_nearer_end, places.tolist())):
                self._samples[place] = Sample(place, jets[:, :, k], ledger, notes[k])
        return jets

    def _measure(self, panels: list[Panel]) -> None:
        """Integrate the jets and their magnitudes over each panel, and over its halves."""
        panels = [panel for panel in panels if panel not in self._measures]
        if parts := [part for panel in panels for part in (panel, *panel.halves()) if part not in self._sums]:
            places, weights = np.swapaxes([part.rule() for part in parts], 0, 1)
            jets = self._jets(places.ravel())
            values = np.nan_to_num(_by_place(jets), posinf=0, neginf=0)
            self._rims.update(zip(parts, _AT_RIMS @ values.reshape(*places.shape, -1)))
            jets = jets * self._damping(places.ravel()) if self._damped else jets
            jets = np.where(np.isfinite(jets), jets, 0).reshape(*jets.shape[:2], *weights.shape, -1)
            sums = (np.einsum("drpnc,pn->pdrc", terms, weights) for terms in (jets, np.abs(jets)))
            self._sums.update(zip(parts, zip(*sums)))
        for panel in panels:
            (left, left_size), (right, right_size) = (self._sums[half] for half in panel.halves())
            self._measures[panel] = np.abs(self._sums[panel][0] - left - right), left_size + right_size

    def _errors(self, panels: list[Panel]) -> Array:
        self._measure(panels)
        return np.array([self._measures[panel][0] for panel in panels])

    def sizes(self) -> Array:
        """The integral of the magnitude of each element of the jets."""
        self._measure(self.panels)
        return sum(self._measures[panel][1] for panel in self.panels) + 1e-290

    def _ordered(self) -> list[Sample]:
        return sorted(self._samples.values(), key=lambda sample: (sample.at < 0, sample.at))

    def _is_new(self, *samples: Sample) -> bool:
        places, count = tuple(sample.at for sample in samples), len(self._searched)
        self._searched.add(places)
        return len(self._searched) > count

    def _look_between(self, ordered: list[Sample]) -> None:
        threes = list(zip(ordered, ordered[1:], ordered[2:]))
        if all(sample.layout.kinds == ordered[0].layout.kinds for sample in ordered):
            trends = np.sign(np.diff([sample.levels for sample in ordered], axis=0))
            turns = np.any(trends[1:] != trends[:-1], 1)
            threes = [threes[0], *itertools.compress(threes, turns), threes[-1]]
        for three in threes:
            places = [sample.at + (sample.at < 0 < three[0].at) for sample in three]
            if self._is_new(*three) and (place := self._watch.dip(three, places)) is not None:
                self._kept(place)

    def _look_beyond(self, last: Sample, previous: Sample) -> None:
        """Sample past a switch that a level is heading for, between the last node and the end."""
        if last.layout.kinds != previous.layout.kinds or not len(last.levels) or not self._is_new(last):
            return
        change = last.levels - previous.levels
        thresholds = np.where(last.layout.counts, last.sides + (change > 0), 0)
        strides = (thresholds - last.levels) / change
        places = last.at + strides * (last.at - previous.at)
        if np.isinf(self._grain(np.copysign(0, last.at))):  # toward infinity, distance is the reciprocal of the place
            places = 1 / (1 / last.at + strides * (1 / last.at - 1 / previous.at))
            if np.all(np.abs(np.nan_to_num(last.jets) * last.at) <= self._tolerance * self.sizes()):
                return
        for position in np.flatnonzero((strides > 0) & (np.abs(places / last.at) < 0.1)).tolist():
            if last.varies(position) and not last.site(position).switching.is_continuous:
                self.ends_with_switches.add(last.at < 0)
        places = places[(strides > 0) & (places / last.at > 1e-6)]
        if len(places) and abs(place := places[np.argmin(np.abs(places))] / 2) > 1e3 * self._grain(last.at):
            self._look_beyond(self._kept(float(place)), last)

    def _find_switches(self) -> None:
        sizes, ordered = self.sizes(), self._ordered()
        if not any(len(sample.levels) for sample in ordered):
            return
        self._look_between(ordered)
        self._look_beyond(ordered[0], ordered[1])
        self._look_beyond(ordered[-1], ordered[-2])
        for low, high in itertools.pairwise(self._ordered()):
            if self._is_new(low, high) and self._watch.flips(low, high):
                self._search(low, self._sample(high.at + 1) if high.at < 0 < low.at else high, sizes)

    def _search(self, low: Sample, end: Sample, sizes: Array) -> None:
        while low.at < end.at and self._watch.flips(low, end):
            grain = max(self._grain(low.at), self._grain(end.at))
            before, after = self._watch.bracket(self._sample, low, end, 32 * grain)
            low = self._examine(before, after, 256 * grain, sizes) if before.flips(after) else after

    def _examine(self, before: Sample, after: Sample, margin: float, sizes: Array) -> Sample:
        """Deal with the switch between two close samples, and return one that is clear of it."""
        place = before.at + (after.at - before.at) * before.share_before(after, before.flips(after)[0])
        margin = min(margin, abs(place) / 8)
        _, low, high, _ = around = [self._sample(place + steps * margin) for steps in (-3, -1, 1, 3)]
        flips, jumps = low.flips(high), discontinuity(around, sizes)
        least = 0 if self._breaks + len(self.moving) < _FEW_JUMPS else SLIGHT / 2
        sites = [before.site(position) for position, _ in before.flips(after)]
        if jumps[:-1].max() > least and any(low.varies(position) for position, _ in flips):
            self.moving.append((low.at, place, high.at, bool(jumps[:-1].max() <= SLIGHT)))
        else:
            self._cut_at(_from_nearer_end(place))
            self.standing += [(low.at, high.at, True)] * bool(jumps[:-1].max() > SLIGHT)
        (self._watch.trust if jumps.max() >= SLIGHT else self._watch.blame)(sites)
        for sample in (low, high):
            sample.at = _from_nearer_end(sample.at)
            self._samples[sample.at] = sample
        self._is_new(low, high)
        return around[-1]

    def _cut_at(self, place: float) -> None:
        self._breaks += 1
        for position, panel in enumerate(self.panels):
            inside = place + (place < 0 < panel.high) - (panel.low < 0 < place)
            if panel.low < inside < panel.high:
                self.panels[position : position + 1] = parts = panel.cut(inside)
                self._cuts.add(parts[1].low)
                return
        self._cuts.add(place)

    def _doubtful(self, sizes: Array) -> list[tuple[float, float]]:
        """Where the values fit no polynomial: across panels that do not meet, or out to a rim that surprises."""
        halves, least = [half for panel in self.panels for half in panel.halves()], least_jump(self._probe)

        def differ(a: Array, b: Array) -> bool:
            return bool(np.any(np.abs(a - b) > least / 10 * np.maximum(sizes, np.abs(a))))

        found, rims = [], []
        for left, right in zip([None, *halves], [*halves, None]):
            regular = [half for half in (left, right) if half and not (half.graded and half.is_at_end)]
            if left and right and len(regular) == 2 and right.low not in self._cuts:
                if differ(self._rims[left][-1], self._rims[right][0]):
                    found.append((left.rule()[0][0], right.rule()[0][-1] + (right.low < 0 <= left.low)))
            elif (left and right) or np.isfinite(self._grain(-0.0 if left else 0.0)):
                rims += [(half, 1 + (half is left)) for half in regular if half.high - half.low > _NARROWEST_RIM]
        places = np.array([half.rule(_RIMS, _RIMS)[0][rim] for half, rim in rims])
        values = where_defined(lambda places: _by_place(self._probed(places)[0]), places) if rims else None
        for (half, rim), place, value in zip(rims, places, () if values is None else values):
            if differ(value, self._rims[half][rim]):
                found.append((place, half.rule()[0][-1]) if rim == 1 else (half.rule()[0][0], place))
        return found

    def _cut_at_hidden(self, sizes: Array) -> bool:
        """Whether it has found something that no switch had shown."""
        flat, before = _by_place(sizes[:, :, None])[0], (self._breaks, len(self.moving))

        def values(places: Array) -> Array:
            return _by_place(self._probed(places)[0]) / flat

        reached = -np.inf
        for low, high in self._doubtful(flat):
            if (low, high) not in self._searched and low + (low < 0) > reached and self._breaks < _MOST_PANELS:
                self._searched.add((low, high))
                grain = max(self._grain(low), self._grain(high))
                ends = (min(low, _NARROWEST_RIM), 1.0) if low > 0 else (-1.0, max(high, -_NARROWEST_RIM))
                if bracket := bracketed(values, (low, high), ends, least_jump(self._probe), grain):
                    self._examine_hidden(bracket, sizes)
                    reached = bracket.high + (bracket.high < 0)
        return (self._breaks, len(self.moving)) != before

    def _examine_hidden(self, bracket: Bracket, sizes: Array) -> None:
        start, end, is_sharp = bracket
        if not is_sharp:
            self._cut_at(_from_nearer_end(start))
            self._cut_at(_from_nearer_end(end))
            return
        _, low, high, _ = around = [self._sample(start + steps * (end - start)) for steps in (-1, 0, 1, 2)]
        if discontinuity(around, sizes)[:-1].max() <= least_jump(self._probe):
            return
        if flips := low.flips(high):  # a switch that was let go
            self._watch.trust(low.site(position) for position, _ in flips)
            self._search(low, high, sizes)
        else:
            self._cut_at(_from_nearer_end((start + end) / 2))
            self.standing.append((start, end, False))

    def _is_finest(self, panel: Panel) -> bool:
        width, grain = panel.high - panel.low, self._grain((panel.low + panel.high) / 2)
        if not panel.is_at_end:
            return width < 1e3 * grain
        # Large terms cancel beside a singular end that moves, so closer nodes would only add rounding.
        closest = (_DIVERGENT if self._probe.order == 1 else 1e-4) if (panel.high == 0) in self._damped else 0
        return width < max(1e5 * grain, closest)

    def _refined(self, panel: Panel, sizes: Array) -> list[Panel]:
        if self._is_finest(panel):
            self._settled.add(panel)
            return [panel]
        parts, width = panel.refined(), panel.high - panel.low
        if self._samples and width < 1e-5 and not panel.is_at_end:  # a switch that was let go may matter after all
            low, high = (self._kept(node) for node in panel.rule()[0][[0, -1]].tolist())
            self._watch.trust(low.site(position) for position, _ in low.flips(high))
        if panel.graded and panel.is_at_end:
            before, after = self._errors([panel])[0], self._errors(parts).sum(0)
            stalls = (after >= 0.99 * before) & (before > self._tolerance * sizes)
            is_noise = stalls & (before <= _NOISE * np.maximum(sizes, 1e-2 * sizes[:, :1]))
            if np.all(is_noise | (before <= self._tolerance * sizes)):
                self._settled.add(panel)
                return [panel]
            if np.any((stalls & ~is_noise)[:, 1:]) and width < _DIVERGENT and self._probe.may_be_tied:
                self._diverging.add(panel.high == 0)
        return parts

    def _damping(self, places: Array) -> Array:
        """A probe varies a singular end apart from the singularity, to which the program may have tied it.

        Each derivative then gains a pole that the real one lacks. This takes it out, at the ends that show it.
        """
        distances = np.prod([np.ones(len(places)), *(shares_at(places)[int(end)] for end in self._damped)], 0)
        orders = np.array([row.bit_count() for row in range(2**self._probe.order)])
        return (distances ** orders[:, None])[..., None]

    def _rounding(self) -> Array:
        """How much the jets scatter between places too close for anything real to vary."""
        places = Panel(0.02, 0.98).rule()[0][:, None] + np.array([-1e-9, 0, 1e-9])
        jets = np.nan_to_num(self._probed(places.ravel())[0], posinf=0, neginf=0)
        return np.abs(np.diff(jets.reshape(*jets.shape[:2], *places.shape, -1), 2, 3)).mean((2, 3))

    def run(self) -> bool:
        """Whether it has come to an end."""
        while True:
            self._find_switches()
            if self.moving:
                return True
            known, sizes, count = len(self._samples), self.sizes(), len(self.panels) - self._breaks
            if len(self._samples) > known:  # from panels that were cut
                continue
            errors = self._errors(self.panels)
            if self._noise is None and count > 2 * self._count + 8:
                self._noise = self._rounding()
            noise = 0.0 if self._noise is None else 4 * self._noise
            allowed = (self._tolerance if count < _MANY_PANELS else _NOISE / count) * sizes
            coarse = {
                panel
                for panel, error in zip(self.panels, errors)
                if panel not in self._settled and np.any(error > allowed + noise * (panel.high - panel.low))
            }
            if not coarse or count > _MOST_PANELS:
                if self._cut_at_hidden(sizes):
                    continue
                return bool(np.all(errors.sum(0) <= _ACCEPTABLE * sizes + _ROUNDING * sizes[:, :1] + noise))
            parts = (self._refined(panel, sizes) if panel in coarse else [panel] for panel in self.panels)
            self.panels = list(itertools.chain.from_iterable(parts))
            if self._diverging != self._damped:
                self._damped = set(self._diverging)
                self._start()

    def nodes(self) -> tuple[Array, Array]:
        """Their shares, and their weights."""
        places, weights = np.concatenate([panel.rule() for panel in self.panels], 1)
        return shares_at(places), weights
