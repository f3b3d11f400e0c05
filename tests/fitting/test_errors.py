"""Standard errors under a robust loss, on a limit, and with a method that ignores one; and keywords under `frozen`."""

import functools

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from checking import normal
from numpy.testing import assert_allclose
from scipy.optimize import OptimizeWarning
from scipy.sparse.linalg import aslinearoperator

from stadt import StadtError, optimize

minimize = functools.partial(optimize.minimize, backend="numpy")
least_squares = functools.partial(optimize.least_squares, backend="numpy")
T = np.linspace(0, 4, 30)
DESIGN = np.c_[np.ones(30), T, np.cos(T)]
Y = DESIGN @ [1.0, 2.0, 0.5] + 0.1 * normal(30)


def shifted(centre, y):
    return centre - y


def welsch(z):
    return np.array([-np.expm1(-z), np.exp(-z), -np.exp(-z)])


@pytest.mark.parametrize(
    "loss, f_scale, outliers, absolute_sigma",
    [
        ("huber", 0.02, 0.0, False),
        ("soft_l1", 1.0, 0.1, True),
        ("cauchy", 0.4, 0.0, False),
        ("arctan", 1.5, 0.1, False),
        (welsch, 2.0, 0.2, True),
    ],
)
def test_robust_errors_match_the_spread(loss, f_scale, outliers, absolute_sigma):
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(200, 200)) * np.where(rng.random((200, 200)) < outliers, 10, 1)
    keywords = {"loss": loss, "f_scale": f_scale, "absolute_sigma": absolute_sigma}
    fits = [least_squares(shifted, 0.1, (y,), **keywords) for y in samples]
    assert np.median([found.stderr for found in fits]) == pytest.approx(np.std([found.x for found in fits]), rel=0.15)


def residuals(p):
    return DESIGN @ p - Y


def chi_squared(p):
    return 0.5 * np.sum(residuals(p) ** 2)


@pytest.mark.parametrize("absolute_sigma", [False, True])
def test_a_loss_too_wide_to_act_gives_the_plain_errors(absolute_sigma):
    plain = least_squares(residuals, np.ones(3), absolute_sigma=absolute_sigma)
    wide = least_squares(residuals, np.ones(3), absolute_sigma=absolute_sigma, loss="cauchy", f_scale=1e4)
    assert_allclose(wide.cov, plain.cov, rtol=1e-5)


def test_robust_errors_do_not_depend_on_where_the_jacobian_comes_from():
    robust = functools.partial(least_squares, residuals, np.ones(3), loss="huber", f_scale=0.1)
    for jac in ("3-point", lambda p: scipy.sparse.csr_array(DESIGN), lambda p: aslinearoperator(DESIGN)):
        assert_allclose(robust(jac=jac).stderr, robust().stderr, rtol=1e-2)


@pytest.mark.parametrize(
    "solve, function, keywords",
    [
        (least_squares, residuals, {"bounds": (-np.inf, [np.inf, 1.5, 9])}),
        (minimize, chi_squared, {"bounds": [(None, None), (None, 1.5), (None, 9)]}),
        (minimize, chi_squared, {"bounds": [(None, None), (None, 1.5), (None, 9)], "method": "trust-constr"}),
        (minimize, chi_squared, {"constraints": {"type": "ineq", "fun": lambda p: [2.25 - p[1] ** 2, 9 - p[2]]}}),
    ],
)
def test_a_parameter_on_its_limit_has_no_error_and_is_frozen_for_the_others(solve, function, keywords):
    found, frozen = solve(function, np.ones(3), **keywords), solve(function, [1, 1.5, 1], frozen=1)
    with pytest.warns(OptimizeWarning, match=r"rests on a bound or an inequality in x\[1\],"):
        assert_allclose(found.stderr, frozen.stderr * [1, np.nan, 1], rtol=1e-4)


def test_an_inequality_that_holds_shapes_the_covariance():
    limit = {"fun": lambda p: 2 - p[0] - p[1]}
    loose, equal = (minimize(chi_squared, np.ones(3), constraints={**limit, "type": kind}) for kind in ("ineq", "eq"))
    assert_allclose(loose.cov, equal.cov, rtol=1e-6)


