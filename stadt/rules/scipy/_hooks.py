"""What can be told of the hooks that define a distribution, such as `_logpdf`, without running them."""

from __future__ import annotations

import builtins
import dis
import functools
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from scipy import stats

from stadt.ops.record import op_for
from stadt.rules.kinds import Constant, Elementwise, Shape

_BASES = stats.rv_continuous, stats.rv_discrete
_POINTWISE = (np.asarray, np.round, abs, pow)  # beside the elementwise primitives
_BOUNDS = ("a", "b")


def is_scipys_family(cls: type) -> bool:
    return cls.__module__.startswith("scipy.") and not cls.__name__.startswith("rv_")


def _is_scipys(function: Any) -> bool:
    return type(function) is FunctionType and function.__globals__.get("__name__", "").startswith("scipy.stats.")


def is_unpatched(law: Any, name: str) -> bool:
    """Whether an attribute is absent, or the method that SciPy gave to this family."""
    if name in vars(law):
        return False
    member = getattr(type(law), name, None)
    owners = {base.__name__ for base in type(law).__mro__}
    return member is None or (_is_scipys(member) and member.__code__.co_qualname.partition(".")[0] in owners)


def is_inherited(law: Any, name: str) -> bool:
    return name not in vars(law) and any(getattr(type(law), name) is getattr(base, name, None) for base in _BASES)


@functools.cache
def _is_straight(code: CodeType) -> bool:
    """Whether it has no branch, subscript or inner function, and changes no array in place."""
    for step in dis.get_instructions(code):
        is_augmented = step.opname == "BINARY_OP" and step.argrepr.endswith(("=", "]"))
        does_more = any(word in step.opname for word in ("SUBSCR", "SLICE", "FUNCTION", "DEREF", "STORE_ATTR", "KW"))
        if is_augmented or does_more or step.opcode in dis.hasjrel:
            return False
    return True


def chooses(function: FunctionType) -> bool:
    """Whether it may take one of several formulas."""
    code = function.__code__
    return "where" in code.co_names or any(step.opname == "COMPARE_OP" for step in dis.get_instructions(code))


def _is_pointwise(meaning: Any) -> bool:
    if isinstance(meaning, (ModuleType, int, float)):
        return True
    rule = op_for(meaning).rule
    is_primitive = isinstance(rule, Elementwise) or (isinstance(rule, Constant) and rule.shape is Shape.BROADCAST)
    return is_primitive or any(meaning is function for function in _POINTWISE)


def _meanings(function: FunctionType, name: str, cls: type) -> list[Any]:
    """All that a name in the function could stand for: a global, an attribute of a module that it uses, or a method."""
    variables = function.__globals__
    modules = (found for found in map(variables.get, function.__code__.co_names) if isinstance(found, ModuleType))
    found = [table[name] for table in (variables, *map(vars, modules)) if name in table]
    found += [getattr(cls, name)] if hasattr(cls, name) else []
    return found or ([getattr(builtins, name)] if hasattr(builtins, name) else [])


def arithmetic_in(function: Any, cls: type, callers: tuple[Any, ...] = ()) -> list[FunctionType] | None:
    """The function and those that it calls, if together they only do arithmetic on each element."""
    if not _is_scipys(function) or function in callers or not _is_straight(function.__code__):
        return None
    found = [function]
    for name in function.__code__.co_names:
        meanings = _meanings(function, name, cls)
        if not meanings and name not in _BOUNDS:
            return None
        for meaning in (meaning for meaning in meanings if not _is_pointwise(meaning)):
            if (inner := arithmetic_in(meaning, cls, (*callers, function))) is None:
                return None
            found += inner
    return found
