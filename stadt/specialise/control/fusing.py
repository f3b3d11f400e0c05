"""Runs a generator in place, with the body of the loop that reads it at each `yield`."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CellType, CodeType

from stadt.errors import Location
from stadt.ir import traverse
from stadt.ir.nodes import FALSE, NONE, Block, Call, If, Loop, Value, constant
from stadt.ir.types import Instance
from stadt.runtime import language
from stadt.runtime.pools.forms import Misfit
from stadt.specialise.builder import Contents
from stadt.specialise.calls import inlining
from stadt.specialise.context import Context, Frame
from stadt.specialise.control.carrying import Body
from stadt.specialise.control.iterators import Stream, code_of
from stadt.specialise.control.unrolling import Purpose
from stadt.specialise.heap.containers import handles
from stadt.specialise.pools import filling, records


@dataclass(frozen=True)
class Consumer:
    """A loop that waits for items. Its values are in cells, which the generator's loops carry and a recursion pools."""

    body: Body
    carried: list[Value]
    has_stopped: Value | None  # kept only where generators may relay to it
    purpose: Purpose
    context: tuple[Location | None, Frame]
    generators: list[CodeType | None] = field(default_factory=list)  # those that are running for it


def _cell(s: Context, value: Value, name: str) -> Value:
    cell = s.virtual(language.make_cell, Instance(CellType), [value])
    cell.name = name
    return cell


def _load(s: Context, cell: Value) -> Value:
    if cell in s.virtuals:
        return s.virtuals[cell].parts[0]
    return records.get(s, cell, filling.CONTENTS, lambda: constant(language.MISSING))  # as `max` begins with


def _store(s: Context, cell: Value, value: Value) -> None:
    if cell in s.virtuals:
        s.hold(cell, Contents(language.make_cell, (value,), {}))
    elif not s.scope.raised:
        records.put(s, cell, filling.CONTENTS, value)


def _run(s: Context, stream: Stream) -> bool:
    """Whether the arguments fit. A recursion has one copy of its consumer's body, so it can serve no other."""
    running, code = s.consumers[-1].generators, code_of(s, stream[0])
    if s.is_pooling and code in s.pools.recursions and code not in running:
        raise Misfit
    running.append(code)
    ran = inlining.inline(s, *stream, always=True, fused=True)
    running.pop()
    return ran is not None


def fuse(s: Context, stream: Stream, carried: list[Value], body: Body, purpose: Purpose) -> list[Value] | None:
    """The loop's results, or None if the arguments do not fit the generator."""
    cells = [_cell(s, value, f"carried{k}") for k, value in enumerate(carried)]
    has_stopped = _cell(s, FALSE, "stopped") if s.is_pooling else None
    s.consumers.append(Consumer(body, cells, has_stopped, purpose, (s.location, s.frame)))
    has_run = _run(s, stream)
    s.consumers.pop()
    return [_load(s, cell) for cell in cells] if has_run else None


def is_relay(loop: Loop) -> bool:
    """Whether a generator's loop only yields each item, as `yield from` does."""
    match loop.body:
        case Block((item, result, _), (Call() as handing, Call(), If() as test), (stop, *_)):
            ends = test.then.yields[-1].holds(True) and test.otherwise.yields[-1].holds(False)
            is_passed = handing.function is language.hand_over and handing.arguments == (item,)
            is_plain = len([*traverse.calls_in([loop])]) == 2 and traverse.use_counts(loop.body)[item] == 1
            return is_passed and is_plain and ends and stop is test.results[-1] and test.otherwise.yields[0] is result
    return False


def relay(s: Context, stream: Stream, carried: list[Value], body: Body) -> list[Value] | None:
    """The results of a loop that `is_relay`. Its generator yields straight to the consumer, and so may be recursive."""
    consumer: Consumer = s.consumers[-1]
    if consumer.has_stopped is None or not _run(s, stream):
        return None
    stop = _load(s, consumer.has_stopped)
    s.consumers.append(Consumer(lambda *_: [stop], [], None, consumer.purpose, consumer.context))
    _, *results = body(NONE, carried)  # with nothing handed over, to learn whether to return
    s.consumers.pop()
    return results


@handles(language.hand_over)
def _hand_over(s: Context, item: Value) -> Value:
    consumer: Consumer = s.consumers.pop()
    own = s.location, s.frame
    s.location, s.frame = consumer.context
    stop, *carried = consumer.body(item, [_load(s, cell) for cell in consumer.carried])
    for cell, value in zip(consumer.carried, carried):
        _store(s, cell, value)
    if consumer.has_stopped is not None and not stop.holds(False):
        _store(s, consumer.has_stopped, stop)
    s.location, s.frame = own
    s.consumers.append(consumer)
    return stop
