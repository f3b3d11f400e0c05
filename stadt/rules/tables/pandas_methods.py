"""What handles each function of pandas'."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy, Expanding, ExponentialMovingWindow, Resampler, Rolling, SeriesGroupBy

from stadt.rules.tables import arithmetic, callbacks, moving, pandas_equivalents, pandas_statistics
from stadt.rules.tables.calls import Call, Rewrite, handle, rewriting
from stadt.rules.tables.moving import as_it_is, derivative_of
from stadt.rules.tables.plans import AS_LABELS, NOT_FOLLOWED
from stadt.rules.tables.statistics import RUNNING, STATISTICS

_TABLES = (pd.Series, pd.DataFrame)
_GROUPS = (SeriesGroupBy, DataFrameGroupBy)
_WINDOWS = (Rolling, Expanding, *Rolling.__subclasses__(), *Expanding.__subclasses__())
_INDEXERS = tuple(type(getattr(pd.Series(), name)) for name in ("loc", "iloc", "at", "iat"))
_ALL = (*_TABLES, *_GROUPS, *_WINDOWS, Resampler, ExponentialMovingWindow)


def _assign(function: Any, table: Any, /, **columns: Any) -> Any:
    result = table.copy()
    for name, column in columns.items():
        result[name] = column(result) if callable(column) else column
    return result


def _numbers_in(values: Any) -> Iterator[float]:
    for k in range(len(values)):
        yield float(values[k])


def _elements(function: Any, series: Any) -> Iterator[Any]:
    """Each is read when its turn comes, since the loop may write to those that follow."""
    return _numbers_in(series.values) if series.dtype.kind == "f" else iter(series.tolist())


def _by_name(subject: Any, name: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return getattr(subject, name)(*args, **keywords)


def _mapping(call: Call) -> Any:
    function = callbacks.callback_of(call)
    if isinstance(function, str):
        return Rewrite((_by_name, call.subject, function, call.args[2:], _without_function(call)))
    if isinstance(function, np.ufunc) and isinstance(call.subject, _TABLES) and not _without_function(call):
        return Rewrite((function, call.subject))
    if callable(function):
        return callbacks.calling_back(call)
    return moving.moving(call) if call.name == "map" else pandas_statistics.aggregating(call)


def _without_function(call: Call) -> dict[str, Any]:
    return {name: value for name, value in call.keywords.items() if name != "func"}


def _aggregating(call: Call) -> Any:
    function = pandas_statistics.as_named(callbacks.callback_of(call))
    if isinstance(function, str):
        return Rewrite((_by_name, call.subject, function, call.args[2:], _without_function(call)))
    if isinstance(call.subject, _WINDOWS):
        raise call.refusal(NOT_FOLLOWED, "Call each statistic by itself.")
    if callable(function) and not isinstance(call.subject, _TABLES):
        return callbacks.calling_back(call)
    return pandas_statistics.aggregating(call)


def _by_column(function: Any, groups: Any, /, *args: Any, **keywords: Any) -> Any:
    result, numbers = groups.shift(0), groups.ngroup().to_numpy()
    for name in list(result.columns):
        result[name] = groups.obj[name].groupby(numbers).transform(*args, **keywords)
    return result


def _transforming(call: Call) -> Any:
    function = pandas_statistics.as_named(callbacks.callback_of(call))
    if not isinstance(function, str):
        is_frame = isinstance(call.subject.obj, pd.DataFrame)
        return rewriting(_by_column)(call) if is_frame else callbacks.calling_back(call)
    if function in STATISTICS.split():
        return pandas_statistics.of_groups(call, function)
    if function in ("count", "size", "nunique", "ngroup", "cumcount", "rank", "any", "all"):
        return as_it_is(call)
    if function in ("first", "last"):
        return moving.moving(call)
    if function in (*RUNNING, "shift", "diff", "pct_change", "ffill", "bfill"):
        return Rewrite((_by_name, call.subject, function, call.args[2:], _without_function(call)))
    raise call.refusal(f"there is no derivative rule for {function!r}")


def _cutting(call: Call) -> Any:
    """A count of bins would make their edges from the numbers."""
    has_edges = np.ndim(call.options().get("bins", 0)) and not moving.is_given_active(call)
    if not (has_edges and call.args):
        raise call.refusal(*AS_LABELS)
    return as_it_is(call)


def _flexible(function: Any, prefix: str, call: Call) -> Any:
    options = {name: value for name, value in call.options().items() if name in ("axis", "level", "fill_value")}
    if options.pop("fill_value", None) is not None:
        return derivative_of(pandas_equivalents.filling(call.function))(call)
    return arithmetic.binary(call, function, bool(prefix), f"{prefix}add", **options)


handle(as_it_is, _ALL, """
    __len__ __repr__ __str__ __contains__ __bool__ __dir__ __lt__ __le__ __gt__ __ge__ __eq__ __ne__ lt le gt ge eq ne
    shape ndim size empty dtype dtypes name axes keys attrs flags loc iloc at iat isna isnull notna notnull count rank
    searchsorted idxmin idxmax argmin argmax groups indices ngroups ngroup cumcount ewm
    info to_string to_csv to_json to_html to_latex to_markdown hist boxplot plot
