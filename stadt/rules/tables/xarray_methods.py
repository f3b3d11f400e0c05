"""What handles each function of xarray's."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np
import xarray as xr

from stadt.rules.references import observes
from stadt.rules.tables import arithmetic, callbacks, moving
from stadt.rules.tables.calls import Call, handle, rewriting
from stadt.rules.tables.moving import as_it_is, derivative_of
from stadt.rules.tables.plans import NOT_FOLLOWED, Plan
from stadt.rules.tables.statistics import Recorder, statistic_of
from stadt.runtime.tables import Kind, kind_of

_ARRAY = xr.DataArray([0.0], {"time": np.zeros(1, "M8[ns]")}, name="a")
_SAMPLES = (_ARRAY, _ARRAY.to_dataset())
_TABLES = (xr.DataArray, xr.Dataset, xr.Variable)
_GROUPS = tuple(type(made) for table in _SAMPLES for made in (table.groupby("time"), table.resample(time="D")))
_WINDOWS = tuple(type(made) for table in _SAMPLES for made in (table.rolling(time=1), table.coarsen(time=1)))
_WEIGHTED = tuple(type(table.weighted(_ARRAY)) for table in _SAMPLES)
_VARIABLES = type(_SAMPLES[1].data_vars)
_INDEXERS = tuple(type(table.loc) for table in _SAMPLES)


def _reducing(call: Call) -> Plan:
    options = call.options()
    statistic, recorder = statistic_of(call, call.name, options, ddof=0), Recorder(call)
    if not any(recorder.wanted):
        return recorder.plan
    choice = {name: value for name, value in options.items() if name in ("dim", "axis", "keepdims")}

    def note(array: Any, axis: Any = None, **ignored: Any) -> Any:
        return recorder.along(statistic, array, axis)

    probe = recorder.plan.probe(recorder.subject.reduce, note, **choice)
    return recorder.finish(probe.assign_coords(quantile=statistic.level) if call.name == "quantile" else probe)


def _padding(call: Call) -> Any:
    options = call.options()
    is_moving = options.get("mode", "constant") in ("constant", "edge", "reflect", "symmetric", "wrap")
    return moving.moving(call) if is_moving and options.get("reflect_type") != "odd" else moving.refusing(call)


def _running_total(
    table: Any, dim: Any = None, *, skipna: Any = None, axis: Any = None, dtype: None = None, out: None = None
) -> Any:
    values = table.fillna(0.0).values
    for along in _axes(table, dim, axis):
        values = np.cumsum(values, along)
    return values


def _running_product(table: Any, dim: Any = None, *, skipna: Any = None) -> Any:
    values = table.fillna(1.0).values
    for along in _axes(table, dim, None):
        values = np.cumprod(values, along)
    return values


@observes
def _axes(array: Any, dim: Any, axis: Any) -> Any:
    return np.atleast_1d(array.get_axis_num(array.dims if dim is None else dim) if axis is None else axis).tolist()


def _difference(array: Any, dim: Any, n: int = 1, *, label: str = "upper") -> Any:
    return np.diff(array.values, n, array.get_axis_num(dim))


def _integral(array: Any, coord: Any) -> Any:
    return np.trapezoid(array.values, array[coord].values, axis=array.get_axis_num(array[coord].dims[0]))


def _slope(array: Any, coord: Any, edge_order: Any = 1) -> Any:
    axis = array.get_axis_num(array[coord].dims[0])
    return np.gradient(array.values, array[coord].values, axis=axis, edge_order=edge_order)


def _clipped(table: Any, min: Any = None, max: Any = None, *, keep_attrs: Any = None) -> Any:
    raised = table if min is None else np.maximum(table, min)
    return raised if max is None else np.minimum(raised, max)


def _dot(first: Any, *others: Any, dim: Any = None) -> Any:
    product = first
    for other in others:
        product = product * other
    return product.sum(_shared_dims(first, *others) if dim is None else dim, skipna=False)


@observes
def _shared_dims(*arrays: Any) -> list[Any]:
    dims = [dim for array in arrays for dim in array.dims]
    return [dim for dim in dict.fromkeys(dims) if dims.count(dim) > 1]


def _weighted_sum(weighted: Any, dim: Any = None, *, skipna: Any = None, keep_attrs: Any = None) -> Any:
    return (weighted.obj * weighted.weights).sum(dim)


def _sum_of_weights(weighted: Any, dim: Any = None, *, keep_attrs: Any = None) -> Any:
    return (weighted.obj.notnull() * weighted.weights).sum(dim)


def _weighted_mean(weighted: Any, dim: Any = None, *, skipna: Any = None, keep_attrs: Any = None) -> Any:
    return _weighted_sum(weighted, dim) / _sum_of_weights(weighted, dim)


def _sum_of_squares(weighted: Any, dim: Any = None, *, skipna: Any = None, keep_attrs: Any = None) -> Any:
    return ((weighted.obj - _weighted_mean(weighted, dim)) ** 2 * weighted.weights).sum(dim)


def _weighted_variance(weighted: Any, dim: Any = None, *, skipna: Any = None, keep_attrs: Any = None) -> Any:
    return _sum_of_squares(weighted, dim) / _sum_of_weights(weighted, dim)


def _weighted_deviation(weighted: Any, dim: Any = None, *, skipna: Any = None, keep_attrs: Any = None) -> Any:
    return _weighted_variance(weighted, dim) ** 0.5


def _neighbours(table: Any, dim: Any, target: Any) -> list[tuple[Any, Any]]:
    """The positions on each side of the targets along one dimension, and their weights."""
    target = target.variable if isinstance(target, xr.DataArray) else xr.Variable([dim] * np.ndim(target), target)
    known, wanted = table[dim].values, target.values
    if known.dtype.kind in "mM":
        known, wanted = ((times.astype(known.dtype) - known[0]) / np.timedelta64(1, "s") for times in (known, wanted))
    order = np.argsort(known)
    above = np.clip(np.searchsorted(known[order], wanted), 1, len(known) - 1)
    lower, upper = order[above - 1], order[above]
    share = (wanted - known[lower]) / (known[upper] - known[lower])
    return [(xr.Variable(target.dims, k), xr.Variable(target.dims, w)) for k, w in ((lower, 1 - share), (upper, share))]


def _blend(corners: list[tuple[dict[Any, Any], Any]], array: Any, /, *args: Any, **keywords: Any) -> Any:
    total = 0.0
    for positions, weight in corners:
        total = total + array.variable.isel(positions) * weight
    return total


def _interpolating(call: Call) -> Any:
    options = call.options()
    if moving.is_given_active(call):
        raise call.refusal("they would become its coordinates, which have no derivative", "Use np.interp on .values.")
    if options.get("method") == "nearest":
        return moving.moving(call)
    if (method := options.get("method", "linear")) != "linear":
        raise call.refusal(f"there is no derivative rule for {method!r}", "Use scipy.interpolate on .values.")
    if kind_of(call.subject) is not Kind.ARRAY:
        raise call.refusal(NOT_FOLLOWED, "Interpolate each DataArray by itself.")
    targets = options.get("coords") or {dim: options[dim] for dim in call.subject.dims if dim in options}
    sides = [_neighbours(call.subject, dim, target) for dim, target in targets.items()]
    corners = [
        (dict(zip(targets, (position for position, _ in corner))), math.prod(weight for _, weight in corner))
        for corner in itertools.product(*sides)
    ]
    return derivative_of(functools.partial(_blend, corners))(call)


handle(as_it_is, (*_TABLES, *_GROUPS, *_WINDOWS), """
    __len__ __repr__ __str__ __contains__ __bool__ __dir__ __lt__ __le__ __gt__ __ge__ __eq__ __ne__ __int__
    shape ndim size sizes dims dtype dtypes name attrs encoding coords indexes xindexes get_index data_vars variable loc
    keys isnull notnull count round idxmin idxmax argmin argmax groups weighted
