"""The vectorised `exp`, `log` and `tanh` keep their stated error bounds, and NumPy's edge values."""

import numpy as np
import pytest

import stadt

DTYPES = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def natively(function, x):
    def looped(weights, x):
        total = 0.0
        for k in range(len(weights)):
            total += np.sum(weights[k] * function(x))
        return total

    weights = np.ones((1, len(x)), x.dtype)
    assert f"vector_{function.__name__}" in stadt.source(looped, weights, x, backend="native")
    return stadt.grad(looped, backend="native")(weights, x)[0]


def samples(function, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    everywhere = np.exp(rng.uniform(np.log(float(info.smallest_subnormal)), np.log(float(info.max)) - 1e-3, 100_000))
    if function is np.log:
        return np.concatenate([everywhere, rng.uniform(0.5, 2, 100_000)]).astype(dtype)
    reach = np.log(float(info.max)) - 1e-3 if function is np.exp else 25
    small = everywhere[everywhere < 1]
    return np.concatenate([rng.uniform(-reach, reach, 100_000), rng.uniform(-2, 2, 100_000), small]).astype(dtype)


@DTYPES
@pytest.mark.parametrize(("function", "bound"), [(np.exp, 1), (np.log, 1), (np.tanh, 3)])
def test_error_in_units_of_the_last_place(function, bound, dtype):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("this platform has no wider float to compare with")
    x = samples(function, dtype)
    found, exact = natively(function, x), function(x.astype(np.longdouble))
    assert found.dtype == dtype
    assert np.max(np.abs(found - exact) / np.spacing(np.abs(exact).astype(dtype))) <= bound


@DTYPES
@pytest.mark.parametrize("function", [np.exp, np.log, np.tanh])
def test_edge_values(function, dtype):
    info = np.finfo(dtype)
    sizes = [0, 1, info.smallest_subnormal, info.tiny, 87, 89, 100, 104, 709, 710, 740, 746, 1e30, info.max, np.inf]
    x = np.array([np.nan, *sizes, *np.negative(sizes)], dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(natively(function, x), function(x), 4 * info.eps, info.smallest_subnormal)