""")  # fmt: skip
handle(as_it_is, [pd], "isna isnull notna notnull")
handle(as_it_is, [pd.DataFrame], "__iter__")
handle(as_it_is, [type(vars(pd.DataFrame)["plot"])], "__get__")
handle(as_it_is, [pd.plotting.PlotAccessor], "__call__ line bar barh hist box kde area pie scatter hexbin")

handle(moving.moving, [pd], "Series DataFrame concat merge merge_asof merge_ordered pivot melt wide_to_long")
handle(moving.moving, [pd], "get_dummies to_numeric")
handle(moving.moving, _TABLES, """
    __getattr__ __array__ __copy__ __deepcopy__ __float__ values to_numpy tolist to_list to_dict to_frame to_xarray item
    from_dict from_records copy astype infer_objects T transpose squeeze get head tail take xs filter truncate repeat
    drop droplevel dropna select_dtypes reindex reindex_like align rename rename_axis set_axis add_prefix add_suffix
    set_index reset_index sort_index swaplevel reorder_levels stack unstack pivot melt explode merge join combine_first
    case_when fillna ffill bfill shift asfreq asof at_time between_time to_period to_timestamp tz_convert tz_localize
""")  # fmt: skip
handle(moving.moving, (*_GROUPS, Resampler), """
    __getitem__ __getattr__ get_group first last head tail shift ffill bfill nearest asfreq take
""")  # fmt: skip
handle(moving.moving, (*_WINDOWS, ExponentialMovingWindow), "__getitem__ __getattr__")
handle(callbacks.resolving(moving.moving), (*_TABLES, *_INDEXERS), "__getitem__ where mask")
handle(callbacks.resolving(moving.changing), (*_TABLES, *_INDEXERS), "__setitem__")
handle(moving.changing, _TABLES, "__setattr__ __delitem__ insert isetitem update")
handle(moving.constructing, _TABLES, "__init__")
handle(moving.refusing, _TABLES, "eval convert_dtypes")
handle(moving.rounding, _TABLES, "round __round__")
handle(_cutting, [pd], "cut")
handle(moving.replacing, _TABLES, "replace")
handle(moving.grouping, (*_TABLES, *_GROUPS), "groupby resample rolling expanding")
handle(callbacks.calling_back, _GROUPS, "filter")
handle(rewriting(moving.pop), _TABLES, "pop")
handle(rewriting(moving.iterate), _TABLES, "items iterrows itertuples")
handle(rewriting(moving.iterate), (*_GROUPS, *_WINDOWS, Resampler), "__iter__")
handle(rewriting(_elements), [pd.Series], "__iter__")
handle(rewriting(_assign), [pd.DataFrame], "assign")
handle(rewriting(callbacks.pipe), _ALL, "pipe")

handle(_mapping, (*_TABLES, *_GROUPS, *_WINDOWS), "apply map")
handle(_aggregating, (*_TABLES, *_GROUPS, *_WINDOWS, Resampler), "aggregate")
handle(_transforming, (*_GROUPS, Resampler), "transform")
handle(pandas_statistics.pivoting, (pd, pd.DataFrame), "pivot_table")
handle(pandas_statistics.of_table, _TABLES, STATISTICS)
handle(pandas_statistics.of_groups, (*_GROUPS, Resampler), STATISTICS)
handle(pandas_statistics.of_windows, _WINDOWS, STATISTICS)
handle(pandas_statistics.accumulating, (*_TABLES, *_GROUPS), " ".join(RUNNING))

arithmetic.handle_operators(_TABLES)
for _name, _function in arithmetic.BINARY.items():
    for _prefix in ("", "r"):
        handle(functools.partial(_flexible, _function, _prefix), _TABLES, _prefix + _name)

handle(derivative_of(pandas_equivalents.difference), (*_TABLES, *_GROUPS), "diff")
handle(derivative_of(pandas_equivalents.relative_change), (*_TABLES, *_GROUPS), "pct_change")
handle(derivative_of(pandas_equivalents.clipped), _TABLES, "clip")
handle(derivative_of(pandas_equivalents.interpolated), _TABLES, "interpolate")
handle(derivative_of(pandas_equivalents.product), _TABLES, "dot __matmul__")
handle(derivative_of(pandas_equivalents.reflected_product), _TABLES, "__rmatmul__")
handle(derivative_of(pandas_equivalents.covariances), [pd.DataFrame], "cov")
handle(derivative_of(pandas_equivalents.correlations), [pd.DataFrame], "corr")
handle(derivative_of(pandas_equivalents.covariance), [pd.Series], "cov")
handle(derivative_of(pandas_equivalents.correlation), [pd.Series], "corr")
handle(derivative_of(pandas_equivalents.autocorrelation), [pd.Series], "autocorr")
handle(derivative_of(pandas_equivalents.smoothed), [ExponentialMovingWindow], "mean")
handle(pandas_equivalents.choosing_rows, _TABLES, "sort_values nlargest nsmallest drop_duplicates query")
