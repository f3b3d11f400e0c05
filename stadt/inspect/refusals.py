"""What a typed function would refuse, and where it loses a derivative, read from its IR without running it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stadt import rules
from stadt.analysis.activity import ALWAYS, Activity
from stadt.analysis.aliases import Aliases
from stadt.errors import Location, StadtError, locate
from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Function, Value
from stadt.ir.printer import describe_object
from stadt.ir.traverse import blocks_of, calls_in
from stadt.rules.kinds import Constant, can_have_rule
from stadt.runtime.language import refuse
from stadt.runtime.ledger import Ledger
from stadt.runtime.memory import fresh
from stadt.runtime.origins import is_ours
from stadt.specialise.inference import samples_of

_STOPPERS = ("stop_gradient", "sign")  # rules that mean to give a constant
_TITLES = {"detached": "stop_gradient"}


@dataclass(frozen=True)
class Stop:
    """A call whose result counts as constant, though it is given a differentiated value."""

    title: str
    location: Location | None


def stop_at(function: Any, location: Location | None) -> Stop | None:
    rule = rules.primitive_for(function) if can_have_rule(function) else None
    if not isinstance(rule, Constant) or not rule.reads_values:
        return None
    stopper = next((link.function for link in location.chain() if link.function in _STOPPERS), "") if location else ""
    if location and is_ours(location.file) and not stopper:  # a rule's own indices and masks lose nothing
        return None
    title = stopper or describe_object(function).rpartition(".")[2]
    return Stop(_TITLES.get(title, title), location)


def written_refusals(block: Block, is_checked_by_rule: bool = False) -> Iterator[StadtError]:
    """Those in a branch of a rule are its checks of the data, which need not ever fail."""
    for operation in block.operations:
        if isinstance(operation, Call) and operation.function is refuse and not is_checked_by_rule:
            cause, remedy = (value.constant if value.is_constant else "" for value in operation.arguments)
            yield from [StadtError(cause, remedy, operation.location)] if cause else []
        for inner in blocks_of(operation):
            yield from written_refusals(inner, operation.location is None or is_ours(operation.location.file))


def _unshared(sample: Any) -> Any:
    """The ledger knows numbers by identity, and samples are reused."""
    if type(sample) is tuple:
        return tuple(map(_unshared, sample))
    return fresh(sample) if isinstance(sample, (float, complex, np.inexact, np.ndarray)) else sample


class Foresight:
    def __init__(self, function: Function, active: Collection[Value], is_dispatched: bool) -> None:
        self.calls = list(calls_in(function.body.operations))
        self.activity = Activity(function, Aliases(function, () if is_dispatched else active), active, is_dispatched)

    def _is_active(self, value: Value, call: Call) -> bool:
        return ALWAYS in self.activity.sources(value, call)

    def stops(self) -> Iterator[Stop]:
        texts = set[Value]()  # that spell out a differentiated number
        for call in self.calls:
            is_given_one = any(value in texts or self._is_active(value, call) for value in call.arguments)
            if not is_given_one:
                continue
            if types.class_of(call.result.type) is str:
                texts.add(call.result)
            elif call.function in (float, complex) and call.arguments[0] in texts:
                yield Stop(f"{call.function.__name__} of a string", call.location)
            elif types.kinds_of(call.result.type) - {"b"} and (stop := stop_at(call.function, call.location)):
                yield stop

    def missing_rules(self, ledger: Ledger) -> Iterator[StadtError]:
        """The dispatcher is asked about each call of a known function, on samples of its arguments' types."""
        for call in self.calls:
            samples = [samples_of(value.type) for value in call.arguments]
            if call.effect is not Effect.UNKNOWN or not call.callee.is_constant or not all(samples):
                continue
            args = [found[0] if v.is_constant else _unshared(found[0]) for v, found in zip(call.arguments, samples)]
            for value, sample in zip(call.arguments, args):
                if self._is_active(value, call):
                    ledger.activate(sample)
            count = len(call.positional)
            try:
                ledger.target(call.function, tuple(args[:count]), dict(zip(call.keywords, args[count:])), False)
            except StadtError as refusal:
                locate(refusal, call.location)
                yield refusal
