"""Which operations could be run again, or dropped, without anybody noticing."""

from __future__ import annotations

import logging
import operator
import warnings
from collections.abc import Iterator, Sequence

from stadt.ir import types
from stadt.ir.nodes import Block, Call, Effect, Operation, Value
from stadt.ir.traverse import blocks_of, calls_in, defined_in
from stadt.ir.types import Record
from stadt.runtime import contexts, language, marks, packing, shadows

_HARMLESS = (
    language.require_count, language.require_unchanged, contexts.enter_context, contexts.leave_context,
    shadows.new_stack, shadows.push, shadows.pop, marks.checkpoint_this_loop, marks.evaluated, marks.release_segment,
    packing.require_at_least, packing.require_equal_lengths,
)  # fmt: skip
_STORING = {"append", "appendleft", "extend", "insert", "pop", "popleft", "add", "update", "setitem", "setattr"}
_STORING |= {"store_cell", "store_global", "store_attribute", "__setitem__", "clear", "remove"}
_TELLING_METHODS = {"append", "extend", "normal", "standard_normal", "uniform", "random", "integers", "choice"}


def raises(block: Block) -> bool:
    last = block.operations[-1] if block.operations else None
    return isinstance(last, Call) and last.results[0].is_undefined


def is_self_contained(call: Call) -> bool:
    """Whether a call is typed, and changes nothing but the array that it may write to."""
    result = call.results[0]
    if any(map(call.callee.holds, _HARMLESS)) or result.is_undefined:
        return True
    if call.effect is Effect.BUILD:
        return isinstance(result.type, Record)
    if call.effect is Effect.LOOKUP:  # an array out of an index
        is_index = types.is_numeric(result.type) and not types.is_inexact(result.type)
        return call.function is operator.getitem and isinstance(call.arguments[0].type, Record) and is_index
    is_typed = types.is_numeric(result.type) or types.is_inert(result.type) or isinstance(result.type, Record)
    return is_typed and (call.effect.computes or call.effect is Effect.WRITE)


def obstacles(operations: Sequence[Operation]) -> Iterator[Call]:
    """The calls that are not self-contained. On the way to a `raise` anything may run."""
    for operation in operations:
        if isinstance(operation, Call) and not is_self_contained(operation):
            yield operation
        for block in blocks_of(operation):
            yield from () if raises(block) else obstacles(block.operations)


def _package(thing: object) -> str:
    owner = getattr(thing, "__self__", None) or getattr(thing, "__objclass__", thing)
    return str(getattr(owner, "__module__", None) or getattr(owner, "__name__", ""))


def speaks(call: Call) -> bool:
    return call.function is print or call.function is warnings.warn or _package(call.function) == logging.__name__


def draws(call: Call) -> bool:
    used = [
        value.constant if value.is_constant else types.class_of(value.type) for value in (call.callee, *call.arguments)
    ]
    return any(_package(thing).startswith(("numpy.random", "random", "_random")) for thing in used)


def _stores_outside(call: Call, made_here: set[Value]) -> bool:
    if call.function is getattr and call.arguments[1].is_constant:  # a method of something whose class is unknown
        return call.arguments[1].constant in _TELLING_METHODS and call.arguments[0] not in made_here
    stores = call.effect is Effect.MOVE and getattr(call.function, "__name__", None) in _STORING
    return stores and call.arguments[0] not in made_here


def certain_effect(operations: Sequence[Operation]) -> Call | None:
    """A call that prints, draws a random number or changes an object from outside."""
    loads = (call for call in calls_in(operations) if call.function in (language.load_cell, language.load_global))
    made_here = defined_in(operations) - {call.result for call in loads}
    return next((c for c in obstacles(operations) if speaks(c) or draws(c) or _stores_outside(c, made_here)), None)
