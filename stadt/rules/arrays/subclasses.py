"""A function that has a rule for plain arrays, called on instances of a subclass.

The rule is used if a rehearsal shows that the class makes no difference to the numbers. Otherwise NumPy's own Python
is compiled, which leads to the class's methods and hooks.
"""

from __future__ import annotations

from types import FunctionType, GetSetDescriptorType
from typing import Any, NoReturn

import numpy as np
from numpy._core import _methods

from stadt.ops.record import op_for
from stadt.rules.arrays import hooks
from stadt.rules.arrays.hooks import NO_VALUE, declined, function_overrides, is_declined, on_plain_views
from stadt.rules.arrays.rehearsal import Plan, as_it_is, rehearse
from stadt.rules.kinds import Array, has_rule
from stadt.rules.references import observes
from stadt.rules.spelling import shortened
from stadt.runtime.introspection import name_of
from stadt.runtime.language import refuse
from stadt.runtime.subclasses import is_array_subclass, operands_in

_OPTIONS = (str, type, np.dtype, slice, range, type(None), type(...), NO_VALUE)
DATA = (np.ndarray, np.generic, int, float, complex, *_OPTIONS)


def _accumulated(ufunc: Any, a: Array, axis: Any, dtype: Any, out: Any) -> Array:
    rows = np.ndarray.ravel(a) if axis is None else a
    return ufunc.accumulate(rows, rows.ndim - 1 if axis is None else axis, dtype, out)


def _cumsum(a: Array, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    return _accumulated(np.add, a, axis, dtype, out)


def _cumprod(a: Array, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
    return _accumulated(np.multiply, a, axis, dtype, out)


def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Array:
    total = np.add.reduce(np.ndarray.diagonal(a, offset, axis1, axis2), -1, dtype, out)
    return np.asarray(total)[()] if np.ndim(total) == 0 and out is None else total


def _conjugate(a: Array) -> Array:
    return np.conjugate(a)


_IN_PYTHON = "sum prod mean var std clip any all"
# Methods in C that call ufuncs.
_SOURCES: dict[Any, Any] = {
    **{getattr(np.ndarray, name): getattr(_methods, f"_{name}") for name in _IN_PYTHON.split()},
    **{getattr(np.ndarray, name): getattr(_methods, f"_a{name}") for name in ("max", "min")},
    np.ndarray.trace: _trace, np.ndarray.cumsum: _cumsum, np.ndarray.cumprod: _cumprod,
    np.ndarray.conj: _conjugate, np.ndarray.conjugate: _conjugate,
}  # fmt: skip


def source_of(function: Any) -> FunctionType | None:
    """The Python behind a function or method of NumPy's."""
    source = _SOURCES.get(function) or getattr(function, "_implementation", None)
    return source if type(source) is FunctionType else None


def _unforeseen(result: Any, name: str) -> NoReturn:
    _refuse(name, "fails on that class")


def _refuse(name: str, cause: str) -> NoReturn:
    refuse(
        f"{name} is given a differentiated value and a subclass of ndarray, and {cause}",
        "Convert the subclass first, with np.asarray, or .filled for a masked array.",
    )


@observes
def _source_or_plan(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Plan]:
    source = source_of(function)
    has_source, operands = source is not None, [*operands_in((*args, *keywords.values()))]
    if not any(is_array_subclass(type(value)) for value in operands):
        return None, Plan(as_it_is)
    if has_rule(function) and all(issubclass(type(value), DATA) for value in operands):
        rehearsal = rehearse(function, args, keywords, op_for(function).rule is None or "out" in keywords)
        if rehearsal.plan and not (rehearsal.skips_hooks and has_source):
            return None, rehearsal.plan
        if not has_source and not rehearsal.obstacle:
            return None, Plan(_unforeseen, (name_of(function),))
        if not has_source:
            _refuse(name_of(function), f"uses {rehearsal.obstacle}, which its rule would skip")
    elif not has_source:
        _refuse(name_of(function), "has a rule only for plain arrays")
    return source, Plan(as_it_is)


@observes
def _without_defaults(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """NumPy's source and others' hooks pass on its mark for an argument that was left out, which no rule takes."""
    is_marked = NO_VALUE in map(type, (*args, *keywords.values()))
    return shortened(function, args, keywords, lambda value: value, False) if is_marked else None


def past_overrides(function: Any, /, *args: Any, **keywords: Any) -> Any:
    shorter = _without_defaults(function, args, keywords)
    if shorter is not None:
        return past_overrides(function, *shorter[0], **shorter[1])
    source, plan = _source_or_plan(function, args, keywords)
    if source is not None:
        return source(*args, **keywords)
    return plan.restore(on_plain_views(function, *args, **keywords), *plan.details)


def by_overrides(function: Any, /, *args: Any, **keywords: Any) -> Any:
    subjects, classes = function_overrides(args, keywords)
    for subject in subjects:
        result = type(subject).__array_function__(subject, function, classes, args, keywords)
        if not is_declined(result):
            return result
    if subjects:
        raise TypeError(f"no implementation found for {function.__name__} on types that implement __array_function__")
    return past_overrides(function, *args, **keywords)


def inherited_function(self: Array, function: Any, classes: Any, args: Any, keywords: Any, /) -> Any:
    return past_overrides(function, *args, **keywords) if _are_arrays(classes) else declined()


@observes
def _are_arrays(classes: Any) -> bool:
    return all(issubclass(cls, np.ndarray) for cls in classes)


def _iterate(a: Array, /) -> Any:
    return (a[position] for position in range(len(a)))


def _field_at(a: Array, /, *place: Any) -> Array:
    return hooks.like(on_plain_views(np.ndarray.getfield, a, *place), a)


def _set_field_at(a: Array, /, *args: Any) -> None:
    on_plain_views(np.ndarray.setfield, a, *args)


def _to_float(a: Array, /) -> float:
    return on_plain_views(float, a)  # type: ignore[no-any-return]


def _to_complex(a: Array, /) -> complex:
    return on_plain_views(complex, a)  # type: ignore[no-any-return]


# What a class inherits from `ndarray`, whatever it is called on.
PROTOCOLS: dict[Any, Any] = {
    np.ndarray.__new__: hooks.new_array,
    np.ndarray.__array_wrap__: hooks.inherited_wrap,
    np.ndarray.__array_ufunc__: hooks.inherited_ufunc,
    np.ndarray.__array_function__: inherited_function,
}
# And where the plain array's rule is for that alone.
METHODS: dict[Any, Any] = {
    np.ndarray.view: hooks.view,
    np.ndarray.__getitem__: hooks.subscript,
    np.ndarray.__setitem__: hooks.assign,
    np.ndarray.getfield: _field_at,
    np.ndarray.setfield: _set_field_at,
    np.ndarray.__iter__: _iterate,
    np.ndarray.__float__: _to_float,
    np.ndarray.__complex__: _to_complex,
    GetSetDescriptorType.__set__: hooks.set_by_descriptor,
}
UFUNCS: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "divmod": np.divmod,
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
