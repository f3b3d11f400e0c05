"""Finds what a function of NumPy's or SciPy's would do with instances of subclasses, by running it on stand-ins.

A stand-in is a plain array that notes each instance made from it, and any use of what its class adds. If there is no
such use, the function computes what it does on plain arrays, and only the hooks that made its results are left to run.
"""

from __future__ import annotations

import dis
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from stadt.rules.arrays.hooks import finalised, is_own
from stadt.rules.kinds import Array
from stadt.rules.references import class_attribute
from stadt.runtime.introspection import instance_dict
from stadt.runtime.memory import fresh
from stadt.runtime.subclasses import bare, is_array_subclass

_FOLLOWED = ("__array_finalize__", "__array_wrap__", "__array_priority__")
_UNUSED = ("__getattribute__", "__init__", "__doc__", "__hash__", "__repr__", "__str__", "__setattr__")
_COPYING = frozenset({"getattr", "setattr", "hasattr", "isinstance", "type"})


class Plan(NamedTuple):
    """`restore(result, *details)` makes the result on plain arrays the real one."""

    restore: Callable[..., Any]
    details: tuple[Any, ...] = ()


def as_it_is(result: Any) -> Any:
    return result


def _the_argument(result: Any, argument: Any) -> Any:
    return argument


def _wrapped_by(result: Array, wrapper: Any, *options: Any) -> Any:
    return type(wrapper).__array_wrap__(wrapper, np.asarray(result), *options)


def _each(results: Any, build: Any, plans: list[Plan]) -> Any:
    return build([plans[k].restore(results[k], *plans[k].details) for k in range(len(plans))])


@dataclass
class Rehearsal:
    plan: Plan | None = None  # None if the call failed, or met an obstacle
    obstacle: str = ""  # the member that the function used, though the class has its own
    skips_hooks: bool = False  # on intermediate arrays, where they may do more than pass attributes on
    _originals: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # each stand-in, and the argument
    _made: dict[int, tuple[Any, Any, Any]] = field(default_factory=dict)  # each instance, its source, a wrap's options

    def stand_in(self, value: Any, copies: bool) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self.stand_in(item, copies) for item in value)
        if not issubclass(type(value), np.ndarray):
            return value
        cls: Any = type(value)
        plain = bare(value)
        array = (plain.copy("K") if plain.dtype.hasobject else fresh(plain)) if copies else plain.view()
        array.flags.writeable = copies
        if is_array_subclass(cls):
            del self._made[id(array := array.view(_stand_in_class(cls)))]
        self._originals[id(array)] = array, value
        return array

    def _origin(self, source: Any) -> Any:
        while id(source) in self._made:
            source = self._made[id(source)][1]
        return self._originals.get(id(source), (None, source))[1]

    def plan_for(self, result: Any, returned: set[int]) -> Plan:
        if id(result) in self._originals:
            return Plan(_the_argument, (self._originals[id(result)][1],))
        if id(result) in self._made:
            returned.add(id(result))
            _, source, options = self._made[id(result)]
            if options is None:
                return Plan(finalised, (type(result).real_class, self._origin(source)))
            return Plan(_wrapped_by, (self._origin(source), *options))
        if is_array_subclass(type(result)):
            self.obstacle = f"the class {type(result).__name__}"
        parts = [self.plan_for(part, returned) for part in result] if isinstance(result, (list, tuple)) else []
        if all(part.restore is as_it_is for part in parts):
            return Plan(as_it_is)
        return Plan(_each, (getattr(type(result), "_make", type(result)), parts))

    def finish(self, result: Any) -> None:
        returned: set[int] = set()
        plan = self.plan_for(result, returned)
        classes = {type(made).real_class for key, (made, _, _) in self._made.items() if key not in returned}
        self.plan, self.skips_hooks = None if self.obstacle else plan, not all(map(only_passes_attributes_on, classes))


class _Current(threading.local):
    rehearsal: Rehearsal


_current = _Current()


def _stop_at(cls: type, name: str) -> NoReturn:
    _current.rehearsal.obstacle = f"{cls.__name__}.{name}"
    raise LookupError(name)


class _StandIn(np.ndarray):
    real_class: Any

    def __new__(cls, *args: Any, **keywords: Any) -> NoReturn:
        _stop_at(cls.real_class, "__new__")

    def __array_finalize__(self, source: Any) -> None:
        _current.rehearsal._made[id(self)] = self, source, None

    def __array_wrap__(self, array: Any, *options: Any) -> Any:
        if not is_own(cls := type(self).real_class, "__array_wrap__"):
            return np.ndarray.__array_wrap__(self, array, *options) if array is not self else self
        if options and options[0] is not None:  # it would be given a ufunc's operands
            _stop_at(cls, "__array_wrap__")
        result = np.ndarray.view(array, type(self))
        _current.rehearsal._made[id(result)] = result, self, options
        return result

    def __getattribute__(self, name: str) -> Any:
        cls = type(self).real_class
        if name == "__class__":
            return cls
        is_added = name not in _FOLLOWED and class_attribute(cls, name) is not class_attribute(np.ndarray, name)
        if is_added or name in instance_dict(_current.rehearsal._origin(self)):
            _stop_at(cls, name)
        return object.__getattribute__(self, name)


@functools.lru_cache(maxsize=256)
def _stand_in_class(cls: Any) -> type:
    def stopping(name: str) -> Callable[..., NoReturn]:
        return lambda *args, **keywords: _stop_at(cls, name)

    special = [name for name in vars(np.ndarray) if name.startswith("__") and name not in (*_FOLLOWED, *_UNUSED)]
    own = {name: stopping(name) for name in special if class_attribute(cls, name) is not vars(np.ndarray)[name]}
    priority = cls.__array_priority__ if is_own(cls, "__array_priority__") else 0.0
    return type(cls.__name__, (_StandIn,), {**own, "real_class": cls, "__array_priority__": priority})


def only_passes_attributes_on(cls: Any) -> bool:
    """Whether its hooks compute nothing, so that it does not matter how often they run, or whether in C."""
    if any(is_own(cls, f"__array_{name}__") for name in ("wrap", "ufunc", "function")):
        return False
    return not is_own(cls, "__array_finalize__") or _only_copies(cls, cls.__array_finalize__)


@functools.lru_cache(maxsize=256)
def _only_copies(cls: type, finalize: Any) -> bool:
    if type(finalize) is not FunctionType or finalize.__closure__ or is_own(cls, "__setattr__"):
        return False
    steps = list(dis.get_instructions(finalize))
    computes = any(step.opname.startswith(("BINARY_", "UNARY_NEG", "MAKE_FUNC", "STORE_GLOBAL")) for step in steps)
    called = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    members = [class_attribute(cls, step.argval) for step in steps if type(step.argval) is str]
    return not computes and called <= _COPYING and not any(hasattr(member, "__get__") for member in members)


def rehearse(function: Any, args: tuple[Any, ...], keywords: dict[str, Any], may_write: bool) -> Rehearsal:
    """An error is left for the real call to raise."""
    rehearsal = _current.rehearsal = Rehearsal()
    given, named = rehearsal.stand_in((args, [*keywords.values()]), may_write)
    try:
        with np.errstate(all="ignore"):
            result = getattr(function, "_implementation", function)(*given, **dict(zip(keywords, named)))
    except Exception:
        return rehearsal
    else:
        rehearsal.finish(result)
        return rehearsal
    finally:
        del _current.rehearsal
