"""Python's object protocols, in Python: construction, operators and the callables of the standard library."""

from __future__ import annotations

import collections
import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.kinds import composite
from stadt.rules.references import observes
from stadt.runtime import structure
from stadt.runtime.language import MISSING, refuse

_NAMES = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor".split()  # noqa: SIM905
BINARY_METHODS: dict[Any, tuple[str, str]] = {
    **{getattr(operator, f"__{name}__"): (f"__{name}__", f"__r{name}__") for name in _NAMES},
    divmod: ("__divmod__", "__rdivmod__"),
}
# Each augmented operator, with its method and the operator that it falls back on.
AUGMENTED: dict[Any, tuple[str, Any]] = {
    getattr(operator, f"__i{name}__"): (f"__i{name}__", getattr(operator, f"__{name}__")) for name in _NAMES
}
SPECIAL_METHODS: dict[Any, str] = {
    operator.neg: "__neg__", operator.pos: "__pos__", operator.invert: "__invert__", abs: "__abs__",
    operator.abs: "__abs__", float: "__float__", complex: "__complex__", round: "__round__",
    operator.getitem: "__getitem__", operator.setitem: "__setitem__", operator.delitem: "__delitem__",
    copy.copy: "__copy__",
}  # fmt: skip
ARRAY_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    "shape": np.shape, "ndim": np.ndim, "size": np.size, "dtype": np.result_type,
    "T": np.transpose, "mT": np.matrix_transpose, "real": np.real, "imag": np.imag,
}  # fmt: skip
# Methods whose rules come out typed for an array, if the object's own attributes can be read.
READING_FIELDS: set[Any] = set()


@composite(type.__call__)
def construct(cls: Any, /, *args: Any, **keywords: Any) -> Any:
    instance = structure.new_instance(cls) if cls.__new__ is object.__new__ else cls.__new__(cls, *args, **keywords)
    if isinstance(instance, cls) and type(instance).__init__ is not object.__init__:
        type(instance).__init__(instance, *args, **keywords)
    return instance


def first_implemented(first: Any, second: Any, reflect_first: bool, a: Any, b: Any) -> Any:
    """A binary operator, given the methods to try."""
    result = first(b, a) if reflect_first else first(a, b)
    if result is NotImplemented and second is not None:
        result = second(a, b) if reflect_first else second(b, a)
    if result is NotImplemented:
        raise TypeError(f"unsupported operand types: {type(a).__name__!r} and {type(b).__name__!r}")
    return result


def augment(method: Any, fallback: Any, a: Any, b: Any) -> Any:
    result = method(a, b)
    return fallback(a, b) if result is NotImplemented else result


def augment_reflected(reflected: Any, fallback: Any, a: Any, b: Any) -> Any:
    result = reflected(b, a)
    return fallback(a, b) if result is NotImplemented else result


def require_real_power(base: float, exponent: float) -> None:
    if base < 0 and exponent % 1 > 0:
        _refuse_complex_power(base, exponent)


def _refuse_complex_power(base: float, exponent: float) -> None:
    """Either number may be NumPy's on some paths, and the power is then NaN."""
    if not isinstance(base, np.generic) and not isinstance(exponent, np.generic):
        refuse(
            "a negative number is raised to a fractional power, which Python makes complex",
            "Write complex(x) ** y if that is meant, or np.power(x, y) for NaN.",
        )


def extend_in_place(items: Any, more: Any) -> Any:
    (list.extend if isinstance(items, list) else collections.deque.extend)(items, more)
    return items


def repeat_in_place(items: Any, count: Any) -> Any:
    items *= operator.index(count)
    return items


def assign_to_array(array: Any, name: str, value: Any) -> None:
    if name == "real":
        array.real[...] = value
    elif name == "imag" and np.iscomplexobj(array):
        array.imag[...] = value
    elif name == "flat":
        array.flat[:] = value
    elif name == "shape":
        refuse(
            "the shape of an array is assigned, and other code may have that array with its old shape",
            "Write a = a.reshape(...), or assign the shape right after the array is computed.",
        )
    elif name in ("strides", "dtype", "data"):
        refuse("an attribute of an array is assigned", "Use reshape, astype or a slice assignment.")
    else:
        _fail_to_assign(name)


@observes
def _fail_to_assign(name: str) -> None:
    """Raise what NumPy does for an attribute that a real array lacks, or that cannot be set."""
    setattr(np.empty(0), name, None)


def _as_operator(function: Any, is_reflected: bool = False) -> Callable[..., Any]:
    def method(array: Any, /, *others: Any) -> Any:
        if type(array) is not np.ndarray:  # a subclass calls these from its own operators
            return NotImplemented
        return function(*others, array) if is_reflected else function(array, *others)

    return method


_METHODS = {
    **{function: name for function, (name, _) in (*BINARY_METHODS.items(), *AUGMENTED.items())},
    **{f: SPECIAL_METHODS[f] for f in (operator.neg, operator.pos, abs, operator.getitem, operator.setitem)},
}
for _function, _name in _METHODS.items():
    composite(getattr(np.ndarray, _name))(_as_operator(_function))
for _function, (_, _name) in BINARY_METHODS.items():
    composite(getattr(np.ndarray, _name))(_as_operator(_function, is_reflected=True))


@composite(np.ufunc.__call__)
def call_ufunc(ufunc: Any, /, *args: Any, **keywords: Any) -> Any:
    return ufunc(*args, **keywords)


def attribute_or_default(instance: Any, name: str, default: Any) -> Any:
    try:
        return getattr(instance, name)
    except AttributeError:
        return default


def cached_attribute(instance: Any, descriptor: Any) -> Any:
    entries = vars(instance)
    if descriptor.attrname not in entries:
        entries[descriptor.attrname] = descriptor.func(instance)
    return entries[descriptor.attrname]


@composite(delattr)
def delete_attribute(instance: Any, name: str, /) -> None:
    cls: Any = type(instance)
    member = getattr(cls, name, None)
    if cls.__delattr__ is object.__delattr__ and isinstance(member, property) and member.fdel is not None:
        member.fdel(instance)
    else:
        cls.__delattr__(instance, name)


@composite(property.__get__)
def get_property(member: Any, instance: Any, owner: Any = None, /) -> Any:
    return member if instance is None else member.fget(instance)


@composite(property.__set__)
def set_property(member: Any, instance: Any, value: Any, /) -> None:
    member.fset(instance, value)


@composite(hasattr)
def has_attribute(instance: Any, name: str) -> bool:
    return getattr(instance, name, MISSING) is not MISSING


@composite(operator.getitem)
def item_or_missing(mapping: Any, key: Any) -> Any:
    if not isinstance(mapping, dict):
        return NotImplemented
    if key in mapping:
        return dict.__getitem__(mapping, key)
    return type(mapping).__missing__(mapping, key)  # type: ignore[attr-defined]


@composite(collections.defaultdict.__missing__)
def default_item(mapping: Any, key: Any) -> Any:
    if mapping.default_factory is None:
        raise KeyError(key)
    value = mapping[key] = mapping.default_factory()
    return value


def call_partial(partial: Any, /, *args: Any, **keywords: Any) -> Any:
    return partial.func(*partial.args, *args, **{**partial.keywords, **keywords})


def call_static(method: Any, /, *args: Any, **keywords: Any) -> Any:
    return method.__func__(*args, **keywords)


# How to call instances of classes that are written in C.
CALLERS: dict[type, Callable[..., Any]] = {functools.partial: call_partial, staticmethod: call_static}
