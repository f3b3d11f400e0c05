"""`copy`. A deep copy is compiled from its source, as are a class's own hooks; here are its leaves."""

from __future__ import annotations

import collections
import copy
import copyreg
import types
from typing import Any

import numpy as np

from stadt.rules.kinds import Array, composite, has_rule, static
from stadt.rules.references import MOVERS
from stadt.runtime import structure
from stadt.runtime.language import refuse


@composite(np.ndarray.__deepcopy__)
def deep_copy_of_array(a: Array, memo: Any, /) -> Array:
    return NotImplemented if a.dtype == object else a.copy(order="K")


@composite(np.generic.__deepcopy__)
def deep_copy_of_scalar(x: Array, memo: Any, /) -> Array:
    return x


def taken_apart(value: Any, protocol: int) -> Any:
    return object.__reduce_ex__(value, protocol)


def has_own(cls: type, name: str) -> bool:
    """Whether the user wrote this hook. A namedtuple's and a dataclass's only list their fields."""
    hook = getattr(cls, name, None)
    return isinstance(hook, types.FunctionType) and hook.__module__ not in ("collections", "dataclasses")


def is_copied_by_attribute(cls: type) -> bool:
    hooks = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__")
    return structure.is_plain_class(cls) and not any(has_own(cls, name) for name in hooks)


def _has_rule_for_state(cls: type) -> bool:
    return has_rule(cls.__getstate__)


static(has_own, _has_rule_for_state, is_copied_by_attribute, structure.is_plain_class)


@composite(copy.copy)
def shallow_copy(value: Any) -> Any:
    cls: Any = type(value)
    if isinstance(value, np.ndarray):
        return value.copy(order="K")
    if isinstance(value, (float, complex, np.generic)):
        return value
    if is_copied_by_attribute(cls):
        duplicate = structure.new_instance(cls)
        for name, attribute in structure.attributes_of(value).items():
            structure.store_attribute(duplicate, name, attribute)
        return duplicate
    if hasattr(cls, "__copy__"):
        return cls.__copy__(value)
    if not (structure.is_plain_class(cls) or isinstance(value, (list, tuple, dict))):
        return NotImplemented
    return copy._reconstruct(value, None, *value.__reduce_ex__(4))  # type: ignore[attr-defined]


@composite(object.__reduce_ex__)
def reduce_for_copying(value: Any, protocol: int, /) -> Any:
    cls: Any = type(value)
    if cls.__reduce__ is not object.__reduce__:
        return cls.__reduce__(value)
    if has_own(cls, "__getnewargs_ex__") or isinstance(value, (float, complex)):
        refuse(f"a {cls.__name__} that holds a differentiated value cannot be copied", "Define __deepcopy__.")
    if not (has_own(cls, "__getstate__") or _has_rule_for_state(cls) or has_own(cls, "__getnewargs__")):
        return taken_apart(value, protocol)
    args = value.__getnewargs__() if hasattr(cls, "__getnewargs__") else ()
    items = iter(value) if isinstance(value, list) else None
    entries = iter(value.items()) if isinstance(value, dict) else None
    return copyreg.__newobj__, (cls, *args), value.__getstate__(), items, entries  # type: ignore[attr-defined]


_PICKLED = (collections.OrderedDict, collections.defaultdict, collections.deque, set, frozenset)
MOVERS.update([taken_apart, object.__getstate__, types.SimpleNamespace.__reduce__])
MOVERS.update(cls.__reduce__ for cls in _PICKLED)
