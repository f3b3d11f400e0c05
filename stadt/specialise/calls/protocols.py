"""Resolves globals, attributes, operators on objects, and questions about classes and identity."""

from __future__ import annotations

import abc
import builtins
import enum
import functools
import inspect
import operator
import sys
import types as python_types
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.frontend.synthesised import dataclass_init, is_dataclass_init
from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, TRUE, Effect, Value, constant
from stadt.ir.types import Array, Const, Instance, Record, Scalar
from stadt.rules import composite_for, load_library_rules, objects, references
from stadt.runtime import generators, language, structure
from stadt.runtime.copies import identity_of, is_same
from stadt.runtime.introspection import is_instance
from stadt.runtime.language import MISSING
from stadt.runtime.origins import is_fixed_module
from stadt.runtime.package_state import assigned_in, note_assigned
from stadt.runtime.packages import DEFINITIONS
from stadt.runtime.patches import as_imported
from stadt.specialise.builder import Keywords
from stadt.specialise.calls import caches
from stadt.specialise.context import Context
from stadt.specialise.heap import accesses, containers
from stadt.specialise.heap.containers import handles
from stadt.specialise.heap.facts import Attribute, HasType, Item, Lacks, known
from stadt.specialise.heap.witnesses import Witness, is_code, is_fixed_code, is_literal, is_rebound

references.OBSERVERS.update({is_same: bool, identity_of: int})
_UNBOUND_METHODS = (python_types.FunctionType, python_types.MethodDescriptorType, python_types.WrapperDescriptorType)


def _classes(value: Value) -> frozenset[type] | None:
    """Every class that `value` may have."""
    if isinstance(value.type, Scalar):
        return value.type.classes
    cls = types.class_of(value.type)
    return None if cls is None else frozenset({cls})


def _module_variable(s: Context, holder: Value, name: str) -> Value | None:
    variables = vars(holder.constant)
    if s.frame.is_in_rule and (original := as_imported(variables)) and callable(vars(original).get(name)):
        return constant(vars(original)[name])
    found, module = variables[name], Witness(known(holder.constant), holder.constant)
    if name in s.heap.rebound:
        return None
    is_data = name in assigned_in(variables) and not callable(found)
    is_constant = is_code(found) or is_literal(found) or type(found) is tuple or callable(found)
    if is_fixed_module(variables) and is_constant and not is_data:
        if callable(found) and not s.frame.is_in_rule and not is_fixed_code(s.frame.running):
            s.witnesses.assume(HasType(Item(known(variables), name), Const(found)))
            s.rely_on(variables, name)
        return s.lift(found)
    is_known, is_global = s.heap.knows(module), isinstance(holder.constant, language.Namespace)
    field = s.heap.field(module, name, is_attribute=False)
    if not is_known and (
        field or (not is_global and not is_code(found)) or is_rebound(variables, name, s.frame.running)
    ):
        return None
    path = Item(known(variables), name)
    value = accesses.read(s, field, lambda: s.witnesses.load(path, found, (getattr, holder, name), s.location))
    if value.is_constant and not is_known:
        s.rely_on(variables, name)
    elif not is_known:
        s.emit(language.require_unchanged, [holder, constant(name), value], Effect.OBSERVE, NONE.type)
    return value


@handles(language.store_global)
def _store_global(s: Context, namespace: Value, name: Value, value: Value) -> Value | None:
    """A global that is new would hide a builtin that other code has been compiled for."""
    is_there = namespace.is_constant and name.is_constant and name.constant in vars(namespace.constant)
    return (
        accesses.store_global(s, namespace, name, value)
        if is_there and not is_fixed_module(vars(namespace.constant))
        else None
    )


@handles(language.load_global)
def _load_global(s: Context, namespace: Value, name: Value) -> Value | None:
    name = s.pin(name)
    if not (namespace.is_constant and name.is_constant):
        return None
    variables = vars(namespace.constant)
    if name.constant in variables:
        return _module_variable(s, namespace, name.constant)
    if name.constant not in vars(builtins) or name.constant in assigned_in(vars(builtins)):
        return None
    if not is_fixed_module(variables):
        s.witnesses.assume(Lacks(known(variables), name.constant))
    return constant(vars(builtins)[name.constant])


