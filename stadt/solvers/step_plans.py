"""Chooses steps that follow the solution of an equation and its sensitivities, and that never straddle a switch.

A step whose stages see a switch flip is taken again, shorter. The last tiny gap is bridged along the tangent,
where the switch is bracketed as on any other path.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stadt.rules.kinds import Array
from stadt.runtime.language import refuse
from stadt.solvers.hidden_jumps import HIDDEN, bracketed, jump_moves, least_jump
from stadt.solvers.moving_switches import APART, MEETING, Switch, switch_between
from stadt.solvers.probes import Field, Probe
from stadt.solvers.runge_kutta import all_stages, is_uneven, jacobian_of, judged, stage_by_stage, try_implicit
from stadt.solvers.samples import SLIGHT, Sample, Watch, discontinuity, keyed

MOST_STEPS = 5000
FEWEST_STEPS, FEWEST_IF_DORMANT, _PATIENCE, _MOST_BOUNCES = 16, 96, 60, 12
# The estimate of the implicit method's error has a lower order than the method, and so is pessimistic.
EXPLICIT_TOLERANCE, _IMPLICIT_TOLERANCE = 1e-9, 1e-7
_BRIDGE, _EPSILON = 1e-6, float(np.finfo(float).eps)
_LONG = "It is rough or long. Split the interval, or write the time step in Python."
_SPLIT = "End the integration there, by its interval or with a terminal event, and start another."
_COMPARE = "Choose between the two sides with a comparison, such as `if t > start:`, outside any rule of your own."
_SLIDING = "Smooth the jump, or end with a terminal event and go on with the equation that holds along it."


@dataclass(frozen=True)
class Step:
    """From `time`, to `state`. An implicit step has its `stages`. A bridge is straight, and may end at a switch."""

    time: float
    width: float
    state: Array
    stages: Array = None
    is_bridge: bool = False
    _holds_only_code = True


@dataclass(frozen=True)
class Crossing:
    """A switch that moves, with the time and the state just past it."""

    switch: Switch
    time: float
    state: Array
    _holds_only_code = True


@dataclass(frozen=True)
class Limits:
    """The `longest` step, the least state that the user's solver resolves, and the `span` of a longer solve."""

    longest: float = np.inf
    least: Array = 1e-6
    span: float = 0.0
    _holds_only_code = True


class Scaling(NamedTuple):
    """The size of each state, the share of it that is followed, and the `Limits` of the steps."""

    sizes: Array
    depth: Array
    longest: float
    span: float


Leg = list[Step | Crossing]  # the way from one output to the next


