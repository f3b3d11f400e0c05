"""Each refusal in the manual's table for pandas and xarray: its lines, its cause, and that its advice works."""

import numpy as np
import pytest
import scipy.interpolate
from advice_checking import check_gradient, check_users_line, library_lines, refusal_of

import stadt

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

TABLE = pd.DataFrame({"a": [1.0, 2.0, 4.0, 3.0], "n": pd.array([1, 2, 3, 4], "Int64")})
SPANS = pd.Series(pd.to_timedelta([1, 2, 3, 4], unit="h"))
TIMES = np.array([0.0, 1.0, 2.0, 3.0])
CURVE = xr.DataArray([1.0, 4.0, 2.0, 5.0], {"t": TIMES})
LOW = 1.0


class Survey(pd.DataFrame):
    pass


def table(w):
    return TABLE.assign(x=TABLE.a * w * w)


def curve(w):
    return xr.DataArray(w * w, {"t": TIMES})


# What is refused, the program that follows the advice, the library's function, and parts of the cause and the advice.
ROWS = {
    "keys": (
        lambda w: table(w).groupby("x").x.sum().iloc[0],
        lambda w: table(w).groupby(stadt.stop_gradient(table(w).x)).x.sum().iloc[0],
        ("groupby", "its labels or its order depend on them", "stadt.stop_gradient"),
    ),
    "coordinates": (
        lambda w: float(curve(w).sel(t=w[0], method="nearest")),
        lambda w: float(curve(w).sel(t=stadt.stop_gradient(w[0]), method="nearest")),
        ("sel", "its labels or its order depend on them", "stadt.stop_gradient"),
    ),
    "positions": (
        lambda w: float(CURVE.interp(t=w[0])),
        lambda w: np.interp(w[0], CURVE.t.values, CURVE.values),
        ("interp", "they would become its coordinates", "np.interp on .values"),
    ),
    "cubic": (
        lambda w: float(curve(w).interp(t=0.5, method="cubic")),
        lambda w: float(scipy.interpolate.CubicSpline(TIMES, curve(w).values)(0.5)),
        ("interp", "no derivative rule for 'cubic'", "scipy.interpolate on .values"),
    ),
    "integers": (
        lambda w: pd.Series([1, 2]).where([True, False], 10 * w[0]).sum(),
        lambda w: pd.Series([1, 2]).astype(float).where([True, False], 10 * w[0]).sum(),
        ("where", "holds them as int64", ".astype(float)"),
    ),
    "nullable": (
        lambda w: (table(w).x * TABLE.n).sum(),
        lambda w: (table(w).x * TABLE.n.astype(float)).sum(),
        ("__mul__", "holds them as Float64", ".astype(float)"),
    ),
    "durations": (
        lambda w: (SPANS * (1e4 * w)).sum().total_seconds(),
        lambda w: (SPANS.dt.total_seconds() * (1e4 * w)).sum(),
        ("__mul__", "holds them as timedelta64", ".dt.total_seconds()"),
    ),
    "query": (
        lambda w: table(w).query("x > @LOW").x.sum(),
        lambda w: table(w)[table(w).x > LOW].x.sum(),
        ("query", "cannot read the variables that it names", "a mask"),
    ),
    "complex": (
        lambda w: pd.Series(np.exp(1j * w)).sum().imag,
        lambda w: pd.Series(np.exp(1j * w).imag).sum(),
        ("__init__", "only plain real numbers", ".real and .imag"),
    ),
    "subclass": (
        lambda w: Survey({"x": w}).x.prod(),
        lambda w: pd.DataFrame({"x": w}).x.prod(),
        ("__init__", "a subclass of DataFrame cannot be built", "Build a plain DataFrame"),
    ),
    "eval": (
        lambda w: table(w).eval("x * a").sum(),
        lambda w: np.sum(table(w).x.to_numpy() * table(w).a.to_numpy()),
        ("eval", "DataFrame.eval is given differentiated values, and there is no derivative rule", ".to_numpy()"),
    ),
    "describe": (
        lambda w: table(w).x.describe()["std"],
        lambda w: np.std(table(w).x.to_numpy(), ddof=1),
        ("describe", "Series.describe is given differentiated values, and there is no", ".to_numpy()"),
    ),
    "polyfit": (
        lambda w: float(curve(w).polyfit("t", 1).polyfit_coefficients[0]),
        lambda w: np.polyfit(TIMES, curve(w).to_numpy(), 1)[0],
        ("polyfit", "DataArray.polyfit is given differentiated values, and there is no", ".to_numpy()"),
    ),
    "replace": (
        lambda w: TABLE.a.replace(4.0, w[0]).prod(),
        lambda w: TABLE.a.mask(TABLE.a == 4.0, w[0]).prod(),
        ("replace", "cannot search for them or put them in", ".mask(condition, value)"),
    ),
}


@pytest.mark.parametrize(("refused", "advised", "words"), ROWS.values(), ids=ROWS)
def test_the_advice_works(refused, advised, words):
    function, cause, advice = words
    message = refusal_of(refused)
    check_users_line(message, refused, "lambda w")
    [(package, line)] = library_lines(message).items()
    assert package in ("pandas", "xarray")
    assert line.startswith(f"def {function}(")
    assert cause in message.splitlines()[0]
    assert advice in message.splitlines()[-1]
    check_gradient(advised, like=refused)


def test_a_method_with_no_rule_takes_a_table_that_is_held_constant():
    def loss(w):
        return w[0] * stadt.stop_gradient(table(w)).x.skew() * float(stadt.stop_gradient(curve(w)).sum())

    w = np.array([1.0, 2.0, 3.0, 5.0])
    np.testing.assert_allclose(stadt.grad(loss, backend="numpy")(w), [loss(w), 0, 0, 0])
