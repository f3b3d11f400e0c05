"""What is known of the objects that were there on entry, one location at a time.

A location that the function stores to is *opened*: its value is kept in a virtual cell, which branches merge and
loops carry like a variable. Any other still holds what it held on entry, unless its object has been forgotten.
Objects are told apart by identity, so the guard checks that the same ones are the same.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import CellType, ModuleType
from typing import Any, cast

from stadt.errors import Location
from stadt.ir.nodes import FALSE, NONE, TRUE, UNDEFINED, Call, Effect, Function, Loop, Operation, Value, constant
from stadt.ir.traverse import calls_in, is_one_of, rewrite, rewrite_block
from stadt.ir.types import Instance
from stadt.rules.references import observes
from stadt.runtime import language, structure
from stadt.runtime.introspection import instance_dict, is_instance
from stadt.runtime.patches import Bindings, require_unpatched
from stadt.specialise.builder import Builder, Contents, Scope
from stadt.specialise.heap.facts import AreDistinct, Attribute, Fact, IsSame, Path, known
from stadt.specialise.heap.witnesses import Witness, Witnesses

Forgotten = frozenset[int | type]  # objects by identity, and whole classes of them; `object` stands for all


@dataclass(frozen=True)
class Field:
    """An opened location. Its cell holds whether it has been stored to, and its value."""

    cell: Value
    starts_loaded: bool  # before any store, the value is the one that it had on entry
    store: Callable[[Value], object]
    sites: set[Location | None] = dataclasses.field(default_factory=set)  # of the stores


def storages_of(witness: Witness) -> list[Witness]:
    """Where an object keeps what it holds: in itself, and last in its `__dict__` if it has one."""
    found = witness.value
    if is_instance(found, (language.Namespace, ModuleType)):
        is_known = witness.path == known(found)
        return [Witness(known(vars(found)) if is_known else Attribute(witness.path, "__dict__"), vars(found))]
    if not type(found).__dictoffset__ or issubclass(type(found), type):
        return [witness]
    return [witness, Witness(Attribute(witness.path, "__dict__"), instance_dict(found))]


observes(require_unpatched)


class Heap:
    def __init__(self, builder: Builder, witnesses: Witnesses) -> None:
        self.builder, self.witnesses = builder, witnesses
        self.forgotten: Forgotten = frozenset()  # on the path that is being specialised
        self.rebound: set[str] = set()  # attributes of modules and classes that the code so far has assigned
        self.fields: dict[int, dict[Any, Field]] = {}
        self.tails: dict[int, tuple[Value, Value]] = {}  # each list, and a virtual one of what is to be appended
        self.tables: dict[Value, Value | None] = {}  # packed copies of lists
        self.changed: dict[int, Witness] = {}
        self.consulted: dict[Path, Any] = {}
        self._bindings: tuple[Scope, Bindings] | None = None

    @property
    def has_forgotten_all(self) -> bool:
        return object in self.forgotten

    @property
    def is_opened(self) -> bool:
        return bool(self.fields or self.tails)

    def forget_all(self) -> None:
        self.forgotten |= {object}
        self._bindings = None

    def checked_bindings(self) -> Bindings:
        """Those that are checked after the latest call that could have patched them."""
        builder = self.builder
        scopes = [*itertools.takewhile(lambda scope: scope.merges or scope is builder.scopes[0], builder.scopes)]
        if self._bindings is None or self._bindings[0] is not scopes[-1]:
            self._bindings = scopes[-1], Bindings()
            with builder.inside(scopes[-1]):
                builder.emit(require_unpatched, [constant(self._bindings[1])], Effect.OBSERVE, NONE.type)
        return self._bindings[1]

    def forget_class(self, cls: type) -> None:
        self.forgotten |= {cls, dict} if cls.__dictoffset__ else {cls}

    def forget(self, witness: Witness) -> None:
        for storage in storages_of(witness):
            self._note_change(storage)
            self.forgotten |= {id(storage.value)}

    def knows(self, witness: Witness) -> bool:
        """Whether each location of an object is either open or as it was on entry."""
        storages = storages_of(witness)
        if self.has_forgotten_all or any({id(s.value), type(s.value)} & self.forgotten for s in storages):
            return False
        self.consulted.update((storage.path, storage.value) for storage in storages)
        return True

    def has_consulted(self, path: Path) -> bool:
        return path in self.consulted

    def is_open(self, witness: Witness) -> bool:
        return any(id(s.value) in self.fields or id(s.value) in self.tails for s in storages_of(witness))

    def _storage(self, witness: Witness, key: Any, is_attribute: bool) -> Witness:
        storages, cls = storages_of(witness), cast(Any, type(witness.value))
        return storages[-1] if is_attribute and key not in structure.slot_names(cls) else storages[0]

    def field(self, witness: Witness, key: Any, is_attribute: bool) -> Field | None:
        return self.fields.get(id(self._storage(witness, key, is_attribute).value), {}).get(key)

    def has_new_keys(self, witness: Witness) -> bool:
        """Whether a list or dict may have grown."""
        found = witness.value
        is_larger = type(found) is dict and any(key not in found for key in self.fields.get(id(found), ()))
        return is_larger or id(found) in self.tails

    def open(
        self, witness: Witness, key: Any, is_attribute: bool, loaded: Value | None, store: Callable[[Value], object]
    ) -> Field:
        """`loaded` is what the location held on entry, if that has been read."""
        storage, builder = self._storage(witness, key, is_attribute), self.builder
        self._note_change(storage)
        fields = self.fields.setdefault(id(storage.value), {})
        if key not in fields:
            with builder.inside(builder.scopes[0]):
                cell = builder.virtual(language.make_cell, Instance(CellType), [FALSE, loaded or UNDEFINED])
            fields[key] = Field(cell, loaded is not None, store)
        return fields[key]

    def contents(self, field: Field) -> tuple[Value, Value]:
        is_stored, value = self.builder.virtuals[field.cell].parts
        return is_stored, value

    def assign(self, field: Field, value: Value) -> None:
        field.sites.add(self.builder.location)
        self.builder.hold(field.cell, Contents(language.make_cell, (TRUE, value), {}))

    def tail(self, items: Value) -> Value:
        witness, builder = self.witnesses.seen[items], self.builder
        self._note_change(witness)
        if id(witness.value) not in self.tails:
            with builder.inside(builder.scopes[0]):
                self.tails[id(witness.value)] = items, builder.new_list([])
        return self.tails[id(witness.value)][1]

    def _note_change(self, storage: Witness) -> None:
        self.changed.setdefault(id(storage.value), storage)
        self.consulted[storage.path] = storage.value

    def identities(self) -> Iterator[Fact]:
        """Which of the objects that were consulted are the same, among those of a class that is changed."""
        classes = {type(storage.value) for storage in self.changed.values()}
        names: defaultdict[int, list[Path]] = defaultdict(list)
        for path, found in self.consulted.items():
            if type(found) in classes:
                names[id(found)].append(path)
        for first, *others in names.values():
            yield from (IsSame(first, other) for other in others)
        if len(names) > 1:
            yield AreDistinct(tuple(paths[0] for paths in names.values()))


def with_checks_before_loops(function: Function) -> Function:
    """Nothing can be rebound while a loop runs that calls no other code."""

    def is_check(operation: Operation) -> bool:
        return isinstance(operation, Call) and is_one_of(operation, (require_unpatched, language.require_unchanged))

    def hoisted(loop: Operation) -> list[Operation]:
        calls = list(calls_in([loop])) if isinstance(loop, Loop) else []
        checks = [*filter(is_check, calls)]
        if not isinstance(loop, Loop) or not checks or any(c.effect in (Effect.UNKNOWN, Effect.MOVE) for c in calls):
            return [loop]
        return [*checks, replace(loop, body=rewrite_block(loop.body, lambda op: [] if is_check(op) else [op], {}))]

    return rewrite(function, hoisted) if any(map(is_check, calls_in(function.body.operations))) else function
