"""Collects typed operations, and keeps new objects virtual for as long as it can.

A virtual object exists only in the compiler: reading it emits nothing. It is made real, at the end
of the block that owns it, when an operation needs it or another block would change it.
"""

from __future__ import annotations

import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from stadt.errors import Location
from stadt.ir.nodes import Call, Effect, Operation, Value, constant
from stadt.ir.types import NEVER, UNKNOWN, Const, Instance, Record, Type
from stadt.runtime import language, structure

Keywords = Mapping[str, Value]


@dataclass(eq=False)
class Scope:
    """A block under construction."""

    operations: list[Operation] = field(default_factory=list)
    raised: bool = False


@dataclass(eq=False)
class Virtual:
    """`maker(*parts, **entries)` would build it. Lists and cells change `parts`; dicts and instances, `entries`."""

    maker: Any
    owner: Scope
    parts: list[Value]
    entries: dict[Any, Value] = field(default_factory=dict)
    is_real: bool = False

    @property
    def is_mutable(self) -> bool:
        return self.maker in (language.make_list, language.make_dict, language.make_cell, structure.new_instance)


class Builder:
    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.location: Location | None = None
        self.virtuals: dict[Value, Virtual] = {}
        self.realised: list[Scope] = []  # the owner of each mutable object that has been made real
        self.built_here: set[Value] = set()
        self.definitions: dict[Value, Call] = {}
        self.emitted = 0
        self.remembered: list[tuple[Virtual, list[Value], dict[Any, Value]]] = []

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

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
        self.virtuals[value] = Virtual(maker, self.scope, list(parts), dict(entries or {}))
        self.built_here.add(value)
        return value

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

    def changeable(self, value: Value, maker: Any, incoming: Iterable[Value] = ()) -> Virtual | None:
        """The virtual object, if it may take `incoming` here without becoming real."""
        found = self.made_by(value, maker)
        if found is None or found.owner is not self.scope:
            return None
        is_container = maker in (language.make_list, language.make_dict)
        return None if is_container and any(self._holds(item, value) for item in incoming) else found

    def _holds(self, outer: Value, inner: Value) -> bool:
        """Whether storing `outer` in `inner` makes a cycle that no cell or instance breaks."""
        found = self.virtuals.get(outer)
        if found is None or found.maker in (language.make_cell, structure.new_instance):
            return False
        return outer is inner or any(self._holds(part, inner) for part in (*found.parts, *found.entries.values()))

    def remember_containers(self) -> None:
        self.remembered = [(v, list(v.parts), dict(v.entries)) for v in self.virtuals.values() if v.is_mutable]

    def containers_may_have_changed(self) -> bool:
        """Of those that were virtual at `remember_containers`."""
        return any(v.is_real or v.parts != parts or v.entries != entries for v, parts, entries in self.remembered)

    def realise(self, values: Iterable[Value]) -> None:
        unfilled: list[tuple[Scope, Any, tuple[Value, ...]]] = []
        for value in values:
            self._make(value, unfilled)
        for scope, store, args in unfilled:  # filled last, since they may close cycles
            for value in args:
                self._make(value, unfilled)
            self.append(Call((Value(Const(None)),), constant(store), args, (), Effect.MOVE, self.location), scope)

    def _make(self, value: Value, unfilled: list[tuple[Scope, Any, tuple[Value, ...]]]) -> None:
        found = self.virtuals.get(value)
        if found is None or found.is_real:
            return
        found.is_real = True
        maker, args, keywords, effect = found.maker, found.parts, {}, Effect.BUILD
        if found.is_mutable:
            del self.virtuals[value]
            self.realised.append(found.owner)
        if maker is language.make_cell:
            unfilled += [(found.owner, language.store_cell, (value, part)) for part in args]
            args = []
        elif maker is structure.new_instance:
            unfilled += [
                (found.owner, structure.store_attribute, (value, constant(k), v)) for k, v in found.entries.items()
            ]
        elif maker is language.make_dict:
            args = [part for key, item in found.entries.items() for part in (constant(key), item)]
        elif maker is types.MethodType and not isinstance(_function_of(args[0]), (types.FunctionType, type(None))):
            maker, args = getattr, [args[1], constant(args[0].constant.__name__)]
        elif maker in (zip, enumerate, reversed):
            keywords, effect = found.entries, Effect.UNKNOWN
        elif maker in (dict.items, dict.values):
            effect = Effect.MOVE
        for part in (*args, *keywords.values()):
            self._make(part, unfilled)
        arguments = (*args, *keywords.values())
        self.append(Call((value,), constant(maker), arguments, tuple(keywords), effect, self.location), found.owner)


def _function_of(value: Value) -> Any:
    return value.constant if value.is_constant else None
