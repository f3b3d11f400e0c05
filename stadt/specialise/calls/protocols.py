"""Resolves attributes, operators on objects, and questions about classes."""

from __future__ import annotations

import abc
import collections
import enum
import functools
import inspect
import operator
import types as python_types
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.frontend.synthesised import dataclass_init, is_dataclass_init
from stadt.ir import types
from stadt.ir.nodes import FALSE, NONE, TRUE, Effect, Value, constant
from stadt.ir.types import Array, Instance, Record
from stadt.rules import composite_for, load_library_rules, objects, references
from stadt.rules.arrays import hooks
from stadt.runtime import generators, language, structure
from stadt.runtime.introspection import is_instance
from stadt.runtime.language import MISSING
from stadt.runtime.origins import is_fixed_module
from stadt.runtime.package_state import note_assigned
from stadt.runtime.packages import DEFINITIONS
from stadt.runtime.pools.forms import TABLES, Misfit
from stadt.runtime.subclasses import is_array_subclass
from stadt.specialise.builder import Keywords
from stadt.specialise.calls import caches, reshaping, subclasses
from stadt.specialise.calls.identity import classes_of
from stadt.specialise.calls.variables import module_variable
from stadt.specialise.context import Context
from stadt.specialise.heap import accesses, containers
from stadt.specialise.heap.containers import handles
from stadt.specialise.heap.facts import Attribute, Lacks
from stadt.specialise.heap.witnesses import is_code
from stadt.specialise.pools import choices, records

_UNBOUND_METHODS = (python_types.FunctionType, python_types.MethodDescriptorType, python_types.WrapperDescriptorType)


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
            return module_variable(s, holder, name)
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
        if is_instance(member, python_types.ClassMethodDescriptorType) and composite_for(getattr(found, name)):
            return constant(getattr(found, name))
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
    if (not cls.__dictoffset__ and name not in structure.slot_names(cls)) or choices.is_held(s, instance):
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
    if is_array_subclass(cls) and is_instance(member, python_types.GetSetDescriptorType):
        return subclasses.attribute(s, instance, name)
    if member is vars(enum.Enum)["value"] and instance in s.witnesses.seen:
        return s.witnesses.attribute(instance, "_value_", s.location)
    is_slot = is_instance(member, python_types.MemberDescriptorType)
    if hasattr(type(member), "__set__") and not is_slot:
        return _bound(s, member, instance, cls)
    if choices.is_held(s, instance) and (cls.__dictoffset__ or is_slot) and cls not in TABLES:
        if is_instance(member, functools.cached_property):
            raise Misfit
        return records.get(s, instance, name, lambda: None if is_slot else _inherited(s, instance, cls, name, member))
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
    is_lacking = own is MISSING or is_instance(member, functools.cached_property)
    return _inherited(s, instance, cls, name, member) if is_lacking else None


def _inherited(s: Context, instance: Value, cls: type, name: str, member: Any) -> Value | None:
    """What the class gives to an instance that holds nothing under `name`."""
    if hasattr(type(member), "__get__"):
        return _bound(s, member, instance, cls)
    if member is not MISSING:
        return _constant_attribute(s, constant(cls), name)
    fallback = s.class_member(cls, "__getattr__")
    return None if fallback is MISSING else s.call(constant(fallback), [instance, constant(name)], {})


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
    if found := subclasses.interface(s, instance, name):
        return found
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
    if issubclass(cls, np.ndarray) and not is_array_subclass(cls):
        return s.apply(np.transpose, instance) if name.constant == "T" and cls is np.ndarray else None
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
    if instance.type == Instance(np.ndarray):
        return s.inline_rule(hooks.set_attribute, [instance, s.pin(name), value], {})
    if cls is np.ndarray:
        reshaped = reshaping.assign_shape(s, instance, value) if s.frozen(s.pin(name)) == "shape" else None
        return reshaped or s.inline_rule(objects.assign_to_array, [instance, s.pin(name), value], {})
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
    if is_array_subclass(cls) and setter is not MISSING and references.is_arrays_own(cls, name.constant):
        return s.inline_rule(hooks.set_attribute, [instance, name, value], {})
    is_slot = name.constant in structure.slot_names(cls)
    is_plain = is_slot or (setter is MISSING and cls.__dictoffset__)
    if is_plain and choices.is_held(s, instance) and cls not in TABLES:
        return records.put(s, instance, name.constant, value)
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
    options, classes = s.frozen(wanted), classes_of(value)
    options = options if isinstance(options, tuple) else (options,)
    if classes is None or not all(type(option) in (type, abc.ABCMeta) for option in options):
        return None
    answers = {issubclass(cls, options) for cls in classes}
    return constant(answers.pop()) if len(answers) == 1 else None


