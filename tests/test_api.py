import collections
import dataclasses
import functools
import inspect
import pickle
import random

import numba
import numpy as np
import pytest
from checking import normal, run_python

import stadt


@stadt.differentiate(wrt=("w", "b"))
def loss(w, x, b=0.5):
    """A line's squared height."""
    return np.sum((w * x + b) ** 2)


@dataclasses.dataclass
class Spring:
    stiffness: float
    label: str = "spring"

    @stadt.differentiate
    def energy(self, stretch):
        return 0.5 * self.stiffness * stretch**2

    @stadt.differentiate(wrt="self")
    def force(self, stretch):
        return self.stiffness * stretch


def test_the_decorator_keeps_the_function():
    assert (loss.__name__, loss.__doc__) == ("loss", "A line's squared height.")
    assert str(inspect.signature(loss)) == "(w, x, b=0.5)"
    assert loss(2.0, np.ones(1)) == 6.25


def test_the_decorators_derivatives():
    x = np.ones(1)
    assert loss.grad(2.0, x) == loss.grad(x=x, b=0.5, w=2.0) == (5.0, 5.0)
    assert loss.value_and_grad(2.0, x, 1.0) == (9.0, (6.0, 6.0))
    assert loss.vjp(2.0, x)[1](2.0) == (10.0, 10.0)
    assert "def grad_loss(" in loss.source(2.0, x)
    assert stadt.grad(lambda w: 3 * loss(w, x))(2.0) == 15.0


def test_decorated_methods():
    spring = Spring(4.0)
    assert (spring.energy(3.0), spring.energy.grad(3.0), stadt.grad(spring.energy)(3.0)) == (18.0, 12.0, 12.0)
    assert spring.force.grad(3.0) == Spring(3.0, None)
    assert stadt.grad(lambda k: Spring(k).energy.grad(3.0))(4.0) == 3.0


def cube(x):
    return x**3


def test_derivatives_pickle():
    for derivative, args in ((loss.grad, (2.0, np.ones(1))), (stadt.grad(stadt.grad(cube)), (2.0,))):
        assert pickle.loads(pickle.dumps(derivative))(*args) == derivative(*args)
    assert pickle.loads(pickle.dumps(loss)) is loss


class Cuber:
    def __call__(self, x):
        return x**3


@pytest.mark.parametrize(
    "function", [Cuber(), Cuber().__call__, functools.partial(pow, exp=3), numba.njit(cube), lambda x: numba_cube(x)]
)
def test_any_callable(function):
    assert stadt.grad(function)(2.0) == 12.0


numba_cube = numba.njit(cube)


def test_a_library_function_itself():
    assert stadt.grad(np.sin)(0.0) == 1.0


def test_has_aux():
    def f(x):
        return x * x, {"double": 2 * x}

    assert stadt.value_and_grad(f, has_aux=True)(3.0) == ((9.0, {"double": 6.0}), 6.0)
    assert stadt.grad(f, has_aux=True)(3.0) == (6.0, {"double": 6.0})
    with pytest.raises(stadt.StadtError, match="pair"):
        stadt.grad(cube, has_aux=True)(3.0)


@pytest.mark.parametrize("wrt", [3, "missing", 1.0, [0]])
def test_a_bad_wrt(wrt):
    with pytest.raises(stadt.StadtError, match="wrt"):
        stadt.grad(cube, wrt=wrt)(1.0)


def test_bad_options():
    with pytest.raises(stadt.StadtError, match="auto, numpy, native"):
        stadt.grad(cube, backend="fast")
    with pytest.raises(TypeError, match="bakend"):
        stadt.grad(cube, bakend="numpy")


def test_side_effects_happen_once_and_in_order(capsys):
    def f(x, rng, log):
        for k in range(2):
            print(k)
            log.append(random.Random(k).random())
            x = x * rng.normal()
        return x

    rng, plain_rng, log, plain_log = np.random.default_rng(1), np.random.default_rng(1), [], []
    assert stadt.grad(f)(1.0, rng, log) == pytest.approx(f(1.0, plain_rng, plain_log))
    assert (log, rng.random()) == (plain_log, plain_rng.random())
    assert capsys.readouterr().out.split() == ["0", "1", "0", "1"]


def test_a_differentiated_argument_is_left_as_it_was():
    def f(state, fail):
        state["x"] *= 2
        state["counts"] += 1
        state["extra"] = state.pop("scale")
        return np.sum(state["x"]) / (not fail)

    state = {"x": np.ones(2), "counts": np.zeros(2, int), "scale": 1.0}
    np.testing.assert_array_equal(stadt.grad(f)(state, False)["x"], 2.0)
    with pytest.raises(TypeError):
        stadt.grad(lambda state: f(state, False) + None)(state)
    np.testing.assert_equal(state, {"x": [1, 1], "counts": [0, 0], "scale": 1.0})


def test_a_gradient_mirrors_its_argument():
    Pair = collections.namedtuple("Pair", "left right")
    tree = collections.OrderedDict(z=Pair(np.float32([1, 2]), 3), a=[np.float32(2), "text", np.zeros((2, 0)), 1j])
    gradient = stadt.grad(lambda t: np.sum(t["z"].left) * t["a"][0])(tree)
    assert (type(gradient), list(gradient), type(gradient["z"])) == (collections.OrderedDict, ["z", "a"], Pair)
    assert (gradient["z"].left.dtype, gradient["z"].right) == (np.float32, None)
    assert [type(part) for part in gradient["a"]] == [np.float32, type(None), np.ndarray, complex]


