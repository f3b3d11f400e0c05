"""Minimisers and root finders against problems whose solutions are known."""

import numpy as np
import pytest
from scipy import optimize

import stadt

P = np.array([0.7, 1.3])
BOX = [(-2, 2), (-2, 2)]
TIMES = np.linspace(0, 2, 12)
READINGS = 2 * np.exp(-TIMES) + 0.2 * np.sin(9 * TIMES)
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def gradient(function, *args):
    return stadt.grad(function, backend="numpy")(P, *args)


def differences(function, step=1e-3):
    return [(function(P + step * unit) - function(P - step * unit)) / (2 * step) for unit in np.eye(2)]


def bowl(x, p):
    """Least at (p[0] * p[1], p[1]), where it is 2 + p[0]."""
    return np.cosh(x[0] - p[0] * x[1]) + np.cosh(x[1] - p[1]) + p[0]


def place_and_value(p, solver, start, options):
    result = solver(bowl, start, args=(p,), **options)
    x, value = (result.x, result.fun) if isinstance(result, dict) else result[:2]
    return x[0] + 3 * value


@pytest.mark.parametrize(
    ("solver", "start", "options"),
    [
        *[(optimize.minimize, [0.0, 0.0], {"method": name}) for name in ("Nelder-Mead", "BFGS", "SLSQP", "TNC")],
        (optimize.minimize, [P[0] * P[1], P[1]], {}),
        (optimize.fmin, [0.0, 0.0], {"full_output": True, "disp": False}),
        (optimize.fmin_l_bfgs_b, [0.0, 0.0], {"approx_grad": True}),
        (optimize.differential_evolution, BOX, {"seed": 0}),
        (optimize.direct, BOX, {}),
    ],
)
def test_any_method_from_any_start(solver, start, options):
    np.testing.assert_allclose(gradient(place_and_value, solver, start, options), [P[1] + 3, P[0]], rtol=1e-8)


def test_a_scalar_at_second_order():
    def rest(p):
        return optimize.golden(lambda x: p[0] * np.exp(x) + p[1] * np.exp(-x))

    product = stadt.hvp(rest, backend="numpy")(P, np.ones(2))
    np.testing.assert_allclose(product, [0.5, -0.5] / P**2, rtol=1e-8)


def bounded(p, method):
    return optimize.minimize(bowl, [0.0, 0.0], (p,), method, bounds=[(None, None), (-1, p[0] ** 2)]).x[0]


@pytest.mark.parametrize("method", ["L-BFGS-B", "trust-constr"])
def test_a_bound_that_moves(method):
    np.testing.assert_allclose(gradient(bounded, method), [3 * P[0] ** 2, 0], atol=1e-9)


def test_a_bound_that_the_method_ignores():
    with pytest.warns(RuntimeWarning, match="cannot handle bounds"):
        np.testing.assert_allclose(gradient(bounded, "BFGS"), P[::-1], rtol=1e-8)


def test_a_constraint_that_holds_and_one_that_does_not():
    def farthest(p):
        inside = {"type": "ineq", "fun": lambda x, radius: radius**2 - x @ x, "args": (p[1],)}
        loose = optimize.LinearConstraint(np.ones(2), -9 * p[0], np.inf)
        result = optimize.minimize(lambda x: -x[0] - p[0] * x[1], [0.1, 0.1], constraints=[inside, loose])
        return result.x[0] + result.fun

    def exact(p):
        return p[1] / np.hypot(1, p[0]) - p[1] * np.hypot(1, p[0])

    np.testing.assert_allclose(gradient(farthest), differences(exact, 1e-6), rtol=1e-7)


def test_a_linear_program_with_a_redundant_equation():
    def transport(p):
        sums = [[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 1, 0, 1]]
        plan = optimize.linprog([1, 2 + p[1], 3, 1], A_eq=sums, b_eq=[p[0], 1 - p[0], 0.4, 0.6])
        return plan.fun + plan.x[1]

    np.testing.assert_allclose(gradient(transport), [2 + P[1], P[0] - 0.4], rtol=1e-12)


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def robust_fit(p):
    errors = lambda x: decay(TIMES ** p[0], *x) - READINGS * p[1]
    fit = optimize.least_squares(errors, [1, 1], "cs", (0, [2.2, 5]), loss="soft_l1", f_scale=p[0] / 5, **TIGHT)
    return fit.x[1] + fit.cost + fit.fun[3]


def weighted_fit(p):
    fit = optimize.curve_fit(decay, TIMES, READINGS + p[1], sigma=1 + p[0] * TIMES, method="trf", jac="cs", **TIGHT)
    return fit[0][1] + 100 * fit[1][1, 1]


