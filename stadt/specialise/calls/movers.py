"""Resolves calls that need no rule, since they only look at numbers or move references to them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.ir.types import UNKNOWN, Instance, Type
from stadt.rules import questions, references
from stadt.rules.asking import ASKING
from stadt.runtime import language
from stadt.runtime.origins import is_fixed
from stadt.specialise.builder import Keywords
from stadt.specialise.context import Context
from stadt.specialise.heap import accesses, containers

# Movers that leave every existing object as it was.
_READERS = frozenset({
    getattr, operator.getitem, operator.add, operator.mul, list, tuple, dict, set, sorted, min, max, type, super,
    iter, next, zip, enumerate, reversed, language.advance, language.unpack, language.unpack_starred,
    language.iterate_from, dict.get, dict.keys, dict.values, dict.items, dict.copy, list.copy, functools.partial,
})  # fmt: skip


def move(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value:
    cls = references.class_of_moved(function, [types.class_of(value.type) for value in args])
    makes = isinstance(function, type) or function in _READERS or function in references.BUILDERS
    if not makes and args and args[0] in s.built_here:
        s.altered.add(args[0])
    elif not makes:
        accesses.note_move(s, function, args)
    result = s.emit(function, args, Effect.MOVE, Instance(cls) if cls else UNKNOWN, keywords)
    if cls is not None:
        s.built_here.add(result)
    return result


def only_moves(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> bool:
    classes = [
        float if isinstance(v.type, types.Scalar) and len(v.type.classes) > 1 else types.class_of(v.type) for v in args
    ]
    if function in (getattr, setattr) and len(args) >= 2:
        name = s.pin(args[1])
        subject = classes[0]
        return (
            subject is not None
            and name.is_constant
            and references.is_plain_attribute(subject, name.constant, function is setattr)
        )
    if function in (min, max) and _may_ask_python(s, function, args):
        return False
    return references.moves_only(function, classes, list(keywords))


def resolve(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if _may_run_methods(s, function, args, keywords):
        cls = references.OBSERVERS.get(function) or references.class_of_moved(function, [None])
        return s.generic(constant(function), args, keywords, _type_of_class(cls))
    if function in references.OBSERVERS or (function is operator.mod and types.class_of(args[0].type) is str):
        type_ = _type_of_class(references.OBSERVERS.get(function, str))
        if function in questions.METHODS and _may_ask_python(s, function, args):
            return _question(s, function, args, type_)
        are_fixed = all(types.is_inert(v.type) or (isinstance(v.type, types.Scalar) and function is str) for v in args)
        unchanging = function in (len, language.join_text, format, str) and are_fixed and not keywords
        return s.emit(function, args, Effect.PURE if unchanging else Effect.OBSERVE, type_, keywords)
    if function in (operator.add, operator.iadd) and all(types.class_of(value.type) is str for value in args):
        return s.emit(operator.add, args, Effect.PURE, Instance(str))
    if function in references.LOOKUPS:
        return s.emit(function, args, Effect.LOOKUP, UNKNOWN, keywords)
    return s.move(function, args, keywords) if only_moves(s, function, args, keywords) else None


def _may_run_methods(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> bool:
    """Whether only the dispatcher can tell if this call's code in C runs a method that keeps a number."""
    if function not in ASKING or s.frame.must_resolve or s.trusted:
        return False
    is_plain = function in references.OBSERVERS or only_moves(s, function, args, keywords)
    asked = args[ASKING[function].span]
    return is_plain and any(_may_hold_objects(s, value) for value in asked)


def _may_hold_objects(s: Context, value: Value) -> bool:
    if types.is_numeric(value.type) or types.is_inert(value.type):
        return False
    entries = containers.entries(s, value)
    parts = s.items(value) if entries is None else entries.values()
    cls = types.class_of(value.type)
    if cls is slice and value in s.virtuals:
        parts = s.bounds(value)
    if parts is not None:
        return any(_may_hold_objects(s, part) for part in parts)
    return cls is None or issubclass(cls, (list, tuple, dict, set)) or not is_fixed(cls)


def _may_ask_python(s: Context, function: Any, args: Sequence[Value]) -> bool:
    asked = args[-1:] if function is language.is_in else args
    classes = [types.class_of(value.type) for value in asked if not types.is_numeric(value.type)]
    return any(questions.answers_in_python(cls, function) if cls else not s.trusted for cls in classes)


def _question(s: Context, function: Any, args: Sequence[Value], type_: Type) -> Value | None:
    if not s.frame.must_resolve:
        return s.generic(constant(function), args, {}, type_)
    if function in questions.ANSWERS:
        return s.inline_rule(questions.ANSWERS[function], args, {})
    names = map(constant, questions.COMPARISONS[function][:2])
    return s.inline_rule(questions.compare, [*names, *args], {})


def _type_of_class(cls: type | None) -> Type:
    if cls is None:
        return UNKNOWN
    if cls is type(None):
        return NONE.type
    return types.scalar(cls) if cls in (int, bool, float) else Instance(cls)
