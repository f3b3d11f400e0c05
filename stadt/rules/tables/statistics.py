"""Statistics of groups of numbers. The library chooses the members, by its axes, keys, bins or windows.

It is given a `Recorder` in place of the statistic, which notes the tags of each group and answers with a new tag.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt.rules.kinds import Array
from stadt.rules.tables import formulas
from stadt.rules.tables.calls import Call
from stadt.rules.tables.leaves import Tree
from stadt.rules.tables.plans import NOT_FOLLOWED, Plan

STATISTICS = "sum mean prod product min max median quantile var std sem"
RUNNING = {"cumsum": operator.add, "cumprod": operator.mul, "cummax": np.maximum, "cummin": np.minimum}


@dataclass(frozen=True)
class Statistic:
    name: str
    ddof: float = 1
    level: float = 0.5  # of a quantile


def statistic_of(call: Call, name: str, options: dict[str, Any], ddof: int = 1) -> Statistic:
    level = options.get("q", 0.5)
    is_linear = options.get("interpolation", "linear") == "linear" and options.get("method", "single") in (
        "single",
        "linear",
    )
    if np.ndim(level) or not is_linear or call.is_active(level) or options.get("out") is not None:
        raise call.refusal(NOT_FOLLOWED)
    return Statistic(name, options.get("ddof", ddof), level)


def _quantile_weights(values: Array, groups: Array, counts: Array, level: float) -> Array:
    order = np.lexsort((values, groups))
    ranks = np.empty(len(order))
    ranks[order] = np.arange(len(order)) - (np.cumsum(counts) - counts)[groups[order]]
    return np.maximum(1 - np.abs(ranks - level * (counts[groups] - 1)), 0.0)


def _extreme_weights(values: Array, groups: Array, size: int) -> Array:
    """Ties share the derivative equally, as in NumPy's rule."""
    largest = np.full(size, -np.inf)
    np.maximum.at(largest, groups, values)
    is_largest = values == largest[groups]
    return is_largest / np.bincount(groups, is_largest, size)[groups]


def _spread(plan: Plan, statistic: Statistic, members: Array, groups: Array, counts: Array) -> Array:
    divisors = np.where(counts > statistic.ddof, counts - statistic.ddof, 1.0)
    sizes = np.maximum(counts, 1.0)
    options = groups, sizes, divisors * sizes if statistic.name == "sem" else divisors
    variances = plan.computed(formulas.variances_into, len(counts), plan.fetched(members), *options)
    if statistic.name == "var":
        return variances
    values, example = plan.values(members), np.zeros(len(counts))
    example[groups] = values
    varying = np.flatnonzero(np.bincount(groups, values != example[groups], len(counts)))  # elsewhere the slope is 0
    return plan.computed(formulas.roots_into, len(counts), variances, varying)


def running(plan: Plan, function: Any, members: Array, chains: Array) -> tuple[Array, Array]:
    """`function` accumulated along each chain, with the members in an order that puts the chains end to end."""
    order = np.argsort(chains, kind="stable")
    is_first = np.diff(chains[order], prepend=-1) != 0
    return plan.computed(formulas.running_into, len(order), function, plan.fetched(members[order]), is_first), order


def _products(plan: Plan, members: Array, groups: Array, counts: Array) -> Array:
    totals, _ = running(plan, operator.mul, members, groups)
    places = np.flatnonzero(counts)
    return plan.computed(formulas.gather_into, len(counts), places, totals, np.cumsum(counts)[places] - 1)


