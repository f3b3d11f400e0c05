"""Hands virtual objects to an outlined loop as their parts, so that they are virtual there too.

Nothing else can refer to a virtual object. So the loop may make one that can change, and hand it back.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stadt.errors import Location
from stadt.ir.nodes import Value
from stadt.ir.types import Record
from stadt.specialise.builder import PACKED, Contents
from stadt.specialise.heap.layouts import Numbers

if TYPE_CHECKING:
    from stadt.specialise.specialiser import Specialiser

_MOST_INPUTS = 100


def reachable(s: Specialiser, values: Iterable[Value]) -> Iterator[Value]:
    """The values, and all that they hold as virtual objects."""
    pending = list(dict.fromkeys(values))
    seen = set(pending)
    for value in pending:
        yield value
        found = s.virtuals.get(value)
        new = dict.fromkeys(part for part in (found.contents.values if found else ()) if part not in seen)
        seen.update(new)
        pending += new


@dataclass(frozen=True)
class Transfer:
    """In terms of the sender's values. `moved` are those that the receiver must hand back."""

    inputs: tuple[Value, ...]
    objects: dict[Value, tuple[Contents, Location | None]]
    moved: tuple[Value, ...]

    def open(self, s: Specialiser, args: Sequence[Value]) -> dict[Value, Value]:
        """The receiver's value for each of the sender's."""
        own = dict(zip(self.inputs, args))
        own |= {value: s.virtual(self.objects[value][0].maker, value.type) for value in self.moved}

        def rebuilt(value: Value) -> Value:
            if value in self.objects and value not in own:
                contents = self.objects[value][0]
                contents = contents.with_values([*map(rebuilt, contents.values)])
                if isinstance(value.type, Record):
                    own[value] = s.record(contents.parts, value.type.cls)
                else:
                    own[value] = s.virtual(contents.maker, value.type, contents.parts, contents.entries)
            return own.get(value, value)

        for value, (contents, location) in self.objects.items():
            if value in self.moved:
                s.hold(own[value], contents.with_values([*map(rebuilt, contents.values)]))
            s.virtuals[rebuilt(value)].location = location
        return own


def _must_stay(s: Specialiser, value: Value) -> bool:
    """The loop's results are not visible outside this block, and copies of arrays are checked in one function."""
    found = s.virtuals.get(value)
    if found is None or not found.is_mutable:
        return False
    return found.owner is not s.scope or (found.maker is PACKED and not isinstance(found.layout.items, Numbers))


def pack(s: Specialiser, values: Sequence[Value]) -> Transfer:
    s.realise([value for value in reachable(s, values) if _must_stay(s, value)])
    if sum(not (value.is_constant or value in s.virtuals) for value in reachable(s, values)) > _MOST_INPUTS:
        s.realise([value for value in reachable(s, values) if value in s.virtuals and s.virtuals[value].is_mutable])
    found = list(reachable(s, values))
    objects = {v: (s.virtuals[v].contents, s.virtuals[v].location) for v in found if _travels_in_parts(s, v)}
    parts = [*values, *(part for contents, _ in objects.values() for part in contents.values)]
    inputs = dict.fromkeys(v for v in parts if not (v in objects or v.is_constant or v.is_undefined))
    return Transfer(tuple(inputs), objects, tuple(value for value in objects if s.virtuals[value].is_mutable))


def _travels_in_parts(s: Specialiser, value: Value) -> bool:
    return value in s.virtuals and not s.virtuals[value].is_real
