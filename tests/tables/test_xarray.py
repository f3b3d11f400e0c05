"""Differentiated values flow through xarray."""

import numpy as np
import pytest
from checking import normal
from table_checking import check_expression, source_of

xr = pytest.importorskip("xarray")

X = 2 + 0.5 * normal(6, 3)
COORDS = {"time": np.datetime64("2024-01-01", "ns") + np.arange(6) * np.timedelta64(20, "D"), "lat": [30.0, 0.0, -45.0]}
GAPS = np.where(np.arange(18).reshape(6, 3) == 4, np.nan, 1.0)
OBSERVED = xr.DataArray(normal(6, 3, seed=3) * GAPS, COORDS)
WEIGHTS = xr.DataArray([1.0, 3.0, 2.0], {"lat": [0.0, 30.0, 60.0]})


def field(x):
    return xr.DataArray(x, COORDS, name="a")


def assert_equal(got, expected):
    assert type(got) is type(expected)
    (xr.testing.assert_identical if isinstance(got, xr.DataArray) else np.testing.assert_array_equal)(got, expected)


def written(a):
    b = xr.zeros_like(a)
    b.loc[{"lat": 0.0}] = a.sum("lat")
    b[0] = a[1, 1]
    b *= a
    b.values[2] += a.data[3]
    data = xr.Dataset({"b": b})
    data["c"] = data.b * OBSERVED
    return sum(data[name] for name in data)


EXPRESSIONS = [
    lambda a: WEIGHTS / a - np.exp(a.T) * OBSERVED,
    lambda a: a.mean("time") * a.std("lat") + a.max() + (a * GAPS).median("time") + a.prod("lat"),
    lambda a: np.sum(a) + np.mean(a, axis=0) + np.where(a > 2, a, 0.0)[0] + np.asarray(a)[1],
    lambda a: (a * GAPS).weighted(WEIGHTS).mean("lat") + OBSERVED.weighted(a).std("lat"),
    lambda a: a.groupby("time.month") / a.groupby("time.month").sum(),
    lambda a: OBSERVED.groupby("time.month") - a.groupby("time.month").var(),
    lambda a: a.groupby("time.month").map(lambda g: g - g.mean() ** 2),
    lambda a: a.resample(time="2MS").mean(),
    lambda a: (a * GAPS).rolling(time=3, min_periods=2).mean().coarsen(time=2).sum(),
    lambda a: a.interp(lat=[10.0, -50.0, -20.0]).interp(time=np.datetime64("2024-02-01", "ns")),
    lambda a: a.sel(lat=[20.0, 25.0], method="nearest").shift(time=1).fillna(a.min()).stack(z=["lat", "time"]),
    lambda a: xr.concat([a.where(a > 2, -a), xr.where(a > 2, 1.0, a), a.clip(max=2.0)], "case"),
    lambda a: a.cumsum("time").diff("lat") + a.differentiate("lat") + a.integrate("lat") + a @ WEIGHTS,
    lambda a: (xr.Dataset({"a": a, "b": OBSERVED}).assign(c=lambda d: d.a * d.b) ** 2).mean("time").to_dataarray(),
    lambda a: a.to_series().groupby("lat").sum().to_xarray(),
    lambda a: sum(float(row.max()) * row[0].item() for row in a),
    lambda a: xr.apply_ufunc(lambda x: x[..., 0] * x[..., 1], a, input_core_dims=[["time"]]) + a.quantile(0.3, "time"),
    lambda a: xr.DataArray(a.values**2, a.coords).pad(time=1, mode="edge").rolling(time=2).construct("lag"),
    written,
]


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=source_of)
def test_expression(expression):
    check_expression(field, expression, X, assert_equal)