def evaluated(plan: Plan, statistic: Statistic, members: Array, groups: Array, size: int) -> Array:
    """The statistic of each of `size` groups. `members` are tags and constants, and those that are NaN are skipped."""
    if not (is_present := ~np.isnan(members)).all():
        members, groups = members[is_present], groups[is_present]
    counts = np.bincount(groups, minlength=size)
    match statistic.name:
        case "var" | "std" | "sem":
            return _spread(plan, statistic, members, groups, counts)
        case "prod" | "product":
            return _products(plan, members, groups, counts)
        case "sum":
            weights = np.ones(len(groups))
        case "mean":
            weights = 1 / counts[groups]
        case "min" | "max":
            weights = _extreme_weights(plan.values(members) * (1 if statistic.name == "max" else -1), groups, size)
        case _:
            weights = _quantile_weights(plan.values(members), groups, counts, statistic.level)
    if not (is_used := weights != 0).all():
        members, groups, weights = members[is_used], groups[is_used], weights[is_used]
    return plan.computed(formulas.sums_into, size, plan.fetched(members), groups, weights)


def deliver_tags(plan: Plan, result: Tree, wanted: list[bool], probed: Array) -> Plan:
    """Where `probed` has no tag, the result is constant, whatever it is."""
    values = result.floats(wanted)
    probed = np.where(np.isnan(values), np.nan, probed)
    return plan.deliver(result, wanted, plan.fetched(probed), plan.positions(probed) >= 0)


def deliver_at(plan: Plan, result: Tree, wanted: list[bool], computed: Array, places: Array) -> Plan:
    """The `computed` numbers are those at these `places` in the result, and the rest are constant."""
    probed = np.full(len(result.floats(wanted)), np.nan)
    probed[places] = plan.tags(plan.count, len(places))
    plan.add_source(computed)
    return deliver_tags(plan, result, wanted, probed)


class Recorder:
    """For one call, whose subject it tags."""

    def __init__(self, call: Call) -> None:
        self.plan = Plan(call)
        tree = self.plan.take_apart(call.subject)
        self.result = self.plan.run()
        self.wanted = self.plan.are_new(self.result.leaves)
        self.subject = self.plan.tagged(tree)
        self._count = 0
        self._records: dict[Statistic, list[tuple[int, int, Array]]] = {}  # the first group, how many, and the members

    def record(self, statistic: Statistic, members: Array, count: int = 1) -> int:
        """The members are those of `count` groups of one size. Returns the number of the first one's tag."""
        self._records.setdefault(statistic, []).append((self._count, count, members))
        self._count += count
        return self.plan.count + self._count - count

    def along(self, statistic: Statistic, array: Array, axis: Any = None) -> Array:
        """Stands in for a reduction of NumPy's."""
        axes = tuple(range(array.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        rows = np.moveaxis(np.asarray(array, float), axes, range(-len(axes), 0))
        shape = rows.shape[: rows.ndim - len(axes)]
        return self.plan.tags(self.record(statistic, rows.ravel(), math.prod(shape)), math.prod(shape)).reshape(shape)

    def finish(self, probe: Any) -> Plan:
        """`probe` is the library's result, with the recorder's tags."""
        return self.finish_flat(self.plan.matched(self.result, probe, self.wanted))

    def finish_flat(self, probed: Array) -> Plan:
        plan, out, is_moving = self.plan, self.plan.new(np.zeros(self._count)), np.zeros(self._count, bool)
        for statistic, records in self._records.items():
            firsts, counts, parts = zip(*records)
            members, lengths = np.concatenate(parts), np.array([*map(len, parts)])
            places = np.repeat(firsts - np.cumsum(counts) + counts, counts) + np.arange(sum(counts))
            groups = np.repeat(np.arange(len(places)), np.repeat(lengths // np.maximum(counts, 1), counts))
            is_moving[places[groups[plan.positions(members) >= 0]]] = True
            found = evaluated(plan, statistic, members, groups, len(places))
            if len(self._records) == 1:
                out = found
            else:
                plan.formulas.append((formulas.gather_into, out, places, found, np.arange(len(places))))
        first = plan.count
        plan.add_source(out)
        groups = plan.positions(probed) - first
        is_constant = (groups >= 0) & ~np.append(is_moving, False)[np.maximum(groups, -1)]
        return deliver_tags(plan, self.result, self.wanted, np.where(is_constant, np.nan, probed))
