"""Whether a function that cannot be staged may at least be run once for each direction.

That is so if all that it calls is known to compute and nothing else, and all that it changes is its own.
The usual case is a loop that appends to a list.
"""

from __future__ import annotations

import operator
import types as python_types
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stadt import rules
from stadt.analysis.effects import draws, obstacles, speaks
from stadt.analysis.flow import pushed_for
from stadt.ir import types
from stadt.ir.nodes import TRUE, Call, Effect, Operation, Value
from stadt.ir.traverse import calls_in, merges, walk
from stadt.ir.types import UNKNOWN, Type
from stadt.rules import objects
from stadt.rules.kinds import can_have_rule
from stadt.rules.standard.deferred import plainly
from stadt.runtime import language
from stadt.runtime.origins import is_library
from stadt.specialise.builder import Keywords as NamedValues
from stadt.specialise.builder import Scope
from stadt.specialise.calls import inlining
from stadt.specialise.calls.custom_rules import may_have_custom_rule
from stadt.specialise.context import Options
from stadt.specialise.heap.locations import Heap
from stadt.specialise.specialiser import Specialiser
from stadt.transforms.transformed import Keywords, Recipe

_MOST_OPERATIONS = 10_000
_NEW_CONTAINERS = {list, tuple, dict, sorted, list.copy, dict.copy, iter, zip, enumerate, reversed}
_ARITHMETIC = {*objects.BINARY_METHODS, operator.neg, operator.lt, operator.le, operator.gt, operator.ge, operator.eq}
_READING = {
    *_NEW_CONTAINERS, *_ARITHMETIC, operator.ne, operator.not_, operator.getitem, getattr, abs, bool, float, int, len,
    max, min, sum, range, isinstance, type, dict.get, dict.keys, dict.values, dict.items, language.unpack,
}  # fmt: skip
# These change their first argument, and nothing else.
_CHANGING = {
    *objects.AUGMENTED, operator.setitem, list.append, list.extend, list.pop, list.insert, language.advance, next,
}  # fmt: skip
_WRITING_NAMES = {"at", "copyto", "fill", "fill_diagonal", "nan_to_num", "place", "put", "put_along_axis", "putmask"}
_READING_METHODS = {"astype", "copy", "dot", "flatten", "max", "mean", "min", "ravel", "reshape", "sum", "transpose"}


class _UnchangingHeap(Heap):
    """Assumes what it is used to prove."""

    forgotten = property(lambda self: frozenset(), lambda self, value: None)


class _Scanner(Specialiser):
    """It reads every function that it can."""

    def __init__(self, options: Options) -> None:
        super().__init__(replace(options, inline=True, outline=False))
        self.heap = _UnchangingHeap(self, self.witnesses)

    def generic(self, callee: Value, args: Sequence[Value], keywords: NamedValues, type_: Type = UNKNOWN) -> Value:
        made, witness = self.made_by(callee, language.make_function), self.witnesses.of(callee)
        found = witness.value if witness and not rules.has_rule(witness.value) else None
        code = (
            made.parts[0].constant if made else found.__code__ if isinstance(found, python_types.FunctionType) else None
        )
        is_read = code is not None and code not in self.frame.running and not is_library(code.co_filename)
        if is_read and self.emitted < _MOST_OPERATIONS and not may_have_custom_rule(self, callee):
            return inlining.inline(self, callee, args, keywords, always=True) or super().generic(callee, args, keywords)
        return super().generic(callee, args, keywords, type_)


def _only_computes(s: Specialiser, call: Call) -> bool:
    function, source = call.function, s.definitions.get(call.callee)
    if any(name == "out" or name.startswith("overwrite") for name in call.keywords):
        return False
    if source is not None and source.function is getattr and source.arguments[1].is_constant:
        return source.arguments[1].constant in _READING_METHODS
    if not can_have_rule(function) or function in _READING:
        return can_have_rule(function)
    if isinstance(function, np.ufunc):
        return len(call.positional) == function.nin
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    calls_back = any(callable(v.constant) and not isinstance(v.constant, type) for v in call.arguments if v.is_constant)
    calls_back |= any(types.class_of(value.type) is python_types.FunctionType for value in call.arguments)
    is_known = package in ("numpy", "math") and rules.has_rule(function) and function.__name__ not in _WRITING_NAMES
    return is_known and not calls_back


def _changed(s: Specialiser, operations: Sequence[Operation]) -> list[Value] | None:
    """What the operations may change, or None if that is not known."""
    changed = [call.arguments[0] for call in calls_in(operations) if call.effect is Effect.WRITE]
    for call in obstacles(operations):
        if speaks(call) or draws(call) or call.function is plainly:
            return None
        if can_have_rule(call.function) and call.function in _CHANGING:
            changed.append(call.arguments[0])
        elif call.effect in (Effect.MOVE, Effect.UNKNOWN) and not _only_computes(s, call):
            return None
    return changed


def _is_new(call: Call) -> bool:
    if call.effect in (Effect.PURE, Effect.BUILD):
        return True
    function = call.function if can_have_rule(call.function) else None
    is_own_iterator = function is iter and types.class_of(call.arguments[0].type) in (list, tuple, np.ndarray)
    makes = function in _ARITHMETIC or isinstance(function, np.ufunc) or function in (np.array, np.zeros, np.zeros_like)
    return is_own_iterator or makes or function in (list, dict, list.copy, dict.copy)


def _are_own(values: list[Value], operations: Sequence[Operation]) -> bool:
    sources: dict[Value, Sequence[Value]] = dict(pushed_for(operations))
    for operation in walk(operations):
        sources.update(merges(operation))
    made, seen = {call.results[0]: call for call in calls_in(operations)}, set[Value]()
    while values:
        value = values.pop()
        if value in seen or value.is_constant or value.is_undefined or isinstance(value.type, types.Scalar):
            continue
        seen.add(value)
        call = made.get(value)
        if value in sources:
            values += sources[value]
        elif call and (
            call.effect in (Effect.VIEW, Effect.MAYBE_VIEW) or any(map(call.callee.holds, objects.AUGMENTED))
        ):
            values.append(call.arguments[0])
        elif call is None or not _is_new(call):
            return False
    return True


@dataclass(frozen=True)
class IsRepeatable(Recipe):
    """The call is not made. It gives True if it could be made many times, and nobody could tell."""

    specialiser = _Scanner

    def run(self, function: Any, args: tuple[Any, ...], keywords: Keywords) -> Any:
        return False

    def stage(self, s: Specialiser, function: Value, args: Sequence[Value], keywords: NamedValues) -> Value | None:
        if not isinstance(s, _Scanner):
            return None
        with s.inside(Scope()) as scope:
            s.realise([s.call(function, args, keywords)])
        changed = _changed(s, scope.operations)
        return TRUE if changed is not None and _are_own(changed, scope.operations) else None