def nonnegative_fit(p):
    x, length = optimize.nnls(
        np.stack([decay(TIMES, 1, p[0]), -(TIMES**2), np.sin(9 * TIMES), TIMES], 1), READINGS * p[1]
    )
    return np.sum(x) + length


@pytest.mark.parametrize("program", [robust_fit, weighted_fit, nonnegative_fit])
def test_least_squares(program):
    np.testing.assert_allclose(gradient(program), differences(program), rtol=1e-4)


def field_of(p, objective, options, name):
    return np.sum(optimize.minimize(objective, [1.0, 2.0], (p,), options=options)[name])


def valley(x, p):
    return (x[0] * x[1] - p[0]) ** 2 + p[1] ** 2


def test_a_flat_minimum_has_a_value():
    np.testing.assert_allclose(gradient(field_of, valley, {}, "fun"), [0, 2 * P[1]], atol=1e-7)


@pytest.mark.parametrize(
    ("objective", "options", "name", "cause"),
    [
        (valley, {}, "x", "singular"),
        (bowl, {"maxiter": 0}, "fun", "not at a minimum"),
        (bowl, {}, "hess_inv", "hess_inv"),
    ],
)
def test_refusals(objective, options, name, cause):
    with pytest.raises(stadt.StadtError, match=f"test_minimisers.py.*{cause}"):
        gradient(field_of, objective, options, name)


def test_a_quasi_newton_root_from_a_start_at_the_root():
    total = gradient(lambda p: np.sum(optimize.broyden1(lambda x: x**2 - (p * p) ** 2, P * P)))
    np.testing.assert_allclose(total, 2 * P, rtol=1e-10)


def test_a_fixed_point_that_depends_on_its_start_is_refused():
    with pytest.raises(stadt.StadtError, match="singular"):
        gradient(lambda p: optimize.fixed_point(lambda x: (x + x[0]) / 2, p, method="iteration")[1])


def test_elementwise_roots_of_which_one_fails():
    elementwise = pytest.importorskip("scipy.optimize.elementwise")

    def total(p):
        result = elementwise.find_root(lambda x, c: p[0] * x**2 - c, (0, 5), args=(p[1] * np.array([1, -1, 4]),))
        return np.sum(result.x[result.success])

    np.testing.assert_allclose(gradient(total), 1.5 * np.sqrt(P[1] / P[0]) * np.array([-1, 1]) / P, rtol=1e-10)


def test_an_iterate_that_an_equation_kept_is_refused():
    def fifth_iterate(p):
        tried = []

        def equation(x):
            tried.append(x)
            return x**3 - p

        optimize.brentq(equation, 0, 5)
        return tried[4]

    with pytest.raises(stadt.StadtError, match="kept while a solver searched"):
        stadt.grad(fifth_iterate, backend="numpy")(2.0)


@pytest.mark.parametrize("limits", [{"bounds": [(0, None)] * 2}, {"constraints": {"type": "ineq", "fun": lambda x: x}}])
def test_limits_that_touch_without_pushing_share_equally(limits):
    def parts(p):
        """The positive and the negative part of `p`."""
        return optimize.minimize(lambda x: (x[0] - p) ** 2 + (x[1] + p) ** 2, [1.0, 1.0], **limits).x

    slopes = stadt.grad(lambda p, weights: parts(p) @ weights, backend="numpy")
    assert slopes(0.0, np.array([1.0, -1.0])) == pytest.approx(1.0)
    assert [slopes(p, np.array([1.0, 0.0])) for p in (-1e-9, 0.0, 1e-9)] == pytest.approx([0.0, 0.5, 1.0])


def test_a_large_saddle_is_refused_unless_a_constraint_closes_its_way_down():
    curvatures = np.append(-0.1, np.linspace(1, 5, 1100))

    def last(p, constraints):
        def landscape(x):
            return np.sum(curvatures * (x - p) ** 2 + (x - p) ** 4)

        def stay(fun, start, **options):
            return optimize.OptimizeResult(x=start, fun=fun(start), success=True)

        return optimize.minimize(landscape, np.zeros(len(curvatures)), method=stay, constraints=constraints).x[-1]

    with pytest.raises(stadt.StadtError, match="not at a minimum"):
        stadt.grad(last, backend="numpy")(0.0, ())
    assert stadt.grad(last, backend="numpy")(0.0, {"type": "eq", "fun": lambda x: x[0]}) == pytest.approx(1.0)
