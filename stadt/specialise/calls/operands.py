"""Resolves a dispatched call of NumPy, SciPy or `math` on an object that says how to read it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from stadt.ir import types
from stadt.ir.nodes import Value, constant
from stadt.ir.types import Array, Instance
from stadt.rules import array_likes
from stadt.rules.array_likes import UFUNCS, has_hook
from stadt.rules.objects import AUGMENTED, BINARY_METHODS
from stadt.runtime.tables import Kind, kind_of_class
from stadt.specialise.builder import Keywords
from stadt.specialise.context import Context

_SUBSCRIPTS = (operator.getitem, operator.setitem)
_WRAPPING = frozenset({"_array_converter", "_makearray", "_wrapfunc", "_wrapit", "get_array_wrap"})


def package_of(function: Any) -> str:
    if isinstance(function, np.ufunc):
        return "numpy"
    owner = getattr(function, "__objclass__", function)
    return str(getattr(owner, "__module__", "")).partition(".")[0]


def _overridden(
    s: Context, function: Any, args: Sequence[Value], keywords: Keywords, subject: Value, cls: type
) -> Value | None:
    """The object's own version of a NumPy function."""
    if isinstance(function, np.ufunc):
        if has_hook(cls, "__array_ufunc__"):
            return s.inline_rule(array_likes.by_array_ufunc, [constant(function), subject, *args], keywords)
        if function.nin == len(args) == 1 and not keywords and has_hook(cls, function.__name__):
            is_scalar = array_likes.reader(cls, True) is None
            return s.inline_rule(array_likes.by_own_method, [constant(function), subject], {}) if is_scalar else None
    elif hasattr(function, "_implementation"):
        if has_hook(cls, "__array_function__"):
            return s.inline_rule(array_likes.by_array_function, [constant(function), subject, *args], keywords)
        if subject is args[0] and array_likes.delegates(function, cls):
            return s.inline_rule(array_likes.by_source, [constant(function._implementation), *args], keywords)
    return None


def _reader(function: Any, cls: Any, is_numpy: bool) -> Any:
    """An array of xarray's asks to be made again from a result, but few of NumPy's functions do that."""
    names = getattr(getattr(getattr(function, "_implementation", None), "__code__", None), "co_names", ())
    is_read = is_numpy and kind_of_class(cls) in (Kind.ARRAY, Kind.VARIABLE) and _WRAPPING.isdisjoint(names)
    return cls.__array__ if is_read else array_likes.reader(cls, is_numpy)


def resolve(s: Context, function: Any, args: Sequence[Value], keywords: Keywords) -> Value | None:
    objects = {value: value.type.cls for value in args if isinstance(value.type, Instance)}
    if not objects:
        return None
    package, plain = package_of(function), AUGMENTED[function][1] if function in AUGMENTED else function
    if types.is_numeric(args[0].type) and (isinstance(args[0].type, Array) or plain in UFUNCS):
        from_numpy = str(getattr(types.class_of(args[0].type), "__module__", "")) == "numpy"
        other = types.class_of(args[-1].type) or object
        if plain in UFUNCS and from_numpy and not _is_deferred_to(function, other):
            if function is plain and has_hook(other, "__array_ufunc__"):
                return resolve(s, UFUNCS[function], args, keywords)
            package = "numpy"
        package = "numpy" if function in _SUBSCRIPTS else package
    if package not in ("numpy", "scipy", "math", "cmath"):
        return None
    for subject, cls in objects.items():
        if found := _overridden(s, function, args, keywords, subject, cls):
            return found
    readers = [_reader(function, objects[v], "math" not in package) if v in objects else None for v in args]
    if function in _SUBSCRIPTS and args[1] in objects:
        readers[1] = array_likes.index_reader(objects[args[1]])
    if not any(readers):
        return None
    return s.inline_rule(array_likes.after_reading, [constant(function), s.lift(tuple(readers)), *args], keywords)


def _is_deferred_to(function: Any, cls: type) -> bool:
    """Whether an array leaves this operator to the reflected method of `cls`."""
    opts_out = getattr(cls, "__array_ufunc__", 0) is None
    priority = getattr(cls, "__array_priority__", 0)
    outranks = isinstance(priority, (int, float)) and priority > 0 and not hasattr(cls, "__array_ufunc__")
    return function in BINARY_METHODS and (opts_out or outranks)
