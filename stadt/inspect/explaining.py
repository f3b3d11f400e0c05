"""The report of `explain`: what becomes of each of the user's lines."""

from __future__ import annotations

import linecache
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from stadt.backends.gpu import loading
from stadt.backends.llvm import jit
from stadt.backends.native.partition import Partition
from stadt.backends.native.worth import is_pass
from stadt.driver.settings import Settings
from stadt.errors import Location, StadtError
from stadt.inspect.surveying import Piece, Survey, survey_gradient
from stadt.ir import types
from stadt.ir.listing import Text
from stadt.ir.nodes import Call, Effect, Function, Loop, Operation, Value
from stadt.ir.printer import describe_object
from stadt.ir.traverse import blocks_of, calls_in, walk
from stadt.runtime.ledger import Ledger
from stadt.runtime.origins import is_library, is_ours, users_lines
from stadt.runtime.shadows import push
from stadt.transforms.derivative import Derivative, prepare

Line = tuple[str, int]
_ORDER = (
    "refused",
    "refused if reached",
    "native",
    "not native",
    "calls NumPy",
    "fused",
    "transfer",
    "waits",
    "dispatched",
    "saves",
    "derivative stops",
)
_ONLY_NUMPY = 'backend="numpy" was asked for'
_REST = "Other lines run in NumPy or Python: outside a loop, only a long run of array arithmetic repays compiling."
_ON_GPU = "Other array operations are separate calls of CuPy."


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


def _is_over_segments(loop: Loop) -> bool:
    """A checkpointed loop has become one over its segments, around itself."""
    inner = (other for other in loop.body.operations if isinstance(other, Loop))
    return loop.body.parameters[0].name == "segment" and any(other.location == loop.location for other in inner)


class _Report:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.is_for_gpu = settings, False
        self.obstacle = _ONLY_NUMPY if settings.backend == "numpy" else jit.obstacle()  # to all native code
        self.notes: defaultdict[Line | None, dict[tuple[str, str], None]] = defaultdict(dict)
        self.loops: dict[Line, bool] = {}  # whether every pass over it is native

    def note(self, line: Line | None, kind: str, text: str) -> None:
        self.notes[line][kind, text] = None

    def refusal(self, error: StadtError, kind: str) -> None:
        cause, remedy, location = error.args
        text, line = f"{cause}.\n{remedy}".strip(), _line(location)
        if not any(known == "refused" and note.startswith(f"{cause}.") for known, note in self.notes[line]):
            self.note(line, kind, text)

    def _why_not(self, loop: Loop, partition: Partition | None) -> str:
        if partition is None:
            return "Python launches each iteration's work on the GPU" if self.is_for_gpu else str(self.obstacle)
        calls = list(calls_in([loop]))
        obstacles = [(call, "it has a try or a with") for call in calls if call.function is Ledger.attempt]
        obstacles += partition.eligibility.obstacles(loop)  # type: ignore[arg-type]

        def is_consequence(obstacle: tuple[Operation, str]) -> tuple[bool, bool]:
            is_dispatch = isinstance(obstacle[0], Call) and obstacle[0].function in (Ledger.attempt, Ledger.call)
            return obstacle[1] == partition.eligibility.OTHER_PASS, not is_dispatch

        found, reason = min(obstacles, key=is_consequence, default=(loop, "it is too short to gain"))
        line = _line(found.location)
        return f"{reason} (line {line[1]})" if line and line != _line(loop.location) else reason

    def _loops(self, function: Function, partition: Partition | None) -> None:
        loops = [loop for loop in walk(function.body.operations) if isinstance(loop, Loop)]
        segmented = {inner for loop in filter(_is_over_segments, loops) for inner in walk(loop.body.operations)}
        for loop in (loop for loop in loops if loop.location and not is_ours(loop.location.file)):
            if (line := _line(loop.location)) is None or line[0] != loop.location.file:  # type: ignore[union-attr]
                continue
            saved = _describe_saved(list(_saved_by(loop))) or "nothing"
            if _is_over_segments(loop):
                if loop.body.mirrors is None:
                    self.note(line, "saves", f"{saved} for each segment, which the reverse pass runs again")
                continue
            is_native = partition is not None and loop in partition.run_of
            if not is_native and self.loops.get(line, True):
                self.note(line, "not native", self._why_not(loop, partition))
            self.loops[line] = is_native and self.loops.get(line, True)
            if loop.body.mirrors is None and loop not in segmented:
                self.note(line, "saves", f"{saved} in each iteration")

    def _kernels(self, piece: Piece, partition: Partition) -> None:
        function, arithmetic = piece.stages.optimised, _lines_of_array_arithmetic(piece.stages.specialised)
        for call in filter(partition.run_of.__contains__, calls_in(function.body.operations)):
            line = _line(call.location) or _line(piece.caller)
            if partition.eligibility.is_lowered(call):
                if line in arithmetic and types.shape_of(call.results[0].type):
                    self.note(line, "native", "its array operations, fused with those around them")
            elif call.effect in (Effect.PURE, Effect.WRITE) and types.is_numeric(call.arguments[0].type):
                name = describe_object(call.function).rpartition(".")[2]
                self.note(line, "calls NumPy", name)

    def add(self, piece: Piece) -> None:
        function = piece.stages.optimised
        if loading.is_for_gpu(function, self.settings.backend):
            return self._for_gpu(piece)
        insists = self.settings.backend == "native"
        if self.obstacle and insists and Partition(function, insists).runs:
            self.refusal(jit.refusal(self.obstacle), "refused")
        partition = None if self.obstacle else Partition(function, insists)
        self._loops(function, partition)
        if partition is not None:
            self._kernels(piece, partition)
        return None

    def _for_gpu(self, piece: Piece) -> None:
        self.is_for_gpu, program = True, loading.program_for(piece.stages.optimised, self.settings.backend)
        self._loops(piece.stages.optimised, None)
        for call in filter(is_pass, calls_in([call for fused in program.fused for call in fused.task.run])):
            if line := _line(call.location) or _line(piece.caller):
                self.note(line, "fused", "in CUDA kernels, with the operations around it")
        for crossing in program.crossings:
            self.note(_line(crossing.location) or _line(piece.caller), crossing.kind, crossing.text)

    def _summary(self, name: str) -> str:
        counts = Counter(kind.removesuffix(" if reached") for notes in self.notes.values() for kind, _ in notes)
        native = f"{sum(self.loops.values())} of {_counted(len(self.loops), 'loop')} native"
        dispatched = f"{_counted(counts['dispatched'], 'line')} dispatched"
        return f"{name}: {native if self.loops else 'no loops'}, {_counted(counts['refused'], 'refusal')}, {dispatched}"

    def text(self, name: str, is_complete: bool) -> str:
        for loop in (loop for loop, is_native in self.loops.items() if is_native):
            self.note(loop, "native", "this loop, forward and backward")
        parts = [self._summary(name)]
        parts += [] if is_complete else ["A refusal ended the run, so later calls were judged by their types alone."]
        for line in sorted(filter(self.notes.get, self.notes), key=lambda line: line or ("", 0)):
            parts += ["", f"{line[0]}:{line[1]}: {linecache.getline(*line).strip()}" if line else "elsewhere:"]
            for kind, text in _in_order(list(self.notes[line])):
                parts.append(f"    {kind}: {text}".replace("\n", "\n        "))
        rest = f"Nothing is native: {self.obstacle}." if self.obstacle else _REST
        return "\n".join([*parts, "", _ON_GPU if self.is_for_gpu else rest]) + "\n"


