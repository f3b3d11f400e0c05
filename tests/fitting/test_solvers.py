import copy
import dataclasses
import functools
import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special
from checking import normal, run_python
from numpy.testing import assert_allclose
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, OptimizeWarning

import stadt
from stadt import StadtError, optimize
from stadt.optimize._calling import between_vectors
from stadt.optimize._packing import Packing, start_layout
from stadt.transforms.transformed import stage_alone

pytestmark = pytest.mark.filterwarnings("error")
minimize = functools.partial(optimize.minimize, backend="numpy")
least_squares = functools.partial(optimize.least_squares, backend="numpy")
T = np.linspace(0, 4, 30)
Y = 2 * np.exp(-1.3 * T) + 0.5 + 0.02 * normal(30)
SAMPLE = 3 + 0.05 * normal(200)
START = {"a": 1.0, "k": 1.0, "c": 0.0}


def test_submodules_load_on_first_use_without_scipy_or_dask():
    names = "stadt.tree.map, stadt.optimize.fit, stadt.distributed.value_and_grad"
    loaded = run_python("-c", f"import stadt, sys; {names}; print(*sys.modules)").split()
    assert {"scipy", "dask", "distributed", "tqdm"}.isdisjoint(loaded)


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def residuals(p, y=Y):
    return decay(T, p["a"], p["k"], p["c"]) - y


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def distance(x, target=3.0):
    return 0.5 * np.sum((stadt.tree.ravel(x)[0] - target) ** 2)


def likelihood(p):
    if p["sigma"] <= 0:
        return np.inf
    return np.sum(0.5 * ((SAMPLE - p["mu"]) / p["sigma"]) ** 2 + np.log(p["sigma"]))


@pytest.mark.parametrize("absolute_sigma", [False, True])
def test_least_squares_agrees_with_curve_fit(absolute_sigma):
    found = least_squares(residuals, START, args=(Y,), absolute_sigma=absolute_sigma)
    values, cov = scipy.optimize.curve_fit(decay, T, Y, [1, 1, 0], absolute_sigma=absolute_sigma)
    assert isinstance(found, scipy.optimize.OptimizeResult)
    assert found.names == list(found.x) == list(found.stderr) == ["a", "k", "c"]
    assert_allclose(list(found.x.values()), values, rtol=1e-6)
    assert_allclose(found.cov, cov, rtol=1e-4)
    assert_allclose(list(found.stderr.values()), np.sqrt(np.diag(cov)), rtol=1e-4)
    assert "stderr" in repr(found)
    assert START == {"a": 1.0, "k": 1.0, "c": 0.0}


def test_the_covariance_survives_a_jacobian_that_could_not_be_squared():
    design = np.array([[1, 1], [1e-9, 0], [0, 1e-9]]) * [1e-12, 1e12]
    found = least_squares(lambda b: design @ b, [0, 0], absolute_sigma=True)
    assert_allclose(found.stderr, np.sqrt(0.5) * np.array([1e21, 1e-3]), rtol=1e-6)


def test_a_sparsity_pattern_loses_the_columns_of_what_is_frozen():
    pattern = np.vstack([np.eye(4)[1:] + np.eye(4)[:-1], np.eye(4)])

    def chain(x):
        return x[1:] - x[:-1] ** 2, x - 0.5

    sparse, dense = (least_squares(chain, np.ones(4), frozen=0, jac_sparsity=p) for p in (pattern, None))
    assert sparse.jac.nnz == 8
    assert_allclose([sparse.x, sparse.stderr], [dense.x, dense.stderr], rtol=1e-3)


def product_residuals(p):
    return decay(T, p["a"] * p["b"], p["k"], 0.5) - Y


