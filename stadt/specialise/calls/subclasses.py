"""Resolves a dispatched call that has an instance of a subclass of `ndarray` among its operands."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from stadt import rules
from stadt.ir import types
from stadt.ir.nodes import NONE, Effect, Value, constant
from stadt.rules import objects, references
from stadt.rules.arrays import hooks, subclasses
from stadt.rules.arrays.subclasses import DATA, METHODS, PROTOCOLS, UFUNCS
from stadt.rules.kinds import Static
from stadt.runtime.language import MISSING
from stadt.runtime.subclasses import holds_subclass, is_array_subclass
from stadt.specialise.builder import Keywords
from stadt.specialise.calls.operands import package_of
from stadt.specialise.context import Context
from stadt.specialise.heap.facts import HoldsSubclass
from stadt.specialise.heap.witnesses import is_fixed_code

# Each operator's method in C, with its ufunc and its prefix, which says whether it is reflected or in place.
_OPERATORS = {
    vars(np.ndarray)[f"__{prefix}{name}__"]: (ufunc, prefix)
    for name, ufunc in UFUNCS.items()
    for prefix in ("", "r", "i")
    if f"__{prefix}{name}__" in vars(np.ndarray)
}
# How many inputs each method of a ufunc has, and the names of what may follow them.
_UFUNC_METHODS: dict[Any, tuple[int, str]] = {
    np.ufunc.reduce: (1, "axis dtype out keepdims initial where"),
    np.ufunc.accumulate: (1, "axis dtype out"),
    np.ufunc.reduceat: (2, "axis dtype out"),
    np.ufunc.outer: (2, ""),
    np.ufunc.at: (3, ""),
}
_SCALAR_PRIORITY = -1e6


def _class(value: Value) -> Any:
    return types.class_of(value.type) or object


def _has_subclass(s: Context, value: Value) -> bool:
    witness = s.witnesses.seen.get(value)
    if witness is None or type(witness.value) not in (list, tuple) or types.is_inert(value.type):
        return is_array_subclass(_class(value))
    s.witnesses.assume(fact := HoldsSubclass(witness.path, holds_subclass(witness.value)))
    return fact.holds


def _has_own(s: Context, value: Value, name: str) -> bool:
    return s.class_member(_class(value), name) not in (MISSING, vars(np.ndarray)[name])


def _priority(s: Context, value: Value) -> float:
    member = s.class_member(_class(value), "__array_priority__")
    if isinstance(member, (int, float)):
        return member
    return 0.0 if issubclass(_class(value), np.ndarray) else _SCALAR_PRIORITY


def _wrapper(s: Context, inputs: Sequence[Value]) -> Value:
    """The first of the highest priority, where a subclass wins a tie with a plain array."""
    arrays = [v for v in inputs if s.class_member(_class(v), "__array_wrap__") is not MISSING]
    arrays = [v for v in arrays if not issubclass(_class(v), np.generic)]
    best = max(arrays, key=lambda v: (_priority(s, v), _class(v) is not np.ndarray), default=NONE)
    return NONE if _class(best) is np.ndarray else best


def _read(s: Context, value: Value) -> Value:
    """NumPy may ask an instance in a list for its `__float__`, which a plain view would skip."""
    return s.apply(np.array, value) if _class(value) in (list, tuple) and _has_subclass(s, value) else value


def _ufunc(s: Context, ufunc: Value, method: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    """`method` is None for a call. Hooks are given the inputs by position, and `out` as a tuple."""
    count, names = _UFUNC_METHODS.get(method) or (ufunc.constant.nin, "")
    inputs, named = args[:count], {**dict(zip(names.split(), args[count:])), **keywords}
    named = {name: value for name, value in named.items() if _class(value) is not hooks.NO_VALUE}
    out = named.pop("out", None)
    if out and out.holds(...):  # which asks for an array even if it has no axes
        result = _ufunc(s, ufunc, method, inputs, named)
        return result and s.apply(np.asanyarray, result)
    outputs = (s.items(out) if _class(out) is tuple else [out]) if out else [] if method else args[count:]
    if outputs is None or not inputs:
        return None
    if not all(value.holds(None) for value in outputs):
        named["out"] = s.record(outputs)
    operands = [*inputs, *outputs, named.get("where", NONE)]
    asked = {_class(v): v for v in reversed(operands) if _has_own(s, v, "__array_ufunc__")}
    if any(cls.__array_ufunc__ is None for cls in asked):
        return None
    if asked:
        order = hooks.in_order_of_asking(cls for cls in map(_class, operands) if cls in asked)
        subjects = s.record(asked[cls] for cls in order)
        name = constant(method.__name__ if method else "__call__")
        return s.inline_rule(hooks.by_overrides, [ufunc, name, subjects, *inputs], named)
    if method is not np.ufunc.at:
        inputs = [_read(s, value) for value in inputs]
    if method is np.ufunc.outer:
        has_matrix = any(issubclass(_class(value), np.matrix) for value in inputs)  # which NumPy rejects
        return None if has_matrix else s.inline_rule(hooks.outer, [ufunc, *inputs], named)
    if method is np.ufunc.at:
        return s.inline_rule(hooks.on_plain_views, [constant(method), ufunc, *inputs], named)
    if method:
        return s.inline_rule(hooks.reduce_and_wrap, [constant(method), ufunc, _wrapper(s, inputs[:1]), *inputs], named)
    keeps_class = "subok" not in named or s.frozen(s.pin(named.pop("subok"))) is not False
    return s.inline_rule(hooks.call_and_wrap, [ufunc, _wrapper(s, inputs) if keeps_class else NONE, *inputs], named)


def _defers(s: Context, array: Value, other: Value) -> bool:
    """Whether NumPy's operator leaves the call to the other operand."""
    hook = s.class_member(_class(other), "__array_ufunc__")
    return hook is None or (hook is MISSING and _priority(s, other) > _priority(s, array))


