"""Resolves the methods in `rules/methods.py`, such as a distribution's density, and guards what their rules rely on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stadt.ir import types
from stadt.ir.nodes import Value, constant
from stadt.ir.types import Const, Instance
from stadt.rules.kinds import can_have_rule
from stadt.rules.methods import BINDERS, EQUIVALENTS, FORMULAS, FORWARDERS, Equivalent, is_certain, is_wide
from stadt.runtime import structure
from stadt.specialise.builder import Keywords, Virtual
from stadt.specialise.calls import inlining, numeric
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import Attribute, HasType, Lacks
from stadt.specialise.heap.witnesses import Witness


class _Copy(Virtual):
    """An object that is not copied until something else needs it. From then on it may differ from its original."""

    @property
    def is_mutable(self) -> bool:
        return True


def _original(s: Context, value: Value) -> Value:
    copy = s.made_by(value, *(binder.copy for binder in BINDERS.values()))
    return copy.parts[0] if copy and not copy.is_real else value


def _rely_on(s: Context, witness: Witness, equivalent: Equivalent) -> None:
    for name in equivalent.members:
        s.class_member(type(witness.value), name)
        s.witnesses.assume(Lacks(Attribute(witness.path, "__dict__"), name))
    for setting in equivalent.settings:
        path, found = witness.path, witness.value
        for name in setting.split("."):
            path, found = Attribute(path, name), getattr(found, name)
        s.witnesses.assume(HasType(path, Const(found)))


def _operand(s: Context, value: Value) -> Value:
    return s.pin(value) if types.class_of(value.type) is bool else numeric.as_array(s, value)


def _evaluated(s: Context, function: Any, instance: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
    witness = s.readable(instance)
    equivalent = EQUIVALENTS[function](witness.value) if witness else None
    if witness is None or equivalent is None or not s.are_transparent([*args, *keywords.values()]):
        return None
    args, keywords = [_operand(s, v) for v in args], {name: _operand(s, v) for name, v in keywords.items()}
    if not all(types.is_numeric(value.type) for value in (*args, *keywords.values())):
        return None
    _rely_on(s, witness, equivalent)
    return s.inline_rule(equivalent.rule, [*map(s.lift, equivalent.constants), instance, *args], keywords)


def _bound(s: Context, function: Any, instance: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
    witness, binder = s.readable(instance), BINDERS[function]
    equivalent = binder.equivalent(witness.value) if witness else None
    if witness is None or equivalent is None or not all(types.is_numeric(v.type) for v in (*args, *keywords.values())):
        return None
    _rely_on(s, witness, equivalent)
    cls = binder.result_class(witness.value)
    made = s.virtual(structure.new_instance, Instance(cls), [constant(cls)])
    copy = s.virtual(binder.copy, Instance(type(witness.value)), [instance])
    s.virtuals[copy] = _Copy(**vars(s.virtuals[copy]))
    return s.inline_rule(equivalent.rule, [*map(s.lift, equivalent.constants), made, copy, instance, *args], keywords)


def _method_of_copy(s: Context, copy: Value, name: Value) -> Value | None:
    cls = types.class_of(copy.type)
    member = s.class_member(cls, name.constant) if cls and name.is_constant else None
    return s.method(constant(member), copy) if can_have_rule(member) and member in EQUIVALENTS else None


def resolve(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if function is is_certain:
        return constant(args[0].is_constant and bool(args[0].constant))
    if function is is_wide:
        length = types.shape_of(args[0].type)[args[1].constant]
        return constant(types.is_wide(length))
    if function in FORMULAS and not keywords:
        return inlining.inline(s, constant(function), args, keywords, always=True)
    if function is getattr and len(args) == 2 and _original(s, args[0]) is not args[0]:
        return _method_of_copy(s, *args)
    if function in EQUIVALENTS and args:
        return _evaluated(s, function, _original(s, args[0]), args[1:], keywords)
    if function in BINDERS and args:
        return _bound(s, function, _original(s, args[0]), args[1:], keywords)
    if function in FORWARDERS and args and (s.made_by(args[0], structure.new_instance) or s.readable(args[0])):
        return s.inline_rule(FORWARDERS[function], [constant(function.__name__), *args], keywords)
    return None