def test_a_singular_covariance_is_reported_for_the_parameters_concerned():
    start = {"a": 1.0, "b": 3.0, "k": 1.0}
    with pytest.warns(OptimizeWarning, match="singular.* of a, b are") as caught:
        found = least_squares(product_residuals, start)
    assert caught[0].filename == __file__
    assert found.stderr["a"] == found.stderr["b"] == np.inf
    assert found.stderr["k"] == pytest.approx(least_squares(product_residuals, start, frozen="b").stderr["k"], rel=1e-4)
    with pytest.warns(OptimizeWarning, match="singular.* of a, b are"):
        assert minimize(lambda p: np.sum(product_residuals(p) ** 2), start).stderr["a"] == np.inf
    with pytest.warns(OptimizeWarning, match="no degree of freedom"):
        assert least_squares(lambda x: x - 1, 0.0).stderr == np.inf
    with pytest.warns(OptimizeWarning, match="not a minimum"):
        assert np.isnan(minimize(lambda x: x[0] ** 2 - x[1] ** 2, [1.0, 0.0]).stderr).all()


@pytest.mark.parametrize("frozen", ["c", ["c"], {"c"}, {"c": True, "a": False}])
def test_frozen_leaves_are_held_and_cost_no_degree_of_freedom(frozen):
    found = least_squares(residuals, {**START, "c": 0.5}, frozen=frozen)
    _, cov = scipy.optimize.curve_fit(lambda t, a, k: decay(t, a, k, 0.5), T, Y, [1, 1])
    assert (found.x["c"], found.stderr["c"]) == (0.5, 0.0)
    assert_allclose(found.cov, np.pad(cov, (0, 1)), rtol=1e-4)


@pytest.mark.parametrize(
    "frozen, held",
    [("layers[0]", [0, 1, 2]), ("layers.1.w", [3, 4]), ("*.b", [2, 5]), (["layers[1].w[-1]", "layers[0].b"], [2, 4])],
)
def test_ways_to_name_what_is_frozen(frozen, held):
    x0 = {"layers": [{"w": np.zeros(2), "b": 0.0}, {"w": np.zeros(2), "b": 0.0}]}
    assert np.flatnonzero(stadt.tree.ravel(minimize(distance, x0, frozen=frozen).x)[0] == 0).tolist() == held


def test_a_frozen_name_is_not_a_prefix_and_may_come_from_a_generator():
    x0 = {"a": 0.0, "a b": 0.0, "a.b": 0.0, "ab": 0.0}
    assert list(minimize(distance, x0, frozen=iter(["a"])).x.values()) == pytest.approx([0, 3, 3, 3])


def test_a_derivative_passes_through_a_solver():
    def best(target):
        return minimize(distance, [0.0], target).x[0]

    assert stadt.grad(best, backend="numpy")(1.0) == pytest.approx(1)
    assert stadt.grad(lambda k: k * best(2.0), backend="numpy")(1.0) == pytest.approx(2)

    slope = stadt.grad(distance, backend="numpy")
    implicit = stadt.grad(lambda target: stadt.root(slope, np.zeros(1), target**2)[0], backend="numpy")
    assert implicit(3.0) == pytest.approx(6)


def test_frozen_elements_of_an_array():
    for frozen in (1, [1], np.array([1]), [False, True, False], np.array([False, True, False])):
        assert_allclose(minimize(distance, np.zeros(3), frozen=frozen).x, [3, 0, 3])


def test_a_frozen_leaf_needs_no_derivative_rule():
    data = scipy.special.jv(1.5, 2 * T + 1)
    found = least_squares(
        lambda p: scipy.special.jv(p["order"], p["k"] * T + 1) - data, {"order": 1.5, "k": 1.8}, frozen="order"
    )
    assert found.x["k"] == pytest.approx(2.0)


