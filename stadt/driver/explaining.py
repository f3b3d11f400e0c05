"""The report of `explain`: what becomes of each of the user's lines."""

from __future__ import annotations

import linecache
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from stadt import rules
from stadt.analysis.activity import Activity
from stadt.analysis.aliases import Aliases
from stadt.backends.native.partition import Partition
from stadt.driver import compiler
from stadt.driver.derivative import Derivative, prepare
from stadt.driver.settings import Settings
from stadt.driver.surveying import Piece, survey_gradient
from stadt.errors import Location, StadtError
from stadt.ir import types
from stadt.ir.nodes import Call, Effect, Function, Loop, Operation, Value
from stadt.ir.printer import describe_object
from stadt.ir.traverse import blocks_of, calls_in, walk
from stadt.rules.kinds import Constant
from stadt.runtime.language import refuse
from stadt.runtime.origins import is_library, is_ours, users_lines
from stadt.runtime.shadows import push

Line = tuple[str, int]
_STOPPERS = ("stop_gradient", "sign")  # rules that mean to give a constant
_ORDER = ("refused", "native", "not native", "calls NumPy", "dispatched", "saves", "derivative stops")


def _line(location: Location | None) -> Line | None:
    """The innermost line of the user's own, or else of a library's."""
    lines = users_lines(location)
    found = next((line for line in lines if not is_library(line.file)), lines[0] if lines else None)
    return (found.file, found.line) if found else None


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _describe_saved(values: list[Value]) -> str:
    ranks = Counter(len(value.type.shape) for value in values if isinstance(value.type, types.Array))
    numbers = sum(isinstance(value.type, types.Scalar) for value in values)
    others = sum(not types.is_numeric(value.type) and not types.is_inert(value.type) for value in values)
    counts = [
        *((ranks[rank], f"{rank}-d array") for rank in sorted(ranks, reverse=True)),
        (numbers, "number"),
        (others, "object"),
    ]
    names = list(
        dict.fromkeys(value.name for value in values if value.name not in (None, "_") and types.is_numeric(value.type))
    )
    return ", ".join(_counted(*pair) for pair in counts if pair[0]) + f" ({', '.join(map(str, names))})" * bool(names)


def _saved_by(operation: Operation) -> Iterator[Value]:
    """In one iteration, apart from inner loops."""
    for inner in (inner for block in blocks_of(operation) for inner in block.operations):
        if isinstance(inner, Call) and inner.function is push:
            yield from inner.arguments[1:]
        elif not isinstance(inner, Loop):
            yield from _saved_by(inner)