def _in_order(notes: list[tuple[str, str]]) -> list[tuple[str, str]]:
    called = [text for kind, text in notes if kind == "calls NumPy"]
    notes = [note for note in notes if note[0] != "calls NumPy"]
    notes += [("calls NumPy", f"for {', '.join(called)}, from native code")] if called else []
    return sorted(notes, key=lambda note: _ORDER.index(note[0]))


def _lines_of_array_arithmetic(function: Function) -> set[Line | None]:
    """Those outside loops, as the user wrote them: the transform adds allocations to many other lines."""
    looped = set(calls_in([loop for loop in walk(function.body.operations) if isinstance(loop, Loop)]))
    return {
        _line(call.location)
        for call in calls_in(function.body.operations)
        if call not in looped and call.effect is Effect.PURE and types.shape_of(call.results[0].type)
        if any(types.shape_of(value.type) for value in call.arguments)
    }


def _written_up(survey: Survey, settings: Settings, name: str) -> str:
    found = _Report(settings)
    for refusal in survey.refusals:
        found.refusal(refusal, "refused")
    for refusal in survey.foreseen:
        found.refusal(refusal, "refused if reached")
    for piece in survey.pieces:
        found.add(piece)
    for stop in survey.stops:
        found.note(_line(stop.location), "derivative stops", f"at {stop.title}, whose result counts as constant")
    for location, how in survey.dispatched.items():
        if not is_library(location.file):
            found.note(_line(location), "dispatched", how)
    return found.text(name, survey.is_complete)


def report(derivative: Derivative, args: tuple[Any, ...], keywords: dict[str, Any]) -> Text:
    function, settings = derivative._target, derivative._settings
    _, values, names, trees = prepare(derivative, args, keywords)
    survey = survey_gradient(function, trees, values, names, derivative._has_aux, settings)
    return Text(_written_up(survey, settings, getattr(function, "__name__", type(function).__name__)))
