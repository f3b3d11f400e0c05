"""Finds the members of each statistic that pandas takes: along an axis, by groups, in windows, or named in a table."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import Expanding, Rolling

from stadt.rules.kinds import Array
from stadt.rules.tables import formulas
from stadt.rules.tables.calls import Call
from stadt.rules.tables.leaves import Tree, flattened, held_by, is_number
from stadt.rules.tables.plans import NOT_FOLLOWED, Plan
from stadt.rules.tables.statistics import (
    RUNNING,
    STATISTICS,
    Recorder,
    Statistic,
    deliver_at,
    deliver_tags,
    evaluated,
    running,
    statistic_of,
)

IS_PANDAS_2 = pd.__version__.startswith("2.")
_OF_RANGES = {"sum": np.sum, "mean": np.mean, "var": np.var, "std": np.std}
_TAKING_NO_SUM = ("first", "last", "count", "size", "nunique", "any", "all")


def as_named(function: Any) -> Any:
    """pandas 2 uses its own method in place of NumPy's function, which for `std` has another `ddof`."""
    is_replaced = IS_PANDAS_2 and getattr(function, "__module__", None) in ("numpy", "builtins")
    name = getattr(function, "__name__", "").removeprefix("nan")
    return name if is_replaced and name in (*STATISTICS.split(), *RUNNING) else function


def _numbers(table: Any) -> Array:
    return flattened([leaf for leaf in Tree(table, by_columns=True).leaves if is_number(leaf)])


def of_table(call: Call) -> Plan:
    options, recorder = call.options(), Recorder(call)
    if not any(recorder.wanted):
        return recorder.plan
    table, axis = recorder.subject, int(options.get("axis") in (1, "columns"))
    if table.ndim == 2 and options.get("numeric_only"):
        table = table.select_dtypes(["number", "bool"], "timedelta")
    array = recorder.plan.probe(table.to_numpy, float)
    statistic = statistic_of(call, call.name, options)
    return recorder.finish_flat(
        recorder.along(statistic, array, axis if np.ndim(recorder.plan.result) else None).ravel()
    )


def of_groups(call: Call, transform: str | None = None) -> Plan:
    """A group is known by its largest tag. Tags rise along a column, so their running maximum is each row's own."""
    options, recorder = call.options(), Recorder(call)
    plan, groups = recorder.plan, recorder.subject
    if not any(recorder.wanted):
        return plan
    if "_groupby" in held_by(groups):  # bins within groups
        return recorder.finish(plan.probe(groups.agg, _recording(recorder, call.name, options)))
    choice = {name: value for name, value in options.items() if name == "numeric_only"}
    probe = plan.probe(groups.transform, "max", **choice) if transform else plan.probe(groups.max, **choice)
    largest = plan.positions(plan.matched(recorder.result, probe, recorder.wanted))
    members, keys = (_numbers(plan.probe(groups.transform, name, numeric_only=True)) for name in ("cummax", "max"))
    is_tag = plan.positions(members) >= 0
    members, keys, count = members[is_tag], plan.positions(keys[is_tag]), plan.count
    if not np.isin(largest[largest >= 0], keys, kind="table").all() or options.get("args"):
        raise call.refusal(NOT_FOLLOWED)
    plan.add_source(evaluated(plan, statistic_of(call, transform or call.name, options), members, keys, count))
    probed = np.where(largest >= 0, plan.tags(count, count)[largest], np.nan)
    return deliver_tags(plan, recorder.result, recorder.wanted, probed)


def _of_ranges(recorder: Recorder, statistic: Statistic) -> Plan:
    """A window that is not in groups has all the tags from its least to its greatest, so they need not be listed."""
    plan, result, wanted, windows = recorder.plan, recorder.result, recorder.wanted, recorder.subject
    first, last = (plan.positions(plan.matched(result, plan.probe(end), wanted)) for end in (windows.min, windows.max))
    places = np.flatnonzero((first >= 0) & ~np.isnan(result.floats(wanted)))
    tags = plan.tags(0, plan.count)
    present = np.flatnonzero(~np.isnan(plan.values(tags)))
    starts, stops = np.searchsorted(present, first[places]), np.searchsorted(present, last[places], side="right")
    counts = stops - starts
    power = {"var": 1.0, "std": 0.5}.get(statistic.name, 0.0)
    factors = (counts / np.where(counts > statistic.ddof, counts - statistic.ddof, 1)) ** power
    ranges = plan.fetched(tags[present]), starts, stops, factors
    found = plan.computed(formulas.ranges_into, len(places), _OF_RANGES[statistic.name], *ranges)
    return deliver_at(plan, result, wanted, found, places)


