"""Specialises `if` regions, and merges what their branches yield and change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import UNDEFINED, Block, Effect, If, Value, constant
from stadt.ir.types import Array, Instance, Record, Scalar, Type
from stadt.runtime.transactions import abandon
from stadt.specialise.builder import PACKED, Contents, Scope, Virtual
from stadt.specialise.context import Action, Context
from stadt.specialise.heap import layouts
from stadt.specialise.heap.locations import Forgotten
from stadt.specialise.pools import choices


@dataclass
class _Arm:
    scope: Scope
    outputs: list[Value]
    changes: dict[Value, tuple[Contents, Contents]]
    forgotten: Forgotten

    def store_real(self, s: Context) -> None:
        """Objects that have become real were made as they stood before the branch."""
        while real := [value for value in self.changes if value not in s.virtuals]:
            with s.inside(self.scope):
                s.store(real[0], *self.changes.pop(real[0]))


def _run_arm(s: Context, action: Action) -> _Arm:
    location, forgotten = s.location, s.heap.forgotten
    with s.inside(Scope(merges=True)) as scope:
        outputs = action()
    arm = _Arm(scope, outputs, s.undo_changes(scope), s.heap.forgotten)
    s.heap.forgotten, s.location = forgotten, location
    return arm


def _raise_if(s: Context, condition: Value, raising: Scope, when: bool) -> None:
    """The other arm then continues this block, so nothing that it knows is lost to a merge."""
    blocks = Block((), tuple(raising.operations), ()), Block((), (), ())
    s.append(If((), condition, blocks[not when], blocks[when], s.location))


def _continue_with(s: Context, arm: _Arm) -> list[Value]:
    arm.store_real(s)
    s.scope.operations += arm.scope.operations
    for made in s.virtuals.values():
        if made.owner is arm.scope:
            made.owner = s.scope
    for value, (_, after) in arm.changes.items():
        s.hold(value, after)
    s.heap.forgotten = arm.forgotten
    return arm.outputs


def branch(s: Context, condition: Value, then: Action, otherwise: Action, is_cold: bool = False) -> list[Value]:
    """If `then` `is_cold`, a transaction that could not repeat it leaves it out."""
    if condition.is_constant or condition.is_undefined:
        return then() if condition.is_constant and condition.constant else otherwise()
    first = _run_arm(s, then)
    if is_cold and not s.speculation.is_repeatable(first.scope.operations):
        first = _run_arm(s, lambda: [s.apply(abandon)])
    if first.scope.raised:
        _raise_if(s, condition, first.scope, True)
        return otherwise()
    second = _run_arm(s, otherwise)
    if second.scope.raised:
        _raise_if(s, condition, second.scope, False)
        return _continue_with(s, first)
    s.heap.forgotten = first.forgotten | second.forgotten
    return _join(s, condition, (first, second))


def _join(s: Context, condition: Value, arms: tuple[_Arm, _Arm]) -> list[Value]:
    while True:  # making one object real can make others so
        for arm in arms:
            arm.store_real(s)
        realised, merger = len(s.realised), _Merger(s, arms)
        values = [merger.merge(a, b) for a, b in zip(arms[0].outputs, arms[1].outputs)]
        changed = {value: merger.merge_contents(value) for value in {**arms[0].changes, **arms[1].changes}}
        wanted = [value.type for value in merger.merged.values()]
        s.give_identity([value for value, contents in changed.items() if contents is None])
        for k, arm in enumerate(arms):
            with s.inside(arm.scope):
                s.realise([pair[k] for pair in merger.merged])
        if len(s.realised) == realised and all(value in s.virtuals for arm in arms for value in arm.changes):
            break
    then, otherwise = (close(s, arm.scope, [pair[k] for pair in merger.merged], wanted) for k, arm in enumerate(arms))
    s.append(If(tuple(merger.merged.values()), condition, then, otherwise, s.location))
    merger.retire_carried()
    for value, contents in changed.items():
        assert contents is not None
        s.hold(value, contents)
    return values


def record_parts(s: Context, value: Value) -> list[Value] | None:
    """The items of a tuple that was built here, which can cross a merge one by one."""
    return s.virtuals[value].parts if isinstance(value.type, Record) and value in s.virtuals else None


class _Merger:
    def __init__(self, s: Context, arms: tuple[_Arm, _Arm]) -> None:
        self.s, self.arms = s, arms
        self.merged: dict[tuple[Value, Value], Value] = {}
        self.objects: dict[tuple[Value, Value], Value] = {}

    def merge(self, a: Value, b: Value) -> Value:
        s = self.s
        if a is b:
            return a
        type_ = types.join(a.type, b.type)
        if isinstance(type_, (types.Const, types.Never)):
            return Value(type_)
        if isinstance(type_, Record):
            sides = [[UNDEFINED] * len(type_.items) if v.is_undefined else record_parts(s, v) for v in (a, b)]
            if sides[0] is not None and sides[1] is not None:
                return s.record([self.merge(x, y) for x, y in zip(sides[0], sides[1])], type_.cls)
        if isinstance(type_, Instance) and (made := self.objects.get((a, b)) or self._merge_objects(a, b, type_)):
            return made
        if choices.needs_parts(s, a, b) and (made := choices.merged(s, a, b, self.merge)):
            return made
        value = self.merged.setdefault((a, b), Value(type_))
        if isinstance(type_, types.Unknown) and not any(isinstance(v.type, types.Unknown) for v in (a, b)):
            s.scope.clashes.add(value)
        if layouts.is_small(s, a) and layouts.is_small(s, b):
            s.small.add(value)
        return value

    def _own_contents(self, value: Value, arm: _Arm) -> Contents | None:
        """Of an object that the arm made, or that stands for the variable of the loop around it."""
        found = self.s.virtuals.get(value)
        if found is None or not is_flat(self.s, found):
            return None
        if value in self.s.carried_objects and found.owner is self.s.scope:
            return None if any(value in each.changes for each in self.arms) else found.contents
        return found.contents if found.owner is arm.scope else None

    def _merge_objects(self, a: Value, b: Value, type_: Type) -> Value | None:
        """Objects of one form, each paired with no other, can cross field by field."""
        s = self.s
        first, second = self._own_contents(a, self.arms[0]), self._own_contents(b, self.arms[1])
        if not (first and second and first.has_form_of(second)) or any({a, b} & {*pair} for pair in self.objects):
            return None
        contents = first.with_values([*map(self.merge, first.values, second.values)])
        self.objects[a, b] = s.virtual(contents.maker, type_, contents.parts, contents.entries)
        return self.objects[a, b]

    def retire_carried(self) -> None:
        s = self.s
        for pair, successor in self.objects.items():
            for value in pair:
                if value in s.carried_objects and s.virtuals[value].owner is s.scope:
                    s.virtuals[successor].location = s.virtuals[value].location
                    s.carried_objects.add(successor)
                    s.retire(value)

    def merge_contents(self, value: Value) -> Contents | None:
        """What an outer object holds after the branch, or None if the arms left it in different forms."""
        s = self.s
        before = next(arm.changes[value][0] for arm in self.arms if value in arm.changes)
        ends = [arm.changes.get(value, (before, before))[1] for arm in self.arms]
        if not ends[0].has_form_of(ends[1]):
            layout = layouts.common(s, value, *ends)
            if layout is None:
                return None
            for k, arm in enumerate(self.arms):
                with s.inside(arm.scope):
                    ends[k] = layouts.packed(s, value, ends[k], layout)
                arm.changes[value] = before, ends[k]
        return ends[0].with_values([*map(self.merge, ends[0].values, ends[1].values)])


def is_flat(s: Context, found: Virtual) -> bool:
    """Whether an object can change, and holds no other virtual object."""
    inner = (value for value in found.contents.values if value in s.virtuals and not types.is_inert(value.type))
    return found.is_mutable and found.maker is not PACKED and not any(inner)


def filled(s: Context, value: Value, type_: Type) -> Value:
    """`value`, or if it is undefined a stand-in of the right type, which nothing reads."""
    if value.is_undefined and isinstance(type_, Scalar):
        return constant(min(type_.classes, key=lambda cls: (issubclass(cls, np.generic), str(cls)))(0))
    if value.is_undefined and isinstance(type_, Array):
        shape = s.lift(tuple(n if isinstance(n, int) else 0 for n in type_.shape))
        lengths = tuple(n if isinstance(n, int) else types.new_size(wide=True) for n in type_.shape)
        return s.emit(np.zeros, [shape, constant(type_.dtype)], Effect.PURE, Array(type_.dtype, lengths))
    return value


def close(s: Context, scope: Scope, yields: list[Value], wanted: list[Type], parameters: Sequence[Value] = ()) -> Block:
    with s.inside(scope):
        yields = [filled(s, value, type_) for value, type_ in zip(yields, wanted)]
        s.realise(yields)
    return Block(tuple(parameters), tuple(scope.operations), tuple(yields))