class _Planner:
    def __init__(
        self, probe: Probe, start: Array, times: list[float], limits: Scaling, scales: Array, moves: bool
    ) -> None:
        """Each element of the jets is followed down to its depth times its scale, or its largest size so far."""
        self._probe, self._times, self._scales, self._depth = probe, times, scales, limits.depth
        self._times_move, self._is_doubtful, self._rejected_to = moves, False, times[0]
        self._span, self._sign = max(abs(times[-1] - times[0]), limits.span), 1.0 if times[-1] >= times[0] else -1.0
        self._longest = min(limits.longest, self._span / (FEWEST_IF_DORMANT if probe.has_dormant else FEWEST_STEPS))
        self._watch, self._width, self._jacobian = Watch(_PATIENCE), self._longest, None
        self._is_stiff, self._strained, self._bounces, self._jumps = False, 0, 0, 0
        self._t, self._jets = times[0], probe.first_jets(start)
        self._here = self._sample(self._t, self._jets)
        self._moves: Leg = []
        self._last_size = self._longest
        self._all_stages, self._last_crossing = probe.on_jets(all_stages(probe.field)), np.inf
        self.count, self.largest = 0, np.abs(self._jets)

    def _sample(self, t: float, jets: Array) -> Sample:
        return Sample(t, self._probe(t, jets), self._probe.directions[0].ledger)

    def _norm(self, error: Array, end: Array) -> float:
        tolerance = max(_IMPLICIT_TOLERANCE if self._is_stiff else EXPLICIT_TOLERANCE, 10 * self._probe.precision)
        shares = np.abs(error) / (self._depth * np.maximum(self._scales, self.largest) + np.abs(end))
        # A sensitivity that is not finite stays so in the result, and shorter steps would not help it.
        return float(np.max([shares[..., 0, :].max(), np.where(np.isfinite(shares), shares, 0).max()])) / tolerance

    def _arrive(self, move: Step | Crossing, t: float, jets: Array, here: Sample) -> None:
        self._moves.append(move)
        self._t, self._jets, self._here = t, jets, here
        self.largest = np.fmax(self.largest, np.abs(jets))

    def _without_switches(self, width: float, seen: list[Sample]) -> Array | None:
        """The stages of an explicit step in one call, if the slope has no switch."""
        if len(self._here.levels):
            return None
        stages, ledger = self._all_stages((self._t, width), self._jets), self._probe.directions[0].ledger
        if keyed(ledger.notes):
            return None
        stages = stages.reshape(*self._jets.shape[:2], -1, self._jets.shape[2])
        seen.append(Sample(self._t + width, stages[:, :, -1], ledger))
        return stages

    def _try(self, width: float, seen: list[Sample]) -> tuple[Array, float, Any] | None:
        def rate(share: float, jets: Array) -> Array:
            seen.append(self._sample(self._t + share * width, jets))
            return None if self._watch.flips(self._here, seen[-1]) else seen[-1].jets

        if not self._is_stiff:
            stages = self._without_switches(width, seen)
            stages = stage_by_stage(rate, self._jets, self._here.jets, width) if stages is None else stages
            if stages is None:
                return None
            self._is_doubtful = is_uneven(stages[:, :-1], self._slope_sizes()[:, :-1], least_jump(self._probe))
            return judged(stages, self._jets, width, self._norm)
        self._is_doubtful = self._sign * (self._rejected_to - self._t) > 0
        if self._jacobian is None:
            self._jacobian = np.nan_to_num(
                jacobian_of(self._probe.field, self._t, self._jets[0, 0]), posinf=0, neginf=0
            )
        return try_implicit(rate, self._jets, self._here.jets, width, self._norm, self._jacobian)

    def _step(self, room: float, is_retry: bool) -> float | None:
        """Try one step, of at most `room`. If something is in its way, return how far off that seems to be."""
        size, seen = min(self._width, room), list[Sample]()
        width = self._sign * size
        if self._sign * (self._t + width - self._times[-1]) > 0:  # by rounding, where the slope may not be defined
            width -= self._sign * abs(np.spacing(self._t + width))
        found = self._try(width, seen)
        if found is None:
            flips = self._watch.flips(self._here, seen[-1])
            self._watch.blame(self._here.site(position) for position, _ in flips)
            share = min(self._here.share_before(seen[-1], flip) for flip in flips)
            return (0.99 if is_retry else 1 - _BRIDGE / 4) * share * abs(seen[-1].at - self._t)
        end, error, extra = found
        three = self._here, seen[-min(3 if self._is_stiff else 5, len(seen))], seen[-1]
        if three[0].at != three[1].at != three[2].at:
            dip = self._watch.dip(three, [self._sign * (sample.at - self._t) for sample in three])
            if dip is not None and 1e-3 * size < dip < 0.99 * size:
                return dip
        factor = 0.9 * error ** (-1 / (4 if self._is_stiff else 8)) if error else np.inf
        if not error <= 1:
            self._width, self._rejected_to = size * (max(factor, 0.2) if factor > 0 else 0.3), self._t + width
            if size < 1e-2 * self._last_size:  # a switch that was let go may matter after all
                sites = (self._here.site(k) for sample in seen for k, _ in self._here.flips(sample))
                self._watch.remind(s for s in sites if self._probe.order > 1 or not s.switching.is_continuous)
            return None
        if self._is_doubtful:
            self._look_for_hidden(width, end)
        self._width = min(max(size * min(factor, 6), self._width if size < self._width else 0), self._longest)
        self._jacobian, self._bounces = None, 0 if size > 1e-7 * self._span else self._bounces
        self._arrive(Step(self._t, width, end[0, 0], extra if self._is_stiff else None), self._t + width, end, seen[-1])
        self.count, self._last_size = self.count + 1, max(size, self._last_size / 2)
        if not self._is_stiff:
            self._consider_stiffness(extra, size)
        return None

    def _slope_sizes(self) -> Array:
        return np.maximum(self._scales, self.largest) / self._span

    def _look_for_hidden(self, width: float, end: Array) -> None:
        """Search the chord of a step for a jump that no switch has shown."""
        t, jets, sizes = self._t, self._jets, self._slope_sizes()

        def point(place: float) -> tuple[float, Array]:
            share = place * self._span / abs(width)
            return t + share * width, jets + share * (end - jets)

        def values(places: Array) -> Array:
            return np.array([(self._probe(*point(place)) / sizes)[:, :-1].ravel() for place in places.tolist()])

        chord, grain = (0.0, abs(width) / self._span), _EPSILON * (1 + abs(t) / self._span)
        whole = -abs(t - self._times[0]) / self._span, abs(self._times[-1] - t) / self._span
        if bracket := bracketed(values, chord, whole, least_jump(self._probe), grain):
            ends = point(bracket.low), point(bracket.high)
            low, high = (self._sample(*there) for there in ends)
            if any(low.varies(position) for position, _ in low.flips(high)):  # a switch that was let go
                self._watch.trust(low.site(position) for position, _ in low.flips(high))
            else:
                self._require_standing(ends, False)

    def _require_standing(self, ends: tuple[tuple[float, Array], ...], is_noted: bool) -> None:
        """Refuse a jump between two close points, which no noted switch carries along, if it moves all the same."""
        motion = np.nan_to_num(self._jets[:, 1].sum(0) + self._times_move * self._span * self._here.jets[0, 0])

        def jets_at(side: int, share: float) -> Array:
            t, jets = ends[side][0], ends[side][1].copy()
            jets[:, 0] += share * motion
            return self._probe(t, jets)

        if jump_moves(self._probe, jets_at, is_noted):
            refuse(f"the right-hand side jumps at t = {ends[0][0]:.6g}, {HIDDEN}", _COMPARE)

    def _consider_stiffness(self, strain: float, size: float) -> None:
        """The explicit method is at the edge of its stability when a step times the fastest rate is about 6."""
        self._strained = self._strained + 1 if strain > 3 else max(self._strained - 1, 0)
        is_slow = self.count + abs(self._times[-1] - self._t) / size > MOST_STEPS + len(self._times)
        is_stuck = self._strained > 15 or self.count > MOST_STEPS / 2 + len(self._times)
        self._is_stiff = is_slow and is_stuck and self._strained > 0 and not np.iscomplexobj(self._jets)

    def _grain(self) -> float:
        return _EPSILON * (abs(self._t) + self._width)

    def _bridge(self, reach: float, output: float) -> None:
        """Go straight on, as far as the first switch within `reach`, and across it.

        One that lies at an output counts if it has flipped there, so that solves which abut count it once.
        """
        t, jets, rates = self._t, self._jets, np.nan_to_num(self._here.jets)

        def along(at: float) -> Array:
            return jets + (at - t) * rates

        def sample(at: float) -> Sample:
            at = sorted([self._times[0], at, output])[1]
            return self._sample(at, along(at))

        def go_to(there: Sample) -> None:
            self._arrive(Step(t, there.at - t, along(there.at)[0, 0], is_bridge=True), there.at, along(there.at), there)

        grain = self._sign * self._grain()
        low, high = self._watch.bracket(sample, self._here, sample(t + self._sign * reach), 32 * abs(grain))
        if not low.flips(high) or abs(high.at - low.at) > 64 * abs(grain):
            go_to(high)
            return
        around = [sample(high.at + steps * grain) for steps in (-768, -256, 256, 768)]  # clear of rounding
        go_to(around[1])
        self._cross(around, along(around[2].at))

    def _cross(self, around: list[Sample], jets: Array) -> None:
        _, low, high, _ = around
        flips, jumps = low.flips(high), discontinuity(around, 1e-2 * self._slope_sizes())
        sites, move = [low.site(position) for position, _ in flips], None
        if jumps[:-1].max() > (SLIGHT / 2 if self._jumps > 8 else 0) and any(low.varies(k) for k, _ in flips):
            ends = (low.at, self._jets[0, 0]), (high.at, jets[0, 0])
            found = switch_between(self._probe.field, self._probe, *ends, self._jets, low.jets[0, 0], self._span)
            is_first = abs(low.at - self._times[0]) < 1e-9 * self._span  # a state at rest on a switch leaves it at once
            if isinstance(found, Switch):
                move, self._jumps = Crossing(found, high.at, jets[0, 0]), self._jumps + 1
                jets = self._past(found, jets, low.jets - high.jets)
                high = self._sample(high.at, jets)
            elif jumps[:-1].max() > SLIGHT and not is_first:
                refuse(f"the right-hand side jumps at t = {low.at:.6g}, {found}", APART if found is MEETING else _SPLIT)
        elif jumps[:-1].max() > SLIGHT:
            self._require_standing(((low.at, self._jets), (high.at, jets)), True)
        if jumps[0] > SLIGHT:
            self._bounces += 1
            if self._bounces > _MOST_BOUNCES:
                refuse(f"the solution slides along a jump of the right-hand side, from t = {low.at:.6g}", _SLIDING)
        is_spaced = abs(low.at - self._last_crossing) > 1e-4 * self._span and self.count < MOST_STEPS / 2
        if jumps[:-1].max() > SLIGHT or (jumps.max() > SLIGHT and is_spaced):
            self._watch.trust(sites)
        self._last_crossing, self._jacobian = low.at, None
        self._arrive(move or Step(low.at, high.at - low.at, jets[0, 0], is_bridge=True), high.at, jets, high)

    def _past(self, switch: Switch, jets: Array, drop: Array) -> Array:
        """A later switch leaves the old slope in force for longer. Higher rows need only be stirred alike."""
        jets, point = jets.copy(), (self._t, self._jets[0, 0])
        for jet, direction, (slope, *_) in zip(jets, self._probe.directions, drop):
            jet[1:] += slope * switch.speed(self._probe.field, direction, point, jet[1])
        return jets

    def legs(self, may_be_rounding: bool) -> list[Leg] | None:
        """None if the steps come to a halt, as they do when they follow rounding errors."""
        legs, mark = list[Leg](), (0, self._t)
        for output in self._times[1:]:
            limit = np.inf
            while (room := self._sign * (output - self._t)) > 0:
                if may_be_rounding and self.count > mark[0] + 200:
                    if abs(self._t - mark[1]) < 1e-4 * self._span:
                        return None
                    mark = self.count, self._t
                if self.count > MOST_STEPS + 2 * len(legs) or self._width <= _EPSILON * abs(self._t):
                    refuse(f"the sensitivities of this equation need more than {MOST_STEPS} steps", _LONG)
                reach = max(_BRIDGE * self._width, 1e3 * self._grain())
                if limit > reach and room > 1e3 * self._grain():
                    obstacle = self._step(min(room, limit), limit < np.inf)
                    limit = np.inf if obstacle is None else obstacle
                else:
                    self._bridge(4 * reach, output)
                    limit, self.count = np.inf, self.count + 1
            legs.append(self._moves)
            self._moves = []
        return legs


