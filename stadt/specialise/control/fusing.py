"""Runs a generator in place, with the body of the loop that reads it at each `yield`."""

from __future__ import annotations

from dataclasses import dataclass
from types import CellType

from stadt.errors import Location
from stadt.ir.nodes import Value
from stadt.ir.types import Instance
from stadt.runtime import language
from stadt.specialise.builder import Contents
from stadt.specialise.calls import inlining
from stadt.specialise.context import Context, Frame
from stadt.specialise.control.carrying import Body
from stadt.specialise.control.iterators import Stream
from stadt.specialise.control.unrolling import Purpose
from stadt.specialise.heap.containers import handles


@dataclass(frozen=True)
class Consumer:
    """A loop that waits for items. Its carried values are in a virtual object, which the generator's loops carry."""

    body: Body
    carried: Value
    purpose: Purpose
    context: tuple[Location | None, Frame]


def fuse(s: Context, stream: Stream, carried: list[Value], body: Body, purpose: Purpose) -> list[Value] | None:
    """The loop's results, or None if the arguments do not fit the generator."""
    holder = s.virtual(language.make_cell, Instance(CellType), carried)
    s.consumers.append(Consumer(body, holder, purpose, (s.location, s.frame)))
    ran = inlining.inline(s, *stream, always=True, fused=True)
    s.consumers.pop()
    return None if ran is None else s.virtuals[holder].parts


@handles(language.hand_over)
def _hand_over(s: Context, item: Value) -> Value:
    consumer: Consumer = s.consumers.pop()
    own = s.location, s.frame
    s.location, s.frame = consumer.context
    stop, *carried = consumer.body(item, list(s.virtuals[consumer.carried].parts))
    s.hold(consumer.carried, Contents(language.make_cell, tuple(carried), {}))
    s.location, s.frame = own
    s.consumers.append(consumer)
    return stop
