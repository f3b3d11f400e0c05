"""Jacobians, Hessians and their products, against closed forms and finite differences."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from checking import normal, slope
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import rosen_hess, rosen_hess_prod

import stadt
from stadt import StadtError
from stadt.driver.settings import Settings
from stadt.transforms.repeating import IsRepeatable
from stadt.transforms.transformed import Transformed

NUMPY = {"backend": "numpy"}
DISPATCHED = {"backend": "numpy", "_infer": False}
MODES = [stadt.jacfwd, stadt.jacrev, stadt.jacobian]


def differences(f, x):
    columns = [slope(lambda t: np.asarray(f(x + t * step.reshape(x.shape)))) for step in np.eye(x.size)]
    return np.stack(columns, -1).reshape(columns[0].shape + x.shape)


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock_in_a_loop(x):
    total = 0
    for k in range(len(x) - 1):
        total += 100.0 * (x[k + 1] - x[k] ** 2) ** 2 + (1 - x[k]) ** 2
    return total


def relax(x, gain=0.5):
    x[0] *= 2.0
    h = np.ones((len(x), 2))
    for t in range(1, len(x)):
        if x[t] < 0:
            continue
        h[t] = np.tanh(gain * h[t - 1, ::-1] * x[t - 1] + x[t])
    return h


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", [NUMPY, {**NUMPY, "pipeline": "O0"}, DISPATCHED])
def test_loops_and_mutation(mode, options):
    x = normal(5)
    assert_allclose(mode(relax, **options)(x, gain=0.7), differences(lambda x: relax(x, 0.7), x), atol=1e-9)
    assert_allclose(x, normal(5))


@pytest.mark.parametrize("f", [rosenbrock, rosenbrock_in_a_loop])
@pytest.mark.parametrize("options", [NUMPY, DISPATCHED, {"backend": "native"}])
def test_rosenbrock(f, options):
    x, v = normal(6), normal(6, seed=1)
    assert_allclose(stadt.hessian(f, **options)(x), rosen_hess(x), atol=1e-10)
    assert_allclose(stadt.hvp(f, **options)(x, v), rosen_hess_prod(x, v))


@dataclass
class Line:
    slope: float
    offsets: np.ndarray
    name: str = "line"


def evaluate(line, x):
    return {"y": line.slope * x + line.offsets, "count": 3, "pair": (np.sum(x * x), line.slope**2)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
def test_trees_nest_with_the_result_outside(mode, options):
    x = normal(3)
    found = mode(evaluate, ("line", 1), **options)(Line(2.0, np.ones(3, np.float32)), x)
    assert list(found) == ["y", "count", "pair"] and found["count"] is None
    in_line, in_x = found["y"]
    assert in_line.name is None and in_line.offsets.dtype == np.float32
    assert_allclose(in_line.slope, x)
    assert_allclose(in_line.offsets, np.eye(3))
    assert_allclose(in_x, 2 * np.eye(3))
    assert_allclose(found["pair"][0][1], 2 * x)
    assert found["pair"][1][0].slope == 4.0 and found["pair"][1][1].shape == (3,)


def test_hessian_of_a_tree_and_of_a_vector():
    found = stadt.hessian(lambda p: p["a"] ** 2 * np.sum(p["b"] ** 3), **NUMPY)({"a": 2.0, "b": np.array([1.0, 3.0])})
    assert found["a"]["a"] == 56.0
    assert_allclose(found["a"]["b"], [12.0, 108.0])
    assert_allclose(found["b"]["b"], np.diag([24.0, 72.0]))
    assert_allclose(stadt.hessian(lambda x: x * x[0], **NUMPY)(normal(2)), [[[2, 0], [0, 0]], [[0, 1], [1, 0]]])


def with_note(x):
    return x**3, {"largest": x.max(), "note": "fine"}


@pytest.mark.parametrize("options", [NUMPY, DISPATCHED])
def test_value_and_aux(options):
    x = np.array([1.0, 2.0])
    (value, aux), found = stadt.value_and_jacobian(with_note, has_aux=True, **options)(x)
    assert aux == {"largest": 2.0, "note": "fine"}
    assert_allclose(value, x**3)
    assert_allclose(found, np.diag(3 * x**2))
    found, aux = stadt.hessian(with_note, has_aux=True, **options)(x)
    assert found[1, 1, 1] == 12.0 and aux["note"] == "fine"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rows", [4, 200])
def test_every_entry_sees_one_draw(mode, rows):
    rng, calls = np.random.default_rng(0), []

    def noisy(x):
        calls.append(1)
        return np.tanh(rng.normal(size=(rows, 3)) @ x)

    x, weights = normal(3), normal(rows, 3)
    assert_allclose(mode(noisy, **NUMPY)(x), weights / np.cosh(weights @ x)[:, None] ** 2)
    assert calls == [1]


def trajectory(rates, steps=40):
    def slopes(y):
        return np.array([rates[0] * y[1], -rates[1] * np.sin(y[0])])

    y, path = np.ones(2), []
    for _ in range(steps):
        y = y + 0.05 * slopes(y)
        path.append(y)
    return np.array(path)[:, 0] - rates[0]


SEEN, WORK = [], np.zeros(2)


def appends(rates):
    SEEN.append(1.0)
    return trajectory(rates)


def accumulates(rates):
    for work in [WORK] * (len(SEEN) + 1):
        work += 1.0
    return trajectory(rates)


@pytest.mark.parametrize(("f", "is_repeatable"), [(trajectory, True), (appends, False), (accumulates, False)])
def test_only_a_function_with_no_effects_runs_for_each_column(f, is_repeatable):
    rates = np.array([0.7, 1.3])
    SEEN.clear()
    WORK[:] = 0
    assert_allclose(stadt.jacfwd(f, **NUMPY)(rates), differences(trajectory, rates), atol=1e-9)
    assert len(SEEN) + WORK[0] == (not is_repeatable)
    assert Transformed(f, IsRepeatable("", Settings()))(rates) is is_repeatable


def test_a_tall_jacobian_inside_a_differentiated_function():
    def curve(rates):
        SEEN.append(1.0)
        return np.sin(rates[0] * np.linspace(0, 1, 80)) * rates[1]

    def penalty(rates):
        return np.sum(stadt.jacobian(curve, **NUMPY)(rates) ** 2)

    assert_allclose(stadt.grad(penalty, **NUMPY)(np.ones(2)), differences(penalty, np.ones(2)), rtol=1e-7)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_infinite_slope_stays_in_its_own_entry(mode):
    assert_allclose(mode(lambda x: np.sqrt(x) * 2, **NUMPY)(np.array([0.0, 4.0])), [[np.inf, 0], [0, 0.5]])


@pytest.mark.parametrize("mode", MODES)
def test_arguments_as_people_type_them(mode):
    assert mode(lambda x: x**2, **NUMPY)(3) == 6.0
    assert mode(lambda x: [x[0] * x[1], 1], **NUMPY)([2, 3]) == [[3.0, 2.0], [0.0, 0.0]]
    assert_allclose(mode(np.sin, **NUMPY)(np.arange(2)), np.diag(np.cos([0, 1])))
    assert_allclose(mode(relax, "gain", **NUMPY)(np.ones(2))[1], 2 / np.cosh([2.0, 2.0]) ** 2)
    assert mode(np.sin, **NUMPY)(np.zeros((0, 2))).shape == (0, 2, 0, 2)


@pytest.mark.parametrize("mode", MODES)
def test_complex_on_one_side(mode):
    x = normal(2)
    assert_allclose(mode(lambda x: np.exp(1j * x), **NUMPY)(x), np.diag(1j * np.exp(1j * x)))
    assert_allclose(mode(lambda z: np.abs(z) ** 2, **NUMPY)(x + 2j), np.diag(2 * (x + 2j)))
    with pytest.raises(StadtError, match="no single Jacobian"):
        mode(lambda z: z * z, **NUMPY)(x + 2j)


def test_a_fourth_derivative():
    fourth = stadt.hessian(stadt.hessian(lambda t: np.exp(2 * t) + t**5, **NUMPY), **NUMPY)
    assert_allclose(fourth(0.5), 16 * np.e + 60)


@pytest.mark.parametrize("outer", [stadt.grad, stadt.jacfwd, stadt.jacrev])
@pytest.mark.parametrize("inner", [stadt.grad, stadt.jacfwd, stadt.jacrev])
def test_no_perturbation_confusion(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0), **NUMPY)(1.0) == 1.0
    assert outer(lambda x: x * inner(lambda y: x * y)(x), **NUMPY)(3.0) == 6.0


def test_inside_a_differentiated_function():
    def penalty(x):
        curvature = stadt.hvp(rosenbrock_in_a_loop, **NUMPY)(x, np.sin(x))
        return np.sum(stadt.jacobian(relax, **NUMPY)(x, gain=x[0]) ** 2) + 1e-3 * np.sum(curvature)

    x = normal(4)
    assert_allclose(stadt.grad(penalty, **NUMPY)(x), differences(penalty, x), rtol=1e-7)


def test_hvp_takes_further_arguments_and_integer_vectors():
    product = stadt.hvp(lambda x, a, b=1.0: a * b * np.sum(x**3), **NUMPY)
    assert_allclose(product(np.array([1.0, 2.0]), np.array([1, -1], np.int8), 2.0, b=0.5), [6.0, -12.0])


def test_a_new_transform_of_the_same_function_compiles_nothing():
    made = [stadt.hvp(rosenbrock, **NUMPY) for _ in range(2)]
    made[0](normal(3), normal(3))
    before = sum(map(len, made[0]._cache.table.values()))
    made[1](normal(7), normal(7))
    assert sum(map(len, made[1]._cache.table.values())) == before


def test_a_result_that_hides_its_numbers_is_refused():
    def assemble(k):
        return k * k, sparse.csr_array(np.eye(2) * k)

    _, pullback = stadt.vjp(assemble, 3.0, **NUMPY)
    assert pullback((1.0, None)) == (6.0,) and stadt.jacobian(assemble, has_aux=True, **NUMPY)(3.0)[0] == 6.0
    for call in (
        pullback,
        lambda pair: stadt.jvp(assemble, (3.0,), (1.0,)),
        lambda pair: stadt.jacobian(assemble)(3.0),
    ):
        with pytest.raises(StadtError, match="inside a pandas or SciPy object"):
            call(assemble(1.0))


@pytest.mark.parametrize("transform", [*MODES, stadt.hessian, lambda f: stadt.vmap(stadt.grad(f))])
def test_an_error_in_a_value_that_is_not_returned_still_shows(transform):
    with pytest.raises(ValueError, match="mismatch"):
        transform(lambda x: np.sum(x @ np.ones(5)))(normal(2, 3))


def test_pickles_and_threads():
    points = [normal(4, seed=k) for k in range(8)]
    hessian, product = pickle.loads(pickle.dumps((stadt.hessian(rosenbrock, **NUMPY), stadt.hvp(rosenbrock, **NUMPY))))
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(hessian, points)), [*map(rosen_hess, points)], atol=1e-10)
        assert_allclose(list(pool.map(product, points, points)), [*map(rosen_hess_prod, points, points)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stadt.jacobian(3.0), "expected a function"),
        (lambda: stadt.jacobian(rosenbrock, 2)(normal(3)), "names no argument"),
        (lambda: stadt.jacfwd(rosenbrock)("text"), "has no derivative"),
        (lambda: stadt.jacrev(lambda x: None)(1.0), "returned a NoneType"),
        (lambda: stadt.jacobian(rosenbrock, has_aux=True)(normal(3)), "must return a pair"),
        (lambda: stadt.hvp(rosenbrock, **NUMPY)(normal(3), normal(4)), "shape"),
        (lambda: stadt.hvp(rosenbrock, **NUMPY)(normal(3), normal(1)), "shape"),
        (lambda: stadt.hvp(np.sin, **NUMPY)(normal(3), normal(3)), "real scalar"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(StadtError, match=message):
        call()