@handles(language.import_module)
def _import(s: Context, *args: Value) -> Value | None:
    name, level = s.frozen(args[1]), s.frozen(args[3])
    module = sys.modules.get(name) if isinstance(name, str) and level == 0 else None
    if module is None or not is_fixed_module(vars(module)) or not all(hasattr(module, m) for m in args[2].constant):
        return None
    return constant(language.import_module(*(value.constant for value in args)))


def _as_function(member: Any, cls: type) -> Value:
    owner = next((base for base in cls.__mro__ if is_dataclass_init(member, base)), None)
    return constant(dataclass_init(owner) if owner else member)


def _bound(s: Context, member: Any, instance: Value, cls: type) -> Value | None:
    """A descriptor's value for an instance."""
    if is_instance(member, _UNBOUND_METHODS):
        return s.method(_as_function(member, cls), instance)
    if is_instance(member, staticmethod):
        return constant(member.__func__)
    if is_instance(member, classmethod):
        return s.method(constant(member.__func__), constant(cls))
    if is_instance(member, property) and member.fget is not None:
        return s.call(constant(member.fget), [instance], {})
    if is_instance(member, functools.cached_property):
        return s.inline_rule(objects.cached_attribute, [instance, constant(member)], {})
    getter = references.class_attribute(type(member), "__get__")
    if isinstance(getter, python_types.FunctionType):
        return s.call(constant(getter), [constant(member), instance, constant(cls)], {})
    return None


def _numeric_attribute(s: Context, instance: Value, name: str) -> Value | None:
    if name in objects.ARRAY_ATTRIBUTES:
        return s.apply(objects.ARRAY_ATTRIBUTES[name], instance)
    cls = np.ndarray if isinstance(instance.type, Array) else types.class_of(instance.type)
    member = getattr(np.generic if cls and issubclass(cls, np.generic) else cls or np.generic, name, None)
    if not is_instance(member, _UNBOUND_METHODS):
        return None
    return s.method(constant(member), instance if cls else s.apply(types.dtype_of(instance.type).type, instance))


def _constant_attribute(s: Context, holder: Value, name: str) -> Value | None:
    found = holder.constant
    if is_instance(found, (python_types.ModuleType, language.Namespace)):
        if name in vars(found):
            return _module_variable(s, holder, name)
        if not (is_fixed_module(vars(found)) and hasattr(found, name)):
            return None
        load_library_rules()  # asking may have imported a submodule
        return constant(getattr(found, name))
    if is_instance(found, enum.EnumType) and name in found.__members__:  # which cannot be rebound
        return s.witnesses.attribute(holder, name, s.location)
    if is_instance(found, type):
        member = s.class_member(found, name)
        if is_instance(member, classmethod):
            return s.method(constant(member.__func__), holder)
        if is_instance(member, (*_UNBOUND_METHODS, python_types.BuiltinFunctionType, staticmethod)):
            return _as_function(getattr(member, "__func__", member), found)
        is_data = member is not MISSING and not hasattr(type(member), "__get__")
        return s.witnesses.attribute(holder, name, s.location) if is_data and s.readable(holder) else None
    if is_instance(found, (np.dtype, np.finfo, np.iinfo, range)) and not callable(getattr(found, name, len)):
        return s.lift(getattr(found, name))
    return constant(found.type) if is_instance(found, np.dtype) and name == "type" else None


def _own_attribute(s: Context, instance: Value, name: str) -> Value | object | None:
    """What the instance itself holds: a value, MISSING for certainly nothing, or None if that is not known."""
    if found := s.made_by(instance, structure.new_instance):
        return found.entries.get(name, MISSING)
    cls = types.class_of(instance.type)
    assert cls is not None
    if not cls.__dictoffset__ and name not in structure.slot_names(cls):
        return MISSING
    witness = s.readable(instance, by_location=True)
    if witness is None:
        return None
    if name in structure.attributes_of(witness.value):
        return s.witnesses.attribute(instance, name, s.location)
    if not cls.__dictoffset__ or name in structure.slot_names(cls):
        return None
    s.witnesses.assume(Lacks(Attribute(witness.path, "__dict__"), name))
    return MISSING


