"""A solver's success is true whatever the units, and going on from a false one keeps to the user's limits."""

import functools

import numpy as np
import pytest
import scipy.optimize
from checking import normal
from numpy.testing import assert_allclose
from scipy.optimize import Bounds, LinearConstraint

from stadt import optimize

minimize = functools.partial(optimize.minimize, backend="numpy")
least_squares = functools.partial(optimize.least_squares, backend="numpy")
# Trends over the years, as collinear and as unevenly scaled as Longley's.
YEARS = np.arange(1947.0, 1963.0)
DESIGN = np.c_[np.ones(16), YEARS, 2e4 * (YEARS - 1935 + 0.3 * normal(16)), 3e3 + 900 * normal(16, seed=1)] / 300
DATA = DESIGN @ [-3e6, 1600.0, -0.03, -2.0] + normal(16, seed=2)
NORMS = np.linalg.norm(DESIGN, axis=0)
INVERSE = np.linalg.pinv(DESIGN / NORMS) / NORMS[:, None]
BEST, ERRORS = INVERSE @ DATA, np.linalg.norm(INVERSE, axis=1)


def residuals(b, unit=1.0):
    return unit * (DESIGN @ b - DATA)


def chi_squared(b, unit=1.0, offset=0.0):
    return 0.5 * np.sum(residuals(b, unit) ** 2) + offset


def assert_at(found, best):
    assert found.success
    assert np.max(np.abs(found.x - best) / ERRORS) < 0.02


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "CG", "SLSQP", "Newton-CG", "Nelder-Mead", "Powell"])
def test_badly_scaled_parameters(method):
    found = minimize(chi_squared, np.zeros(4), method=method)
    assert_at(found, BEST)
    assert found.fun == pytest.approx(chi_squared(found.x))


@pytest.mark.parametrize("unit, offset", [(1e-8, 0.0), (1e5, 0.0), (1.0, 1e9)])
def test_the_units_of_the_function_do_not_matter(unit, offset):
    assert_at(minimize(chi_squared, np.zeros(4), (unit, offset), "L-BFGS-B"), BEST)


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP", "Powell"])
def test_bounds_that_hold_and_that_let_go(method):
    low = np.array([-1e6, 0.0, -np.inf, -np.inf])
    best = scipy.optimize.lsq_linear(DESIGN / NORMS, DATA, (low * NORMS, np.inf), "bvls", tol=1e-15).x / NORMS
    assert_at(minimize(chi_squared, np.zeros(4), method=method, bounds=Bounds(low, np.inf)), best)


@pytest.mark.parametrize("lower", [-np.inf, 1000.0])
def test_constraints(lower):
    row = np.array([0.0, 1.0, 0.0, 1.0])
    spread = INVERSE @ INVERSE.T @ row
    found = minimize(chi_squared, np.zeros(4), constraints=LinearConstraint([row], lower, 1000.0))
    assert_at(found, BEST - spread * (row @ BEST - 1000) / (row @ spread))
    assert row @ found.x <= 1000 + 1e-9


@pytest.mark.parametrize("keywords", [{}, {"method": "dogbox"}, {"jac": "3-point"}, {"loss": "huber", "f_scale": 9}])
def test_least_squares_in_small_units(keywords):
    found = least_squares(residuals, np.zeros(4), (1e-11,), **keywords)
    assert_at(found, BEST)
    assert_allclose(found.fun, residuals(found.x, 1e-11))
    assert_allclose(found.stderr, ERRORS * np.sqrt(2 * chi_squared(BEST) / 12), rtol=1e-3)


def test_least_squares_from_a_saddle():
    with pytest.warns(scipy.optimize.OptimizeWarning, match="singular"):
        found = least_squares(lambda p: p[0] * p[1] - np.array([1.0, 3.0]), [0.0, 0.0])
    assert found.success and found.cost - 1 < 1e-4  # a hundredth of a standard error
    assert abs(least_squares(lambda p: [p, p**2 - 1], 0.0).x) == pytest.approx(0.5**0.5, abs=0.01)


def wells(x):
    return np.sum((x[1:] - 1) ** 2) + (x[0] ** 2 - 1) ** 2


@pytest.mark.parametrize("size, bounds", [(2, None), (2, (0, 5)), (300, None)])
def test_a_saddle_is_left(size, bounds):
    found = minimize(wells, np.zeros(size), method="L-BFGS-B", bounds=bounds)
    assert found.success and found.fun < 1e-8


def test_a_maximum_along_a_constraint_and_a_saddle_with_no_diagonal():
    circle = {"type": "eq", "fun": lambda x: x @ x - 1}
    assert_allclose(minimize(lambda x: x[0], [1.0, 0.0], constraints=circle).x, [-1, 0], atol=1e-3)
    assert minimize(lambda x: (x[0] * x[1] - 1) ** 2, [0.0, 0.0]).fun < 1e-8


