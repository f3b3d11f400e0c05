"""Resolves a call of a function, class or object whose behaviour is written in Python."""

from __future__ import annotations

import collections
import types as python_types
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import Value, constant
from stadt.ir.types import Const, Instance, Type
from stadt.rules import objects, references
from stadt.rules.array_likes import by_source
from stadt.rules.tables.following import is_followed
from stadt.runtime import language
from stadt.runtime.origins import is_fixed, is_library, is_ours
from stadt.specialise.builder import Keywords
from stadt.specialise.calls import inlining, installed
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import HasType
from stadt.specialise.heap.witnesses import python_function


def resolve(s: Context, callee: Value, args: Sequence[Value], keywords: Keywords) -> Value | None:
    cls = types.class_of(callee.type)
    if callee.is_constant and is_followed(callee.constant):  # an operator or an attribute may have led to it
        return s.inline_rule(by_source, [callee, *args], keywords) if s.frame.must_resolve else None
    if cls is python_types.FunctionType:
        has_rule = callee.is_constant and rules.has_rule(callee.constant)
        return None if has_rule or callee.holds(language.apply) else inlining.inline(s, callee, args, keywords)
    if cls is None or types.is_numeric(callee.type):
        return None
    witness = s.witnesses.of(callee)
    if cls is python_types.MethodType and witness:
        parts = [s.witnesses.attribute(callee, name, s.location) for name in ("__func__", "__self__")]
        return s.call(parts[0], [parts[1], *args], keywords)
    if witness and (original := python_function(witness.value)) is not witness.value:
        s.witnesses.assume(HasType(witness.path, Const(witness.value)))
        return s.call(constant(original), args, keywords)
    if cls in objects.CALLERS:
        return s.inline_rule(objects.CALLERS[cls], [callee, *args], keywords) if s.frame.must_resolve else None
    method = s.class_member(cls, "__call__")
    if isinstance(method, python_types.FunctionType):
        return s.call(constant(method), [callee, *args], keywords)
    if callee.is_constant and isinstance(callee.constant, type) and _is_built_in_python(s, callee.constant):
        if not s.frame.must_resolve and any(map(_is_installed, _constructors(callee.constant))):
            installed.begin_trial(s)
        return s.inline_rule(objects.construct, [callee, *args], keywords)
    return None


def _constructors(cls: type) -> list[Any]:
    """Those that are written in Python."""
    hooks = (references.class_attribute(cls, name) for name in ("__init__", "__new__"))
    return [getattr(h, "__func__", h) for h in hooks if isinstance(h, (python_types.FunctionType, staticmethod))]


def _is_built_in_python(s: Context, cls: type) -> bool:
    if not (written := _constructors(cls)):
        hooks = [references.class_attribute(cls, name) for name in ("__init__", "__new__")]
        extends_container = not is_fixed(cls) and issubclass(cls, (list, tuple, dict, collections.deque))
        is_bare = hooks[1] is object.__new__ and hooks[0] is object.__init__
        return is_bare or (extends_container and s.frame.must_resolve)
    return s.frame.must_resolve or (s.options.inline and all(_may_inline(s, hook) for hook in written))


def _is_installed(hook: Any) -> bool:
    return type(hook) is python_types.FunctionType and is_library(hook.__code__.co_filename)


def _may_inline(s: Context, hook: Any) -> bool:
    if _is_installed(hook):
        return installed.may_try(s, hook.__code__, hook.__globals__)
    return type(hook) is python_types.FunctionType or not _is_foreign(hook)


def _is_foreign(function: Any) -> bool:
    """Whether `function` belongs to a fixed package, and so can change no variable that compiled code reads."""
    if isinstance(function, python_types.FunctionType):
        return is_fixed(function) and not is_ours(function.__code__.co_filename)
    module = getattr(function, "__module__", None) or getattr(getattr(function, "__objclass__", None), "__module__", "")
    return isinstance(function, np.ufunc) or str(module).partition(".")[0] in ("numpy", "scipy", "cupy", "math", "time")


def _is_foreign_state(type_: Type) -> bool:
    return isinstance(type_, Instance) and type_.cls.__module__.startswith("numpy.random")


def may_change_heap(s: Context, callee: Value, values: Sequence[Value]) -> bool:
    """Whether a call that is left to run time could reach an object of the user's."""
    sees_only_numbers = all(
        types.is_numeric(v.type) or (types.is_inert(v.type) and not callable(s.frozen(v))) or _is_foreign_state(v.type)
        for v in values
    )
    return not (callee.is_constant and _is_foreign(callee.constant) and sees_only_numbers)
