"""Looks at an object without running its code.

`getattr` may run a `__getattr__`, and `isinstance` asks for `__class__`, which a proxy answers with another's.
"""

from __future__ import annotations

from types import GetSetDescriptorType, MemberDescriptorType, MethodType
from typing import Any, TypeGuard, TypeVar

_T = TypeVar("_T")
_FIELDS = (GetSetDescriptorType, MemberDescriptorType)  # descriptors that are written in C


def is_instance(value: Any, classes: type[_T] | tuple[type[_T], ...]) -> TypeGuard[_T]:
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


def name_of(function: Any) -> str:
    """The name of a callable, or else of its class."""
    name = stored_attribute(function.__func__ if type(function) is MethodType else function, "__name__")
    return name if type(name) is str else type(function).__name__


def stored_attribute(value: Any, name: str, default: Any = None) -> Any:
    """What `value` itself holds under `name`: in a slot, in a field of a class written in C, or in its dict."""
    return _field(value, name, instance_dict(value).get(name, default))
