"""Finds the steps that may test for sameness, though nothing shows which outcome means a hit.

Such a hit cannot be turned into a miss, so it is refused if the step guards a cache and its two sides agree.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from stadt.errors import Location
from stadt.frontend.caches.comparisons import Comparison, difference, is_coarse
from stadt.frontend.caches.flow import INEQUALITIES, Flow, Step
from stadt.frontend.caches.guards import Guard
from stadt.ir.nodes import Value
from stadt.runtime.caches.marks import LOOSEST, Verdict

_MATCHING = frozenset({
    "isin", "in1d", "setdiff1d", "setxor1d", "intersect1d", "union1d", "nonzero", "flatnonzero", "set", "count",
    "issubset", "issuperset", "isdisjoint", "startswith", "endswith", "bisect_left", "assert_allclose", "assert_equal",
    "assert_almost_equal", "assert_approx_equal", "assert_array_almost_equal", "assert_array_equal",
})  # fmt: skip


class Suspicion(Guard):
    def verdict(self, lines: Sequence[Location]) -> Verdict:
        found = super().verdict(lines)
        return found if found in (Verdict.NO_CACHE, Verdict.UP_TO_CALLERS) else Verdict.UNSURE


def _number(flow: Flow, value: Value) -> float | None:
    """Of a constant, or of a difference of two."""
    if (step := flow.steps.get(value)) and step.name == "sub" and step.is_syntax:
        first, second = (_number(flow, part) for part in step.args)
        return None if first is None or second is None else first - second
    return value.constant if value.is_constant and isinstance(value.constant, (int, float)) else None


def _has_a_tight_bound(flow: Flow, size: Value, bound: Value) -> bool:
    """As a distance has near 0, or a likeness near 1. A plain difference or ratio is only ordered by one."""
    limit, step = _number(flow, bound), flow.steps.get(flow.plain(size))
    if limit is None or step is None or not 0 < min(abs(limit), abs(1 - limit)) <= LOOSEST:
        return False
    is_ratio = step.name == "truediv" and all(len(flow.places_in(part)) < 2 for part in step.operands)
    differences = [part for part in flow.history(size) if part in flow.steps and flow.steps[part].name == "sub"]
    return not is_ratio and not (len(differences) == 1 and difference(flow, size, False))


def _may_match(flow: Flow, step: Step) -> bool:
    if not (step.is_syntax and step.name in INEQUALITIES):
        return step.name in _MATCHING
    makers = (flow.steps.get(flow.plain(part)) for part in step.args)
    are_sets = all(maker and maker.name in ("set", "frozenset") for maker in makers)
    return are_sets or _has_a_tight_bound(flow, *step.args) or _has_a_tight_bound(flow, *step.args[::-1])


def _added_before_counting(flow: Flow, step: Step) -> Sequence[Value]:
    """The set and the key, where a set's length tells whether the key was new."""
    counted = flow.place(step.args[0]) if step.name == "len" and step.args else None
    for adding in flow.steps.values() if counted else ():
        is_earlier = adding.name == "add" and flow.order[adding.call] < flow.order[step.call]
        if is_earlier and adding.receiver and len(adding.args) == 1 and flow.place(adding.receiver) == counted:
            return adding.operands
    return ()


def _names(flow: Flow, values: Iterable[Value]) -> set[str]:
    return {place.name for value in values for place in flow.places_in(value)}


def suspects(flow: Flow, tests: Collection[Comparison]) -> Iterator[Comparison]:
    """Apart from those whose sides one of the known `tests` compares."""
    for step in flow.steps.values():
        operands = step.operands if _may_match(flow, step) else _added_before_counting(flow, step)
        history = [part for operand in operands for part in flow.history(operand)]
        sides = {flow.number(part): part for part in history if flow.place(part) and flow.is_visible(part, step.call)}
        if len(sides) == 2 and not any(is_coarse(flow, operand) for operand in operands):
            first, second = sides.values()
            near = (test for test in tests if test.step.call.result in history or any(map(flow.place, test.sides)))
            if not any(_names(flow, (first, second)) <= _names(flow, test.sides) for test in near):
                yield Comparison(step, 0, (first, second))