def _instance_attribute(s: Context, instance: Value, cls: type, name: str) -> Value | None:
    member = s.class_member(cls, name)
    if isinstance(instance.type, Record) and name in getattr(cls, "_fields", ()):
        return containers.entry(s, instance, cls._fields.index(name))  # type: ignore[attr-defined]
    if name == "__class__":
        return constant(cls)
    if member is vars(enum.Enum)["value"] and instance in s.witnesses.seen:
        return s.witnesses.attribute(instance, "_value_", s.location)
    is_slot = is_instance(member, python_types.MemberDescriptorType)
    if hasattr(type(member), "__set__") and not is_slot:
        return _bound(s, member, instance, cls)
    witness = s.readable(instance, by_location=True)
    if witness and (field := s.heap.field(witness, name, is_attribute=True)):
        return accesses.read(
            s,
            field,
            lambda: (
                _unstored_attribute(s, instance, cls, name, member)
                or s.generic(constant(getattr), [instance, constant(name)], {})
            ),
        )
    return _unstored_attribute(s, instance, cls, name, member)


def _unstored_attribute(s: Context, instance: Value, cls: type, name: str, member: Any) -> Value | None:
    if is_instance(member, functools.cached_property) and (fresh := caches.cached_property(s, instance, member)):
        return fresh
    own = _own_attribute(s, instance, name)
    if isinstance(own, Value):
        return own
    if is_instance(member, functools.cached_property) or (own is MISSING and hasattr(type(member), "__get__")):
        return _bound(s, member, instance, cls)
    if own is MISSING and member is not MISSING:
        return _constant_attribute(s, constant(cls), name)
    fallback = s.class_member(cls, "__getattr__") if member is MISSING else MISSING
    return (
        s.call(constant(fallback), [instance, constant(name)], {})
        if own is MISSING and fallback is not MISSING
        else None
    )


@handles(getattr)
def _getattr(s: Context, instance: Value, name: Value, default: Value | None = None) -> Value | None:
    name = s.pin(name)
    cls = types.class_of(instance.type)
    if default is not None:
        return (
            s.inline_rule(objects.attribute_or_default, [instance, name, default], {}) if s.frame.must_resolve else None
        )
    if not name.is_constant:
        return None
    if types.is_numeric(instance.type) or (s.trusted and cls is None and name.constant in objects.ARRAY_ATTRIBUTES):
        return _numeric_attribute(s, instance, name.constant)
    if name.constant in s.heap.rebound:
        return None
    if instance.is_constant and (found := _constant_attribute(s, instance, name.constant)):
        return found
    if proxy := s.made_by(instance, super):
        start, subject = proxy.parts
        actual = types.class_of(subject.type)
        assert actual is not None
        return _bound(s, s.class_member(actual, name.constant, after=start.constant), subject, actual)
    if cls is None or issubclass(cls, (type, python_types.ModuleType, super)):
        return None
    if issubclass(cls, np.ndarray) and not isinstance(references.class_attribute(cls, name.constant), property):
        return None
    hook = references.class_attribute(cls, "__getattribute__")
    if isinstance(hook, python_types.FunctionType):
        return s.call(constant(hook), [instance, name], {})
    return _instance_attribute(s, instance, cls, name.constant)


@handles(object.__getattribute__)
def _plain_getattr(s: Context, instance: Value, name: Value) -> Value | None:
    name, cls = s.pin(name), types.class_of(instance.type)
    return _instance_attribute(s, instance, cls, name.constant) if cls and name.is_constant else None


@handles(super)
def _super(s: Context, start: Value, subject: Value) -> Value | None:
    cls = types.class_of(subject.type)
    if start.is_constant and cls is not None and start.constant in cls.__mro__:
        return s.virtual(super, Instance(super), (start, subject))
    return None


