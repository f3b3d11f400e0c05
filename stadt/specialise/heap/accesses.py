"""Reads and writes the locations of objects from outside.

A store is made at once, or in a transaction when that ends. Either way, later reads take its value from the heap.
"""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Sequence
from types import CellType, ModuleType
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.types import Instance, Record
from stadt.runtime import language, structure
from stadt.runtime.packing import unpacked
from stadt.specialise.builder import PACKED
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import Attribute, Contains, Item, Path, known
from stadt.specialise.heap.layouts import Numbers
from stadt.specialise.heap.locations import Field
from stadt.specialise.heap.witnesses import Witness

_CONTAINERS = (list, dict, set, collections.deque, collections.OrderedDict, collections.defaultdict, CellType)
_ATTRIBUTE_CHANGES = (setattr, delattr, object.__setattr__, object.__delattr__, structure.store_attribute)


def read(s: Context, field: Field | None, on_entry: Callable[[], Value]) -> Value:
    """What a location holds. `on_entry` finds the value where nothing has been stored."""
    if field is None:
        return on_entry()
    is_stored, value = s.heap.contents(field)
    return value if field.starts_loaded else s.branch(is_stored, lambda: [value], lambda: [on_entry()])[0]


def _openable(s: Context, holder: Value) -> Witness | None:
    return s.readable(holder, by_location=True) if s.may_change(s.scopes[0]) and not s.trusted else None


def _in_parts(s: Context, loaded: Value | None) -> Value | None:
    """A tuple as its items, so that a loop can carry those."""
    if loaded is None or not isinstance(loaded.type, Record) or loaded.type.cls is slice:
        return loaded
    parts = [_in_parts(s, item) or item for item in s.items(loaded) or ()]
    with s.inside(s.scopes[0]):
        return s.record(parts, loaded.type.cls) if len(parts) == len(loaded.type.items) else loaded


def _store(
    s: Context, witness: Witness, key: Any, path: Path, value: Value, function: Any, args: Sequence[Value]
) -> Value:
    location, is_attribute = s.location, isinstance(path, Attribute)

    def store(stored: Value) -> None:
        before, s.location = s.location, location
        s.speculation.stores.add(s.emit(function, [*args, stored], Effect.MOVE, NONE.type))
        s.location = before

    field = s.heap.field(witness, key, is_attribute)
    if field is None and s.witnesses.by_path.get(path) is value:  # as after `self.array += ...`
        return NONE
    field = field or s.heap.open(witness, key, is_attribute, _in_parts(s, s.witnesses.by_path.get(path)), store)
    if s.is_unstaged and not s.speculation.begin():  # a rehearsal is kept only in a transaction
        store(value)
    s.heap.assign(field, value)
    return NONE


def store_attribute(s: Context, instance: Value, name: Value, value: Value, setter: Any) -> Value | None:
    """To a slot or an entry of `__dict__`."""
    if (witness := _openable(s, instance)) is None:
        return None
    return _store(s, witness, name.constant, Attribute(witness.path, name.constant), value, setter, [instance, name])


def store_cell(s: Context, cell: Value, value: Value) -> Value | None:
    if types.class_of(cell.type) is not CellType or (witness := _openable(s, cell)) is None:
        return None
    path = Attribute(witness.path, "cell_contents")
    return _store(s, witness, path.name, path, value, language.store_cell, [cell])


def store_item(s: Context, container: Value, key: Any, value: Value) -> Value | None:
    """Under a key of a dict, or at a position that a list is known to have."""
    if (witness := _openable(s, container)) is None:
        return None
    if type(witness.value) is dict and s.scope is not s.scopes[0]:  # the order of new keys would not be known
        if key not in witness.value:
            return None
        s.witnesses.assume(Contains(witness.path, key))
    return _store(s, witness, key, Item(witness.path, key), value, operator.setitem, [container, s.lift(key)])


def store_global(s: Context, namespace: Value, name: Value, value: Value) -> Value | None:
    if not (namespace.is_constant and name.is_constant) or (witness := _openable(s, namespace)) is None:
        return None
    path = Item(known(vars(namespace.constant)), name.constant)
    return _store(s, witness, name.constant, path, value, language.store_global, [namespace, name])


def append(s: Context, items: Value, item: Value) -> Value | None:
    if types.class_of(items.type) is not list or items not in s.witnesses.seen or not _openable(s, items):
        return None
    if s.speculation.begin():
        return s.apply(list.append, s.heap.tail(items), item)
    s.speculation.stores.add(s.move(list.append, [items, item], {}))
    return NONE


def commit(s: Context) -> None:
    """Make the stores that a transaction has put off."""

    def stored(field: Field, value: Value) -> list[Value]:
        field.store(value)
        return []

    for fields in s.heap.fields.values():
        for field in fields.values():
            is_stored, value = s.heap.contents(field)
            s.branch(is_stored, functools.partial(stored, field, value), list)
    for items, tail in s.heap.tails.values():
        s.emit(list.extend, [items, _at_once(s, tail) if s.ledger is None else tail], Effect.MOVE, NONE.type)


def _at_once(s: Context, tail: Value) -> Value:
    """A packed list of numbers as a real one, where their derivatives are no longer needed."""
    found = s.made_by(tail, PACKED)
    if found is None or not isinstance(found.layout.items, Numbers):
        return tail
    cls, *others = found.layout.items.classes
    return s.emit(unpacked, [constant(None if others else cls), *found.parts], Effect.LOOKUP, Instance(list))


def note_move(s: Context, function: Any, args: Sequence[Value]) -> None:
    """Forget what a call that only moves references may have changed."""
    cls = types.class_of(args[0].type) if args else None
    if any(function is change for change in _ATTRIBUTE_CHANGES) and cls and not issubclass(cls, (type, ModuleType)):
        name = s.frozen(args[1])
        changes_first = isinstance(name, str) and not name.startswith("__")
    else:
        is_builtin = not hasattr(function, "__code__") or function is language.store_cell
        changes_first = cls in _CONTAINERS and is_builtin
    if cls is None or not changes_first:
        s.heap.forget_all()
    elif witness := s.witnesses.of(args[0]):
        s.heap.forget(witness)
    else:
        s.heap.forget_class(cls)