@pytest.mark.parametrize("solver", ["minimize", "least_squares"])
@pytest.mark.parametrize(
    "x0, bounds, expected",
    [
        ({"w": np.zeros(2), "b": 0.0}, {"w": (None, [1, 2])}, [1, 2, 3]),
        ({"w": np.zeros(2), "b": 0.0}, {"w": [(-1, 1), (-1, 2)], "b": (0.5, 0.5)}, [1, 2, 0.5]),
        ({"w": np.zeros(2), "b": 0.0}, (-1, {"b": 1}), [3, 3, 1]),
        ({"w": np.zeros(2), "b": 0.0}, Bounds(-1, [1, 2, 4]), [1, 2, 3]),
        ({"w": np.zeros(2), "b": 0.0}, [(-1, 1), None, (None, 2)], [1, 3, 2]),
        ({"w": np.zeros(2), "b": 0.0}, (-1, [1, 2, None]), [1, 2, 3]),
        (np.zeros(2), (-1, 1), [1, 1]),
        ([0, 0, 0], [(-1, 1), (None, None), (-1, 2)], [1, 3, 2]),
        (np.zeros(3), [(-1, 1), (None, None), (-1, 2)], [1, 3, 2]),
        (np.zeros(3), ([-1, -1, -1], [1, np.inf, 2]), [1, 3, 2]),
    ],
)
def test_forms_of_bounds(solver, x0, bounds, expected):
    if solver == "minimize":
        found = minimize(distance, x0, bounds=bounds)
    else:
        found = least_squares(lambda x: stadt.tree.ravel(x)[0] - 3, x0, bounds=bounds, absolute_sigma=True)
    assert_allclose(stadt.tree.ravel(found.x)[0], expected, atol=1e-4)


def test_two_by_two_bounds_are_read_as_scipy_reads_them():
    bounds = [(0, 1), (2, 2.5)]
    assert_allclose(minimize(distance, np.ones(2), bounds=bounds).x, [1, 2.5])
    assert_allclose(least_squares(lambda x: x - 3, [1, 2], bounds=bounds, absolute_sigma=True).x, [2, 2.5], 1e-6)


@dataclasses.dataclass
class Wave:
    amplitude: complex
    offsets: np.ndarray
    label: str = "wave"


def test_objects_with_complex_and_single_precision_leaves():
    data = (2 - 1j) * np.exp(3j * T) + 0.5

    def misfit(wave):
        return [wave.amplitude * np.exp(3j * T) + wave.offsets[0, 0] - data, wave.offsets[0, 1] - 1]

    found = least_squares(misfit, Wave(1j, np.zeros((1, 2), np.float32)))
    assert (found.x.amplitude, found.x.label, found.stderr.label) == (pytest.approx(2 - 1j), "wave", None)
    assert found.x.offsets.dtype == np.float32
    assert found.names == ["amplitude.real", "amplitude.imag", "offsets[0, 0]", "offsets[0, 1]"]


def test_a_function_of_a_tree_is_compiled_with_its_types():
    """Otherwise a Jacobian costs a pullback for each residual."""

    def misfit(wave):
        return wave.amplitude * T, wave.offsets[0] - wave.offsets[1]

    packing = Packing(start_layout(Wave(1j, np.zeros(2))), frozen="offsets[0]")
    function = between_vectors(misfit, packing)
    assert stage_alone(stadt.jacobian(function)._recipe, (function, np.ones(3)), ())[1] is not None


def test_a_layer_that_appears_twice_and_a_stored_method():
    class Layer:
        def __init__(self):
            self.k, self.forward = 0.0, self.apply

        def apply(self, x):
            return x + self.k

    found = minimize(lambda both: (both[1].forward(both[0].forward(1.0)) - 4) ** 2, [Layer()] * 2)
    assert found.x[0] is found.x[1]
    assert found.x[0].forward(0.0) == pytest.approx(1.5)


def test_a_tied_array_is_one_parameter():
    w = np.zeros(1)
    found = minimize(lambda p: np.sum((p[0] - 1) ** 2 + (p[1] - 2) ** 2), [w, w])
    assert found.x[0] is found.x[1]
    assert_allclose([found.x[0], found.cov[0]], [[1.5], [0.25]])


