"""Collects what `explain` reports on: every function that one gradient call compiles, and every refusal."""

from __future__ import annotations

import copy
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stadt.driver import compiler
from stadt.driver.arguments import Trees, location_of, put_together
from stadt.driver.compiler import Stages
from stadt.driver.dispatch import Dispatcher, RuleDispatcher
from stadt.driver.gradient import Gradient, can_compile, compile_gradient, inputs_of
from stadt.driver.settings import Settings
from stadt.driver.triage import untouched
from stadt.errors import Location, StadtError, locate
from stadt.inspect.refusals import Foresight, Stop, stop_at, written_refusals
from stadt.ir import types
from stadt.ir.nodes import Value
from stadt.ir.printer import describe_type
from stadt.runtime.introspection import is_instance
from stadt.runtime.ledger import Ledger, Target, is_inexact
from stadt.runtime.memory import fresh
from stadt.runtime.origins import chain_of, is_generated, origin_of, users_lines
from stadt.runtime.shadows import require_real_scalar
from stadt.specialise.control.outlining import Outlined
from stadt.specialise.inference import run_quietly, samples_of
from stadt.transforms.reporting import report

_EACH_CALL = "its types are found at run time, at a few microseconds a call"
_OUTLINED = {
    "loop": "the loop as a whole, once, for the types that it starts with",
    "step": "the body of the loop, once for each item",
    "rest": "the rest of the block, each time that it is reached",
    "protected": "what is under try or with, as a whole",
}


@dataclass(frozen=True)
class Piece:
    """A compiled function. A dispatched one has the line that first called it."""

    stages: Stages
    active: tuple[Value, ...]
    caller: Location | None = None


@dataclass
class Survey:
    pieces: list[Piece] = field(default_factory=list)
    refusals: list[StadtError] = field(default_factory=list)  # that the run met
    foreseen: list[StadtError] = field(default_factory=list)  # that would be met if their lines were reached
    stops: list[Stop] = field(default_factory=list)
    dispatched: dict[Location, str] = field(default_factory=dict)  # how, by the user's line
    is_complete: bool = True


def _calling_line(is_direct: bool = False) -> Location | None:
    """With `is_direct`, a line in one of stadt's rules stands for itself, and not for the user's that called it."""
    frames = (Location(f.f_code.co_filename, line, f.f_code.co_name) for f, line in traceback.walk_stack(None))
    for frame in frames:
        if frame.file == __file__ and frame.function == "_run":
            break
        if is_direct and is_generated(frame.file):
            return origin_of(frame) or frame
        if lines := users_lines(frame):
            return chain_of(lines)
    return None


def _passed_over(names: tuple[str, ...]) -> Target:
    """A refused call runs plainly, and its result counts as active, so that later refusals are found too."""

    def target(ledger: Ledger, *arguments: Any) -> Any:
        value, pullback = untouched(names, True)(ledger, *arguments)
        for part in value if isinstance(value, (tuple, list)) else [value]:
            if is_inexact(part):
                ledger.activate(part)
        return value, pullback

    return target


class _Compiler(Dispatcher):
    """Keeps what it compiles. That runs in NumPy, since one run would not repay a kernel."""

    def __init__(self, settings: Settings, pieces: list[Piece]) -> None:
        super().__init__(True, settings)
        self.pieces = pieces

    def load(self, stages: Stages, active: Sequence[Value]) -> Target:
        self.pieces.append(Piece(stages, tuple(active), _calling_line()))
        return compiler.load(stages.optimised, replace(self.settings, backend="numpy"))

    def ledger_with(self, rules: RuleDispatcher) -> Ledger:
        ledger = self.new_ledger()
        ledger.dispatcher = rules
        return ledger


class _Surveyor(RuleDispatcher):
    def __init__(self, dispatcher: Dispatcher, survey: Survey) -> None:
        super().__init__(dispatcher, False)
        self.survey = survey

    def __call__(
        self, ledger: Ledger, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], trapped: bool
    ) -> Target:
        try:
            target = super().__call__(ledger, function, args, keywords, trapped)
        except StadtError as refusal:
            locate(refusal, _calling_line())
            self.survey.refusals.append(refusal)
            return _passed_over(tuple(keywords))
        if target is untouched(tuple(keywords), True):
            if any(map(ledger.is_active, args)) and _gives_numbers(function, args, keywords):
                self.survey.stops += filter(None, [stop_at(function, _calling_line(is_direct=True))])
        elif line := _calling_line():
            how = _OUTLINED[function.__name__] if is_instance(function, Outlined) else _EACH_CALL
            self.survey.dispatched.setdefault(replace(line, caller=None), how)
        return target


