"""Tables as arguments and results, and what is refused."""

import numpy as np
import pytest
from checking import run_python
from table_checking import NUMPY, source_of

import stadt
from stadt.optimize import least_squares

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

WEIGHTS = pd.Series({"b": 2.0, "a": 3.0}, name="weight")
TABLE = pd.DataFrame({"x": [1.0, 2.0, 4.0], "site": [*"aba"], "y": [3.0, 5.0, 7.0]}, index=[7, 5, 6])


def squares(table):
    return float((table**2).sum())


def test_a_series_gets_a_gradient_with_its_labels():
    for given in (WEIGHTS, WEIGHTS.astype(int)):
        pd.testing.assert_series_equal(stadt.grad(squares, **NUMPY)(given), 2 * WEIGHTS)
    np.testing.assert_allclose(stadt.jacobian(lambda w: w * w, **NUMPY)(WEIGHTS), np.diag(2 * WEIGHTS))
    stadt.check_grad(squares, WEIGHTS)


def test_a_frame_gets_a_gradient_with_its_labels_and_is_left_as_it_was():
    def loss(table, weights):
        table.loc[7, ["x", "site"]] = 0.0, "b"
        return (table.x * table.site.map(weights)).sum()

    table = TABLE.copy()
    gradient = stadt.grad(loss, (0, 1), **NUMPY)(table, WEIGHTS)
    pd.testing.assert_frame_equal(table, TABLE)
    pd.testing.assert_frame_equal(gradient[0], TABLE.assign(x=[0.0, 2.0, 3.0], site=np.nan, y=0.0))
    assert gradient[1].to_dict() == {"b": 2.0, "a": 4.0}


def test_a_table_inside_a_tree_is_data():
    gradient = stadt.grad(lambda p: p["k"] * p["data"].groupby("x").y.sum().sum(), **NUMPY)({"k": 1.0, "data": TABLE})
    assert gradient == {"k": pytest.approx(TABLE.y.sum()), "data": None}


def test_labels_that_come_to_hold_differentiated_numbers_are_refused():
    labels = np.array([1.0, 2.0])
    series = pd.Series([1.0, 1.0], index=pd.Index(labels, copy=False))

    def f(x):
        labels[:] = x
        return series.reset_index().iloc[0, 0]

    with pytest.raises(stadt.StadtError):
        stadt.grad(f, **NUMPY)(np.array([3.0, 4.0]))


def test_arrays_and_datasets_get_gradients_with_their_labels():
    array = xr.DataArray([[1.0, 2.0]], {"row": ["a"], "column": [0.5, 1.5]})
    xr.testing.assert_identical(stadt.grad(squares, **NUMPY)(array), 2 * array)
    gradient = stadt.grad(lambda data: squares(data.a), **NUMPY)(xr.Dataset({"a": array, "b": array[0, 0].item()}))
    xr.testing.assert_identical(gradient, xr.Dataset({"a": 2 * array, "b": 0.0}))


def test_tangents_and_cotangents_have_labels():
    def shares(weights):
        return (weights * weights).sort_index()

    value, tangent = stadt.jvp(shares, (WEIGHTS,), (WEIGHTS,), **NUMPY)
    pd.testing.assert_series_equal(tangent, 2 * value)
    pullback = stadt.vjp(shares, WEIGHTS, wrt=0, **NUMPY)[1]
    assert pullback(np.array([1.0, 0.0])).to_dict() == {"b": 0.0, "a": 6.0}
    with pytest.raises(stadt.StadtError, match="structure of the Series"):
        pullback(WEIGHTS)


def test_residuals_in_a_series_are_fitted():
    fit = least_squares(lambda p: p[0] + p[1] * TABLE.x - TABLE.y, np.zeros(2))
    np.testing.assert_allclose(fit.x, np.polyfit(TABLE.x, TABLE.y, 1)[::-1])


def test_ties_share_a_maximum_and_equal_members_have_no_spread():
    def loss(x):
        groups = pd.Series(x).groupby([0, 0, 1, 1])
        return groups.max().sum() + groups.std()[0]

    np.testing.assert_array_equal(stadt.grad(loss, **NUMPY)(np.array([0.0, 0.0, 1.0, 2.0])), [0.5, 0.5, 0, 1])


REFUSED = [
    (lambda t, p: t.groupby("x").y.sum(), "DataFrame.groupby .* labels"),
    (lambda t, p: t.set_index("x").y, "DataFrame.set_index .* labels"),
    (lambda t, p: t.merge(t.iloc[[1, 0, 1]], on="x").y_x, "DataFrame.merge .* labels"),
    (lambda t, p: pd.Series({p: 1.0}), "Series .* labels"),
    (lambda t, p: t.x.value_counts().index, "Series.value_counts .* no derivative rule"),
    (lambda t, p: t.x.skew(), "Series.skew .* no derivative rule"),
    (lambda t, p: t.x.ewm(2).std(), "std .* no derivative rule"),
    (lambda t, p: t.x.quantile(0.3, interpolation="lower"), "with these arguments"),
    (lambda t, p: pd.Series([1, 2]).where([True, False], 2 * p), "holds them as int64"),
    (lambda t, p: t.round({"y": 1}).x, "DataFrame.round .* no derivative rule"),
    (lambda t, p: t.x.astype("Float64"), "holds them as Float64"),
    (lambda t, p: t.x * t.y.astype("Float64"), "holds them as Float64"),
    (lambda t, p: t.x * pd.Timedelta("1D"), "holds them as timedelta64"),
    (lambda t, p: t.x.sort_index(key=lambda index: index * p), "a function that reads them"),
    (lambda t, p: t.query("x > @p").x, "cannot read the variables"),
    (lambda t, p: xr.DataArray([1.0], {"x": t.x.values[:1]}), "DataArray .* labels"),
    (lambda t, p: xr.DataArray([1.0, 2.0], {"x": [0.0, 9.0]}).interp(x=p), "become its coordinates"),
]


def with_active_column(p, expression):
    return np.sum(np.asarray(expression(TABLE.assign(x=TABLE.x * p), p), float))


@pytest.mark.parametrize(("expression", "cause"), REFUSED, ids=lambda v: source_of(v) if callable(v) else "")
def test_refusals_name_the_line_and_the_cause(expression, cause):
    with pytest.raises(stadt.StadtError, match=rf"test_boundaries.py:{expression.__code__.co_firstlineno}: .*{cause}"):
        stadt.grad(with_active_column, **NUMPY)(1.5, expression)


def test_the_way_out_for_keys():
    def expression(t, p):
        return t.x.groupby(stadt.stop_gradient(t.x)).sum()

    assert stadt.grad(with_active_column, **NUMPY)(1.5, expression) == TABLE.x.sum()


def test_neither_library_is_imported():
    run_python("-c", "import sys, stadt; stadt.grad(abs)(1.0); assert not {'pandas', 'xarray'} & sys.modules.keys()")


def test_an_accessor_may_read_a_differentiated_global(monkeypatch):
    settings = {}

    def constant_looking(table):
        return table.scaled.sum()

    def loss(p):
        settings["scale"] = p
        return constant_looking(TABLE)

    monkeypatch.setattr(pd.DataFrame, "scaled", property(lambda table: table.x * settings["scale"]), raising=False)
    assert stadt.grad(loss, **NUMPY)(2.0) == TABLE.x.sum()