@handles(setattr)
def _setattr(s: Context, instance: Value, name: Value, value: Value) -> Value | None:
    cls = types.class_of(instance.type)
    if cls is np.ndarray:
        return s.inline_rule(objects.assign_to_array, [instance, s.pin(name), value], {})
    if cls is not None and issubclass(cls, (type, python_types.ModuleType)) and s.pin(name).is_constant:
        s.heap.rebound.add(s.pin(name).constant)
    if cls is not None and issubclass(cls, DEFINITIONS) and s.pin(name).is_constant:
        witness = s.witnesses.of(instance)
        if witness or instance.is_constant:
            note_assigned(witness.value if witness else instance.constant, s.pin(name).constant)
    if cls is None or issubclass(cls, type):
        return None
    hook = s.class_member(cls, "__setattr__")
    if isinstance(hook, python_types.FunctionType):
        is_frozen = hook.__code__.co_filename == "<string>"  # a frozen dataclass, which only raises
        return (
            s.emit(setattr, [instance, name, value], Effect.MOVE)
            if is_frozen
            else s.call(constant(hook), [instance, name, value], {})
        )
    return _plain_setattr(s, instance, name, value)


@handles(object.__setattr__)
def _plain_setattr(s: Context, instance: Value, name: Value, value: Value) -> Value | None:
    name, cls = s.pin(name), types.class_of(instance.type)
    if cls is None or not name.is_constant:
        return None
    member = s.class_member(cls, name.constant)
    if is_instance(member, property) and member.fset is not None:
        return s.call(constant(member.fset), [instance, value], {})
    setter = references.class_attribute(type(member), "__set__")
    if isinstance(setter, python_types.FunctionType):
        return s.call(constant(setter), [constant(member), instance, value], {})
    is_slot = name.constant in structure.slot_names(cls)
    is_plain = is_slot or (setter is MISSING and cls.__dictoffset__)
    if (found := s.changeable(instance, structure.new_instance)) and is_plain:
        found.entries[name.constant] = value
        return NONE
    overridden = isinstance(references.class_attribute(cls, "__setattr__"), python_types.FunctionType)
    function = object.__setattr__ if overridden else setattr
    is_opened = is_plain and instance not in s.virtuals and structure.is_plain_class(cls)
    stored = accesses.store_attribute(s, instance, name, value, function) if is_opened else None
    return stored or s.move(function, [instance, name, value], {})


@handles(structure.new_instance)
def _new_instance(s: Context, cls: Value) -> Value | None:
    plain = cls.is_constant and structure.is_plain_class(cls.constant) and not hasattr(cls.constant, "__del__")
    return s.virtual(structure.new_instance, Instance(cls.constant), [cls]) if plain else None


@handles(generators.to_be_closed)
def _to_be_closed(s: Context, made: Value, maker: Value, *adapters: Value) -> Value | None:
    method = s.made_by(maker, python_types.MethodType)
    maker = method.parts[0] if method else maker
    is_other = maker.is_constant and not inspect.isgeneratorfunction(maker.constant)
    return NONE if is_other or made in s.virtuals or not isinstance(made.type, types.Unknown) else None


@handles(type)
def _type(s: Context, value: Value) -> Value | None:
    cls = types.class_of(value.type)
    return None if cls is None else constant(cls)


@handles(isinstance)
def _isinstance(s: Context, value: Value, wanted: Value) -> Value | None:
    options, classes = s.frozen(wanted), _classes(value)
    options = options if isinstance(options, tuple) else (options,)
    if classes is None or not all(type(option) in (type, abc.ABCMeta) for option in options):
        return None
    answers = {issubclass(cls, options) for cls in classes}
    return constant(answers.pop()) if len(answers) == 1 else None


@handles(hasattr)
def _hasattr(s: Context, holder: Value, name: Value) -> Value | None:
    if holder.is_constant and isinstance(holder.constant, type) and name.is_constant:
        s.class_member(holder.constant, name.constant)
        return constant(hasattr(holder.constant, name.constant))
    return None


@handles(operator.is_)
def _is(s: Context, a: Value, b: Value) -> Value | None:
    if a is b:
        return TRUE
    if a.is_constant and b.is_constant:
        return constant(a.type == b.type)
    left, right = _classes(a), _classes(b)
    if left is not None and right is not None and left.isdisjoint(right):
        return FALSE
    flag, other = (a, b) if b.is_constant else (b, a)
    if flag.type == types.BOOL and type(s.frozen(other)) is bool:
        return s.apply(operator.eq, flag, other)
    if not (_may_be_copy(s, a) and _may_be_copy(s, b)):
        return None
    as_they_are = s.emit(operator.is_, [a, b], Effect.OBSERVE, types.BOOL)
    return s.branch(as_they_are, lambda: [TRUE], lambda: [s.emit(is_same, [a, b], Effect.OBSERVE, types.BOOL)])[0]


