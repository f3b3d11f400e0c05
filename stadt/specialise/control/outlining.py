"""Makes a region a function of its own, which is dispatched once for the types that it starts with.

Virtual objects are handed over as their parts, so that they are virtual there too. Nothing else can refer to one, so
the region may make one that can change, and hand it back.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from stadt.errors import Location
from stadt.ir import traverse
from stadt.ir.nodes import NONE, Block, Effect, Loop, Value, constant
from stadt.ir.types import Record
from stadt.runtime import language, traps
from stadt.runtime.origins import is_generated, is_ours
from stadt.specialise.builder import PACKED, Contents
from stadt.specialise.context import Context, Environment, Frame, look_up
from stadt.specialise.control import exceptions
from stadt.specialise.heap.layouts import Numbers

_MOST_INPUTS = 100
_FEWEST_ATTEMPTS = 4  # with fewer, dispatching each costs no more than dispatching the region


def reachable(s: Context, values: Iterable[Value]) -> Iterator[Value]:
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

    def open(self, s: Context, args: Sequence[Value]) -> dict[Value, Value]:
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


def _must_stay(s: Context, value: Value, may_fail: bool) -> bool:
    """The loop's results are not visible outside this block, and copies of arrays are checked in one function."""
    found = s.virtuals.get(value)
    if found is None or not found.is_mutable:
        return False
    return (
        may_fail
        or found.owner is not s.scope
        or (found.maker is PACKED and not isinstance(found.layout.items, Numbers))
    )


def _pack(s: Context, values: Sequence[Value], may_fail: bool) -> Transfer:
    s.realise([value for value in reachable(s, values) if _must_stay(s, value, may_fail)])
    if sum(not (value.is_constant or value in s.virtuals) for value in reachable(s, values)) > _MOST_INPUTS:
        s.realise([value for value in reachable(s, values) if value in s.virtuals and s.virtuals[value].is_mutable])
    found = list(reachable(s, values))
    objects = {v: (s.virtuals[v].contents, s.virtuals[v].location) for v in found if _travels_in_parts(s, v)}
    parts = [*values, *(part for contents, _ in objects.values() for part in contents.values)]
    inputs = dict.fromkeys(v for v in parts if not (v in objects or v.is_constant or v.is_undefined))
    return Transfer(tuple(inputs), objects, tuple(value for value in objects if s.virtuals[value].is_mutable))


def _travels_in_parts(s: Context, value: Value) -> bool:
    return value in s.virtuals and not s.virtuals[value].is_real


@dataclass(frozen=True, eq=False)
class Outlined:
    """A loop, a step of it, the rest of a block, or the body of a `try`. Having no plain form, it is dispatched."""

    block: Block
    used: Environment
    transfer: Transfer
    frame: Frame
    location: Location | None
    __name__: str
    splits: int = 0
    _is_code = _holds_only_code = True

    def specialise(self, s: Context, args: Sequence[Value]) -> Value:
        s.outlined, s.frame = None if self.__name__ == "step" else self.block.tag, self.frame
        s.splits = self.splits
        s.location = self.location and s.located(self.location)
        for source, value in zip(self.transfer.inputs, args):
            value.name = None if value.is_constant else source.name
        own = self.transfer.open(s, args)
        environment = {source: own.get(value, value) for source, value in self.used.items()}
        results = s.run(exceptions.speculated(s, self.block), environment)
        return s.record([*results, *(own[value] for value in self.transfer.moved)])


def _outlined(
    s: Context, block: Block, used: Environment, name: str, location: Location | None, splits: int = 0
) -> Outlined:
    transfer = _pack(s, list(used.values()), may_fail=name == "protected")
    return Outlined(block, used, transfer, Frame(s.frame.running, s.frame.call_site), location, name, splits)


def _results(s: Context, returned: Value, count: int) -> list[Value]:
    return [s.emit(operator.getitem, [returned, constant(k)], Effect.LOOKUP) for k in range(count)]


def outline(
    s: Context, block: Block, used: Environment, name: str, location: Location | None, splits: int = 0
) -> list[Value]:
    """What `block` yields. `used` has its free values and its parameters."""
    outlined = _outlined(s, block, used, name, location, splits)
    s.has_outlined |= name != "rest" or not s.splits  # one step of a loop would not repay filling pools
    returned = s.generic(constant(outlined), outlined.transfer.inputs, {})
    for position, value in enumerate(outlined.transfer.moved, len(block.yields)):
        s.receive(value, operator.getitem, [returned, constant(position)])
    return _results(s, returned, len(block.yields))


def is_in_users_code(s: Context) -> bool:
    return s.location is not None and not is_ours(s.location.file) and not is_generated(s.location.file)


def is_worth_outlining(s: Context, block: Block) -> bool:
    """Whether code that has a `try`, or is under one, may be quicker as a transaction."""
    if not s.options.callees_speculate or not s.is_unstaged or s.trusted or not is_in_users_code(s):
        return False
    calls = list(traverse.calls_in(block.operations))
    if any(call.function is language.hand_over for call in calls):
        return False
    attempts = (call.arguments[1] for call in calls if call.function is traps.attempt)
    count = sum(not callee.holds(language.load_global) for callee in attempts)
    return count >= _FEWEST_ATTEMPTS or any(isinstance(op, Loop) for op in traverse.walk(block.operations))


def under_trap(s: Context, trap: Value, block: Block, skipped: Block, environment: Environment) -> list[Value]:
    """What `block` yields, or `skipped` if there was an exception before it, or an interruption."""
    free = traverse.free_in(block)
    location = next((operation.location for operation in block.operations), None)
    outlined = _outlined(s, block, dict(zip(free, look_up(free, environment))), "protected", location)
    returned = s.apply(traps.attempt, trap, outlined, *outlined.transfer.inputs)
    was_skipped = s.apply(operator.is_, returned, NONE)
    return s.branch(was_skipped, lambda: s.run(skipped, environment), lambda: _results(s, returned, len(block.yields)))