@pytest.mark.parametrize("method", ["Newton-CG", "dogleg", "trust-ncg", "trust-exact", "trust-constr"])
def test_second_order_methods_take_the_steps_that_they_take_with_analytic_derivatives(method):
    second = (
        {"hess": scipy.optimize.rosen_hess}
        if method in ("dogleg", "trust-exact")
        else {"hessp": scipy.optimize.rosen_hess_prod}
    )
    x0 = np.array([1.3, 0.7, 0.8])
    expected = scipy.optimize.minimize(rosenbrock, x0, method=method, jac=scipy.optimize.rosen_der, **second)
    found = minimize(rosenbrock, x0, method=method)
    assert found.nit == expected.nit
    assert_allclose(found.x, expected.x, rtol=1e-7)


METHODS = "Nelder-Mead CG BFGS Newton-CG L-BFGS-B TNC SLSQP trust-constr trust-ncg trust-exact trust-krylov".split()


@pytest.mark.parametrize("method", METHODS)
def test_infinity_at_a_bad_point_does_not_break_the_search(method):
    found = minimize(likelihood, {"mu": 3.0, "sigma": 0.5}, method=method)
    assert found.x == pytest.approx({"mu": SAMPLE.mean(), "sigma": SAMPLE.std()}, rel=1e-3)
    assert found.stderr == pytest.approx({"mu": SAMPLE.std() / 200**0.5, "sigma": SAMPLE.std() / 20}, rel=1e-2)


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
def test_infinite_residuals_at_a_bad_point(method):
    def misfit(k):
        return np.full(30, np.inf) if k <= 0 else np.log(k / 0.01) * (1 + T)

    assert least_squares(misfit, 1.0, method=method, x_scale=10.0).x == pytest.approx(0.01)


def test_a_function_that_cannot_be_differentiated_is_minimised_without_derivatives():
    found = minimize(lambda x: float(x.hex() and (x - 2) ** 2), 0.0, method="Nelder-Mead")
    assert copy.deepcopy(found).x == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("method", [None, "trust-constr"])
def test_constraints_take_the_tree_and_shape_the_covariance(method):
    circle = {"type": "eq", "fun": lambda p, r: p["x"] ** 2 + p["y"] ** 2 - r**2, "args": (1.0,)}
    found = minimize(distance, {"x": 1.0, "y": 0.1}, method=method, constraints=circle, tol=1e-10)
    assert found.x == pytest.approx({"x": 0.5**0.5, "y": 0.5**0.5}, abs=1e-5)
    # Along the circle, the function is a constant less sqrt(18) times the cosine of the angle.
    assert_allclose(found.cov, np.array([[1, -1], [-1, 1]]) / 2 / 18**0.5, rtol=1e-4)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr", "COBYLA"])
def test_constraint_objects_with_a_frozen_leaf(method):
    constraints = [LinearConstraint([[1, 1, 0]], ub=2), NonlinearConstraint(lambda p: [p["c"] ** 2], 0, 4)]
    found = minimize(distance, {"a": 0.5, "b": 0.0, "c": 1.0}, method=method, constraints=constraints, frozen="a")
    assert found.x == pytest.approx({"a": 0.5, "b": 1.5, "c": 2.0}, abs=2e-3)
    with pytest.warns(OptimizeWarning, match="rests on a bound or an inequality in b, c"):
        assert np.isnan([found.stderr["b"], found.stderr["c"]]).all()


def test_callbacks_get_trees_in_either_convention():
    seen = []

    def stop(intermediate_result):
        seen.append(intermediate_result.x)
        raise StopIteration

    found = minimize(likelihood, {"mu": 3.0, "sigma": 0.5}, callback=stop)
    assert seen == [found.x]
    found = minimize(distance, {"a": 0.0}, callback=seen.append)
    assert seen[-1] == found.x


def test_derivatives_that_the_user_gives():
    assert minimize(stadt.value_and_grad(distance), {"a": 0.0}).stderr == {"a": 1.0}
    assert minimize(lambda p: (p["a"] ** 2, {"a": 2 * p["a"]}), {"a": 1.0}, jac=True).cov == pytest.approx(0.5)
    found = minimize(
        rosenbrock, np.zeros(2), method="trust-exact", jac=scipy.optimize.rosen_der, hess=scipy.optimize.rosen_hess
    )
    assert_allclose(found.x, 1, rtol=1e-4)
    assert least_squares(residuals, START, jac="3-point").x == pytest.approx(least_squares(residuals, START).x)


