"""Looks at an object without running its code.

`getattr` may run a `__getattr__`, and `isinstance` asks for `__class__`, which a proxy answers with another's.
"""

from __future__ import annotations

import inspect
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any, TypeGuard, TypeVar, overload

_T = TypeVar("_T")
_FIELDS = (GetSetDescriptorType, MemberDescriptorType)  # descriptors that are written in C


@overload
def is_instance(value: Any, classes: type[_T]) -> TypeGuard[_T]: ...
@overload
def is_instance(value: Any, classes: tuple[type, ...]) -> TypeGuard[Any]: ...
def is_instance(value: Any, classes: Any) -> bool:
    """`isinstance`, by the class that `value` really has."""
    return issubclass(type(value), classes)


def _field(value: Any, name: str, default: Any) -> Any:
    cls = type(value)
    for base in cls.__mro__:
        member: Any = base.__dict__.get(name)
        if type(member) in _FIELDS:
            try:
                return member.__get__(value, cls)
            except AttributeError:  # an empty slot
                break
    return default


def instance_dict(value: Any) -> dict[str, Any]:
    """`vars(value)`, or an empty dict if it has none."""
    found: dict[str, Any] = _field(value, "__dict__", {})
    return found


def stored_attribute(value: Any, name: str, default: Any = None) -> Any:
    """What `value` itself holds under `name`: in a slot, in a field of a class written in C, or in its dict."""
    return _field(value, name, instance_dict(value).get(name, default))


def _stored_name(function: Any) -> Any:
    return stored_attribute(function.__func__ if type(function) is MethodType else function, "__name__")


def has_name(function: Any) -> bool:
    return type(_stored_name(function)) is str


def name_of(function: Any) -> str:
    """The name of a callable, or else of its class."""
    return str(_stored_name(function)) if has_name(function) else type(function).__name__


def signature_of(function: Any) -> inspect.Signature:
    """An instance is called through its class, unless it says what it wraps."""
    call = inspect.getattr_static(type(function), "__call__", None)
    is_wrapper = not instance_dict(function).keys().isdisjoint(("__wrapped__", "__signature__"))
    is_own = type(call) is FunctionType and not is_wrapper and not is_instance(function, type)
    return inspect.signature(MethodType(call, function) if call and is_own else function)