def of_windows(call: Call) -> Plan:
    statistic, recorder = statistic_of(call, call.name, call.options()), Recorder(call)

    if call.name in _OF_RANGES and type(call.subject) in (Rolling, Expanding):
        return _of_ranges(recorder, statistic)

    def note(window: Array) -> float:
        return recorder.plan.tag_numbered(recorder.record(statistic, window))

    return recorder.finish(recorder.plan.probe(recorder.subject.apply, note, raw=True))


def accumulating(call: Call) -> Plan:
    """A chain is known by its smallest tag. Where constants lie along one, they need tags too."""
    plan, options = Plan(call), {name: v for name, v in call.options().items() if name in ("axis", "numeric_only")}
    tree, result = plan.take_apart(call.subject), plan.run()
    is_mixed = isinstance(call.subject, pd.Series) or options.get("axis") in (1, "columns")
    subject = plan.tagged(tree, lambda leaf: plan.tag(leaf) if is_mixed and is_number(leaf) else leaf)
    wanted = plan.are_new(result.leaves)
    members, chains = (plan.matched(result, plan.probe(f, **options), wanted) for f in (subject.cummax, subject.cummin))
    places = np.flatnonzero(plan.positions(members) >= 0)
    totals, order = running(plan, RUNNING[call.name], members[places], plan.positions(chains[places]))
    return deliver_at(plan, result, wanted, totals, places[order])


def _recording(recorder: Recorder, request: Any, options: dict[str, Any] | None = None) -> Any:
    """The request, with a function that records in place of each statistic that it names."""
    if isinstance(request, dict):
        return {column: _recording(recorder, part) for column, part in request.items()}
    if isinstance(request, list):
        return [_recording(recorder, part) for part in request]
    if isinstance(request, (tuple, pd.NamedAgg)):
        return request[0], _recording(recorder, request[1])
    if (name := as_named(request)) in _TAKING_NO_SUM:
        return name
    if name not in STATISTICS.split():
        raise recorder.plan.call.refusal(
            f"there is no derivative rule for {getattr(name, '__name__', name)!r} in a list of aggregates",
            "Apply it to its column by itself.",
        )

    def note(piece: Any) -> Any:
        members = piece.values  # pandas 2 first tries each element of a Series, and this tells it not to
        has_floats = members.dtype.kind == "f" or (members.dtype == object and all(map(is_number, members)))
        if not has_floats or np.isnan(members := np.array(members, float)).all():
            return getattr(piece, name)()
        return recorder.plan.tag_numbered(recorder.record(statistic, members))

    statistic, note.__name__ = statistic_of(recorder.plan.call, name, options or {}), name
    return note


def aggregating(call: Call) -> Plan:
    """For `agg` with a list, a dict or keywords."""
    recorder, keywords = Recorder(call), dict(call.keywords)
    request = call.args[1] if len(call.args) == 2 else keywords.pop("func", None)
    if len(call.args) > 2 or (request is not None and keywords):
        raise call.refusal(NOT_FOLLOWED)
    args = () if request is None else (_recording(recorder, request),)
    return recorder.finish(recorder.plan.probe(recorder.subject.agg, *args, **_recording(recorder, keywords)))


def pivoting(call: Call) -> Plan:
    if not call.args:
        raise call.refusal(NOT_FOLLOWED, "Pass the table as the first argument, without its keyword.")
    recorder = Recorder(call)
    options = {name: value for name, value in call.options().items() if value is not call.subject}
    if call.is_active(options.get("fill_value")):
        raise call.refusal(NOT_FOLLOWED, "Fill the result with .fillna.")
    options["aggfunc"] = _recording(recorder, options.get("aggfunc", "mean"))
    return recorder.finish(recorder.plan.probe(recorder.subject.pivot_table, **options))