""")  # fmt: skip
handle(as_it_is, [xr], "zeros_like ones_like")
handle(as_it_is, [_VARIABLES], "__getitem__")

handle(moving.moving, [xr], "DataArray Dataset Variable concat merge align broadcast where full_like")
handle(moving.moving, _TABLES, """
    __getitem__ __getattr__ __array__ __float__ __copy__ __deepcopy__ values data to_numpy as_numpy item copy astype T
    to_dataset to_dataarray to_array to_series to_pandas to_dataframe from_series from_dataframe load compute get
    isel sel head tail thin squeeze transpose expand_dims stack unstack rename rename_dims rename_vars swap_dims
    assign_coords assign_attrs reset_coords set_index reset_index drop_vars drop_sel drop_isel drop_dims dropna merge
    reindex reindex_like broadcast_like sortby shift roll fillna ffill bfill combine_first real
""")  # fmt: skip
handle(moving.moving, (*_GROUPS, *_WINDOWS, *_INDEXERS), "__getitem__ first last construct")
handle(callbacks.resolving(moving.moving), _TABLES, "where assign")
handle(moving.changing, (*_TABLES, *_INDEXERS), "__setitem__ __setattr__ __delitem__ update")
handle(_padding, _TABLES, "pad")
handle(moving.constructing, _TABLES, "__init__")
handle(moving.grouping, _TABLES, "groupby groupby_bins resample rolling coarsen")
handle(rewriting(moving.iterate), (xr.DataArray, xr.Dataset, _VARIABLES, *_GROUPS), "__iter__")
handle(rewriting(moving.iterate), [xr.Dataset], "items values")
handle(rewriting(callbacks.pipe), _TABLES, "pipe")
handle(callbacks.calling_back, (xr.Dataset, *_GROUPS), "map")
handle(_reducing, (*_TABLES, *_GROUPS, *_WINDOWS), "sum mean prod min max median quantile var std")
handle(callbacks.calling_back, [xr], "apply_ufunc")
handle(callbacks.calling_back, [xr.DataArray], "reduce")
handle(_interpolating, _TABLES, "interp")
arithmetic.handle_operators(_TABLES, _GROUPS)

handle(derivative_of(_running_total), [xr.DataArray], "cumsum")
handle(derivative_of(_running_product), [xr.DataArray], "cumprod")
handle(derivative_of(_difference), [xr.DataArray], "diff")
handle(derivative_of(_integral), [xr.DataArray], "integrate")
handle(derivative_of(_slope), [xr.DataArray], "differentiate")
handle(derivative_of(_dot), [xr.DataArray, xr], "dot __matmul__")
handle(derivative_of(_clipped), _TABLES, "clip")
handle(derivative_of(_weighted_sum), _WEIGHTED, "sum")
handle(derivative_of(_sum_of_weights), _WEIGHTED, "sum_of_weights")
handle(derivative_of(_weighted_mean), _WEIGHTED, "mean")
handle(derivative_of(_sum_of_squares), _WEIGHTED, "sum_of_squares")
handle(derivative_of(_weighted_variance), _WEIGHTED, "var")
handle(derivative_of(_weighted_deviation), _WEIGHTED, "std")
