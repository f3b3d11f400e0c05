"""Methods of pandas' in terms of simpler ones. These are compiled, and give only the derivative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from stadt.rules.kinds import Array
from stadt.rules.references import observes
from stadt.rules.tables import formulas
from stadt.rules.tables.calls import TO_ARRAYS, Call, Rewrite
from stadt.rules.tables.moving import derivative_of
from stadt.rules.tables.pandas_statistics import IS_PANDAS_2
from stadt.rules.tables.plans import NOT_FOLLOWED
from stadt.runtime.language import refuse

_FILLING = "pad" if IS_PANDAS_2 else None


def _require(is_covered: bool, what: str) -> None:
    if not is_covered:
        refuse(f"there is no derivative rule for {what}, and it is given differentiated values", TO_ARRAYS)


def _in_columns(values: Array) -> Any:
    return pd.DataFrame(values) if np.ndim(values) == 2 else values


def difference(table: Any, periods: int = 1, axis: Any = 0) -> Any:
    return table.shift(0) - (table.shift(periods, axis=axis) if axis in (1, "columns") else table.shift(periods))


def relative_change(table: Any, periods: int = 1, fill_method: Any = _FILLING) -> Any:
    if fill_method is None:
        return table.shift(0) / table.shift(periods) - 1
    _require(fill_method in ("pad", "ffill"), "pct_change with this fill_method")
    is_table = isinstance(table, (pd.Series, pd.DataFrame))
    return table.ffill() / (table.ffill().shift(periods) if is_table else table.shift(periods)) - 1


def clipped(table: Any, lower: Any = None, upper: Any = None, *, out: None = None) -> Any:
    raised = table if lower is None else np.fmax(table, lower)
    return raised if upper is None else np.fmin(raised, upper)


def filling(method: Any) -> Callable[..., Any]:
    def equivalent(table: Any, other: Any, *, fill_value: Any) -> Any:
        if not isinstance(other, (pd.Series, pd.DataFrame)):
            return method(table.fillna(fill_value), other)
        left, right = table.align(other)
        return method(left.fillna(fill_value), right.fillna(fill_value)).where(left.notna() | right.notna())

    return equivalent


@observes
def _shares_of_next(table: Any, method: str) -> Any:
    """How far each gap's elements are on the way from the number before it to the one after."""
    index = table.index
    places = np.arange(len(index)) if method == "linear" else index.asi8 if index.dtype.kind in "mM" else index
    known = table.notna().mul(np.asarray(places - places[0], float), axis=0).where(table.notna())
    before = known.ffill()
    return (before.rsub(np.asarray(places - places[0], float), axis=0) / (known.bfill() - before)).fillna(0.0)


def interpolated(
    table: Any, method: str = "linear", *, limit: Any = None, limit_direction: Any = None, limit_area: Any = None
) -> Any:
    _require(method in ("linear", "time", "index", "values"), "this method of interpolate")
    before, after = table.ffill().bfill(), table.bfill().ffill()
    return before + _shares_of_next(table, method) * (after - before)


def product(table: Any, other: Any) -> Any:
    labels = table.axes[-1]
    is_unaligned = isinstance(other, (pd.Series, pd.DataFrame)) and not other.index.equals(labels)
    return _in_columns(np.asarray(table, float) @ np.asarray(other.reindex(labels) if is_unaligned else other, float))


def reflected_product(table: Any, other: Any) -> Any:
    return _in_columns(np.asarray(other, float) @ np.asarray(table, float))


def _matrix(table: Any, numeric_only: bool) -> Array:
    return np.asarray(table.select_dtypes(["number", "bool"]) if numeric_only else table, float)


def covariances(table: Any, min_periods: Any = None, ddof: int = 1, numeric_only: bool = False) -> Any:
    values = _matrix(table, numeric_only)
    return pd.DataFrame(formulas.pairwise_moments(values, 1 if np.isnan(values).any() else ddof, False))


def correlations(table: Any, method: str = "pearson", min_periods: Any = None, numeric_only: bool = False) -> Any:
    _require(method == "pearson", "this method of corr")
    return pd.DataFrame(formulas.pairwise_moments(_matrix(table, numeric_only), 1, True))


def _pair(series: Any, other: Any) -> Array:
    left, right = series.align(other, join="inner")
    return np.stack([np.asarray(left, float), np.asarray(right, float)], axis=1)


def covariance(series: Any, other: Any, min_periods: Any = None, ddof: int = 1) -> Any:
    return formulas.pairwise_moments(_pair(series, other), ddof, False)[0, 1]


def correlation(series: Any, other: Any, method: str = "pearson", min_periods: Any = None) -> Any:
    _require(method == "pearson", "this method of corr")
    return formulas.pairwise_moments(_pair(series, other), 1, True)[0, 1]


def autocorrelation(series: Any, lag: int = 1) -> Any:
    return correlation(series, series.shift(lag))


def _smoothing_constant(window: Any) -> Any:
    if window.alpha is not None:
        return window.alpha
    if window.span is not None:
        return 2 / (window.span + 1)
    return 1 / (1 + window.com) if window.com is not None else 1 - 0.5 ** (1 / window.halflife)


def smoothed(window: Any) -> Any:
    _require(type(window).__name__ == "ExponentialMovingWindow" and window.times is None, "ewm by groups or times")
    table, alpha = window.obj, float(_smoothing_constant(window))
    columns = [table] if table.ndim == 1 else [table.iloc[:, k] for k in range(table.shape[1])]
    means = [formulas.smoothed(np.asarray(column, float), alpha, window.adjust, window.ignore_na) for column in columns]
    return means[0] if table.ndim == 1 else pd.DataFrame(np.stack(means, axis=1))


def _taking(rows: Array) -> Callable[..., Any]:
    return lambda table, *args, **keywords: table.iloc[rows]


def choosing_rows(call: Call) -> Rewrite:
    """For a method that picks or orders rows by their values. Numbering them shows which."""
    table = call.subject
    if call.options().get("axis") in (1, "columns"):
        raise call.refusal(NOT_FOLLOWED, "Transpose the table first.")
    if "@" in call.options().get("expr", ""):
        raise call.refusal("cannot read the variables that it names", "Select with a mask, as in table[table.x > low].")
    numbered = table.set_index(np.arange(len(table)), append=True) if table.ndim == 2 else table.reset_index(drop=True)
    keywords = {name: value for name, value in call.keywords.items() if name not in ("inplace", "ignore_index")}
    rows = call.function(numbered, *call.args[1:], **keywords).index.get_level_values(-1).to_numpy()
    return derivative_of(_taking(rows))(call)  # type: ignore[no-any-return]
