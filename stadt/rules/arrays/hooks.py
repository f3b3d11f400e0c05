"""What NumPy's C does with a subclass of `ndarray`, in Python, so that the class's own hooks are compiled.

The numbers are always computed on plain views. Each of these is used only once a call has met an active number.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from inspect import CO_VARARGS
from types import FunctionType
from typing import Any

import numpy as np

from stadt.rules.kinds import Array, static
from stadt.rules.objects import assign_to_array
from stadt.rules.references import OBSERVERS, moves, observes
from stadt.rules.standard.deferred import is_active
from stadt.runtime.language import refuse
from stadt.runtime.memory import address
from stadt.runtime.subclasses import bare, blank_view, is_array_subclass, operands_in

NO_VALUE = type(np._NoValue)
_FUNCTION = "__array_function__"
_BASIC = (int, np.integer, slice, type(...))
_LOOKING = "lt le gt ge eq ne bool len contains int index str repr format array_finalize"
OBSERVERS.update({getattr(np.ndarray, f"__{name}__"): None for name in _LOOKING.split()})


def is_own(cls: type, name: str) -> bool:
    """Whether `cls` has this method, and not from `ndarray`."""
    inherited = getattr(np.ndarray, name)
    return getattr(cls, name, inherited) is not inherited


def is_array_class(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, np.ndarray)


def _wrap_takes(cls: Any) -> int:
    """How many arguments. NumPy still calls one that lacks the later ones."""
    hook = cls.__array_wrap__
    takes_all = type(hook) is not FunctionType or hook.__code__.co_flags & CO_VARARGS
    return 3 if takes_all else int(hook.__code__.co_argcount) - 1


static(is_own, is_array_subclass, is_array_class, _wrap_takes)


def finalised(plain: Array, cls: Any, source: Any) -> Array:
    """A new instance over the memory of `plain`."""
    instance = blank_view(np.asarray(plain), cls)
    if is_own(cls, "__array_finalize__"):
        cls.__array_finalize__(instance, source)
    return instance


def like(plain: Array, source: Array) -> Array:
    """A view or a copy of `source`, in its class."""
    return finalised(plain, type(source), source) if is_array_subclass(type(source)) else plain


def wrapped(result: Array, wrapper: Any, context: Any) -> Any:
    """A ufunc's new result, after the `__array_wrap__` of one of its operands."""
    cls = type(wrapper)
    if not is_own(cls, "__array_wrap__"):
        return finalised(result, cls, wrapper)
    return cls.__array_wrap__(wrapper, *(np.asarray(result), context, np.ndim(result) == 0)[: _wrap_takes(cls)])


def inherited_wrap(self: Array, array: Array, context: Any = None, return_scalar: bool = False, /) -> Any:
    if type(self) is np.ndarray and return_scalar and array.ndim == 0:
        return bare(array)[()]
    return array if type(array) is type(self) else finalised(bare(array), type(self), self)


def view(a: Array, /, dtype: Any = None, type: Any = None) -> Array:
    if type is None and is_array_class(dtype):
        return view(a, None, dtype)
    plain = bare(a) if dtype is None else bare(a).view(dtype)
    return finalised(plain, a.__class__ if type is None else type, a)


@moves
def _over_buffer(shape: Any, dtype: Any = float, buffer: Any = None, *layout: Any, **named: Any) -> Array:
    array = np.ndarray(shape, dtype, buffer, *layout, **named)
    if buffer is not None:
        source = np.asarray(buffer)
        steps = (address(array) - address(source), *array.strides)
        if array.dtype != source.dtype or any(step % array.itemsize for step in steps):
            refuse(
                "an array is made from the bytes of a differentiated one, with other elements",
                "Give it the same dtype, or use view or astype.",
            )
    return array


def new_array(cls: Any, /, *args: Any, **keywords: Any) -> Array:
    return finalised(_over_buffer(*args, **keywords), cls, None)


def subscript(a: Array, index: Any, /) -> Any:
    part = bare(a)[bare(index)]
    return part if selected_rank(a, index) is None else like(part, a)


@observes
def selected_rank(a: Array, index: Any) -> int | None:
    """None if `index` names one element, which in an array of objects may itself be an array."""
    selected = bare(a)[index] if bare(a).dtype != object else np.broadcast_to(0, a.shape)[index]
    return selected.ndim if isinstance(selected, np.ndarray) else None


@observes
def _assigns_through_view(a: Array, index: Any) -> bool:
    """NumPy asks a subclass for the part that a basic index names, and a matrix gives that two axes."""
    parts = index if type(index) is tuple else (index,)
    is_basic = all(part is None or isinstance(part, _BASIC) for part in parts) and bool not in map(type, parts)
    return is_array_subclass(type(a)) and is_basic and index is not ... and selected_rank(a, index) is not None


def assign(a: Array, index: Any, value: Any, /) -> None:
    plain, key = (bare(a[index]), ...) if _assigns_through_view(a, index) else (bare(a), bare(index))
    if plain.dtype.kind not in "fc":
        plain[key] = value if plain.dtype == object else bare(value)
    elif isinstance(value, (list, tuple)):
        plain[key] = np.array(value)
    elif is_own(type(value), "__float__") and is_array_subclass(type(value)) and selected_rank(plain, key) is None:
        plain[key] = float(value)
    else:
        plain[key] = bare(value)


def attribute(a: Array, name: str, /) -> Array:
    """One that gives a view."""
    if name == "real" and not np.iscomplexobj(a):
        return a
    return like(getattr(bare(a), name), a)


