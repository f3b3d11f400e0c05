"""A composite replaces NumPy's function, so it must give NumPy's class, dtype, shape, value and errors."""

import inspect
import warnings

import numpy as np
import pytest
from checking import CONFIGURATIONS, check
from numpy.lib.stride_tricks import sliding_window_view

import stadt

MASK = np.arange(12).reshape(3, 4) % 3 != 1
KNOTS = np.array([1.5, 3.5, 4.0, 8.5])


def after(change, a, *args, **keywords):
    changed = a.copy(order="F")
    change(changed, *args, **keywords)
    return changed


CALLS = [
    lambda x: (np.sum(x, 1, where=MASK, initial=x[0, 0]), x.sum(None, None, None, True)),
    lambda x: (np.prod(x / 4, 0, where=MASK, initial=2), np.prod(x[0], dtype=complex), x[0].cumprod(dtype=complex)),
    lambda x: (np.mean(x, where=MASK), x.mean(1, None, None, True), x.cumsum(0, complex)),
    lambda x: (np.max(x, 0, initial=x[1, 1]), x.min(where=MASK, initial=5, keepdims=True)),
    lambda x: (x.var(1, None, None, 1), np.std(x, where=MASK), np.var(x, ddof=np.int64(1)), np.var(x, correction=1)),
    lambda x: (np.nansum(x), np.nanmean(x, 0), np.nanstd(x, ddof=1), np.nanmax(x, 1), np.nancumsum(x)),
    lambda x: (np.ptp(x, 0), np.average(x, returned=True), np.average(x, 1, x[0], True)),
    lambda x: np.average(x[None], (2, 1), x.T, keepdims=True),
    lambda x: (np.cov(x), np.cov(x[0]), np.cov(x, x, False), np.cov(x[0], x[1], fweights=[1, 2, 1, 3])),
    lambda x: (np.corrcoef(x), np.corrcoef(x[0], x[1])),
    lambda x: (np.median(x), np.median(x, (0, 1), keepdims=True), np.median([x[0, 0], 2, x[1, 1]]), np.nanmedian(x, 0)),
    lambda x: (np.quantile(x, [0, 0.3, 1], axis=1, keepdims=True), np.percentile(x, 40), np.quantile(x, 1)),
    lambda x: (np.quantile(x, 0.37, method="midpoint"), np.quantile(x, x[0] / 13, method="hazen")),
    lambda x: (np.partition(x, 1, None), np.sort(x, stable=True), np.sort_complex(x[0])),
    lambda x: (np.unique(x, True, True, True), np.union1d(x[0], x[1]), np.intersect1d(x, x[0]), np.setdiff1d(x, x[0])),
    lambda x: (np.histogram(x, 3), np.histogram(x, [0, 4.5, 9.5], density=True, weights=x)),
    lambda x: (np.bincount([0, 2, 2, 5], x[0]), np.bincount(np.array([1, 0, 1]), weights=x[:, 0], minlength=4)),
    lambda x: (np.pad(x, 1), np.pad(x, (1, 2), constant_values=x[0, 0]), np.pad(x, [(0, 1), (9, 0)], mode="reflect")),
    lambda x: (
        np.pad(x, 2, "edge"),
        np.pad(x, 9, "symmetric", reflect_type="odd"),
        np.pad(x[:1], 3, "reflect", reflect_type="odd"),
    ),
    lambda x: (
        np.pad(x, 2, "linear_ramp", end_values=(1, x[0, 0])),
        np.pad(x, 1, "median", stat_length=2),
        np.pad(x, 1, "maximum"),
    ),
    lambda x: (np.gradient(x), np.gradient(x, KNOTS, axis=1, edge_order=2), np.gradient(x[0], x[1, 0])),
    lambda x: (np.diff(x, prepend=0), np.diff(x, 2, 0, append=x[:1]), np.ediff1d(x, to_begin=x[0, 0])),
    lambda x: (
        np.interp(x, KNOTS, [1, 5, 2, 3]),
        np.interp(3.7, KNOTS, x[0]),
        np.interp(x, [5.5], x[0, :1], left=x[1, 1]),
    ),
    lambda x: (np.convolve(x[0], [1, 2], "same"), np.convolve(x[0], x[0, 0]), np.correlate(x[0, :2], x[1], "same")),
    lambda x: (np.trapezoid(x), np.trapezoid(x, x[:, 0], axis=0), np.trapezoid([x[0, 0], 1.0], dx=x[1, 1])),
    lambda x: (np.unwrap(x * 3), np.kron(2, x), np.squeeze(x[:1, :1], (0, 1)), np.polyint(x[0], 0)),
    lambda x: (np.polyval(x[0], 0.5), np.polyval([1, 2], x), np.polyval(x[0], x[1, 0]), np.vander(x[0], 3)),
    lambda x: (
        np.polyadd(x[0], [1]),
        np.polymul(x[0], x[1]),
        np.polyder(x[0]),
        np.polyint(x[0]),
        np.polydiv(x[0], x[1, :2]),
    ),
    lambda x: (np.meshgrid(x[0], [1, 2]), np.meshgrid(x[0], x[1], sparse=True), np.meshgrid(x[0], x[:, 0], copy=False)),
    lambda x: (np.linspace(x[0], x[1], 3, retstep=True, axis=-1), np.linspace(0, x[0, 0], 4, dtype=complex)),
    lambda x: (np.logspace(0, x[0, 0] / 9, 3), np.geomspace(x[0], 20, 3)),
    lambda x: (np.r_[1.0, x[0], 2], np.r_[x, x], np.c_[x[0], x[1]], np.c_[x, x[:, 0]], np.r_["0,2", x[0], x[1]]),
    lambda x: (np.r_[0:3, x[0, 0], 0:1:3j], np.r_[[x[0, 0], 1]], x[np.s_[1:, ::2]]),
    lambda x: (np.mgrid[0 : x[0, 0] : 3j, 0:2], np.ogrid[0:2, 0 : x[0, 0] : 3j], np.mgrid[0:2, 1:3]),
    lambda x: (
        np.select([MASK, ~MASK], [x, 2]),
        np.choose(MASK * 1, [x, x[0]]),
        np.piecewise(x, [MASK], [np.square, 1]),
    ),
    lambda x: (np.nan_to_num(x), np.nan_to_num(x[0, 0]), np.sinc(x / 7), np.real_if_close(x), np.angle(x, deg=True)),
    lambda x: (np.heaviside(x - 4.5, 0.5), np.ldexp(x, 2), np.frexp(x), np.modf(x), np.divmod(x, 5)),
    lambda x: (np.clip(x, min=3), np.clip(x, -1000, 1000), x.clip(max=x[0, 1] + 1)),
    lambda x: (np.fliplr(x), np.flipud(x), np.rot90(x, 3), np.rollaxis(x, 1), np.atleast_3d(x[0], x), x.view()),
    lambda x: (np.dstack((x, x)), np.block([[x, x], [x[0], x[1]]]), np.vstack([x, x], dtype=complex)),
    lambda x: (np.hsplit(x, 2), np.vsplit(x, [1]), np.array_split([x[0, 0], 1, 2], 2), np.broadcast_arrays(x, x[0])),
    lambda x: (
        sliding_window_view(x, 2, axis=1),
        np.resize(x, 14),
        np.diagflat(x[0]),
        np.trim_zeros(np.r_[0, x[0], 0]),
    ),
    lambda x: (
        np.insert(x, 1, 0.5, axis=1),
        np.insert(x[0], [1, 3], x[1, :2]),
        np.delete(x, 1, 0),
        np.delete(x, np.s_[::2]),
    ),
    lambda x: (
        np.compress([0, 1], x, 0),
        np.extract(MASK, x),
        np.full_like(x, x[0, 0], shape=2),
        np.full((2, 4), x[0], order="F"),
    ),
    lambda x: (after(np.put, x, [1, 5], x[0]), after(np.putmask, x, MASK, x[0]), after(np.place, x, MASK, x[1])),
    lambda x: (after(np.copyto, x, x[0], where=MASK), after(np.fill_diagonal, x.T, x[0], True)),
    lambda x: after(np.put_along_axis, x, np.array([[0], [3], [1]]), x[0, 0], 1),
    lambda x: (after(np.multiply.at, x, ([0, 0], [1, 1]), x[1, :2]), after(np.maximum.at, x, [0, 0], x[1:])),
    lambda x: (
        np.array(x, order="F", ndmin=3),
        np.asarray(x.T, order="C"),
        np.asanyarray(x, dtype=None, order=None),
        x.astype(complex, order="F"),
    ),
    lambda x: (np.add.reduce(x), np.maximum.reduce([x[0], x[1]]), np.subtract.reduce(x, 1), np.logical_and.reduce(x)),
    lambda x: (np.logaddexp.reduce(x, None), np.hypot.reduce(x, initial=1), np.logaddexp2.accumulate(x, 1)),
    lambda x: (np.minimum.accumulate(x, 1), np.multiply.outer(x[0], [1, 2]), np.add.reduceat(x, [0, 2, 1], 1)),
    lambda x: (np.multiply(x, 2, dtype=complex), np.sqrt(x, dtype=np.float64)),
    lambda x: (np.apply_along_axis(lambda row: np.outer(row, row), 0, x), np.apply_over_axes(np.sum, x, 1)),
    lambda x: (np.fromiter((v * v for v in x[0]), complex), np.fromfunction(lambda i, j: i * x[0, 0] + j, (2, 2))),
    lambda x: np.vectorize(lambda a, b=1: a * b if abs(a) > 4.5 else a + b)(x, b=x[0]),
    lambda x: (np.clip(0.5, x[0], 9), np.concatenate((x, 2), None), np.append(x, 2)),
    lambda x: (np.array(x, copy=np._CopyMode.IF_NEEDED), np.broadcast_to(x, (2, 3, 4), subok=True)),
    lambda x: (
        np.sum(x[:0], where=MASK[:0]),
        np.max(x[:0], 0, initial=0),
        np.pad(x[:0], 1),
        np.cumprod(x[:0]),
        np.unique(x[:0]),
    ),
]

