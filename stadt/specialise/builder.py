"""Collects typed operations, and keeps new objects virtual for as long as it can.

A virtual object exists only in the compiler: reading it emits nothing. It is made real, at the end
of the block that owns it, when an operation needs it. A branch or loop may change an outer object:
it saves what the object held, and the region merges the contents as it does variables.
"""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from stadt.errors import Location
from stadt.ir.nodes import Call, Effect, Operation, Value, constant
from stadt.ir.types import NEVER, UNKNOWN, Const, Instance, Record, Type, class_of
from stadt.runtime import language, structure
from stadt.specialise.heap.ownership import Copies

Keywords = Mapping[str, Value]


PACKED = language.Marker("PACKED")  # the maker of a list that is held in arrays
PENDING = language.Marker("PENDING")  # the maker of an iterator: its parts are a callee and its arguments
_MUTABLE = (language.make_list, language.make_dict, language.make_cell, structure.new_instance, PACKED)
_Store = tuple["Scope", Value, "Contents", "Contents"]  # where to bring an object from some contents to others


@dataclass(frozen=True)
class Contents:
    """What a virtual object holds at one point."""

    maker: Any
    parts: tuple[Value, ...]
    entries: dict[Any, Value]
    layout: Any = None

    @property
    def values(self) -> tuple[Value, ...]:
        return *self.parts, *self.entries.values()

    def has_form_of(self, other: Contents) -> bool:
        mine, theirs = ((c.maker, len(c.parts), [*map(repr, c.entries)], c.layout) for c in (self, other))
        return mine == theirs

    def with_values(self, values: Sequence[Value]) -> Contents:
        count = len(self.parts)
        return Contents(self.maker, tuple(values[:count]), dict(zip(self.entries, values[count:])), self.layout)


@dataclass(eq=False)
class Scope:
    """A block under construction. One that `merges` may change outer objects without making them real.

    So may one that `rehearses`. Whoever opened it then undoes those changes, or hands them on to the enclosing block.
    """

    operations: list[Operation] = field(default_factory=list)
    raised: bool = False
    merges: bool = False
    rehearses: bool = False
    repeats: bool = False
    steps: Value | None = None  # the range that it repeats over
    saved: dict[Value, Contents] = field(default_factory=dict)  # what outer objects held before it changed them
    appends: dict[Value, int | None] = field(default_factory=dict)  # to packed lists, where each run makes as many
    clashes: set[Value] = field(default_factory=set)  # merges here of numbers or arrays with no common type
    roomy: Collection[Value] = ()  # buffers that are large enough for those


@dataclass(eq=False)
class Virtual:
    """`maker(*parts, **entries)` would build it. Lists and cells change `parts`; dicts and instances, `entries`."""

    maker: Any
    owner: Scope
    parts: list[Value]
    entries: dict[Any, Value] = field(default_factory=dict)
    is_real: bool = False
    layout: Any = None
    location: Location | None = None
    number: int = 0  # of those that were made before it

    @property
    def is_mutable(self) -> bool:
        return any(self.maker is maker for maker in _MUTABLE)

    @property
    def contents(self) -> Contents:
        return Contents(self.maker, tuple(self.parts), dict(self.entries), self.layout)

    def hold(self, contents: Contents) -> None:
        self.maker, self.layout = contents.maker, contents.layout
        self.parts, self.entries = list(contents.parts), dict(contents.entries)