@moves
def _set_layout(a: Array, name: str, value: Any) -> None:
    """Compiled code knows only plain numeric views of `a`, and those stay as they are."""
    if name == "dtype" and np.dtype(value) != bare(a).dtype:
        refuse("the dtype of an array is assigned", "Use astype, or view for the parts of complex numbers.")
    vars(np.ndarray)[name].__set__(a, value)


def set_attribute(a: Array, name: str, value: Any, /) -> None:
    if name == "shape" or name == "dtype":
        _set_layout(a, name, value)
    else:
        assign_to_array(bare(a), name, bare(value))


def set_by_descriptor(descriptor: Any, a: Array, value: Any, /) -> None:
    set_attribute(a, descriptor.__name__, value)


def as_number(value: Any) -> Any:
    """What `math` reads."""
    return float(value) if is_array_subclass(type(value)) and is_own(type(value), "__float__") else bare(value)


def on_numbers(function: Any, /, *args: Any) -> Any:
    return function(*[as_number(value) for value in args])


def on_plain_views(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return function(*[bare(value) for value in args], **{name: bare(value) for name, value in keywords.items()})


# Ufuncs


def in_order_of_asking(classes: Iterable[type]) -> list[type]:
    """Each once, with subclasses before their bases."""
    found: list[type] = []
    for cls in dict.fromkeys(classes):
        found.insert(next((k for k, other in enumerate(found) if issubclass(cls, other)), len(found)), cls)
    return found


def by_overrides(ufunc: Any, method: str, subjects: Any, /, *inputs: Any, **keywords: Any) -> Any:
    if len(subjects) == 0:
        raise TypeError(f"operand type(s) all returned NotImplemented from __array_ufunc__ for {ufunc.__name__}")
    result = type(subjects[0]).__array_ufunc__(subjects[0], ufunc, method, *inputs, **keywords)
    return by_overrides(ufunc, method, subjects[1:], *inputs, **keywords) if is_declined(result) else result


def is_declined(result: Any) -> bool:
    return result is NotImplemented


def declined() -> Any:
    """A hook's answer, which must not be taken for that of a rule."""
    return NotImplemented


def _has_override(inputs: tuple[Any, ...], keywords: dict[str, Any]) -> bool:
    operands = (*inputs, *keywords.get("out", ()), keywords.get("where"))
    return any(is_own(type(operand), "__array_ufunc__") for operand in operands)


OBSERVERS.update({is_declined: bool, _has_override: bool, declined: None})


def inherited_ufunc(self: Array, ufunc: Any, method: str, /, *inputs: Any, **keywords: Any) -> Any:
    if _has_override(inputs, keywords):
        return declined()
    return (ufunc if method == "__call__" else getattr(ufunc, method))(*inputs, **keywords)


def _output(result: Array, given: Any, wrapper: Any, context: Any) -> Any:
    if given is None:
        return result if wrapper is None else wrapped(result, wrapper, context)
    if context is None or not is_own(type(given), "__array_wrap__"):
        return given
    return type(given).__array_wrap__(given, *(given, context, False)[: _wrap_takes(type(given))])


def call_and_wrap(ufunc: Any, wrapper: Any, /, *inputs: Any, out: Any = (), **keywords: Any) -> Any:
    if len(out) == 0:
        result = on_plain_views(ufunc, *inputs, **keywords)
    else:
        result = on_plain_views(ufunc, *inputs, out=out, **keywords)
    operands, given = (*inputs, *out), (*out, None, None)
    if _has_one_output(ufunc):
        return _output(result, given[0], wrapper, (ufunc, operands, 0))
    return tuple([_output(result[k], given[k], wrapper, (ufunc, operands, k)) for k in range(2)])


def _has_one_output(ufunc: Any) -> bool:
    return bool(ufunc.nout == 1)


static(_has_one_output)


def reduce_and_wrap(method: Any, ufunc: Any, wrapper: Any, /, *inputs: Any, out: Any = (), **keywords: Any) -> Any:
    result = on_plain_views(method, ufunc, *inputs, **keywords)
    if len(out) == 0:
        return _output(result, None, wrapper, None)
    bare(out[0])[...] = result
    return out[0]


def outer(ufunc: Any, a: Array, b: Array, /, **keywords: Any) -> Any:
    left, right = np.asanyarray(a), np.asanyarray(b)
    return ufunc(np.ndarray.reshape(left, left.shape + (1,) * right.ndim), right, **keywords)


class _NamingTheUfunc(np.ndarray):
    def __array_ufunc__(self, ufunc: Any, *args: Any, **keywords: Any) -> Any:
        return ufunc


@observes
def _ufunc_for_power(a: Array, exponent: Any) -> Any:
    return operator.pow(np.empty(0, bare(a).dtype).view(_NamingTheUfunc), exponent)


def power(a: Array, exponent: float, /, **output: Any) -> Any:
    """For some exponents, NumPy calls `square` or `sqrt`, and a hook sees that."""
    ufunc = _ufunc_for_power(a, exponent)
    return np.power(a, exponent, **output) if ufunc is np.power or is_active(exponent) else ufunc(a, **output)


@observes
def function_overrides(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[list[Any], tuple[type, ...]]:
    """The operands whose `__array_function__` NumPy would ask, and their classes."""
    operands = [value for value in operands_in((*args, *keywords.values())) if hasattr(type(value), _FUNCTION)]
    first, classes = {type(value): value for value in reversed(operands)}, in_order_of_asking(map(type, operands))
    return [first[cls] for cls in classes] if any(is_own(cls, _FUNCTION) for cls in classes) else [], tuple(classes)