def _gives_numbers(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    """A comparison loses no derivative that anybody expects. Only a constant function is run, and that is pure."""
    result = run_quietly(function, args, keywords) if stop_at(function, None) else None
    return bool(types.kinds_of(types.type_of(result)) - {"b"})


def _run(function: Any, run: Callable[[], object], survey: Survey) -> None:
    try:
        run()
    except StadtError as refusal:
        report(refusal, function)
        survey.refusals.append(refusal)
        survey.is_complete = False


def _foresee(piece: Piece, settings: Settings, survey: Survey) -> None:
    function = piece.stages.specialised
    foresight = Foresight(function, piece.active, is_dispatched=piece.caller is not None)
    silent = _Compiler(settings, [])
    refusals = [
        *written_refusals(function.body),
        *foresight.missing_rules(silent.ledger_with(RuleDispatcher(silent, False))),
    ]
    survey.foreseen += [StadtError(e._cause, e._remedy, _seen_from(piece, e._location)) for e in refusals]
    survey.stops += [replace(stop, location=_seen_from(piece, stop.location)) for stop in foresight.stops()]


def _seen_from(piece: Piece, location: Location | None) -> Location | None:
    return location.called_from(piece.caller) if location else piece.caller


def _entry(gradient: Gradient, trees: Trees) -> Piece:
    return Piece(gradient.stages, gradient.stages.specialised.body.parameters[: len(trees.leaves)])


def _check_result(gradient: Gradient, where: Location | None, survey: Survey) -> None:
    type_ = gradient.stages.specialised.body.yields[0].type
    try:
        for sample in samples_of(type_):
            require_real_scalar(sample)
    except StadtError as refusal:
        cause = f"a gradient needs a real scalar result, but the function returns {describe_type(type_)}"
        survey.refusals.append(StadtError(cause, refusal.args[1], where))


def survey_gradient(
    function: Any, trees: Trees, values: Sequence[Any], names: Sequence[str], has_aux: bool, settings: Settings
) -> Survey:
    """Only a gradient that dispatches is run, since its callees depend on what it meets."""
    survey, leaves = Survey(), [fresh(leaf) for leaf in trees.leaves]
    dispatcher = _Compiler(settings, survey.pieces)
    ledger = dispatcher.ledger_with(_Surveyor(dispatcher, survey))
    trees = replace(trees, fixed=[copy.copy(part) if hasattr(part, "dtype") else part for part in trees.fixed])

    def compile_with(chosen: Settings) -> Gradient:
        with compiler.compiling:  # not around the run, which may wait for threads that compile or fork
            return compile_gradient(function, trees, values, names, has_aux, chosen)

    def through_ledger() -> None:
        for leaf in leaves:
            ledger.activate(leaf)
        arguments, count = put_together(trees, leaves, values), len(values) - len(names)
        value, _ = ledger.call(function, *arguments[:count], **dict(zip(names, arguments[count:])))
        require_real_scalar(value[0] if has_aux else value)

    if not can_compile(trees):
        _run(function, through_ledger, survey)
    else:
        gradient = compile_with(settings)
        survey.pieces.append(_entry(gradient, trees))
        if gradient.transaction or any(written_refusals(gradient.stages.specialised.body)):
            whole = compile_with(replace(settings, passes_refusals=True))
            _foresee(_entry(whole, trees), settings, survey)
        if gradient.uses_ledger and not gradient.transaction:
            inputs = inputs_of(function, trees, leaves, values)
            adjoint = compiler.load(gradient.stages.optimised, replace(settings, backend="numpy"))
            _run(function, lambda: adjoint(ledger, *(inputs[position] for position in gradient.inputs)), survey)
        else:
            _check_result(gradient, location_of(function), survey)
    with compiler.compiling:
        for piece in survey.pieces:
            _foresee(piece, settings, survey)
    return survey
