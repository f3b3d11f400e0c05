"""The protocols of arrays, and NumPy's functions that are compiled from their own source."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from stadt.rules.kinds import Array, composite, from_source, has_rule, sample, static
from stadt.rules.objects import ARRAY_ATTRIBUTES, CALLERS
from stadt.rules.references import LOOKUPS, OBSERVERS
from stadt.rules.samples import MATRIX
from stadt.runtime.devices import is_plain_array
from stadt.runtime.language import refuse


def _device(a: Array) -> str:
    return "cpu"


static(_device)
ARRAY_ATTRIBUTES["device"] = _device
LOOKUPS.add(inspect.getattr_static)  # libraries ask this of an array, to tell it from a table


@composite(np.ndarray.__copy__, samples=sample((2,)))
def shallow_copy(a: Array, /) -> Any:
    return np.copy(a) if type(a) is np.ndarray else NotImplemented


@composite(np.ndarray.__array__, samples=sample((2,)))
def as_plain_array(a: Array, dtype: Any = None, *, copy: Any = None) -> Array:
    return np.asarray(a, dtype, copy=copy)


def _namespace(api_version: Any) -> Any:
    return np.empty(0).__array_namespace__(api_version=api_version)


static(_namespace)


def _methods(name: str) -> list[Any]:
    """Scalars have these from NumPy 2.1."""
    return [getattr(cls, name) for cls in (np.ndarray, np.generic) if hasattr(cls, name)]


@composite(*_methods("__array_namespace__"))
def array_namespace(a: Array, /, *, api_version: Any = None) -> Any:
    return np if api_version is None else _namespace(api_version)


@composite(*_methods("to_device"))
def to_device(a: Array, device: Any, /, *, stream: None = None) -> Any:
    return a if device == "cpu" and stream is None else NotImplemented


def _has_own_dispatch(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_has_own_dispatch, value))
    method = getattr(type(value), "__array_function__", None)
    return method not in (None, np.ndarray.__array_function__) and not is_plain_array(value)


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
