"""Identity, equality and order, for what pools hold and for tuples."""

from __future__ import annotations

import dataclasses
import enum
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, TRUE, Value, constant
from stadt.ir.types import Record, Scalar
from stadt.rules import objects, questions
from stadt.runtime.pools.forms import Fixed, Reference, Text
from stadt.runtime.structure import is_plain_class
from stadt.runtime.transactions import abandon
from stadt.specialise.context import Context
from stadt.specialise.pools import choices, columns

_NEGATIONS: dict[Any, Any] = {operator.is_not: operator.is_, operator.ne: operator.eq}
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_REFLECTIONS = dict(zip(_ORDERS, (*_ORDERS[2:], *_ORDERS[:2])))
_METHODS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__")
COMPARISONS = frozenset({*_NEGATIONS, *_NEGATIONS.values(), *_ORDERS})


def has_plain_equality(cls: Any, base: type = object) -> bool:
    names = _METHODS if base is tuple else _METHODS[:2]
    is_hashed = base is tuple or issubclass(cls, enum.Enum) or cls.__hash__ is object.__hash__
    return is_hashed and all(getattr(cls, name) is getattr(base, name) for name in names)


def _family(value: Value) -> Any:
    """Values of different families are never equal. None if its class decides."""
    cls = types.class_of(value.type)
    if isinstance(types.widen(value.type), Scalar):
        return Scalar
    if cls is not None and issubclass(cls, tuple) and has_plain_equality(cls, tuple):
        return tuple
    return cls if cls is str or (cls is not None and has_plain_equality(cls)) else None


def _same_row(s: Context, a: Value, b: Value) -> Value | None:
    if a in s.virtuals or b in s.virtuals:  # which no row stands for
        return FALSE
    a, b = (a, b) if a in s.pools.held else (b, a)
    first = choices.take_apart(s, a)
    second = first and choices.take_apart(s, b, choices.references_in(first.options))
    if not first or not second or first.only.kind != second.only.kind or first.only.kind == (Reference, str):
        return None
    choices.joined_options(s, first.options, second.options)
    return s.apply(bool, s.apply(operator.eq, first.row, second.row))


def is_equal_item(s: Context, a: Value, b: Value) -> Value:
    """As containers compare. Two NaNs are equal there if they are one object, which numbers cannot tell."""
    if choices.is_choice(s, a):
        return choices.split(s, a, lambda option: is_equal_item(s, option, b))
    if choices.is_choice(s, b):
        return choices.split(s, b, lambda option: is_equal_item(s, a, option))
    if all(isinstance(v.type, Scalar) and types.is_inexact(v.type) for v in (a, b)):
        columns.require(s, s.apply(operator.or_, s.apply(operator.eq, a, a), s.apply(operator.eq, b, b)))
    is_same = FALSE if _family(a) and _family(b) else s.apply(operator.is_, a, b)
    return s.branch(is_same, lambda: [TRUE], lambda: [s.apply(bool, s.apply(operator.eq, a, b))])[0]


def has_order(value: Value) -> bool:
    return any(getattr(types.class_of(value.type), name) is not getattr(object, name) for name in _METHODS[2:6])


def _tuples(s: Context, function: Callable[..., Any], left: Sequence[Value], right: Sequence[Value]) -> Value:
    """The first items that differ decide."""
    if not left or not right:
        return constant(function(len(left), len(right)))

    def decided() -> list[Value]:
        if function is operator.eq:
            return [FALSE]
        is_plain = _family(left[0]) not in (None, Scalar, str, tuple)  # so Python raises
        ordered = (
            None if is_plain and not has_order(left[0]) else s.resolve(constant(function), [left[0], right[0]], {})
        )
        return [ordered if ordered and types.is_numeric(ordered.type) else s.apply(abandon)]

    are_equal = is_equal_item(s, left[0], right[0])
    return s.branch(are_equal, lambda: [_tuples(s, function, left[1:], right[1:])], decided)[0]


def _in_alphabet(s: Context, function: Any, *texts: Value) -> Value | None:
    parts = [choices.take_apart(s, text) for text in texts]
    ranks = [
        s.apply(operator.getitem, s.pools.alphabet, text.row) for text in parts if text and isinstance(text.only, Text)
    ]
    return s.apply(bool, s.apply(function, *ranks)) if len(ranks) == len(texts) else None


def _against_fixed(s: Context, a: Value, b: Value) -> Value | None:
    choice, other = (a, b) if choices.is_choice(s, a) else (b, a)
    if not choices.is_choice(s, choice) or not other.is_constant or types.class_of(other.type) in (str, bool, tuple):
        return None
    return None if types.is_numeric(other.type) else choices.is_of_kind(s, choice, Fixed(other.constant).kind)


def is_none(s: Context, function: Any, args: Sequence[Value]) -> Value | None:
    """`is` between a choice and a constant needs only the tag."""
    same = _against_fixed(s, *args) if function in (operator.is_, operator.is_not) and len(args) == 2 else None
    return same and (same if function is operator.is_ else s.apply(operator.not_, same))


def _by_class(s: Context, function: Any, a: Value, b: Value) -> Value | None:
    """Two instances of one class, by its method or by the fields that a dataclass compares."""
    cls = types.class_of(a.type)
    if cls is None or cls is not types.class_of(b.type) or not is_plain_class(cls):
        return None
    own, reflected = (s.class_member(cls, name) for name in questions.COMPARISONS[function][:2])
    if type(own) is not FunctionType:
        if function is operator.ne and type(s.class_member(cls, "__eq__")) is FunctionType:
            equal = _by_class(s, operator.eq, a, b)
            return equal and s.apply(operator.not_, equal)
        return _by_class(s, _REFLECTIONS[function], b, a) if type(reflected) is FunctionType else None
    if own.__code__.co_filename != "<string>":
        return s.inline_rule(objects.first_implemented, [constant(own), NONE, FALSE, a, b], {})
    if own not in vars(cls).values() or not dataclasses.is_dataclass(cls):
        return None
    names = [field.name for field in dataclasses.fields(cls) if field.compare]
    return _tuples(s, function, *([s.apply(getattr, value, name) for name in names] for value in (a, b)))


def resolve(s: Context, function: Any, a: Value, b: Value) -> Value | None:
    if function in questions.COMPARISONS and (answer := _by_class(s, function, a, b)):
        return answer
    if function in _NEGATIONS:
        is_plain = function is operator.is_not or (_family(a) and _family(b))
        same = resolve(s, _NEGATIONS[function], a, b) if is_plain else None
        return same and s.apply(operator.not_, same)
    families, is_held = (_family(a), _family(b)), a in s.pools.held or b in s.pools.held
    if families == (tuple, tuple) and function is not operator.is_:
        left, right = (s.items(v) if isinstance(v.type, Record) or v.is_constant else None for v in (a, b))
        return None if left is None or right is None else _tuples(s, function, left, right)
    if function in _ORDERS:
        return _in_alphabet(s, function, a, b) if is_held and families == (str, str) else None
    is_elementwise = Scalar in families and not {*families} <= {Scalar, str, type(None)}  # as NumPy's numbers may be
    if function is operator.eq and all(families) and families[0] is not families[1] and not is_elementwise:
        return FALSE
    cls = types.class_of(a.type)
    if not is_held or cls is not types.class_of(b.type) or cls is tuple:
        return None
    is_by_row = cls is not str if function is operator.is_ else families[0] is not None
    return _same_row(s, a, b) if is_by_row else None
