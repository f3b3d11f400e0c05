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
from stadt.driver.dispatch import Dispatcher
from stadt.driver.gradient import can_compile, compile_gradient, inputs_of
from stadt.driver.settings import Settings
from stadt.driver.triage import untouched
from stadt.errors import Location, StadtError, locate
from stadt.ir.nodes import Value
from stadt.runtime.contexts import leave_contexts_of
from stadt.runtime.ledger import Ledger, Target, is_inexact
from stadt.runtime.memory import fresh
from stadt.runtime.origins import attribute_to_user, chain_of, users_lines
from stadt.runtime.shadows import require_real_scalar


@dataclass(frozen=True)
class Piece:
    """A compiled function. A dispatched one has the line that first called it."""

    stages: Stages
    active: tuple[Value, ...]
    caller: Location | None = None


@dataclass
class Survey:
    pieces: list[Piece] = field(default_factory=list)
    refusals: list[StadtError] = field(default_factory=list)
    dispatched: set[tuple[str, int]] = field(default_factory=set)  # lines of the user's
    is_complete: bool = True


def _calling_line() -> Location | None:
    frames = (Location(f.f_code.co_filename, line, f.f_code.co_name) for f, line in traceback.walk_stack(None))
    for frame in frames:
        if frame.file == __file__ and frame.function == "_run":
            break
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


class _Surveyor(Dispatcher):
    def __init__(self, settings: Settings, survey: Survey) -> None:
        super().__init__(True, settings)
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
        if target is not untouched(tuple(keywords), True) and (line := _calling_line()):
            self.survey.dispatched.add((line.file, line.line))
        return target

    def load(self, stages: Stages, active: Sequence[Value]) -> Target:
        self.survey.pieces.append(Piece(stages, tuple(active), _calling_line()))
        return compiler.load(stages.optimised, replace(self.settings, backend="numpy"))


def _run(function: Any, run: Callable[[], object], survey: Survey) -> None:
    try:
        run()
    except StadtError as refusal:
        leave_contexts_of(refusal)
        attribute_to_user(refusal, location_of(function))
        survey.refusals.append(refusal)
        survey.is_complete = False


def survey_gradient(
    function: Any, trees: Trees, values: Sequence[Any], names: Sequence[str], has_aux: bool, settings: Settings
) -> Survey:
    """Only a gradient that dispatches is run, since its callees depend on what it meets."""
    survey = Survey()
    ledger, leaves = _Surveyor(settings, survey).new_ledger(), [fresh(leaf) for leaf in trees.leaves]
    trees = replace(trees, fixed=[copy.copy(part) if hasattr(part, "dtype") else part for part in trees.fixed])
    if can_compile(trees):
        gradient = compile_gradient(function, trees, values, names, has_aux, settings)
        survey.pieces.append(Piece(gradient.stages, gradient.stages.specialised.body.parameters[: len(leaves)]))
        inputs = inputs_of(function, trees, leaves, values)
        if gradient.uses_ledger:
            adjoint = compiler.load(gradient.stages.optimised, replace(settings, backend="numpy"))
            _run(function, lambda: adjoint(ledger, *(inputs[position] for position in gradient.inputs)), survey)
        return survey

    def through_ledger() -> None:
        arguments, count = put_together(trees, leaves, values), len(values) - len(names)
        value, _ = ledger.call(function, *arguments[:count], **dict(zip(names, arguments[count:])))
        require_real_scalar(value[0] if has_aux else value)

    for leaf in leaves:
        ledger.activate(leaf)
    _run(function, through_ledger, survey)
    return survey