def test_gradients_have_memory_of_their_own():
    x, y = np.ones(3), np.ones(3)
    for f in (lambda x, y: np.sum(x + y), lambda x, y: np.sum(np.where(x > 0, np.exp((x + 1) + (y + 1)), 0)), np.dot):
        first, second = stadt.grad(f, wrt=(0, 1))(x, y)
        assert first.flags.writeable
        assert not any(np.shares_memory(a, b) for a, b in ((first, second), (first, y), (second, x)))


def test_integers_are_read_as_floats():
    assert stadt.grad(cube)(2) == 12.0
    assert stadt.grad(lambda v: v[0] * v[1])([2, 3.0]) == [3.0, 2.0]
    assert stadt.grad(lambda v: np.sum(v**2))(np.arange(2)).tolist() == [0.0, 2.0]


@pytest.mark.parametrize("pipeline", ["O0", "O2"])
def test_each_position_has_its_own_partial(pipeline):
    def product(a, b):
        return np.sum(a * b**2)

    for value in (3.0, np.float64(3.0), np.array([3.0])):
        assert stadt.grad(lambda a, b: product(a, b), pipeline=pipeline)(value, value) == 9.0
        assert stadt.grad(lambda pair: product(*pair), pipeline=pipeline)([value, value]) == [9.0, 18.0]


def test_data_as_files_give_it(tmp_path):
    np.save(tmp_path / "data.npy", np.arange(3.0))
    for data in (np.load(tmp_path / "data.npy", mmap_mode="r"), np.arange(3.0).astype(">f8")):
        gradient = stadt.grad(lambda w, data: np.sum(w * data) + data @ w)(np.ones(3), data)
        np.testing.assert_array_equal(gradient, [0, 2, 4])


def test_the_complex_convention():
    assert stadt.grad(lambda z: z.real + 3 * (z * z).imag)(1 + 2j) == 13 + 6j


def test_a_pullback_is_unaffected_by_later_writes():
    x, scale = normal(3), normal(3, seed=1)
    expected = np.exp(x * scale) * scale
    value, pullback = stadt.vjp(lambda x, scale, n: {"y": np.exp(x * scale), "n": n}, x, scale, "text", wrt=0)
    x[:] = scale[:] = value["y"][:] = 0.0
    for _ in range(2):
        np.testing.assert_allclose(pullback({"y": np.ones(3), "n": None}), expected)


def test_vjp_gives_an_entry_for_each_argument():
    assert stadt.vjp(lambda x, name, y: x * y, 2.0, "text", 3.0)[1](1.0) == (3.0, None, 2.0)
    assert stadt.vjp(lambda x, count: sum(x * k for k in range(count)), 2.0, 4)[1](1.0) == (6.0, None)
    assert stadt.vjp(cube, 2)[1](1.0) == (12.0,)


@pytest.mark.parametrize("wrong", [np.ones(2), 1.0, np.ones(3) * 1j])
def test_tangents_and_cotangents_must_fit(wrong):
    with pytest.raises(stadt.StadtError, match="cotangent"):
        stadt.vjp(np.sin, np.ones(3))[1](wrong)
    with pytest.raises(stadt.StadtError, match="tangent"):
        stadt.jvp(np.sin, (np.ones(3),), (wrong,))


def test_jvp_of_a_tree():
    assert stadt.jvp(lambda x, y: [x * y, {"k": 1}], (2.0, 3.0), (1.0, None)) == ([6.0, {"k": 1}], [3.0, {"k": None}])


def test_a_fourth_derivative():
    derivative = lambda x: x**5
    for _ in range(4):
        derivative = stadt.grad(derivative)
    assert derivative(2.0) == 240.0


def test_nested_derivatives_are_not_confused():
    assert stadt.grad(lambda x: x * stadt.grad(lambda y: x + y)(x))(3.0) == 1.0
    assert stadt.grad(lambda x: x * stadt.grad(lambda y: x * y)(x))(3.0) == 6.0
    assert stadt.grad(lambda x: stadt.jvp(lambda y: x * y * y, (x,), (x,))[1])(3.0) == 54.0
    assert stadt.jvp(lambda x: stadt.vjp(lambda y: x * y * y, x)[1](x)[0], (3.0,), (1.0,))[1] == 54.0


@pytest.mark.parametrize(
    ("stage", "marker"),
    [
        ("ssa", "call pow"),
        ("specialised", "pure pow"),
        ("adjoint", "grad_cube"),
        ("optimised", "pure mul"),
        ("python", "def grad_cube(x)"),
    ],
)
def test_stages(stage, marker):
    assert marker in stadt.source(cube, 2.0, stage=stage)


def test_the_source_is_what_runs():
    scope = {}
    exec(stadt.source(cube, 2.0), scope)
    assert scope["grad_cube"](2.0) == stadt.value_and_grad(cube)(2.0)


@pytest.mark.parametrize("size", [4, 500])
def test_check_grad_names_the_worst_element(size):
    def honest(p):
        return np.sum(np.sin(p["w"])) * p["b"]

    def leaky(p):
        return honest(p) + float(f"{p['w'][2]:.8e}") ** 2

    p = {"b": np.float32(2.0), "w": 1 + normal(size) ** 2}
    stadt.check_grad(honest, p)
    with pytest.raises(stadt.StadtError, match=r"p\['w'\]\[2\]"):
        stadt.check_grad(leaky, p)


def test_a_scalar_gradient_loads_neither_llvm_nor_scipy_and_does_not_warn(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, stadt\n"
        "print(stadt.grad(lambda x: x * x if f'{x}' else x)(2.0), {'llvmlite', 'scipy'} & set(sys.modules))"
    )
    assert run_python("-W", "error", script).split() == ["4.0", "set()"]