@handles(hasattr)
def _hasattr(s: Context, holder: Value, name: Value) -> Value | None:
    cls = types.class_of(holder.type)
    if cls and choices.is_held(s, holder) and name.is_constant and cls.__dictoffset__ and cls not in TABLES:
        is_plain = all(s.class_member(cls, key) is MISSING for key in (name.constant, "__getattr__"))
        return records.has(s, holder, name.constant) if is_plain else None
    if holder.is_constant and isinstance(holder.constant, type) and name.is_constant:
        s.class_member(holder.constant, name.constant)
        return constant(hasattr(holder.constant, name.constant))
    return None


@handles(bool)
def _truth(s: Context, value: Value = FALSE) -> Value | None:
    if value.type == types.BOOL:
        return s.pin(value)
    if types.class_of(value.type) in (python_types.FunctionType, python_types.MethodType):
        return TRUE
    if value.is_constant and is_code(value.constant):
        return constant(bool(value.constant))
    cls = value.type.cls if isinstance(value.type, Instance) and structure.is_plain_class(value.type.cls) else None
    if cls and all(s.class_member(cls, name) is MISSING for name in ("__bool__", "__len__")):
        return TRUE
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
    left, right = classes_of(a), classes_of(b)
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


def _augment_sequence(s: Context, function: Any, cls: type, items: Value, other: Value) -> Value | None:
    """Python lets the right operand answer first, so `items += array` is a sum. Only a subclass's `+=` does not."""
    is_sum, binary = function is operator.iadd, objects.AUGMENTED[function][1]
    if cls in (list, collections.deque) or not is_sum:
        if (classes := classes_of(other)) is None:
            return None
        if any(issubclass(each, (np.ndarray, np.number) if is_sum else np.ndarray) for each in classes):
            return s.resolve(constant(binary), [items, other], {})
        if reflected := _python_method(s, other, objects.BINARY_METHODS[binary][1]):
            own = objects.extend_in_place if is_sum else objects.repeat_in_place
            return s.inline_rule(objects.augment_reflected, [reflected, constant(own), items, other], {})
    return s.inline_rule(objects.extend_in_place, [items, other], {}) if is_sum else None


def special_method(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """An operator or builtin, applied to an object whose class implements it in Python."""
    if function in objects.BINARY_METHODS and len(args) == 2:
        return _binary(s, function, *args)
    if function in objects.AUGMENTED and len(args) == 2 and (cls := types.class_of(args[0].type)):
        name, fallback = objects.AUGMENTED[function]
        if method := _python_method(s, args[0], name):
            return s.inline_rule(objects.augment, [method, constant(fallback), *args], {})
        if issubclass(cls, (list, collections.deque)) and function in (operator.iadd, operator.imul):
            return _augment_sequence(s, function, cls, *args)
        return None if hasattr(cls, name) else s.resolve(constant(fallback), args, {})
    if (
        function in objects.SPECIAL_METHODS
        and args
        and (method := _python_method(s, args[0], objects.SPECIAL_METHODS[function]))
    ):
        return s.call(method, args, keywords)
    return None
