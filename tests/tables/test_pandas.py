"""Differentiated values flow through pandas."""

import numpy as np
import pytest
from checking import check, normal
from table_checking import NUMPY, check_expression, source_of

import stadt

pd = pytest.importorskip("pandas")

X = 2 + 0.5 * normal(2, 8)
DAYS = pd.date_range("2024-01-29", periods=8)
GAPS = np.array([1, 1, np.nan, 1, 1, 1, 1, 1])
OTHER = pd.Series([1.0, 2.0, np.nan, 4.0, 5.0], pd.date_range("2024-01-27", periods=5, freq="2D"))[::-1]
SITES = pd.DataFrame({"site": ["c", "a", "z"], "height": [0.5, 1.5, 2.5]})


def table(x):
    keys = {"site": [*"abcabcab"], "dose": [0.5, 1.5] * 4, "n": np.arange(8) // 3}
    return pd.DataFrame({"u": x[0], "v": x[1] * GAPS, **keys}, index=DAYS)


def assert_equal(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, (pd.Series, pd.DataFrame)):
        pd.testing.assert_frame_equal(pd.DataFrame(got), pd.DataFrame(expected), check_exact=True)
    else:
        np.testing.assert_array_equal(got, expected)


def written_with_loc(t):
    t.loc[t.u > 2, "dose"] = t.u * t.v
    t.loc[t.site == "a", "u"] *= t.dose
    t.iloc[0, 1] = 3.0
    t.at[DAYS[4], "v"] = t.u.sum()
    return t[["u", "v", "dose"]]


def changed_in_place(t):
    u = t.pop("u")
    u += OTHER
    u.fillna(t.v.mean(), inplace=True)
    t.insert(0, "w", u)
    t.update(t.w.shift().rename("v"))
    t.dose = t.w**2
    del t["site"]
    t.columns = ["a", "b", "c", "d"]
    t.clip(upper=2.2, inplace=True)
    return t


def overwritten_after_use(t):
    u = t.u.copy()
    square = u * u
    u.iloc[:4] = u.to_numpy()[4:] * 3
    u[u > 5] = 0.0
    return square * u


def groups_made_before_their_column(t):
    sites = t.groupby("site")
    t["w"] = t.u * t.dose
    return sites["w"].sum() + sites[["w", "v"]].mean().sum(axis=1) + sites[["w", "v"]].max().w


def looped_over(t):
    total = sum(row.u * row.dose for row in t.itertuples()) + sum(u * u for u in t.u)
    for _, row in t.iterrows():
        total += row["u"] ** row["n"]
    for _, group in t.groupby("site"):
        total += group.u.prod()
    return total


def with_many_columns(t):
    wide = pd.DataFrame(np.outer(t.v, np.arange(1, 21)), DAYS)
    wide.iloc[1, 3] = t.u.sum()
    wide = (wide.shift() * wide.rolling(2).std()).cumsum(axis=1).diff() + wide.ewm(2).mean()
    wide["u"] = t.u
    return wide.groupby(t.site).mean() / 100


def with_a_field_added_to_each_row(t):
    def extended(row):
        row["w"] = row.u**2
        return row

    return t.apply(extended, axis=1).w


def caught(t):
    try:
        return t["missing"]
    except KeyError:
        return t["u"]


EXPRESSIONS = [
    lambda t: t.u * OTHER - OTHER / t.v,
    lambda t: t.u.sub(OTHER, fill_value=1.0) + t.u.rpow(2),
    lambda t: t[["u", "v", "n"]].div(t.u, axis=0) ** 2,
    lambda t: t[["u", "v"]] * pd.Series({"v": 2.0, "w": 1.0, "u": t.u.iloc[0]}),
    lambda t: np.maximum(t.u, t.v) + abs(-t.u) + np.arange(8) * np.log(t.u) + t.u % 0.7,
    lambda t: np.where(t.u > 2, t.u, 0) + np.sum(t.v) + np.mean(t.u) + np.dot(t.u, t.dose) + np.clip(t.u, 0, 2),
    lambda t: t.u.astype("float32").astype(float) * 0 + t.u.round() + t.u.astype(int) + t.u.rank() * t.u,
    lambda t: t[["u", "v", "n"]].agg(["sum", "std", "max", "count"]),
    lambda t: t.mean(numeric_only=True) + t.var(ddof=0, numeric_only=True) + t.sem(numeric_only=True),
    lambda t: t[["u", "v", "dose"]].median(axis=1) + t[["u", "v", "n"]].prod(axis=1) + t.v.quantile(0.3),
    lambda t: t[["u", "v"]].sum(axis=1, skipna=False) + t[["u", "dose"]].min(axis="columns"),
    lambda t: t.v.cumsum() + t.v.cumprod() + t.v.cummax() + t[["dose", "u", "v"]].cumsum(axis=1).v,
    lambda t: t.groupby("dose").mean(numeric_only=True),
    lambda t: t.groupby(["dose", "n"], as_index=False, sort=False)[["u", "v"]].std(),
    lambda t: t.groupby("site").agg(a=("u", "mean"), b=("v", "last"), c=("dose", "sum"), d=("v", "var")),
    lambda t: t.groupby("site").agg({"u": ["min", "median"], "n": "size"}),
    lambda t: t.groupby("site").v.cumsum() + t.groupby("site").u.diff() + t.groupby("n").u.transform("std"),
    lambda t: t.groupby("site")[["u", "v"]].transform(lambda g: g / g.sum()),
    lambda t: t.groupby("site")[["u", "dose"]].apply(lambda g: np.average(g.dose, weights=g.u) * ord(g.name)),
    lambda t: t.groupby("site").u.agg(lambda g: g.max() - g.min()),
    lambda t: t.groupby("site").u.rolling(2).mean(),
    lambda t: t.groupby("site").u.resample("4D").sum(),
    lambda t: t[["u", "v"]].resample("MS").mean().resample("10D").ffill(),
    lambda t: t[["u", "v", "n"]].rolling("3D").var() + t[["u", "v", "n"]].rolling(3, center=True, min_periods=1).max(),
    lambda t: t.v.expanding().mean() + t.u.rolling(3).apply(lambda w: w[0] * w[2], raw=True),
    lambda t: t.v.ewm(span=3).mean() + t.v.ewm(alpha=t.u.iloc[0] / 9, adjust=False).mean(),
    lambda t: t[["u", "v"]].ewm(halflife=t.u.max(), ignore_na=True).mean(),
    lambda t: t.merge(SITES.assign(height=lambda s: s.height * t.u.sum()), how="outer").drop(columns="site"),
    lambda t: pd.concat([t.u, OTHER, t.v.shift(2, fill_value=t.u.min())], axis=1, sort=True),
    lambda t: t.pivot_table(index="site", columns="dose", values="v", aggfunc="sum", margins=True),
    lambda t: t.set_index(["n", "site"]).u.unstack().T.melt().value,
    lambda t: t.site.map(t.groupby("site").u.first()) * t.u.map(lambda u: u * u if u > 2 else 1.0),
    lambda t: t.apply(lambda row: pd.Series({"a": row.u * row["n"], "b": row["v"]}), axis=1),
    lambda t: t[["u", "v"]].apply(lambda column: column - column.mean()).pipe(np.tanh),
    lambda t: t.sort_values(["site", "u"], ignore_index=True).nlargest(5, "v").u,
    lambda t: t.query("u > 2").loc[lambda d: d.n > 0, "u"],
    lambda t: t.v.interpolate() + t.v.ffill() + t.v.fillna(t.u) + t.v.where(t.u > 2, lambda v: v * v),
    lambda t: t.n.where(t.n > 0, t.u) * t.n.mask(t.n > 1, t.u.max()),
    lambda t: (t.u / (t.n > 0)).replace(np.inf, 0.0),
    lambda t: t[["u", "v", "dose"]].cov() + t[["u", "v", "dose"]].corr() + t.u.corr(t.v) + t.u.cov(OTHER),
    lambda t: t[["u", "dose"]].T @ t[["u", "n"]] + np.ones(8) @ t.u + t.u.pct_change().dot(t.n.shift()[::-1]) ** 0,
    lambda t: pd.DataFrame(zip(t.u, t.dose)).to_dict("list")[0],
    lambda t: t.groupby(pd.cut(t.u, [0, 2, 9]), observed=True).filter(lambda g: g.u.min() > 2).u.agg(["sum", "std"]),
    written_with_loc,
    changed_in_place,
    overwritten_after_use,
    groups_made_before_their_column,
    looped_over,
    with_many_columns,
    with_a_field_added_to_each_row,
    caught,
]


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=source_of)
def test_expression(expression):
    check_expression(table, expression, X, assert_equal)


def test_forward_mode_and_second_order():
    def loss(x):
        u = pd.Series(x, DAYS)
        u.iloc[:2] = x[2:4]
        return (u * OTHER).var()

    check(loss, X[0], configurations=[NUMPY])


def test_an_inner_constant_has_its_outer_derivative():
    def inner(a, b):
        t = pd.DataFrame({"a": a * X[0], "b": b * X[1]}).iloc[[2, 1, 1]]
        return (t.a * t.b).sum()

    mixed = stadt.grad(lambda b: stadt.grad(inner, **NUMPY)(2.0, b), **NUMPY)(3.0)
    assert mixed == pytest.approx(inner(1.0, 1.0))