def test_error_bars_are_not_computed_from_data_that_have_since_changed():
    target = np.zeros(2)
    found, other = minimize(distance, np.ones(2), target), minimize(distance, np.ones(2), target)
    assert "stderr" in other
    assert_allclose(pickle.loads(pickle.dumps(other)).cov, np.eye(2))
    target += 1
    with pytest.raises(StadtError, match="computed when first read"):
        found["cov"]


def test_ints_in_the_start():
    assert minimize(distance, {"a": 1, "b": 2}).x == pytest.approx({"a": 3, "b": 3})
    with pytest.warns(UserWarning, match="'b' in x0 is an integer"):
        assert minimize(distance, {"a": 1.0, "b": 2}).x["b"] == 2
    assert minimize(distance, {"a": 1.0, "b": 2}, frozen="b").x["b"] == 2


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"frozen": "z"}, "(?s)no such parameter.*a, k, c"),
        ({"frozen": ["a", "k", "c"]}, "every parameter is frozen"),
        ({"frozen": {"a": 1.0}}, "not understood"),
        ({"bounds": {"z": (0, 1)}}, "bounds name 'z'"),
        ({"bounds": {"a": (2, 1)}}, r"bounds of a are \(2.0, 1.0\)"),
        ({"bounds": {"a": 2}}, "not a pair"),
        ({"bounds": {"a": ([0, 0], 1)}}, r"have shape \(2,\)"),
        ({"bounds": {"a": (2, 3)}}, "a starts at 1.0, outside"),
        ({"args": (np.where(T > 3.9, np.nan, Y),)}, "a residual is not finite at x0: number 29"),
        ({"x0": {**START, "k": np.nan}}, "k in x0 is not finite"),
        ({"f": lambda p: T[:0]}, "no residuals"),
        ({"x0": "text"}, "nothing to fit"),
        ({"f": lambda p: None}, "returned None"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises(StadtError, match=message):
        least_squares(**{"f": residuals, "x0": START, **keywords})


def test_the_objective_is_one_number():
    assert minimize(lambda x: (x - 2) ** 2, [0]).x == pytest.approx([2])
    with pytest.raises(StadtError, match=r"test_solvers.py:\d+: the function must return one real number"):
        minimize(residuals, START)
    with pytest.raises(StadtError, match="with jac=True"):
        minimize(distance, START, jac=True)


def test_a_start_where_the_function_is_infinite_is_refused():
    with pytest.raises(StadtError, match="the function is inf at x0"):
        minimize(likelihood, {"mu": 3.0, "sigma": -1.0})


def test_the_transforms_plug_into_scipy_itself():
    found = scipy.optimize.minimize(
        stadt.value_and_grad(rosenbrock), [0, 0], jac=True, hessp=stadt.hvp(rosenbrock), method="trust-ncg", tol=1e-8
    )
    assert_allclose(found.x, 1, rtol=1e-4)

    slopes = stadt.jacobian(decay, (1, 2, 3))
    values, _ = scipy.optimize.curve_fit(decay, T, Y, [1, 1, 0], jac=lambda *given: np.transpose(slopes(*given)))
    assert_allclose(values, list(least_squares(residuals, START).x.values()), rtol=1e-6)

    def rates(t, y):
        return [y[1], 50 * (1 - y[0] ** 2) * y[1] - y[0]]

    assert_allclose(scipy.optimize.root(stadt.value_and_jacobian(lambda y: y**3 - 8), [1, 3], jac=True).x, 2)
    exact = scipy.integrate.solve_ivp(rates, (0, 1), [2, 0], "Radau", jac=stadt.jacobian(rates, 1))
    assert exact.njev
    assert_allclose(exact.y[:, -1], scipy.integrate.solve_ivp(rates, (0, 1), [2, 0], "Radau").y[:, -1], rtol=1e-6)