ERRORS = [
    lambda x: np.diff(x, axis=2),
    lambda x: np.diff(x, -1),
    lambda x: np.average(x, weights=x * 0),
    lambda x: np.average(x, weights=x[0]),
    lambda x: np.max(x, where=MASK),
    lambda x: np.quantile(x, 1.5),
    lambda x: np.pad(x, -1),
    lambda x: np.pad(x, 1.5),
    lambda x: np.gradient(x[:1]),
    lambda x: np.gradient(x, KNOTS, KNOTS),
    lambda x: np.array_split(x, 0),
    lambda x: np.concatenate([x, x], dtype=int),
    lambda x: np.asarray(x.T, order="C", copy=False),
    lambda x: np.block([[x], x]),
    lambda x: np.delete(x, 7, 0),
    lambda x: after(np.put, x, 12, 1.0),
    lambda x: after(np.fill_diagonal, x[0], 1.0),
    lambda x: np.fromiter(x[0], float, 5),
]


def name_of(call):
    return "".join(inspect.getsource(call).split()).removeprefix("lambdax:").lstrip("(")[:24]


def data(dtype):
    rng = np.random.default_rng(0)
    x = rng.permutation(12).reshape(3, 4) + rng.uniform(1.1, 1.4, (3, 4))
    return (x + 1j * x[::-1] / 7 if dtype is complex else x).astype(dtype)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, (tuple, list)):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
        return
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    precision = np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(got, expected, rtol=16 * precision, atol=16 * precision)