def test_a_function_with_no_minimum():
    found = minimize(lambda x: x[0] ** 2 - x[1] ** 2, [1.0, 0.0])
    assert not found.success and "without end" in found.message


def test_an_infinite_value_is_no_success():
    with np.errstate(all="ignore"):
        found = minimize(lambda x: 0.0 if x[0] == 0 else np.inf, [0.0], method="Powell", bounds=(-1, 5))
    assert found.success == (found.fun == 0)


def test_many_parameters_of_which_some_are_weak():
    weights = np.r_[np.linspace(1, 2, 1995), [1e-7] * 5]
    found = minimize(lambda x: 0.5 * np.sum((weights * x - 1) ** 2), np.zeros(2000), method="L-BFGS-B")
    assert found.success and found.nfev < 500
    assert_allclose(weights * found.x, 1, atol=0.01)


def test_a_steep_wall_does_not_hide_the_way_down():
    found = minimize(lambda x: 1e-8 * (1 + np.sum(x * np.log(x))), [1e-12], bounds=(1e-12, 1))
    assert_allclose(found.x, np.exp(-1), rtol=0.01)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_curved_valley_in_small_units(dtype):
    found = minimize(lambda x: 1e-12 * rosenbrock(x), np.array([-1.2, 1.0], dtype))
    assert found.success
    assert_allclose(found.x, 1, atol=1e-3)


@pytest.mark.parametrize("method", ["L-BFGS-B", "Nelder-Mead"])
@pytest.mark.parametrize(
    "function", [lambda x: np.sum(np.abs(x - 1)), lambda x: (x[0] + x[1] - 1) ** 2, lambda x: np.sum(x**4)]
)
def test_kinks_and_flat_minima_still_succeed(function, method):
    found = minimize(function, [0.3, 0.1], method=method)
    assert found.success and found.fun < 1e-4


def test_a_true_success_is_scipys_own_and_costs_a_few_calls():
    calls = []

    def both(x):
        calls.append(x)
        return scipy.optimize.rosen(x) + 1, scipy.optimize.rosen_der(x)

    expected = scipy.optimize.minimize(both, np.zeros(5), jac=True)
    calls.clear()
    found = minimize(both, np.zeros(5), jac=True)
    assert (found.x.tolist(), found.message) == (expected.x.tolist(), expected.message)
    assert len(calls) <= expected.nfev + 15


def test_the_users_limits_and_callback_are_respected():
    seen, tiny = [], {"args": (1e-12,), "method": "L-BFGS-B"}

    def stop(intermediate_result):
        raise StopIteration

    found = minimize(chi_squared, np.zeros(4), callback=seen.append, **tiny)
    assert len(seen) == found.nit > 1 and seen[-1].tolist() == found.x.tolist()
    for keywords, status in [({"callback": stop}, 99), ({"options": {"maxiter": 1}}, 1)]:
        found = minimize(chi_squared, np.zeros(4), **tiny, **keywords)
        assert (found.success, found.status, found.nit) == (False, status, 1)
    found = minimize(chi_squared, np.zeros(4), options={"maxfun": 30}, **tiny)
    assert not found.success and found.nfev <= 30
    assert not least_squares(residuals, np.zeros(4), (1e-11,), max_nfev=2).success
    rough = scipy.optimize.minimize(rosenbrock, np.zeros(2), jac=scipy.optimize.rosen_der, tol=0.1)
    assert_allclose(minimize(rosenbrock, np.zeros(2), tol=0.1).x, rough.x)


def test_noise_is_not_chased():
    rng = np.random.default_rng(0)
    found = minimize(lambda x: np.sum((x - 1) ** 2) + 1e-5 * rng.normal(), [0.0, 0.0], method="Nelder-Mead")
    assert found.success and found.nfev < 1000


@pytest.mark.parametrize("method, limit", [("L-BFGS-B", None), ("L-BFGS-B", 0.05), ("Nelder-Mead", None)])
def test_a_crease_is_followed_to_its_end(method, limit):
    matrix, data = normal(50, 3) + normal(50, 1, seed=1), normal(50, seed=2)
    rows, bounds = np.c_[np.r_[matrix, -matrix], -np.ones(100)], [(limit, None)] * 3
    best = scipy.optimize.linprog([0, 0, 0, 1], rows, np.r_[data, -data], bounds=[*bounds, (0, None)])
    found = minimize(lambda w: np.max(np.abs(matrix @ w - data)), np.ones(3), method=method, bounds=bounds)
    assert found.success and found.fun == pytest.approx(best.fun, abs=1e-4)