def _may_be_copy(s: Context, value: Value) -> bool:
    """Whether the user's code could be asking about a part of a differentiated argument."""
    is_users = not (s.trusted or s.frame.is_in_rule or is_fixed_code(s.frame.running))
    return is_users and not (value.is_constant or isinstance(value.type, Scalar) or types.is_inert(value.type))


@handles(id)
def _id(s: Context, value: Value) -> Value | None:
    return (
        s.emit(identity_of, [value], Effect.OBSERVE, types.INT)
        if _may_be_copy(s, value) and not isinstance(value.type, Array)
        else None
    )


def _compares_identities(a: Value, b: Value) -> bool:
    methods = (getattr(types.class_of(value.type), name, None) for value in (a, b) for name in ("__eq__", "__ne__"))
    return all(isinstance(v.type, Instance) for v in (a, b)) and set(methods) == {object.__eq__, object.__ne__}


@handles(operator.eq)
def _eq(s: Context, a: Value, b: Value) -> Value | None:
    return _is(s, a, b) if _compares_identities(a, b) else None


@handles(operator.ne)
def _ne(s: Context, a: Value, b: Value) -> Value | None:
    return _is_not(s, a, b) if _compares_identities(a, b) else None


@handles(operator.is_not)
def _is_not(s: Context, a: Value, b: Value) -> Value | None:
    same = _is(s, a, b)
    return same and s.apply(operator.not_, same)


@handles(bool)
def _truth(s: Context, value: Value = FALSE) -> Value | None:
    if value.type == types.BOOL:
        return s.pin(value)
    if value.is_constant and is_code(value.constant):
        return constant(bool(value.constant))
    if types.class_of(value.type) is list and value in s.witnesses.seen and (count := containers.length(s, value)):
        return s.apply(operator.gt, count, 0)
    keys = containers.known_keys(s, value)
    return None if keys is None else constant(bool(keys))


def _python_method(s: Context, value: Value, name: str) -> Value | None:
    cls = types.class_of(value.type)
    member = MISSING if cls is None or types.is_numeric(value.type) else s.class_member(cls, name)
    has_rule = composite_for(member) is not None and getattr(member, "__objclass__", None) is not np.ndarray
    return constant(member) if has_rule or is_instance(member, python_types.FunctionType) else None


def _binary(s: Context, function: Any, a: Value, b: Value) -> Value | None:
    left, right = _classes(a), _classes(b)
    if left is None or right is None:
        return None
    forward, reflected = (_python_method(s, v, name) for v, name in zip((a, b), objects.BINARY_METHODS[function]))
    if left == right:
        reflected = None
    if isinstance(a.type, Array):  # NumPy makes an object array of it, unless it opts out
        [cls] = right if reflected else [object]
        defers = getattr(cls, "__array_ufunc__", MISSING) is None or getattr(cls, "__array_priority__", 0) > 0
        reflected = reflected if defers else None
    subclass_first = reflected is not None and issubclass(next(iter(right)), tuple(left))
    methods = [m for m in ((reflected, forward) if subclass_first else (forward, reflected)) if m is not None]
    if not methods:
        return None
    order = constant(methods[0] is reflected)
    return s.inline_rule(objects.first_implemented, [*[*methods, NONE][:2], order, a, b], {})


def special_method(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """An operator or builtin, applied to an object whose class implements it in Python."""
    if function in objects.BINARY_METHODS and len(args) == 2:
        return _binary(s, function, *args)
    if function in objects.AUGMENTED and len(args) == 2 and (cls := types.class_of(args[0].type)):
        name, fallback = objects.AUGMENTED[function]
        if method := _python_method(s, args[0], name):
            return s.inline_rule(objects.augment, [method, constant(fallback), *args], {})
        if issubclass(cls, list) and function is operator.iadd:
            return s.inline_rule(objects.extend_in_place, args, {})
        return None if hasattr(cls, name) else s.resolve(constant(fallback), args, {})
    if (
        function in objects.SPECIAL_METHODS
        and args
        and (method := _python_method(s, args[0], objects.SPECIAL_METHODS[function]))
    ):
        return s.call(method, args, keywords)
    return None