def compiled(call, x):
    """The result of `call` inside a differentiated function. It is active unless `x` is integral."""
    tangent = np.ones_like(x) if x.dtype.kind in "fc" else None
    return stadt.jvp(lambda w, x: (w * w, call(x)), (1.0, x), (1.0, tangent), backend="numpy")[0][1]


def outcome(run, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return run(*args)
        except (TypeError, ValueError, IndexError, ArithmeticError) as error:
            return error


@pytest.mark.parametrize("dtype", [float, np.float32, complex, np.int8])
@pytest.mark.parametrize("call", CALLS, ids=name_of)
def test_result_is_numpys(call, dtype):
    expected = outcome(call, data(dtype))
    if isinstance(expected, Exception):
        assert dtype is not float
        public = next(cls for cls in type(expected).__mro__ if cls.__module__ == "builtins")
        assert isinstance(outcome(compiled, call, data(dtype)), public)
    else:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert_same(compiled(call, data(dtype)), expected)


@pytest.mark.parametrize("call", ERRORS, ids=name_of)
def test_error_is_numpys(call):
    expected = outcome(call, data(float))
    assert isinstance(expected, Exception)
    with pytest.raises(type(expected)):
        compiled(call, data(float))


def score(result):
    if isinstance(result, (tuple, list)):
        total = 0.0
        for part in result:
            total = total + score(part)
        return total
    flat = np.ravel(result)
    return np.sum((np.real(flat) + 0.5 * np.imag(flat)) * np.sin(np.arange(flat.size) + 1))


@pytest.mark.parametrize("call", CALLS, ids=name_of)
def test_derivative(call):
    check(lambda x: score(call(x)), data(float), configurations=CONFIGURATIONS[:1], second_order=False)
