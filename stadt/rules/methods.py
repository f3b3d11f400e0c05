"""Methods of a library's objects that have typed equivalents, so long as the object is as the library made it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Rule = Callable[..., Any]


@dataclass(frozen=True)
class Equivalent:
    """`rule(*constants, instance, *args, **keywords)` takes numbers and arrays, and may return NotImplemented.

    It is right while the object keeps its `members`, which come from its class, and the values at its `settings`,
    which are dotted paths of attributes.
    """

    rule: Rule
    constants: tuple[Any, ...]
    members: tuple[str, ...]
    settings: tuple[str, ...]


@dataclass(frozen=True)
class Binder:
    """A method that only keeps its arguments in a new object, beside a `copy` of the instance.

    The equivalent's rule fills that object in. It takes the object and the copy before the instance.
    """

    equivalent: Callable[[Any], Equivalent | None]
    result_class: Callable[[Any], type]
    copy: Callable[[Any], Any]


EQUIVALENTS: dict[Any, Callable[[Any], Equivalent | None]] = {}  # for each method, what it is on a given object
BINDERS: dict[Any, Binder] = {}
FORWARDERS: dict[Any, Rule] = {}  # methods of a binder's result: `rule(name, instance, *args)` adds what was kept
FORMULAS: set[Any] = set()  # the library's own functions that equivalents call, which are only arithmetic


def is_certain(condition: Any) -> bool:
    """In compiled code, whether it is known to hold while compiling."""
    return condition is True


def is_wide(array: Any, axis: int) -> bool:
    """In compiled code, whether it is known while compiling that this axis is not of length 1."""
    return bool(array.shape[axis] != 1)