def _operator_method(s: Context, method: Any, args: Sequence[Value]) -> Value | None:
    ufunc, prefix = _OPERATORS[method]
    if len(args) != ufunc.nin:
        return None
    if not prefix and ufunc.nin == 2 and _defers(s, *args):
        return constant(NotImplemented)
    output = {"out": args[0]} if prefix == "i" else {}
    is_hooked = any(_has_own(s, args[0], name) for name in ("__array_ufunc__", "__array_wrap__"))
    if ufunc is np.power and prefix != "r" and is_hooked and not issubclass(_class(args[1]), (np.ndarray, list, tuple)):
        return s.inline_rule(hooks.power, args, output)
    return _ufunc(s, constant(ufunc), None, args[::-1] if prefix == "r" else args, output)


def _method(s: Context, value: Value, name: str) -> Any:
    """A NumPy scalar does to an array what an array would, and Python's own classes decline."""
    member = s.class_member(np.ndarray if issubclass(_class(value), np.generic) else _class(value), name)
    return member if type(member) is FunctionType or member is vars(np.ndarray).get(name) else None


def _binary(s: Context, function: Any, a: Value, b: Value) -> Value | None:
    name, reflected = objects.BINARY_METHODS[function]
    forward, backward = _method(s, a, name), _method(s, b, reflected) if _class(a) is not _class(b) else None
    if forward in _OPERATORS and _defers(s, a, b):
        forward = None
    is_more_special = issubclass(_class(b), _class(a)) and backward is not _method(s, a, reflected)
    is_reflected = backward is not None and (forward is None or is_more_special)
    first, second = (backward, forward) if is_reflected else (forward, backward)
    if first in _OPERATORS:
        return _operator_method(s, first, [b, a] if is_reflected else [a, b])
    methods = [constant(first), constant(second), constant(is_reflected)]
    return first and s.inline_rule(objects.first_implemented, [*methods, a, b], {})


def _function(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    if package_of(function) in ("math", "cmath"):
        return s.inline_rule(hooks.on_numbers, [constant(function), *args], keywords)
    if hasattr(function, "_implementation"):
        return s.inline_rule(subclasses.by_overrides, [constant(function), *args], keywords)
    is_data = all(issubclass(_class(value), (*DATA, list, tuple)) for value in (*args, *keywords.values()))
    if not (is_data and rules.has_rule(function)):
        return None
    return s.inline_rule(subclasses.past_overrides, [constant(function), *args], keywords)


def attribute(s: Context, array: Value, name: str) -> Value | None:
    """One that `ndarray` computes."""
    is_view = name in ("T", "mT", "real", "imag") and s.frame.must_resolve
    return s.inline_rule(hooks.attribute, [array, constant(name)], {}) if is_view else None


def interface(s: Context, array: Value, name: Value) -> Value | None:
    """NumPy's own hook asks where an array lies only to tell a view from a copy. Other code might read there."""
    is_in_hook = is_fixed_code(s.frame.running) and s.frame.running[-1].co_name == "__array_finalize__"
    is_asked = is_in_hook and name.is_constant and name.constant == "__array_interface__"
    return s.emit(getattr, [array, name], Effect.LOOKUP) if is_asked else None


def _is_operator(function: Any) -> bool:
    return function in objects.AUGMENTED or function in objects.BINARY_METHODS or function in objects.SPECIAL_METHODS


def _may_see_class(function: Any, args: Sequence[Value], keywords: Keywords) -> bool:
    """Whether the function's own rule, if it has one, would be wrong for a subclass."""
    package, rule = package_of(function), rules.primitive_for(function)
    if package in ("math", "cmath"):
        return rule is not None
    if function is np.array or function is np.asanyarray:
        return "subok" in keywords if function is np.array else len(args) + len(keywords) > 1
    if function in (np.asarray, np.ndarray.__array__) or function in references.OBSERVERS or isinstance(rule, Static):
        return False
    return package in ("numpy", "scipy") or function in METHODS


def resolve(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    values = [*args, *keywords.values()]
    if function in PROTOCOLS:
        return s.inline_rule(PROTOCOLS[function], args, keywords)
    if function is np.ndarray.view and any(v.is_constant and hooks.is_array_class(v.constant) for v in values):
        return s.inline_rule(hooks.view, args, keywords)
    if function is operator.setitem and args and args[0].type == types.Instance(np.ndarray):
        return None  # an array of objects keeps the instance
    if _is_operator(function):
        is_ours = any(is_array_subclass(_class(value)) for value in args)
    else:
        is_ours = _may_see_class(function, args, keywords) and any(_has_subclass(s, value) for value in values)
    if not is_ours:
        return None
    if function in objects.BINARY_METHODS:
        return _binary(s, function, *args) if len(args) == 2 else None
    if _is_operator(function):
        name = objects.SPECIAL_METHODS.get(function) or objects.AUGMENTED[function][0]
        is_inherited = s.class_member(_class(args[0]), name) is vars(np.ndarray).get(name)
        return resolve(s, vars(np.ndarray)[name], args, keywords) if is_inherited else None
    if function in _OPERATORS:
        return _operator_method(s, function, args)
    if function in METHODS:
        return s.inline_rule(METHODS[function], args, keywords)
    if isinstance(function, np.ufunc):
        return _ufunc(s, constant(function), None, args, keywords)
    if function in _UFUNC_METHODS and args[0].is_constant:
        return _ufunc(s, args[0], function, args[1:], keywords)
    return _function(s, function, args, keywords)
