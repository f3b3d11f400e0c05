"""Which code could gain from pools, going by how it is typed without them."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Sequence
from types import FunctionType

from stadt.analysis.effects import is_self_contained, speaks
from stadt.ir.nodes import Call, Effect, Loop, Operation
from stadt.ir.traverse import is_one_of, walk
from stadt.rules import has_rule
from stadt.runtime.origins import is_generated, is_library, is_ours
from stadt.specialise.context import Context
from stadt.specialise.speculation import calls_on_usual_paths

_MOST_UNROLLED = 100  # iterations; more take seconds to compile
_ON_OBJECTS = (Effect.BUILD, Effect.MOVE, Effect.LOOKUP, Effect.UNKNOWN)


def _is_installed(call: Call) -> bool:
    function = call.function
    if call.effect is not Effect.UNKNOWN or not isinstance(function, FunctionType) or has_rule(function):
        return False
    file, package = function.__code__.co_filename, str(function.__module__).partition(".")[0]
    return is_library(file) and not is_ours(file) and package not in sys.stdlib_module_names


def has_lasting_effect(operations: Sequence[Operation]) -> bool:
    """Whether a call here would keep a function from being a transaction, however much were known of its objects."""
    calls = (call for call in calls_on_usual_paths(operations) if call.function is not warnings.warn)
    return any(speaks(call) or _is_installed(call) for call in calls)


def works_on_objects(operations: Sequence[Operation]) -> bool:
    return any(call.effect in _ON_OBJECTS and not is_self_contained(call) for call in calls_on_usual_paths(operations))


def loops_on_objects(operations: Sequence[Operation]) -> list[Loop]:
    """Those that the user's lines run."""

    def is_users(loop: Loop) -> bool:
        files = (step.file for step in (loop.location.chain() if loop.location else ()))
        return not all(is_ours(file) or is_generated(file) for file in files)

    return [op for op in walk(operations) if isinstance(op, Loop) and is_users(op) and works_on_objects([op])]


def is_worth_trying(s: Context, operations: Sequence[Operation]) -> bool:
    makes_cache = any(is_one_of(c, (functools.lru_cache, functools.cache)) for c in calls_on_usual_paths(operations))
    repeats = (
        s.unrolled > _MOST_UNROLLED or s.has_outlined or s.recursive or makes_cache or loops_on_objects(operations)
    )
    return bool(repeats) and not has_lasting_effect(operations)