def _depth(slope: Field, times: Array, states: Array, sizes: Array, least: Array) -> Array:
    """A state that has decayed, and that the user's solver still resolves, is followed all the way down."""
    last = np.abs(states[-1])
    has_decayed = (last > 10 * least) & (last < 1e-4 * sizes)
    if has_decayed.any():
        last = np.maximum(last, 1e-3 * np.abs(slope(float(times[-1]), states[-1].copy()) * (times[-1] - times[0])))
    return np.where(has_decayed, np.minimum(last / sizes, 1e-2), 1e-2)


def scaling_for(slope: Field, times: Array, states: Array, limits: Limits) -> Scaling:
    """`states` is roughly the solution at the `times`."""
    widths = np.diff(times)
    if np.any(widths > 0) and np.any(widths < 0):
        refuse("the output times of an equation turn back", "Give them in order.")
    sizes = np.abs(states).max(0)
    sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)
    return Scaling(sizes, _depth(slope, times, states, sizes, limits.least), limits.longest, limits.span)


def wanted_scales(largest: Array, scales: Array, sizes: Array) -> Array:
    """How closely to follow each of the jets, now that its `largest` size is known."""
    least = 1e-5 * sizes * (largest / sizes).max(-1, keepdims=True)
    return np.where(largest > 1e-280, np.maximum(largest, least), scales)


def plan(slope: Field, enclosing: Any, start: Array, times: Array, scaling: Scaling, moves: bool) -> list[Leg]:
    """A leg for each of the `times` after the first. `moves` says that one of them is active.

    The size of each sensitivity is first guessed to be that of its state. The steps are chosen again if it is far less.
    """
    probe, sizes = Probe(slope, enclosing, start, 2), scaling.sizes
    scales, legs = np.broadcast_to(sizes, probe.first_jets(start).shape), list[Leg]()
    with np.errstate(all="ignore"):  # a step that is too long may overflow before it is rejected
        for _ in range(4):
            planner = _Planner(probe, start, times.tolist(), scaling, scales, moves)
            if (found := planner.legs(bool(np.any(scales < 1e-10 * sizes)))) is None:
                break
            legs, wanted = found, wanted_scales(planner.largest, scales, sizes)
            if not np.any(wanted < 1e-3 * scales):
                break
            scales = np.fmin(wanted, scales)
    return legs
