"""The special methods of arrays, and NumPy's functions that are compiled from their own source."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from stadt.rules.conversions import keeps_numbers
from stadt.rules.kinds import Array, composite, from_source, has_rule, sample, static
from stadt.rules.objects import ARRAY_ATTRIBUTES, CALLERS
from stadt.rules.references import LOOKUPS, MOVERS, OBSERVERS
from stadt.rules.samples import MATRIX
from stadt.runtime.language import refuse


def _is_operand(value: Any) -> bool:
    """An array's method hands any other class back to that class's own."""
    return type(value) is np.ndarray or isinstance(value, (int, float, complex, np.generic, list, tuple))


# The operators fall back on these methods, so these must not lead back to the operators.
def _binary(ufunc: Any, is_reflected: bool) -> Callable[..., Any]:
    def method(a: Array, b: Any, /, *, _ufunc: Any = ufunc, _is_reflected: bool = is_reflected) -> Any:
        if type(a) is not np.ndarray or not _is_operand(b):
            return NotImplemented
        return _ufunc(b, a) if _is_reflected else _ufunc(a, b)

    return method


def _unary(function: Any) -> Callable[..., Any]:
    def method(a: Array, /, *, _function: Any = function) -> Any:
        return _function(a) if type(a) is np.ndarray else NotImplemented

    return method


_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power, "matmul": np.matmul,
}  # fmt: skip
for _name, _ufunc in _BINARY.items():
    composite(getattr(np.ndarray, f"__{_name}__"), samples=sample((2,), (2,)))(_binary(_ufunc, False))
    composite(getattr(np.ndarray, f"__r{_name}__"), samples=sample((2,), (2,)))(_binary(_ufunc, True))
for _name, _function in {"neg": np.negative, "abs": np.abs, "copy": np.copy}.items():
    composite(getattr(np.ndarray, f"__{_name}__"), samples=sample((2,)))(_unary(_function))


@composite(np.ndarray.__getitem__, samples=sample((2,), rest=(1,)))
def element(a: Array, index: Any, /) -> Any:
    is_plain = type(a) is np.ndarray and keeps_numbers(a.dtype) and isinstance(index, (int, np.integer))
    return a[index] if is_plain else NotImplemented


def _device(a: Array) -> str:
    return "cpu"


static(_device)
ARRAY_ATTRIBUTES["device"] = _device
MOVERS.add(np.ndarray.setflags)
LOOKUPS.add(inspect.getattr_static)  # libraries ask this of an array, to tell it from a table


@composite(np.ndarray.__array__, samples=sample((2,)))
def as_plain_array(a: Array, dtype: Any = None, *, copy: Any = None) -> Array:
    return np.asarray(a, dtype, copy=copy)


def _has_own_dispatch(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_has_own_dispatch, value))
    return getattr(type(value), "__array_function__", None) not in (None, np.ndarray.__array_function__)


def _require_numpys_own(function: Any, *args: Any, **keywords: Any) -> None:
    if _has_own_dispatch([*args, *keywords.values()]):
        refuse(
            f"numpy.{function.__name__} is given a differentiated value and an object with __array_function__",
            "Convert that object with np.asarray.",
        )


def _call_implementation(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """What a rule declines is refused: NumPy's source may lead back to the rule, or miss its care at a kink."""
    return NotImplemented if has_rule(function) else implementation(function, *args, **keywords)


def implementation(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """The call, compiled from the Python that NumPy has behind its dispatching."""
    _require_numpys_own(function, *args, **keywords)
    return function._implementation(*args, **keywords)


static(has_rule)
OBSERVERS.update({_require_numpys_own: type(None), np.einsum_path: None})
CALLERS[type(np.sum)] = _call_implementation

from_source(np.histogram2d, samples=sample((9,), (9,), 2, None, True, (9,)))
from_source(np.histogramdd, samples=sample((9, 2), 2, density=True))
from_source(np.require, samples=sample(MATRIX, requirements="F"))
from_source(np.emath.sqrt, np.emath.log, np.emath.log2, np.emath.log10, samples=sample([-0.3, 0.4]))
from_source(np.emath.logn, np.emath.power, samples=sample(2.5, [-0.3, 0.4]))
from_source(np.emath.arcsin, np.emath.arccos, np.emath.arctanh, samples=[sample((2,)), sample([1.7, 0.4])])
