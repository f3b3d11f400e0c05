"""Resolves calls on tuples, lists, dicts and cells whose contents are known while compiling."""

from __future__ import annotations

import inspect
import operator
import types as python_types
from collections.abc import Callable, Sequence
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, TRUE, Effect, Value, constant
from stadt.ir.types import Instance, Record
from stadt.runtime import language
from stadt.runtime.language import make_cell, make_dict, make_list
from stadt.runtime.ledger import is_inexact
from stadt.runtime.transactions import abandon
from stadt.specialise import sizes
from stadt.specialise.builder import PACKED, Keywords
from stadt.specialise.context import LONGEST as LONGEST
from stadt.specialise.context import Context
from stadt.specialise.heap import accesses
from stadt.specialise.heap.layouts import Numbers
from stadt.specialise.heap.witnesses import is_literal
from stadt.specialise.inference import FAILED, run_quietly

Handler = Callable[..., Value | None]
HANDLERS: dict[Any, Handler] = {}


def handles(*functions: Any) -> Callable[[Handler], Handler]:
    """A handler takes the specialiser and the call's positional arguments, and returns None to pass."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def is_plain_key(key: Any) -> bool:
    return is_literal(key) or key is None or (type(key) is tuple and all(map(is_plain_key, key)))


def _is_exact_key(key: Any) -> bool:
    """A float that a dict has as a key may be active, so it is no constant."""
    return all(map(_is_exact_key, key)) if type(key) is tuple else is_plain_key(key) and not is_inexact(key)


def is_callable(value: Value) -> bool:
    functions = (python_types.FunctionType, python_types.MethodType)
    return callable(value.constant) if value.is_constant else types.class_of(value.type) in functions


def known_keys(s: Context, value: Value) -> list[Any] | None:
    """The keys of a dict or the positions in a list or tuple, if they are known here."""
    if found := s.made_by(value, make_dict):
        return list(found.entries)
    if found := s.made_by(value, make_list):
        return list(range(len(found.parts)))
    if found := s.made_by(value, PACKED):
        count = found.parts[0]
        is_known = isinstance(found.layout.items, Numbers) and count.is_constant and count.constant <= LONGEST
        return list(range(count.constant)) if is_known else None
    if isinstance(value.type, Record):
        return None if value.type.cls is slice else list(range(len(value.type.items)))
    if value.is_constant:
        return list(range(len(value.constant))) if type(value.constant) is tuple else None
    witness = s.readable(value, by_location=True)
    if witness is None or type(witness.value) not in (list, tuple, dict) or len(witness.value) > LONGEST:
        return None
    if s.heap.has_new_keys(witness):
        return None
    return (
        s.witnesses.keys(value) if type(witness.value) is not dict or all(map(_is_exact_key, witness.value)) else None
    )


def _item_on_entry(s: Context, container: Value, key: Any) -> Value:
    found = s.witnesses.seen[container].value
    if type(found) is dict and key not in found:
        return s.move(operator.getitem, [container, s.lift(key)], {})
    return s.witnesses.item(container, key, operator.getitem, s.location)


def entry(s: Context, container: Value, key: Any) -> Value:
    """The item under one of `known_keys`."""
    if found := s.made_by(container, PACKED):
        return found.layout.items.load(s, found.parts[1:], constant(key), found.location)  # type: ignore[no-any-return]
    if found := s.virtuals.get(container):
        return found.entries[key] if found.maker is make_dict else found.parts[key]
    if container.is_constant:
        return s.lift(container.constant[key])
    if witness := s.witnesses.seen.get(container):
        field = s.heap.field(witness, key, is_attribute=False)
        return accesses.read(s, field, lambda: _item_on_entry(s, container, key))
    assert isinstance(container.type, Record)
    type_ = container.type.items[key]
    if isinstance(type_, types.Const):
        return Value(type_)
    return s.emit(
        operator.getitem, [container, constant(key)], Effect.PURE if types.is_inert(type_) else Effect.LOOKUP, type_
    )


def items(s: Context, value: Value) -> list[Value] | None:
    """What iterating over `value` gives, if that is known here."""
    if value.is_constant and type(value.constant) is range:
        return [*map(constant, value.constant)] if len(value.constant[: LONGEST + 1]) <= LONGEST else None
    keys = known_keys(s, value)
    if keys is None:
        return None
    return [*map(s.lift, keys)] if types.class_of(value.type) is dict else [entry(s, value, key) for key in keys]


def entries(s: Context, value: Value) -> dict[Any, Value] | None:
    keys = known_keys(s, value) if types.class_of(value.type) is dict else None
    return None if keys is None else {key: entry(s, value, key) for key in keys}


def _key(s: Context, value: Value) -> Any:
    key = s.frozen(s.pin(value) if types.class_of(value.type) is str else value)
    return key if is_plain_key(key) else FAILED


def construct_record(s: Context, cls: type, args: Sequence[Value], keywords: Keywords) -> Value | None:
    bound = run_quietly(inspect.signature(cls).bind, args, keywords)
    if bound is FAILED:
        return None
    bound.apply_defaults()
    plain = all(isinstance(part, Value) or is_plain_key(part) for part in bound.args)
    return s.record(map(s.lift, bound.args), cls) if plain else None


@handles(language.make_tuple)
def _tuple(s: Context, *parts: Value) -> Value:
    return s.record(parts)


@handles(slice)
def _slice(s: Context, first: Value, *rest: Value) -> Value:
    return s.record([first, *rest, NONE][:3] if rest else [NONE, first, NONE], slice)


@handles(make_list)
def _list(s: Context, *parts: Value) -> Value:
    return s.new_list(parts)


@handles(make_dict)
def _dict(s: Context, *parts: Value) -> Value | None:
    keys = [_key(s, key) for key in parts[::2]]
    return None if any(key is FAILED for key in keys) else s.new_dict(dict(zip(keys, parts[1::2])))


@handles(make_cell)
def _cell(s: Context) -> Value:
    return s.virtual(make_cell, Instance(python_types.CellType))


@handles(language.make_function)
def _function(s: Context, *parts: Value) -> Value:
    return s.virtual(language.make_function, Instance(python_types.FunctionType), parts)


@handles(language.store_cell)
def _store_cell(s: Context, cell: Value, value: Value) -> Value | None:
    if found := s.changeable(cell, make_cell):
        found.parts = [value]
    return NONE if found else accesses.store_cell(s, cell, value)


@handles(language.load_cell)
def _load_cell(s: Context, cell: Value, name: Value) -> Value | None:
    if found := s.made_by(cell, make_cell):
        return found.parts[0] if found.parts else None
    witness = s.witnesses.of(cell) if name.holds("__class__") else s.readable(cell, by_location=True)
    if witness is None or run_quietly(getattr, (witness.value, "cell_contents"), {}) is FAILED:
        return None
    field = s.heap.field(witness, "cell_contents", is_attribute=True)
    return accesses.read(s, field, lambda: s.witnesses.attribute(cell, "cell_contents", s.location))


def _last_item(s: Context, items: Value, tail: Value) -> Value | None:
    """Of a list from outside, which `tail` is to be appended to."""
    witness = s.witnesses.seen[items]
    if id(witness.value) in s.heap.fields:
        return None

    def on_entry() -> list[Value]:
        return [_item_on_entry(s, items, -1) if witness.value else s.apply(abandon)]

    return s.branch(s.apply(bool, tail), lambda: [s.apply(operator.getitem, tail, -1)], on_entry)[0]


@handles(operator.getitem)
def _getitem(s: Context, container: Value, index: Value) -> Value | None:
    cls = types.class_of(container.type)
    if cls not in (list, dict, tuple) and not isinstance(container.type, Record):
        return None
    key = _key(s, index) if cls is dict else s.frozen(index)
    witness = s.readable(container, by_location=True)
    if cls is dict and witness and not container.is_constant:
        is_there = key is not FAILED and (key in witness.value or s.heap.field(witness, key, is_attribute=False))
        return entry(s, container, key) if is_there else None
    if witness and (tail := s.heap.tails.get(id(witness.value))) and type(key) is int and key == -1:
        return _last_item(s, container, tail[1])
    witness = s.readable(container)
    keys = None if key is FAILED else known_keys(s, container)
    if keys is None and witness and type(key) is int and -len(witness.value) <= key < len(witness.value):
        return entry(s, container, key)
    if keys is None or cls is dict:
        return entry(s, container, key) if keys is not None and key in keys else None
    chosen = run_quietly(operator.getitem, (keys, key), {})
    if isinstance(chosen, list):
        return (s.new_list if cls is list else s.record)([entry(s, container, k) for k in chosen])
    return None if chosen is FAILED else entry(s, container, chosen)


@handles(operator.setitem)
def _setitem(s: Context, container: Value, index: Value, value: Value) -> Value | None:
    if (found := s.changeable(container, make_dict, [value])) and (key := _key(s, index)) is not FAILED:
        found.entries[key] = value
        return NONE
    position = s.frozen(index)
    if (
        (found := s.changeable(container, make_list, [value]))
        and type(position) is int
        and -len(found.parts) <= position < len(found.parts)
    ):
        found.parts[position] = value
        return NONE
    cls = types.class_of(container.type) if container in s.witnesses.seen else None
    if cls is dict and _is_exact_key(key := _key(s, index)):
        return accesses.store_item(s, container, key, value)
    count = len(known_keys(s, container) or ()) if cls is list and type(position) is int else 0
    return accesses.store_item(s, container, position % count, value) if count and -count <= position < count else None


@handles(len)
def length(s: Context, container: Value) -> Value | None:
    if types.class_of(container.type) is str and container not in s.pools.held:
        return s.emit(len, [container], Effect.PURE, types.INT)
    witness = s.readable(container, by_location=True) if container in s.witnesses.seen else None
    if witness and (tail := s.heap.tails.get(id(witness.value))):
        return s.apply(operator.add, s.witnesses.length(container, s.location), s.apply(len, tail[1]))
    keys = known_keys(s, container)
    return None if keys is None else constant(len(keys))


@handles(language.is_in)
def _is_in(s: Context, item: Value, container: Value) -> Value | None:
    key = _key(s, item)
    members = None if key is FAILED else items(s, container)
    frozen = [s.frozen(member) for member in members or ()]
    if members is None or not all(map(is_plain_key, frozen)):
        return None
    return TRUE if key in frozen else FALSE


@handles(list.append)
def _append(s: Context, target: Value, item: Value) -> Value | None:
    if found := s.changeable(target, make_list, [item]):
        found.parts.append(item)
    return NONE if found else accesses.append(s, target, item)


@handles(list.extend)
def _extend(s: Context, target: Value, more: Value) -> Value | None:
    added = items(s, more) if s.made_by(target, make_list) else None
    if added is None or not (found := s.changeable(target, make_list, added)):
        return None
    found.parts += added
    return NONE


@handles(list, list.copy)
def _listed(s: Context, source: Value | None = None) -> Value | None:
    parts = [] if source is None else items(s, source)
    return None if parts is None else s.new_list(parts)


@handles(tuple)
def _tupled(s: Context, source: Value) -> Value | None:
    parts = items(s, source)
    return None if parts is None else s.record(parts)


@handles(sorted)
def _sorted(s: Context, source: Value) -> Value | None:
    parts = items(s, source)
    keys = [s.frozen(part) for part in parts or ()]
    if parts is None or not all(map(is_plain_key, keys)):
        return None
    order = run_quietly(sorted, [range(len(keys))], {"key": keys.__getitem__})
    return None if order is FAILED else s.new_list([parts[position] for position in order])


@handles(dict, dict.copy)
def _copied(s: Context, source: Value | None = None) -> Value | None:
    found = {} if source is None else entries(s, source)
    return None if found is None else s.new_dict(found)


@handles(dict.update)
def _update(s: Context, target: Value, source: Value) -> Value | None:
    added = entries(s, source) if s.made_by(target, make_dict) else None
    if added is None or not (found := s.changeable(target, make_dict, added.values())):
        return None
    found.entries.update(added)
    return NONE


@handles(language.add_keywords)
def _add_keywords(s: Context, target: Value, source: Value) -> Value | None:
    present, added = known_keys(s, target), known_keys(s, source)
    return None if present is None or added is None or set(present) & set(added) else _update(s, target, source)


@handles(dict.get)
def _get(s: Context, container: Value, index: Value, default: Value = NONE) -> Value | None:
    key, keys = _key(s, index), known_keys(s, container)
    return None if key is FAILED or keys is None else entry(s, container, key) if key in keys else default


@handles(operator.add)
def _concatenate(s: Context, left: Value, right: Value) -> Value | None:
    cls = types.class_of(left.type)
    if cls not in (list, tuple) or types.class_of(right.type) is not cls:
        return None
    first, second = items(s, left), items(s, right)
    return None if first is None or second is None else (s.new_list if cls is list else s.record)(first + second)


def _describes_axes(s: Context, sequence: Value) -> bool:
    """Whether it looks like part of a shape or of an index. Other lists of ints are counts, and would be too long."""
    is_tuple = isinstance(sequence.type, Record) and sequence.type.cls is tuple
    parts = items(s, sequence) if is_tuple or s.made_by(sequence, make_list) else None
    kinds = {types.class_of(part.type) for part in parts or ()}
    return kinds == {slice} or (is_tuple and kinds == {int})


@handles(operator.mul)
def _repeat(s: Context, sequence: Value, count: Value) -> Value | None:
    cls = types.class_of(sequence.type)
    if types.is_integer(count.type) and not count.is_constant and _describes_axes(s, sequence):
        count = sizes.pin_rank(s, count)
    parts = items(s, sequence) if cls in (list, tuple) and type(s.frozen(count)) is int else None
    if parts is None or len(parts) * count.constant > LONGEST:
        return None
    return (s.new_list if cls is list else s.record)(parts * count.constant)


@handles(language.unpack)
def _unpack(s: Context, source: Value, count: Value) -> Value | None:
    if not count.is_constant:
        return None
    if types.shape_of(source.type):
        length = s.apply(len, source)
        if length.type != count.type:
            s.emit(language.require_count, [length, count], Effect.OBSERVE, NONE.type)
        return s.record([s.apply(operator.getitem, source, k) for k in range(count.constant)])
    parts = items(s, source)
    return s.record(parts) if parts is not None and len(parts) == count.constant else None


@handles(language.unpack_starred)
def _unpack_starred(s: Context, source: Value, before: Value, after: Value) -> Value | None:
    parts = items(s, source) if before.is_constant and after.is_constant else None
    if parts is None or len(parts) < before.constant + after.constant:
        return None
    return s.record(
        s.new_list(p) if isinstance(p, list) else p
        for p in language.unpack_starred(parts, before.constant, after.constant)
    )


@handles(language.apply)
def _apply(s: Context, function: Value, args: Value, keywords: Value) -> Value | None:
    positional, named = items(s, args), entries(s, keywords)
    if positional is None or named is None or not all(isinstance(name, str) for name in named):
        return None
    return s.call(function, positional, named)
