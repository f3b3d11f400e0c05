"""Values as numbers alone, so that branches can merge them and loops carry them.

A value that may be of several kinds, such as None or a float, is a *choice*: a tag, and the numbers of each kind.
A call that looks at one is specialised once for each kind.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import UNDEFINED, Value, constant
from stadt.ir.types import UNKNOWN, Array, Const, Instance, Never, Record, Scalar
from stadt.runtime import language
from stadt.runtime.pools.forms import MOST_OPTIONS, Fixed, Form, Misfit, Number, Part, Reference, Row, Text, option_of
from stadt.runtime.transactions import abandon
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import HasType
from stadt.specialise.pools import columns
from stadt.specialise.pools.state import Direct, Name, Parts, site_of


def is_choice(s: Context, value: Value) -> bool:
    return s.is_pooling and value in s.pools.held and s.pools.held[value].only is None


def is_held(s: Context, value: Value) -> bool:
    """Whether `value` is known only by its numbers."""
    witness = s.witnesses.seen.get(value)
    return s.is_pooling and (value in s.pools.held or (witness is not None and s.pools.has_taken_over(witness)))


def _row(s: Context, value: Value) -> tuple[Row, list[Value]] | None:
    if found := s.made_by(value, MethodType, language.make_function):
        head, *parts = found.parts
        cls = MethodType if found.maker is MethodType else FunctionType
        return (Row(cls, ((),) * len(parts), head.constant), parts) if head.is_constant else None
    is_tuple = isinstance(value.type, Record) or (value.is_constant and type(value.constant) is tuple)
    is_at_hand = value in s.virtuals or value in s.witnesses.seen or value.is_constant
    items = s.items(value) if is_tuple and is_at_hand else None
    return None if items is None else (Row(types.class_of(value.type) or tuple, ((),) * len(items)), items)


def take_apart(s: Context, value: Value, like: Form = ()) -> Parts | None:
    """None if it has no such form. A container that has no row yet is given one, in the pool that `like` has."""
    pools, cls, wide = s.pools, types.class_of(value.type), types.widen(value.type)
    if parts := pools.held.get(value) or pools.views.get(value):
        return parts
    if value.is_undefined:
        return Parts({}, {})
    if isinstance(wide, Scalar):
        return pools.single(Direct(Number(wide.classes).kind), value)
    if isinstance(wide, Array):
        return pools.single(Direct((wide.dtype, len(wide.shape))), value)
    if row := _row(s, value):
        return pools.single(row[0], *row[1])
    if cls is str and (text := s.pin(value)).is_constant:
        return pools.single(Text(), constant(np.int64(pools.schema.symbol(text.constant))))
    if value.is_constant:
        return pools.single(Fixed(value.constant))
    if (witness := s.witnesses.seen.get(value)) and isinstance(witness.value, enum.Enum):
        s.witnesses.assume(HasType(witness.path, Const(witness.value)))
        return pools.single(Fixed(witness.value))
    similar = option_of(like, (Reference, cls))
    return s.pool(value, similar and similar.pool) or _named(s, value)


def _named(s: Context, value: Value) -> Parts | None:
    """An object that can have no row, such as a generator of random numbers, if there is only one of it."""
    call, witness = s.definitions.get(value), s.witnesses.seen.get(value)
    if not isinstance(value.type, Instance) or not (witness or (call and call in s.scopes[0].operations)):
        return None
    place = witness.path if witness else site_of(call.location if call else None)
    name = s.pools.findings.names.setdefault((place, value.type.cls), Name())
    if name not in s.pools.named:
        s.realised.append(s.scopes[0])  # so that the loops which could not find it are specialised again
    return s.pools.single(Fixed(name)) if s.pools.named.setdefault(name, value) is value else None


def _fixed(s: Context, value: Any) -> Value:
    if isinstance(value, Name):
        return s.pools.named.get(value) or s.apply(abandon)
    if not isinstance(value, enum.Enum):
        return constant(value)
    if value.name not in type(value).__members__:
        raise Misfit
    return s.apply(getattr, type(value), value.name)


def _as_option(s: Context, parts: Parts, option: Any) -> Value:
    count = len(option.fields) if isinstance(option, Row) else not isinstance(option, Fixed)
    own = [parts.values.get((option.kind, k), UNDEFINED) for k in range(count)]
    if isinstance(option, Fixed):
        return _fixed(s, option.value)
    if isinstance(option, Direct):
        return own[0]
    if isinstance(option, Row):
        if option.function is None:
            return s.record(own, option.cls)
        maker = MethodType if option.cls is MethodType else language.make_function
        return s.virtual(maker, Instance(option.cls), [constant(option.function), *own])
    if isinstance(option, Text) and own[0].is_constant:
        return constant([*s.pools.schema.symbols][own[0].constant])
    if not isinstance(option, (Text, Reference)):
        raise Misfit
    if isinstance(option, Reference) and option.pool.lengths is not None:
        return columns.array_at(s, option.pool, own[0])
    value = Value(Instance(str if isinstance(option, Text) else option.pool.cls))
    s.pools.held[value] = s.pools.single(option, *own)
    return value


def put_together(s: Context, parts: Parts) -> Value:
    if not parts.options:
        return UNDEFINED
    if parts.only is not None:
        return _as_option(s, parts, parts.only)
    value = Value(UNKNOWN)
    s.pools.held[value] = parts
    return value


def is_of_kind(s: Context, choice: Value, kind: Hashable) -> Value:
    tag = s.pools.held[choice].values[Part.TAG]
    return s.apply(bool, s.apply(operator.eq, tag, np.int64(s.pools.schema.tag(kind))))


def split(s: Context, value: Value, action: Callable[[Value], Value]) -> Value:
    """What `action` gives for the option that `value` turns out to be."""
    if not is_choice(s, value):
        return action(value)
    parts = s.pools.held[value]

    def among(option: Any, *others: Any) -> list[Value]:
        def taken() -> list[Value]:
            return [action(_as_option(s, parts, option))]

        return s.branch(is_of_kind(s, value, option.kind), taken, lambda: among(*others)) if others else taken()

    return among(*parts.options.values())[0]


def joined_options(s: Context, a: dict[Hashable, Any], b: dict[Hashable, Any]) -> dict[Hashable, Any]:
    """References that meet come to share a pool."""
    for kind, option in a.items():
        if isinstance(option, Reference) and kind in b:
            s.pools.schema.merge(option.pool, b[kind].pool)
    if len(options := {**a, **b}) > MOST_OPTIONS:
        raise Misfit
    return options


def references_in(options: dict[Hashable, Any]) -> Form:
    return tuple(option for option in options.values() if isinstance(option, Reference))


def needs_parts(s: Context, a: Value, b: Value) -> bool:
    """Whether two values can meet in a variable only as numbers, and not as they are."""
    is_plain = isinstance(types.join(a.type, b.type), (Const, Never, Scalar, Array))
    return s.is_pooling and not s.pools.exporting and not is_plain


def merged(s: Context, a: Value, b: Value, merge: Callable[[Value, Value], Value]) -> Value | None:
    known = a if b.is_undefined else b if a.is_undefined else None
    if known and (known in s.witnesses.seen or (known in s.virtuals and s.virtuals[known].owner in s.scopes)):
        return known
    a, b, is_swapped = (b, a, True) if b in s.pools.held else (a, b, False)
    first = take_apart(s, a)
    second = first and take_apart(s, b, references_in(first.options))
    if first is None or second is None:
        return None
    first, second = (second, first) if is_swapped else (first, second)
    options = joined_options(s, first.options, second.options)
    keys = {**first.values, **second.values}
    values = {key: merge(first.values.get(key, UNDEFINED), second.values.get(key, UNDEFINED)) for key in keys}
    return put_together(s, Parts(options, values))
