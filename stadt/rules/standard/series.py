"""Arithmetic between a pandas column and active numbers. It is loaded once pandas is.

The result is a real Series around an active array. Whatever else is done to it goes through pandas'
own source, and is refused where that reaches compiled code.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from stadt.rules.array_likes import UFUNCS
from stadt.rules.kinds import Array, composite
from stadt.rules.objects import BINARY_METHODS
from stadt.rules.references import LOOKUPS, OBSERVERS
from stadt.runtime.language import refuse

_OPERANDS = (pd.Series, np.ndarray, np.generic, int, float, complex, list, tuple)


def is_plain(value: Any) -> bool:
    """Whether `value` is a Series of NumPy's numbers, or something that such a Series broadcasts against."""
    if isinstance(value, pd.Series):
        return type(value) is pd.Series and isinstance(value.dtype, np.dtype) and value.dtype.kind in "biufc"
    return isinstance(value, _OPERANDS) and not isinstance(value, np.ma.MaskedArray)


def require_aligned(*operands: Any) -> None:
    columns = [operand for operand in operands if isinstance(operand, pd.Series)]
    if not all(map(is_plain, operands)) or not all(c.index.equals(columns[0].index) for c in columns):
        refuse(
            "pandas would have to align or convert these operands, which is not followed",
            "Work on arrays: take .to_numpy() of each column.",
        )


def values_of(operand: Any) -> Any:
    return operand.to_numpy() if isinstance(operand, (pd.Series, pd.DataFrame)) else operand


def labelled(values: Array, *operands: Any) -> Any:
    first, *others = [operand for operand in operands if isinstance(operand, (pd.Series, pd.DataFrame))]
    is_named = isinstance(first, pd.Series) and all(other.name == first.name for other in others)
    return pd.Series(values, index=first.index, name=first.name if is_named else None, copy=False)


def _applied(function: Any, *operands: Any) -> Any:
    require_aligned(*operands)
    return labelled(function(*[values_of(operand) for operand in operands]), *operands)


def _numbers(series: Any) -> Array:
    require_aligned(series)
    return values_of(series)


def _operator(function: Any, is_reflected: bool = False) -> Callable[..., Any]:
    def method(series: Any, /, *others: Any) -> Any:
        return _applied(function, *others, series) if is_reflected else _applied(function, series, *others)

    return method


def _reduction(function: Any) -> Callable[..., Any]:
    def method(series: Any, /, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return function(_numbers(series)) if dtype is None and out is None else NotImplemented

    return method


def _spread(function: Any) -> Callable[..., Any]:
    def method(series: Any, /, axis: Any = None, *, ddof: int = 1, dtype: Any = None, out: Any = None) -> Any:
        return function(_numbers(series), ddof=ddof) if dtype is None and out is None else NotImplemented

    return method


for _function in UFUNCS.keys() - {operator.matmul}:
    _name, _reflected = BINARY_METHODS[_function]
    composite(getattr(pd.Series, _name))(_operator(_function))
    composite(getattr(pd.Series, _reflected))(_operator(_function, is_reflected=True))
for _name in ("sum", "mean", "median", "prod", "min", "max"):
    composite(getattr(pd.Series, _name))(_reduction(getattr(np, f"nan{_name}")))
for _name in ("std", "var"):
    composite(getattr(pd.Series, _name))(_spread(getattr(np, f"nan{_name}")))


@composite(pd.Series.__neg__)
def negative(series: Any, /) -> Any:
    return _applied(operator.neg, series)


@composite(pd.Series.__abs__, pd.Series.abs)
def absolute(series: Any, /) -> Any:
    return _applied(np.abs, series)


@composite(pd.Series.__array_ufunc__)
def apply_ufunc(series: Any, ufunc: Any, method: str, /, *operands: Any) -> Any:
    if method != "__call__" or ufunc.nout != 1 or ufunc.signature:
        refuse("this kind of ufunc is not followed through pandas", "Take .to_numpy() of the column.")
    return _applied(ufunc, *operands)


@composite(pd.Series.__array__, pd.Series.to_numpy)
def as_array(series: Any, /, dtype: Any = None, copy: Any = None) -> Array:
    return np.array(_numbers(series), dtype) if copy else np.asarray(_numbers(series), dtype)


@composite(pd.Series.cumsum)
def running_total(series: Any, /, axis: Any = None, *, dtype: Any = None, out: Any = None) -> Any:
    if dtype is not None or out is not None:
        return NotImplemented
    values = _numbers(series)
    return labelled(np.where(np.isnan(values), np.nan, np.nancumsum(values)), series)


@composite(pd.Series.clip)
def clip(series: Any, /, lower: Any = None, upper: Any = None, *, out: Any = None) -> Any:
    if out is not None:
        return NotImplemented
    raised = series if lower is None else _applied(np.maximum, series, lower)
    return raised if upper is None else _applied(np.minimum, raised, upper)


def positions(series: Any, indexer: str, key: Any) -> Any:
    """Where the items that a subscript selects stand: one position, or a Series of them."""
    numbered = pd.Series(np.arange(len(series)), index=series.index, name=series.name)
    return (getattr(numbered, indexer) if indexer else numbered)[key]


def _selected(series: Any, indexer: str, key: Any) -> Any:
    if callable(key):
        refuse("a differentiated Series is subscripted by a function", "Pass what the function returns.")
    values, chosen = _numbers(series), positions(series, indexer, key)
    return labelled(values[values_of(chosen)], chosen) if isinstance(chosen, pd.Series) else values[chosen]


@composite(pd.Series.__getitem__)
def subscript(series: Any, key: Any, /) -> Any:
    return _selected(series, "", key)


@composite(type(pd.Series().iloc).__getitem__)
def subscript_through(indexer: Any, key: Any, /) -> Any:
    return _selected(indexer.obj, indexer.name, key)


@composite(pd.Series.__iter__)
def items(series: Any, /) -> Any:
    return iter(_numbers(series).tolist())


@composite(pd.Series.__matmul__, pd.Series.dot)
def dot(series: Any, other: Any, /) -> Any:
    require_aligned(series, other)
    return values_of(series) @ values_of(other)


@composite(pd.DataFrame.__matmul__, pd.DataFrame.dot)
def weighted_columns(table: Any, weights: Any, /) -> Any:
    if not isinstance(weights, (np.ndarray, list, tuple)) or np.ndim(weights) != 1:
        refuse("a DataFrame is multiplied by something other than a vector", "Take .to_numpy() of it.")
    return labelled(values_of(table) @ weights, table)


LOOKUPS.update([values_of, labelled, positions])
LOOKUPS.update(getattr(pd.Series, name).fget for name in ("values", "shape", "dtype", "name", "iloc", "loc"))
OBSERVERS.update({require_aligned: type(None), pd.Series.__len__: int, pd.Series.__repr__: str})
OBSERVERS.update({getattr(pd.Series, f"__{name}__"): None for name in ("lt", "le", "gt", "ge", "eq", "ne")})
