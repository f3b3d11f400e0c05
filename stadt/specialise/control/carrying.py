"""Specialises a loop's body until the types that it yields are those that it took.

The fields of a virtual object that the body changes are carried like variables.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stadt.errors import Location
from stadt.ir import types
from stadt.ir.nodes import NONE, TRUE, UNDEFINED, Block, Loop, Value, constant
from stadt.ir.types import UNKNOWN, Array, Const, Dimension, Record, Type, Unknown
from stadt.runtime.pools.forms import Misfit
from stadt.specialise import sizes
from stadt.specialise.builder import Contents, Scope
from stadt.specialise.context import Context
from stadt.specialise.control import branches
from stadt.specialise.heap import layouts
from stadt.specialise.pools import choices
from stadt.specialise.pools.state import Parts

Body = Callable[[Value, list[Value]], list[Value]]  # from the item and the carried values to stop and carried
_MOST_ROUNDS = 10
_NEAR_ZERO = [Const(start) for start in range(-2, 5)]


@dataclass
class _Round:
    """One try at the body."""

    gives_up: bool
    leaves: list[tuple[_Slot, Value]] = field(default_factory=list)
    yields: dict[_Slot, Value] = field(default_factory=dict)
    clashes: Collection[Value] = ()
    successors: dict[Value, Location | None] = field(default_factory=dict)
    changed: bool = False
    conflicts: bool = False  # something known at both ends of the body had no common type or form


@dataclass(eq=False)
class _Slot:
    """One carried value. A tuple is carried as its items for as long as the body yields one like it."""

    initial: Value
    type: Type
    parts: list[_Slot] | None
    is_same: bool  # the body has so far yielded the initial value itself
    own_sizes: set[Dimension] = field(default_factory=set)
    numbers: _Numbers | None = None  # if it is carried as a choice, or as a reference to a row

    @staticmethod
    def of(s: Context, value: Value, is_field: bool = False) -> _Slot:
        parts = branches.record_parts(s, value)
        type_ = types.widen(value.type) if types.is_numeric(value.type) else value.type
        may_stay = is_field or not types.is_numeric(type_) or type_ == types.BOOL
        slots = None if parts is None else [_Slot.of(s, part, is_field) for part in parts]
        return _Slot(value, type_, slots, may_stay and (is_field or parts is None))

    def enter(self, s: Context, leaves: list[tuple[_Slot, Value]]) -> Value:
        if self.is_same:
            return self.initial
        if self.numbers:
            return self.numbers.enter(s, leaves)
        if self.parts is not None and isinstance(self.type, Record):
            return s.record([part.enter(s, leaves) for part in self.parts], self.type.cls)
        value = Value(self.type)
        if not (value.is_constant or value.is_undefined):
            leaves.append((self, value))
        return value

    def absorb(self, s: Context, value: Value, round_: _Round) -> None:
        """Widen to admit `value`."""
        if self.is_same:
            if value is self.initial or value.is_undefined or (value.is_constant and value.type == self.initial.type):
                return
            self.is_same, round_.changed = False, True
        if self.numbers:
            return self.numbers.absorb(s, value, round_)
        if self.parts is not None:
            parts = [UNDEFINED] * len(self.parts) if value.is_undefined else branches.record_parts(s, value)
            if parts is not None and isinstance(types.join(self.type, value.type), Record):
                for slot, part in zip(self.parts, parts):
                    slot.absorb(s, part, round_)
                return
            self.parts, round_.changed = None, True
        if (
            choices.needs_parts(s, Value(self.type), value)
            and not (types.is_numeric(self.type) and types.is_numeric(value.type))  # for which peeling is better
            and choices.take_apart(s, value)
            and (numbers := _Numbers.of(s, self.initial))
        ):
            self.numbers, round_.changed = numbers, True
            return numbers.absorb(s, value, round_)
        round_.yields[self] = value
        joined = self._joined(value.type)
        if joined != self.type:
            round_.changed = True
            is_known = isinstance(types.widen(value.type), _DATA) or value in round_.clashes
            round_.conflicts |= isinstance(joined, Unknown) and is_known
            self.type = UNKNOWN if round_.gives_up else joined

    def _joined(self, arriving: Type) -> Type:
        joined = types.join(self.type, arriving)
        if not (isinstance(joined, Array) and isinstance(self.type, Array)):
            return joined
        pairs = zip(self.type.shape, joined.shape)
        shape = tuple(
            old if old in self.own_sizes and types.is_wide(old) == types.is_wide(new) else new for old, new in pairs
        )
        self.own_sizes |= {new for old, new in zip(self.type.shape, shape) if old != new}
        return Array(joined.dtype, shape)


@dataclass
class _Numbers:
    """A slot for each number of each option that a variable has had."""

    options: dict[Hashable, Any]
    slots: dict[Hashable, _Slot]

    @staticmethod
    def of(s: Context, value: Value) -> _Numbers | None:
        parts = choices.take_apart(s, value)
        if parts is None:
            return None
        return _Numbers(parts.options, {key: _Slot.of(s, part, True) for key, part in parts.values.items()})

    def enter(self, s: Context, leaves: list[tuple[_Slot, Value]]) -> Value:
        return choices.put_together(
            s, Parts(self.options, {k: slot.enter(s, leaves) for k, slot in self.slots.items()})
        )

    def absorb(self, s: Context, value: Value, round_: _Round) -> None:
        parts = choices.take_apart(s, value, choices.references_in(self.options))
        if parts is None:
            raise Misfit
        round_.changed |= not parts.options.keys() <= self.options.keys()
        self.options = choices.joined_options(s, self.options, parts.options)
        for key in {**self.slots, **parts.values}:
            if key not in self.slots:
                self.slots[key] = _Slot.of(s, UNDEFINED, True)
            self.slots[key].absorb(s, parts.values.get(key, UNDEFINED), round_)


_DATA = (types.Scalar, Array, Record)


class _Succession:
    """A variable that each iteration gives a new object of one form, which is carried as its fields."""

    def __init__(self, s: Context, value: Value) -> None:
        self.type, self.site = value.type, s.virtuals[value].location
        self.start = s.retire(value)
        self.slots = [_Slot.of(s, part, is_field=True) for part in self.start.values]

    @staticmethod
    def fits(s: Context, value: Value) -> bool:
        found = s.virtuals.get(value)
        if (
            found is None
            or found.owner is not s.scope
            or value in s.extended
            or s.has_pools
            or not branches.is_flat(s, found)
        ):
            return False
        return bool(found.contents.values) and layouts.may_copy(s, found.location)

    def made(self, s: Context, fields: Sequence[Value]) -> Value:
        contents = self.start.with_values(fields)
        value = s.virtual(contents.maker, self.type, contents.parts, contents.entries)
        s.virtuals[value].location = self.site
        return value

    def enter(self, s: Context, leaves: list[tuple[_Slot, Value]]) -> Value:
        value = self.made(s, [slot.enter(s, leaves) for slot in self.slots])
        s.carried_objects.add(value)
        return value

    def absorb(self, s: Context, value: Value, round_: _Round) -> None:
        found = s.virtuals.get(value)
        is_new = found is not None and found.owner not in s.scopes and value not in round_.successors
        if found and is_new and found.contents.has_form_of(self.start):
            round_.successors[value] = self.site
            for slot, part in zip(self.slots, found.contents.values):
                slot.absorb(s, part, round_)
        elif not value.is_undefined:
            s.copies.failed.add(self.site)


class _State:
    """All that one loop carries."""

    def __init__(self, s: Context, carried: Sequence[Value]) -> None:
        self.s = s
        self.variables: list[_Slot | _Succession] = [
            _Succession(s, value) if carried.count(value) == 1 and _Succession.fits(s, value) else _Slot.of(s, value)
            for value in carried
        ]
        self.objects: dict[Value, tuple[Contents, list[_Slot]]] = {}
        self.filled: list[Value] = []  # packed lists that no iteration leaves empty
        self.reserved: dict[Value, int | None] = {}  # for how many items an iteration each packed list has room
        self.misfits: list[Value] = []  # objects whose form changes, which must be real

    def enter(self, leaves: list[tuple[_Slot, Value]]) -> list[Value]:
        s = self.s
        self.objects = {value: known for value, known in self.objects.items() if value in s.virtuals}
        for value, (start, slots) in self.objects.items():
            s.hold(value, start.with_values([slot.enter(s, leaves) for slot in slots]))
        return [slot.enter(s, leaves) for slot in self.variables]

    def absorb(self, outputs: Sequence[Value], ends: dict[Value, Contents], round_: _Round) -> None:
        for slot, value in zip(self.variables, outputs):
            slot.absorb(self.s, value, round_)
        for value, end in ends.items():
            if value in self.objects or value in self.s.virtuals:
                self._absorb_object(value, end, round_)
            else:  # a variable has just given it a row
                round_.changed = True

    def _absorb_object(self, value: Value, end: Contents, round_: _Round) -> None:
        s = self.s
        start = self.objects[value][0] if value in self.objects else s.virtuals[value].contents
        was_packed = start.layout is not None
        if not start.has_form_of(end):
            layout = layouts.common(s, value, start, end)
            if layout is None:
                round_.changed = True
                round_.conflicts |= types.class_of(value.type) is not list  # whose length would not settle
                self.misfits.append(value)
                return
            if layout != start.layout:
                start, round_.changed = layouts.packed(s, value, s.virtuals[value].contents, layout), True
                self.objects.pop(value, None)
                self.reserved.pop(value, None)
        if value not in self.objects:
            self.objects[value] = start, [_Slot.of(s, part, is_field=True) for part in start.values]
        # Buffers that the body has only just made, for as many items, say nothing of whether it changes them.
        is_repacked = start.layout is not None and not was_packed and start.parts[0].type == end.parts[0].type
        if len(start.values) == len(end.values) and not is_repacked:
            for slot, part in zip(self.objects[value][1], end.values):
                slot.absorb(s, part, round_)

    def reserve(self, appends: dict[Value, int | None], steps: Value | None, round_: _Round) -> None:
        """Make room beforehand in each list that every one of these `steps` adds to."""
        s = self.s
        for value, (start, slots) in self.objects.items():
            if value not in s.virtuals:
                continue
            each = appends.get(value) if steps is not None and not round_.gives_up else None
            if each == self.reserved.get(value):
                continue
            self.reserved[value], round_.changed = each, True
            if each:
                roomy = layouts.with_room_for(s, start, s.apply(operator.mul, each, s.apply(len, steps)))
                pairs = zip(slots, start.values, roomy.values)
                self.objects[value] = roomy, [slot if a is b else _Slot.of(s, b, True) for slot, a, b in pairs]

    def roomy(self) -> list[Value]:
        starts = (start for value, (start, _) in self.objects.items() if self.reserved.get(value))
        return [buffer for start in starts for buffer in start.layout.items.counted(start.parts[1:])]

    def ends_of(self, scope: Scope) -> dict[Value, Contents]:
        """What each changed object holds as the body ends, in the form that it is carried in if it can have that."""
        s = self.s
        ends = {value: s.virtuals[value].contents for value in scope.saved}
        self.filled = [value for value, end in ends.items() if end.layout and end.layout.is_filled]
        for value, end in ends.items():
            start = self.objects[value][0] if value in self.objects else None
            if (
                start
                and start.layout not in (None, end.layout)
                and layouts.common(s, value, start, end) == start.layout
            ):
                ends[value] = layouts.packed(s, value, end, start.layout)
        return {value: end for value, end in ends.items() if value in self.objects or end != scope.saved[value]}

    def abandon(self, carried: list[Value]) -> None:
        """Give whatever runs the loop instead new objects, in place of those that were retired."""
        for k, slot in enumerate(self.variables):
            if isinstance(slot, _Succession):
                carried[k] = slot.made(self.s, slot.start.values)

    def note_lengths(self, steps: Value | None) -> None:
        """What is known of the packed lists once the loop has ended."""
        for value, (start, _) in self.objects.items():
            each = self.reserved.get(value)
            if each and steps and steps.is_constant and start.parts[0].is_constant:
                contents = self.s.virtuals[value].contents
                count = constant(start.parts[0].constant + each * len(steps.constant))
                self.s.hold(value, contents.with_values([count, *contents.parts[1:]]))
        for value in self.filled:
            contents = self.s.virtuals[value].contents
            if contents.layout and not contents.layout.is_filled and sizes.runs_once(self.s, steps):
                self.s.hold(value, layouts.as_filled(contents))


def _close(s: Context, scope: Scope, item: Value, stop: Value, round_: _Round) -> tuple[list[Value], Block]:
    """The loop's initial values and its body."""
    slots = [slot for slot, _ in round_.leaves]
    initial = [branches.filled(s, slot.initial, slot.type) for slot in slots]
    s.realise(initial)
    yields = [TRUE if stop.is_undefined else stop, *(round_.yields.get(slot, UNDEFINED) for slot in slots)]
    wanted = [UNKNOWN, *(slot.type for slot in slots)]
    block = branches.close(s, scope, yields, wanted, [item, *(value for _, value in round_.leaves)])
    s.copies.failed.update(site for value, site in round_.successors.items() if value not in s.virtuals)
    return initial, block