def test_a_tiny_parameter_does_not_rest_on_zero():
    found = minimize(lambda x: 0.5 * (1e15 * x - 5) ** 2, 5e-15, bounds=(0, None))
    assert found.stderr == pytest.approx(1e-15, abs=0)


@pytest.mark.parametrize(
    "keywords, is_met",
    [
        ({"constraints": {"type": "eq", "fun": lambda p: p[0] - p[1]}}, False),
        ({"constraints": {"type": "ineq", "fun": lambda p: p[0]}}, True),
        ({"bounds": (-1, 1)}, False),
        ({"bounds": (-9, 9)}, True),
    ],
)
def test_limits_that_the_method_ignores(keywords, is_met):
    with pytest.warns(RuntimeWarning, match="cannot handle"):
        found = minimize(chi_squared, np.ones(3), method="BFGS", **keywords)
    assert found.success == is_met
    assert_allclose(found.cov, np.linalg.inv(DESIGN.T @ DESIGN))


HESSIAN = DESIGN.T @ DESIGN
HELD = np.r_[np.linalg.lstsq(DESIGN[:, :2], Y - 0.5 * DESIGN[:, 2])[0], 0.5]


@pytest.mark.parametrize(
    "keywords",
    [
        {"jac": "cs"},
        {"jac": "2-point", "diff_step": [1e-6, 1e-7, 1e-6], "jac_sparsity": np.ones((30, 3))},
        {"jac": "2-point", "diff_step": [1e-6, 1e-7]},
        {"x_scale": np.array([1.0, 2.0, 3.0])},
        {"jac": lambda p: aslinearoperator(DESIGN)},
        {"jac": lambda p: scipy.sparse.coo_matrix(DESIGN)},
    ],
)
def test_keywords_of_least_squares_with_a_frozen_parameter(keywords):
    assert_allclose(least_squares(residuals, [1, 1, 0.5], frozen=2, **keywords).x, HELD, rtol=1e-5)


@pytest.mark.parametrize(
    "method, keywords",
    [
        ("BFGS", {"jac": "cs"}),
        ("BFGS", {"jac": "3-point", "options": {"finite_diff_rel_step": [1e-5] * 3, "eps": np.full(3, 1e-8)}}),
        ("TNC", {"options": {"scale": [1, 2, 3], "offset": [0, 0, 0]}}),
        ("Nelder-Mead", {"options": {"initial_simplex": np.vstack([np.zeros(3), np.eye(3)[::-1]])}}),
        ("Powell", {"options": {"direc": np.eye(3)[::-1], "ftol": 1e-9}}),
        ("trust-exact", {"hess": lambda p: HESSIAN}),
        ("trust-ncg", {"hess": "cs"}),
        ("trust-ncg", {"hessp": lambda p, v: HESSIAN @ v}),
        ("trust-constr", {"hess": lambda p: aslinearoperator(HESSIAN)}),
    ],
)
def test_keywords_of_minimize_with_a_frozen_parameter(method, keywords):
    found = minimize(chi_squared, [1, 1, 0.5], method=method, frozen=2, **keywords)
    assert_allclose(found.x, HELD, rtol=1e-3)
    assert "Newton steps" not in found.message


def test_an_inverse_hessian_becomes_that_of_the_free_parameters():
    start = HELD + [0.01, 0.01, 0]
    assert minimize(chi_squared, start, frozen=2, options={"hess_inv0": np.linalg.inv(HESSIAN)}).nit == 1


def test_keywords_may_be_trees():
    def misfit(p):
        return residuals(np.append(p["w"], p["c"]))

    start = {"w": np.ones(2), "c": 0.5}
    found = least_squares(misfit, start, frozen="c", jac="2-point", diff_step={"w": 1e-6})
    assert_allclose(found.x["w"], HELD[:2], rtol=1e-5)
    simplex = [{**start, "w": w} for w in np.array([[0.0, 0], [1, 0], [0, 1]])]
    found = minimize(
        lambda p: np.sum(misfit(p) ** 2), start, method="Nelder-Mead", frozen="c", options={"initial_simplex": simplex}
    )
    assert_allclose(found.x["w"], HELD[:2], rtol=1e-3)
    with pytest.raises(StadtError, match="diff_step has no entry for c"):
        least_squares(misfit, start, jac="2-point", diff_step={"w": 1e-6})