class _Report:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.notes: defaultdict[Line | None, dict[tuple[str, str], None]] = defaultdict(dict)
        self.loops: dict[Line, bool] = {}  # whether every pass over it is native

    def note(self, line: Line | None, kind: str, text: str) -> None:
        self.notes[line][kind, text] = None

    def refusal(self, error: StadtError) -> None:
        cause, remedy, location = error.args
        self.note(_line(location), "refused", f"{cause}. {remedy}".strip())

    def _why_not(self, loop: Loop, partition: Partition | None) -> str:
        if partition is None:
            return 'backend="numpy" was asked for'
        obstacles = list(partition.eligibility.obstacles(loop))
        found, reason = min(obstacles, key=lambda pair: pair[1] == partition.eligibility.OTHER_PASS, default=(loop, ""))
        line = _line(found.location)
        return (
            f"{reason} (line {line[1]})"
            if line and line != _line(loop.location)
            else reason or "it is too short to gain"
        )

    def _loops(self, function: Function, partition: Partition | None) -> None:
        loops = [loop for loop in walk(function.body.operations) if isinstance(loop, Loop)]
        for loop in (loop for loop in loops if loop.location and not is_ours(loop.location.file)):
            if (line := _line(loop.location)) is None or line[0] != loop.location.file:  # type: ignore[union-attr]
                continue
            is_native = partition is not None and loop in partition.run_of
            if not is_native and self.loops.get(line, True):
                self.note(line, "not native", self._why_not(loop, partition))
            self.loops[line] = is_native and self.loops.get(line, True)
            if loop.body.mirrors is None:
                self.note(line, "saves", f"{_describe_saved(list(_saved_by(loop))) or 'nothing'} in each iteration")

    def _kernels(self, function: Function, partition: Partition, caller: Line | None) -> None:
        looped = {
            call for loop in walk(function.body.operations) if isinstance(loop, Loop) for call in calls_in([loop])
        }
        for call in calls_in(function.body.operations):
            line = _line(call.location) or caller
            if call in partition.run_of and not partition.eligibility.is_lowered(call):
                if call.effect in (Effect.PURE, Effect.WRITE) and types.is_numeric(call.arguments[0].type):
                    self.note(
                        line,
                        "calls NumPy",
                        f"for {describe_object(call.function).rpartition('.')[2]}, from native code",
                    )
            elif call in partition.run_of and call not in looped and types.shape_of(call.results[0].type):
                self.note(line, "native", "its array operations, fused with those around them")

    def _stops(self, piece: Piece, caller: Line | None) -> None:
        function = piece.stages.specialised
        activity = Activity(
            function, Aliases(function, () if piece.caller else piece.active), piece.active, bool(piece.caller)
        )
        for call in calls_in(function.body.operations):
            line, rule = _line(call.location) or caller, rules.primitive_for(call.function)
            if call.function is refuse and all(value.is_constant for value in call.arguments):
                self.note(line, "refused", ". ".join(value.constant for value in call.arguments))
            is_number = bool(types.kinds_of(call.results[0].type) - {"b"})
            is_lost = isinstance(rule, Constant) and rule.reads_values and is_number
            if is_lost and _is_users_own(call) and any(activity.is_active(value, call) for value in call.arguments):
                self.note(line, "derivative stops", f"at {_title(call)}, whose result counts as constant")

    def add(self, piece: Piece) -> None:
        function, caller = piece.stages.optimised, _line(piece.caller)
        partition = None if self.settings.backend == "numpy" else Partition(function, self.settings.backend == "native")
        self._loops(function, partition)
        self._stops(piece, caller)
        if partition is not None:
            self._kernels(function, partition, caller)

    def text(self, name: str, is_complete: bool) -> str:
        for loop in (loop for loop, is_native in self.loops.items() if is_native):
            self.note(loop, "native", "this loop, forward and backward")
        counts = Counter(kind for notes in self.notes.values() for kind, _ in notes)
        totals = [_counted(counts["refused"], "refusal"), f"{_counted(counts['dispatched'], 'line')} dispatched"]
        parts = [
            f"{name}: {sum(self.loops.values())} of {_counted(len(self.loops), 'loop')} native, {', '.join(totals)}"
        ]
        parts += [] if is_complete else ["A refusal ended the run, so callees after it were not looked into."]
        for line in sorted(self.notes, key=lambda line: line or ("", 0)):
            parts += ["", f"{line[0]}:{line[1]}: {linecache.getline(*line).strip()}" if line else "elsewhere:"]
            parts += [
                f"    {kind}: {text}" for kind, text in sorted(self.notes[line], key=lambda n: _ORDER.index(n[0]))
            ]
        return "\n".join(parts) + "\n"


def _is_users_own(call: Call) -> bool:
    """Rules use constant functions for indices and masks, which lose no derivative."""
    return (
        call.location is None
        or not is_ours(call.location.file)
        or any(link.function in _STOPPERS for link in call.location.chain())
    )


def _title(call: Call) -> str:
    links = [link.function for link in call.location.chain() if link.function in _STOPPERS] if call.location else []
    return links[0] if links else describe_object(call.function).rpartition(".")[2]


def report(derivative: Derivative, args: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    function, settings = derivative._target, derivative._settings
    _, values, names, trees = prepare(derivative, args, keywords)
    with compiler.compiling:
        survey = survey_gradient(function, trees, values, names, derivative._has_aux, settings)
    found = _Report(settings)
    for refusal in survey.refusals:
        found.refusal(refusal)
    for piece in survey.pieces:
        found.add(piece)
    for file, number in survey.dispatched:
        if not is_library(file):
            found.note((file, number), "dispatched", "compiled when it is reached, for the types that it has then")
    return found.text(getattr(function, "__name__", type(function).__name__), survey.is_complete)
