"""Identity, equality and order, for what pools hold and for tuples."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import FALSE, TRUE, Value, constant
from stadt.ir.types import Record, Scalar
from stadt.runtime.pools.forms import Fixed
from stadt.runtime.transactions import abandon
from stadt.specialise.context import Context
from stadt.specialise.pools import choices, columns

_NEGATIONS: dict[Any, Any] = {operator.is_not: operator.is_, operator.ne: operator.eq}
_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
_METHODS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__")
COMPARISONS = frozenset({*_NEGATIONS, *_NEGATIONS.values(), *_ORDERS})


def has_plain_equality(cls: Any, base: type = object) -> bool:
    names = _METHODS if base is tuple else _METHODS[: 2 if issubclass(cls, enum.Enum) else None][:2]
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
    if not first or not second or first.only.kind != second.only.kind:
        return None
    choices.joined_options(s, first.options, second.options)
    return s.apply(bool, s.apply(operator.eq, first.row, second.row))


def is_equal_item(s: Context, a: Value, b: Value) -> Value:
    """As containers compare. Two NaNs are equal there if they are one object, which numbers cannot tell."""
    equal = s.apply(bool, s.apply(operator.eq, a, b))
    if all(isinstance(v.type, Scalar) and types.is_inexact(v.type) for v in (a, b)):
        columns.require(s, s.apply(operator.or_, s.apply(operator.eq, a, a), s.apply(operator.eq, b, b)))
    elif not all(choices.is_choice(s, v) or _family(v) for v in (a, b)):
        return s.branch(s.apply(operator.is_, a, b), lambda: [TRUE], lambda: [equal])[0]
    return equal


def _tuples(s: Context, function: Callable[..., Any], left: Sequence[Value], right: Sequence[Value]) -> Value:
    """The first items that differ decide."""
    if not left or not right:
        return constant(function(len(left), len(right)))

    def decided() -> list[Value]:
        if function is operator.eq:
            return [FALSE]
        ordered = s.resolve(constant(function), [left[0], right[0]], {})
        is_known = ordered is not None and types.is_numeric(ordered.type)
        return [s.apply(bool, ordered) if is_known else s.apply(abandon)]

    are_equal = is_equal_item(s, left[0], right[0])
    return s.branch(are_equal, lambda: [_tuples(s, function, left[1:], right[1:])], decided)[0]


def _against_fixed(s: Context, a: Value, b: Value) -> Value | None:
    choice, other = (a, b) if choices.is_choice(s, a) else (b, a)
    if not choices.is_choice(s, choice) or not other.is_constant or types.class_of(other.type) in (str, bool, tuple):
        return None
    return None if types.is_numeric(other.type) else choices.is_of_kind(s, choice, Fixed(other.constant).kind)


def is_none(s: Context, function: Any, args: Sequence[Value]) -> Value | None:
    """`is` between a choice and a constant needs only the tag."""
    same = _against_fixed(s, *args) if function in (operator.is_, operator.is_not) and len(args) == 2 else None
    return same and (same if function is operator.is_ else s.apply(operator.not_, same))


def resolve(s: Context, function: Any, a: Value, b: Value) -> Value | None:
    if function in _NEGATIONS:
        is_plain = function is operator.is_not or (_family(a) and _family(b))
        same = resolve(s, _NEGATIONS[function], a, b) if is_plain else None
        return same and s.apply(operator.not_, same)
    families, is_held = (_family(a), _family(b)), a in s.pools.held or b in s.pools.held
    if families == (tuple, tuple) and function is not operator.is_:
        left, right = (s.items(v) if isinstance(v.type, Record) or v.is_constant else None for v in (a, b))
        return None if left is None or right is None else _tuples(s, function, left, right)
    if function in _ORDERS:
        is_text = is_held and families == (str, str)
        return s.apply(abandon) if is_text or (is_held and families[0] and families[0] not in (str, tuple)) else None
    if function is operator.eq and all(families) and families[0] is not families[1]:
        return FALSE
    cls = types.class_of(a.type)
    if not is_held or cls is not types.class_of(b.type) or cls is tuple:
        return None
    is_by_row = cls is not str if function is operator.is_ else families[0] is not None
    return _same_row(s, a, b) if is_by_row else None