def _known_at_exit(steps: Value | None, stop: Value, outputs: list[Value], results: list[Value]) -> list[Value]:
    """A loop that runs at all ends with the constants that its body yields. Without steps, only `stop` ends it."""
    if steps is None:
        outputs = [TRUE if last is stop and last.type == types.BOOL else last for last in outputs]
    runs_once = steps is None or (steps.is_constant and len(steps.constant[:1]) > 0)
    return [last if runs_once and last.is_constant else value for value, last in zip(results, outputs)]


def repeat(
    s: Context,
    iterable: Value | None,
    carried: list[Value],
    body: Body,
    rejects: Callable[[Scope], bool] = lambda _: False,
    peel: Callable[[], list[Value]] | None = None,
) -> list[Value] | None:
    """The results of the loop, or None if it `rejects` a try at the body.

    `peel` takes over if a type changes for good, as when `total = 0` becomes an array.
    """
    state, location, rounds, at_first = _State(s, carried), s.location, 0, s.heap.forgotten
    while True:
        rounds += 1
        forgotten, realised, round_ = s.heap.forgotten, len(s.realised), _Round(rounds > _MOST_ROUNDS)
        item = Value(types.INT) if iterable is not None else NONE
        if iterable is not None and sizes.has_small_items(s, iterable):
            s.small.add(item)
            start, _, step = (bound.type for bound in sizes.bounds(s, iterable) or ())
            s.positions_in_loops.update([item] if start in _NEAR_ZERO and step == Const(1) else [])
        with s.inside(Scope(merges=True, repeats=True, steps=iterable, roomy=state.roomy())) as scope:
            stop, *outputs = body(item, state.enter(round_.leaves))
            ends = {} if scope.raised else state.ends_of(scope)
        s.undo_changes(scope)
        s.location, round_.clashes = location, scope.clashes if iterable is None else ()
        is_rejected = rejects(scope)
        if not is_rejected:
            state.absorb(outputs, ends, round_)
        if is_rejected or (round_.conflicts and peel):
            s.heap.forgotten = at_first
            state.abandon(carried)
            return peel() if peel and not is_rejected else None
        s.give_identity(state.misfits)
        state.reserve(scope.appends, iterable if stop.holds(False) else None, round_)
        if not round_.changed:
            initial, block = _close(s, scope, item, stop, round_)
            if forgotten == s.heap.forgotten and not any(owner in s.scopes for owner in s.realised[realised:]):
                break
    results: list[tuple[_Slot, Value]] = []
    values = state.enter(results)
    s.append(Loop(tuple(value for _, value in results), iterable, tuple(initial), block, location))
    state.note_lengths(iterable)
    return _known_at_exit(iterable, stop, outputs, values)