class Builder:
    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.location: Location | None = None
        self.virtuals: dict[Value, Virtual] = {}
        self.realised: list[Scope] = []  # the owner of each mutable object that has been made real
        self.made_at: dict[Value, Location | None] = {}  # for the same objects
        self.built_here: set[Value] = set()
        self.definitions: dict[Value, Call] = {}
        self.emitted = 0
        self.copies = Copies()
        self.extended: set[Value] = set()  # lists that a loop adds to with `+`
        self.carried_objects: set[Value] = set()  # those that stand for a loop's variable in one iteration
        self.positive: set[Value] = set()  # ints that are at least 1
        self.minima: dict[Value, tuple[Value, Value]] = {}  # ints that are the lesser of two
        self.small: set[Value] = set()  # numbers that a float holds exactly, even if they are ints
        self.positions_in_loops: set[Value] = set()  # ints that grow by small steps from a small start
        self.altered: set[Value] = set()  # objects made here that have been stored to since

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def is_unstaged(self) -> bool:
        """Whether this is outside any block that a transform has opened."""
        return all(scope.merges or scope is self.scopes[0] for scope in self.scopes)

    def may_change(self, owner: Scope) -> bool:
        """Whether an object of that block can be changed here, and stay virtual."""
        return all(scope.merges or scope.rehearses for scope in self.scopes_within(owner))

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[Scope]:
        self.scopes.append(scope)
        yield scope
        self.scopes.pop()

    def append(self, operation: Operation, scope: Scope | None = None) -> None:
        (scope or self.scope).operations.append(operation)
        self.emitted += 1
        if isinstance(operation, Call):
            self.definitions.update(dict.fromkeys(operation.results, operation))

    def emit(
        self,
        callee: Any,
        args: Sequence[Value],
        effect: Effect,
        type_: Type = UNKNOWN,
        keywords: Keywords | None = None,
    ) -> Value:
        callee = callee if isinstance(callee, Value) else constant(callee)
        arguments = (*args, *(keywords or {}).values())
        self.realise([callee, *arguments])
        result = Value(type_)
        self.append(Call((result,), callee, arguments, tuple(keywords or ()), effect, self.location))
        self.scope.raised |= type_ == NEVER
        return result

    def virtual(
        self, maker: Any, type_: Type, parts: Iterable[Value] = (), entries: Mapping[Any, Value] | None = None
    ) -> Value:
        value = Value(type_)
        self.virtuals[value] = Virtual(
            maker, self.scope, list(parts), dict(entries or {}), location=self.location, number=len(self.built_here)
        )
        self.built_here.add(value)
        return value

    def bounds(self, value: Value) -> list[Value]:
        """The start, stop and step of a slice, or the slice alone if they are not at hand."""
        return self.virtuals[value].parts if value in self.virtuals else [value]

    def record(self, items: Iterable[Value], cls: type = tuple) -> Value:
        parts = list(items)
        maker = language.make_tuple if cls is tuple else cls
        return self.virtual(maker, Record(cls, tuple(part.type for part in parts)), parts)

    def new_list(self, items: Iterable[Value]) -> Value:
        return self.virtual(language.make_list, Instance(list), items)

    def new_dict(self, entries: Mapping[Any, Value]) -> Value:
        return self.virtual(language.make_dict, Instance(dict), (), entries)

    def method(self, function: Value, instance: Value) -> Value:
        return self.virtual(types.MethodType, Instance(types.MethodType), (function, instance))

    def lift(self, value: Any) -> Value:
        """An immutable object as a value, with tuples and slices taken apart."""
        if isinstance(value, Value):
            return value
        if type(value) is slice:
            return self.record(map(self.lift, (value.start, value.stop, value.step)), slice)
        return self.record(map(self.lift, value)) if type(value) is tuple else constant(value)

    def made_by(self, value: Value, *makers: Any) -> Virtual | None:
        found = self.virtuals.get(value)
        return found if found is not None and any(found.maker is maker for maker in makers) else None

    def scopes_within(self, owner: Scope) -> list[Scope]:
        """The open blocks inside `owner`, innermost first."""
        return list(itertools.takewhile(lambda scope: scope is not owner, reversed(self.scopes)))

    def changeable(
        self, value: Value, maker: Any, incoming: Iterable[Value] = (), alters: bool = True
    ) -> Virtual | None:
        """The virtual object, if it may take `incoming` here without becoming real."""
        found = self.made_by(value, maker)
        if found is None or not self.may_change(found.owner):
            return None
        if maker in (language.make_list, language.make_dict) and any(self._holds(item, value) for item in incoming):
            return None
        self.altered.update([value] if alters else ())
        if found.owner is not self.scope and value not in self.scope.saved:
            self.scope.saved[value] = found.contents
        return found

    def hold(self, value: Value, contents: Contents) -> None:
        found = self.virtuals[value]
        if found.owner is not self.scope:
            self.scope.saved.setdefault(value, found.contents)
        found.hold(contents)

    def undo_changes(self, scope: Scope) -> dict[Value, tuple[Contents, Contents]]:
        """Put back what `scope` changed in outer objects, and return what each held before and after."""
        changes = {value: (before, self.virtuals[value].contents) for value, before in scope.saved.items()}
        for value, before in scope.saved.items():
            self.virtuals[value].hold(before)
        scope.saved.clear()
        return {value: pair for value, pair in changes.items() if pair[0] != pair[1]}

    def _holds(self, outer: Value, inner: Value) -> bool:
        """Whether storing `outer` in `inner` makes a cycle that no cell or instance breaks."""
        found = self.virtuals.get(outer)
        if found is None or found.maker in (language.make_cell, structure.new_instance):
            return False
        return outer is inner or any(self._holds(part, inner) for part in (*found.parts, *found.entries.values()))

    def realise(self, values: Iterable[Value]) -> None:
        unfilled: list[_Store] = []
        for value in values:
            self._make(value, unfilled)
        self._fill(unfilled)

    def receive(self, value: Value, function: Any, args: Sequence[Value]) -> None:
        """A virtual object has been made by other code, and this call fetches it."""
        self.virtuals.pop(value).is_real = True
        self.append(Call((value,), constant(function), tuple(args), (), Effect.LOOKUP, self.location))

    def retire(self, value: Value) -> Contents:
        """Hand what an object holds to a successor. `ownership` checks that the object itself is never used again."""
        found = self.virtuals.pop(value)
        found.is_real = True
        self.append(Call((value,), constant(language.retired), (), (), Effect.BUILD, self.location))
        self.copies.retired.append((found.location, value))
        return found.contents

    def take_over(self, value: Value) -> list[_Store]:
        """End an object's virtual life as of the end of its owner. Returns the changes since, outermost first."""
        found = self.virtuals[value]
        later, found.is_real = self._rewind(value, found), True
        del self.virtuals[value]
        self.realised.append(found.owner)
        return later

    def define(self, value: Value) -> None:
        """An operation needs this value, which is not virtual."""

    def store(self, value: Value, before: Contents, after: Contents) -> None:
        """Repeat on a real object the changes that this block made while it was virtual."""
        self._fill([(self.scope, value, before, after)])

    def unpack_into(self, value: Value, contents: Contents, site: Location | None) -> None:
        """Append the items of a packed list to a real one."""
        raise NotImplementedError

    def _fill(self, unfilled: list[_Store]) -> None:
        """Objects are filled after they are all made, since that may close cycles."""
        for scope, value, before, after in unfilled:
            for function, *args in _stores(before, after):
                for part in args:
                    self._make(part, unfilled)
                call = Call((Value(Const(None)),), constant(function), (value, *args), (), Effect.MOVE, self.location)
                self.append(call, scope)
            if after.maker is PACKED and not scope.raised:
                with self.inside(scope):
                    self.unpack_into(value, after, self.made_at[value])

    def _rewind(self, value: Value, found: Virtual) -> list[_Store]:
        """Give an object the contents that it has in its owner. Returns the changes since, outermost first."""
        later: list[_Store] = []
        for scope in self.scopes:
            if value in scope.saved:
                later.append((scope, value, scope.saved.pop(value), found.contents))
        if later:
            ends = [*(before for _, _, before, _ in later[1:]), found.contents]
            later = [(scope, value, before, end) for (scope, _, before, _), end in zip(later, ends)]
            found.hold(later[0][2])
        return [store for store in later if store[2] != store[3]]

    def _make(self, value: Value, unfilled: list[_Store]) -> None:
        found = self.virtuals.get(value)
        if found is None or found.is_real:
            return self.define(value)
        later, found.is_real = self.take_over(value) if found.is_mutable else [], True
        maker, args, keywords, effect = found.maker, found.parts, {}, Effect.BUILD
        if found.is_mutable:
            self.made_at[value] = found.location
        if maker is language.make_cell or maker is structure.new_instance or maker is PACKED:
            maker = language.make_list if maker is PACKED else maker
            args = args if maker is structure.new_instance else []
            unfilled.append((found.owner, value, Contents(maker, tuple(args), {}), found.contents))
        elif maker is language.make_dict:
            args = [part for key, item in found.entries.items() for part in (constant(key), item)]
        elif maker is types.MethodType and _is_inherited_from_c(*args):
            maker, args = getattr, [args[1], constant(args[0].constant.__name__)]
        elif maker is functools.partial:
            keywords = found.entries
        elif maker is PENDING:
            maker, args, keywords, effect = args[0], args[1:], found.entries, Effect.UNKNOWN
        unfilled += later
        callee, arguments = maker if isinstance(maker, Value) else constant(maker), (*args, *keywords.values())
        for part in (callee, *arguments):
            self._make(part, unfilled)
        self.append(Call((value,), callee, arguments, tuple(keywords), effect, self.location), found.owner)


def _stores(before: Contents, after: Contents) -> list[tuple[Any, ...]]:
    """Each function to call on the object, with its other arguments. A packed list is only emptied."""
    if after.maker is language.make_cell:
        return [(language.store_cell, part) for part in after.parts]
    if after.maker is structure.new_instance:
        changed = {key: item for key, item in after.entries.items() if before.entries.get(key) is not item}
        return [(structure.store_attribute, constant(key), item) for key, item in changed.items()]
    if after.maker is language.make_dict:
        return [(dict.clear,), *((operator.setitem, constant(key), item) for key, item in after.entries.items())]
    added = [] if after.maker is PACKED else [(list.append, item) for item in after.parts]
    return [(list.clear,), *added] if before.parts else added


def _is_inherited_from_c(method: Value, instance: Value) -> bool:
    """Whether asking the instance gives this method in C. One found through `super()` may be overridden."""
    if not method.is_constant or isinstance(method.constant, types.FunctionType):
        return False
    cls = class_of(instance.type)
    return cls is None or not structure.is_heap_class(cls) or getattr(cls, method.constant.__name__) is method.constant
